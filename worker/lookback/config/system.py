"""The top-level table of the system file, with validation across tables."""

from collections import defaultdict
from functools import cached_property
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from lookback.config.alternatives import Alternatives
from lookback.config.directions import Direction, validate_directions
from lookback.config.estimated import Attribute, EstimatedAttribute
from lookback.config.links import validate_links
from lookback.config.log import Amount, Decision, Feature, Log, Outcome, Protected, Score
from lookback.config.models import ModelSpec, Shift
from lookback.config.notice import NoticeSpec, validate_reason_keys
from lookback.config.report import Report
from lookback.config.service import Retention, Schedule
from lookback.config.stages import MAX_STAGES, DerivedDecision, Ranking, Stage, list_decided_stages, validate_stages
from lookback.config.validation import Validation
from lookback.config.values import ConfigTable, OneOrMany, SingleLineText, normalize_category, normalize_field_name
from lookback.errors import format_suggestion
from lookback.formatting import humanize_identifier

MAX_FEATURES, MAX_PROTECTED_ATTRIBUTES = 5_000, 20
# The validation context of a registered version. It must stay readable, even if it breaks a rule for new files.
STORED_CONTEXT = "stored"
_FULL_SAMPLE_FEATURE_COUNT = 200


class Fairness(ConfigTable):
    explained_by: OneOrMany[str] = []
    """The legitimate factors that adjusted gaps control for: features or other fields."""
    segments: OneOrMany[str] | None = None
    """The fields whose large values are each evaluated separately. Default: the categories in `explained_by`."""
    directions: dict[str, Direction] = {}
    """Which values of each factor are better, for matched pairs. A list has categories from worst to best."""
    sex_attribute: str | None = None
    """The protected attribute for sex in Local Law 144's tables. Default: found by name."""
    race_attribute: str | None = None
    """The protected attribute for race in Local Law 144's tables. Default: found by name."""


class Samples(ConfigTable):
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of every sample."""
    explanation: PositiveInt = 20_000
    """The records that get SHAP values."""
    proxies: PositiveInt = 20_000
    """The records from which protected attributes are predicted, to find proxies."""
    adjusted: PositiveInt = 50_000
    """The records for each attribute's adjusted gap, at any number of features."""
    joint_drift: PositiveInt = 20_000
    """The records of the joint drift test."""
    stress: PositiveInt = 5_000
    """The records of the stress tests."""
    recourse: PositiveInt = 1_000
    """The unfavourable decisions that get a search for a counterfactual."""
    alternatives: PositiveInt = 40_000
    """The records of the search for a less discriminatory alternative."""

    def scale_defaults(self, factor: float) -> Self:
        """Return a copy in which each size that reads every feature, and is not set, is multiplied by `factor`."""
        keys = {"explanation", "proxies", "joint_drift", "stress", "recourse", "alternatives"} - self.model_fields_set
        samples = self.model_copy(update={key: round(getattr(self, key) * factor) for key in keys})
        samples.model_fields_set.difference_update(keys)
        return samples


class System(ConfigTable):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$")
    """The system's id, which also names its queue: up to 63 letters, digits, `-` and `_`."""
    title: SingleLineText | None = None
    """The display name in reports and emails. Default: `name`."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The IANA time zone of period bounds, and of timestamps without an offset."""
    reference: str | None = None
    """The file of baseline records, such as the training data. Default: the previous period."""
    frameworks: OneOrMany[str] = ["nist-ai-rmf"]
    """The catalogues of controls to assess: built-in names, or paths that end in `.toml`."""
    schedule: Schedule | None = None
    """When the service audits the system, and who gets the report."""
    retention: Retention = Field(default_factory=Retention)
    """How long the service retains records, measured from each record's timestamp."""
    log: Log = Field(default_factory=Log)
    """The fields that identify and describe a record, and how to read a file."""
    stages: list[Stage] = Field([], max_length=MAX_STAGES)
    """The stages of a funnel, in order: up to 20."""
    ranking: Ranking | None = None
    """The rank of each record within a query."""
    decision: Decision | None = Field(None, validate_default=True)  # a `DerivedDecision`, if only those two define it
    """The decision's field and values."""
    score: Score | None = None
    """The model's logged score."""
    amount: Amount | None = None
    """A price, limit or rate."""
    outcome: Outcome | None = None
    """The ground truth: in the record, or sent later under the same id."""
    features: dict[str, Feature] = {}
    """The model's inputs, in column order if it has a single input tensor: up to 5,000."""
    attributes: dict[str, Attribute] = Field({}, alias="protected")
    """The protected attributes, each either recorded or estimated: up to 20."""
    fairness: Fairness = Field(default_factory=Fairness)
    """The factors and segments within which groups are compared."""
    validation: Validation | None = None
    """The tables of a model validation."""
    alternatives: Alternatives = Field(default_factory=Alternatives)
    """What a less discriminatory alternative may cost."""
    models: dict[str, ModelSpec] = {}
    """The model versions, each a file or a prediction endpoint."""
    scenarios: dict[str, dict[str, Shift]] = {}
    """Simulated drift of numeric features, by scenario and feature."""
    policy: dict[str, float] = {}
    """The limit of any metric, by its id, such as `impact_ratio = 0.85`."""
    samples: Samples = Field(default_factory=Samples, validate_default=True)
    """Sample sizes of the expensive checks. Above 200 features, the defaults shrink in proportion."""
    report: Report = Field(default_factory=Report)
    """The report's layout and attestations."""
    notice: NoticeSpec | None = None
    """The content of adverse-action notices."""

    @property
    def files(self) -> list[str]:
        """The distinct paths of the files that the system file references."""
        names = [
            self.reference,
            self.report.logo,
            self.notice.template if self.notice else None,
            *(model.file for model in self.models.values()),
            *(name for name in self.frameworks if name.endswith(".toml")),
        ]
        return list(dict.fromkeys(name for name in names if name))

    @cached_property
    def protected(self) -> dict[str, Protected]:
        """The protected attributes that the log records."""
        return {name: spec for name, spec in self.attributes.items() if isinstance(spec, Protected)}

    @cached_property
    def estimated(self) -> dict[str, EstimatedAttribute]:
        """The protected attributes of which each record has only probabilities."""
        return {name: spec for name, spec in self.attributes.items() if isinstance(spec, EstimatedAttribute)}

    @cached_property
    def value_labels_by_feature(self) -> dict[str, dict[str, str]]:
        return {name: feature.labels for name, feature in self.features.items() if feature.labels}

    @property
    def logged_decision(self) -> Decision | None:
        """The [decision] table of the system file."""
        return None if isinstance(self.decision, DerivedDecision) else self.decision

    @property
    def is_decided_by_rank(self) -> bool:
        return isinstance(self.decision, DerivedDecision) and not self.stages

    @property
    def has_derived_decisions(self) -> bool:
        """Whether the main decision follows from the stages or the rank, and not from one field's value."""
        return bool(self.stages) or self.is_decided_by_rank

    @property
    def decided_stages(self) -> list[Stage]:
        return list_decided_stages(self.stages, self.log, self.decision)

    def get_feature_field(self, feature: str) -> str:
        return self.features[feature].field or feature

    def get_field_codes(self, field: str) -> list[str]:
        """Return the distinct special codes of the log's `field`, under whichever key they are declared."""
        codes = [*self.log.missing, *self._codes_by_field.get(normalize_field_name(field), ())]
        return list({normalize_category(code): code for code in codes}.values())

    @cached_property
    def _codes_by_field(self) -> dict[str, list[str]]:
        codes_by_field: dict[str, list[str]] = defaultdict(list)
        for field, codes in (
            *((table.field, table.missing) for table in (self.score, self.amount) if table),
            *((spec.field or name, spec.missing) for name, spec in self.features.items()),
            *((spec.field or name, spec.unknown) for name, spec in self.protected.items() if spec.bins),
        ):
            codes_by_field[normalize_field_name(field)] += codes
        return codes_by_field

    def get_feature_label(self, feature: str) -> str:
        return (feature in self.features and self.features[feature].label) or feature

    def get_field_label(self, name: str) -> str:
        """Return the label of a declared feature, or the humanized name of another field."""
        return self.get_feature_label(name) if name in self.features else humanize_identifier(name)

    def get_source_features(self, attribute: str) -> list[str]:
        """Return the features that share a name or log field with the protected `attribute`, and their sets."""
        fields = {normalize_field_name(attribute), normalize_field_name(self.protected[attribute].field or attribute)}
        names = [
            name
            for name, feature in self.features.items()
            if fields & set(map(normalize_field_name, (name, feature.field or name, feature.one_hot or name)))
        ]
        set_names = {self.features[name].one_hot for name in names} - {None, False}
        return [name for name, feature in self.features.items() if name in names or feature.one_hot in set_names]

    @field_validator("features", "attributes", mode="before")
    @classmethod
    def _validate_width(cls, table: object, info: ValidationInfo) -> object:
        limit = MAX_FEATURES if info.field_name == "features" else MAX_PROTECTED_ATTRIBUTES
        if isinstance(table, dict) and len(table) > limit and info.context != STORED_CONTEXT:
            raise ValueError(f"the table may have at most {limit:,} entries, got {len(table):,}.")
        return table

    @field_validator("decision")
    @classmethod
    def _derive_decision(cls, decision: Decision | None, info: ValidationInfo) -> Decision | None:
        stages, ranking = info.data.get("stages"), info.data.get("ranking")
        if decision or not (stages or ranking):
            return decision
        return DerivedDecision.from_field(stages[-1].field or stages[-1].name if stages else info.data["ranking"].rank)

    @field_validator("fairness")
    @classmethod
    def _resolve_factor_names(cls, fairness: Fairness, info: ValidationInfo) -> Fairness:
        """Replace each factor or segment that is a feature's log field, in any spelling, by that feature's name."""
        features = info.data.get("features", {})
        name_by_key = {normalize_field_name(spec.field or name): name for name, spec in reversed(features.items())}

        def resolve_names(names: list[str]) -> list[str]:
            return [name if name in features else name_by_key.get(normalize_field_name(name), name) for name in names]

        segments = fairness.segments and resolve_names(fairness.segments)
        factors = resolve_names(fairness.explained_by)
        directions = dict(zip(resolve_names(list(fairness.directions)), fairness.directions.values(), strict=True))
        validate_directions(directions, factors, features)
        return fairness.model_copy(update={"explained_by": factors, "segments": segments, "directions": directions})

    @field_validator("samples")
    @classmethod
    def _scale_samples_to_width(cls, samples: Samples, info: ValidationInfo) -> Samples:
        feature_count = len(info.data.get("features", ()))
        return samples.scale_defaults(_FULL_SAMPLE_FEATURE_COUNT / max(feature_count, _FULL_SAMPLE_FEATURE_COUNT))

    @model_validator(mode="after")
    def _validate_decision_source(self) -> Self:
        validate_stages(self.stages, self.log, self.decision)
        if not (self.decision or self.score or self.amount):
            raise ValueError(
                "at least one of the tables [decision], [score], [amount], [[stages]] and [ranking] is required."
            )
        if self.score and not self.score.favourable and not self.decision:
            raise ValueError('score.favourable, such as "> 0.5", is required if there is no [decision] table.')
        return self

    @model_validator(mode="after")
    def _validate_schedule_resolution(self) -> Self:
        if self.log.has_month_resolution and self.schedule and {"day", "week"} & set(self.schedule.every):
            raise ValueError(
                f'schedule.every must be "month" or longer: log.time_format = "{self.log.time_format}" has no day.'
            )
        return self

    @model_validator(mode="after")
    def _validate_feature_references(self) -> Self:
        feature_names_by_key = {
            "log.reason_codes": list(self.log.reason_codes.values()),
            **{f"scenarios.{name}": list(shifts) for name, shifts in self.scenarios.items()},
            **{f"models.{name}": [*(model.features or ()), *model.encode] for name, model in self.models.items()},
        }
        for key_path, names in feature_names_by_key.items():
            for name in names:
                if name not in self.features:
                    raise ValueError(
                        f"{key_path}: {name!r} is not in [features].{format_suggestion(name, self.features)}"
                    )
        return self

    @model_validator(mode="after")
    def _validate_notice_reasons(self) -> Self:
        if self.notice:
            validate_reason_keys(self.notice, self.features)
        return self

    @model_validator(mode="after")
    def _validate_links(self) -> Self:
        validate_links(self.features)
        return self

    @model_validator(mode="after")
    def _validate_scenario_features(self) -> Self:
        for scenario, shifts in self.scenarios.items():
            for name in shifts:
                if not self.features[name].is_numeric:
                    raise ValueError(
                        f'scenarios.{scenario}: {name!r} has type = "category", but scenarios require numeric features.'
                    )
        return self

    @model_validator(mode="after")
    def _validate_attribute_references(self) -> Self:
        for key in ("sex_attribute", "race_attribute"):
            if (name := getattr(self.fairness, key)) is not None and name not in self.protected:
                raise ValueError(
                    f"fairness.{key}: {name!r} is not in [protected].{format_suggestion(name, self.protected)}"
                )
        return self

    @model_validator(mode="after")
    def _validate_protected_recourse(self, info: ValidationInfo) -> Self:
        for attribute in self.protected:
            for name in self.get_source_features(attribute):
                if info.context == STORED_CONTEXT:
                    self.features[name] = self.features[name].model_copy(update={"recourse": None})
                elif self.features[name].recourse:
                    raise ValueError(
                        f"features.{name}.recourse is not allowed: the feature is the source of protected.{attribute}."
                    )
        return self
