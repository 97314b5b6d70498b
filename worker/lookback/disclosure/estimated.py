"""Protects the figures of estimated groups, whose sizes are effective ones and differ from figure to figure.

The groups of an estimated attribute add up to the total, and so do those within each recorded group. So a withheld
figure would follow from the others, and some of those are withheld too. A finding is chosen last, and keeps its
verdict.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from lookback.analysis import AuditContext, RawMeasure
from lookback.analysis.context import GroupKey, to_group_key
from lookback.analysis.estimated.group_weights import is_estimated_group
from lookback.analysis.estimated.margins import EstimatedMargin, Variable, list_estimated_margins
from lookback.disclosure.published_sums import PublishedSums
from lookback.disclosure.significance import list_cited_groups, may_be_finding, suppress_estimates
from lookback.disclosure.stages import get_later_results
from lookback.results import MIN_CELL_SIZE
from lookback.stats.arrays import FloatArray


def is_about_estimated_group(context: AuditContext, measure: RawMeasure) -> bool:
    return is_estimated_group(context.system, measure.group or measure.reference)


def suppress_estimated_measures(context: AuditContext, measures: Sequence[RawMeasure]) -> None:
    """Set `withheld` on the measures of estimated groups that would give away another withheld one of `measures`."""
    families: dict[Hashable, list[RawMeasure]] = defaultdict(list)
    for measure in measures if context.system.estimated else ():
        feature = measure.feature if measure.group else None  # the feature of a widest gap is its attribute
        families[measure.source, measure.population, feature, measure.target, measure.scenario].append(measure)
    stage_names = [stage.name for stage in context.system.decided_stages]
    earlier_keys: set[GroupKey] = set()  # a stage's size is the result of the one before
    for family in families.values():
        source = family[0].source or context
        estimated = [measure for measure in family if is_about_estimated_group(context, measure)]
        withheld_keys = {
            to_group_key(m.group) for m in family if m.withheld and not m.segment and (m.group or not m.reference)
        }
        stage = family[0].target if family[0].target in stage_names else None
        # The figure of a recorded group, or of everyone, is the sum of its estimated parts.
        for measure in estimated:
            for group in list_cited_groups(measure):
                recorded_key = tuple(item for item in group if item[0] not in context.system.estimated)
                if recorded_key in source.suppressed_groups:
                    measure.withheld = True
                elif recorded_key in withheld_keys:
                    suppress_estimates(source, measure)
        suppressed_keys = earlier_keys if stage else set()
        for margin in list_estimated_margins(source) if estimated else ():
            suppressed_keys |= _select_suppressed_groups(margin, estimated, stage)
        for measure in estimated:
            if not suppressed_keys.isdisjoint(list_cited_groups(measure)):
                suppress_estimates(source, measure)
            if measure.withheld and stage:
                measure.n = None


def _select_suppressed_groups(
    margin: EstimatedMargin, family: Sequence[RawMeasure], stage: str | None
) -> set[GroupKey]:
    """Admit the groups of `margin` in order of importance, and return those that cannot be admitted."""
    index_by_key = {to_group_key(group): index for index, group in enumerate(margin.groups)}
    sizes = np.full(len(index_by_key), np.inf)
    for measure in family:
        if (index := index_by_key.get(to_group_key(measure.group))) is not None and measure.subject_count:
            sizes[index] = min(sizes[index], measure.subject_count)
    if stage and not margin.recorded:  # the end-to-end rate gives the final results of those who went on
        later_sizes = margin.estimate_means(Variable(get_later_results, (stage,)), "corrected").effective_sizes
        sizes = np.minimum(sizes, np.where(later_sizes > 0, later_sizes, np.inf))
    small_mask = sizes < MIN_CELL_SIZE
    if not small_mask.any():
        return set()
    finding_keys = {key for m in family if may_be_finding(margin.context, m) for key in list_cited_groups(m)}
    reference_keys = {to_group_key(measure.reference) for measure in family}
    # A group without records has no size, and hides nothing.
    empty_keys = {to_group_key(measure.group) for measure in family if measure.subject_count == 0}
    sizes[np.isinf(sizes) & [key in empty_keys for key in index_by_key]] = 0
    sizes = np.minimum(sizes, margin.context.decision_count)
    published, suppressed_keys = _publish_totals(margin, sizes), set()
    for key, index in sorted(
        index_by_key.items(),
        key=lambda item: (item[0] not in finding_keys, item[0] not in reference_keys, -sizes[item[1]]),
    ):
        cell_mask = np.arange(len(sizes)) == index
        if not sizes[index]:
            continue
        if small_mask[index] or published.may_disclose(cell_mask[sizes > 0]):
            suppressed_keys.add(key)
        else:
            published.add(cell_mask[sizes > 0])
    return suppressed_keys


def _publish_totals(margin: EstimatedMargin, sizes: FloatArray) -> PublishedSums:
    """Return the sums over the non-empty groups of `margin` that coarser figures give."""
    published = PublishedSums(sizes[sizes > 0])
    block_codes, name_codes = np.divmod(np.arange(len(sizes))[sizes > 0], len(margin.estimated.names))
    # With a remainder, a total includes enough subjects who are in no published group.
    for codes in (
        *([] if margin.estimated.has_remainder else [block_codes]),
        *([name_codes] if margin.recorded else []),
    ):
        for code in np.unique(codes):
            published.add(codes == code)
    return published
