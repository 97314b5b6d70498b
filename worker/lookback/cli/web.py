"""Commands that run the web server, and manage its tokens and sign-in links."""

import sys
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from lookback.cli import options, output
from lookback.errors import InputError
from lookback.formatting import format_count
from lookback.settings import DEFAULT_WEB_PORT, get_settings

if TYPE_CHECKING:
    from lookback.services.access.roles import Grant

app = typer.Typer()
token_app = typer.Typer(help="Create, list and revoke the API's bearer tokens.", no_args_is_help=True)
app.add_typer(token_app, name="token")

_NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The person or program, as events will name it.")]
_RoleOption = Annotated[
    list[str],
    typer.Option("--role", metavar="ROLE", help="viewer, reviewer, underwriter, operator or emitter. Repeatable."),
]
_SystemOption = Annotated[
    list[str] | None,
    typer.Option("--system", metavar="NAME", help="Grant the roles on this system only. Repeatable. Default: all."),
]


@app.command("web", epilog=options.format_examples("lookback web --port 8000"))
def run_web_server(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback requires TLS or a proxy.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on. 0 is any free port.")
    ] = DEFAULT_WEB_PORT,
) -> None:
    """Serve the console and the API."""
    from lookback.web.server import WebServer

    server = WebServer(host, port)
    server.fill_caches()
    hint = "" if get_settings().web.oidc else "\nTo sign in: lookback login NAME --role ROLE"
    print(f"Serving {server.url}{hint}", flush=True)
    server.run()


@app.command("login", epilog=options.format_examples("lookback login ann@example.com --role reviewer --system credit"))
def create_login_link(
    name: _NameArgument,
    roles: _RoleOption,
    system_names: _SystemOption = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The link's lifetime, up to 7d. Default: 15m.")
    ] = None,
) -> None:
    """Print a one-time sign-in link, for sites without OIDC."""
    from lookback.services.access import credentials

    grants = _parse_grants(roles, system_names)
    print(credentials.create_login_link(name, grants, actor=get_settings().actor, lifetime=_parse_lifetime(expires)))


@token_app.command(
    "create", epilog=options.format_examples("lookback token create loan-service --role emitter --system credit")
)
def create_token(
    name: _NameArgument,
    roles: _RoleOption,
    system_names: _SystemOption = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The token's lifetime, up to 730d. Default: 90d.")
    ] = None,
) -> None:
    """Print a new bearer token. It is shown only once."""
    from lookback.services.access import credentials

    grants = _parse_grants(roles, system_names)
    print(credentials.create_token(name, grants, actor=get_settings().actor, lifetime=_parse_lifetime(expires)))


@token_app.command("list")
def list_tokens(
    include_inactive: Annotated[bool, typer.Option("--all", help="Include expired and revoked ones.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """List tokens, unused sign-in links and sessions, without their secrets."""
    from lookback.services.access import credentials

    rows = list(map(asdict, credentials.list_credentials(include_inactive=include_inactive)))
    for row in () if as_json else rows:
        row["roles"] = " ".join(row["roles"])
    output.print_rows(rows, as_json, "No tokens.")


@token_app.command("revoke", epilog=options.format_examples("lookback token revoke loan-service"))
def revoke_tokens(
    name: _NameArgument,
    credential_id: Annotated[
        int | None,
        typer.Option(
            "--id", metavar="N", min=1, max=2**31 - 1, help="Revoke only this one, from `lookback token list`."
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Revoke all tokens, sign-in links and sessions of NAME."""
    from lookback.services.access import credentials

    count = credentials.revoke_credentials(name, actor=get_settings().actor, credential_id=credential_id)
    output.print_json_or_text({"revoked": count}, as_json, f"Revoked {format_count(count, 'credential')}.")


def _parse_grants(roles: list[str], system_names: list[str] | None) -> "tuple[Grant, ...]":
    from lookback.services.access import credentials
    from lookback.services.access.roles import build_grants

    grants = build_grants(roles, system_names or None)
    for name in credentials.list_unregistered_systems(grants):
        print(f"Note: no system {name!r} is registered yet.", file=sys.stderr)
    return grants


def _parse_lifetime(text: str | None) -> timedelta | None:
    from pydantic import TypeAdapter, ValidationError

    from lookback.config.values import Duration

    try:
        return None if text is None else TypeAdapter[timedelta](Duration).validate_python(text)
    except (ValidationError, OverflowError):
        raise InputError(f"--expires must be a duration like 15m, 12h or 90d, got {text!r}.") from None
