"""The Compose file, read by the rules of the Compose specification. No Docker engine is involved."""

import os
import re
import subprocess

import pytest
import redis
import yaml

from lookback.local.processes import Process, find_free_port
from lookback.settings import Settings
from lookback.web.server import check_transport_security
from tests.support.common import ROOT

REQUIRED_VARIABLES = dict.fromkeys(
    ["POSTGRES_PASSWORD", "REDIS_PASSWORD", "LOOKBACK_SMTP_URL", "LOOKBACK_MAIL_FROM"], "secret"
)


def load_services(**variables):
    def interpolate(match):
        if match[0] == "$$":
            return "$"
        name, operator, operand = match.groups()
        value = (REQUIRED_VARIABLES | variables).get(name, "")
        assert value or operator != "?", f"{name} is required"
        return (operand if value else "") if operator == "+" else value or operand

    def interpolate_values(node):
        if isinstance(node, dict):
            return {key: interpolate_values(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(interpolate_values, node))
        return re.sub(r"\$\$|\$\{(\w+):([-+?])([^}]*)\}", interpolate, node) if isinstance(node, str) else node

    return interpolate_values(yaml.safe_load((ROOT / "docker-compose.yml").read_text()))["services"]


def load_lookback_services(**variables):
    return {name: service for name, service in load_services(**variables).items() if "lookback" in service["image"]}


def build_redis_command(directory, **variables):
    """Return the queue's command and environment, with a stub for the image's own entry point."""
    service, stub_path = load_services(**variables)["redis"], directory / "docker-entrypoint.sh"
    stub_path.write_text('#!/bin/sh\nexec "$@"\n')
    stub_path.chmod(0o755)
    environment = service["environment"] | {"PATH": f"{directory}:{os.environ['PATH']}"}
    return [*service["entrypoint"], *service["command"], "--bind", "127.0.0.1"], environment


def test_one_service_builds_image_and_others_wait_for_it():
    services = load_lookback_services()
    builder = services.pop("migrate")
    assert (builder["build"], builder["pull_policy"], len(services)) == (".", "build", 5)
    for service in services.values():
        assert (service.get("build"), service["pull_policy"], service["image"]) == (None, "never", builder["image"])
        assert "migrate" in service["depends_on"]


def test_certificate_authority_is_mounted_at_ssl_cert_file():
    for service in load_lookback_services(SSL_CERT_FILE="/srv/ca.pem").values():
        [mount] = service["volumes"]
        assert (mount["source"], mount["target"]) == ("/srv/ca.pem", service["environment"]["SSL_CERT_FILE"])
    for service in load_lookback_services().values():
        assert service["environment"]["SSL_CERT_FILE"] == "/etc/ssl/certs/ca-certificates.crt"


@pytest.mark.parametrize(
    ("variables", "scheme"),
    [
        ({"LOOKBACK_WEB_PROXIES": "172.18.0.1"}, "http"),
        ({"LOOKBACK_WEB_TLS_CERTIFICATE": "/srv/web.pem", "LOOKBACK_WEB_TLS_KEY": "/srv/web.key"}, "https"),
    ],
)
def test_web_service_has_settings_that_allow_its_host(variables, scheme):
    service = load_services(LOOKBACK_WEB_URL="https://audit.example.com", **variables)["web"]
    settings = Settings.from_environment(service["environment"])
    check_transport_security(service["command"][3], settings.web)
    mounted_paths = {None, *(f"/run/secrets/{name}" for name in service["secrets"])}
    assert {settings.web.tls_certificate_path, settings.web.tls_key_path} <= mounted_paths
    assert (bool(settings.database_url), service["ports"]) == (True, ["127.0.0.1:8000:8000"])
    assert service["healthcheck"]["test"][-1] == f"{scheme}://127.0.0.1:8000/healthz"


def test_every_variable_in_example_file_is_used():
    names = re.findall(r"^(?:# )?([A-Z_]+)=", (ROOT / ".env.example").read_text(), re.MULTILINE)
    assert set(names) == set(re.findall(r"(?<!\$)\$\{(\w+)", (ROOT / "docker-compose.yml").read_text()))


@pytest.mark.parametrize("shared_password", ["", "shared"])
def test_emitter_can_only_append_to_its_own_system(tmp_path, shared_password):
    def is_allowed(user, password, *command):
        try:
            with redis.Redis("127.0.0.1", port, username=user, password=password, retry=None) as client:
                return bool(client.execute_command(*command))
        except (redis.exceptions.NoPermissionError, redis.AuthenticationError):
            return False

    port, log_path = find_free_port(), tmp_path / "log"
    command, environment = build_redis_command(
        tmp_path, EMITTERS="credit:a:b credit-2:c", STREAM_EMITTERS="credit-2", EMITTER_PASSWORD=shared_password
    )
    with Process("Redis", [*command, "--port", str(port)], log_path, cwd=tmp_path, env=environment) as server:
        server.wait_until(lambda: "Ready to accept" in log_path.read_text())
        assert is_allowed("credit", "a:b", "RPUSH", "lookback:credit:decisions", "{}")
        assert is_allowed("credit-2", "c", "XADD", "lookback:credit-2:outcomes", "*", "record", "{}")
        assert not is_allowed("credit", "a:b", "RPUSH", "lookback:credit-2:decisions", "{}")
        assert is_allowed("emitter", "shared", "RPUSH", "lookback:other:decisions", "{}") == bool(shared_password)
        for login in (("credit", "a:b"), ("emitter", "shared")):
            assert not is_allowed(*login, "XADD", "lookback:credit:outcomes", "MAXLEN", 1, "*", "record", "{}")
            assert not is_allowed(*login, "LPOP", "lookback:credit:decisions")


@pytest.mark.parametrize("emitters", ["credit", "credit:", "*:secret", "default:secret"])
def test_invalid_emitter_entry_is_rejected(tmp_path, emitters):
    command, environment = build_redis_command(tmp_path, EMITTERS=emitters)
    process = subprocess.run(
        [*command, "--port", "0"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=30
    )
    assert (process.returncode, "SYSTEM:PASSWORD" in process.stderr) == (2, True)


def test_example_file_shows_the_default_settings():
    text = (ROOT / ".env.example").read_text()
    variables = dict(re.findall(r"^# (LOOKBACK_\w+)=(\d+)$", text, re.MULTILINE))
    assert variables
    assert Settings.from_environment(variables) == Settings.from_environment({})
