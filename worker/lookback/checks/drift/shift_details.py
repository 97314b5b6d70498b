"""The direction and size of a shift, for the sentence of its finding."""

import math
from collections.abc import Sequence

import numpy as np

from lookback.analysis import RawMeasure
from lookback.checks.drift.overlays import BinnedProportions
from lookback.config import System
from lookback.results import MIN_CELL_SIZE
from lookback.results.details.drift import DistributionShiftDetail, DriftDetail
from lookback.stats.distribution import Distribution
from lookback.stats.ties import compute_interquartile_range
from lookback.stats.two_sample import compute_signed_ks_statistic

_OUTPUT_METRICS = ("score_ks", "amount_ks", "favourable_rate_change", "favourable_rate_ratio")
_MIN_BIN_SHIFT = 0.1  # as a proportion of the whole shift
_MIN_REPORTED_SHIFT = 0.05  # as a KS distance or a total variation distance


def describe_median_shift(
    current: Distribution, baseline: Distribution, ks_statistic: float
) -> list[float | None] | None:
    """Return the rounded baseline and current medians, or None if they would misrepresent `ks_statistic`.

    Medians miss a change in the spread or in one tail, and can overstate or reverse a shift in a discrete column.
    """
    medians = np.array([_compute_smoothed_median(baseline), _compute_smoothed_median(current)])
    scale = max(map(compute_interquartile_range, (current, baseline))) or np.abs(medians).max()
    if not 0 < scale < math.inf:
        return None
    before, after = (round(float(median), 1 - math.floor(math.log10(scale))) + 0.0 for median in medians)
    thresholds = baseline.truncate(medians.astype(np.float32))
    midranks = (baseline.count_below(thresholds, "left") + baseline.count_below(thresholds, "right")) / 2
    proportion_between = np.ptp(midranks) / baseline.size
    if before == after or not ks_statistic / 2 <= proportion_between <= ks_statistic * 1.5:
        return None
    return [before, after] if (after - before) * compute_signed_ks_statistic(current, baseline) > 0 else None


def _compute_smoothed_median(values: Distribution) -> float:
    """Return the mean of the middle MIN_CELL_SIZE values, since the median itself is one subject's value."""
    first_rank = (values.size - MIN_CELL_SIZE) // 2
    return float(values.get_order_statistics(first_rank + np.arange(MIN_CELL_SIZE)).mean())


def annotate_largest_bin_shift(detail: DistributionShiftDetail, overlay: BinnedProportions, distance: float) -> None:
    """Set `detail.bin` and `detail.shares` from the bin or category whose proportion changed most.

    Leave them unset if that change would misrepresent `distance`, as it does for a shift within one bin.
    """
    changes = np.abs(np.subtract(overlay.current, overlay.baseline))
    index = int(changes.argmax())
    if changes[index] >= _MIN_BIN_SHIFT * distance:
        detail.bin, detail.shares = overlay.bin_labels[index], [overlay.baseline[index], overlay.current[index]]


def annotate_most_shifted_input(measures: Sequence[RawMeasure], system: System) -> None:
    """Set `detail.input` of each significant output shift to the feature with the largest significant shift."""
    significant = [measure for measure in measures if measure.significant]
    shifts = {
        measure.feature: measure.get_detail(DistributionShiftDetail).moved or measure.value or 0
        for measure in significant
        if measure.feature and measure.metric in ("ks", "psi")
    }
    feature = max(shifts, key=lambda name: shifts[name], default=None)
    if feature and shifts[feature] >= _MIN_REPORTED_SHIFT:
        for measure in significant:
            if measure.metric in _OUTPUT_METRICS:
                measure.get_detail(DriftDetail).input = system.get_feature_label(feature)
