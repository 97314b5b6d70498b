"""The system-file tables of a funnel and of a ranking."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from lookback.config.log import Decision, Log, validate_disjoint_lists
from lookback.config.values import (
    CategoryValues,
    ConfigTable,
    OneOrMany,
    SingleLineText,
    normalize_category,
    normalize_field_name,
)

OVERALL_TARGET = "overall"
SELECTED, NOT_SELECTED = "selected", "not selected"  # the values of a derived or an end-to-end decision
MAX_STAGES = 20

FunnelLayout = Literal["field_per_stage", "furthest_stage", "row_per_stage"]


class Stage(ConfigTable):
    name: SingleLineText = Field(min_length=1)
    """The stage's name."""
    field: str | None = None
    """The field with this stage's result or, with `reached`, the one with the furthest stage."""
    favourable: CategoryValues = []
    """The values that mean a pass."""
    unfavourable: CategoryValues = []
    """The values that mean a failure."""
    ignore: CategoryValues = []
    """The values that mean that the candidate reached this stage, and withdrew or is pending."""
    reached: CategoryValues = []
    """The values that name this stage, in the field of the furthest stage or in `log.stage`."""
    automated: bool | None = None
    """Whether Local Law 144's tables cover the stage. Default: the first does, if no stage has this key."""

    @model_validator(mode="after")
    def _validate_disjoint_labels(self) -> Self:
        validate_disjoint_lists({key: getattr(self, key) for key in ("favourable", "unfavourable", "ignore")})
        return self


class Ranking(ConfigTable):
    query: str
    """The field that identifies one ranking."""
    rank: str
    """The field with the rank. A null means not ranked."""
    top: Annotated[OneOrMany[PositiveInt], Field(min_length=1, max_length=MAX_STAGES)] = [10]
    """The top-k cuts to evaluate."""
    first_rank: Literal[0, 1] = 1
    """The logged rank of the best result."""

    @model_validator(mode="after")
    def _validate_distinct_cuts(self) -> Self:
        if len(set(self.top)) < len(self.top):
            raise ValueError(f"top must have distinct values, got {self.top}.")
        return self


class DerivedDecision(Decision):
    """The decision of a system without [decision]: to pass every stage, or to be within the first of `ranking.top`."""

    @classmethod
    def from_field(cls, field: str) -> Self:
        return cls(field=field, favourable=[SELECTED], unfavourable=[NOT_SELECTED])


def get_funnel_layout(stages: Sequence[Stage], log: Log) -> FunnelLayout:
    if log.stage:
        return "row_per_stage"
    return "furthest_stage" if any(stage.reached for stage in stages) else "field_per_stage"


def list_decided_stages(stages: Sequence[Stage], log: Log, decision: Decision | None) -> list[Stage]:
    """Return `stages` without a last one, such as "hired", that candidates only reach."""
    has_final_result = not isinstance(decision, DerivedDecision) or any(stage.favourable for stage in stages[-1:])
    return list(stages[:-1] if get_funnel_layout(stages, log) == "furthest_stage" and not has_final_result else stages)


def validate_stages(stages: Sequence[Stage], log: Log, decision: Decision | None) -> None:
    """Raise `ValueError` unless `stages` describe exactly one of the three layouts."""
    if not stages:
        if log.stage:
            raise ValueError("log.stage requires a [[stages]] table for each stage, in order, with its name.")
        return
    names = [normalize_category(stage.name) for stage in stages]
    for stage, name in zip(stages, names, strict=True):
        if names.count(name) > 1 or name == OVERALL_TARGET or name.startswith("top_"):
            raise ValueError(
                f'stages: each name must be distinct, and neither "{OVERALL_TARGET}" nor "top_...", got {stage.name!r}.'
            )
    if decision and decision.order:
        raise ValueError("decision.order and [[stages]] are mutually exclusive. Declare each step as a stage.")
    layout = get_funnel_layout(stages, log)
    if layout == "row_per_stage":
        _validate_stage_rows(stages, log, decision)
    elif layout == "furthest_stage":
        _validate_furthest_stage(stages, log, decision)
    else:
        _validate_stage_fields(stages)


def _validate_stage_fields(stages: Sequence[Stage]) -> None:
    for index, stage in enumerate(stages):
        if not (stage.field and stage.favourable and stage.unfavourable):
            raise ValueError(
                f"stages[{index}] ({stage.name!r}) requires field, favourable and unfavourable. For one field of the "
                "furthest stage, set field and reached. For one record a stage, set log.stage."
            )
    if len({normalize_field_name(stage.field or "") for stage in stages}) < len(stages):
        raise ValueError(
            "stages: each stage must have its own field. For one field of the furthest stage, set reached."
        )


def _validate_furthest_stage(stages: Sequence[Stage], log: Log, decision: Decision | None) -> None:
    fields = sorted({normalize_field_name(stage.field) for stage in stages if stage.field})
    if len(fields) != 1:
        raise ValueError(f"stages: with reached, field must name the one field of the furthest stage, got {fields}.")
    for index, stage in enumerate(stages):
        if not stage.reached:
            raise ValueError(f"stages[{index}] ({stage.name!r}) requires reached, as the other stages have it.")
    if not list_decided_stages(stages, log, decision):
        raise ValueError("stages: with reached, at least two stages are required, or favourable for the only one.")


def _validate_stage_rows(stages: Sequence[Stage], log: Log, decision: Decision | None) -> None:
    if not log.subject or decision is None or isinstance(decision, DerivedDecision):
        raise ValueError(
            "log.stage requires log.subject, the field that identifies the candidate, and a [decision] table for the "
            "field with each stage's result."
        )
    if log.count:
        raise ValueError("log.stage and log.count are mutually exclusive: a stage's record is of one candidate.")
    application_fields = {normalize_field_name(field) for field in (log.subject, log.requisition) if field}
    if log.id and set(map(normalize_field_name, log.id_fields)) <= application_fields:
        raise ValueError(
            f"log.id must differ between a candidate's stages, got {log.id_fields}. "
            f"Set log.id = {[*log.id_fields, log.stage]}."
        )
    for index, stage in enumerate(stages):
        if stage.field or stage.favourable or stage.unfavourable or stage.ignore:
            raise ValueError(
                f"stages[{index}] ({stage.name!r}): with log.stage, declare field, favourable, unfavourable and ignore "
                "under [decision]."
            )
    validate_disjoint_lists({f"stages[{index}]": stage.reached or [stage.name] for index, stage in enumerate(stages)})
