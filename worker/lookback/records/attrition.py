"""Counts by protected group the records that an audit cannot use: the ignored and the rejected ones."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lookback.records.subjects import NULL_SUBJECT
from lookback.stats.weighted_counts import WeightTerms


def count_attrition(
    groups: pd.Categorical,
    ignored_mask: NDArray[np.bool_],
    rejected_mask: NDArray[np.bool_],
    subjects: NDArray[np.uint64] | None,
    weight_terms: WeightTerms = None,
) -> pd.DataFrame:
    """Return counts of received records, indexed by group. `subjects` is None if each record has its own subject.

    The columns are `received`, `ignored`, `rejected`, `subjects`, and `squared_sizes`: the sum over subjects of their
    number of records, squared. A subject that is logged in two groups counts in both.

    With `weight_terms`, the columns `STATUS_weight` and `STATUS_squared_weight` have their sums, for the statuses
    `received`, `ignored` and `audited`.
    """
    codes, group_count = groups.codes, len(groups.categories)
    anonymous_codes = codes if subjects is None else codes[subjects == NULL_SUBJECT]
    subject_counts = squared_sizes = np.bincount(anonymous_codes, minlength=group_count)
    if subjects is not None:
        sizes = pd.DataFrame({"group": codes, "subject": subjects})[subjects != NULL_SUBJECT].value_counts(sort=False)
        subject_groups = sizes.index.get_level_values("group").to_numpy(np.intp)
        subject_counts = subject_counts + np.bincount(subject_groups, minlength=group_count)
        squared_sizes = squared_sizes + np.bincount(subject_groups, sizes.to_numpy() ** 2, group_count).astype(np.intp)
    counts = {
        "received": np.bincount(codes, minlength=group_count),
        "ignored": np.bincount(codes[ignored_mask], minlength=group_count),
        "rejected": np.bincount(codes[rejected_mask], minlength=group_count),
        "subjects": subject_counts,
        "squared_sizes": squared_sizes,
    }
    if weight_terms is not None:
        weights, squared_weights = weight_terms.T
        masks: dict[str, Any] = {
            "received": np.True_,
            "ignored": ignored_mask,
            "audited": ~ignored_mask & ~rejected_mask,
        }
        for status, mask in masks.items():
            counts[f"{status}_weight"] = np.bincount(codes, weights * mask, group_count)
            counts[f"{status}_squared_weight"] = np.bincount(codes, squared_weights * mask, group_count)
    return pd.DataFrame(counts, index=groups.categories)
