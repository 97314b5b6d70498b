"""No combination of the published segments and groups isolates fewer than ten subjects."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from tests.support.fairness import make_group_log, run_fairness_checks

TWO_ATTRIBUTES = '[protected]\ng = {}\nh = {}\n[fairness]\nsegments = ["branch"]\n'
TWO_FIELDS = '[protected]\ng = {}\n[fairness]\nsegments = ["branch", "product"]\n'


def list_published_filters(result):
    measures = [m for m in result.select(metric=["favourable_rate", "impact_ratio"]) if m.value is not None]
    return [(group or {}) | (m.segment or {}) for m in measures for group in (m.group, m.reference)]


def is_any_small_set_isolated(log, filters):
    """Return whether removing some cells with under ten subjects in all lowers the rank of the published sums."""
    cells = log.drop(columns="ok").value_counts()
    table, sizes = cells.index.to_frame(index=False), cells.to_numpy()
    sums = np.array([table[list(item)].eq(list(item.values())).all(axis=1) for item in filters], float).T
    rank, small_cells = np.linalg.matrix_rank(sums), np.flatnonzero(sizes < 10)
    subsets = (list(subset) for count in range(1, 10) for subset in combinations(small_cells, count))
    return any(np.linalg.matrix_rank(np.delete(sums, s, axis=0)) < rank for s in subsets if sizes[s].sum() < 10)


def test_last_group_of_a_segment_is_withheld_if_the_remainder_is_small(tmp_path):
    counts = {(g, h, branch): (60, 100) for g in "ab" for h in "xyz" for branch in "NS"}
    counts |= {("a", "z", "N"): (0, 2), ("b", "z", "N"): (0, 1), ("a", "x", "N"): (5, 100), ("a", "y", "N"): (9, 100)}
    log = make_group_log(counts, ("g", "h", "branch"))
    result = run_fairness_checks(tmp_path, log, TWO_ATTRIBUTES)
    north = result.select(metric="impact_ratio", segment={"branch": "N"})
    assert [(*m.group, m.status, m.withheld) for m in north] == [("g", "fail", False), ("h", "inconclusive", True)]
    filters = list_published_filters(result)
    assert not is_any_small_set_isolated(log, filters)
    assert is_any_small_set_isolated(log, [*filters, *({"h": h, "branch": "N"} for h in "xy")])


def test_last_segment_is_withheld_if_few_subjects_are_outside_the_large_ones(tmp_path):
    counts = {(g, branch, "card"): (60, 100) for g in "ab" for branch in "NSW"} | {("a", "E", "card"): (0, 3)}
    log = make_group_log(counts, ("g", "branch", "product"))
    result = run_fairness_checks(tmp_path, log, TWO_FIELDS)
    assert sorted(m.withheld for m in result.select(metric="impact_ratio") if m.segment) == [False, False, True]
    assert not is_any_small_set_isolated(log, list_published_filters(result))


@pytest.mark.parametrize(("exception_count", "is_withheld"), [(0, False), (3, True), (10, False)])
def test_fields_that_nearly_coincide_are_not_both_published(tmp_path, exception_count, is_withheld):
    counts = {(g, *segments): (60, 100) for g in "ab" for segments in (("N", "card"), ("S", "loan"))}
    log = make_group_log(counts | {("a", "S", "card"): (0, exception_count)}, ("g", "branch", "product"))
    result = run_fairness_checks(tmp_path, log, TWO_FIELDS)
    assert any(m.withheld for m in result.measures if m.segment) == is_withheld
    assert not is_any_small_set_isolated(log, list_published_filters(result))


@pytest.mark.parametrize("seed", range(1, 7))
def test_random_log_isolates_no_fewer_than_ten_subjects(tmp_path, seed):
    rng = np.random.default_rng(seed)
    keys = list(pd.MultiIndex.from_product([list("ab"), list("xyz"), list("NS"), ["card", "loan"]]))
    sizes = rng.permutation([*rng.integers(1, 6, 7), *rng.integers(40, 90, 12), *[0] * 5])
    counts = {key: (rng.binomial(size, 0.6), size) for key, size in zip(keys, sizes, strict=True)}
    log = make_group_log(counts, ("g", "h", "branch", "product"))
    result = run_fairness_checks(tmp_path, log, TWO_FIELDS.replace("g = {}", "g = {}\nh = {}"))
    assert result.counts.suppressed == 0
    assert any(m.segment and m.value for m in result.measures)
    assert not is_any_small_set_isolated(log, list_published_filters(result))
