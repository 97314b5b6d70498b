"""Isolation of the rows that a model rejects, for models that fail a whole batch on one invalid row."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.models.base import CallBudgetError, Column, Columns, Scores, get_row_count, take_rows

_SPACED_ROW_COUNT = 20  # evenly spaced rows, which the search for a valid row tries before the others

# Takes any number of rows. Returns their scores and the mask of rows that were in a failed call.
BatchScorer = Callable[[Columns], tuple[Scores, NDArray[np.bool_]]]


class RejectionHandler:
    """Wraps a `BatchScorer` so that only the rejected rows score NaN.

    Models usually reject specific values: an unseen category or a null. After a failure, each distinct value is
    therefore probed once in a valid row, and the number of calls does not depend on the number of rejected rows.

    The search for that valid row ends only when every row has been tried, so a row's score does not depend on the
    other rows of its batch or on earlier batches. It starts with `synthetic_row`, which is usually valid.
    """

    def __init__(self, score_batch: BatchScorer, synthetic_row: Columns) -> None:
        self._score_batch, self._synthetic_row = score_batch, synthetic_row
        self._valid_row: Columns | None = None
        self._acceptance_by_feature: dict[str, dict[str | None, bool]] = {}  # inner key: a category, or None for null

    @property
    def rejected_features(self) -> list[str]:
        # Iterate over a copy, because another thread may insert a feature.
        return [name for name, acceptance in self._acceptance_by_feature.copy().items() if not all(acceptance.values())]

    def score(self, columns: Columns) -> Scores:
        if self.rejected_features and (rejected_mask := self._get_rejected_mask(columns)).any():
            scores = np.full(len(rejected_mask), np.nan)
            scores[~rejected_mask] = self.score(take_rows(columns, ~rejected_mask))
            return scores
        scores, failed_mask = self._score_batch(columns)
        if failed_mask.any():
            if self._valid_row is None and not np.isnan(scores).all():
                self._valid_row = take_rows(columns, np.flatnonzero(~np.isnan(scores))[:1])
            scores[failed_mask] = self._score_accepted_rows(take_rows(columns, failed_mask))
        return scores

    def _score_accepted_rows(self, columns: Columns) -> Scores:
        scores = np.full(get_row_count(columns), np.nan)
        if valid_row := self._valid_row or self._find_valid_row(columns):
            for name, values in columns.items():
                self._probe_values(valid_row, name, values)
            accepted_mask = ~self._get_rejected_mask(columns)
            scores[accepted_mask] = self._score_by_bisection(take_rows(columns, accepted_mask))[0]
        return scores

    def _find_valid_row(self, columns: Columns) -> Columns | None:
        for candidate in chain([self._synthetic_row], _iter_candidate_rows(columns)):
            try:
                (score,), _ = self._score_batch(candidate)
            except CallBudgetError as error:
                raise CallBudgetError(f"inputs that the model accepts, as it rejected all so far, or {error}") from None
            if not np.isnan(score):
                self._valid_row = candidate
                break
        return self._valid_row

    def _probe_values(self, valid_row: Columns, feature: str, values: Column) -> None:
        """Record whether the model accepts each category, or null, in `values` that has not been probed yet."""
        acceptance = self._acceptance_by_feature.setdefault(feature, {})
        if isinstance(values, pd.Categorical):
            keys = [*values.categories.tolist(), None]
            new_codes = [code for code in np.unique(values.codes) if keys[code] not in acceptance]
            new_keys = [keys[code] for code in new_codes]
            probe_values = pd.Categorical.from_codes(new_codes, dtype=values.dtype)
        else:
            new_keys = [None] if None not in acceptance and np.isnan(values).any() else []
            probe_values = np.full(len(new_keys), np.nan)
        if new_keys:
            probe_rows = take_rows(valid_row, np.zeros(len(new_keys), int)) | {feature: probe_values}
            _, failed_mask = self._score_by_bisection(probe_rows)
            acceptance.update(zip(new_keys, (~failed_mask).tolist(), strict=True))

    def _get_rejected_mask(self, columns: Columns) -> NDArray[np.bool_]:
        rejected_mask = np.zeros(get_row_count(columns), bool)
        for name in self.rejected_features:
            values, acceptance = columns[name], self._acceptance_by_feature[name]
            if isinstance(values, pd.Categorical):
                accepted_by_code = np.array([acceptance.get(key, True) for key in [*values.categories.tolist(), None]])
                rejected_mask |= ~accepted_by_code[values.codes]
            else:
                rejected_mask |= np.isnan(values)
        return rejected_mask

    def _score_by_bisection(self, columns: Columns) -> tuple[Scores, NDArray[np.bool_]]:
        """Bisect failed batches, which also isolates failures that no single value causes, in under 2 calls per row."""
        scores, failed_mask = self._score_batch(columns)
        if len(failed_mask) > 1 and failed_mask.any():
            for row_indices in np.array_split(np.flatnonzero(failed_mask), 2):
                half_columns = take_rows(columns, row_indices)
                scores[row_indices], failed_mask[row_indices] = self._score_by_bisection(half_columns)
        return scores, failed_mask


def _iter_candidate_rows(columns: Columns) -> Iterator[Columns]:
    """Yield each row once: evenly spaced ones first, and then by the frequency of a row's rarest category or null.

    If most rows are rejected, the cause is a frequent value, so the valid rows have a rare one.
    """
    row_count = get_row_count(columns)
    frequencies = np.full(row_count, row_count)
    for values in columns.values():
        codes = values.codes.astype(np.intp) + 1 if isinstance(values, pd.Categorical) else np.isnan(values) * 1
        frequencies = np.minimum(frequencies, np.bincount(codes)[codes])
    frequencies[np.linspace(0, row_count - 1, _SPACED_ROW_COUNT).astype(int)] = 0
    for row_index in np.argsort(frequencies, kind="stable"):
        yield take_rows(columns, np.array([row_index]))
