"""A job that is taken over goes on from any point, and changes nothing twice."""

import base64
import json
import random
import re
import signal
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
from failover import PATIENCE, Deployment, finish
from harness import Headrace, conf_flags, wait_until

CSV = ("--format", "csv")


SCRIPT = """
CREATE DATABASE shop;
USE shop;
SET spark.sql.ansi.enabled = false;
CREATE TABLE sales PARTITIONED BY (p) AS SELECT id, id % 3 AS p FROM range(30);
DECLARE first_count = (SELECT count(*) FROM sales);
DECLARE nested = named_struct('m', map('a', array(1.5)), 'i', INTERVAL 2 DAYS, 'd', DATE '2024-01-31');
CREATE TEMPORARY VIEW doubled AS SELECT id * 2 AS id FROM sales;
CACHE TABLE sales;
INSERT INTO sales SELECT id + 100, 3 FROM doubled;
ALTER TABLE sales DROP PARTITION (p = 0);
ALTER TABLE sales ADD COLUMNS (note STRING);
CREATE TABLE totals USING delta LOCATION '${place}/totals' AS SELECT p, sum(id) AS n FROM sales GROUP BY p;
UPDATE totals SET n = n + first_count WHERE p > 1;
CREATE TABLE outside USING parquet PARTITIONED BY (p) LOCATION '${place}/outside' AS SELECT id, p FROM sales;
CREATE VIEW seen AS SELECT * FROM totals;
INSERT OVERWRITE outside SELECT id + 1, p FROM outside;
TRUNCATE TABLE sales;
DROP TABLE sales;
CREATE TABLE sales AS SELECT first_count AS id, 1 / 0 AS nothing;
DELETE FROM totals WHERE p = 1;
SELECT *, nested FROM sales;
SELECT * FROM seen ORDER BY p;
SELECT * FROM totals VERSION AS OF 1 ORDER BY p;
SELECT p, count(*), sum(id) FROM outside GROUP BY p ORDER BY p
"""


def test_a_script_survives_crashes_between_any_two_changes(tmp_path, s3):
    def options(name):
        place = f"s3://lake/crashes/{name}"
        return (*CSV, "--param", f"place={place}", "--conf", f"spark.sql.warehouse.dir={place}/warehouse")

    def crash_often(seed):
        chance = random.Random(seed)
        with Deployment(tmp_path / str(seed), executors=1, s3=s3) as cluster:
            scheduler, left = cluster.leader, [0]

            def is_due(request):
                left[0] -= request.node == scheduler.name and request.method in ("PUT", "POST", "DELETE")
                return left[0] == 0

            def set_trap():
                left[0] = chance.randint(3, 22)
                return cluster.proxy.trap(is_due, holds_reply=chance.random() < 0.6)

            trap = set_trap()
            job = cluster.detach(SCRIPT, *options(seed))
            client = cluster.start("jobs", "wait", job)
            crashes = 0
            while trap.wait(unless=lambda: client.poll() is not None):
                scheduler.signal(signal.SIGKILL)
                crashes += 1
                trap = set_trap() if crashes < 9 else cluster.proxy.trap(lambda _: False)
                scheduler.start()
            assert crashes >= 4
            return finish(client)[0]

    answer = Headrace(tmp_path, env=s3.variables).run("sql", "-e", SCRIPT, *options("undisturbed")).stdout
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(crash_often, range(3))) == [answer] * 3


def test_a_block_that_has_written_is_not_run_again(tmp_path, s3):
    write = "INSERT OVERWRITE DIRECTORY 's3://lake/block/{}' USING parquet SELECT 1"
    with Deployment(tmp_path, executors=1, s3=s3) as cluster:
        scheduler = cluster.leader
        trap = cluster.proxy.trap(lambda request: request.node == scheduler.name and "second" in request.path)
        job = cluster.detach(f"BEGIN {write.format('first')}; {write.format('second')}; END")
        assert trap.wait()
        scheduler.signal(signal.SIGKILL)
        scheduler.start()
        assert "cannot be resumed" in finish(cluster.start("jobs", "wait", job), status=1)[1]


IN_METASTORE = """
CREATE DATABASE resumed;
USE resumed;
CREATE TABLE a PARTITIONED BY (p) AS SELECT id, id % 3 AS p FROM range(30);
ALTER TABLE a DROP PARTITION (p = 0);
CREATE TABLE d USING delta AS SELECT * FROM a;
ALTER TABLE a RENAME TO b;
ALTER TABLE b ADD PARTITION (p = 7);
SHOW PARTITIONS b;
SELECT count(*) FROM (SELECT * FROM b UNION ALL SELECT * FROM d);
DROP DATABASE resumed CASCADE
"""


def test_each_change_to_a_metastore_is_made_once(tmp_path, metastore):
    """The scheduler is killed after each change has reached the metastore, and before it hears so."""
    changes, has_id = [], threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(metastore.uri.rpartition(":")[2]))) as upstream:
                threading.Thread(target=self.answer, args=[upstream], daemon=True).start()
                with suppress(OSError):
                    while request := self.request.recv(1 << 16):
                        upstream.sendall(request)

        def answer(self, upstream):
            with suppress(OSError):
                while reply := upstream.recv(1 << 16):
                    if change := re.search(rb"(create|drop|add|alter)_(table|database|partition)", reply[:40]):
                        changes.append(change[0])
                        has_id.wait()
                        cluster.leader.signal(signal.SIGKILL)
                        cluster.leader.start()
                        return
                    self.request.sendall(reply)

    answer = Headrace(tmp_path, conf=metastore.conf).run("sql", "-e", IN_METASTORE, *CSV).stdout
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        conf = metastore.conf | {"spark.hadoop.hive.metastore.uris": f"thrift://127.0.0.1:{relay.server_address[1]}"}
        with Deployment(tmp_path, executors=1, flags=conf_flags(conf)) as cluster:
            job = cluster.detach(IN_METASTORE, *CSV)
            has_id.set()
            wait_until(lambda: "A job ended" in cluster.leader.log, PATIENCE)
            assert cluster.headrace.run("jobs", "wait", job).stdout == answer
        relay.shutdown()
    assert len(changes) == 10, changes


def test_a_leader_that_froze_in_a_drop_spares_the_next_table(tmp_path, etcd, s3):
    conf = {"spark.sql.warehouse.dir": "s3://lake/dropped"}
    with Deployment(tmp_path, etcd.url, executors=1, s3=s3, conf=conf) as cluster:
        requests, frozen = cluster.proxy.requests, cluster.leader
        # A rehearsal shows which request lists the files to delete.
        cluster.headrace.sql("CREATE TABLE t AS SELECT 0 AS id")
        requests.clear()
        cluster.headrace.sql("DROP TABLE t")
        last = max(number for number, request in enumerate(requests) if "list-type" in request.path)
        cluster.headrace.sql("CREATE TABLE t AS SELECT 1 AS id")
        requests.clear()
        listing = cluster.proxy.trap(lambda _: len(requests) == last)
        client = cluster.start("sql", "-e", "DROP TABLE t; CREATE TABLE t AS SELECT 2 AS id")
        assert "list-type" in listing.wait().path
        frozen.signal(signal.SIGSTOP)
        assert "goes on with statement 1" in finish(client)[1]
        listing.released.set()
        assert listing.passed.wait(PATIENCE)
        frozen.signal(signal.SIGCONT)
        wait_until(lambda: "standby" in frozen.log.partition("no longer leads")[2])
        assert cluster.headrace.rows("SELECT id FROM t") == [(2,)]


def test_a_resumed_statement_keeps_its_clock_and_delta_versions(tmp_path, embedded):
    embedded.sql("CREATE TABLE t USING delta AS SELECT 1 AS id")
    script = """
        SELECT sum(id), max(unix_micros(current_timestamp())) FROM t;
        SELECT sum(id) FROM t"""
    with Deployment(tmp_path, executors=0) as cluster:
        job = cluster.detach(script, *CSV)
        wait_until(lambda: any("Waiting for an executor" in line for line in cluster.headrace.jobs("logs", job)))
        stopped_at = time.time()
        cluster.replace_leader()
        embedded.sql("INSERT INTO t VALUES (10)")
        cluster.add_executor()
        _, pinned, _, latest = cluster.headrace.run("jobs", "wait", job).stdout.splitlines()
        total, clock = map(int, pinned.split(","))
        assert (total, latest) == (1, "11")
        assert clock < stopped_at * 1e6


def test_a_flow_that_replaced_its_input_is_not_run_again(tmp_path, s3):
    folder = "s3://lake/replaced"
    (tmp_path / "seed.sql").write_text("SELECT 1 AS old")
    Headrace(tmp_path, env=s3.variables).run("submit", "seed.sql", "--output", folder)
    place = {"kind": "parquet", "value": folder}
    stages = [{"sql": "SELECT old + 1 AS new FROM __THIS__"}]
    flow = {"name": "again", "input": place, "tasks": [{"stages": stages}], "output": place | {"mode": "overwrite"}}
    with Deployment(tmp_path, executors=1, s3=s3) as cluster:
        trap = cluster.proxy.trap(lambda request: request.is_copy)
        job = cluster.headrace.submit(flow, "--deploy-mode", "cluster").stdout.strip()
        trap.wait()
        cluster.leader.signal(signal.SIGKILL)
        cluster.leader.start()
        wait_until(lambda: cluster.leader.log.count("Listening") == 2)
        assert "wrote 1 row" in cluster.headrace.run("jobs", "wait", job).stderr
        assert cluster.headrace.rows(f"SELECT new FROM parquet.`{folder}`") == [(2,)]


def test_a_client_sends_its_password_again_and_sees_a_large_result_once(tmp_path, etcd, s3):
    secret = "hush-a-bye"
    Headrace(tmp_path, env=s3.variables).sql("CREATE TABLE delta.`s3://lake/gate` USING delta AS SELECT 1 AS id")
    script = """
        SELECT id, uuid() FROM range(5000);
        SELECT concat('${db.password}', id) AS seen FROM delta.`s3://lake/gate`"""
    with Deployment(tmp_path, etcd.url, executors=1, s3=s3, conf={"db.password": secret}) as cluster:
        (tmp_path / "job.sql").write_text(script)
        refusal = cluster.headrace.run("submit", "job.sql", "--deploy-mode", "cluster", status=2).stderr
        assert "etcd must not keep" in refusal
        trap = cluster.proxy.trap(lambda request: request.node == "executor0")
        with open(tmp_path / "out.csv", "wb") as out:
            client = cluster.start("sql", "-e", script, *CSV, stdout=out)
        trap.wait()
        cluster.replace_leader()
        messages = client.communicate(timeout=PATIENCE)[1].decode()
        assert client.returncode == 0 and "goes on with statement 2" in messages, messages
        lines = (tmp_path / "out.csv").read_text().splitlines()
        assert sorted(int(line.split(",")[0]) for line in lines[1:-2]) == list(range(5000))
        assert lines[-2:] == ["seen", f"{secret}1"]
        history = b"".join(stored_values(etcd, cluster.prefix))
        assert b"job-" in history and secret.encode() not in history
        assert not any(secret in node.log for node in cluster.nodes.values())


def stored_values(etcd, prefix):
    """Every value that the cluster's jobs have ever had, uncompressed."""

    def read(*words):
        return json.loads(etcd.ctl("get", "--prefix", f"{prefix}/", "-w", "json", *words))

    now = read()
    for revision in range(min(found["create_revision"] for found in now["kvs"]), now["header"]["revision"] + 1):
        for found in read(f"--rev={revision}").get("kvs", []):
            if found["mod_revision"] == revision and b"/jobs/" in base64.b64decode(found["key"]):
                yield pa.input_stream(pa.py_buffer(base64.b64decode(found["value"])[1:]), compression="zstd").read()
