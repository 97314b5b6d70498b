"""The tables of a draft that describe what was decided: decision, stages, ranking, score, amount and outcome."""

import re
from collections.abc import Iterator

import numpy as np

from lookback.config.values import DRAFT_PLACEHOLDER, format_toml_value
from lookback.services.systems.drafting import role_inference
from lookback.services.systems.drafting.model_inspection import ModelFile
from lookback.services.systems.drafting.profiling import ColumnProfile, LogProfile
from lookback.services.systems.drafting.questions import PromptCallback, Question
from lookback.services.systems.drafting.role_inference import ColumnRoles
from lookback.services.systems.drafting.shape_inference import FunnelDraft, find_class_order
from lookback.services.systems.drafting.toml_values import (
    format_comment,
    format_frequent_values,
    format_key_value,
    format_trimmed_range,
    format_value_counts,
    get_distinct_labels,
)
from lookback.services.systems.drafting.validation_keys import is_points_scale


def format_decision_table(profile: LogProfile, roles: ColumnRoles, ask: PromptCallback) -> Iterator[str]:
    if roles.decision:
        yield from _format_label_mapping(roles.decision, "decisions", "ignore", "non-decisions, such as withdrawn", ask)
        if roles.decision.value_labels:
            yield format_key_value("labels", get_distinct_labels(roles.decision))
        if not roles.funnel and (order := find_class_order(roles.decision)):
            yield from format_comment(
                "If these run from worst to best, uncomment order, so that each step is evaluated."
            )
            yield f"# {format_key_value('order', order)}"
    elif not roles.has_output or (roles.funnel and roles.funnel.candidate):
        yield from format_comment(
            "No decision field was detected. Set field, or rerun lookback init with --decision FIELD."
        )
        for column in profile.columns:
            if (
                2 <= column.distinct_count <= role_inference.MAX_DECISION_VALUES
                and column not in roles.estimation.area_columns
            ):
                yield from format_comment(f"{column.name}: {format_frequent_values(column)}")
        yield format_key_value("field", DRAFT_PLACEHOLDER)
        yield from format_comment('List the values that are favourable to the person, such as ["approved"].')
        yield format_key_value("favourable", DRAFT_PLACEHOLDER)


def format_stage_tables(funnel: FunnelDraft, ask: PromptCallback) -> Iterator[str]:
    yield from ("", *format_comment("The stages of a funnel. Check that they are in order, from first to last."))
    column = funnel.columns[0]
    if funnel.layout == "field_per_stage":
        for column in funnel.columns:
            name = re.sub(r"(?i)^(passed|is)[ _]|[ _](result|decision|status|outcome|passed)$", "", column.name)
            yield from ("[[stages]]", format_key_value("name", name))
            yield from _format_label_mapping(column, "results", "ignore", "withdrawn or pending", ask)
        return
    for value in funnel.stage_values:
        yield from ("[[stages]]", f"{format_key_value('name', value)}  # {column.value_counts[value]:,} records")
        if funnel.layout == "furthest_stage":
            yield format_key_value("field", column.name)
            yield format_key_value("reached", [value, *funnel.rejected_values.get(value, ())])
            if undecided_values := funnel.undecided_values.get(value):
                yield format_key_value("ignore", undecided_values)
    if funnel.unordered_values:
        yield from format_comment(
            f"{column.name} also has {format_toml_value(funnel.unordered_values)}. Give each its own stage, in order, "
            "or list it in reached or, if it means withdrawn or pending, in ignore of a stage. Then delete this table."
        )
        yield from ("[[stages]]", format_key_value("name", DRAFT_PLACEHOLDER))


def format_ranking_table(roles: ColumnRoles) -> Iterator[str]:
    if ranking := roles.ranking:
        yield format_key_value("query", ranking.query.name)
        yield format_key_value("rank", ranking.rank.name)
        if np.nanmin(ranking.rank.numbers) == 0:
            yield "first_rank = 0"
        top_count = min(max(ranking.rank.non_null_count // ranking.query.distinct_count // 2, 1), 10)
        yield f"{format_key_value('top', [top_count])}  # the numbers of ranks that are seen or acted on"


def format_outcome_table(roles: ColumnRoles, ask: PromptCallback) -> Iterator[str]:
    if column := roles.outcome:
        yield from format_comment(
            "The observed outcome (ground truth). Delete this table if the field is not an outcome."
        )
        yield from _format_label_mapping(column, "outcomes", "pending", "pending outcomes", ask)
        if roles.outcome_time:
            yield f"{format_key_value('time', roles.outcome_time.name)}  # when the outcome occurred, for vintages"
        yield '# delay = "90d"  # the time from a decision until its outcome is known'


def _format_label_mapping(
    column: ColumnProfile, plural_noun: str, excluded_key: str, excluded_description: str, ask: PromptCallback
) -> Iterator[str]:
    values = list(column.value_counts)
    yield format_key_value("field", column.name)
    yield from format_comment(f"Values: {format_value_counts(column.value_counts)}")
    meanings = ", ".join(f"{value} is {column.value_labels[value]}" for value in values if value in column.value_labels)
    yield from format_comment(meanings)
    yield from format_comment("Set favourable and unfavourable (to the person) to lists of these values, in quotes.")
    favourable = ask(
        Question(
            f"Which {plural_noun} in {column.name} are favourable to the person? {meanings}".strip(),
            values,
            allow_multiple=True,
        )
    )
    remaining_values = [value for value in values if value not in favourable]
    unfavourable = remaining_values
    if favourable and len(remaining_values) > 1:
        unfavourable = ask(
            Question(
                f"Which are unfavourable to the person? The others are {excluded_description}.",
                remaining_values,
                allow_multiple=True,
            )
        )
    is_answered = favourable and (unfavourable or not remaining_values)
    yield format_key_value("favourable", favourable or DRAFT_PLACEHOLDER)
    yield format_key_value("unfavourable", unfavourable if is_answered else DRAFT_PLACEHOLDER)
    if len(values) > 2:
        yield from format_comment(f"List the values that are {excluded_description}. Use [] if there are none.")
        yield format_key_value(
            excluded_key,
            [value for value in remaining_values if value not in unfavourable] if is_answered else DRAFT_PLACEHOLDER,
        )


def format_score_table(roles: ColumnRoles, model: ModelFile | None, ask: PromptCallback) -> Iterator[str]:
    if not (column := roles.score):
        return
    yield from format_comment("The score that the system outputs. Delete this table if the field is an input.")
    yield from _format_numeric_field(column)
    if (model and model.is_scorecard) or (roles.outcome and is_points_scale(column)):
        yield 'kind = "points"'
        yield from format_comment("For expected bad rates, give the good-to-bad odds that the points promise.")
        yield "# scaling = { base_points = 600, base_odds = 50, points_to_double = 20 }"
    else:
        yield '# kind = "probability"  # or "rank" or "points"; default: a probability if scores are from 0 to 1'
    if roles.funnel or (roles.ranking and not roles.decision):  # the score has no cut-off that defines the decision
        return
    if decision := roles.decision:
        for label in decision.frequent_values:
            scores = column.numbers[decision.categories == label]
            yield from format_comment(f"Score range for decision {label}: {format_trimmed_range(scores)}")
    yield from format_comment(
        'Set the cut-off for scores that are favourable to the person, such as "> 0.5", "<= 4" or "> median".'
    )
    answer = ask(Question(f"Which values of {column.name} are favourable? Enter a cut-off, such as > 0.5 or <= 4.", ()))
    yield format_key_value("favourable", answer[0] if answer else DRAFT_PLACEHOLDER)


def _format_numeric_field(column: ColumnProfile) -> Iterator[str]:
    yield f"{format_key_value('field', column.name)}  # {format_trimmed_range(column.numbers)}"
    if codes := role_inference.find_missing_codes(column):
        yield f"{format_key_value('missing', codes)}  # special codes, which are not quantities"


def format_amount_table(roles: ColumnRoles, ask: PromptCallback) -> Iterator[str]:
    if (column := roles.amount) and roles.decision:
        yield from format_comment(
            "The price that is set after the decision. Delete this table if the field is not one."
        )
        yield from _format_numeric_field(column)
        yield format_key_value("favourable", "lower")
    elif column:
        yield from _format_numeric_field(column)
        yield from format_comment('Set the direction that is favourable to the person: "lower" or "higher".')
        answer = ask(Question(f"Which direction of {column.name} is favourable to the person?", ["lower", "higher"]))
        yield format_key_value("favourable", answer[0] if answer else DRAFT_PLACEHOLDER)
