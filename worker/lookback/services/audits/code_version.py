"""The version of the code that a slice's output or a period's summary is valid for."""

from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from lookback.analysis import provenance
from lookback.database import checksums


@cache
def get_code_version() -> str:
    """Return a digest of the libraries' versions and of Lookback's source, which can change within one version."""
    source_hash = sha256()
    for path in sorted(Path(str(files("lookback"))).rglob("*.py")):
        source_hash.update(path.read_bytes())
    return checksums.compute_digest([provenance.get_library_versions(), source_hash.hexdigest()])
