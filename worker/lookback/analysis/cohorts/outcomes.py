"""Which outcomes are known, and whether they can be used. Call these with the cohort's context."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.subjects import count_subjects
from lookback.analysis.targets import get_main_target
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray, filter_rows
from lookback.stats.distribution import ScoresByOutcome
from lookback.stats.ranking import estimate_auc
from lookback.stats.rates import compute_binomial_cdf
from lookback.stats.weighted_counts import select_weight_terms

DecisionClass = Literal["favourable", "unfavourable"]
DECISION_CLASSES: tuple[DecisionClass, ...] = ("favourable", "unfavourable")

# Values of `Measure.missing`.
MISSING_OUTCOME = "what really happened, under [outcome]"
MISSING_REMAINING_OUTCOMES = (
    "the remaining outcomes, or an outcome.delay long enough for them: "
    "those known so far are not typical of the decisions"
)

_COMPLETE_LABEL_RATE = 0.9  # with at least this proportion of outcomes known, selection bias is not tested
_CENSORED_BAD_RATE = 0.95
_CENSORED_FAVOURED_BAD_RATE = 0.9  # among favourable decisions
_CENSORING_ALPHA = 1e-6  # allows for having tried every day as the start of the interval
_SELECTION_ALPHA = 0.01
_MIN_SELECTION_AUC_GAP = 0.02


class OutcomeCounts(NamedTuple):
    decision_count: int
    labelled_count: int  # decisions whose outcome is known
    labelled_subject_count: int
    bad_count: int  # decisions with an unfavourable outcome


@dataclass(frozen=True)
class CensoredInterval:
    """The last days of a period, of which only bad outcomes are known."""

    start: date
    decision_count: int
    total_count: int  # the decisions of the whole period


def compute_correctness(decisions: NDArray[Any], outcomes: FloatArray) -> FloatArray:
    """Return 1 where the decision equals the outcome, 0 where it does not, and NaN where either is NaN."""
    return np.asarray(1 - np.abs(decisions - outcomes))


def compute_expected_correctness(decisions: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return the probability that each decision is correct, from the `probabilities` of a favourable outcome."""
    return np.asarray(np.abs((decisions != 1) - probabilities))


@statistic
def count_outcomes(shard: Shard, since: date | None = None) -> dict[DecisionClass | None, OutcomeCounts]:
    """Count the outcomes of each decision class, and of all decisions under None, from the day `since` if given."""
    target, outcomes = get_main_target(shard), shard.decisions.get_column("outcome")
    day_mask = np.ones(len(shard), bool) if since is None else get_local_days(shard) >= np.datetime64(since)
    labelled_mask, bad_mask = ~np.isnan(outcomes), outcomes == 0

    def count_rows(row_mask: BoolArray) -> OutcomeCounts:
        decision_count, labelled_count, bad_count = (
            int(np.count_nonzero(mask)) for mask in (row_mask, row_mask & labelled_mask, row_mask & bad_mask)
        )
        return OutcomeCounts(decision_count, labelled_count, count_subjects(shard, row_mask & labelled_mask), bad_count)

    return {
        None: count_rows(day_mask),
        "favourable": count_rows(day_mask & target.favourable),
        "unfavourable": count_rows(day_mask & target.adverse),
    }


def has_too_few_outcomes(context: AuditContext) -> bool:
    return count_outcomes(context)[None].labelled_subject_count < MIN_CELL_SIZE


def find_unobserved_decision_class(context: AuditContext) -> DecisionClass | None:
    """Return the decision class whose outcomes are not observed, as those of refused loans are not, if there is one.

    That is a class whose outcomes are known less than half as often as the other's. It is also one with the outcomes of
    fewer than MIN_CELL_SIZE subjects, which any measure over both classes would disclose.
    """
    counts = count_outcomes(context)
    if counts[None].labelled_count < MIN_CELL_SIZE or not all(counts[name].decision_count for name in DECISION_CLASSES):
        return None
    label_rates = {name: counts[name].labelled_count / counts[name].decision_count for name in DECISION_CLASSES}
    for name, other in zip(reversed(DECISION_CLASSES), DECISION_CLASSES, strict=True):
        if label_rates[name] < label_rates[other] / 2 or counts[name].labelled_subject_count < MIN_CELL_SIZE:
            return name
    return None


def find_observed_decision_class(context: AuditContext) -> DecisionClass | None:
    """Return the decision class whose outcomes are observed, if those of the other class are not."""
    unobserved_class = find_unobserved_decision_class(context)
    return unobserved_class and ("favourable" if unobserved_class == "unfavourable" else "unfavourable")


def find_labelled_class(context: AuditContext) -> DecisionClass | None:
    """Return the only decision class with outcomes, whether the other is unlabelled or absent from the log."""
    counts = count_outcomes(context)
    present = [name for name in DECISION_CLASSES if counts[name].decision_count]
    return present[0] if len(present) == 1 else find_observed_decision_class(context)


def compute_labelled_proportion(context: AuditContext) -> float:
    """Return the proportion of the decisions outside any unobserved class that have an outcome."""
    counts = count_outcomes(context)[find_observed_decision_class(context)]
    return counts.labelled_count / max(counts.decision_count, 1)


def mark_observed_rows(shard: Shard) -> BoolArray:
    """Return the rows outside any unobserved class. Its few outcomes are of overrides, so they are not typical."""
    unobserved_class = find_unobserved_decision_class(shard.context)
    return ~mark_decision_class(shard, unobserved_class) if unobserved_class else np.ones(len(shard), bool)


def mark_decision_class(shard: Shard, decision_class: DecisionClass) -> BoolArray:
    target = get_main_target(shard)
    return target.favourable if decision_class == "favourable" else target.adverse


def has_usable_outcomes(context: AuditContext) -> bool:
    """Return whether there are enough outcomes, and unbiased ones, in at least one decision class."""
    return not (has_too_few_outcomes(context) or has_outcome_selection_bias(context))


@cache_per_audit
def has_outcome_selection_bias(context: AuditContext) -> bool:
    """Return whether the known outcomes are a biased sample, as when defaults are known before repayments.

    The test is whether the scores of labelled decisions differ from those of unlabelled ones.
    """
    if _has_only_bad_outcomes(context):
        return True
    observed_class = find_observed_decision_class(context)
    counts = count_outcomes(context)[observed_class]
    if not counts.labelled_count or compute_labelled_proportion(context) >= _COMPLETE_LABEL_RATE:
        return False
    if counts.bad_count in (0, counts.labelled_count):
        return True
    for column_name in ("score", "amount", "favourable"):
        if (values := _split_by_labelled(context, column_name, observed_class)).size:
            auc = estimate_auc(values, design_effect=compute_design_effect(context))
            return "value" in auc and auc["p"] < _SELECTION_ALPHA and abs(auc["value"] - 0.5) > _MIN_SELECTION_AUC_GAP
    return False


@statistic
def _split_by_labelled(shard: Shard, column_name: str, decision_class: DecisionClass | None) -> ScoresByOutcome:
    rows = mark_decision_class(shard, decision_class) if decision_class else np.ones(len(shard), bool)
    values = get_main_target(shard).values if column_name == "favourable" else shard.decisions.get_column(column_name)
    labelled_mask = ~np.isnan(shard.decisions.get_column("outcome")[rows])
    return ScoresByOutcome.from_values(values[rows], labelled_mask, select_weight_terms(shard.weight_terms, rows))


def _has_only_bad_outcomes(context: AuditContext, since: date | None = None) -> bool:
    """Return whether nearly all known outcomes are bad, even those of favourable decisions.

    This detects a log that lists a case only once its outcome is known, and so has no unlabelled cases to compare with.
    A declared `outcome.delay` asserts that the outcomes are complete.
    """
    if context.system.outcome is None or context.system.outcome.delay:
        return False
    counts = count_outcomes(context, since) if since else count_outcomes(context)
    overall, favoured = counts[None], counts["favourable"]
    return (
        favoured.labelled_subject_count >= MIN_CELL_SIZE
        and overall.bad_count / overall.labelled_count >= _CENSORED_BAD_RATE
        and favoured.bad_count / favoured.labelled_count >= _CENSORED_FAVOURED_BAD_RATE
    )


def find_censored_interval(context: AuditContext) -> CensoredInterval | None:
    """Return the period's last days, if only their bad outcomes are known while earlier days have both kinds."""
    total = count_outcomes(context)[None]
    if not total.labelled_count or _has_only_bad_outcomes(context):
        return None
    daily = _count_outcomes_by_day(context)
    # Summed from the last day backwards, this peaks on the day from which nearly all outcomes are bad.
    bad_surplus = (daily["bad"] - _CENSORED_FAVOURED_BAD_RATE * daily["labelled"])[::-1].cumsum()[::-1]
    start: date = bad_surplus.idxmax().date()
    if start == daily.index[0].date() or not _has_only_bad_outcomes(context, start):
        return None
    late = count_outcomes(context, start)[None]
    if not (early_labelled_count := total.labelled_count - late.labelled_count):
        return None
    early_good_rate = 1 - (total.bad_count - late.bad_count) / early_labelled_count
    late_good_count = late.labelled_count - late.bad_count
    p_value = compute_binomial_cdf(
        late_good_count, late.labelled_count, early_good_rate, compute_design_effect(context)
    )
    return None if p_value > _CENSORING_ALPHA else CensoredInterval(start, late.decision_count, total.decision_count)


@statistic
def _count_outcomes_by_day(shard: Shard) -> pd.DataFrame:
    outcomes = shard.decisions.get_column("outcome")
    day_codes, days = pd.factorize(get_local_days(shard).view(np.int64))
    masks = {"labelled": ~np.isnan(outcomes), "bad": outcomes == 0}
    counts = {name: np.bincount(filter_rows(day_codes, mask), minlength=len(days)) for name, mask in masks.items()}
    return pd.DataFrame(counts, index=days.astype("datetime64[D]"))


def get_local_days(shard: Shard, column_name: str = "time") -> NDArray[np.datetime64]:
    times = shard.decisions.log[column_name].dt.tz_localize("UTC").dt.tz_convert(shard.system.timezone)
    return np.asarray(times.dt.tz_localize(None).to_numpy().astype("datetime64[D]"))


def find_missing_error_rate_input(context: AuditContext) -> str | None:
    """Return what must be supplied before error rates can be computed, or None if they can be."""
    if context.system.outcome is None:
        return MISSING_OUTCOME
    if context.period and context.system.retention.maximum and not context.counts.received:
        return (
            f"all the decisions of {context.period.title}, with their outcomes. "
            "If retention.maximum deleted any of them, increase it and send them again"
        )
    if has_too_few_outcomes(context):
        return f"the outcomes of at least {MIN_CELL_SIZE} people"
    if has_outcome_selection_bias(context):
        return MISSING_REMAINING_OUTCOMES
    if decision_class := find_unobserved_decision_class(context):
        return f"outcomes for more of the people whose decision was {decision_class}"
    return None
