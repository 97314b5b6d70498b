"""Validates the direction and scale of score.favourable against the records of a file audit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookback import formatting
from lookback.config import System
from lookback.config.log import Score
from lookback.errors import InputError
from lookback.records.decisions import Decisions
from lookback.records.partitions import aggregate_partitions
from lookback.stats.distribution import Distribution


def check_cutoff_direction(system: System, shards: Sequence[Decisions]) -> None:
    """Raise `InputError` if the favourable side of the cutoff has a significantly lower favourable rate.

    The rate is that of the decisions or, if the system has no [decision] table, of the outcomes.
    """
    score, cutoff = system.score, shards[0].cutoff
    if not (score and cutoff and score.check_direction):
        return
    if any(model.favourable and model.favourable.sign != cutoff.sign for model in system.models.values()):
        return
    if not system.decision:
        _check_scale(score, shards)
    label_name = "decision" if system.decision else "outcome"

    def count_labels(decisions: Decisions) -> NDArray[np.intp]:
        scores, labels = map(decisions.get_column, ("score", "favourable" if system.decision else "outcome"))
        is_complete = ~np.isnan(scores) & ~np.isnan(labels)
        return np.bincount(cutoff.is_favourable(scores[is_complete]) * 2 + labels[is_complete].astype(int), minlength=4)

    contingency_table = aggregate_partitions(count_labels, shards).reshape(2, 2)
    if not contingency_table.sum(axis=1).all():
        return
    other_rate, favoured_rate = contingency_table[:, 1] / contingency_table.sum(axis=1)
    if favoured_rate >= other_rate:
        return
    from scipy.stats import fisher_exact

    if fisher_exact(contingency_table, alternative="less").pvalue < 1e-4:
        opposite_operator = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}[cutoff.operator]
        raise InputError(
            f'score.favourable = "{score.favourable}" appears to point the wrong way: '
            f"{formatting.format_percent(favoured_rate, 0)} of the records whose {score.field!r} satisfies it have a "
            f"favourable {label_name}, compared with {formatting.format_percent(other_rate, 0)} of the others. "
            f'Write "{opposite_operator}{str(score.favourable).removeprefix(cutoff.operator)}" or correct '
            f"{label_name}.favourable. If the direction is intended, set score.check_direction = false."
        )


def _check_scale(score: Score, shards: Sequence[Decisions]) -> None:
    """Raise `InputError` if the cutoff is a percentage and the scores are fractions, or the reverse."""
    if not (threshold := score.favourable and score.favourable.value):
        return

    def tabulate_positive_scores(decisions: Decisions) -> Distribution:
        scores = decisions.get_column("score")
        return Distribution.from_values(scores[scores > 0])

    if (scores := aggregate_partitions(tabulate_positive_scores, shards)).size < 20:
        return
    if (scores.values[-1] <= 1 and threshold >= 2) or (scores.values[0] >= 2 and 0 < threshold < 1):
        raise InputError(
            f'score.favourable = "{score.favourable}" is on another scale than {score.field!r}, whose positive values '
            f"have median {scores.get_quantiles(0.5):g}. Correct it or, if it is intended, "
            "set score.check_direction = false."
        )
