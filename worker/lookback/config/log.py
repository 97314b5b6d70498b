"""The system-file tables that describe the fields of a log record."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from lookback.config.expressions import DerivedExpression
from lookback.config.validation import Scaling
from lookback.config.values import (
    CategoryValue,
    CategoryValues,
    ConfigTable,
    Duration,
    FavourableCutoff,
    LabelByValue,
    OneOrMany,
    normalize_category,
    normalize_field_name,
)

NUMERIC_TIME_FORMATS = ("epoch", "epoch_ms", "excel")

_AGE_NAME_PATTERN = re.compile(r"(?<![a-z])(age|alter|dob)(?![a-z])|birth|born")
_AGE_BIN_RANGE = (1, 120)

ScoreKind = Literal["probability", "rank", "points"]


class Log(ConfigTable):
    id: str | list[str] | None = None
    """The field, or fields, that identify a decision. The queue requires it. Default: each row is a decision."""
    time: str | None = None
    """The field with the decision's time. The queue requires it."""
    aliases: dict[str, OneOrMany[str]] = {}
    """The other names of each field that was renamed."""
    time_format: str | None = None
    """A `strptime` format, `"epoch"`, `"epoch_ms"`, or `"excel"` for serial days. Default: year first."""
    subject: str | None = None
    """The field that identifies the person, for erasure and to count repeat subjects once."""
    stage: str | None = None
    """The field with the stage, in a funnel that has one record for each candidate and stage."""
    requisition: str | None = None
    """The field within whose values people compete, such as a job opening."""
    revision: str | None = None
    """The field that orders the records of one id. The highest revision is used."""
    model_version: str | None = None
    """The field with the name, under `[models]`, of the model that decided."""
    count: str | Literal[False] | None = None
    """The field with the number of decisions that a record stands for. `false` declares that there is none."""
    weight: str | Literal[False] | None = None
    """The field with a record's sampling weight. `false` declares that there is none."""
    reasons: OneOrMany[str] = []
    """The fields with the reasons that were stated to the person."""
    reason_codes: dict[str, str] = {}
    """The feature that each logged reason code stands for."""
    override_reason: str | None = None
    """The field with the reason why a decision departs from its score."""
    override_by: str | None = None
    """The field with the person or team that made an override."""
    columns: list[str] | None = Field(None, min_length=1)
    """The column names of a file with no header."""
    encoding: str = "utf-8"
    """The encoding of text, SAS and old Stata files. It is never detected, and the queue is always UTF-8."""
    sheet: OneOrMany[str] = []
    """The sheets of a workbook to read. Default: the one with the system's fields."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator of ambiguous numbers such as `1,234`. Default: inferred."""
    missing: CategoryValues = []
    """Missing-value codes, in every field but the id, the times and the model version."""

    @property
    def id_fields(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) else self.id or []

    @field_validator("id")
    @classmethod
    def _validate_id_fields(cls, fields: str | list[str] | None) -> str | list[str] | None:
        if isinstance(fields, list) and not 0 < len(fields) == len(set(map(normalize_field_name, fields))):
            raise ValueError(f"expected a field or a non-empty list of distinct fields, got {fields}.")
        return fields

    @model_validator(mode="after")
    def _validate_multiplicity(self) -> Self:
        if self.count and self.weight:
            raise ValueError(
                "count and weight are mutually exclusive. Use count if a record stands for that many logged decisions, "
                "and weight if the records are a sample."
            )
        return self

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(f'{encoding!r} is not a known text encoding, such as "cp1252" or "utf-16".') from None
        return encoding

    @field_validator("time_format")
    @classmethod
    def _validate_time_format(cls, time_format: str | None) -> str | None:
        if time_format is None or time_format in NUMERIC_TIME_FORMATS:
            return time_format
        if _find_resolution(time_format) is None:
            raise ValueError(
                f"{time_format!r} cannot represent a full date or a month. Use a strptime format such as "
                '"%d/%m/%Y %H:%M" (%I requires %p), or "epoch", "epoch_ms" or "excel".'
            )
        return time_format

    @property
    def has_month_resolution(self) -> bool:
        """Whether times have no day. Each is then the start of its month."""
        return self.time_format is not None and _find_resolution(self.time_format) == "month"

    @property
    def has_year_day_month_format(self) -> bool:
        """Whether `time_format` would misread an ISO 8601 date."""
        return (self.time_format or "").startswith("%Y-%d")


def _find_resolution(time_format: str) -> str | None:
    """Return the smallest unit that the strptime format preserves, or None if it loses the month or is invalid."""
    sample_time = datetime(2026, 11, 30, 15, tzinfo=UTC)
    try:
        parsed_time = datetime.strptime(sample_time.strftime(time_format), time_format).replace(tzinfo=UTC)
    except (ValueError, re.error):
        return None
    day = sample_time.replace(hour=0)
    return {sample_time: "hour", day: "day", day.replace(day=1): "month"}.get(parsed_time)


def _format_numbers(numbers: Iterable[float]) -> str:
    return f"[{', '.join(f'{number:.15g}' for number in numbers)}]"


def validate_disjoint_lists(values_by_key: dict[str, list[str]]) -> None:
    key_by_value: dict[str, str] = {}
    for key, values in values_by_key.items():
        for value in values:
            first_key = key_by_value.setdefault(normalize_category(value), key)
            if first_key != key:
                raise ValueError(f"{value!r} is listed in both {first_key} and {key}. Remove it from one of them.")


def _flatten_values(items: Iterable[object]) -> list[object]:
    return [value for item in items for value in (item if isinstance(item, list) else [item])]


class _BinaryLabelTable(ConfigTable):
    field: str
    """The field in the log."""
    favourable: CategoryValues = Field(min_length=1)
    """The values that are favourable to the person."""
    unfavourable: CategoryValues = []
    """The values that are unfavourable to the person. Default: the single remaining value."""

    @property
    def declared_values(self) -> list[str]:
        """Every logged value that the table names."""
        return [value for key, values in self if key != "order" and isinstance(values, list | dict) for value in values]

    @model_validator(mode="after")
    def _validate_disjoint_labels(self) -> Self:
        validate_disjoint_lists({key: values for key, values in self if isinstance(values, list) and key != "order"})
        return self


class Decision(_BinaryLabelTable):
    model_config = ConfigDict(
        json_schema_extra={"required": ["field"], "anyOf": [{"required": ["favourable"]}, {"required": ["order"]}]}
    )

    ignore: CategoryValues = []
    """The values that mean no decision, such as a withdrawal."""
    order: list[CategoryValues] = []
    """The classes from worst to best, each a value or a list of equal ones. It makes `favourable` optional."""
    labels: LabelByValue = {}
    """The display name of each logged value."""

    @model_validator(mode="before")
    @classmethod
    def _derive_labels_from_order(cls, data: Any) -> Any:
        """Default `favourable` to the best rank of `order`, and each of the two labels to the other's complement."""
        if not (isinstance(data, dict) and isinstance(order := data.get("order"), list) and order):
            return data
        if len(order) < 2:
            raise ValueError(f"order must have at least two ranks, from worst to best, got {order}.")

        def list_values_except(key: str) -> list[object]:
            excluded = set(map(normalize_category, _flatten_values([data[key]])))
            return [value for value in _flatten_values(order) if normalize_category(value) not in excluded]

        data = dict(data)
        if "favourable" not in data:
            data["favourable"] = list_values_except("unfavourable") if "unfavourable" in data else order[-1]
        return {"unfavourable": list_values_except("favourable"), **data}

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if not self.order:
            return self
        if not all(self.order):
            raise ValueError(f"each rank of order must have a value, got {self.order}.")
        validate_disjoint_lists({f"order[{index}]": rank for index, rank in enumerate(self.order)})
        rank_by_key = {normalize_category(value): index for index, rank in enumerate(self.order) for value in rank}
        labelled_values = [*self.favourable, *self.unfavourable]
        for value in labelled_values:
            if normalize_category(value) not in rank_by_key:
                raise ValueError(f"{value!r} is not in order. Add it there, or list it under ignore.")
        if unlabelled_keys := sorted(rank_by_key.keys() - map(normalize_category, labelled_values)):
            raise ValueError(f"{unlabelled_keys[0]!r} is in order, but in neither favourable nor unfavourable.")
        for favourable, unfavourable in product(self.favourable, self.unfavourable):
            if rank_by_key[normalize_category(favourable)] <= rank_by_key[normalize_category(unfavourable)]:
                raise ValueError(
                    f"order must run from worst to best, but the favourable {favourable!r} does not come after the "
                    f"unfavourable {unfavourable!r}."
                )
        return self


class Outcome(_BinaryLabelTable):
    pending: CategoryValues = []
    """The values that mean that the outcome is not known yet."""
    time: str | None = None
    """The field with the outcome's time. Among the outcomes of one id, the latest is used."""
    delay: Duration = timedelta(0)
    """The time from a decision until its outcome is mature."""


class CodedField(ConfigTable):
    """A field that may hold special codes, such as -9 for no record."""

    missing: CategoryValues = []
    """Special codes, such as `[-9, 999]`. They apply wherever the field is used."""
    not_missing: OneOrMany[float] = []
    """Real values that look like special codes."""


class Score(CodedField):
    field: str
    """The field with the score."""
    kind: ScoreKind | None = None
    """The score's scale. Default: a probability, if the scores are from 0 to 1."""
    favourable: FavourableCutoff | None = None
    """The cut-off, such as `"> 0.5"`, `"<= 4"` or `"> median"`. Without `[decision]`, it defines the decision."""
    borderline: tuple[float, float] | None = None
    """The score range of borderline cases, for a score in points."""
    check_direction: bool = True
    """`false` accepts a score whose direction contradicts the decisions or outcomes."""
    scaling: Scaling | None = None
    """The odds that a score of `kind = "points"` implies."""

    @model_validator(mode="after")
    def _validate_scaling_kind(self) -> Self:
        if self.scaling and self.kind != "points":
            raise ValueError('scaling requires kind = "points".')
        return self

    @model_validator(mode="after")
    def _validate_borderline_order(self) -> Self:
        if self.borderline and self.borderline[0] > self.borderline[1]:
            raise ValueError(f"borderline must be [minimum, maximum], got {_format_numbers(self.borderline)}.")
        return self

    @model_validator(mode="after")
    def _validate_probability_cutoff(self) -> Self:
        if self.kind == "probability" and self.favourable and not 0 <= (self.favourable.value or 0) <= 1:
            raise ValueError(
                f'kind = "probability" requires scores from 0 to 1, got favourable = "{self.favourable}". '
                'For another scale, set kind = "points".'
            )
        return self


class Amount(CodedField):
    field: str
    """The field with the amount."""
    favourable: Literal["lower", "higher"]
    """The direction that is favourable to the person."""
    actual: str | None = None
    """The field with the observed value, if the amount is a prediction."""


class Feature(CodedField):
    type: Literal["number", "integer", "category"]
    """The feature's type. It is never inferred, so a postcode can be a category."""
    field: str | None = None
    """The field in the log. Default: the feature's name."""
    label: str | None = None
    """The display name. Default: the feature's name."""
    labels: LabelByValue = {}
    """The display name of each logged value."""
    error: float | None = Field(None, gt=0, lt=1)
    """The plausible recording error, as a fraction of the value. It enables stress tests."""
    recourse: Literal["up", "down", "any"] | list[CategoryValue] | None = None
    """How a counterfactual may change the feature: a direction, or the target categories. Default: not at all."""
    range: tuple[float, float] | None = None
    """The bounds of the values that stress tests and counterfactuals generate."""
    one_hot: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """The name of the one-hot set of this 0/1 feature, or `false` for none. Default: inferred."""
    derived: DerivedExpression | None = None
    """An expression over other features, such as `"loan / income"`, or `false` for none. Default: inferred."""
    drift: bool = True
    """`false` for a feature that is meant to shift: its drift is reported and not evaluated."""

    @property
    def is_numeric(self) -> bool:
        return self.type != "category"

    @model_validator(mode="after")
    def _validate_options_for_type(self) -> Self:
        if not self.is_numeric and (self.error or self.range or self.recourse in ("up", "down")):
            raise ValueError(
                'type = "category" does not support error, range, or recourse = "up" or "down". '
                'Set recourse to "any" or a list of categories.'
            )
        if self.derived and (self.one_hot or self.recourse or not self.is_numeric):
            raise ValueError(
                'derived does not support type = "category", one_hot or recourse. '
                "Set recourse on the features in the expression."
            )
        if self.is_numeric and isinstance(self.recourse, list):
            raise ValueError(f'recourse must be "up", "down" or "any" for type = "{self.type}", got {self.recourse}.')
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(
                f"range must be [minimum, maximum] with minimum < maximum, got {_format_numbers(self.range)}."
            )
        return self


class Protected(ConfigTable):
    field: str | None = None
    """The field in the log. Default: the attribute's name."""
    bins: list[float] = []
    """The inner edges of numeric groups: `[25, 62]` gives `<25`, `25-<62` and `>=62`."""
    groups: dict[str, CategoryValues] = {}
    """The logged values that each group merges."""
    unknown: CategoryValues = []
    """The logged values that mean that the attribute is unknown."""
    not_missing: OneOrMany[float] = []
    """Real values that look like special codes."""
    reference: CategoryValue | None = None
    """The group with which the others are compared. Default: inferred."""
    not_reference: CategoryValues = []
    """The groups that are never chosen as the reference."""
    labels: LabelByValue = {}
    """The display name of each group."""
    unit: Literal["years", "months", "days"] = "years"
    """The unit of logged ages. `bins` are always in years."""
    date_format: str | None = None
    """The `strptime` format of birth dates. Default: year first, or `log.time_format`."""

    @property
    def declared_values(self) -> list[str]:
        """Every logged value that the table may name."""
        members = [value for values in self.groups.values() for value in values]
        return [*members, *self.unknown, *filter(None, [self.reference]), *self.not_reference, *self.labels]

    def is_age(self, name: str) -> bool:
        """Return whether `bins` are ages in years, given the attribute's `name`."""
        if not self.bins:
            return False
        names = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", f"{name} {self.field or ''}").lower()
        has_year_bins = _AGE_BIN_RANGE[0] <= self.bins[-1] <= _AGE_BIN_RANGE[1]
        return self.unit != "years" or bool(self.date_format or (has_year_bins and _AGE_NAME_PATTERN.search(names)))

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, date_format: str | None) -> str | None:
        if date_format is not None and _find_resolution(date_format) is None:
            raise ValueError(f'{date_format!r} cannot represent a date. Use a strptime format such as "%d/%m/%Y".')
        return date_format

    @property
    def bin_labels(self) -> list[str]:
        edges = [f"{edge:.15g}" for edge in self.bins]
        inner_labels = [f"{low}-<{high}" for low, high in pairwise(edges)]
        return [f"<{edges[0]}", *inner_labels, f">={edges[-1]}"] if edges else []

    @model_validator(mode="after")
    def _validate_grouping(self) -> Self:
        if self.bins and self.groups:
            raise ValueError("bins and groups are mutually exclusive. Remove one of them.")
        if not self.bins and (self.unit != "years" or self.date_format):
            raise ValueError("unit and date_format require bins, in years, such as [25, 62].")
        if self.bins != sorted(set(self.bins)):
            raise ValueError(f"bins must be strictly increasing, got {_format_numbers(self.bins)}.")
        validate_disjoint_lists({**self.groups, "unknown": [*self.groups.get("unknown", ()), *self.unknown]})
        return self
