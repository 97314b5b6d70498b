"""The hiring example through the commands, and what `lookback init` drafts for each shape of decision."""

import runpy
import subprocess
import tomllib

import numpy as np
import pandas as pd
import pytest

from lookback.config.bundle import parse_system
from lookback.results import Result
from lookback.services.systems.drafting import draft_system_file
from tests.support.common import ROOT, run_checks, run_cli
from tests.support.funnels import STAGES, TABLES_BY_LAYOUT, convert_layout, draw_candidates, draw_rankings
from tests.support.reports import assert_page_one_takes_two_minutes

EXAMPLE = ROOT / "examples" / "hiring"


def test_hiring_example_finds_the_interview_and_counts_people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(EXAMPLE / "generate.py", run_name="__main__")
    run_cli("audit", EXAMPLE / "hiring.toml", "decisions.csv", "--out", "report")
    result, log = Result.from_json((tmp_path / "report/results.json").read_bytes()), pd.read_csv("decisions.csv")

    (finding,) = result.findings
    assert {(cause.target, cause.group["sex"]) for cause in finding.causes} == {("interview", "Female")}
    decided = log[log["result"] != "withdrawn"]
    interviews = decided[decided["stage"] == "interview"].assign(passed=lambda rows: rows["result"] == "pass")
    expected = interviews.groupby("requisition")["passed"].transform("mean")
    assert finding.people == round((expected - interviews["passed"])[interviews["sex"] == "Female"].sum()) == 216
    assert result.find_measure(metric="unknown_category").n == decided["candidate_id"].nunique() == 11_528
    assert_page_one_takes_two_minutes((tmp_path / "report/report.pdf").read_bytes())
    text = subprocess.run(["pdftotext", "report/report.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert subprocess.check_output(["sha256sum", "decisions.csv"], text=True).split()[0] in text
    assert all(
        phrase in text for phrase in ("Stage by stage", "Interview: women", "at the stage “screen”", "synthetic")
    )


def draft_system(directory, log):
    def ask(question):
        return [
            choice for choice in question.choices if choice == ("fail" if "unfavourable" in question.text else "pass")
        ]

    log.to_csv(directory / "log.csv", index=False)
    return draft_system_file(directory / "log.csv", directory / "draft.toml", ask=ask)


@pytest.mark.parametrize("layout", TABLES_BY_LAYOUT)
def test_init_drafts_each_layout_of_a_funnel(tmp_path, layout):
    candidates = draw_candidates(np.random.default_rng(0), 800, withdrawal_rate=0).rename(columns={"g": "sex"})
    path, placeholders = draft_system(tmp_path, convert_layout(candidates, layout))
    system = parse_system(path.read_text())
    assert not placeholders
    assert ([stage.name for stage in system.decided_stages], system.log.requisition) == (STAGES, "requisition")
    assert not {*STAGES, "furthest", "stage"} & set(system.features)
    rate = run_checks(["fairness"], path, tmp_path / "log.csv").find_measure(target="interview", group=None)
    assert (rate.count, rate.n) == ((candidates["interview"] == "pass").sum(), candidates["interview"].count())


def test_init_leaves_a_placeholder_for_a_stage_of_unknown_order(tmp_path):
    log = pd.DataFrame({"last_stage": ["applied", "interview", "hired", "coffee chat"] * 20, "sex": list("fm") * 40})
    assert draft_system(tmp_path, log)[1] == ["stages[3].name"]


def test_init_drafts_a_zero_based_ranking(tmp_path):
    log = draw_rankings(np.random.default_rng(0), [30] * 20).assign(rank=lambda log: log["rank"] - 1)
    path, placeholders = draft_system(tmp_path, log.assign(score=1 / (log["rank"] + 2)))
    assert tomllib.loads(path.read_text())["ranking"] == {
        "query": "query",
        "rank": "rank",
        "first_rank": 0,
        "top": [10],
    }
    assert not placeholders


def test_init_proposes_the_order_of_classes(tmp_path):
    log = pd.DataFrame({"result": ["approved", "declined", "referred", "withdrawn"] * 20, "sex": list("fm") * 40})
    assert '# order = ["declined", "referred", "approved"]' in draft_system(tmp_path, log)[0].read_text()
