"""Secrets reach no log, error, plan, page or stored job."""

import base64
import json
import subprocess
import urllib.request

import pyarrow as pa
import pytest
from harness import TOKEN, Headrace
from services import program
from test_roots import Confined

SECRET, CLUSTERS_OWN = "hush-4711", "quiet-0815"
REDACTED = "*********(redacted)"
# Each is SQL with its arguments. Most fail with a message that would quote the secret.
JOBS = [
    ["SELECT CAST('${db.password}' AS INT)", "--conf", f"db.password={SECRET}"],
    ["SELECT CAST(concat('${db.password}', id) AS INT) FROM range(9)", "--conf", f"db.password={SECRET}"],
    ["SELECT `${url}`", "--conf", f"url=jdbc:postgresql://me:{SECRET}@db/x"],
    ["SELECT * FROM parquet.`./${apiKey}`", "--param", f"apiKey={SECRET}"],
    [f"SET my.token = {SECRET}; SET my.token; SET; SELECT `${{my.token}}`"],
    [f"SET url = https://db/x?user=me&password={SECRET}; SET url"],
    [f"CREATE TABLE t USING jdbc OPTIONS (url 'jdbc:mysql://me:{SECRET}@db', password '{SECRET}')"],
    [f"CREATE TABLE t USING csv OPTIONS (password '{SECRET}' '{SECRET}' ("],
    [f"CREATE TABLE u (a INT) USING csv OPTIONS (apiKey '{SECRET}'); DESCRIBE EXTENDED u; DROP TABLE u"],
    ["EXPLAIN SELECT id FROM range(9) WHERE string(id * 2) > '${db.secret}'", "--conf", f"db.secret={SECRET}"],
    ["SELECT id FROM range(9) WHERE string(id * 2) > '${db.secret}'", "--conf", f"db.secret={SECRET}", "--explain"],
    ["EXPLAIN ANALYZE SELECT id FROM range(9) WHERE string(id * 2) > '${secret}'", "--param", f"secret={SECRET}"],
    ["SELECT count(*) FROM range(9) WHERE string(id * 2) > '${db.secret}'", "--conf", f"db.secret={SECRET}"],
    ["SELECT 1", "--name", f"https://me:{SECRET}@db"],
    ["SELECT 1", "--conf", f"spark.hadoop.fs.s3a.secret.key={SECRET}"],
]
FLOWS = [
    f"name: a\ninput:\n  kind: csv\n  value: ./{SECRET}\n  options:\n    password: {SECRET}\n",
    f"name: a\ninput: {{kind: jdbc, value: 'jdbc:postgresql://db/x?password={SECRET}'}}\n",
    f"name: a\npassword: {SECRET}\n  broken: [\n",
]


def run_all(headrace, *words):
    """All that the jobs print."""
    runs = []
    for text, *arguments in JOBS:
        (headrace.cwd / "job.sql").write_text(text)
        runs.append(headrace.run("submit", "job.sql", *arguments, *words, status=None))
    runs += [headrace.submit(flow, *words, status=None) for flow in FLOWS]
    return "".join(run.stdout + run.stderr for run in runs)


def leaks(text):
    return [line for line in text.splitlines() if any(secret in line for secret in (SECRET, CLUSTERS_OWN, TOKEN))]


def test_an_embedded_run_prints_no_secret(embedded):
    printed = run_all(embedded)
    assert REDACTED in printed and not leaks(printed)


def read_store(store, place):
    """Each record is a byte for its version, and then Zstandard."""
    if store == "--etcd":
        command = [program("etcdctl"), "--endpoints", place, "get", "--prefix", "/headrace/jobs/", "--write-out=json"]
        records = [base64.b64decode(pair["value"]) for pair in json.loads(subprocess.check_output(command))["kvs"]]
    else:
        records = [path.read_bytes() for path in place.glob("jobs/[!.]*") if path.stat().st_size]
    return "".join(pa.input_stream(pa.py_buffer(one[1:]), "zstd").read().decode("latin-1") for one in records)


@pytest.mark.parametrize("store", ["--state-dir", "--etcd"])
def test_a_cluster_shows_and_stores_no_secret(tmp_path, request, store):
    place = request.getfixturevalue("etcd").url if store == "--etcd" else tmp_path / "state"
    conf = {"lake.password": CLUSTERS_OWN, "spark.hadoop.fs.s3a.secret.key": CLUSTERS_OWN}
    with Confined(tmp_path / "cluster", {"scheduler": [store, place]}, conf=conf, executors=0) as cluster:

        def get(path):
            signed = urllib.request.Request(cluster.http + path, headers={"Authorization": f"Bearer {TOKEN}"})
            with urllib.request.urlopen(signed, timeout=60) as reply:
                return reply.read().decode()

        headrace = Headrace(tmp_path, cluster.master)
        (tmp_path / "waiting.csv").write_text("1\n")
        # It waits for an executor, so all of it is stored. It may repeat the cluster's key.
        key = {"spark.hadoop.fs.s3a.secret.key": CLUSTERS_OWN}
        headrace.submit("name: a\ninput: {kind: csv, value: waiting.csv}", "--deploy-mode", "cluster", conf=key)
        waiting = read_store(store, place)
        assert "waiting.csv" in waiting and not leaks(waiting)

        cluster.add_executor()
        shown = [run_all(headrace), run_all(headrace, "--deploy-mode", "cluster")]
        shown += [headrace.run("sql", "-e", "SET").stdout, headrace.error("SELECT `${lake.password}`")]
        jobs = headrace.jobs("list")
        for job in jobs:
            waited = headrace.run("jobs", "wait", job["id"], status=None)
            shown += [waited.stdout, waited.stderr, headrace.run("jobs", "logs", job["id"]).stdout]
            shown += [get(f"/api/v1/jobs/{job['id']}{part}") for part in ("", "/detail", "/logs", "/output")]
        shown += [json.dumps(jobs), get("/api/v1/jobs"), get("/metrics")]
        shown += [cluster.log("scheduler"), cluster.log("executor0")]
        assert len(jobs) >= len(JOBS) and not leaks("\n".join(shown))
        stored = read_store(store, place)
        assert all(job["id"] in stored for job in jobs) and not leaks(stored)
