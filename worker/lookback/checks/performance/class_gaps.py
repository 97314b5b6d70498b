"""Compares the recall of each class between groups."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import comb

import numpy as np

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.cohorts.outcomes import compute_labelled_proportion
from lookback.analysis.context import to_group_key
from lookback.analysis.contingency import get_contingency_table
from lookback.analysis.effective_rates import compute_effective_rates
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.reference_group import select_reference_index
from lookback.results.details.fairness import ErrorRateDetail
from lookback.stats.comparisons import compute_wilson_interval, estimate_rate_difference, run_equal_rates_test
from lookback.stats.multiple_testing import DECISION_CLASSES_ALPHA, MAX_TARGET_FAMILIES, get_bonferroni_confidence


def compare_class_recalls(
    context: AuditContext, sums_by_class: Mapping[str, GroupedSums], recalls: Sequence[RawMeasure]
) -> Iterator[RawMeasure]:
    """Yield each group's recall less its reference's. It is suppressed if either of those `recalls` is."""
    margins = get_contingency_table(context).single_margins
    pair_count = sum(comb(np.count_nonzero(margin.publishable_mask), 2) for margin in margins)
    confidence = get_bonferroni_confidence(
        DECISION_CLASSES_ALPHA / MAX_TARGET_FAMILIES, pair_count * len(sums_by_class)
    )
    recall_by_key = {(recall.scenario, to_group_key(recall.group)): recall for recall in recalls}
    for (name, sums), margin in product(sums_by_class.items(), margins):
        sizes, rate = margin.sum_cells(sums.row_counts), compute_effective_rates(context, sums, margin)
        if (reference_index := select_reference_index(margin, sizes, compute_wilson_interval(rate).low)) is None:
            continue
        reference_rate = rate.select_groups(np.full(len(sizes), reference_index))
        differences = estimate_rate_difference(rate, reference_rate, confidence)
        _, p_values = run_equal_rates_test(rate, reference_rate)
        for index in np.flatnonzero((sizes > 0) & (np.arange(len(sizes)) != reference_index)):
            group, reference = margin.groups[index], margin.groups[reference_index]
            sources = tuple(recall_by_key[name, to_group_key(side)] for side in (group, reference))
            yield RawMeasure(
                "performance",
                "class_recall_difference",
                group,
                scenario=name,
                **differences.get_fields(index),
                n=sizes[index],
                reference=reference,
                p=p_values[index],
                confidence=confidence,
                detail=ErrorRateDetail(reference_value=round(sources[1].value or 0, 9)),
                usable=compute_labelled_proportion(context),
                population="labelled",
                subject_count=min(source.subject_count or 0 for source in sources),
                derived_from=sources,
                omit_if_suppressed=True,
            )
