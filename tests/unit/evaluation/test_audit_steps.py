"""Tests of the four audit steps, against the thresholds in docs/methods/behaviour.md."""

import pytest

from lookback.evaluation.audit_steps import evaluate_audit_steps
from lookback.results import Measure


@pytest.mark.parametrize(
    ("count", "gap", "flip_rate", "p", "expected"),
    [(0, 0.1, 0, 0.05, "not_triggered"), (1, 0.101, 0.001, 0.049, "triggered")],
)
def test_steps_trigger_only_beyond_their_thresholds(count, gap, flip_rate, p, expected):
    steps = evaluate_audit_steps(
        [
            Measure("stress", "borderline_share", scenario="main", value=count / 100, count=count, n=100),
            Measure("stress", "borderline_gap", scenario="main", value=gap),
            Measure("stress", "flip_rate", model="v1", scenario="main", value=0),
            Measure("stress", "flip_rate", model="v2", scenario="main", value=flip_rate),
            Measure("drift", "ks", feature="age", p=0.5),
            Measure("drift", "ks", feature="income", p=p),
        ]
    )
    assert [step.status for step in steps] == [expected] * 4
    assert (steps[3].count, steps[3].n) == (count, 2)


def test_withheld_simulated_and_per_group_measures_leave_steps_not_assessed():
    steps = evaluate_audit_steps(
        [
            Measure("stress", "borderline_share", scenario="main", n=100, withheld=True),
            Measure("stress", "flip_rate", {"sex": "female"}, scenario="main", value=0.5),
            Measure("drift", "ks", feature="income", scenario="recession", p=0.001),
        ]
    )
    assert [step.status for step in steps] == ["not_assessed"] * 4
