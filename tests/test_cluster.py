"""A scheduler and executors as separate processes: sharing work, losing an executor, and the token."""

import shutil
import signal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.flight as flight
import pyarrow.parquet as pq
import pytest
from harness import TOKEN, Cluster, Headrace, wait_until

ROWS, FILES, KEYS = 4_000_000, 8, 200_000
MANY_TASKS = {"headrace.partitions": 8}
# The hashes make each stage last long enough to be interrupted.
SLOW_HASH = "sha2(sha2(CAST({} AS STRING), 512), 512)"
ENDLESS = f"SELECT max({SLOW_HASH.format('id')}) FROM range(100000000000)"


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    for part in range(FILES):
        ids = pa.array(range(part * ROWS // FILES, (part + 1) * ROWS // FILES), pa.int64())
        keys = pc.subtract(ids, pc.multiply(pc.divide(ids, KEYS), KEYS))
        pq.write_table(pa.table({"id": ids, "key": keys}), folder / f"{part}.parquet")
    return folder


def three_stages(events):
    """A scan, a window and a group-by. Each key's rows are KEYS apart, so the answer is known."""
    gaps = "SELECT id, id - lag(id) OVER (PARTITION BY key ORDER BY id) AS gap FROM __THIS__"
    spread = f"SELECT id % 1000000 AS slot, gap FROM __THIS__ WHERE length({SLOW_HASH.format('gap + id')}) > 0"
    sums = "SELECT slot, count(*) AS n, sum(gap) AS gaps FROM __THIS__ GROUP BY slot"
    last = f"length({SLOW_HASH.format(SLOW_HASH.format('slot + n'))}) > 0"
    stages = [{"sql": gaps}, {"sql": spread}, {"sql": sums}, {"filter": last}]
    source, output = {"kind": "parquet", "value": str(events)}, {"kind": "parquet", "value": "out"}
    return {"name": "gaps", "input": source, "tasks": [{"stages": stages}], "output": output}


def assert_gaps(folder):
    table = pq.read_table(folder)
    totals = (table.num_rows, pc.sum(table["n"]).as_py(), pc.sum(table["gaps"]).as_py())
    assert totals == (1_000_000, ROWS - KEYS, (ROWS - KEYS) * KEYS)


@pytest.mark.parametrize("memory", ["1g", "4g"], ids=["shuffle on disk", "shuffle in memory"])
def test_both_executors_run_tasks_and_exchange_shuffle_data(tmp_path, events, memory):
    with Cluster(tmp_path / "cluster", memory=memory) as cluster:
        headrace = Headrace(tmp_path, cluster.master, MANY_TASKS)
        headrace.submit(three_stages(events))
        assert_gaps(tmp_path / "out")
        (job,) = headrace.jobs("list")
        assert [len(stage["tasks"]) for stage in job["stages"]] == [2, 2, 2]
        assert [stage["rows_read"] for stage in job["stages"]] == [ROWS, ROWS, 1_000_000]
        for producer, consumer in zip(job["stages"], job["stages"][1:], strict=False):
            assert 0 < consumer["shuffle_bytes_fetched"] < producer["shuffle_bytes_written"]
        wait_until(lambda: not cluster.work_files())


@pytest.mark.parametrize(
    ("stage", "fault"), [(1, signal.SIGKILL), (2, signal.SIGKILL), (3, signal.SIGKILL), (2, signal.SIGSTOP)]
)
def test_a_lost_executor_changes_no_row(tmp_path, events, stage, fault):
    with Cluster(tmp_path / "cluster") as cluster:
        headrace = Headrace(tmp_path, cluster.master, MANY_TASKS)
        job = headrace.submit(three_stages(events), "--deploy-mode", "cluster").stdout.strip()

        # The survivor then holds finished outputs of a stage that must run again, which stock Ballista reads twice.
        def finished_tasks():
            return sum(cluster.log(name).count("Task finished") for name in ("executor0", "executor1"))

        wait_until(lambda: finished_tasks() >= (stage - 1) * 8 + 3)
        cluster.executors[0].send_signal(fault)
        shutil.rmtree(tmp_path / "cluster" / "executor0", ignore_errors=True)

        assert "Lost executor-" in headrace.run("jobs", "wait", job).stderr
        assert_gaps(tmp_path / "out")


def test_a_job_waits_for_an_executor_and_outlives_the_only_one(tmp_path, events):
    with Cluster(tmp_path / "cluster", executors=0) as cluster:
        headrace = Headrace(tmp_path, cluster.master, MANY_TASKS)
        job = headrace.submit(three_stages(events), "--deploy-mode", "cluster").stdout.strip()
        wait_until(lambda: "Waiting for an executor" in headrace.run("jobs", "logs", job).stdout)
        cluster.add_executor()
        wait_until(lambda: cluster.log("executor0").count("Task finished") >= 10)
        cluster.executors[0].kill()
        cluster.add_executor(cores=2)
        headrace.run("jobs", "wait", job)
        assert_gaps(tmp_path / "out")


def test_deleted_shuffle_files_are_made_again(tmp_path, events):
    with Cluster(tmp_path / "cluster") as cluster:
        headrace = Headrace(tmp_path, cluster.master, MANY_TASKS)
        job = headrace.submit(three_stages(events), "--deploy-mode", "cluster").stdout.strip()
        wait_until(lambda: sum(cluster.log(f"executor{n}").count("Task finished") for n in (0, 1)) >= 10)
        shutil.rmtree(tmp_path / "cluster" / "executor1", ignore_errors=True)
        assert "was lost" in headrace.run("jobs", "wait", job).stderr
        assert_gaps(tmp_path / "out")


@pytest.mark.parametrize("way", ["kill", "interrupt", "client dies"])
def test_stopping_a_job_frees_its_executors(clustered, way):
    name = f"endless {way}"
    client = clustered.start("sql", "-e", ENDLESS, "--name", name)
    job = wait_until(lambda: next((j for j in clustered.jobs("list") if j["name"] == name and j["progress"]), None))
    if way == "kill":
        assert clustered.jobs("kill", job["id"])["state"] == "killed"
    else:
        client.send_signal(signal.SIGINT if way == "interrupt" else signal.SIGKILL)
    client.communicate(timeout=30)
    assert client.returncode == {"kill": 1, "interrupt": 130, "client dies": -signal.SIGKILL}[way]
    wait_until(lambda: clustered.jobs("status", job["id"])["state"] == "killed")
    assert clustered.rows("SELECT count(DISTINCT id % 7) FROM range(1000)") == [(7,)]


def test_a_detached_job_reports_through_jobs(clustered):
    (clustered.cwd / "good.sql").write_text("SELECT 41 + 1 AS answer")
    (clustered.cwd / "bad.sql").write_text("SELECT 1 / (id - 3) FROM range(9)")
    good, bad = (clustered.run("submit", f, "--deploy-mode", "cluster").stdout.strip() for f in ("good.sql", "bad.sql"))
    assert "|42" in clustered.run("jobs", "wait", good).stdout
    assert "[DIVIDE_BY_ZERO]" in clustered.run("jobs", "wait", bad, status=1).stderr
    assert "[DIVIDE_BY_ZERO]" in clustered.run("jobs", "logs", bad).stdout
    assert [clustered.jobs("status", job)["state"] for job in (good, bad)] == ["succeeded", "failed"]
    assert good in clustered.run("jobs", "list").stdout
    assert "no job `nope`" in clustered.run("jobs", "status", "nope", status=2).stderr


def test_a_client_hears_when_the_scheduler_dies(tmp_path):
    with Cluster(tmp_path / "cluster", executors=1) as cluster:
        headrace = Headrace(tmp_path, cluster.master)
        client = headrace.start("sql", "-e", ENDLESS)
        wait_until(lambda: any(job["progress"] for job in headrace.jobs("list")))
        cluster.scheduler.kill()
        assert b"scheduler went away" in client.communicate(timeout=30)[1]
        assert client.returncode == 1
        wait_until(lambda: "Waiting for a scheduler" in cluster.log("executor0"))


def test_every_port_but_the_probes_demands_the_token(cluster, clustered):
    wrong = {"HEADRACE_TOKEN": "wrong"}
    assert "refused the token" in clustered.run("sql", "-e", "SELECT 1", env=wrong, status=2).stderr
    assert "refused the token" in clustered.run("executor", env=wrong, status=2).stderr

    address = cluster.log("executor0").split("served at ")[1].split()[0].rstrip(".")
    with flight.connect(f"grpc://{address}") as shuffle:
        for token in (None, "wrong"):
            headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
            with pytest.raises(flight.FlightUnauthenticatedError):
                shuffle.do_get(flight.Ticket(b"x"), flight.FlightCallOptions(headers=headers))
        signed = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {TOKEN}".encode())])
        with pytest.raises(pa.ArrowInvalid, match="not a shuffle ticket"):
            shuffle.do_get(flight.Ticket(b"x"), signed)

    assert cluster.get("/healthz") == cluster.get("/readyz") == "ok\n"
    assert "headrace_executors 2\n" in cluster.get("/metrics")


def test_the_scheduler_makes_a_private_token_that_its_user_finds(tmp_path):
    user = {"HEADRACE_TOKEN": None, "XDG_CONFIG_HOME": tmp_path / "config"}
    with Cluster(tmp_path / "cluster", executors=1, env=user) as cluster:
        token = tmp_path / "config" / "headrace" / "token"
        assert token.stat().st_mode & 0o777 == 0o600
        assert Headrace(tmp_path, cluster.master, env=user).rows("SELECT 1") == [(1,)]
        assert Headrace(tmp_path, cluster.master).rows("SELECT 1", "--token-file", token) == [(1,)]


def test_a_job_may_not_bring_its_own_store(clustered):
    message = clustered.error("SELECT 1", conf={"spark.hadoop.fs.s3a.secret.key": "hush"})
    assert "spark.hadoop.fs.s3a.secret.key" in message
    assert "hush" not in message


def test_servers_refuse_what_they_cannot_do_safely(cluster, embedded):
    port = cluster.master.rsplit(":", 1)[1]
    assert "Choose another --port" in embedded.run("scheduler", "--port", port, status=2).stderr
    assert "needs TLS" in embedded.run("scheduler", "--bind", "0.0.0.0", "--port", 0, status=2).stderr


def test_an_executor_leaves_no_files(tmp_path):
    with Cluster(tmp_path, executors=1) as cluster:
        cluster.executors[0].terminate()
        assert cluster.executors[0].wait(30) == 0
        assert not list((tmp_path / "executor0").iterdir())


def test_tasks_do_not_repeat_each_others_seeded_values(clustered, events):
    query = f"SELECT count(DISTINCT r) FROM (SELECT rand(7) AS r FROM parquet.`{events}` WHERE key < 500)"
    assert clustered.rows(query, conf=MANY_TASKS) == [(ROWS // KEYS * 500,)]
