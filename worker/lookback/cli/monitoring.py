"""Commands that show the service's status, rejects and event log."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lookback import formatting
from lookback.cli import options, output
from lookback.errors import InputError
from lookback.formatting import replace_unprintable

if TYPE_CHECKING:
    from lookback.services.health import ServiceStatus

app = typer.Typer()

_Component = Literal["postgres", "redis", "beat", "intake", "runs", "mail", "tasks"]


@app.command("status", epilog=options.format_examples("lookback status --prometheus"))
def show_status(
    as_json: options.JsonOption = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print Prometheus's text format.")] = False,
    only: Annotated[_Component | None, typer.Option(help="Exit with 1 only for a problem of this component.")] = None,
) -> None:
    """Show the backlog, runs, unsent email and open findings. Exit with 1 if the service has a problem."""
    from lookback.services import health

    status = health.get_status()
    if prometheus:
        from lookback.services.status_metrics import format_prometheus_metrics

        print(format_prometheus_metrics(status), end="")
    elif as_json:
        output.print_json({"healthy": not status.problems, **asdict(status)})
    else:
        print(_format_headline(status))
        for heading, messages in (("Problem", status.problems), ("Note", status.warnings)):
            for message in messages:
                print(f"  {heading}: {replace_unprintable(message.says)}")
        for system in status.systems:
            for run in system.active_runs:
                print(f"  Run {run.run} of {system.name} for {run.period}: {run.progress or 'Starting'}")
        if status.systems:
            columns = ("backlog", "backlog_seconds", "last_record", "rejects", "due", "running", "failed", "holds")
            finding_columns = ("open_findings", "overdue_findings")
            print()
            rows = [
                {"system": system.name} | {name: getattr(system, name) for name in (*columns, *finding_columns)}
                for system in status.systems
            ]
            output.print_rows(rows, False, "")
            intake_rows = [
                {"system": system.name, "queue": kind, **counts}
                for system in status.systems
                for kind, counts in system.intake.items()
                if counts["messages"]
            ]
            if intake_rows:
                print()
                output.print_rows(intake_rows, False, "")
        if status.last_tick and status.unsent_mail is not None:
            print(f"\nLast tick: {status.last_tick:%Y-%m-%d %H:%M:%S %Z}. Unsent email: {status.unsent_mail}.")
    if any(only is None or problem.part in (only, "postgres") for problem in status.problems):
        raise typer.Exit(1)


def _format_headline(status: "ServiceStatus") -> str:
    health = "Not healthy." if status.problems else "Healthy."
    if not (open_count := sum(system.open_findings for system in status.systems)):
        return health
    overdue_count = sum(system.overdue_findings for system in status.systems)
    open_text = formatting.format_count(open_count, "open finding")
    return f"{health} {open_text}, {overdue_count:,} overdue. See: lookback findings"


@app.command("rejects", epilog=options.format_examples("lookback rejects credit --show 3"))
def list_or_retry_rejects(
    name: options.OptionalSystemNameArgument = None,
    show: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="Print N messages of each reason.")] = 0,
    retry: Annotated[bool, typer.Option("--retry", help="Ingest them again, with the newest system file.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """List or retry rejects. Those are the messages that could not be stored as records."""
    from lookback.services.ingestion import rejects

    if retry:
        if name is None:
            raise InputError("--retry requires a system name: lookback rejects NAME --retry")
        from lookback.services.ingestion import reindex

        counts = reindex.reindex_rejects(name)
        return output.print_json_or_text(
            counts, as_json, f"Stored: {counts['filed']:,}. Still rejected: {counts['left']:,}."
        )
    rows = rejects.list_rejects(name, show)
    samples = [(row["reason"], row.pop("samples")) for row in rows] if show and not as_json else []
    output.print_rows(rows, as_json, "No rejects.")
    for reason, bodies in samples:
        print(f"\n{reason}:", *(f"  {replace_unprintable(body)}" for body in bodies), sep="\n")
    return None


@app.command("events", epilog=options.format_examples("lookback events credit"))
def list_events(
    name: options.OptionalSystemNameArgument = None,
    limit: options.LimitOption = 50,
    as_json: options.JsonOption = False,
) -> None:
    """List who registered, ran, sent or erased what, newest first."""
    from lookback.services.audits import run_requests

    rows = run_requests.list_events(name, limit)
    for row in () if as_json else rows:
        row["detail"] = ", ".join(
            f"{formatting.humanize_identifier(key)} "
            f"{formatting.format_list(value) if isinstance(value, list) else value}"
            for key, value in row["detail"].items()
        )
    output.print_rows(rows, as_json, "No events yet.")
