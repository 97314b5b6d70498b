"""OAuth 2.0 access tokens (RFC 6749), and the XOAUTH2 login that Microsoft 365 and Gmail accept."""

import smtplib
import ssl
from typing import Annotated

import msgspec

from lookback.errors import ServiceError
from lookback.settings import OAuthClient

_TIMEOUT_SECONDS = 30


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")] | None = None
    error: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{1,100}\Z")] = "no access_token"


def fetch_access_token(client: OAuthClient) -> str:
    """Request a token with the refresh token grant if `client` has one, and otherwise with client credentials."""
    import httpx

    form = {
        "grant_type": "refresh_token" if client.refresh_token else "client_credentials",
        "client_id": client.client_id,
        "client_secret": client.client_secret,
        "refresh_token": client.refresh_token,
        "scope": client.scope,
    }
    try:
        response = httpx.post(
            client.token_url,
            data={name: value for name, value in form.items() if value},
            timeout=_TIMEOUT_SECONDS,
            verify=ssl.create_default_context(),
            trust_env=False,  # proxy variables or .netrc could send credentials to an undeclared host
        )
        body = msgspec.json.decode(response.content, type=_TokenResponse)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ServiceError(f"Cannot reach LOOKBACK_SMTP_TOKEN_URL: {error}") from None
    except ValueError:
        raise ServiceError(f"LOOKBACK_SMTP_TOKEN_URL replied {response.status_code} with no valid token.") from None
    if body.access_token is None:
        raise ServiceError(
            f"LOOKBACK_SMTP_TOKEN_URL replied {response.status_code} ({body.error}). "
            "Check LOOKBACK_SMTP_CLIENT_ID, and its secret, scope and refresh token."
        )
    return body.access_token


def log_in_with_token(server: smtplib.SMTP, user: str, access_token: str) -> None:
    def build_response(challenge: bytes | None = None) -> str:
        # A challenge with content describes an error. The server sends its final reply after an empty response.
        return "" if challenge else f"user={user}\x01auth=Bearer {access_token}\x01\x01"

    server.ehlo_or_helo_if_needed()
    # The response is not sent with AUTH, because a token can exceed the limit on a command's length (RFC 4954).
    server.auth("XOAUTH2", build_response, initial_response_ok=False)
