"""Drafting a system file with `lookback init`, and auditing a log with the draft."""

import json
import os
import pty
import re
import subprocess
import sys
import tomllib

import pytest

from lookback.config import Bundle
from lookback.errors import InputError
from lookback.services.audits.file_input import read_decision_log
from lookback.services.systems.drafting import draft_system_file
from tests.support.common import ROOT, get_public_data, run_checks
from tests.support.records import NAMES, RECORDS, ROWS, format_csv, select_period, write_file
from tests.support.service import invoke_command

# Approvals and decisions by race in the HMDA register.
EXPECTED_APPROVAL_COUNTS = {
    "White": (301, 410),
    "Black or African American": (49, 67),
    "Asian": (61, 91),
    "unknown": (399, 603),
}
# The one applicant under 25 was denied and has no recorded race. With age as an attribute, that decision is suppressed.
EXPECTED_COUNTS_WITH_AGE = EXPECTED_APPROVAL_COUNTS | {"unknown": (399, 602)}


def replace_placeholders(path, *answers):
    text = path.read_text()
    assert text.count('= "FILL IN"') == len(answers)
    for answer in answers:
        text = text.replace('= "FILL IN"', f"= {answer}", 1)
    path.write_text(text)


def write_draft(log, output_directory, **options):
    """Write draft.toml. Return its parsed tables and its placeholder keys."""
    path, placeholder_keys = draft_system_file(log, output_directory / "draft.toml", **options)
    return tomllib.loads(path.read_text()), placeholder_keys


def get_approval_counts(measures):
    rates = [
        measure
        for measure in measures
        if measure["metric"] == "favourable_rate" and list(measure["group"] or ()) == ["race"]
    ]
    return {
        measure["group"]["race"]: (measure["count"], measure["n"])
        for measure in rates
        if measure["group"]["race"] in EXPECTED_APPROVAL_COUNTS
    }


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_hmda_draft_is_auditable_after_replacing_three_placeholders(tmp_path):
    log, system = get_public_data("hmda/register_2024.csv"), tmp_path / "hmda.toml"
    assert "decision.favourable" in invoke_command("init", log, "--out", system)
    with pytest.raises(InputError, match=r"decision\.favourable, decision\.unfavourable, decision\.ignore"):
        invoke_command("audit", system, log, "--out", tmp_path)
    replace_placeholders(system, "[1, 2]", "[3]", "[4, 5, 8]")
    assert "1,239 of 1,442 decisions audited" in invoke_command("audit", system, log, "--out", tmp_path)
    assert (
        get_approval_counts(json.loads((tmp_path / "results.json").read_text())["measures"]) == EXPECTED_COUNTS_WITH_AGE
    )
    features = Bundle.load(system).system.features
    assert {"income", "debt_to_income_ratio"} <= set(features)
    assert not {"interest_rate", "denial_reason-1", "applicant_race-1"} & set(features)


def test_hmda_example_matches_expected_approval_counts(tmp_path):
    system, log = ROOT / "examples/hmda/hmda.toml", get_public_data("hmda/register_2024.csv")
    result = run_checks(["fairness"], system, log)
    assert get_approval_counts(result.to_dict()["measures"]) == EXPECTED_COUNTS_WITH_AGE
    without_age = tmp_path / "without_age.toml"
    without_age.write_text(system.read_text().replace("\nage = ", "\n# age = "))
    result = run_checks(["fairness"], without_age, log)
    assert get_approval_counts(result.to_dict()["measures"]) == EXPECTED_APPROVAL_COUNTS


def test_named_model_inputs_determine_features(tmp_path):
    data_directory = get_public_data("german")
    tables, _ = write_draft(data_directory / "decisions.csv", tmp_path, model_path=data_directory / "lr.onnx")
    assert [tables[name]["field"] for name in ("decision", "score", "outcome")] == ["result", "p_good", "risk"]
    replace_placeholders(tmp_path / "draft.toml", '"approved"', '"declined"', '"> 0.5"', '"good"', '"bad"')
    result = run_checks(["coverage"], tmp_path / "draft.toml", data_directory / "decisions.csv")
    assert (result.counts.audited, len(result.system.features)) == (300, 20)


def test_single_tensor_model_leaves_features_placeholder(tmp_path):
    data_directory = get_public_data("german")
    assert (
        "models.v1.features"
        in write_draft(data_directory / "decisions.csv", tmp_path, model_path=data_directory / "lr_tensor.onnx")[1]
    )


def test_draft_rejects_model_input_missing_from_log(tmp_path):
    with pytest.raises(InputError, match="input 'status', which is not a field of the log"):
        write_draft(get_public_data("compas/decisions.csv"), tmp_path, model_path=get_public_data("german/lr.onnx"))


def test_draft_generates_column_names_for_headerless_file(tmp_path):
    log = get_public_data("adult/adult.test")
    tables, _ = write_draft(log, tmp_path, decision_field="column_15", ask=lambda question: [">50K."])
    assert len(tables["log"]["columns"]) == 15
    decisions = select_period(read_decision_log(Bundle.load(tmp_path / "draft.toml").system, log, None, {}))
    assert (len(decisions), decisions.get_column("favourable").sum()) == (16_281, 3_846)


def format_csv_with_dates(*dates):
    return format_csv([NAMES, *([row[0], date, *row[2:]] for row, date in zip(ROWS, dates, strict=True))])


@pytest.mark.parametrize(
    ("last_date", "expected_format"),
    [("12/04/2026", "FILL IN"), ("13/04/2026", "%d/%m/%Y"), ("4/13/2026", "%m/%d/%Y")],
)
def test_time_format_is_inferred_only_if_unambiguous(tmp_path, last_date, expected_format):
    tables, placeholder_keys = write_draft(
        write_file(tmp_path, format_csv_with_dates("03/04/2026", "04/04/2026", "05/04/2026", last_date)), tmp_path
    )
    assert (tables["log"]["id"], tables["log"]["time_format"]) == ("application_no", expected_format)
    assert "decision.favourable" in placeholder_keys


def test_draft_escapes_toml_syntax_in_names_and_values(tmp_path):
    name, value = 'a "b".c\\ = [x]', 'x"\n[models.v9]\x7f\\'
    records = [{"result": value if n % 2 else "approved", name: n, "person": {"sex": "fm"[n % 2]}} for n in range(9)]
    log = write_file(tmp_path, json.dumps(records), "log.json")
    tables, placeholder_keys = write_draft(log, tmp_path, ask=lambda question: ["approved"])
    assert (placeholder_keys, list(tables["features"]), tables["protected"]) == (
        [],
        [name],
        {"sex": {"field": "person.sex"}},
    )
    counts = select_period(read_decision_log(Bundle.load(tmp_path / "draft.toml").system, log, None, {})).counts
    assert counts.audited == 9


def test_draft_omits_rare_and_extreme_values(tmp_path):
    names = ["id", "decided_at", "result", "income", "job", "religion"]
    rows = [[n, "2026-11-02", ("approved", "declined")[n % 2], 30_011 + n, "clerk", "None"] for n in range(60)]
    rows[0] = [0, "2026-11-03 04:17", "approved", 987_654, "harbour master", "Zoroastrian"]
    rows[1][3] = "ask Mrs Okafor"
    tables, _ = write_draft(write_file(tmp_path, format_csv([names, *rows])), tmp_path)
    text = (tmp_path / "draft.toml").read_text()
    assert (list(tables["features"]), list(tables["protected"])) == (["income", "job"], ["religion"])
    assert '"clerk" (59), 1 more' in text
    assert not re.search(r"04:17|987|990000|300[1-7]\d|harbour|Zoro|Okafor", text)


def test_feature_with_thousands_separator_is_inferred_as_integer(tmp_path):
    rows = [["approved", f"{n}.250", f"0,{n}"] for n in range(1, 9)]
    tables, _ = write_draft(
        write_file(tmp_path, format_csv([["result", "loan", "share"], *rows], delimiter=";")), tmp_path
    )
    assert tables["features"] == {"loan": {"type": "integer"}, "share": {"type": "number"}}


def test_draft_does_not_overwrite_existing_file(tmp_path):
    write_file(tmp_path, "original", "draft.toml")
    with pytest.raises(InputError, match="exists"):
        write_draft(write_file(tmp_path, json.dumps(RECORDS)), tmp_path)
    assert (tmp_path / "draft.toml").read_text() == "original"


def test_init_prompts_on_terminal(tmp_path):
    log = write_file(tmp_path, format_csv_with_dates("03/04/2026", "04/04/2026", "05/04/2026", "06/04/2026"))
    master_fd, slave_fd = pty.openpty()
    # Answers: month first; an invalid choice; approved; declined; skip the outcome.
    os.write(master_fd, b"b\nz\na\na\n\n")
    command = [sys.executable, "-m", "lookback", "init", log]
    subprocess.run(command, stdin=slave_fd, stdout=slave_fd, cwd=tmp_path, check=True, timeout=120)
    os.close(slave_fd)
    os.close(master_fd)
    tables = tomllib.loads((tmp_path / "log.toml").read_text())
    assert tables["log"]["time_format"] == "%m/%d/%Y"
    assert list(tables["decision"].values()) == ["result", ["approved"], ["declined"], ["withdrawn"]]
    assert tables["outcome"]["favourable"] == "FILL IN"


@pytest.mark.parametrize("command", ["init", "audit", "push"])
def test_help_shows_example_without_importing_data_libraries(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "lookback", command, "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert re.search(rf"Examples?:\s+lookback {command}", process.stdout)
    assert not re.search(r"\| +(numpy|pandas|pyarrow|sqlalchemy)$", process.stderr, re.MULTILINE)
