"""Fault injection: send records through two sets of workers while killing processes, then verify that none is lost.

It then kills the audit workers twice during one run, and compares its report with that of an undisturbed run.

The workers reach Postgres through PgBouncer in transaction mode, and Redis through an address that follows failovers.

python -m benchmarks.faults --records 1000000
"""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from datetime import UTC, datetime
from hashlib import sha256
from itertools import cycle, pairwise
from pathlib import Path

import psycopg
import redis
from msgspec.structs import replace

from lookback.local.mail_sink import MailSink
from lookback.local.servers import run_local_servers
from lookback.local.workers import ARGUMENTS_BY_ROLE, start_worker
from lookback.period import Period
from lookback.services import health
from lookback.services.audits import run_requests
from lookback.services.systems.registration import migrate_database, register_system
from lookback.settings import Settings, copy_environment, install_settings
from tests.support.failover import run_replicated_redis
from tests.support.pooler import run_pooler

SYSTEMS = ("list", "stream")
RECIPIENTS = ["officer@example.com", "deputy@example.com"]
FAULTS = ("ingest", "redis", "ingest", "postgres", "beat", "dispatch", "mail", "failover", "pooler")
_SLICES_PER_MONTH = 8
_SYSTEM_TEMPLATE = """\
name = "{name}"
log = {{ id = "id", time = "at" }}
decision = {{ field = "result", favourable = ["yes"], unfavourable = ["no"] }}
features.amount = {{ type = "number" }}
protected.sex = {{}}
"""
_SCHEDULE_TEMPLATE = (
    f'schedule = {{{{ every = ["month"], start = {{start}}, grace = "0s", recipients = {RECIPIENTS} }}}}'
)


class Traffic:
    """One system's messages: about 5% are duplicates, 1% conflicting versions and 1% malformed."""

    def __init__(self, message_count, months, rng):
        self.messages, self.valid_digests, self.malformed_digests, self.decision_counts = [], set(), set(), Counter()
        for index in range(message_count):
            random_value = rng.random()
            if random_value < 0.05 and self.messages:
                self.messages.append(rng.choice(self.messages))
            elif random_value < 0.06:
                self._add_message(
                    self.malformed_digests,
                    rng.choice([b'{"id": %d, "at', b"\0\xff%d", b'{"id": %d, "at": "x"}']) % index,
                )
            elif random_value < 0.07 and self.messages and b"sex" in self.messages[-1]:
                self._add_message(
                    self.valid_digests, json.dumps(json.loads(self.messages[-1]) | {"amount": -index}).encode()
                )
            else:
                month = rng.choice(months)
                self.decision_counts[month.label] += 1
                decided_at = f"{month.start.replace(day=rng.randint(1, 28))}T12:00:00"
                record = {"id": index, "at": decided_at, "amount": rng.randrange(9000), "sex": rng.choice("fm")}
                self._add_message(
                    self.valid_digests, json.dumps(record | {"result": rng.choice(["yes", "no"])}).encode()
                )

    def _add_message(self, digests, message):
        self.messages.append(message)
        digests.add(sha256(message).digest())


class FaultRun:
    def __init__(self, stack, directory, record_count, seed, month_count, lease_seconds, audit_worker_count):
        self.directory, self.rng, self.faults = directory, random.Random(seed), Counter()
        self.months = [Period.from_date(datetime.now(UTC).date(), "month").get_previous()]
        while len(self.months) < month_count:
            self.months.insert(0, self.months[0].get_previous())
        self.traffic = {name: Traffic(record_count // len(SYSTEMS), self.months, self.rng) for name in SYSTEMS}

        self.servers = stack.enter_context(run_local_servers(directory))
        self.sink = stack.enter_context(MailSink())
        self.replicated_redis = stack.enter_context(run_replicated_redis(directory / "replicated-redis"))
        self.database_url = self.servers.settings["LOOKBACK_DATABASE_URL"]
        self.pooler = stack.enter_context(run_pooler(directory / "pooler", self.database_url))
        overrides = {
            "LOOKBACK_DATABASE_URL": self.pooler.url,
            "LOOKBACK_REDIS_URL": self.replicated_redis.url,
            "LOOKBACK_BROKER_URL": "",
            "LOOKBACK_LEASE_SECONDS": str(lease_seconds),
            "LOOKBACK_SHARD_ROWS": str(record_count // (len(SYSTEMS) * month_count * _SLICES_PER_MONTH) + 1),
        }
        env = copy_environment(self.sink.settings | overrides)
        stack.enter_context(install_settings(Settings.from_environment(env)))
        self.redis = redis.Redis.from_url(self.replicated_redis.url, retry=None)
        migrate_database()
        self.register_systems()
        self.worker_sets = [
            {
                role: stack.enter_context(start_worker(role, directory / f"{set_name}.log", env=env, stop_timeout=0))
                for role in ARGUMENTS_BY_ROLE
                if role != "audit" or index < audit_worker_count
            }
            for index, set_name in enumerate("ab")
        ]

    def register_systems(self, schedule=""):
        for name in SYSTEMS:
            (self.directory / "system.toml").write_text(_SYSTEM_TEMPLATE.format(name=name) + schedule)
            register_system(self.directory / "system.toml")

    def execute_sql(self, query, *values):
        with psycopg.connect(self.database_url) as db:
            return db.execute(query, values or None).fetchall()

    def emit_messages(self, start_fraction, end_fraction, duration_seconds):
        """Push the messages between two fractions of the traffic over `duration_seconds`, resending after an error."""
        message_count, step_count, deadline = len(self.traffic["list"].messages), 50, time.monotonic() + 900
        edges = [
            round(message_count * (start_fraction + (end_fraction - start_fraction) * step / step_count))
            for step in range(step_count + 1)
        ]
        for start_index, end_index in pairwise(edges):
            while not self._push_messages(start_index, end_index):
                assert time.monotonic() < deadline, "Redis did not restart"
                time.sleep(0.2)
            time.sleep(duration_seconds / step_count)

    def _push_messages(self, start_index, end_index):
        pipeline = self.redis.pipeline(transaction=False)
        for message in self.traffic["stream"].messages[start_index:end_index]:
            pipeline.xadd("lookback:stream:decisions", {"record": message})
        if end_index > start_index:
            pipeline.rpush("lookback:list:decisions", *self.traffic["list"].messages[start_index:end_index])
        try:
            pipeline.execute()
        except redis.RedisError:
            self.redis.connection_pool.disconnect(inuse_connections=False)  # they may lead to a replica
            return False
        return True

    def inject_fault(self, fault):
        self.faults[fault] += 1
        if fault == "mail":
            self.sink.__exit__()
            time.sleep(2)
            self.sink.__enter__()
            return
        if fault == "failover":
            self.replicated_redis.swap_roles()
            time.sleep(1)  # the address still leads to the former primary
            self.replicated_redis.update_address()
            return
        if fault == "postgres":
            targets = [self.servers.postgres]
            targets[0].child.send_signal(signal.SIGQUIT)  # no checkpoint: it restarts with crash recovery
            targets[0].child.wait()
        elif fault == "redis":
            targets = [self.replicated_redis.primary.process]
        elif fault == "pooler":
            targets = [self.pooler.process]
        elif fault == "audit":
            targets = [processes["audit"] for processes in self.worker_sets if "audit" in processes]
        else:
            targets = [self.rng.choice(self.worker_sets)[fault]]
            deadline = time.monotonic() + 2  # if possible, kill the worker while it has a pending batch
            primary = self.replicated_redis.primary.client
            while fault == "ingest" and time.monotonic() < deadline and not primary.keys("lookback:*:open"):
                time.sleep(0.002)
        for target in targets:
            target.kill()
            target.start()
        self.servers.wait_until_ready()
        self.replicated_redis.primary.wait_for_info(loading=0)
        self.pooler.wait_until_ready()

    def inject_faults_under_load(self, start_fraction, end_fraction, duration_seconds, min_fault_count):
        """Inject `FAULTS` in turn, at least `min_fault_count` of them, until the emitter has finished."""
        with ThreadPoolExecutor(1) as pool:
            emitter = pool.submit(
                copy_context().run, self.emit_messages, start_fraction, end_fraction, duration_seconds
            )
            for index, fault in enumerate(cycle(self.rng.sample(FAULTS, len(FAULTS)))):
                if emitter.done() and index >= min_fault_count:
                    break
                time.sleep(self.rng.uniform(0.5, 1.5))
                self.inject_fault(fault)
            emitter.result()

    def wait_until(self, description, condition, timeout_seconds=900):
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            assert not self.execute_sql("SELECT error FROM runs WHERE state = 'failed'"), run_requests.list_runs()
            assert time.monotonic() < deadline, f"timed out waiting for {description}: {health.get_status()}"
            time.sleep(0.2)

    def run_scenario(self, duration_seconds):
        self.emit_messages(0, 0.1, 0)
        self.wait_until("the first batch", lambda: self.execute_sql("SELECT FROM records LIMIT 1"))
        self.inject_faults_under_load(0.1, 0.7, duration_seconds, 1)
        self.sink.__exit__()
        self.register_systems(_SCHEDULE_TEMPLATE.format(start=self.months[0].start))
        self.wait_until(
            "an audit", lambda: self.execute_sql("SELECT FROM runs WHERE state = 'running' AND last_batch > 0")
        )
        self.inject_fault("audit")
        self.wait_until("a failed delivery", lambda: self.execute_sql("SELECT FROM outbox WHERE error IS NOT NULL"))
        self.sink.__enter__()
        self.inject_faults_under_load(0.7, 1, duration_seconds / 2, len(FAULTS))
        self.wait_until("the service to become idle", self.is_idle)

    @contextmanager
    def pause_writes(self, table):
        """Block writes to `table`, which keeps a run of any size in the step that makes them."""
        with psycopg.connect(self.database_url) as db:
            db.execute(f"LOCK TABLE {table} IN SHARE MODE")
            yield

    def verify_interrupted_run(self):
        """Kill the audit workers while they read slices, and again after that. Assert that the report is the same."""
        name, period = SYSTEMS[0], self.months[-1].label
        undisturbed_id = run_requests.request_run(name, period)
        self.wait_until("the undisturbed run", self.is_idle)
        with self.pause_writes("blobs"):
            with self.pause_writes("slice_outputs"):
                interrupted_id = run_requests.request_run(name, period)
                self.wait_until("a slice", lambda: self.execute_sql("SELECT FROM slices WHERE state = 'running'"))
                self.inject_fault("audit")
            is_read = "SELECT FROM runs WHERE state = 'running' AND progress ->> 'step' ~ '^(Checking|Writing)'"
            self.wait_until("the checks", lambda: self.execute_sql(is_read))
            repeated_count = len(self.execute_sql("SELECT FROM slices WHERE attempt > 1"))
            self.inject_fault("audit")
        self.wait_until("the interrupted run", self.is_idle)
        expected, actual = map(run_requests.get_result, (undisturbed_id, interrupted_id))
        assert actual.manifest.input_digest == expected.manifest.input_digest
        assert replace(actual, manifest=expected.manifest) == expected
        assert not self.execute_sql("SELECT FROM slices UNION ALL SELECT FROM slice_outputs")
        return {"slices that needed another attempt": repeated_count, "faults: audit": self.faults["audit"]}

    def is_idle(self):
        status = health.get_status()
        busy = [system.backlog != 0 or system.due or system.running for system in status.systems]
        return (
            len(busy) == len(SYSTEMS)
            and not any(busy)
            and not self.execute_sql("SELECT FROM outbox WHERE state <> 'sent'")
        )

    def verify_invariants(self):
        """Assert that no message, report or email was lost or stored twice, and return their counts."""
        for processes in self.worker_sets:
            for process in processes.values():
                process.check_running()  # none exited unexpectedly
        late_counts = {system.name: system.late for system in health.get_status().systems}
        pdfs = {}
        for name, traffic in self.traffic.items():
            for table, expected in (("records", traffic.valid_digests), ("rejects", traffic.malformed_digests)):
                query = f"SELECT sha256(body) FROM {table} WHERE system_id = (SELECT id FROM systems WHERE name = %s)"
                assert sorted(digest for (digest,) in self.execute_sql(query, name)) == sorted(expected), (
                    f"{name}: {table}"
                )
            runs = sorted(run_requests.list_runs(name), key=lambda run: run["period"])
            assert [(run["period"], run["state"]) for run in runs] == [(month.label, "done") for month in self.months]
            for run in runs:
                period, counts = run["period"], run_requests.get_result(run["run"]).counts
                late_count = late_counts[name].get(period, 0)
                assert counts.audited + late_count == traffic.decision_counts[period], (name, period)
                pdfs[f"{name}-{period}.pdf"] = run_requests.get_documents(run["run"])["report.pdf"]

        copies, message_ids = Counter(), {}
        for message in self.sink.messages:
            [pdf] = message.iter_attachments()
            assert pdf.get_content() == pdfs[pdf.get_filename()]
            assert message_ids.setdefault(pdf.get_filename(), message["Message-ID"]) == message["Message-ID"]
            copies[pdf.get_filename(), str(message["To"])] += 1
        assert set(copies) == {(filename, recipient) for filename in pdfs for recipient in RECIPIENTS}
        duplicate_count = copies.total() - len(copies)
        assert duplicate_count <= self.faults["dispatch"] + self.faults["mail"]  # only these can lose SMTP's last reply
        return {
            "messages sent": sum(len(traffic.messages) for traffic in self.traffic.values()),
            "stored once": sum(len(traffic.valid_digests) for traffic in self.traffic.values()),
            "rejected once": sum(len(traffic.malformed_digests) for traffic in self.traffic.values()),
            "reports": len(pdfs),
            "runs that needed another attempt": len(self.execute_sql("SELECT FROM runs WHERE attempt > 1")),
            "emails": len(copies),
            "second copies": duplicate_count,
            **{f"faults: {fault}": count for fault, count in sorted(self.faults.items())},
        }


def run_fault_injection(
    directory, record_count, *, seed=0, month_count=3, lease_seconds=15, duration_seconds=40, audit_worker_count=2
):
    with ExitStack() as stack:
        run = FaultRun(stack, directory, record_count, seed, month_count, lease_seconds, audit_worker_count)
        run.run_scenario(duration_seconds)
        return run.verify_invariants() | run.verify_interrupted_run()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lookback-faults-") as directory:
        for name, count in run_fault_injection(Path(directory), options.records, seed=options.seed).items():
            print(f"{name}: {count:,}")
    print("Nothing was lost, nothing was stored twice, and the interrupted run gave the same report.")


if __name__ == "__main__":
    main()
