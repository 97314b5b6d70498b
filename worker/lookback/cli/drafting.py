"""The `init` command."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lookback.cli import options, output
from lookback.formatting import replace_unprintable

if TYPE_CHECKING:
    from lookback.services.systems.drafting import Question

app = typer.Typer()


@app.command(
    "init", epilog=options.format_examples("lookback init decisions.csv --model credit.onnx --out credit.toml")
)
def create_system_file(
    log: Annotated[
        Path, typer.Argument(metavar="FILE", help="The decision log: CSV, JSON, Parquet, xlsx, SAS, Stata or SPSS.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="SYSTEM.toml", help="The file to create. Default: named after the log.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The model in use: ONNX, XGBoost, LightGBM or a scorecard.")
    ] = None,
    decision: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The field with the decision. Default: inferred.")
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The text encoding, such as cp1252.")] = "utf-8",
    sheet: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A sheet of a workbook to read. Repeatable.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The column names of a file with no header.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Draft a system file from a log.

    On a terminal, it asks what the log cannot show, such as which decisions are favourable. Otherwise it writes
    "FILL IN" for those values.
    """
    from lookback.services.systems.drafting import draft_system_file

    path, missing_keys = draft_system_file(
        log,
        out,
        model_path=model,
        decision_field=decision,
        encoding=encoding,
        sheets=sheet or (),
        columns=[name.strip() for name in columns.split(",")] if columns else None,
        ask=_prompt_for_answer if sys.stdin.isatty() and sys.stdout.isatty() and not as_json else lambda question: [],
    )
    if as_json:
        output.print_json({"path": str(path), "missing": list(missing_keys)})
        return
    print(f"Wrote {path}. Read it through: its guesses come from the names and values of the fields.")
    if missing_keys:
        print(f"Fill in {', '.join(missing_keys)}.")
    print(f"Then: {shlex.join(['lookback', 'audit', str(path), str(log), '--out', 'report'])}")


def _prompt_for_answer(question: "Question") -> list[str]:
    """Prompt until the answer is valid or empty. Choices are labelled a, b, c, because their values may be numbers."""
    from lookback.config.values import parse_cutoff

    choices_by_label = {
        chr(ord("a") + index % 26) * (index // 26 + 1): choice for index, choice in enumerate(question.choices)
    }
    print(f"\n{replace_unprintable(question.text)}")
    for label, choice in choices_by_label.items():
        print(f"  {label}) {replace_unprintable(choice)}")
    prompt = "Letters" if question.allow_multiple else "Letter" if choices_by_label else "Cut-off"
    while answer := typer.prompt(f"{prompt}, or Enter to fill it in later", default="", show_default=False).strip():
        selected_labels = list(dict.fromkeys(answer.lower().replace(",", " ").split()))
        if not choices_by_label:
            try:
                parse_cutoff(answer)
                return [answer]
            except ValueError as error:
                print(error)
        elif (
            selected_labels
            and set(selected_labels) <= set(choices_by_label)
            and (question.allow_multiple or len(selected_labels) == 1)
        ):
            return [choices_by_label[label] for label in selected_labels]
        else:
            quantity = "one or more, separated by spaces," if question.allow_multiple else "one"
            print(f"Type {quantity} of {', '.join(choices_by_label)}.")
    return []
