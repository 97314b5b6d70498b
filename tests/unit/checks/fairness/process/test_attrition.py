"""Withdrawn and unusable records by group."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support.fairness import DECISION_SYSTEM, GROUP_A, make_group_log, run_fairness_checks

SYSTEM = DECISION_SYSTEM + 'unfavourable = [0]\nignore = ["withdrawn"]\n'


def make_log(counts, value="withdrawn"):
    """Return a log from {group: (number of records with `value`, size)}. Half of the other records are favourable."""
    log = make_group_log(counts)
    return log.assign(ok=np.where(log["ok"], value, (log.index % 2).astype(str)))


def run_audit(directory, log, system=SYSTEM):
    return run_fairness_checks(directory, log, system=system)


def test_unequal_withdrawal_is_one_finding(tmp_path):
    result = run_audit(tmp_path, make_log({"a": (900, 2000), "b": (100, 2000)}))
    (finding,) = result.findings
    assert (finding.causes[0].metric, finding.causes[0].group, finding.people) == ("withdrawal_ratio", GROUP_A, 800)
    ratio = result.find_measure(metric="withdrawal_ratio")
    assert ratio.value == pytest.approx(9)
    assert ratio.p == pytest.approx(stats.chi2_contingency([[900, 1100], [100, 1900]], correction=False).pvalue)


@pytest.mark.parametrize("seed", range(3))
def test_random_attrition_raises_no_finding(tmp_path, seed):
    rng = np.random.default_rng(seed)
    decisions = rng.choice(["0", "1", "withdrawn", "other"], 3000, p=[0.3, 0.4, 0.28, 0.02])
    result = run_audit(tmp_path, pd.DataFrame({"g": rng.choice(list("abc"), 3000), "ok": decisions}))
    assert len(result.select(metric=["withdrawal_ratio", "unusable_record_ratio", "completion_ratio"])) == 6
    assert not result.findings


def test_frequent_withdrawal_that_does_not_double_fails_on_completion(tmp_path):
    result = run_audit(tmp_path, make_log({"a": (1400, 2000), "b": (900, 2000)}))
    assert [(m.metric, m.value) for m in result.select(status="fail")] == [("completion_ratio", pytest.approx(6 / 11))]


def test_unequal_loss_is_a_finding_and_keeps_the_impact_ratio_from_passing(tmp_path):
    result = run_audit(tmp_path, make_log({"a": (1500, 2500), "b": (0, 17_500)}, "other"))
    ratio = result.find_measure(metric="impact_ratio", group=GROUP_A)
    assert (ratio.value, ratio.usable, ratio.status) == (1, pytest.approx(0.4), "inconclusive")
    (finding,) = result.findings
    assert (finding.causes[0].metric, finding.people) == ("unusable_record_ratio", 1500)


def test_group_without_any_audited_decision_fails(tmp_path):
    result = run_audit(tmp_path, make_log({"a": (200, 200), "b": (50, 1000), "c": (50, 1000)}))
    assert result.find_measure(metric="withdrawal_ratio", group=GROUP_A).status == "fail"


def test_incomplete_records_do_not_accuse_the_unknown_group(tmp_path):
    result = run_audit(tmp_path, make_log({"a": (50, 1000), "b": (50, 1000), None: (300, 300)}))
    assert [m.status for m in result.select(metric="withdrawal_ratio")] == ["pass"]


@pytest.mark.parametrize(
    ("small_groups", "expected_sizes"),
    [({"Secret": (2, 3)}, [500, 1003]), ({"Secret": (2, 6), "Secret2": (1, 6)}, [12, 500, 1000])],
)
def test_total_less_the_groups_isolates_nobody(tmp_path, small_groups, expected_sizes):
    result = run_audit(tmp_path, make_log({"a": (100, 500), "b": (100, 1000)} | small_groups))
    ratios = result.select(metric="withdrawal_ratio")
    parts = {(m.count, m.n) for m in ratios} | {(m.detail.reference_count, m.detail.reference_n) for m in ratios}
    assert sorted(size for _, size in parts) == expected_sizes
    assert sum(count for count, _ in parts) == result.counts.ignored
    assert b"Secret" not in result.to_json()


def test_withdrawals_of_a_few_repeat_subjects_do_not_fail(tmp_path):
    log = make_log({"a": (100, 1000), "b": (20, 1000)})
    assert run_audit(tmp_path, log).find_measure(metric="withdrawal_ratio").status == "fail"
    result = run_audit(tmp_path, log.assign(who=log.index // 20), SYSTEM + '[log]\nsubject = "who"\n')
    assert result.find_measure(metric="withdrawal_ratio").status == "inconclusive"


def test_ratio_cannot_pass_if_many_decisions_have_no_known_group(tmp_path):
    result = run_audit(tmp_path, make_log({"a": (100, 2000), "b": (100, 2000), None: (50, 1000)}))
    ratio = result.find_measure(metric="withdrawal_ratio")
    assert (ratio.status, ratio.usable) == ("inconclusive", pytest.approx(0.8))
