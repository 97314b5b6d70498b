import pandas as pd
import pytest
from pytest import approx

from tests.support.fairness import DATED_SYSTEM, GROUP_A, PROTECTED_TABLE, make_monthly_log, run_fairness_checks


def test_twelve_inconclusive_months_fail_when_pooled(tmp_path):
    log = make_monthly_log({"a": (17, 40), "b": (24, 40)}, range(1, 13))
    result = run_fairness_checks(tmp_path, log, system=DATED_SYSTEM, period="2026-12")
    month, year = result.select(metric="impact_ratio", group=GROUP_A)
    assert (month.status, year.status, year.n, year.value) == ("inconclusive", "fail", 480, approx(17 / 24))
    assert result.findings[0].sentence.startswith("From January 2026 to December 2026, people")


@pytest.mark.parametrize(
    "october_counts",
    [
        {"a": (1, 4), "b": (24, 40)},  # excluded
        {"a": (1, 6), "b": (24, 40), "c": (2, 6)},  # suppressed
    ],
)
def test_pooled_counts_are_sums_of_published_monthly_counts(tmp_path, october_counts):
    log = pd.concat(
        [make_monthly_log(october_counts, [10]), make_monthly_log({"a": (17, 40), "b": (24, 40)}, [11, 12])]
    )
    tables = '[protected]\ng = { not_reference = ["a", "c"] }'
    result = run_fairness_checks(tmp_path, log, tables, DATED_SYSTEM, period="2026-12")
    pooled = result.find_measure(metric="impact_ratio", group=GROUP_A, scenario="trailing_12_months")
    assert (pooled.count, pooled.n, pooled.detail.reference_count, pooled.detail.reference_n) == (34, 80, 72, 120)


def test_subjects_excluded_by_another_attribute_stay_excluded(tmp_path):
    log = make_monthly_log({"a": (17, 40), "b": (24, 40)}, range(1, 13))
    log["h"] = (log.index % 80 == 0).astype(int)  # one subject a month, who is in group "a" and is favoured
    result = run_fairness_checks(tmp_path, log, PROTECTED_TABLE + "h = {}", DATED_SYSTEM, period="2026-12")
    pooled = result.find_measure(metric="impact_ratio", group=GROUP_A, scenario="trailing_12_months")
    assert (pooled.count, pooled.n) == (12 * 16, 12 * 39)


@pytest.mark.parametrize(("subject_count", "expected"), [(80, "inconclusive"), (960, "fail")])
def test_subjects_that_recur_each_month_add_no_evidence(tmp_path, subject_count, expected):
    log = make_monthly_log({"a": (17, 40), "b": (24, 40)}, range(1, 13))
    log["person"] = log.index % subject_count
    result = run_fairness_checks(tmp_path, log, system=DATED_SYSTEM + 'subject = "person"\n', period="2026-12")
    assert result.find_measure(metric="impact_ratio", group=GROUP_A, scenario="trailing_12_months").status == expected


def test_pooling_matches_groups_across_spellings(tmp_path):
    log = make_monthly_log({"a": (17, 40), "b": (24, 40)}, [11, 12])
    log.loc[log["at"] < "2026-12", "g"] = log["g"].str.upper()
    result = run_fairness_checks(tmp_path, log, system=DATED_SYSTEM, period="2026-12")
    assert result.find_measure(metric="impact_ratio", group=GROUP_A, scenario="trailing_12_months").n == 80


def test_cut_that_each_month_leaves_inconclusive_fails_when_pooled(tmp_path):
    counts = {"a": [12, 4, 24], "b": [4, 12, 24]}
    month = pd.concat(
        pd.DataFrame({"g": group, "result": pd.Series(["no", "refer", "yes"]).repeat(sizes)})
        for group, sizes in counts.items()
    )
    log = pd.concat([month.assign(at=f"2026-{number:02}-15") for number in range(1, 13)], ignore_index=True)
    system = 'name = "test"\n[log]\ntime = "at"\n[decision]\nfield = "result"\norder = ["no", "refer", "yes"]\n'
    result = run_fairness_checks(tmp_path, log, system=system, period="2026-12")
    alone, pooled = result.select(metric="adverse_ratio", target="refer", group=GROUP_A)
    assert (alone.status, pooled.status, pooled.n, pooled.value) == ("inconclusive", "fail", 480, approx(3))
    assert "From January 2026 to December 2026" in result.findings[0].sentence
