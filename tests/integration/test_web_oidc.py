"""Sign-in against an OpenID Connect provider that the test starts on loopback."""

import time

import pytest

from lookback.errors import InputError
from lookback.services.access.oidc import parse_group_grants
from tests.support.oidc_provider import generate_signing_key, run_oidc_provider
from tests.support.service import count_rows, invoke_command
from tests.support.web import run_web_server

GROUPS = "risk=reviewer:credit,hiring; CN=Staff,DC=example=viewer; desk=underwriter"
CLAIMS = {"email": "ann@example.com", "email_verified": True, "groups": ["risk", "CN=Staff,DC=example", "unlisted"]}


@pytest.fixture
def provider():
    with run_oidc_provider() as provider:
        provider.claims = CLAIMS
        yield provider


@pytest.fixture
def web(service, provider, monkeypatch):
    for name, value in provider.get_environment(GROUPS).items():
        monkeypatch.setenv(name, value)
    with run_web_server() as server:
        yield server


def request_callback_url(browser):
    authorization_url = browser.get("/login/oidc", params={"next": "/findings/ab12"}).headers["location"]
    return browser.get(authorization_url).next_request.url


def attempt_sign_in(browser):
    return browser.get(request_callback_url(browser))


def test_groups_become_roles_on_systems(web, provider):
    browser = web.connect()
    assert 'href="/login/oidc' in browser.get("/login").text
    callback_url = request_callback_url(browser)
    assert browser.get(callback_url).headers["location"] == "/findings/ab12"
    login = browser.get("/api/v1/me").json()
    assert (login["name"], login["grants"]) == (
        "ann@example.com",
        [{"role": "reviewer", "systems": ["credit", "hiring"]}, {"role": "viewer", "systems": None}],
    )
    assert browser.get(callback_url).status_code == 401


def test_rotated_key_is_trusted_and_withdrawn_key_is_not(web, provider):
    browser = web.connect()
    for key_id in ("first", "first", "second"):
        provider.signing_key = provider.published_key = generate_signing_key(key_id)
        assert attempt_sign_in(browser).status_code == 303
    provider.published_key = generate_signing_key("third")
    assert attempt_sign_in(browser).status_code == 401


def test_callback_is_bound_to_its_browser(web):
    callback_url, other_browser = request_callback_url(web.connect()), web.connect()
    assert other_browser.get(callback_url).status_code == 401
    other_url = request_callback_url(other_browser)
    assert other_browser.get(callback_url).status_code == 401
    # The state is this browser's, so only PKCE refuses the code.
    assert other_browser.get(other_url.copy_set_param("code", callback_url.params["code"])).status_code == 401
    # The code is this browser's, so only the state refuses it.
    assert other_browser.get(other_url.copy_set_param("state", callback_url.params["state"])).status_code == 401
    assert other_browser.get(other_url.copy_remove_param("code")).status_code == 401
    assert count_rows("credentials") == 0


def test_invalid_id_token_is_refused(web, provider):
    browser = web.connect()
    now = int(time.time())
    for claims in (
        *({name: "another"} for name in ("nonce", "aud", "iss", "azp")),
        *({name: None} for name in ("nonce", "aud", "iss", "exp")),
        {"aud": "another", "azp": "lookback"},
        {"aud": ["lookback", "another"]},
        {"exp": now - 121},  # the leeway is two minutes
        {"nbf": now + 600},
    ):
        provider.claims = CLAIMS | claims
        assert attempt_sign_in(browser).status_code == 401, claims
    for signing_key in (generate_signing_key(), None):
        provider.claims, provider.signing_key = CLAIMS, signing_key
        assert attempt_sign_in(browser).status_code == 401
    assert count_rows("credentials") == 0


def test_user_without_role_or_verified_name_is_refused(web, provider):
    for claims, message in (
        ({"groups": "risk-interns"}, "has no role"),
        ({"groups": None}, "has no role"),
        ({"email_verified": False}, "has no verified"),
        ({"email_verified": None}, "has no verified"),
        ({"email": None}, "has no verified"),
    ):
        provider.claims = CLAIMS | claims
        response = attempt_sign_in(web.connect())
        assert (response.status_code, message in response.text) == (403, True)
    assert count_rows("credentials") == 0


def test_unusable_provider_starts_no_sign_in(web, provider):
    provider.metadata = {"issuer": f"{provider.issuer}/another"}
    assert web.connect().get("/login/oidc").status_code == 401
    provider.metadata = {"jwks_uri": "http://id.example.com/keys"}
    assert web.connect().get("/login/oidc").status_code == 503


def test_unreachable_provider_is_an_outage(web, provider):
    provider.shutdown()
    provider.server_close()
    assert web.connect().get("/login/oidc").status_code == 503


def test_provider_disables_links(web):
    with pytest.raises(InputError, match="Sign-in links are disabled"):
        invoke_command("login", "ann", "--role", "viewer")
    assert web.connect().post("/login", data={"link": "x"}).status_code == 422


@pytest.mark.parametrize("text", ["risk", "=viewer", "risk=admin", "risk=viewer:", "risk=viewer:a b"])
def test_invalid_group_mapping_is_refused(text):
    with pytest.raises(InputError, match="LOOKBACK_OIDC_GROUPS has the invalid entry"):
        parse_group_grants(text)
