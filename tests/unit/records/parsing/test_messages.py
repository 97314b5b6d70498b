"""Splitting of messages that hold several records."""

import pytest

from lookback.records.parsing.messages import split_message

FIRST, SECOND = b'{"id": 1, "note": "}\\n{ ], \xc3\xa9"}', b'{"id": 2, "reasons": [{"a": NaN}]}'


@pytest.mark.parametrize(
    "template", [b"[%s,%s]", b"%s\n%s\n", b"%s\r\n\r\n%s", b"%s%s", b"[\n  %s,\n  %s\n]", b"\xef\xbb\xbf[%s]\n[[%s]]"]
)
def test_each_record_keeps_its_bytes(template):
    assert split_message(template % (FIRST, SECOND)) == [FIRST, SECOND]


@pytest.mark.parametrize("invalid_line", [b'{"id": "cut', b"junk \xff", b'{"id": "\xff"}', b"5"])
def test_invalid_line_affects_no_other(invalid_line):
    assert split_message(b"\n".join([FIRST, invalid_line, SECOND])) == [FIRST, invalid_line, SECOND]


def test_nested_object_at_the_start_of_a_line_is_not_a_record():
    nested = b'{"id": 2, "reasons": [\n{"id": 9}\n]}'
    assert split_message(b"[\n%s,\n%s\n]" % (FIRST, nested)) == [FIRST, nested]


def test_truncated_array_keeps_its_whole_records():
    assert split_message(b'[%s, {"id": 3' % FIRST) == [FIRST, b'{"id": 3']


@pytest.mark.parametrize(
    "message", [b"", b"[]", b"[1, 2]", b"a\nb", b'{\n  "a": [\n    {"b": 1}\n', b'{"a":' * 10**4], ids=range(6)
)
def test_message_without_a_record_stays_whole(message):
    assert split_message(message) == [message]
