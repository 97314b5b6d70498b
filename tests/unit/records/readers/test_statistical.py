"""SAS, Stata and SPSS files."""

import gzip
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from lookback.config.bundle import parse_system
from lookback.errors import InputError
from lookback.records import readers
from lookback.records.readers import statistical
from tests.support.records import RECORDS, assert_matches_sample, read_from_file, write_file

SYSTEM = 'name = "s"\n[decision]\nfield = "result"\nfavourable = [{favourable}]\n[protected]\n{protected}'
MILLISECONDS_TO_2017 = (date(2017, 1, 1) - date(1960, 1, 1)).days * 86_400_000
WRITERS = {
    "Stata 8": lambda frame, path: pyreadstat.write_dta(frame, path, version=10),
    "Stata 14": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "SPSS": pyreadstat.write_sav,
    "compressed SPSS": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "SAS transport": pyreadstat.write_xport,
}


def write_sample(directory, writer):
    frame = pd.DataFrame(RECORDS).assign(repaid=["true", "false", "", ""])
    WRITERS[writer](frame.assign(decided_at=pd.to_datetime(frame["decided_at"])), directory / "log")
    return directory / "log"


def read_column(path, name):
    system = parse_system(SYSTEM.format(favourable=1, protected=""))
    return pa.concat_tables(readers.read_path(path, system))[name].to_pylist()


@pytest.mark.parametrize("chunk_cells", [8, 16, 24, 1000])
@pytest.mark.parametrize("writer", list(WRITERS)[1:])
def test_sample_is_read_in_chunks_of_any_size(tmp_path, monkeypatch, writer, chunk_cells):
    monkeypatch.setattr(statistical, "CHUNK_CELLS", chunk_cells)
    assert_matches_sample(read_from_file(write_sample(tmp_path, writer)))


def test_gzipped_file_is_read(tmp_path):
    assert_matches_sample(
        read_from_file(write_file(tmp_path, gzip.compress(write_sample(tmp_path, "SPSS").read_bytes())))
    )


def test_old_stata_file_keeps_single_precision_decimals(tmp_path):
    pd.DataFrame({"result": [1], "ratio": np.float32([0.1])}).to_stata(tmp_path / "log", version=114)
    assert read_column(tmp_path / "log", "ratio") == [0.1]


@pytest.mark.parametrize("writer", WRITERS)
def test_truncated_file_is_rejected(tmp_path, writer):
    content = write_sample(tmp_path, writer).read_bytes()
    with pytest.raises(InputError, match="truncated"):
        read_from_file(write_file(tmp_path, content[:-110]))


@pytest.mark.parametrize("version", [5, 8])
def test_transport_file_with_two_data_sets_is_rejected(tmp_path, version):
    pyreadstat.write_xport(pd.DataFrame({"result": [1, 0]}), tmp_path / "log", file_format_version=version)
    content, library_header_bytes = (tmp_path / "log").read_bytes(), 240
    with pytest.raises(InputError, match="has 2 data sets"):
        read_column(write_file(tmp_path, content + content[library_header_bytes:]), "result")


def test_sas_data_set_is_recognised_by_its_first_bytes(tmp_path):
    signature = bytes(12) + bytes.fromhex("c2ea8160b31411cfbd92080009c7318c181f1011")
    with pytest.raises(InputError, match="Cannot read the SAS file"):
        read_from_file(write_file(tmp_path, signature + bytes(100)))


@pytest.mark.parametrize(
    ("write", "display_format", "number", "expected"),
    [
        (pyreadstat.write_dta, "%tdDD/NN/CCYY", (date(2026, 11, 3) - date(1960, 1, 1)).days, "2026-11-03"),
        (pyreadstat.write_dta, "%tm", (2026 - 1960) * 12 + 10, "2026-11-01"),
        (pyreadstat.write_dta, "%tq", (2026 - 1960) * 4 + 3, "2026-10-01"),
        (pyreadstat.write_dta, "%td", 1e30, None),
        # IERS has added 27 leap seconds, the last before 2017.
        (pyreadstat.write_dta, "%tc", MILLISECONDS_TO_2017 - 1000, "2016-12-31T23:59:59.000"),
        (pyreadstat.write_dta, "%tC", MILLISECONDS_TO_2017 + 26_000, "2016-12-31T23:59:59.000"),
        (pyreadstat.write_dta, "%tC", MILLISECONDS_TO_2017 + 27_000, "2017-01-01T00:00:00.000"),
        (pyreadstat.write_dta, "%9.0g", 7, 7),
        (pyreadstat.write_xport, "MONYY7.", (date(2026, 11, 3) - date(1960, 1, 1)).days, "2026-11-03"),
        (
            pyreadstat.write_xport,
            "DTDATE9.",
            (datetime(2026, 11, 3, 9) - datetime(1960, 1, 1)).total_seconds(),  # noqa: DTZ001
            "2026-11-03T09:00:00.000",
        ),
        (pyreadstat.write_xport, "DOLLAR9.2", 7, 7),
        (pyreadstat.write_sav, "MOYR8", (date(2026, 11, 1) - date(1582, 10, 14)).total_seconds(), "2026-11-01"),
    ],
)
def test_display_format_determines_date(tmp_path, write, display_format, number, expected):
    frame = pd.DataFrame({"result": [1, 1], "day": [float(number), np.nan]})
    write(frame, tmp_path / "log", variable_format={"day": display_format})
    assert read_column(tmp_path / "log", "day") == [expected, None]


def test_special_missing_values_are_null(tmp_path):
    frame = pd.DataFrame({"result": [1, 1], "income": [5.0, "a"]})
    pyreadstat.write_dta(frame, tmp_path / "dta", missing_user_values={"income": ["a"]})
    pyreadstat.write_sav(frame.assign(income=[5, -9]), tmp_path / "sav", missing_ranges={"income": [-9]})
    assert read_column(tmp_path / "dta", "income") == read_column(tmp_path / "sav", "income") == [5, None]


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
@pytest.mark.parametrize(
    ("favourable", "protected", "expected_groups"),
    [
        ('"Approved"', "sex = {}", ["Male", "Female", "3"]),
        (1, 'sex = { reference = "Male" }', ["Male", "Female", "3"]),
        (1, "sex = { reference = 1 }", ["1", "2", "3"]),
        (1, 'sex = {}\n[features]\nsex = { type = "category" }', ["1", "2", "3"]),
    ],
)
def test_labels_replace_codes_unless_system_file_or_model_uses_codes(
    tmp_path, write, favourable, protected, expected_groups
):
    frame = pd.DataFrame({"id": [1, 2, 3], "result": [1, 0, 1], "sex": [1, 2, 3]})
    labels = {"result": {0: "Declined", 1: "Approved"}, "sex": {1: "Male", 2: "Female"}}
    write(frame, tmp_path / "log", variable_value_labels=labels)
    system = parse_system(SYSTEM.format(favourable=favourable, protected=protected) + '\n[log]\nid = "id"')
    decisions = read_from_file(tmp_path / "log", system)
    assert decisions.get_column("favourable").tolist() == [1, 0, 1]
    assert decisions.groups["sex"].tolist() == expected_groups


@pytest.mark.parametrize(("encoding", "city"), [("cp1251", "Москва"), ("euc_jp", "東京都")])
@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_file_uses_configured_encoding_only_before_unicode(tmp_path, version, encoding, city):
    frame = pd.DataFrame({"result": ["ok"], "city": [city if version == 118 else "??????"]})
    frame.to_stata(tmp_path / "log", version=version)
    path = write_file(tmp_path, (tmp_path / "log").read_bytes().replace(b"??????", city.encode(encoding)))
    system = SYSTEM.format(favourable='"ok"', protected="city = {}") + f'\n[log]\nencoding = "{encoding}"'
    assert read_from_file(path, parse_system(system)).groups["city"].tolist() == [city]


def test_sas_transport_file_uses_configured_encoding(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"result": ["ok"], "city": ["Z?rich"]}), tmp_path / "log")
    path = write_file(tmp_path, (tmp_path / "log").read_bytes().replace(b"Z?", "Zü".encode("cp1252")))
    system = SYSTEM.format(favourable='"ok"', protected="city = {}")
    with pytest.raises(InputError, match=r"log\.encoding"):
        read_from_file(path, parse_system(system))
    decisions = read_from_file(path, parse_system(system + '\n[log]\nencoding = "latin-1"'))
    assert decisions.groups["city"].tolist() == ["Zürich"]
