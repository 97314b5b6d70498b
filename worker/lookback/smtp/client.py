"""The SMTP connection: its URL, TLS, login and the sending of one email."""

import smtplib
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from functools import partial
from urllib.parse import unquote, urlsplit

from lookback.errors import InputError, ServiceError
from lookback.settings import OAuthClient, get_settings, is_loopback
from lookback.smtp import oauth
from lookback.smtp.replies import build_reply_error

# The longest timeout in RFC 5321. A server may scan a message for minutes, and timing out then sends a duplicate.
_TIMEOUT_SECONDS = 600
_PLAINTEXT_QUERY = "tls=off"


@dataclass(frozen=True, kw_only=True)
class _ServerSettings:
    host: str
    port: int
    uses_implicit_tls: bool
    uses_starttls: bool
    user: str
    password: str = field(repr=False)
    oauth_client: OAuthClient | None


def send_message(message: EmailMessage, on_accepted: Callable[[], None] = lambda: None) -> None:
    """Send `message`. Call `on_accepted` as soon as the server accepts it, because QUIT can be slow or fail."""
    try:
        with _open_connection(_parse_server_settings()) as server:
            server.send_message(message)
            on_accepted()
            with suppress(OSError):
                server.quit()
    except smtplib.SMTPSenderRefused as error:
        raise build_reply_error("MAIL", error.smtp_code, error.smtp_error) from None
    except smtplib.SMTPRecipientsRefused as error:
        raise build_reply_error("RCPT", *next(iter(error.recipients.values()))) from None
    except smtplib.SMTPDataError as error:
        raise build_reply_error("DATA", error.smtp_code, error.smtp_error) from None
    except OSError as error:  # includes a wrong password: retryable once the settings are corrected
        raise ServiceError(f"Cannot send mail: {error}") from None


def validate_settings() -> None:
    _parse_server_settings()
    get_settings().require_sender_address()


def _parse_server_settings() -> _ServerSettings:
    try:
        url = urlsplit(get_settings().require_smtp_url())
        host, port = url.hostname, url.port or {"smtp": 587, "smtps": 465}[url.scheme]
    except (ValueError, KeyError):
        host = None
    if not host or (url.scheme, url.query) not in (("smtp", ""), ("smtps", ""), ("smtp", _PLAINTEXT_QUERY)):
        raise InputError(
            "LOOKBACK_SMTP_URL must have the form smtp://USER:PASSWORD@HOST:587, smtps://HOST:465 "
            f"or smtp://HOST:25?{_PLAINTEXT_QUERY}."
        )
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if not (user + password).isascii():
        raise InputError("The user and the password in LOOKBACK_SMTP_URL must be ASCII.")
    oauth_client, is_plaintext = get_settings().smtp_oauth_client, url.query == _PLAINTEXT_QUERY
    if is_plaintext and (user or password or oauth_client):
        raise InputError(
            f"LOOKBACK_SMTP_URL has {_PLAINTEXT_QUERY}, which would send the login unencrypted. "
            f"Remove either the login or {_PLAINTEXT_QUERY}."
        )
    if oauth_client and (password or not user):
        raise InputError(
            "With LOOKBACK_SMTP_TOKEN_URL, LOOKBACK_SMTP_URL must have a user and no password: smtp://USER@HOST:587."
        )
    return _ServerSettings(
        host=host,
        port=port,
        uses_implicit_tls=url.scheme == "smtps",
        uses_starttls=url.scheme == "smtp" and not (is_plaintext or is_loopback(host)),
        user=user,
        password=password,
        oauth_client=oauth_client,
    )


@contextmanager
def _open_connection(settings: _ServerSettings) -> Iterator[smtplib.SMTP]:
    access_token = oauth.fetch_access_token(settings.oauth_client) if settings.oauth_client else None
    # Loading the trusted certificates takes longer than sending an email, so a plain connection omits it.
    connect = (
        partial(smtplib.SMTP_SSL, context=ssl.create_default_context()) if settings.uses_implicit_tls else smtplib.SMTP
    )
    with closing(connect(settings.host, settings.port, timeout=_TIMEOUT_SECONDS)) as server:
        if settings.uses_starttls:
            _start_tls(server, ssl.create_default_context())
        if access_token:
            oauth.log_in_with_token(server, settings.user, access_token)
        elif settings.user:
            server.login(settings.user, settings.password)
        yield server


def _start_tls(server: smtplib.SMTP, context: ssl.SSLContext) -> None:
    try:
        server.starttls(context=context)
    except smtplib.SMTPNotSupportedError:
        raise ServiceError(
            "The SMTP server does not offer STARTTLS. To send unencrypted through a relay that needs no login, "
            f"add ?{_PLAINTEXT_QUERY} to LOOKBACK_SMTP_URL."
        ) from None
