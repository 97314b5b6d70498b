"""Loading a system file and the files that it references."""

from lookback.config import Bundle
from tests.support.common import write_system_file

TWO_MODEL_SYSTEM = """
name = "test"
score = { field = "p", favourable = "> 0.5" }
features.income = { type = "number" }
models = { live.file = "live.onnx", candidate.file = "candidate.onnx" }
"""


def test_digest_changes_when_model_files_are_swapped(tmp_path):
    def compute_digest(live, candidate):
        (tmp_path / "live.onnx").write_bytes(live)
        (tmp_path / "candidate.onnx").write_bytes(candidate)
        return Bundle.load(write_system_file(tmp_path, TWO_MODEL_SYSTEM)).digest

    assert compute_digest(b"old", b"new") == compute_digest(b"old", b"new") != compute_digest(b"new", b"old")
