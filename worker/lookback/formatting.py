"""Formatting of numbers, groups and untrusted text, shared by sentences, tables and charts."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import date

UNDEFINED_TEXT = "\N{EN DASH}"
SUPPRESSED_TEXT = "withheld"
POINTS_SUFFIX = " pp"  # abbreviates "percentage points" in tables and charts
ESTIMATED_SUFFIX = " (estimated)"  # ends the label of every group of an estimated attribute
_FORMULA_PREFIX_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Co", "Cs", "Cn")  # control, format, private-use, surrogate, unassigned
# The breaks, joiners and direction marks in those categories that ordinary text needs.
_ALLOWED_CONTROL_CHARACTERS = "\t\n\u00ad\u200b\u200c\u200d\u200e\u200f"
_BOOLEAN_VALUES = ("yes", "no", "true", "false")
# The values of a race that are adjectives, and so need no attribute name.
_RACE_ADJECTIVE_PATTERN = re.compile("African.American|American Indian|Asian|Black|Caucasian|Hispanic|Native |White")
_ETHNICITY_ADJECTIVES = {"Hispanic or Latino": "Hispanic or Latino", "Not Hispanic or Latino": "non-Hispanic"}
_SEX_NOUNS = {"female": "women", "f": "women", "male": "men", "m": "men"}


def format_percent(value: float | None, digits: int = 1) -> str:
    """Return `value` as a percentage, with up to 3 decimals if `digits` would round it to 0% or 100%."""
    if value is None:
        return UNDEFINED_TEXT
    digits = next((n for n in range(digits, 4) if round(value * 100, n) not in (0, 100)), digits)
    return f"{value * 100:.{digits}f}%"


def format_rate(value: float) -> str:
    """Return `value` as a whole percentage, or with a decimal within 5 points of 0% or 100%, where it matters."""
    return format_percent(value, 0 if 0.05 <= value <= 0.95 else 1).replace(".0%", "%")


def format_percentage_points(value: float | None, digits: int = 1) -> str:
    """Return the magnitude of a difference of two proportions, in percentage points."""
    return UNDEFINED_TEXT if value is None else f"{abs(value) * 100:.{digits}f} percentage points"


def _format_abbreviated_points(value: float, digits: int) -> str:
    return f"{value * 100:.{digits}f}{POINTS_SUFFIX}"


def format_number(value: float | None, digits: int = 2) -> str:
    return UNDEFINED_TEXT if value is None else f"{round(value, digits) + 0:,.{digits}f}"


def format_integer(value: float | None) -> str:
    return format_number(value, 0)


# style -> (formatter, display multiplier, minimum number of decimals)
_NUMBER_STYLES: dict[str, tuple[Callable[[float, int], str], int, int]] = {
    "percent": (format_percent, 100, 1),
    "points": (_format_abbreviated_points, 100, 1),
    "integer": (format_number, 1, 0),
    "number": (format_number, 1, 2),
    "fine": (format_number, 1, 3),
}


def format_approximate(value: float) -> str:
    """Return `value` with two significant digits, for an order-of-magnitude estimate."""
    return format_integer(round(value, 1 - math.floor(math.log10(max(value, 1)))))


def format_quantity(value: float | None) -> str:
    """Return `value` with at least three significant digits, for a quantity of unknown scale."""
    return format_number(value, max(2 - math.floor(math.log10(abs(value))), 0) if value else 0)


def format_exact(value: float) -> str:
    """Return an already rounded `value` without an exponent or trailing zeros."""
    return f"{value:,.9f}".rstrip("0").rstrip(".")


def format_cutoff(rule: str) -> str:
    """Return a `rule` such as "> 0.6" as a phrase that follows "a score", such as "above 0.6"."""
    operator, threshold = rule.split()
    return {">": "above {}", ">=": "of {} or more", "<": "below {}", "<=": "of {} or less"}[operator].format(threshold)


def humanize_identifier(identifier: str) -> str:
    return identifier.replace("_", " ")


def format_value(value: float | None, style: str = "number", signed: bool = False, limit: float | None = None) -> str:
    """Return `value` in `style`: "percent", "points", "integer", "number" (2 decimals) or "fine" (3 decimals).

    Up to 3 decimals are added to show on which side of `limit` the value is. `signed` adds "+" to a positive value.
    """
    if value is None:
        return UNDEFINED_TEXT
    formatter, scale, digits = _NUMBER_STYLES[style]
    if limit is not None:
        digits = _choose_precision(abs(value) * scale, abs(limit) * scale, digits)
    text = formatter(abs(value), digits)
    sign = "\N{MINUS SIGN}" if value < 0 else "+" * signed
    return sign + text if re.search("[1-9]", text) else text


def _choose_precision(value: float, limit: float, min_digits: int) -> int:
    """Return the fewest decimals that represent `limit` exactly and distinguish `value` from it."""
    for digits in range(min_digits, min_digits + 3):
        if math.isclose(round(limit, digits), limit) and (
            value == limit or round(value, digits) != round(limit, digits)
        ):
            return digits
    return min_digits + 3


def format_against_limit(value: float | None, limit: float | None) -> str:
    return format_value(value, limit=limit)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_date(value: date) -> str:
    return f"{value.day} {value:%B %Y}"


def format_period_phrase(title: str) -> str:
    """Return `title` with its preposition: "on 3 April 2026", "during 1 May 2026 to 9 May 2026" or "in May 2026"."""
    if not (match := re.match(r"\d{1,2} [A-Z][a-z]+ \d{4}( to )?", title)):
        return f"in {title}"
    return f"{'during' if match[1] else 'on'} {title}"


def _format_bin_label(bin_label: str) -> str:
    """Return a bin label such as "<25" as a phrase such as "under 25". Return other labels unchanged."""
    edge = r"(-?[\d.]+)"
    for pattern, replacement in (
        (f"<{edge}", r"under \1"),
        (f">{edge}", r"over \1"),
        (f">={edge}", r"\1 and over"),
        (f"{edge}-<{edge}", r"\1 to under \2"),
    ):
        if match := re.fullmatch(pattern, bin_label):
            return match.expand(replacement)
    return bin_label


def format_group_phrase(values: Mapping[str, str] | None) -> str:
    """Return a group as a noun phrase, such as "women aged under 25"."""
    if not values:
        return "everyone"
    adjectives, noun, qualifiers = [], "people", []
    unrecorded = [humanize_identifier(attribute) for attribute, value in values.items() if value == "unknown"]
    clauses = []
    for attribute, value in values.items():
        if (name := value.removesuffix(ESTIMATED_SUFFIX)) != value:
            qualifiers.append(_format_estimated_qualifier(attribute, name))
        elif group_noun := _get_group_noun(attribute, value):
            noun = group_noun
        elif _is_race_adjective(attribute, value):
            adjectives.append(value)
        elif attribute.lower() == "ethnicity" and value in _ETHNICITY_ADJECTIVES:
            adjectives.append(_ETHNICITY_ADJECTIVES[value])
        elif value == "rare values":
            qualifiers.append(f"of a rarely recorded {humanize_identifier(attribute)}")
        elif attribute.lower() == "age" and value[-1].isdigit():
            qualifiers.append(f"aged {_format_bin_label(value)}")
        elif value.lower() in _BOOLEAN_VALUES:
            clauses.append(f"whose {humanize_identifier(attribute)} is “{value}”")
        elif value != "unknown":
            qualifiers.append(f"of {format_group_label({attribute: value})}")
    if unrecorded:
        clauses.append(f"whose {format_list(unrecorded)} {'is' if len(unrecorded) == 1 else 'are'} not recorded")
    return " ".join(filter(None, [", ".join(adjectives), noun, format_list(qualifiers), format_list(clauses)]))


def _format_estimated_qualifier(attribute: str, name: str) -> str:
    if name == "unknown":
        return f"whose {humanize_identifier(attribute)} could not be estimated"
    if group_noun := _get_group_noun(attribute, name):
        return f"estimated to be {group_noun}"
    if _is_race_adjective(attribute, name):
        return f"estimated to be {name}"
    return f"of estimated {humanize_identifier(attribute)} {name}"


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def _is_race_adjective(attribute: str, value: str) -> bool:
    return attribute.lower() == "race" and _RACE_ADJECTIVE_PATTERN.match(value) is not None


def _get_group_noun(attribute: str, value: str) -> str | None:
    name = value.removesuffix(ESTIMATED_SUFFIX)
    noun = _SEX_NOUNS.get(name.lower()) if attribute.lower() in ("sex", "gender") else None
    return noun and noun + value[len(name) :]


def format_group_label(values: Mapping[str, str] | None, *, names_race: bool = False) -> str:
    """Return a group as a table or chart label, such as "women, age under 25".

    `names_race` gives "race Black" in place of "Black", for a column that programs read.
    """
    labels = (
        value
        if not names_race and _is_race_adjective(name, value)
        else _get_group_noun(name, value) or f"{humanize_identifier(name)} {_format_bin_label(value)}"
        for name, value in (values or {}).items()
    )
    return ", ".join(labels) or "everyone"


def format_segment_phrase(segment: Mapping[str, str]) -> str:
    """Return a segment as a clause, such as "branch is North"."""
    return format_list(f"{humanize_identifier(field)} is {value}" for field, value in segment.items())


def format_list(items: Iterable[object], max_items: int | None = None) -> str:
    names = [str(item) for item in items]
    if max_items is not None and len(names) > max_items:
        names[max_items:] = [f"{len(names) - max_items:,} more"]
    *first, last = names or [""]
    return f"{', '.join(first)} and {last}" if first else last


def replace_unprintable(text: str) -> str:
    """Replace unprintable characters with spaces, so that log text cannot inject terminal escapes or newlines."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"


def sanitize_unicode(text: str) -> str:
    """Replace invisible characters with their code points, and append U+200E to each run of right-to-left words.

    Without that mark, the bidirectional algorithm moves a following number to the left of the run.
    """
    if text.isascii() and text.isprintable():
        return text
    characters = set(text) - set(_ALLOWED_CONTROL_CHARACTERS)
    if invisible := [c for c in characters if unicodedata.category(c) in _INVISIBLE_CATEGORIES]:
        text = text.translate({ord(c): format_code_point(c) for c in invisible})
    if rtl_letters := "".join(c for c in characters if unicodedata.bidirectional(c) in ("R", "AL")):
        combining_marks = "".join(c for c in characters if unicodedata.category(c) == "Mn")
        word = f"[{rtl_letters}][{rtl_letters}{combining_marks}\N{ZERO WIDTH NON-JOINER}]*"
        text = re.sub(f"{word}(?:[ -]{word})*", "\\g<0>\N{LEFT-TO-RIGHT MARK}", text)
    return text


def escape_spreadsheet_formula(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX_PATTERN.match(cell) else cell


# The Jinja filters of reports/templates and reports/rules.
FILTERS: dict[str, Callable[..., str]] = {
    "percent": format_percent,
    "rate": format_rate,
    "percentage_points": format_percentage_points,
    "number": format_number,
    "integer": format_integer,
    "quantity": format_quantity,
    "exact": format_exact,
    "against_limit": format_against_limit,
    "pluralize": format_count,
    "date": format_date,
    "period_phrase": format_period_phrase,
    "humanize": humanize_identifier,
    "capitalize_first": capitalize_first,
    "group_phrase": format_group_phrase,
    "group_label": format_group_label,
    "segment_phrase": format_segment_phrase,
    "prose_list": format_list,
}
