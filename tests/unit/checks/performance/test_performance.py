"""The performance check, from a system file and records to verdicts."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import mean_absolute_error, roc_auc_score, root_mean_squared_error

import lookback
from tests.support.common import copy_example, run_checks, write_system_file

SYSTEM = """
name = "loans"
log = { time = "at" }
decision = { field = "result", favourable = ["yes"] }
score = { field = "p", favourable = "> 0.5" }
outcome = { field = "repaid", favourable = [1], unfavourable = [0], delay = "0" }
[features]
income = { type = "number" }
age = { type = "integer" }
channel = { type = "category" }
"""
DELAYED_SYSTEM = SYSTEM.replace('"0"', '"60d"')


def make_log(size, seed=0, factor=1, **changes):
    rng = np.random.default_rng(seed)
    income = rng.normal(size=size)
    log_odds = 0.6 + 1.3 * income
    return pd.DataFrame(
        {
            "at": "2026-11-05",
            "income": income,
            "age": rng.integers(18, 80, size),
            "channel": rng.choice(["web", "branch", "broker"], size, p=[0.6, 0.32, 0.08]),
            "p": special.expit(factor * log_odds),
            "result": np.where(log_odds > 0, "yes", "no"),
            "repaid": (rng.random(size) < special.expit(log_odds)).astype(float),
        }
    ).assign(**changes)


def compute_accuracy(log):
    return ((log["result"] == "yes") == log["repaid"]).mean()


@pytest.fixture
def run_performance(tmp_path):
    return lambda log, system=SYSTEM, **options: run_checks(
        ["performance"], write_system_file(tmp_path, system), log, **options
    )


def get_statuses(result, *metrics):
    return [result.find_measure(metric=metric).status for metric in metrics]


def test_german_credit_matches_published_counts(tmp_path):
    result = run_checks(["performance"], *copy_example("german", tmp_path))
    correct_counts = {m.model: m.count for m in result.select(metric="accuracy")}
    assert correct_counts == {None: 227, "forest": 227, "logistic": 233, "tree": 209}
    assert result.find_measure(metric="baseline_accuracy").value == 0.7
    labels, scores = (
        pd.read_csv(tmp_path / "decisions.csv")["risk"] == "good",
        pd.read_csv(tmp_path / "sklearn_scores.csv"),
    )
    for model, column in ((None, "rf_p"), ("logistic", "lr_p"), ("tree", "dt_p")):
        assert result.find_measure(metric="auc", model=model).value == pytest.approx(
            roc_auc_score(labels, scores[column])
        )


def test_insurance_score_predicts_unfavourable_outcome(tmp_path):
    result = run_checks(["performance"], *copy_example("insurance", tmp_path))
    for model in (None, "logistic"):
        accuracy = result.find_measure(metric="accuracy", model=model)
        assert (accuracy.count, accuracy.n) == (241, 268)
        assert result.find_measure(metric="auc", model=model).value == pytest.approx(0.94253, abs=5e-6)
    expected = 1 - pd.read_csv(tmp_path / "decisions.csv")["p_high"].mean()
    assert result.find_measure(metric="calibration_error").detail.predicted == pytest.approx(expected, abs=1e-6)


def test_compas_deciles_have_auc_but_no_calibration(tmp_path):
    system, log = copy_example("compas", tmp_path)
    result, defendants = run_checks(["performance"], system, log), pd.read_csv(log)
    # ProPublica's table for all defendants: 2,681 and 2,035 of 7,214 were classified correctly.
    assert result.find_measure(metric="accuracy").count == 2681 + 2035
    assert result.find_measure(metric="auc").value == pytest.approx(
        roc_auc_score(defendants["two_year_recid"], defendants["decile_score"])
    )
    assert get_statuses(result, "calibration_error") == ["not_assessed"]
    assert result.find_measure(metric="estimated_accuracy") is None


def test_compas_2014_cohort_excludes_censored_days(tmp_path):
    system, log = copy_example("compas", tmp_path)
    result, defendants = run_checks(["fairness", "performance"], system, log, period="2014"), pd.read_csv(log)
    # ProPublica's records end on 1 April 2016, so two years had passed for those screened by 1 April 2014.
    defendants = defendants[defendants["compas_screening_date"].between("2014-01-01", "2014-04-01")]
    defendants = defendants[defendants.groupby("race")["race"].transform("size") >= 10]  # the others are suppressed
    accuracy = result.find_measure(metric="accuracy")
    assert accuracy.cohort == "1 January 2014 to 1 April 2014"
    assert accuracy.value == pytest.approx(((defendants["decile_score"] > 4) == defendants["two_year_recid"]).mean())
    reoffended = defendants[(defendants["race"] == "Caucasian") & (defendants["two_year_recid"] == 1)]
    false_positives = result.find_measure(metric="false_positive_rate", group={"race": "Caucasian"})
    assert (false_positives.count, false_positives.n) == ((reoffended["decile_score"] <= 4).sum(), len(reoffended))
    assert "from 2 April 2014 on" in result.find_measure(metric="bad_outcomes_only_rate", status="not_assessed").reason


def test_full_compas_log_reports_censoring_bias(tmp_path):
    system, log = copy_example("compas", tmp_path)
    result = run_checks(["performance"], system, log)
    censored_count = (pd.read_csv(log)["compas_screening_date"] > "2014-04-01").sum()
    assert result.find_measure(metric="bad_outcomes_only_rate", status="fail").count == censored_count
    assert "biased: from 2 April 2014 on" in result.findings[0].sentence


def make_year_log(size, seed=0):
    return make_log(size, seed, at=pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(size) * 365 // size, "D"))


@pytest.mark.parametrize("censored_from", ["2026-07-01", "2026-12-01"])
@pytest.mark.parametrize("includes_pending", [True, False])
def test_censored_months_are_excluded(run_performance, censored_from, includes_pending):
    log = make_year_log(20_000)
    pending_mask = (log["at"] >= censored_from) & (log["repaid"] == 1)
    result = run_performance(
        log.assign(repaid=log["repaid"].mask(pending_mask)) if includes_pending else log[~pending_mask]
    )
    assert result.find_measure(metric="accuracy").value == pytest.approx(
        compute_accuracy(log[log["at"] < censored_from])
    )
    assert get_statuses(result, "calibration_error", "bad_outcomes_only_rate") == ["pass", "not_assessed"]
    assert not result.findings


@pytest.mark.parametrize("bad_rate", [0.3, 0.85, 0.88])
def test_chance_streak_of_bad_outcomes_is_not_censoring(run_performance, bad_rate):
    log = make_year_log(600).assign(repaid=(np.random.default_rng(0).random(600) > bad_rate) * 1)
    streak_length = round(np.log(0.01) / np.log(bad_rate))  # its probability is 1%
    log.loc[600 - streak_length :, "repaid"] = 0
    assert run_performance(log).find_measure(metric="bad_outcomes_only_rate") is None


def test_worsening_outcomes_are_not_censoring(run_performance):
    log = make_year_log(10_000)
    log.loc[(log["at"] >= "2026-10-01") & (log.index % 3 > 0), "repaid"] = 0
    result = run_performance(log)
    assert (result.find_measure(metric="accuracy").n, *get_statuses(result, "calibration_error")) == (10_000, "fail")


def test_output_is_independent_of_outcomes_of_small_decision_class(run_performance):
    log = make_log(500, result="yes")
    log.loc[:3, "result"] = "no"
    repaid, defaulted = (
        run_performance(log.assign(repaid=log["repaid"].mask(log.index < 4, value))) for value in (1, 0)
    )
    assert (repaid.measures, repaid.series) == (defaulted.measures, defaulted.series)
    assert repaid.find_measure(metric="side_accuracy").n == 496


def test_totals_exclude_isolated_small_group(run_performance):
    log = make_log(1000, sex=["x"] * 3 + ["f"] * 497 + ["m"] * 500)
    result = run_performance(log, SYSTEM + "[protected]\nsex = {}")
    assert {
        result.find_measure(metric=name).n for name in ("accuracy", "baseline_accuracy", "auc", "calibration_error")
    } == {997}
    assert sum(side.n for side in result.select(metric="side_accuracy")) == 997
    assert result.find_measure(metric="accuracy").value == pytest.approx(compute_accuracy(log[3:]))


def test_calibration_bins_do_not_end_near_cutoff(run_performance):
    log = make_log(1000).sort_values("p")
    cutoff = log["p"].iloc[302:304].mean()
    result = run_performance(
        log.assign(result=np.where(log["p"] > cutoff, "yes", "no")), SYSTEM.replace("> 0.5", f"> {cutoff}")
    )
    assert result.find_measure(metric="side_accuracy", scenario="unfavourable").n == 303
    assert np.cumsum(result.series[0].data.n).tolist() == [100, 200, *range(400, 1001, 100)]


def test_near_duplicate_slice_is_omitted(run_performance):
    log = make_log(6000, agent=lambda frame: (frame["channel"] == "broker") & (frame.index > 100))
    log.loc[log["channel"] == "broker", "repaid"] = np.where(log["result"] == "yes", 0, 1)[log["channel"] == "broker"]
    result = run_performance(log, SYSTEM + 'agent = { type = "category" }')
    assert len([m for m in result.select(metric="slice_accuracy") if m.value < 0.1]) == 1


def test_model_calibration_is_evaluated_without_logged_score(tmp_path):
    def remove_score(text):
        return re.sub(r"\[score\][^\[]*", "", text).replace('"lr.onnx"', '"lr.onnx"\nfavourable = "<= 0.5"')

    with_score = run_checks(["performance"], *copy_example("insurance", tmp_path / "with_score"))
    without_score = run_checks(["performance"], *copy_example("insurance", tmp_path / "without_score", remove_score))
    (measure,) = without_score.select(metric="calibration_error")
    assert (measure.model, measure.limit) == ("logistic", 0.05)
    assert measure.value == pytest.approx(
        with_score.find_measure(metric="calibration_error", model=None).value, abs=1e-5
    )


def test_calibrated_scores_pass_despite_hard_slice(run_performance):
    result = run_performance(make_log(20_000))
    assert get_statuses(result, "calibration_error", "calibration_slope") == ["pass", "pass"]
    assert sum(1 - m.confidence for m in result.measures if m.status) <= 0.005 + 1e-9
    hard_slice = result.find_measure(metric="slice_accuracy", feature="income")
    assert hard_slice.value < hard_slice.detail.elsewhere - 0.1
    assert hard_slice.status == "pass"


@pytest.mark.parametrize("factor", [1.5, 0.6])
def test_overconfident_or_underconfident_scores_fail(run_performance, factor):
    result = run_performance(make_log(3000, factor=factor))
    slope = result.find_measure(metric="calibration_slope")
    assert slope.low < 1 / factor < slope.high
    assert slope.status == "fail"
    assert len(result.findings) == 1


def test_weak_slice_is_measured_on_held_out_rows(run_performance):
    log = make_log(10_000)
    broker_mask = log["channel"] == "broker"
    log.loc[broker_mask, "repaid"] = np.random.default_rng(1).integers(2, size=broker_mask.sum())
    (weak_slice,) = run_performance(log).select(metric="slice_accuracy", status="fail")
    assert weak_slice.scenario == "channel is broker"
    assert weak_slice.low < 0.5 < weak_slice.high
    assert weak_slice.n == pytest.approx(broker_mask.sum() / 2, rel=0.15)


def test_slice_search_splits_by_subject(run_performance):
    log = make_log(400, customer=range(400))
    result = run_performance(pd.concat([log] * 7), SYSTEM.replace('time = "at"', 'time = "at", subject = "customer"'))
    (search,) = (series.data for series in result.series if series.name == "slices")
    assert (search.searched % 7, search.searched + search.held_out) == (0, 2800)
    assert search.searched == pytest.approx(1400, rel=0.2)


def test_noise_slices_are_rarely_confirmed(run_performance):
    noise = {f"n{i}": np.random.default_rng(i).normal(size=1000) for i in range(30)}
    system = SYSTEM.split("[features]")[0] + "[features]\n" + "\n".join(f'{name}.type = "number"' for name in noise)
    confirmed = [
        run_performance(make_log(1000, 100 + seed, **noise), system).select(metric="slice_accuracy")
        for seed in range(10)
    ]
    assert sum(map(len, confirmed)) <= 2


def test_accuracy_is_not_assessed_with_outcomes_of_one_class(run_performance):
    log = make_log(20_000)
    approved_mask = log["result"] == "yes"
    result = run_performance(log.assign(repaid=log["repaid"].where(approved_mask)))
    assert get_statuses(result, "accuracy", "auc", "calibration_error") == [
        "not_assessed",
        "not_assessed",
        "pass",
    ]
    calibration = result.find_measure(metric="calibration_error")
    assert (calibration.n, calibration.usable) == (approved_mask.sum(), 1)
    assert result.find_measure(metric="accuracy").value is None
    (side,) = result.select(metric="side_accuracy")
    assert side.value == pytest.approx(log["repaid"][approved_mask].mean())
    assert result.find_measure(metric="estimated_accuracy").value == pytest.approx(compute_accuracy(log), abs=0.01)


def test_outcome_selection_bias_causes_no_failure(run_performance):
    log = make_log(5000)
    result = run_performance(log.assign(repaid=log["repaid"].where((log["repaid"] == 0) | (log.index % 2 == 0))))
    assert get_statuses(result, "accuracy", "calibration_error") == ["not_assessed", "not_assessed"]
    assert "outcome.delay" in result.find_measure(metric="calibration_error").reason
    assert not result.findings


def test_half_labelled_log_can_fail_but_not_pass(run_performance):
    for factor, status in ((1, "inconclusive"), (2, "fail")):
        log = make_log(20_000, factor=factor, repaid=lambda frame: frame["repaid"].where(frame.index % 2 == 0))
        assert get_statuses(run_performance(log), "calibration_error") == [status]


@pytest.mark.parametrize(("factor", "scores"), [(1, "checked"), (2, "corrected")])
def test_delayed_outcomes_use_earlier_cohort_and_correct_estimate(run_performance, factor, scores):
    september, november = make_log(8000, 1, factor, at="2026-09-05"), make_log(8000, 2, factor)
    result = run_performance(pd.concat([september, november.assign(repaid=np.nan)]), DELAYED_SYSTEM, period="2026-11")
    accuracy, estimate = result.find_measure(metric="accuracy"), result.find_measure(metric="estimated_accuracy")
    assert (accuracy.cohort, accuracy.value) == ("September 2026", pytest.approx(compute_accuracy(september)))
    assert (estimate.detail.scores, estimate.status) == (scores, None)
    assert estimate.low < compute_accuracy(november) < estimate.high


def test_corrected_estimate_matches_isotonic_regression_on_rows(run_performance):
    september, november = (
        make_log(8000, seed, 2, at=day, p=lambda frame: frame["p"].round(2))
        for seed, day in ((1, "2026-09-05"), (2, "2026-11-05"))
    )
    result = run_performance(pd.concat([september, november.assign(repaid=np.nan)]), DELAYED_SYSTEM, period="2026-11")
    corrected = IsotonicRegression(out_of_bounds="clip").fit(september["p"], september["repaid"]).predict(november["p"])
    expected = np.where(november["result"] == "yes", corrected, 1 - corrected).mean()
    assert result.find_measure(metric="estimated_accuracy").value == pytest.approx(expected)


@pytest.mark.parametrize(("delay", "month"), [("30d", "October"), ("721h", "September"), ("61d", "September")])
def test_cohort_is_latest_fully_mature_month(run_performance, delay, month):
    result = run_performance(make_year_log(1200), SYSTEM.replace('"0"', f'"{delay}"'), period="2026-11")
    assert result.find_measure(metric="accuracy").cohort == f"{month} 2026"


@pytest.mark.parametrize(
    ("log", "system", "period"),
    [
        (make_log(500), DELAYED_SYSTEM, "2026-11"),
        (make_log(500), SYSTEM, "2026-12"),
        (make_log(9), SYSTEM, "2026-11"),
        (make_log(500), re.sub("outcome = .*", "", SYSTEM), "2026-11"),
    ],
    ids=["immature cohort", "no decisions", "nine subjects", "no outcomes"],
)
def test_missing_outcomes_are_not_assessed(run_performance, log, system, period):
    result = run_performance(log, system, period=period)
    assert get_statuses(result, "accuracy", "auc", "calibration_error") == ["not_assessed"] * 3
    assert {m.metric for m in result.measures if m.value is not None} <= {"estimated_accuracy"}


@pytest.mark.parametrize(
    "score", [lambda frame: special.logit(frame["p"]), lambda frame: frame["p"] * 100, lambda frame: frame["p"].round()]
)
def test_margins_points_and_flags_are_not_probabilities(run_performance, score):
    assert get_statuses(run_performance(make_log(500, p=score)), "calibration_error") == ["not_assessed"]


def test_score_direction_is_inferred_from_decisions(run_performance):
    log = make_log(500)
    result = run_performance(log.assign(p=1 - log["p"]), SYSTEM.replace(', favourable = "> 0.5"', ""))
    assert result.find_measure(metric="auc").value == pytest.approx(roc_auc_score(log["repaid"], log["p"]))


def test_amount_auc_is_used_without_score(run_performance):
    log = make_log(500, apr=lambda frame: 20 - 15 * frame["p"])
    system = re.sub("decision = .*\nscore = .*", 'amount = { field = "apr", favourable = "lower" }', SYSTEM)
    assert run_performance(log, system).find_measure(metric="auc").value == pytest.approx(
        roc_auc_score(log["repaid"], -log["apr"])
    )


def test_constant_outcome_leaves_auc_undefined(run_performance):
    result = run_performance(make_log(500, repaid=1))
    assert result.find_measure(metric="auc").value is None
    assert result.find_measure(metric="baseline_accuracy").value == 1


def test_policy_sets_minimum_accuracy_and_auc(run_performance):
    result = run_performance(make_log(3000), SYSTEM + "[policy]\naccuracy = 0.9\nauc = 0.6")
    assert get_statuses(result, "accuracy", "auc") == ["fail", "pass"]


def test_result_is_independent_of_record_order(run_performance):
    first, second = run_performance(make_log(3000)), run_performance(make_log(3000)[::-1])
    assert first.select(metric="slice_accuracy")
    assert (first.measures, first.series) == (second.measures, second.series)


@pytest.mark.parametrize(
    ("mark_labelled", "expected"),
    [
        (lambda log: log.index >= 0, "%. Making every decision favourable would have given"),
        (lambda log: log["result"] == "yes", "of favourable decisions were right"),
        (lambda log: log["repaid"] == 0, "is not known from these records"),
        (lambda log: log.index < 0, "An estimate, not a measurement"),
    ],
    ids=["all", "approved", "defaults", "none"],
)
@pytest.mark.usefixtures("blank_pdf_renderer")
def test_report_section_depends_on_known_outcomes(tmp_path, mark_labelled, expected):
    log = make_log(2000)
    log["repaid"] = log["repaid"].where(mark_labelled(log))
    lookback.audit(write_system_file(tmp_path, SYSTEM), log, out=tmp_path / "out")
    assert expected in " ".join((tmp_path / "out" / "report.html").read_text().split())


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_regression_errors_match_scikit_learn_and_scipy(tmp_path):
    log = make_log(
        500,
        quoted=lambda frame: frame["age"] * 10 + 5,
        cost=lambda frame: (frame["age"] * 10 + 20 * frame["income"]).mask(frame.index < 20),
    )
    system = (
        'name = "claims"\namount = { field = "quoted", favourable = "lower", actual = "cost" }\npolicy.mean_error = 1'
    )
    result, labelled = lookback.audit(write_system_file(tmp_path, system), log, out=tmp_path / "out"), log.dropna()
    absolute_error, bias = result.select(check="performance")
    assert absolute_error.value == pytest.approx(mean_absolute_error(labelled["cost"], labelled["quoted"]))
    assert absolute_error.detail.root_mean_square == pytest.approx(
        root_mean_squared_error(labelled["cost"], labelled["quoted"])
    )
    assert absolute_error.detail.baseline == pytest.approx((labelled["cost"] - labelled["cost"].median()).abs().mean())
    interval = stats.ttest_1samp(labelled["quoted"] - labelled["cost"], 0).confidence_interval()
    assert (bias.low, bias.high) == pytest.approx(interval)
    assert (bias.n, bias.status) == (480, "fail")
    assert bias.low < 5 < bias.high
    assert "away from the true ones" in (tmp_path / "out" / "report.html").read_text()
