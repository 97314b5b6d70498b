"""The rows of the validation tables, which the report's section and the workbook both show."""

from dataclasses import dataclass

from msgspec.structs import replace

from lookback.formatting import capitalize_first
from lookback.rendering.measures import get_feature_label, get_value, select_with_value
from lookback.results import Estimate, Measure, Result, filter_measures, find_measure
from lookback.results.details.validation import (
    CODE_BAND_PREFIX,
    REFERENCE_SCENARIO,
    BadRateDetail,
    StabilityDetail,
    VintageDetail,
)
from lookback.results.series import ValidationData
from lookback.value_labels import find_label

MODERATE_SHIFT, LARGE_SHIFT = 0.1, 0.25  # the conventional readings of a stability index

_POPULATION_BY_CLASS = {
    "favourable": "booked accounts",
    "unfavourable": "unfavourable decisions with outcomes",
    None: "decisions with outcomes",
}
_DIRECTION_LABELS = {"favourable": "Approved against the score", "unfavourable": "Declined against the score"}
_FIELD_LABELS = {"override_reason": "Reason", "override_by": "Made by"}


@dataclass(frozen=True)
class OutcomeRow:
    """A set of accounts with outcomes. `bad_rate` may be withheld, and then has no value."""

    label: str
    bad_rate: Measure
    gini: Measure | None = None
    separation: Measure | None = None

    @property
    def detail(self) -> BadRateDetail:
        return self.bad_rate.find_detail(BadRateDetail) or BadRateDetail()

    @property
    def auc(self) -> Estimate | None:
        if (gini := self.gini) is None:
            return None
        return Estimate(*(None if bound is None else (bound + 1) / 2 for bound in (gini.value, gini.low, gini.high)))

    @property
    def observed_expected_ratio(self) -> float | None:
        return get_value(self.bad_rate) / self.detail.expected if self.detail.expected else None

    @property
    def test_result(self) -> str:
        if self.bad_rate.p is None:
            return ""
        is_higher = get_value(self.bad_rate) > (self.detail.expected or 0)
        return "Not significant" if not self.bad_rate.significant else "Higher" if is_higher else "Lower"

    @property
    def order_result(self) -> str:
        if self.bad_rate.withheld:
            return ""
        labels = {"significant": "Break", "chance": "Reversal, not significant", None: "In order"}
        return labels[self.detail.reversal] if self.detail.is_ranked else "Not ranked"


@dataclass(frozen=True)
class StabilityRow:
    label: str
    measure: Measure
    detail: StabilityDetail  # with value labels
    latest: "StabilityRow | None" = None  # of the latest cohort, if the period has several

    @property
    def reading(self) -> str:
        if (value := get_value(self.measure)) < MODERATE_SHIFT:
            return "Stable"
        if not self.measure.significant:
            return "Not significant"
        return "Moderate shift" if value < LARGE_SHIFT else "Large shift"

    @property
    def is_shifted(self) -> bool:
        return get_value(self.measure) >= MODERATE_SHIFT and self.measure.significant

    @property
    def proportions(self) -> list[tuple[float, float]]:
        """The baseline and the current proportion of each band."""
        then, now = self.detail.then, self.detail.now
        return [(before / sum(then), after / sum(now)) for before, after in zip(then, now, strict=True)]


@dataclass(frozen=True)
class VintageRow:
    label: str
    measure: Measure
    rates: list[float]  # empty if withheld
    change: Measure | None  # from the earlier cohorts, at the age of the last rate

    @property
    def test_result(self) -> str:
        if self.change is None:
            return ""
        return "Not significant" if not self.change.significant else "Higher" if get_value(self.change) > 0 else "Lower"


@dataclass(frozen=True)
class OverrideRow:
    direction: str
    field: str | None  # None for all overrides in the direction
    value: str | None
    rate: Measure | None  # in the audited period
    outcomes: OutcomeRow | None  # in the mature cohort

    @property
    def is_withheld(self) -> bool:
        return all(m.withheld for m in (self.rate, self.outcomes.bad_rate if self.outcomes else None) if m)


@dataclass(frozen=True)
class ValidationTables:
    data: ValidationData
    population: str
    total: OutcomeRow | None
    reference: OutcomeRow | None
    cohorts: list[OutcomeRow]
    segments: list[OutcomeRow]
    bands: list[OutcomeRow]
    tests: list[Measure]  # those with a status, and the observed-to-expected ratio
    stability: list[StabilityRow]  # the score, then the characteristics by descending index
    vintages: list[VintageRow]
    overrides: list[OverrideRow]


def build_validation_tables(result: Result) -> ValidationTables | None:
    """Return the tables of `result`, whose values must be labelled, or None if it has none."""
    if (data := result.find_series_data(ValidationData)) is None:
        return None
    measures = result.select(check="validation", missing=None)
    measure_by_key = {measure.key: measure for measure in measures}

    def find_sibling(measure: Measure, metric: str) -> Measure | None:
        return measure_by_key.get(replace(measure, metric=metric).key)

    def build_row(label: str, rate: Measure) -> OutcomeRow:
        return OutcomeRow(label, rate, find_sibling(rate, "gini"), find_sibling(rate, "score_separation"))

    rates = filter_measures(measures, metric="bad_rate")
    total = find_measure(rates, scenario=None, segment=None)
    reference = find_measure(rates, scenario=REFERENCE_SCENARIO)
    ratios = select_with_value(result.measures, metric="observed_expected_ratio", model=data.model)
    indices = select_with_value(measures, metric=["score_psi", "characteristic_psi"])
    latest_by_key = {(m.metric, m.feature): _build_stability_row(result, m) for m in indices if m.scenario}
    return ValidationTables(
        data=data,
        population=_POPULATION_BY_CLASS[data.decision_class],
        total=build_row(total.cohort or "All", total) if total else None,
        reference=build_row(f"Reference ({data.reference})", reference) if reference else None,
        cohorts=[build_row(m.scenario, m) for m in rates if m.scenario and m is not reference],
        segments=[build_row(_format_segment(result, m.segment), m) for m in rates if m.segment],
        bands=[OutcomeRow(m.scenario or "", m) for m in filter_measures(measures, metric="band_bad_rate")],
        tests=[*(m for m in measures if m.status), *ratios],
        stability=[
            _build_stability_row(result, m, latest_by_key.get((m.metric, m.feature)))
            for metric in ("score_psi", "characteristic_psi")
            for m in sorted(select_with_value(measures, metric=metric, scenario=None), key=get_value, reverse=True)
        ],
        vintages=[
            VintageRow(m.scenario or "", m, _get_vintage_rates(m), find_sibling(m, "vintage_rate_change"))
            for m in filter_measures(measures, metric="vintage_bad_rate")
        ],
        overrides=_build_override_rows(measures),
    )


def _format_segment(result: Result, segment: dict[str, str]) -> str:
    return ", ".join(
        f"{capitalize_first(get_feature_label(result, field))}: {value}" for field, value in segment.items()
    )


def _get_vintage_rates(measure: Measure) -> list[float]:
    return [] if measure.withheld else measure.get_detail(VintageDetail).rates


def _build_stability_row(result: Result, measure: Measure, latest: StabilityRow | None = None) -> StabilityRow:
    detail, labels = measure.get_detail(StabilityDetail), result.system.labels.features.get(measure.feature or "", {})
    bands = [find_label(labels, band.removeprefix(CODE_BAND_PREFIX)) or band for band in detail.bands]
    label = get_feature_label(result, measure.feature) or "Score"
    return StabilityRow(label, measure, replace(detail, bands=bands), latest)


def _build_override_rows(measures: list[Measure]) -> list[OverrideRow]:
    """Join each kind's count in the audited period with its outcomes in the mature cohort."""
    pairs: dict[tuple[str, str | None, str | None], dict[str, Measure]] = {}
    for measure in filter_measures(measures, metric=["side_override_rate", "override_bad_rate"]):
        field, value = next(iter((measure.segment or {}).items()), (None, None))
        key = _DIRECTION_LABELS[measure.scenario or ""], field and _FIELD_LABELS[field], value
        pairs.setdefault(key, {})[measure.metric] = measure
    rows = []
    for (direction, field, value), pair in pairs.items():
        outcomes = OutcomeRow("", pair["override_bad_rate"]) if "override_bad_rate" in pair else None
        rows.append(OverrideRow(direction, field, value, pair.get("side_override_rate"), outcomes))
    field_order = [None, *_FIELD_LABELS.values()]
    return sorted(rows, key=lambda r: (r.direction, field_order.index(r.field), -get_value(r.rate) if r.rate else 0))
