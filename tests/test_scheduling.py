"""How jobs share executors, and how executors come and go under them."""

import json
import signal
import socket
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from harness import BINARY, ROOT, Cluster, environment, wait_until
from operating import ENDLESS, SLOW_HASH, Api, request

ROWS, KEYS = 1_000_000, 100_000
# A short range is one task, so this deals it out to the partitions of a second stage. Every `n` is 1.
SPREAD = f"(SELECT id, count(*) AS n FROM range({ROWS}) GROUP BY 1)"
GROUPS = f"""
    SELECT count(*) AS groups, sum(n) AS n FROM (
        SELECT id % {KEYS}, count(*) AS n FROM {SPREAD}
        WHERE length({SLOW_HASH.format("id + n")}) > 0 GROUP BY 1)"""
ANSWER = [{"groups": KEYS, "n": ROWS}]
SMALL = "SELECT count(DISTINCT id % 7) AS n FROM range(1000)"


def start_executor(cluster, name, *flags, master=None):
    sizes = ["--cores", 1, "--memory", "1g", "--work-dir", cluster.folder / name]
    return cluster._start(name, "executor", "--master", master or cluster.master, *sizes, *flags)


def probes_of(cluster, name):
    wait_until(lambda: "Probes are at" in cluster.log(name))
    return cluster.log(name).split("Probes are at ")[1].split()[0].rstrip(".")


def test_the_scaling_metric_rises_with_queued_work_and_falls_to_zero(tmp_path):
    with Cluster(tmp_path, executors=0) as cluster:
        api = Api(cluster.http)
        assert api.metric("wanted_cores") == 0
        first = api.submit(ENDLESS, partitions=40)
        assert api.metric("wanted_cores") == 1
        cluster.add_executor()
        wait_until(lambda: api.metric("wanted_cores") == 40)
        second = api.submit(ENDLESS, partitions=10)
        wait_until(lambda: api.metric("wanted_cores") == 50)
        assert json.loads(cluster.get("/metrics.json")) == {"wanted_cores": 50}
        api.kill(first)
        wait_until(lambda: api.metric("wanted_cores") == 10)
        api.kill(second)
        wait_until(lambda: api.metric("wanted_cores") == 0)
        wait_until(lambda: api.metric('jobs_total{state="killed"}') == 2)
        wait_until(lambda: [executor["busy_cores"] for executor in api.call("executors")["executors"]] == [0])


def test_a_job_repeats_nothing_while_every_executor_is_replaced(tmp_path):
    with Cluster(tmp_path, executors=1) as cluster:
        api = Api(cluster.http)
        job = api.submit(GROUPS, conf={"headrace.partitions": 64, "spark.speculation": False})
        wait_until(lambda: cluster.log("executor0").count("Task finished") > 1)
        # It must not finish the job while its successor starts.
        cluster.executors[0].send_signal(signal.SIGSTOP)
        cluster.add_executor()
        cluster.executors[0].terminate()
        cluster.executors[0].send_signal(signal.SIGCONT)

        assert api.rows(job) == ANSWER
        assert cluster.executors[0].wait(60) == 0
        assert "Drained." in cluster.log("executor0")
        _, hashing, grouping, _ = stages = api.stages(job)
        assert (len(hashing["totals"]["tasks"]), len(grouping["totals"]["tasks"])) == (2, 1)
        assert [stage["repeated_tasks"] for stage in stages] == [0, 0, 0, 0]
        assert api.metric("lost_executors_total") == 0
        assert not list((tmp_path / "executor0").iterdir())


def test_the_last_executor_finishes_its_query_before_it_leaves(tmp_path):
    with Cluster(tmp_path, executors=1) as cluster:
        api = Api(cluster.http)
        job = api.submit(GROUPS, partitions=16)
        wait_until(lambda: "Task finished" in cluster.log("executor0"))
        cluster.executors[0].terminate()
        assert api.rows(job) == ANSWER
        assert cluster.executors[0].wait(60) == 0


@pytest.mark.parametrize("way", ["time is up", "second signal"])
def test_a_drain_that_is_cut_short_hands_its_tasks_on(tmp_path, way):
    with Cluster(tmp_path, executors=0) as cluster:
        api = Api(cluster.http)
        seconds = 3 if way == "time is up" else 600
        old = start_executor(cluster, "old", "--drain-seconds", seconds, "--http-port", 0)
        probes = probes_of(cluster, "old")
        job = api.start_endless()
        assert request(f"{probes}/readyz")[0] == 200
        old.terminate()
        wait_until(lambda: "is draining" in cluster.log("scheduler"))
        if way == "second signal":
            assert (request(f"{probes}/readyz")[0], request(f"{probes}/healthz")[0]) == (503, 200)
            old.terminate()
        assert old.wait(60) == 0
        wait_until(lambda: "Waiting for an executor" in api.log(job))
        assert api.metric("wanted_cores") > 0
        cluster.add_executor()
        wait_until(lambda: api.tasks(job, "running"))
        assert len(api.tasks(job, "lost")) == 1


def test_small_jobs_pass_large_ones_whose_tasks_hold_every_core(tmp_path):
    with Cluster(tmp_path) as cluster:
        api = Api(cluster.http)
        large = [api.start_endless(partitions=8) for _ in range(3)]
        small = [api.submit(SMALL) for _ in range(4)]
        assert [api.rows(job) for job in small] == [[{"n": 7}]] * 4
        assert {task["state"] for job in large for task in api.tasks(job)} == {"running"}


def test_cores_are_shared_equally_as_tasks_end(tmp_path):
    with Cluster(tmp_path, executors=1) as cluster:
        api = Api(cluster.http)
        brief_tasks = "SELECT max(id % 1001) FROM range(2000000000)"
        first = api.submit(brief_tasks, partitions=400)
        wait_until(lambda: api.tasks(first, "succeeded"))
        second = api.submit(brief_tasks, partitions=400)
        wait_until(lambda: len(api.tasks(second, "succeeded")) >= 20)
        starts = sorted(task["started"] for task in api.tasks(second))
        between = [task for task in api.tasks(first) if starts[0] <= task["started"] <= starts[19]]
        assert 10 <= len(between) <= 30


def test_a_straggler_runs_again_elsewhere_and_its_rows_count_once(tmp_path):
    (tmp_path / "in").mkdir()
    for start in range(0, 80000, 2000):
        pq.write_table(pa.table({"id": range(start, start + 2000)}), tmp_path / "in" / f"{start}.parquet")
    with Cluster(tmp_path / "cluster") as cluster:
        api = Api(cluster.http)
        cluster.executors[0].send_signal(signal.SIGSTOP)
        job = api.submit(f"SELECT id FROM parquet.`{tmp_path}/in`", partitions=8, output=str(tmp_path / "out"))
        assert api.wait(job)["state"] == "succeeded"
        cluster.executors[0].send_signal(signal.SIGCONT)
        assert "runs it too" in api.log(job)
        assert [task["state"] for task in api.tasks(job) if task["is_copy"]] == ["succeeded"]
        wait_until(lambda: not any(executor["busy_cores"] for executor in api.call("executors")["executors"]))
        ids = pq.read_table(tmp_path / "out")["id"]
        assert (len(ids), pc.count_distinct(ids).as_py()) == (80000, 80000)


def test_a_shared_stage_is_made_again_only_for_the_reader_that_needs_it(tmp_path):
    query = f"""
        WITH groups AS (SELECT id % {ROWS // 2} AS key, count(*) AS n FROM range({ROWS * 8}) GROUP BY 1)
        SELECT count(*) AS groups FROM groups
        WHERE length({SLOW_HASH.format("key + n + (SELECT max(key + n) FROM groups)")}) > 0"""
    with Cluster(tmp_path) as cluster:
        api = Api(cluster.http)
        job = api.submit(query, partitions=16)
        hashing = next(s for s in wait_until(lambda: api.stages(job)) if "sha2" in json.dumps(s["operators"]))
        assert any(sum(source in stage["inputs"] for stage in api.stages(job)) == 2 for source in hashing["inputs"])
        wait_until(lambda: api.stages(job)[hashing["number"] - 1]["started"])
        cluster.executors[0].kill()
        assert api.rows(job) == [{"groups": ROWS // 2}]
        assert "Lost executor" in api.log(job)
        assert "starts again" not in api.log(job)


def test_a_task_that_kills_its_executors_fails_its_job(tmp_path):
    with Cluster(tmp_path, executors=0) as cluster:
        api = Api(cluster.http)
        job = api.submit(ENDLESS, partitions=1)
        for lost in range(4):
            cluster.add_executor()
            wait_until(lambda lost=lost: len(api.tasks(job)) == lost + 1)
            cluster.executors[-1].kill()
        assert "failed 4 times. Its executor was lost" in api.wait(job)["error"]


def test_a_full_disk_fails_only_the_job_that_fills_it(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    confined = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', work]
    if subprocess.run(["env", *confined, "true"], capture_output=True).returncode:
        pytest.skip("A small disk needs a mount namespace.")
    with Cluster(tmp_path / "cluster", executors=0) as cluster:
        api = Api(cluster.http)
        flags = ["--master", cluster.master, "--cores", "2", "--memory", "512m", "--work-dir", work]
        cluster.processes.append(subprocess.Popen([*confined, BINARY, "executor", *flags], env=environment()))
        bystander = api.start_endless()
        wide = "SELECT count(DISTINCT sha2(CAST(id AS STRING), 512)) FROM range(20000000)"
        assert "is full" in api.wait(api.submit(wide))["error"]
        assert api.rows(api.submit(SMALL)) == [{"n": 7}]
        assert [task["state"] for task in api.tasks(bystander)] == ["running"]


def test_an_executor_joins_the_scheduler_that_answers(tmp_path):
    # A socket that takes connections and says nothing is what a frozen scheduler looks like.
    with Cluster(tmp_path, executors=0) as cluster, socket.create_server(("127.0.0.1", 0)) as frozen:
        silent = f"headrace://127.0.0.1:{frozen.getsockname()[1]}"
        start_executor(cluster, "new", master=f"{silent},{cluster.master.removeprefix('headrace://')}")
        api = Api(cluster.http)
        assert api.rows(api.submit(SMALL)) == [{"n": 7}]


def test_the_simulation_runs_every_task(tmp_path):
    options = ["--bin", BINARY, "--executors", "20", "--tasks", "500", "--shuffle-partitions", "30"]
    command = [sys.executable, "-m", "benchmarks.scheduling", *options]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split("|")[2].strip() for line in done.stdout.splitlines()[2:4]] == ["501", "60"]
