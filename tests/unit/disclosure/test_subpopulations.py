"""A rate that is suppressed within a large group does not follow from other measures, and hides no finding."""

import pandas as pd
import pytest

from lookback.rendering.environment import render_template
from lookback.rendering.pages.report import build_report_view
from tests.support.fairness import OUTCOME_TABLE, PROTECTED_TABLE, make_group_log, run_fairness_checks

CONFUSION_CLASSES = [(1, 1), (0, 1), (1, 0), (0, 0)]  # (decision, outcome): TP, FN, FP, TN
LARGE_COUNTS = {"a": (1600, 400, 200, 200), "b": (800, 200, 100, 100)}


def audit_confusion_counts(directory, counts_by_group):
    rows = [
        (group, *confusion_class)
        for group, counts in counts_by_group.items()
        for confusion_class, count in zip(CONFUSION_CLASSES, counts, strict=True)
        for _ in range(count)
    ]
    tables = OUTCOME_TABLE + PROTECTED_TABLE.replace("{}", '{ reference = "a" }')
    return run_fairness_checks(directory, pd.DataFrame(rows, columns=["g", "ok", "y"]), tables)


def list_groups_with_value(result, metric):
    return [measure.group["g"] for measure in result.select(metric=metric) if measure.value is not None]


@pytest.mark.parametrize("metric", ["precision", "false_negative_rate", "false_positive_rate"])
def test_group_with_five_bad_outcomes_and_its_complement_have_no_rates(tmp_path, metric):
    result = audit_confusion_counts(tmp_path, LARGE_COUNTS | {"c": (160, 40, 2, 3)})
    assert list_groups_with_value(result, metric) == ["a"]


def test_widest_gap_is_suppressed_with_the_complement_that_it_cites(tmp_path):
    result = audit_confusion_counts(tmp_path, LARGE_COUNTS | {"b": (800, 200, 104, 96), "c": (160, 40, 2, 3)})
    gap = result.find_measure(metric="equalised_odds_difference")
    assert (gap.withheld, gap.count, gap.n) == (True, None, None)


def test_group_with_the_only_bad_outcomes_has_no_rates(tmp_path):
    result = audit_confusion_counts(tmp_path, {"a": (160, 40, 0, 0), "b": (160, 40, 0, 0), "c": (160, 40, 2, 2)})
    assert list_groups_with_value(result, "precision") == ["a", "b"]


def test_two_such_groups_protect_each_other(tmp_path):
    result = audit_confusion_counts(tmp_path, LARGE_COUNTS | {"c": (160, 40, 2, 3), "d": (160, 40, 3, 3)})
    assert list_groups_with_value(result, "false_negative_rate") == ["a", "b"]


@pytest.mark.parametrize(
    ("harmed_group", "counts"),
    [("c", {"c": (80, 120, 2, 3)}), ("b", {"b": (400, 600, 100, 100), "c": (160, 40, 2, 3)})],
)
def test_finding_that_would_disclose_a_rate_keeps_only_its_verdict(tmp_path, harmed_group, counts):
    result = audit_confusion_counts(tmp_path, LARGE_COUNTS | counts)
    rate = result.find_measure(metric="false_negative_rate", group={"g": harmed_group})
    assert (rate.status, rate.value, rate.count, rate.n) == ("fail", None, None, None)
    assert list_groups_with_value(result, "false_positive_rate") == ["a"]
    assert f"is past its limit for people of g {harmed_group}, compared with people of g a." in rate.reason
    assert "Withheld values" in render_template(
        "report.html", build_report_view(result), logo_url=None, is_screen=False
    )


def test_finding_keeps_its_figures_if_another_group_can_be_suppressed(tmp_path):
    counts = {"b": (400, 600, 100, 100), "c": (160, 40, 2, 3), "d": (1200, 300, 150, 150)}
    result = audit_confusion_counts(tmp_path, LARGE_COUNTS | counts)
    assert list_groups_with_value(result, "false_negative_rate") == ["a", "b"]


@pytest.mark.parametrize(("exception_count", "expected_attributes"), [(3, 1), (0, 2), (10, 2)])
def test_reasons_of_two_attributes_do_not_differ_by_few_subjects(tmp_path, exception_count, expected_attributes):
    """The attributes are independent, but nearly coincide among the refused."""
    counts = {("a", "x"): (60, 100), ("b", "y"): (60, 100), ("a", "y"): (100 - exception_count, 100)}
    log = make_group_log(counts | {("b", "x"): (100, 100)}, ("g", "h"))
    log["why"] = pd.Series(log.index % 2).map({0: "income", 1: "debt"}).where(log["ok"] == 0)
    result = run_fairness_checks(tmp_path, log, '[log]\nreasons = ["why"]\n[protected]\ng = {}\nh = {}')
    groups = [m.group for m in result.select(metric="logged_reason_share") if m.group and m.value is not None]
    assert len({attribute for group in groups for attribute in group}) == expected_attributes


def test_prices_of_three_subjects_do_not_follow_from_another_attribute(tmp_path):
    counts = {(g, h): (size // 2, size) for g, size in (("a", 200), ("b", 100)) for h in "xy"}
    log = make_group_log(counts | {("c", "x"): (1, 20), ("c", "y"): (2, 20)}, ("g", "h"))
    log["price"] = pd.Series(log.index % 5 + 1.0).where(log["ok"] == 1)
    tables = '[amount]\nfield = "price"\nfavourable = "lower"\n[protected]\ng = { reference = "a" }\nh = {}'
    rates = run_fairness_checks(tmp_path, log, tables).select(metric="above_median_rate")
    assert [m.group for m in rates if m.value is not None and len(m.group) == 1] == [{"g": "a"}, {"h": "x"}, {"h": "y"}]
