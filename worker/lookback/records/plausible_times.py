"""The range of times at which a decision that arrives now can have been made."""

from datetime import UTC, datetime, timedelta

_MAX_LEAD = timedelta(days=2)  # more than any error in a time zone
_MIN_TIME = datetime(1971, 1, 1, tzinfo=UTC)  # an unset clock starts in 1970


def get_plausible_range(now: datetime) -> tuple[datetime, datetime]:
    return _MIN_TIME, now + _MAX_LEAD
