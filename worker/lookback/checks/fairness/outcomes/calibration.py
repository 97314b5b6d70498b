"""The calibration error of the logged probabilities within each group."""

from collections.abc import Iterator

import numpy as np

from lookback.analysis import RawMeasure, Shard, statistic
from lookback.analysis.clustering import compute_design_effect
from lookback.analysis.contingency import Margin
from lookback.analysis.membership import get_membership
from lookback.analysis.scoring.score_scale import get_favourable_probabilities, has_logged_probabilities
from lookback.checks.fairness.contrasts import build_measure
from lookback.stats.arrays import IntArray
from lookback.stats.calibration import estimate_calibration_error
from lookback.stats.distribution import ScoresByOutcome, allocate_values, tabulate_outcomes_by_code


def measure_group_calibration(margin: Margin) -> Iterator[RawMeasure]:
    context = margin.context
    if not has_logged_probabilities(context):
        return
    probabilities_by_group, subjects_by_cell = _tabulate_probabilities(context, margin)
    subject_counts = margin.sum_cells(subjects_by_cell)
    for index in np.flatnonzero(margin.publishable_mask):
        yield build_measure(
            "group_calibration_error",
            margin.groups[index],
            **estimate_calibration_error(probabilities_by_group[index], design_effect=compute_design_effect(context)),
            population="labelled",
            subject_count=int(subject_counts[index]),
            omit_if_suppressed=True,
        )


@statistic
def _tabulate_probabilities(shard: Shard, margin: Margin) -> tuple[list[ScoresByOutcome], IntArray]:
    """Return the probabilities by outcome in each group of `margin`, and the subjects behind them in each cell."""
    membership = get_membership(shard)
    probabilities, outcomes = get_favourable_probabilities(shard), shard.decisions.get_column("outcome")
    group_codes, max_values = margin.group_codes.take(membership.cell_codes), allocate_values(margin.decision_counts)
    return (
        tabulate_outcomes_by_code(probabilities, outcomes, group_codes, max_values, shard.weight_terms),
        membership.count_subjects(~np.isnan(probabilities + outcomes)),
    )
