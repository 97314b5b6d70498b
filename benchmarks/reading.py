"""Time record parsing: the typed load against pandas' json_normalize, key extraction for ingestion, and `push`.

Times are CPU seconds of this process. `--memory N` instead loads N records and prints the peak memory.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from benchmarks.workload import MONTH, Workload, encode_messages
from lookback.config import Bundle
from lookback.local.servers import run_local_servers
from lookback.records import record_keys
from lookback.records.decision_log import DecisionLog
from lookback.redis_queue import MAX_BATCH_RECORDS, RecordQueue
from lookback.services.audits.file_input import read_decision_log
from lookback.services.ingestion.push import push_files
from lookback.services.systems.registration import migrate_database, register_system


def time_and_print(name, size, operation):
    wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
    result = operation()
    wall_seconds, cpu_seconds = time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds
    rate = size / cpu_seconds
    print(f"{name:<34}{cpu_seconds:6.2f} s CPU {wall_seconds:6.2f} s wall {rate:>11,.0f} records a CPU second")
    return result, cpu_seconds


def measure_speed(log, system_file):
    system, size = Bundle.load(system_file).system, len(log)
    log.to_csv(csv_path := system_file.with_name("log.csv"), index=False)
    bodies = encode_messages(log)
    batches = [bodies[start : start + MAX_BATCH_RECORDS] for start in range(0, size, MAX_BATCH_RECORDS)]

    def extract_all_keys():
        return [record_keys.extract_message_keys(batch, system, "decisions") for batch in batches]

    from_json, lookback_seconds = time_and_print(
        "Messages to decisions", size, lambda: DecisionLog.from_batches(system, batches).load_partitions(MONTH)
    )
    frame, pandas_seconds = time_and_print(
        "json.loads and json_normalize", size, lambda: pd.json_normalize(list(map(json.loads, bodies)))
    )
    from_csv, _ = time_and_print(
        "CSV to decisions, with its checks",
        size,
        lambda: read_decision_log(system, csv_path, None, {}).load_partitions(MONTH),
    )
    record_key_batches, key_seconds = time_and_print("Id and time, for ingestion", size, extract_all_keys)
    _, decode_seconds = time_and_print("msgspec alone", size, lambda: all(map(msgspec.json.Decoder().decode, bodies)))
    assert not any(keys.reject_codes.any() for keys in record_key_batches)
    np.testing.assert_array_equal(from_json.features["x0"], frame.sort_values("id")["x0"])
    pd.testing.assert_frame_equal(from_csv.features, from_json.features)

    with run_local_servers(system_file.parent / "servers") as servers:
        os.environ.update(servers.settings)
        migrate_database()
        register_system(system_file)
        time_and_print("Push of the CSV", size, lambda: push_files(system.name, [csv_path], "decisions"))
        assert RecordQueue(system.name, "decisions").get_length() == size
    speedup = pandas_seconds / lookback_seconds
    print(f"The load is {speedup:.1f} times as fast as json_normalize, which neither converts types nor deduplicates.")
    print(f"Key extraction costs {key_seconds / decode_seconds:.1f} times a bare decode.")


def measure_memory(log, system_file, size):
    bodies = encode_messages(log[:MAX_BATCH_RECORDS])
    batches = (
        [body.replace(b'"id":"', b'"id":"%d-' % index) for body in bodies] for index in range(size // len(bodies))
    )
    system = Bundle.load(system_file).system
    decisions, _ = time_and_print(
        "Messages to decisions", size, lambda: DecisionLog.from_batches(system, batches).load_partitions(MONTH)
    )
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(decisions):,} decisions, {peak_gb:.1f} GB maximum resident set size.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--memory", type=int, metavar="N")
    options, workload = parser.parse_args(), Workload()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        system_file = workload.write_system(directory, reference_rows=1000)
        if options.memory:
            measure_memory(workload.generate_decisions(MAX_BATCH_RECORDS), system_file, options.memory)
        else:
            measure_speed(workload.generate_decisions(options.records), system_file)


if __name__ == "__main__":
    main()
