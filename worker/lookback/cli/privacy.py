"""Commands for erasure and legal holds."""

from typing import Annotated

import typer

from lookback.cli import options, output
from lookback.formatting import replace_unprintable

app = typer.Typer()


@app.command("erase", epilog=options.format_examples("lookback erase credit --subject C-10442"))
def erase_records(
    name: options.SystemNameArgument,
    subject: Annotated[str | None, typer.Option(metavar="VALUE", help="Erase this person, by log.subject.")] = None,
    record_id: Annotated[
        str | None,
        typer.Option("--id", metavar="VALUE", help="Erase one decision, by log.id. Join several fields with |."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be erased.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Permanently delete a person's data. That is their records, outcomes, rejects and reference rows."""
    with output.show_progress() as progress:
        progress("Searching the records")
        from lookback.services.privacy import erasure

        result = erasure.erase_records(name, subject=subject, record_id=record_id, dry_run=dry_run)
    row_counts, remaining_copies = result.row_counts, result.remaining_copies
    counts_text = ", ".join(f"{table.replace('_', ' ')} {count:,}" for table, count in row_counts.items())
    summary = f"{'Would erase' if dry_run else 'Erased'}: {counts_text}."
    if not any(row_counts.values()):
        summary = "Nothing is stored under that value. The value is case-sensitive."
    output.print_json_or_text(
        {**row_counts, "remains": remaining_copies} if remaining_copies else row_counts,
        as_json,
        "\n".join([summary, *(f"  Remains: {replace_unprintable(message)}" for message in remaining_copies)]),
    )


@app.command("hold", epilog=options.format_examples('lookback hold credit --reason "Case 26-114"'))
def update_holds(
    name: options.SystemNameArgument,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Place a hold, for this reason.")] = None,
    release: Annotated[int | None, typer.Option(metavar="N", help="Release the hold with this number.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List, place or release legal holds. A hold blocks all deletion of the system's data."""
    from lookback.services.privacy import retention

    output.print_rows(retention.update_holds(name, reason=reason, release_hold_id=release), as_json, "No active holds.")
