"""Durable Postgres and Redis servers in one directory, on loopback, with a password that only the owner can read."""

import json
import os
import pwd
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import redis

from lookback.errors import ServiceError
from lookback.local.processes import Process, find_free_port
from lookback.services.file_output import write_private_file

POSTGRES_ROOT = Path("/usr/lib/postgresql")  # Debian keeps the server programs here, off the PATH


@dataclass(frozen=True)
class LocalServers:
    postgres: Process
    redis: Process
    settings: dict[str, str]  # the environment variables that point to the servers

    def write_env_file(self, path: Path) -> None:
        """Write a script that points a shell at the servers."""
        lines = [f"export {name}={value}\n" for name, value in self.settings.items()]
        write_private_file(path, "".join(lines).encode())

    def wait_until_ready(self) -> None:
        self.postgres.wait_until(lambda: _is_postgres_ready(self.settings["LOOKBACK_DATABASE_URL"]))
        self.redis.wait_until(lambda: _is_redis_ready(self.settings["LOOKBACK_REDIS_URL"]))


@contextmanager
def run_local_servers(directory: Path) -> Iterator[LocalServers]:
    directory = directory.resolve()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    config_path = directory / "servers.json"
    if not config_path.exists():
        new_config = {"password": secrets.token_hex(24), "postgres": find_free_port(), "redis": find_free_port()}
        write_private_file(config_path, json.dumps(new_config).encode())
    config = json.loads(config_path.read_text())
    password = config["password"]
    settings = {
        "LOOKBACK_DATABASE_URL": f"postgresql://lookback:{password}@127.0.0.1:{config['postgres']}/postgres",
        # redis-cli reads a URL with no user as having an empty user name.
        "LOOKBACK_REDIS_URL": f"redis://default:{password}@127.0.0.1:{config['redis']}/0",
    }
    with ExitStack() as stack:
        servers = LocalServers(
            _start_postgres(stack, directory, config["postgres"], password),
            stack.enter_context(_start_redis(directory, config["redis"], password)),
            settings,
        )
        servers.wait_until_ready()
        yield servers


def find_executable(name: str, postgres_version: str | None = None) -> str:
    """Search Debian's directory of `postgres_version`, then the PATH, then those of other versions, newest first."""
    debian_directories = sorted(POSTGRES_ROOT.glob("[0-9]*/bin"), key=lambda path: -float(path.parent.name))
    exact_directories = [path for path in debian_directories if path.parent.name == postgres_version]
    search_path = os.pathsep.join(map(str, [*exact_directories, *os.get_exec_path(), *debian_directories]))
    if executable := shutil.which(name, path=search_path):
        return executable
    raise ServiceError(f"{name} is not installed. On Debian or Ubuntu: sudo apt-get install postgresql redis-server")


def _start_postgres(stack: ExitStack, directory: Path, port: int, password: str) -> Process:
    postgres_directory = directory / "postgres"
    postgres_directory.mkdir(mode=0o700, exist_ok=True)
    popen_options: dict[str, Any] = {"cwd": "/"}
    accessible_path = postgres_directory
    if os.geteuid() == 0:
        # Postgres refuses to run as root. Its user may lack permission to traverse the parent directories, so it
        # accesses its directory through an inherited file descriptor.
        owner = next((user for user in pwd.getpwall() if user.pw_name == "postgres"), pwd.getpwnam("nobody"))
        os.chown(postgres_directory, owner.pw_uid, owner.pw_gid)
        descriptor = os.open(postgres_directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        popen_options |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": [], "pass_fds": [descriptor]}
        accessible_path = Path(f"/proc/self/fd/{descriptor}")
    data_path = str(accessible_path / "data")
    version_path = postgres_directory / "data" / "PG_VERSION"
    if not version_path.exists():
        (postgres_directory / "password").write_text(password)
        (postgres_directory / "password").chmod(0o644)  # the directory has mode 0700
        initdb_command = [
            find_executable("initdb"),
            data_path,
            "--username=lookback",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
        ]
        initdb_process = subprocess.run(
            [*initdb_command, "--no-locale", f"--pwfile={accessible_path}/password"],
            capture_output=True,
            text=True,
            **popen_options,
        )
        (postgres_directory / "password").unlink()
        if initdb_process.returncode:
            raise ServiceError(f"initdb failed: {initdb_process.stderr.strip()}")
    server_options = {
        "listen_addresses": "127.0.0.1",
        "port": port,
        "unix_socket_directories": "",
        "shared_buffers": "1GB",  # holds the index of about ten million random ids
        "max_wal_size": "4GB",
    }
    command = [
        find_executable("postgres", version_path.read_text().strip()),  # no other major version can open the data
        "-D",
        data_path,
        *(f"--{name}={value}" for name, value in server_options.items()),
    ]
    # A long stop timeout: killed during its shutdown checkpoint, Postgres leaves a process that blocks restarts.
    return stack.enter_context(
        Process("Postgres", command, directory / "postgres.log", signal.SIGINT, 300, **popen_options)
    )


def _start_redis(directory: Path, port: int, password: str) -> Process:
    redis_directory = directory / "redis"
    redis_directory.mkdir(mode=0o700, exist_ok=True)
    config_lines = [
        "bind 127.0.0.1",
        f"port {port}",
        f"requirepass {password}",
        "appendonly yes",
        "appendfsync always",  # otherwise a power failure loses the last second of acknowledged writes
        'save ""',
        "maxmemory-policy noeviction",
    ]
    write_private_file(redis_directory / "redis.conf", "\n".join(config_lines).encode())
    return Process(
        "Redis", [find_executable("redis-server"), "./redis.conf"], directory / "redis.log", cwd=redis_directory
    )


def _is_postgres_ready(url: str) -> bool:
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


def _is_redis_ready(url: str) -> bool:
    try:
        with redis.Redis.from_url(url, retry=None) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False
