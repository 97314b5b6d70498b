"""Validation of the text that people enter. It is stored permanently, and printed in reports and emails."""

import re
import unicodedata

from sqlalchemy import Connection

from lookback.config.values import to_canonical_text
from lookback.database import body_search, lookup, systems
from lookback.database.runs import Run
from lookback.errors import InputError
from lookback.formatting import format_code_point
from lookback.services.privacy.tombstones import IdentifiedMessages

MAX_NAME_LENGTH = 200
MAX_NOTE_LENGTH = 2_000
_MIN_IDENTIFIER_LENGTH = 7  # a shorter word, such as a count or a year, may equal an id by coincidence
_WORD_PATTERN = re.compile(r"\w+(?:[-./:|@+#]\w+)*")
_SUBJECT_PATTERN = re.compile(r"[\d@]")  # so that a note of plain words causes no scan
_IDENTIFIER_MESSAGE = "note must not contain {}, because it is emailed and cannot be erased."


def normalize_text(parameter: str, text: str, max_length: int, *, is_multiline: bool = False) -> str:
    """Return `text` with normalized whitespace. Raise `InputError` if it is empty, too long or not text."""
    lines = [" ".join(line.split()) for line in unicodedata.normalize("NFC", text).splitlines()]
    text = ("\n" if is_multiline else " ").join(lines).strip()
    if not any(character.isalnum() for character in text):
        raise InputError(f"{parameter} must contain a letter or a digit.")
    if len(text) > max_length:
        raise InputError(f"{parameter} must have at most {max_length:,} characters, got {len(text):,}.")
    for character in text.replace("\n", ""):
        if unicodedata.category(character) in ("Cc", "Cs"):
            raise InputError(f"{parameter} must not contain the character {format_code_point(character)}.")
    return text


def normalize_name(parameter: str, text: str) -> str:
    return normalize_text(parameter, text, MAX_NAME_LENGTH)


def normalize_note(text: str) -> str:
    return normalize_text("note", text, MAX_NOTE_LENGTH, is_multiline=True)


def check_note_omits_records(db: Connection, run: Run, note: str) -> None:
    """Raise `InputError` if `note` has the id of a stored decision, or a subject of the period of `run`.

    Erasure cannot edit a note. Subjects have no index, so the search for one scans the period.
    """
    words = [word for word in dict.fromkeys(_WORD_PATTERN.findall(note)) if len(word) >= _MIN_IDENTIFIER_LENGTH]
    if words and lookup.has_any_record(db, run.system_id, words):
        raise InputError(_IDENTIFIER_MESSAGE.format("the id of a decision"))
    system = systems.get_system(db, run.name).system
    for word in filter(_SUBJECT_PATTERN.search, words) if system.log.subject else ():
        bodies = body_search.sample_period_bodies(db, run.system_id, run.starts_at, run.ends_at, word.encode())
        if bodies and to_canonical_text(word) in IdentifiedMessages.from_messages(bodies, system, "decisions").subjects:
            raise InputError(_IDENTIFIER_MESSAGE.format("the log.subject of a decision"))
