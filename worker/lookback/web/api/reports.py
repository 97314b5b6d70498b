"""A run's report: its summary, documents and sign-offs."""

from http import HTTPStatus
from typing import Any

from fastapi import Response
from pydantic import Field

from lookback.services.reviews import portfolio, sign_offs
from lookback.web.api.common import RequestBody, RunId, create_router, describe_content
from lookback.web.downloads import build_download, load_report_document
from lookback.web.guards import ReadAccess, ReviewAccess

router = create_router("reports")


class SignOffRequest(RequestBody):
    note: str | None = None
    report_digest: str | None = Field(None, description="The SHA-256 of the PDF that was read. It must match.")


def _describe_download(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: describe_content({media_type: {}})}}


@router.get("/runs/{run_id}/report")
def get_report(run_id: RunId, access: ReadAccess) -> portfolio.ReportSummary:
    return portfolio.get_report(run_id)


@router.get("/runs/{run_id}/report.pdf", **_describe_download("application/pdf"))
def get_report_pdf(run_id: RunId, access: ReadAccess) -> Response:
    return build_download(*load_report_document(access, run_id, "report.pdf"))


@router.get("/runs/{run_id}/report.html", **_describe_download("text/html"))
def get_report_html(run_id: RunId, access: ReadAccess) -> Response:
    return build_download(*load_report_document(access, run_id, "report.html"))


@router.get("/runs/{run_id}/results.json", **_describe_download("application/json"))
def get_results(run_id: RunId, access: ReadAccess) -> Response:
    return build_download(*load_report_document(access, run_id, "results.json"))


@router.get("/runs/{run_id}/report-signed.pdf", **_describe_download("application/pdf"))
def get_signed_report_pdf(run_id: RunId, access: ReadAccess) -> Response:
    """The copy with the signatures of its sign-offs. There is one only if a certificate is configured."""
    return build_download(*load_report_document(access, run_id, "report-signed.pdf"))


@router.get("/runs/{run_id}/sign-offs")
def list_sign_offs(run_id: RunId, access: ReadAccess) -> list[sign_offs.SignOff]:
    return sign_offs.list_sign_offs(run_id)


@router.post("/runs/{run_id}/sign-offs", status_code=HTTPStatus.CREATED)
def record_sign_off(run_id: RunId, access: ReviewAccess, body: SignOffRequest | None = None) -> sign_offs.SignOff:
    """Sign off the report in the login's name. A second sign-off is the approver's, who must be someone else."""
    body = body or SignOffRequest.model_validate({})
    return sign_offs.record_sign_off(run_id, actor=access.actor, note=body.note, expected_digest=body.report_digest)
