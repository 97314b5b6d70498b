"""Parses formatted numbers: 1,234.5 and 1.234,5, (12), 12-, $12, 12%."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from lookback.records.parsing import raw_columns

_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_UNAMBIGUOUS_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))", re.ASCII)
_CURRENCY = r"(\p{Sc}|USD|EUR|GBP|CHF)"
# A single separator followed by three digits, which may be a decimal or a thousands separator.
_AMBIGUOUS_TEMPLATE = r"^(\D*[1-9]\d{{0,2}})[{separator}](\d{{3}})((?:[^\d.,eE]\D*|EUR)?)$"
# A number with `separator` as its decimal separator and optional digit groups. Indian grouping uses pairs of digits.
_GROUPED_TEMPLATE = (
    r"^[-+]?((\d*|[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})"  # noqa: RUF001
    r"([{separator}]\d*)?)([eE][-+]?\d+)?$"
)
_OTHER_SEPARATOR = {".": ",", ",": "."}


def is_ambiguous_number(column: pa.Array, separators: str = ".,") -> pa.Array:
    return pc.match_substring_regex(column, _AMBIGUOUS_TEMPLATE.format(separator=separators)).fill_null(False)


def parse_formatted_numbers(column: pa.Array, decimal_separator: str | None) -> pa.Array:
    """Parse trimmed text to floats. A value is null if it is invalid, or ambiguous without `decimal_separator`."""
    is_plain = pc.match_substring_regex(column, _PLAIN_NUMBER).fill_null(False)
    if decimal_separator == ",":
        is_plain = pc.and_not(is_plain, is_ambiguous_number(column))
    values = pc.if_else(is_plain, column, None).cast(pa.float64())
    is_formatted = pc.and_not(pc.match_substring_regex(column, r"\p{Nd}").fill_null(False), is_plain)
    if not is_formatted.true_count:
        return values
    return pc.replace_with_mask(
        values, is_formatted, _parse_non_plain_numbers(column.filter(is_formatted), decimal_separator)
    )


def _parse_non_plain_numbers(column: pa.Array, decimal_separator: str | None) -> pa.Array:
    column = pc.utf8_normalize(column, "NFKC")
    stripped = _strip_number_formatting(column)
    with_point, with_comma = (_parse_with_separator(stripped, separator) for separator in ".,")
    if decimal_separator is None:
        return pc.if_else(is_ambiguous_number(column, ","), None, pc.coalesce(with_point, with_comma))
    return pc.coalesce(with_point, with_comma) if decimal_separator == "." else pc.coalesce(with_comma, with_point)


def _strip_number_formatting(column: pa.Array) -> pa.Array:
    """Remove currency symbols, move the sign to the front, and rewrite a percent sign as e-2."""
    for pattern, replacement in (
        ("[\N{MINUS SIGN}\N{EN DASH}]", "-"),
        (rf" ?{_CURRENCY} ?", " "),
        (r"^ *\( *(.*?) *\) *$|^ *(.*?) *- *$|^ *- *(.*)$", r"-\1\2\3"),
        (r"^\s+|\s+$", ""),
        (r"(\d) ?%$", r"\1e-2"),
    ):
        column = pc.replace_substring_regex(column, pattern, replacement)
    return column


def _parse_with_separator(stripped: pa.Array, separator: str) -> pa.Array:
    is_valid = pc.match_substring_regex(
        stripped, _GROUPED_TEMPLATE.format(separator=separator, other=_OTHER_SEPARATOR[separator])
    )
    digits = pc.replace_substring(pc.replace_substring_regex(stripped, rf"[^\d{separator}eE+-]", ""), ",", ".")
    return pc.if_else(pc.and_(is_valid, pc.match_substring_regex(digits, _PLAIN_NUMBER)), digits, None).cast(
        pa.float64()
    )


def _has_plain_decimal_points(column: pa.Array) -> bool:
    """Return whether every value is a plain number, and one of the first has a point that cannot group thousands."""
    has_decimal_point = any(_UNAMBIGUOUS_DECIMAL.fullmatch(value or "") for value in column[:20].to_pylist())
    return has_decimal_point and not pc.match_substring_regex(column, r"[^-\d.eE]|\..*\.").true_count


def detect_decimal_separators(column: pa.Array) -> set[str]:
    """Return each decimal separator that is the only valid interpretation of some value in `column`."""
    if not raw_columns.contains_any(column, ","):  # the common case; sample it to avoid parsing the column twice
        if _has_plain_decimal_points(column[:1000]):
            return {"."}
        column = column.filter(pc.and_not(pc.match_substring(column, "."), is_ambiguous_number(column)))[:1000]
    stripped = _strip_number_formatting(pc.utf8_normalize(column.unique(), "NFKC"))
    is_valid = {separator: _parse_with_separator(stripped, separator).is_valid() for separator in ".,"}
    return {
        separator
        for separator in ".,"
        if pc.any(pc.and_not(is_valid[separator], is_valid[_OTHER_SEPARATOR[separator]])).as_py()
    }


def normalize_numbers(column: pa.Array, separator: str) -> pa.Array:
    """Rewrite ambiguous values as 1234 or 1.2340, given that `separator` is the decimal separator."""
    column = pc.replace_substring_regex(
        column, _AMBIGUOUS_TEMPLATE.format(separator=_OTHER_SEPARATOR[separator]), r"\1\2\3"
    )
    return pc.replace_substring_regex(column, _AMBIGUOUS_TEMPLATE.format(separator=separator), rf"\1{separator}\20\3")
