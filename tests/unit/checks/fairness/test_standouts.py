"""An intersection fails if its gap is its own, or is past the limit for certain."""

import numpy as np
import pytest

from tests.support.fairness import DECISION_SYSTEM, OUTCOME_TABLE, make_group_log, run_fairness_checks

PROTECTED_TABLE = "[protected]\nsex = {}\nrace = {}\n"
BLACK_WOMEN = {"sex": "female", "race": "Black"}
SIZES = {("female", "Black"): 300, ("male", "Black"): 1700, ("female", "White"): 9000, ("male", "White"): 9000}


def make_log(rates=None, extra_counts=None):
    """Return a log with a favourable rate of 70%, except in the intersections in `rates`."""
    counts = {group: (round(size * (rates or {}).get(group, 0.7)), size) for group, size in SIZES.items()}
    return make_group_log(counts | (extra_counts or {}), ("sex", "race"))


def mark_black_women(log):
    return (log["sex"] == "female") & (log["race"] == "Black")


@pytest.mark.parametrize(
    "extra_counts", [None, {("other", "Black"): (2, 3), ("other", "White"): (28, 40)}], ids=["plain", "undersized"]
)
def test_intersection_with_own_gap_is_a_finding(tmp_path, extra_counts):
    result = run_fairness_checks(tmp_path, make_log({("female", "Black"): 0.5}, extra_counts), PROTECTED_TABLE)
    ratio = result.find_measure(metric="impact_ratio", group=BLACK_WOMEN)
    assert (ratio.status, ratio.detail.stands_out, ratio.high > 0.8) == ("fail", True, True)
    (finding,) = result.findings
    assert finding.sentence.startswith("Black women got a favourable decision at 0.71 times")


def test_intersection_that_shares_gap_within_limit_does_not_fail(tmp_path):
    log = make_log({("female", "Black"): 0.54, ("female", "White"): 0.58})
    result = run_fairness_checks(tmp_path, log, PROTECTED_TABLE)
    ratio = result.find_measure(metric="impact_ratio", group=BLACK_WOMEN)
    assert (ratio.significant, ratio.value < 0.8, ratio.detail.stands_out) == (True, True, False)
    assert not result.findings


def test_intersection_fails_if_wider_than_gap_of_containing_group(tmp_path):
    log = make_log({("female", "Black"): 0.5, ("female", "White"): 0.63})
    ratio = run_fairness_checks(tmp_path, log, PROTECTED_TABLE).find_measure(metric="impact_ratio", group=BLACK_WOMEN)
    assert (ratio.status, ratio.high > 0.8) == ("fail", True)


def test_intersection_fails_if_whole_interval_is_past_limit(tmp_path):
    log = make_log({("female", "Black"): 0.3, ("female", "White"): 0.3})
    ratio = run_fairness_checks(tmp_path, log, PROTECTED_TABLE).find_measure(metric="impact_ratio", group=BLACK_WOMEN)
    assert (ratio.status, ratio.detail.stands_out) == ("fail", False)


@pytest.mark.parametrize(("shift", "expected_groups"), [(0.33, [BLACK_WOMEN]), (0, [])])
def test_amount_of_intersection_stands_out(tmp_path, shift, expected_groups):
    log = make_log()
    noise = log.assign(noise=np.random.default_rng(0).normal(size=len(log))).groupby(["sex", "race"])["noise"]
    log["price"] = 10 + noise.transform(lambda values: values - values.mean()) + shift * mark_black_women(log)
    system = 'name = "test"\n[amount]\nfield = "price"\nfavourable = "lower"\n'
    failures = run_fairness_checks(tmp_path, log, PROTECTED_TABLE, system).select(status="fail")
    assert [m.group for m in failures if m.gap.low < 0.2] == [m.group for m in failures] == expected_groups


def test_error_rate_of_intersection_stands_out(tmp_path):
    log = make_log({("female", "Black"): 0.57}).assign(y=1)
    log.loc[log.index % 10 == 0, "y"] = 0
    result = run_fairness_checks(tmp_path, log, OUTCOME_TABLE + PROTECTED_TABLE, DECISION_SYSTEM)
    rate = result.find_measure(metric="false_negative_rate", group=BLACK_WOMEN)
    assert (rate.status, rate.gap.low < 0.1) == ("fail", True)


def test_finding_on_an_attribute_names_intersection_that_stands_out(tmp_path):
    log = make_log({("female", "Black"): 0.5}, {("female", "Asian"): (400, 1000), ("male", "Asian"): (400, 1000)})
    (finding,) = run_fairness_checks(tmp_path, log, PROTECTED_TABLE).findings
    assert finding.sentence.startswith("Asian people got")
    assert finding.sentence.endswith(" A gap also stands out for Black women.")


def test_intersection_of_three_attributes_joins_finding_on_two_of_them(tmp_path):
    log = make_log({("female", "Black"): 0.2})
    log["age"] = np.where(log.index % 2, "young", "old")
    (finding,) = run_fairness_checks(tmp_path, log, PROTECTED_TABLE + "age = {}").findings
    assert finding.causes[0].group == BLACK_WOMEN
    assert {len(cause.group) for cause in finding.causes} == {2, 3}


def test_intersection_stands_out_by_the_linearized_variance_of_weighted_rates(tmp_path):
    """The sample has one approval in 20, so its refusals add little precision, although Kish's size counts them."""
    counts = {("female", "Black"): (40, 7200), ("female", "White"): (70, 7200)}
    counts |= {("male", "Black"): (400, 7200), ("male", "White"): (400, 7200)}
    log = make_group_log(counts, ("sex", "race")).assign(w=lambda log: 1 + 19 * log["ok"])
    result = run_fairness_checks(tmp_path, log, PROTECTED_TABLE + '[log]\nweight = "w"\n')
    ratio = result.find_measure(metric="impact_ratio", group=BLACK_WOMEN)
    assert (ratio.significant, ratio.detail.stands_out) == (True, False)
