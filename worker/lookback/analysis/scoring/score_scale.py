"""The direction of scores and amounts, and whether a score is a probability."""

from collections.abc import Hashable

import numpy as np
from scipy import special

from lookback.analysis.context import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.distributions import ValueGetter, compute_median, get_log_column
from lookback.analysis.targets import get_main_target
from lookback.config.log import Amount, ScoreKind
from lookback.config.validation import Scaling
from lookback.models.multiclass import ArgmaxModel
from lookback.models.probabilities import is_probability_scale, to_favourable_probability
from lookback.stats.arrays import FloatArray, filter_rows
from lookback.stats.distribution import Distribution

MAX_UNSCORED_PROPORTION = 0.01  # with more null scores, a set of decisions has no predicted rate


@cache_per_audit
def get_score_sign(context: AuditContext) -> int | None:
    """Return 1 if a higher logged score is favourable, -1 if a lower one is, and None if that cannot be determined."""
    if context.system.score is None:
        return None
    if cutoff := context.system.score.favourable:
        return cutoff.sign
    favourable, adverse = (compute_median(context, _get_scores_with_label, label) for label in (1, 0))
    return None if favourable is None or adverse is None else int(np.sign(favourable - adverse)) or None


def _get_scores_with_label(shard: Shard, label: int) -> FloatArray:
    return np.where(get_main_target(shard).values == label, shard.decisions.get_column("score"), np.nan)


def get_amount_sign(amount: Amount) -> int:
    return 1 if amount.favourable == "higher" else -1


def get_declared_kind(context: AuditContext) -> ScoreKind | None:
    return context.system.score.kind if context.system.score else None


def get_scaling(context: AuditContext) -> Scaling | None:
    return context.system.score.scaling if context.system.score else None


def are_probabilities(context: AuditContext, get_scores: ValueGetter, *args: Hashable) -> bool:
    """Return whether `get_scores(shard, *args)` are probabilities. `score.kind` also applies to the models' scores."""
    if args and isinstance(context.models.get(str(args[0])), ArgmaxModel):
        return False  # its score leaves out all classes but two
    return get_declared_kind(context) in (None, "probability") and is_unit_scale(context, get_scores, *args)


@cache_per_audit
def is_unit_scale(context: AuditContext, get_scores: ValueGetter, *args: Hashable) -> bool:
    """Return whether the period's `get_scores(shard, *args)` are fractions from 0 to 1."""
    fraction_count, others = _count_fractions(context, get_scores, *args)
    scores, counts = np.append(others.values, 0.5), np.append(others.counts, fraction_count)  # any fraction would do
    return is_probability_scale(scores[counts > 0], counts[counts > 0])


@statistic
def _count_fractions(shard: Shard, get_scores: ValueGetter, *args: Hashable) -> tuple[int, Distribution]:
    """Return the number of scores strictly between 0 and 1, and the distribution of the others."""
    scores = get_scores(shard, *args)
    fraction_mask = (scores > 0) & (scores < 1)
    return int(np.count_nonzero(fraction_mask)), Distribution.from_values(filter_rows(scores, ~fraction_mask))


def has_logged_probabilities(context: AuditContext) -> bool:
    """Return whether the logged score is a probability, or has a `score.scaling`, and a known direction."""
    is_scaled = get_scaling(context) is not None
    return get_score_sign(context) is not None and (is_scaled or are_probabilities(context, get_log_column, "score"))


@cache_per_audit
def get_favourable_probabilities(shard: Shard) -> FloatArray:
    """Return the logged score as the probability of a favourable outcome. All are NaN if it is no probability."""
    sign = get_score_sign(shard.context)
    if sign is None or not has_logged_probabilities(shard.context):
        return np.broadcast_to(np.nan, len(shard))
    return convert_to_probabilities(shard.context, shard.decisions.get_column("score"), sign)


def to_probabilities(scores: FloatArray, sign: int) -> FloatArray:
    """Return `to_favourable_probability(scores, sign)`, without a copy if that changes no score."""
    is_unchanged = sign > 0 and not ((scores < 0) | (scores > 1)).any()
    return scores if is_unchanged else to_favourable_probability(scores, sign)


def convert_to_probabilities(context: AuditContext, scores: FloatArray, sign: int) -> FloatArray:
    """Return the probability of a favourable outcome for `scores`, which are probabilities or scaled points."""
    if (scaling := get_scaling(context)) is None:
        return to_probabilities(scores, sign)
    doubling_counts = sign * (scores - scaling.base_points) / scaling.points_to_double
    return np.asarray(special.expit(np.log(scaling.base_odds) + np.log(2) * doubling_counts))
