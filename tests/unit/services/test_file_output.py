"""Private output files."""

import os

import pytest

from lookback.errors import InputError
from lookback.services.file_output import write_private_file


def test_special_file_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        write_private_file(path, b"data")
    assert path.is_fifo()
