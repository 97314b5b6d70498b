"""Rendering of a page in the console's layout."""

from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from lookback.formatting import sanitize_unicode
from lookback.rendering.environment import get_template_environment
from lookback.services.access.roles import Permission
from lookback.web.console.filters import FILTERS
from lookback.web.console.static_files import get_static_url
from lookback.web.sessions import Login, get_login

_TABS = (
    ("Portfolio", "/", Permission.READ),
    ("Findings", "/findings", Permission.READ),
    ("Underwriter", "/underwriter", Permission.VIEW_RECORD),
    ("Operations", "/operations", Permission.OPERATE),
)
_TITLE_AND_ADVICE_BY_STATUS: dict[int, tuple[str, str]] = {
    HTTPStatus.FORBIDDEN: ("This is not allowed", "An administrator can change your roles."),
    HTTPStatus.NOT_FOUND: ("Not found", "Check the address, and that your login includes its system."),
    HTTPStatus.UNPROCESSABLE_ENTITY: ("The request is not valid", "Go back, and correct it."),
    HTTPStatus.INTERNAL_SERVER_ERROR: ("Something went wrong", "Tell an operator when it happened."),
    HTTPStatus.SERVICE_UNAVAILABLE: ("Lookback is unavailable", "If this lasts, tell an operator."),
}


@dataclass(frozen=True)
class ConsoleUser:
    name: str
    role_text: str
    tabs: list[tuple[str, str]]  # label and URL
    csrf_token: str = field(repr=False)

    @classmethod
    def from_login(cls, login: Login) -> "ConsoleUser":
        principal = login.principal
        tabs = [(label, url) for label, url, permission in _TABS if principal.has_permission(permission)]
        return cls(principal.name, "; ".join(map(str, principal.grants)), tabs, login.csrf_token)


def _sanitize_value(value: object) -> object:
    """Skip markup, so that the value of a form control, which a template escapes itself, is submitted unchanged."""
    return sanitize_unicode(value) if type(value) is str and not (value.isascii() and value.isprintable()) else value


@cache
def _get_environment() -> jinja2.Environment:
    environment = get_template_environment().overlay(finalize=_sanitize_value)
    environment.filters = environment.filters | FILTERS
    environment.globals = {**environment.globals, "get_static_url": get_static_url}
    return environment


def render_page(request: Request, template_name: str, status: int = HTTPStatus.OK, **variables: object) -> Response:
    login = get_login(request)
    template = _get_environment().get_template(f"console/{template_name}")
    return HTMLResponse(template.render(variables, user=login and ConsoleUser.from_login(login)), status)


def render_error_page(request: Request, status: int, detail: str) -> Response:
    phrase = HTTPStatus(status).phrase
    title, advice = _TITLE_AND_ADVICE_BY_STATUS.get(status, (phrase.capitalize(), ""))
    message = "" if detail == phrase else detail
    return render_page(request, "error.html", status, status_code=status, title=title, message=message, advice=advice)


def build_redirect(url: str) -> Response:
    return RedirectResponse(url, HTTPStatus.SEE_OTHER)
