"""Tests of the report's sentences and rankings, on values that can be checked by hand."""

import numpy as np
import pandas as pd
import pytest

from lookback.compliance.controls import assess_controls
from lookback.formatting import format_group_label, format_group_phrase, format_period_phrase
from lookback.rendering.measures import describe_inconclusive, select_top_groups
from lookback.rendering.overview import build_overview
from lookback.results import Measure
from tests.support.common import run_checks, write_system_file
from tests.support.fairness import make_group_log, run_fairness_checks
from tests.support.reports import make_bundle, make_impact_ratio, make_result, render_section

SYSTEM = """
name = "loans"
[log]
time = "at"
[decision]
field = "ok"
favourable = [true]
[features]
amount = { type = "number", label = "Loan amount" }
"""


def audit_drift(directory, baseline, current):
    log = pd.DataFrame(
        {"amount": [*baseline, *current], "at": ["2026-10-05"] * len(baseline) + ["2026-11-05"] * len(current)}
    )
    return run_checks(
        ["drift"], write_system_file(directory, SYSTEM), log.assign(ok=log["amount"] < 12_000), period="2026-11"
    )


def test_drift_findings_state_direction_size_and_likely_cause(tmp_path):
    amounts = np.linspace(5_000, 15_000, 1000) + 12.34
    assert [finding.sentence for finding in audit_drift(tmp_path, amounts, amounts + 3_000).findings] == [
        "Loan amount has risen: its median went from 10,000 in October 2026 to 13,000.",
        "The share of favourable decisions fell from 69.9% in October 2026 to 39.9%. "
        "This may follow from the shift in Loan amount.",
    ]


def test_increased_spread_is_not_described_as_a_rise(tmp_path):
    measure = audit_drift(tmp_path, np.linspace(9_000, 11_000, 1000), np.linspace(5_100, 15_100, 1000)).find_measure(
        metric="ks"
    )
    assert measure.reason.startswith("Loan amount has shifted: the share of values that are ")


def test_median_is_omitted_when_it_jumps_between_discrete_values(tmp_path):
    measure = audit_drift(tmp_path, [36] * 490 + [48] * 510, [36] * 510 + [48] * 490).find_measure(metric="ks")
    assert "median" not in measure.reason
    assert (
        "from 49.0% in October 2026 to 51.0%" in measure.reason
        or "from 51.0% in October 2026 to 49.0%" in measure.reason
    )


def test_groups_are_ranked_by_severity_not_by_name():
    ratios = [
        make_impact_ratio("pass", g="a"),
        make_impact_ratio("inconclusive", 0.84, g="b"),
        make_impact_ratio("inconclusive", 0.78, g="c"),
    ]
    assert build_overview(make_result(measures=ratios)).inconclusive_measures[0].group == {"g": "c"}
    assert select_top_groups([*ratios, make_impact_ratio("fail", 0.5, g="z")], 2) == [{"g": "z"}, {"g": "c"}]


def test_fairness_control_cites_a_failed_swap_test_despite_equal_rates():
    swap = Measure("stress", "swap_rate", feature="sex", model="v1", value=0.02, limit=0, status="fail")
    results = [make_result(measures=[make_impact_ratio("pass"), *more]) for more in ([], [swap])]
    evidence = [" ".join(c.evidence) for result in results for c in result.controls if c.id == "MEASURE 2.11"]
    assert ["The finding is open." in text for text in evidence] == [False, True]


@pytest.mark.parametrize(
    ("approved_counts", "label"),
    [((500, 500), "Refusal ratio"), ((0, 0), "Adverse impact ratio"), ((300,), "Adverse impact ratio")],
)
def test_overview_lists_an_open_question_without_a_value(tmp_path, approved_counts, label):
    log = make_group_log({name: (count, 500) for name, count in zip("ab", approved_counts, strict=False)})
    system = 'name = "p"\n[decision]\nfield = "ok"\nfavourable = [1]\nunfavourable = [0]\n'
    (measure,) = build_overview(run_fairness_checks(tmp_path, log, system=system)).inconclusive_measures
    assert describe_inconclusive(measure).startswith(f"{label}. ")


def test_only_a_class_below_the_best_has_a_better_one(tmp_path):
    decisions = ["yes"] * 20 + ["refer"] * 20 + ["no"] * 60 + ["yes"] * 60 + ["refer"] * 20 + ["no"] * 20
    log = pd.DataFrame({"g": ["a"] * 100 + ["b"] * 100, "d": decisions})
    system = 'name = "p"\n[decision]\nfield = "d"\norder = ["no", "refer", "yes"]\n'
    ratios = run_fairness_checks(tmp_path, log, system=system).select(metric="impact_ratio", group={"g": "a"})
    assert {m.target: "or a better one" in m.reason for m in ratios if m.target} == {"refer": True, "yes": False}


@pytest.mark.parametrize(
    "expected", ["on 3 April 2026", "during 3 April 2026 to 9 April 2026", "in April 2026", "in the reference data"]
)
def test_preposition_suits_the_period(expected):
    assert format_period_phrase(expected.partition(" ")[2]) == expected


def test_unknown_group_does_not_contradict_the_four_fifths_control():
    ratios = [
        Measure("fairness", "impact_ratio", {"sex": name}, value=value, low=value, limit=0.8, status=status)
        for name, value, status in (("Female", 0.95, "pass"), ("unknown", 0.1, "fail"))
    ]
    controls = assess_controls(make_bundle('frameworks = ["four-fifths"]'), ratios, None)
    assert [control.status for control in controls if control.id == "1607.4(D)"] == ["supported"]


def test_failure_of_a_metric_without_a_default_limit_names_the_policy(tmp_path):
    log = make_group_log({"a": (300, 500), "b": (200, 500)})
    result = run_fairness_checks(tmp_path, log, "[protected]\ng = {}\n[policy]\nrate_difference = 0.05")
    assert result.find_measure(metric="rate_difference", status="fail").reason.endswith(
        "The policy for “Difference in favourable rate” is at most 5.0 pp either way."
    )
    assert "policy" not in result.find_measure(metric="impact_ratio", status="fail").reason


def test_bias_audit_control_quotes_the_lowest_ratio_of_any_table():
    ratios = [
        Measure("local_law_144", "selection_impact_ratio", group, value=value)
        for group, value in (({"sex": "Male"}, 0.84), ({"sex": "Male", "race": "Black"}, 0.79))
    ]
    controls = assess_controls(make_bundle('frameworks = ["nyc-local-law-144"]'), ratios, None)
    assert [text for control in controls for text in control.evidence] == [
        "Impact ratio of selection rates, men, Black: 0.79."
    ]


@pytest.mark.parametrize(
    ("group", "phrase", "label"),
    [
        ({"race": "Black", "sex": "female"}, "Black women", "Black, women"),
        ({"race": "Black (estimated)"}, "people estimated to be Black", "Black (estimated)"),
        ({"race": "Other"}, "people of race Other", "race Other"),
        ({"ethnicity": "Not Hispanic or Latino"}, "non-Hispanic people", "ethnicity Not Hispanic or Latino"),
        ({"hair": "Black"}, "people of hair Black", "hair Black"),
    ],
)
def test_only_a_usual_name_of_a_race_omits_its_attribute(group, phrase, label):
    assert (format_group_phrase(group), format_group_label(group)) == (phrase, label)


def test_reference_of_a_declared_reference_keeps_its_row():
    ratios = [make_impact_ratio("inconclusive", 0.7, g="a"), make_impact_ratio("pass", 1.2, g="best")]
    ratios[0].reference, ratios[1].reference = {"g": "best"}, {"g": "declared"}
    assert select_top_groups(ratios, 1) == [{"g": "best"}]


def test_note_says_when_groups_add_up_to_fewer_than_all_decisions(tmp_path):
    result = run_fairness_checks(tmp_path, make_group_log({"a": (300, 500), "b": (200, 500)}))
    assert "fewer than all decisions" not in render_section(result, "fairness")
    result.find_measure(metric="favourable_rate", group={"g": "b"}).n -= 12
    assert "The groups by g add up to fewer than all decisions." in render_section(result, "fairness")
