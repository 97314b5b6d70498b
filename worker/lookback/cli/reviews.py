"""Commands that list findings, respond to them and sign off reports."""

import hashlib
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lookback.cli import options, output
from lookback.errors import InputError
from lookback.formatting import format_segment_phrase, format_value, replace_unprintable
from lookback.services.file_output import validate_file_path, write_private_file
from lookback.settings import get_settings

if TYPE_CHECKING:
    from lookback.services.reviews.findings import FindingDetail, Response, TrackedFinding
    from lookback.services.reviews.sign_offs import SignOff

app = typer.Typer()

_ResponseState = Literal["investigating", "remediating", "accepted", "disputed"]
_RESPOND_EXAMPLE = options.format_examples(
    "lookback respond 3fa91c07b2de --state remediating --owner ann@example.com \\\n"
    "    --due 2027-03-31 --note 'Lowering the cut-off in release 4.2'"
)


@app.command("findings", epilog=options.format_examples("lookback findings credit --overdue"))
def list_findings(
    name: options.OptionalSystemNameArgument = None,
    include_closed: Annotated[bool, typer.Option("--all", help="Include the findings that are closed.")] = False,
    overdue: Annotated[bool, typer.Option("--overdue", help="List only those whose response is overdue.")] = False,
    finding_id: Annotated[
        str | None, typer.Option("--id", metavar="FINDING", help="Show one finding's evidence and history.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the open findings, with their responses."""
    from lookback.services.reviews import findings

    if finding_id is not None:
        detail = findings.get_finding(finding_id)
        return output.print_json(asdict(detail)) if as_json else _print_detail(detail)
    if name:
        findings.check_system_exists(name)
    items = findings.list_findings([name] if name else None, include_closed=include_closed)
    items = [item for item in items if item.is_overdue or not overdue]
    if as_json:
        return output.print_json([asdict(item) for item in items])
    empty_message = f"No {'overdue ' if overdue else '' if include_closed else 'open '}findings."
    return print("\n\n".join(map(_format_finding, items)) or empty_message)


@app.command("respond", epilog=_RESPOND_EXAMPLE)
def respond_to_finding(
    finding_id: Annotated[str, typer.Argument(metavar="FINDING", help="A finding's id, from `lookback findings`.")],
    state: Annotated[_ResponseState, typer.Option(help="The state of the response.")],
    owner: Annotated[
        str, typer.Option(metavar="NAME", help="The responsible person. An email address also gets the reminder.")
    ],
    due: Annotated[
        datetime,
        typer.Option(
            "--due", "--until", formats=["%Y-%m-%d"], metavar="DATE", help="The due date, or an acceptance's last day."
        ),
    ],
    note: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason. It is permanent and emailed, so name no applicant.")
    ],
    as_json: options.JsonOption = False,
) -> None:
    """Record a response to an open finding. The next report prints it, and no verdict changes."""
    from lookback.services.reviews import responses

    response = responses.record_response(
        finding_id, actor=get_settings().actor, state=state, owner=owner, due=due.date(), note=note
    )
    output.print_json_or_text(asdict(response), as_json, f"Recorded for {finding_id}: {_format_response(response)}")


@app.command("sign-off", epilog=options.format_examples("lookback sign-off 12 --out credit-2026-11-signed.pdf"))
def sign_off_report(
    run: options.RunIdArgument,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="A note to store with the sign-off.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.pdf", help="The PDF that you read. Fail unless it is this run's.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.pdf", help="Write the digitally signed copy.")] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Show the sign-offs, and add none.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Sign off a report. The first person signs as its reviewer, and a second one may sign as its approver."""
    from lookback.services.reviews import sign_offs

    if out:
        validate_file_path(out, "--out", (".pdf",))
    if list_only:
        items = sign_offs.list_sign_offs(run)
    elif out and not get_settings().signing_credentials:
        raise InputError("--out requires a signing certificate: set LOOKBACK_SIGNING_CERTIFICATE.")
    else:
        digest = hashlib.sha256(options.read_file(report)).hexdigest() if report else None
        items = [sign_offs.record_sign_off(run, actor=get_settings().actor, note=note, expected_digest=digest)]
    text = "\n".join(map(_format_sign_off, items)) or f"Run {run} is not signed off."
    output.print_json_or_text([asdict(item) for item in items] if list_only else asdict(items[0]), as_json, text)
    if out:
        write_private_file(out, sign_offs.get_signed_pdf(run))


def _format_sign_off(sign_off: "SignOff") -> str:
    lines = [
        f"Run {sign_off.run} was signed off by {sign_off.actor} as {sign_off.role} at {sign_off.at:%F %R %Z}.",
        f"  SHA-256 of the report: {sign_off.report_digest}",
        sign_off.certificate and f"  Signed with the certificate: {sign_off.certificate}",
        sign_off.note and f"  Note: {sign_off.note}",
    ]
    return "\n".join(map(replace_unprintable, filter(None, lines)))


def _format_response(response: "Response") -> str:
    date_phrase = " until" if response.state == "accepted" else ", due"
    return replace_unprintable(f"{response.state}{date_phrase} {response.due}, owner {response.owner}. {response.note}")


def _format_finding(finding: "TrackedFinding") -> str:
    scope = f"{finding.system} where {format_segment_phrase(finding.where)}" if finding.where else finding.system
    periods = " to ".join(dict.fromkeys([finding.first_period, finding.last_period]))
    status = finding.status if finding.is_open else f"{finding.status} by run {finding.closed_by_run}"
    response = _format_response(finding.response) if finding.response else "none"
    lines = [
        f"{finding.id}  {scope}  {finding.title}  ({status}; failed in {periods})",
        f"  {finding.sentence}",
        f"  Response{' (OVERDUE)' if finding.is_overdue else ''}: {response}",
    ]
    return "\n".join(map(replace_unprintable, lines))


def _print_detail(detail: "FindingDetail") -> None:
    print(_format_finding(detail.finding), f"  Next: {replace_unprintable(detail.finding.next_step)}", sep="\n")
    evidence_rows = [
        {"measure": f"{m.label}{' (gap)' if m.is_gap else ''}", "of": m.subject}
        | {name: format_value(getattr(m, name), m.style) for name in ("value", "low", "high", "limit")}
        for m in detail.evidence
    ]
    history_columns = ("period", "run", "revision", "status", "superseded_by")
    response_columns = ("at", "actor", "state", "owner", "due", "note")
    for heading, rows in (
        (f"Evidence in run {detail.finding.run}", evidence_rows),
        ("History", [{name: getattr(entry, name) for name in history_columns} for entry in detail.history]),
        ("Responses", [{name: getattr(entry, name) for name in response_columns} for entry in detail.responses]),
    ):
        print(f"\n{heading}:")
        output.print_rows(rows, False, "None.")
