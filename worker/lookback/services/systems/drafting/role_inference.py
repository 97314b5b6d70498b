"""Heuristics that infer the role of each column from its name and values. The draft lists every result for review."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from lookback.config.values import normalize_category
from lookback.records.multiplicity_detection import classify_multiplicity_field
from lookback.records.parsing.columns import NULL_NUMBER_TOKENS, map_categories
from lookback.results import MIN_CELL_SIZE
from lookback.services.systems.drafting.estimation_inference import EstimationColumns
from lookback.services.systems.drafting.hmda_codebook import is_hmda_register, is_post_decision_field
from lookback.services.systems.drafting.profiling import BIRTH_PATTERN, ColumnProfile
from lookback.services.systems.drafting.protected_inference import find_protected_columns, is_attribute_source
from lookback.services.systems.drafting.shape_inference import FunnelDraft, RankingDraft, find_funnel, find_ranking
from lookback.services.systems.drafting.validation_keys import (
    is_points_scale,
    score_outcome_time_candidate,
    score_override_by_candidate,
    score_override_reason_candidate,
)
from lookback.stats.special_codes import find_special_codes

MAX_DECISION_VALUES = 12

_ID_PATTERN = r"id|uuid|guid|key|no|nr|num|number|ref|reference|row|uli"
_SUBJECT_PATTERN = r"customer|client|person|member|user|subject|patient|employee"
_DECISION_PATTERN = (
    r"decision|decided|action|verdict|result|approved?|approval|admit(ted)?|hired|selected|accepted|granted|tier"
    r"|deny|denied|declined?|reject(ed)?|refused"
)
_DECISION_VALUE_PATTERN = r"approved?|accept(ed)?|granted|admitted|hired|declined?|denied|deny|reject(ed)?|refused"
_SCORE_PATTERN = r"score|prob|proba|probability|p|pd|prediction|rating"
_AMOUNT_PATTERN = r"price|premium|apr|rate|limit|fee|salary|offer"
_OUTCOME_PATTERN = r"outcome|actual|truth|label|target|y|default(ed)?|repaid|recid(ivism)?|risk|churn(ed)?|fraud"
_OUTCOME_VALUE_PATTERN = r"bad|default(ed)?|charged?[ _-]?off|written[ _-]?off"
_CODE_PATTERN = r"type|code|status|purpose|class|category|zip|postcode|plz|region|branch|method|tract|md|id|flag"
_SEGMENT_PATTERN = r"branch|office|region|product|channel|stage|department|dept|division|job|store|site|dealer|broker"
_PRICE_PATTERNS = (r"spread", r"apr", r"rate|price|premium")  # by descending preference


@dataclass
class ColumnRoles:
    id: ColumnProfile | None = None
    time: ColumnProfile | None = None
    subject: ColumnProfile | None = None
    decision: ColumnProfile | None = None
    score: ColumnProfile | None = None
    amount: ColumnProfile | None = None
    outcome: ColumnProfile | None = None
    outcome_time: ColumnProfile | None = None
    override_reason: ColumnProfile | None = None
    override_by: ColumnProfile | None = None
    count: ColumnProfile | None = None
    weight: ColumnProfile | None = None
    funnel: FunnelDraft | None = None
    ranking: RankingDraft | None = None
    protected: dict[str, ColumnProfile] = field(default_factory=dict)
    estimation: EstimationColumns = field(default_factory=EstimationColumns)

    @property
    def estimated(self) -> dict[str, dict[str, object]]:
        """The keys of each attribute that can be estimated and is not recorded."""
        return {name: keys for name, keys in self.estimation.keys_by_attribute.items() if name not in self.protected}

    @property
    def has_output(self) -> bool:
        return bool(self.decision or self.score or self.amount or self.funnel or self.ranking)

    @property
    def assigned_columns(self) -> list[ColumnProfile]:
        funnel_columns = [*self.funnel.columns, self.funnel.requisition] if self.funnel else []
        ranking_columns = [self.ranking.query, self.ranking.rank] if self.ranking else []
        columns = (self.id, self.time, self.subject, self.decision, self.score, self.amount, self.outcome)
        validation_columns = (self.outcome_time, self.override_reason, self.override_by)
        other_columns = (self.count, self.weight, *funnel_columns, *ranking_columns, *validation_columns)
        return [column for column in (*columns, *other_columns) if column]


def infer_roles(
    columns: list[ColumnProfile], decision: ColumnProfile | None, model_inputs: Iterable[ColumnProfile]
) -> ColumnRoles:
    """Assign roles to `columns`.

    `decision`, if given, overrides the inferred decision column. `model_inputs` are excluded from every role except
    that of a protected attribute.
    """
    roles, model_inputs = ColumnRoles(decision=decision), list(model_inputs)

    def select_column(score_column: Callable[[ColumnProfile], float]) -> ColumnProfile | None:
        candidates = [
            column
            for column in columns
            if column.non_null_count and column not in (*roles.assigned_columns, *model_inputs)
        ]
        return max((column for column in candidates if score_column(column) > 0), key=score_column, default=None)

    shape_columns = [column for column in columns if column not in (decision, *model_inputs)]
    roles.funnel, roles.ranking = find_funnel(shape_columns), find_ranking(shape_columns)
    roles.subject = roles.funnel.candidate if roles.funnel else None
    roles.id = select_column(_score_id_candidate)
    roles.time = select_column(_score_time_candidate)
    roles.subject = roles.subject or select_column(
        lambda column: (
            column.has_name_token(_SUBJECT_PATTERN)
            and column.has_name_token(_ID_PATTERN)
            and column.distinct_count > MAX_DECISION_VALUES
        )
    )
    roles.override_reason = select_column(score_override_reason_candidate)
    roles.override_by = select_column(score_override_by_candidate)
    roles.decision = decision or select_column(_score_decision_candidate)
    if roles.funnel and roles.funnel.layout != "field_per_stage":
        roles.decision = roles.decision or select_column(_score_status_candidate)
    roles.count = select_column(lambda column: classify_multiplicity_field(column.name, column.numbers) == "count")
    if not roles.count:
        roles.weight = select_column(
            lambda column: classify_multiplicity_field(column.name, column.numbers) == "weight"
        )
    has_only_input_scores = is_hmda_register([column.name for column in columns])
    roles.score = select_column(
        lambda column: (
            not has_only_input_scores
            and column.is_numeric
            and (
                column.has_name_token(_SCORE_PATTERN) or (column.has_name_suffix("points") and is_points_scale(column))
            )
            and column.distinct_count > 2
            and not column.has_name_token(_CODE_PATTERN)
        )
    )
    roles.outcome = select_column(_score_outcome_candidate)
    if roles.time and roles.outcome:
        roles.outcome_time = select_column(partial(score_outcome_time_candidate, roles.time, roles.outcome))
    if not (roles.decision and roles.score):  # no override can be detected
        roles.override_reason = roles.override_by = None
    if not roles.has_output:
        roles.amount = select_column(
            lambda column: (
                column.has_name_token(_AMOUNT_PATTERN)
                and column.is_numeric
                and column.distinct_count > MAX_DECISION_VALUES
            )
        )
    if roles.decision:
        roles.amount = select_column(lambda column: _score_price_candidate(column, roles))
    unassigned_columns = [column for column in columns if column not in roles.assigned_columns]
    roles.protected = find_protected_columns(unassigned_columns, has_time=roles.time is not None)
    return roles


def _score_id_candidate(column: ColumnProfile) -> float:
    """Return the suitability of `column` as `log.id`, from 0 to 1.

    A wrong id would merge distinct decisions, so the name must end in an id token, and a column that identifies a
    person must have no duplicates.
    """
    if not column.has_name_suffix(_ID_PATTERN) or (column.is_numeric and not column.is_integer):
        return 0
    distinct_ratio = column.distinct_count / len(column.raw_values)
    if column.has_name_token(rf"{_SUBJECT_PATTERN}|phone|account"):
        return 0.5 * (distinct_ratio == 1)
    return distinct_ratio * (distinct_ratio >= 0.9)


def _score_time_candidate(column: ColumnProfile) -> float:
    if (
        column.has_name_token(BIRTH_PATTERN)
        or column.non_null_count < len(column.raw_values) * 0.9
        or not column.time_formats
    ):
        return 0
    return (
        1
        + 2 * column.has_name_token(rf"{_DECISION_PATTERN}|screening|scored|timestamp")
        + column.has_name_token(r"issued?|application|applied") / 4
        - column.has_name_token(_OUTCOME_PATTERN) / 2
    )


def _score_decision_candidate(column: ColumnProfile) -> float:
    if not 1 <= column.distinct_count <= MAX_DECISION_VALUES or column.has_name_token(r"reasons?|by"):
        return 0
    return column.has_name_token(_DECISION_PATTERN) + 2 * any(
        re.fullmatch(_DECISION_VALUE_PATTERN, normalize_category(value))
        for value in (*column.value_counts, *column.value_labels.values())
    )


def _score_outcome_candidate(column: ColumnProfile) -> float:
    if not 2 <= column.distinct_count <= 4:
        return 0
    has_outcome_values = column.has_name_token("status|performance") and any(
        re.fullmatch(_OUTCOME_VALUE_PATTERN, normalize_category(value)) for value in column.value_counts
    )
    return 2 * column.has_name_token(_OUTCOME_PATTERN) + has_outcome_values


def _score_status_candidate(column: ColumnProfile) -> float:
    return (
        column.has_name_token("status|outcome|disposition|passed") and 2 <= column.distinct_count <= MAX_DECISION_VALUES
    )


def _score_price_candidate(column: ColumnProfile, roles: ColumnRoles) -> float:
    """Return a positive rank if `column` is a price that is set after the decision, and so is an output."""
    rank = next((rank for rank, pattern in enumerate(_PRICE_PATTERNS, 1) if column.has_name_token(pattern)), 0)
    is_quantity = rank and column.is_numeric and column.distinct_count > MAX_DECISION_VALUES
    return 1 / rank if is_quantity and roles.decision and _is_determined_by_decision(column, roles.decision) else 0


def infer_feature_type(column: ColumnProfile) -> str:
    if not column.is_numeric or column.is_coded or (column.is_integer and column.has_name_suffix(_CODE_PATTERN)):
        return "category"
    return "integer" if column.is_integer else "number"


def find_segment_columns(columns: list[ColumnProfile], roles: ColumnRoles) -> list[ColumnProfile]:
    """Return the categorical columns whose names suggest parts of the business."""
    return [
        column
        for column in columns
        if column.has_name_token(_SEGMENT_PATTERN)
        and column not in (*roles.assigned_columns, *roles.protected.values(), *roles.estimation.area_columns)
        and len(column.frequent_values) > 1
        and (infer_feature_type(column) == "category" or column.has_name_suffix(_SEGMENT_PATTERN))
        and not (roles.decision and _is_determined_by_decision(column, roles.decision))
    ]


def find_missing_codes(column: ColumnProfile) -> list[str | float]:
    """Return the special numbers of the numeric `column`, and up to three text codes.

    A text code occurs at least `MIN_CELL_SIZE` times. Rarer text may be a typo or a note about one person.
    """
    text_codes = [
        code
        for code, count in column.non_numeric_counts.most_common(3)
        if count >= MIN_CELL_SIZE and not re.search(r"\d", code)
    ]
    return [*(code if code % 1 else int(code) for code in find_special_codes(column.numbers)), *text_codes]


def get_exclusion_reason(column: ColumnProfile, roles: ColumnRoles) -> str | None:
    """Return the reason to omit `column` from `[features]`, or None to include it."""
    if column.distinct_count <= 1:
        return "constant" if column.non_null_count else "always null"
    if column.has_name_token(r"reasons?"):
        return "decision reason: see log.reasons"
    if column in roles.protected.values() or any(is_attribute_source(column, name) for name in roles.protected):
        return "protected attribute, or a duplicate of one"
    if column in roles.estimation.area_columns:
        return "part of an address"
    if column.time_formats:
        return "date or timestamp"
    if infer_feature_type(column) == "category" and (
        not column.value_counts or column.distinct_count > max(20, column.non_null_count / 2)
    ):
        return "too many distinct values for a category"
    if roles.score and column.has_name_token("score") and not column.is_numeric:
        return "probably derived from the score"
    if roles.decision and (is_post_decision_field(column.name) or _is_determined_by_decision(column, roles.decision)):
        return "probably set after the decision"
    return None


def _is_determined_by_decision(column: ColumnProfile, decision: ColumnProfile) -> bool:
    """Return whether `column` is nearly constant for one of the two most frequent values of `decision` only.

    The same value must occur in over 99.5% of the rows of one decision and in under 50% of the rows of the other.
    """
    if column.value_counts:
        index_by_value = {normalize_category(value): index for index, value in enumerate(column.value_counts)}
        values = map_categories(column.categories, lambda key: -1 if key in NULL_NUMBER_TOKENS else index_by_value[key])
    else:
        values = np.where(np.isnan(column.numbers), -1, np.arange(len(column.raw_values)))
    values = np.nan_to_num(values, nan=-1)
    top_decisions = list(decision.value_counts.items())[:2]
    groups = [values[decision.categories == label] for label, count in top_decisions if count >= 100]
    constants = [np.median(group) for group in groups if np.mean(group == np.median(group)) > 0.995]
    return any(np.mean(group == constant) < 0.5 for constant in constants for group in groups)
