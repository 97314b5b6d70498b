"""The entries of [protected] whose groups are estimated instead of recorded."""

from typing import Annotated, Final, Literal, Self

from pydantic import PlainValidator, ValidationInfo, model_validator

from lookback.config.log import Protected
from lookback.config.values import CategoryValue, CategoryValues, ConfigTable, LabelByValue, normalize_field_name
from lookback.errors import format_suggestion

RACE_LABELS = {
    "white": "White",
    "black": "Black",
    "api": "Asian or Pacific Islander",
    "aian": "American Indian or Alaska Native",
    "multiple": "Two or more races",
    "hispanic": "Hispanic",
}
SEX_LABELS = {"female": "Female", "male": "Male"}
AREA_KEYS = ("zip", "tract")
DEFAULT_ZIP_YEAR: Final = 2020

_LABELS_BY_METHOD = {"bisg": RACE_LABELS, "first_name": SEX_LABELS}
_FIELD_KEYS = ("surname", "first_name", *AREA_KEYS)
_MAX_SUPPLIED_GROUPS = 20


class EstimatedAttribute(ConfigTable):
    estimate: Literal["bisg", "first_name"] | None = None
    """The method: BISG for race and ethnicity, or the first name for sex."""
    surname: str | None = None
    """The field with the surname. BISG requires it."""
    first_name: str | None = None
    """The field with the first name. It is optional for BISG."""
    zip: str | None = None
    """The field with the ZIP code. BISG requires it or `tract`."""
    tract: str | None = None
    """The field with the census tract."""
    zip_year: Literal[2010, 2020] = DEFAULT_ZIP_YEAR
    """The census of the ZIP areas' populations."""
    probabilities: dict[str, str] = {}
    """The field with each group's supplied probability, instead of `estimate`."""
    reference: CategoryValue | None = None
    """The group with which the others are compared. Default: inferred."""
    not_reference: CategoryValues = []
    """The groups that are never chosen as the reference."""
    labels: LabelByValue = {}
    """The display name of each group."""

    @property
    def method(self) -> Literal["bisg", "first_name", "supplied"]:
        return self.estimate or "supplied"

    @property
    def group_names(self) -> tuple[str, ...]:
        return tuple(_LABELS_BY_METHOD.get(self.method, self.probabilities))

    @property
    def value_labels(self) -> dict[str, str]:
        """`labels`, over the method's default labels."""
        return _LABELS_BY_METHOD.get(self.method, {}) | self.labels

    @property
    def field_by_key(self) -> dict[str, str]:
        """The log fields that the estimate reads."""
        fields = {key: field for key in _FIELD_KEYS if (field := getattr(self, key))}
        return fields | {f"probabilities.{group}": field for group, field in self.probabilities.items()}

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        keys = [key for key in _FIELD_KEYS if getattr(self, key)]
        if self.probabilities and (self.estimate or keys):
            raise ValueError(f"probabilities and {(keys or ['estimate'])[0]} are mutually exclusive. Remove one.")
        if not self.estimate and keys:
            raise ValueError(f'{keys[0]} requires estimate = "bisg" (race) or estimate = "first_name" (sex).')
        if not self.estimate and not 2 <= len(self.probabilities) <= _MAX_SUPPLIED_GROUPS:
            raise ValueError(
                f"probabilities must map 2 to {_MAX_SUPPLIED_GROUPS} groups to fields that sum to 1, such as "
                f'{{ a = "p_a", b = "p_b" }}, got {len(self.probabilities)}.'
            )
        if self.estimate == "first_name" and keys != ["first_name"]:
            raise ValueError('estimate = "first_name" requires first_name, and takes no surname, zip or tract.')
        if self.estimate == "bisg" and not (self.surname and (self.zip or self.tract)):
            raise ValueError('estimate = "bisg" requires surname, and zip or tract. Set each to its field.')
        if self.zip and self.tract:
            raise ValueError("zip and tract are mutually exclusive. Remove one.")
        if "zip_year" in self.model_fields_set and not self.zip:
            raise ValueError("zip_year requires zip.")
        return self

    @model_validator(mode="after")
    def _validate_distinct_fields(self) -> Self:
        key_by_field: dict[str, str] = {}
        for key, field in self.field_by_key.items():
            if (first_key := key_by_field.setdefault(normalize_field_name(field), key)) != key:
                raise ValueError(f"{first_key} and {key} must name different fields, got {field!r} for both.")
        return self

    @model_validator(mode="after")
    def _validate_group_references(self) -> Self:
        for key, groups in (
            ("reference", [self.reference] if self.reference else []),
            ("not_reference", self.not_reference),
            ("labels", list(self.labels)),
        ):
            for group in groups:
                if group not in self.group_names:
                    raise ValueError(
                        f"{key} has {group!r}, which is not one of the groups {', '.join(self.group_names)}."
                        f"{format_suggestion(group, self.group_names)}"
                    )
        if len({self.value_labels.get(group, group) for group in self.group_names}) < len(self.group_names):
            raise ValueError(f"labels must give each group a distinct label, got {self.value_labels}.")
        return self


def _parse_attribute(table: object, info: ValidationInfo) -> Protected | EstimatedAttribute:
    """Choose the class by the table's keys, so that errors are those of one class and not of a union."""
    estimation_keys = EstimatedAttribute.model_fields.keys() - Protected.model_fields.keys()
    if isinstance(table, dict) and estimation_keys & table.keys():
        return EstimatedAttribute.model_validate(table, context=info.context)
    return Protected.model_validate(table, context=info.context)


Attribute = Annotated[
    Protected | EstimatedAttribute,
    PlainValidator(_parse_attribute, json_schema_input_type=Protected | EstimatedAttribute),
]
