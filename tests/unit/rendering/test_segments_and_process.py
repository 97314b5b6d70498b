"""The report's text on segments, overrides, attrition and repeated profiles."""

import re

import numpy as np
import pandas as pd

from tests.support.common import run_checks, write_system_file
from tests.support.fairness import DECISION_SYSTEM, PROTECTED_TABLE, make_group_log
from tests.support.reports import render_section


def render_text(directory, check, log, tables):
    result = run_checks([check], write_system_file(directory, DECISION_SYSTEM + tables), log)
    return " ".join(re.sub("<[^>]+>", " ", render_section(result, check)).split())


def test_failed_segment_has_a_row(tmp_path):
    counts = {(group, branch): (350, 500) for group in "ab" for branch in "NSEW"} | {("a", "S"): (150, 500)}
    tables = PROTECTED_TABLE + '[fairness]\nsegments = ["branch"]\n'
    text = render_text(tmp_path, "fairness", make_group_log(counts, ("g", "branch")), tables)
    assert "Of 4 comparisons, 1 failed" in text
    assert "Branch: S g a g b 500 30% against 70%" in text


def test_unequal_withdrawal_has_a_row(tmp_path):
    log = make_group_log({"a": (150, 1000), "b": (30, 1000)})
    log["ok"] = np.where(log["ok"], "withdrawn", (log.index % 2).astype(str))
    text = render_text(tmp_path, "fairness", log, 'ignore = ["withdrawn"]\n' + PROTECTED_TABLE)
    assert "Withdrawn g a 15.0% g b: 3.0% at most 2.00" in text


def test_repeated_profiles_name_the_key_to_set(tmp_path):
    people = pd.DataFrame({"x": range(100), "y": range(100), "g": ["a", "b"] * 50, "ok": 1})
    tables = PROTECTED_TABLE + '[features]\nx = { type = "number" }\ny = { type = "number" }\n'
    text = render_text(tmp_path, "coverage", pd.concat([people] * 5), tables)
    assert "400 decisions had all the feature and group values of an earlier one" in text
    assert "count 100 people. To count people exactly, set log.subject" in text
