"""The page of one report, its stored files, and its sign-off."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse

from lookback.errors import InputError
from lookback.services.access.authorization import can_read_report
from lookback.services.access.roles import Permission
from lookback.services.audits import run_requests
from lookback.services.reviews import findings, portfolio, sign_offs, validation
from lookback.web.console.pages import build_redirect, render_page
from lookback.web.console.views.report import build_report_page_view
from lookback.web.downloads import build_download, load_report_document
from lookback.web.errors import describe_error
from lookback.web.guards import Access, ReadAccess, ReviewAccess

router = APIRouter(include_in_schema=False)

# A stored report is self-contained, so it has inline styles. The sandbox denies it scripts and the console's origin.
_STORED_REPORT_POLICY = (
    "sandbox allow-downloads; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


@router.get("/reports/{run_id}")
def show_report(request: Request, access: ReadAccess, run_id: int, saved: int | None = None) -> Response:
    return _render_report(request, access, run_id, saved_id=saved)


@router.get("/reports/{run_id}/report.html")
def serve_html(access: ReadAccess, run_id: int) -> Response:
    html, _ = load_report_document(access, run_id, "report.html")
    return HTMLResponse(html, headers={"Content-Security-Policy": _STORED_REPORT_POLICY})


@router.get("/reports/{run_id}/report.pdf")
def serve_pdf(access: ReadAccess, run_id: int) -> Response:
    return build_download(*load_report_document(access, run_id, "report.pdf"))


@router.get("/reports/{run_id}/report-signed.pdf")
def serve_signed_pdf(access: ReadAccess, run_id: int) -> Response:
    return build_download(*load_report_document(access, run_id, "report-signed.pdf"))


@router.get("/reports/{run_id}/results.json")
def serve_results(access: ReadAccess, run_id: int) -> Response:
    return build_download(*load_report_document(access, run_id, "results.json"))


@router.post("/reports/{run_id}/sign-offs")
def record_sign_off(
    request: Request,
    access: ReviewAccess,
    run_id: int,
    digest: Annotated[str, Form()] = "",
    note: Annotated[str, Form()] = "",
    is_confirmed: Annotated[bool, Form()] = False,
) -> Response:
    try:
        if not is_confirmed:
            raise InputError("Confirm that you have read the report.")
        sign_off = sign_offs.record_sign_off(run_id, actor=access.actor, note=note, expected_digest=digest)
    except InputError as error:
        described = describe_error(request, error)
        return _render_report(request, access, run_id, described.status, note=note, error=described.detail)
    return build_redirect(f"/reports/{run_id}?saved={sign_off.id}")


def _render_report(
    request: Request,
    access: Access,
    run_id: int,
    status: int = HTTPStatus.OK,
    *,
    note: str = "",
    error: str | None = None,
    saved_id: int | None = None,
) -> Response:
    report, result = portfolio.get_report(run_id), run_requests.get_result(run_id)
    replaced_result = run_requests.get_result(result.manifest.replaces.run) if result.manifest.replaces else None
    tracked_findings = findings.list_findings([report.system], include_closed=True)
    return render_page(
        request,
        "report.html",
        status,
        view=build_report_page_view(report, result, replaced_result, tracked_findings),
        note=note,
        error=error,
        is_saved=any((item.id, item.actor) == (saved_id, access.actor) for item in report.sign_offs),
        can_read=can_read_report(access.principal, report),
        can_sign_off=access.principal.has_permission(Permission.REVIEW, report.system),
        max_note_length=validation.MAX_NOTE_LENGTH,
    )
