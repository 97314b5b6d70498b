"""The metric registry: the definition of each metric, parsed from reports/rules/CHECK.toml or CHECK/*.toml."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

import msgspec

from lookback.results.measures import Measure

LIMIT_TOLERANCE = 1e-9  # (12/20) / (15/20) is exactly 0.8, so floating-point error must not fail it at a limit of 0.8


class MetricDefinition(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One table of a rules file.

    `sentence`, `next_step`, `finding_key` and `affected_count` are Jinja templates. Their variables are `m`, the
    measure, and `feature`, the label of its feature.
    """

    label: str
    style: Literal["number", "ratio", "percent", "points", "integer"] = "number"  # "points" are percentage points
    direction: Literal["lower_is_better", "higher_is_better", "two_sided"] = "lower_is_better"
    null_value: float = 0  # the value that means no effect; of the gap, if the measure has one
    limit: float | None = None  # without one, the metric is descriptive unless [policy] sets a limit
    evaluated_scenario: str | None = None  # if set, measures of other scenarios get no status
    priority: int = 50  # findings are sorted by descending priority
    sentence: str = "The value is {{ m.value|number }}."
    next_step: str = "Find the cause, and record what was decided."
    finding_key: str = "{{ m.metric }}"  # failed measures of one check with the same key form one finding
    consequence_of: tuple[
        str, ...
    ] = ()  # if one of these metrics fails for the same scores, a failure joins its finding
    affected_count: str = ""  # the number of people that a failure affects
    report_significant_gap: bool = False  # add a note if a measure passes but is significantly below `null_value`


MetricRegistry = Mapping[tuple[str, str], MetricDefinition]  # keyed by (check, metric)


@cache
def load_metric_registry() -> MetricRegistry:
    """Return all metric definitions with their default limits, ordered by check name and then as in the file."""
    directory = Path(str(files("lookback").joinpath("reports", "rules")))
    return {
        (path.relative_to(directory).parts[0].removesuffix(".toml"), metric): definition
        for path in sorted(directory.rglob("*.toml"))
        for metric, definition in msgspec.toml.decode(path.read_bytes(), type=dict[str, MetricDefinition]).items()
    }


def get_metric_definition(measure: Measure) -> MetricDefinition:
    """Return the definition of the measure's metric. Its `limit` is the default; `measure.limit` is the applied one."""
    return load_metric_registry()[measure.check, measure.metric]
