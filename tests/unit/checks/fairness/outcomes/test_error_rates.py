"""Error rates by group, and the outcomes that they require."""

import numpy as np
import pytest
from pytest import approx

from tests.support.fairness import (
    DATED_SYSTEM,
    GROUP_A,
    OUTCOME_TABLE,
    PROTECTED_TABLE,
    make_group_log,
    make_monthly_log,
    run_fairness_checks,
)

TABLES = OUTCOME_TABLE + PROTECTED_TABLE


def test_group_without_favourable_outcomes_has_no_true_positive_rate(tmp_path):
    log = make_group_log({"a": (20, 50), "b": (30, 50)}).assign(y=[0] * 50 + [0, 1] * 25)
    rate = run_fairness_checks(tmp_path, log, TABLES).find_measure(metric="true_positive_rate", group=GROUP_A)
    assert (rate.value, rate.status) == (None, "inconclusive")


def test_error_rates_are_not_assessed_without_outcomes_of_adverse_decisions(tmp_path):
    log = make_group_log({"a": (200, 400), "b": (300, 400)})
    log["y"] = np.where(log["ok"] == 1, np.arange(800) % 4 > 0, np.nan)
    result = run_fairness_checks(tmp_path, log, TABLES)
    assert {m.status for m in result.select(metric="false_negative_rate")} == {"not_assessed"}
    assert result.find_measure(metric="precision", group=GROUP_A).value == 0.75
    assert result.find_measure(metric="outcome_coverage", group=GROUP_A).value == 0.5


@pytest.mark.parametrize("outcomes", [[0, 0, 0], [1, 1, 1]])
def test_result_does_not_depend_on_values_of_three_outcomes(tmp_path, outcomes):
    log = make_group_log({"a": (20, 50), "b": (30, 50)})
    uniform, mixed = (
        run_fairness_checks(tmp_path, log.assign(y=values + [np.nan] * 97), TABLES) for values in (outcomes, [0, 1, 1])
    )
    assert uniform.measures == mixed.measures


def test_outcomes_come_from_latest_mature_month(tmp_path):
    log = make_monthly_log({"a": (20, 40), "b": (20, 40)}, range(5, 12))
    log["y"] = (log["at"] == "2026-08-15").astype(int)
    tables = OUTCOME_TABLE + 'delay = "90d"\n' + PROTECTED_TABLE
    result = run_fairness_checks(tmp_path, log, tables, DATED_SYSTEM, period="2026-11")
    precision = result.find_measure(metric="precision", group=GROUP_A)
    assert (precision.cohort, precision.value, precision.n) == ("August 2026", 1, 20)


def test_error_rate_of_three_subjects_in_large_group_is_suppressed(tmp_path):
    log = make_group_log({"a": (20, 50), "b": (30, 50)}).assign(y=[1] * 47 + [0] * 3 + [0, 1] * 25)
    result = run_fairness_checks(tmp_path, log, TABLES)
    rate = result.find_measure(metric="false_positive_rate", group=GROUP_A)
    assert (rate.withheld, rate.value, rate.count, rate.n) == (True, None, None, None)
    # With the favourable count, the number of false negatives would give that of false positives.
    assert result.find_measure(metric="false_negative_rate", group=GROUP_A).withheld
    assert not result.select(metric="equalised_odds_difference")


def test_no_gap_is_published_against_reference_rate_of_three_subjects(tmp_path):
    log = make_group_log({"a": (20, 50), "b": (30, 50)}).assign(y=[0, 1] * 25 + [0] * 3 + [1] * 47)
    rate = run_fairness_checks(tmp_path, log, TABLES).find_measure(metric="false_positive_rate", group=GROUP_A)
    assert (rate.value, rate.gap, rate.p) == (None, None, None)  # the total less this rate would give the reference's
    assert not hasattr(rate.detail, "reference_value")


def test_gap_is_group_minus_reference_and_needs_outcome_coverage_to_pass(tmp_path):
    log = make_group_log({"a": (5000, 10_000), "b": (5400, 10_000)}).assign(y=[0, 1] * 10_000)
    rate = run_fairness_checks(tmp_path, log, TABLES).find_measure(metric="false_negative_rate", group=GROUP_A)
    assert (rate.gap.value, rate.status) == (approx(0.5 - 0.46), "pass")
    log["y"] = log["y"].mask((log["g"] == "a") & (log.index % 10 < 2))
    rate = run_fairness_checks(tmp_path, log, TABLES).find_measure(metric="false_negative_rate", group=GROUP_A)
    assert (rate.gap.value, rate.usable, rate.status) == (approx(0.04), 0.8, "inconclusive")
