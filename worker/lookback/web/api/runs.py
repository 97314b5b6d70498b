"""Starting, retrying, listing and following runs."""

import asyncio
import time
from datetime import date, datetime
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from lookback.services.audits import run_requests
from lookback.services.audits.run_progress import RunProgress
from lookback.web.api.common import (
    API_PREFIX,
    Limit,
    RequestBody,
    RunId,
    ShortText,
    SystemFilter,
    SystemName,
    create_router,
)
from lookback.web.guards import OperateAccess, ReadAccess

router = create_router("runs")

_MAX_WAIT_SECONDS = 30
_POLL_SECONDS = 0.5


class RunRequest(RequestBody):
    # There is no `where`: the count of a run that is filtered by an id and a value would disclose that record.
    period: ShortText = Field(examples=["2026-11"])
    send: bool = Field(False, description="Email the report to the schedule's recipients.")
    as_of: date | None = Field(None, description="The day by which outcomes count as mature.")


class Run(BaseModel):
    id: int
    system: str
    period: str
    where: str | None
    revision: int
    scheduled: bool
    state: Literal["waiting", "running", "done", "failed", "skipped"]
    findings: int | None
    finished_at: datetime | None
    error: str | None
    progress: RunProgress | None = Field(description="Null unless it is running.")

    @classmethod
    def from_summary(cls, summary: dict[str, Any]) -> "Run":
        return cls.model_validate(summary | {"id": summary["run"]})


@router.post("/systems/{name}/runs", status_code=HTTPStatus.ACCEPTED)
def request_run(name: SystemName, body: RunRequest, access: OperateAccess, response: Response) -> Run:
    """Queue an audit of a period. A period that already has a report gets a new revision."""
    run_id = run_requests.request_run(name, body.period, send=body.send, as_of=body.as_of)
    response.headers["Location"] = f"{API_PREFIX}/runs/{run_id}"
    return Run.from_summary(run_requests.get_run(run_id))


@router.get("/runs")
def list_runs(access: ReadAccess, system: SystemFilter = None, limit: Limit = 50) -> list[Run]:
    """The latest runs, newest first."""
    return list(map(Run.from_summary, run_requests.list_runs(limit=limit, system_names=access.system_names)))


@router.get("/runs/{run_id}")
async def get_run(
    run_id: RunId,
    access: ReadAccess,
    wait: Annotated[int, Query(ge=0, le=_MAX_WAIT_SECONDS, description="Seconds to wait for it to finish.")] = 0,
) -> Run:
    deadline = time.monotonic() + wait
    while True:
        run = Run.from_summary(await run_in_threadpool(run_requests.get_run, run_id))
        if run.finished_at or time.monotonic() >= deadline:
            return run
        await asyncio.sleep(_POLL_SECONDS)


@router.post("/runs/{run_id}/retry", status_code=HTTPStatus.ACCEPTED)
def retry_run(run_id: RunId, access: OperateAccess) -> Run:
    """Queue a failed run again, with the current system file and records."""
    run_requests.retry_run(run_id)
    return Run.from_summary(run_requests.get_run(run_id))
