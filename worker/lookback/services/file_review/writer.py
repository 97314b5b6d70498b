"""Writes the comparative file review. It identifies people, so it is written only on request and is never emailed."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from lookback.analysis import AuditContext
from lookback.analysis.scoring.overrides import can_detect_overrides
from lookback.checks.fairness.file_review.matched_pairs import (
    MAX_CANDIDATES,
    MAX_COMPARED_GROUPS,
    MAX_PAIRS,
    Comparison,
    count_disjoint_pairs,
    list_comparisons,
)
from lookback.checks.fairness.file_review.pair_criteria import Criterion, list_criteria
from lookback.config import System
from lookback.disclosure import prepare_context
from lookback.formatting import (
    capitalize_first,
    escape_spreadsheet_formula,
    format_exact,
    format_list,
    format_segment_phrase,
    humanize_identifier,
)
from lookback.services.file_output import replace_private_file
from lookback.services.file_review.fields import MAX_OTHER_FEATURES
from lookback.services.file_review.listings import (
    MAX_OVERRIDES,
    OVERRIDE_KINDS,
    build_overrides_sheet,
    build_pairs_sheet,
    find_overrides,
    format_groups,
)
from lookback.services.workbook import INTEGER_FORMAT, Column, Sheet, Value, get_cell_value, write_workbook
from lookback.value_labels import find_label

_PAIRS_SHEET, _REVERSE_PAIRS_SHEET = "Pairs", "Reverse pairs"


def write_file_review(context: AuditContext, path: Path) -> None:
    """Write the matched pairs and the overrides of `context` to `path`, atomically and with mode 0600."""
    prepared = prepare_context(context)  # the pairs are those that the report counts
    comparisons = list_comparisons(prepared)
    comparisons_by_sheet = {_PAIRS_SHEET: comparisons, _REVERSE_PAIRS_SHEET: [c.swap_groups() for c in comparisons]}
    lists = [build_pairs_sheet(prepared, *item) for item in comparisons_by_sheet.items() if comparisons]
    lists += [build_overrides_sheet(context)] if can_detect_overrides(context) else []
    notes = Sheet(
        "Read me", [Column("Topic"), Column("Text", width=110)], list(_iter_notes(prepared)), has_filter=False
    )
    override_counts = find_overrides(context).counts if can_detect_overrides(context) else Counter[int]()
    summaries = [_build_counts_sheet(comparisons_by_sheet, override_counts), _build_criteria_sheet(prepared)]
    summaries = [sheet for sheet in summaries if sheet.rows]
    if path.suffix.lower() == ".csv":
        _write_csv(path, [*lists, *summaries, notes])
    else:
        write_workbook(path, [notes, *summaries, *lists])


def _iter_notes(context: AuditContext) -> Iterator[tuple[str, str]]:
    system = context.system
    period_title = context.period.title if context.period else ""
    scope = [system.title or system.name, period_title, format_segment_phrase(context.where)]
    yield "File review", ", ".join(filter(None, scope))
    yield "Confidential", "This file identifies people and shows their recorded groups. Give it only to the reviewers."
    if comparisons := list_comparisons(context):
        if not any(side.refusals.matched_count for c in comparisons for side in (c, c.swap_groups())):
            yield "No pairs", "No refusal has a match: every approval searched is better, or differs on a criterion."
        yield from _iter_pair_notes()
    elif reason := _explain_absent_pairs(context):
        yield "No pairs", reason
    if system.estimated:
        yield (
            "Estimated groups",
            f"There are no pairs by {format_list(map(humanize_identifier, system.estimated))}. Those groups are "
            "estimated, and a pair would assign a group to a person. The fields that they come from are not shown.",
        )
    yield (
        "Overrides",
        "Decisions that differ from what the cut-off makes of their logged score, furthest from the cut-off first. "
        f"At most {MAX_OVERRIDES:,} are listed in each direction."
        if can_detect_overrides(context)
        else "None can be found without a logged decision and a logged score that has a cut-off.",
    )
    if not system.log.id:
        yield "No ids", "The system file has no log.id, so each file is identified only by its values."
    if len(system.features.keys() - set(system.fairness.explained_by)) > MAX_OTHER_FEATURES:
        yield "Fields", f"Besides the criteria, only the first {MAX_OTHER_FEATURES} features are shown."


def _iter_pair_notes() -> Iterator[tuple[str, str]]:
    yield (
        "Pairs",
        "Each row is a refusal, beside an approval in the reference group that is no better on any of the criteria. "
        "The refused file's value comes first, and values that differ are shaded.",
    )
    yield (
        "Reverse pairs",
        "The same for refusals in the reference group. Any process with discretion has pairs in both directions, and a "
        "larger group offers more matches. The pairs are a reading list, not a test.",
    )
    yield (
        "What to do",
        "Check the sheet Criteria against the lending policy. Then read both files of each pair, and write under Notes "
        "what explains the two decisions, or that nothing does.",
    )
    yield (
        "Limits",
        f"Each comparison lists its {MAX_PAIRS:,} strongest refusals that have a match, and counts the rest. "
        f"Matches are sought among the other group's {MAX_CANDIDATES:,} weakest approvals, and one approval can be in "
        "several pairs. The report's counts use each file once. "
        f"The {MAX_COMPARED_GROUPS} largest groups of each attribute are compared with its reference.",
    )


def _explain_absent_pairs(context: AuditContext) -> str | None:
    system = context.system
    if not system.protected:
        return None if system.estimated else "The system file has no attributes under [protected]."
    if not system.decision:
        return "Pairs require a logged decision, under [decision]."
    if not context.decision_count:
        return "The period has no decisions."
    if not list_criteria(context):
        return (
            "Nothing says which of two files is the better one. Declare [score], or list the underwriting factors in "
            "fairness.explained_by and give their directions in fairness.directions."
        )
    return "No attribute has both a reference group and another group of ten or more people."


def _build_counts_sheet(comparisons_by_sheet: dict[str, list[Comparison]], override_counts: Counter[int]) -> Sheet:
    rows: list[list[Value]] = []
    for comparisons in zip(*comparisons_by_sheet.values(), strict=True):
        for name, comparison in zip(comparisons_by_sheet, comparisons, strict=True):
            description = "Refused: {}. Approved: {}.".format(*format_groups(comparison))
            searched_counts = comparison.refusals.decision_count, len(comparison.approvals.weakest.keys)
            found_counts = _split_count(comparison.refusals.matched_count, MAX_PAIRS)
            rows.append([name, description, *found_counts, *searched_counts, count_disjoint_pairs(comparison)])
    for implied, kind in OVERRIDE_KINDS.items() if override_counts else ():
        found_counts = _split_count(override_counts[implied], MAX_OVERRIDES)
        rows.append(["Overrides", kind, *found_counts, None, None, None])
    headers = ["Found", "Listed", "Not listed", "Refusals searched", "Approvals searched", "With each file once"]
    columns = [Column("List"), Column("Files"), *(Column(header, INTEGER_FORMAT) for header in headers)]
    return Sheet("Counts", columns, rows, has_filter=False)


def _split_count(count: int, limit: int) -> tuple[int, int, int]:
    return count, min(count, limit), max(count - limit, 0)


def _build_criteria_sheet(context: AuditContext) -> Sheet:
    rows = [
        [
            capitalize_first(context.system.get_field_label(criterion.name)),
            *_describe_criterion(context.system, criterion),
        ]
        for criterion in (list_criteria(context) if list_comparisons(context) else ())
    ]
    columns = [Column("Criterion"), Column("The approved file's value is"), Column("Basis")]
    return Sheet("Criteria", columns, rows, has_filter=False)


def _describe_criterion(system: System, criterion: Criterion) -> tuple[str, str]:
    """Return the condition on the approved file, and where that condition comes from."""
    if criterion.rule == "equal":
        return "The same", "A category with no declared order" if criterion.kind == "factor" else "Compared within it"
    if criterion.rule == "similar":
        return f"Within {format_exact(criterion.tolerance)}", "The decisions show no clear direction"
    condition = f"The same or {'lower' if criterion.sign > 0 else 'higher'}"
    if criterion.kind == "score":
        return condition, "The direction of the score"
    if isinstance(direction := system.fairness.directions.get(criterion.name), list):
        labels = system.value_labels_by_feature.get(criterion.name, {})
        order = "; ".join(find_label(labels, value) or value for value in direction)
        condition = f"The same or worse. From worst to best: {order}"
    return condition, "Declared in fairness.directions" if direction else "Inferred from the decisions"


def _write_csv(path: Path, sheets: Sequence[Sheet]) -> None:
    """Write `sheets` as one table, with the name of each row's sheet first. Columns with equal headers are merged."""
    keys_by_sheet = []
    for sheet in sheets:
        headers = [column.header for column in sheet.columns]
        keys_by_sheet.append([(header, headers[:index].count(header)) for index, header in enumerate(headers)])
    all_keys = list(dict.fromkeys(key for keys in keys_by_sheet for key in keys))
    rows: list[list[Value]] = [["Sheet", *(header for header, _ in all_keys)]]
    for sheet, keys in zip(sheets, keys_by_sheet, strict=True):
        for row in sheet.rows:
            rows.append([sheet.name, *map(dict(zip(keys, map(get_cell_value, row), strict=True)).get, all_keys)])
    with (
        replace_private_file(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerows(map(escape_spreadsheet_formula, row) for row in rows)
