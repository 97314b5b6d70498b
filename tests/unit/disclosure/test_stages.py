"""No sum or difference of the figures of a funnel gives the results of fewer than ten people."""

import numpy as np
import pytest

from tests.support.funnels import STAGES, audit_funnel, draw_candidates, make_candidates
from tests.support.subtraction import count_cells, mark_group, minimize_isolated_size

ATTRIBUTES = ["g", "h"]


def list_published_groups(result, stage):
    measures = [m for m in result.select(check="fairness", target=stage) if not m.withheld]
    return [*(m.group for m in measures), *(m.reference for m in measures if m.reference)]


@pytest.mark.parametrize("seed", range(8))
def test_no_combination_isolates_few_who_are_in_a_stage_or_go_on_from_it(tmp_path, seed):
    log = draw_candidates(np.random.default_rng(seed), 300 + 100 * seed, pass_rate=0.45)
    result = audit_funnel(tmp_path, log, attributes=ATTRIBUTES)
    assert not result.findings
    assert result.select(target=STAGES, withheld=True)
    finished_mask = (log[STAGES] != "withdrawn").all(axis=1)
    for stage in STAGES:
        row_masks = [log[stage].isin(["pass", "fail"]), (log[stage] == "pass") & finished_mask]
        for row_mask in row_masks[: 1 if stage == STAGES[-1] else 2]:
            cells = count_cells(log[row_mask], ATTRIBUTES)
            cell_masks = [mark_group(cells, group) for group in list_published_groups(result, stage)]
            assert not cell_masks or minimize_isolated_size(cells["size"], cell_masks) >= 10
    assert list_published_groups(result, "screen")


def test_stage_that_few_pass_is_withheld_without_its_size_and_so_are_later_ones(tmp_path):
    log = make_candidates({"a": (400, 200, 100, 50), "b": (400, 200, 100, 50), "c": (30, 15, 7, 4)})
    result = audit_funnel(tmp_path, log)
    rates = {m.target: (m.withheld, m.n) for m in result.select(metric="favourable_rate", group={"g": "c"})}
    assert [rates[name] for name in STAGES] == [(False, 30), (True, None), (True, None)]
    assert [m.target for m in result.select(group=None, withheld=True)] == ["interview", "offer"]
    assert not result.select(group=[{"g": "a"}, {"g": "b"}], withheld=True)


def test_size_of_a_later_stage_does_not_show_that_none_of_a_few_passed(tmp_path):
    log = make_candidates({"a": (400, 200, 100, 50), "b": (400, 200, 100, 50), "c": (30, 5, 0, 0)})
    assert [m.target for m in audit_funnel(tmp_path, log).select(group=None, withheld=True)] == STAGES


def test_small_group_of_another_attribute_is_withheld_before_a_large_group(tmp_path):
    counts = {(g, h): (400, 200, 100, 50) if h == "x" else (60, 30, 15, 8) for g in "ab" for h in "xy"}
    result = audit_funnel(
        tmp_path, make_candidates(counts | {("c", "x"): (30, 15, 7, 4)}, ATTRIBUTES), attributes=ATTRIBUTES
    )
    withheld = result.select(metric="favourable_rate", target="interview", withheld=True)
    assert [m.group for m in withheld] == [None, {"g": "c"}, {"h": "y"}]


def test_unfinished_candidates_of_an_excluded_group_are_in_no_stage(tmp_path):
    log = make_candidates({"a": (400, 200, 100, 50), "b": (400, 200, 100, 50)})
    extra = make_candidates({"secret": (5, 3, 0, 0)}).assign(interview=None)
    result = audit_funnel(tmp_path, log.merge(extra, how="outer"))
    assert result.select(target=STAGES) == audit_funnel(tmp_path, log).select(target=STAGES)
