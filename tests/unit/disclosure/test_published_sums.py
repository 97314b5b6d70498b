"""Sums that isolate a few subjects only in combination."""

import numpy as np
import pytest

from lookback.disclosure.published_sums import PublishedSums


@pytest.mark.parametrize(("cell_size", "expected_cells"), [(4, [0, 1]), (5, [])])
def test_difference_of_two_sums_isolates_the_cells_that_they_do_not_share(cell_size, expected_cells):
    cell_masks = np.array([[1, 0, 1, 1, 1], [0, 1, 1, 1, 1]], bool)
    sums = PublishedSums(np.array([cell_size, cell_size, 3, 3, 3]), cell_masks)
    assert sums.find_isolated_cells().tolist() == expected_cells
