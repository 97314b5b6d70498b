import socket
import subprocess

import pytest
from aiosmtpd.controller import Controller

from lookback.services.audits import scheduler
from lookback.services.audits.runner import execute_next_run
from tests.support.service import ServiceTestClient, make_decisions, parse_utc


@pytest.fixture
def client(service, blank_pdf_renderer, tmp_path):
    """A client for a registered system with no schedule. Services run in the test process, against real servers."""
    return ServiceTestClient(tmp_path).register()


@pytest.fixture
def web(service):
    """A running web server, which makes clients with a login for any role."""
    from tests.support.web import run_web_server

    with run_web_server() as server:
        yield server


@pytest.fixture
def pending_emails(client):
    """Complete a scheduled run, which enqueues an email for each of two recipients."""
    client.schedule().push(make_decisions(5))
    scheduler.schedule_due_runs(parse_utc("2025-02-02"))
    execute_next_run()


@pytest.fixture
def start_smtp_server(monkeypatch):
    """A function that starts an SMTP server with `handler` and sets LOOKBACK_SMTP_URL to it."""
    controllers = []

    def start(handler, scheme="smtp", **options):
        controllers.append(Controller(handler, hostname="127.0.0.1", port=handler.port, ready_timeout=60, **options))
        controllers[-1].start()
        monkeypatch.setenv("LOOKBACK_SMTP_URL", f"{scheme}://127.0.0.1:{handler.port}")
        return handler

    yield start
    for controller in controllers:
        controller.stop()


@pytest.fixture
def closed_port():
    """A loopback port that refuses connections. It stays bound, so that no other process can listen on it."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture
def certificate(tmp_path):
    """The paths of a self-signed certificate for 127.0.0.1 and of its private key."""
    certificate_path, key_path = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*command.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key_path, "-out", certificate_path],
        check=True,
        capture_output=True,
    )
    return certificate_path, key_path
