"""The `explain` command."""

import sys
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lookback.cli import options, output
from lookback.errors import InputError
from lookback.services.file_output import validate_file_path, write_private_file

if TYPE_CHECKING:
    from lookback.config import Bundle
    from lookback.results.explanation import Explanation

app = typer.Typer()

_EXAMPLES = options.format_examples(
    "lookback explain credit A-10442 --pdf answer.pdf",
    "lookback explain credit A-10442 --notice letter.pdf",
    "lookback explain credit.toml A-10442 --log decisions.csv",
    "lookback explain credit.toml A-10442 duration=12 --log decisions.csv",
    "lookback explain credit.toml duration=36 credit_amount=9000 purpose=A40",
    "lookback explain credit.toml --profile applicant.json --json",
)


@app.command("explain", epilog=_EXAMPLES)
def explain_decision(
    system: Annotated[str, typer.Argument(metavar="NAME|SYSTEM.toml", help="A registered system, or a system file.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="ID|FIELD=VALUE", help="A decision's id, a profile, or both.")
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A profile in JSON: a file, - for standard input, or the object itself."),
    ] = None,
    log: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="With a system file: the log that contains ID, and the default reference."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name under [models]. Default: the model that decides.")
    ] = None,
    pdf: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a one-page explanation for the person.")
    ] = None,
    notice: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the adverse-action notice instead: .pdf, .html or .txt."),
    ] = None,
    addressee: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="A line of the notice's name and address. Repeatable.")
    ] = None,
    notice_date: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The notice's date. Default: today.")
    ] = None,
    confirm_protected: Annotated[
        bool, typer.Option("--confirm-protected", help="Write the notice although a protected attribute is a reason.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Explain one decision: its score, reasons and counterfactuals."""
    from lookback.rendering.explanation import render_explanation_pdf, render_explanation_text

    arguments = arguments or []
    if notice:
        if len(arguments) != 1 or profile or model or pdf or options.is_system_path(system) != bool(log):
            raise InputError(
                "--notice requires a logged decision: a registered system and one id, or a system file, one id and "
                "--log. It cannot be combined with FIELD=VALUE, --profile, --model or --pdf."
            )
        issued_on = notice_date.date() if notice_date else None
        _write_notice(system, arguments[0], log, notice, addressee or [], issued_on, confirm_protected, as_json)
        return
    if addressee or notice_date or confirm_protected:
        raise InputError("--addressee, --notice-date and --confirm-protected require --notice.")
    if options.is_system_path(system):
        explanation, bundle = _explain_with_system_file(system, arguments, profile, log, model)
    elif len(arguments) == 1 and not (profile or log):
        from lookback.services.explanations.stored_decision import explain_stored_decision

        explanation, bundle = explain_stored_decision(system, arguments[0], model)
    else:
        raise InputError("Give a registered system and one id, or a system file and a profile. See --help.")
    if pdf:
        write_private_file(pdf, render_explanation_pdf(explanation, bundle.system.report))
    if as_json:
        output.print_json(explanation.to_dict())
    else:
        print(render_explanation_text(explanation).rstrip(), *([f"\nPage: {pdf}"] if pdf else ()), sep="\n")


def _write_notice(
    system: str,
    record_id: str,
    log_paths: list[Path] | None,
    output_path: Path,
    addressee: list[str],
    issued_on: date | None,
    confirm_protected: bool,
    as_json: bool,
) -> None:
    import msgspec

    from lookback.rendering.notice import MEDIA_TYPE_BY_FORMAT, render_notice, render_operator_summary

    validate_file_path(output_path, "The notice", tuple(f".{name}" for name in MEDIA_TYPE_BY_FORMAT))
    keywords: dict[str, Any] = {"addressee": addressee, "issued_on": issued_on, "confirm_protected": confirm_protected}
    if log_paths:
        from lookback.services.explanations.explainer import Explainer

        explainer = Explainer(system, log=log_paths)
        notice, bundle = explainer.build_notice(record_id, **keywords), explainer.bundle
    else:
        from lookback.services.explanations.stored_decision import build_stored_notice

        notice, bundle = build_stored_notice(system, record_id, **keywords)
    write_private_file(output_path, render_notice(notice, bundle, output_path.suffix[1:].lower()))
    if as_json:
        output.print_json(msgspec.to_builtins(notice))
    else:
        print(render_operator_summary(notice), f"Notice: {output_path}", sep="\n\n")


def _explain_with_system_file(
    system_path: str,
    arguments: list[str],
    profile_source: str | None,
    log_paths: list[Path] | None,
    model_name: str | None,
) -> tuple["Explanation", "Bundle"]:
    from lookback.analysis.explanations.profile_parsing import apply_overrides
    from lookback.services.explanations.explainer import Explainer

    record_id = None if profile_source else next((item for item in arguments if "=" not in item), None)
    if not (arguments or profile_source) or (record_id and len(arguments) == 1 and not log_paths):
        raise InputError("Give a profile, as FIELD=VALUE or with --profile; or an id and the --log that holds it.")
    overrides = options.parse_field_values([item for item in arguments if item != record_id or not log_paths])
    profile = _read_profile(profile_source) if profile_source else {}
    explainer = Explainer(system_path, log=log_paths, model=model_name)
    if record_id is not None:
        return explainer.explain_id(record_id, overrides=overrides, alternatives=True), explainer.bundle
    profile = apply_overrides(explainer.bundle.system, profile, overrides)
    return explainer.explain(profile, alternatives=True), explainer.bundle


def _read_profile(source: str) -> dict[str, Any]:
    from lookback.records.parsing.messages import decode_message

    if source.lstrip().startswith("{"):
        data = source.encode(errors="replace")
    else:
        data = sys.stdin.buffer.read() if source == "-" else options.read_file(Path(source))
    if (record := decode_message(data)) is None:
        raise InputError('The profile is not one JSON object, like {"age": 40, "smoker": "no"}.')
    return record
