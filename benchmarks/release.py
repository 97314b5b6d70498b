"""Compare this checkout with another, such as one of release 0.1.0. Both run the same commands on the same data.

stored   1M decisions from Postgres to a stored PDF: from a cold start, on idle workers, and with every optional check
file     `lookback audit` of 2M rows of Parquet
example  `lookback audit` of the insurance example
systems  100 systems of 1,000 decisions that are due at once, from the workers' start to the last email
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import optional_checks
from benchmarks.deployment import CHECKOUT, build_checkout_environment, run_deployment
from benchmarks.measurement import (
    build_parser,
    measure_alternately,
    measure_file_audit,
    print_ratio,
    require_free_disk,
    run_parts,
)
from benchmarks.service import wait_until
from benchmarks.workload import MONTH, Workload, write_parquet
from tests.support.common import copy_example

_SCHEDULE = f'[schedule]\nevery = "month"\nstart = {MONTH.start}\ngrace = "0s"\nrecipients = "a@example.com"'
_DECISIONS_PER_SYSTEM = 1000
# One process for all systems, since each `lookback register` would import the libraries again.
_REGISTER_SCRIPT = """
import contextlib, runpy, sys
for path in sys.argv[1:]:
    sys.argv = ["lookback", "register", path]
    with contextlib.suppress(SystemExit):
        runpy.run_module("lookback", run_name="__main__")
"""


def compare_stored_audits(options):
    workload, size = Workload(), options.size or 1_000_000
    require_free_disk(size * 5000)
    frames = list(workload.iter_decisions(size))
    with run_deployment(options.baseline) as baseline, run_deployment() as current, run_deployment() as extended:
        for deployment in (baseline, current):
            deployment.run_cli("register", workload.write_system(deployment.directory))
            deployment.load_decisions(frames)
        extended.run_cli("register", optional_checks.write_system(workload, extended.directory))
        extended.load_decisions(optional_checks.add_fields(frame, seed) for seed, frame in enumerate(frames))
        del frames
        functions = {
            "baseline, cold": partial(baseline.measure_audit, is_cold=True),
            "current, cold": partial(current.measure_audit, is_cold=True),
            "baseline, idle": baseline.measure_audit,
            "current, idle": current.measure_audit,
            "optional checks, idle": extended.measure_audit,
        }
        seconds = measure_alternately(functions, options.repeats)
    for label in ("current, cold", "current, idle", "optional checks, idle"):
        baseline_label = f"baseline, {label.split()[-1]}"
        print_ratio(f"{size:,} stored, {label} / {baseline_label}", seconds[label], seconds[baseline_label])


def compare_file_audits(options):
    workload, size = Workload(), options.size or 2_000_000
    require_free_disk(size * 1000)
    with tempfile.TemporaryDirectory() as directory:
        write_parquet(workload.iter_decisions(size), log_path := Path(directory, "log.parquet"))
        _compare_commands(f"{size:,} rows of Parquet", options, workload.write_system(directory), log_path)


def compare_example_audits(options):
    with tempfile.TemporaryDirectory() as directory:
        _compare_commands("The insurance example", options, *copy_example("insurance", Path(directory)))


def _compare_commands(label, options, system_path, log_path):
    functions = {
        name: partial(measure_file_audit, system_path, log_path, env=build_checkout_environment(checkout))
        for name, checkout in (("baseline", options.baseline), ("current", CHECKOUT))
    }
    seconds = measure_alternately(functions, options.repeats)
    print_ratio(f"{label}, current / baseline", seconds["current"], seconds["baseline"])


def compare_many_systems(options):
    system_count = (options.size or 100_000) // _DECISIONS_PER_SYSTEM
    seconds = [_time_many_systems(checkout, system_count) for checkout in (CHECKOUT, options.baseline)]
    print_ratio(f"{system_count} systems, current / baseline, once", *seconds)


def _time_many_systems(checkout, system_count):
    workload = Workload()
    with run_deployment(checkout) as deployment, deployment.connect_database() as db:
        template = workload.write_system(deployment.directory, "s0", _DECISIONS_PER_SYSTEM, _SCHEDULE).read_text()
        paths = [deployment.directory / f"s{index}.toml" for index in range(system_count)]
        for path in paths:
            path.write_text(template.replace('"s0"', f'"{path.stem}"'))
        command = [sys.executable, "-c", _REGISTER_SCRIPT, *paths]
        subprocess.run(command, env=deployment.env, stdout=subprocess.DEVNULL, check=True)
        assert db.execute("SELECT count(*) FROM systems").fetchone()[0] == system_count
        deployment.load_decisions(workload.iter_decisions(_DECISIONS_PER_SYSTEM))

        def is_finished():
            assert not db.execute("SELECT count(error) FROM runs").fetchone()[0]
            return len(deployment.sink.messages) >= system_count

        start_time = time.perf_counter()
        with deployment.run_workers():
            wait_until(is_finished, 0.2)
            seconds = time.perf_counter() - start_time
    print(f"  {checkout}: {seconds:.1f} s", flush=True)
    return seconds


PARTS = {
    "stored": compare_stored_audits,
    "file": compare_file_audits,
    "example": compare_example_audits,
    "systems": compare_many_systems,
}


def main():
    parser = build_parser(__doc__, PARTS, repeat_count=3)
    parser.add_argument("--baseline", type=lambda path: Path(path).resolve(), required=True, metavar="DIR")
    options = parser.parse_args()
    # Python ignores a PYTHONPATH that does not exist, and would run the installed package as the baseline.
    if not (options.baseline / "worker" / "lookback").is_dir():
        parser.error(f"--baseline must be a checkout that contains worker/lookback, got {options.baseline}.")
    run_parts(PARTS, options)


if __name__ == "__main__":
    main()
