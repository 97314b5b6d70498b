"""The explanation and recourse checks together, with their report sections."""

import pandas as pd
import pytest

from tests.support.common import copy_example, run_checks
from tests.support.loans import FEATURES, SYSTEM, write_loan_system
from tests.support.reports import render_section

CHECK_NAMES = ["explanation", "recourse"]


def render_sections(result):
    return "".join(render_section(result, check) for check in CHECK_NAMES)


def remove_config(start, end=None):
    """Return the loan system's text without the part from `start` up to `end`, or up to the end of the text."""
    return SYSTEM[: SYSTEM.index(start)] + (SYSTEM[SYSTEM.index(end) :] if end else "")


def test_samples_are_reported_and_independent_of_record_order(tmp_path):
    samples_table = "[samples]\nexplanation = 100\nrecourse = 50\n"
    system, log = write_loan_system(tmp_path, "lightgbm", 500, edit=lambda text: text + samples_table)
    result, shuffled = (run_checks(CHECK_NAMES, system, rows) for rows in (log, log.sample(frac=1, random_state=0)))
    assert (result.measures, result.series, result.cases) == (shuffled.measures, shuffled.series, shuffled.cases)
    assert render_sections(result).count("a random sample of") == 2


# The system file, a transformation of the log, and whether importance and recourse_rate then have a value.
INCOMPLETE_INPUTS = {
    "no model": (remove_config("[models"), None, False, False),
    "no features": (remove_config("[features]"), None, False, False),
    "no protected attributes": (remove_config("[protected]", "[models"), None, True, True),
    "no reference": (remove_config("reference", "[log]"), None, True, True),
    "no cutoff": (remove_config('favourable = "> 0.5"', "[features]"), None, True, False),
    "no score": (remove_config("[score]", "[features]"), None, True, False),
    "amounts only": (
        remove_config("[decision]", "[features]") + '[amount]\nfield="p"\nfavourable="higher"',
        None,
        True,
        False,
    ),
    "median cutoff": (SYSTEM.replace("> 0.5", "> median"), None, True, True),
    "all favourable": (SYSTEM, lambda log: log.assign(result="yes"), True, False),
    "all rejected": (SYSTEM, lambda log: log.assign(result=""), False, False),
    "three records": (SYSTEM, lambda log: log[:3], False, False),
    "unknown category": (SYSTEM, lambda log: log.assign(home="castle"), False, False),
    "null values": (SYSTEM, lambda log: log.assign(debt=log["debt"].where(log.index % 3 > 0)), True, True),
    "unreadable values": (
        SYSTEM,
        lambda log: log.assign(term=log["term"].astype(str).where(log.index % 3 > 0, "?")),
        True,
        True,
    ),
    "constant features": (
        remove_config("reference", "[log]"),
        lambda log: log.assign(**log.loc[0, FEATURES].to_dict(), result="yes"),
        True,
        False,
    ),
}


@pytest.mark.parametrize(
    ("system_text", "transform_log", "has_importance", "has_recourse"),
    INCOMPLETE_INPUTS.values(),
    ids=INCOMPLETE_INPUTS,
)
def test_incomplete_inputs_yield_computable_measures(
    tmp_path, system_text, transform_log, has_importance, has_recourse
):
    system, log = write_loan_system(tmp_path, size=80)
    system.write_text(system_text)
    result = run_checks(CHECK_NAMES, system, (transform_log or pd.DataFrame)(log))
    assert (result.find_measure(metric="importance").value is not None) == has_importance
    assert (result.find_measure(metric="recourse_rate").value is not None) == has_recourse
    assert "Recourse and counterfactuals" in render_sections(result)


def test_case_without_counterfactual_is_not_described_as_impossible(tmp_path):
    page = render_sections(run_checks(["recourse"], *copy_example("insurance", tmp_path)))
    assert "A case with no counterfactual found" in page
    assert "impossible" not in page.lower()


def test_feature_labels_are_html_escaped_once(tmp_path):
    system, log = write_loan_system(tmp_path, edit=lambda text: text.replace('"Income"', '"<i>R&D</i>"'), cutoff=0.995)
    page = render_sections(run_checks(CHECK_NAMES, system, log))
    assert "&lt;i&gt;R&amp;D" in page
    assert "<i>R" not in page
    assert "&amp;lt;" not in page
