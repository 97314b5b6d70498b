"""The output that several commands share: progress, tables, JSON and results."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from lookback.formatting import replace_unprintable

if TYPE_CHECKING:
    from lookback.results import Result

FINDINGS_EXIT_STATUS = 3


@contextmanager
def show_progress(log_interval_seconds: float = math.inf) -> Iterator[Callable[[str], None]]:
    """Yield a callback that displays the current step on stderr.

    If stderr is not a terminal, it prints a line only after each `log_interval_seconds`.
    """
    if not sys.stderr.isatty():
        logged_at = time.monotonic()

        def log_step(step: str) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at >= log_interval_seconds:
                logged_at = time.monotonic()
                print(step, file=sys.stderr, flush=True)

        yield log_step
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Starting") as status:
        yield lambda step: status.update(Text(step))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=lambda item: item.isoformat()))


def print_json_or_text(value: Any, as_json: bool, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(text)


def print_rows(rows: Sequence[Mapping[str, Any]], as_json: bool, empty_message: str) -> None:
    if as_json:
        return print_json(rows)
    if not rows:
        return print(empty_message)
    table = [
        [name.replace("_", " ") for name in rows[0]],
        *([_format_cell(value) for value in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return print("\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table))


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else replace_unprintable(str(value))


def print_result(
    result: "Result", fail_on_findings: bool = False, report_path: object = None, *, as_json: bool = False
) -> None:
    if as_json:
        print_json(_summarize_result(result, report_path))
    else:
        _print_result_text(result, report_path)
    if fail_on_findings and result.open_findings:
        raise typer.Exit(FINDINGS_EXIT_STATUS)


def _summarize_result(result: "Result", report_path: object) -> dict[str, Any]:
    import msgspec

    from lookback.rendering.overview import build_overview

    overview = build_overview(result)
    return {
        "run": result.manifest.run,
        "system": result.system.name,
        "period": result.period.label,
        "status": overview.status,
        "headline": overview.headline,
        "counts": msgspec.to_builtins(result.counts),
        "notices": overview.notices,
        "findings": msgspec.to_builtins(result.open_findings),
        "report": str(report_path) if report_path else None,
    }


def _print_result_text(result: "Result", report_path: object) -> None:
    from lookback.rendering.overview import build_overview, list_intake_notices

    counts, findings = result.counts, result.open_findings
    title = f"{result.system.title}, {result.period.title}"
    print(f"{replace_unprintable(title)}: {counts.audited:,} of {counts.received:,} decisions audited")
    for reason, count in counts.rejected_because.items():
        print(f"  Rejected: {count:,} ({reason})")
    if undated_count := result.manifest.undated:
        print(f"  In no period: {undated_count:,} (records that are malformed or have no readable time)")
    for notice in list_intake_notices(result):
        print(f"  {replace_unprintable(notice)}")
    overview = build_overview(result)
    for finding in findings:
        print(f"  {overview.finding_numbers[finding.id]}. {replace_unprintable(finding.sentence)}")
    if not findings:
        print(f"  {overview.headline}.")  # distinguishes a pass from a lack of evidence
    if report_path:
        print(f"Report: {report_path}")


def write_validation_workbook(result: "Result", path: Path | None) -> None:
    if path:
        from lookback.services.audits import validation_workbook

        validation_workbook.write_validation_workbook(result, path)
