"""The status of the impact and adverse ratios, and the selection of their reference group."""

import pandas as pd
import pytest
from pytest import approx

from tests.support.fairness import (
    DECISION_SYSTEM,
    GROUP_A,
    OUTCOME_TABLE,
    PROTECTED_TABLE,
    make_group_log,
    run_fairness_checks,
)


def get_status(directory, counts, metric="impact_ratio"):
    return run_fairness_checks(directory, make_group_log(counts)).find_measure(metric=metric, group=GROUP_A).status


@pytest.mark.parametrize(
    ("group_counts", "reference_counts", "metric", "expected"),
    [
        ((420, 1000), (300, 500), "impact_ratio", "fail"),
        ((8, 20), (300, 500), "impact_ratio", "inconclusive"),
        ((12_000, 20_000), (15_000, 20_000), "impact_ratio", "inconclusive"),  # exactly 0.8
        ((11_999, 20_000), (15_000, 20_000), "impact_ratio", "fail"),
        ((2900, 5000), (3000, 5000), "impact_ratio", "pass"),
        ((10, 10), (30, 30), "impact_ratio", "inconclusive"),
        ((900, 1000), (970, 1000), "impact_ratio", "pass"),
        ((900, 1000), (970, 1000), "adverse_ratio", "fail"),
        ((900, 1000), (1000, 1000), "adverse_ratio", "fail"),  # the denominator is zero
        ((999, 1000), (1000, 1000), "adverse_ratio", "inconclusive"),
    ],
)
def test_ratio_status_follows_limit_and_significance(tmp_path, group_counts, reference_counts, metric, expected):
    assert get_status(tmp_path, {"a": group_counts, "b": reference_counts}, metric) == expected


def test_significance_is_corrected_for_group_count(tmp_path):
    pair = {"a": (42, 100), "b": (62, 100)}
    assert get_status(tmp_path, pair) == "fail"
    assert get_status(tmp_path, pair | {f"c{index}": (53, 100) for index in range(8)}) == "inconclusive"


def test_significant_gap_within_limit_is_reported_and_fails_stricter_policy(tmp_path):
    log = make_group_log({"a": (5400, 10_000), "b": (6000, 10_000)})
    ratio = run_fairness_checks(tmp_path, log).find_measure(metric="impact_ratio", group=GROUP_A)
    assert (ratio.status, ratio.detail.shortfall) == ("pass", 600)
    assert "statistically significant, but within the limit" in ratio.reason
    (finding,) = run_fairness_checks(tmp_path, log, PROTECTED_TABLE + "[policy]\nimpact_ratio = 0.95").findings
    assert finding.people == 600


def test_reference_has_highest_lower_bound_and_is_not_unknown_group(tmp_path):
    log = make_group_log({"a": (500, 1000), "b": (600, 1000), "small": (21, 31), None: (400, 400)})
    result = run_fairness_checks(tmp_path, log)
    assert result.find_measure(metric="impact_ratio", group=GROUP_A).reference == {"g": "b"}
    assert sum(m.n for m in result.select(metric="favourable_rate") if m.group) == 2431


@pytest.mark.parametrize(("declared", "is_unusable"), [("B", False), ("few", True), ("misspelt", True)])
def test_unusable_declared_reference_is_reported(tmp_path, declared, is_unusable):
    log = make_group_log({"a": (300, 1000), "b": (500, 1000), "c": (700, 1000), "few": (3, 5)})
    result = run_fairness_checks(tmp_path, log, f'[protected]\ng = {{ reference = "{declared}" }}')
    ratio = result.find_measure(metric="impact_ratio", group=GROUP_A)
    assert (ratio.reference, ratio.status) == ({"g": "c" if is_unusable else "B"}, "fail")
    unassessed = result.select(metric="impact_ratio", status="not_assessed")
    assert [declared in measure.reason for measure in unassessed] == [True] * is_unusable


def test_ratios_are_undefined_without_favourable_decisions(tmp_path):
    log = make_group_log({"a": (0, 5000), "b": (0, 5000)}).assign(y=[0, 1] * 5000)
    result = run_fairness_checks(tmp_path, log, OUTCOME_TABLE + PROTECTED_TABLE)
    assert {m.value for m in result.select(metric="favourable_rate")} == {0}
    assert {m.value for m in result.select(metric="impact_ratio")} == {None}
    assert not result.select(status="pass")


def test_isolated_group_is_excluded_from_every_measure(tmp_path):
    result = run_fairness_checks(tmp_path, make_group_log({"a": (50, 100), "b": (60, 100), "Sealander": (1, 3)}))
    assert b"Sealander" not in result.to_json()
    assert not result.select(group={"g": "rare values"})
    overall = result.find_measure(metric="favourable_rate", group=None)
    assert (overall.count, overall.n, result.counts.audited, result.counts.suppressed) == (110, 200, 203, 3)


def test_undersized_groups_of_ten_together_have_only_their_sizes(tmp_path):
    log = make_group_log({"a": (50, 100), "b": (60, 100), "c": (1, 5), "d": (2, 5)})
    result = run_fairness_checks(tmp_path, log, '[protected]\ng = { not_reference = ["c", "d"] }')
    measures = result.select(group=[{"g": "c"}, {"g": "d"}])
    assert {(m.n, m.value, m.count, m.withheld) for m in measures} == {(5, None, None, True)}
    assert result.find_measure(metric="favourable_rate", group=None).count == 113


@pytest.mark.parametrize(("rejected_count", "expected"), [(500, "pass"), (5000, "inconclusive")])
def test_ratio_cannot_pass_with_many_rejected_decisions(tmp_path, rejected_count, expected):
    rejected = make_group_log({"a": (0, rejected_count)}).assign(ok=7)
    log = pd.concat([make_group_log({"a": (2900, 5000), "b": (3000, 5000)}), rejected])
    result = run_fairness_checks(tmp_path, log, "unfavourable = [0]\n" + PROTECTED_TABLE)
    assert result.counts.rejected == rejected_count
    assert result.find_measure(metric="impact_ratio", group=GROUP_A).status == expected


@pytest.mark.parametrize(("male_count", "expected"), [(2000, "fail"), (0, "fail"), (3450, "pass")])
def test_declared_reference_is_compared_with_best_group(tmp_path, male_count, expected):
    log = make_group_log({"Male": (male_count, 5000), "Female": (3500, 5000)}, ("sex",))
    system = 'frameworks = ["four-fifths"]' + DECISION_SYSTEM
    result = run_fairness_checks(tmp_path, log, '[protected]\nsex = { reference = "Male" }', system)
    ratio = result.find_measure(metric="impact_ratio", group={"sex": "Male"})
    assert (ratio.reference, ratio.value, ratio.status) == ({"sex": "Female"}, approx(male_count / 3500), expected)
    control = next(control for control in result.controls if control.id == "1607.4(D)")
    assert control.status == ("contradicted" if expected == "fail" else "supported")
    assert [(f.sentence[:7], f.people) for f in result.findings] == [("Men got", 3500 - male_count)] * (
        expected == "fail"
    )


def test_declared_reference_that_fares_best_has_ratio_of_one(tmp_path):
    log = make_group_log({"a": (700, 1000), "b": (650, 1000), "joint": (900, 1000), None: (95, 100)})
    result = run_fairness_checks(tmp_path, log, '[protected]\ng = { reference = "a", not_reference = ["joint"] }')
    ratio = result.find_measure(metric="impact_ratio", group=GROUP_A)
    assert (ratio.reference, ratio.value, ratio.status) == (GROUP_A, 1, None)


@pytest.mark.parametrize("known_groups", [("female", "male"), ("female",)])
@pytest.mark.parametrize(("favourable_count", "expected"), [(0, "fail"), (1330, "pass")])
def test_unknown_group_is_evaluated(tmp_path, known_groups, favourable_count, expected):
    size = 18_100 // len(known_groups)
    counts = dict.fromkeys(known_groups, (size * 7 // 10, size)) | {None: (favourable_count, 1900)}
    result = run_fairness_checks(tmp_path, make_group_log(counts, ("sex",)), "[protected]\nsex = {}")
    assert result.find_measure(metric="impact_ratio", group={"sex": "unknown"}).status == expected
    subjects = [finding.sentence.partition(" got ")[0] for finding in result.findings]
    assert subjects == ["People whose sex is not recorded"] * (expected == "fail")


def test_pooled_rare_groups_are_evaluated(tmp_path):
    counts = {"a": (700, 1000), "b": (700, 1000)} | {f"tribe {index}": (0, 5) for index in range(8)}
    (finding,) = run_fairness_checks(tmp_path, make_group_log(counts, ("race",)), "[protected]\nrace = {}").findings
    assert finding.sentence.startswith("People of a rarely recorded race got")


def test_unknown_group_with_highest_rate_leaves_four_fifths_supported(tmp_path):
    log = make_group_log({"a": (2900, 5000), "b": (3000, 5000), None: (900, 1000)})
    result = run_fairness_checks(tmp_path, log, system='frameworks = ["four-fifths"]' + DECISION_SYSTEM)
    assert next(control.status for control in result.controls if control.id == "1607.4(D)") == "supported"
