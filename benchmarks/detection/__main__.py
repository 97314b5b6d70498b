"""Measure how often Lookback and the usual practice detect planted harms and raise false alarms on healthy systems.

A harm is detected if an open finding has a failed measure on the harmed group, segment or feature. Any open finding on
a healthy system is a false alarm, except for a real raw gap or change of cut-off that its scenario lists. Each run is
appended to --results, and runs that are already there are not repeated: delete that file after changing the code. The
matrix goes to stdout, and Lookback's wrong answers to stderr.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

from benchmarks.detection import runs, table, usual_practice
from benchmarks.detection.registry import SCENARIOS
from tests.support.common import PUBLIC_DATA

HEALTHY_SIZES, HEALTHY_RUNS = [300, 3_000, 20_000], 60
HARM_SIZES, HARM_RUNS = [20_000], 40


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection", description=__doc__)
    parser.add_argument(
        "--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), metavar="NAME", help="from: %(choices)s"
    )
    parser.add_argument("--sizes", type=int, nargs="+", help=f"default: {HEALTHY_SIZES} if healthy, else {HARM_SIZES}")
    parser.add_argument("--runs", type=int, help=f"for each size; default: {HEALTHY_RUNS} if healthy, else {HARM_RUNS}")
    parser.add_argument("--evidently-runs", type=int, default=5, help="how many of those use Evidently; default: 5")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="number of audit processes")
    parser.add_argument("--results", type=Path, default=Path("detection.jsonl"), help="default: %(default)s")
    return parser.parse_args()


def list_runs(options):
    """Return each run's (scenario, size, seed), ordered by seed so that a partial matrix has every scenario."""
    keys = []
    for name in dict.fromkeys(options.scenarios):
        scenario = SCENARIOS[name]
        if scenario.public_data and not (PUBLIC_DATA / scenario.public_data).exists():
            print(f"Skipping {name}: {scenario.public_data} is not in LOOKBACK_TEST_DATA.", file=sys.stderr)
            continue
        sizes, run_count = (HEALTHY_SIZES, HEALTHY_RUNS) if scenario.is_healthy else (HARM_SIZES, HARM_RUNS)
        seeds = range(options.first_seed, options.first_seed + (options.runs or run_count))
        for size in options.sizes or sizes:
            if size <= (scenario.max_size or size):
                keys += [(name, size, seed) for seed in seeds]
    return sorted(keys, key=lambda key: key[2])


def select_rows(rows, keys, tool):
    """Return the rows that have a result of `tool` for one of `keys`, by key."""
    rows_by_key = {(row["scenario"], row["size"], row["seed"]): row for row in rows if tool in row["flagged"]}
    return {key: rows_by_key[key] for key in keys if key in rows_by_key}


def execute_runs(audit_keys, evidently_keys, job_count):
    """Yield the result row of each run as it finishes."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # The processes already use every core.
    with ExitStack() as stack:
        find_drifted_columns = stack.enter_context(usual_practice.start_evidently()) if evidently_keys else None
        processes, thread = ProcessPoolExecutor(job_count, get_context("spawn")), ThreadPoolExecutor(1)
        for executor in (processes, thread):
            stack.callback(executor.shutdown, cancel_futures=True)
        futures = [processes.submit(runs.run_audit_and_group_tests, *key) for key in audit_keys]
        futures += [thread.submit(runs.run_evidently, find_drifted_columns, *key) for key in evidently_keys]
        for future in as_completed(futures):
            yield future.result()


def main():
    options = parse_options()
    audit_keys = list_runs(options)
    evidently_keys = [key for key in audit_keys if key[2] < options.first_seed + options.evidently_runs]
    keys_by_tool = {"lookback": audit_keys, "evidently": evidently_keys}
    with options.results.open("a+") as results_file:
        results_file.seek(0)
        rows = [json.loads(line) for line in results_file]
        pending_keys = []
        for tool, keys in keys_by_tool.items():
            stored_rows = select_rows(rows, keys, tool)
            pending_keys.append([key for key in keys if key not in stored_rows])
            print(f"{tool}: {len(keys):,} runs, {len(stored_rows):,} already in {options.results}", file=sys.stderr)
        for row in execute_runs(*pending_keys, options.jobs):
            print(json.dumps(row), file=results_file, flush=True)
            rows.append(row)
    rows = [row for tool, keys in keys_by_tool.items() for row in select_rows(rows, keys, tool).values()]
    print(table.format_matrix(rows))
    print(table.format_wrong_answers(rows), file=sys.stderr)


if __name__ == "__main__":
    main()
