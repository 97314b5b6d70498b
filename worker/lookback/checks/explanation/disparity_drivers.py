"""Decomposes the gap between two groups' mean scores into one contribution per feature."""

import numpy as np

from lookback.analysis import AuditContext, CheckOutput, RawMeasure
from lookback.analysis.contingency import Margin, get_contingency_table
from lookback.analysis.explanations.sampled_explanations import AttributedSample
from lookback.analysis.membership import get_membership
from lookback.analysis.reference_group import select_decision_reference, select_reference_index
from lookback.explainability.explainer import ModelExplainer
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.explanation import DisparityDriverDetail
from lookback.stats.arrays import BoolArray
from lookback.stats.weights import MeanEstimate, estimate_mean, estimate_mean_difference

_MAX_DRIVERS_PER_GROUP = 6


def measure_disparity_drivers(
    context: AuditContext, explainer: ModelExplainer, attributed: AttributedSample
) -> CheckOutput:
    """Yield the largest contributions to each group's gap. A negative one is unfavourable to the group."""
    scored, membership = attributed.scored, get_membership(attributed.scored.sample)
    signed_values = explainer.sign * attributed.attributions.values
    for margin in get_contingency_table(context).single_margins:
        group_codes = margin.group_codes[membership.cell_codes]
        row_counts = margin.sum_cells(membership.count_rows())
        subject_counts = margin.sum_cells(membership.count_subjects())
        estimates = {
            index: estimate_mean(signed_values[group_codes == index], scored.weights[group_codes == index])
            for index in np.flatnonzero(row_counts).tolist()
        }
        reference_index = _select_reference(margin, estimates, subject_counts >= MIN_CELL_SIZE)
        if reference_index is None:
            continue
        reference_estimate = estimates.pop(reference_index)
        for index, estimate in estimates.items():
            gaps = estimate_mean_difference(estimate, reference_estimate)
            for column in np.argsort(-np.abs(gaps.value), kind="stable")[:_MAX_DRIVERS_PER_GROUP]:
                yield RawMeasure(
                    "explanation",
                    "disparity_driver",
                    margin.groups[index],
                    explainer.scorer.feature_names[column],
                    explainer.model_name,
                    **gaps.get_fields(column),
                    n=int(row_counts[index]),
                    reference=margin.groups[reference_index],
                    usable=scored.usable_proportion,
                    unit=attributed.attributions.method.scale.unit,
                    detail=DisparityDriverDetail(round(float(gaps.value.sum()), 9)),
                    subject_count=int(min(subject_counts[index], subject_counts[reference_index])),
                    omit_if_suppressed=True,  # the selection and order of features depend on the group's values
                )


def _select_reference(margin: Margin, estimates: dict[int, MeanEstimate], candidate_mask: BoolArray) -> int | None:
    """Return the reference of the impact ratios, so that both measures describe the same gap.

    A system without binary decisions has no impact ratios. Its groups are ranked by their mean score.
    """
    if (reference_index := select_decision_reference(margin, candidate_mask)) is not None:
        return reference_index
    mean_scores = np.zeros(len(margin.groups))
    mean_scores[list(estimates)] = [estimate.mean.sum() for estimate in estimates.values()]
    return select_reference_index(margin, np.where(candidate_mask, margin.decision_counts, 0), mean_scores)
