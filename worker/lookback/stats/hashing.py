"""Random numbers that are a function of a record's key, so that they do not depend on its position or its shard."""

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

# The finalizer of SplitMix64. `pandas.util.hash_array` computes the same, with a temporary array for each step.
_SPLITMIX_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None))


def hash_keys(keys: Keys, salt: int) -> Keys:
    """Return a uniformly distributed hash of each key. Hashes with different salts are independent."""
    hashes = keys ^ np.uint64(salt)
    shifted = np.empty_like(hashes)
    for shift, multiplier in _SPLITMIX_STEPS * 2:
        hashes ^= np.right_shift(hashes, shift, out=shifted)
        if multiplier:
            hashes *= np.uint64(multiplier)
    return hashes


def to_unit_interval(hashes: Keys) -> NDArray[np.float64]:
    """Map each hash to a float in [0, 1)."""
    return np.asarray((hashes >> np.uint64(11)).view(np.int64) * 2.0**-53)
