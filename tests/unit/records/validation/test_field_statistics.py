"""Observing and merging field statistics."""

from collections import Counter

import pytest

from lookback.errors import InputError
from lookback.records.validation import file_schema
from lookback.records.validation.field_statistics import FieldStatistics, ParseCounts
from lookback.records.validation.schema_drift import check_schema_drift
from tests.support.records import dump_json_messages, make_record, make_system

SYSTEM = make_system('time_format = "%d/%m/%Y"', edit=lambda text: text + 'region = { reference = "Bern" }')
MESSAGES = [
    *dump_json_messages(
        [
            make_record(decided_at="01/11/2026", loan_amount="1,234", debt="n/a", region="Bern"),
            make_record(decided_at="someday", debt="low", result="declined", application_no=None),
            make_record(decided_at="11/13/2026", debt=None, application_no="1.2E+17", note=1),
            make_record(decided_at="11/14/2026", debt="high", loan_amount="5,678", application_no="1.3E+17"),
        ]
    ),
    b"junk",
]


def compute_statistics(messages, system=SYSTEM):
    statistics = FieldStatistics(system, "log", detailed=True)
    list(statistics.observe_batches([messages] if messages else [], "decisions"))
    return statistics


@pytest.mark.parametrize("split_index", range(len(MESSAGES) + 1))
def test_merged_statistics_are_independent_of_split(split_index):
    statistics = compute_statistics(MESSAGES[:split_index])
    statistics.merge(compute_statistics(MESSAGES[split_index:]))
    assert statistics.record_counts["decisions"] == ParseCounts(4, 1, "'junk'")
    assert list(statistics.field_names["decisions"]) == [*make_record(), "note"]
    assert (statistics.non_null_counts["features.debt"], statistics.non_null_counts["log.id"]) == (3, 3)
    assert statistics.value_counts["decision.field"] == Counter(approved=3, declined=1)
    assert statistics.value_counts["protected.region"] == Counter({"Zürich": 3, "Bern": 1})
    assert statistics.value_locations["decision.field"] == "log: 'result'"
    assert statistics.parse_counts["log.id"] == ParseCounts(3, 1)
    assert statistics.parse_counts["features.debt"] == ParseCounts(0, 2, "low")
    assert statistics.parse_counts["log.time"] == ParseCounts(1, 3, "someday")
    assert statistics.invalid_times["log.time"] == ["someday", "11/13/2026", "11/14/2026"]
    assert (statistics.swapped_dates, statistics.truncated_id) == ({"log.time": "11/13/2026"}, "1.2E+17")
    assert statistics.separators.find_ambiguous_values(tolerated_count=1) == {"loan_amount": "1,234"}
    assert statistics.separators.find_ambiguous_values(tolerated_count=2) == {}


def test_merge_combines_decimal_separator_evidence():
    statistics = compute_statistics(dump_json_messages([make_record(loan_amount="4.765")]))
    assert statistics.separators.find_ambiguous_values() == {"loan_amount": "4.765"}
    statistics.merge(compute_statistics(dump_json_messages([make_record(loan_amount="0.5")])))
    assert statistics.separators.find_ambiguous_values() == {}


def test_merge_does_not_share_state_with_its_argument():
    shard, totals = compute_statistics(MESSAGES), FieldStatistics(SYSTEM)
    totals.merge(shard)
    totals.merge(shard)
    assert (totals.record_counts["decisions"].total_count, shard.record_counts["decisions"].total_count) == (10, 5)
    assert (totals.value_counts["decision.field"].total(), shard.value_counts["decision.field"].total()) == (8, 4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"application_no": "1.2E+17"}, "lost its last digits"), ({"decided_at": "11/13/2026"}, "day and month swapped")],
)
def test_validation_raises_before_reading_next_batch(overrides, message):
    valid_batch = dump_json_messages([make_record(decided_at="30/11/2026")] * 50)
    batches = iter([valid_batch, dump_json_messages([make_record(**overrides)]), valid_batch])
    with pytest.raises(InputError, match=message):
        list(file_schema.validate_batches("log", batches, SYSTEM, "decisions"))
    assert list(batches) == [valid_batch]


def test_schema_drift_message_omits_values_held_by_statistics():
    system = make_system(edit=lambda text: text.replace("unfavourable", "# "))
    records = [make_record(result=result, loan_amount="4,765") for result in ("approved", "denied", "lapsed") * 10]
    with pytest.raises(InputError, match=r"'result'.*'loan_amount'") as error:
        check_schema_drift(compute_statistics(dump_json_messages(records), system), [], lambda: FieldStatistics(system))
    assert not [value for value in ("denied", "lapsed", "4,765") if value in str(error.value)]
