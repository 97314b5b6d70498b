"""What checks yield. Only the disclosure stage turns these into the measures, series and cases of a result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from lookback.analysis.context import AuditContext
from lookback.results import Case, Measure, Series
from lookback.stats.arrays import IntArray

# The decisions that a measure is computed on:
#   all        selected without regard to decisions or outcomes, so `n` discloses nothing
#   adverse    selected by their decision or score, so `n` is itself an outcome
#   labelled   selected by having an outcome, or by its value, so `n` is itself an outcome
#   records    counted for data quality only; the measure shows nobody's treatment and is never suppressed
#   statutory  a law requires the measure for a group of any size, unless its category is pooled as rare
Population = Literal["all", "adverse", "labelled", "records", "statutory"]


@dataclass(frozen=True, eq=False)
class CellTable:
    """The cells into which several partitions together divide one population."""

    subject_counts: IntArray
    published_codes: IntArray  # each cell's part of a partition whose sums other checks publish


class CellSubset(NamedTuple):
    table: CellTable
    cell_indices: tuple[int, ...]


class RawMeasure(Measure, kw_only=True):
    """A measure before disclosure and evaluation, with what the disclosure stage must know of it."""

    population: Population = "all"
    # The subjects behind it, or behind the smaller side of a comparison. Required if it uses only part of its group.
    subject_count: int | None = None
    # Set where the key would itself disclose something, or where a placeholder would only add rows.
    omit_if_suppressed: bool = False
    # Set by disclosure where a withheld measure fails its limit, and that verdict is published without its figures.
    keeps_failure: bool = False
    # Set where the measures that differ only in `scenario` partition a published total.
    is_scenario_partition: bool = False
    # Measures of the same check whose values follow from this one. If any of them is suppressed, so is this one.
    derived_from: "tuple[RawMeasure, ...]" = ()
    # Set where it covers a part of a population that other measures divide differently. Earlier measures go first.
    subset: CellSubset | None = None
    cell_sizes: tuple[int, ...] = ()  # the subjects of its population in every cell of the contingency table
    source: AuditContext | None = None  # the period that it describes, if not the audited one
    recompute: "MeasureFunction | None" = None  # see `compute_additive_measures`


class RawSeries(Series, kw_only=True):
    subject_count: int | None = None  # behind its smallest element; None if it describes only the whole period
    source: AuditContext | None = None


class RawCase(Case, kw_only=True):
    subject_count: int  # that the profile is blended from
    source: AuditContext | None = None


RawItem: TypeAlias = RawMeasure | RawSeries | RawCase
CheckOutput = Iterator[RawItem]
MeasureFunction = Callable[[AuditContext], Iterable[RawMeasure]]


def compute_additive_measures(context: AuditContext, compute: MeasureFunction) -> Iterator[RawMeasure]:
    """Yield `compute(context)`, whose counts add up across periods. Disclosure then computes it for each subperiod."""
    for measure in compute(context):
        measure.recompute = compute
        yield measure
