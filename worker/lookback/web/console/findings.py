"""The list of findings, and the page of one finding with its response form."""

from datetime import date
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from pydantic import BaseModel

from lookback.errors import InputError
from lookback.results.findings import ResponseState
from lookback.services.access.roles import Permission
from lookback.services.reviews import findings, portfolio, responses, validation
from lookback.services.systems.titles import list_system_titles
from lookback.web.console.pages import build_redirect, render_page
from lookback.web.console.pagination import PageNumberQuery, select_page
from lookback.web.console.views.finding import (
    FILTER_LABELS,
    STATE_HINTS,
    FindingFilter,
    build_finding_view,
    select_findings,
)
from lookback.web.errors import describe_error
from lookback.web.guards import Access, ReadAccess, ReviewAccess

router = APIRouter(include_in_schema=False)


class ResponseForm(BaseModel):
    state: ResponseState = "investigating"
    owner: str = ""
    due: str = ""
    note: str = ""


@router.get("/findings")
def list_findings(
    request: Request,
    access: ReadAccess,
    system: str = "",
    show: FindingFilter = "open",
    page_number: PageNumberQuery = 1,
) -> Response:
    tracked_findings = findings.list_findings(access.system_names, include_closed=show in ("closed", "all"))
    return render_page(
        request,
        "findings.html",
        page=select_page(request, select_findings(tracked_findings, show), page_number),
        system_titles=list_system_titles(access.principal.get_system_names(Permission.READ)),
        system_name=system,
        show=show,
        filter_labels=FILTER_LABELS,
    )


@router.get("/findings/{finding_id}")
def show_finding(request: Request, access: ReadAccess, finding_id: str, saved: int | None = None) -> Response:
    return _render_finding(request, access, finding_id, saved_id=saved)


@router.post("/findings/{finding_id}/responses")
def record_response(
    request: Request, access: ReviewAccess, finding_id: str, form: Annotated[ResponseForm, Form()]
) -> Response:
    try:
        response = responses.record_response(
            finding_id,
            actor=access.actor,
            state=form.state,
            owner=form.owner,
            due=_parse_due_date(form.due),
            note=form.note,
        )
    except InputError as error:
        described = describe_error(request, error)
        return _render_finding(request, access, finding_id, described.status, form=form, error=described.detail)
    return build_redirect(f"/findings/{finding_id}?saved={response.id}")


def _parse_due_date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise InputError("due must be a date like 2026-11-30.") from None


def _render_finding(
    request: Request,
    access: Access,
    finding_id: str,
    status: int = HTTPStatus.OK,
    *,
    form: ResponseForm | None = None,
    error: str | None = None,
    saved_id: int | None = None,
) -> Response:
    detail = findings.get_finding(finding_id)
    name, response = detail.finding.system, detail.finding.response
    return render_page(
        request,
        "finding.html",
        status,
        view=build_finding_view(detail, list_system_titles([name])[name], portfolio.list_measure_histories(name)),
        form=form or (ResponseForm(state=response.state, owner=response.owner) if response else ResponseForm()),
        error=error,
        is_saved=response is not None and (response.id, response.actor) == (saved_id, access.actor),
        can_respond=access.principal.has_permission(Permission.REVIEW, name),
        state_hints=STATE_HINTS,
        max_name_length=validation.MAX_NAME_LENGTH,
        max_note_length=validation.MAX_NOTE_LENGTH,
    )
