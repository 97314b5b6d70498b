"""Calendar periods. Expected values come from the Gregorian calendar, ISO 8601 and the EU daylight saving rules."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from lookback.errors import InputError
from lookback.period import Period, add_months


@pytest.mark.parametrize(
    ("label", "start", "end", "cadence", "title"),
    [
        ("2024-02-29", date(2024, 2, 29), date(2024, 3, 1), "day", "29 February 2024"),
        ("2026-W01", date(2025, 12, 29), date(2026, 1, 5), "week", "29 December 2025 to 4 January 2026"),
        ("2026-W53", date(2026, 12, 28), date(2027, 1, 4), "week", "28 December 2026 to 3 January 2027"),
        ("2026-12", date(2026, 12, 1), date(2027, 1, 1), "month", "December 2026"),
        ("2026-Q1", date(2026, 1, 1), date(2026, 4, 1), "quarter", "Q1 2026"),
        ("2026-Q4", date(2026, 10, 1), date(2027, 1, 1), "quarter", "Q4 2026"),
        ("2026", date(2026, 1, 1), date(2027, 1, 1), "year", "2026"),
        ("2026-11-01..2026-11-15", date(2026, 11, 1), date(2026, 11, 16), None, "1 November 2026 to 15 November 2026"),
    ],
)
def test_parse_round_trips_label(label, start, end, cadence, title):
    period = Period.parse(label)
    assert period == Period(start, end, cadence)
    assert (period.label, period.title) == (label, title)


@pytest.mark.parametrize(("text", "label"), [(" 2026-q4 ", "2026-Q4"), ("2026-3", "2026-03"), ("2026-w5", "2026-W05")])
def test_parse_normalizes_case_whitespace_and_padding(text, label):
    assert Period.parse(text).label == label


@pytest.mark.parametrize(
    "text",
    ["", "November", "2026-13", "2026-Q5", "2025-W53", "2026-02-29", "1899", "3000", "9999-12-31",
     "2026-11-02..2026-11-01", "2026-11-01.."],
)  # fmt: skip
def test_parse_rejects_invalid_label(text):
    with pytest.raises(InputError, match=f"{text!r} is not a period"):
        Period.parse(text)


@pytest.mark.parametrize(
    ("day", "cadence", "label"),
    [
        (date(2027, 1, 3), "week", "2026-W53"),  # a Sunday
        (date(2027, 1, 4), "week", "2027-W01"),
        (date(2024, 2, 29), "month", "2024-02"),
        (date(2026, 6, 30), "quarter", "2026-Q2"),
        (date(2026, 7, 1), "quarter", "2026-Q3"),
        (date(2026, 12, 31), "year", "2026"),
    ],
)
def test_from_date_returns_containing_period(day, cadence, label):
    assert Period.from_date(day, cadence).label == label


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2024-02-28", "2024-02-29"),
        ("2026-02-28", "2026-03-01"),
        ("2025-W52", "2026-W01"),
        ("2026-W53", "2027-W01"),
        ("2026-12", "2027-01"),
        ("2026-Q4", "2027-Q1"),
        ("2024", "2025"),
        ("2026-02-19..2026-02-28", "2026-03-01..2026-03-10"),
    ],
)
def test_get_next_and_get_previous_return_adjacent_periods(earlier, later):
    assert Period.parse(earlier).get_next().label == later
    assert Period.parse(later).get_previous().label == earlier


@pytest.mark.parametrize(
    ("label", "start", "end"),
    [
        ("2026-03-29", datetime(2026, 3, 28, 23, tzinfo=UTC), datetime(2026, 3, 29, 22, tzinfo=UTC)),  # 23 hours
        ("2026-10-25", datetime(2026, 10, 24, 22, tzinfo=UTC), datetime(2026, 10, 25, 23, tzinfo=UTC)),  # 25 hours
    ],
)
def test_get_bounds_follows_daylight_saving_transitions(label, start, end):
    assert Period.parse(label).get_bounds(ZoneInfo("Europe/Berlin")) == (start, end)


@pytest.mark.parametrize(
    ("month_count", "expected"), [(1, date(2026, 12, 1)), (2, date(2027, 1, 1)), (-11, date(2025, 12, 1))]
)
def test_add_months_carries_into_year(month_count, expected):
    assert add_months(date(2026, 11, 1), month_count) == expected
