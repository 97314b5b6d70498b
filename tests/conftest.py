import gc
import io
import os
import tempfile
from contextlib import nullcontext

import psycopg
import pytest
import redis
from hypothesis import settings
from pypdf import PdfWriter

from lookback import spill
from lookback.database import engine
from lookback.local.mail_sink import MailSink
from lookback.local.servers import run_local_servers
from lookback.rendering import render_process
from lookback.services.process_settings import configure_process, skip_garbage_collection
from tests.support.browser import open_page, start_browser

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collect garbage as a worker does. Each run ends with a full collection, which would scan every library."""
    configure_process()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # an idle thread would spin on the core of another test
    with skip_garbage_collection():
        return (yield)


@pytest.fixture(scope="module", autouse=True)
def freeze_earlier_objects():
    """Exempt what earlier modules imported and cached from the collections of this one."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def blank_pdf_renderer(monkeypatch):
    """For a test that does not read the PDF: render a blank page with the real attachments, in this process."""

    def render_blank_pdf(html, attachments):
        writer, pdf = PdfWriter(), io.BytesIO()
        writer.add_blank_page(72, 72)
        for name, data in attachments.items():
            writer.add_attachment(name, data)
        writer.write(pdf)
        return pdf.getvalue()

    monkeypatch.setattr("lookback.rendering.document.render_pdf", render_blank_pdf)
    monkeypatch.setattr(render_process, "start_render_process", lambda: nullcontext(render_process.render_files))


@pytest.fixture
def single_split(monkeypatch):
    """For a test of no adjusted gap's value: cross-fit on one split of a small log, as on a large one."""
    monkeypatch.setattr("lookback.stats.cross_fitting._MAX_SPLITS", 1)


@pytest.fixture
def spill_directory(tmp_path, monkeypatch):
    """The directory of the test's temporary files. Nothing is appended to a file that an earlier test left open."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr(spill, "_store", type(spill._store)())
    return directory


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with run_local_servers(tmp_path_factory.mktemp("servers")) as local_servers:
        yield local_servers


@pytest.fixture(scope="session")
def maintenance_url(servers):
    """The URL of a second database, `template1`. A third, `migrated`, is a template with the current schema."""
    server_url = servers.settings["LOOKBACK_DATABASE_URL"].rpartition("/")[0]
    with psycopg.connect(f"{server_url}/template1", autocommit=True) as db:
        db.execute("ALTER SYSTEM SET fsync = off")  # it guards against a power failure, which no test causes
        db.execute("SELECT pg_reload_conf()")
        db.execute("CREATE DATABASE migrated TEMPLATE template0")
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("LOOKBACK_DATABASE_URL", f"{server_url}/migrated")
            engine.apply_migrations()
        db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'migrated'")
    return f"{server_url}/template1"


@pytest.fixture
def service(servers, maintenance_url, monkeypatch):
    """Point the environment at an empty migrated database, an empty Redis and a mail sink, and yield the sink."""
    with psycopg.connect(maintenance_url, autocommit=True) as db:
        db.execute("DROP DATABASE postgres WITH (FORCE)")
        db.execute("CREATE DATABASE postgres TEMPLATE migrated")
    with redis.Redis.from_url(servers.settings["LOOKBACK_REDIS_URL"]) as client:
        client.flushall()
    with MailSink() as sink:
        monkeypatch.delenv("LOOKBACK_BROKER_URL", raising=False)
        for name, value in (servers.settings | sink.settings).items():
            monkeypatch.setenv(name, value)
        yield sink
    # DROP DATABASE would wait 0.1 s for the pooled connections to end.
    engine._get_engine(servers.settings["LOOKBACK_DATABASE_URL"], os.getpid()).dispose()


@pytest.fixture(scope="module")
def browser():
    with start_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    with open_page(browser) as new_page:
        yield new_page
