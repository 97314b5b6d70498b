"""The service works on Postgres and Redis servers with non-default configurations."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest
from sqlalchemy import text

from lookback.database import arrivals, blobs, engine, systems
from lookback.errors import InputError
from lookback.local.processes import Process, find_free_port
from lookback.local.servers import find_executable
from lookback.redis_queue import RecordQueue
from lookback.services.audits import run_requests
from lookback.services.audits.verification import verify_report
from lookback.services.ingestion import ingest
from lookback.services.privacy.erasure import erase_records
from lookback.services.systems.registration import migrate_database
from lookback.settings import get_settings
from tests.support.common import wait_until
from tests.support.pooler import run_pooler
from tests.support.service import (
    ServiceTestClient,
    count_rows,
    encode_records,
    execute_sql,
    make_decision,
    make_decisions,
    process_pending_work,
)


@pytest.fixture
def create_database(service, blank_pdf_renderer, monkeypatch):
    """A function that creates a database with the settings `defaults`, points the service at it and migrates it."""

    def create(encoding="UTF8", role="NOSUPERUSER", **defaults):
        name = f"test_{uuid4().hex}"
        execute_sql(f"CREATE ROLE {name} LOGIN {role} PASSWORD 'secret'")
        execute_sql(f"CREATE DATABASE {name} OWNER {name} TEMPLATE template0 ENCODING {encoding}")
        for setting, value in defaults.items():
            execute_sql(f"ALTER DATABASE {name} SET {setting} = '{value}'")
        address = get_settings().require_database_url().partition("@")[2].partition("/")[0]
        monkeypatch.setenv("LOOKBACK_DATABASE_URL", f"postgresql://{name}:secret@{address}/{name}")
        migrate_database()
        return name

    return create


def test_migrate_rejects_latin1_database(create_database):
    with pytest.raises(InputError, match="LATIN1"):
        create_database("LATIN1")


@pytest.mark.parametrize(
    "defaults",
    [{"encoding": "SQL_ASCII"}, {"client_encoding": "LATIN1"}, {"DateStyle": "German"}],
)
def test_text_and_times_round_trip_with_any_server_defaults(create_database, tmp_path, defaults):
    create_database(**defaults)
    client = ServiceTestClient(tmp_path).register()
    client.push([make_decision(n, id=f"申請{n}", town="Łódź") for n in range(12)])
    result = client.run(where={"town": "Łódź"})
    assert (result.counts.audited, verify_report(client.write_pdf(result)).state) == (12, "same")


def test_input_digest_is_independent_of_server_time_zone(client, create_database):
    client.push(make_decisions(5))
    utc_digest = client.run().manifest.input_digest
    [(key,)] = execute_sql("SELECT key FROM systems")
    create_database(timezone="Asia/Tokyo")
    client.register().push(make_decisions(5))
    execute_sql("UPDATE systems SET key = %s", key)
    assert client.run().manifest.input_digest == utc_digest


def test_audit_overrides_server_timeouts(create_database, tmp_path, monkeypatch):
    count_late_arrivals, calls = arrivals.count_late_arrivals, []

    def count_slowly(db, *arguments, **options):
        calls.append(arguments)
        db.execute(text("SELECT pg_sleep(1.1)"))
        time.sleep(1.1)
        return count_late_arrivals(db, *arguments, **options)

    create_database(statement_timeout="1s", idle_in_transaction_session_timeout="1s")
    monkeypatch.setattr(arrivals, "count_late_arrivals", count_slowly)
    client = ServiceTestClient(tmp_path).register()
    client.push(make_decisions(5))
    assert client.run().counts.audited == 5
    assert calls


def test_erasure_includes_concurrent_batch_with_repeatable_read_default(create_database, tmp_path, monkeypatch):
    def lock_then_store_batch(db, system_id, lock=systems.lock_system):
        lock(db, system_id)
        pool.submit(client.store, [make_decision(7)]).result()

    create_database(default_transaction_isolation="repeatable read")
    client = ServiceTestClient(tmp_path).register()
    monkeypatch.setattr(systems, "lock_system", lock_then_store_batch)
    with ThreadPoolExecutor(1) as pool:
        erase_records("sample", subject="cust-0007")
    assert count_rows("records") == 0


@pytest.mark.parametrize(("default", "expected"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_synchronous_commit_is_always_enabled(create_database, default, expected):
    create_database(synchronous_commit=default)
    with engine.begin_transaction() as db:
        assert db.execute(text("SHOW synchronous_commit")).scalar() == expected


def test_service_reconnects_after_read_only_error(create_database, tmp_path):
    """A session that started while the database was read-only stays read-only, as one with a standby does."""
    administrator_url = get_settings().require_database_url()
    name = create_database()
    client = ServiceTestClient(tmp_path).register()
    with psycopg.connect(administrator_url, autocommit=True) as db:
        db.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        db.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s", [name])
        with pytest.raises(engine.PostgresDownError, match="ReadOnlySqlTransaction"):
            client.store(make_decisions(3))
        db.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    ingest.drain_queue("sample")
    assert count_rows("records") == 3


def test_service_works_through_transaction_pooler(create_database, tmp_path, monkeypatch, service):
    create_database(DateStyle="German", timezone="Asia/Tokyo")
    with run_pooler(tmp_path / "pooler", get_settings().require_database_url()) as pooler:
        monkeypatch.setenv("LOOKBACK_DATABASE_URL", pooler.url)
        migrate_database()
        client = ServiceTestClient(tmp_path).schedule()
        with ThreadPoolExecutor(4) as pool:  # psycopg would prepare a statement at its sixth execution
            list(pool.map(lambda n: client.store(make_decisions(5, first_number=n * 5)), range(32)))
        assert erase_records("sample", subject="cust-0007").row_counts["records"] == 1
        process_pending_work("2025-02-02")
        result = run_requests.get_result(1)
        assert (result.counts.audited, count_rows("rejects"), len(service.messages)) == (159, 0, 2)
        assert verify_report(client.write_pdf(result)).state == "same"


def test_settings_apply_to_each_pooled_transaction_and_to_no_other_client(create_database, tmp_path, monkeypatch):
    create_database(statement_timeout="9s", synchronous_commit="off", default_transaction_isolation="serializable")
    query = (
        "SELECT current_setting('statement_timeout'), current_setting('synchronous_commit'), "
        "current_setting('transaction_isolation'), pg_backend_pid()"
    )
    with run_pooler(tmp_path / "pooler", get_settings().require_database_url()) as pooler:
        monkeypatch.setenv("LOOKBACK_DATABASE_URL", pooler.url)
        with psycopg.connect(pooler.url) as other_client, engine.begin_transaction():
            other_client.execute("SELECT")  # opens a second server session
        backend_ids = set()
        for _ in range(2):
            for _ in range(2):
                with engine.begin_transaction() as db:
                    *values, backend_id = db.execute(text(query)).one()
                assert values == ["0", "on", "read committed"]
                assert execute_sql(query)[0][:3] == ("9s", "off", "serializable")
                backend_ids.add(backend_id)
            execute_sql("SELECT")  # shifts the round-robin order
        assert len(backend_ids) > 1


def test_missing_privilege_leaves_batch_in_redis_without_rejects(create_database, tmp_path):
    name = create_database()
    client = ServiceTestClient(tmp_path).register()
    execute_sql(f"REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC, {name}")
    client.push(make_decisions(3))
    with pytest.raises(engine.PostgresDownError, match=r"InsufficientPrivilege.* should own the database"):
        ingest.ingest_batches()
    assert (count_rows("rejects"), RecordQueue("sample", "decisions").get_backlog().message_count) == (0, 3)


@pytest.mark.parametrize(
    "defaults", [{}, {"log_parameter_max_length_on_error": -1}, {"role": "SUPERUSER", "log_statement": "all"}]
)
def test_postgres_log_contains_no_record_values(create_database, servers, tmp_path, defaults):
    create_database(**defaults)
    log_offset, secret = servers.postgres.log_path.stat().st_size, "cust-0007"
    client = ServiceTestClient(tmp_path).register()
    messages = encode_records(
        [make_decision(7, id=secret), make_decision(7, id=secret, rev=2), make_decision(7, id=f"{secret}\0")]
    )
    client.store([*messages, secret.encode() + b"\xff"])
    client.run()
    erase_records("sample", subject=secret, dry_run=True)
    execute_sql("CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
    execute_sql("CREATE TRIGGER raise_disk_full BEFORE INSERT ON rejects FOR EACH ROW EXECUTE FUNCTION fail()")
    with pytest.raises(engine.PostgresDownError, match="DiskFull"):
        client.store([secret.encode()])
    log_text = servers.postgres.log_path.read_bytes()[log_offset:].decode()
    assert "disk_full" in log_text
    assert secret not in log_text
    assert secret.encode().hex() not in log_text


@pytest.mark.parametrize("size", [0, 99, 100, 101, 1000])
def test_blob_round_trips_in_bounded_chunks(service, monkeypatch, size):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 100)
    files = {"reference.csv": bytes(n % 251 for n in range(size))}
    with engine.begin_transaction() as db:
        assert blobs.read_blobs(db, blobs.write_blobs(db, files) | blobs.write_blobs(db, files)) == files
    assert execute_sql("SELECT max(length(data)) FROM blobs") == [(min(size, 100),)]


def test_celery_requires_trusted_broker_certificate(certificate, tmp_path):
    def try_enqueue_task(**extra_environment):
        script = "from lookback.tasks import app, enqueue_task; print(enqueue_task(app, 'lookback.tick'))"
        environment = os.environ | {"LOOKBACK_BROKER_URL": f"rediss://127.0.0.1:{port}/0"} | extra_environment
        process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
        return process.stdout.strip() == b"True"

    port, (certificate_path, key_path) = find_free_port(), map(str, certificate)
    options = ["--bind", "127.0.0.1", "--port", "0", "--tls-port", str(port), "--tls-auth-clients", "no"]
    options += ["--tls-cert-file", certificate_path, "--tls-key-file", key_path]
    with Process("Redis", [find_executable("redis-server"), *options], tmp_path / "log", cwd=tmp_path) as redis:
        wait_until(lambda: redis.check_running() or "Ready to accept" in (tmp_path / "log").read_text())
        assert try_enqueue_task(SSL_CERT_FILE=certificate_path)
        assert not try_enqueue_task()
