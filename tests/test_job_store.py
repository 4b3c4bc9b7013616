"""The two stores of jobs, their limits, and reaching etcd."""

import random
import signal

import pytest
from failover import Deployment, Etcd, Node, unused_port
from harness import Headrace, wait_until

ENDLESS = "SELECT max(sha2(CAST(id AS STRING), 512)) FROM range(100000000000)"
CSV = ("--format", "csv")


@pytest.fixture(params=["disk", "etcd"])
def store(request):
    """The tests that use it are the contract of a job store."""
    return request.getfixturevalue("etcd").url if request.param == "etcd" else None


def stored_keys(cluster, etcd):
    if (cluster.folder / "state").exists():
        return [path.name for path in (cluster.folder / "state/jobs").glob("[!.]*")]
    return etcd.ctl("get", "--prefix", "--keys-only", f"{cluster.prefix}/jobs/").decode().split()


def test_history_outlasts_the_scheduler_and_is_bounded(tmp_path, store, etcd):
    with Deployment(tmp_path, store, executors=1, flags=["--history-jobs", 3]) as cluster:
        headrace = cluster.headrace
        for name in ("forgotten", "waited for"):
            headrace.run("sql", "-e", "SELECT 1", "--name", name)
        good, bad = cluster.detach("SELECT 41 + 1"), cluster.detach("SELECT 1 / (id - 3) FROM range(9)")
        outcomes = [headrace.run("jobs", "wait", job, status=None) for job in (good, bad)]
        wait_until(lambda: len(stored_keys(cluster, etcd)) == 3)
        before = headrace.jobs("list")
        cluster.replace_leader()
        assert headrace.jobs("list") == before
        assert [job["state"] for job in before] == ["succeeded", "succeeded", "failed"]
        for job, old in zip((good, bad), outcomes, strict=True):
            new = headrace.run("jobs", "wait", job, status=old.returncode)
            assert (new.stdout, new.stderr) == (old.stdout, old.stderr)


def test_a_detached_job_resumes_and_a_killed_one_stays_dead(tmp_path, store):
    with Deployment(tmp_path, store, executors=0, flags=["--max-jobs", 2]) as cluster:
        headrace = cluster.headrace
        kept, killed = cluster.detach("SELECT count(*) FROM range(7) GROUP BY id % 1", *CSV), cluster.detach(ENDLESS)
        assert "limit of 2 jobs" in headrace.error("SELECT 1")
        assert headrace.jobs("kill", killed)["state"] == "killed"
        cluster.replace_leader()
        cluster.add_executor()
        assert headrace.run("jobs", "wait", kept).stdout == "count(1)\n7\n"
        assert [(job["state"], job["takeovers"]) for job in headrace.jobs("list")] == [("succeeded", 1), ("killed", 0)]


def test_a_record_that_cannot_be_read_harms_no_other(tmp_path):
    with Deployment(tmp_path, executors=1) as cluster:
        cluster.headrace.run("sql", "-e", "SELECT 1")
        strangers = {"1-a.job": b"\x01cut short", "2-b.job": b"\x09later"}
        for name, content in strangers.items():
            (tmp_path / "state/jobs" / name).write_bytes(content)
        cluster.replace_leader()
        assert len(cluster.headrace.jobs("list")) == 1
        assert "it has version 9" in cluster.leader.log
        assert all((tmp_path / "state/jobs" / name).exists() for name in strangers)


def test_schedulers_on_one_host_keep_apart(tmp_path):
    home = {"HOME": tmp_path, "XDG_STATE_HOME": None}
    ports = [unused_port(), unused_port(), 0]
    quiet = ["--http-port", 0, "--connect-port", 0]
    nodes = [Node(tmp_path, f"on{port}", ["scheduler", "--port", port, *quiet], home) for port in ports]
    try:
        wait_until(lambda: all("Listening" in node.log for node in nodes))
        first, second = (Headrace(tmp_path, f"headrace://127.0.0.1:{port}") for port in ports[:2])
        first.run("sql", "-e", "SHOW DATABASES")
        assert (len(first.jobs("list")), len(second.jobs("list"))) == (1, 0)
        folders = sorted((tmp_path / ".local/state/headrace").iterdir())
        assert [folder.name for folder in folders] == sorted(f"scheduler-127.0.0.1-{port}" for port in ports[:2])
        refusal = first.run("scheduler", "--port", 0, *quiet, "--state-dir", folders[0], status=2).stderr
        assert "another scheduler uses it" in refusal
    finally:
        for node in nodes:
            node.signal(signal.SIGKILL)


def test_a_standby_sends_callers_on_and_large_jobs_are_refused(tmp_path, etcd):
    with Deployment(tmp_path, etcd.url, executors=1) as cluster:
        (standby,) = [n for n, node in enumerate(cluster.schedulers) if node is not cluster.leader]
        wait_until(lambda: f"leader is at 127.0.0.1:{cluster.ports[1 - standby]}" in cluster.schedulers[standby].log)
        assert Headrace(tmp_path, f"headrace://127.0.0.1:{cluster.ports[standby]}").rows("SELECT 3") == [(3,)]
        (tmp_path / "large.sql").write_text(f"SELECT 1 /* {random.Random(0).randbytes(2 << 20).hex()} */")
        refusal = cluster.headrace.run("submit", "large.sql", "--deploy-mode", "cluster", status=2).stderr
        assert "etcd keeps at most 1400 KiB" in refusal
        (tmp_path / "large.sql").write_text("SELECT 1;".ljust((64 << 20) - 1))
        assert "at most 64 MiB" in cluster.headrace.run("submit", "large.sql", status=2).stderr
        (tmp_path / "large.sql").unlink()
        assert len(cluster.headrace.jobs("list")) == 1


def test_the_cluster_outlasts_a_member_of_etcd(tmp_path):
    members = [Etcd(tmp_path / f"etcd{number}") for number in range(3)]
    for member in members:
        member.peers = members
        member.start()
    try:
        with Deployment(tmp_path, ",".join(member.url for member in members), 1, executors=1) as cluster:
            assert cluster.headrace.rows("SELECT 1") == [(1,)]
            for member in members[:2]:
                member.stop()
                assert cluster.headrace.rows("SELECT 2") == [(2,)]
                member.start()
            assert [job["state"] for job in cluster.headrace.jobs("list")] == ["succeeded"] * 3
    finally:
        for member in members:
            member.__exit__()


def test_etcd_with_tls_and_a_user_confined_to_the_prefix(tmp_path, embedded):
    certificates = tmp_path / "certificates"
    embedded.run("certs", certificates, "--host", "127.0.0.1")
    flags = ["--client-cert-auth", "--trusted-ca-file", certificates / "ca.crt", "--bcrypt-cost=4"]
    with Etcd(tmp_path / "etcd", certificates, flags) as etcd:
        for command in (
            "user add root:root-password",
            "role add root",
            "user grant-role root root",
            "user add worker:hush-a-bye",
            "role add jobs",
            "role grant-permission jobs --prefix readwrite /tests/",
            "user grant-role worker jobs",
            "auth enable",
        ):
            etcd.ctl(*command.split())
        access, password = ["--etcd-tls-dir", certificates, "--etcd-user", "worker"], "HEADRACE_ETCD_PASSWORD"
        with Deployment(tmp_path, etcd.url, 1, executors=1, flags=access, env={password: "hush-a-bye"}) as cluster:
            assert cluster.headrace.rows("SELECT 1") == [(1,)]
            # A restart makes etcd forget its tokens.
            etcd.stop()
            etcd.start()
            assert cluster.headrace.rows("SELECT 2") == [(2,)]
        scheduler = ["scheduler", "--port", 0, "--http-port", 0, "--connect-port", 0, "--etcd", etcd.url, *access]
        assert "authentication failed" in embedded.run(*scheduler, env={password: "wrong"}, status=2).stderr
        assert "permission denied" in embedded.run(*scheduler, env={password: "hush-a-bye"}, status=2).stderr
        assert password in embedded.run(*scheduler, status=2).stderr
