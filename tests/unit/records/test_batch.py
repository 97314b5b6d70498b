"""Field extraction from JSON messages, compared with a decoder that is built on the standard library alone."""

import json
import math
import random
import re

import pyarrow as pa
import pytest

from lookback.records.batch import extract_fields
from lookback.records.parsing import columns

FIELD_NAMES = ["id", "loan_amount", "time", "applicant.age", "applicant.address.zip", "rare"]
REGULAR_VALUES = [
    ['"a"', '" b "', '""', '"\\u00e9\\n"', '"é"'],
    ["1", "-20", "0"],
    ["1.5", "2", "-0.25", "1e3", "0.1234567890123456789"],
    ["true", "false"],
    ['"2026-11-01T00:00:06"', '"2026-11-01"'],
    ["1.5", '"NA"', "7"],
    ["3", "null"],
    ["null"],
    ["0.5", "NaN", "3"],
]
IRREGULAR_VALUES = [
    *("null", "true", "7", "7.0", "-0", "-0.0", "2.5", "1E2", "5e-324", "1e400", '"7"', "[]", "{}", '[1, {"a": 2}]'),
    *(str(number) for number in (2**53 + 1, -(2**53) - 1, 2**63, 2**64, 10**30, 10**120)),
    *("NaN", "Infinity", "-Infinity", '"\\ud800"', '"\\ud83d\\ude00"', '"\\u0000"', '"tab\there"', '"line\nbreak"'),
    *('"\udcff"', '"\udced\udca0\udc80"', '["\udcff"]', '"\\x"', '"\\u12"', '"\\uZZZZ"', "01", "1.", ".5", "+1", "-"),
    *("1e", "tru", "[1,]", '{"a": 1,}', "{1: 2}", "[1 2]", '{"age": 30}', '"' + "[" * 99 + '"'),
    *("[" * depth + "]" * depth for depth in (62, 63, 64, 5000)),
]  # fmt: skip
IRREGULAR_NAMES = [
    *("id", "ID", "\\u0069d", "Loan Amount", "loan-amount", "loan_amount", "time", "rare", "other", "applicant"),
    *("Applicant", "applicant.age", "age", "address", "", 'quote\\"', "back\\\\slash", "\\ud800", "\udcff", "\\x"),
]
MESSAGE_TEMPLATES = [
    *("%s%s", "%s\n%s", "[%s]", "\ufeff%s", " %s\r\n", "%s,", "%s\0", "", "null", "{}", "5"),
    *('{"padding": "%s"}' % ("x" * size) for size in ((1 << 20) - 15, (1 << 20) - 14)),
]


def generate_messages(rng):
    """Return messages of one schema, of which a few have an irregular value, name or framing."""
    names = ["id", "loan_amount", "time", "other", "applicant.age", "applicant.sex", "applicant.address.zip"]
    values_by_name = {name: rng.choice(REGULAR_VALUES) for name in rng.sample(names, rng.randint(5, 7))}
    message_count = rng.choice([150, 1100, 1600])
    irregular_indices = {rng.choice([0, 499, 500, rng.randrange(message_count)]) for _ in range(rng.randrange(4))}
    return [generate_message(rng, values_by_name, index in irregular_indices) for index in range(message_count)]


def generate_message(rng, values_by_name, is_irregular):
    pairs = [(name.split("."), rng.choice(values)) for name, values in values_by_name.items()]
    irregularity = rng.choice(["value", "value", "name", "absence", "framing"]) if is_irregular else None
    if irregularity == "value":
        pairs.append((pairs.pop(rng.randrange(len(pairs)))[0], rng.choice(IRREGULAR_VALUES)))
    if irregularity in ("name", "absence") and rng.random() < 0.7:
        pairs.pop(rng.randrange(len(pairs)))
    if irregularity == "name":
        path = [*rng.choice([[], [], ["applicant"]]), rng.choice(IRREGULAR_NAMES)]
        pairs.insert(rng.randrange(len(pairs)), (path, rng.choice(["42", '"x"', rng.choice(IRREGULAR_VALUES)])))
    text = format_object(pairs)
    if irregularity == "framing":
        text = rng.choice([*MESSAGE_TEMPLATES, text[:-1], text[:-1] + ", }"]).replace("%s", text)
    return text.encode(errors="surrogateescape")


def format_object(pairs):
    members = [f'"{path[0]}": {value}' for path, value in pairs if len(path) == 1]
    if nested_pairs := [(path, value) for path, value in pairs if len(path) > 1]:
        members.append(f'"{nested_pairs[0][0][0]}": {format_object([(p[1:], v) for p, v in nested_pairs])}')
    return "{" + ", ".join(members) + "}"


def is_over_limit(message):
    depth = max_depth = 0
    for token in re.findall(rb'"(?:\\.|[^"\\])*"|[][{}]', message, re.DOTALL) if len(message) > 128 else ():
        depth += (token in b"[{") - (token in b"]}")
        max_depth = max(max_depth, depth)
    return len(message) > 1 << 20 or max_depth > 64


def decode_record(message):
    try:
        record = json.loads(re.sub(r",\s*\}\s*\Z", "}", message.decode("utf-8-sig")), strict=False)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def iter_fields(record, parent_path=()):
    for name, value in record.items():
        path = (*parent_path, name)
        yield path, value
        if isinstance(value, dict) and ".".join(path).lower() in ("applicant", "applicant.address"):
            yield from iter_fields(value, path)


def select_values(record):
    """Return the value of each field: that of the exact spelling, or else of the first one in sort order."""
    values = {}
    for name, _, value in sorted((".".join(path), path, value) for path, value in iter_fields(record)):
        key = re.sub("[ -]", "_", name.lower())
        if value is not None:
            values.setdefault(key, []).append((name != key, value))
    return {key: min(candidates, key=lambda candidate: candidate[0])[1] for key, candidates in values.items()}


def to_comparable(value):
    """Return `value` as text, in which a whole number is the same for each type that a raw column may give it."""
    if isinstance(value, float):
        return (
            str(int(value))
            if math.isfinite(value) and value % 1 == 0 and abs(value) <= 2**53
            else ("float", str(value))
        )
    if isinstance(value, bool):
        return json.dumps(value)
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


@pytest.mark.parametrize("seed", range(60))
def test_fields_equal_those_of_an_independent_decoder_for_any_batch_boundary(seed):
    rng = random.Random(seed)
    messages = generate_messages(rng)
    over_limit_flags = list(map(is_over_limit, messages))
    records = [None if flag else decode_record(m) for m, flag in zip(messages, over_limit_flags, strict=True)]
    expected_values = [select_values(record or {}) for record in records]
    boundary = rng.randrange(len(messages))
    for rows in (slice(None), slice(boundary), slice(boundary, None)):
        for field_names, list_names in [(FIELD_NAMES, True), (rng.sample(FIELD_NAMES[:5], 2), False)]:
            fields = extract_fields(messages[rows], field_names, list_names=list_names)
            assert fields.over_limit_mask.tolist() == over_limit_flags[rows]
            assert fields.malformed_mask.tolist() == [record is None for record in records[rows]]
            for name in field_names:
                expected = [to_comparable(values.get(name)) for values in expected_values[rows]]
                assert list(map(to_comparable, fields[name].to_pylist())) == expected
            if list_names:
                paths = {path for record in records[rows] for path, _ in iter_fields(record or {})}
                assert sorted(fields.names) == sorted(set(map(".".join, paths)))


@pytest.mark.parametrize("list_names", [True, False])
@pytest.mark.parametrize("regular_value", ["1", "1.5", '"a"', "true"])
def test_each_irregular_value_is_decoded_the_same_among_regular_records(regular_value, list_names):
    regular_message = f'{{"id": {regular_value}, "other": {regular_value}}}'.encode()
    for value in IRREGULAR_VALUES:
        for text in (f'{{"id": {value}, "other": 1}}', f'{{"id": {regular_value}, "other": {value}}}'):
            message = text.encode(errors="surrogateescape")
            record = None if is_over_limit(message) else decode_record(message)
            fields = extract_fields([regular_message] * 100 + [message], ["id"], list_names=list_names)
            assert fields.malformed_mask[-1] == (record is None)
            assert to_comparable(fields["id"][-1].as_py()) == to_comparable(record and record["id"])


@pytest.mark.parametrize("values", [["b ", None, "a", "", " b", "a"], ["b", None, "a"], [2, None, 1], [-0.0, 0.0, 1.5]])
def test_encoded_text_has_each_trimmed_value_once_in_order_of_occurrence(values):
    fields = extract_fields(pa.table({"x": values}), ["x"])
    assert fields.encode_text("x").equals(columns.parse_text(pa.array(values)).dictionary_encode())
