"""Discrimination and score bands of booked accounts, against scikit-learn and scipy."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import roc_auc_score

from lookback.config import Bundle
from lookback.errors import InputError
from lookback.results.series import CalibrationData, ValidationData
from lookback.settings import Settings, install_settings
from tests.support.common import run_checks
from tests.support.lender import (
    CUTOFF,
    SCALING,
    compute_bad_probabilities,
    make_applications,
    make_development_sample,
    write_lender,
)

CHECKS = ["performance", "validation"]
LOG, REFERENCE = make_applications(12_000), make_development_sample(8_000)
BOOKED = LOG[(LOG["result"] == "approved") & (LOG["decided"] < "2026-01-01")]


def audit_lender(directory, log=LOG, reference=REFERENCE, edit=lambda text: text, **options):
    return run_checks(CHECKS, write_lender(directory, reference, edit), log, **options)


def remove_scaling(text):
    return text.replace(SCALING, "")


def select_band(accounts, label):
    bounds = [int(number) for number in re.findall(r"\d+", label)]
    if label.startswith("under"):
        return accounts[accounts["points"] < bounds[0]]
    high = np.inf if label.endswith("over") else bounds[1] - ("under" in label)
    return accounts[accounts["points"].between(bounds[0], high)]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return audit_lender(tmp_path_factory.mktemp("lender"))


@pytest.mark.parametrize(
    ("key", "accounts"),
    [
        ({}, BOOKED),
        ({"scenario": "reference"}, REFERENCE[REFERENCE["result"] == "approved"]),
        ({"scenario": "Q2 2025"}, BOOKED[BOOKED["decided"].dt.quarter == 2]),
        ({"segment": {"channel": "K"}}, BOOKED[BOOKED["channel"] == "K"]),
    ],
)
def test_gini_ks_and_bad_rate_match_libraries(result, key, accounts):
    rate, gini, separation = (
        result.find_measure(metric=metric, **{"scenario": None, "segment": None} | key)
        for metric in ("bad_rate", "gini", "score_separation")
    )
    is_good, points = accounts["status"] == "good", accounts["points"]
    assert gini.value == approx(2 * roc_auc_score(is_good, points) - 1)
    assert separation.value == approx(stats.ks_2samp(points[is_good], points[~is_good]).statistic)
    assert (rate.n, rate.count) == (len(accounts), (~is_good).sum())
    assert (rate.low, rate.high) == approx(stats.binomtest(rate.count, rate.n).proportion_ci(method="wilson"))
    assert rate.detail.expected == approx(compute_bad_probabilities(points).mean())


def test_intervals_match_bootstrap(result):
    is_good, points = (BOOKED["status"] == "good").to_numpy(), BOOKED["points"].to_numpy()
    samples = np.random.default_rng(0).integers(len(points), size=(200, len(points)))
    ginis = [2 * roc_auc_score(is_good[rows], points[rows]) - 1 for rows in samples]
    distances = [stats.ks_2samp(points[r][is_good[r]], points[r][~is_good[r]], method="asymp")[0] for r in samples]
    gini, separation = (result.find_measure(metric=metric) for metric in ("gini", "score_separation"))
    assert (gini.low, gini.high) == approx(np.quantile(ginis, [0.025, 0.975]), abs=0.012)
    assert np.mean([separation.low < distance < separation.high for distance in distances]) >= 0.95


def test_bands_match_exact_binomial_test(result):
    bands = result.select(metric="band_bad_rate")
    assert bands[0].scenario == f"under {CUTOFF}"
    assert [band.detail.is_ranked for band in bands[:2]] == [False, True]
    assert sum(band.n for band in bands) == len(BOOKED)
    for band in bands:
        accounts = select_band(BOOKED, band.scenario)
        count, expected = (accounts["status"] == "bad").sum(), compute_bad_probabilities(accounts["points"]).mean()
        tails = [stats.binomtest(count, len(accounts), expected, side).pvalue for side in ("less", "greater")]
        assert (band.count, band.n, band.detail.expected) == approx((count, len(accounts), expected))
        assert band.p == approx(min(2 * min(tails), 1), rel=1e-5)


def test_scaling_gives_observed_expected_ratio(result):
    ratio = result.find_measure(metric="observed_expected_ratio")
    assert ratio.value == approx((BOOKED["status"] == "bad").sum() / compute_bad_probabilities(BOOKED["points"]).sum())
    assert ratio.usable == 1


def test_immature_cohorts_have_no_row(result):
    scenarios = {m.scenario for m in result.select(metric="bad_rate", segment=None)}
    assert scenarios == {None, "reference", "Q1 2025", "Q2 2025", "Q3 2025", "Q4 2025"}


def test_calibration_bins_end_far_from_bands(result):
    band_ends = np.cumsum([band.n for band in result.select(metric="band_bad_rate")])
    distances = np.abs(np.cumsum(result.find_series_data(CalibrationData).n)[:, None] - band_ends)
    assert not ((distances > 0) & (distances < 10)).any()


def test_model_risk_controls_need_no_outcomes_of_refused_applicants(tmp_path):
    frameworks = '["sr-11-7", "sr-26-2", "pra-ss1-23", "osfi-e-23"]'
    for log, edit in ((LOG, remove_scaling), (LOG.assign(status=LOG["status"].replace("bad", "good")), str)):
        result = audit_lender(tmp_path, log, edit=lambda text, edit=edit: edit(text).replace('["sr-26-2"]', frameworks))
        assert not [control.id for control in result.controls if "unfavourable" in control.next_step]
    large = audit_lender(tmp_path, make_applications(40_000), make_development_sample(20_000))
    assert next(control.status for control in large.controls if control.id == "V, outcomes") == "supported"


def test_points_without_scaling_expect_rates_of_reference_bands(tmp_path):
    result = audit_lender(tmp_path, edit=remove_scaling)
    reference, expected_count = REFERENCE[REFERENCE["result"] == "approved"], 0
    assert result.find_series_data(ValidationData).expected_from == "reference"
    for band in result.select(metric="band_bad_rate"):
        is_bad = select_band(reference, band.scenario)["status"] == "bad"
        assert band.detail.expected == approx(is_bad.mean())
        table = [[band.count, band.n - band.count], [is_bad.sum(), (~is_bad).sum()]]
        p_values = stats.fisher_exact(table).pvalue, stats.chi2_contingency(table, correction=False).pvalue
        assert band.p in map(approx, p_values)
        expected_count += band.n * is_bad.mean()
    ratio = result.find_measure(metric="observed_expected_ratio")
    assert ratio.value == approx((BOOKED["status"] == "bad").sum() / expected_count)


def test_sampling_error_of_small_reference_does_not_fail(tmp_path):
    for seed in range(6):
        reference = make_development_sample(600, seed)
        assert not audit_lender(tmp_path, reference=reference, edit=remove_scaling).select(status="fail")


@pytest.mark.parametrize("edit", [str, remove_scaling])
def test_doubled_bad_rate_fails(tmp_path, edit):
    log = make_applications(12_000, get_risk=lambda log: 2 * compute_bad_probabilities(log["points"]))
    assert audit_lender(tmp_path, log, edit=edit).find_measure(metric="observed_expected_ratio").status == "fail"


@pytest.mark.parametrize("edit", [str, remove_scaling])
def test_segment_with_higher_bad_rate_fails(tmp_path, edit):
    log = make_applications(
        12_000, get_risk=lambda log: compute_bad_probabilities(log["points"]) * np.where(log["channel"] == "K", 2.5, 1)
    )
    result = audit_lender(tmp_path, log, edit=edit)
    (ratio,) = result.select(metric="segment_bad_rate_ratio", status="fail")
    assert (ratio.segment, ratio.low < 2.5 < ratio.high) == ({"channel": "K"}, True)
    assert ratio.value == approx(ratio.count / ratio.n / ratio.detail.expected)
    assert "is Broker" in ratio.reason


def test_reversed_band_is_a_break(tmp_path):
    log = make_applications(
        12_000, get_risk=lambda log: compute_bad_probabilities(log["points"]) + 0.1 * (log["points"] >= 640)
    )
    result = audit_lender(tmp_path, log, edit=lambda text: text + "[validation]\nbands = [560, 580, 600, 620, 640]\n")
    breaks = result.find_measure(metric="rank_order_breaks")
    assert (breaks.status, breaks.detail.bands) == ("fail", ["640 and over"])


def test_lost_discrimination_fails_but_tighter_cutoff_does_not(tmp_path):
    log = make_applications(12_000, get_risk=lambda log: compute_bad_probabilities(590 + (log["points"] - 590) / 4))
    assert audit_lender(tmp_path, log).find_measure(metric="gini_change").status == "fail"
    tight = make_applications(40_000)
    tight.loc[tight["points"] < 590, ["result", "status", "status_date"]] = "declined", None, None
    result = audit_lender(tmp_path, tight)
    assert (
        result.find_measure(metric="gini").value < result.find_measure(metric="gini", scenario="reference").value - 0.1
    )
    assert result.find_measure(metric="gini_change").value == approx(0, abs=0.08)


def test_score_that_lost_its_spread_fails_against_reference_without_decisions(tmp_path):
    """Half of the information in the score is gone. It is still calibrated, and no cut-off has moved."""
    log = make_applications(12_000, end="2026-07-01")
    points = (590 + (log["points"] - 590) / 2).round()
    is_bad = np.random.default_rng(1).random(len(log)) < compute_bad_probabilities(points)
    log = log.assign(points=points, status=np.where(is_bad, "bad", "good"))
    log["result"] = np.where(log["points"] >= CUTOFF, "approved", "declined")
    reference = LOG[["points"]].assign(
        status=np.where(
            np.random.default_rng(2).random(len(LOG)) < compute_bad_probabilities(LOG["points"]), "bad", "good"
        )
    )
    change = audit_lender(tmp_path, log, reference).find_measure(metric="gini_change")
    assert change.detail.then == approx(
        2 * roc_auc_score(reference["status"] == "good", reference["points"]) - 1, abs=1e-6
    )
    assert change.status == "fail"


def test_segment_is_not_failed_for_its_accounts_without_score(tmp_path):
    unscored_mask = (LOG["channel"] == "K") & (LOG.index % 3 == 0)
    log = make_applications(
        12_000, get_risk=lambda log: compute_bad_probabilities(log["points"]).mask(unscored_mask, 0.4)
    )
    result = audit_lender(tmp_path, log.assign(points=log["points"].mask(unscored_mask)))
    scored = log.loc[BOOKED.index].query("channel == 'K'").drop(LOG.index[unscored_mask], errors="ignore")
    rate, ratio = (
        result.find_measure(metric=m, segment={"channel": "K"}) for m in ("bad_rate", "segment_bad_rate_ratio")
    )
    assert ratio.value == approx((scored["status"] == "bad").sum() / compute_bad_probabilities(scored["points"]).sum())
    assert ratio.status != "fail"
    assert rate.value is not None
    assert getattr(rate.detail, "expected", None) is None


def test_segments_that_are_not_tested_are_reported(tmp_path):
    result = audit_lender(tmp_path, LOG.assign(channel=(LOG.index % 32).map("branch {}".format)))
    assert "30 largest of its 32" in result.find_measure(metric="segment_bad_rate_ratio", status="not_assessed").reason


def test_no_measure_passes_if_a_fifth_of_the_outcomes_are_missing(tmp_path):
    log = LOG.assign(status=LOG["status"].mask(LOG.index % 5 == 0))
    policy = "[policy]\nbad_rate = 0.5\nsegment_bad_rate_ratio = 10\ngini_change = -0.5\nvintage_rate_change = 0.5\n"
    result = audit_lender(tmp_path, log, edit=lambda text: text + policy)
    evaluated = [m for m in result.select(check="validation") if m.status]
    assert {m.metric for m in evaluated} >= {"bad_rate", "segment_bad_rate_ratio", "vintage_rate_change"}
    assert {m.status for m in evaluated} == {"inconclusive"}


def test_probability_of_default_is_banded_from_highest_to_lowest(tmp_path, result):
    def to_probability(text):
        text = remove_scaling(text).replace('kind = "points"', 'kind = "probability"').replace('"points"', '"pd"')
        return text.replace(f">= {CUTOFF}", "<= 0.167")

    log, reference = (rows.assign(pd=compute_bad_probabilities(rows["points"]).round(3)) for rows in (LOG, REFERENCE))
    bands = audit_lender(tmp_path, log, reference, to_probability).select(metric="band_bad_rate")
    assert bands[0].n == result.find_measure(metric="band_bad_rate").n == (BOOKED["points"] < CUTOFF).sum()
    assert [band.detail.is_ranked for band in bands[:2]] == [False, True]
    assert np.all(np.diff([band.detail.expected for band in bands]) < 0)


def test_accounts_without_score_have_own_band(tmp_path):
    log = LOG.assign(points=LOG["points"].mask(LOG.index % 50 == 0))
    band = audit_lender(tmp_path, log).find_measure(metric="band_bad_rate")
    assert (band.scenario, band.n, band.detail.expected) == ("no score", (BOOKED.index % 50 == 0).sum(), None)


def test_count_and_weight_equal_repeated_rows(tmp_path):
    log = LOG.assign(size=1 + (LOG["status"] == "good") * 2)
    repeated = log.loc[log.index.repeat(log["size"])].drop(columns="size").reset_index(drop=True)
    expected = audit_lender(tmp_path, repeated.assign(application=repeated.index))
    for key in ("count", "weight"):
        result = audit_lender(tmp_path, log, edit=lambda text, key=key: text.replace("[log]", f'[log]\n{key} = "size"'))
        for metric in (
            "gini",
            "score_separation",
            "bad_rate",
            "band_bad_rate",
            "vintage_bad_rate",
            "override_bad_rate",
        ):
            values = [m.value for m in result.select(metric=metric)]
            assert values == approx([m.value for m in expected.select(metric=metric)]), metric


def test_result_is_independent_of_shards(tmp_path):
    log = LOG.assign(customer=LOG.index // 2)
    system = write_lender(tmp_path, REFERENCE, lambda text: text.replace("[log]", '[log]\nsubject = "customer"'))
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "5000"})):
        sharded = run_checks(CHECKS, system, log.sample(frac=1, random_state=0))
    assert sharded.manifest.shards > 1
    assert sharded.measures == run_checks(CHECKS, system, log).measures


@pytest.mark.parametrize(("table", "has_tables"), [("", True), ("[validation]\nenabled = false\n", False)])
def test_lender_gets_tables_by_default(tmp_path, table, has_tables):
    result = audit_lender(tmp_path, edit=lambda text: re.sub(r"(?m)^(frameworks|override_).*\n", "", text) + table)
    assert bool(result.select(check="validation")) == has_tables


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('kind = "points"', "", 'scaling requires kind = "points"'),
        ("points_to_double = 20", "points_to_double = 0", "points_to_double"),
        ("[fairness]", "[validation]\nbands = [600, 580]\n[fairness]", "strictly increasing"),
    ],
)
def test_invalid_key_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        Bundle.load(write_lender(tmp_path, pd.DataFrame(), lambda text: text.replace(old, new)))
