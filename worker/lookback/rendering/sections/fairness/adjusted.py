"""The subsection on the gaps between people who are alike, with the examiner's regressions."""

from dataclasses import dataclass

from lookback.formatting import (
    ESTIMATED_SUFFIX,
    POINTS_SUFFIX,
    capitalize_first,
    format_group_label,
    format_group_phrase,
    format_integer,
    format_percent,
    format_quantity,
    format_value,
    humanize_identifier,
)
from lookback.rendering.measures import (
    find_limit,
    format_measure_value,
    get_feature_label,
    group_by,
    select_with_value,
    sort_by_severity,
)
from lookback.rendering.sections.fairness.mean_differences import select_difference_style
from lookback.rendering.tables import Cell, CellValue, Table, build_table, format_interval
from lookback.results import Measure, Result, filter_measures, find_measure
from lookback.results.details.adjusted import (
    AdjustedMeanDetail,
    AdjustedRateDetail,
    Adjustment,
    Regression,
    RegressionTerm,
    StratificationDetail,
)

_MAX_ROWS = 6
_MAX_TERMS = 16
_METHOD_NAMES = {"logit": "logit", "firth": "logit with Firth's correction", "ols": "least-squares regression"}


@dataclass(frozen=True)
class RegressionView:
    method_name: str
    group: str
    group_effect: str
    overall_effect: str | None  # None for OLS, whose effect is the same for everyone
    disagrees: bool
    table: Table | None  # omitted within exact strata, unless the gap fails or the regression disagrees


@dataclass(frozen=True)
class AdjustedGapsView:
    """The comparisons of the decision, the amount or the score."""

    subject: str | None  # None for the decision
    limit: float | None
    table: Table | None
    shortfall: float | None  # of the most severe comparison of decisions, if it fails
    sample_size: int | None  # of the most severe comparison, if it used a sample
    uncompared_groups: list[tuple[str, list[str]]]  # a reason, and the groups that it applies to
    regression: RegressionView | None  # of the most severe comparison that has one


@dataclass(frozen=True)
class AdjustedView:
    factor_labels: list[str]
    gaps: list[AdjustedGapsView]


def build_adjusted_view(result: Result, by_group: list[Measure]) -> AdjustedView | None:
    measures = filter_measures(by_group, metric=["standardised_odds_ratio", "adjusted_mean_difference"], withheld=False)
    if not measures:
        return None
    adjustment = next(filter(None, map(_find_adjustment, measures)), None)
    return AdjustedView(
        adjustment.factor_labels if adjustment else [],
        [
            _build_gaps_view(result, sort_by_severity(family), by_group)
            for family in group_by(measures, lambda m: m.feature).values()
        ],
    )


def _find_adjustment(measure: Measure) -> Adjustment | None:
    return measure.detail.adjustment if isinstance(measure.detail, AdjustedRateDetail | AdjustedMeanDetail) else None


def _build_gaps_view(result: Result, measures: list[Measure], by_group: list[Measure]) -> AdjustedGapsView:
    compared, feature = select_with_value(measures), measures[0].feature
    adjustment = _find_adjustment(compared[0]) if compared else None
    failed_detail = compared[0].find_detail(AdjustedRateDetail) if compared and compared[0].status == "fail" else None
    uncompared = group_by((m for m in measures if m.value is None and m.reason), lambda m: m.reason or "")
    regressions = (_build_regression_view(result, measure) for measure in compared)
    return AdjustedGapsView(
        subject=feature and _format_subject(result, measures[0]),
        limit=find_limit(measures),
        table=_build_mean_table(result, compared) if feature else _build_decision_table(compared, by_group),
        shortfall=failed_detail.shortfall if failed_detail else None,
        sample_size=adjustment.sample_size if adjustment else None,
        uncompared_groups=[
            (reason, [format_group_phrase(m.group) for m in members]) for reason, members in uncompared.items()
        ],
        regression=next(filter(None, regressions), None),
    )


def _format_subject(result: Result, measure: Measure) -> str:
    detail = measure.find_detail(AdjustedMeanDetail)
    is_score = detail is not None and detail.kind == "score"
    return "Score" if is_score else capitalize_first(get_feature_label(result, measure.feature))


def _build_decision_table(measures: list[Measure], by_group: list[Measure]) -> Table | None:
    rows: list[list[CellValue]] = []
    method_names = set()
    for measure in measures[:_MAX_ROWS]:
        detail = measure.get_detail(AdjustedRateDetail)
        examiner_ratio = find_measure(by_group, metric="adjusted_odds_ratio", group=measure.group)
        if examiner_ratio and (examiner_detail := examiner_ratio.find_detail(StratificationDetail)):
            method_names.add("Mantel-Haenszel" if examiner_detail.method == "mantel_haenszel" else "logit")
        rows.append(
            [
                format_pair(measure),
                _format_points(detail.group_rate - detail.reference_rate),
                _format_points(detail.difference),
                Cell(format_measure_value(measure), is_bold=True),
                format_interval(measure, "number"),
                format_measure_value(examiner_ratio, "number"),
                _format_overlap(measure),
                Cell(status=measure.status),
            ]
        )
    headers = ["Group", "Raw gap", "Adjusted gap", "Odds ratio", "Confidence interval"]
    headers += [f"By {' or '.join(sorted(method_names))}", "Overlap", "Result"]
    return build_table(
        headers, rows, title="Favourable rate, with gaps in percentage points", total_row_count=len(measures)
    )


def _build_mean_table(result: Result, measures: list[Measure]) -> Table | None:
    rows: list[list[CellValue]] = []
    for measure in measures[:_MAX_ROWS]:
        detail = measure.get_detail(AdjustedMeanDetail)
        largest = max(abs(detail.raw_difference or 0), abs(detail.difference or 0))
        style = select_difference_style(largest)
        rows.append(
            [
                format_pair(measure),
                format_value(detail.raw_difference, style, signed=True),
                format_value(detail.difference, style, signed=True),
                Cell(format_value(measure.value, signed=True, limit=measure.limit), is_bold=True),
                f"{format_value(measure.low, signed=True)} to {format_value(measure.high, signed=True)}",
                _format_overlap(measure),
                Cell(status=measure.status),
            ]
        )
    headers = ["Group", "Raw gap", "Adjusted gap", "SMD", "Confidence interval", "Overlap", "Result"]
    title = _format_subject(result, measures[0]) if measures else None
    return build_table(headers, rows, title=title, total_row_count=len(measures))


def format_pair(measure: Measure) -> str:
    """Return a label such as "age 25-34, against 55-64"."""
    (attribute,) = measure.reference or {}
    reference = format_group_label(measure.reference).removeprefix(f"{humanize_identifier(attribute)} ")
    return f"{format_group_label(measure.group)}, against {reference.removesuffix(ESTIMATED_SUFFIX)}"


def _format_points(difference: float) -> str:
    return format_value(difference, "points", signed=True).removesuffix(POINTS_SUFFIX)


def _format_overlap(measure: Measure) -> str | None:
    if (adjustment := _find_adjustment(measure)) is None:
        return None
    return "all but a few" if adjustment.overlap is None else format_percent(adjustment.overlap, 0)


def _build_regression_view(result: Result, measure: Measure) -> RegressionView | None:
    adjustment = _find_adjustment(measure)
    if adjustment is None or (regression := adjustment.regression) is None:
        return None
    is_ols = regression.method == "ols"
    group_effect, overall_effect = (
        _format_coefficient(effect) if is_ols else format_value(effect, "points", signed=True)
        for effect in (regression.group_marginal_effect, regression.overall_marginal_effect)
    )
    has_table = measure.status == "fail" or regression.disagrees or adjustment.method == "cross_fitted"
    return RegressionView(
        method_name=_METHOD_NAMES[regression.method],
        group=format_group_phrase(measure.group),
        group_effect=group_effect,
        overall_effect=None if is_ols else overall_effect,
        disagrees=regression.disagrees,
        table=_build_regression_table(result, measure, regression) if has_table else None,
    )


def _build_regression_table(result: Result, measure: Measure, regression: Regression) -> Table | None:
    """Return the group's term and those with the smallest p-values, in the order of the regression."""
    group_term, *terms = regression.terms
    strongest = sorted(terms, key=lambda term: term.p or 0)[: _MAX_TERMS - 1]
    rows: list[list[CellValue]] = [
        [
            Cell(format_pair(measure), is_bold=True) if term is group_term else _format_term(result, term),
            _format_coefficient(term.coefficient),
            _format_coefficient(term.standard_error).removeprefix("+"),
            None if term.p is None else "under 0.0001" if term.p < 0.0001 else f"{term.p:.4f}",
        ]
        for term in (group_term, *(term for term in terms if term in strongest))
    ]
    notes = [f"{format_integer(regression.n)} records"]
    if regression.log_likelihood is not None:
        notes.append(f"log-likelihood {format_value(regression.log_likelihood)}")
    if regression.r_squared is not None:
        notes.append(f"R² {format_value(regression.r_squared, 'fine')}")
    if omitted_count := len(terms) - len(strongest):
        notes.append(f"{omitted_count} more terms in results.json")
    response = _format_subject(result, measure) if measure.feature else "A favourable decision"
    title = f"{response}, by {_METHOD_NAMES[regression.method]} ({'; '.join(notes)})"
    return build_table(["Term", "Coefficient", "Standard error", "p-value"], rows, title=title, max_rows=_MAX_TERMS)


def _format_term(result: Result, term: RegressionTerm) -> str:
    label = get_feature_label(result, term.factor)
    if term.kind == "number":
        return label
    category = {"category": term.category, "null": "null"}.get(term.kind, "other values")
    return f"{label}: {category}" + (f", against {term.baseline}" if term.baseline else "")


def _format_coefficient(value: float) -> str:
    """Return `value` with a sign, and three decimals or more."""
    if 1e-6 < abs(value) < 0.01:
        return ("+" if value > 0 else "\N{MINUS SIGN}") + format_quantity(abs(value))
    return format_value(value, "fine", signed=True)
