"""Two-sample statistics. Each estimator returns the fields of a `Measure`, with an interval and a test of equality."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from lookback.results.details.drift import DistributionShiftDetail, PairedChangeDetail, RateChangeDetail
from lookback.stats.comparisons import estimate_rate_difference, run_equal_rates_test
from lookback.stats.distribution import Distribution, count_grid_steps
from lookback.stats.multiple_testing import get_critical_value
from lookback.stats.rate_counts import Rate
from lookback.stats.rates import compute_binomial_cdf
from lookback.stats.weighted_counts import WeightTerms
from lookback.stats.weights import compute_effective_sample_size

Counts = NDArray[np.intp]

_MIN_EXPECTED_COUNT = 5
_MAX_PSI_BIAS = 0.05


def tabulate_float32(values: ArrayLike, weight_terms: WeightTerms = None) -> Distribution:
    """Return the distribution of `values` as float32, so that 0.1 from text ties with 0.1 from a float32 column."""
    with np.errstate(over="ignore"):  # a simulated shift can exceed the float32 range, and still ranks correctly
        return Distribution.from_values(np.asarray(values, np.float32), weight_terms)


def _compute_effective_size(size: float, other_size: float) -> float:
    return float(size) * other_size / (size + other_size)


def estimate_ks_distance(
    current: Distribution, baseline: Distribution, confidence: float = 0.95, design_effect: float = 1
) -> dict[str, Any]:
    """Estimate the two-sample Kolmogorov-Smirnov distance. Ties make the asymptotic test conservative."""
    distance = abs(compute_signed_ks_statistic(current, baseline))
    sizes = (_compute_ecdf_size(side) / design_effect for side in (current, baseline))
    root_size = _compute_effective_size(*sizes) ** 0.5
    return {
        "value": distance,
        # Noise anywhere on the ECDFs can raise the distance; only noise at the widest gap can lower it.
        "low": max(distance - special.kolmogi((1 - confidence) / 2) / root_size, 0),
        "high": min(distance + get_critical_value(confidence) / 2 / root_size, 1),
        "n": current.size,
        "p": special.kolmogorov(distance * root_size),
        "confidence": confidence,
        "grid_steps": count_grid_steps(current, baseline),
    }


def _compute_ecdf_size(values: Distribution) -> float:
    """Return the size of an unweighted sample whose ECDF has the same largest variance, and at most Kish's size.

    Kish's size is too large if the large weights are on one side of the distribution.
    """
    total, counts = values.total, values.weighted_counts
    if not total.is_weighted:
        return values.size
    levels, squares_below = counts.weights.cumsum() / total.weights, counts.squared_weights.cumsum()
    variances = (1 - levels) ** 2 * squares_below + levels**2 * (total.squared_weights - squares_below)
    return float(total.weights**2 / max(4 * variances.max(), total.squared_weights))


def compute_signed_ks_statistic(current: Distribution, baseline: Distribution) -> float:
    """Return the widest gap between the ECDFs. It is positive if `current` has the higher values there."""
    current, baseline = current.align_with(baseline)
    # The widest gap is just before or just after a step of each ECDF, so the ECDF with fewer steps suffices.
    coarse, fine = sorted((current, baseline), key=lambda distribution: len(distribution.values))
    coarse_levels, fine_total = coarse.cumulative_weights / coarse.cumulative_weights[-1], fine.cumulative_weights[-1]
    indices = np.searchsorted(fine.values, coarse.values)
    tie_mask = fine.values.take(indices, mode="clip") == coarse.values
    gaps_before = fine.cumulative_weights[indices] / fine_total - coarse_levels[:-1]
    gaps_after = coarse_levels[1:] - fine.cumulative_weights[indices + tie_mask] / fine_total
    gap = max(gaps_before.max(), -gaps_after.max(), key=abs)
    return float(gap if coarse is current else -gap)


def estimate_psi(current: Counts, baseline: Counts, confidence: float = 0.95) -> dict[str, Any]:
    """Estimate the population stability index from counts of the same categories, with Pearson's chi-square test."""
    return estimate_table_psi(_merge_rare_categories(np.array([current, baseline])), confidence)


def compute_psi_terms(table: Counts) -> NDArray[np.float64]:
    """Return the contribution of each column to the PSI of the two rows of `table`."""
    proportions = _compute_psi_proportions(table)
    return np.asarray(special.rel_entr(proportions, proportions[::-1]).sum(axis=0))


def _compute_psi_proportions(table: Counts) -> NDArray[np.float64]:
    return np.asarray(np.where(table > 0, table, 0.5) / table.sum(axis=1)[:, None])  # 0 would make the PSI infinite


def estimate_table_psi(table: Counts, confidence: float) -> dict[str, Any]:
    """Return `estimate_psi` of the two rows of `table` on exactly its columns, none of which may be empty."""
    sizes, proportions, psi = table.sum(axis=1), _compute_psi_proportions(table), float(compute_psi_terms(table).sum())
    expected = np.outer(sizes.astype(float), table.sum(axis=0)) / sizes.sum()
    chi_square = statistic = float(((table - expected) ** 2 / expected).sum())
    if expected.min() < 3 * _MIN_EXPECTED_COUNT:
        # With small cells Pearson's statistic overstates a surplus, and the likelihood ratio a deficit.
        statistic = min(chi_square, 2 * special.rel_entr(table, expected).sum())
    p_value = special.chdtrc(table.shape[1] - 1, max(statistic, 0)) if table.shape[1] > 1 else 1.0
    low, high = _compute_psi_interval(psi, proportions, sizes, confidence)
    total_variation = np.ptp(table / sizes[:, None], axis=0).sum() / 2
    return {
        "value": psi,
        "low": low,
        "high": high,
        "n": sizes[0],
        "p": p_value,
        "confidence": confidence,
        "detail": DistributionShiftDetail(
            chi_square=round(chi_square, 6), cells=table.shape[1], moved=round(total_variation, 6)
        ),
    }


def _compute_psi_interval(
    psi: float, proportions: NDArray[np.float64], sizes: Counts, confidence: float
) -> tuple[float, float]:
    """Return the bounds of `psi`, computed on the square-root scale.

    A small PSI times the effective size is close to a noncentral chi-square, whose root has a standard deviation of 1.
    If a category is rare on one side only, the standard deviation is larger, and the delta method gives it.
    """
    ratios = proportions / proportions[::-1]
    gradients = np.log(ratios) - 1 / ratios
    deviations = gradients - np.average(gradients, axis=1, weights=proportions, keepdims=True)
    variance = ((proportions * deviations**2).sum(axis=1) / sizes).sum()
    standard_error = max(1 / _compute_effective_size(*sizes), variance / (4 * psi) if psi else 0) ** 0.5
    # Noise in any cell can raise the PSI, so the lower bound allows for all degrees of freedom.
    lower_critical_value = special.chdtri(max(proportions.shape[1] - 1, 1), (1 - confidence) / 2) ** 0.5
    return (
        max(psi**0.5 - lower_critical_value * standard_error, 0) ** 2,
        (psi**0.5 + get_critical_value(confidence) * standard_error) ** 2,
    )


def _merge_rare_categories(table: Counts) -> Counts:
    """Drop the empty columns of `table`, and merge rare ones in order, which keeps nearby postcodes together.

    Noise alone adds (cells - 1) / effective size to the PSI, so a thousand cells would always indicate drift.
    """
    table = table[:, table.any(axis=0)]
    sizes = table.sum(axis=1)
    proportions = (table / sizes[:, None]).mean(axis=0)
    max_cells = max(_MAX_PSI_BIAS * _compute_effective_size(*sizes), 10)
    min_proportion = max(_MIN_EXPECTED_COUNT / sizes.min(), 1 / max_cells if len(proportions) > max_cells else 0)
    rare_mask = proportions < min_proportion
    if not rare_mask.any():
        return table
    rare_proportions = proportions[rare_mask]
    pool_count = max(int(rare_proportions.sum() / min_proportion), 1)
    midpoints = (rare_proportions.cumsum() - rare_proportions / 2) / rare_proportions.sum()
    pool_codes = (midpoints * pool_count).astype(int)
    pooled = np.array([np.bincount(pool_codes, side) for side in table[:, rare_mask]], dtype=table.dtype)
    common = table[:, ~rare_mask]
    if rare_proportions.sum() < min_proportion and common.size:
        common[:, proportions[~rare_mask].argmin()] += pooled[:, 0]
        return common
    return np.hstack([common, pooled[:, pooled.any(axis=0)]])


def estimate_rate_change(
    count: float, n: float, baseline_count: float, baseline_n: float, confidence: float = 0.95, design_effect: float = 1
) -> dict[str, Any]:
    """Estimate `count / n - baseline_count / baseline_n` for independent samples."""
    counts = map(float, (count, n, baseline_count, baseline_n))
    return {
        **_estimate_difference(*counts, confidence, design_effect),
        "n": n,
        "confidence": confidence,
        "detail": RateChangeDetail(now=count / n, then=baseline_count / baseline_n),
    }


@lru_cache(maxsize=64)  # in a wide log, most features have the same counts of nulls and of new categories: none
def _estimate_difference(
    count: float, n: float, baseline_count: float, baseline_n: float, confidence: float, design_effect: float
) -> dict[str, Any]:
    current, baseline = (
        Rate(*np.array([[event_count], [size]], float)).apply_design_effect(design_effect)
        for event_count, size in ((count, n), (baseline_count, baseline_n))
    )
    return {
        **estimate_rate_difference(current, baseline, confidence).get_fields(0),
        "p": run_equal_rates_test(current, baseline)[1][0] if count * baseline_n != baseline_count * n else 1.0,
    }


def estimate_paired_change(
    before: NDArray[np.bool_],
    after: NDArray[np.bool_],
    design_effect: float = 1,
    weights: NDArray[np.float64] | None = None,
) -> dict[str, Any]:
    """Estimate the change in a rate on the same cases, with the Bonett-Price 95% interval and McNemar's exact test."""
    if not (size := len(before)):
        return {"n": 0}
    weights = np.ones(size) if weights is None else weights / weights.max()
    design_effect *= size / compute_effective_sample_size(weights)
    gain_count, loss_count = (
        weights[mask].sum() * (size / weights.sum()) for mask in (after & ~before, before & ~after)
    )
    adjusted_size = size / design_effect + 2
    gain_rate, loss_rate = ((count / design_effect + 1) / adjusted_size for count in (gain_count, loss_count))
    center = gain_rate - loss_rate
    margin = get_critical_value() * ((gain_rate + loss_rate - center**2) / adjusted_size) ** 0.5
    return {
        "value": (gain_count - loss_count) / size,
        "low": max(center - margin, -1),
        "high": min(center + margin, 1),
        "n": size,
        "p": min(2 * compute_binomial_cdf(min(gain_count, loss_count), gain_count + loss_count, 0.5, design_effect), 1),
        "detail": PairedChangeDetail(
            before=float(np.average(before, weights=weights)), after=float(np.average(after, weights=weights))
        ),
    }
