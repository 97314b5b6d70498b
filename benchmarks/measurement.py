"""The time, memory and temporary disk space of other processes, and the command line that benchmarks share."""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lookback.local.processes import install_exit_signal_handlers

_POLL_INTERVAL_SECONDS = 0.1


class ResourceMonitor:
    """Polls some processes and their descendants, while it is entered."""

    def __init__(self, pids):
        self.peak_gb_by_pid = {}  # resident set sizes
        self.peak_temporary_bytes = 0  # of the unlinked files that they have open
        self._pids, self._stop_event = pids, threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._stop_event.set()
        self._thread.join()

    def _poll_until_stopped(self):
        pids = self._pids
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            size_by_inode, previous_pids, pids = {}, pids, list_process_trees(self._pids)
            for pid in set(pids) & set(previous_pids):  # until its exec, a new child has its parent's size
                with suppress(OSError, IndexError):  # the process has exited, or has closed a file
                    status_text = Path(f"/proc/{pid}/status").read_text()
                    self.peak_gb_by_pid[pid] = int(status_text.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
                    files = [entry.stat() for entry in os.scandir(f"/proc/{pid}/fd")]
                    size_by_inode |= {file.st_ino: file.st_blocks * 512 for file in files if not file.st_nlink}
            self.peak_temporary_bytes = max(self.peak_temporary_bytes, sum(size_by_inode.values()))


def list_process_trees(pids):
    """Return `pids` and their descendants. psutil would scan every process of the machine."""
    all_pids = list(pids)
    for pid in all_pids:
        with suppress(OSError):
            all_pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return all_pids


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    monitor: ResourceMonitor
    result: dict  # the audit's results.json

    def __post_init__(self):
        assert not self.result["manifest"]["crashed"], self.result["manifest"]["crashed"]

    def __str__(self):
        peaks = sorted(self.monitor.peak_gb_by_pid.values(), reverse=True)
        sizes = ", ".join(f"{size:.2f}" for size in peaks if size >= 0.01)
        return f"{self.seconds:6.1f} s, {self.cpu_seconds:6.1f} CPU s, peak RSS by process {sizes} GB"


def measure_file_audit(system_path, log_path, *arguments, env=None):
    """Measure the whole process of `lookback audit`, with the further `arguments`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "lookback", "audit", system_path, log_path, "--out", directory, *arguments]
        start_time, start_cpu_seconds = time.perf_counter(), _get_child_cpu_seconds()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
            try:
                with ResourceMonitor([process.pid]) as monitor:
                    assert process.wait() == 0, command
                    seconds = time.perf_counter() - start_time
            finally:
                process.terminate()
        result = json.loads(Path(directory, "results.json").read_bytes())
    return Measurement(seconds, _get_child_cpu_seconds() - start_cpu_seconds, monitor, result)


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_alternately(function_by_label, repeat_count, decision_count=None):
    """Call the functions in turn, so that a change in machine load affects all. Return their median seconds."""
    seconds_by_label = {label: [] for label in function_by_label}
    for _ in range(repeat_count):
        for label, measure_audit in function_by_label.items():
            measurement = measure_audit()
            assert decision_count in (None, measurement.result["counts"]["audited"]), measurement.result["counts"]
            seconds_by_label[label].append(measurement.seconds)
            print(f"  {label:24}{measurement}", flush=True)
    return {label: statistics.median(seconds) for label, seconds in seconds_by_label.items()}


def print_ratio(label, numerator_seconds, denominator_seconds):
    ratio = numerator_seconds / denominator_seconds
    print(f"{label}: {numerator_seconds:.1f} s / {denominator_seconds:.1f} s = {ratio:.2f}", flush=True)


def require_free_disk(byte_count):
    """Exit unless the temporary directory has `byte_count` bytes free."""
    directory = tempfile.gettempdir()
    if (free_bytes := shutil.disk_usage(directory).free) < byte_count:
        sys.exit(f"{directory} needs {byte_count / 1e9:.0f} GB free, and has {free_bytes / 1e9:.0f}. Set TMPDIR.")


def build_parser(description, parts, repeat_count=None):
    """Return a parser for some of `parts`. It has --repeats if `repeat_count`, its default, is given."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)

    def parse_part(name):
        if name not in parts:
            raise argparse.ArgumentTypeError(f"must be one of {', '.join(parts)}, got {name!r}.")
        return name

    parser.add_argument("parts", nargs="*", type=parse_part, default=list(parts), help="default: all")
    parser.add_argument("--size", type=int, help="the number of decisions, in place of each part's default")
    if repeat_count:
        parser.add_argument("--repeats", type=int, default=repeat_count, help="ratios are of medians")
    return parser


def run_parts(parts, options):
    """Call each function of `parts` that `options` names. On SIGTERM, servers stop and temporary files are deleted."""
    install_exit_signal_handlers()
    for name in options.parts:
        print(f"-- {name}", flush=True)
        parts[name](options)
