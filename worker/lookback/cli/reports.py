"""Commands that compare and verify reports, and export their inputs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lookback import formatting
from lookback.cli import options, output
from lookback.errors import InputError
from lookback.formatting import replace_unprintable

if TYPE_CHECKING:
    from lookback.results import Measure, Result
    from lookback.results.diff import ResultComparison

app = typer.Typer()

_MAX_PRINTED_CHANGES = 20
_EXPORT_EXAMPLES = options.format_examples(
    "lookback export 12 --out inputs",
    "lookback export credit 2026-01 2026-06 --out for-the-examiner",
)


@app.command("diff", epilog=options.format_examples("lookback diff 12 15"))
def compare_runs(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="A run's number, or a results.json.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="A second run or results.json.")],
    as_json: options.JsonOption = False,
) -> None:
    """Show what differs between two runs, and why."""
    import msgspec

    from lookback.results.diff import compare_results
    from lookback.value_labels import ValueLabeller

    before_result, after_result = _load_result(before), _load_result(after)
    comparison = compare_results(before_result, after_result)
    if as_json:
        return output.print_json({"same_figures": comparison.is_match, **msgspec.to_builtins(comparison)})
    for heading, sentences in (
        ("Why", comparison.reasons),
        ("New finding", comparison.findings_added),
        ("No longer found", comparison.findings_gone),
    ):
        for sentence in sentences:
            print(f"{heading}: {replace_unprintable(sentence)}")
    if comparison.is_match:
        return print("The measures are the same.")
    return _print_changes(ValueLabeller.from_description(after_result.system).apply(comparison))


@app.command("verify", epilog=options.format_examples("lookback verify credit-2026-11.pdf"))
def verify_report(
    report: Annotated[Path, typer.Argument(metavar="REPORT.pdf", help="A report that the service wrote.")],
    run: Annotated[int | None, typer.Option(metavar="N", help="The run, if the file does not identify it.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Check a report against the database, and recompute it. Exit with 1 on an unexplained difference."""
    import msgspec

    with output.show_progress() as progress:
        progress("Recomputing the report")
        from lookback.services.audits import verification

        result = verification.verify_report(report, run)
    if as_json:
        output.print_json(msgspec.to_builtins(result))
    else:
        label_by_state = {"same": "verified", "explained": "verified, with differences that are explained"}
        print(
            f"Run {result.run} ({result.system}, {result.period}): {label_by_state.get(result.state, 'NOT verified')}"
        )
        for item in result.points:
            print(f"  {item.state:<9}  {replace_unprintable(item.says)}")
        if result.comparison and not result.comparison.is_match:
            _print_changes(result.comparison)
    if result.state == "differs":
        raise typer.Exit(1)


@app.command("export", epilog=_EXPORT_EXAMPLES)
def export_reports(
    source: Annotated[str, typer.Argument(metavar="RUN|NAME", help="A run's number, or a registered system.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")],
    first: Annotated[str | None, typer.Argument(metavar="FIRST", help="With NAME: the first period.")] = None,
    last: Annotated[str | None, typer.Argument(metavar="LAST", help="The last period. Default: FIRST.")] = None,
    whole_records: Annotated[
        bool, typer.Option("--whole-records", help="Include the fields that the system file does not declare.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Write a run's inputs, or an examiner's pack. A pack covers a range of periods. Both contain personal data."""
    from lookback.services.exports import pack, run_export

    if first is not None:
        with output.show_progress() as progress:
            summary = pack.export_pack(
                source, first, last or first, out, whole_records=whole_records, progress=progress
            )
        lines = [
            *(f"{run['period']}: run {run['run']}. {' '.join(run['changes'])}".strip() for run in summary["runs"]),
            *(f"{missing['period']}: no report. {missing['reason']}" for missing in summary["missing"]),
            f"Index: {summary['index']}",
            f"SHA-256 of {pack.CHECKSUMS_FILENAME}: {summary['digest']}",
        ]
    elif source.isdecimal():
        summary = run_export.export_run(int(source), out, whole_records=whole_records)
        lines = [summary["fields"], *summary["periods"], *summary["changes"]]
        lines += [f"To recompute the measures, run in {out}:", f"  {summary['command']}"]
    else:
        raise InputError(f"{source!r} is not a run's number. A system's name needs the first period, such as 2026-01.")
    output.print_json_or_text(summary, as_json, "\n".join(lines))


def _load_result(source: str) -> "Result":
    from lookback.results import Result

    if source.isdecimal():
        from lookback.services.audits import run_requests

        return run_requests.get_result(int(source))
    try:
        return Result.from_json(options.read_file(Path(source)))
    except ValueError:
        raise InputError(f"{source} is not a results.json.") from None


def _print_changes(comparison: "ResultComparison") -> None:
    rows = [{"measure": name, "of": "", "before": old, "after": new} for name, (old, new) in comparison.counts.items()]
    for change in comparison.measures[:_MAX_PRINTED_CHANGES]:
        measure = change.measure
        group_label = formatting.format_group_label(measure.group) if measure.group else ""
        scope = ", ".join(filter(None, [group_label, measure.feature, measure.model, measure.scenario]))
        before, after = _format_measure(change.before), _format_measure(change.after)
        rows.append({"measure": measure.metric, "of": scope, "before": before, "after": after})
    print()
    output.print_rows(rows, False, "")
    if (omitted_count := len(comparison.measures) - _MAX_PRINTED_CHANGES) > 0:
        print(f"and {omitted_count:,} more: see --json")


def _format_measure(measure: "Measure | None") -> str:
    if measure is None:
        return "absent"
    value = formatting.UNDEFINED_TEXT if measure.value is None else f"{measure.value:.4g}"
    return f"{value} {measure.status or ''}".replace("_", " ").strip()
