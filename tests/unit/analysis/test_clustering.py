"""Tests and intervals allow for repeated decisions on the same subjects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.stats.proportion import proportion_confint

from lookback.stats.rates import compute_binomial_cdf
from tests.support.common import run_checks, write_system_file

SYSTEM = """
name = "loans"
log = { time = "at", subject = "customer", missing = ["guest"] }
decision = { field = "result", favourable = ["yes"] }
score = { field = "p", favourable = "> 0.5" }
outcome = { field = "repaid", favourable = [1], unfavourable = [0] }
protected = { sex = {}, race = {} }
fairness.explained_by = ["channel"]
[features]
income = { type = "number" }
channel = { type = "category" }
town = { type = "category" }
"""
CHECKS = ["fairness", "performance", "drift", "stress"]


def make_customers(size, seed, at="2026-11-05", shift=0, income_gap=0, factor=1):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["f", "m"], size)
    income = rng.normal(shift, size=size) - income_gap * (sex == "f")
    log_odds = 0.6 + 1.3 * income
    return pd.DataFrame(
        {
            "at": at,
            "customer": [f"C{seed}-{n}" for n in range(size)],
            "income": income,
            "channel": rng.choice(["web", "branch", "broker"], size),
            "town": rng.integers(60, size=size),
            "sex": sex,
            "race": rng.choice(["w", "x", "y"], size, p=[0.6, 0.3, 0.1]),
            "p": special.expit(factor * log_odds),
            "result": np.where(log_odds > 0, "yes", "no"),
            "repaid": (rng.random(size) < special.expit(log_odds)).astype(int),
        }
    )


def repeat_rows(log, repeat_count):
    return log.loc[log.index.repeat(repeat_count)].reset_index(drop=True)


@pytest.fixture
def run_audit(tmp_path):
    return lambda *logs, checks=CHECKS, system=SYSTEM: run_checks(
        checks, write_system_file(tmp_path, system), pd.concat(logs), period="2026-11"
    )


def test_healthy_system_has_no_findings_when_subject_is_declared(run_audit):
    logs = [
        [repeat_rows(make_customers(150, seed), 20), repeat_rows(make_customers(150, 100 + seed, "2026-10-05"), 20)]
        for seed in range(8)
    ]
    assert sum(bool(run_audit(*log).findings) for log in logs) <= 1


def test_healthy_system_without_subject_has_findings_only_if_repeats_cannot_be_recognized(run_audit):
    logs = repeat_rows(make_customers(150, 0), 20), repeat_rows(make_customers(150, 100, "2026-10-05"), 20)
    system = SYSTEM.replace('subject = "customer", ', "")
    assert not run_audit(*logs, system=system).findings
    jittered = run_audit(*(log.assign(income=log["income"] + log.index * 1e-9) for log in logs), system=system)
    assert {finding.check for finding in jittered.findings} >= {"fairness", "performance", "drift"}


def test_faults_are_detected_with_enough_subjects(run_audit):
    current = make_customers(2000, 1, shift=-0.3, income_gap=0.7, factor=2)
    failed = run_audit(repeat_rows(current, 5), repeat_rows(make_customers(2000, 2, "2026-10-05"), 5)).select(
        status="fail"
    )
    assert {m.metric for m in failed} >= {"impact_ratio", "calibration_error", "calibration_slope", "ks", "joint_auc"}


def test_repeated_rows_leave_intervals_unchanged(run_audit):
    logs = make_customers(1500, 1, income_gap=0.2), make_customers(1500, 2, "2026-10-05")
    single_result, repeated_result = run_audit(*logs), run_audit(*(repeat_rows(log, 7) for log in logs))
    women = {"group": {"sex": "f"}}
    for criteria in (
        *({"metric": name, **women} for name in ("impact_ratio", "adjusted_odds_ratio", "mean_difference")),
        *({"metric": name} for name in ("accuracy", "auc", "calibration_slope", "psi", "score_ks")),
    ):
        single, copied = single_result.find_measure(**criteria), repeated_result.find_measure(**criteria)
        assert (copied.low, copied.high) == pytest.approx((single.low, single.high), abs=0.003), criteria


def test_rate_interval_matches_statsmodels_clustered_interval(run_audit):
    rng = np.random.default_rng(0)
    log = repeat_rows(make_customers(800, 1), rng.geometric(0.1, 800))
    log["result"] = log["result"].mask(rng.random(len(log)) < 0.3, rng.choice(["yes", "no"], len(log)))
    system = 'name = "s"\nlog = { time = "at", subject = "customer" }\nprotected.sex = {}\n'
    system += 'decision = { field = "result", favourable = ["yes"] }'
    rate = run_audit(log, checks=["fairness"], system=system).find_measure(metric="favourable_rate", group=None)
    fit = sm.OLS((log["result"] == "yes").to_numpy(float), np.ones(len(log))).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(log["customer"])[0]}
    )
    assert rate.high - rate.low == pytest.approx(np.ptp(fit.conf_int()), rel=0.02)


@pytest.mark.parametrize("customer", [None, "", "NULL", "Guest"])
def test_null_subjects_count_as_distinct(run_audit, customer):
    accuracy = run_audit(make_customers(500, 1).assign(customer=customer), checks=["performance"]).find_measure(
        metric="accuracy"
    )
    assert (accuracy.low, accuracy.high) == pytest.approx(proportion_confint(accuracy.count, 500, method="wilson"))


def test_one_subject_with_many_decisions_counts_once(run_audit):
    current = make_customers(600, 1)
    frequent_customer = repeat_rows(current[:1].assign(town="Tiny Island", repaid=0, result="yes", p=0.99), 200)
    result = run_audit(
        current, frequent_customer, make_customers(600, 2, "2026-10-05"), checks=["performance", "drift"]
    )
    assert b"Tiny" not in result.to_json()
    assert not result.findings
    nine_subjects = run_audit(repeat_rows(make_customers(9, 1), 50), checks=["performance"])
    assert {m.value for m in nine_subjects.measures} == {None}


def test_slice_search_and_holdout_split_by_subject(run_audit):
    result = run_audit(repeat_rows(make_customers(201, 1), 20), checks=["performance"])
    (search,) = (series.data for series in result.series if series.name == "slices")
    assert search.searched % 20 == search.held_out % 20 == 0
    assert search.searched + search.held_out == 201 * 20
    assert search.searched == pytest.approx(search.held_out, rel=0.4)


def test_recognizing_a_subject_does_not_count_as_proxy(run_audit):
    proxies = run_audit(repeat_rows(make_customers(400, 1), 20), checks=["fairness"]).select(metric="proxy_strength")
    assert 0.4 < max(m.value for m in proxies) < 0.65


def test_result_is_independent_of_record_order(run_audit):
    log = pd.concat([repeat_rows(make_customers(300, 1), 4), repeat_rows(make_customers(300, 2, "2026-10-05"), 4)])
    log["income"] += np.random.default_rng(0).normal(size=len(log)).round()
    assert run_audit(log).measures == run_audit(log[::-1]).measures


def test_binomial_cdf_with_design_effect_matches_scipy():
    counts = np.arange(31)
    assert compute_binomial_cdf(counts, 30, 0.3) == pytest.approx(stats.binom.cdf(counts, 30, 0.3))
    assert compute_binomial_cdf(counts * 4, 120, 0.3, 4) == pytest.approx(stats.binom.cdf(counts, 30, 0.3))
