"""Reports a cohort's censored interval: its last days, of which only bad outcomes are known."""

from functools import partial

from lookback.analysis import CheckOutput, RawMeasure
from lookback.analysis.cohorts.periods import Cohort
from lookback.analysis.proportions import build_exact_fields
from lookback.period import Period
from lookback.results.details.performance import CensoringDetail


def measure_censoring(cohort: Cohort) -> CheckOutput:
    """Yield the interval's proportion of the decisions if the cohort includes it, and else a measure not assessed."""
    if (interval := cohort.censored_interval) is None:
        return
    start_day = Period.from_date(interval.start, "day").title
    build_measure = partial(RawMeasure, "performance", "bad_outcomes_only_rate", detail=CensoringDetail(start_day))
    if cohort.includes_censored:
        yield build_measure(**build_exact_fields(interval.decision_count, interval.total_count))
    else:
        yield build_measure(
            missing=f"the good outcomes of decisions from {start_day} on, or an outcome.delay long enough for them. "
            "Nearly all those known are bad, so these decisions are left out of every measure that needs outcomes"
        )
