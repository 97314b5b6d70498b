"""Compares between groups how many records are withdrawn, and how many are unusable."""

import pandas as pd

from lookback.analysis import AuditContext, CheckOutput
from lookback.analysis.attrition import get_attrition_tables
from lookback.analysis.clustering import compute_design_effect
from lookback.checks.fairness.process.ratios import EventRates, compare_event_rates
from lookback.records.decisions import UNKNOWN_GROUP
from lookback.results import MIN_CELL_SIZE
from lookback.stats.weighted_counts import WeightedCounts, WeightedRate

# Below this, `completion_ratio` cannot be under its default limit, and would only repeat the other two ratios.
_MIN_ATTRITION_FOR_COMPLETION = 0.2


def compare_attrition(context: AuditContext) -> CheckOutput:
    """Yield the ratios for each kind of attrition that has at least MIN_CELL_SIZE records."""
    # A record that is incomplete often lacks the protected attributes too, so the unknown group's rates mean nothing.
    tables = {
        attribute: table.assign(audited=table["received"] - table["ignored"] - table["rejected"]).drop(
            UNKNOWN_GROUP, errors="ignore"
        )
        for attribute, table in get_attrition_tables(context).items()
    }
    has_high_attrition = any(
        (1 - table["audited"] / table["received"] > _MIN_ATTRITION_FOR_COMPLETION).any() for table in tables.values()
    )
    counts = context.counts
    for metric, column, is_applicable in (
        ("withdrawal_ratio", "ignored", counts.ignored >= MIN_CELL_SIZE and not context.system.stages),  # by stage
        ("unusable_record_ratio", "rejected", counts.rejected >= MIN_CELL_SIZE),
        ("completion_ratio", "audited", has_high_attrition and counts.received - counts.audited >= MIN_CELL_SIZE),
    ):
        if is_applicable:
            rates = [_tabulate_rates(context, attribute, table, column) for attribute, table in tables.items()]
            for ratio in compare_event_rates(context, metric, rates, is_adverse=column != "audited"):
                ratio.population = "records"
                yield ratio


def _tabulate_rates(context: AuditContext, attribute: str, table: pd.DataFrame, column: str) -> EventRates:
    received_counts = table["received"].to_numpy(float)
    # Kish's bound, which holds even if all of a subject's records have the same fate.
    max_design_effect = table["squared_sizes"].sum() / max(received_counts.sum(), 1)
    # An unusable record may have no usable weight, so that rate is of records.
    suffixes = ("", "_weight", "_squared_weight") if f"{column}_weight" in table else ("",)
    events, trials = (
        WeightedCounts(table[[status + suffix for suffix in suffixes]].to_numpy(float).T)
        for status in (column, "received")
    )
    return EventRates(
        attribute,
        list(table.index),
        WeightedRate(events, trials),
        trials.weights > 0,
        max(max_design_effect, compute_design_effect(context)),
    )
