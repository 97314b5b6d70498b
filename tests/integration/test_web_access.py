"""Every route in the route table, tried with no login, each wrong role, and the rights to another system."""

from html import unescape
from itertools import product

import pytest
from fastapi import APIRouter
from fastapi.staticfiles import StaticFiles

from lookback.services.access.credentials import create_token
from lookback.services.access.roles import parse_grant
from lookback.settings import get_settings
from lookback.web.app import create_app
from lookback.web.guards import ReadAccess, list_routes
from lookback.web.sessions import CSRF_HEADER
from tests.support.reviews import get_fairness_entry, get_fairness_finding, run_month
from tests.support.service import ServiceTestClient, connect_redis, count_rows

DOCUMENT_NAMES = ("report.pdf", "report.html", "results.json", "report-signed.pdf")
READERS = {"viewer", "reviewer", "operator"}
ALL_ROLES = {*READERS, "underwriter", "emitter"}
REVIEWER, OPERATOR, UNDERWRITER, EMITTER = ({role} for role in ("reviewer", "operator", "underwriter", "emitter"))
# The tables in docs/api.md and docs/console.md. A new route fails the tests until it is listed here.
EXPECTED_API_ROLES = {
    "GET /me": ALL_ROLES,
    "GET /openapi.json": ALL_ROLES,
    "GET /systems": READERS,
    **{f"GET /systems/{{name}}{suffix}": READERS for suffix in ("", "/configuration", "/reports", "/measures")},
    "GET /findings": READERS,
    "GET /findings/{finding_id}": READERS,
    "GET /runs": READERS,
    **{f"GET /runs/{{run_id}}{suffix}": READERS for suffix in ("", "/report", "/sign-offs")},
    **{f"GET /runs/{{run_id}}/{name}": READERS for name in DOCUMENT_NAMES},
    "GET /status": OPERATOR,
    "GET /rejects": OPERATOR,
    "GET /events": OPERATOR,
    "POST /systems/{name}/runs": OPERATOR,
    "POST /runs/{run_id}/retry": OPERATOR,
    "POST /findings/{finding_id}/responses": REVIEWER,
    "POST /runs/{run_id}/sign-offs": REVIEWER,
    "POST /systems/{name}/decisions": EMITTER,
    "POST /systems/{name}/outcomes": EMITTER,
    "POST /systems/{name}/explain": EMITTER | UNDERWRITER,
    "POST /systems/{name}/decisions/lookup": UNDERWRITER,
    "POST /systems/{name}/notices": UNDERWRITER,
}
EXPECTED_ROLES = {
    **{key.replace(" ", " /api/v1"): roles for key, roles in EXPECTED_API_ROLES.items()},
    "GET /metrics": READERS,
    "GET /": ALL_ROLES,
    "GET /static/console.js": ALL_ROLES,
    "POST /logout": ALL_ROLES,
    "GET /systems/{name}": READERS,
    "GET /findings": READERS,
    "GET /findings/{finding_id}": READERS,
    "GET /reports/{run_id}": READERS,
    **{f"GET /reports/{{run_id}}/{name}": READERS for name in DOCUMENT_NAMES},
    "POST /findings/{finding_id}/responses": REVIEWER,
    "POST /reports/{run_id}/sign-offs": REVIEWER,
    **{f"GET {path}": OPERATOR for path in ("/operations", "/runs", "/runs/{run_id}", "/events")},
    "POST /operations": OPERATOR,
    "POST /runs/{run_id}/retry": OPERATOR,
    "GET /underwriter": UNDERWRITER,
    "GET /systems/{name}/underwriter": UNDERWRITER,
    **{f"POST /systems/{{name}}/underwriter/{name}": UNDERWRITER for name in ("profile", "decision", "notice")},
}
EXPECTED_PUBLIC_ROUTES = {
    *(f"GET {path}" for path in ("/healthz", "/login", "/login/oidc", "/login/callback")),
    *(f"GET /static/{name}" for name in ("console.css", "icon.svg", "login.js")),
    "POST /login",
}
SECRET_SYSTEM = "zanzibar"
MISSING_IDS = {"name": "atlantis", "run_id": 987654, "finding_id": "abcdef012345"}


def send_request(client, route, ids, **options):
    method, path = route.split()
    return client.request(method, path.format_map(ids), **options)


def connect_with_grants(web, *grants):
    token = create_token("ann", list(map(parse_grant, grants)), actor="test")
    return web.connect(headers={"Authorization": f"Bearer {token}"})


def test_every_route_has_expected_roles_or_is_public():
    routes = {f"{route.method} {route.path}": route.permission for route in list_routes(create_app(get_settings()))}
    assert {route for route, permission in routes.items() if permission is None} == EXPECTED_PUBLIC_ROUTES
    assert routes.keys() - EXPECTED_PUBLIC_ROUTES == EXPECTED_ROLES.keys()


def test_route_without_permission_is_refused():
    router = APIRouter()
    router.add_api_route("/open", lambda: "text")
    for add_route in (lambda app: app.include_router(router), lambda app: app.mount("/open", StaticFiles())):
        add_route(app := create_app(get_settings()))
        with pytest.raises(TypeError, match="must declare exactly one permission"):
            list_routes(app)


def test_route_whose_system_cannot_be_checked_is_refused():
    app = create_app(get_settings())

    @app.get("/copies/{number}")
    def get_copy(number: int, access: ReadAccess):
        return number

    with pytest.raises(TypeError, match="must have one of the parameters"):
        list_routes(app)


def test_every_route_denies_by_login_role_and_system(client, web, tmp_path):
    secret_client = ServiceTestClient(tmp_path, SECRET_SYSTEM).register()
    secret_client.store([b"not JSON"])
    run_id = run_month(secret_client, "2025-01", "fail").manifest.run
    ids = {"name": SECRET_SYSTEM, "run_id": run_id, "finding_id": get_fairness_finding().id}
    invalid_logins = [web.connect(), web.connect(headers={"Authorization": "Bearer lookback_token_unknown"})]
    tokens = {role: web.connect_with_token(role) for role in ALL_ROLES}
    sessions = {role: web.sign_in(role) for role in ALL_ROLES}
    other_system_caller = web.connect_with_token(ALL_ROLES, [client.name])
    # For each set of roles: a login that has all roles on another system, and all but those on the secret one.
    other_role_callers = {
        roles: connect_with_grants(
            web,
            *(f"{role}:{client.name}" for role in ALL_ROLES),
            *(f"{role}:{SECRET_SYSTEM}" for role in ALL_ROLES - roles),
        )
        for roles in set(map(frozenset, EXPECTED_ROLES.values()))
    }
    event_count = count_rows("events")
    # The guard caches this name, and never that of `MISSING_IDS`, so both of its branches are tested.
    tokens["viewer"].get(f"/api/v1/systems/{SECRET_SYSTEM}").raise_for_status()

    for route, allowed_roles in EXPECTED_ROLES.items():
        for caller in invalid_logins:
            response = send_request(caller, route, ids)
            is_redirect = response.status_code == 303 and response.headers["location"].startswith("/login")
            assert response.status_code == 401 or (is_redirect and "/api/" not in route), route
        for role in ALL_ROLES - allowed_roles:
            for caller in (tokens[role], sessions[role]):
                assert send_request(caller, route, ids).status_code == 403, (route, role)
        if route.startswith("POST"):
            response = send_request(sessions[min(allowed_roles)], route, ids, headers={CSRF_HEADER: ""})
            assert (response.status_code, "CSRF" in response.text) == (403, True), route
        response = send_request(other_system_caller, route, ids, params={"system": SECRET_SYSTEM})
        assert response.status_code in (403, 404), route
        response = send_request(other_system_caller, route, ids)
        assert SECRET_SYSTEM not in response.text, route
        other_role_response = send_request(
            other_role_callers[frozenset(READERS if route == "GET /" else allowed_roles)], route, ids
        )
        # The header of a page lists the login's own roles.
        assert SECRET_SYSTEM not in other_role_response.text.rpartition("</header>")[2], route
        if "{" in route:
            expected_status = 403 if "{name}" in route else 404
            missing = send_request(other_system_caller, route, MISSING_IDS)
            assert (response.status_code, missing.status_code) == (expected_status, expected_status), route
            assert response.text == missing.text, route
            assert other_role_response.status_code == (expected_status if allowed_roles == READERS else 403), route
    assert count_rows("events") == event_count
    assert connect_redis().llen(f"lookback:{SECRET_SYSTEM}:decisions") == 0

    for route, allowed_roles in EXPECTED_ROLES.items():
        for role in allowed_roles:
            status = send_request(tokens[role], route, ids).status_code
            assert (status in (401, 403), status >= 500) == (False, False), (route, role, status)
    assert send_request(tokens["emitter"], "POST /api/v1/systems/{name}/decisions", MISSING_IDS).status_code == 404


def test_only_an_operator_of_all_systems_sees_the_rest_of_the_service(client, web):
    connect_redis().rpush("lookback:unregistered:decisions", "{}")
    for systems, is_visible in ((None, True), ([client.name], False)):
        operator = web.connect_with_token("operator", systems)
        status = operator.get("/api/v1/status").json()
        assert (bool(status["unregistered"]), status["unsent_mail"] is not None) == (is_visible, is_visible)
        assert ("create token" in operator.get("/api/v1/events").text) == is_visible


def test_only_a_reviewer_reads_a_superseded_or_filtered_report(client, web):
    superseded_id = run_month(client, "2025-01", "fail").manifest.run
    filtered_id, result = client.run(where={"amount": "100"}).manifest.run, client.run()
    sentence, callers = get_fairness_entry(result).sentence, {role: web.connect_with_token(role) for role in READERS}
    for run_id, (role, caller) in product((superseded_id, filtered_id, result.manifest.run), callers.items()):
        is_readable = role == "reviewer" or run_id == result.manifest.run
        assert (sentence in unescape(caller.get(f"/reports/{run_id}").raise_for_status().text)) == is_readable
        for prefix, name in product(("/reports", "/api/v1/runs"), DOCUMENT_NAMES):
            assert (caller.get(f"{prefix}/{run_id}/{name}").status_code != 403) == is_readable, (run_id, role, name)
    # The count of a run that is filtered by an id would disclose that record.
    body = {"period": "2025-01", "where": {"id": "2025-01-10-0", "result": "yes"}}
    assert callers["operator"].post("/api/v1/systems/sample/runs", json=body).status_code == 422
