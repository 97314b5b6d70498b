"""Decision classes, stages and rankings on estimated groups."""

import numpy as np
import pandas as pd
import pytest

from lookback.results import filter_measures, find_measure
from lookback.value_labels import label_result
from tests.support.estimated_groups import BISG_TABLE, BLACK, SUPPLIED_TABLE, draw_applicants
from tests.support.fairness import run_fairness_checks
from tests.support.funnels import RANKING_TABLE, TABLES_BY_LAYOUT, draw_candidates, draw_rankings, make_candidates
from tests.support.reports import render_section

SIZE = 12_000


def audit(directory, log, tables):
    return run_fairness_checks(directory, log, tables, system='name = "test"\n')


def draw_log():
    rng = np.random.default_rng(0)
    log = draw_applicants(rng, SIZE)
    return rng, log, (log["true_race"] == "black").to_numpy()


@pytest.mark.parametrize(
    "keys",
    [
        'order = ["declined", "referred", "approved"]\nfavourable = ["referred", "approved"]',
        'favourable = ["approved", "referred"]\nunfavourable = ["declined"]',
    ],
    ids=["ordered", "unordered"],
)
def test_referrals_in_place_of_approvals_fail(tmp_path, keys):
    rng, log, black_mask = draw_log()
    draws = rng.random(SIZE)
    log["result"] = np.select(
        [draws < 0.2, draws < np.where(black_mask, 0.7, 0.4)], ["declined", "referred"], "approved"
    )

    result = audit(tmp_path, log, f'[decision]\nfield = "result"\n{keys}\n{BISG_TABLE}')

    ratio = find_measure(result.measures, metric="impact_ratio", group=BLACK, target="approved")
    share = find_measure(result.measures, metric="decision_share", group=BLACK, scenario="referred")
    assert (ratio.value, ratio.status) == (pytest.approx(0.5, abs=0.06), "fail")
    assert share.value == pytest.approx(0.5, abs=0.04)
    assert find_measure(result.measures, metric="impact_ratio", group=BLACK, target=None).status == "pass"
    assert "Referred" in render_section(result, "fairness")


def test_gap_at_one_stage_is_located(tmp_path):
    rng, log, black_mask = draw_log()
    log = log.join(draw_candidates(rng, SIZE, pass_rate=0.7))
    log.loc[black_mask & (log["interview"] == "pass") & (rng.random(SIZE) < 0.5), ["interview", "offer"]] = "fail", None

    result = audit(
        tmp_path, log, BISG_TABLE + '[log]\nrequisition = "requisition"\n' + TABLES_BY_LAYOUT["field_per_stage"]
    )

    ratios = {m.target: m for m in filter_measures(result.measures, metric="impact_ratio", group=BLACK, method=None)}
    assert [ratios[stage].value for stage in ("screen", "interview")] == pytest.approx([1, 0.5], abs=0.06)
    assert "The gap opens at the stage “interview”" in result.findings[0].sentence
    assert find_measure(result.measures, scenario="within_requisitions").status == "not_assessed"
    assert ": Black (estimated)" in render_section(label_result(result), "fairness").partition("Stage by stage")[2]


def test_lower_ranks_fail(tmp_path):
    rng, log, black_mask = draw_log()
    log["query"] = draw_rankings(rng, [30] * (SIZE // 30))["query"]
    log["rank"] = pd.Series(rng.normal(-0.6 * black_mask)).groupby(log["query"]).rank(ascending=False).astype(int)
    rates = (log["rank"] <= 10).groupby(log["true_race"]).mean()

    result = audit(tmp_path, log, BISG_TABLE + RANKING_TABLE)

    ratio = find_measure(result.measures, metric="impact_ratio", group=BLACK, target="top_10")
    assert (ratio.value, ratio.status) == (pytest.approx(rates["black"] / rates["white"], abs=0.08), "fail")
    assert find_measure(result.measures, metric="exposure_ratio").status == "not_assessed"
    assert find_measure(result.measures, scenario="within_queries").status == "not_assessed"
    assert "The top ranks" in render_section(result, "fairness")


def test_later_stage_does_not_give_away_a_withheld_one(tmp_path):
    """All four of group c fail the interview, which the sizes of the offer stage would show."""
    log = make_candidates({"a": (400, 200, 100, 50), "b": (200, 100, 50, 25), "c": (12, 4, 0, 0)})
    log = log.drop(columns="g").join(pd.get_dummies(log["g"], prefix="p", dtype=float))
    table = '[protected]\ng = { probabilities = { a = "p_a", b = "p_b", c = "p_c" } }\n'

    result = audit(tmp_path, log, table + TABLES_BY_LAYOUT["field_per_stage"])

    later = filter_measures(result.measures, target=["interview", "offer"], group=[{"g": "b"}, {"g": "c"}])
    assert later
    assert all(m.withheld and m.n is None for m in later)


def test_favourable_class_in_place_of_refusals_is_no_harm(tmp_path):
    results = np.repeat(["declined", "referred", "approved"] * 2, [700, 100, 1200, 300, 500, 1200])
    log = pd.DataFrame({"result": results, "p_a": np.repeat([1.0, 0.0], 2000), "p_b": np.repeat([0.0, 1.0], 2000)})
    keys = '[decision]\nfield = "result"\nfavourable = ["approved", "referred"]\nunfavourable = ["declined"]\n'

    result = audit(tmp_path, log, keys + SUPPLIED_TABLE)

    ratio = result.find_measure(metric="adverse_ratio", group={"g": "b"}, target="referred")
    assert (ratio.value, ratio.status) == (pytest.approx(5), None)
