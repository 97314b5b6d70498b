"""`RejectionHandler` with a scorer that fails a whole batch if any row is invalid."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookback.models.rejection_handling import RejectionHandler

VALID_ROW, INVALID_ROW = ({"kind": pd.Categorical([kind]), "x": np.ones(1)} for kind in ("a", "new"))


def get_invalid_mask(columns):
    return np.asarray(columns["kind"] == "new") | ~(columns["x"] > 0) | (columns["kind"].isna() & (columns["x"] == 0))


def score_batch(columns):
    failed_mask = np.full(len(columns["x"]), get_invalid_mask(columns).any())
    return np.where(failed_mask, np.nan, columns["x"] * 2), failed_mask


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "new", None]), st.sampled_from([1, 2, -1, np.nan])), max_size=60))
def test_batch_scores_equal_single_row_scores(rows):
    columns = {"kind": pd.Categorical([kind for kind, _ in rows]), "x": np.array([x for _, x in rows], float)}
    expected = np.where(get_invalid_mask(columns), np.nan, columns["x"] * 2)
    handler = RejectionHandler(score_batch, INVALID_ROW)
    for _ in range(2):  # the second call uses the cached rejections
        np.testing.assert_array_equal(handler.score(columns), expected)


@pytest.mark.parametrize(("cause", "max_call_count"), [("category", 40), ("number", 2_000)])
def test_single_valid_row_is_scored_whatever_was_scored_before(cause, max_call_count):
    valid_mask, calls = np.arange(600) == 301, []
    columns = {"kind": pd.Categorical(np.where(valid_mask | (cause == "number"), "a", "new"))}
    columns["x"] = np.where(valid_mask | (cause == "category"), 3.0, -1)
    for earlier_batches in ([], [VALID_ROW]):
        calls.clear()
        handler = RejectionHandler(lambda batch: calls.append(1) or score_batch(batch), INVALID_ROW)
        scores = [handler.score(batch) for batch in (*earlier_batches, columns)][-1]
        np.testing.assert_array_equal(scores, np.where(valid_mask, 6, np.nan))
        assert len(calls) <= max_call_count


def test_valid_synthetic_row_finds_the_feature_for_which_all_rows_are_rejected():
    calls = []
    handler = RejectionHandler(lambda batch: calls.append(1) or score_batch(batch), VALID_ROW)
    assert np.isnan(handler.score({"kind": pd.Categorical(["new"] * 600), "x": np.arange(1.0, 601)})).all()
    assert handler.rejected_features == ["kind"]
    assert len(calls) < 10
