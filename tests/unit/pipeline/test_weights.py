"""Under `log.weight`, estimates equal those of statsmodels and scikit-learn, and of the weights written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels.regression.linear_model import WLS
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import lookback
from lookback import pipeline
from lookback.analysis import RawMeasure
from lookback.checks.registry import Check
from lookback.config import Bundle
from lookback.rendering.environment import render_template
from lookback.rendering.pages.report import build_report_view
from lookback.results.series import ShapMethodData
from lookback.services.audits.file_audit import load_audit_context
from lookback.stats.calibration import estimate_calibration_error, estimate_calibration_slope
from lookback.stats.distribution import ScoresByOutcome
from tests.support.audit_scenarios import make_two_month_log, write_scenario_system
from tests.support.common import run_checks, write_system_file

SYSTEM = 'name = "t"\n[decision]\nfield = "result"\nfavourable = ["yes"]\nignore = ["gone"]\n[protected]\nsex = {}\n'
WEIGHT_KEY = '[log]\nweight = "w"\n'
FEMALE, MALE = {"sex": "female"}, {"sex": "male"}
# These depend on the number of records: through a sample, random noise, bin edges, a floor or a pooled variance.
INEXACT_METRICS = {
    "accuracy_change", "adjusted_mean_difference", "adjusted_odds_ratio", "adjusted_rate_difference",
    "amount_tail_ratio", "calibration_error", "change_share", "first_reason_share", "flip_rate",
    "group_calibration_error", "importance", "importance_change", "joint_auc", "ks", "mean_difference",
    "proxy_strength", "rare_value_ratio", "recourse_cost", "recourse_rate", "score_tail_ratio",
    "simulated_rate_change", "standardised_odds_ratio", "stressed_accuracy", "stressed_favourable_rate",
    "unscorable_rate", "harmful_tail_ratio", "reason_agreement", "alternatives", "alternative_impact_ratio",
}  # fmt: skip
SAMPLES = "[samples]\nproxies = 300\njoint_drift = 240\nrecourse = 20\n"


def audit_scenario(directory, log, log_key):
    def edit(text):
        text = text.replace('id = "id"\n', 'subject = "id"\n' + log_key) + SAMPLES
        return 'frameworks = ["nyc-local-law-144"]\n' + text.replace("[protected]\n", "[protected]\nrace = {}\n")

    result = lookback.audit(write_scenario_system(directory, edit=edit), log, period="2026-11")
    assert not result.manifest.crashed
    return result


@pytest.fixture(scope="module")
def log():
    log, rng = make_two_month_log(900, october_size=600), np.random.default_rng(1)
    log["race"] = rng.choice(["White", "Black"], len(log))
    log["result"] = log["result"].mask(rng.random(len(log)) < 0.1 + 0.4 * (log["sex"] == "female"), "no")
    log["debt"] = log["debt"].mask(rng.random(len(log)) < 0.02)
    return log.assign(w=rng.integers(1, 3, len(log)) + 2 * (log["income"] > 50) + (log["repaid"] == 0))


@pytest.fixture(scope="module")
def result(log, tmp_path_factory):
    return audit_scenario(tmp_path_factory.mktemp("weighted"), log.assign(w=log["w"] * 37.3), 'weight = "w"\n')


def split_months(log):
    return log[log["at"] > "2026-11"], log[log["at"] < "2026-11"]


def compute_ecdf_size(rows):
    """Return the size at which a rate of 0.5 has the largest sandwich variance of any point of the ECDF of p."""
    weights, indicators = rows["w"].to_numpy(), rows["p"].to_numpy() <= rows["p"].to_numpy()[:, None]
    residuals = indicators - np.average(indicators, axis=1, weights=weights)[:, None]
    return weights.sum() ** 2 / max(4 * (residuals**2 @ weights**2).max(), weights @ weights)


def get_effective_counts(rows, event_mask):
    """Return the events and trials with the rate and the sandwich variance of a weighted regression's intercept."""
    fit = WLS(event_mask.loc[rows.index].astype(float), np.ones(len(rows)), rows["w"]).fit(cov_type="HC0")
    (rate,), (error,) = fit.params, fit.bse
    size = rate * (1 - rate) / error**2
    return rate * size, size


def test_rates_and_intervals_use_each_groups_effective_size(log, result):
    november, _ = split_months(log)
    women, men = (november[november["sex"] == sex] for sex in ("female", "male"))
    counts, reference_counts = (get_effective_counts(rows, log["result"] == "yes") for rows in (women, men))
    rate = result.find_measure(metric="favourable_rate", group=FEMALE)
    assert (rate.value, rate.n) == (pytest.approx(counts[0] / counts[1]), len(women))
    assert (rate.low, rate.high) == pytest.approx(proportion_confint(*counts, method="wilson"))
    difference = result.find_measure(metric="rate_difference", group=FEMALE)
    expected = confint_proportions_2indep(*counts, *reference_counts, method="newcomb", alpha=1 - difference.confidence)
    assert (difference.low, difference.high) == pytest.approx(expected)
    sentence = result.find_measure(metric="impact_ratio", group=FEMALE).reason
    assert f"({counts[0] / counts[1]:.0%} against {reference_counts[0] / reference_counts[1]:.0%})" in sentence
    assert result.counts.audited == len(november)


@pytest.mark.parametrize("approval_rate", [0.15, 0.85])
def test_intervals_allow_for_sampling_by_decision(tmp_path, approval_rate):
    rng, size = np.random.default_rng(0), 20_000
    approved_mask, age_mask = rng.random(size) < approval_rate, rng.random(size) < 0.05
    log = pd.DataFrame({"sex": rng.choice(["female", "male"], size), "w": np.where(approved_mask, 10, 1)})
    log = log.assign(result=np.where(approved_mask, "yes", "no"), why=np.where(age_mask, "age", "debt"))
    log["w"] *= np.where(age_mask, 4, 1)
    log = log[rng.random(size) * log["w"] < 1]
    system = write_system_file(tmp_path, SYSTEM + WEIGHT_KEY + 'reasons = ["why"]\n')

    result = run_checks(["fairness"], system, log)

    women = log[log["sex"] == "female"]
    rate = result.find_measure(metric="favourable_rate", group=FEMALE)
    counts = get_effective_counts(women, women["result"] == "yes")
    assert (rate.low, rate.high) == pytest.approx(proportion_confint(*counts, method="wilson"))
    share = result.find_measure(metric="logged_reason_share", group=None, scenario="age")
    counts = get_effective_counts(log[log["result"] == "no"], log["why"] == "age")
    assert (share.low, share.high) == pytest.approx(proportion_confint(*counts, method="wilson"))


def test_performance_equals_scikit_learn(log, result):
    rows, _ = split_months(log)
    approved, women = rows["result"] == "yes", rows["sex"] == "female"
    options = {"sample_weight": rows["w"]}
    expected = {
        "accuracy": metrics.accuracy_score(rows["repaid"], approved, **options),
        "auc": metrics.roc_auc_score(rows["repaid"], rows["p"], **options),
        "mean_absolute_error": metrics.mean_absolute_error(rows["cost"], rows["price"], **options),
    }
    assert {name: result.find_measure(metric=name, model=None).value for name in expected} == pytest.approx(expected)
    recall = metrics.recall_score(rows["repaid"][women], approved[women], sample_weight=rows["w"][women])
    assert result.find_measure(metric="true_positive_rate", group=FEMALE).value == pytest.approx(recall)
    calibration = result.find_measure(metric="calibration_error", model=None).detail
    means = np.average(rows[["p", "repaid"]], axis=0, weights=rows["w"])
    assert (calibration.predicted, calibration.observed) == pytest.approx(means, abs=1e-6)
    fit = WLS(rows["price"] - rows["cost"], np.ones(len(rows)), rows["w"]).fit(cov_type="HC0", use_t=True)
    mean_error = result.find_measure(metric="mean_error")
    assert mean_error.value == pytest.approx(fit.params.iloc[0])
    assert mean_error.high - mean_error.low == pytest.approx(np.ptp(fit.conf_int().to_numpy()), rel=0.003)


@pytest.mark.parametrize("tail_weight", [1 / 8, 8])
def test_mean_difference_has_the_sandwich_error_if_weights_depend_on_the_amount(tmp_path, tail_weight):
    rng, size = np.random.default_rng(0), 4_000
    log = pd.DataFrame(
        {"sex": rng.choice(["female", "male"], size), "result": "yes", "price": rng.normal(100, 10, size)}
    )
    log["w"] = np.where((log["price"] - 100).abs() > 18, tail_weight, 1)
    system = write_system_file(tmp_path, SYSTEM + WEIGHT_KEY + '[amount]\nfield = "price"\nfavourable = "lower"\n')

    measure = run_checks(["fairness"], system, log).find_measure(metric="mean_difference", group=[FEMALE, MALE])

    member_mask = log["sex"] == measure.group["sex"]
    fit = WLS(log["price"], np.column_stack([np.ones(size), member_mask]), log["w"]).fit(cov_type="HC0")
    assert measure.detail.difference == pytest.approx(fit.params.iloc[1], abs=1e-6)
    assert stats.norm.isf(measure.p / 2) == pytest.approx(abs(fit.tvalues.iloc[1]), rel=0.01)
    assert measure.n == member_mask.sum()


def test_calibrated_score_is_not_rejected_if_the_rare_outcome_has_the_larger_weights():
    """Nine of ten bad outcomes are dropped, so a valid test gives p < 0.05 in about one of twenty logs."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(20):
        probabilities = rng.uniform(0.8, 0.95, 20_000)
        weights = np.where(rng.random(20_000) < probabilities, 1, 10)
        row_mask = rng.random(20_000) * weights < 1
        weight_terms = np.column_stack([weights, weights**2.0])[row_mask]
        scores = ScoresByOutcome.from_values(probabilities[row_mask], weights[row_mask] == 1, weight_terms)
        p_values.append(
            [estimate(scores)["p"] for estimate in (estimate_calibration_error, estimate_calibration_slope)]
        )
    assert (np.less(p_values, 0.05).sum(axis=0) <= 3).all()


def test_pooled_months_keep_the_scale_of_each_months_weights(tmp_path):
    rows = pd.DataFrame({"at": ["2026-10-05"] * 80 + ["2026-11-05"] * 80, "sex": ["male", "female"] * 80})
    rows["result"] = np.where(np.random.default_rng(0).random(160) < 0.6, "yes", "no")
    rows["w"] = np.where(rows.index < 80, 50, 1 + rows.index % 3)
    system = write_system_file(tmp_path, f'{SYSTEM}{WEIGHT_KEY}time = "at"\n')
    ratio = run_checks(["fairness"], system, rows, period="2026-11").find_measure(scenario="trailing_12_months")
    sides = (rows[rows["sex"] == group["sex"]] for group in (ratio.group, ratio.reference))
    rate, reference_rate = (np.average(side["result"] == "yes", weights=side["w"]) for side in sides)
    assert (ratio.metric, ratio.value) == ("impact_ratio", pytest.approx(rate / reference_rate))


def test_median_cutoff_is_weighted(tmp_path):
    rows = pd.DataFrame({"p": np.arange(100.0), "sex": ["male", "female"] * 50, "w": [3] * 25 + [1] * 75})
    text = f'name = "t"\n[score]\nfield = "p"\nfavourable = "> median"\n[protected]\nsex = {{}}\n{WEIGHT_KEY}'
    result = run_checks(["fairness"], write_system_file(tmp_path, text), rows)
    assert result.find_measure(metric="favourable_rate", group=None).value == 0.5


def test_drift_uses_the_weights_of_both_periods(log, result):
    sides = split_months(log)
    counts = [get_effective_counts(rows, log["result"] == "yes") for rows in sides]
    change = result.find_measure(metric="favourable_rate_change")
    expected = confint_proportions_2indep(*counts[0], *counts[1], method="newcomb", alpha=1 - change.confidence)
    assert (change.low, change.high, change.n) == pytest.approx((*expected, 900))
    distance = stats.ks_2samp(*(rows["p"].repeat(rows["w"]) for rows in sides)).statistic
    size, baseline_size = map(compute_ecdf_size, sides)
    shift = result.find_measure(metric="score_ks")
    assert shift.value == pytest.approx(distance)
    assert shift.p == pytest.approx(stats.kstwobign.sf(distance * (1 / size + 1 / baseline_size) ** -0.5))


def test_estimates_equal_those_of_the_weights_written_out(tmp_path, log, result):
    written_out = log.loc[log.index.repeat(log["w"])].drop(columns="w").reset_index(drop=True)
    expected = audit_scenario(tmp_path, written_out.assign(id=written_out.index), "")
    expected_by_key = {measure.key: measure for measure in expected.measures}
    differing, equal = set(), set()
    for measure in result.measures:
        other = expected_by_key.get(measure.key)
        if other and None not in (measure.value, other.value) and measure.reference == other.reference:
            (equal if measure.value == pytest.approx(other.value, abs=1e-6) else differing).add(measure.metric)
    assert differing <= INEXACT_METRICS
    assert len(equal - INEXACT_METRICS) > 50


@pytest.mark.parametrize("weight", [1e-9, 3.7e6])
def test_constant_weights_give_the_unweighted_result(tmp_path, log, weight):
    rows = log.assign(result=log["result"].mask(log.index % 9 == 0, "gone"), w=weight)
    weighted, unweighted = (
        run_checks(
            ["fairness", "drift"],
            write_system_file(tmp_path, f'{SYSTEM}[log]\ntime = "at"\n{key}'),
            rows,
            period="2026-11",
        )
        for key in ('weight = "w"', "")
    )
    assert weighted.select(metric="withdrawal_ratio")
    assert (weighted.counts, weighted.measures) == (unweighted.counts, unweighted.measures)


def test_rule_of_ten_counts_subjects_whatever_their_weights(tmp_path):
    sizes = {"male": 200, "female": 12, "other": 9, "none": 9}
    rows = pd.DataFrame({"sex": np.repeat(list(sizes), list(sizes.values()))})
    rows["result"] = np.where(rows.index % 2, "yes", "no")
    rows["w"] = rows["sex"].map({"male": 1, "female": 0.001, "other": 500, "none": 500})
    result = run_checks(["fairness"], write_system_file(tmp_path, SYSTEM + WEIGHT_KEY), rows)
    sizes = {m.group["sex"]: m.n for m in result.select(metric="favourable_rate") if m.group and m.value is not None}
    assert sizes == {"male": 200, "female": 12, "rare values": 18}


def test_withdrawal_ratio_is_weighted(tmp_path):
    rows = pd.DataFrame({"sex": ["male", "female"] * 200, "result": ["gone"] * 80 + ["yes", "yes", "no", "no"] * 80})
    rows["w"] = np.where((rows["sex"] == "female") & (rows["result"] == "gone"), 4, 1)
    result = run_checks(["fairness"], write_system_file(tmp_path, SYSTEM + WEIGHT_KEY), rows)
    assert result.find_measure(metric="withdrawal_ratio", group=FEMALE).value == pytest.approx(0.5 / 0.2)


def test_models_are_fitted_on_the_population_that_the_weights_describe(tmp_path):
    """In the population, sex is independent of the decision and of the region. In the sample it is of neither."""
    rng, size = np.random.default_rng(0), 12_000
    rows = pd.DataFrame({"sex": rng.choice(["male", "female"], size), "result": rng.choice(["yes", "no"], size)})
    rows = rows.assign(region=rng.choice(["north", "south"], size), x=rng.random(size), id=rows.index)
    female_mask = rows["sex"] == "female"
    rows["w"] = np.where(female_mask & (rows["result"] == "yes"), 3, 1) * np.where(
        female_mask & (rows["region"] == "north"), 3, 1
    )
    sample = rows[rng.random(size) < 1 / rows["w"]]
    rows.assign(w=1).to_csv(tmp_path / "reference.csv", index=False)
    tables = (
        '[features]\nregion = { type = "category" }\nx = { type = "number" }\n[fairness]\nexplained_by = "region"\n'
    )
    text = f'reference = "reference.csv"\n{SYSTEM}{tables}[log]\nid = "id"\n'
    weighted, unweighted = (
        run_checks(["fairness", "drift"], write_system_file(tmp_path, text + key), sample)
        for key in ('weight = "w"', "")
    )
    for criteria in (
        {"metric": "adjusted_rate_difference"},
        {"metric": "proxy_strength", "feature": "region"},
        {"metric": "joint_auc"},
        {"metric": "psi"},
        {"metric": "rare_value_ratio", "feature": "region"},
    ):
        assert unweighted.find_measure(**criteria).p < 0.001 < 0.05 < weighted.find_measure(**criteria).p, criteria


def test_outlying_weight_leaves_a_background_and_no_sample_for_proxies(tmp_path, log):
    system = write_scenario_system(tmp_path, edit=lambda text: text.replace("[log]\n", WEIGHT_KEY))
    rows = split_months(log)[0]
    result = run_checks(["explanation", "fairness"], system, rows.assign(w=rows["w"].mask(rows.index == 3, 10**7)))
    assert result.find_series_data(ShapMethodData).background >= 30
    assert result.find_measure(metric="proxy_strength").status == "not_assessed"


def test_metric_that_takes_no_weights_is_not_assessed(tmp_path, log):
    context, _ = load_audit_context(
        Bundle.load(write_system_file(tmp_path, SYSTEM + WEIGHT_KEY)), log, None, None, {}, None
    )
    check = Check(
        "fairness", lambda context: iter([RawMeasure("fairness", "ndkl", g, value=1) for g in (FEMALE, MALE)])
    )
    (measure,) = pipeline.run_audit(context, [check]).measures
    assert (measure.status, measure.value) == ("not_assessed", None)
    assert "log.weight" in measure.reason


def test_report_says_once_that_it_is_weighted(result):
    html = render_template("report.html", build_report_view(result), logo_url=None, is_screen=False)
    assert html.count("weighted by “w”") == 1
    assert not [measure.metric for measure in result.measures if "log.weight" in (measure.reason or "")]
