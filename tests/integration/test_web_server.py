"""Hosts, TLS, proxies, limits, headers and logs."""

import logging
import ssl

import pytest

from lookback.errors import InputError, ServiceError
from lookback.logs import JsonLinesFormatter
from lookback.services.reviews import portfolio
from lookback.settings import Settings
from lookback.web import middleware
from lookback.web.server import check_transport_security
from tests.support.web import run_web_server

ME = "/api/v1/me"
PUBLIC_URL = {"LOOKBACK_WEB_URL": "https://audit.example.com"}


@pytest.mark.parametrize(
    ("host", "variables", "message"),
    [
        ("0.0.0.0", {}, "requires TLS"),
        ("", PUBLIC_URL, "requires TLS"),
        ("127.0.0.1", PUBLIC_URL, "requires TLS"),
        ("0.0.0.0", {"LOOKBACK_WEB_PROXIES": "10.0.0.0/8"}, "requires LOOKBACK_WEB_URL"),
        ("127.0.0.1", {"LOOKBACK_WEB_URL": "http://audit.example.com"}, "must have the form https://HOST"),
        ("127.0.0.1", {"LOOKBACK_WEB_URL": "https://example.com/audit"}, "with no path"),
        ("127.0.0.1", {"LOOKBACK_WEB_PROXIES": "*"}, "must list IP addresses"),
        ("127.0.0.1", {"LOOKBACK_OIDC_ISSUER": "https://id.example.com"}, "LOOKBACK_OIDC_CLIENT_ID"),
    ],
)
def test_unsafe_configuration_is_refused(host, variables, message):
    with pytest.raises(InputError, match=message):
        check_transport_security(host, Settings.from_environment(variables).web)


def test_tls_sets_secure_cookie_and_hsts(service, certificate, monkeypatch):
    monkeypatch.setenv("LOOKBACK_WEB_TLS_CERTIFICATE", str(certificate[0]))
    with pytest.raises(InputError, match="Cannot load LOOKBACK_WEB_TLS_CERTIFICATE"), run_web_server():
        pass
    monkeypatch.setenv("LOOKBACK_WEB_TLS_KEY", str(certificate[1]))
    with run_web_server() as web:
        browser = web.connect(verify=ssl.create_default_context(cafile=certificate[0]))
        response = browser.post("/login", data={"link": web.create_link("viewer")})
        assert response.headers["set-cookie"].startswith("__Host-lookback_session=")
        assert "; Secure" in response.headers["set-cookie"]
        assert browser.get(ME).headers["strict-transport-security"] == "max-age=31536000"


@pytest.mark.parametrize(("proxy", "expected_status"), [("127.0.0.1", 200), ("192.0.2.1", 400)])
def test_only_declared_proxy_vouches_for_tls(service, monkeypatch, proxy, expected_status):
    monkeypatch.setenv("LOOKBACK_WEB_URL", "https://Audit.example.com:443/")
    monkeypatch.setenv("LOOKBACK_WEB_PROXIES", proxy)
    with run_web_server() as web:
        assert web.url == "https://audit.example.com"
        headers = {"Host": "audit.example.com", "Authorization": f"Bearer {web.create_token('viewer')}"}
        caller = web.connect(base_url=f"http://127.0.0.1:{web.port}", headers=headers)
        assert caller.get(ME, headers={"X-Forwarded-Proto": "https"}).status_code == expected_status
        assert (caller.get(ME).status_code, caller.get("/healthz").status_code) == (400, 200)


def test_unknown_host_is_refused(web):
    viewer = web.connect_with_token("viewer")
    for host in ("a.example", "127.0.0.1.a.example", "a.example@127.0.0.1", "127.0.0.1/x", "[", "localhost:1"):
        assert viewer.get(ME, headers={"Host": host}).status_code == (200 if host == "localhost:1" else 400), host


def test_every_response_has_security_headers(web):
    anonymous, viewer = web.connect(), web.connect_with_token("viewer")
    for response in (anonymous.get("/login"), anonymous.get(ME), viewer.get(ME), viewer.get("/missing")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert (response.headers["cache-control"], response.headers["x-content-type-options"]) == (
            "no-store",
            "nosniff",
        )


def test_rate_is_limited_by_login_and_by_address(service, monkeypatch):
    monkeypatch.setenv("LOOKBACK_WEB_RATE_LIMIT", "3")
    monkeypatch.setattr(middleware, "ANONYMOUS_REQUESTS_PER_MINUTE", 2)
    with run_web_server() as web:
        anonymous, first, second = web.connect(), web.connect_with_token("viewer"), web.connect_with_token("viewer")
        assert [anonymous.get(ME).status_code for _ in range(3)] == [401, 401, 429]
        assert [first.get(ME).status_code for _ in range(4)] == [200, 200, 200, 429]
        assert 1 <= int(first.get(ME).headers["retry-after"]) <= 60
        assert second.get(ME).status_code == anonymous.get("/healthz").status_code == 200


def test_body_size_is_limited_with_or_without_content_length(client, web):
    emitter = web.connect_with_token(["emitter", "operator"])
    for route, limit in (("explain", 1 << 20), ("runs", 1 << 20), ("decisions", 16 << 20)):
        for content in (b" " * (limit + 1), iter([b" " * limit, b" "])):
            assert emitter.post(f"/api/v1/systems/sample/{route}", content=content).status_code == 413


def test_only_an_operator_sees_the_cause_of_an_outage(web, monkeypatch):
    def raise_outage(system_names):
        raise ServiceError("Cannot reach db.internal.")

    monkeypatch.setattr(portfolio, "list_portfolio", raise_outage)
    for role in ("viewer", "operator"):
        response = web.connect_with_token(role).get("/api/v1/systems")
        assert (response.status_code, "db.internal" in response.text) == (503, role == "operator")


def test_logs_and_errors_omit_secrets_and_values(client, web, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "lookback")
    token = web.create_token(["operator", "emitter"])
    caller = web.connect(headers={"Authorization": f"Bearer {token}"})
    monkeypatch.setattr(portfolio, "list_portfolio", lambda names: int("Ada Lovelace"))
    responses = [
        caller.get("/api/v1/systems"),
        caller.get("/api/v1/Lovelace", params={"id": "Lovelace"}),
        caller.post("/api/v1/systems/sample/runs", json={"period": ["Lovelace"]}),
        caller.post("/api/v1/systems/sample/decisions", content=b"Lovelace"),
    ]
    assert [response.status_code for response in responses] == [500, 404, 422, 422]
    caller.get("/healthz")  # the previous request has been logged when this one is answered
    log = "\n".join(map(JsonLinesFormatter().format, caplog.records))
    assert '"error": "ValueError"' in log
    assert '"route": "/api/v1/systems/{name}/runs", "status": 422, "actor": "ann"' in log
    for text in (log, *(response.text for response in responses)):
        assert "Lovelace" not in text
        assert token not in text
