"""The sample of a pair of groups, on which the cross-fitted gap and the regressions are estimated."""

from dataclasses import dataclass

import numpy as np

from lookback.analysis import AuditContext, Shard, cache_per_audit, statistic
from lookback.analysis.contingency import Margin
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.sampling import draw_uniform_sample, hash_rows, hash_subjects, select_sample_rows
from lookback.analysis.self_weighting import get_max_weights
from lookback.checks.fairness.adjusted.factors import Response, get_factors, get_response_values
from lookback.stats.arrays import BoolArray, FloatArray, IntArray
from lookback.stats.cross_fitting import EncodedFactors, get_split_count, predict_out_of_fold

SAMPLE_PURPOSE = "adjusted"


@dataclass(frozen=True)
class CrossFit:
    """Out-of-fold predictions for the rows of a pair of groups."""

    category_codes: IntArray  # one column for each categorical factor
    predictions: FloatArray  # of the response
    propensities: FloatArray  # of membership of the first group


def draw_pair_sample(margin: Margin, response: Response, index: int, reference_index: int) -> tuple[Shard, BoolArray]:
    """Return the sampled rows of two groups, and the mask of those in the group at `index`."""
    sample = _draw_margin_sample(margin.context, margin, response)
    group_codes = margin.group_codes[get_membership(sample).cell_codes]
    pair_mask = (group_codes == index) | (group_codes == reference_index)
    return select_sample_rows(sample, pair_mask), group_codes[pair_mask] == index


def fit_pair(margin: Margin, response: Response, index: int, reference_index: int) -> CrossFit:
    """Return the predictions for the rows of `draw_pair_sample`. Each pair is fitted once, whatever its order."""
    if index < reference_index:
        return _fit_ordered_pair(margin.context, margin, response, index, reference_index)
    fit = _fit_ordered_pair(margin.context, margin, response, reference_index, index)
    return CrossFit(fit.category_codes, fit.predictions, 1 - fit.propensities)


@cache_per_audit
def encode_sample(sample: Shard) -> tuple[EncodedFactors, FloatArray]:
    """Return the factors, and the hashes that assign the folds."""
    hashes = [hash_subjects(sample, f"adjusted folds {i}") for i in range(get_split_count(len(sample)))]
    return EncodedFactors.from_frame(get_factors(sample)), np.array(hashes)


@statistic
def sum_response_by_cell(shard: Shard, response: Response) -> GroupedSums:
    return get_membership(shard).sum_values(get_response_values(shard, response))


@cache_per_audit
def _fit_ordered_pair(
    context: AuditContext, margin: Margin, response: Response, index: int, reference_index: int
) -> CrossFit:
    sample, member_mask = draw_pair_sample(margin, response, index, reference_index)
    (factors, hashes), values = encode_sample(sample), get_response_values(sample, response)
    return CrossFit(
        factors.category_codes,
        predict_out_of_fold(factors, values, hashes, is_binary=response == "decision"),
        predict_out_of_fold(factors, member_mask.astype(float), hashes, is_binary=True),
    )


@cache_per_audit
def _draw_margin_sample(context: AuditContext, margin: Margin, response: Response) -> Shard:
    """Draw about `samples.adjusted` rows that have `response`. Groups below an equal share are kept whole.

    A row's probability is proportional to its `log.weight` within its group, so the sample needs no weights to
    compare like with like.
    """
    max_weights = np.zeros(len(margin.groups))
    np.maximum.at(max_weights, margin.group_codes, get_max_weights(context))
    weights = margin.sum_counts(sum_response_by_cell(context, response).counts).weights
    sizes = weights / max_weights * margin.publishable_mask
    sorted_sizes = np.sort(sizes)
    remaining_sizes = context.system.samples.adjusted - (np.cumsum(sorted_sizes) - sorted_sizes)
    quota = np.max(remaining_sizes / np.arange(len(sizes), 0, -1))
    probabilities = (np.minimum(quota / np.maximum(sizes, 1), 1) / max_weights * margin.publishable_mask)[
        margin.group_codes
    ]

    def select_rows(shard: Shard) -> BoolArray:
        row_probabilities = shard.apply_weights(probabilities.take(get_membership(shard).cell_codes))
        drawn_mask = hash_rows(shard, SAMPLE_PURPOSE) < row_probabilities
        return drawn_mask & ~np.isnan(get_response_values(shard, response))

    return draw_uniform_sample(context, SAMPLE_PURPOSE, context.decision_count, select_rows)
