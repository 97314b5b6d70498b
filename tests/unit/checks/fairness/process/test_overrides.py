"""Overrides by group."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from tests.support.common import run_checks, write_system_file
from tests.support.fairness import DECISION_SYSTEM, GROUP_A, PROTECTED_TABLE, make_group_log
from tests.support.onnx_models import build_linear_model, write_system

SCORE_TABLE = '[score]\nfield = "p"\nfavourable = "> 0.5"\n'
CLASS_SYSTEM = (
    'name = "s"\n[decision]\nfield = "result"\nfavourable = ["approve"]\nunfavourable = ["refer", "decline"]\n'
)
HIGH, LOW = 0.8, 0.2
FAIR_COUNTS = {(group, HIGH): (4900, 5000) for group in "ab"} | {(group, LOW): (60, 2000) for group in "ab"}


def run_audit(directory, log, system=DECISION_SYSTEM, protected=PROTECTED_TABLE):
    return run_checks(["fairness", "coverage"], write_system_file(directory, system + SCORE_TABLE + protected), log)


def audit_counts(directory, counts, **options):
    return run_audit(directory, make_group_log(counts, ("g", "p")), **options)


def make_argmax_log(size=4000):
    rng = np.random.default_rng(0)
    probabilities = special.softmax(rng.normal(size=(size, 3)), axis=1)
    results = np.array(["approve", "refer", "decline"])[probabilities.argmax(axis=1)]
    return pd.DataFrame({"p": probabilities[:, 0].round(6), "result": results, "g": rng.choice(["a", "b"], size)})


@pytest.mark.parametrize("protected", [PROTECTED_TABLE, '[protected]\ng = { reference = "a" }\n'])
def test_unequal_adverse_overrides_fail_among_favourable_scores(tmp_path, protected):
    result = audit_counts(tmp_path, FAIR_COUNTS | {("a", HIGH): (4500, 5000)}, protected=protected)
    (ratio,) = result.select(status="fail")
    assert (ratio.metric, ratio.group, ratio.count, ratio.n) == ("adverse_override_ratio", GROUP_A, 500, 5000)
    assert ratio.value == pytest.approx(500 / 100)
    assert ratio.p == pytest.approx(stats.chi2_contingency([[500, 4500], [100, 4900]], correction=False).pvalue)
    (finding,) = result.findings
    assert finding.people == 400
    assert "10.0% of people of g a (500 of 5,000), against 2.0%" in finding.sentence


def test_unequal_favourable_overrides_fail_against_the_group_that_gets_fewer(tmp_path):
    result = audit_counts(tmp_path, FAIR_COUNTS | {("b", LOW): (300, 2000)})
    (ratio,) = result.select(status="fail")
    assert (ratio.metric, ratio.group, ratio.count, ratio.n) == ("favourable_override_ratio", GROUP_A, 60, 2000)
    assert (ratio.value, result.findings[0].people) == (pytest.approx(60 / 300), 240)


def test_equal_overrides_raise_no_finding(tmp_path):
    result = audit_counts(tmp_path, FAIR_COUNTS)
    assert result.find_measure(metric="adverse_override_ratio").status == "pass"
    assert not result.findings


def test_rates_under_one_percent_count_as_one_percent(tmp_path):
    result = audit_counts(tmp_path, FAIR_COUNTS | {("a", HIGH): (4960, 5000), ("b", HIGH): (5000, 5000)})
    ratio = result.find_measure(metric="adverse_override_ratio")
    assert (ratio.significant, ratio.value, ratio.status) == (True, 1, "pass")


def test_overrides_of_a_few_repeat_subjects_do_not_fail(tmp_path):
    log = make_group_log({("a", HIGH): (920, 1000), ("b", HIGH): (980, 1000)}, ("g", "p"))
    assert run_audit(tmp_path, log).find_measure(metric="adverse_override_ratio").status == "fail"
    result = run_audit(tmp_path, log.assign(who=log.index // 20), DECISION_SYSTEM + '[log]\nsubject = "who"\n')
    assert result.find_measure(metric="adverse_override_ratio").status == "inconclusive"


def test_group_with_few_scores_on_one_side_is_withheld_in_both_directions_with_a_complement(tmp_path):
    counts = FAIR_COUNTS | {("c", HIGH): (90, 100), ("c", LOW): (1, 3), ("d", HIGH): (98, 100), ("d", LOW): (2, 50)}
    result = audit_counts(tmp_path, counts)
    groups = [g for m in result.measures if "overrid" in m.metric for g in (m.group, m.reference) if g]
    assert {group["g"] for group in groups} == {"a", "b"}


def test_failed_ratio_is_not_suppressed_as_a_complement(tmp_path):
    result = audit_counts(
        tmp_path, FAIR_COUNTS | {("a", HIGH): (4500, 5000), ("c", HIGH): (90, 100), ("c", LOW): (1, 3)}
    )
    assert result.find_measure(metric="adverse_override_ratio", group=GROUP_A).status == "fail"


def test_most_probable_class_is_never_an_override(tmp_path):
    log = make_argmax_log()
    assert ((log["result"] == "approve") & (log["p"] <= 0.5)).sum() > 100
    result = run_audit(tmp_path, log, CLASS_SYSTEM)
    rate = result.find_measure(metric="override_rate")
    assert (rate.count, rate.n) == (0, (~log["p"].between(1 / 3, 0.5)).sum())
    assert rate.detail.excluded_scores == pytest.approx([1 / 3, 0.5])
    assert "0.33 to 0.50" in result.find_measure(metric="favourable_override_ratio", status="not_assessed").reason


def test_overrides_just_below_the_cutoff_of_a_binary_model_fail(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"x": rng.normal(size=4000).round(3), "g": rng.choice(["a", "b"], 4000)})
    log["p"] = special.expit(log["x"])
    overridden_mask = log["p"].between(0.4, 0.5) & (rng.random(4000) < np.where(log["g"] == "a", 0.05, 0.3))
    log["result"] = np.select([(log["p"] > 0.5) | overridden_mask, log["p"] > 0.3], ["approve", "refer"], "decline")
    tables = SCORE_TABLE + PROTECTED_TABLE + '[features]\nx = { type = "number" }\n[models.v1]\nfile = "v1.onnx"\n'

    result = run_checks(["fairness"], write_system(tmp_path, CLASS_SYSTEM + tables, v1=build_linear_model([1])), log)

    ratio = result.find_measure(metric="favourable_override_ratio", group=GROUP_A)
    assert (ratio.status, ratio.count) == ("fail", (overridden_mask & (log["g"] == "a")).sum())


def test_overrides_of_the_most_probable_class_are_judged_outside_the_ambiguous_scores(tmp_path):
    log = make_argmax_log()
    log.loc[log.index[(log["p"] > 0.5) & (log["g"] == "a")][:60], "result"] = "decline"
    result = run_audit(tmp_path, log, CLASS_SYSTEM)
    assert result.find_measure(metric="override_rate").count == 60
    assert result.find_measure(metric="adverse_override_ratio", group=GROUP_A).status == "fail"


def test_cutoff_with_three_decision_values_has_all_its_overrides_counted(tmp_path):
    log = make_argmax_log()
    overridden_mask = (log.index % 10 == 0) & log["p"].between(0.4, 0.6)
    adverse_results = np.where(log["p"] > 0.25, "refer", "decline")
    log["result"] = np.where((log["p"] > 0.5) ^ overridden_mask, "approve", adverse_results)
    rate = run_audit(tmp_path, log, CLASS_SYSTEM).find_measure(metric="override_rate")
    assert (rate.count, rate.n) == (overridden_mask.sum(), len(log))


@pytest.mark.parametrize(
    ("extra_counts", "usable"),
    [({(None, HIGH): (3430, 3500)}, 0.8), ({("a", None): (0, 3000)}, 0.7), ({("b", None): (0, 3000)}, 0.7)],
    ids=["unknown_groups", "unscored_group", "unscored_reference"],
)
def test_ratio_cannot_pass_if_many_decisions_are_not_compared(tmp_path, extra_counts, usable):
    result = audit_counts(tmp_path, FAIR_COUNTS | {("a", HIGH): (4899, 5000)} | extra_counts)
    ratio = result.find_measure(metric="adverse_override_ratio", group=GROUP_A)
    assert (ratio.status, ratio.usable) == ("inconclusive", pytest.approx(usable))
