"""PSI and CSI on bands fixed from the reference, against scipy's relative entropy."""

import re

import numpy as np
import pandas as pd
from pytest import approx
from scipy import stats

from tests.support.common import run_checks
from tests.support.lender import make_applications, make_development_sample, write_lender
from tests.support.native_models import save_model, train_model
from tests.support.onnx_models import MODEL, NUMBERS, SYSTEM, build_linear_model, make_applicants, write_system

LOG, REFERENCE = make_applications(6_000), make_development_sample(6_000)


def audit_lender(directory, log=LOG, reference=REFERENCE, table=""):
    return run_checks(["validation"], write_lender(directory, reference, lambda text: text + table), log)


def compute_psi(now, then):
    return stats.entropy(now, then) + stats.entropy(then, now)


def test_psi_on_declared_bands(tmp_path):
    log, edges = LOG.assign(points=LOG["points"] - 20), [540, 560, 590, 620]
    measure = audit_lender(tmp_path, log, table=f"[validation]\nbands = {edges}\n").find_measure(metric="score_psi")
    now, then = (np.histogram(rows["points"], [0, *edges, 1000])[0] for rows in (log, REFERENCE))
    assert (measure.detail.now, measure.detail.then) == (list(now), list(then))
    assert measure.value == approx(compute_psi(now, then)) == approx(sum(measure.detail.terms))
    assert measure.p == approx(stats.chi2_contingency([now, then]).pvalue)


def test_codes_and_nulls_are_own_bands_and_edges_come_from_reference(tmp_path):
    ages = LOG["file_age"].mask(LOG["file_age"] > 0, LOG["file_age"] // 2 + 1).mask(LOG.index % 10 == 0)
    measure, unshifted = (
        audit_lender(tmp_path, log).find_measure(metric="characteristic_psi", feature="file_age")
        for log in (LOG.assign(file_age=ages), LOG)
    )
    *labels, code_label, null_label = measure.detail.bands
    assert (labels, code_label, null_label) == (unshifted.detail.bands[:-1], "code -9", "null")
    edges = [0, *(int(re.match(r"\d+", label)[0]) for label in labels[1:]), 1000]
    now, then = (
        [*np.histogram(values[values > 0], edges)[0], (values == -9).sum(), values.isna().sum()]
        for values in (ages, REFERENCE["file_age"])
    )
    assert (measure.detail.now, measure.detail.then) == (now, then)
    now, then = (np.maximum(counts, 0.5) / sum(counts) for counts in (now, then))
    assert measure.value == approx(((now - then) * np.log(now / then)).sum())


def test_rare_category_is_not_named(tmp_path):
    log = LOG.assign(channel=LOG["channel"].mask(LOG.index < 3, "Embassy"))
    measure = audit_lender(tmp_path, log).find_measure(metric="characteristic_psi", feature="channel")
    assert measure.detail.bands == ["B", "K", "W", "all others"]


def test_reference_of_booked_accounts_is_compared_with_booked_accounts(tmp_path):
    reference = REFERENCE[REFERENCE["result"] == "approved"].drop(columns="result")
    measure = audit_lender(tmp_path, reference=reference).find_measure(metric="score_psi")
    assert measure.detail.is_booked_only
    assert measure.n == (LOG["result"] == "approved").sum()
    assert measure.value < 0.02


def test_reference_of_booked_accounts_causes_no_drift(tmp_path):
    log, reference = (rows.assign(income=rows["points"] * 70) for rows in (LOG, REFERENCE))
    reference = reference[reference["result"] == "approved"]
    result = run_checks(["drift"], write_lender(tmp_path, reference), log)
    expected = stats.ks_2samp(log["income"][log["result"] == "approved"], reference["income"]).statistic
    assert result.find_measure(metric="ks", feature="income").value == approx(expected)
    assert not result.select(status="fail")


def test_policy_limit_fails_shift(tmp_path):
    log = LOG.assign(points=LOG["points"] - 25)
    result = audit_lender(tmp_path, log, table="[policy]\nscore_psi = 0.25\ncharacteristic_psi = 0.25\n")
    assert result.find_measure(metric="score_psi").status == "fail"
    assert {m.status for m in result.select(metric="characteristic_psi")} == {"pass"}


def test_shift_in_latest_cohort_fails_though_the_whole_period_hides_it(tmp_path):
    latest_mask = LOG["decided"] >= "2026-10-01"
    log = LOG.assign(points=LOG["points"] - 25 * latest_mask, channel=LOG["channel"].mask(latest_mask, "W"))
    edges = [540, 560, 590, 620]
    table = f"[validation]\nbands = {edges}\n[policy]\nscore_psi = 0.25\ncharacteristic_psi = 0.25\n"
    result = audit_lender(tmp_path, log, table=table)
    score, channel = result.select(status="fail")
    now, then = (np.histogram(rows["points"], [0, *edges, 1000])[0] for rows in (log[latest_mask], REFERENCE))
    assert (score.scenario, score.value) == ("Q4 2026", approx(compute_psi(now, then)))
    assert (channel.scenario, channel.feature, channel.detail.now) == ("Q4 2026", "channel", [0, 0, latest_mask.sum()])


def test_model_scores_reference_that_has_no_scores(tmp_path):
    applicants = make_applicants(3000)
    log, reference = applicants.head(1500), applicants.tail(1500)
    system = write_system(tmp_path, f'reference = "r.csv"\n{SYSTEM}{MODEL}[validation]\n', v1=build_linear_model())
    values = []
    for rows in (reference, reference.drop(columns="p")):
        pd.DataFrame(rows).to_csv(tmp_path / "r.csv", index=False)
        result = run_checks(["validation"], system, log)
        values.append([result.find_measure(metric=metric).value for metric in ("score_psi", "gini_change")])
    assert values[1] == approx(values[0], abs=1e-4)


def test_trees_do_not_score_reference_that_may_be_their_training_data(tmp_path):
    applicants = make_applicants(1200)
    log, reference = applicants.head(600), applicants.tail(600)
    estimator = train_model("lightgbm", reference[NUMBERS], reference["repaid"])
    reference.drop(columns=["p", "result"]).to_csv(tmp_path / "r.csv", index=False)
    model_table = f'[models.v1]\nfile = "{save_model(tmp_path, estimator).name}"\n'
    system = write_system(tmp_path, f'reference = "r.csv"\n{SYSTEM}{model_table}[validation]\n')
    result = run_checks(["validation"], system, log.assign(p=estimator.predict_proba(log[NUMBERS])[:, 1]))
    assert not result.select(metric="gini_change")
    assert result.find_measure(metric="score_psi").status == "not_assessed"
