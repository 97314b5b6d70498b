"""Value labels replace codes wherever they are printed, and change no key."""

import re

import numpy as np
import pandas as pd
import pytest

import lookback
from lookback.config.bundle import parse_system
from lookback.errors import InputError
from lookback.formatting import format_group_phrase
from lookback.rendering.csv_export import render_controls_csv, render_measures_csv
from lookback.rendering.environment import render_template
from lookback.rendering.explanation import render_explanation_text
from lookback.rendering.pages.report import build_report_view
from lookback.rendering.report_email import render_report_email, render_verdicts_email
from tests.support.common import ROOT, get_public_data, run_checks
from tests.support.records import write_file

SYSTEM = """
name = "s"
reference = "reference.csv"
[decision]
field = "result"
order = ["zq1", "zq2", "zq3"]
labels = { zq1 = "declined", zq2 = "referred", zq3 = "approved" }
[outcome]
field = "repaid"
favourable = [1]
unfavourable = [0]
[features.purpose]
type = "category"
labels = { ZQ4 = "New car", ZQ5 = "Used <b>car</b>" }
[protected.sex]
labels = { zq6 = "Female", zq7 = "Male" }
[fairness]
explained_by = ["purpose"]
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Return the results with and without labels, for a log with a gap, a weak slice and a shift from its reference."""
    directory, rng, size = tmp_path_factory.mktemp("labels"), np.random.default_rng(0), 3000
    is_female, is_new_car = rng.random((2, size)) < 0.5
    rank = np.digitize(rng.random(size) - 0.4 * is_female, [0.2, 0.4])
    frame = pd.DataFrame(
        {
            "result": np.array(["zq1", "zq2", "zq3"])[rank],
            "repaid": ((rank == 2) ^ (rng.random(size) < np.where(is_new_car, 0.5, 0.05))).astype(int),
            "purpose": np.where(is_new_car, "zq4", "zq5"),
            "sex": np.where(is_female, "zq6", "zq7"),
        }
    )
    frame[(is_female & is_new_car) | (rng.random(size) < 0.2)].to_csv(directory / "reference.csv", index=False)
    frame.to_csv(directory / "log.csv", index=False)
    checks = ["coverage", "fairness", "performance", "drift"]
    return [
        run_checks(checks, write_file(directory, text, "system.toml"), directory / "log.csv")
        for text in (SYSTEM, re.sub(r"\nlabels = .*", "", SYSTEM))
    ]


def test_documents_print_labels_and_no_codes(results):
    result = results[0]
    html = render_template("report.html", build_report_view(result), logo_url=None, is_screen=False)
    documents = [html, *render_report_email(result), *render_verdicts_email(result)]
    documents += [render(result).decode() for render in (render_measures_csv, render_controls_csv)]
    assert not re.findall(r".{0,60}zq\d.{0,30}", "\n".join(documents), re.IGNORECASE)
    assert any("women had" in finding.sentence for finding in result.findings)
    assert "purpose is New car" in html
    assert "<b>car" not in html


def test_labels_change_no_key(results):
    labelled, unlabelled = results
    assert [(m.key, m.value) for m in labelled.measures] == [(m.key, m.value) for m in unlabelled.measures]
    assert [finding.id for finding in labelled.findings] == [finding.id for finding in unlabelled.findings]
    assert labelled.to_dict()["system"]["labels"]["protected"] == {"sex": {"zq6": "Female", "zq7": "Male"}}


def test_explanation_prints_labels_and_keeps_logged_values(tmp_path):
    data_directory = get_public_data("german")
    for path in data_directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    system = write_file(tmp_path, (ROOT / "examples/german/german.toml").read_text(), "system.toml")
    profile = pd.read_csv(data_directory / "decisions.csv").query("result == 'declined' and status == 'A11'").iloc[0]
    explanation = lookback.explain(system, profile.to_dict())
    status = next(item for item in explanation.contributions if item.feature == "status")
    assert (status.value, status.value_label) == ("A11", "Overdrawn")
    assert explanation.plans
    assert not re.search(r"\bA\d\d", render_explanation_text(explanation))


def test_duplicate_labels_are_rejected():
    with pytest.raises(InputError, match="'zq6' and 'zq7' both have the label 'Male'"):
        parse_system(SYSTEM.replace("Female", "Male"))


def test_unlabelled_yes_is_phrased_as_clause():
    assert format_group_phrase({"sex": "f", "afam": "yes"}) == "women whose afam is “yes”"
