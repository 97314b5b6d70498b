"""The sentences that follow a finding's first, on its further groups and segments."""

from lookback import formatting
from lookback.config import System
from lookback.evaluation.findings.grouping import is_same_comparison, is_subgroup
from lookback.results import Measure, filter_measures
from lookback.results.metrics import MetricRegistry

_MAX_NAMED_GROUPS = 3


def describe_lower_rates(failure: Measure, measures: list[Measure]) -> str:
    """Return a sentence with a leading space on the groups below a declared reference that fails, or "" if none is.

    They are compared with that reference and not with the best group, so they can pass although they fare worse.
    """
    ratios = filter_measures(measures, metric="impact_ratio", reference=failure.group, status=["pass", "inconclusive"])
    phrases = [
        formatting.format_group_phrase(m.group)
        for m in ratios
        if m.value is not None and m.value < 1 and is_same_comparison(failure, m)
    ]
    if not phrases:
        return ""
    groups = formatting.capitalize_first(formatting.format_list(phrases, _MAX_NAMED_GROUPS))
    return f" {groups} had a lower rate than {formatting.format_group_phrase(failure.group)}."


def describe_other_groups(causes: list[Measure], registry: MetricRegistry) -> str:
    """Return a sentence with a leading space on the further harmed groups, or "" if there are none.

    A two-sided metric also fails for a favoured group, so it is omitted.
    """
    primary_measure = causes[0]
    phrases = dict.fromkeys(
        formatting.format_group_phrase(m.group)
        for m in causes
        if m.group and not is_subgroup(m)
        if m.group != primary_measure.group
        if m.group != primary_measure.reference or is_same_comparison(primary_measure, m)
        if registry[m.check, m.metric].direction != "two_sided"
    )
    return f" A limit is also crossed for {formatting.format_list(phrases, _MAX_NAMED_GROUPS)}." if phrases else ""


def describe_amount(causes: list[Measure], system: System) -> str:
    """Return a sentence with a leading space on the amount's gap, or "" if there is none or it is `causes[0]`."""
    field = system.amount.field if system.amount else None
    if not field or causes[0].feature == field or not any(m.group and m.feature == field for m in causes):
        return ""
    return f" The {formatting.humanize_identifier(field)} also differs between the groups by more than its limit."


def describe_standouts(causes: list[Measure]) -> str:
    """Return a sentence with a leading space on the intersections whose gap is their own, or "" if there are none.

    It omits the group of `causes[0]`, which the finding's sentence already names.
    """
    groups = [m.group for m in causes if m.detail.stands_out and len(m.group or ()) > 1 and m.group != causes[0].group]
    phrases = list(dict.fromkeys(map(formatting.format_group_phrase, groups)))
    if not phrases:
        return ""
    others = f", and {formatting.format_count(len(phrases) - 1, 'other combination')}" if len(phrases) > 1 else ""
    return f" A gap also stands out for {phrases[0]}{others}."


def describe_segments(causes: list[Measure]) -> str:
    """Return a sentence with a leading space on the further segments whose gap is their own, or "" if there are none.

    A gap is a segment's own if it stands out, or if no other cause has that group as a whole.
    """
    whole_groups, primary_measure = [m.group for m in causes if not m.segment], causes[0]
    phrases = dict.fromkeys(
        f"{formatting.format_group_phrase(m.group)} where {formatting.format_segment_phrase(m.segment)}"
        for m in causes
        if m.segment and (m.group, m.segment) != (primary_measure.group, primary_measure.segment)
        if m.detail.stands_out or m.group not in whole_groups
    )
    if not phrases:
        return ""
    others = f", and in {formatting.format_count(len(phrases) - 1, 'other case')}" if len(phrases) > 1 else ""
    return f" A gap is also past its limit for {next(iter(phrases))}{others}."
