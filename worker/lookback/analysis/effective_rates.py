"""Rates on their effective numbers of trials, which allow for weights and for repeated subjects."""

import numpy as np

from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.context import AuditContext
from lookback.analysis.contingency import Margin
from lookback.analysis.grouped_sums import GroupedSums
from lookback.stats.rate_counts import Rate
from lookback.stats.weighted_counts import WeightedRate


def compute_effective_rates(context: AuditContext, sums: GroupedSums, margin: Margin | None = None) -> Rate:
    """Return the rate of each code of `sums` or, if those are cells, of each group of `margin`."""
    totals, events, trials = sums.totals.values, sums.events, sums.counts
    if margin:
        totals, events, trials = margin.sum_cells(totals), margin.sum_counts(events), margin.sum_counts(trials)
    counts = totals * (trials.rows / np.where(trials.rows > 0, trials.weights, 1))
    design_effects = compute_design_effect(context) * WeightedRate(events, trials).weight_effect
    return Rate(np.minimum(counts, trials.rows), trials.rows).apply_design_effect(design_effects)
