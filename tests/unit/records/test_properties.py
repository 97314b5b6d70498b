"""Property tests: any input is read or raises `InputError`, and the counts are consistent."""

import contextlib
import gzip
import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from lookback.errors import InputError
from lookback.records import readers
from lookback.records.batch import encode_messages, extract_fields
from lookback.records.decision_log import DecisionLog
from lookback.records.record_keys import extract_record_keys
from lookback.records.validation import file_schema
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.records.validation.label_values import check_label_values
from tests.support.record_files import CELLS, TEXTS, build_typed_frame, build_workbook
from tests.support.records import (
    NAMES,
    assert_same_decisions,
    dump_json_messages,
    format_csv,
    make_record,
    make_system,
    read_from_queue,
    select_period,
)

SYSTEMS = [
    make_system(),
    make_system('time_format = "%d/%m/%Y %H:%M %z"\ndecimal = ","'),
    make_system('time_format = "epoch"'),
]

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(exclude_categories=()), max_size=8),
    st.text("0123456789-+.,:/ TZe%$()", max_size=26),
    st.sampled_from(["\0", "\ud800", "x" * 600, 10**400, "31/12/9999 23:59 -2359", "0000-01-01", "NaT"]),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=3
)
realistic_records = st.fixed_dictionaries(
    {
        "application_no": st.sampled_from([1, "1", 2, 3.0, "03", None]),
        "decided_at": st.sampled_from(["2026-11-01", "2026-11-01T00:00:00+01:00", "2026-12-01", "soon"]),
        "result": st.sampled_from(["approved", "Approved", "declined", "withdrawn", "?"]),
        "loan_amount": st.sampled_from([1, "1", 1.5, "lots", None]),
        "debt": st.floats(),
        "region": st.sampled_from(["a", "A", 1, 1.0, True, 'say "a",\nb', "back\\slash", None]),
        "age": st.integers(0, 99),
        "repaid": st.sampled_from([True, False, "current", None]),
    }
)
fuzzed_records = st.dictionaries(st.sampled_from([*NAMES, "closed_at", "\ud800", "AGE"]), values).map(
    lambda d: make_record(**d)
)
messages = st.lists(
    st.binary(max_size=20) | (fuzzed_records | realistic_records).map(lambda item: json.dumps(item).encode())
)


def assert_counts_consistent(decisions):
    counts = decisions.counts
    assert counts.received == counts.audited + counts.ignored + counts.rejected
    assert counts.rejected == sum(counts.rejected_because.values())
    assert counts.audited == len(decisions) == len(decisions.features) == decisions.groups["age"].notna().sum()
    return counts


@given(messages, st.sampled_from(SYSTEMS))
def test_record_keys_are_independent_of_batching(batch, system):
    def extract_keys(subset):
        record_keys = extract_record_keys(extract_fields(subset, NAMES[:2]), system, "decisions")
        return list(
            zip(record_keys.ids.to_pylist(), record_keys.times.tolist(), record_keys.reject_codes.tolist(), strict=True)
        )

    batch_keys = extract_keys(batch)
    assert batch_keys == [extract_keys([message])[0] for message in batch]
    distinct = {
        message if reject_code else key for message, (key, _, reject_code) in zip(batch, batch_keys, strict=True)
    }
    assert assert_counts_consistent(select_period(DecisionLog.from_batches(system, [batch], [batch]))).received == len(
        distinct
    )


@given(st.lists(realistic_records, max_size=12), st.randoms(), st.booleans())
def test_decisions_are_independent_of_order_and_batching(records, rng, has_ids):
    system = make_system(edit=lambda text: text if has_ids else text.replace('id = "application_no"', ""))
    shuffled = dump_json_messages(rng.sample(records * (1 + has_ids), len(records) * (1 + has_ids)))
    batches = [shuffled[start : start + 3] for start in range(0, len(shuffled), 3)]
    expected, actual = (
        read_from_queue(records, system=system),
        select_period(DecisionLog.from_batches(system, batches)),
    )
    assert_same_decisions(actual, expected)
    assert has_ids or assert_counts_consistent(expected).received == len(records)


@given(st.lists(realistic_records, max_size=12, unique_by=lambda item: item["age"]), st.sampled_from(",;\t"))
def test_csv_row_equals_json_record(records, delimiter):
    text = format_csv([NAMES, *([item[name] for name in NAMES] for item in records)], delimiter=delimiter)
    system = make_system('decimal = "."')
    batches = list(readers.read_stream("log.csv", io.BytesIO(text.encode()), system))
    assert_same_decisions(read_from_queue(records), select_period(DecisionLog.from_batches(system, batches)))
    assert_same_decisions(
        read_from_queue(records), select_period(DecisionLog.from_batches(system, map(encode_messages, batches)))
    )


SAMPLES = [
    *(text.encode() for text in TEXTS.values()),
    gzip.compress(TEXTS["plain"].encode(), mtime=0),
    build_workbook(Log=CELLS),
    build_typed_frame().to_parquet(),
]
mutations = st.tuples(
    st.integers(0, 10_000), st.integers(0, 30), st.binary(max_size=3) | st.text('",;\n\r\0[]{} ').map(str.encode)
)


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES) | st.sampled_from(SAMPLES[-3:]) | st.binary(), st.lists(mutations, max_size=4))
def test_corrupt_file_is_read_or_raises_input_error(data, changes):
    for offset, length, inserted in changes:
        offset %= len(data) + 1
        data = data[:offset] + inserted + data[offset + length % 4 * length // 3 :]
    system = SYSTEMS[0]
    with contextlib.suppress(InputError):
        batches = list(readers.read_stream("log", io.BytesIO(data), system))
        audited = select_period(DecisionLog.from_batches(system, batches))
        assert assert_counts_consistent(audited).received <= sum(map(len, batches))
        assert_same_decisions(audited, select_period(DecisionLog.from_batches(system, map(encode_messages, batches))))
        statistics = FieldStatistics(system)
        list(file_schema.validate_batches("log", batches, system, "decisions", totals=statistics))
        check_label_values(statistics, {})
