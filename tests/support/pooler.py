"""PgBouncer in transaction mode, on loopback."""

import os
import shutil
import signal
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import psycopg

from lookback.local.processes import Process, find_free_port

# server_round_robin moves a client to another server session as often as possible.
_CONFIG_TEMPLATE = """\
[databases]
* = host=127.0.0.1 port={postgres_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""


@dataclass(frozen=True)
class Pooler:
    process: Process
    url: str

    def wait_until_ready(self):
        def is_ready():
            with suppress(psycopg.OperationalError), psycopg.connect(self.url) as db:
                return db.execute("SELECT true").fetchone()

        self.process.wait_until(is_ready)


@contextmanager
def run_pooler(directory, database_url):
    """Run PgBouncer for the Postgres at `database_url`. The parent of `directory` must be private."""
    executable = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    assert executable, "pgbouncer is not installed: run scripts/setup --dev"
    url, port, log_path = urlsplit(database_url), find_free_port(), directory / "log"
    files = {
        "pgbouncer.ini": _CONFIG_TEMPLATE.format(postgres_port=url.port, port=port),
        "users.txt": f'"{url.username}" "{url.password}"\n',
    }
    directory.mkdir()
    directory.chmod(0o755)
    for name, text in files.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o644)
    user = "nobody" if os.geteuid() == 0 else None  # PgBouncer refuses to run as root
    with Process(
        "PgBouncer", [executable, "pgbouncer.ini"], log_path, signal.SIGKILL, cwd=directory, user=user
    ) as process:
        pooler = Pooler(process, f"postgresql://{url.username}:{url.password}@127.0.0.1:{port}{url.path}")
        pooler.wait_until_ready()
        yield pooler
