"""Calendar periods: parsing, labels, adjacent periods and UTC bounds."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from lookback.errors import InputError

Cadence = Literal["day", "week", "month", "quarter", "year"]
ONE_DAY = timedelta(days=1)
_MONTHS_BY_CADENCE = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True)
class Period:
    start: date
    end: date  # exclusive
    cadence: Cadence | None = None  # None for an arbitrary date range

    @classmethod
    def from_date(cls, day: date, cadence: Cadence) -> "Period":
        """Return the period of `cadence` that contains `day`. Weeks start on Monday."""
        if cadence == "day":
            return cls(day, day + ONE_DAY, cadence)
        if cadence == "week":
            monday = day - day.weekday() * ONE_DAY
            return cls(monday, monday + 7 * ONE_DAY, cadence)
        month_count = _MONTHS_BY_CADENCE[cadence]
        first_day = date(day.year, (day.month - 1) // month_count * month_count + 1, 1)
        return cls(first_day, add_months(first_day, month_count), cadence)

    @classmethod
    def parse(cls, text: str) -> "Period":
        try:
            period = cls._parse_label(text.strip().upper())
            if 1900 <= period.start.year < 3000 and period.start < period.end:
                return period
        except (ValueError, OverflowError):
            pass
        raise InputError(
            f"{text!r} is not a period. Expected a label such as 2026-11-30, 2026-W48, 2026-11, 2026-Q4, 2026 "
            "or 2026-11-01..2026-11-15."
        )

    @classmethod
    def _parse_label(cls, text: str) -> "Period":
        if ".." in text:
            first_day, last_day = map(date.fromisoformat, text.split(".."))
            return cls(first_day, last_day + ONE_DAY)
        if re.fullmatch(r"\d{4}", text):
            return cls.from_date(date(int(text), 1, 1), "year")
        if match := re.fullmatch(r"(\d{4})-Q([1-4])", text):
            return cls.from_date(date(int(match[1]), int(match[2]) * 3, 1), "quarter")
        if match := re.fullmatch(r"(\d{4})-W(\d\d?)", text):
            return cls.from_date(date.fromisocalendar(int(match[1]), int(match[2]), 1), "week")
        if match := re.fullmatch(r"(\d{4})-(\d\d?)", text):
            return cls.from_date(date(int(match[1]), int(match[2]), 1), "month")
        return cls.from_date(date.fromisoformat(text), "day")

    @property
    def label(self) -> str:
        if self.cadence is None:
            return f"{self.start}..{self.end - ONE_DAY}"
        if self.cadence == "quarter":
            return f"{self.start.year}-Q{self.start.month // 3 + 1}"
        return self.start.strftime({"day": "%F", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}[self.cadence])

    @property
    def title(self) -> str:
        """The display name, such as "November 2026" or "Q4 2026"."""
        if self.cadence == "month":
            return f"{self.start:%B %Y}"
        if self.cadence in ("quarter", "year"):
            return " ".join(reversed(self.label.split("-")))
        days = dict.fromkeys((self.start, self.end - ONE_DAY))
        return " to ".join(f"{day.day} {day:%B %Y}" for day in days)

    def get_previous(self) -> "Period":
        if self.cadence is None:
            return Period(self.start - (self.end - self.start), self.start)
        return Period.from_date(self.start - ONE_DAY, self.cadence)

    def list_previous(self, count: int) -> list["Period"]:
        """Return the `count` periods before this one, latest first."""
        period = self
        return [period := period.get_previous() for _ in range(count)]

    def get_next(self) -> "Period":
        if self.cadence is None:
            return Period(self.end, self.end + (self.end - self.start))
        return Period.from_date(self.end, self.cadence)

    def get_bounds(self, timezone: ZoneInfo) -> tuple[datetime, datetime]:
        """Return the inclusive start and exclusive end of the period in `timezone`, as UTC datetimes."""
        return get_day_start(self.start, timezone), get_day_start(self.end, timezone)


def get_day_start(day: date, timezone: ZoneInfo) -> datetime:
    return datetime.combine(day, time.min, timezone).astimezone(UTC)


def add_months(month_start: date, month_count: int) -> date:
    year, month = divmod(month_start.year * 12 + month_start.month - 1 + month_count, 12)
    return date(year, month + 1, 1)
