"""The scorecard review, through the commands: its planted effects are found, and `init` drafts its features."""

import json
import shutil
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.common import ROOT, run_cli
from tests.support.reports import assert_page_one_takes_two_minutes
from tests.support.service import invoke_command


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = shutil.copytree(ROOT / "examples/scorecard", tmp_path_factory.mktemp("example") / "scorecard")
    subprocess.run([sys.executable, "generate.py"], cwd=directory, check=True)
    return directory


@pytest.fixture(scope="module")
def log(directory):
    return pd.read_csv(directory / "decisions.csv")


@pytest.fixture(scope="module")
def measures(directory):
    options = ["--as-of", "2027-01-01", "--out", directory / "out", "--decisions", directory / "explained.csv"]
    run_cli("audit", directory / "scorecard.toml", directory / "decisions.csv", *options)
    return json.loads((directory / "out/results.json").read_text())["measures"]


def find_measure(measures, metric, **fields):
    fields = dict.fromkeys(["group", "feature", "segment", "scenario", "method"]) | fields | {"metric": metric}
    (measure,) = [item for item in measures if all(item.get(name) == value for name, value in fields.items())]
    return measure


@pytest.mark.usefixtures("measures")
def test_report_is_brief_and_reconciles_stability_with_drift(directory):
    assert_page_one_takes_two_minutes((directory / "out/report.pdf").read_bytes())
    assert (
        "against stricter limits, and fails for Revolving utilisation." in (directory / "out/report.html").read_text()
    )


def test_scorecard_reproduces_the_logged_scores_and_reasons(directory, log, measures):
    assert find_measure(measures, "replay_agreement")["count"] == len(log)
    assert find_measure(measures, "reason_agreement")["value"] == 1
    explained = pd.read_csv(directory / "explained.csv", index_col="id")
    declined = log[(log["decision"] == "declined") & log["override_reason"].isna()].set_index("application_id")
    for column in ("reason_1", "reason_2"):
        assert explained.loc[declined.index, column].tolist() == declined[column].tolist()


def test_validation_tables_show_the_broker_loans(log, measures):
    booked = log[(log["decided_on"] < "2026") & log["status"].notna()]
    expected_gini = 2 * roc_auc_score(booked["status"] == "good", booked["score"]) - 1
    assert find_measure(measures, "gini")["value"] == pytest.approx(expected_gini)
    bad_rates = (booked["status"] == "bad").groupby(booked["channel"]).mean()
    for channel, expected_rate in bad_rates.items():
        assert find_measure(measures, "bad_rate", segment={"channel": channel})["value"] == pytest.approx(expected_rate)
    ratios = [item for item in measures if item["metric"] == "segment_bad_rate_ratio"]
    assert [item["segment"] for item in ratios if item["status"] == "fail"] == [{"channel": "broker"}]


def test_only_utilisation_drifts(measures):
    assert {item["feature"] for item in measures if (item["check"], item["status"]) == ("drift", "fail")} == {
        "utilisation"
    }


def test_init_takes_the_features_and_codes_from_a_scorecard(directory, tmp_path):
    scorecard = tmp_path / "card.csv"
    scorecard.write_text("variable,bin,points\nIncome,<30k,0\n,30k+,9\n,-1,4\nhousing,rent,0\n,else,5\n")
    invoke_command("init", directory / "decisions.csv", "--model", scorecard, "--out", tmp_path / "draft.toml")
    draft = tomllib.loads((tmp_path / "draft.toml").read_text())
    assert draft["features"] == {"income": {"type": "integer", "missing": [-1]}, "housing": {"type": "category"}}
    assert draft["score"]["kind"] == "points"
    assert list(draft["models"].values()) == [{"file": "card.csv"}]
