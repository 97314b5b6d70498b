"""Renaming of the files in a bundle."""

import re
import tomllib
from collections.abc import Mapping

from lookback.config import Bundle
from lookback.config.bundle import parse_system
from lookback.config.values import format_toml_value
from lookback.errors import ServiceError

# Comments are matched too, so that a quotation mark inside one does not start a string.
_TOML_STRING_PATTERN = re.compile(
    r"""#[^\n]*|"{3}(?s:\\.|.)*?"{3,5}|'{3}(?s:.)*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
)


def rename_bundle_files(bundle: Bundle, path_mapping: Mapping[str, str]) -> Bundle:
    """Return `bundle` with its files renamed by `path_mapping`, preserving the system file's comments and layout."""

    def replace_path(match: re.Match[str]) -> str:
        old_path = "" if match[0].startswith("#") else tomllib.loads(f"value = {match[0]}")["value"]
        return (
            format_toml_value(path_mapping[old_path])
            if old_path in path_mapping and path_mapping[old_path] != old_path
            else match[0]
        )

    text = _TOML_STRING_PATTERN.sub(replace_path, bundle.text)
    files = {path_mapping.get(name, name): data for name, data in bundle.files.items()}
    if set((system := parse_system(text, is_stored=True)).files) != set(files):
        raise ServiceError("The paths in the stored system file could not be rewritten.")
    return Bundle(system, text, files)
