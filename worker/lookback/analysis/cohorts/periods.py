"""Contexts for decisions outside the audited period: the reference, and the cohort whose outcomes are known."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import pandas as pd

from lookback.analysis.cohorts.outcomes import CensoredInterval, find_censored_interval
from lookback.analysis.context import AuditContext, ContextLoader, Shard, cache_per_audit
from lookback.analysis.output import RawItem, RawMeasure
from lookback.analysis.scoring.score_scale import has_logged_probabilities
from lookback.config.values import normalize_category, normalize_field_name
from lookback.period import ONE_DAY, Period
from lookback.records.decision_log import read_reference_decisions
from lookback.records.decisions import Decisions
from lookback.records.parsing.columns import relabel_categories
from lookback.records.validation.file_schema import read_reference

_MAX_CENSORED_PROPORTION = 0.2  # of the cohort's decisions


@dataclass(frozen=True)
class ReferenceData:
    """Earlier records, with their categories spelled as in the audited period."""

    name: str
    context: AuditContext
    features: list[str]  # the declared features that the records have

    @property
    def is_file(self) -> bool:
        return self.context.period is None


@dataclass(frozen=True)
class Cohort:
    """Decisions that are old enough for their outcomes to be known."""

    name: str | None
    context: AuditContext
    censored_interval: CensoredInterval | None = None
    includes_censored: bool = False  # whether `context` still includes the censored interval

    def label_output(self, output: Iterable[RawItem]) -> Iterator[RawItem]:
        """Mark each item of `output` as computed from this cohort."""
        for item in output:
            item.source = self.context
            if isinstance(item, RawMeasure):
                item.cohort = self.name
            yield item


@cache_per_audit
def get_period_context(context: AuditContext, period: Period) -> AuditContext:
    """Return the context of another period of the same log."""
    if period == context.period or context.load_period is None:
        return context
    return context.load_period(period)


@cache_per_audit
def get_period_summary(context: AuditContext, period: Period) -> AuditContext:
    """Return a context with the statistics of `get_period_context`, which loads no rows if a summary has them."""
    return open_period_summary(context, period, lambda: get_period_context(context, period))


def open_period_summary(context: AuditContext, period: Period, load_source: ContextLoader) -> AuditContext:
    return context.open_summary(context, period, load_source) if context.open_summary else load_source()


@cache_per_audit
def load_reference(context: AuditContext) -> ReferenceData | None:
    """Return the reference file or, if none is declared, the previous period. None if that has no records."""
    system = context.system
    if not (name := system.reference):
        return load_previous_period(context)
    records = read_reference(context.bundle, name, context.where)
    partitions, field_names = read_reference_decisions(system, records, context.where)
    if not any(map(len, partitions)):
        return None
    present = set(map(normalize_field_name, field_names))
    features = [f for f in system.features if normalize_field_name(system.get_feature_field(f)) in present]
    reference_context = AuditContext(context.bundle, context.models, partitions)
    return ReferenceData(name, _align_spellings(reference_context, context), features)


def load_previous_period(context: AuditContext) -> ReferenceData | None:
    return load_other_period(context, context.period.get_previous()) if context.period else None


@cache_per_audit
def load_other_period(context: AuditContext, period: Period) -> ReferenceData | None:
    """Return the decisions of `period` for comparison with those of `context`, or None if there are none."""
    if context.load_period is None or not (other := get_period_summary(context, period)).decision_count:
        return None
    return ReferenceData(period.title, _align_spellings(other, context), list(context.system.features))


def _align_spellings(context: AuditContext, template: AuditContext) -> AuditContext:
    """Return `context` with the spelling that `template` has for each category of a feature or a group."""
    target = template.create_empty_shard().decisions

    def align_frame(frame: pd.DataFrame, target_frame: pd.DataFrame) -> pd.DataFrame:
        names = frame.select_dtypes("category")
        return frame.assign(**{name: _apply_spellings(frame[name].array, target_frame[name].array) for name in names})

    def align_shard(shard: Shard) -> Decisions:
        source = shard.decisions
        features, groups = align_frame(source.features, target.features), align_frame(source.groups, target.groups)
        return replace(source, features=features, groups=groups)

    def is_aligned(side: AuditContext) -> bool:
        shard = side.create_empty_shard()
        source, aligned = shard.decisions, align_shard(shard)
        return all(
            before[name].array.categories.equals(after[name].array.categories)
            for before, after in ((source.features, aligned.features), (source.groups, aligned.groups))
            for name in before.select_dtypes("category")
        )

    if is_aligned(context) and is_aligned(context.unfiltered or context):
        return context
    aligned = context.transform_decisions(align_shard)
    if context.unfiltered and context.unfiltered is not context:
        aligned.unfiltered = context.unfiltered.transform_decisions(align_shard)
    return aligned


def _apply_spellings(values: pd.Categorical, target: pd.Categorical) -> pd.Categorical:
    spellings = {normalize_category(name): name for name in target.categories}
    return relabel_categories(values, lambda name: spellings.get(normalize_category(name), name))


@cache_per_audit
def get_mature_cohort(context: AuditContext) -> Cohort:
    """Return the latest period that ended `outcome.delay` before the as-of date, without any censored interval."""
    period, outcome = context.period, context.system.outcome
    if period is None or outcome is None:
        return Cohort(None, context)
    period = get_mature_period(period, outcome.delay, context.as_of)
    cohort_context = get_period_context(context, period)
    censored = find_censored_interval(cohort_context)
    if censored is None or _is_censoring_tolerable(cohort_context, censored):
        return Cohort(period.title, cohort_context, censored, includes_censored=censored is not None)
    uncensored_period = Period(period.start, censored.start)
    return Cohort(uncensored_period.title, get_period_context(context, uncensored_period), censored)


def get_mature_period(period: Period, delay: timedelta, as_of: date | None = None) -> Period:
    """Return `period` if it is mature at `as_of`, else the latest mature period of its cadence, or a mature range."""
    # The delay is rounded up to days, since a decision is mature only when all of it has passed.
    day = (as_of or period.end) + timedelta(days=-delay // ONE_DAY)
    if period.end <= day:
        return period
    if period.cadence:
        return Period.from_date(day, period.cadence).get_previous()
    return Period(period.start if period.start < day else day - (period.end - period.start), day)


def _is_censoring_tolerable(context: AuditContext, censored: CensoredInterval) -> bool:
    """Error rates condition on the outcome, so they tolerate a small surplus of bad ones. Calibration does not."""
    has_calibration = context.models or has_logged_probabilities(context)
    return censored.decision_count < _MAX_CENSORED_PROPORTION * censored.total_count and not has_calibration
