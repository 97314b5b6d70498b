"""Rankings: the top ranks, exposure and NDKL, within queries."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from scipy import stats

from lookback.analysis import competition
from lookback.errors import InputError
from lookback.settings import Settings, install_settings
from tests.support.funnels import RANKING_TABLE, audit_tables, draw_rankings
from tests.support.reports import render_section

B = {"g": "b"}


@pytest.fixture(scope="module")
def demoted():
    return draw_rankings(np.random.default_rng(0), [25] * 150, penalty=1)


@pytest.fixture(scope="module")
def unequal_lengths():
    """Fair rankings, of which group b is more often in the long ones."""
    return draw_rankings(np.random.default_rng(1), [8] * 400 + [60] * 100, [0.15] * 400 + [0.8] * 100)


def test_demoted_group_fails_in_the_top_ranks_and_in_exposure(tmp_path, demoted):
    result = audit_tables(tmp_path, demoted, RANKING_TABLE)
    means = demoted.assign(top=demoted["rank"] <= 10, exposure=1 / np.log2(demoted["rank"] + 1)).groupby("g").mean()
    top = result.find_measure(metric="impact_ratio", target="top_10", group=B)
    exposure = result.find_measure(metric="exposure_ratio", group=B)
    assert [top.value, exposure.value] == pytest.approx(list((means.loc["b"] / means.loc["a"])[["top", "exposure"]]))
    assert (top.status, exposure.status) == ("fail", "fail")
    assert result.find_measure(metric="ndkl").significant
    (finding,) = result.findings
    assert finding.sentence.startswith("People of g b were ranked in the top 3 at")


def test_group_in_the_longer_rankings_is_no_finding(tmp_path, unequal_lengths):
    log = unequal_lengths.assign(h=np.random.default_rng(1).choice(["x", "y"], len(unequal_lengths)))
    result = audit_tables(tmp_path, log, RANKING_TABLE, attributes=("g", "h"))
    exposure = result.find_measure(metric="exposure_ratio", group=B)
    assert exposure.value < 0.7
    assert exposure.status == "pass"
    assert not result.find_measure(metric="ndkl", feature="g").significant
    assert not result.findings


def test_ndkl_is_the_mean_over_queries(tmp_path):
    log = pd.DataFrame({"query": np.repeat(range(20), 4), "rank": [1, 2, 3, 4] * 20, "g": list("aabbabab" * 10)})
    ndkl = audit_tables(tmp_path, log, RANKING_TABLE).find_measure(metric="ndkl")
    assert ndkl.value == pytest.approx((0.45237 + 0.28165) / 2, abs=1e-5)


def test_ndkl_starts_at_the_first_rank(tmp_path):
    log = pd.DataFrame({"query": np.repeat(range(20), 4), "rank": [1, 2, 3, 4] * 20, "g": list("baaa" * 20)})
    divergences = [stats.entropy([a_count, 1], [3, 1]) for a_count in range(4)]
    ndkl = audit_tables(tmp_path, log, RANKING_TABLE).find_measure(metric="ndkl")
    assert ndkl.value == pytest.approx(np.average(divergences, weights=1 / np.log2([2, 3, 4, 5])), abs=1e-5)


def test_queries_may_cross_shards(tmp_path, demoted):
    single = audit_tables(tmp_path, demoted, RANKING_TABLE)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "1300"})):
        sharded = audit_tables(tmp_path, demoted.sample(frac=1, random_state=0), RANKING_TABLE)
    assert sharded.manifest.shards > 1
    assert sharded.measures == single.measures


def test_same_people_in_every_query_are_not_independent_evidence(tmp_path):
    people = draw_rankings(np.random.default_rng(2), [80], 0.5).assign(person=range(80))
    log = pd.concat([people.assign(query=query) for query in range(60)])
    result = audit_tables(tmp_path, log, RANKING_TABLE, log_keys='subject = "person"')
    single_z = audit_tables(tmp_path, people, RANKING_TABLE).find_measure(metric="exposure_ratio").detail.z
    assert result.find_measure(metric="exposure_ratio").detail.z == pytest.approx(single_z, rel=0.05)


def test_unranked_record_has_no_exposure(tmp_path, demoted):
    log = demoted.assign(rank=demoted["rank"].where(demoted["rank"] <= 10))
    exposure = audit_tables(tmp_path, log, RANKING_TABLE).find_measure(metric="exposure_ratio", group=B)
    assert exposure.detail.mean == pytest.approx(
        (1 / np.log2(log["rank"] + 1)).fillna(0)[log["g"] == "b"].mean(), abs=1e-6
    )


def test_zero_based_ranks_need_first_rank(tmp_path, demoted):
    log = demoted.assign(rank=demoted["rank"] - 1)
    with pytest.raises(InputError, match=r"set ranking\.first_rank = 0"):
        audit_tables(tmp_path, log, RANKING_TABLE)
    result = audit_tables(tmp_path, log, RANKING_TABLE + "first_rank = 0\n")
    assert result.measures == audit_tables(tmp_path, demoted, RANKING_TABLE).measures


def test_logged_decision_stays_the_main_target(tmp_path, demoted):
    log = demoted.assign(called=demoted["query"] % 2)
    result = audit_tables(tmp_path, log, RANKING_TABLE + '[decision]\nfield = "called"\nfavourable = [1]\n')
    assert result.find_measure(metric="favourable_rate", group=None).value == 0.5
    assert {m.target for m in result.select(metric="impact_ratio", status="fail")} == {"top_3", "top_10"}


def test_sampling_weights_undo_oversampled_top_ranks_of_one_group(tmp_path, unequal_lengths):
    log = unequal_lengths.assign(w=1 + ((unequal_lengths["g"] == "a") | (unequal_lengths["rank"] > 3)))
    sample = log[np.random.default_rng(0).random(len(log)) * log["w"] < 1]
    assert audit_tables(tmp_path, sample.drop(columns="w"), RANKING_TABLE).findings

    result = audit_tables(tmp_path, sample, RANKING_TABLE, log_keys='weight = "w"')

    ratios = result.select(metric=["impact_ratio", "exposure_ratio"], status=["pass", "inconclusive"])
    assert [m.gap.value for m in ratios] == pytest.approx([1] * 3, abs=0.2)
    assert not result.findings
    assert result.find_measure(metric="ndkl").status == "not_assessed"


def test_demoted_group_fails_with_sampling_weights(tmp_path, demoted):
    log = demoted.assign(w=1 + demoted["query"] % 2)
    weighted = audit_tables(tmp_path, log, RANKING_TABLE, log_keys='weight = "w"')
    unweighted = audit_tables(tmp_path, demoted, RANKING_TABLE)
    for criteria in ({"metric": "exposure_ratio"}, {"metric": "impact_ratio", "target": "top_10"}):
        ratio, expected = (result.find_measure(**criteria, group=B) for result in (weighted, unweighted))
        assert (ratio.status, ratio.gap.value) == ("fail", pytest.approx(expected.gap.value, abs=0.03))
    assert ratio.detail.fixed_places_shortfall == pytest.approx(expected.detail.fixed_places_shortfall, rel=0.1)


def test_outlying_weight_leaves_the_ranks_inconclusive(tmp_path, demoted):
    log = demoted.assign(w=np.where(demoted.index == 0, 10**6, 1))
    result = audit_tables(tmp_path, log, RANKING_TABLE, log_keys='weight = "w"')
    ratios = [m for m in result.select(metric=["impact_ratio", "exposure_ratio"]) if m.status]
    assert [(m.status, "Trim the largest weights" in m.reason) for m in ratios] == [("inconclusive", True)] * 3
    assert "The top ranks" in render_section(result, "fairness")


def test_segments_are_compared_within_queries(tmp_path, unequal_lengths, demoted):
    north = unequal_lengths.assign(office="north", query=unequal_lengths["query"] + len(demoted))
    log = pd.concat([north, demoted.assign(office="south")])
    result = audit_tables(tmp_path, log, RANKING_TABLE + '[fairness]\nsegments = ["office"]\n')
    north_ratio, south_ratio = (
        result.find_measure(metric="impact_ratio", segment={"office": name}) for name in ("north", "south")
    )
    assert north_ratio.high < 0.8
    assert north_ratio.gap.low < 1 < north_ratio.gap.high
    assert (north_ratio.status == "fail", south_ratio.status, south_ratio.detail.stratum_count) == (False, "fail", 150)


def test_large_group_is_compared_within_queries_with_a_reference_that_is_in_few_of_them(tmp_path):
    log = draw_rankings(np.random.default_rng(3), [12] * 60 + [60] * 100, [0.5] * 60 + [1] * 100)
    ratio = audit_tables(tmp_path, log, RANKING_TABLE).find_measure(metric="impact_ratio", target="top_10", group=B)
    assert ratio.value < 0.3
    assert (ratio.status, ratio.detail.stratum_count) == ("pass", 60)


def test_partitions_of_queries_change_only_the_permutations_of_ndkl(tmp_path, demoted, monkeypatch):
    whole = audit_tables(tmp_path, demoted, RANKING_TABLE)
    monkeypatch.setattr(competition, "DECISIONS_PER_PARTITION", 1000)
    partitioned = audit_tables(tmp_path, demoted, RANKING_TABLE)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "1900"})):
        assert audit_tables(tmp_path, demoted, RANKING_TABLE).measures == partitioned.measures
    for measure, expected in zip(partitioned.measures, whole.measures, strict=True):
        if measure.metric != "ndkl":
            assert (measure.p or 0) == pytest.approx(expected.p or 0, rel=1e-9, abs=0)  # summed in another order
            assert replace(measure, p=expected.p) == expected
    ndkl, expected = (result.find_measure(metric="ndkl") for result in (partitioned, whole))
    assert (ndkl.value, ndkl.n, ndkl.detail.query_count) == (expected.value, len(demoted), 150)
    assert ndkl.detail.expected == pytest.approx(expected.detail.expected, abs=0.002)
