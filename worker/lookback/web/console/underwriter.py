"""The explanation of a stored decision or a typed profile. Ids and values are posted, so that no URL holds them."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response

from lookback.compliance.notice_template import render_notice_body
from lookback.errors import InputError, ProtectedReasonError
from lookback.formatting import format_list
from lookback.rendering.notice import render_notice
from lookback.results.explanation import Explanation
from lookback.services.explanations import record_access
from lookback.services.explanations.profile_fields import list_profile_fields
from lookback.services.systems.titles import list_system_titles
from lookback.web.console.pages import build_redirect, render_page
from lookback.web.console.views import underwriter as views
from lookback.web.downloads import build_download
from lookback.web.errors import describe_error
from lookback.web.guards import ViewRecordAccess

router = APIRouter(include_in_schema=False)


async def read_form(request: Request) -> dict[str, str]:
    """Return the text fields of a form whose field names depend on the system."""
    return {key: value for key, value in (await request.form()).items() if isinstance(value, str)}


FormFields = Annotated[dict[str, str], Depends(read_form)]
TextField = Annotated[str, Form()]


@router.get("/underwriter")
def choose_system(request: Request, access: ViewRecordAccess) -> Response:
    titles = list_system_titles(access.system_names, requires_model=True)
    if len(titles) == 1:
        return build_redirect(f"/systems/{next(iter(titles))}/underwriter")
    return render_page(request, "underwriter_systems.html", system_titles=titles)


@router.get("/systems/{name}/underwriter")
def show_empty_form(request: Request, access: ViewRecordAccess, name: str) -> Response:
    return _render_profile(request, name, {})


@router.post("/systems/{name}/underwriter/profile")
def explain_profile(request: Request, access: ViewRecordAccess, name: str, form: FormFields) -> Response:
    profile = views.extract_profile(form)
    try:
        explanation = request.app.state.explainers.explain_profile(name, profile, alternatives=True)
    except InputError as error:
        return _render_profile(request, name, profile, error=error)
    return _render_profile(request, name, profile, explanation)


@router.post("/systems/{name}/underwriter/decision")
def explain_decision(request: Request, access: ViewRecordAccess, name: str, form: FormFields) -> Response:
    record_id, overrides, error = form.get("record_id", "").strip(), views.extract_overrides(form), None
    try:
        explanation, context = record_access.look_up_decision(
            name, record_id, actor=access.actor, overrides=overrides, alternatives=True
        )
    except InputError as lookup_error:
        if not overrides:
            return _render_profile(request, name, {}, error=lookup_error, record_id=record_id)
        error = lookup_error  # the form is shown again, which requires the logged values
        explanation, context = record_access.look_up_decision(name, record_id, actor=access.actor)
    fields = list_profile_fields(context, explanation.model, record_id)
    return _render_workspace(
        request,
        name,
        error,
        record_id=record_id,
        is_decision=True,
        fields=views.build_field_views(fields, overrides, explanation),
        omitted_field_count=max(len(fields) - views.MAX_FIELDS, 0),
        result=None if error else views.build_result_view(explanation),
        is_adverse=explanation.logged is not None and explanation.logged.favourable is False,
    )


@router.post("/systems/{name}/underwriter/notice")
def issue_notice(
    request: Request,
    access: ViewRecordAccess,
    name: str,
    record_id: TextField = "",
    addressee: TextField = "",
    file_format: TextField = "",
    confirm_protected: Annotated[bool, Form()] = False,
) -> Response:
    """Answer with a preview, or with the PDF if `file_format` is "pdf"."""
    lines = [line.strip() for line in addressee.splitlines() if line.strip()]
    variables = {
        "name": name,
        "system_title": list_system_titles([name])[name],
        "record_id": record_id,
        "addressee": addressee,
        "confirm_protected": confirm_protected,
    }
    try:
        notice, bundle = record_access.issue_notice(
            name, record_id, actor=access.actor, addressee=lines, confirm_protected=confirm_protected
        )
    except InputError as error:
        described = describe_error(request, error)
        attributes = format_list(error.attributes) if isinstance(error, ProtectedReasonError) else ""
        variables |= {"notice": None, "protected_attributes": attributes}
        variables["error"] = views.rewrite_error(described.detail, record_id)
        return render_page(request, "notice.html", described.status, **variables)
    if file_format == "pdf":
        return build_download(render_notice(notice, bundle, "pdf"), "notice.pdf")
    variables |= {"error": None, "protected_attributes": format_list(notice.protected_attributes)}
    text = render_notice_body(bundle, notice.content).text
    return render_page(request, "notice.html", HTTPStatus.OK, notice=notice, text=text, **variables)


def _render_profile(
    request: Request,
    name: str,
    profile: dict[str, str],
    explanation: Explanation | None = None,
    *,
    error: InputError | None = None,
    record_id: str | None = None,
) -> Response:
    """Render the form of a typed profile. `record_id` is that of a failed look-up."""
    fields, unavailable_reason = [], None
    try:
        fields = list_profile_fields(request.app.state.explainers.get_context(name))
    except InputError as model_error:
        unavailable_reason = str(model_error)
    if len(fields) > views.MAX_FIELDS:
        fields, unavailable_reason = [], f"The model has {len(fields):,} inputs. Send such a profile to the API."
    return _render_workspace(
        request,
        name,
        error,
        record_id=record_id,
        is_decision=False,
        fields=views.build_field_views(fields, profile, explanation),
        unavailable_reason=unavailable_reason,
        result=explanation and views.build_result_view(explanation),
    )


def _render_workspace(
    request: Request, name: str, error: InputError | None, *, record_id: str | None, **variables: object
) -> Response:
    described = error and describe_error(request, error)
    return render_page(
        request,
        "underwriter.html",
        described.status if described else HTTPStatus.OK,
        name=name,
        system_title=list_system_titles([name])[name],
        record_id=record_id,
        error=described and views.rewrite_error(described.detail, record_id),
        **variables,
    )
