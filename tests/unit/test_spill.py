import gc
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
import pytest

import lookback
from lookback import spill
from lookback.errors import ServiceError
from lookback.parallel import map_on_threads
from lookback.settings import Settings, install_settings
from tests.support.onnx_models import SYSTEM, make_applicants, write_system


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    matrix: np.ndarray


class Pair(NamedTuple):
    tables: dict
    label: str


def make_pair():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": pd.array([None, *map(str, range(999))], "str"),
            "time": np.arange(1000).astype("datetime64[us]"),
            "category": pd.Categorical(rng.choice(np.array(["a", "b", None]), 1000)),
            "number": rng.random(1000),
        }
    )
    return Pair({"x": Table(frame[100::2], rng.random((50, 7)).T), "y": Table(frame[5:], rng.random((9, 50)))}, "p")


def list_spill_files(directory):
    maps = Path("/proc/self/maps").read_text().splitlines()
    return [line for line in maps if str(directory) in line]


def test_stored_value_is_equal_after_its_pages_are_released(spill_directory, monkeypatch):
    monkeypatch.setattr(spill, "_MAX_RESIDENT_GROWTH_BYTES", -1)
    expected = make_pair()
    stored = spill.store_value(spill.store_value(expected))
    spill.release_pages()
    assert stored.label == "p"
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(stored.tables[name].frame, table.frame)
        np.testing.assert_array_equal(stored.tables[name].matrix, table.matrix)
        assert not np.shares_memory(stored.tables[name].matrix, table.matrix)


def test_file_has_no_name_and_is_freed_with_its_last_array(spill_directory):
    gc.collect()
    descriptor_count = psutil.Process().num_fds()
    column = spill.store_value(make_pair()).tables["y"].frame["id"]
    assert len(list_spill_files(spill_directory)) == 1
    assert not list(spill_directory.iterdir())
    del column
    gc.collect()
    assert not list_spill_files(spill_directory)
    assert psutil.Process().num_fds() <= descriptor_count


def read_spill_files(directory):
    links = [link for link in Path("/proc/self/fd").iterdir() if os.path.realpath(link).startswith(f"{directory}/")]
    return b"".join(os.pread(int(link.name), 1 << 20, 0) for link in links)


def test_bytes_are_deleted_with_the_last_view_while_other_arrays_keep_the_file(spill_directory):
    before, erased, after = (
        spill.store_value(pd.Series([text] * 999, dtype="str")) for text in ("before", "erased", "after")
    )
    view = spill.store_value(np.arange(999))[500:]
    assert b"erased" in read_spill_files(spill_directory)
    del erased
    gc.collect()
    assert b"erased" not in read_spill_files(spill_directory)
    assert (set(before), set(after), view.tolist()) == ({"before"}, {"after"}, list(range(500, 999)))


def test_file_audit_frees_its_files_before_it_returns(spill_directory):
    system = write_system(spill_directory, SYSTEM)
    with install_settings(Settings.from_environment({"LOOKBACK_SHARD_ROWS": "150"})):
        assert lookback.audit(system, make_applicants(300)).manifest.shards == 2
    assert not list_spill_files(spill_directory)


def test_full_disk_names_the_variable_to_set(monkeypatch):
    with Path("/dev/full").open("wb") as full_device:
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: full_device)
        with pytest.raises(ServiceError, match=r"No space left.*Set TMPDIR"):
            spill.SpillFile().write_bytes(b"data", 0)


def test_map_on_threads_keeps_order_and_reads_few_items_ahead():
    read_indices = []

    def iter_items():
        for index in range(50):
            read_indices.append(index)
            yield index

    for index, result in enumerate(map_on_threads(lambda item: item * item, iter_items())):
        assert result == index * index
        assert len(read_indices) <= index + 5
    assert len(read_indices) == 50
