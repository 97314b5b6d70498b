"""The tables of Local Law 144 disclose the categories that the law requires, and no other subjects."""

import pytest

from tests.support.fairness import DECISION_SYSTEM, make_group_log, run_fairness_checks

SYSTEM = 'frameworks = ["nyc-local-law-144"]\n' + DECISION_SYSTEM
LARGE_CELLS = {(sex, race, "young"): (30, 50) for sex in ("Male", "Female") for race in ("White", "Black")}


def audit_cells(directory, counts):
    log = make_group_log(LARGE_CELLS | counts, ("sex", "race", "age"))
    return run_fairness_checks(directory, log, "[protected]\nsex = {}\nrace = {}\nage = {}", SYSTEM)


@pytest.mark.parametrize(
    ("cell", "other_cells"),
    [
        (("Female", "Sealander", "young"), {}),
        (("Female", "Sealander", "young"), {("Male", race, "young"): (3, 6) for race in ("Elf", "Orc")}),
        (("Female", "Sealander", "young"), {("Male", "Asian", "young"): (4, 8)}),
        (("Female", None, "young"), {("Male", None, "young"): (10, 20)}),
        (("Female", "White", "old"), {}),
        (("Female", "Other", "young"), {}),
        (("Female", "Sealander", "young"), {("Male", "Sealander", "young"): (10, 20)}),
    ],
    ids=[
        "rare race",
        "rare pair",
        "pooled with a required race",
        "unknown race",
        "another attribute",
        "other",
        "large race",
    ],
)
def test_decisions_of_subjects_whom_the_law_does_not_require_change_nothing(tmp_path, cell, other_cells):
    refused, approved = (audit_cells(tmp_path, other_cells | {cell: (count, 3)}) for count in (0, 3))
    assert refused.find_measure(metric="selection_rate", group={"sex": "Female"}).count == 60
    assert refused.to_json() == approved.to_json()


def test_required_category_and_unknown_count_are_complete(tmp_path):
    result = audit_cells(tmp_path, {("Male", "Asian", "old"): (1, 3), ("Female", None, "young"): (1, 2)})
    rate = result.find_measure(metric="selection_rate", group={"race": "Asian"})
    assert (rate.count, rate.n) == (1, 3)
    assert result.find_measure(metric="unknown_category").count == 2


def test_required_pair_is_shown_although_another_attribute_excludes_its_subjects(tmp_path):
    counts = {("Male", "Asian", "old"): (1, 3), ("Female", "Asian", "young"): (30, 50)}
    rate = audit_cells(tmp_path, counts).find_measure(metric="selection_rate", group={"sex": "Male", "race": "Asian"})
    assert (rate.count, rate.n) == (1, 3)


def test_small_category_is_shown_only_under_the_framework(tmp_path):
    log = make_group_log(LARGE_CELLS | {("Male", "Asian", "young"): (1, 3)}, ("sex", "race", "age"))
    result = run_fairness_checks(tmp_path, log, "[protected]\nsex = {}\nrace = {}")
    assert b"Asian" not in result.to_json()


def test_group_that_only_the_system_file_names_is_not_required(tmp_path):
    log = make_group_log(LARGE_CELLS | {("X", "White", "young"): (1, 3)}, ("sex", "race", "age"))
    tables = '[protected]\nsex = { groups = { Male = ["Male"], Female = ["Female"], Nonbinary = ["X"] } }\nrace = {}'
    result = run_fairness_checks(tmp_path, log, tables, SYSTEM)
    assert (result.counts.suppressed, result.select(group={"sex": "Nonbinary"})) == (3, [])


def test_required_pair_less_a_finer_intersection_isolates_nobody(tmp_path):
    """The report's own tables hide both Asian pairs, but the law's show them."""
    counts = {(sex, race, "old"): (30, 50) for sex, race, _ in LARGE_CELLS} | {("Male", "Asian", "young"): (1, 3)}
    result = audit_cells(
        tmp_path, counts | {("Female", "Asian", "young"): (20, 40), ("Female", "Asian", "old"): (1, 8)}
    )
    assert result.find_measure(metric="selection_rate", group={"sex": "Female", "race": "Asian"}).count == 21
    assert not result.select(group={"sex": "Female", "race": "Asian", "age": "young"}, withheld=False)
