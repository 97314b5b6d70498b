"""The `[schedule]` and `[retention]` tables of the system file, which only the service uses."""

from datetime import date, timedelta
from typing import Self

from pydantic import Field, model_validator

from lookback.config.values import ConfigTable, Duration, EmailAddress, OneOrMany, format_duration
from lookback.period import Cadence


class Schedule(ConfigTable):
    every: OneOrMany[Cadence]
    """The lengths of the audited periods."""
    start: date | None = Field(None, ge=date(1970, 1, 1))
    """A date in the first period to audit. Default: the date of registration."""
    grace: Duration = timedelta(hours=1)
    """The delay after a period's end, for late records."""
    recipients: OneOrMany[EmailAddress] = []
    """The email addresses that get each report."""


class Retention(ConfigTable):
    minimum: Duration | None = None
    """The age before which `lookback erase` refuses to delete a record."""
    maximum: Duration | None = None
    """The age at which a record is deleted: at least a day. Default: never."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.maximum is not None and self.maximum < timedelta(days=1):
            raise ValueError(
                f"maximum must be at least a day, got {format_duration(self.maximum)}. "
                "Omit it to retain records indefinitely."
            )
        if self.maximum and self.minimum and self.maximum < self.minimum:
            raise ValueError(
                f"maximum ({format_duration(self.maximum)}) is shorter than minimum ({format_duration(self.minimum)})."
            )
        return self
