"""Construction and SMTP delivery of single-recipient emails."""

from lookback.smtp.client import send_message, validate_settings
from lookback.smtp.message import build_message
from lookback.smtp.replies import PermanentRejectionError, PolicyRejectionError

__all__ = ["PermanentRejectionError", "PolicyRejectionError", "build_message", "send_message", "validate_settings"]
