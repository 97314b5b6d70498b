"""The groups that a finding names and counts, and the agreement of the controls with it."""

import numpy as np
import pandas as pd

from tests.support.common import run_checks, write_system_file
from tests.support.fairness import DECISION_SYSTEM, make_group_log, run_fairness_checks

FOUR_FIFTHS_SYSTEM = 'frameworks = ["four-fifths", "nist-ai-rmf"]' + DECISION_SYSTEM
DECLARED_REFERENCE = '[protected]\ng = { reference = "a" }\n'


def get_control(result, control_id):
    return next(control for control in result.controls if control.id == control_id)


def test_finding_names_and_counts_every_harmed_group(tmp_path):
    log = make_group_log({"a": (2800, 4000), "b": (1500, 3000), "c": (150, 500)})
    (finding,) = run_fairness_checks(tmp_path, log).findings
    assert finding.sentence.startswith("People of g c got")
    assert finding.sentence.endswith("A limit is also crossed for people of g b.")
    assert finding.people == (2100 - 1500) + (350 - 150)


def test_finding_on_decisions_also_names_a_gap_in_the_amount(tmp_path):
    log = make_group_log({"a": (1600, 2000), "b": (800, 2000)})
    log["interest_rate"] = np.random.default_rng(0).normal(6 + (log["g"] == "b"))
    tables = '[protected]\ng = {}\n[amount]\nfield = "interest_rate"\nfavourable = "lower"\n'
    (finding,) = run_fairness_checks(tmp_path, log, tables).findings
    assert finding.sentence.startswith("People of g b got")
    assert finding.sentence.endswith("The interest rate also differs between the groups by more than its limit.")


def test_same_people_under_two_attributes_are_one_finding(tmp_path):
    counts = {(g, h): (350, 500) for g in "ab" for h in "xy"} | {(None, None): (0, 200)}
    log = make_group_log(counts, ("g", "h"))
    (finding,) = run_fairness_checks(tmp_path, log, "[protected]\ng = {}\nh = {}\n").findings
    assert "whose g is not recorded" in finding.sentence
    assert "whose h is not recorded" in finding.sentence
    assert finding.people == 140


def test_different_people_under_two_attributes_are_two_findings(tmp_path):
    counts = {("a", "x"): (400, 500), ("a", "y"): (250, 500), ("b", "x"): (250, 500), ("b", "y"): (100, 500)}
    result = run_fairness_checks(tmp_path, make_group_log(counts, ("g", "h")), "[protected]\ng = {}\nh = {}\n")
    assert {finding.id for finding in result.findings} == {"fairness:g", "fairness:h"}


def test_finding_on_declared_reference_names_group_with_lower_rate(tmp_path):
    log = make_group_log({"a": (2400, 4000), "b": (850, 1000), "c": (550, 1000)})
    (finding,) = run_fairness_checks(tmp_path, log, DECLARED_REFERENCE).findings
    assert finding.sentence.endswith("People of g c had a lower rate than people of g a.")


def test_finding_names_declared_reference_that_it_counts(tmp_path):
    log = make_group_log({"a": (2400, 4000), "b": (850, 1000), "c": (300, 1000)})
    (finding,) = run_fairness_checks(tmp_path, log, DECLARED_REFERENCE).findings
    assert finding.sentence.endswith("A limit is also crossed for people of g a.")
    assert finding.people == (600 - 300) + (3400 - 2400)


def test_four_fifths_control_cites_ratio_to_highest_rate(tmp_path):
    log = make_group_log({"a": (7000, 10000), "b": (8200, 10000), "c": (6000, 10000)})
    control = get_control(run_fairness_checks(tmp_path, log, DECLARED_REFERENCE, FOUR_FIFTHS_SYSTEM), "1607.4(D)")
    assert control.status == "contradicted"
    assert control.evidence == [f"Adverse impact ratio, g c: {60 / 82:.2f}, past the limit of 0.80."]


def test_control_cites_the_group_that_the_finding_names(tmp_path):
    """Women fare worse in each product, and better overall."""
    counts = {
        ("f", "card"): (3800, 4750),
        ("f", "mortgage"): (100, 250),
        ("m", "card"): (1350, 1500),
        ("m", "mortgage"): (1750, 3500),
    }
    tables = '[protected]\nsex = {}\n[fairness]\nexplained_by = ["product"]\n'
    result = run_fairness_checks(tmp_path, make_group_log(counts, ("sex", "product")), tables, FOUR_FIFTHS_SYSTEM)
    assert result.findings[0].causes[0].group == {"sex": "f"}
    assert ", women: " in get_control(result, "MEASURE 2.11").evidence[0]


def test_explained_shift_asks_for_no_sample_size(tmp_path):
    rates = np.repeat([5, 7.5, 10, 12.5], 250)
    log = pd.DataFrame({"at": np.repeat(["2026-01-15", "2026-02-15"], 1000), "rate": [*rates, *rates + 0.01], "ok": 1})
    tables = 'unfavourable = [0]\n[log]\ntime = "at"\n[features]\nrate = { type = "number" }\n'
    result = run_checks(["drift"], write_system_file(tmp_path, DECISION_SYSTEM + tables), log[::4], period="2026-02")
    reason = result.find_measure(metric="ks", feature="rate").reason
    assert reason.endswith("too little to matter. These records are too few to rule out a further shift.")
