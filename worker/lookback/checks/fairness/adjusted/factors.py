"""The `explained_by` factors and the responses that are compared among people who are alike in them."""

from typing import Literal

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard, cache_per_audit
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.amounts.means import get_output_values
from lookback.stats.arrays import FloatArray

Response = Literal["decision", "amount", "score"]

_MAX_CODE_COUNT = 12
_MIN_ROWS_PER_CODE = 3
_MIN_NUMERIC_PROPORTION = 0.9  # of a factor's distinct values; the others become null


def get_response_values(shard: Shard, response: Response) -> FloatArray:
    """Return 1 or 0 for a decision, else the amount or score. NaN marks the rows that have none."""
    return get_main_target(shard).values if response == "decision" else get_output_values(shard, response)


def get_factors(shard: Shard) -> pd.DataFrame:
    """Return a float or categorical column for each factor, in the order of `explained_by`."""
    factors = shard.decisions.strata[list(dict.fromkeys(shard.system.fairness.explained_by))]
    for name, numbers in _parse_undeclared_numbers(shard.context).items():
        factors[name] = np.append(numbers, np.nan)[factors[name].array.codes]
    return factors


@cache_per_audit
def _parse_undeclared_numbers(context: AuditContext) -> dict[str, FloatArray]:
    """Return the value of each category, for the factors that are not under [features] and hold quantities.

    Such a factor is read as text. Integers that repeat may be codes, such as those of branches, and stay categories.
    """
    numbers_by_factor = {}
    for name, column in context.create_empty_shard().decisions.strata.items():
        if name not in context.system.features and len(column.array.categories) > _MAX_CODE_COUNT:
            labels = column.array.categories.str.replace(context.system.log.decimal or ".", ".", regex=False)
            numbers = pd.to_numeric(labels, errors="coerce").to_numpy(float)
            finite_mask = np.isfinite(numbers)
            is_sparse = context.decision_count < _MIN_ROWS_PER_CODE * len(numbers)
            if finite_mask.mean() > _MIN_NUMERIC_PROPORTION and (is_sparse or (numbers[finite_mask] % 1).any()):
                numbers_by_factor[name] = np.where(finite_mask, numbers, np.nan)
    return numbers_by_factor
