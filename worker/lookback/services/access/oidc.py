"""Sign-in through an OpenID Connect provider: the authorization code flow with PKCE, state and nonce.

The three values are derived from one secret that only the browser holds, so an unfinished sign-in stores nothing.
"""

import hmac
import logging
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session

from lookback.errors import InputError, ServiceError
from lookback.services.access import credentials
from lookback.services.access.credentials import derive_secret
from lookback.services.access.roles import AuthenticationError, AuthorizationError, Grant, Principal, parse_grant
from lookback.settings import OidcSettings, is_secure_url

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_ENDPOINT_KEYS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


class _OpenIdClient(OAuth2Mixin, OpenIDMixin, BaseApp):  # type: ignore[misc]
    client_cls = OAuth2Session


class OidcProvider:
    def __init__(self, settings: OidcSettings) -> None:
        self._settings, self._grants_by_group = settings, parse_group_grants(settings.groups)
        self._client = _OpenIdClient(
            FrameworkIntegration("lookback"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            issuer=settings.issuer,
            client_kwargs={
                "scope": settings.scope,
                "code_challenge_method": "S256",
                "default_timeout": _TIMEOUT_SECONDS,
                "verify": ssl.get_default_verify_paths().cafile or True,  # requests ignores SSL_CERT_FILE
            },
        )

    def build_authorization_url(self, flow_secret: str, redirect_url: str) -> str:
        with _translate_errors():
            self._check_endpoints()
            parameters = {name: derive_secret(flow_secret, name) for name in ("state", "nonce", "code_verifier")}
            return str(self._client.create_authorization_url(redirect_url, **parameters)["url"])

    def finish_sign_in(self, flow_secret: str, redirect_url: str, *, state: str, code: str) -> str:
        """Exchange `code` for an ID token, validate it, and return the secret of a new session."""
        expected_state = derive_secret(flow_secret, "state")
        if not (flow_secret and hmac.compare_digest(state.encode(errors="replace"), expected_state.encode())):
            raise AuthenticationError("This sign-in was not started in this browser, or has expired. Sign in again.")
        if not code:
            raise AuthenticationError("The identity provider refused the sign-in.")
        with _translate_errors():
            self._check_endpoints()
            code_verifier = derive_secret(flow_secret, "code_verifier")
            token = self._client.fetch_access_token(redirect_url, code=code, code_verifier=code_verifier)
            # Authlib keeps the keys until it sees an unknown `kid`, so it would trust one that has been withdrawn.
            self._client.fetch_jwk_set(force=True)
            if not (claims := self._client.parse_id_token(token, nonce=derive_secret(flow_secret, "nonce"))):
                raise AuthenticationError("The provider returned no ID token. LOOKBACK_OIDC_SCOPE must include openid.")
        return credentials.create_session(self._build_principal(claims), self._settings.issuer)

    def _check_endpoints(self) -> None:
        metadata = self._client.load_server_metadata()
        if not all(is_secure_url(str(metadata.get(key))) for key in _ENDPOINT_KEYS):
            raise ServiceError(f"The provider's {', '.join(_ENDPOINT_KEYS)} must all be https URLs.")

    def _build_principal(self, claims: Mapping[str, Any]) -> Principal:
        groups = claims.get(self._settings.groups_claim)
        groups = groups if isinstance(groups, list) else [groups]
        grants = [grant for group, grants in self._grants_by_group.items() if group in groups for grant in grants]
        if not grants:
            raise AuthorizationError(
                f"Your account has no role: its {self._settings.groups_claim!r} claim has no group that "
                "LOOKBACK_OIDC_GROUPS lists."
            )
        name = claims.get(name_claim := self._settings.name_claim)
        # Where `email_verified` is absent, as in Microsoft Entra ID, a user may be able to set any address.
        is_unverified = name_claim == "email" and claims.get("email_verified") not in (True, "true")
        if not isinstance(name, str) or is_unverified:
            raise AuthorizationError(
                f"Your account has no verified {name_claim!r} claim. Verify it, or have LOOKBACK_OIDC_NAME_CLAIM set "
                "to a claim that users cannot edit."
            )
        return Principal(name, tuple(dict.fromkeys(grants)))


def parse_group_grants(text: str) -> dict[str, list[Grant]]:
    """Parse GROUP=ROLE[:SYSTEM,SYSTEM] entries, separated by semicolons. A group's name may contain "="."""
    grants_by_group: dict[str, list[Grant]] = {}
    for entry in filter(None, map(str.strip, text.split(";"))):
        group, _, grant = entry.rpartition("=")
        try:
            if not group.strip():
                raise InputError("Expected GROUP=ROLE or GROUP=ROLE:SYSTEM,SYSTEM.")
            grants_by_group.setdefault(group.strip(), []).append(parse_grant(grant))
        except InputError as error:
            raise InputError(f"LOOKBACK_OIDC_GROUPS has the invalid entry {entry!r}. {error}") from None
    return grants_by_group


@contextmanager
def _translate_errors() -> Iterator[None]:
    """The libraries' messages can contain tokens, so only the exception's class is reported."""
    try:
        yield
    except (requests.RequestException, ValueError) as error:  # ValueError: the response is not a JSON object
        raise ServiceError(
            f"The identity provider gave no valid response ({type(error).__name__}). Check LOOKBACK_OIDC_ISSUER."
        ) from None
    except AuthlibBaseError as error:
        logger.warning("sign-in failed", exc_info=True)
        raise AuthenticationError(
            f"The identity provider's response was refused ({type(error).__name__}). Sign in again. If it recurs, "
            "check LOOKBACK_OIDC_ISSUER, LOOKBACK_OIDC_CLIENT_ID and LOOKBACK_OIDC_CLIENT_SECRET."
        ) from None
