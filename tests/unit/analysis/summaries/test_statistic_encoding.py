"""The encoding of the arguments and results of statistics."""

from collections import Counter

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lookback.analysis.cohorts.ranking import RankingSource
from lookback.analysis.distributions import get_log_column
from lookback.analysis.summaries.statistic_encoding import UnsupportedValueError, decode_value, encode_key, encode_value
from lookback.period import Period
from lookback.results import Counts

FRAME = pd.DataFrame(
    {
        "number": [1.5, np.nan, -0.0],
        "key": np.array([0, 1, 2**64 - 1], np.uint64),
        "text": ["é", None, ""],
        "category": pd.Categorical(["b", None, "b"], ["b", "a"]),
        "time": np.array(["2025-01-01", "NaT", "2025-01-02"], "datetime64[us]"),
        "object": np.array([1, "a", None], object),
    }
)


@pytest.mark.parametrize(
    "value",
    [
        {None: (1, -(2**100)), "a": [True, 0.1, b"x"], (1, 2): frozenset({"a", "b"})},
        Counter(a=2),
        np.float32(0.1),
        np.float64(0.1),
        RankingSource(None, -1),
        Counts(received=3, audited=2, rejected=1, rejected_because={"no id": 1}),
    ],
)
def test_value_round_trips_with_its_type(value):
    decoded = decode_value(encode_value(value))
    assert (decoded, type(decoded)) == (value, type(value))


@pytest.mark.parametrize(
    "array", [np.arange(6.0).reshape(2, 3).T, np.arange(6)[::2], np.empty((0, 2), bool), np.array([[2**70], [1]])]
)
def test_array_round_trips(array):
    np.testing.assert_array_equal(decode_value(encode_value(array)), array, strict=True)


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME[:0], FRAME[[]], FRAME.set_index("text"), FRAME.set_index(["key", "category"])]
)
def test_frame_round_trips(frame):
    pd.testing.assert_frame_equal(decode_value(encode_value(frame)), frame, check_exact=True)


def test_keys_differ_by_type_and_not_by_the_order_of_a_set():
    assert len({encode_key((get_log_column, value)) for value in (1, 1.0, True, "1", (1,), None)}) == 6
    assert encode_key(frozenset([0, 8])) == encode_key(frozenset([8, 0]))


@pytest.mark.parametrize("value", [lambda shard: 0, print, object(), Period.parse("2025-01")])
def test_key_of_a_closure_or_a_foreign_object_is_unsupported(value):
    with pytest.raises(UnsupportedValueError):
        encode_key(value)


@pytest.mark.parametrize("name", ["pathlib:Path", "lookback.analysis.distributions:get_log_column", "absent:Class"])
def test_decoding_builds_only_data_classes_of_lookback(name):
    with pytest.raises(UnsupportedValueError):
        decode_value(pa.compress(msgspec.msgpack.encode(["instance", name]), "zstd", asbytes=True))
