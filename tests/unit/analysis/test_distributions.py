import numpy as np
import pandas as pd
import pytest

from lookback.analysis.distributions import compute_median, get_log_column
from tests.support.contexts import build_context


@pytest.mark.parametrize("size", [101, 300_000])
def test_median_is_exact_above_the_grid_limit_too(tmp_path, size):
    scores = np.random.default_rng(0).normal(size=size)
    log = pd.DataFrame({"sex": "f", "approved": scores > 0, "score": scores}).astype({"approved": int})
    context = build_context(tmp_path, log, shard_rows=size // 3)
    assert compute_median(context, get_log_column, "score") == np.median(scores)
