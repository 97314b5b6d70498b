"""The views of a profile's form, and of its explanation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lookback.rendering.chart_geometry import HALF_WIDTH
from lookback.rendering.charts import Chart
from lookback.rendering.pages.explanation import ExplanationView, build_explanation_view
from lookback.results.explanation import Explanation
from lookback.services.explanations.profile_fields import ProfileField

MAX_FIELDS = 200  # a request has at most 1,000 form fields
VALUE_PREFIX, LOGGED_VALUE_PREFIX = "value.", "logged."
_MAX_OPTIONS = 200
_OMITTED_ID_PATTERN = re.compile(r"([Dd]ecision) \[omitted]")


@dataclass(frozen=True)
class FieldView:
    name: str
    label: str
    value: str
    options: dict[str, str] | None  # label by value; None for a text input
    logged_value: str
    logged_label: str

    @property
    def is_changed(self) -> bool:
        return self.value != self.logged_value


@dataclass(frozen=True)
class ResultView:
    status: str  # for the style of the banner
    headline: str
    explanation: ExplanationView
    narrow_waterfall: Chart


def extract_profile(form: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(VALUE_PREFIX): value for key, value in form.items() if key.startswith(VALUE_PREFIX)}


def extract_overrides(form: Mapping[str, str]) -> dict[str, str]:
    """Return only the changed values, so that linked features follow them."""
    profile = extract_profile(form)
    return {name: value for name, value in profile.items() if value != form.get(LOGGED_VALUE_PREFIX + name)}


def build_field_views(
    fields: Sequence[ProfileField], values: Mapping[str, str], explanation: Explanation | None
) -> list[FieldView]:
    """Return at most `MAX_FIELDS`: those in `values`, and those that contribute most, in the system file's order."""
    weights = {item.feature: abs(item.shap) for item in explanation.contributions} if explanation else {}
    ranked = sorted(fields, key=lambda field: (field.name not in values, -weights.get(field.name, 0)))
    names = {field.name for field in ranked[:MAX_FIELDS]}
    return [_build_field_view(f, values.get(f.name, f.logged_value)) for f in fields if f.name in names]


def _build_field_view(field: ProfileField, value: str) -> FieldView:
    labels = {"": "(null)"} | {item: item for item in (field.logged_value, value) if item} | (field.categories or {})
    has_options = field.categories is not None and len(labels) <= _MAX_OPTIONS
    return FieldView(
        name=field.name,
        label=field.label,
        value=value,
        options=dict(sorted(labels.items())) if has_options else None,
        logged_value=field.logged_value,
        logged_label=labels[field.logged_value],
    )


def rewrite_error(message: str, record_id: str | None) -> str:
    """Replace the placeholders that `redact_errors` leaves. The page shows the user's own input anyway."""
    message = _OMITTED_ID_PATTERN.sub(lambda match: f"{match[1]} “{record_id}”", message) if record_id else message
    return message.replace("[omitted]", "this value")


def build_result_view(explanation: Explanation) -> ResultView:
    status, headline = {
        True: ("pass", "The score is favourable"),
        False: ("fail", "The score is unfavourable"),
        None: ("not_assessed", "The score has no cut-off"),
    }[explanation.favourable]
    narrow_view = build_explanation_view(explanation, width=HALF_WIDTH)
    return ResultView(status, headline, build_explanation_view(explanation), narrow_view.waterfall)
