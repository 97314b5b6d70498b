"""Reports that overlap, in time or by a filter, isolate no fewer than ten subjects together."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from lookback.disclosure.masking import MASKED_GROUP
from tests.support.common import run_checks, write_system_file
from tests.support.fairness import DATED_SYSTEM, OUTCOME_TABLE, PROTECTED_TABLE, make_group_log
from tests.support.subtraction import count_cells, mark_group, minimize_isolated_size

MONTHS = ["2026-01", "2026-02", "2026-03"]
SCHEDULE = '[schedule]\nevery = ["month", "quarter"]\n'
LARGE_CELLS = {(sex, race): (30, 50) for sex in "fm" for race in "ab"}


def make_quarter_log(small_cells_by_month):
    months = [
        make_group_log(LARGE_CELLS | cells, ("sex", "race")).assign(at=f"{month}-15")
        for month, cells in zip(MONTHS, small_cells_by_month, strict=True)
    ]
    return pd.concat(months, ignore_index=True)


def audit_period(directory, log, period, schedule=SCHEDULE, where=None):
    system = write_system_file(directory, DATED_SYSTEM + schedule + "[protected]\nsex = {}\nrace = {}\n")
    return run_checks(["fairness"], system, log, period=period, where=where)


def get_favourable_counts(result):
    return {m.key: (m.group, m.count) for m in result.select(metric="favourable_rate") if m.count is not None}


def list_published_masks(directory, log, cells, period, schedule):
    """Return the cells behind each published count. An undersized cell is behind those that its decisions change."""
    counts = get_favourable_counts(audit_period(directory, log, period, schedule))
    period_mask = cells["at"].str.startswith(period.removesuffix("-Q1")).to_numpy()
    masks = {key: mark_group(cells, group) & period_mask for key, (group, _) in counts.items()}
    for index in np.flatnonzero(period_mask & (cells["size"] < 10)):
        row = log.index[mark_group(log, cells.drop(columns="size").iloc[index].to_dict())][0]
        changed_log = log.assign(ok=log["ok"].mask(log.index == row, 1 - log["ok"]))
        changed_counts = get_favourable_counts(audit_period(directory, changed_log, period, schedule))
        for key, mask in masks.items():
            mask[index] &= changed_counts.get(key) != counts[key]
    return list(masks.values())


def compute_min_size_across_reports(directory, log, schedule):
    cells = count_cells(log, ["at", "sex", "race"])
    periods = [*MONTHS, "2026-Q1"]
    masks = [mask for period in periods for mask in list_published_masks(directory, log, cells, period, schedule)]
    return minimize_isolated_size(cells["size"], masks)


@pytest.mark.parametrize("seed", range(2))
def test_quarter_and_its_months_isolate_no_fewer_than_ten_subjects(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sizes = [rng.integers(1, 5, 2) for _ in MONTHS]
    if seed % 2:
        sizes[1] += 12  # this month publishes the group
    cells = [{(sex, "c"): (size // 2, size) for sex, size in zip("fm", pair, strict=True)} for pair in sizes]
    log = make_quarter_log(cells)
    assert compute_min_size_across_reports(tmp_path, log, SCHEDULE) >= 10


def test_solver_finds_subjects_if_months_are_not_scheduled(tmp_path):
    log = make_quarter_log([{("f", "c"): (1, 2)}, {("f", "c"): (10, 20), ("m", "c"): (10, 20)}, {}])
    assert compute_min_size_across_reports(tmp_path, log, "") == 2


@pytest.mark.parametrize("period", ["2026-Q1", "2026", "2025-12-20..2026-03-20"])
def test_spanning_period_excludes_whom_a_month_excludes(tmp_path, period):
    result = audit_period(tmp_path, make_quarter_log([{("f", "c"): (1, 2)}, {("f", "c"): (10, 20)}, {}]), period)
    rate = result.find_measure(metric="favourable_rate", group={"race": "c"})
    assert (rate.count, rate.n, result.counts.suppressed) == (10, 20, 2)


@pytest.mark.parametrize("period", ["2026-Q1", "2026"])
def test_group_that_every_month_excludes_has_its_finding(tmp_path, period):
    result = audit_period(tmp_path, make_quarter_log([{("f", "c"): (0, 7), ("m", "c"): (0, 1)}] * 3), period)
    ratio = result.find_measure(metric="impact_ratio", group={"race": "c"})
    assert (ratio.status, ratio.n, result.counts.suppressed) == ("fail", 24, 0)
    assert result.find_measure(metric="favourable_rate", group={"sex": "m"}).n == 300
    assert MASKED_GROUP.encode() not in result.to_json()


def test_filtered_run_excludes_whom_the_whole_excludes(tmp_path):
    # Within the filter, races c and d would be pooled into a group of eleven.
    log = make_quarter_log([{("f", "c"): (1, 3), ("f", "d"): (10, 20)}, {}, {}]).assign(branch="north")
    log.loc[log.index[log["race"] == "d"][:12], "branch"] = "south"
    result = audit_period(tmp_path, log, "2026-01", where={"branch": "north"})
    assert (result.counts.suppressed, result.find_measure(metric="favourable_rate", group=None).n) == (11, 200)


def list_shown_sizes(directory, log, group):
    """Return the size of `group` in each month and in the quarter, or 0 where its count is not published."""
    results = (audit_period(directory, log, period) for period in [*MONTHS, "2026-Q1"])
    return [sum(m.n for m in r.select(metric="favourable_rate", group=group) if m.count is not None) for r in results]


@pytest.mark.parametrize(("february_size", "expected"), [(0, [0, 0, 40, 40]), (5, [0, 0, 40, 50])])
def test_quarter_does_not_show_few_subjects_that_a_month_pools(tmp_path, february_size, expected):
    def make_pool(size):
        return {("f", "c"): (size // 2, size), ("f", "d"): (3, 6)} if size else {}

    log = make_quarter_log([make_pool(5), make_pool(february_size), {("f", "c"): (20, 40)}])
    assert list_shown_sizes(tmp_path, log, {"race": "c"}) == expected
    assert audit_period(tmp_path, log, "2026-Q1").counts.suppressed == 0


@pytest.mark.parametrize(("sizes", "expected"), [((3, 20, 20), [0, 20, 20, 0]), ((8, 8, 20), [0, 0, 20, 36])])
def test_quarter_does_not_show_few_subjects_of_an_intersection_that_a_month_suppresses(tmp_path, sizes, expected):
    log = make_quarter_log([{("f", "c"): (size // 2, size), ("m", "c"): (20, 40)} for size in sizes])
    assert list_shown_sizes(tmp_path, log, {"sex": "f", "race": "c"}) == expected
    if not expected[-1]:
        assert compute_min_size_across_reports(tmp_path, log, SCHEDULE) >= 10


def test_quarter_does_not_show_the_complement_that_only_one_month_suppresses(tmp_path):
    """A month's women, less its published races and that complement, would be its undersized intersection."""

    def make_cells(smallest_race, undersized_cells):
        sizes = {(sex, race): 50 if race == smallest_race else 80 for sex in "fm" for race in "abcde"}
        return {cell: (size // 2, size) for cell, size in (sizes | undersized_cells).items()}

    months = [make_cells("b", {("f", "c"): 4}), make_cells("e", {("f", "d"): 8}), make_cells(None, {})]
    assert compute_min_size_across_reports(tmp_path, make_quarter_log(months), SCHEDULE) >= 10


def test_quarter_does_not_show_a_group_that_leaves_few_subjects_of_the_pools(tmp_path):
    """Both pools less the races c and d would be the three subjects of race e."""
    pool = {("f", "c"): (3, 6), ("f", "d"): (3, 6)}
    log = make_quarter_log([pool | {("f", "e"): (1, 3)}, pool, {}])
    result = audit_period(tmp_path, log, "2026-Q1")
    rates = result.select(metric="favourable_rate", group=[{"race": "c"}, {"race": "d"}])
    assert (len(rates), result.counts.suppressed) == (1, 0)


def make_outcome_log(bad_counts_by_month):
    """Return each month's decisions on the groups a to d. Only those with a bad outcome have a price."""
    rows = [
        (f"{month}-15", group, index % 2, int(index >= bad_count), 100 + index if index < bad_count else None)
        for month, bad_counts in zip(MONTHS, bad_counts_by_month, strict=True)
        for group, size, bad_count in zip("abcd", (180, 160, 140, 120), bad_counts, strict=True)
        for index in range(size)
    ]
    return pd.DataFrame(rows, columns=["at", "g", "ok", "y", "price"])


@pytest.mark.parametrize(
    ("table", "metric"),
    [
        (OUTCOME_TABLE, "false_positive_rate"),
        ('[amount]\nfield = "price"\nfavourable = "lower"\n', "above_median_rate"),
    ],
)
@pytest.mark.parametrize(("small_counts", "group_count"), [((30, 30, 4), 2), ((6, 30, 7), 4), ((30, 30, 30), 4)])
def test_quarter_less_its_months_gives_no_small_population(tmp_path, table, metric, small_counts, group_count):
    log = make_outcome_log([(50, 40, 30, count) for count in small_counts])
    system = write_system_file(tmp_path, DATED_SYSTEM + SCHEDULE + table + PROTECTED_TABLE)
    cells = count_cells(log[log["y"] == 0], ["at", "g"])
    masks = []
    for period in [*MONTHS, "2026-Q1"]:
        result = run_checks(["fairness"], system, log, period=period, as_of=date(2026, 12, 1))
        groups = [m.group for m in result.select(metric=metric) if m.count is not None]
        period_mask = cells["at"].str.startswith(period.removesuffix("-Q1")).to_numpy()
        masks += [mark_group(cells, group) & period_mask for group in (None, *groups)]
    assert minimize_isolated_size(cells["size"], masks) >= 10
    assert len(groups) == group_count


def test_quarter_does_not_show_the_prices_of_an_intersection_that_a_month_omits(tmp_path):
    log = make_quarter_log([{}, {}, {}])
    is_small_cell = (log["at"] == "2026-03-15") & (log["sex"] == "f") & (log["race"] == "b")
    log["price"] = pd.Series(100 + log.index % 7).mask(is_small_cell & (is_small_cell.cumsum() > 9))
    tables = '[amount]\nfield = "price"\nfavourable = "lower"\n[protected]\nsex = {}\nrace = {}\n'
    system, masks = write_system_file(tmp_path, DATED_SYSTEM + SCHEDULE + tables), []
    cells = count_cells(log.dropna(), ["at", "sex", "race"])
    for period in [*MONTHS, "2026-Q1"]:
        rates = run_checks(["fairness"], system, log, period=period).select(metric="above_median_rate")
        period_mask = cells["at"].str.startswith(period.removesuffix("-Q1")).to_numpy()
        masks += [mark_group(cells, m.group) & period_mask for m in rates if m.count is not None]
    assert minimize_isolated_size(cells["size"], masks) >= 10
