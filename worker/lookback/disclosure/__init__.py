"""Keeps the outcomes of fewer than MIN_CELL_SIZE subjects out of a result. See docs/methods/disclosure.md.

`prepare_context` runs before the checks, and `apply_disclosure` on everything that they yield.
"""

from lookback.disclosure.preparation import prepare_context
from lookback.disclosure.suppression import apply_disclosure

__all__ = ["apply_disclosure", "prepare_context"]
