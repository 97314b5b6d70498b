"""The roles, codes and labels that `lookback init` drafts."""

import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.services.systems.drafting import draft_system_file
from tests.support.common import get_public_data
from tests.support.records import format_csv, read_from_file, write_file


def draft_tables(log, directory, favourable=None):
    def ask(question):
        return [favourable] if favourable and "are favourable" in question.text else []

    return tomllib.loads(draft_system_file(log, directory / "draft.toml", ask=ask)[0].read_text())


def test_public_hmda_draft_has_price_labels_and_no_joint_reference(tmp_path):
    tables = draft_tables(get_public_data("hmda/register_2024.csv"), tmp_path)
    assert [tables["protected"][name]["not_reference"] for name in ("sex", "race", "ethnicity")] == [["Joint"]] * 3
    assert tables["amount"] == {"field": "rate_spread", "favourable": "lower"}
    assert tables["decision"]["labels"]["3"] == "denied"


def test_boston_draft_finds_decision_and_race(tmp_path):
    log = get_public_data("boston/decisions.csv")
    tables = draft_tables(log, tmp_path, "no")
    assert tables["protected"] == {"race": {"field": "afam", "labels": {"yes": "Black", "no": "Not Black"}}}
    decisions = read_from_file(log, Bundle.load(tmp_path / "draft.toml").system)
    assert (decisions.get_column("favourable")[decisions.groups["race"] == "yes"] == 0).sum() == 96


def format_register(*, has_transmittal):
    """Return a register in which cells are set by their field numbers in the Filing Instructions Guide."""
    rows = [["1", "Bank", "2024", "4", *["x"] * 11]] * has_transmittal
    for index in range(40):
        cells = {1: 2, 2: "L" * 20, 3: f"U{index}", 4: 20240110, 11: (1, 3)[index % 2], 12: 20240201 + index % 20}
        cells |= {33: (5, 21, 2, 6)[index % 4], 51: 1 + index % 2, 55: 25 + index, 62: 600 + index, 110: 2}
        rows.append([cells.get(number, "") for number in range(1, 111)])
    return format_csv(rows, delimiter="|")


@pytest.mark.parametrize("has_transmittal", [True, False])
def test_filed_hmda_register_is_drafted_and_read(tmp_path, has_transmittal):
    log = write_file(tmp_path, format_register(has_transmittal=has_transmittal))
    tables = draft_tables(log, tmp_path, "1")
    assert (tables["log"]["id"], tables["log"]["time"], "score" in tables) == ("uli", "action_taken_date", False)
    draft = (tmp_path / "draft.toml").read_text()
    for system in (draft, draft.replace("\ncolumns =", "\n# columns =")):
        decisions = read_from_file(log, parse_system(system))
        assert (decisions.counts.received, decisions.get_column("favourable").sum()) == (40, 20)
        assert decisions.groups["race"].value_counts().to_dict() == {"Asian": 20, "White": 10, "unknown": 10}


def test_headerless_file_keeps_its_empty_columns(tmp_path):
    rows = [["H", "Bank"], *([index, "", "", ("approved", "declined")[index % 2], "", 7.5, ""] for index in range(30))]
    log = write_file(tmp_path, format_csv(rows, delimiter="|"))
    assert draft_tables(log, tmp_path, "approved")["decision"]["field"] == "column_4"
    assert read_from_file(log, Bundle.load(tmp_path / "draft.toml").system).counts.audited == 30


@pytest.mark.parametrize(
    "header",
    [
        ",X1,X2,X3,Y\nID,loan_amount,sex,age,result",
        ",X1,X2,X3,Y,\nID,loan_amount,sex,age,result,",
        "Case,Loan,Applicant,,\nID,loan_amount,sex,age,result",
        "ID,Loan,Applicant,,result\n,loan_amount,sex,age,",
        "Case number,Size of loan,Sex of person,Age of person,What we did\nID,loan_amount,sex,age,result",
        "ID,loan_amount,sex,age,result\nnumber,EUR,code,years,text",
    ],
)
def test_names_are_found_in_two_header_rows(tmp_path, header):
    rows = [[index, 900 + index, "fm"[index % 2], 20 + index, ("approved", "no")[index % 2]] for index in range(30)]
    log = write_file(tmp_path, f"{header}\n{format_csv(rows)}")
    tables = draft_tables(log, tmp_path, "approved")
    assert (tables["log"]["id"], list(tables["protected"]), list(tables["features"])) == (
        "ID",
        ["sex", "age"],
        ["loan_amount"],
    )
    assert read_from_file(log, Bundle.load(tmp_path / "draft.toml").system).counts.received == 30


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_labels_are_drafted_from_file_metadata(tmp_path, write):
    frame = pd.DataFrame({"v1": [0, 1, 1], "sex": [1, 2, 9], "use": [1, 2, 3]})
    value_labels = {
        "v1": {0: "Declined", 1: "Approved"},
        "sex": {1: "Male", 2: "Female", 9: "Refused"},
        "use": {1: "Car", 2: "Other", 3: "Other"},
    }
    write(frame, tmp_path / "log", column_labels={"use": "Purpose"}, variable_value_labels=value_labels)
    tables = draft_tables(tmp_path / "log", tmp_path, "1")
    assert tables["decision"]["labels"] == {"0": "Declined", "1": "Approved"}
    assert tables["protected"] == {"sex": {"labels": {"1": "Male", "2": "Female"}, "unknown": ["9"]}}
    expected_labels = {"1": "Car", "2": "Other (2)", "3": "Other (3)"}
    assert tables["features"] == {"use": {"type": "category", "label": "Purpose", "labels": expected_labels}}
    decisions = read_from_file(tmp_path / "log", Bundle.load(tmp_path / "draft.toml").system)
    assert sorted(decisions.groups["sex"]) == ["1", "2", "unknown"]


@pytest.mark.parametrize(("name", "key"), [("count", "count"), ("sampling_weight", "weight")])
def test_codes_multiplicity_months_and_birth_dates_are_drafted(tmp_path, name, key):
    index = np.arange(200)
    frame = pd.DataFrame(
        {
            "issue_d": "Dec-2011",
            "result": np.where(index % 2, "approved", "declined"),
            "dob": [f"{13 + number % 15}/03/{1940 + number % 50}" for number in index],
            "score": np.where(index % 10, 600 + index, 8888),
            "months_employed": np.where(index % 9, index, -9),
            "branch": index % 3,
            name: 1 + index % 7,
        }
    )
    tables = draft_tables(write_file(tmp_path, frame.to_csv(index=False)), tmp_path)
    assert tables["log"] == {"time": "issue_d", "time_format": "%b-%Y", key: name}
    assert tables["protected"] == {"age": {"field": "dob", "bins": [25, 40, 62], "date_format": "%d/%m/%Y"}}
    assert tables["score"]["missing"] == [8888]
    assert tables["features"]["months_employed"] == {"type": "integer", "missing": [-9]}
    assert name not in tables["features"]
    assert tables["fairness"] == {"segments": ["branch"]}
