"""Delivery through mail providers: their error replies, XOAUTH2, and relays without TLS."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest
from aiosmtpd.smtp import AuthResult

from lookback import smtp
from lookback.errors import InputError, ServiceError
from lookback.local.mail_sink import MailSink
from lookback.settings import Settings, copy_environment
from tests.support.service import attempt_deliveries, execute_sql, parse_utc

ACCESS_TOKEN = "eyJ0." + "a" * 700


class RejectingSink(MailSink):
    """Replies `reply` to `command`, until `command` is None."""

    def __init__(self, command, reply):
        super().__init__()
        self.command, self.reply = command, reply

    async def handle_MAIL(self, server, session, envelope, address, options):  # noqa: N802
        envelope.mail_from = address
        return self.reply if self.command == "MAIL" else "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        envelope.rcpt_tos.append(address)
        return self.reply if self.command == "RCPT" else "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        return self.reply if self.command == "DATA" else await super().handle_DATA(server, session, envelope)


class OAuthSink(MailSink):
    async def auth_XOAUTH2(self, server, arguments):  # noqa: N802
        if await server.challenge_auth("") == f"user=me@example.com\1auth=Bearer {ACCESS_TOKEN}\1\1".encode():
            return AuthResult(success=True)
        await server.challenge_auth('{"status": "401"}')
        return AuthResult(success=False, handled=False)


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.forms.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
        status, body = self.server.response
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def remote_smtp_host(monkeypatch):
    """Apply the TLS rules of a remote host to the servers on loopback."""
    monkeypatch.setattr(smtp.client, "is_loopback", lambda host: False)
    monkeypatch.setenv("LOOKBACK_MAIL_FROM", "lookback@example.com")


@pytest.fixture
def start_provider(start_smtp_server, certificate, monkeypatch):
    """A function that starts an SMTP server which requires STARTTLS, with a trusted certificate."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    return lambda sink, **options: start_smtp_server(sink, tls_context=context, require_starttls=True, **options)


@pytest.fixture
def token_server(start_provider, monkeypatch):
    """A token endpoint, with the settings for it and for an SMTP server that requires XOAUTH2."""
    sink = start_provider(OAuthSink(), auth_required=True, auth_exclude_mechanism=["LOGIN", "PLAIN"])
    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        server.sink, server.forms, server.response = sink, [], (200, {"access_token": ACCESS_TOKEN})
        monkeypatch.setenv("LOOKBACK_SMTP_URL", f"smtp://me%40example.com@127.0.0.1:{sink.port}")
        monkeypatch.setenv("LOOKBACK_SMTP_TOKEN_URL", f"http://127.0.0.1:{server.server_port}/token")
        monkeypatch.setenv("LOOKBACK_SMTP_CLIENT_ID", "lookback")
        monkeypatch.setenv("LOOKBACK_SMTP_CLIENT_SECRET", "hunter2&~")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def send_email():
    smtp.send_message(smtp.build_message("a@example.com", "Hi", "Hi", message_key="k", date=parse_utc("2025-01-01")))


@pytest.mark.parametrize(
    ("command", "reply", "is_permanent"),
    [
        ("DATA", "550 5.4.5 Daily user sending limit exceeded.", False),
        ("RCPT", "550-5.4.5 Daily SMTP relay limit exceeded\r\n550 5.4.5 for user.", False),
        ("DATA", "554 Message rejected: Email address is not verified.", False),
        ("DATA", "554 5.2.252 SendAsDenied", False),
        ("DATA", "552 5.7.0 This message was blocked", False),
        ("RCPT", "552 5.2.2 Mailbox full", False),
        ("RCPT", "552 Too many recipients", False),
        ("RCPT", "550 relay not permitted", False),
        ("RCPT", "550-Unrouteable address\r\n550 Sender verify failed", False),
        ("RCPT", "550 5.1.0 <lookback@example.com>: Sender address rejected: User unknown", False),
        ("RCPT", "553 5.1.8 Sender address rejected: Domain not found", False),
        ("RCPT", "450 4.1.1 User unknown", False),
        ("MAIL", "550 5.1.1 User unknown", False),
        ("RCPT", "550 5.1.1 The email account that you tried to reach does not exist.", True),
        ("RCPT", "553 5.1.3 The recipient address is not a valid RFC 5321 address.", True),
        ("DATA", "550 5.1.10 RESOLVER.ADR.RecipientNotFound", True),
        ("RCPT", "550 No such user here", True),
        ("MAIL", "552 5.3.4 Message size exceeds fixed limit", True),
        ("DATA", "552 Too much mail data", True),
    ],
)
def test_only_invalid_recipient_or_size_is_permanent(start_provider, command, reply, is_permanent):
    start_provider(RejectingSink(command, reply))
    with pytest.raises(ServiceError, match=f"The SMTP server replied: {reply[:3]}") as raised:
        send_email()
    assert isinstance(raised.value, smtp.PermanentRejectionError) == is_permanent


def test_email_is_delivered_after_daily_quota_resets(pending_emails, start_provider):
    sink = start_provider(RejectingSink("DATA", "550 5.4.5 Daily user sending limit exceeded."))
    execute_sql("UPDATE outbox SET created_at = now() - interval '24 hours'")
    assert attempt_deliveries() == ["waiting", "waiting"]
    sink.command = None
    assert (attempt_deliveries(), len(sink.messages)) == (["sent", "sent"], 2)


@pytest.mark.parametrize(("name", "grant_type"), [("scope", "client_credentials"), ("refresh_token", "refresh_token")])
def test_login_with_xoauth2(token_server, monkeypatch, name, grant_type):
    monkeypatch.setenv(f"LOOKBACK_SMTP_{name.upper()}", "a/b c")
    send_email()
    assert len(token_server.sink.messages) == 1
    assert token_server.forms == [
        {"grant_type": grant_type, "client_id": "lookback", "client_secret": "hunter2&~", name: "a/b c"}
    ]


def test_sink_settings_disable_xoauth2(token_server):
    assert Settings.from_environment(copy_environment(MailSink().settings)).smtp_oauth_client is None


def test_email_is_retried_until_token_is_valid(pending_emails, token_server):
    for response, expected_error in (
        ((401, {"error": "invalid_client", "error_description": "hunter2"}), "replied 401 (invalid_client)"),
        ((502, b"<html>hunter2"), "replied 502"),
        ((200, {"access_token": "hunter2\n"}), "no valid token"),
        ((200, {"access_token": "hunter2"}), "535"),
    ):
        token_server.response = response
        assert attempt_deliveries() == ["waiting", "waiting"]
        [(error,)] = execute_sql("SELECT DISTINCT error FROM outbox")
        assert (expected_error in error, "hunter2" in error) == (True, False), error
    token_server.response = 200, {"access_token": ACCESS_TOKEN}
    assert attempt_deliveries() == ["sent", "sent"]


@pytest.mark.parametrize(
    ("login", "query", "expected_error"),
    [("me@", "?tls=off", "login unencrypted"), ("me:pw@", "", "no password"), ("", "", "must have a user")],
)
def test_invalid_url_for_xoauth2_requests_no_token(token_server, monkeypatch, login, query, expected_error):
    monkeypatch.setenv("LOOKBACK_SMTP_URL", f"smtp://{login}127.0.0.1:{token_server.sink.port}{query}")
    with pytest.raises(InputError, match=expected_error):
        send_email()
    assert token_server.forms == []


def test_relay_without_tls_requires_opt_in_and_no_login(start_smtp_server, monkeypatch):
    sink = start_smtp_server(MailSink())
    address = f"127.0.0.1:{sink.port}"
    for url, expected_error in (
        (f"smtp://{address}", r"add \?tls=off to LOOKBACK_SMTP_URL"),
        (f"smtp://me:pw@{address}?tls=off", "login unencrypted"),
        (f"smtp://{address}?tls=no", "must have the form"),
        (f"smtps://{address}?tls=off", "must have the form"),
    ):
        monkeypatch.setenv("LOOKBACK_SMTP_URL", url)
        with pytest.raises((InputError, ServiceError), match=expected_error):
            send_email()
    assert sink.messages == []
    monkeypatch.setenv("LOOKBACK_SMTP_URL", f"smtp://{address}?tls=off")
    send_email()
    assert len(sink.messages) == 1
