"""Output file writing. A separate module, so that lightweight commands can use it without importing pandas."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lookback.errors import InputError


def write_files(output_directory: Path, contents: Mapping[str, bytes]) -> None:
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, data in contents.items():
            (output_directory / name).write_bytes(data)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None


def validate_file_path(path: Path, description: str, suffixes: tuple[str, ...]) -> None:
    """Raise `InputError` if `path` is a directory or has none of `suffixes`. `description` starts the message."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{description} must end in {' or '.join(suffixes)}, got {path}.")
    if path.is_dir():
        raise InputError(f"{description} must be a file, but {path} is a directory.")


@contextmanager
def replace_private_file(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file with mode 0600, which replaces `path` if the block raises no exception."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            temporary_path.touch(0o600)
            yield temporary_path
            temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_private_file(path: Path, data: bytes) -> None:
    with replace_private_file(path) as temporary_path:
        temporary_path.write_bytes(data)
