"""The subsection on less discriminatory alternatives."""

from collections.abc import Sequence
from dataclasses import dataclass

from lookback.formatting import (
    SUPPRESSED_TEXT,
    capitalize_first,
    format_cutoff,
    format_exact,
    format_group_label,
    format_integer,
    format_list,
    format_number,
    format_percent,
)
from lookback.rendering.chart_geometry import FrontierPoint, draw_frontier_chart
from lookback.rendering.charts import Chart
from lookback.rendering.tables import Table, build_table
from lookback.results import Measure, Result, find_measure
from lookback.results.alternatives import CandidateSummary, ModelChange
from lookback.results.series import AlternativesData, AlternativeSearchData
from lookback.value_labels import find_label

_MIN_CHART_LOSS = 0.03  # the chart extends to this loss, or to three times the tolerance
_MIN_CHART_POINTS = 3
_MIN_QUOTED_GAIN = 0.025
_MAX_QUOTED_LOSS = 0.05  # of accuracy
_MAX_CUTOFF_GROUPS = 2


@dataclass(frozen=True)
class SearchView:
    data: AlternativeSearchData
    cohort: str | None
    is_estimated: bool
    limit: float | None  # of the impact ratio
    measure: Measure | None  # of the confirmed alternative
    selected_change: str | None
    quoted_drop: CandidateSummary | None  # shown for comparison with the selected candidate
    quoted_input: str | None  # the one that it drops; None for the protected inputs
    blinded_inputs: list[str]
    chart: Chart | None
    swap_table: Table | None


@dataclass(frozen=True)
class AlternativesView:
    searches: list[SearchView]
    cutoff_tables: list[Table]  # of a result that release 0.1.0 stored


def build_alternatives_view(result: Result) -> AlternativesView | None:
    searches = [_build_search(result, s.data) for s in result.series if isinstance(s.data, AlternativeSearchData)]
    cutoffs = result.find_series_data(AlternativesData)
    cutoff_tables = _build_cutoff_tables(cutoffs) if cutoffs else []
    return AlternativesView(searches, cutoff_tables) if searches or cutoff_tables else None


def _build_search(result: Result, data: AlternativeSearchData) -> SearchView:
    measure, count_measure, ratio = (
        find_measure(result.measures, metric=metric, group=data.group, target=None, segment=None, method=None)
        for metric in ("alternative_impact_ratio", "alternatives", "impact_ratio")
    )
    selected = data.confirmation.candidate if data.confirmation else None
    drop = _find_quoted_drop(data)
    return SearchView(
        data=data,
        cohort=count_measure.cohort if count_measure and count_measure.cohort != result.period.title else None,
        is_estimated=not data.group.keys().isdisjoint(result.system.labels.estimated),
        limit=ratio.limit if ratio else None,
        measure=measure,
        selected_change=_describe_changes(result, selected.changes) if selected else None,
        quoted_drop=drop,
        quoted_input=_format_feature(result, drop.changes[0].feature) if drop and drop.changes else None,
        blinded_inputs=[result.system.features.get(name, name) for name in data.blinded_features],
        chart=_build_chart(result, data, selected),
        swap_table=_build_swap_table(data),
    )


def _find_quoted_drop(data: AlternativeSearchData) -> CandidateSummary | None:
    """Return the unselected drop to quote: that of the protected inputs alone, or else the one with the best ratio."""
    selected = data.confirmation.candidate if data.confirmation else None
    min_ratio = (data.baseline_ratio or 0) + _MIN_QUOTED_GAIN
    if selected and selected.kind == "drop":
        min_ratio = max(min_ratio, selected.impact_ratio + _MIN_QUOTED_GAIN)
    drops = [
        candidate
        for candidate in data.candidates
        if candidate.kind == "drop" and candidate.impact_ratio >= min_ratio
        if data.basis == "agreement" or not candidate.changes or candidate.loss <= _MAX_QUOTED_LOSS
    ]
    return max(drops, key=lambda drop: (not drop.changes, drop.impact_ratio), default=None)


def _format_feature(result: Result, feature: str | None) -> str:
    return f"“{result.system.features.get(feature or '', feature)}”"


def _describe_changes(result: Result, changes: Sequence[ModelChange]) -> str:
    """Return `changes` as an imperative clause. A candidate without any only blinds the model."""
    return "; ".join(_describe_change(result, change) for change in changes) or "stop using the protected inputs"


def _describe_change(result: Result, change: ModelChange) -> str:
    def format_feature_value(value: float | str | None) -> str:
        label = find_label(result.system.labels.features.get(change.feature or "", {}), value)
        return f"“{label or value}”" if label or isinstance(value, str) else format_exact(value or 0)

    feature = _format_feature(result, change.feature)
    if change.action == "drop":
        return f"stop using {feature}, by scoring everyone as if it were {format_feature_value(change.value)}"
    if change.action in ("cap", "floor"):
        side, limit = "above" if change.action == "cap" else "below", format_feature_value(change.value)
        return f"score any {feature} {side} {limit} as {limit}"
    weight = float(change.value)
    if change.action == "reweight":
        amount = f"keep {format_percent(weight, 0)} of" if weight else "remove"
        return f"{amount} the effect of {feature} on the score, relative to {format_feature_value(change.origin)}"
    if change.action == "blend":
        if weight == 1:
            return f"use the model “{change.model}”"
        return f"average the score with that of the model “{change.model}”, giving it {format_percent(weight, 0)}"
    inputs = (
        f", which mainly changes the use of {format_list(_format_feature(result, name) for name in change.features)}"
    )
    return (
        f"refit the model with Fairlearn's GridSearch for demographic parity, at a multiplier of {format_exact(weight)}"
        + (inputs if change.features else "")
    )


def _build_chart(result: Result, data: AlternativeSearchData, selected: CandidateSummary | None) -> Chart | None:
    if not data.candidates or data.baseline_ratio is None:
        return None

    def build_point(candidate: CandidateSummary) -> FrontierPoint:
        label = f"{capitalize_first(_describe_changes(result, candidate.changes))}: {candidate.impact_ratio:.2f}"
        return FrontierPoint(candidate.loss, candidate.impact_ratio, label)

    lowest_losses = sorted(candidate.loss for candidate in data.candidates)[:_MIN_CHART_POINTS]
    max_loss = max(_MIN_CHART_LOSS, 3 * data.tolerance, *lowest_losses)
    drawing = draw_frontier_chart(
        FrontierPoint(0, data.baseline_ratio, f"The model in use: {data.baseline_ratio:.2f}"),
        [
            build_point(candidate)
            for candidate in data.candidates
            if candidate.loss <= max_loss or candidate == selected
        ],
        build_point(selected) if selected else None,
        data.tolerance,
    )
    return Chart(
        f"Adverse impact ratio, by {'accuracy lost' if data.basis == 'accuracy' else 'decisions changed'}", drawing
    )


def _build_swap_table(data: AlternativeSearchData) -> Table | None:
    rows = [
        [
            capitalize_first(format_group_label(swaps.group)) if swaps.group else "Everyone else",
            *(SUPPRESSED_TEXT if n is None else format_integer(n) for n in (swaps.swapped_in, swaps.swapped_out)),
        ]
        for swaps in (data.confirmation.swaps if data.confirmation else ())
    ]
    title = f"Of {data.confirmation_count:,} held-out people, to the nearest ten"
    return build_table(["Group", "Swapped in", "Swapped out"], rows, title=title)


def _build_cutoff_tables(data: AlternativesData) -> list[Table]:
    names = [
        f"Favouring a score {format_cutoff(option.name)}"
        if option.kind == "cutoff"
        else f"Using the model “{option.name}”"
        if option.kind == "challenger"
        else "As logged"
        for option in data.options
    ]
    tables = [
        build_table(
            ["Rule, the same for everyone", "Adverse impact ratio", "Refusal ratio", "Favourable, of all", "Accuracy"],
            [
                [
                    name,
                    format_number(option.impact_ratio[index]),
                    format_number(option.adverse_ratio[index]),
                    format_percent(option.favourable_rate, 0),
                    format_percent(option.accuracy),
                ]
                for name, option in zip(names, data.options, strict=True)
            ],
            title=capitalize_first(format_group_label(group)),
            max_rows=len(names),
        )
        for index, group in enumerate(data.groups[:_MAX_CUTOFF_GROUPS] if len(names) > 1 else ())
    ]
    return list(filter(None, tables))
