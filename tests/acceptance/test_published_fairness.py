"""An audit of a file reproduces published fairness figures."""

import pandas as pd
import pytest
from pytest import approx

from tests.support.common import copy_example, get_public_data, run_checks
from tests.support.fairness import make_group_log, run_fairness_checks


def test_insurance_ratios_equal_published_values(tmp_path):
    result = run_checks(["fairness"], *copy_example("insurance", tmp_path))
    old, young = {"age": ">=40"}, {"age": "<40"}
    ratio = result.find_measure(metric="impact_ratio", group=old)
    assert (ratio.value, ratio.reference, ratio.status) == (approx(0.256, abs=5e-4), young, "fail")
    assert result.find_measure(metric="rate_difference", group=old).value == approx(-0.56747, abs=1e-5)
    adverse = result.find_measure(metric="adverse_ratio", group=old)
    assert (adverse.count, adverse.n, 1 / adverse.value) == (107, 133, approx(0.2946, abs=1e-4))
    southwest = {"region": "southwest"}
    assert result.find_measure(metric="impact_ratio", group=southwest).value == approx(0.833, abs=5e-4)
    assert 1 / result.find_measure(metric="adverse_ratio", group=southwest).value == approx(0.8383, abs=1e-4)
    assert result.find_measure(metric="false_negative_rate", group=old).value == approx(0.410, abs=5e-4)
    assert result.find_measure(metric="false_negative_rate", group=young).value == 0
    assert result.findings[0].sentence.startswith("People aged 40 and over got a favourable decision at 0.26 times")
    assert [finding.id for finding in result.findings].count("fairness:age") == 1


def test_compas_error_rates_equal_propublica_counts(tmp_path):
    result = run_checks(["fairness"], *copy_example("compas", tmp_path))
    published = {
        ("false_negative_rate", "African-American"): (805, 1795),
        ("false_negative_rate", "Caucasian"): (349, 1488),
        ("false_positive_rate", "African-American"): (532, 1901),
        ("false_positive_rate", "Caucasian"): (461, 966),
    }
    for (metric, race), counts in published.items():
        rate = result.find_measure(metric=metric, group={"race": race})
        assert (rate.count, rate.n) == counts
        assert rate.status == ("fail" if race == "African-American" else None)


def test_berkeley_gap_reverses_within_departments(tmp_path):
    system = 'name = "b"\n[decision]\nfield = "Admit"\nfavourable = ["Admitted"]\n'
    tables = '[protected]\nGender = {}\n[fairness]\nexplained_by = ["Dept"]'
    result = run_fairness_checks(tmp_path, get_public_data("berkeley/decisions.csv"), tables, system)
    raw, adjusted = (
        result.find_measure(metric=m, group={"Gender": "Female"}) for m in ("impact_ratio", "adjusted_odds_ratio")
    )
    assert (raw.count, raw.n, raw.value, raw.status) == (557, 1835, approx(0.682, abs=5e-4), "fail")
    assert (adjusted.value, adjusted.significant) == (approx(1.105, abs=5e-4), False)


def test_hmda_ignores_non_decisions_and_cannot_pass_with_half_of_races_unknown(tmp_path):
    system = 'name = "h"\n[decision]\nfield = "action_taken"\nfavourable = [1, 2]\nunfavourable = [3]\n'
    tables = 'ignore = [4, 5, 6, 7, 8]\n[protected]\nderived_race = { unknown = ["Race Not Available"] }'
    result = run_fairness_checks(tmp_path, get_public_data("hmda/register_2024.csv"), tables, system)
    expected = {"White": (301, 410), "Black or African American": (49, 67), "Asian": (61, 91), "unknown": (399, 603)}
    for race, counts in expected.items():
        rate = result.find_measure(metric="favourable_rate", group={"derived_race": race})
        assert (rate.count, rate.n) == counts
    assert not result.select(status="pass")


RACES = [
    "Hispanic or Latino",
    "White",
    "Black or African American",
    "Native Hawaiian or Pacific Islander",
    "Asian",
    "Native American or Alaska Native",
    "Two or More Races",
]
FRAMEWORK_SYSTEM = 'name = "hiring"\nframeworks = ["nyc-local-law-144"]\n'
SELECTION_SYSTEM = FRAMEWORK_SYSTEM + '[decision]\nfield = "ok"\nfavourable = [1]\n'
PROTECTED_TABLE = "[protected]\nsex = {}\nrace = {}"


def make_applicant_log(male_counts, female_counts):
    cells = {
        (sex, race): counts
        for sex, row in (("Male", male_counts), ("Female", female_counts))
        for race, counts in zip(RACES, row, strict=True)
    }
    return make_group_log(cells, ("sex", "race"))


def list_ratios_by_race(result, metric, **other_attributes):
    return [result.find_measure(metric=metric, group={**other_attributes, "race": race}).value for race in RACES]


def test_local_law_144_selection_ratios_equal_published_example(tmp_path):
    log = make_applicant_log(
        [(90, 205), (215, 412), (95, 226), (37, 87), (167, 321), (11, 24), (52, 115)],
        [(82, 190), (197, 385), (75, 164), (15, 32), (135, 295), (7, 17), (44, 98)],
    )
    log = pd.concat([log, make_group_log({(None, None): (100, 250)}, ("sex", "race"))])
    result, metric = run_fairness_checks(tmp_path, log, PROTECTED_TABLE, SELECTION_SYSTEM), "selection_impact_ratio"
    assert result.find_measure(metric="unknown_category").count == 250
    assert result.find_measure(metric=metric, group={"sex": "Female"}).value == approx(0.979, abs=5e-4)
    assert list_ratios_by_race(result, metric, sex="Male") == approx(
        [0.841, 1, 0.806, 0.815, 0.997, 0.878, 0.866], abs=5.1e-4
    )
    assert list_ratios_by_race(result, metric, sex="Female") == approx(
        [0.827, 0.981, 0.876, 0.898, 0.877, 0.789, 0.860], abs=5.1e-4
    )
    assert not any(m.status for m in result.select(check="local_law_144"))


def test_local_law_144_race_ratios_equal_published_example(tmp_path):
    # The rule's race table has other counts than its intersectional table.
    log = make_applicant_log(
        [(204, 408), (412, 797), (170, 390), (52, 119), (302, 616), (18, 41), (96, 213)], [(0, 0)] * 7
    )
    result = run_fairness_checks(tmp_path, log, PROTECTED_TABLE, SELECTION_SYSTEM)
    assert list_ratios_by_race(result, "selection_impact_ratio") == approx(
        [0.97, 1, 0.84, 0.85, 0.95, 0.85, 0.87], abs=5e-3
    )


def test_local_law_144_scoring_ratios_equal_published_example_including_small_cells(tmp_path):
    log = make_applicant_log(
        [(12, 16), (7, 20), (10, 20), (3, 4), (7, 12), (5, 8), (6, 12)],
        [(6, 12), (8, 20), (6, 12), (2, 4), (3, 12), (5, 8), (4, 8)],
    )
    log = pd.concat([log, make_group_log({(None, None): (7, 15)}, ("sex", "race"))])
    result = run_fairness_checks(
        tmp_path, log, PROTECTED_TABLE, FRAMEWORK_SYSTEM + '[score]\nfield = "ok"\nfavourable = "> median"\n'
    )
    metric = "scoring_impact_ratio"
    assert result.find_measure(metric="unknown_category").count == 15
    assert result.find_measure(metric=metric, group={"sex": "Female"}).value == approx(0.82, abs=5e-3)
    assert list_ratios_by_race(result, metric) == approx([1, 0.58, 0.78, 0.97, 0.65, 0.97, 0.78], abs=5e-3)
    assert list_ratios_by_race(result, metric, sex="Male") == approx([1, 0.47, 0.67, 1, 0.78, 0.83, 0.67], abs=5e-3)
    assert list_ratios_by_race(result, metric, sex="Female") == approx(
        [0.67, 0.53, 0.67, 0.67, 0.33, 0.83, 0.67], abs=5e-3
    )


@pytest.mark.parametrize(
    ("group_counts", "reference_counts", "ratio", "z_score", "p_value"),
    [((7, 17), (215, 412), 0.7891, -0.8901, 0.4605), ((95, 226), (215, 412), 0.8055, -2.4531, 0.0163)],
)
def test_ratio_is_inconclusive_if_four_fifths_rule_and_significance_disagree(
    tmp_path, group_counts, reference_counts, ratio, z_score, p_value
):
    result = run_fairness_checks(tmp_path, make_group_log({"a": group_counts, "b": reference_counts}))
    measure = result.find_measure(metric="impact_ratio", group={"g": "a"})
    assert (measure.value, measure.detail.z, measure.p) == approx((ratio, z_score, p_value), abs=1e-4)
    assert measure.status == "inconclusive"
