"""JSON message decoding, and the size and depth limits of a record."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

Record = dict[str, Any]

MAX_RECORD_BYTES = 1 << 20
MAX_RECORD_DEPTH = 64  # of nested objects and arrays

_decode_strict = msgspec.json.Decoder(Record).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_lines = msgspec.json.Decoder(msgspec.Raw).decode_lines
# Python emitters write NaN, which strict JSON forbids. One such value must not reject the whole record.
LENIENT_DECODER = json.JSONDecoder(strict=False, parse_int=lambda digits: int(digits) if len(digits) < 100 else digits)
_TRAILING_COMMA = re.compile(r",\s*+\}\s*+\Z")  # from emitters that build JSON by string concatenation
_BATCH_SEPARATOR = re.compile(r"[\s,\[\]\ufeff\x00\x1e]*")
_LINE_BREAK_BEFORE_OBJECT = re.compile(r"[\r\n](?=\{)")


def decode_message(message: bytes) -> Record | None:
    """Return the record, or None if `message` is not a JSON object or exceeds a limit."""
    record: Record | None = decode_messages([message])[0][0]
    return record


def decode_messages(messages: list[bytes]) -> tuple[list[Any], list[int]]:
    """Return a record or None for each message, and the indices of the messages that exceed a limit."""
    over_limit_indices = find_over_limit_messages(messages)
    if over_limit_indices:
        messages = messages.copy()
        for index in over_limit_indices:
            messages[index] = b""
    try:
        return list(map(_decode_strict, messages)), over_limit_indices
    except ValueError:
        return list(map(decode_with_fallback, messages)), over_limit_indices


def split_message(message: bytes) -> list[bytes]:
    """Return the text of each value in a JSON array or a sequence of objects, and any other message alone.

    Text that is not JSON extends to the next line that starts an object, so that it affects no other line.
    """
    with suppress(ValueError, RecursionError):  # valid JSON may also have a nested object at the start of a line
        values = list(map(bytes, (_decode_array if message.lstrip().startswith(b"[") else _decode_lines)(message)))
        if all(value.startswith(b"{") for value in values):
            return values if any(map(_is_record, values)) else [message]
    parts = []
    for segment in _LINE_BREAK_BEFORE_OBJECT.split(message.decode(errors="surrogateescape")):
        offset = 0
        while (start := _BATCH_SEPARATOR.match(segment, offset).end()) < len(segment):  # type: ignore[union-attr]
            try:
                offset = LENIENT_DECODER.raw_decode(segment, start)[1]
            except (ValueError, RecursionError):
                offset = len(segment)
            parts.append(segment[start:offset].rstrip().encode(errors="surrogateescape"))
    return parts if any(map(_is_record, parts)) else [message]


def _is_record(message: bytes) -> bool:
    return decode_message(message) is not None


def decode_with_fallback(message: bytes) -> Record | None:
    """Decode `message` as strict or else lenient JSON. The caller must have checked the limits."""
    try:
        return _decode_strict(message)
    except ValueError:
        pass
    try:
        record = LENIENT_DECODER.decode(_TRAILING_COMMA.sub("}", message.decode("utf-8-sig")))
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def find_over_limit_messages(messages: list[bytes]) -> list[int]:
    """Return the indices of messages that exceed a limit. Works on the bytes, before a parser can recurse.

    Depth is computed only for messages with more than MAX_RECORD_DEPTH opening brackets.
    """
    sizes = np.fromiter(map(len, messages), np.int64, len(messages))
    truncated = messages if sizes.max(initial=0) <= MAX_RECORD_BYTES else [m[: MAX_RECORD_BYTES + 1] for m in messages]
    end_offsets = np.minimum(sizes, MAX_RECORD_BYTES + 1).cumsum()
    bracket_counts = np.diff(
        np.flatnonzero(_get_bracket_mask(b"".join(truncated), "{")).searchsorted(end_offsets), prepend=0
    )
    candidate_indices = np.flatnonzero((sizes > MAX_RECORD_BYTES) | (bracket_counts > MAX_RECORD_DEPTH)).tolist()
    return [
        index
        for index in candidate_indices
        if sizes[index] > MAX_RECORD_BYTES or _get_nesting_depth(messages[index]) > MAX_RECORD_DEPTH
    ]


def _get_nesting_depth(message: bytes) -> int:
    outside_strings = b"".join(message.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    depth_changes = _get_bracket_mask(outside_strings, "{").astype(np.int32) - _get_bracket_mask(outside_strings, "}")
    return int(depth_changes.cumsum().max(initial=0))


def _get_bracket_mask(data: bytes, brace: str) -> Any:
    """Return a mask of the bytes equal to `brace` or the matching square bracket, which differs only in bit 0x20."""
    return np.frombuffer(data, np.uint8) | 0x20 == ord(brace)


def join_json_lines(bodies: list[bytes]) -> bytes:
    """Return `bodies` as JSON Lines. A raw line break in JSON is whitespace, so it is replaced with a space."""
    return b"".join(body.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n" for body in bodies)
