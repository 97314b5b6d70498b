"""The arguments and options that several commands share, and their parsing."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from lookback.errors import InputError
from lookback.services.file_output import validate_file_path

SystemNameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A registered system.")]
OptionalSystemNameArgument = Annotated[
    str | None, typer.Argument(metavar="NAME", help="A registered system. Default: all.")
]
RunIdArgument = Annotated[int, typer.Argument(metavar="RUN", help="A run's number, from `lookback runs`.")]
LimitOption = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="The maximum number of rows.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD=VALUE", help="Audit only the records with this value. Repeat it for other fields."),
]
AsOfOption = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"], metavar="DATE", help="The date at which outcomes must be mature and attestations current."
    ),
]
DecisionFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write each decision's id, reasons and counterfactual.")
]
FileReviewOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write matched pairs and overrides, as .xlsx or .csv.")
]
FailOnFindingsOption = Annotated[
    bool, typer.Option("--fail-on-findings", help="Exit with status 3 if there are findings.")
]
PERIOD_HELP = "The period, such as 2026-11-30, 2026-W48, 2026-11, 2026-Q4, 2026 or 2026-11-01..2026-11-15."


def format_examples(*command_lines: str) -> str:
    """Return the epilog of a command's help. "\\b" stops Typer from wrapping its lines."""
    return "\n  ".join(["\b\nExamples:" if len(command_lines) > 1 else "\b\nExample:", *command_lines])


def _validate_workbook_path(path: Path | None) -> Path | None:
    if path:
        validate_file_path(path, "The validation workbook", (".xlsx",))
    return path


ValidationWorkbookOption = Annotated[
    Path | None,
    typer.Option(
        "--validation", metavar="FILE.xlsx", help="Also write the validation tables.", callback=_validate_workbook_path
    ),
]


def is_system_path(system: str) -> bool:
    """A system name cannot contain a dot or a slash."""
    return "." in system or "/" in system


def parse_field_values(items: Sequence[str] | None) -> dict[str, str]:
    for item in items or ():
        if "=" not in item or item.startswith("="):
            raise InputError(f"Expected FIELD=VALUE, got {item!r}.")
    return dict(item.split("=", 1) for item in items or ())


def parse_filters(items: Sequence[str] | None) -> dict[str, str]:
    """Parse the --where options. Reject two values for one field, which a user could mistake for an OR filter."""
    filters = parse_field_values(items)
    if len(filters) < len(set(items or ())):
        raise InputError("--where takes one value for each field. Audit one value at a time.")
    return filters


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
