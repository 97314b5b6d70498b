"""The scenarios, scoring and command line of `benchmarks.detection`. The rates require the full benchmark."""

import json
import subprocess
import sys

import pytest

from benchmarks.detection import runs
from benchmarks.detection.registry import SCENARIOS
from benchmarks.detection.scenario import Harm
from tests.support.common import ROOT, get_public_data


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_is_audited_without_error(name):
    if public_data := SCENARIOS[name].public_data:
        get_public_data(public_data)

    assert runs.run_audit_and_group_tests(name, 300, seed=0)["error"] is None


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        ({"group": {"sex": "female"}, "segment": {"branch": "north"}}, True),
        ({"group": {"sex": "male"}, "segment": {"branch": "north"}}, False),
        ({"group": {"sex": "female"}, "segment": {"branch": "south"}}, False),
        ({"group": {"sex": "female"}}, False),
    ],
)
def test_harm_matches_only_its_group_and_segment(failure, expected):
    harm = Harm({"sex": "female"}, segment={"branch": "north"})

    assert harm.matches({"check": "fairness", "metric": "impact_ratio", **failure}) is expected


def test_command_resumes_from_results_file(tmp_path):
    results_path = tmp_path / "results.jsonl"
    name = "declared_reference_fares_worst"
    stored_row = {"scenario": name, "size": 5000, "seed": 0, "flagged": {"lookback": True, "four_fifths": False}}
    results_path.write_text(json.dumps(stored_row) + "\n")
    options = f"--scenarios {name} --sizes 5000 --runs 2 --evidently-runs 0 --jobs 1".split()

    command = [sys.executable, "-m", "benchmarks.detection", *options, "--results", results_path]
    stdout = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    assert [json.loads(line)["seed"] for line in results_path.read_text().splitlines()] == [0, 1]
    # The true ratio is at most 0.7, so the new run detects it.
    assert "| declared reference fares worst | 5,000 | 100% (2/2) | 50% (1/2) |" in stdout
