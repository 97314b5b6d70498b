"""Tests of grouping failed measures into findings, and of their trends across reports."""

import pytest
from msgspec.structs import replace

from lookback.evaluation.findings import build_findings
from lookback.results import Measure, Result
from lookback.results.details import Detail
from lookback.results.details.performance import CalibrationDetail
from lookback.results.metrics import MetricDefinition, load_metric_registry
from tests.support.reports import make_bundle, make_result

SYSTEM = make_bundle().system
REGISTRY = {
    ("drift", "ks"): MetricDefinition(label="KS", limit=0.07, finding_key="inputs"),
    ("drift", "joint"): MetricDefinition(label="Joint", limit=0.07, finding_key="inputs", priority=10),
    ("drift", "change"): MetricDefinition(label="Change", limit=0.05, direction="two_sided", finding_key="decisions"),
    ("fairness", "gap"): MetricDefinition(label="Gap", limit=0.1, direction="two_sided", finding_key="sex"),
    ("fairness", "ratio"): MetricDefinition(label="Ratio", limit=0.07, finding_key="{{ m.group|join('+') }}"),
}
WOMEN, MEN, OLDER_WOMEN = {"sex": "f"}, {"sex": "m"}, {"sex": "f", "age": "old"}


def make_drift(feature, status, value=0.2, metric="ks"):
    return Measure("drift", metric, feature=feature, value=value, low=value, status=status, reason=feature)


def make_ratio(group, status, reference=MEN, scenario=None):
    name = " ".join(group.values())
    fields = {"reference": reference, "scenario": scenario, "status": status, "reason": name}
    return Measure("fairness", "ratio", group, value=0.2, low=0.1, **fields)


def compute_trends(*periods):
    """Build the findings of each list of measures in turn, and return (sentence, trend) for those of the last."""
    previous = None
    for measures in periods:
        findings = build_findings(measures, REGISTRY, SYSTEM, previous)
        result = replace(make_result(), measures=measures, findings=findings)
        previous = Result.from_json(result.to_json())
    assert len({finding.id for finding in previous.open_findings}) == len(previous.open_findings)
    return [(finding.sentence, finding.trend) for finding in previous.findings]


def test_related_failures_form_one_finding_with_the_worst_first():
    failed = [
        make_drift(None, "fail", 0.9, "joint"),
        make_drift("debt", "fail", 0.1),
        make_drift("income", "fail", 0.3),
    ]
    assert compute_trends(failed) == [("income", "new")]
    assert compute_trends(failed, failed) == [("income", "continuing")]
    assert compute_trends([make_ratio(OLDER_WOMEN, "fail"), make_ratio(WOMEN, "fail")]) == [("f", "new")]


def test_newly_failing_feature_is_a_new_finding():
    first, both = [make_drift("income", "fail")], [make_drift("income", "fail"), make_drift("debt", "fail", 0.1)]
    assert compute_trends(first, [make_drift("income", "pass"), make_drift("debt", "fail")]) == [
        ("debt", "new"),
        ("income", "resolved"),
    ]
    assert compute_trends(first, both) == [("income", "continuing"), ("debt", "new")]
    assert compute_trends(first, both, both) == [("income", "continuing")]


@pytest.mark.parametrize(
    ("later_statuses", "trends"),
    [
        (["pass"], ["resolved"]),
        (["pass", "pass"], []),
        (["pass", "fail"], ["new"]),
        (["inconclusive"], ["unconfirmed"]),
        (["not_assessed"], ["unconfirmed"]),
        (["inconclusive"] * 3, ["unconfirmed"]),
        (["inconclusive", "pass"], ["resolved"]),
        (["inconclusive", "fail"], ["continuing"]),
    ],
)
def test_only_a_pass_resolves_a_finding(later_statuses, trends):
    assert [
        trend for _, trend in compute_trends(*([make_drift("debt", status)] for status in ["fail", *later_statuses]))
    ] == trends


def test_finding_is_unconfirmed_until_every_cause_passes():
    failed = [make_drift("income", "fail"), make_drift("debt", "fail")]
    assert compute_trends(failed, [make_drift("income", "pass"), make_drift("debt", "inconclusive")]) == [
        ("income", "unconfirmed")
    ]


def test_unconfirmed_finding_is_dropped_only_when_its_feature_is_removed():
    failed, feature_removed = [make_drift("debt", "fail")], [make_drift("income", "pass")]
    assert compute_trends(failed, [], []) == compute_trends(failed, feature_removed) == [("debt", "unconfirmed")]
    assert compute_trends(failed, feature_removed, feature_removed) == []


def test_reverse_comparison_resolves_finding_when_reference_group_changes():
    def compute_trends_after(status):
        return compute_trends(
            [make_ratio(WOMEN, "fail")], [make_ratio(WOMEN, None, WOMEN), make_ratio(MEN, status, WOMEN)]
        )

    assert compute_trends_after("pass") == [("f", "resolved")]
    assert compute_trends_after("inconclusive") == [("f", "unconfirmed")]
    assert compute_trends_after("fail") == [("m", "new"), ("f", "unconfirmed")]


def test_intersection_that_still_fails_is_continuing():
    before = [make_ratio(WOMEN, "fail"), make_ratio(OLDER_WOMEN, "fail")]
    assert compute_trends(before, [make_ratio(WOMEN, "pass"), make_ratio(OLDER_WOMEN, "fail")]) == [
        ("f old", "continuing"),
        ("f", "resolved"),
    ]
    assert compute_trends(before, [make_ratio(WOMEN, "pass"), make_ratio(OLDER_WOMEN, "inconclusive")]) == [
        ("f", "resolved")
    ]


def test_monthly_pass_resolves_pooled_failure():
    pooled = [make_ratio(WOMEN, "inconclusive"), make_ratio(WOMEN, "fail", scenario="trailing_12_months")]
    assert compute_trends(pooled, [make_ratio(WOMEN, "pass")]) == [("f", "resolved")]


@pytest.mark.parametrize(("high", "is_reported"), [(0.25, True), (0.05, False)])
def test_resolved_finding_reports_relaxed_limit(high, is_reported):
    failed = replace(make_drift("debt", "fail"), limit=0.07)
    passed = replace(make_drift("debt", "pass", high - 0.02), high=high, limit=0.3)
    ((sentence, trend),) = compute_trends([failed], [passed])
    assert (trend, "only because its limit was changed from 0.07 to 0.3" in sentence) == ("resolved", is_reported)


def make_change(value):
    reason = "rise" if value > 0 else "fall"
    return [Measure("drift", "change", value=value, low=value, high=value, status="fail", reason=reason)]


def test_rise_does_not_continue_a_fall():
    fall, rise = make_change(-0.1), make_change(0.2)
    assert compute_trends(fall, fall) == [("fall", "continuing")]
    assert compute_trends(fall, rise) == [("rise", "new"), ("fall", "resolved")]
    assert compute_trends(fall, rise, rise) == [("rise", "continuing")]


def make_model_measures(ranking, calibration, model=None):
    keys = [("performance", "auc", ranking), ("performance", "calibration_error", calibration)]
    keys.append(("stress", "expected_borderline_accuracy", calibration))
    details = {"calibration_error": CalibrationDetail(0.7, 0.4)}
    return [
        Measure(
            check,
            metric,
            model=model,
            value=0.3,
            n=100,
            status=status,
            reason=metric,
            detail=details.get(metric, Detail()),
        )
        for check, metric, status in keys
    ]


def track_model_findings(*periods):
    """Return (id, trend, number of causes) for the findings of the last of `periods`, under the default rules."""
    previous = None
    for measures in periods:
        findings = build_findings(measures, load_metric_registry(), SYSTEM, previous)
        previous = Result.from_json(replace(make_result(), measures=measures, findings=findings).to_json())
    return [(finding.id, finding.trend, len(finding.causes)) for finding in previous.findings]


def test_failed_ranking_takes_calibration_failures_as_causes():
    broken = make_model_measures("fail", "fail")
    assert track_model_findings(broken) == [("performance:accuracy", "new", 3)]
    assert track_model_findings(broken, broken) == [("performance:accuracy", "continuing", 3)]
    assert track_model_findings(broken, make_model_measures("pass", "pass")) == [
        ("performance:accuracy", "resolved", 3)
    ]


def test_finding_continues_when_its_causes_move_to_another_finding():
    broken, miscalibrated = make_model_measures("fail", "fail"), make_model_measures("pass", "fail")
    assert track_model_findings(miscalibrated, broken) == [("performance:accuracy", "continuing", 3)]
    assert track_model_findings(broken, miscalibrated) == [
        ("performance:calibration", "continuing", 1),
        ("stress:close calls", "continuing", 1),
    ]


def test_finding_continues_when_a_slice_joins_its_first_cause():
    miscalibrated = make_model_measures("pass", "fail")
    failed_slice = Measure("performance", "slice_accuracy", feature="income", value=0.3, status="fail", reason="slice")
    assert ("performance:calibration", "continuing", 2) in track_model_findings(
        miscalibrated, [*miscalibrated, failed_slice]
    )


def test_failed_ranking_of_another_model_is_a_separate_finding():
    measures = [make_model_measures("fail", "pass", "v1")[0], make_model_measures("pass", "fail", "v2")[1]]
    assert track_model_findings(measures) == [("performance:accuracy", "new", 1), ("performance:calibration", "new", 1)]


@pytest.mark.parametrize(("status", "trends"), [("fail", ["continuing"]), ("pass", ["new", "resolved"])])
def test_reversed_gap_ends_a_finding_only_if_its_group_has_no_other_failure(status, trends):
    def make_measures(gap, ratio_status):
        return [Measure("fairness", "gap", WOMEN, value=gap, status="fail", reason=""), make_ratio(WOMEN, ratio_status)]

    assert [trend for _, trend in compute_trends(make_measures(0.2, "fail"), make_measures(-0.2, status))] == trends
