"""Comparisons within segments."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lookback.checks.fairness.decisions import segments
from tests.support.fairness import DATED_SYSTEM, GROUP_A, PROTECTED_TABLE, make_group_log, run_fairness_checks
from tests.support.reports import render_section

BY_BRANCH = PROTECTED_TABLE + '[fairness]\nsegments = ["branch"]\n'
FAIR_BRANCHES = {(group, f"b{index}"): (700, 1000) for group in "ab" for index in range(10)}


def audit_branches(directory, counts, tables=BY_BRANCH):
    return run_fairness_checks(directory, make_group_log(counts, ("g", "branch")), tables)


def list_segments(result):
    return {next(iter(m.segment.items())) for m in result.measures if m.segment}


def test_gap_in_one_branch_is_a_finding_that_names_the_branch(tmp_path):
    result = audit_branches(tmp_path, FAIR_BRANCHES | {("a", "b3"): (100, 1000)})
    assert result.find_measure(metric="impact_ratio", group=GROUP_A, segment=None).status == "pass"
    (finding,) = result.findings
    assert {(cause.group["g"], cause.segment["branch"]) for cause in finding.causes} == {("a", "b3")}
    assert finding.people == 600
    assert "branch is b3" in finding.sentence
    impact, adverse = result.select(segment={"branch": "b3"})
    assert (impact.value, adverse.value) == pytest.approx((100 / 700, 900 / 300))
    assert impact.p == pytest.approx(stats.chi2_contingency([[100, 900], [700, 300]], correction=False).pvalue)


def test_finding_on_a_whole_group_names_only_the_segment_that_stands_out(tmp_path):
    counts = FAIR_BRANCHES | {("a", f"b{index}"): (400, 1000) for index in range(10)}
    (uniform,) = audit_branches(tmp_path, counts).findings
    assert "branch" not in uniform.sentence
    (finding,) = audit_branches(tmp_path, counts | {("a", "b3"): (100, 1000)}).findings
    assert finding.causes[0].segment is None
    assert finding.sentence.endswith("A gap is also past its limit for people of g a where branch is b3.")


@pytest.mark.parametrize("seed", range(3))
def test_fair_branches_with_different_rates_raise_no_finding(tmp_path, seed):
    rng = np.random.default_rng(seed)
    branches = rng.integers(0, 20, 6000)
    log = pd.DataFrame({"branch": branches, "g": rng.choice(list("abc"), 6000)})
    result = run_fairness_checks(tmp_path, log.assign(ok=(rng.random(6000) < 0.2 + branches / 30) * 1), BY_BRANCH)
    assert len(list_segments(result)) == 20
    assert not result.findings


@pytest.mark.parametrize(("count_elsewhere", "status"), [(700, "fail"), (575, "inconclusive")])
def test_ratio_just_past_the_limit_fails_only_if_it_stands_out(tmp_path, count_elsewhere, status):
    counts = FAIR_BRANCHES | {("a", f"b{index}"): (count_elsewhere, 1000) for index in range(10)}
    result = audit_branches(tmp_path, counts | {("a", "b3"): (540, 1000)})
    ratio = result.find_measure(metric="impact_ratio", segment={"branch": "b3"})
    assert ratio.value < 0.8 < ratio.high
    assert (ratio.status, ratio.detail.stands_out) == (status, status == "fail")


def test_declared_reference_is_judged_against_the_best_group_of_the_segment(tmp_path):
    tables = BY_BRANCH.replace("{}", '{ reference = "a" }')
    result = audit_branches(tmp_path, FAIR_BRANCHES | {("a", "b3"): (100, 1000)}, tables)
    ratio = result.find_measure(metric="impact_ratio", segment={"branch": "b3"})
    assert (ratio.group, ratio.reference, ratio.status) == (GROUP_A, {"g": "b"}, "fail")


def test_stage_with_a_gap_fails_where_subjects_have_a_row_for_each_stage(tmp_path):
    screened = make_group_log({"a": (1000, 2000), "b": (1000, 2000)}).assign(who=range(4000), stage="screening")
    interviewed = screened[screened["ok"] == 1].assign(stage="interview")
    interviewed["ok"] = make_group_log({"a": (250, 1000), "b": (450, 1000)})["ok"].to_numpy()
    tables = BY_BRANCH.replace("branch", "stage") + '[log]\nsubject = "who"\n'
    result = run_fairness_checks(tmp_path, pd.concat([screened, interviewed]), tables)
    assert [(m.metric, m.group, m.segment) for m in result.select(status="fail")] == [
        ("impact_ratio", GROUP_A, {"stage": "interview"})
    ]


@pytest.mark.parametrize(
    ("keys", "expected_fields"),
    [
        ('explained_by = ["product", "term", "points"]', {"product"}),
        ('explained_by = ["product"]\nsegments = []', set()),
        ('explained_by = ["product"]\nsegments = ["term"]', {"term"}),
    ],
)
def test_segments_default_to_the_categorical_factors(tmp_path, keys, expected_fields):
    rng = np.random.default_rng(0)
    columns = {"g": ["a", "b"], "ok": [0, 1], "product": ["card", "loan"], "months": [36, 60], "points": range(13)}
    log = pd.DataFrame({name: rng.choice(values, 1500) for name, values in columns.items()})
    tables = f'{PROTECTED_TABLE}[features]\nterm = {{ type = "integer", field = "months" }}\n[fairness]\n{keys}'
    assert {field for field, _ in list_segments(run_fairness_checks(tmp_path, log, tables))} == expected_fields


def test_small_segment_is_neither_compared_nor_named(tmp_path):
    result = audit_branches(tmp_path, FAIR_BRANCHES | {("a", "Secret"): (0, 29), ("b", "Secret"): (29, 29)})
    assert len(list_segments(result)) == 10
    assert b"Secret" not in result.to_json()


def test_field_with_too_many_large_values_is_assessed_in_part(tmp_path):
    result = audit_branches(tmp_path, {(group, index): (15, 30) for group in "ab" for index in range(201)})
    assert len([m for m in result.select(metric="impact_ratio") if m.segment and m.value]) == 200
    assert "at most 200 large values" in result.find_measure(segment={"branch": "any"}, status="not_assessed").reason


def test_segment_that_stands_out_is_not_displaced_by_more_significant_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_MAX_REPORTED_COMPARISONS", 2)
    counts = {("a", name): (3000, 5000) for name in "xy"} | {("b", name): (3500, 5000) for name in "xy"}
    result = audit_branches(tmp_path, counts | {("a", "z"): (24, 100), ("b", "z"): (70, 100)})
    assert result.find_measure(metric="impact_ratio", segment={"branch": "z"}).status == "fail"


def audit_october(directory, harmed_days, tables=PROTECTED_TABLE, period="2026-10"):
    """Audit 200 decisions a day at 23:30 in New York. Group a has half the favourable rate on `harmed_days`."""
    counts = {
        (group, f"2026-10-{day:02}T23:30:00-04:00"): (35 if group == "a" and day in harmed_days else 70, 100)
        for group in "ab"
        for day in range(1, 32)
    }
    log, system = make_group_log(counts, ("g", "at")), 'timezone = "America/New_York"' + DATED_SYSTEM
    return run_fairness_checks(directory, log, tables, system, period=period)


def test_gap_in_the_last_week_of_a_month_is_a_finding(tmp_path):
    result = audit_october(tmp_path, range(25, 32))
    assert result.find_measure(metric="impact_ratio", group=GROUP_A, segment=None).status == "pass"
    (ratio,) = [m for m in result.select(metric="impact_ratio") if m.segment]
    assert (ratio.group, ratio.value, ratio.n, ratio.status) == (GROUP_A, pytest.approx(0.5), 700, "fail")
    (finding,) = result.findings
    assert "from 25 October 2026 to 31 October 2026" in finding.sentence
    assert finding.people == 7 * 35
    assert "25 October 2026" in render_section(result, "fairness")


@pytest.mark.parametrize(
    ("period", "harmed_days", "expected"),
    [
        ("2026-10", range(1, 11), "from 1 October 2026 to 10 October 2026"),
        ("2026-Q4", range(16, 23), "from 16 October 2026 to 22 October 2026"),
        ("2026", range(1, 9), "from 11 September 2026 to 8 October 2026"),
    ],
)
def test_windows_are_counted_back_from_the_end_of_the_period(tmp_path, period, harmed_days, expected):
    assert list_segments(audit_october(tmp_path, harmed_days, period=period)) == {("decision date", expected)}


@pytest.mark.parametrize("harmed_days", [range(0), range(1, 32)])
def test_windows_that_share_the_ratio_of_the_month_are_not_reported(tmp_path, harmed_days):
    assert not list_segments(audit_october(tmp_path, harmed_days))


@pytest.mark.parametrize(("cadences", "expected_count"), [(["month", "year"], 1), (["week", "month"], 0)])
def test_windows_are_left_to_the_reports_of_a_shorter_cadence(tmp_path, cadences, expected_count):
    result = audit_october(tmp_path, range(25, 32), f"{PROTECTED_TABLE}[schedule]\nevery = {cadences}\n")
    assert len(list_segments(result)) == expected_count


def test_window_that_would_isolate_a_few_subjects_leaves_no_measure(tmp_path):
    counts = {("a", "2026-10-30"): (0, 1000), ("b", "2026-10-30"): (700, 1000)}
    counts |= {("a", "2026-10-05"): (5, 5), ("b", "2026-10-05"): (700, 1000)}
    result = run_fairness_checks(tmp_path, make_group_log(counts, ("g", "at")), system=DATED_SYSTEM, period="2026-10")
    assert not list_segments(result)


def test_refusal_ratio_just_past_the_limit_fails_if_it_stands_out(tmp_path):
    counts = dict.fromkeys(FAIR_BRANCHES, (900, 1000)) | {("a", "b3"): (780, 1000)}
    ratio = audit_branches(tmp_path, counts).find_measure(metric="adverse_ratio", segment={"branch": "b3"})
    assert ratio.low < 2 < ratio.value
    assert (ratio.status, ratio.detail.stands_out) == ("fail", True)


def test_repeat_subjects_in_a_segment_add_no_evidence(tmp_path):
    counts = {("a", "north"): (40, 100), ("b", "north"): (60, 100)} | {(group, "south"): (50, 100) for group in "ab"}
    log = pd.concat([make_group_log(counts, ("g", "branch")).assign(who=range(400))] * 10)
    result = run_fairness_checks(tmp_path, log, BY_BRANCH + '[log]\nsubject = "who"\n')
    ratio = result.find_measure(metric="impact_ratio", segment={"branch": "north"})
    assert ratio.p == pytest.approx(stats.fisher_exact([[40, 60], [60, 40]]).pvalue)
    assert (ratio.confidence, ratio.status) == (pytest.approx(1 - 0.004 / 2), "inconclusive")
