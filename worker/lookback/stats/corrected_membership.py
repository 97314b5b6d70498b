"""Turns probabilities of belonging to groups into weights whose sums estimate each group's totals.

Weighting by the probabilities `q` shrinks a gap that follows the group. The total of `y` in group `r` is instead
estimated as `sum(q[r] * (y + d[r] - q @ d))`, where `d` is the regression of `y` on `q` within areas. That is linear in
`y`, so it equals `sum(h[r] * y)` for a corrected membership `h` that serves every `y`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookback.stats.arrays import FloatArray

_AREA_DEGREE = 3
_RANK_TOLERANCE = 1e-8  # relative; smaller eigenvalues of the area terms come from rounding the shares
# In records with a known group. A contrast of groups with less information than this is left uncorrected.
_MIN_INFORMATION = 0.5
_MAX_UNCORRECTED_PROPORTION = 0.1  # of a group, for it to count as identified


@dataclass(frozen=True)
class MembershipCorrection:
    """Each array has a row for each pooled group."""

    coefficients: FloatArray  # of the design, which give the corrected membership
    identified_mask: NDArray[np.bool_]  # False where the probabilities vary too little within areas
    uncertainties: FloatArray  # the mean probability, among a group's members, of belonging to another group


def build_design(probabilities: FloatArray, area_shares: FloatArray | None) -> FloatArray:
    """Stack `probabilities`, a constant, and a cubic in `area_shares`. All have a column for each record."""
    group_count, share_count = len(probabilities), 0 if area_shares is None else len(area_shares)
    design = np.empty((group_count + 1 + _AREA_DEGREE * share_count, probabilities.shape[1]))
    design[:group_count], design[group_count] = probabilities, 1
    if area_shares is not None:
        powers = np.split(design[group_count + 1 :], _AREA_DEGREE)
        powers[0][:] = area_shares
        for degree in range(1, _AREA_DEGREE):
            np.multiply(powers[degree - 1], powers[0], out=powers[degree])
    return design


def fit_correction(gram: FloatArray, pooling: FloatArray) -> MembershipCorrection:
    """Fit the correction from the weighted Gram matrix of `build_design`, with weights that average 1.

    `pooling` has a row for each pooled group, which is 1 in the columns of the groups that it consists of.
    """
    gram, (pooled_count, group_count) = (gram + gram.T) / 2, pooling.shape
    selection = np.hstack([pooling, np.zeros((pooled_count, len(gram) - group_count))])
    products, area_gram = selection @ gram, gram[group_count:, group_count:]
    sizes = products[:, group_count]
    covariance = np.diag(sizes) - products @ selection.T  # of the true membership, given the probabilities
    # The coefficients that give what the area does not predict of each probability. The probabilities sum to 1, so
    # the largest group's is redundant.
    residual_coefficients = selection.copy()
    residual_coefficients[:, group_count:] = -products[:, group_count:] @ np.linalg.pinv(
        area_gram, _RANK_TOLERANCE, hermitian=True
    )
    free_mask = np.arange(pooled_count) != sizes.argmax()
    residual_coefficients = residual_coefficients[free_mask]
    information, contrasts = np.linalg.eigh(residual_coefficients @ gram @ residual_coefficients.T)
    informative_mask, loadings = information >= _MIN_INFORMATION, covariance[:, free_mask] @ contrasts
    gains = (loadings[:, informative_mask] / information[informative_mask]) @ contrasts[:, informative_mask].T
    uncorrected_sizes = np.linalg.norm(loadings[:, ~informative_mask], axis=1)
    return MembershipCorrection(
        selection + gains @ residual_coefficients,
        uncorrected_sizes <= _MAX_UNCORRECTED_PROPORTION * sizes,
        np.divide(covariance.diagonal(), sizes, out=np.zeros(pooled_count), where=sizes > 0),
    )
