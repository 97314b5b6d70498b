"""Compares amounts and scores between groups."""
