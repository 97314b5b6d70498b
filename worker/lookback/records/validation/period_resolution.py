"""The rule that a period is no finer than the times of the log."""

from lookback.config import System
from lookback.errors import InputError
from lookback.period import Period


def check_period_resolution(system: System, period: Period) -> None:
    """Raise `InputError` if the log has only months and `period` covers part of one."""
    if system.log.has_month_resolution and not period.start.day == period.end.day == 1:
        raise InputError(
            f"The period {period.label} must consist of whole months: "
            f'log.time_format = "{system.log.time_format}" has no day.'
        )
