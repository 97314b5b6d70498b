"""The hash that fixes every sample, against pandas."""

import numpy as np
import pandas as pd

from lookback.stats.hashing import hash_keys


def test_hash_equals_two_rounds_of_pandas():
    keys, salt = np.random.default_rng(0).integers(2**64, size=1000, dtype=np.uint64), 2**63 + 5
    assert np.array_equal(hash_keys(keys, salt), pd.util.hash_array(pd.util.hash_array(keys ^ np.uint64(salt))))
