"""The inputs of a push. Each can be read twice: once to validate it, and once to send it."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from lookback.config import System
from lookback.errors import InputError
from lookback.records import readers
from lookback.records.batch import Batch

STANDARD_INPUT = Path("-")
_SKIPPED_PREFIXES = (".", "_", "~")
# Files that are being written, and those that exporters put beside the data.
_SKIPPED_SUFFIXES = (
    ".tmp",
    ".part",
    ".partial",
    ".filepart",
    ".lock",
    ".done",
    ".ok",
    ".md5",
    ".sha256",
    ".md",
    ".toml",
)


class PushSource(NamedTuple):
    name: str
    read_batches: Callable[[], Iterator[Batch]]


@contextmanager
def open_file_sources(system: System, paths: Sequence[Path]) -> Iterator[list[PushSource]]:
    """Yield a source for each file, each file in a directory, and "-"."""
    with ExitStack() as stack:
        sources = []
        for file_path in dict.fromkeys(chain.from_iterable(map(_list_files, paths))):
            if file_path == STANDARD_INPUT:
                name, seekable_path = "Standard input", stack.enter_context(_copy_standard_input())
            else:
                name, seekable_path = str(file_path), stack.enter_context(readers.ensure_seekable_path(file_path))
            sources.append(PushSource(name, partial(_read_file, name, seekable_path, system)))
        yield sources


@contextmanager
def _copy_standard_input() -> Iterator[Path]:
    with NamedTemporaryFile() as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.flush()
        yield Path(copy.name)


def _list_files(path: Path) -> list[Path]:
    if path == STANDARD_INPUT or not path.is_dir():
        return [path]
    try:
        entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith(_SKIPPED_PREFIXES)]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    files = [entry for entry in entries if entry.is_file() and entry.suffix.lower() not in _SKIPPED_SUFFIXES]
    return files + [
        file for entry in entries if entry.is_dir() and not entry.is_symlink() for file in _list_files(entry)
    ]


def _read_file(name: str, path: Path, system: System) -> Iterator[Batch]:
    with readers.open_input(path) as stream:
        if stream.read(1):  # an export of no rows may have no header either
            stream.seek(0)
            yield from readers.read_stream(name, stream, system)
