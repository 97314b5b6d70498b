"""Parsing of numbers, categories and times, compared with the standard library."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookback.errors import InputError
from lookback.records.parsing import columns
from lookback.records.parsing.raw_columns import build_array
from tests.support.records import make_record, make_system, read_from_queue

BERLIN = ZoneInfo("Europe/Berlin")
NULL, UNREADABLE = "null", "unreadable"


def parse_number(value, adjacent_value, **options):
    values, unreadable = columns.parse_numbers(build_array([value, adjacent_value]), **options)
    return UNREADABLE if unreadable[0] else NULL if np.isnan(values[0]) else values[0]


@pytest.mark.parametrize("adjacent_value", ["1", "junk", 2, 2.5])
def test_parse_numbers_is_independent_of_other_values(adjacent_value):
    expected = {
        " 12 ": 12, "+1e3": 1000, ".5": 0.5, "1.234": 1.234, "12,5": 12.5, "0,125": 0.125, "1.234.567": 1234567,
        "1,234,567.5": 1234567.5, "12,34,567": 1234567, "1'234.5": 1234.5, "-€ 5": -5, "$-5": -5, "12.5 %": 0.125,
        "\uff11\uff12": 12, "TRUE": 1, False: 0, 2**70: 2.0**70,
        "": NULL, None: NULL, "NaN": NULL, "-nan": NULL, "n/a": NULL, "\\N": NULL, float("nan"): NULL,
        "1,234": UNREADABLE, "1,2,3": UNREADABLE, "1 2": UNREADABLE, "20%-<30%": UNREADABLE, "5-24": UNREADABLE,
        "0x10": UNREADABLE, "inf": UNREADABLE, "1e999": UNREADABLE, 1e300: UNREADABLE, 10**400: UNREADABLE,
        "(-5)": UNREADABLE, "5$5": UNREADABLE, "2026-11-01": UNREADABLE, "\ud800": UNREADABLE,
    }  # fmt: skip
    assert {value: parse_number(value, adjacent_value) for value in expected} == expected


def test_decimal_comma_does_not_affect_json_numbers():
    assert columns.parse_numbers(build_array([1.234, "1.234", "1,234", "0.5"]), ",")[0].tolist() == [
        1.234,
        1234,
        1.234,
        0.5,
    ]


def test_missing_codes_parse_as_null():
    for code in ("?", "EXEMPT", -999, -999.0, "-999.00"):
        assert parse_number(code, 1.5, missing_codes=["?", "Exempt", "-999"]) == NULL
    assert parse_number("??", 1.5, missing_codes=["?"]) == UNREADABLE
    decisions = read_from_queue([make_record(region="?", age="?", debt="?")], system=make_system('missing = ["?"]'))
    assert decisions.features[["region", "debt"]].isna().all(axis=None)
    assert (decisions.groups["age"][0], decisions.unreadable["debt"][0]) == ("unknown", False)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_parse_numbers_accepts_any_thousands_separator(cents, separators):
    formatted = f"{cents / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert parse_number(formatted, "x") == cents / 100


def test_categories_match_across_types_and_spellings():
    values = [1, 1.0, "1", " 1.00", True, "TRUE", "NA", "None", "", None, "a\0b", "a\0c", "É", "e\u0301", "É"]
    names = (
        columns.unify_spellings(columns.parse_categories(build_array(values))).add_categories("-").fillna("-").tolist()
    )
    assert names == ["1"] * 4 + ["true"] * 2 + ["NA", "None", "-", "-", "a b", "a c"] + ["É"] * 3


def parse_to_utc(values, time_format=None, zone=BERLIN):
    instants = columns.parse_times_in_zone(build_array(values), time_format, zone).tolist()
    return [instant and instant.isoformat(" ") for instant in instants]


@pytest.mark.parametrize("adjacent_value", ["2026-01-01", "2026-01-01T00:00:00Z", "junk"])
def test_parse_times_is_independent_of_other_values(adjacent_value):
    expected = {
        "2026-07-01": "2026-06-30 22:00:00",
        "2026-07-01T12": "2026-07-01 10:00:00",
        "2026-07-01T12Z": "2026-07-01 12:00:00",
        "2026-07-01 12:00:00-05:30": "2026-07-01 17:30:00",
        "2026-07-01 12:00:00 +0100": "2026-07-01 11:00:00",
        "2026-07-01T12:00:00+23:00": "2026-06-30 13:00:00",
        "2026-07-01 12:00:00 UTC": "2026-07-01 12:00:00",
        "2026-07-01T12:00:00.123456789Z": "2026-07-01 12:00:00.123456",
        "2026-07-01-12.00.00.5": "2026-07-01 10:00:00.500000",
        "20260701T120000Z": "2026-07-01 12:00:00",
        20260701: "2026-06-30 22:00:00",
        "2016-12-31T23:59:60Z": "2016-12-31 23:59:59",
        "2026-10-25 02:30": "2026-10-25 00:30:00",  # repeated at the end of daylight saving time
        "2026-03-29 02:30": "2026-03-29 01:30:00",  # skipped at its start
    } | dict.fromkeys(
        ["2026", "2026-07", "now", "03/04/2026", "2026-02-30", "2026-13-01", "2026-07-01 25:00", "0001-01-01",
         "9999-12-31", "1900-01-01", "2026-07-01T12:00+99", 1782907200, True]
    )  # fmt: skip
    assert {value: parse_to_utc([value, adjacent_value])[0] for value in expected} == expected
    assert {value: parse_to_utc([adjacent_value, value])[1] for value in expected} == expected
    assert {value: parse_to_utc([value])[0] for value in expected} == expected


@pytest.mark.parametrize(
    ("time_format", "value", "expected"),
    [
        ("%d/%m/%Y", "03/04/2026", "2026-04-02 22:00:00"),
        ("%d/%m/%Y", "2026-04-03T10:00:00", "2026-04-03 08:00:00"),
        ("%d/%m/%Y", "2026/04/03", None),
        ("%d/%m/%Y", "today", None),
        ("%Y-%d-%m", "2026-04-03", "2026-03-03 23:00:00"),
        ("%Y-%d-%m", "2026-04-13", None),
        ("%H:%M %d-%m-%Y", "10:00 03-04-2026", "2026-04-03 08:00:00"),
        ("%d.%m.%Y %H:%M %z", "03.04.2026 10:00 -0400", "2026-04-03 14:00:00"),
        ("%d-%b-%y", "03-APR-26", "2026-04-02 22:00:00"),
        ("epoch", 1782907200, "2026-07-01 12:00:00"),
        ("epoch", "1782907200.5", "2026-07-01 12:00:00.500000"),
        ("epoch", 1782907200000, None),
        ("epoch_ms", 1782907200123, "2026-07-01 12:00:00.123000"),
        ("epoch_ms", 1782907200, None),
        ("excel", "46327.8340277778", "2026-11-01 19:01:00"),
    ],
)
def test_parse_times_with_explicit_format(time_format, value, expected):
    assert parse_to_utc([value], time_format) == [expected]


@given(
    st.lists(st.datetimes(datetime.fromisoformat("1975-01-01"), datetime.fromisoformat("2100-01-01")), min_size=1),
    st.sampled_from(["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "UTC"]).map(ZoneInfo),
)
def test_local_times_agree_with_zoneinfo(local_times, zone):
    expected = [
        local_time.replace(tzinfo=zone, fold=0).astimezone(UTC).replace(tzinfo=None) for local_time in local_times
    ]
    for time_format in (None, "%d/%m/%Y %H:%M:%S.%f"):
        formatted = [
            local_time.strftime(time_format) if time_format else local_time.isoformat() for local_time in local_times
        ]
        assert columns.parse_times_in_zone(pa.array(formatted), time_format, zone).tolist() == expected
        assert columns.parse_times_in_zone(pa.array([*formatted, "?"]), time_format, zone).tolist() == [*expected, None]


@pytest.mark.parametrize(
    "key", ['time_format = "DD/MM/YYYY"', 'time_format = "%d/%M/%Y"', 'time_format = "%F %Q"', 'encoding = "ansii"',
            'time_format = "%d/%m/%Y %I:%M"', 'encoding = "base64"']
)  # fmt: skip
def test_invalid_log_option_is_rejected_on_load(key):
    with pytest.raises(InputError, match=f"log.{key.split()[0]}"):
        make_system(key)
