"""The immutable `Settings`. No other module reads the process environment.

An entry point (the command line, a Celery app, or a call of the Python API) loads the settings once and installs them
with `install_settings`. Code below it calls `get_settings`.
"""

import getpass
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self
from urllib.parse import urlsplit

from lookback.errors import InputError

DEFAULT_SHARD_ROWS = 250_000
DEFAULT_WEB_PORT = 8000
SMTP_OAUTH_VARIABLES = tuple(
    f"LOOKBACK_SMTP_{name}" for name in ("TOKEN_URL", "CLIENT_ID", "CLIENT_SECRET", "REFRESH_TOKEN", "SCOPE")
)
_DEFAULT_REQUESTS_PER_MINUTE = 12_000
_DEFAULT_LEASE_SECONDS = 60
_MAX_LEASE_SECONDS = 86_400

# The description of each variable, for docs/reference/settings.md. `Settings` reads no variable that is not listed.
VARIABLES_BY_SECTION = {
    "Servers": {
        "LOOKBACK_DATABASE_URL": "`postgresql://USER:PASSWORD@HOST/DATABASE`, with any of libpq's options.",
        "LOOKBACK_REDIS_URL": "The Redis to which emitters push: `redis://` or `rediss://`.",
        "LOOKBACK_BROKER_URL": "Celery's broker, which needs no persistence. Default: `LOOKBACK_REDIS_URL`.",
        "LOOKBACK_ALLOW_REDIS_DATA_LOSS": "`true` accepts a Redis that can lose records. Default: `false`.",
        "LOOKBACK_SOURCE_URL": "The SQLAlchemy URL that `lookback push --query` reads if it is given none.",
        "LOOKBACK_MODEL_TOKENS": "Bearer tokens for prediction endpoints: `HOST[:PORT]=TOKEN`, separated by spaces.",
    },
    "Email": {
        "LOOKBACK_SMTP_URL": "`smtp://USER:PASSWORD@HOST:587` (STARTTLS) or `smtps://USER:PASSWORD@HOST:465`. "
        "The login is ASCII, percent-encoded.",
        "LOOKBACK_MAIL_FROM": "The sender's address.",
        "LOOKBACK_OPS_MAIL": "The addresses to notify when a run fails permanently, separated by commas. "
        "Default: its report's recipients.",
        "LOOKBACK_SMTP_TOKEN_URL": "The OAuth token endpoint. It selects XOAUTH2 instead of a password.",
        "LOOKBACK_SMTP_CLIENT_ID": "The OAuth client's id.",
        "LOOKBACK_SMTP_CLIENT_SECRET": "The OAuth client's secret.",
        "LOOKBACK_SMTP_REFRESH_TOKEN": "A refresh token. Without one, the client credentials grant is used.",
        "LOOKBACK_SMTP_SCOPE": "The OAuth scope to request.",
    },
    "Web server": {
        "LOOKBACK_WEB_URL": "The origin at which users reach the server: `https://HOST[:PORT]`.",
        "LOOKBACK_WEB_TLS_CERTIFICATE": "The path of the server's PEM certificate.",
        "LOOKBACK_WEB_TLS_KEY": "The path of its PEM key.",
        "LOOKBACK_WEB_PROXIES": "The IP addresses or networks of the proxies that terminate TLS, separated by commas.",
        "LOOKBACK_WEB_RATE_LIMIT": "The requests a minute of each token or session. "
        f"Default: `{_DEFAULT_REQUESTS_PER_MINUTE}`.",
    },
    "OpenID Connect": {
        "LOOKBACK_OIDC_ISSUER": "Exactly the `issuer` of the provider's discovery document. It disables sign-in links.",
        "LOOKBACK_OIDC_CLIENT_ID": "The client's id.",
        "LOOKBACK_OIDC_CLIENT_SECRET": "The client's secret. A public client has none.",
        "LOOKBACK_OIDC_GROUPS": "The roles of each group: `GROUP=ROLE[:SYSTEM,SYSTEM]`, separated by semicolons.",
        "LOOKBACK_OIDC_GROUPS_CLAIM": "The top-level claim of the ID token that lists the groups. Default: `groups`.",
        "LOOKBACK_OIDC_NAME_CLAIM": "The claim that names the user, who must not be able to edit it. Default: `email`.",
        "LOOKBACK_OIDC_SCOPE": "The scope to request. Default: `openid email profile`.",
    },
    "Digital signatures": {
        "LOOKBACK_SIGNING_CERTIFICATE": "The path of a PKCS #12 file, or of a PEM certificate followed by its chain.",
        "LOOKBACK_SIGNING_KEY": "With a PEM certificate, the path of its PEM key.",
        "LOOKBACK_SIGNING_PASSPHRASE": "The passphrase, if the key is encrypted.",
    },
    "Processes": {
        "LOOKBACK_ACTOR": "The name that events, responses and sign-offs record. Default: `USER@HOST`.",
        "SUDO_USER": "The user in that default, under sudo.",
        "LOOKBACK_LEASE_SECONDS": "The time without a renewal after which another worker takes over a batch, run, "
        f"slice or email: 1 to {_MAX_LEASE_SECONDS}. Default: `{_DEFAULT_LEASE_SECONDS}`.",
        "LOOKBACK_SHARD_ROWS": f"The rows in each shard and slice of an audit. Default: `{DEFAULT_SHARD_ROWS}`.",
        "LOOKBACK_LOG_LEVEL": "`debug`, `info`, `warning` or `error`. Default: `info` in workers, else `warning`.",
        "XDG_CACHE_HOME": "Its `lookback` directory holds the workbench's runtime. Default: `~/.cache`.",
    },
}
_VARIABLE_NAMES = tuple(name for variables in VARIABLES_BY_SECTION.values() for name in variables)


@dataclass(frozen=True, kw_only=True)
class OAuthClient:
    token_url: str
    client_id: str
    client_secret: str | None = field(repr=False)
    refresh_token: str | None = field(repr=False)
    scope: str | None


@dataclass(frozen=True)
class SigningCredentials:
    certificate_path: str  # a PEM file if `key_path` is set, else a PKCS #12 file
    key_path: str | None
    passphrase: str | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    groups: str  # GROUP=ROLE[:SYSTEM,SYSTEM] entries
    groups_claim: str
    name_claim: str
    scope: str


@dataclass(frozen=True, kw_only=True)
class WebSettings:
    url: str | None = None  # the origin at which users reach the server
    tls_certificate_path: str | None = None
    tls_key_path: str | None = None
    proxies: tuple[str, ...] = ()  # the networks whose X-Forwarded-For and X-Forwarded-Proto are trusted
    requests_per_minute: int = _DEFAULT_REQUESTS_PER_MINUTE  # of each token or session
    oidc: OidcSettings | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The values of the `LOOKBACK_*` variables. Fields that can contain a password or token are not in the repr.

    A value that only some commands need is None if unset. Its `require_*` method raises `InputError` in that case.
    """

    database_url: str | None = field(default=None, repr=False)
    redis_url: str | None = field(default=None, repr=False)
    broker_url: str | None = field(default=None, repr=False)
    smtp_url: str | None = field(default=None, repr=False)
    smtp_oauth_client: OAuthClient | None = None  # selects XOAUTH2 instead of a password
    source_url: str | None = field(default=None, repr=False)  # the database that `push --query` reads
    model_tokens: tuple[str, ...] = field(default=(), repr=False)  # HOST=TOKEN entries
    allow_redis_data_loss: bool = False  # accepts a Redis that evicts keys or has no persistence
    sender_address: str | None = None
    ops_recipients: tuple[str, ...] = ()  # notified when a run fails permanently
    lease_duration: timedelta = timedelta(seconds=_DEFAULT_LEASE_SECONDS)  # of a claimed batch, run or email
    shard_rows: int = DEFAULT_SHARD_ROWS  # the size of an audit's shards
    log_level: int | None = None  # None selects the entry point's default
    signing_credentials: SigningCredentials | None = None  # makes a sign-off sign a copy of the PDF
    web: WebSettings = WebSettings()
    cache_directory: str = "~/.cache/lookback"  # holds the workbench's runtime
    actor: str  # recorded in the event log for the actions that a user requests

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] | None = None) -> Self:
        """Parse `environment`, by default that of the process. Empty variables count as unset.

        Raise `InputError` for an invalid number, boolean, log level or OAuth client.
        """
        environment = os.environ if environment is None else environment
        variables = {name: value for name in _VARIABLE_NAMES if (value := environment.get(name))}
        lease_seconds = _parse_positive_integer(
            variables, "LOOKBACK_LEASE_SECONDS", _DEFAULT_LEASE_SECONDS, _MAX_LEASE_SECONDS
        )
        return cls(
            database_url=variables.get("LOOKBACK_DATABASE_URL"),
            redis_url=variables.get("LOOKBACK_REDIS_URL"),
            broker_url=variables.get("LOOKBACK_BROKER_URL"),
            smtp_url=variables.get("LOOKBACK_SMTP_URL"),
            smtp_oauth_client=_parse_oauth_client(variables),
            source_url=variables.get("LOOKBACK_SOURCE_URL"),
            model_tokens=tuple(variables.get("LOOKBACK_MODEL_TOKENS", "").split()),
            allow_redis_data_loss=_parse_boolean(variables, "LOOKBACK_ALLOW_REDIS_DATA_LOSS"),
            sender_address=variables.get("LOOKBACK_MAIL_FROM"),
            ops_recipients=tuple(variables.get("LOOKBACK_OPS_MAIL", "").replace(",", " ").split()),
            lease_duration=timedelta(seconds=lease_seconds),
            shard_rows=_parse_positive_integer(variables, "LOOKBACK_SHARD_ROWS", DEFAULT_SHARD_ROWS),
            log_level=_parse_log_level(variables.get("LOOKBACK_LOG_LEVEL")),
            signing_credentials=_parse_signing_credentials(variables),
            web=_parse_web_settings(variables),
            cache_directory=f"{variables.get('XDG_CACHE_HOME', '~/.cache')}/lookback",
            actor=variables.get("LOOKBACK_ACTOR")
            or f"{variables.get('SUDO_USER') or _get_user_name()}@{socket.gethostname()}",
        )

    def require_database_url(self) -> str:
        example = "postgresql://lookback:PASSWORD@localhost/lookback"
        return _require_value(self.database_url, "LOOKBACK_DATABASE_URL", example)

    def require_redis_url(self) -> str:
        return _require_value(self.redis_url, "LOOKBACK_REDIS_URL", "redis://localhost:6379/0")

    def require_broker_url(self) -> str:
        return self.broker_url or self.require_redis_url()

    def require_source_url(self) -> str:
        return _require_value(self.source_url, "LOOKBACK_SOURCE_URL", "postgresql://USER:PASSWORD@HOST/DATABASE")

    def require_smtp_url(self) -> str:
        return _require_value(self.smtp_url, "LOOKBACK_SMTP_URL", "smtp://USER:PASSWORD@mail.example.com:587")

    def require_sender_address(self) -> str:
        return _require_value(self.sender_address, "LOOKBACK_MAIL_FROM", "lookback@example.com")


_installed_settings: ContextVar[Settings | None] = ContextVar("settings", default=None)


def get_settings() -> Settings:
    """Return the settings that `install_settings` installed. Outside its scope, load them from the environment."""
    return _installed_settings.get() or Settings.from_environment()


@contextmanager
def install_settings(settings: Settings | None = None) -> Iterator[Settings]:
    """Install `settings` for a block, or for each call of a decorated function.

    The default is `get_settings()`, so a nested entry point keeps the settings of the outer one. The scope is a
    `contextvars` context: a thread that the block starts must install the settings itself.
    """
    settings = settings or get_settings()
    token = _installed_settings.set(settings)
    try:
        yield settings
    finally:
        _installed_settings.reset(token)


def copy_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the process environment with `overrides` applied, for a child process."""
    return {**os.environ, **overrides}


def is_loopback(host: str) -> bool:
    """Return whether `host` is loopback. Emails and model calls to any other host require verified TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _require_value(value: str | None, name: str, example: str) -> str:
    if not value:
        raise InputError(f"{name} is not set. For example: export {name}={example}")
    return value


def _parse_positive_integer(variables: Mapping[str, str], name: str, default: int, maximum: int | None = None) -> int:
    text = variables.get(name, str(default))
    if not text.isdecimal() or int(text) < 1 or (maximum and int(text) > maximum):
        expected = f"an integer from 1 to {maximum}" if maximum else "a positive integer"
        raise InputError(f"{name} must be {expected}, got {text!r}. The default is {default}.")
    return int(text)


def _parse_boolean(variables: Mapping[str, str], name: str) -> bool:
    text = variables.get(name, "false")
    if text.lower() not in ("true", "1", "false", "0"):
        raise InputError(f"{name} must be true or false, got {text!r}. The default is false.")
    return text.lower() in ("true", "1")


def _parse_oauth_client(variables: Mapping[str, str]) -> OAuthClient | None:
    token_url, client_id, client_secret, refresh_token, scope = map(variables.get, SMTP_OAUTH_VARIABLES)
    if not (token_url or client_id or client_secret or refresh_token or scope):
        return None
    if not (token_url and client_id and (client_secret or refresh_token)):
        raise InputError(
            "XOAUTH2 requires LOOKBACK_SMTP_TOKEN_URL, LOOKBACK_SMTP_CLIENT_ID, "
            "and LOOKBACK_SMTP_CLIENT_SECRET or LOOKBACK_SMTP_REFRESH_TOKEN."
        )
    if not is_secure_url(token_url):
        raise InputError("LOOKBACK_SMTP_TOKEN_URL must have the form https://HOST/PATH. Only loopback may use http.")
    return OAuthClient(
        token_url=token_url, client_id=client_id, client_secret=client_secret, refresh_token=refresh_token, scope=scope
    )


def _parse_signing_credentials(variables: Mapping[str, str]) -> SigningCredentials | None:
    certificate_path, key_path, passphrase = (
        variables.get(f"LOOKBACK_SIGNING_{name}") for name in ("CERTIFICATE", "KEY", "PASSPHRASE")
    )
    if not certificate_path and (key_path or passphrase):
        raise InputError("LOOKBACK_SIGNING_KEY and LOOKBACK_SIGNING_PASSPHRASE require LOOKBACK_SIGNING_CERTIFICATE.")
    return SigningCredentials(certificate_path, key_path, passphrase) if certificate_path else None


def _parse_web_settings(variables: Mapping[str, str]) -> WebSettings:
    certificate_path, key_path = (variables.get(f"LOOKBACK_WEB_TLS_{name}") for name in ("CERTIFICATE", "KEY"))
    if key_path and not certificate_path:
        raise InputError("LOOKBACK_WEB_TLS_KEY requires LOOKBACK_WEB_TLS_CERTIFICATE.")
    proxies = variables.get("LOOKBACK_WEB_PROXIES", "").replace(",", " ").split()
    try:
        networks = tuple(str(ipaddress.ip_network(proxy)) for proxy in proxies)
    except ValueError as error:
        raise InputError(f"LOOKBACK_WEB_PROXIES must list IP addresses or networks: {error}.") from None
    return WebSettings(
        url=_parse_origin(variables["LOOKBACK_WEB_URL"]) if "LOOKBACK_WEB_URL" in variables else None,
        tls_certificate_path=certificate_path,
        tls_key_path=key_path,
        proxies=networks,
        requests_per_minute=_parse_positive_integer(variables, "LOOKBACK_WEB_RATE_LIMIT", _DEFAULT_REQUESTS_PER_MINUTE),
        oidc=_parse_oidc_settings(variables),
    )


def _parse_origin(text: str) -> str:
    """Return LOOKBACK_WEB_URL as a browser writes it in the Origin header."""
    origin = text.lower().removesuffix("/")
    if not (re.fullmatch(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+])(:[0-9]{1,5})?", origin) and is_secure_url(origin)):
        raise InputError("LOOKBACK_WEB_URL must have the form https://HOST or https://HOST:PORT, with no path.")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _parse_oidc_settings(variables: Mapping[str, str]) -> OidcSettings | None:
    if not any(name.startswith("LOOKBACK_OIDC_") for name in variables):
        return None
    issuer, client_id, groups = (variables.get(f"LOOKBACK_OIDC_{name}") for name in ("ISSUER", "CLIENT_ID", "GROUPS"))
    if not (issuer and client_id and groups):
        raise InputError("OIDC requires LOOKBACK_OIDC_ISSUER, LOOKBACK_OIDC_CLIENT_ID and LOOKBACK_OIDC_GROUPS.")
    if not is_secure_url(issuer):
        raise InputError("LOOKBACK_OIDC_ISSUER must have the form https://HOST/PATH. Only loopback may use http.")
    return OidcSettings(
        issuer=issuer,
        client_id=client_id,
        client_secret=variables.get("LOOKBACK_OIDC_CLIENT_SECRET"),
        groups=groups,
        groups_claim=variables.get("LOOKBACK_OIDC_GROUPS_CLAIM", "groups"),
        name_claim=variables.get("LOOKBACK_OIDC_NAME_CLAIM", "email"),
        scope=variables.get("LOOKBACK_OIDC_SCOPE", "openid email profile"),
    )


def is_secure_url(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    return bool(url.hostname and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname))))


def _parse_log_level(name: str | None) -> int | None:
    if name is None:
        return None
    if (level := logging.getLevelNamesMapping().get(name.upper())) is None:
        raise InputError(f"LOOKBACK_LOG_LEVEL must be debug, info, warning or error, got {name!r}.")
    return level


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
