"""Private servers and workers that run the code of one checkout, and the measurement of their audits."""

import compileall
import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measurement import Measurement, ResourceMonitor, list_process_trees
from benchmarks.service import wait_until
from benchmarks.workload import MONTH
from lookback.local.mail_sink import MailSink
from lookback.local.processes import Process
from lookback.local.servers import run_local_servers
from lookback.local.workers import ARGUMENTS_BY_ROLE, start_worker
from lookback.settings import copy_environment
from tests.support.common import run_cli

CHECKOUT = Path(__file__).resolve().parent.parent
_IDLE_CPU_SECONDS = 0.15  # in one second, of all workers


def build_checkout_environment(checkout):
    """Return the environment in which `lookback` runs `checkout`, after compiling its bytecode as pip does."""
    compileall.compile_dir(checkout / "worker", quiet=1)
    return copy_environment({"PYTHONPATH": str(checkout / "worker")})


@contextmanager
def run_deployment(checkout=CHECKOUT):
    with tempfile.TemporaryDirectory() as name, run_local_servers(Path(name)) as servers, MailSink() as sink:
        settings = servers.settings | sink.settings | {"LOOKBACK_BROKER_URL": "", "LOOKBACK_LOG_LEVEL": "info"}
        deployment = Deployment(Path(name), build_checkout_environment(checkout) | settings, sink)
        deployment.run_cli("migrate")
        yield deployment


class Deployment:
    """It uses only commands and SQL, because the checkout's schema may differ from that of this process's code."""

    def __init__(self, directory, env, sink):
        self.directory, self.env, self.sink = directory, env, sink
        self.log_path = directory / "workers.log"

    def run_cli(self, *arguments):
        return run_cli(*arguments, env=self.env)

    def connect_database(self):
        return psycopg.connect(self.env["LOOKBACK_DATABASE_URL"], autocommit=True)

    def load_decisions(self, frames):
        """Replace the stored decisions with `frames`, which every registered system receives.

        The rows are frozen, indexed afterwards and not in the WAL, which is many times faster than ingestion.
        """
        with self.connect_database() as db:
            system_ids = [system_id for (system_id,) in db.execute("SELECT id FROM systems")]
            indexes = db.execute("SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'records'").fetchall()
            batch = db.execute("SELECT nextval('batch_numbers')").fetchone()[0]
            db.execute("SET maintenance_work_mem = '1GB'")
            with db.transaction():
                db.execute("TRUNCATE records; ALTER TABLE records SET UNLOGGED")
                db.execute("; ".join(f"DROP INDEX {name}" for name, _ in indexes))
                statement = "COPY records (batch, system_id, amendment, id, time, body) FROM STDIN (FREEZE)"
                db.execute("SET LOCAL timezone = 'UTC'")
                with db.cursor().copy(statement) as copy:
                    for frame in frames:
                        for system_id in system_ids:
                            copy.write(_format_copy_rows(f"{batch}\t{system_id}\tf", frame))
                db.execute("; ".join(definition for _, definition in indexes))
            db.execute("ANALYZE")
        os.sync()  # otherwise the kernel writes the pages during the next measurement

    @contextmanager
    def run_workers(self, audit_cores=None):
        """Yield the processes by role. With `audit_cores`, each of those cores gets a single-process audit worker."""
        self.log_path.write_text("")
        roles = [role for role in ARGUMENTS_BY_ROLE if role != "audit" or not audit_cores]
        with ExitStack() as stack:
            processes = [stack.enter_context(start_worker(role, self.log_path, env=self.env)) for role in roles]
            processes += [stack.enter_context(self._start_pinned_worker(core)) for core in audit_cores or ()]
            for process in processes:
                stack.callback(process.kill)  # a warm shutdown takes seconds
            yield processes

    def _start_pinned_worker(self, core):
        command = ["taskset", "--cpu-list", str(core), sys.executable, "-m", "celery", "--quiet"]
        command += ["-A", "lookback.tasks", *ARGUMENTS_BY_ROLE["audit"], "--concurrency=1", f"--hostname=core{core}"]
        return Process("audit", command, self.log_path, env=self.env)

    def wait_until_idle(self, processes):
        """Wait until the workers are ready, and have finished whatever they load in advance."""
        worker_count = sum(process.name != "beat" for process in processes)
        wait_until(lambda: self.log_path.read_text().count("worker ready") == worker_count, 0.1)

        def is_idle():
            start_cpu_seconds = _sum_cpu_seconds(processes)
            time.sleep(1)
            return _sum_cpu_seconds(processes) - start_cpu_seconds < _IDLE_CPU_SECONDS

        wait_until(is_idle)

    def list_log_entries(self, event):
        entries = [json.loads(line) for line in self.log_path.read_text().splitlines() if line.startswith("{")]
        return [entry for entry in entries if entry.get("event") == event]

    def measure_audit(self, is_cold=False, audit_cores=None, during_run=lambda: None):
        """Measure a run of the system "bench" on new workers, until its report is stored.

        If `is_cold`, the run is requested first, and its time starts with the workers' processes. Otherwise it starts
        with the request, which is made when they are idle. CPU time and memory are those of the audit workers.
        """
        request = ("run", "bench", "--period", MONTH.label)
        with self.connect_database() as db:
            if is_cold:
                self.run_cli(*request)
            start_time = db.execute("SELECT now()").fetchone()[0]
            with self.run_workers(audit_cores) as processes:
                audit_workers, start_cpu_seconds = [process for process in processes if process.name == "audit"], 0
                with ResourceMonitor([worker.child.pid for worker in audit_workers]) as monitor:
                    if not is_cold:
                        self.wait_until_idle(processes)
                        start_cpu_seconds = _sum_cpu_seconds(audit_workers)
                        self.run_cli(*request)
                    during_run()
                    wait_until(lambda: _fetch_last_run(db)[2], 0.2)
                cpu_seconds = _sum_cpu_seconds(audit_workers) - start_cpu_seconds
            run_id, created_at, finished_at = _fetch_last_run(db)
        self.run_cli("fetch", run_id, "--out", output_directory := self.directory / f"run-{run_id}")
        result = json.loads((output_directory / "results.json").read_bytes())
        return Measurement((finished_at - max(start_time, created_at)).total_seconds(), cpu_seconds, monitor, result)


def _fetch_last_run(db):
    *run, error = db.execute("SELECT id, created_at, finished_at, error FROM runs ORDER BY id DESC LIMIT 1").fetchone()
    assert not error, error
    return run


def _sum_cpu_seconds(processes):
    """Return the CPU seconds of `processes` and their descendants, with those that have exited."""
    seconds = 0
    for pid in list_process_trees([process.child.pid for process in processes]):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(psutil.Process(pid).cpu_times()[:4])
    return seconds


def _format_copy_rows(prefix, frame):
    """Return `frame` in COPY's text format, each row after `prefix`. No value may need a JSON escape."""
    text = frame.to_json(orient="records", lines=True, date_format="iso", date_unit="s")
    bodies = pc.split_pattern(pa.array([text.rstrip()]), "\n").flatten()
    ids, times = (pa.array(frame[name]).cast(pa.string()) for name in ("id", "decided_at"))
    rows = pc.binary_join_element_wise(prefix, ids, times, bodies, "\t")
    return "\n".join([*rows.to_pylist(), ""])
