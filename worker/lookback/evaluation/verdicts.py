"""Evaluation of a measure against its limit: pass, fail, inconclusive or not_assessed."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from lookback import formatting
from lookback.config import System
from lookback.evaluation.templates import render_metric_template
from lookback.results import MIN_CELL_SIZE, Estimate, Measure, Status
from lookback.results.details.coverage import UndeclaredCodeDetail
from lookback.results.details.drift import DriftDetail
from lookback.results.limits import format_limit
from lookback.results.measures import MIN_USABLE_PROPORTION
from lookback.results.metrics import LIMIT_TOLERANCE, MetricDefinition, MetricRegistry, get_metric_definition

_UNBOUNDED = 1e300  # a finite substitute for infinity, which `Estimate` converts to None
_STAGE_FAILURE_SENTENCE = """
At the stage “{{ m.target }}”, {{ m.group|group_phrase }} fared worse than {{ m.reference|group_phrase }},
by a statistically significant gap that is past the limit."""
_FAILED_GROUP_PHRASE = """{{ " for " ~ m.group|group_phrase if m.group }}
{{- ", compared with " ~ m.reference|group_phrase if m.group and m.reference }}"""


class _Excess(NamedTuple):
    """The distance beyond the limit of an estimate and of its interval's bounds. Negative is within the limit."""

    value: float
    low: float
    high: float


def require_replay(measures: list[Measure]) -> list[Measure]:
    """Return `measures`, with each pass made inconclusive if it depends on a model that did not pass replay."""
    replay_passed = {m.model: m.status == "pass" for m in measures if m.metric == "replay_agreement"}

    def is_verified(measure: Measure) -> bool:
        # A challenger that was only used to select the cases has no logged decisions to replay.
        return all(replay_passed.get(model, model != measure.model) for model in measure.models)

    return [measure if is_verified(measure) else _downgrade_unreplayed(measure) for measure in measures]


def require_declared_codes(measures: list[Measure]) -> list[Measure]:
    """Return `measures`, with drift that has not failed made not_assessed if its feature has undeclared codes.

    The tests treat a code as a number, so a move from one code to the next looks like a small shift, and a code
    hides the tail of the quantities.
    """
    keys = {
        m.feature: detail.fields[0].key
        for m in measures
        if m.status == "fail" and (detail := m.find_detail(UndeclaredCodeDetail))
    }

    def downgrade_measure(measure: Measure) -> Measure:
        is_distorted = measure.metric in ("ks", "rare_value_ratio") and measure.feature in keys
        if not is_distorted or measure.status not in ("pass", "inconclusive"):
            return measure
        missing = f"the special codes of {measure.feature}, as {keys[measure.feature]}"
        return replace(measure, missing=missing, status="not_assessed", reason=f"Supply {missing}.")

    return list(map(downgrade_measure, measures))


def discount_rejected(measure: Measure, audited_proportion: float) -> Measure:
    """Return `measure` with `usable` multiplied by `audited_proportion`, since no check can use rejected decisions."""
    if audited_proportion == 1:
        return measure
    return replace(measure, usable=round(audited_proportion * (1 if measure.usable is None else measure.usable), 12))


def evaluate_measure(measure: Measure, registry: MetricRegistry, system: System) -> Measure:
    """Return `measure` with its `limit`, `status` and `reason`, or unchanged if it is descriptive or has no limit."""
    definition = registry[measure.check, measure.metric]
    if measure.missing:
        return replace(measure, limit=definition.limit, status="not_assessed", reason=f"Supply {measure.missing}.")
    if definition.limit is None or measure.descriptive or definition.evaluated_scenario not in (None, measure.scenario):
        return measure
    measure = replace(measure, limit=definition.limit)
    if measure.detail.is_withheld_failure:
        return replace(measure, status="fail", reason=_describe_withheld_failure(measure, definition, system))
    estimate = _get_evaluated_estimate(measure)
    if measure.withheld or estimate.value is None:
        return replace(measure, status="inconclusive", reason=measure.reason or _describe_missing_value(measure))
    status, note = _determine_status(measure, estimate, definition)
    sentence = render_metric_template(definition.sentence, measure, system)
    # The sentence of a metric without a default limit only describes the value.
    if status != "pass" and measure.metric in system.policy and get_metric_definition(measure).limit is None:
        sentence += f" The policy for “{definition.label}” is {format_limit(measure)}."
    return replace(measure, status=status, reason=f"{sentence} {note}".strip())


def _describe_withheld_failure(measure: Measure, definition: MetricDefinition, system: System) -> str:
    is_stage = measure.target in [stage.name for stage in system.decided_stages]
    template = _STAGE_FAILURE_SENTENCE if is_stage else f"{definition.label} is past its limit{_FAILED_GROUP_PHRASE}."
    sentence = render_metric_template(template, measure, system)
    return f"{sentence} The rates are withheld, since they would disclose the outcomes of fewer than ten people."


def compute_min_excess(measure: Measure, definition: MetricDefinition) -> float:
    """Return the lower confidence bound of the measure's distance beyond `definition.limit`, or 0 if withheld."""
    return 0 if measure.withheld else _compute_excess(_get_evaluated_estimate(measure), definition).low


def is_within_limit(measure: Measure, definition: MetricDefinition) -> bool:
    """Return whether the measure's whole confidence interval is within `definition.limit`."""
    return _compute_excess(_get_evaluated_estimate(measure), definition).high <= LIMIT_TOLERANCE


def _describe_missing_value(measure: Measure) -> str:
    if not measure.withheld:
        return "The measure is undefined on these records."
    if measure.n is not None and measure.n < MIN_CELL_SIZE:
        return "Too few people to judge."
    return "Withheld, since it would disclose the outcomes of fewer than ten people."


def _determine_status(measure: Measure, estimate: Estimate, definition: MetricDefinition) -> tuple[Status, str]:
    """Return the status, and a note to append to the metric's sentence (possibly empty)."""
    excess = _compute_excess(estimate, definition)
    excess = excess._replace(high=max(excess.high, excess.value))
    exceeds_limit = excess.value > LIMIT_TOLERANCE
    if (range_end := measure.detail.range_end) is not None and exceeds_limit != (
        _compute_excess(Estimate(range_end), definition).value > LIMIT_TOLERANCE
    ):
        side = "within" if exceeds_limit else "past"
        return (
            "inconclusive",
            f"The weighted estimate is {side} the limit, and the true value may lie anywhere between.",
        )
    # Without a p-value only the interval can rule out chance. Where a whole group has a gap within the limit, chance
    # takes some of its many subgroups past the limit, so those must either be past it for certain or stand out.
    requires_interval = measure.p is None or (measure.is_subgroup and not measure.detail.stands_out)
    is_confirmed = not requires_interval or excess.low > LIMIT_TOLERANCE
    if exceeds_limit and is_confirmed and (measure.p is None or measure.significant):
        return "fail", ""
    significance_note = "That is not statistically significant. " if exceeds_limit and not measure.significant else ""
    # Tested before the interval, because a larger sample with the same usable proportion would not pass either.
    if measure.usable is not None and measure.usable < MIN_USABLE_PROPORTION:
        usable_percent = formatting.format_percent(measure.usable, 0)
        note = f"Only {usable_percent} of the records could be used, and a pass needs {MIN_USABLE_PROPORTION:.0%}."
        return "inconclusive", significance_note + note
    if excess.high > LIMIT_TOLERANCE:
        if (drift_detail := measure.find_detail(DriftDetail)) and drift_detail.explained_by:
            return "inconclusive", "These records are too few to rule out a further shift."
        return "inconclusive", significance_note + _describe_required_sample_size(measure.n, excess)
    is_below_null_value = estimate.high is not None and estimate.high < definition.null_value
    if definition.report_significant_gap and measure.significant and is_below_null_value:
        return "pass", "The gap is statistically significant, but within the limit."
    return "pass", ""


def _compute_excess(estimate: Estimate, definition: MetricDefinition) -> _Excess:
    assert estimate.value is not None
    assert definition.limit is not None
    value, limit = estimate.value, definition.limit
    low = -math.inf if estimate.low is None else estimate.low
    high = math.inf if estimate.high is None else estimate.high
    if definition.direction == "higher_is_better":
        return _Excess(limit - value, limit - high, limit - low)
    if definition.direction == "lower_is_better":
        return _Excess(value - limit, low - limit, high - limit)
    return _Excess(abs(value) - limit, max(low, -high, 0) - limit, max(-low, high) - limit)


def _get_evaluated_estimate(measure: Measure) -> Estimate:
    """Return the estimate that the limit applies to: `measure.gap` if it is set, else the value and its interval."""
    estimate = measure.gap or Estimate(measure.value, measure.low, measure.high)
    if estimate.value is None and estimate.low and estimate.high is None:
        return Estimate(_UNBOUNDED, estimate.low)  # a ratio with a zero denominator has only a lower bound
    return estimate


def _describe_required_sample_size(sample_size: int | None, excess: _Excess) -> str:
    """Return a sentence with the sample size at which the interval would exclude the limit.

    The width of the interval is taken to be inversely proportional to the square root of the sample size.
    """
    margin = excess.value - excess.low if excess.value > 0 else excess.high - excess.value
    if sample_size and LIMIT_TOLERANCE < abs(excess.value) < _UNBOUNDED / 2:
        size_factor = max((margin / excess.value) ** 2, 1.5)
        if size_factor < 1000:
            required_size = formatting.format_approximate(sample_size * size_factor)
            comparison = f"About {required_size} such records, against {sample_size:,} here"
            return f"{comparison}, would show which side of the limit it is on."
    return "These records cannot tell which side of the limit it is on."


def _downgrade_unreplayed(measure: Measure) -> Measure:
    if measure.status != "pass":
        return measure
    note = "It cannot pass, because the model was not shown to reproduce the log."
    return replace(measure, status="inconclusive", reason=f"{measure.reason} {note}")
