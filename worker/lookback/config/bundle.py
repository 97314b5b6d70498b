"""Loading and parsing of a system file and the files that it references."""

import hashlib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lookback.config.system import STORED_CONTEXT, System
from lookback.config.values import DRAFT_PLACEHOLDER
from lookback.errors import InputError


@dataclass(frozen=True)
class Bundle:
    """A parsed system file, its source `text`, and the contents of the referenced `files` by relative path."""

    system: System
    text: str
    files: Mapping[str, bytes]
    # The record batches that validation has read, by file name, until an audit takes them.
    validated_batches: dict[str, list[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def load(cls, path: Path) -> "Bundle":
        if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".gz"):
            raise InputError(
                f"Expected a system file, got the log file {path}. To draft one, run: lookback init {path}"
            )
        try:
            text = path.read_text(encoding="utf-8-sig")
            system = parse_system(text, str(path))
            return cls(system, text, {name: (path.parent / name).read_bytes() for name in system.files})
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None

    @property
    def file_hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}

    @property
    def digest(self) -> str:
        """The SHA-256 of `text` and of the file hashes, which are ordered by file name."""
        sorted_hashes = [digest for _, digest in sorted(self.file_hashes.items())]
        return hashlib.sha256("\n".join([self.text, *sorted_hashes]).encode()).hexdigest()


def parse_system(text: str, source: str = "The system file", *, is_stored: bool = False) -> System:
    """Parse and validate `text`. Raise `InputError` with one line per validation error, prefixed with `source`."""
    try:
        tables = tomllib.loads(text)
        if placeholder_keys := list(_iter_placeholder_keys(tables)):
            raise InputError(
                f'{source} is a draft. Replace "{DRAFT_PLACEHOLDER}" in {", ".join(placeholder_keys)}, '
                "as described in the comment above each key."
            )
        return System.model_validate(tables, context=STORED_CONTEXT if is_stored else None)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {error}.") from None
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            key_path = ".".join(map(str, detail["loc"]))
            message = detail["msg"].removeprefix("Value error, ")
            if detail["type"] not in ("value_error", "missing"):
                message += f", got {detail['input']!r}."
            messages.append(": ".join(filter(None, [source, key_path, message])))
        raise InputError("\n".join(messages)) from None


def find_placeholder_keys(text: str) -> list[str]:
    """Return the dotted keys in the TOML `text` whose value is, or includes, `DRAFT_PLACEHOLDER`."""
    return list(_iter_placeholder_keys(tomllib.loads(text)))


def _iter_placeholder_keys(table: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_placeholder_keys(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            for index, item in enumerate(value):
                yield from _iter_placeholder_keys(item, f"{prefix}{key}[{index}].")
        elif value == DRAFT_PLACEHOLDER or (isinstance(value, list) and DRAFT_PLACEHOLDER in value):
            yield prefix + key
