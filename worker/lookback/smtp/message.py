"""Construction of a single-recipient email."""

from datetime import datetime
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr

from lookback.settings import get_settings


def build_message(
    recipient: str,
    subject: str,
    body: str,
    *,
    message_key: str,
    date: datetime,
    attachment: tuple[str, bytes] | None = None,
) -> EmailMessage:
    sender = get_settings().require_sender_address()
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, recipient, _escape_encoded_words(subject)
    message["Date"] = format_datetime(date)
    message["Message-ID"] = f"<{message_key}@{parseaddr(sender)[1].rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(body, cte="quoted-printable")
    if attachment:
        message.add_attachment(attachment[1], maintype="application", subtype="pdf", filename=attachment[0])
    return message


def _escape_encoded_words(header: str) -> str:
    """Break up RFC 2047 encoded words: `email` decodes them, and in some versions a decoded CRLF injects a header."""
    return header.replace("=?", "= ?")
