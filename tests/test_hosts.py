"""A cluster whose nodes are on separate hosts, which are network namespaces, under TLS."""

import pytest
from harness import BINARY, Headrace, wait_until
from namespaces import Network
from test_cluster import MANY_TASKS, assert_gaps, events, three_stages  # noqa: F401


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path / "network") as running:
        yield running


def start_cluster(network, folder, roots, executors):
    """Return a client, and the executors' hosts."""
    tls, first = folder / "tls", network.add_host()
    Headrace(folder).run("certs", tls, "--host", first.ip)
    shared = ["--tls-dir", tls, *(word for root in roots for word in ("--allow-root", root))]
    master = f"headrace://{first.ip}:7177"
    network.start(first, "scheduler", [BINARY, "scheduler", "--bind", first.ip, *shared])
    wait_until(lambda: f"Listening on {master}" in network.log("scheduler"))
    hosts = [network.add_host() for _ in range(executors)]
    for host in hosts:
        sizes = ["--cores", 1, "--memory", "1g", "--work-dir", folder / host.ip]
        place = ["--master", master, "--bind", "0.0.0.0", "--advertise", host.ip]
        network.start(host, host.ip, [BINARY, "executor", *place, *sizes, *shared])
    wait_until(lambda: all("Joined" in network.log(host.ip) for host in hosts))
    return network.client(folder, master, conf=MANY_TASKS, env={"HEADRACE_TLS_DIR": tls}), hosts


def test_a_cut_link_changes_no_row(network, tmp_path, events):  # noqa: F811
    client, (lost, kept) = start_cluster(network, tmp_path, [events, tmp_path], executors=2)
    job = client.submit(three_stages(events), "--deploy-mode", "cluster").stdout.strip()

    # In the second stage, each executor is reading the other's shuffle data.
    wait_until(lambda: sum(network.log(host.ip).count("Task finished") for host in (lost, kept)) >= 10, seconds=180)
    network.cut(lost)
    assert "Lost executor-" in client.run("jobs", "wait", job).stderr
    assert_gaps(tmp_path / "out")

    network.mend(lost)
    wait_until(lambda: network.log(lost.ip).count("Joined") == 2)


def test_local_paths_must_be_declared_shared(network, tmp_path):
    client, _ = start_cluster(network, tmp_path, [], executors=1)
    (tmp_path / "t.csv").write_text("1\n")
    assert client.rows("SELECT count(*) FROM range(10)") == [(10,)]
    for text in ("SELECT * FROM csv.`./t.csv`", "INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT 1 AS a"):
        message = client.error(text)
        assert "spans hosts" in message and "--allow-root" in message
    assert not (tmp_path / "out").exists()
    assert "needs TLS" in client.error("SELECT 1", env={"HEADRACE_TLS_DIR": None})
    assert "listens on loopback" in client.run("executor", status=2).stderr
