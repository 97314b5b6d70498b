"""Reader for JSON Lines, JSON arrays and concatenated JSON objects. Yields one message for each record."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice, repeat

from lookback.config.values import normalize_field_name
from lookback.errors import InputError
from lookback.records.parsing.messages import LENIENT_DECODER, MAX_RECORD_BYTES, decode_message, split_message
from lookback.records.readers.source import Source

_LINE_PADDING = b" \t\x00\x1a\x1e"  # includes the DOS end-of-file marker and the RFC 7464 record separator
_VALUE_SEPARATOR = re.compile(r"[\s,\ufeff]*")
_NESTED_RECORD_ARRAY = re.compile(r'"([^"]{1,80})"\s*:\s*\[\s*\{')


def read_json(source: Source, first_block: str, remaining_blocks: Iterator[str]) -> Iterator[list[bytes]]:
    is_json_lines = not re.compile(r"\[|\{ *\n").match(first_block, _skip_separators(first_block, 0))
    messages = (
        chain.from_iterable(map(_split_lines, chain([first_block], remaining_blocks)))
        if is_json_lines
        else _iter_values(source, first_block, remaining_blocks)
    )
    is_first_batch = True
    while batch := list(islice(messages, 10_000)):
        if max(map(len, batch)) > MAX_RECORD_BYTES:
            raise _build_size_error(source, max(batch, key=len).decode())
        if is_first_batch and len(batch) == 1:
            _check_not_wrapped(source, batch[0])
        is_first_batch = False
        yield batch


def _check_not_wrapped(source: Source, message: bytes) -> None:
    """Raise `InputError` if `message`, a file's only object, wraps an array of objects and lacks declared fields."""
    expected_fields = {field.partition(".")[0] for field in source.fields}
    present_fields = expected_fields.intersection(map(normalize_field_name, decode_message(message) or {}))
    is_record = len(present_fields) > 1 or (present_fields and present_fields == expected_fields)
    if not is_record and (array_match := _NESTED_RECORD_ARRAY.search(message.decode())):
        raise InputError(
            f"{source.name} is one JSON object, not a list of records. {_format_unwrap_hint(array_match[1])}"
        )


def _build_size_error(source: Source, value: str) -> InputError:
    if array_match := _NESTED_RECORD_ARRAY.search(value[:10_000]):
        return InputError(f"{source.build_size_error()} {_format_unwrap_hint(array_match[1])}")
    return source.build_size_error()


def _format_unwrap_hint(key: str) -> str:
    return f"If the records are in the array {key!r}, export that array alone, or one record per line."


def _split_lines(block: str) -> list[bytes]:
    lines = list(filter(None, map(bytes.strip, block.encode().split(b"\n"), repeat(_LINE_PADDING))))
    if "[" not in block:
        return lines
    return [message for line in lines for message in (split_message(line) if line.startswith(b"[") else [line])]


def _iter_values(source: Source, text: str, remaining_blocks: Iterator[str]) -> Iterator[bytes]:
    """Yield each top-level value or array element. A sliding window over the text bounds memory use."""
    offset, line_offset, in_array, has_more_blocks = 0, 0, False, True
    while True:
        if has_more_blocks and len(text) - offset <= MAX_RECORD_BYTES:
            block = next(remaining_blocks, "")
            line_offset += text.count("\n", 0, offset)
            text, offset, has_more_blocks = text[offset:] + block, 0, bool(block)
        elif (start := _skip_separators(text, offset)) > offset:
            offset = start
        elif offset == len(text):
            break
        elif text[offset] == ("]" if in_array else "["):
            offset, in_array = offset + 1, not in_array
        else:
            try:
                offset = LENIENT_DECODER.raw_decode(text, start)[1]
            except RecursionError:
                raise InputError(f"{source.name} has a record that is nested too deeply to read.") from None
            except json.JSONDecodeError as error:
                if has_more_blocks and (error.pos - start >= MAX_RECORD_BYTES or error.msg.startswith("Unterminated")):
                    raise _build_size_error(source, text[start:]) from None
                line_number = line_offset + error.lineno
                raise InputError(f"{source.name} is not valid JSON at line {line_number:,}: {error.msg}.") from None
            yield text[start:offset].encode()
    if in_array:
        raise InputError(f"{source.name} is truncated: its JSON array is not closed. Export it again.")


def _skip_separators(text: str, offset: int) -> int:
    match = _VALUE_SEPARATOR.match(text, offset)
    return match.end() if match else offset
