"""Commands that set up and start the service, and send it records."""

from pathlib import Path
from typing import Annotated

import typer

from lookback.cli import options, output
from lookback.errors import InputError
from lookback.formatting import format_count
from lookback.records.kinds import Kind
from lookback.settings import get_settings

app = typer.Typer()

_PROGRESS_INTERVAL_SECONDS = 5
_PUSH_EXAMPLES = options.format_examples(
    "lookback push credit november.csv",
    "lookback push credit exports/",
    "zcat november.jsonl.gz | lookback push credit -",
    "lookback push credit sqlite:///loans.db --query 'SELECT * FROM decisions'",
)


@app.command("migrate")
def migrate_database(as_json: options.JsonOption = False) -> None:
    """Create or upgrade the database's tables."""
    from lookback.services.systems import registration

    recovered_count = registration.migrate_database()
    recovery = f" Recovered {format_count(recovered_count, 'record')} from rejects." if recovered_count else ""
    output.print_json_or_text({"recovered": recovered_count}, as_json, f"The database is current.{recovery}")


@app.command("register", epilog=options.format_examples("lookback register credit.toml"))
def register_system(
    system: Annotated[Path, typer.Argument(metavar="SYSTEM.toml", help="The system file.")],
    as_json: options.JsonOption = False,
) -> None:
    """Store a new version of a system, with its models and reference."""
    from lookback.services.systems import registration

    name, is_new = registration.register_system(system)
    queue_key = f"lookback:{name}:decisions"
    output.print_json_or_text(
        {"system": name, "changed": is_new, "queue": queue_key},
        as_json,
        f"Registered {name}. Its queue is {queue_key}." if is_new else f"{name} is unchanged.",
    )


@app.command("push", epilog=_PUSH_EXAMPLES)
def push_records(
    name: options.SystemNameArgument,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE", help="Files, directories, - for standard input, or one SQLAlchemy URL."),
    ] = None,
    query: Annotated[
        str | None, typer.Option(metavar="SQL", help="The query to run on the URL, or else on LOOKBACK_SOURCE_URL.")
    ] = None,
    outcomes: Annotated[
        bool, typer.Option("--outcomes", help="Send the records as outcomes of earlier decisions.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Send records to a system's queue. A record that is sent twice is stored once."""
    from lookback.services.ingestion import push

    sources = sources or []
    kind: Kind = "outcomes" if outcomes else "decisions"
    # The messages omit the sources, because a URL may contain a password.
    if query is None and (not sources or any("://" in source for source in sources)):
        raise InputError("Give files, directories or - for standard input, or else a database URL and --query.")
    if query is not None and len(sources) > 1:
        raise InputError(f"--query takes one database URL, got {len(sources)} sources.")
    with output.show_progress(log_interval_seconds=_PROGRESS_INTERVAL_SECONDS) as progress:
        if query is None:
            record_count = push.push_files(name, list(map(Path, sources)), kind, progress)
        else:
            url = sources[0] if sources else get_settings().require_source_url()
            record_count = push.push_query(name, url, query, kind, progress)
    output.print_json_or_text(
        {"system": name, "kind": kind, "pushed": record_count},
        as_json,
        f"Pushed {format_count(record_count, 'record')}.",
    )


@app.command("serve", epilog=options.format_examples("lookback serve --local ~/lookback-data"))
def run_service(
    local: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also run Postgres and Redis, with their data here.")
    ] = None,
    servers_only: Annotated[
        bool, typer.Option("--servers-only", help="With --local: start no workers, as for restoring a backup.")
    ] = False,
) -> None:
    """Run the workers and the scheduler (Celery beat)."""
    from lookback.local import serve

    serve.run_service(local, typer.echo, servers_only=servers_only)
