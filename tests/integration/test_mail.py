"""Each recipient receives the report at least once, with one Message-ID, and only over verified TLS."""

import json
import ssl
from urllib.parse import quote

import pytest
from aiosmtpd.smtp import AuthResult

from lookback import smtp
from lookback.database import engine, outbox
from lookback.errors import InputError
from lookback.local.mail_sink import MailSink
from lookback.services.audits import run_requests
from lookback.services.notifications.delivery import deliver_next_email
from tests.support.service import (
    attempt_deliveries,
    execute_sql,
    invoke_command,
    parse_utc,
    process_pending_work,
)


def test_each_recipient_receives_stored_pdf_once(pending_emails, service):
    assert attempt_deliveries() == attempt_deliveries() == ["sent", "sent"]
    assert [message["To"] for message in service.messages] == ["officer@example.com", "deputy@example.com"]
    assert len({message["Message-ID"] for message in service.messages}) == 1
    assert next(service.messages[0].iter_attachments()).get_content() == run_requests.get_documents(1)["report.pdf"]


def test_retry_delay_increases_while_server_is_down(pending_emails, service, closed_port, monkeypatch):
    delays = []
    with monkeypatch.context() as patch:
        patch.setenv("LOOKBACK_SMTP_URL", f"smtp://user:hunter2@127.0.0.1:{closed_port}")
        for _ in range(3):
            assert attempt_deliveries() == ["waiting", "waiting"]
            delays += execute_sql("SELECT available_at - now() FROM outbox WHERE id = 1")[0]
    assert delays[1] > 1.5 * delays[0]
    assert delays[2] > 1.5 * delays[1]
    assert not deliver_next_email()
    execute_sql("UPDATE outbox SET created_at = now() - interval '1 hour'")
    output = invoke_command("status", status=1)
    assert "An email has waited 60 minutes. Cannot send mail" in output
    assert "hunter2" not in output
    assert attempt_deliveries() == ["sent", "sent"]


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        ("550 5.1.1 No such user", "refused"),
        ("451 Later", "waiting"),
        ("530 Log in", "waiting"),
        ("554 5.7.1 <officer@example.com>: Relay access denied", "waiting"),
    ],
)
def test_rejected_recipient_does_not_affect_other_recipient(pending_emails, start_smtp_server, reply, state):
    class RecipientRejectingSink(MailSink):
        async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
            envelope.rcpt_tos.append(address)
            return reply if address.startswith("officer") else "250 OK"

    start_smtp_server(RecipientRejectingSink())
    assert attempt_deliveries() == [state, "sent"]
    refused = state == "refused"
    assert (
        "officer@example.com was refused. The SMTP server replied: 550" in invoke_command("status", status=refused)
    ) == refused


def test_policy_rejection_is_retried_for_five_days(pending_emails, start_smtp_server):
    class RelayDenyingSink(MailSink):
        async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
            return "554 5.7.1 Relay access denied"

    start_smtp_server(RelayDenyingSink())
    for age, state in (("4 days 23 hours", "waiting"), ("5 days", "refused")):
        execute_sql("UPDATE outbox SET created_at = now() - %s::interval", age)
        assert attempt_deliveries() == [state, state]


def test_email_over_server_size_limit_is_refused_without_retry(pending_emails, start_smtp_server):
    start_smtp_server(MailSink(), data_size_limit=500)
    assert attempt_deliveries() == ["refused", "refused"]


def test_email_is_retried_until_password_is_correct(pending_emails, start_smtp_server, monkeypatch):
    def authenticate(server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"me", b"p@ss:/word"), handled=False)

    sink = start_smtp_server(MailSink(), authenticator=authenticate, auth_require_tls=False)
    for password, state, error in (
        ("wrong", "waiting", "535"),
        ("wört", "waiting", "ASCII"),
        ("p@ss:/word", "sent", ""),
    ):
        monkeypatch.setenv("LOOKBACK_SMTP_URL", f"smtp://me:{quote(password, safe='')}@127.0.0.1:{sink.port}")
        assert attempt_deliveries() == [state, state]
        assert error in execute_sql("SELECT coalesce(error, '') FROM outbox")[0][0]


@pytest.mark.parametrize("subject", ["Prêts " * 300, "x" * 2000, "=?utf-8?q?a=0D=0ABcc:_spy@example.com?="])
def test_subject_and_body_round_trip_through_seven_bit_server(service, start_smtp_server, monkeypatch, subject):
    class RawContentSink(MailSink):
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            self.content = envelope.content
            return await super().handle_DATA(server, session, envelope)

    sink, body = start_smtp_server(RawContentSink(), enable_SMTPUTF8=False), "é" * 2000 + "\n.\nend\n"
    monkeypatch.setenv("LOOKBACK_MAIL_FROM", "Prüfung <audit@example.com>")
    smtp.send_message(smtp.build_message("a@example.com", subject, body, message_key="k", date=parse_utc("2025-01-01")))
    [message] = sink.messages
    assert sink.content.isascii()
    assert max(map(len, sink.content.splitlines())) <= 998  # RFC 5322, 2.1.1
    assert "".join(message["Subject"].split()) == "".join(subject.split())
    assert (message["Bcc"], message.get_content().splitlines()) == (None, body.splitlines())


def test_lost_data_reply_causes_duplicate_with_same_message_id(pending_emails, start_smtp_server):
    class DisconnectingSink(MailSink):
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            reply = await super().handle_DATA(server, session, envelope)
            if len(self.messages) == 1:
                server.transport.abort()
            return reply

    sink = start_smtp_server(DisconnectingSink())
    assert attempt_deliveries() == ["waiting", "sent"]
    assert attempt_deliveries() == ["sent", "sent"]
    assert len(sink.messages) == 3
    assert len({message["Message-ID"] for message in sink.messages}) == 1


def test_only_one_email_is_claimed_at_a_time(pending_emails):
    with engine.begin_transaction() as db:
        assert outbox.claim_email(db)
    assert not deliver_next_email()


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_delivery_requires_trusted_tls_certificate(pending_emails, start_smtp_server, monkeypatch, certificate, scheme):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    monkeypatch.setattr(smtp.client, "is_loopback", lambda host: False)

    plaintext_sink = start_smtp_server(MailSink())
    assert (attempt_deliveries(), plaintext_sink.messages) == (["waiting", "waiting"], [])
    sink = start_smtp_server(MailSink(), scheme, **{"tls_context" if scheme == "smtp" else "ssl_context": context})
    assert (attempt_deliveries(), sink.messages) == (["waiting", "waiting"], [])
    assert "CERTIFICATE_VERIFY_FAILED" in execute_sql("SELECT error FROM outbox")[0][0]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    assert attempt_deliveries() == ["sent", "sent"]


def test_stored_report_can_be_fetched_and_sent_to_new_recipient(pending_emails, service, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKBACK_ACTOR", "test operator")
    invoke_command("fetch", 1, "--out", tmp_path / "fetched")
    invoke_command("send", 1, "--to", "examiner@example.com")
    process_pending_work()
    first, _, resent = service.messages
    assert resent["To"] == "examiner@example.com"
    assert resent["Message-ID"] != first["Message-ID"]  # mail clients hide a message with a duplicate id
    assert next(resent.iter_attachments()).get_content() == (tmp_path / "fetched" / "report.pdf").read_bytes()
    events = json.loads(invoke_command("events", "sample", "--json"))[::-1]
    assert [event["action"] for event in events] == ["register", "register", "run", "send", *["deliver"] * 3]
    assert (events[3]["actor"], events[3]["detail"]) == ("test operator", {"run": 1, "to": ["examiner@example.com"]})
    assert invoke_command("events").count("to examiner@example.com, run 1") == 2  # the send and deliver events
    with pytest.raises(InputError, match="not an email address"):
        run_requests.send_report(1, ["a@example.com\nBcc: b@example.com"])
