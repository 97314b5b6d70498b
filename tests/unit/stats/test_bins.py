"""Bin edges and labels."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lookback.stats.bins import compute_rounded_edges, count_below_edges, format_bin_labels
from lookback.stats.two_sample import tabulate_float32

TIED_VALUES = st.integers(-3, 3).map(float)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(TIED_VALUES | st.floats(-1e6, 1e6, width=32, allow_subnormal=False), min_size=1, max_size=200))
def test_bins_have_min_size_and_distinct_labels(values):
    distribution = tabulate_float32(values)
    edges = compute_rounded_edges(distribution, 6)
    bin_sizes = np.diff(count_below_edges(distribution, edges), prepend=0, append=len(values))
    assert not len(edges) or bin_sizes.min() >= 10
    assert len(set(format_bin_labels(edges, distribution))) == len(edges) + 1


def test_edges_are_round_numbers():
    incomes = tabulate_float32(np.random.default_rng(3).lognormal(10.7, 0.4, 500))
    assert (compute_rounded_edges(incomes, 5) % 1000 == 0).tolist() == [True] * 4


def test_imbalanced_flag_has_one_edge():
    for flags in ([0] * 20 + [1] * 480, [0] * 480 + [1] * 20):
        assert compute_rounded_edges(tabulate_float32(flags), 5).tolist() == [1]
