"""Compares groups among people who are alike in `fairness.explained_by`. See docs/methods/adjusted-gaps.md."""
