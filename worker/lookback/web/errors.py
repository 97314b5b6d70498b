"""Translation of exceptions to responses: JSON for the API, and a page for a browser."""

import logging
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from lookback.errors import ConflictError, InputError, NotFoundError, ServiceError
from lookback.formatting import replace_unprintable
from lookback.services.access.roles import AuthenticationError, AuthorizationError, Permission
from lookback.services.ingestion.intake import IntakeRefusedError
from lookback.web.guards import PUBLIC_PATHS
from lookback.web.sessions import SAFE_METHODS, get_login

logger = logging.getLogger(__name__)

_RETRY_HEADERS = {"Retry-After": "5"}
_MAX_VALIDATION_ERRORS = 5
_STATUS_BY_ERROR_CLASS = {  # subclasses first
    AuthorizationError: HTTPStatus.FORBIDDEN,
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    InputError: HTTPStatus.UNPROCESSABLE_ENTITY,
}


@dataclass(frozen=True)
class HttpError:
    status: int
    detail: str
    headers: dict[str, str] = field(default_factory=dict)


def describe_error(request: Request, error: Exception) -> HttpError:
    """Return the status and message for `error`. Only messages written for users are passed on."""
    if isinstance(error, AuthenticationError):
        return HttpError(HTTPStatus.UNAUTHORIZED, str(error), {"WWW-Authenticate": "Bearer"})
    for error_class, status in _STATUS_BY_ERROR_CLASS.items():
        if isinstance(error, error_class):
            return HttpError(status, str(error))
    if isinstance(error, HTTPException):
        return HttpError(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        problems = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}." for item in error.errors()]
        if any(item["loc"] == ("body",) for item in error.errors()):
            problems.append("Send a JSON object, with the header Content-Type: application/json.")
        return HttpError(HTTPStatus.UNPROCESSABLE_ENTITY, " ".join(problems[:_MAX_VALIDATION_ERRORS]))
    if isinstance(error, ClientDisconnect):
        return HttpError(HTTPStatus.BAD_REQUEST, "The request's body is incomplete.")
    if isinstance(error, ServiceError):
        logger.warning("service unavailable", extra={"problem": str(error)})
        login = get_login(request)
        # The message can name a server's address.
        is_shown = isinstance(error, IntakeRefusedError) or (
            login and login.principal.has_permission(Permission.OPERATE)
        )
        detail = str(error) if is_shown else "A server that Lookback needs is unavailable. Try again shortly."
        return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, detail, _RETRY_HEADERS)
    logger.error("request crashed", exc_info=error)
    return HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "An unexpected error occurred. It is in the server's log.")


def build_error_response(request: Request, error: Exception) -> Response:
    described, path = describe_error(request, error), request.scope["path"]
    detail = replace_unprintable(described.detail)
    if path.startswith("/api/") or path in ("/metrics", "/healthz"):
        return JSONResponse({"detail": detail}, described.status, described.headers)
    if isinstance(error, AuthenticationError) and path not in PUBLIC_PATHS:
        query = f"?{urlencode({'next': path})}" if request.method in SAFE_METHODS and path != "/" else ""
        return RedirectResponse(f"/login{query}", HTTPStatus.SEE_OTHER)
    response: Response = request.app.state.render_error_page(request, described.status, detail)
    response.headers.update(described.headers)
    return response
