"""Findings, and the responses to them."""

from datetime import date
from http import HTTPStatus

from pydantic import Field

from lookback.results.findings import ResponseState
from lookback.services.reviews import findings, responses
from lookback.web.api.common import RequestBody, SystemFilter, create_router
from lookback.web.guards import ReadAccess, ReviewAccess

router = create_router("findings")


class ResponseRequest(RequestBody):
    state: ResponseState
    owner: str
    due: date = Field(description='For the state "accepted", the last day of the acceptance.')
    note: str


@router.get("/findings")
def list_findings(
    access: ReadAccess, system: SystemFilter = None, include_closed: bool = False
) -> list[findings.TrackedFinding]:
    return findings.list_findings(access.system_names, include_closed=include_closed)


@router.get("/findings/{finding_id}")
def get_finding(finding_id: str, access: ReadAccess) -> findings.FindingDetail:
    """The finding, with its evidence, history and responses."""
    return findings.get_finding(finding_id)


@router.post("/findings/{finding_id}/responses", status_code=HTTPStatus.CREATED)
def record_response(finding_id: str, body: ResponseRequest, access: ReviewAccess) -> findings.Response:
    """Append a response in the login's name. It never changes a verdict."""
    return responses.record_response(finding_id, actor=access.actor, **body.model_dump())
