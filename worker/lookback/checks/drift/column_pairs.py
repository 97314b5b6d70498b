"""Pairs each column of the audited period with its baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lookback.analysis import AuditContext, RawMeasure, cache_per_audit
from lookback.analysis.cohorts.booked import is_booked_reference, select_booked
from lookback.analysis.cohorts.periods import ReferenceData, load_previous_period, load_reference
from lookback.analysis.summaries.column_summaries import (
    ColumnSummary,
    summarize_features,
    summarize_groups,
    summarize_outputs,
)
from lookback.checks.drift.comparisons import NULL_AWARE_METRICS, can_compare
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.records.undeclared_codes import get_undeclared_codes

_METRICS_BY_OUTPUT = {
    "score": ("score_ks", "score_tail_ratio"),
    "amount": ("amount_ks", "amount_tail_ratio"),
    "decision": ("favourable_rate_change", "favourable_rate_ratio"),
}

Summarizer = Callable[[AuditContext], ColumnSummary]


@dataclass(frozen=True)
class ColumnPair:
    metrics: tuple[str, ...]  # the first is the primary one, which is reported even if it cannot be computed
    feature: str | None  # or the protected attribute
    summarize: Summarizer  # this column, in any period
    current: ColumnSummary
    source: ReferenceData | None  # of the baseline
    is_descriptive: bool = False
    has_undeclared_codes: bool = False

    @property
    def is_feature(self) -> bool:
        return self.metrics[0] in ("ks", "psi")

    @cached_property
    def baseline(self) -> ColumnSummary | None:
        return self.summarize(self.source.context) if self.source else None

    @cached_property
    def computable_metrics(self) -> list[str]:
        baseline = self.baseline
        return [metric for metric in self.metrics if baseline and can_compare(metric, self.current, baseline)]

    def build_measure(self, metric: str, **fields: Any) -> RawMeasure:
        return RawMeasure("drift", metric, feature=self.feature, descriptive=self.is_descriptive, **fields)


@cache_per_audit
def build_column_pairs(context: AuditContext) -> list[ColumnPair]:
    """Return a pair for each declared column, or none if the period has no decisions or there is no baseline."""
    system = context.system
    if not context.decision_count or not (load_reference(context) or load_previous_period(context)):
        return []
    declarations = {"score": system.score, "amount": system.amount, "decision": system.decision or system.score}
    return [
        *build_feature_pairs(context),
        *(_build_output_pair(context, output) for output, declaration in declarations.items() if declaration),
        *_iter_output_code_pairs(context),
        *(_build_group_pair(context, attribute) for attribute in system.protected),
    ]


def build_feature_pairs(context: AuditContext) -> list[ColumnPair]:
    return [_build_feature_pair(context, name) for name in context.system.features]


def _build_feature_pair(context: AuditContext, name: str) -> ColumnPair:
    def summarize(side: AuditContext) -> ColumnSummary:
        is_applicants = reference and side is not reference.context and is_booked_reference(context, reference)
        return summarize_features(select_booked(side) if is_applicants else side)[name]

    feature, reference = context.system.features[name], load_reference(context)
    metrics = (*(["ks"] if feature.is_numeric else ["psi", "new_category_rate"]), *NULL_AWARE_METRICS)
    source = reference if reference and name in reference.features else None
    sides = [context, source.context] if source else [context]
    has_codes = any(get_undeclared_codes(context.system, side.create_empty_shard().decisions, name) for side in sides)
    metrics = metrics if feature.drift else metrics[:1]
    return ColumnPair(metrics, name, summarize, summarize(context), source, not feature.drift, has_codes)


def _build_output_pair(context: AuditContext, output: str) -> ColumnPair:
    return _build_pair_with_first_baseline(
        context, _METRICS_BY_OUTPUT[output], None, lambda side: summarize_outputs(side)[output]
    )


def _iter_output_code_pairs(context: AuditContext) -> Iterator[ColumnPair]:
    """Yield a pair for the codes of the score and of the amount, if both sides have some and no feature covers them."""
    system = context.system
    for output, table in (("score", system.score), ("amount", system.amount)):
        if table and table.field not in system.features:
            pair = replace(_build_output_pair(context, output), metrics=("missing_code_change",), feature=table.field)
            if pair.computable_metrics:
                yield pair


def _build_group_pair(context: AuditContext, attribute: str) -> ColumnPair:
    """Count the excluded subjects too: otherwise their group would seem to have vanished. Sizes are not outcomes."""
    return _build_pair_with_first_baseline(
        context, ("group_mix_psi",), attribute, lambda side: summarize_groups(side.unfiltered or side)[attribute]
    )


def _build_pair_with_first_baseline(
    context: AuditContext, metrics: tuple[str, ...], feature: str | None, summarize: Summarizer
) -> ColumnPair:
    """Use the reference if it has values of all applicants, as training data often does not, else the last period."""
    sources = (load_source(context) for load_source in (load_reference, load_previous_period))
    sources = (source for source in sources if not is_booked_reference(context, source))
    source = next((source for source in sources if source and _has_known_values(summarize(source.context))), None)
    return ColumnPair(metrics, feature, summarize, summarize(context), source)


def _has_known_values(summary: ColumnSummary) -> bool:
    return bool(summary.effective.non_null_count > summary.effective.count_category(UNKNOWN_GROUP))
