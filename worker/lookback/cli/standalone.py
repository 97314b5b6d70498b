"""Commands that need no server."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from lookback.cli import options, output
from lookback.errors import InputError
from lookback.services.process_settings import skip_garbage_collection

app = typer.Typer()


@app.command("demo", epilog=options.format_examples("lookback demo", "lookback demo --web"))
def run_demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the reports.")] = Path("lookback-demo"),
    web: Annotated[bool, typer.Option("--web", help="Serve the console until Ctrl-C, and write no files.")] = False,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="With --web: the port. 0 is any free port.")
    ] = 0,
) -> None:
    """Run the whole pipeline on generated loans. It starts its own temporary Postgres, Redis and workers."""
    if web:
        from lookback.web.demo import serve_demo

        serve_demo(port, typer.echo)
    if port:
        raise InputError("--port requires --web.")
    from lookback.local import demo
    from lookback.local.loans import INJECTED_DEFECTS

    result = demo.run_demo(out, typer.echo)
    print("\nDefects injected into the data:", *(f"  - {defect}" for defect in INJECTED_DEFECTS), "", sep="\n")
    output.print_result(result, report_path=(out / "report.pdf").resolve())


@app.command(
    "audit", epilog=options.format_examples("lookback audit credit.toml decisions.csv --period 2026-11 --out report")
)
def audit_files(
    system: Annotated[Path, typer.Argument(metavar="SYSTEM.toml", help="The system file.")],
    log_paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="The decision log, in one or more files.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The directory for report.pdf, report.html and results.json.")
    ],
    outcomes: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Outcomes that are not in the log, by the same ids. Repeatable."),
    ] = None,
    period: Annotated[
        str | None, typer.Option(metavar="PERIOD", help=f"{options.PERIOD_HELP} Default: the whole log.")
    ] = None,
    where: options.WhereOption = None,
    as_of: options.AsOfOption = None,
    decisions: options.DecisionFileOption = None,
    file_review: options.FileReviewOption = None,
    validation: options.ValidationWorkbookOption = None,
    fail_on_findings: options.FailOnFindingsOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Audit a log, and write the report."""
    from lookback.parallel import get_core_count
    from lookback.rendering import render_process

    has_spare_core = get_core_count() > 1
    renderer = render_process.start_render_process() if has_spare_core else nullcontext(render_process.render_files)
    with renderer as render_files, output.show_progress() as progress:
        with skip_garbage_collection():
            from lookback.services.audits import file_audit

        result = file_audit.audit(
            system,
            log_paths,
            outcomes=outcomes,
            period=period,
            where=options.parse_filters(where),
            as_of=as_of.date() if as_of else None,
            out=out,
            decisions=decisions,
            file_review=file_review,
            allow_empty=False,
            progress=progress,
            render_files=render_files,
        )
    output.write_validation_workbook(result, validation)
    output.print_result(result, fail_on_findings, out / "report.pdf", as_json=as_json)
