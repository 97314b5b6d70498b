"""Each spelling of a name or an area gives the estimate of its plain form, through every reader."""

import numpy as np
import pyarrow as pa
import pyreadstat
import pytest
from pytest import approx

from lookback.records.decisions import Decisions
from lookback.records.estimation.names import match_names
from lookback.records.estimation.tables import UNMATCHED_INDEX, read_table
from lookback.services.audits.file_input import read_decision_log
from tests.support.estimation import (
    BISG,
    BISG_WITH_FIRST_NAME,
    SEX,
    build_estimation_log,
    estimate_groups,
    make_estimation_system,
    make_marker_columns,
)
from tests.support.record_files import build_workbook
from tests.support.records import read_from_file, select_period

TRACT = BISG.replace("zip =", "tract =")


def assert_rows_equal(estimates):
    assert (estimates.probabilities == estimates.probabilities[0]).all()


@pytest.mark.parametrize(
    "spellings",
    [
        ["OBRIEN", "O'Brien", " o\u2019brien ", "O Brien", "O`Brien2", "O'Brien, Jr.", "OBrien III", "OBrien Ph.D."],
        ["MUNOZ", "Muñoz", "Mun\u0303oz", "Muñoz-Smith", "Zqxmarker-Muñoz", "Muñoz\u2013Smith", "Muñoz Zqxmarker"],
        ["NGUYEN", "Nguyễn", "Nguyen MD", "Nguyen-Jr"],
        ["SORENSEN", "Sørensen"],
        ["WEISS", "Weiß"],
        ["DELACRUZ", "de la Cruz"],
        ["CRUZ", "de la Cruz Vega"],
        ["II", "Ii", "Ii Jr"],
    ],
)
def test_surname_spellings(spellings):
    estimates = estimate_groups(BISG, last_name=spellings, zip=["60614"] * len(spellings))
    assert estimates.matches["surname"].all()
    assert_rows_equal(estimates)


@pytest.mark.parametrize(
    "spellings",
    [["JOSE", "José", "Jose A.", "J. José", "Mr. Jose"], ["MARYANN", "Mary Ann"], ["PAUL", "Paul A", "R. Paul"]],
)
def test_first_name_spellings(spellings):
    estimates = estimate_groups(SEX, first_name=spellings)
    assert estimates.matches["first_name"].all()
    assert_rows_equal(estimates)


@pytest.mark.parametrize(
    ("attribute", "spellings"),
    [
        (BISG, ["02139", "2139", 2139, 2139.0, "2139.0", "02139-4307", "02139 4307", "021394307", 21394307, "'02139"]),
        (BISG, ["60614", "606144307", 606144307.0, "60614-", " 60614 "]),
        (TRACT, ["01001020100", 1001020100, 1001020100.0, "1001020100.0", "01-001-0201.00", "010010201.00"]),
        (TRACT, ["01001020100", "1400000US01001020100", "010010201001", "010010201001000", 10010201001000]),
        (TRACT, ["17031010100", 17031010100.0, "170310101001", "17 031 0101.00"]),
    ],
)
def test_area_spellings(attribute, spellings):
    estimates = estimate_groups(attribute, last_name=["Lee"] * len(spellings), zip=spellings)
    assert estimates.matches["area"].all()
    assert_rows_equal(estimates)


@pytest.mark.parametrize(("attribute", "areas"), [(BISG, ["60690", "60680"]), (TRACT, ["17031999901", "17031999801"])])
def test_unlisted_area_falls_back_to_the_surrounding_one(attribute, areas):
    estimates = estimate_groups(attribute, last_name=["Lee"] * 3, zip=[*areas, None])
    assert estimates.matches["wider_area"].tolist() == [True, True, False]
    assert not estimates.matches["area"].any()
    first_share, second_share, national_share = estimates.area_shares[:, 1]
    assert first_share == second_share > 1.5 * national_share  # Chicago's share of Black adults


def test_unmatched_area_leaves_the_shares_of_the_surname():
    areas = [None, "", "N/A", "99999", "00000", "K1A 0B1", "123456", "-60614", "9" * 30]
    estimates = estimate_groups(BISG, last_name=["Smith"] * len(areas), zip=areas)
    assert not (estimates.matches["area"] | estimates.matches["wider_area"]).any()
    assert estimates.probabilities == approx(np.tile([0.709, 0.2311, 0.005, 0.0089, 0.0219, 0.024], (9, 1)), abs=2e-4)


def test_unlisted_surname_has_the_shares_of_all_other_names():
    estimates = estimate_groups(BISG, last_name=["Zqxmarker"], zip=[None])
    assert not estimates.matches["surname"][0]
    assert estimates.probabilities[0] == approx([0.6665, 0.0853, 0.0797, 0.0086, 0.0232, 0.1367])


def test_blank_names_leave_the_shares_of_the_area():
    names = [None, "", "N/A", "unknown", "\\N", "X", "?", "123", "王", "null"]
    estimates = estimate_groups(
        BISG_WITH_FIRST_NAME, 'missing = ["NULL"]', last_name=names, first_name=names, zip=["60619"] * len(names)
    )
    assert estimates.probabilities == approx(estimates.area_shares)


def test_record_without_name_or_area_has_no_estimate():
    estimates = estimate_groups(BISG, last_name=[None, "Lee"], zip=[None, None])
    assert estimates.known_mask.tolist() == [False, True]
    assert estimate_groups(SEX, first_name=[None, "Ann"]).probabilities.sum(axis=1) == approx([0, 1])


def test_no_table_rules_out_a_group():
    estimates = estimate_groups(BISG_WITH_FIRST_NAME, last_name=["Dickerhoof"], first_name=["Zoran"], zip=["99927"])
    assert (estimates.probabilities > 0).all()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx", "dta", "sav", "frame"])
def test_null_true_and_nan_are_surnames_in_every_format(tmp_path, suffix):
    names = ["NULL", "TRUE", "NAN", "Null", "true", "NaN"]
    log = build_estimation_log(last_name=names).astype("str").assign(zip=2139.0)
    path, system = tmp_path / f"log.{suffix}", make_estimation_system(BISG)
    cells = [list(log), *log.replace("TRUE", True).to_numpy().tolist()]  # a spreadsheet makes TRUE a boolean
    {
        "csv": lambda: log.to_csv(path, index=False),
        "jsonl": lambda: log.to_json(path, orient="records", lines=True),
        "parquet": lambda: log.to_parquet(path),
        "xlsx": lambda: path.write_bytes(build_workbook(log=cells)),
        "dta": lambda: pyreadstat.write_dta(log, str(path)),
        "sav": lambda: pyreadstat.write_sav(log, str(path)),
        "frame": lambda: None,
    }[suffix]()
    if suffix == "frame":
        estimates = select_period(read_decision_log(system, log, None, {})).estimates["x"]
    else:
        estimates = read_from_file(path, system).estimates["x"]
    assert estimates.matches["surname"].all()
    assert estimates.probabilities == approx(estimate_groups(BISG, last_name=names, zip=["02139"] * 6).probabilities)


def test_estimates_follow_their_rows():
    log = build_estimation_log(**make_marker_columns(30))
    system = make_estimation_system(BISG_WITH_FIRST_NAME)
    decisions = select_period(read_decision_log(system, log[::-1], None, {}))
    joined = Decisions.concat([decisions.select_rows(slice(20, 25)), decisions.select_rows(np.arange(30) < 3)])
    actual = joined.estimates["x"]
    expected = estimate_groups(BISG_WITH_FIRST_NAME, **log.set_index("id").loc[joined.log["id"]])
    assert actual.probabilities == approx(expected.probabilities)
    assert actual.area_shares == approx(expected.area_shares)
    assert all((actual.matches[key] == mask).all() for key, mask in expected.matches.items())


@pytest.mark.parametrize("table_name", ["surnames_2010", "first_names_2018", "first_names_sex_2020"])
def test_each_listed_name_matches_its_own_row(table_name):
    names = read_table(table_name)["name"].to_pylist()[:-1]
    assert match_names(pa.array(names), table_name).tolist() == list(range(len(names)))
    assert (match_names(pa.array([f"{name}ZQX" for name in names]), table_name) == UNMATCHED_INDEX).all()
