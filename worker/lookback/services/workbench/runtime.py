"""The pinned npm package of onnxruntime-web: its download, cache and integrity check."""

import base64
import gzip
import hashlib
import io
import shutil
import subprocess
import tarfile
import tempfile
from functools import lru_cache
from pathlib import Path

from lookback.errors import InputError
from lookback.rendering.workbench import BrowserRuntime
from lookback.services.file_output import replace_private_file
from lookback.settings import get_settings

PACKAGE_NAME = "onnxruntime-web"
PACKAGE_VERSION = "1.31.1"
# From `npm view onnxruntime-web@VERSION dist.integrity`.
PACKAGE_INTEGRITY = "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
ARCHIVE_NAME = f"{PACKAGE_NAME}-{PACKAGE_VERSION}.tgz"

_PACKAGE_SPEC = f"{PACKAGE_NAME}@{PACKAGE_VERSION}"
_SCRIPT_MEMBER, _WASM_MEMBER = "package/dist/ort.wasm.bundle.min.mjs", "package/dist/ort-wasm-simd-threaded.wasm"
_DOWNLOAD_TIMEOUT_SECONDS = 600
_MANUAL_DOWNLOAD_HINT = f"Run `npm pack {_PACKAGE_SPEC}` on any machine, and pass {ARCHIVE_NAME} with --runtime."


def load_runtime(archive_path: Path | None = None) -> BrowserRuntime:
    """Return the runtime in `archive_path` or, by default, in the cache. Download it if the cache has no valid copy."""
    if archive_path:
        archive = _read_archive(archive_path)
        _verify_integrity(archive, str(archive_path))
        return _extract_runtime(archive)
    cache_path = Path(get_settings().cache_directory).expanduser() / ARCHIVE_NAME
    if not cache_path.is_file() or _compute_integrity(archive := _read_archive(cache_path)) != PACKAGE_INTEGRITY:
        archive = _fetch_archive()
        _verify_integrity(archive, "The file that npm downloaded")
        with replace_private_file(cache_path) as temporary_path:
            temporary_path.write_bytes(archive)
    return _extract_runtime(archive)


def _read_archive(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _compute_integrity(archive: bytes) -> str:
    return f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}"


def _verify_integrity(archive: bytes, source: str) -> None:
    if _compute_integrity(archive) != PACKAGE_INTEGRITY:
        raise InputError(f"{source} is not {_PACKAGE_SPEC}: its SHA-512 hash differs. {_MANUAL_DOWNLOAD_HINT}")


def _fetch_archive() -> bytes:
    """Download with npm, so that the user's registry, proxy and credentials apply."""
    if not (npm_path := shutil.which("npm")):
        raise InputError(f"The workbench requires {_PACKAGE_SPEC}, and npm is not on the PATH. {_MANUAL_DOWNLOAD_HINT}")
    command = [npm_path, "pack", _PACKAGE_SPEC, "--ignore-scripts", "--no-update-notifier"]
    with tempfile.TemporaryDirectory() as directory:
        try:
            subprocess.run(command, cwd=directory, capture_output=True, check=True, timeout=_DOWNLOAD_TIMEOUT_SECONDS)
        except (OSError, subprocess.SubprocessError):
            # The message omits npm's output, which can contain a registry URL with credentials.
            raise InputError(f"npm could not download {_PACKAGE_SPEC}. {_MANUAL_DOWNLOAD_HINT}") from None
        return _read_archive(Path(directory, ARCHIVE_NAME))


@lru_cache(maxsize=1)
def _extract_runtime(archive: bytes) -> BrowserRuntime:
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|gz") as package:
        for member in package:
            if member.name in (_SCRIPT_MEMBER, _WASM_MEMBER) and (file := package.extractfile(member)):
                contents[member.name] = gzip.compress(file.read(), compresslevel=6, mtime=0)
    return BrowserRuntime(f"{PACKAGE_NAME} {PACKAGE_VERSION}", contents[_SCRIPT_MEMBER], contents[_WASM_MEMBER])
