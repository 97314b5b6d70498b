"""The rate, median cost and changed features of the counterfactuals for a sample of adverse decisions."""

from collections.abc import Iterator
from functools import partial

from lookback.analysis import AuditContext, CheckOutput, RawMeasure, RawSeries, Shard
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.explanations.sampled_explanations import find_sample_counterfactuals
from lookback.analysis.grouped_sums import sum_overall
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import MeasureFields, estimate_by_group, estimate_overall
from lookback.analysis.sampling import get_weights, is_partial
from lookback.analysis.subjects import count_subjects
from lookback.explainability.recourse.actionable_features import get_change_mask
from lookback.explainability.recourse.search import CounterfactualSearch
from lookback.results import Group
from lookback.results.series import RecourseSearchData
from lookback.stats.arrays import FloatArray
from lookback.stats.weights import estimate_median

_COST_UNIT = "standard deviations"


def measure_counterfactuals(context: AuditContext, search: CounterfactualSearch) -> CheckOutput:
    model = search.scorer.model.name
    scored, counterfactuals = find_sample_counterfactuals(context, model)
    found_mask, usable = counterfactuals.found_mask, scored.usable_proportion
    build_measure = partial(RawMeasure, "recourse", model=model, population="adverse")

    sums = get_membership(scored.sample).sum_values(found_mask)
    rates = [
        build_measure("recourse_rate", group, usable=usable, **fields)
        for group, fields in [(None, estimate_overall(context, sums)), *estimate_by_group(context, sums)]
    ]
    yield from rates

    solved = scored.select_rows(found_mask)
    costs = _estimate_median_costs(solved.sample, counterfactuals.costs[found_mask])
    for rate, (group, fields) in zip(rates, costs, strict=True):
        # The cost's `n` is the rate's numerator, so it must be suppressed with the rate.
        yield build_measure("recourse_cost", group, usable=usable, unit=_COST_UNIT, derived_from=(rate,), **fields)

    change_mask = get_change_mask(solved.cases, counterfactuals.rows[found_mask])
    for feature, column in zip(search.feature_names, search.columns, strict=True):
        fields = estimate_overall(context, sum_overall(solved.sample, change_mask[:, column]))
        yield build_measure("change_share", feature=feature, omit_if_suppressed=True, **fields)

    data = RecourseSearchData(model, search.feature_names, is_partial(scored.sample))
    yield RawSeries("recourse", "recourse_search", data)


def _estimate_median_costs(sample: Shard, costs: FloatArray) -> Iterator[tuple[Group | None, MeasureFields]]:
    """Yield the median of `costs` overall, then in each group of each protected attribute."""
    membership, weights = get_membership(sample), get_weights(sample)
    yield None, estimate_median(costs, weights) | {"subject_count": count_subjects(sample)}
    for margin in get_contingency_table(sample.context).single_margins:
        group_codes = margin.group_codes[membership.cell_codes]
        subject_counts = margin.sum_cells(membership.count_subjects())
        for index, group in enumerate(margin.groups):
            fields = estimate_median(costs[group_codes == index], weights[group_codes == index])
            yield group, fields | {"subject_count": int(subject_counts[index])}
