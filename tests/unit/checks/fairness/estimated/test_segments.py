"""Comparisons of estimated groups within segments, against the rates that were planted by true group."""

import numpy as np
import pytest

from lookback.results import filter_measures
from tests.support.estimated_groups import BISG_TABLE, BLACK, SUPPLIED_TABLE, draw_applicants, draw_flags, draw_supplied
from tests.support.fairness import DATED_SYSTEM, GROUP_A, make_group_log, run_fairness_checks
from tests.support.reports import render_section
from tests.support.subtraction import count_cells, mark_group, minimize_isolated_size

SEGMENT_TABLE = '[fairness]\nsegments = ["branch"]\n'
NORTH = {"branch": "north"}


def add_certain_probabilities(log):
    return log.assign(p_a=(log["g"] == "a") * 1.0, p_b=(log["g"] == "b") * 1.0).drop(columns="g")


@pytest.mark.parametrize("selected_by", ["chance", "area", "race"])
def test_gap_in_one_segment_fails_only_there(tmp_path, selected_by):
    rng = np.random.default_rng(0)
    log = draw_applicants(rng, 30_000)
    black_mask, draws = log["true_race"] == "black", rng.random(len(log))
    north_mask = {
        "chance": draws < 0.3,
        "area": log["black_share"] > log["black_share"].quantile(0.6),
        "race": draws < 0.2 + 0.3 * black_mask,
    }[selected_by]
    rates = 0.7 - 0.28 * (black_mask & north_mask)
    log = log.assign(branch=np.where(north_mask, "north", "south"), ok=draw_flags(rng, rates))

    result = run_fairness_checks(tmp_path, log, BISG_TABLE + SEGMENT_TABLE)

    (ratio,) = filter_measures(result.measures, metric="impact_ratio", segment=NORTH, status="fail")
    assert (ratio.group, ratio.detail.stands_out) == (BLACK, True)
    assert ratio.value == pytest.approx(0.6, abs=0.06)
    assert ratio.low < 0.6 < ratio.high
    assert not filter_measures(result.measures, segment={"branch": "south"}, status="fail")
    assert "Branch: north" in render_section(result, "fairness")


def test_segment_that_refuses_more_of_everyone_has_no_failure(tmp_path):
    rng = np.random.default_rng(1)
    log = draw_applicants(rng, 30_000)
    north_mask = rng.random(len(log)) < 0.1 + 0.6 * (log["true_race"] == "black")
    log = log.assign(branch=np.where(north_mask, "north", "south"), ok=draw_flags(rng, 0.8 - 0.4 * north_mask))

    result = run_fairness_checks(tmp_path, log, BISG_TABLE + SEGMENT_TABLE)

    assert result.find_measure(metric="impact_ratio", group=BLACK).status == "fail"
    statuses = {m.status for m in result.measures if m.segment}
    assert "pass" in statuses
    assert "fail" not in statuses


def test_supplied_probabilities_give_a_range_in_a_segment(tmp_path):
    rng = np.random.default_rng(0)
    log = draw_supplied(rng, 20_000).assign(branch=rng.choice(["north", "south"], 20_000))
    log["ok"] = draw_flags(rng, 0.8 - 0.24 * (log["is_a"] & (log["branch"] == "north")))

    result = run_fairness_checks(tmp_path, log, SUPPLIED_TABLE + SEGMENT_TABLE)

    ratio = result.find_measure(metric="impact_ratio", group=GROUP_A, segment=NORTH)
    north = log[log["branch"] == "north"]
    weighted_a, weighted_b = (np.average(north["ok"], weights=north[field]) for field in ("p_a", "p_b"))
    assert ratio.value == pytest.approx(0.7, abs=0.04)
    assert ratio.detail.range_end == pytest.approx(weighted_a / weighted_b)
    assert ratio.status == "inconclusive"


def test_certain_probabilities_give_the_ratio_of_the_counts(tmp_path):
    counts = {
        ("a", "north"): (40, 100),
        ("b", "north"): (160, 200),
        ("a", "south"): (80, 100),
        ("b", "south"): (80, 100),
    }
    log = add_certain_probabilities(make_group_log(counts, ("g", "branch")))

    result = run_fairness_checks(tmp_path, log, SUPPLIED_TABLE + SEGMENT_TABLE)

    ratio = result.find_measure(metric="impact_ratio", group=GROUP_A, segment=NORTH)
    assert (ratio.value, ratio.n, ratio.status) == (pytest.approx(0.5), 100, "fail")


@pytest.mark.parametrize(("west_a_count", "west_b_count"), [(2, 3), (4, 80)])
def test_published_segments_do_not_isolate_a_few_subjects(tmp_path, west_a_count, west_b_count):
    counts = {(g, branch): (60, 100) for g in "ab" for branch in ("north", "south")}
    counts |= {("a", "north"): (20, 100), ("a", "west"): (1, west_a_count), ("b", "west"): (1, west_b_count)}
    log = make_group_log(counts, ("g", "branch"))

    result = run_fairness_checks(tmp_path, add_certain_probabilities(log), SUPPLIED_TABLE + SEGMENT_TABLE)

    assert result.find_measure(metric="impact_ratio", group=GROUP_A, segment=NORTH).status == "fail"
    cells, ratios = count_cells(log, ["g", "branch"]), [m for m in result.select(metric="impact_ratio") if m.value]
    masks = [mark_group(cells, group | (m.segment or {})) for m in ratios for group in (m.group, m.reference)]
    assert minimize_isolated_size(cells["size"], masks) >= 10


def test_segment_totals_do_not_isolate_a_few_subjects_of_a_recorded_group(tmp_path):
    rng = np.random.default_rng(0)
    log = draw_supplied(rng, 1003, concentration=0.1).assign(ok=rng.integers(0, 2, 1003))
    log["branch"], log["sex"] = np.repeat(["north", "south"], [503, 500]), np.repeat(["f", "m"], [500, 503])

    result = run_fairness_checks(tmp_path, log, SUPPLIED_TABLE + "sex = {}\n" + SEGMENT_TABLE)

    assert [m.withheld for m in result.measures if m.segment] == [True, True]


def test_gap_in_the_last_week_of_a_month_fails(tmp_path):
    counts = {(g, f"2026-10-{day:02}"): (700, 1000) for g in "ab" for day in (5, 12, 19, 26)}
    log = make_group_log(counts | {("a", "2026-10-26"): (350, 1000)}, ("g", "at"))

    result = run_fairness_checks(
        tmp_path, add_certain_probabilities(log), SUPPLIED_TABLE, DATED_SYSTEM, period="2026-10"
    )

    (ratio,) = result.select(metric="impact_ratio", status="fail")
    assert (ratio.value, list(ratio.segment)) == (pytest.approx(0.5), ["decision date"])
