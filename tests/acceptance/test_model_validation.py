"""A lender drafts a system file, and gets the validation section and workbook from the commands."""

import tomllib

import openpyxl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from lookback.errors import InputError
from lookback.services.systems.drafting.draft import draft_system_file
from tests.support.lender import make_applications, make_development_sample, write_lender
from tests.support.service import invoke_command

LOG = make_applications(8_000).replace({"underwriter": {"ann": "=ann()"}})


@pytest.fixture
def log_path(tmp_path):
    log = LOG.copy()
    log.loc[log.index[log["underwriter"].notna() & (log["result"] == "approved")][:3], "underwriter"] = "Dee Rare"
    log.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_audit_writes_section_and_workbook(tmp_path, log_path):
    system = write_lender(tmp_path, make_development_sample(4_000))
    invoke_command("audit", system, log_path, "--out", tmp_path / "out", "--validation", tmp_path / "tables.xlsx")
    html = (tmp_path / "out" / "report.html").read_text()
    for text in (
        "Gini, AUC and KS, on booked accounts",
        "Back-test by score band",
        "Channel: Broker",
        "months on book",
    ):
        assert text in html
    workbook = openpyxl.load_workbook(tmp_path / "tables.xlsx")
    rows = {
        sheet.title: [dict(zip(next(sheet.values), row, strict=True)) for row in list(sheet.values)[1:]]
        for sheet in workbook
    }
    assert " ".join(rows) == "About Tests Cohorts Segments Bands Stability Stability bands Vintages Overrides"
    booked = LOG[(LOG["result"] == "approved") & (LOG["decided"] < "2026-01-01")]
    assert rows["Cohorts"][-1]["AUC"] == approx(roc_auc_score(booked["status"] == "good", booked["points"]))
    assert sum(row["Accounts"] for row in rows["Bands"]) == len(booked)
    assert [(row["Cohort"], row["Band"]) for row in rows["Stability bands"] if row["Characteristic"] == "Channel"] == [
        (cohort, band) for cohort in ("All", "Q4 2026") for band in ("Branch", "Broker", "Web")
    ]
    assert "the index of the latest cohort alone" in html
    pooled = next(row for row in rows["Overrides"] if row["Value"] == "rare values")
    assert set(list(pooled.values())[3:]) == {"withheld"}
    assert "Dee Rare" not in str(rows) + html
    assert not [cell for sheet in workbook for row in sheet for cell in row if cell.data_type == "f"]


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_workbook_errors_name_the_fix(tmp_path, log_path):
    system = write_lender(tmp_path, LOG.head(100), lambda text: text + "[validation]\nenabled = false\n")
    arguments = ["audit", system, log_path, "--out", tmp_path / "out", "--validation"]
    with pytest.raises(InputError, match=r"must end in \.xlsx"):
        invoke_command(*arguments, tmp_path / "tables.csv")
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=r"\[validation]"):
        invoke_command(*arguments, tmp_path / "tables.xlsx")
    assert (tmp_path / "out" / "report.pdf").exists()


def test_init_drafts_validation_keys(tmp_path):
    LOG.rename(columns={"points": "score", "status": "outcome", "status_date": "outcome_date"}).to_csv(
        tmp_path / "log.csv", index=False
    )
    text = draft_system_file(tmp_path / "log.csv", tmp_path / "draft.toml")[0].read_text()
    draft = tomllib.loads(text)
    assert (draft["log"]["override_reason"], draft["log"]["override_by"]) == ("override_reason", "underwriter")
    assert (draft["log"]["time"], draft["outcome"]["time"]) == ("decided", "outcome_date")
    assert (draft["score"]["kind"], draft["validation"]) == ("points", {})
    assert "# scaling = " in text
    assert draft["features"].keys().isdisjoint(["underwriter", "override_reason", "outcome_date"])
