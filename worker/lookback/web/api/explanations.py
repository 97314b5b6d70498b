"""Explanations of live profiles and stored decisions, and adverse-action notices."""

import json
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, StrictBool, StrictFloat, StrictInt, StringConstraints

from lookback.errors import InputError
from lookback.records.parsing.messages import decode_message
from lookback.rendering.explanation import render_explanation_pdf
from lookback.rendering.notice import MEDIA_TYPE_BY_FORMAT, render_notice
from lookback.services.explanations import record_access
from lookback.services.explanations.explainer_cache import ExplainerCache
from lookback.web.api.common import RequestBody, ShortText, SystemName, create_router, describe_content, read_raw_body
from lookback.web.downloads import build_download
from lookback.web.guards import ExplainAccess, ViewRecordAccess

router = create_router("explanations")

_EXPLANATION_SCHEMA = {"application/json": {"$ref": "#/components/schemas/Explanation"}}
_NOTICE_SCHEMA = {"application/json": {"$ref": "#/components/schemas/Notice"}}
_ALTERNATIVES_HELP = "Add DiCE's counterfactuals, which takes tens of milliseconds."
_FeatureValue = StrictBool | StrictInt | StrictFloat | Annotated[str, StringConstraints(max_length=500)] | None


class DecisionRequest(RequestBody):
    id: ShortText | StrictInt = Field(description="The decision's id. It is in the body so that no URL contains it.")


class LookupRequest(DecisionRequest):
    overrides: dict[ShortText, _FeatureValue] = Field({}, description="Features to change before explaining.")
    model: ShortText | None = Field(None, description="Another model than the one that decided.")
    alternatives: bool = Field(False, description=_ALTERNATIVES_HELP)
    format: Literal["json", "pdf"] = "json"


class NoticeRequest(DecisionRequest):
    addressee: list[ShortText] = Field([], max_length=10, description="Lines that replace those of the record.")
    notice_date: date | None = Field(None, description="Default: today.")
    confirm_protected: bool = Field(False, description="Write it although a protected attribute is a reason.")
    format: Literal["json", "pdf", "html", "txt"] = "json"


@router.post(
    "/systems/{name}/explain",
    responses={200: describe_content(_EXPLANATION_SCHEMA)},
    openapi_extra={"requestBody": {"required": True, **describe_content({"application/json": {"type": "object"}})}},
)
async def explain_profile(
    name: SystemName,
    request: Request,
    access: ExplainAccess,
    model: Annotated[str | None, Query(description="Another model than the one that decides.")] = None,
    recourse: bool = True,
    alternatives: Annotated[bool, Query(description=_ALTERNATIVES_HELP)] = False,
) -> Response:
    """Explain the record in the body, as `lookback explain --json` does. The record is not stored."""
    if (profile := decode_message(await read_raw_body(request))) is None:
        raise InputError("The body must be one JSON object: the record, or its features.")
    # JSON can escape a lone surrogate, as in a truncated name, but UTF-8 cannot encode it.
    profile = json.loads(json.dumps(profile, ensure_ascii=False).encode(errors="replace"))
    explainers: ExplainerCache = request.app.state.explainers
    explanation = await run_in_threadpool(
        explainers.explain_profile, name, profile, model=model, recourse=recourse, alternatives=alternatives
    )
    return _build_json_response(explanation)


@router.post(
    "/systems/{name}/decisions/lookup", responses={200: describe_content(_EXPLANATION_SCHEMA | {"application/pdf": {}})}
)
def look_up_decision(name: SystemName, body: LookupRequest, access: ViewRecordAccess) -> Response:
    """Explain a stored decision. Each request is an event."""
    explanation, context = record_access.look_up_decision(
        name,
        str(body.id),
        actor=access.actor,
        overrides=body.overrides,
        model=body.model,
        alternatives=body.alternatives,
    )
    if body.format == "json":
        return _build_json_response(explanation)
    return build_download(render_explanation_pdf(explanation, context.system.report), "explanation.pdf")


@router.post(
    "/systems/{name}/notices",
    responses={200: describe_content(_NOTICE_SCHEMA | {name: {} for name in MEDIA_TYPE_BY_FORMAT.values()})},
)
def issue_notice(name: SystemName, body: NoticeRequest, access: ViewRecordAccess) -> Response:
    """Write the adverse-action notice of a stored decision. Only JSON has its warnings. Each request is an event."""
    notice, bundle = record_access.issue_notice(
        name,
        str(body.id),
        actor=access.actor,
        addressee=body.addressee,
        issued_on=body.notice_date,
        confirm_protected=body.confirm_protected,
    )
    if body.format == "json":
        return _build_json_response(notice)
    return build_download(render_notice(notice, bundle, body.format), f"notice.{body.format}")


def _build_json_response(struct: Any) -> Response:
    return Response(msgspec.json.encode(struct), media_type="application/json")
