"""Selection of a small background that represents a large one, by kernel herding.

The order of a decision's reasons depends on the background, and a random sample of 100 rows often changes it.
"""

import numpy as np

from lookback.explainability.matrix_scorer import Matrix
from lookback.models.base import Scores

_CANDIDATE_COUNT = 1_000
_MAX_QUANTILES_PER_COLUMN, _MAX_QUANTILES = 16, 4_000
_FIXED_POINT_SCALE = 1_024  # sums of integers are exact, so the selection is the same on every machine


def select_balanced_rows(rows: Matrix, scores: Scores, row_count: int) -> Matrix:
    """Return `row_count` of the shuffled `rows`, in which each column has about the same quantiles as in all rows.

    The score counts as a column. Each step adds the candidate that best matches the share above each quantile.
    """
    if len(rows) <= row_count:
        return rows
    columns = np.nan_to_num(np.column_stack([rows, scores]), nan=np.inf)
    quantile_count = np.clip(_MAX_QUANTILES // columns.shape[1], 2, _MAX_QUANTILES_PER_COLUMN)
    thresholds = np.quantile(columns, np.arange(quantile_count) / quantile_count, axis=0, method="lower")
    indicators = [columns > threshold for threshold in thresholds]
    deviations = np.hstack([mask[:_CANDIDATE_COUNT] - mask.mean(axis=0) for mask in indicators])
    deviations = np.rint(deviations * _FIXED_POINT_SCALE)
    products = deviations @ deviations.T
    added_errors, indices = products.diagonal().copy(), []
    for _ in range(row_count):
        indices.append(index := int(added_errors.argmin()))
        added_errors += 2 * products[index]
        added_errors[index] = np.inf
    return rows[indices]
