"""No linear combination of the published groups isolates the outcomes of fewer than ten subjects."""

import numpy as np
import pandas as pd
import pytest

from lookback import audit
from tests.support.audit_scenarios import make_two_month_log, write_scenario_system
from tests.support.common import copy_example, run_checks, write_system_file
from tests.support.fairness import DECISION_SYSTEM, OUTCOME_TABLE, make_group_log, run_fairness_checks
from tests.support.subtraction import compute_min_isolated_size, count_cells, list_published_groups, mark_group

pytestmark = pytest.mark.usefixtures("single_split")

TWO_ATTRIBUTES = "[protected]\ng = {}\nh = {}\n"


def test_complement_of_undersized_intersection_is_suppressed(tmp_path):
    counts = {(g, h): (60, 100) for g in "abc" for h in "xy"} | {("a", "x"): (0, 2)}
    log = make_group_log(counts, ("g", "h"))
    cells = count_cells(log, ["g", "h"])
    assert compute_min_isolated_size(cells, [{"g": "a"}, {"g": "a", "h": "y"}]) == 2
    result = run_fairness_checks(tmp_path, log, TWO_ATTRIBUTES)
    assert result.find_measure(metric="favourable_rate", group={"g": "a"}).count == 60
    assert result.find_measure(metric="favourable_rate", group={"g": "a", "h": "y"}).withheld
    assert compute_min_isolated_size(cells, list_published_groups(result)) >= 10


def test_failing_intersection_is_published_in_preference_to_larger_one(tmp_path):
    counts = {(g, h): (600, 1000) for g in "abc" for h in "xyz"} | {("a", "x"): (1, 2), ("a", "y"): (60, 300)}
    result = run_fairness_checks(tmp_path, make_group_log(counts, ("g", "h")), TWO_ATTRIBUTES)
    assert result.find_measure(metric="impact_ratio", group={"g": "a", "h": "y"}).status == "fail"
    assert result.find_measure(metric="favourable_rate", group={"g": "a", "h": "z"}).withheld


@pytest.mark.parametrize(("small_counts", "expected"), [((12, 20), "inconclusive"), ((1, 20), "fail")])
def test_excluding_isolated_group_leaves_small_group_and_total_published(tmp_path, small_counts, expected):
    log = make_group_log({"a": (300, 500), "b": (300, 500), "c": small_counts, "d": (1, 3)})
    result = run_fairness_checks(tmp_path, log)
    ratio = result.find_measure(metric="impact_ratio", group={"g": "c"})
    assert (ratio.status, ratio.count) == (expected, small_counts[0])
    total = result.find_measure(metric="favourable_rate", group=None)
    assert (total.count, total.n, result.counts.suppressed) == (600 + small_counts[0], 1020, 3)


# With seeds 40, 41 and 57, no single row of the reduced sums isolates too few subjects, but a pair of rows would.
@pytest.mark.parametrize("seed", [0, 1, 2, 40, 41, 57])
def test_random_log_isolates_no_fewer_than_ten_subjects(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size, group_counts = rng.choice([150, 300, 600, 2000]), dict(zip("ghk", rng.integers(2, 5, 3), strict=True))
    log = pd.DataFrame(
        {
            attribute: rng.choice(list("abcd")[:group_count], size, p=rng.dirichlet([2] * group_count))
            for attribute, group_count in group_counts.items()
        }
    )
    log = log.assign(ok=rng.integers(0, 2, size), y=rng.integers(0, 2, size), fee=rng.random(size))
    tables = OUTCOME_TABLE + '[amount]\nfield = "fee"\nfavourable = "lower"\n' + TWO_ATTRIBUTES + "k = {}"
    result = run_fairness_checks(tmp_path, log, tables)
    published_groups = list_published_groups(result)
    assert sum(len(group) > 1 for group in published_groups) >= 3
    assert result.counts.suppressed == 0  # so the published total is that of `log`
    assert compute_min_isolated_size(count_cells(log, list(group_counts)), published_groups) >= 10


def test_compas_isolates_neither_asian_nor_native_american_women(tmp_path):
    system, log = copy_example("compas", tmp_path)
    result = run_checks(["fairness"], system, log)
    published_groups = [group for group in list_published_groups(result) if set(group) <= {"race", "sex"}]
    assert {"race": "African-American", "sex": "Female"} in published_groups
    assert compute_min_isolated_size(count_cells(pd.read_csv(log), ["race", "sex"]), published_groups) >= 10


@pytest.mark.parametrize(
    ("declaration", "name"), [("{}", "rare values"), ('{ not_reference = ["Sealander"] }', "Sealander")]
)
def test_forty_decisions_on_two_subjects_are_excluded_from_every_check(tmp_path, declaration, name):
    log = make_group_log({"a": (50, 100), "b": (60, 100), "Sealander": (10, 40)})
    log = log.assign(subject=[*range(2, 202), *[0, 1] * 20], s=0.2 + 0.6 * log["ok"])
    tables = f'[log]\nsubject = "subject"\n[score]\nfield = "s"\nfavourable = "> 0.5"\n[protected]\ng = {declaration}'
    result = run_checks(["fairness", "stress", "coverage"], write_system_file(tmp_path, DECISION_SYSTEM + tables), log)
    assert {m.check for m in result.select(group={"g": "a"})} == {"fairness", "stress"}
    assert result.find_measure(metric="override_rate").n == 200
    assert not result.select(group={"g": name})
    assert b"Sealander" not in result.to_json()
    total = result.find_measure(metric="favourable_rate", group=None)
    assert (total.count, total.n, result.counts.suppressed) == (110, 200, 40)


def list_confusion_sums(result, atoms):
    """Return the masks of `atoms` behind each published count, and the numerators of the suppressed rates."""
    favourable, good = (atoms["result"] == "yes").to_numpy(), (atoms["repaid"] == 1).to_numpy()
    everyone = np.ones(len(atoms), bool)
    masks_by_metric = {
        "favourable_rate": (favourable, everyone),
        "precision": (favourable & good, favourable),
        "true_positive_rate": (favourable & good, good),
        "false_negative_rate": (~favourable & good, good),
        "false_positive_rate": (favourable & ~good, ~good),
    }
    published = [favourable & good, favourable & ~good, ~favourable & good, everyone]  # from the performance check
    suppressed = []
    for measure in result.select(check="fairness", metric=list(masks_by_metric), segment=None, target=None):
        numerator, denominator = (mask & mark_group(atoms, measure.group) for mask in masks_by_metric[measure.metric])
        if measure.count is not None:
            published += [numerator, denominator]
        elif measure.metric != "favourable_rate" and 0 < atoms["size"][denominator].sum() < 10:
            suppressed.append(numerator)
    return published, suppressed


@pytest.mark.parametrize("seed", range(4))
def test_all_metrics_of_all_checks_isolate_no_fewer_than_ten_subjects(tmp_path, seed):
    rng = np.random.default_rng(seed)
    log = make_two_month_log(600, october_size=0, seed=seed)
    log["race"] = rng.permutation(np.repeat(list("abcd"), [330, 200, 55, 15]))
    log["result"], log["repaid"] = rng.choice(["yes", "no"], 600, p=[0.7, 0.3]), rng.choice([1, 0], 600, p=[0.9, 0.1])
    system = write_scenario_system(tmp_path, edit=lambda text: text.replace("age = { bins = [40] }", "race = {}"))
    result = audit(system, log, period="2026-11")
    assert not result.manifest.crashed
    assert result.counts.suppressed == 0
    assert compute_min_isolated_size(count_cells(log, ["sex", "race"]), list_published_groups(result)) >= 10

    columns = ["sex", "race", "result", "repaid"]
    atoms = log.astype({"sex": str}).groupby(columns).size().unstack(columns[2:], fill_value=0)
    atoms = atoms.stack(columns[2:]).rename("size").reset_index()
    published, suppressed = list_confusion_sums(result, atoms)
    rank = np.linalg.matrix_rank(np.array(published, float))
    assert suppressed
    assert all(np.linalg.matrix_rank(np.array([*published, mask], float)) > rank for mask in suppressed)
