"""A reference file that holds only booked accounts, as a development sample often does, is compared only with those."""

from lookback.analysis.cohorts.outcomes import count_outcomes, find_labelled_class
from lookback.analysis.cohorts.periods import ReferenceData, get_mature_cohort
from lookback.analysis.context import AuditContext, cache_per_audit
from lookback.analysis.targets import get_main_target

_MIN_LABEL_RATE = 0.9  # of a reference without decisions


def has_only_booked(context: AuditContext, baseline: ReferenceData) -> bool:
    """Return whether `baseline` is a file without refusals, of a system whose refusals have no outcomes."""
    if not baseline.is_file or (counts := count_outcomes(baseline.context))["unfavourable"].decision_count:
        return False
    is_labelled = counts[None].labelled_count >= _MIN_LABEL_RATE * counts[None].decision_count
    if not (counts["favourable"].decision_count or is_labelled):
        return False
    cohort = get_mature_cohort(context).context
    return find_labelled_class(cohort if cohort.decision_count else context) == "favourable"


@cache_per_audit
def select_booked(context: AuditContext) -> AuditContext:
    return context.transform_decisions(lambda shard: shard.decisions.select_rows(get_main_target(shard).favourable))


def is_booked_reference(context: AuditContext, baseline: ReferenceData | None) -> bool:
    """Return whether `baseline` has only booked accounts while `context` has refusals too."""
    if baseline is None or not has_only_booked(context, baseline):
        return False
    return count_outcomes(context)["unfavourable"].decision_count > 0
