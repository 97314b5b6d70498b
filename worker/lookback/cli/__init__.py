"""The command line. A command parses its arguments, calls one service and prints the result.

Services are imported inside the commands, so that the program starts quickly.
"""

import atexit
import gc
import logging
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lookback import logs
from lookback.cli import (
    drafting,
    explanations,
    monitoring,
    privacy,
    reports,
    reviews,
    runs,
    service,
    standalone,
    web,
    workbench,
)
from lookback.errors import LookbackError
from lookback.services.process_settings import configure_process
from lookback.settings import Settings, install_settings

# The sections of `lookback --help` and of docs/reference/commands.md.
COMMANDS_BY_SECTION = {
    "Audit and explain": ("demo", "init", "audit", "explain", "workbench"),
    "Run the service": ("serve", "migrate", "register", "push", "status", "rejects", "events"),
    "Runs and reports": ("run", "backfill", "runs", "retry", "fetch", "send", "diff", "verify", "export"),
    "Reviews": ("findings", "respond", "sign-off"),
    "Erasure and holds": ("erase", "hold"),
    "Console and API": ("web", "login", "token"),
}


class _SectionedGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in COMMANDS_BY_SECTION.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(sys.maxsize)) for name in names])


app = typer.Typer(
    cls=_SectionedGroup,
    help="Audits automated decisions from their logs.\n\nTry it: lookback demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # Typer's tracebacks can contain record values
)
for command_module in (
    standalone,
    drafting,
    explanations,
    workbench,
    service,
    runs,
    monitoring,
    reports,
    reviews,
    privacy,
    web,
):
    app.add_typer(command_module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"lookback {version('lookback-audit')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    configure_process()
    atexit.register(gc.freeze)  # skips the collections at shutdown, which scan every imported library
    try:
        settings = Settings.from_environment()
        logs.configure_logging(application_level=settings.log_level or logging.WARNING, library_level=logging.ERROR)
        with install_settings(settings):
            app(prog_name="lookback")
    except LookbackError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except Exception as error:
        logging.getLogger(__name__).error("command crashed", exc_info=True)
        print(f"Error: an unexpected {type(error).__name__}. Please report it, with the line above.", file=sys.stderr)
        sys.exit(1)
