"""How often each logged reason is given with the adverse decisions of each group."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.analysis import AuditContext, RawMeasure, Shard, cache_per_audit, statistic
from lookback.analysis.estimated.margins import Variable, list_single_estimated_margins
from lookback.analysis.grouped_sums import GroupedSums
from lookback.analysis.membership import get_membership
from lookback.analysis.proportions import estimate_by_group, estimate_overall
from lookback.analysis.subjects import get_subject_codes
from lookback.analysis.targets import get_main_target
from lookback.checks.fairness.contrasts import build_measure
from lookback.checks.fairness.estimated.contrasts import EstimatedContrast
from lookback.config.values import normalize_category
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.file_review import NO_REASON, OTHER_REASON
from lookback.stats.arrays import FloatArray, IntArray, to_flags, to_narrow_codes

_METRIC = "logged_reason_share"
_MAX_NAMED_REASONS = 12


def measure_logged_reasons(context: AuditContext) -> Iterator[RawMeasure]:
    """Yield the proportion of adverse decisions that have each reason. A decision may have several."""
    if not (context.system.log.reasons and context.system.attributes):
        return
    feature_by_key = {normalize_category(code): name for code, name in context.system.log.reason_codes.items()}
    reasons = [_index_reasons(context)[0][code] for code in _select_named_codes(context)]
    for index, reason in enumerate([*reasons, OTHER_REASON, NO_REASON]):
        key: dict[str, Any] = {"feature": feature_by_key.get(normalize_category(reason)), "scenario": reason}
        sums = _sum_reason(context, index)
        for group, fields in [(None, estimate_overall(context, sums)), *estimate_by_group(context, sums)]:
            yield build_measure(_METRIC, group, **key, **fields, descriptive=True, population="adverse")
        for margin in list_single_estimated_margins(context):
            contrast = EstimatedContrast(margin, Variable(_mark_reason, (index,)), population="adverse")
            yield from contrast.measure(partial(_measure_estimated_groups, key))


def _measure_estimated_groups(key: dict[str, Any], contrast: EstimatedContrast) -> Iterator[RawMeasure]:
    intervals = contrast.means.compute_intervals()
    for index in contrast.list_indices():
        yield contrast.build_group_measure(_METRIC, index, **key, **intervals.get_fields(index), descriptive=True)


@cache_per_audit
def _index_reasons(context: AuditContext) -> tuple[list[str], list[IntArray]]:
    """Return the distinct reasons, and for each reason field the code of each of its categories and then -1."""
    code_by_key: dict[str, int] = defaultdict(lambda: len(code_by_key))
    reason_by_code: dict[int, str] = {}
    codes_by_field = []
    for _, column in context.create_empty_shard().decisions.reasons.items():
        codes = [code_by_key[normalize_category(reason)] for reason in column.array.categories]
        reason_by_code = dict(zip(codes, column.array.categories, strict=True)) | reason_by_code
        codes_by_field.append(np.array([*codes, -1]))
    return [reason_by_code[code] for code in range(len(code_by_key))], codes_by_field


@cache_per_audit
def _get_reason_codes(shard: Shard) -> NDArray[np.signedinteger]:
    """Return a row for each reason field and a column for each decision, with -1 for null."""
    reasons, codes_by_field = _index_reasons(shard.context)
    fields = zip(codes_by_field, shard.decisions.reasons.items(), strict=True)
    return np.array([to_narrow_codes(codes, len(reasons))[column.array.codes] for codes, (_, column) in fields])


@statistic
def _count_subjects_by_reason(shard: Shard) -> IntArray:
    codes, reason_count = _get_reason_codes(shard), len(_index_reasons(shard.context)[0])
    pairs = (get_subject_codes(shard) * reason_count + codes)[(codes >= 0) & get_main_target(shard).adverse]
    return np.bincount(pd.unique(pairs) % max(reason_count, 1), minlength=reason_count)


@cache_per_audit
def _select_named_codes(context: AuditContext) -> list[int]:
    """Return the most common reasons. One that few subjects were given may be free text that identifies them."""
    subject_counts, reasons = _count_subjects_by_reason(context), _index_reasons(context)[0]
    codes = [
        int(c) for c in np.flatnonzero(subject_counts >= MIN_CELL_SIZE) if reasons[c] not in (OTHER_REASON, NO_REASON)
    ]
    return sorted(codes, key=lambda code: (-subject_counts[code], reasons[code]))[:_MAX_NAMED_REASONS]


def _mark_reason(shard: Shard, index: int) -> FloatArray:
    """Return 1 or 0 for each adverse decision, else NaN. After the named reasons come any other one, and then none."""
    codes, named_codes = _get_reason_codes(shard), _select_named_codes(shard.context)
    if index < len(named_codes):
        reason_mask = (codes == named_codes[index]).any(axis=0)
    elif index == len(named_codes):
        reason_mask = ~np.isin(codes, [*named_codes, -1]).all(axis=0)
    else:
        reason_mask = (codes < 0).all(axis=0)
    return to_flags(reason_mask, get_main_target(shard).adverse)


@statistic
def _sum_reason(shard: Shard, index: int) -> GroupedSums:
    return get_membership(shard).sum_values(_mark_reason(shard, index))
