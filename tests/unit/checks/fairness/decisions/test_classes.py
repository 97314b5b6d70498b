import pandas as pd
import pytest
from pytest import approx

from lookback.errors import InputError
from tests.support.fairness import GROUP_A, PROTECTED_TABLE, run_fairness_checks
from tests.support.reports import render_section

SYSTEM = 'name = "test"\n[protected]\nsex = {}\n[decision]\nfield = "result"\n'
CLASSES = ("decline", "refer", "approve")
ORDER = 'order = ["decline", "refer", "approve"]\n'
LABELS = 'favourable = ["approve", "refer"]\nunfavourable = ["decline"]\n'
REVERSED_LABELS = 'favourable = ["refer", "approve"]\nunfavourable = ["decline"]\n'
WOMEN = {"sex": "female"}


def audit_classes(directory, keys, female_counts, male_counts):
    """Audit a log with the given numbers of declined, referred and approved decisions."""
    rows = [
        (sex, name)
        for sex, counts in (("female", female_counts), ("male", male_counts))
        for name, count in zip(CLASSES, counts, strict=True)
        for _ in range(count)
    ]
    return run_fairness_checks(directory, pd.DataFrame(rows, columns=["sex", "result"]), keys, SYSTEM)


def test_each_decision_class_has_proportion_by_group(tmp_path):
    log = pd.DataFrame({"g": ["a"] * 50 + ["b"] * 50, "ok": [1] * 10 + ["referred"] * 15 + [0] * 50 + [1] * 25})
    result = run_fairness_checks(tmp_path, log, 'unfavourable = [0, "referred"]\n' + PROTECTED_TABLE)
    proportions = result.select(metric="decision_share", group=GROUP_A)
    assert {m.scenario: m.value for m in proportions} == {"1": 0.2, "referred": 0.3, "0": 0.5}


@pytest.mark.parametrize("keys", [LABELS, REVERSED_LABELS, LABELS + ORDER, ORDER, ORDER + 'unfavourable = "decline"'])
def test_more_referrals_fail_for_referred_group(tmp_path, keys):
    result = audit_classes(tmp_path, keys, (400, 800, 800), (400, 200, 1400))
    ratio = result.find_measure(metric="impact_ratio", group=WOMEN, target="approve")
    assert (ratio.value, ratio.status) == (approx(800 / 1400), "fail")
    assert all(m.group == WOMEN for m in result.select(status="fail"))
    (finding,) = result.findings
    assert finding.sentence.startswith("Women got")
    assert "“approve”" in render_section(result, "fairness")


@pytest.mark.parametrize("keys", [LABELS, LABELS + ORDER, ORDER])
def test_equal_class_rates_pass(tmp_path, keys):
    result = audit_classes(tmp_path, keys, (400, 510, 1090), (400, 490, 1110))
    assert {m.status for m in result.select(check="fairness") if m.target and m.status} == {"pass"}


def test_order_alone_makes_best_class_favourable_and_evaluates_lower_cut(tmp_path):
    result = audit_classes(tmp_path, ORDER, (600, 200, 1200), (200, 600, 1200))
    assert result.find_measure(metric="favourable_rate", group=WOMEN, target=None).value == 0.6
    assert result.find_measure(metric="favourable_rate", group=WOMEN, target="refer").value == 0.7
    ratio = result.find_measure(metric="adverse_ratio", group=WOMEN, target="refer")
    assert ratio.reason == "Women got a decision worse than “refer” at 3.00 times the rate of men (30% against 10%)."
    assert ratio.status == "fail"


def test_unordered_unfavourable_classes_fail_in_either_direction(tmp_path):
    keys = 'favourable = ["approve"]\nunfavourable = ["decline", "refer"]'
    result = audit_classes(tmp_path, keys, (600, 200, 1200), (200, 600, 1200))
    assert {(m.target, m.group["sex"]) for m in result.select(status="fail")} == {
        ("decline", "female"),
        ("refer", "male"),
    }
    (finding,) = result.findings
    assert "decision.order" in finding.next_step


def test_favourable_class_in_place_of_refusals_is_no_harm(tmp_path):
    result = audit_classes(tmp_path, LABELS, (700, 100, 1200), (300, 500, 1200))
    assert result.find_measure(metric="adverse_ratio", group={"sex": "male"}, target="refer").value == 5
    assert {m.group["sex"] for m in result.select(status="fail")} == {"female"}


def test_favourable_class_mostly_in_place_of_the_best_one_is_a_harm(tmp_path):
    result = audit_classes(tmp_path, LABELS, (400, 100, 1500), (300, 400, 1300))
    ratio = result.find_measure(metric="adverse_ratio", group={"sex": "male"}, target="refer")
    assert (ratio.value, ratio.status) == (4, "fail")


def test_classes_of_equal_rank_are_not_compared(tmp_path):
    result = audit_classes(tmp_path, 'order = ["decline", ["refer", "approve"]]', (400, 800, 800), (400, 200, 1400))
    assert result.find_measure(metric="favourable_rate", group=WOMEN).value == 0.8
    assert not result.findings


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (ORDER + 'favourable = ["decline"]', "worst to best, but the favourable 'decline' does not come after"),
        (ORDER + 'favourable = ["refer"]', "'refer' does not come after the unfavourable 'approve'"),
        (ORDER + 'favourable = ["accept"]', "'accept' is not in order"),
        (ORDER + 'favourable = ["approve"]\nunfavourable = ["decline"]', "'refer' is in order, but in neither"),
        ('order = ["decline", ["refer", "approve"]]\nfavourable = ["approve"]', "does not come after"),
        ('order = ["decline", "Decline", "approve"]', r"listed in both order\[0\] and order\[1\]"),
        ('order = ["approve"]', "at least two ranks"),
        ('order = ["decline", [], "approve"]', "each rank of order must have a value"),
    ],
)
def test_order_that_contradicts_labels_is_rejected(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        audit_classes(tmp_path, keys, (1, 1, 1), (1, 1, 1))


@pytest.mark.parametrize(("class_count", "expected_count"), [(12, 0), (13, 1)])
def test_classes_beyond_the_most_frequent_are_reported_as_not_assessed(tmp_path, class_count, expected_count):
    log = pd.DataFrame({"sex": ["female", "male"] * 20 * class_count}).assign(result=lambda log: log.index // 40)
    result = run_fairness_checks(tmp_path, log, f"favourable = [0]\nunfavourable = {[*range(1, 13)]}\n", SYSTEM)
    assert len(result.select(metric="adverse_ratio", status="not_assessed")) == expected_count
