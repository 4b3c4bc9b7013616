"""Every port turns away a caller with no token, a wrong token or a foreign certificate."""

import re
import socket
import ssl
import urllib.error
import urllib.request
from types import SimpleNamespace

import grpc
import pytest
from harness import TOKEN, Cluster, Headrace, wait_until
from services import free_port

Code = grpc.StatusCode
# A call to each service, by the port that serves it.
CALLS = {
    "jobs": "/headrace.Jobs/Status",
    "tasks": "/headrace.Tasks/Work",
    "relay": "/headrace.Relay/Pass",
    "shuffle": "/arrow.flight.protocol.FlightService/DoGet",
    "connect": "/spark.connect.SparkConnectService/Config",
}
REFUSALS = (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED, Code.UNAVAILABLE, Code.UNKNOWN, Code.DEADLINE_EXCEEDED)


class WithConnect(Cluster):
    def _start(self, name, *words):
        if name == "scheduler":
            self.connect_port = free_port()
            words = (*words, "--connect-port", self.connect_port)
        return super()._start(name, *words)

    @property
    def addresses(self):
        scheduler = self.master.removeprefix("headrace://")
        shuffle = re.search(r"served at (\S+:\d+)", self.log("executor0"))[1]
        return dict.fromkeys(CALLS, scheduler) | {"shuffle": shuffle, "connect": f"127.0.0.1:{self.connect_port}"}


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    """The cluster's, another cluster's, and a client's copy of the first's CA."""
    folder = tmp_path_factory.mktemp("certs")
    for name in ("ours", "foreign"):
        Headrace(folder).run("certs", name)
    (folder / "client").mkdir()
    (folder / "client" / "ca.crt").write_bytes((folder / "ours" / "ca.crt").read_bytes())
    return SimpleNamespace(**{path.name: path for path in folder.iterdir()})


@pytest.fixture(scope="module")
def secured(tmp_path_factory, certs):
    with WithConnect(tmp_path_factory.mktemp("secured"), env={"HEADRACE_TLS_DIR": certs.ours}) as running:
        yield running


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with WithConnect(tmp_path_factory.mktemp("plain"), executors=1) as running:
        yield running


def call(cluster, service, token=TOKEN, ca=None, identity=None, message=b"\xff"):
    """The status of a malformed call, which only an admitted caller is told is malformed."""
    address, options = cluster.addresses[service], [("grpc.enable_http_proxy", 0)]
    if ca:
        own = [(identity / name).read_bytes() for name in ("tls.key", "tls.crt")] if identity else []
        channel = grpc.secure_channel(
            address, grpc.ssl_channel_credentials((ca / "ca.crt").read_bytes(), *own), options
        )
    else:
        channel = grpc.insecure_channel(address, options)
    headers = [] if token is None else [("authorization", f"Bearer {token}")]
    with channel, pytest.raises(grpc.RpcError) as failure:
        list(channel.unary_stream(CALLS[service])(message, metadata=headers, timeout=60))
    return failure.value.code()


def get(url, token=TOKEN, ca=None, identity=None):
    context = ssl.create_default_context(cafile=ca and ca / "ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if identity:
        context.load_cert_chain(identity / "tls.crt", identity / "tls.key")
    request = urllib.request.Request(url, headers={} if token is None else {"Authorization": f"Bearer {token}"})
    try:
        with urllib.request.urlopen(request, context=context, timeout=60) as reply:
            return reply.status
    except urllib.error.HTTPError as refusal:
        return refusal.code


@pytest.mark.parametrize("service", CALLS)
def test_a_port_on_loopback_demands_the_token(plain, service):
    assert call(plain, service) not in REFUSALS
    for token in (None, "", "wrong", TOKEN[:-1], TOKEN + "x"):
        assert call(plain, service, token) == Code.UNAUTHENTICATED


@pytest.mark.parametrize("service", CALLS)
def test_a_port_under_tls_demands_the_token_and_refuses_foreign_certificates(secured, certs, service):
    assert call(secured, service, TOKEN, certs.ours, certs.ours) not in REFUSALS
    for token in (None, "wrong"):
        assert call(secured, service, token, certs.ours, certs.ours) == Code.UNAUTHENTICATED
    assert call(secured, service, TOKEN, certs.ours, certs.foreign) == Code.UNAVAILABLE
    # Without TLS it is HTTP 400, which this client does not read further.
    assert call(secured, service, TOKEN) == Code.UNKNOWN


def test_only_a_node_reaches_the_services_for_nodes(secured, certs):
    codes = {service: call(secured, service, TOKEN, certs.client) for service in CALLS}
    assert codes["tasks"] == codes["relay"] == codes["shuffle"] == Code.PERMISSION_DENIED
    assert codes["jobs"] not in REFUSALS and codes["connect"] not in REFUSALS


def test_the_http_port_demands_the_token(plain, secured, certs):
    for cluster, ca in ((plain, None), (secured, certs.client)):
        assert [get(f"{cluster.http}/api/v1/jobs", token, ca) for token in (TOKEN, None, "wrong")] == [200, 401, 401]
        assert [get(cluster.http + path, None, ca) for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    with pytest.raises(OSError):
        get(f"{secured.http}/api/v1/jobs", TOKEN, certs.ours, certs.foreign)
    assert get(f"{secured.http.replace('https', 'http')}/api/v1/jobs") == 400


def test_a_client_needs_only_the_ca_and_the_token(secured, certs, tmp_path):
    headrace = Headrace(tmp_path, secured.master, {"headrace.partitions": 4})
    query = "SELECT count(*) FROM (SELECT DISTINCT id % 5000 FROM range(100000))"
    # Callers who connect and stay silent hold up nobody.
    silent = [socket.create_connection(("127.0.0.1", int(secured.master.rsplit(":", 1)[1]))) for _ in range(20)]
    assert headrace.rows(query, "--tls-dir", certs.client) == [(5000,)]
    for connection in silent:
        connection.close()


def test_a_client_is_told_what_is_wrong_with_its_tls(plain, secured, certs, tmp_path):
    def error(master, folder):
        return Headrace(tmp_path, master, env={"HEADRACE_TLS_DIR": folder}).run("jobs", "list", status=2).stderr

    assert "not from the ca.crt" in error(secured.master, certs.foreign)
    assert "does not use TLS" in error(plain.master, certs.client)
    assert "--tls-dir" in error(secured.master, None)
    assert "ca.crt" in error(secured.master, tmp_path)


def test_a_certificate_must_name_the_host_and_can_be_renewed(tmp_path):
    def with_cluster(check):
        with Elsewhere(tmp_path / "cluster", executors=0, env={"HEADRACE_TLS_DIR": tmp_path / "tls"}) as cluster:
            return Headrace(tmp_path, cluster.master).run("jobs", "list", "--tls-dir", "tls", status=check).stderr

    class Elsewhere(Cluster):
        def _start(self, name, *words):
            return super()._start(name, *words, "--bind", "127.0.0.2")

    Headrace(tmp_path).run("certs", "tls")
    ca = (tmp_path / "tls" / "ca.crt").read_text()
    assert "does not name that host" in with_cluster(2)
    Headrace(tmp_path).run("certs", "tls", "--host", "127.0.0.2", "*.example.com")
    with_cluster(0)
    assert (tmp_path / "tls" / "ca.crt").read_text() == ca
    modes = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "tls").iterdir()}
    assert modes == {"ca.crt": 0o644, "ca.key": 0o600, "tls.crt": 0o644, "tls.key": 0o600}


def test_a_foreign_executor_does_not_join(secured, certs, tmp_path):
    headrace = Headrace(tmp_path, secured.master)
    assert "Cannot trust" in headrace.run("executor", "--tls-dir", certs.foreign, status=2).stderr
    assert "tls.crt" in headrace.run("executor", "--tls-dir", certs.client, status=2).stderr

    # It trusts the cluster, which does not trust it.
    for name in ("tls.crt", "tls.key"):
        (tmp_path / name).write_bytes((certs.foreign / name).read_bytes())
    (tmp_path / "ca.crt").write_bytes(
        b"".join((folder / "ca.crt").read_bytes() for folder in (certs.ours, certs.foreign))
    )
    with open(tmp_path / "log", "wb") as log, headrace.start("executor", "--tls-dir", tmp_path, stderr=log) as executor:
        try:
            wait_until(
                lambda: executor.poll() is not None or "Waiting for a scheduler" in (tmp_path / "log").read_text()
            )
        finally:
            executor.kill()
    assert "Joined" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("swapped", "cause"), [("tls.key", "not the key"), ("ca.crt", "issued by ca.crt")])
def test_a_node_checks_its_own_certificate_as_it_starts(certs, tmp_path, swapped, cause):
    for name in ("ca.crt", "tls.crt", "tls.key"):
        (tmp_path / name).write_bytes(((certs.foreign if name == swapped else certs.ours) / name).read_bytes())
    assert cause in Headrace(tmp_path).run("scheduler", "--tls-dir", ".", "--port", 0, status=2).stderr


def test_certs_leaves_a_foreign_ca_alone(certs, embedded):
    before = {path: path.read_bytes() for path in certs.client.iterdir()}
    assert "Choose an empty folder" in embedded.run("certs", certs.client, status=2).stderr
    assert {path: path.read_bytes() for path in certs.client.iterdir()} == before


def test_a_message_past_the_limit_is_refused(plain):
    assert call(plain, "jobs", message=bytes((256 << 20) + 1)) == Code.OUT_OF_RANGE
