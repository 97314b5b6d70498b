"""Commands that request and list runs, and fetch or send their reports."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookback.cli import options, output

app = typer.Typer()

_PROGRESS_INTERVAL_SECONDS = 30  # between lines, if standard error is not a terminal


@app.command("run", epilog=options.format_examples("lookback run credit --period 2026-11 --out report"))
def request_run(
    name: options.SystemNameArgument,
    period: Annotated[str, typer.Option(metavar="PERIOD", help=options.PERIOD_HELP)],
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and print the findings.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Wait, and write the report here.")] = None,
    send: Annotated[bool, typer.Option("--send", help="Email the report to the schedule's recipients.")] = False,
    where: options.WhereOption = None,
    as_of: options.AsOfOption = None,
    decisions: options.DecisionFileOption = None,
    file_review: options.FileReviewOption = None,
    validation: options.ValidationWorkbookOption = None,
    fail_on_findings: options.FailOnFindingsOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Audit a period on the workers."""
    from lookback.services.audits import run_requests

    private_files = None
    if decisions or file_review:
        from lookback.services.exports.private_files import PrivateFiles

        private_files = PrivateFiles(decisions, file_review)
    run_id = run_requests.request_run(
        name, period, send=send, where=options.parse_filters(where), as_of=as_of.date() if as_of else None
    )
    if not (wait or out or private_files or validation or fail_on_findings):
        return output.print_json_or_text({"run": run_id}, as_json, f"Run {run_id} is queued.")
    if not as_json:
        print(f"Run {run_id} is queued.", flush=True)
    with output.show_progress(_PROGRESS_INTERVAL_SECONDS) as progress:
        run_requests.wait_for_run(run_id, progress)
        if private_files:
            private_files.write_for_run(run_id, progress)
    return _write_and_print_report(run_id, out, validation, as_json, fail_on_findings)


@app.command("runs", epilog=options.format_examples("lookback runs credit --json"))
def list_runs(
    name: options.OptionalSystemNameArgument = None,
    limit: options.LimitOption = 50,
    as_json: options.JsonOption = False,
) -> None:
    """List runs, newest first."""
    from lookback.services.audits import run_requests

    _print_runs(run_requests.list_runs(name, limit), as_json)


@app.command("backfill", epilog=options.format_examples("lookback backfill credit 2026-01 2026-06"))
def request_backfill(
    name: options.SystemNameArgument,
    first: Annotated[str, typer.Argument(metavar="FIRST", help="The first day, week, month, quarter or year.")],
    last: Annotated[str, typer.Argument(metavar="LAST", help="The last period, of the same kind.")],
    wait: Annotated[bool, typer.Option("--wait", help="Wait for all the runs.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Audit a range of periods. They run oldest first, and no email is sent."""
    from lookback.services.audits import run_requests

    run_ids = run_requests.request_backfill(name, first, last)
    if not as_json:
        print(f"Runs {run_ids[0]} to {run_ids[-1]} are queued.", flush=True)
    if wait:
        with output.show_progress() as progress:
            rows = [run_requests.wait_for_run(run_id, progress) for run_id in run_ids]
        _print_runs(rows, as_json)
    elif as_json:
        output.print_json([{"run": run_id} for run_id in run_ids])


@app.command("retry", epilog=options.format_examples("lookback retry 12"))
def retry_run(run: options.RunIdArgument, as_json: options.JsonOption = False) -> None:
    """Retry a failed run. It uses the current system file and records."""
    from lookback.services.audits import run_requests

    run_requests.retry_run(run)
    output.print_json_or_text({"run": run}, as_json, f"Run {run} is queued.")


@app.command("fetch", epilog=options.format_examples("lookback fetch 12 --out report"))
def fetch_report(
    run: options.RunIdArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the report's files.")],
    validation: options.ValidationWorkbookOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a stored report to a directory."""
    _write_and_print_report(run, out, validation, as_json)


@app.command("send", epilog=options.format_examples("lookback send 12 --to examiner@example.com"))
def send_report(
    run: options.RunIdArgument,
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="A recipient. Repeatable. Default: the schedule's recipients."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Email a stored report."""
    from lookback.services.audits import run_requests

    recipients = run_requests.send_report(run, to or ())
    output.print_json_or_text(
        {"run": run, "recipients": recipients}, as_json, f"The report is in the outbox for {', '.join(recipients)}."
    )


def _print_runs(summaries: list[dict[str, Any]], as_json: bool) -> None:
    from lookback.services.audits.run_progress import RunProgress

    for summary in () if as_json else summaries:
        if progress := summary.pop("progress"):
            summary["state"] += f": {RunProgress(**progress)}"
    output.print_rows(summaries, as_json, "No runs yet.")


def _write_and_print_report(
    run_id: int,
    output_directory: Path | None,
    workbook_path: Path | None,
    as_json: bool,
    fail_on_findings: bool = False,
) -> None:
    from lookback.results import Result
    from lookback.services.audits import run_requests

    documents = run_requests.get_documents(run_id)
    if output_directory:
        from lookback.services.file_output import write_files

        write_files(output_directory, documents)
    result = Result.from_json(documents["results.json"])
    output.write_validation_workbook(result, workbook_path)
    output.print_result(
        result,
        fail_on_findings,
        output_directory and output_directory / "report.pdf",
        as_json=as_json,
    )
