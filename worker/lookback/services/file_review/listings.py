"""The sheets of the file review that list files: matched pairs and overrides."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from lookback.analysis import AuditContext, Shard, statistic
from lookback.analysis.scoring.overrides import get_implied_decisions
from lookback.analysis.scoring.scores import get_logged_cutoffs, get_logged_score_masks
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.file_review.matched_pairs import Comparison, iter_pairs
from lookback.checks.fairness.file_review.pair_criteria import list_criteria
from lookback.disclosure.filtering import mark_keys
from lookback.formatting import capitalize_first, format_exact, format_group_label, humanize_identifier
from lookback.records.decisions import Decisions
from lookback.services.file_review.fields import ReviewField, list_review_fields
from lookback.services.workbook import Cell, Column, Sheet, Value
from lookback.value_labels import ValueLabeller

MAX_OVERRIDES = 500  # in each direction
OVERRIDE_KINDS = {1: "Favourable score, but refused", 0: "Unfavourable score, but approved"}  # by implied decision

_NOTES_COLUMN = Column("Notes", width=40)
_LOG_KINDS = ("id", "time", "decision", "reasons")  # the fields that are not compared
_MAX_LISTED_DIFFERENCES = 8


def format_groups(comparison: Comparison) -> list[str]:
    """Return the labels of the refused and of the approved group."""
    margin, labeller = comparison.margin, ValueLabeller.from_system(comparison.margin.context.system)
    return [format_group_label(labeller.label_group(margin.groups[index])) for index in comparison[1:]]


def build_pairs_sheet(context: AuditContext, name: str, comparisons: Sequence[Comparison]) -> Sheet:
    """Return a row for each pair, with the two files' values of each field in adjacent columns."""
    pairs = [(comparison, keys) for comparison in comparisons for keys in iter_pairs(comparison)]
    files = _select_files(context, (key for _, keys in pairs for key in keys))  # pair i has the rows 2i and 2i + 1
    fields = list_review_fields(files)
    id_fields, other_fields = ([f for f in fields if (f.kind == "id") == is_id] for is_id in (True, False))
    ordered_keys: set[tuple[str, str]] = {(c.kind, c.name) for c in list_criteria(context) if c.rule == "ordered"}
    columns = [
        Column("Pair"),
        *_build_side_columns(id_fields),
        Column("Group: refused"),
        Column("Group: approved"),
        Column("The refused file is better in"),
        Column("Other differences"),
        _NOTES_COLUMN,
        *_build_side_columns(other_fields),
    ]
    rows: list[list[Value | Cell]] = [
        [
            index + 1,
            *_build_side_cells(id_fields, 2 * index),
            *format_groups(comparison),
            *_describe_differences(other_fields, ordered_keys, 2 * index),
            None,
            *_build_side_cells(other_fields, 2 * index),
        ]
        for index, (comparison, _) in enumerate(pairs)
    ]
    return Sheet(name, columns, rows, frozen_column_count=1 + 2 * len(id_fields))


@dataclass(frozen=True)
class Overrides:
    listed: pd.DataFrame  # the `key`, `implied` decision and `cutoff` of MAX_OVERRIDES in each direction at most
    counts: Counter[int]  # of all overrides, by implied decision

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, counts: Counter[int]) -> Self:
        ordered_rows = rows.sort_values(["implied", "distance", "key"], ascending=False)
        return cls(ordered_rows.groupby("implied").head(MAX_OVERRIDES), counts)

    def merge(self, other: Self) -> Self:
        return self.from_rows(pd.concat([self.listed, other.listed]), self.counts + other.counts)


@statistic
def find_overrides(shard: Shard) -> Overrides:
    """Count the overrides, and list those furthest from their cut-off first."""
    implied, cutoffs = get_implied_decisions(shard), np.full(len(shard), np.nan)
    for model, cutoff in get_logged_cutoffs(shard.context).items():
        cutoffs[get_logged_score_masks(shard)[model]] = cutoff.value
    distances = np.abs(shard.decisions.get_column("score") - cutoffs)
    rows = shard.decisions.log[["key"]].assign(implied=implied, cutoff=cutoffs, distance=distances)
    rows = rows[np.abs(get_main_target(shard).values - implied) == 1]
    return Overrides.from_rows(rows, Counter(rows["implied"].astype(int).tolist()))


def build_overrides_sheet(context: AuditContext) -> Sheet:
    listed = find_overrides(context).listed
    files, labeller = _select_files(context, listed["key"]), ValueLabeller.from_system(context.system)
    groups = [labeller.label_group(group) for group in files.decisions.groups.to_dict("index").values()]
    fields = list_review_fields(files)
    id_fields, other_fields = ([f for f in fields if (f.kind == "id") == is_id] for is_id in (True, False))
    table: list[tuple[Column, Sequence[Value]]] = [
        *((Column(field.label), field.values) for field in id_fields),
        (Column("Override"), [OVERRIDE_KINDS[implied] for implied in listed["implied"]]),
        *(
            (Column(f"Group: {humanize_identifier(attribute)}"), [group[attribute] for group in groups])
            for attribute in files.decisions.groups
        ),
        (_NOTES_COLUMN, [None] * len(files)),
    ]
    for field in other_fields:
        table.append((Column(capitalize_first(field.label)), field.values))
        if field.kind == "score":
            table.append((Column("Cut-off"), listed["cutoff"].tolist()))
    columns, values = zip(*table, strict=True)
    return Sheet("Overrides", columns, list(zip(*values, strict=True)), frozen_column_count=len(id_fields))


def _select_files(context: AuditContext, keys: Iterable[int]) -> Shard:
    """Return a row for each of `keys`, in their order."""
    key_array = np.fromiter(keys, np.uint64)
    parts = context.map_shards(lambda shard: shard.decisions.select_rows(mark_keys(shard, key_array)))
    decisions = Decisions.concat(list(parts))
    return Shard(context, decisions.select_rows(pd.Index(decisions.log["key"]).get_indexer(key_array)))


def _build_side_columns(fields: Sequence[ReviewField]) -> list[Column]:
    return [Column(f"{capitalize_first(f.label)}: {side}") for f in fields for side in ("refused", "approved")]


def _is_different(field: ReviewField, row: int) -> bool:
    return field.kind not in _LOG_KINDS and field.values[row] != field.values[row + 1]


def _build_side_cells(fields: Sequence[ReviewField], row: int) -> list[Cell]:
    return [
        Cell(value, style="highlight" if _is_different(field, row) else "plain")
        for field in fields
        for value in field.values[row : row + 2]
    ]


def _describe_differences(fields: Sequence[ReviewField], ordered_keys: set[tuple[str, str]], row: int) -> list[str]:
    """Return the lines on the criteria in which the refusal at `row` is better, and those on the other differences."""
    advantages: list[str] = []
    others: list[str] = []
    for field in fields:
        if _is_different(field, row):
            lines = advantages if (field.kind, field.name) in ordered_keys else others
            lines.append(f"{field.label}: {' against '.join(_format_values(field.values[row : row + 2]))}")
    if len(others) > _MAX_LISTED_DIFFERENCES:
        others[_MAX_LISTED_DIFFERENCES:] = [f"and {len(others) - _MAX_LISTED_DIFFERENCES} more"]
    return ["\n".join(advantages) or "Nothing: the files are equal on the criteria", "\n".join(others)]


def _format_values(values: Sequence[Value]) -> list[str]:
    """Format two different values, with the fewest decimals that keep three significant digits and tell them apart."""
    for digits in (3, 4, 6, 15):
        texts = [_format_value(value, digits) for value in values]
        if texts[0] != texts[1]:
            break
    return texts


def _format_value(value: Value, digits: int) -> str:
    if not isinstance(value, float):
        return "blank" if value is None else str(value)
    return format_exact(round(value) if 10**digits <= abs(value) < np.inf else float(f"{value:.{digits}g}"))
