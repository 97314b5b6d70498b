from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from lookback.stats.merging import merge_statistics


class Counts(NamedTuple):
    total: int
    by_name: dict


def test_nested_counts_are_added():
    merged = merge_statistics([Counts(1, {"a": np.array([1, 2])}), Counts(2, {"a": np.array([3, 4]), "b": {"x"}})])
    assert (merged.total, merged.by_name["a"].tolist(), merged.by_name["b"]) == (3, [4, 6], {"x"})


def test_series_are_added_by_index_and_sorted():
    assert list(merge_statistics([pd.Series({"b": 1, "a": 2})]).items()) == [("a", 2), ("b", 1)]
    assert merge_statistics([pd.Series({"b": 1}), pd.Series({"a": 2, "b": 3})]).to_dict() == {"a": 2, "b": 4}


@pytest.mark.parametrize(
    "statistic", [0.5, np.ones(2), pd.Series([0.5]), {"a": [0.5]}, "text", pd.DataFrame({"a": ["x"]})]
)
def test_unmergeable_statistic_is_refused_even_for_one_shard(statistic):
    with pytest.raises(TypeError, match="cannot be merged"):
        merge_statistics([statistic])
