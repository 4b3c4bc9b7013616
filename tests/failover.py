"""A real etcd, clusters with standbys, and a proxy that holds up or spoils requests to a real S3 server."""

import http.client
import re
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import pytest
from harness import BINARY, Headrace, environment, wait_until
from services import S3, free_port, program

PATIENCE = 120
_ports = set()


def unused_port():
    """One that no other thread was given, and that is below those which the system hands out meanwhile."""
    while True:
        port = 10_000 + free_port() % 20_000
        if port not in _ports:
            _ports.add(port)
            if not listens(port):
                return port


def listens(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.connect()
    except OSError:
        return False
    connection.close()
    return True


class Etcd:
    """One member. With `certificates` it speaks TLS. Set `peers` to make it one of several."""

    def __init__(self, folder, certificates=None, flags=()):
        self.folder, self.port, self.peer = Path(folder), unused_port(), f"http://127.0.0.1:{unused_port()}"
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self.port}"
        self.flags, self.client_flags, self.peers = list(flags), [], []
        if certificates:
            certificate, key = certificates / "tls.crt", certificates / "tls.key"
            self.flags += ["--cert-file", certificate, "--key-file", key]
            self.client_flags = ["--cacert", certificates / "ca.crt", "--cert", certificate, "--key", key]
        self.folder.mkdir(parents=True)

    def start(self):
        members = ",".join(f"m{member.port}={member.peer}" for member in self.peers or [self])
        command = [program("etcd"), "--name", f"m{self.port}", "--data-dir", "data", "--initial-cluster", members]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", self.peer, "--initial-advertise-peer-urls", self.peer, *self.flags]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_until(lambda: listens(self.port))
        return self

    def ctl(self, *words):
        command = [program("etcdctl"), "--endpoints", self.url, "--command-timeout=60s", *self.client_flags, *words]
        return subprocess.run(command, env=environment(ETCDCTL_API=3), check=True, capture_output=True).stdout

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder / "data")


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd") / "member") as member:
        yield member


@dataclass
class Request:
    node: str
    method: str
    path: str
    is_copy: bool
    at: float = field(default_factory=time.monotonic)


class Trap:
    """Holds the first request that `matches`, or else its reply, until it is released."""

    def __init__(self, matches, holds_reply=False):
        self.matches, self.holds_reply = matches, holds_reply
        self.caught, self.released, self.passed = threading.Event(), threading.Event(), threading.Event()
        self.request = None

    def wait(self, unless=lambda: False):
        wait_until(lambda: self.caught.is_set() or unless(), PATIENCE)
        return self.request

    def hold(self):
        self.caught.set()
        self.released.wait()


class FaultyS3:
    """Stands before `s3`, with a port for each node so that it knows who asks."""

    def __init__(self, s3):
        self.upstream = s3.endpoint.removeprefix("http://")
        self.requests, self.traps, self.servers, self.lock = [], [], [], threading.Lock()
        # Gives "refuse", "cut" or "lose reply" for a request that is to fail.
        self.spoil = lambda request: None

    def trap(self, matches, **options):
        self.traps.append(Trap(matches, **options))
        return self.traps[-1]

    def variables(self, node):
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def handle(self):
                try:
                    super().handle()
                except OSError:
                    return

            def log_message(self, *_):
                pass

            def do_GET(self):
                proxy.serve(self, Request(node, self.command, self.path, "x-amz-copy-source" in self.headers))

            do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.socket.listen(128)
        self.servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return S3(f"http://127.0.0.1:{server.server_port}").variables

    def serve(self, caller, request):
        body = caller.rfile.read(int(caller.headers.get("content-length", 0)))
        with self.lock:
            trap = next((trap for trap in self.traps if not trap.request and trap.matches(request)), None)
            if trap:
                trap.request = request
            self.requests.append(request)
            fault = self.spoil(request)
        if trap and not trap.holds_reply:
            trap.hold()
        status, headers, content = 503, [("Content-Length", "0")], b""
        if fault != "refuse":
            upstream = http.client.HTTPConnection(self.upstream, timeout=PATIENCE)
            upstream.request(request.method, request.path, body, dict(caller.headers))
            reply = upstream.getresponse()
            status, headers, content = reply.status, reply.getheaders(), reply.read()
            upstream.close()
        if trap:
            trap.passed.set()
            trap.hold()
        if fault == "lose reply":
            status, headers, content = 500, [("Content-Length", "0")], b""
        caller.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                caller.send_header(name, value)
        if not any(name.lower() == "content-length" for name, _ in headers):
            caller.send_header("Content-Length", str(len(content)))
        caller.end_headers()
        caller.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        caller.close_connection = fault == "cut"

    def close(self):
        for trap in self.traps:
            trap.released.set()
        stops = [threading.Thread(target=server.shutdown) for server in self.servers]
        for stop in stops:
            stop.start()
        for stop, server in zip(stops, self.servers, strict=True):
            stop.join()
            server.server_close()


class Node:
    """A server that can be started again, with the same options and log."""

    def __init__(self, folder, name, words, variables):
        self.folder, self.name, self.words, self.variables = folder, name, words, variables
        self.start()

    def start(self):
        with open(self.folder / f"{self.name}.log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = [BINARY, *map(str, self.words)]
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment(**self.variables), **streams)

    @property
    def log(self):
        return (self.folder / f"{self.name}.log").read_text()

    @property
    def epoch(self):
        """That of its last term as leader, or 0."""
        return max(map(int, re.findall(r"leads the cluster.*epoch=(\d+)", self.log)), default=0)

    def signal(self, number):
        self.process.send_signal(number)
        if number in (signal.SIGKILL, signal.SIGTERM):
            self.process.wait(PATIENCE)


class Deployment:
    """Schedulers and one-core executors. Without `etcd`, one scheduler keeps its jobs in a folder."""

    prefixes = count()

    def __init__(self, folder, etcd=None, schedulers=2, executors=2, s3=None, flags=(), env=None, conf=None):
        self.folder, self.proxy, self.env = Path(folder), s3 and FaultyS3(s3), env or {}
        self.nodes, self.clients, self.prefix = {}, [], f"/tests/{next(self.prefixes)}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ports = [unused_port() for _ in range(schedulers if etcd else 1)]
        self.master = "headrace://" + ",".join(f"127.0.0.1:{port}" for port in self.ports)
        self.headrace = Headrace(self.folder, self.master, conf)
        keeping = ["--etcd", etcd, "--etcd-prefix", self.prefix] if etcd else ["--state-dir", "state"]
        others = ["--http-port", 0, "--connect-port", 0, *keeping, *flags]
        self.schedulers = [
            self.add(f"scheduler{n}", "scheduler", "--port", p, *others) for n, p in enumerate(self.ports)
        ]
        self.executors = []
        for _ in range(executors):
            self.add_executor()

    def add(self, name, *words):
        variables = (self.proxy.variables(name) if self.proxy else {}) | {"TMPDIR": self.folder} | self.env
        self.nodes[name] = Node(self.folder, name, words, variables)
        return self.nodes[name]

    def add_executor(self):
        name = f"executor{len(self.executors)}"
        sizes = ["--cores", 1, "--memory", "1g", "--work-dir", self.folder / name]
        self.executors.append(self.add(name, "executor", "--master", self.master, *sizes))

    def start(self, *words, **options):
        """A client, which ends with the deployment."""
        self.clients.append(self.headrace.start(*words, **options))
        return self.clients[-1]

    def detach(self, script, *words):
        (self.folder / "job.sql").write_text(script)
        return self.headrace.run("submit", "job.sql", "--deploy-mode", "cluster", *words).stdout.strip()

    @property
    def leader(self):
        return max(self.schedulers, key=lambda node: node.epoch)

    def replace_leader(self):
        """Stop the leader, and wait until it has started again."""
        leader = self.leader
        starts = leader.log.count("Listening")
        leader.signal(signal.SIGTERM)
        leader.start()
        wait_until(lambda: leader.log.count("Listening") > starts)

    def __enter__(self):
        try:
            wait_until(lambda: all("Listening" in node.log for node in self.schedulers), PATIENCE)
            wait_until(lambda: all("Joined" in node.log for node in self.executors), PATIENCE)
        except AssertionError as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _, error, __):
        for process in self.clients + [node.process for node in self.nodes.values()]:
            process.kill()
            process.wait()
        if self.proxy:
            self.proxy.close()
        if error:
            error.add_note("\n".join(f"{name}:\n{node.log[-1500:]}" for name, node in self.nodes.items()))


def finish(client, status=0):
    """What the client printed: its results, and its messages."""
    stdout, stderr = client.communicate(timeout=PATIENCE)
    assert client.returncode == status, f"exit {client.returncode}: {stderr.decode()}"
    return stdout.decode(), stderr.decode()
