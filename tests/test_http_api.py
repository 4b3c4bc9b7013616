"""The HTTP API, the metrics, the log and EXPLAIN ANALYZE."""

import json
import re
import signal

import pyarrow.parquet as pq
import pytest
from failover import Deployment, Etcd
from harness import TOKEN, Cluster, Headrace, wait_until
from operating import ENDLESS, Api, request


@pytest.fixture
def api(cluster):
    return Api(cluster.http)


def test_a_script_is_submitted_followed_and_read(api, clustered):
    job = api.submit("SELECT :n + id AS answer FROM range(2) ORDER BY 1", name="sums", params={"n": 41})
    assert api.rows(job) == [{"answer": 41}, {"answer": 42}]
    assert api.wait(job) == clustered.jobs("status", job)
    assert job in [listed["id"] for listed in api.call("jobs?state=succeeded")["jobs"]]
    assert job not in [listed["id"] for listed in api.call("jobs?state=failed")["jobs"]]
    assert len(api.call("jobs?limit=1")["jobs"]) == 1


def test_a_flow_takes_its_arguments(api, tmp_path):
    (tmp_path / "in.csv").write_text("id,city\n1,Oslo\n2,Rome\n3,Oslo\n4,Oslo\n")
    source = {"kind": "csv", "value": "in.csv", "options": {"header": True}, "schema": "id INT, city STRING"}
    flow = {"name": "cities", "input": source, "tasks": [{"stages": [{"filter": "id > {least}"}]}]}
    arguments = {"params": {"least": 1}, "filters": {"city": "Os.*"}, "output": "out", "working_dir": str(tmp_path)}
    ended = api.wait(api.submit(flow=json.dumps(flow), **arguments))
    assert (ended["name"], ended["state"], ended["writes"][0]["rows"]) == ("cities", "succeeded", 2)
    assert sorted(pq.read_table(tmp_path / "out")["id"].to_pylist()) == [3, 4]


def test_a_repeated_submission_runs_once(api, tmp_path):
    fields = {"id": "nightly.2024-02-01", "output": str(tmp_path / "out")}
    for _ in range(2):
        assert api.wait(api.submit("SELECT 1 AS one", **fields))["state"] == "succeeded"
    assert [job["id"] for job in api.call("jobs?limit=2000")["jobs"]].count(fields["id"]) == 1


def test_a_failure_gives_its_class(api):
    ended = api.wait(api.submit("SELECT 1 / (id - 3) FROM range(9)"))
    assert ended["state"] == "failed"
    assert "[DIVIDE_BY_ZERO]" in ended["error"]


def test_a_job_is_killed_and_its_tasks_stop(api):
    job = api.start_endless()
    assert api.call(f"jobs/{job}?wait=0.1")["state"] == "running"
    assert "still running" in api.call(f"jobs/{job}/output", status=409)["error"]
    assert api.kill(job)["state"] == api.kill(job)["state"] == "killed"
    wait_until(lambda: not any(executor["busy_cores"] for executor in api.call("executors")["executors"]))
    assert {task["state"] for task in api.tasks(job)} == {"cancelled"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "`sql` or `flow`"),
        ({"sql": "SELECT 1", "flow": "name: a"}, "`sql` or `flow`"),
        ({"sql": "SELECT 1", "parms": {}}, "parms"),
        ({"sql": "SELECT 1", "dialect": "oracle"}, "oracle"),
        ({"sql": "SELECT 1", "date": "2024-01-01"}, "a Flow's input"),
        ({"sql": "SELECT 1", "working_dir": "here"}, "absolute"),
        ({"sql": "SELECT 1", "id": "../a"}, "id"),
        ({"sql": "SELECT 1", "params": {"a": [1]}}, "params"),
        ({"sql": "SELECT 1", "conf": {"spark.sql.nonsense": "1"}}, "spark.sql.nonsense"),
        ({"sql": "SELECT 1", "conf": {"spark.hadoop.fs.s3a.secret.key": "hush"}}, "may not set"),
        ({"flow": "- not a flow"}, "not a Flow"),
        (b"{not json", "line 1"),
    ],
)
def test_a_wrong_submission_is_refused_with_its_cause(api, body, cause):
    error = api.call("jobs", "POST", body, status=400)["error"]
    assert cause in error
    assert "hush" not in error


def test_wrong_addresses_and_options_are_refused(api):
    assert "nope" in api.call("jobs/nope", status=404)["error"]
    assert "error" in api.call("nothing", status=404)
    for query in ("state=done", "limit=x", "stat=running"):
        assert "error" in api.call(f"jobs?{query}", status=400)
    assert "wait" in api.call(f"jobs/{api.submit('SELECT 1')}?wait=-1", status=400)["error"]


def test_only_the_token_in_its_header_admits_a_caller(api):
    job = api.submit("SELECT 1", name="private name")
    reads = ["jobs", "executors", *(f"jobs/{job}{part}" for part in ("", "/logs", "/detail", "/output"))]
    calls = [("GET", f"/api/v1/{path}") for path in reads] + [("GET", "/")]
    calls += [("POST", "/api/v1/jobs"), ("POST", f"/api/v1/jobs/{job}/kill")]
    for method, path in calls:
        for options in ({"token": None}, {"token": "wrong"}, {"token": None, "headers": {"Cookie": f"token={TOKEN}"}}):
            status, headers, text = request(api.http + path, method, **options)
            assert (status, "private name" in text) == (401, False), path
            assert "default-src 'none'" in headers["Content-Security-Policy"]
    preflight = {"Origin": "http://other.example", "Access-Control-Request-Method": "POST"}
    _, headers, _ = request(f"{api.http}/api/v1/jobs", "OPTIONS", token=None, headers=preflight)
    assert "Access-Control-Allow-Origin" not in headers
    assert "private name" not in request(f"{api.http}/metrics", token=None)[2]


def test_a_jobs_secret_stays_out_of_its_plan(api):
    job = api.submit("SELECT id FROM range(9) WHERE CAST(id AS STRING) <> :password", params={"password": "hush-hush"})
    assert len(api.rows(job)) == 9
    detail = json.dumps(api.call(f"jobs/{job}/detail"))
    assert "FilterExec" in detail
    assert "hush-hush" not in detail


def test_metrics_count_tasks_and_rows(api):
    names = ['tasks_total{state="succeeded"}', "read_rows_total"]
    before = [api.metric(name) for name in names]
    api.rows(api.submit("SELECT max(id * 2) FROM range(8000000)", partitions=4))
    assert [api.metric(name) - was for name, was in zip(names, before, strict=True)] == [4 + 1, 8000000 + 4]
    _, headers, text = request(f"{api.http}/metrics", token=None)
    assert headers["Content-Type"].startswith("application/openmetrics-text")
    assert text.endswith("# EOF\n")


def test_json_logs_name_the_job_on_both_servers(tmp_path):
    with Cluster(tmp_path, executors=0, env={"HEADRACE_LOG_FORMAT": "json"}) as cluster:
        cluster.add_executor()
        headrace = Headrace(tmp_path, cluster.master)
        (tmp_path / "job.sql").write_text(ENDLESS)
        job = headrace.run("submit", "job.sql", "--deploy-mode", "cluster", "--name", 'a "b"\nc').stdout.strip()
        wait_until(lambda: headrace.jobs("status", job)["progress"])
        headrace.jobs("kill", job)
        wait_until(lambda: "Task stopped" in cluster.log("executor0"))
        for server, message in [("scheduler", "A job began."), ("executor0", "Task stopped.")]:
            entries = [json.loads(line) for line in cluster.log(server).splitlines()]
            assert all({"timestamp", "level", "message"} <= entry.keys() for entry in entries)
            assert [entry["job"] for entry in entries if entry["message"] == message] == [job]


def test_explain_analyze_gives_each_operators_rows_and_time(headrace):
    slow = "length(sha2(CAST(id AS STRING), 512)) > 0 AND id % 4 = 0"
    ((text,),) = headrace.rows(f"EXPLAIN ANALYZE SELECT id % 40, count(*) FROM range(100000) WHERE {slow} GROUP BY 1")
    lines = re.findall(r"^ *(\d+\.\d+) +(\d*) +(\w+)", text, re.MULTILINE)
    rows = {name: count for _, count, name in lines}
    assert (rows["FilterExec"], rows["FinishExec"]) == ("25000", "10")
    assert any(float(seconds) > 0 for seconds, _, name in lines if name == "FilterExec")


@pytest.mark.parametrize("verb", ["EXPLAIN", "EXPLAIN ANALYZE"])
def test_a_plan_is_printed_line_by_line(embedded, verb):
    first, *rest = embedded.run("sql", "-e", f"{verb} SELECT max(id) FROM range(9)").stdout.splitlines()
    assert first.startswith("Stage 1 of 1")
    assert any("AggregateExec" in line for line in rest)


def test_explain_analyze_runs_the_query_and_no_command(headrace):
    assert "[DIVIDE_BY_ZERO]" in headrace.error("EXPLAIN ANALYZE SELECT 1 / (id - 3) FROM range(9)")
    assert "takes a query" in headrace.error("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1")
    assert (
        "Stage 1" in headrace.run("sql", "--explain", "-e", "EXPLAIN ANALYZE SELECT 1 / (id - 3) FROM range(9)").stdout
    )


def test_a_standby_passes_calls_on_to_the_leader(tmp_path):
    with Etcd(tmp_path / "etcd") as etcd, Deployment(tmp_path / "cluster", etcd.url, executors=1) as cluster:
        (standby,) = (node for node in cluster.schedulers if node is not cluster.leader)
        wait_until(lambda: "The leader is at" in standby.log)
        api = Api(re.search(r"metrics are at (\S+)\.\n", standby.log)[1])
        assert api.metric("leader") == 0
        done = api.submit("SELECT 42 AS answer")
        assert api.rows(done) == [{"answer": 42}]
        assert request(f"{api.http}/api/v1/jobs", token="wrong")[0] == 401
        api.call("jobs/nope", status=404)
        endless = api.start_endless()
        assert json.loads(request(f"{api.http}/metrics.json", token=None)[2]) == {"wanted_cores": 1}

        cluster.leader.signal(signal.SIGTERM)
        wait_until(lambda: api.metric("leader") == 1)
        wait_until(lambda: api.tasks(endless, "running"))
        assert [task["state"] for task in api.tasks(done)] == ["succeeded"]
        assert api.kill(endless)["state"] == "killed"
