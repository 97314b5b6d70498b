import numpy as np

from lookback.analysis.summaries.statistic_encoding import decode_value, encode_value
from lookback.config.bundle import parse_system
from lookback.records.validation.field_statistics import FieldStatistics
from tests.support.service import encode_records, make_decisions

SYSTEM = """\
name = "sample"
log = { id = "id", time = "at" }
decision = { field = "result", favourable = ["yes"] }
features.amount = { type = "number" }
protected.age = { bins = [30, 60] }
"""


def get_state(value):
    """Return `value` as nested containers that compare equal only if their types do."""
    if isinstance(value, dict):
        return type(value), [(key, get_state(item)) for key, item in value.items()]
    if isinstance(value, np.ndarray):
        return value.dtype, repr(value.tolist())  # NaN is not equal to itself
    return (type(value), get_state(vars(value))) if hasattr(value, "__dict__") else value


def test_statistics_are_the_same_after_a_round_trip():
    system = parse_system(SYSTEM)
    records = [
        record | {"amount": "1,234", "age": ["40", "18-25", "é"][index % 3], "count": index % 4}
        for index, record in enumerate(make_decisions(30))
    ]
    statistics = FieldStatistics(system, detailed=True)
    assert len(list(statistics.observe_batches([encode_records([*records, b"\xff"])], "decisions"))) == 1
    restored = FieldStatistics.from_state(system, decode_value(encode_value(statistics.get_state())))
    for name, value in vars(statistics).items():
        assert get_state(getattr(restored, name)) == get_state(value), name
    assert restored.multiplicity.find_unused_fields() == {"count": "count"}
    assert list(restored.separators.find_ambiguous_values()) == ["amount"]
