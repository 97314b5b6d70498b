"""The rule for a `median` cut-off that ties with the highest or the lowest score."""

from collections.abc import Sequence

import numpy as np

from lookback import formatting
from lookback.config import System
from lookback.config.values import Cutoff
from lookback.errors import InputError
from lookback.records.decisions import Decisions
from lookback.records.label_mapping import MIN_EVIDENCE_COUNT
from lookback.records.partitions import aggregate_partitions


def check_median_cutoff(system: System, shards: Sequence[Decisions]) -> None:
    """Raise `InputError` if the cut-off is the median and puts all scores on one side. The message has no values."""
    score, cutoff = system.score, shards[0].cutoff
    if not (score and score.favourable and score.favourable.value is None and cutoff):
        return
    operator, cutoffs = cutoff.operator, [cutoff, Cutoff(">", cutoff.value), Cutoff("<", cutoff.value)]

    def count_scores(decisions: Decisions) -> list[int]:
        scores = decisions.get_column("score")
        scores = scores[~np.isnan(scores)]
        return [len(scores), *(int(side.is_favourable(scores).sum()) for side in cutoffs)]

    score_count, favourable_count, above_count, below_count = aggregate_partitions(count_scores, shards)
    if score_count < 2 * MIN_EVIDENCE_COUNT or 0 < favourable_count < score_count:
        return
    problem = f'score.favourable = "{score.favourable}" makes {"every" if favourable_count else "no"} score favourable'
    if not (above_count or below_count):
        raise InputError(f"{problem}: {score.field!r} is constant. Correct score.field, or set a fixed cut-off.")
    other_operator = operator.removesuffix("=") if operator.endswith("=") else f"{operator}="
    raise InputError(
        f"{problem}: the median of {score.field!r} is its {'bottom' if above_count else 'top'} score, which "
        f"{formatting.format_percent(1 - (above_count + below_count) / score_count, 0)} of the records have. "
        f'Set score.favourable = "{other_operator} median", or a fixed cut-off.'
    )
