"""Generation of the draft's TOML. A value that cannot be inferred is prompted for, or written as a placeholder.

A system file is shared and kept under version control, so the draft must not identify a person: see
`ColumnProfile.frequent_values` and `format_trimmed_range`.
"""

from collections.abc import Iterator

from lookback.config.classes import MIN_CLASS_COUNT
from lookback.config.values import DRAFT_PLACEHOLDER, format_category, format_toml_value
from lookback.services.systems.drafting import protected_inference, role_inference
from lookback.services.systems.drafting.decision_tables import (
    format_amount_table,
    format_decision_table,
    format_outcome_table,
    format_ranking_table,
    format_score_table,
    format_stage_tables,
)
from lookback.services.systems.drafting.model_inspection import ModelFile
from lookback.services.systems.drafting.profiling import ColumnProfile, LogProfile
from lookback.services.systems.drafting.questions import PromptCallback, Question
from lookback.services.systems.drafting.role_inference import ColumnRoles
from lookback.services.systems.drafting.toml_values import (
    format_comment,
    format_frequent_values,
    format_key_value,
    format_trimmed_range,
    get_distinct_labels,
)
from lookback.services.systems.drafting.validation_keys import is_points_scale

_MAX_LABEL_LENGTH = 60  # a longer variable label is a description


def generate_lines(
    system_name: str,
    source_name: str,
    profile: LogProfile,
    roles: ColumnRoles,
    model: ModelFile | None,
    ask: PromptCallback,
) -> Iterator[str]:
    profiled_records = f"{'all' if profile.is_complete else 'the first'} {profile.record_count:,} records"
    yield from format_comment(
        f"Drafted by lookback init from {profiled_records} of {source_name}. Review each inferred value."
    )
    yield format_key_value("name", system_name)
    yield '# title = "Consumer loan approvals"'
    yield '# timezone = "Europe/Berlin"  # for period bounds and timestamps without an offset; default: UTC'
    yield '# reference = "training.csv"  # the baseline for drift; default: the previous period'
    sections = {
        "log": _format_log_table(profile, roles, ask),
        "decision": format_decision_table(profile, roles, ask),
        "ranking": format_ranking_table(roles),
        "score": format_score_table(roles, model, ask),
        "amount": format_amount_table(roles, ask),
        "outcome": format_outcome_table(roles, ask),
        "protected": _format_protected_table(roles),
        "features": _format_features_table(profile, roles, model),
        "fairness": _format_fairness_table(profile, roles),
        "validation": _format_validation_table(roles),
        "models.v1": _format_model_table(model),
    }
    for table, section in sections.items():
        if body := list(section):
            yield from ("", f"[{table}]", *body)
        if table == "decision" and roles.funnel:
            yield from format_stage_tables(roles.funnel, ask)


def _format_log_table(profile: LogProfile, roles: ColumnRoles, ask: PromptCallback) -> Iterator[str]:
    if profile.log_config.columns:
        yield from format_comment(
            "The file has no header row. If you rename a column, update every reference to it below."
        )
    for key, value in profile.log_config.model_dump(exclude_defaults=True).items():
        yield format_key_value(key, value)
    if roles.id:
        yield (
            f"{format_key_value('id', roles.id.name)}  # {roles.id.distinct_count:,} distinct values; "
            "records with the same id are versions of one decision"
        )
    elif (funnel := roles.funnel) and funnel.candidate:
        fields = [column.name for column in (funnel.candidate, funnel.requisition, *funnel.columns) if column]
        yield f"{format_key_value('id', fields)}  # records with the same values are versions of one decision"
    else:
        yield '# id = "..."  # not detected, so each record is a separate decision; required for the queue'
    if roles.time:
        yield from _format_time_keys(roles.time, ask)
    else:
        yield '# time = "..."  # not detected, so records cannot be assigned to periods; required for the queue'
    if roles.subject:
        yield f"{format_key_value('subject', roles.subject.name)}  # the person's id, for erasure and repeat subjects"
    if roles.funnel and roles.funnel.candidate:
        yield f"{format_key_value('stage', roles.funnel.columns[0].name)}  # one record for each candidate and stage"
    if roles.funnel and (requisition := roles.funnel.requisition):
        yield f"{format_key_value('requisition', requisition.name)}  # candidates are compared within each value"
    for key, column, meaning in (
        ("count", roles.count, "the number of decisions in each record"),
        ("weight", roles.weight, "the sampling weight of each record"),
    ):
        if column:
            yield f"{format_key_value(key, column.name)}  # {meaning}; set it to false if the field is not"
    for key, column in (("override_reason", roles.override_reason), ("override_by", roles.override_by)):
        if column:
            yield f"{format_key_value(key, column.name)}  # for the table of overrides"
    if reasons := [
        column.name
        for column in profile.columns
        if column.has_name_token("reasons?") and column.non_null_count and column is not roles.override_reason
    ]:
        yield f"# {format_key_value('reasons', reasons)}  # uncomment if these are the stated decision reasons"
    yield '# missing = ["?", -999]  # missing-value codes'


def _format_time_keys(column: ColumnProfile, ask: PromptCallback) -> Iterator[str]:
    yield format_key_value("time", column.name)
    time_formats = [time_format for time_format in column.time_formats if time_format]
    if len(time_formats) > 1:
        alternatives = " or ".join(map(format_toml_value, time_formats))
        yield from format_comment(f"Several formats parse the values. Set time_format to {alternatives}.")
        example = format_category(column.text.drop_null()[0].as_py())
        time_formats = ask(
            Question(f"Which format does {example} in {column.name} have? %d is the day, %m the month.", time_formats)
        )
        yield format_key_value("time_format", time_formats[0] if time_formats else DRAFT_PLACEHOLDER)
    elif time_formats:
        yield f"{format_key_value('time_format', time_formats[0])}  # the only format that parses the values"


def _format_protected_table(roles: ColumnRoles) -> Iterator[str]:
    yield from format_comment(
        'The protected attributes whose groups are compared. Add reference = "A" to set the reference group, '
        'not_reference = ["B"] to prevent a group from being the reference, '
        'or groups = { female = ["F", "W"] } to name and merge codes.'
    )
    for attribute, column in roles.protected.items():
        spec = protected_inference.draft_attribute_keys(attribute, column)
        if "bins" not in spec:
            yield from format_comment(format_frequent_values(column))
        elif column.time_formats:
            yield from format_comment("Birth dates, which give the age at the time of the decision.")
        else:
            yield from format_comment(format_trimmed_range(column.numbers))
        yield format_key_value(attribute, spec)
    if roles.estimated:
        yield from format_comment(
            "Not recorded, so estimated for groups of people in the United States: see docs/estimating-groups.md. "
            "Delete a line to estimate nothing for it."
        )
        yield from (format_key_value(attribute, keys) for attribute, keys in roles.estimated.items())
    if roles.estimation.has_only_full_names and "race" not in roles.protected | roles.estimated:
        yield "# To estimate race, export the surname as a field of its own:"
        yield '# race = { estimate = "bisg", surname = "...", zip = "..." }'
    if not (roles.protected or roles.estimated):
        yield '# sex = { field = "..." }  # no protected attribute was detected, so fairness is not assessed'


def _format_features_table(profile: LogProfile, roles: ColumnRoles, model: ModelFile | None) -> Iterator[str]:
    yield from format_comment(
        "The inputs of the system. Delete any field that is not an input, and "
        'set type = "category" for numeric codes. '
        "Add error = 0.05 (relative measurement error) to a numeric feature to stress-test it, "
        'and recourse = "up", "down" or "any" to a feature that a person can change.'
    )
    inputs = model.inputs if model else None
    excluded_by_reason: dict[str, list[str]] = {}
    if private_names := [column.name for column in roles.estimation.private_columns if column not in profile.columns]:
        excluded_by_reason["name, address or estimated group"] = private_names
    for column in profile.columns:
        if column in roles.assigned_columns:
            continue
        if inputs is not None:
            exclusion_reason = None if column in inputs else "not an input of the model"
        else:
            exclusion_reason = (
                None
                if model and column in roles.protected.values()
                else role_inference.get_exclusion_reason(column, roles)
            )
        if exclusion_reason:
            excluded_by_reason.setdefault(exclusion_reason, []).append(column.name)
            continue
        feature_type = (
            "category" if model and column in model.text_inputs else role_inference.infer_feature_type(column)
        )
        spec: dict[str, object] = {"type": feature_type}
        if feature_type != "category":
            model_codes = model.special_codes.get(column.name, []) if model else []
            if codes := list(dict.fromkeys([*role_inference.find_missing_codes(column), *model_codes])):
                spec["missing"] = codes
        if column.label and len(column.label) <= _MAX_LABEL_LENGTH:
            spec["label"] = column.label
        if column.value_labels:
            spec["labels"] = get_distinct_labels(column)
        if column in (*roles.estimation.private_columns, *roles.estimation.area_columns):
            yield format_key_value(column.name, spec)
            continue
        show_value_counts = feature_type == "category" or column.distinct_count <= 5
        yield (
            f"{format_key_value(column.name, spec)}  # "
            f"{format_frequent_values(column, 4) if show_value_counts else format_trimmed_range(column.numbers)}"
        )
    for exclusion_reason, names in excluded_by_reason.items():
        yield from format_comment(f"Excluded ({exclusion_reason}): {', '.join(names)}")


def _format_fairness_table(profile: LogProfile, roles: ColumnRoles) -> Iterator[str]:
    if (roles.protected or roles.estimated) and (
        columns := role_inference.find_segment_columns(profile.columns, roles)
    ):
        yield from format_comment(
            "Fields that divide the business. Each large value is evaluated separately, so that a gap in one part is "
            "not hidden by the others."
        )
        yield format_key_value("segments", [column.name for column in columns])


def _format_validation_table(roles: ColumnRoles) -> Iterator[str]:
    if roles.score and roles.outcome and (roles.outcome_time or is_points_scale(roles.score)):
        yield from format_comment("A model validator's tables: Gini, KS, score bands, PSI, CSI and vintages.")
        yield "# bands = [580, 620, 660]  # the edges of the score bands; default: the reference's deciles"


def _format_model_table(model: ModelFile | None) -> Iterator[str]:
    if not model:
        return
    yield format_key_value("file", model.path)
    if model.inputs is None:
        yield from format_comment(
            f"The model has one input tensor with {model.input_width or 'an unspecified number of'} unnamed columns. "
            'List the features in column order, such as ["income", "age"]. '
            "Declare any preprocessing, such as encode.age = { center = 35.5, "
            'scale = 11.4 }, or encode.purpose = { codes = ["car", "home"] } (or one_hot).'
        )
        yield format_key_value("features", DRAFT_PLACEHOLDER)
    if model.unnamed_class_count >= MIN_CLASS_COUNT:
        yield from format_comment(
            f"The model has {model.unnamed_class_count} outputs, and its file does not name them. List the decision "
            'of each, in the order of classes_ or of the label encoder, such as ["approved", "declined", "referred"].'
        )
        yield format_key_value("classes", DRAFT_PLACEHOLDER)
    yield "# score_class = 1  # the class whose probability is the score; default: the last class"
