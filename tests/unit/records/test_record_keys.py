"""Reject codes for malformed messages and messages over a limit."""

import json

import pytest

from lookback.errors import InputError
from lookback.records.batch import extract_fields
from lookback.records.parsing.messages import decode_message
from lookback.records.record_keys import REJECT_REASONS, extract_message_keys, extract_record_keys, parse_record_id
from tests.support.records import (
    NAMES,
    RECORDS,
    assert_matches_sample,
    dump_json_messages,
    format_csv,
    make_record,
    make_system,
    read_from_file,
    read_from_queue,
    write_file,
)


def make_nested_message(depth):
    return json.dumps(RECORDS[0])[:-1].encode() + b',"more":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (make_nested_message(64), None),
        (make_nested_message(65), "nested more than 64"),
        (make_nested_message(200_000), "nested more than 64"),
        (json.dumps(make_record(note='\\"[' * 500, items=[{}] * 500)).encode(), None),
        (json.dumps(make_record(note="x" * 1_000_000)).encode(), None),
        (json.dumps(make_record(note="x" * (1 << 20))).encode(), "larger than 1 MB"),
        (json.dumps(make_record(debt=float("nan"), region="\ud800")).encode(), None),
        (json.dumps(make_record(debt=1)).replace(": 1,", f": {'9' * 5000},").encode(), None),
        (json.dumps(make_record(application_no="a\0b")).encode(), "holds NUL"),
        (b'{"application_no": "\xff"}', "not a JSON object"),
        (b"", "not a JSON object"),
        (b"{}", "no readable time"),
    ],
    ids=range(12),
)
def test_invalid_message_does_not_affect_its_batch(message, reason):
    valid_messages = dump_json_messages([make_record()]) * 600
    reject_codes = extract_record_keys(
        extract_fields([*valid_messages, message, *valid_messages], NAMES), make_system(), "decisions"
    ).reject_codes
    assert reason in REJECT_REASONS[reject_codes[600]] if reason else reject_codes[600] == 0
    assert reject_codes.astype(bool).sum() == bool(reason)
    assert reason or decode_message(message)["result"] == "approved"


def make_system_with_id(id_value, log=""):
    return make_system(log, edit=lambda text: text.replace('"application_no"', id_value))


def test_id_of_several_fields_is_unambiguous_and_can_be_typed():
    system = make_system_with_id('["branch", "number"]')
    values = [("a|b", "c"), ("a", "b|c"), ("a\\", 7.0), ("a", None)]
    messages = dump_json_messages(make_record(branch=branch, number=number) for branch, number in values)
    ids = extract_message_keys(messages, system, "decisions").ids.to_pylist()
    assert ids == [r"a\|b|c", r"a|b\|c", r"a\\|7", None]
    assert [parse_record_id(system, record_id) for record_id in ids[:3]] == ids[:3]
    for text in ("a", "a|", "a|b|c"):
        with pytest.raises(InputError, match=r"the form 'branch\|number'"):
            parse_record_id(system, text)


def test_time_in_an_id_matches_any_spelling():
    system = make_system_with_id('["application_no", "decided_at"]')
    for text in ("7|2026-11-01 09:00", "7.0|2026-11-01T08:00:00Z"):
        assert parse_record_id(system, text) == "7|2026-11-01T08:00:00Z"


@pytest.mark.parametrize("id_value", ["[]", '["a", "A"]'])
def test_id_fields_must_be_distinct(id_value):
    with pytest.raises(InputError, match="list of distinct fields"):
        make_system_with_id(id_value)


@pytest.mark.parametrize(
    "aliases", ['application_no = "ref", decided_at = ["ts"]', 'ref = "application_no", ts = "decided_at"']
)
def test_renamed_fields_are_read_under_either_name(aliases, tmp_path):
    system = make_system(f"aliases = {{ {aliases} }}")
    renamed = make_record(application_no="", decided_at=None, ref=8, ts="2026-11-02")
    assert read_from_queue([make_record(), renamed], system=system).log["id"].tolist() == ["007", "8"]
    content = format_csv().replace("application_no", "ref").replace("decided_at", "ts")
    assert_matches_sample(read_from_file(write_file(tmp_path, content), system))
