"""Figures on estimated groups, against those that the true groups give."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from lookback.results import filter_measures, find_measure
from lookback.settings import Settings, install_settings
from tests.support.common import get_public_data
from tests.support.estimated_groups import (
    BISG_TABLE,
    BLACK,
    PLANTED_CASES,
    SUPPLIED_TABLE,
    WHITE,
    draw_applicants,
    draw_flags,
    draw_supplied,
    estimate_planted_ratios,
    estimate_probabilities,
)
from tests.support.fairness import GROUP_A, OUTCOME_TABLE, make_group_log, run_fairness_checks
from tests.support.reports import render_section

AMOUNT_TABLE = '[amount]\nfield = "price"\nfavourable = "lower"\n'
SCORE_TABLE = '[score]\nfield = "score"\nfavourable = "> 0.5"\n'
INCOME_TABLES = '[features]\nincome = { type = "number" }\n[fairness]\nexplained_by = ["income"]\n'


def find_main(result, metric, group=BLACK, **criteria):
    return find_measure(result.measures, metric=metric, group=group, **{"method": None, "target": None} | criteria)


def draw_log(size, seed=0):
    rng = np.random.default_rng(seed)
    log = draw_applicants(rng, size)
    return rng, log, (log["true_race"] == "black").to_numpy()


def compute_true_gap(log, column, row_mask=slice(None)):
    means = log[row_mask].groupby("true_race")[column].mean()
    return means["black"] - means["white"]


@pytest.mark.parametrize("case", PLANTED_CASES)
def test_planted_ratio_in_voters_is_recovered(tmp_path, case):
    get_public_data("voters")
    true_ratio = PLANTED_CASES[case][0]

    ratios = estimate_planted_ratios(tmp_path, np.random.default_rng(0), case, 200)

    assert ratios["value"].mean() == pytest.approx(true_ratio, abs=0.04)
    assert ((ratios["low"] <= true_ratio) & (true_ratio <= ratios["high"])).mean() >= 0.93


class TestGapByRace:
    @pytest.fixture(scope="class")
    @classmethod
    def audit(cls, tmp_path_factory):
        rng, log, black_mask = draw_log(20_000)
        log["ok"], log["sex"] = draw_flags(rng, np.where(black_mask, 0.42, 0.7)), rng.choice(["f", "m"], len(log))
        system = 'name = "test"\nframeworks = ["nyc-local-law-144"]\n[decision]\nfield = "ok"\nfavourable = [1]\n'
        return log, run_fairness_checks(tmp_path_factory.mktemp("audit"), log, BISG_TABLE + "sex = {}\n", system)

    def test_corrected_ratio_fails(self, audit):
        ratio = find_main(audit[1], "impact_ratio")

        assert (ratio.value, ratio.reference, ratio.status) == (pytest.approx(0.6, abs=0.03), WHITE, "fail")

    def test_weighted_ratio_is_the_cfpbs_and_has_no_status(self, audit):
        log, result = audit
        probabilities = estimate_probabilities(log)[0]
        rates = log["ok"] @ probabilities / probabilities.sum()

        ratio = find_main(result, "impact_ratio", method="weighted")

        assert (ratio.value, ratio.status) == (pytest.approx(rates["black"] / rates["white"], abs=1e-4), None)
        assert ratio.n == round(probabilities["black"].sum())

    def test_intersection_with_a_recorded_attribute(self, audit):
        assert find_main(audit[1], "favourable_rate", BLACK | {"sex": "f"}).value == pytest.approx(0.42, abs=0.03)

    def test_poorly_estimated_groups_and_local_law_144_are_not_assessed(self, audit):
        measures = [find_main(audit[1], "impact_ratio", {"race": name}) for name in ("aian", "multiple")]
        measures += filter_measures(audit[1].measures, check="local_law_144")

        assert [(m.status, "estimated" in m.reason) for m in measures] == [("not_assessed", True)] * 3

    def test_every_sentence_says_estimated(self, audit):
        result = audit[1]
        reasons = [m.reason for m in result.measures if "race" in (m.group or {}) and m.status and m.value is not None]
        (finding,) = result.findings

        assert reasons
        assert all("estimated to be" in reason for reason in reasons)
        assert finding.id == "fairness:race"
        assert finding.sentence.startswith("People estimated to be Black got a favourable decision")

    def test_report_gives_the_matches_the_assumption_and_the_weighted_figure(self, audit):
        text = render_section(audit[1], "fairness")

        for expected in ("100.0% of surnames", "false wherever a person or a program", "Weighted (CFPB)"):
            assert expected in text


def test_gap_by_area_is_not_doubled(tmp_path):
    rng, log, _ = draw_log(20_000)
    log["ok"] = draw_flags(rng, 0.85 - 0.6 * log["black_share"])

    difference = find_main(run_fairness_checks(tmp_path, log, BISG_TABLE), "rate_difference")

    assert difference.value == pytest.approx(compute_true_gap(log, "ok"), abs=0.02)


@pytest.mark.parametrize(("extra_error_rate", "expected_status"), [(0, "pass"), (0.25, "fail")])
def test_error_rates_allow_for_unequal_outcomes(tmp_path, extra_error_rate, expected_status):
    rng, log, black_mask = draw_log(20_000)
    log["y"] = draw_flags(rng, np.where(black_mask, 0.4, 0.8))
    log["ok"] = draw_flags(rng, np.where(log["y"], 0.8 - extra_error_rate * black_mask, 0.3))

    rate = find_main(run_fairness_checks(tmp_path, log, BISG_TABLE + OUTCOME_TABLE), "false_negative_rate")

    assert (rate.gap.value, rate.status) == (pytest.approx(extra_error_rate, abs=0.04), expected_status)
    assert rate.n == pytest.approx((log["y"] & black_mask).sum(), rel=0.08)


def test_amounts_of_the_approved_only(tmp_path):
    rng, log, black_mask = draw_log(20_000)
    log["ok"] = draw_flags(rng, np.where(black_mask, 0.4, 0.8))
    log["price"] = np.where(log["ok"], rng.normal(5000 + 400 * black_mask, 500), np.nan)

    result = run_fairness_checks(tmp_path, log, BISG_TABLE + AMOUNT_TABLE)

    difference = find_main(result, "mean_difference")
    assert (difference.detail.difference, difference.status) == (pytest.approx(400, abs=40), "fail")
    assert difference.value == pytest.approx(0.8, abs=0.08)
    assert find_main(result, "harmful_tail_ratio").status == "fail"
    weighted_difference = find_main(result, "mean_difference", method="weighted").detail.difference
    assert f"+{weighted_difference:.0f}<" in render_section(result, "fairness").partition("as examiners weight")[2]
    assert find_main(result, "amount_rank_gap", None).status == "not_assessed"


def test_overrides_against_one_group(tmp_path):
    rng, log, black_mask = draw_log(20_000)
    log["score"] = rng.random(len(log))
    log["ok"] = (log["score"] > 0.5) * draw_flags(rng, np.where(black_mask, 0.7, 0.9))

    ratio = find_main(run_fairness_checks(tmp_path, log, BISG_TABLE + SCORE_TABLE), "adverse_override_ratio")

    assert (ratio.value, ratio.status) == (pytest.approx(3, abs=0.5), "fail")


def test_reference_for_overrides_is_the_group_with_fewest_against_it(tmp_path):
    log = make_group_log({1.0: (700, 1000), 0.0: (900, 1000)}, ("p_a",))
    log = log.assign(p_b=1 - log["p_a"], score=0.8)

    result = run_fairness_checks(tmp_path, log, SUPPLIED_TABLE + SCORE_TABLE)

    (ratio,) = result.select(metric="adverse_override_ratio")
    assert (ratio.group, ratio.value, ratio.status) == (GROUP_A, pytest.approx(3), "fail")


@pytest.mark.parametrize("penalty", [0, 0.15])
def test_adjusted_gap_removes_only_what_the_factor_explains(tmp_path, penalty):
    rng, log, black_mask = draw_log(12_000)
    log["income"] = rng.normal(-1.0 * black_mask)
    log["ok"] = draw_flags(rng, 0.2 + 0.75 * special.expit(4 * log["income"]) - penalty * black_mask)

    result = run_fairness_checks(tmp_path, log, BISG_TABLE + INCOME_TABLES)

    assert compute_true_gap(log, "ok") < -0.2 - penalty
    assert find_main(result, "adjusted_rate_difference").value == pytest.approx(-penalty, abs=0.035)
    assert (find_main(result, "standardised_odds_ratio").status == "fail") == bool(penalty)


@pytest.mark.parametrize(("rate", "expected_status"), [(0.7, "pass"), (0.5, "inconclusive"), (0.2, "fail")])
def test_supplied_probabilities_need_both_estimators_for_a_verdict(tmp_path, rate, expected_status):
    rng = np.random.default_rng(0)
    log = draw_supplied(rng, 20_000)
    log["ok"] = draw_flags(rng, np.where(log["is_a"], rate, 0.7))

    result = run_fairness_checks(tmp_path, log, SUPPLIED_TABLE.replace("} }", '}, reference = "b" }'))

    ratio, weighted = (find_main(result, "impact_ratio", GROUP_A, method=method) for method in (None, "weighted"))
    slope, intercept = np.polyfit(log["p_a"], log["ok"], 1)
    assert (ratio.value, ratio.status) == (pytest.approx(1 + slope / intercept, abs=1e-3), expected_status)
    assert ratio.low <= weighted.low < weighted.high <= ratio.high
    assert ("weighted estimate is within the limit" in ratio.reason) == (expected_status == "inconclusive")


@pytest.mark.parametrize("probability", [0.4, np.nan])
def test_uninformative_probabilities_are_not_assessed(tmp_path, probability):
    log = pd.DataFrame({"p_a": probability, "p_b": 1 - probability, "ok": np.arange(5000) % 2})
    log.loc[:1, ["p_a", "p_b"]] = 0.4, 0.6

    result = run_fairness_checks(tmp_path, log, SUPPLIED_TABLE)

    statuses = {m.status for m in filter_measures(result.measures, metric="impact_ratio")}
    assert statuses
    assert statuses <= {"not_assessed", "inconclusive"}


def test_repeated_decisions_on_a_subject_add_no_precision(tmp_path):
    rng, log, _ = draw_log(3000)
    log["ok"], log["who"] = rng.integers(2, size=len(log)), range(len(log))
    tables = BISG_TABLE + '[log]\nsubject = "who"\n'

    once, repeated = (
        find_main(run_fairness_checks(tmp_path, pd.concat([log] * count), tables), "impact_ratio") for count in (1, 5)
    )

    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high), abs=0.003)


def test_sampling_weights_undo_oversampled_refusals(tmp_path):
    rng, log, black_mask = draw_log(40_000)
    log["ok"] = draw_flags(rng, np.where(black_mask, 0.6, 0.9))
    sample = log[(log["ok"] == 0) | (rng.random(len(log)) < 0.25)].assign(w=lambda rows: 1 + 3 * rows["ok"])

    result = run_fairness_checks(tmp_path, sample, BISG_TABLE + '[log]\nweight = "w"\n')

    assert find_main(result, "impact_ratio").value == pytest.approx(0.6 / 0.9, abs=0.03)


@pytest.mark.usefixtures("single_split")
def test_result_is_independent_of_shards_and_record_order(tmp_path, monkeypatch):
    rng, log, black_mask = draw_log(2500)
    size = len(log)
    log = log.assign(sex=rng.choice(["f", "m"], size), who=rng.integers(2000, size=size), w=rng.lognormal(0, 0.2, size))
    log = log.assign(income=rng.normal(size=size), price=rng.lognormal(8, 1, size), y=rng.integers(2, size=size))
    log = log.join(draw_supplied(rng, size)).assign(ok=draw_flags(rng, np.where(black_mask, 0.4, 0.7)))
    tables = BISG_TABLE + SUPPLIED_TABLE.removeprefix("[protected]\n") + "sex = {}\n" + INCOME_TABLES + AMOUNT_TABLE
    tables += OUTCOME_TABLE + '[log]\nsubject = "who"\nweight = "w"\n'

    single = run_fairness_checks(tmp_path, log, tables)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "1300"})):
        sharded = run_fairness_checks(tmp_path, log.sample(frac=1, random_state=0), tables)

    assert sharded.manifest.shards > 1
    assert (sharded.measures, sharded.series) == (single.measures, single.series)
    assert find_main(single, "impact_ratio", {"race": "any", "g": "any"}).status == "not_assessed"


def test_logged_reasons_are_measured_and_not_listed_as_unassessed(tmp_path):
    rng, log, black_mask = draw_log(10_000)
    log = log.assign(
        ok=rng.integers(0, 2, len(log)), why=np.where(draw_flags(rng, 0.2 + 0.4 * black_mask), "debt", "income")
    )

    result = run_fairness_checks(tmp_path, log, '[log]\nreasons = ["why"]\n' + BISG_TABLE)

    assert find_main(result, "logged_reason_share", scenario="debt").value == pytest.approx(0.6, abs=0.04)
    assert not filter_measures(result.measures, metric="logged_reason_share", status="not_assessed")
