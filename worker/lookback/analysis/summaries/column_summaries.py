"""The distribution of each column over one decision per subject, since drift tests assume independent records.

The same statistics serve the audited period, the reference and the previous period.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.sampling import mark_representative_rows
from lookback.analysis.self_weighting import get_max_weight
from lookback.analysis.targets import get_main_target
from lookback.records.missing_codes import list_missing_codes, list_output_codes
from lookback.stats.arrays import filter_rows
from lookback.stats.distribution import Distribution
from lookback.stats.two_sample import tabulate_float32
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate, select_weight_terms

FAVOURABLE, UNFAVOURABLE = "favourable", "unfavourable"


class WeightedColumn(NamedTuple):
    """A column under `log.weight`, for the estimators that take weights."""

    non_null_rate: WeightedRate
    values: Distribution | pd.Series  # with weights; or each category's part of the effective size
    category_rows: pd.Series | None  # the records in each category


@dataclass(frozen=True)
class ColumnSummary:
    """With `weighted`, the counts are in units of the largest weight.

    None then exceeds the number of subjects behind it, and a test that takes them for records is conservative.
    """

    row_count: int  # including nulls
    values: Distribution | pd.Series  # for a categorical column, the count of each category, which may be 0
    code_counts: dict[str, int] = field(default_factory=dict)  # the nulls that were logged as each declared code
    weighted: WeightedColumn | None = None

    @property
    def effective(self) -> "ColumnSummary":
        """This summary with the `values` that have the full precision of the weights."""
        return replace(self, values=self.weighted.values) if self.weighted else self

    @cached_property
    def non_null_count(self) -> Any:
        return self.values.size if isinstance(self.values, Distribution) else self.values.to_numpy().sum().item()

    @property
    def null_count(self) -> Any:
        return self.row_count - self.non_null_count

    def count_category(self, name: str) -> Any:
        return 0 if isinstance(self.values, Distribution) else np.asarray(self.values.get(name, 0)).item()


class _Column(NamedTuple):
    name: str
    values: NDArray[Any] | pd.Categorical
    missing_codes: pd.Categorical | None = None


class _ColumnCounts(NamedTuple):
    total: WeightedCounts
    values: Distribution | WeightedCounts  # the latter by category
    missing_codes: WeightedCounts | None


_ColumnIterator = Callable[[Shard], Iterator[_Column]]


def summarize_features(context: AuditContext) -> dict[str, ColumnSummary]:
    return _summarize_columns(context, _iter_features)


def summarize_outputs(context: AuditContext) -> dict[str, ColumnSummary]:
    """Summarize the "score", the "amount" and the "decision", whose categories are FAVOURABLE and UNFAVOURABLE."""
    return _summarize_columns(context, _iter_outputs)


def summarize_groups(context: AuditContext) -> dict[str, ColumnSummary]:
    """Summarize each protected attribute. Rare groups are not pooled, since each side would pool different ones."""
    return _summarize_columns(context, _iter_groups)


def _iter_features(shard: Shard) -> Iterator[_Column]:
    code_indices = shard.decisions.missing_codes
    for name, column in shard.decisions.features.items():
        codes = None
        if name in code_indices:
            codes = pd.Categorical.from_codes(code_indices[name].to_numpy(), list_missing_codes(shard.system, name))
        yield _Column(name, column.array if column.dtype == "category" else column.to_numpy(), codes)


def _iter_outputs(shard: Shard) -> Iterator[_Column]:
    for name in ("score", "amount"):
        codes = None
        if code_names := list_output_codes(shard.system, name):
            codes = pd.Categorical.from_codes(shard.decisions.get_column(f"{name}_code"), code_names)
        yield _Column(name, shard.decisions.get_column(name), codes)
    target = get_main_target(shard)
    class_codes = target.adverse.view(np.int8) - ~target.eligible
    yield _Column("decision", pd.Categorical.from_codes(class_codes, [FAVOURABLE, UNFAVOURABLE]))


def _iter_groups(shard: Shard) -> Iterator[_Column]:
    return (_Column(name, column.array) for name, column in shard.decisions.groups.items())


@statistic
def _count_columns(shard: Shard, iter_columns: _ColumnIterator) -> dict[str, _ColumnCounts]:
    row_mask = mark_representative_rows(shard)
    total, weight_terms = shard.count_rows(row_mask), select_weight_terms(shard.weight_terms, row_mask)

    def count_categories(values: pd.Categorical) -> WeightedCounts:
        codes = np.add(filter_rows(values.codes, row_mask), 1, dtype=np.intp)  # 0 is null
        return WeightedCounts.from_codes(codes, len(values.categories) + 1, weight_terms)[1:]

    return {
        name: _ColumnCounts(
            total,
            count_categories(values)
            if isinstance(values, pd.Categorical)
            else tabulate_float32(filter_rows(values, row_mask), weight_terms),
            None if codes is None else count_categories(codes),
        )
        for name, values, codes in iter_columns(shard)
    }


@cache_per_audit
def _summarize_columns(context: AuditContext, iter_columns: _ColumnIterator) -> dict[str, ColumnSummary]:
    counts, unit = _count_columns(context, iter_columns), get_max_weight(context)
    templates = iter_columns(context.create_empty_shard())
    return {column.name: _build_summary(column, counts[column.name], unit) for column in templates}


def _build_summary(template: _Column, counts: _ColumnCounts, unit: float) -> ColumnSummary:
    """Return the summary of `counts`, whose weights it gives in multiples of `unit`."""
    total, source = counts.total, counts.values
    row_count, code_counts = round(float(total.weights / unit)), {}
    if template.missing_codes is not None and counts.missing_codes:
        code_counts = _to_series(template.missing_codes, _round_counts(counts.missing_codes.weights / unit)).to_dict()
    if isinstance(source, Distribution):
        if not total.is_weighted:
            return ColumnSummary(row_count, source, code_counts)
        rounded = _round_counts(source.weights / unit)
        values = Distribution(source.values[rounded > 0], rounded[rounded > 0], source.truncated_bits)
        return ColumnSummary(
            row_count, values, code_counts, WeightedColumn(WeightedRate(source.total, total), source, None)
        )
    weighted = None
    if total.is_weighted:
        non_null = source.sum_first_axis()
        # A column with two values, such as the decision, is a rate.
        weight_effect = (WeightedRate(source[0], non_null) if len(source.rows) == 2 else non_null).weight_effect
        effective_counts = source.weights * (non_null.rows / weight_effect / (non_null.weights or 1))
        sides = (_to_series(template.values, side) for side in (effective_counts, source.rows))
        weighted = WeightedColumn(WeightedRate(non_null, total), *sides)
    return ColumnSummary(
        row_count, _to_series(template.values, _round_counts(source.weights / unit)), code_counts, weighted
    )


def _to_series(template: pd.Categorical, counts: NDArray[Any]) -> pd.Series:
    return pd.Series(counts, template.categories).sort_index()


def _round_counts(counts: NDArray[Any]) -> NDArray[np.int64]:
    """Return whole numbers whose cumulative sums are those of `counts`, rounded."""
    return np.asarray(np.diff(np.rint(counts.cumsum()), prepend=0), np.int64)
