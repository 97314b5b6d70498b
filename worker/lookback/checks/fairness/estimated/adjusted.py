"""Compares one estimated group with another among people who are alike, on a sample with cross-fitted predictions."""

import numpy as np

from lookback.analysis import AuditContext, Shard, cache_per_audit
from lookback.analysis.estimated.margins import EstimatedMargin, Variable
from lookback.analysis.estimated.membership import Estimator, get_memberships
from lookback.analysis.sampling import draw_uniform_sample
from lookback.analysis.self_weighting import mark_thinned_rows
from lookback.analysis.subjects import get_subject_codes
from lookback.checks.fairness.adjusted.comparison import NO_OVERLAP_REASON, Comparison, GroupSummary, mask_overlap
from lookback.checks.fairness.adjusted.factors import Response, get_response_values
from lookback.checks.fairness.adjusted.sample import SAMPLE_PURPOSE, encode_sample
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import BoolArray, FloatArray
from lookback.stats.cross_fitting import predict_out_of_fold
from lookback.stats.fractional_partialling_out import FractionalPair


@cache_per_audit
def summarize_estimated_groups(context: AuditContext, margin: EstimatedMargin, response: Response) -> GroupSummary:
    variable = Variable(get_response_values, (response,), is_binary=response == "decision")
    means = margin.estimate_means(variable, "corrected")
    return GroupSummary(means.row_counts.round(), means.effective_sizes, means.values)


@cache_per_audit
def compare_estimated_pair(
    context: AuditContext,
    margin: EstimatedMargin,
    response: Response,
    estimator: Estimator,
    index: int,
    reference_index: int,
) -> Comparison | str:
    """Compare two groups of a single attribute. Return a reason for the report if that is impossible."""
    sample, attribute, indices = _draw_sample(context, response), margin.estimated.attribute, [index, reference_index]
    pair = FractionalPair(get_memberships(sample, attribute, estimator)[indices], get_subject_codes(sample))
    if pair.effective_size < MIN_CELL_SIZE:
        fix = "Trim the largest weights, or raise" if context.is_weighted else "Raise"
        return f"The sample has too few people of these estimated groups. {fix} samples.adjusted."
    values, predictions = get_response_values(sample, response), _predict_response(context, response)
    propensities = np.array([_predict_membership(context, response, attribute, i) for i in indices])
    uncertainty = margin.estimated.uncertainties[indices].max() * (estimator == "corrected")
    gap = pair.estimate_gap(values, predictions, propensities, uncertainty, is_binary=response == "decision")
    if gap is None:
        return NO_OVERLAP_REASON
    summary, overlap = summarize_estimated_groups(context, margin, response), pair.estimate_overlap(propensities)
    is_whole = not context.is_weighted and len(sample) < context.system.samples.adjusted
    row_count, reference_row_count = map(round, summary.row_counts[indices] if is_whole else pair.sizes)
    masked_overlap = mask_overlap(overlap, (1 - overlap) * min(row_count, summary.subject_counts[index]))
    return Comparison(gap, "cross_fitted", row_count, reference_row_count, masked_overlap)


@cache_per_audit
def _draw_sample(context: AuditContext, response: Response) -> Shard:
    """Draw up to `samples.adjusted` rows that have `response`, each with a probability proportional to its weight."""

    def select_rows(shard: Shard) -> BoolArray:
        return mark_thinned_rows(shard) & ~np.isnan(get_response_values(shard, response))

    return draw_uniform_sample(context, SAMPLE_PURPOSE, context.system.samples.adjusted, select_rows)


@cache_per_audit
def _predict_response(context: AuditContext, response: Response) -> FloatArray:
    sample = _draw_sample(context, response)
    factors, hashes = encode_sample(sample)
    return predict_out_of_fold(factors, get_response_values(sample, response), hashes, is_binary=response == "decision")


@cache_per_audit
def _predict_membership(context: AuditContext, response: Response, attribute: str, index: int) -> FloatArray:
    """Return the probability of the group at `index` given the factors: the mean of its corrected membership."""
    sample = _draw_sample(context, response)
    factors, hashes = encode_sample(sample)
    return predict_out_of_fold(factors, get_memberships(sample, attribute, "corrected")[index], hashes, is_binary=False)
