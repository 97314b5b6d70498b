"""A Redis primary and its replica behind one loopback address."""

import secrets
import selectors
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress

import redis

from lookback.local.processes import Process, find_free_port
from lookback.local.servers import find_executable
from lookback.services.file_output import write_private_file


class _ForwardingHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream,
            selectors.DefaultSelector() as selector,
        ):
            for source, destination in ((self.request, upstream), (upstream, self.request)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, destination)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 20)):
                        return
                    key.data.sendall(data)


class _TcpProxy(socketserver.ThreadingTCPServer):
    """Forwards new connections to `target_port`. Open connections keep their server, as after a DNS change."""

    daemon_threads = True
    request_queue_size = 128
    target_port = None


class _RedisNode:
    def __init__(self, stack, directory, password):
        self.port = find_free_port()
        directory.mkdir(parents=True)
        config_lines = ["bind 127.0.0.1", f"port {self.port}", f"requirepass {password}", f"masterauth {password}"]
        config_lines += ["appendonly yes", "appendfsync always", 'save ""', "repl-diskless-sync-delay 0"]
        write_private_file(directory / "redis.conf", "\n".join(config_lines).encode())
        command = [find_executable("redis-server"), "./redis.conf"]
        self.process = stack.enter_context(Process("Redis", command, directory / "log", stop_timeout=0, cwd=directory))
        self.client = stack.enter_context(redis.Redis("127.0.0.1", self.port, password=password, retry=None))
        self.wait_for_info(loading=0)

    def wait_for_info(self, **expected):
        def has_expected_info():
            with suppress(redis.RedisError):
                return self.client.info().items() >= expected.items()

        self.process.wait_until(has_expected_info)


class ReplicatedRedis:
    def __init__(self, stack, directory):
        password = secrets.token_hex(24)
        self.primary, self.replica = (_RedisNode(stack, directory / name, password) for name in "ab")
        self.replica.client.replicaof("127.0.0.1", self.primary.port)
        self._proxy = stack.enter_context(_TcpProxy(("127.0.0.1", 0), _ForwardingHandler))
        self._proxy.target_port = self.primary.port
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()
        stack.callback(self._proxy.shutdown)
        self.url = f"redis://default:{password}@127.0.0.1:{self._proxy.server_address[1]}/0"

    def wait_for_replica(self):
        """Wait until the replica is online, and has written the data of its first synchronization to disk."""
        self.primary.process.wait_until(
            lambda: self.primary.client.info("replication").get("slave0", {}).get("state") == "online"
        )
        self.replica.wait_for_info(master_link_status="up", aof_rewrite_in_progress=0, aof_rewrite_scheduled=0)

    def swap_roles(self):
        """Promote the replica once it has every write, and demote the primary. The address does not change yet."""
        self.wait_for_replica()
        self.primary.client.execute_command("FAILOVER")
        self.primary.wait_for_info(role="slave", master_failover_state="no-failover")
        self.primary, self.replica = self.replica, self.primary

    def split_primaries(self):
        """Promote the replica, and leave the former primary writable."""
        self.wait_for_replica()
        self.replica.client.replicaof("NO", "ONE")
        self.primary, self.replica = self.replica, self.primary

    def update_address(self):
        self._proxy.target_port = self.primary.port


@contextmanager
def run_replicated_redis(directory):
    with ExitStack() as stack:
        yield ReplicatedRedis(stack, directory)
