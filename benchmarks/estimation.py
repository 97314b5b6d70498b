"""Time the estimation of race and sex: the CPU seconds that it adds to reading records, with loading the tables.

Names are drawn by their census counts. A tenth of the surnames are in no table, and 4% are hyphenated or have a suffix.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from lookback.config.bundle import parse_system
from lookback.records import readers
from lookback.records.batch import encode_messages
from lookback.records.decision_log import DecisionLog
from lookback.records.estimation.tables import read_table
from lookback.records.validation.field_statistics import FieldStatistics
from lookback.services.audits.file_input import read_decision_log

STORED_BATCH_SIZE = 10_000  # as a run reads them
SYSTEM = 'name = "a"\nlog.id = "id"\ndecision = { field = "approved", favourable = 1, unfavourable = 0 }\n'
PROTECTED_TABLE = """[protected]
race = { estimate = "bisg", surname = "last_name", first_name = "first_name", zip = "zip" }
sex = { estimate = "first_name", first_name = "first_name" }
"""


def draw_names(rng, table_name, size):
    table = read_table(table_name).to_pandas()
    indices = rng.choice(len(table), size, p=table["count"] / table["count"].sum())
    names = table["name"].str.title().to_numpy()[indices]
    is_rare = indices == len(table) - 1
    names[is_rare] = rng.integers(ord("a"), ord("z") + 1, (is_rare.sum(), 8), np.uint8).view("S8")[:, 0].astype(str)
    return pd.Series(names)


def generate_log(size, seed=0):
    rng = np.random.default_rng(seed)
    surnames, uniforms = draw_names(rng, "surnames_2010", size), rng.random(size)
    surnames = surnames.mask(uniforms < 0.03, surnames + "-" + surnames.shift(1, fill_value="Lee"))
    areas = read_table("zcta_2020").to_pandas().set_index("area").sum(axis=1)
    return pd.DataFrame(
        {
            "id": np.arange(size),
            "approved": rng.integers(0, 2, size),
            "last_name": surnames.mask(uniforms > 0.99, surnames + " Jr."),
            "first_name": draw_names(rng, "first_names_sex_2020", size),
            "zip": rng.choice(areas.index, size, p=areas / areas.sum()),
        }
    )


def time_reading(source, path, tables):
    system = parse_system(SYSTEM + tables)
    if source == "messages":
        messages = [message for batch in readers.read_path(Path(path), system) for message in encode_messages(batch)]
        batches = [messages[start : start + STORED_BATCH_SIZE] for start in range(0, len(messages), STORED_BATCH_SIZE)]
        start_seconds = time.process_time()
        log = DecisionLog.from_batches(system, FieldStatistics(system).observe_batches(batches, "decisions"))
    else:
        start_seconds = time.process_time()
        log = read_decision_log(system, path, None, {})
    log.load_partitions(None)
    return time.process_time() - start_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--read", nargs=3, help=argparse.SUPPRESS)  # each timing runs in a new process
    options = parser.parse_args()
    if options.read:
        print(time_reading(*options.read))
        return
    log = generate_log(options.records)
    print(", ".join(f"{log[name].nunique():,} distinct in {name}" for name in ("last_name", "first_name", "zip")))
    with tempfile.TemporaryDirectory() as directory:
        log.to_csv(path := Path(directory) / "log.csv", index=False)
        for source in ("CSV", "messages"):
            command = [sys.executable, "-m", "benchmarks.estimation", "--read", source, path]
            plain_seconds, seconds = (
                np.median([float(subprocess.check_output([*command, tables])) for _ in range(3)])
                for tables in ("", PROTECTED_TABLE)
            )
            print(f"From {source}: {plain_seconds:.2f} s of CPU, and {seconds - plain_seconds:.2f} s more to estimate.")


if __name__ == "__main__":
    main()
