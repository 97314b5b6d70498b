"""Tokens, sign-in links, sessions and CSRF protection."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from lookback.errors import InputError
from lookback.web.sessions import CSRF_HEADER
from tests.support.service import execute_sql, find_tables_containing, invoke_command

ME = "/api/v1/me"


def get_status(web, token):
    return web.connect().get(ME, headers={"Authorization": f"Bearer {token}"}).status_code


def test_token_is_printed_alone_stored_hashed_and_revoked_at_once(client, web):
    first, second = (
        invoke_command("token", "create", "loans", "--role", "emitter", "--role", "viewer", "--system", "sample")
        for _ in range(2)
    )
    first, second = first.removesuffix("\n"), second.removesuffix("\n")
    assert web.connect().get(ME, headers={"Authorization": f"Bearer {first}"}).json() == {
        "name": "loans",
        "grants": [{"role": "emitter", "systems": ["sample"]}, {"role": "viewer", "systems": ["sample"]}],
        "csrf_token": None,
    }
    assert find_tables_containing(first, first[-20:]) == []
    listing = invoke_command("token", "list", "--json")
    assert first[-20:] not in listing + invoke_command("token", "list") + invoke_command("events")
    used, unused = json.loads(listing)
    assert (bool(used["last_used_at"]), unused["last_used_at"]) == (True, None)
    invoke_command("token", "revoke", "loans", "--id", used["id"])
    assert (get_status(web, first), get_status(web, second)) == (401, 200)
    execute_sql("UPDATE credentials SET expires_at = now()")
    assert get_status(web, second) == 401
    assert [row["state"] for row in json.loads(invoke_command("token", "list", "--all", "--json"))] == [
        "revoked",
        "expired",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("token create a --role admin", "must be one of viewer, reviewer, underwriter, operator, emitter"),
        ("token create a --role viewer --system a,b", "is not a system name"),
        ("token create a --role viewer --system=", "is not a system name"),
        ("token create a --role viewer --expires never", "--expires must be a duration"),
        ("token create a --role viewer --expires 0", "must be positive and at most 730d"),
        ("login a --role viewer --expires 8d", "at most 7d"),
        ("token revoke a", "has no active token"),
    ],
)
def test_invalid_arguments_are_refused(service, arguments, message):
    with pytest.raises(InputError, match=message):
        invoke_command(*arguments.split())


def test_link_survives_get_requests_and_signs_in_once(web):
    link = invoke_command("login", "ann", "--role", "reviewer").strip()
    url, _, secret = link.partition("#")
    assert url == f"{web.url}/login"
    scanner = web.connect()
    assert scanner.get(link).status_code == scanner.get(url, params={"link": secret}).status_code == 200
    assert (len(scanner.cookies), get_status(web, secret)) == (0, 401)
    browsers = [web.connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as executor:
        responses = list(executor.map(lambda browser: browser.post("/login", data={"link": secret}), browsers))
    assert sorted(response.status_code for response in responses) == [303, 401, 401, 401]
    [cookie] = [response.headers["set-cookie"] for response in responses if response.status_code == 303]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert [browser.get(ME).json().get("name") for browser in browsers].count("ann") == 1


def test_default_lifetimes(web):
    web.sign_in("viewer")
    web.create_link("viewer")
    web.create_token("viewer")
    assert dict(execute_sql("SELECT kind, expires_at - created_at FROM credentials")) == {
        "token": timedelta(days=90),
        "link": timedelta(minutes=15),
        "session": timedelta(hours=8),
    }


def test_new_sign_in_ends_the_previous_session(web):
    browser = web.sign_in("viewer")
    cookie_copy = web.connect(cookies=dict(browser.cookies))
    browser.post("/login", data={"link": web.create_link("viewer")})
    assert (browser.get(ME).status_code, cookie_copy.get(ME).status_code) == (200, 401)


def test_expired_link_or_token_does_not_sign_in(web):
    link, browser = web.create_link("viewer"), web.connect()
    execute_sql("UPDATE credentials SET expires_at = now()")
    for secret in (link, web.create_token("viewer"), ""):
        assert browser.post("/login", data={"link": secret}).status_code == 401


def test_sign_in_redirects_only_within_the_site(web):
    for path in ("//a.example", "https://a.example", "/\\a.example", "/\t/a.example", "/./", "/findings/ab12"):
        response = web.connect().post("/login", data={"link": web.create_link("viewer"), "next": path})
        assert response.headers["location"] == (path if path == "/findings/ab12" else "/")


def test_signing_out_ends_the_session_on_the_server(web):
    browser = web.sign_in("viewer")
    cookie_copy = web.connect(cookies=dict(browser.cookies))
    csrf_token = cookie_copy.get(ME).json()["csrf_token"]
    assert cookie_copy.post("/logout", data={"csrf_token": csrf_token}).status_code == 303
    assert browser.get(ME).status_code == 401
    assert browser.get("/findings").headers["location"] == "/login?next=%2Ffindings"
    actions = [event["action"] for event in json.loads(invoke_command("events", "--json"))]
    assert actions[:3] == ["sign out", "sign in", "create link"]


def test_session_ends_when_idle_old_or_revoked(web):
    browsers = {name: web.sign_in("viewer", name=name) for name in ("idle", "old", "revoked", "active")}
    execute_sql("UPDATE credentials SET last_used_at = now() - interval '59 minutes'")
    execute_sql("UPDATE credentials SET last_used_at = now() - interval '61 minutes' WHERE name = 'idle'")
    execute_sql("UPDATE credentials SET expires_at = expires_at - interval '8 hours' WHERE name = 'old'")
    invoke_command("token", "revoke", "revoked")
    assert [browser.get(ME).status_code for browser in browsers.values()] == [401, 401, 401, 200]


def test_cross_site_requests_are_refused(web):
    browser, link = web.sign_in("viewer"), web.create_link("viewer")
    cross_site_headers = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for headers in cross_site_headers:
        assert browser.post("/logout", headers=headers).status_code == 403
        assert web.connect().post("/login", data={"link": link}, headers=headers).status_code == 403
    assert browser.post("/logout", headers={CSRF_HEADER: web.sign_in("viewer").headers[CSRF_HEADER]}).status_code == 403
    assert browser.post("/logout", headers={"Origin": web.url, "Sec-Fetch-Site": "same-origin"}).status_code == 303
