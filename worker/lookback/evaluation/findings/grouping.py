"""Grouping of failed measures by the finding that they belong to."""

import math
from collections import defaultdict
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from lookback.config import System
from lookback.evaluation.templates import render_metric_template
from lookback.evaluation.verdicts import compute_min_excess
from lookback.results import Cause, Measure, filter_measures
from lookback.results.metrics import MetricRegistry

_MIN_OVERLAP = 0.9  # of each of two groups, for them to count as the same people

ConsequenceIds = dict[tuple[Any, ...], str]  # `Cause.finding_id` by `Measure.key`
GroupKey = frozenset[tuple[str, str]]


def group_failures(measures: list[Measure], registry: MetricRegistry, system: System) -> dict[str, list[Measure]]:
    """Return the failed measures by finding id. Ids and measures are both in order of descending importance."""

    def render_finding_id(measure: Measure) -> str:
        template = registry[measure.check, measure.metric].finding_key
        return f"{measure.check}:{render_metric_template(template, measure, system)}"

    def get_sort_key(measure: Measure) -> tuple[bool, int, int, bool, float]:
        definition, attribute_count = registry[measure.check, measure.metric], max(len(measure.group or ()), 1)
        excess = compute_min_excess(measure, definition)
        return is_subgroup(measure), attribute_count, -definition.priority, measure.target is not None, -excess

    rates = filter_measures(measures, metric="favourable_rate", scenario=None, target=None, segment=None)
    group_sizes = {_get_group_key(m): m.n for m in rates if m.n}
    failures_by_id: dict[str, list[Measure]] = defaultdict(list)
    for measure in sorted((m for m in measures if m.status == "fail"), key=get_sort_key):
        # An intersection joins the finding on a subset of its attributes, if there is one.
        items = list((measure.group or {}).items())
        parent_groups = (dict(subset) for size in range(1, len(items)) for subset in combinations(items, size))
        parent_ids = (render_finding_id(replace(measure, group=group)) for group in parent_groups)
        parent_id = next((candidate for candidate in parent_ids if candidate in failures_by_id), None)
        if len(items) == 1 and render_finding_id(measure) not in failures_by_id:
            parent_id = _find_coinciding_finding(measure, failures_by_id, group_sizes)
        failures_by_id[parent_id or render_finding_id(measure)].append(measure)
    return failures_by_id


def merge_consequences(failures_by_id: dict[str, list[Measure]], registry: MetricRegistry) -> ConsequenceIds:
    """Move each failure that is a consequence of another to that one's finding. Return the ids that they had."""
    root_ids = {(m.metric, m.model): finding_id for finding_id, failures in failures_by_id.items() for m in failures}
    consequence_ids = {}
    for finding_id, failures in list(failures_by_id.items()):
        for measure in list(failures):
            root_metrics = registry[measure.check, measure.metric].consequence_of
            # A measure without a model is about the logged decisions, whichever model made them.
            candidate_ids = (
                root_id
                for (metric, model), root_id in root_ids.items()
                if metric in root_metrics and measure.model in (None, model)
            )
            if root_id := next(candidate_ids, None):
                failures.remove(measure)
                failures_by_id[root_id].append(measure)
                consequence_ids[measure.key] = finding_id
        if not failures:
            del failures_by_id[finding_id]
    return consequence_ids


def is_same_comparison(first: Measure, second: Measure) -> bool:
    """Return whether both measures have the same key, apart from their groups' values, so that nobody is in both."""
    return (
        list(first.group or ()) == list(second.group or ())
        and replace(first, group=None).key == replace(second, group=None).key
    )


def is_subgroup(measure: Measure | Cause) -> bool:
    return len(measure.group or ()) > 1 or measure.segment is not None


def _find_coinciding_finding(
    measure: Measure, failures_by_id: dict[str, list[Measure]], group_sizes: dict[GroupKey, int]
) -> str | None:
    """Return the id of a finding of the same check whose first group has nearly the same people as that of `measure`.

    That is usual for `unknown`, because a record that lacks one attribute often lacks all.
    """
    group = _get_group_key(measure)
    for finding_id, (primary_measure, *_) in failures_by_id.items():
        other_group = _get_group_key(primary_measure)
        if primary_measure.check == measure.check and len(other_group) == 1 and other_group != group:
            max_size = max(group_sizes.get(key, math.inf) for key in (group, other_group))
            if group_sizes.get(group | other_group, 0) >= _MIN_OVERLAP * max_size:
                return finding_id
    return None


def _get_group_key(measure: Measure) -> GroupKey:
    return frozenset((measure.group or {}).items())
