"""The recall of each class, compared between groups."""

import pandas as pd
import pytest
from sklearn.metrics import recall_score

from tests.support.common import run_checks, write_system_file

SIDES = 'favourable = ["standard", "premium"]\nunfavourable = ["basic"]\n'
SYSTEM = f'name = "test"\n[protected]\ng = {{}}\n[decision]\nfield = "tier"\n{SIDES}[outcome]\nfield = "truth"\n{SIDES}'


def make_log(group, size, missed_count):
    """Return `size` cases of each class. `missed_count` of the premium ones are decided as standard."""
    truth = pd.Series(["premium", "standard", "basic"]).repeat(size).reset_index(drop=True)
    return pd.DataFrame({"g": group, "truth": truth, "tier": truth.mask(truth.index < missed_count, "standard")})


def audit_groups(directory, *logs):
    return run_checks(["performance"], write_system_file(directory, SYSTEM), pd.concat(logs, ignore_index=True))


def test_lower_recall_of_one_favourable_class_fails(tmp_path):
    logs = make_log("a", 400, 40), make_log("b", 400, 160)
    result = audit_groups(tmp_path, *logs)
    (failure,) = result.select(metric="class_recall_difference", status="fail")
    a, b = (recall_score(log["truth"], log["tier"], labels=["premium"], average="macro") for log in logs)
    assert (failure.scenario, failure.group, failure.value) == ("premium", {"g": "b"}, pytest.approx(b - a))
    assert "said so for 60% of people of g b, against 90%" in result.findings[0].sentence


def test_equal_recalls_pass(tmp_path):
    result = audit_groups(tmp_path, make_log("a", 900, 90), make_log("b", 900, 90))
    assert {m.status for m in result.select(metric="class_recall_difference")} == {"pass"}


def test_difference_is_omitted_where_a_recall_is_withheld(tmp_path):
    result = audit_groups(tmp_path, make_log("a", 400, 40), make_log("b", 50, 5), make_log("c", 6, 3))
    assert {m.group["g"] for m in result.select(scenario="premium", withheld=True)} == {"b", "c"}
    assert not result.select(metric="class_recall_difference")


def test_equal_recalls_do_not_pass_if_a_fifth_of_the_outcomes_are_missing(tmp_path):
    logs = (make_log(group, 900, 90) for group in "ab")
    result = audit_groups(tmp_path, *(log.assign(truth=log["truth"].mask(log.index % 5 == 0)) for log in logs))
    assert {m.status for m in result.select(metric="class_recall_difference")} == {"inconclusive"}
