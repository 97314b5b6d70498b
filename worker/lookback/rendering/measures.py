"""Selection, ranking and labelling of measures, shared by the views."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from lookback import formatting
from lookback.results import Group, Measure, Result, filter_measures
from lookback.results.limits import compute_relative_excess, get_number_style, is_headline_measure
from lookback.results.metrics import get_metric_definition

EVALUATED_STATUSES = ["pass", "fail", "inconclusive"]
_STATUSES_BY_SEVERITY = ("fail", "inconclusive", "pass", "not_assessed", None)

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)


def group_by(items: Iterable[ItemT], get_key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """Return `items` grouped by key. Keys are in order of first occurrence."""
    items_by_key: dict[KeyT, list[ItemT]] = {}
    for item in items:
        items_by_key.setdefault(get_key(item), []).append(item)
    return items_by_key


def select_with_value(measures: Iterable[Measure], **criteria: object) -> list[Measure]:
    """Return the measures that match `criteria` and are not withheld, undefined or missing."""
    return [m for m in filter_measures(measures, **criteria) if m.value is not None]


def find_with_value(measures: Iterable[Measure], **criteria: object) -> Measure | None:
    return next(iter(select_with_value(measures, **criteria)), None)


def select_single_attribute(measures: Iterable[Measure]) -> list[Measure]:
    return [m for m in measures if len(m.group or ()) == 1]


def select_intersectional(measures: Iterable[Measure]) -> list[Measure]:
    return [m for m in measures if len(m.group or ()) > 1]


def find_limit(measures: Iterable[Measure]) -> float | None:
    """Return the first non-zero limit of `measures`, or None."""
    return next((m.limit for m in measures if m.limit), None)


def aggregate_status(measures: Iterable[Measure]) -> str | None:
    """Return the most severe status of `measures`. It is "pass" only if none is "not_assessed"."""
    statuses = {m.status for m in measures if is_headline_measure(m) or (m.status is None and m.value is not None)}
    for status in ("fail", "inconclusive"):
        if status in statuses:
            return status
    if "not_assessed" in statuses:
        return "assessed_in_part" if len(statuses) > 1 else "not_assessed"
    if "pass" in statuses:
        return "pass"
    return "for_information" if statuses else None


def get_value(measure: Measure) -> float:
    """Return the value of `measure` as a sort key: 0 if it has none."""
    return measure.value or 0


def sort_by_severity(measures: Iterable[Measure]) -> list[Measure]:
    """Sort by status, and then by descending excess over the limit."""
    return sorted(
        measures,
        key=lambda m: (
            _STATUSES_BY_SEVERITY.index(m.status if is_headline_measure(m) else None),
            -compute_relative_excess(m),
        ),
    )


def find_worst_inconclusive(measures: Iterable[Measure]) -> Measure | None:
    """Return the most severe inconclusive measure of the first metric that has one, preferring those with a value."""
    inconclusive = [m for m in filter_measures(measures, status="inconclusive") if is_headline_measure(m)]
    inconclusive = select_with_value(inconclusive) or inconclusive
    return sort_by_severity(filter_measures(inconclusive, metric=inconclusive[0].metric))[0] if inconclusive else None


def describe_inconclusive(measure: Measure) -> str:
    """Return the reason of `measure`. Without a value, that does not name the metric, so its label comes first."""
    reason = measure.reason or ""
    return reason if measure.value is not None else f"{get_metric_definition(measure).label}. {reason}"


def find_inconclusive_reason(measures: Sequence[Measure]) -> str | None:
    """Return the reason of the worst inconclusive measure, or None if there is none or a measure failed."""
    worst = find_worst_inconclusive(measures)
    return describe_inconclusive(worst) if worst and aggregate_status(measures) == "inconclusive" else None


def list_finding_sentences(result: Result, check: str, max_count: int) -> list[str]:
    """Return the sentences of the first `max_count` open findings of `check`."""
    return [finding.sentence for finding in result.open_findings if finding.check == check][:max_count]


def select_top_groups(measures: Iterable[Measure], max_rows: int) -> list[Group]:
    """Return up to `max_rows` groups: the reference groups, and then the others by severity."""
    ranked = sort_by_severity(measures)
    references = [m.reference for m in ranked if m.reference]
    ranked.sort(key=lambda m: m.group not in references)
    return list({tuple(m.group.items()): m.group for m in ranked if m.group}.values())[:max_rows]


def rank_by_lower_bound(measures: Iterable[Measure], max_rows: int) -> list[Measure]:
    """Return the per-group measures by descending lower bound, withheld ones last.

    The first `max_rows` are then sorted by descending value, which is the order of their bars.
    """
    ranked = sorted((m for m in measures if m.group), key=lambda m: (m.value is None, -(m.low or 0)))
    return sorted(ranked[:max_rows], key=get_value, reverse=True) + ranked[max_rows:]


def format_measure_value(measure: Measure | None, style: str | None = None) -> str:
    """Return the formatted value, or the placeholder for a withheld or absent measure."""
    if measure is None:
        return formatting.UNDEFINED_TEXT
    if measure.withheld:
        return formatting.SUPPRESSED_TEXT
    return formatting.format_value(
        measure.value, style or get_number_style(measure), limit=None if measure.gap else measure.limit
    )


def get_feature_label(result: Result, feature: str | None) -> str:
    """Return the label of a declared feature, or the humanized name of another field."""
    return result.system.features.get(feature, formatting.humanize_identifier(feature)) if feature else ""


def format_measure_label(measure: Measure, features: Mapping[str, str]) -> str:
    """Return the labels of the measure's feature, group and segment, or "" if it has none."""
    feature = measure.feature and features.get(measure.feature, formatting.humanize_identifier(measure.feature))
    subsets = (formatting.format_group_label(subset) for subset in (measure.group, measure.segment) if subset)
    return ", ".join(filter(None, [feature, *subsets]))
