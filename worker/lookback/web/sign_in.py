"""Sign-in by a one-time link or an OpenID Connect provider, and sign-out."""

import re
import secrets
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from lookback.errors import NotFoundError
from lookback.services.access import credentials
from lookback.services.access.oidc import OidcProvider
from lookback.services.access.roles import AuthenticationError
from lookback.web import sessions
from lookback.web.console.pages import render_page
from lookback.web.guards import SignedInAccess

router = APIRouter(include_in_schema=False)

_FLOW_COOKIE = "sign_in"
_FLOW_LIFETIME = timedelta(minutes=10)
_LOCAL_PATH_PATTERN = re.compile(r"(/[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}){1,10}")

NextPathQuery = Annotated[str, Query(alias="next")]


@router.get("/login")
def show_login_page(request: Request, next_path: NextPathQuery = "/") -> Response:
    return _render_login_page(request, next_path)


@router.post("/login")
def redeem_login_link(
    request: Request, link: Annotated[str, Form()] = "", next_path: Annotated[str, Form(alias="next")] = "/"
) -> Response:
    """Only a POST consumes a link, so a mail scanner's GET does not."""
    sessions.check_origin(request)
    try:
        return _start_session(request, credentials.redeem_login_link(link), next_path)
    except AuthenticationError as error:
        return _render_login_page(request, next_path, error)


@router.get("/login/oidc")
def start_oidc_sign_in(request: Request, next_path: NextPathQuery = "/") -> Response:
    flow_secret = secrets.token_urlsafe(32)
    url = _get_provider(request).build_authorization_url(flow_secret, _get_callback_url(request))
    response = RedirectResponse(url, HTTPStatus.SEE_OTHER)
    cookie = f"{flow_secret}.{_sanitize_next_path(next_path).replace('/', '~')}"
    sessions.write_cookie(request, response, _FLOW_COOKIE, cookie, _FLOW_LIFETIME)
    return response


@router.get("/login/callback")
def finish_oidc_sign_in(request: Request, state: str = "", code: str = "") -> Response:
    flow_secret, _, encoded_path = sessions.read_cookie(request, _FLOW_COOKIE).partition(".")
    next_path = encoded_path.replace("~", "/")
    try:
        secret = _get_provider(request).finish_sign_in(flow_secret, _get_callback_url(request), state=state, code=code)
    except AuthenticationError as error:
        return _render_login_page(request, next_path, error)
    response = _start_session(request, secret, next_path)
    sessions.write_cookie(request, response, _FLOW_COOKIE, "", timedelta(0))
    return response


@router.post("/logout")
def delete_session(request: Request, access: SignedInAccess) -> Response:
    response = RedirectResponse("/login", HTTPStatus.SEE_OTHER)
    if (login := sessions.get_login(request)) and login.is_session:
        credentials.delete_session(login.secret)
        sessions.write_cookie(request, response, sessions.SESSION_COOKIE, "", timedelta(0))
    return response


def _start_session(request: Request, secret: str, next_path: str) -> Response:
    if previous_secret := sessions.read_cookie(request, sessions.SESSION_COOKIE):
        credentials.delete_session(previous_secret)
    response = RedirectResponse(_sanitize_next_path(next_path), HTTPStatus.SEE_OTHER)
    sessions.write_cookie(request, response, sessions.SESSION_COOKIE, secret, credentials.SESSION_LIFETIME)
    return response


def _render_login_page(request: Request, next_path: str, error: AuthenticationError | None = None) -> Response:
    next_path = _sanitize_next_path(next_path)
    return render_page(
        request,
        "login.html",
        HTTPStatus.UNAUTHORIZED if error else HTTPStatus.OK,
        error=error and str(error),
        next_path=next_path,
        provider_url=request.app.state.oidc_provider and f"/login/oidc?{urlencode({'next': next_path})}",
    )


def _sanitize_next_path(path: str) -> str:
    """Return `path` if it is a plain path on this server, so that a sign-in never redirects to another site."""
    return path if _LOCAL_PATH_PATTERN.fullmatch(path) else "/"


def _get_provider(request: Request) -> OidcProvider:
    provider: OidcProvider | None = request.app.state.oidc_provider
    if provider is None:
        raise NotFoundError("There is no identity provider: LOOKBACK_OIDC_ISSUER is not set.")
    return provider


def _get_callback_url(request: Request) -> str:
    return f"{sessions.get_base_url(request)}/login/callback"
