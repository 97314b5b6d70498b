"""Classification of SMTP error replies. Only an invalid recipient or an oversized message is a permanent failure.

Providers also use 5xx codes for daily quotas, unverified senders and relay rules, which time or an operator corrects.
"""

import re
from typing import Literal

from lookback.errors import ServiceError

Command = Literal["MAIL", "RCPT", "DATA"]

_ENHANCED_CODE = re.compile(r"#?(5\.\d{1,3}\.\d{1,3})\b")  # RFC 3463
_UNDEFINED_CODE = "5.0.0"
_INVALID_RECIPIENT_CODES = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10"}
_MESSAGE_TOO_LARGE_CODES = {"5.2.3", "5.3.4"}
# Without an enhanced code, only the text distinguishes an unknown mailbox from a denied relay: both are 550.
_INVALID_RECIPIENT_TEXT = re.compile(
    r"(unknown|no such|invalid) (user|mailbox|recipient)|(user|mailbox|recipient) (unknown|not found|unavailable)"
    r"|unrouteable address",
    re.IGNORECASE,
)


class PermanentRejectionError(ServiceError):
    """The server rejected the recipient or the message's size, and a retry cannot succeed."""


class PolicyRejectionError(ServiceError):
    """The server replied 5xx for another reason. A retry can succeed later, or after a configuration change."""


def build_reply_error(command: Command, code: int, reply: bytes | str) -> ServiceError:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    message = f"The SMTP server replied: {code} {text}".replace("\0", "")
    if code >= 500 and _is_permanent(command, code, text):
        return PermanentRejectionError(message)
    # A rejected sender affects every email, so it is retried until the settings are corrected, as a wrong password is.
    return ServiceError(message) if code < 500 or command == "MAIL" else PolicyRejectionError(message)


def _is_permanent(command: Command, code: int, text: str) -> bool:
    if (match := _ENHANCED_CODE.match(text)) and match[1] != _UNDEFINED_CODE:
        return match[1] in _MESSAGE_TOO_LARGE_CODES or (command != "MAIL" and match[1] in _INVALID_RECIPIENT_CODES)
    if command == "RCPT":  # some servers verify the sender only at this command
        return bool(_INVALID_RECIPIENT_TEXT.search(text)) and "sender" not in text.lower()
    return code == 552
