"""The statutory tables. The law's own worked examples are in tests/acceptance/test_published_fairness.py."""

import pandas as pd
import pytest

from lookback.errors import InputError
from tests.support.fairness import DECISION_SYSTEM, make_group_log, run_fairness_checks
from tests.support.reports import render_section

FRAMEWORK = 'frameworks = ["nyc-local-law-144"]\n'
PROTECTED_TABLE = "[protected]\nsex = {}\nrace = {}"
LARGE_CELLS = {("Male", "White"): (5, 20), ("Female", "White"): (15, 20)}


def audit_cells(directory, counts, system=DECISION_SYSTEM):
    return run_fairness_checks(directory, make_group_log(counts, ("sex", "race")), PROTECTED_TABLE, FRAMEWORK + system)


def test_scoring_rate_counts_scores_below_median_if_lower_is_favourable(tmp_path):
    result = audit_cells(tmp_path, LARGE_CELLS, 'name = "s"\n[score]\nfield = "ok"\nfavourable = "< median"\n')
    assert {m.group["sex"]: m.count for m in result.select(metric="scoring_rate")[:2]} == {"Male": 15, "Female": 5}


def test_tables_include_subjects_excluded_from_other_checks(tmp_path):
    result = audit_cells(tmp_path, LARGE_CELLS | {("Male", "Asian"): (1, 3)})
    rate = result.find_measure(metric="selection_rate", group={"race": "Asian"})
    assert (rate.count, rate.n, result.counts.suppressed) == (1, 3, 3)
    sizes = [result.find_measure(metric=m, group={"sex": "Male"}).n for m in ("selection_rate", "favourable_rate")]
    assert sizes == [23, 20]


def test_rare_non_statutory_category_is_in_no_table(tmp_path):
    result = audit_cells(tmp_path, LARGE_CELLS | {("Male", "Sealander"): (3, 3)})
    assert b"Sealander" not in result.to_json()
    men = result.find_measure(metric="selection_rate", group={"sex": "Male"})
    assert (men.count, men.n, result.counts.suppressed) == (5, 20, 3)
    assert result.find_measure(metric="selection_impact_ratio", group={"race": "White"}).value == 1


def audit_attributes(directory, names, keys=""):
    log = make_group_log({("x",) * len(names): (5, 20), ("y",) * len(names): (15, 20)}, names)
    tables = "[protected]\n" + "".join(f'"{name}" = {{}}\n' for name in names) + f"[fairness]\n{keys}"
    return run_fairness_checks(directory, log, tables, FRAMEWORK + DECISION_SYSTEM)


@pytest.mark.parametrize(
    ("names", "keys", "expected"),
    [
        (("sexual_orientation", "gender", "race"), "", {"gender", "race"}),
        (
            ("same_sex_partner", "Applicant Sex", "grace_period", "Race/Ethnicity"),
            "",
            {"Applicant Sex", "Race/Ethnicity"},
        ),
        (("sexual_orientation", "race"), "", set()),
        (("sex", "q1", "q2"), 'sex_attribute = "q1"\nrace_attribute = "q2"', {"q1", "q2"}),
    ],
)
def test_attributes_are_matched_by_whole_name_or_declared(tmp_path, names, keys, expected):
    result = audit_attributes(tmp_path, names, keys)
    assert {name for m in result.select(metric="selection_rate") for name in m.group} == expected
    assert bool(result.select(check="local_law_144", status="not_assessed")) == (not expected)


def test_declared_attribute_must_be_protected(tmp_path):
    with pytest.raises(InputError, match=r"fairness.sex_attribute: 'gendr' is not in \[protected\]"):
        audit_attributes(tmp_path, ("gender", "race"), 'sex_attribute = "gendr"')


@pytest.mark.parametrize("time_key", ['time = "at"', ""])
def test_tables_count_each_subject_once_by_the_last_stage(tmp_path, time_key):
    counts = {("Male", "White"): (60, 100), ("Female", "White"): (50, 100), (None, "White"): (20, 20)}
    screened = make_group_log(counts, ("sex", "race")).assign(who=range(220), at="2026-11-02", points=range(220))
    interviewed = screened[screened["ok"] == 1].assign(at="2026-11-09", ok=lambda log: log["who"] % 2, points=None)
    tables = f'{PROTECTED_TABLE}\n[log]\nsubject = "who"\n{time_key}\n[score]\nfield = "points"\n'
    log = pd.concat([screened, interviewed]).astype({"points": float})
    result = run_fairness_checks(tmp_path, log, tables, FRAMEWORK + DECISION_SYSTEM)
    unknown = result.find_measure(metric="unknown_category")
    assert (unknown.count, unknown.n, result.counts.audited) == (20, 220, 350)
    rates = [result.find_measure(metric="selection_rate", group={"sex": sex}) for sex in ("Male", "Female")]
    assert [(rate.count, rate.n) for rate in rates] == [(30, 100), (25, 100)]
    assert result.find_measure(metric="scoring_rate", group={"sex": "Male"}).n == 100


def test_section_says_when_median_is_best_score(tmp_path):
    cells = {("Male", "White"): (20, 40), ("Female", "White"): (30, 40)}
    result = audit_cells(tmp_path, cells, 'name = "s"\n[score]\nfield = "ok"\nfavourable = ">= median"\n')
    assert "The median is also the best score" in render_section(result, "local_law_144")
