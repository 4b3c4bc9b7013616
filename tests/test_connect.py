"""Spark Connect, through a plain PySpark client. Whole jobs are in `test_pyspark_jobs.py`."""

import contextlib
import functools
import json
import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import numpy as np
import pandas as pd
import psutil
import pytest
from harness import BINARY, ROOT, TOKEN, Cluster, Headrace, environment, wait_until
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException, UnsupportedOperationException
from pyspark.sql.connect import functions as F
from pyspark.sql.connect import proto
from pyspark.sql.connect.session import SparkSession
from pyspark.sql.types import StructType

ENDLESS = "SELECT max(xxhash64(id)) FROM range(1000000000000000)"


def port_of(address):
    return int(address.rsplit(":", 1)[1].rstrip("."))


@contextlib.contextmanager
def connected(port, token=TOKEN, folder=None):
    with mock.patch.dict(os.environ, SPARK_CONNECT_MODE_ENABLED="1"):
        spark = SparkSession(f"sc://localhost:{port}/;token={token}")
        SparkSession._set_default_and_active_session(spark)
        try:
            if folder:
                spark.conf.set("headrace.workingDir", str(folder))
            yield spark
        finally:
            spark.client.set_retry_policies([])
            spark.stop()


@contextlib.contextmanager
def private_server(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BINARY, "session"], cwd=folder, env=environment(), **pipes) as server:
        launch = json.loads(server.stdout.readline())
        yield port_of(launch["address"]), launch["token"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with private_server(tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture
def local(server, tmp_path):
    with connected(*server, tmp_path) as spark:
        yield spark


@pytest.fixture
def remote(cluster, tmp_path):
    with connected(port_of(cluster.master), folder=tmp_path) as spark:
        spark.conf.set("spark.app.name", tmp_path.name)
        yield spark


@pytest.fixture(params=["local", "remote"])
def spark(request):
    return request.getfixturevalue(request.param)


def jobs(clustered):
    return [job for job in clustered.jobs("list") if job["name"] == clustered.cwd.name]


def test_the_docstring_examples(tmp_path):
    with private_server(tmp_path) as (port, token):
        command = [sys.executable, ROOT / "tests/tools/pyspark_doctests.py", f"sc://localhost:{port}/;token={token}"]
        subprocess.run([*command, "--json", tmp_path / "verdicts.json"], env=environment(), capture_output=True)
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())
    listed = (ROOT / "tests/cases/pyspark/failing_docstrings.txt").read_text().splitlines()
    known = {line.split()[0] for line in listed if line and not line.startswith("#")}
    failed = {name: detail for name, (verdict, detail) in verdicts.items() if verdict not in ("pass", "skip")}
    assert {name: detail for name, detail in failed.items() if name not in known} == {}
    assert len(verdicts) > 750


def test_the_token_is_needed(server, cluster):
    for port, token in [(server[0], TOKEN), (port_of(cluster.master), server[1])]:
        with connected(port, token) as spark, pytest.raises(PySparkException, match="refused the token"):
            spark.range(1).collect()


def test_a_port_of_its_own_and_the_clusters_secrets(tmp_path):
    class WithPort(Cluster):
        def _start(self, name, *words):
            return super()._start(name, *words, *(["--connect-port", "0"] if name == "scheduler" else []))

    key = "spark.hadoop.fs.s3a.secret.key"
    with WithPort(tmp_path, executors=0, conf={key: "the-clusters-key"}) as cluster:
        address = next(word for word in cluster.log("scheduler").split() if word.startswith("sc://"))
        with connected(port_of(address)) as spark:
            # None of this needs an executor.
            assert spark.range(3).columns == ["id"]
            assert "Stage" in spark.range(3)._explain_string()
            shown = [spark.conf.get(key), spark.conf.getAll, spark.client.execute_command(sql(spark, f"SET {key}"))[1]]
            assert "the-clusters-key" not in str(shown)
            with pytest.raises(AnalysisException, match="CANNOT_MODIFY_CONFIG"):
                spark.conf.set(key, "another")
        assert Headrace(tmp_path, cluster.master).jobs("list") == []


def sql(spark, text):
    return proto.Command(sql_command=proto.SqlCommand(input=proto.Relation(sql=proto.SQL(query=text))))


def test_queries_are_jobs_and_paths_start_at_the_clients_folder(remote, clustered, tmp_path):
    remote.range(5).write.parquet("numbers")
    assert list((tmp_path / "numbers").glob("*.parquet"))
    assert remote.read.parquet("numbers").columns == ["id"]
    with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
        remote.read.parquet("numbers").selectExpr("1 / id").collect()
    assert sorted(job["state"] for job in jobs(clustered)) == ["failed", "succeeded"]


def test_killing_the_job_fails_the_query(remote, clustered):
    with ThreadPoolExecutor() as pool:
        query = pool.submit(remote.sql(ENDLESS).collect)
        clustered.run("jobs", "kill", wait_until(lambda: jobs(clustered))[0]["id"])
        assert "OPERATION_CANCELED" in str(query.exception(60))
    assert remote.range(3).count() == 3


def test_interrupting_by_tag(spark):
    def tagged():
        spark.addTag("slow")
        spark.sql(ENDLESS).collect()

    with ThreadPoolExecutor() as pool:
        query = pool.submit(tagged)
        assert spark.interruptTag("other") == []
        wait_until(lambda: (spark.interruptTag("slow"), query.done())[1])
        assert query.exception().getCondition() == "OPERATION_CANCELED"
    assert spark.range(3).count() == 3


def test_a_query_and_a_session_end_when_their_client_is_gone(remote, clustered):
    remote.conf.set("spark.connect.execute.manager.detachedTimeout", "1s")
    request = remote.client._execute_plan_request_with_metadata()
    request.plan.CopyFrom(remote.sql(ENDLESS)._plan.to_proto(remote.client))
    request.request_options.add().reattach_options.reattachable = True
    call = remote.client._stub.ExecutePlan(request)
    wait_until(lambda: jobs(clustered))
    call.cancel()
    wait_until(lambda: jobs(clustered)[0]["state"] == "killed")

    remote.conf.set("spark.connect.session.manager.defaultSessionTimeout", "0s")
    with pytest.raises(PySparkException, match="SESSION_CHANGED"):
        wait_until(lambda: not remote.conf.get("spark.app.name"))


@contextlib.contextmanager
def breaking_proxy(port, every_bytes):
    """Passes connections on to `port`, and cuts each once it has brought that many bytes back."""
    listener, cuts = socket.create_server(("127.0.0.1", 0)), []

    def pump(source, sink, most):
        with contextlib.suppress(OSError):
            while most > 0 and (data := source.recv(1 << 16)):
                sink.sendall(data)
                most -= len(data)
        cuts.extend([most] if most <= 0 else [])
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way in [(near, far, float("inf")), (far, near, every_bytes)]:
                    threading.Thread(target=pump, args=way, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield listener.getsockname()[1], cuts
        listener.shutdown(socket.SHUT_RDWR)


def test_a_result_outlasts_broken_connections(server):
    with breaking_proxy(server[0], 1_000_000) as (port, cuts), connected(port, server[1]) as spark:
        ids = spark.range(500_000).toArrow()["id"].to_numpy()
    assert np.array_equal(ids, np.arange(500_000))
    assert len(cuts) >= 3


def test_a_result_waits_for_its_reader(local):
    """Ten terabytes, of which the server may hold next to nothing."""
    rows = local.range(10**10).select("id", F.repeat(F.lit("x"), 1000)).toLocalIterator()
    assert [next(rows).id for _ in range(20_000)] == list(range(20_000))
    rows.close()


def test_a_large_result_passes_through_the_scheduler(tmp_path):
    with Cluster(tmp_path, executors=1) as cluster, connected(port_of(cluster.master)) as spark:
        wide = spark.range(600_000).select(F.repeat(F.col("id").cast("string"), 170).alias("text"))
        spark.range(1).collect()
        scheduler, sizes, total = psutil.Process(cluster.scheduler.pid), [], 0
        for part in spark.client.to_table_as_iterator(wide._plan.to_proto(spark.client), {}):
            total += getattr(part, "nbytes", 0)
            sizes.append(scheduler.memory_info().rss - scheduler.memory_info().shared)
    assert total > 550e6 and max(sizes) < total / 2


def test_a_large_local_dataframe(spark):
    frame = pd.DataFrame({"n": np.arange(300_000), "word": [f"w{n % 97}" for n in range(300_000)]})
    big = spark.createDataFrame(frame)
    assert "ChunkedCachedLocalRelation" in big._plan.print()
    assert tuple(big.agg(F.sum("n"), F.count_distinct("word")).first()) == (frame.n.sum(), 97)
    pd.testing.assert_frame_equal(big.toPandas(), frame, check_dtype=False)


def test_a_large_cache_keeps_its_values_and_order_and_is_cleared(spark, tmp_path):
    spark.conf.set("spark.checkpoint.dir", "caches")
    rows = spark.range(150_000).select("id", F.expr("uuid()").alias("key"), F.lit(None).alias("nothing"), "id")
    cached = rows.toDF("id", "key", "nothing", "twin").orderBy(F.desc("id")).cache()
    first = cached.toArrow()
    assert list((tmp_path / "caches").glob("*/*.parquet"))
    assert first == cached.toArrow() and first["id"].to_pylist() == list(range(149_999, -1, -1))
    saved = cached.checkpoint()
    cached.unpersist()
    assert saved.head(3) == [tuple(row.values()) for row in first.slice(0, 3).to_pylist()] != cached.head(3)
    spark.stop()
    wait_until(lambda: not list((tmp_path / "caches").iterdir()))


def test_a_write_empties_only_the_caches_that_read_its_target(local):
    for database in ("raw", "clean"):
        local.sql(f"CREATE DATABASE {database}")
    local.range(2).write.saveAsTable("raw.orders")
    local.range(1).write.parquet("in_1")
    local.range(1).write.format("delta").save("log")
    keyed = local.sql("SELECT uuid() AS key FROM raw.orders, delta.`log`").crossJoin(local.read.parquet("in_*")).cache()
    first = keyed.collect()
    keyed.write.saveAsTable("clean.orders")
    keyed.write.parquet("orders")
    assert keyed.collect() == first
    local.range(1).write.insertInto("raw.orders")
    assert keyed.count() == 3
    local.range(1).write.format("delta").mode("append").save("log")
    assert keyed.count() == 6


def test_the_number_of_files(spark, tmp_path):
    spark.conf.set("headrace.partitions", 4)
    groups = spark.range(1000).groupBy("id").count().withColumn("day", F.col("id") % 3)
    groups.coalesce(1).write.csv("one")
    groups.repartition("day").write.partitionBy("day").parquet("days")
    groups.orderBy(F.desc("id")).select("id").repartition(1).write.csv("sorted")
    assert len(list((tmp_path / "one").glob("*.csv"))) == 1
    assert len(list((tmp_path / "days").glob("*/*.parquet"))) == 3
    assert spark.read.csv("one").count() == spark.read.parquet("days").count() == 1000
    assert next((tmp_path / "sorted").glob("*.csv")).read_text().split() == [str(n) for n in range(999, -1, -1)]


def test_partitions_come_in_order(spark, tmp_path):
    spark.conf.set("headrace.partitions", 4)
    parts = [spark.range(n, n + 1) if n % 2 else spark.range(n + 1).agg(F.max("id")) for n in range(12)]
    union = functools.reduce(lambda left, right: left.union(right), parts)
    assert [row[0] for row in union.collect()] == list(range(12))
    assert [row[0] for row in union.head(7)] == list(range(7))
    union.coalesce(1).write.csv("union")
    assert next((tmp_path / "union").glob("*.csv")).read_text().split() == [str(n) for n in range(12)]
    halves = spark.range(20).union(spark.range(20, 40))
    assert [row.id for row in halves.head(30)] == list(range(30))
    halves.coalesce(1).write.csv("halves")
    assert next((tmp_path / "halves").glob("*.csv")).read_text().split() == [str(n) for n in range(40)]
    many = spark.range(2_000_000).where("id % 1000 = 999")
    assert [row.id for row in many.collect()] == list(range(999, 2_000_000, 1000))
    assert [row.id for row in many.offset(1).head(2)] == [1999, 2999]


def test_a_filter_or_a_sort_aggregates_over_the_groups_beneath(local):
    counts = local.range(10).groupBy((F.col("id") % 4).alias("key")).count()
    assert sorted(counts.where(F.sum("id") > 10).collect()) == [(0, 3), (1, 3)]
    assert [row.key for row in counts.where(counts.key < 3).orderBy(F.max("id").desc()).collect()] == [1, 0, 2]


def test_one_sides_key_outlasts_what_follows_a_join(local):
    left, right = local.range(3), local.range(1).withColumn("n", F.lit(7))
    joined = left.join(right, "id", "left")
    for later in [joined.orderBy("n"), joined.repartition("n").fillna(0), joined.select("id"), joined.cache()]:
        assert later.count() == 3
        assert sorted(later.select(left.id, right.id).collect()) == [(0, 0), (1, None), (2, None)]
        assert later.where(right.id.isNull()).count() == 2
    with pytest.raises(AnalysisException, match="one side's key"):
        joined.distinct().select(right.id).collect()


def test_samples_and_splits(spark):
    spark.conf.set("headrace.partitions", 4)
    rows = spark.range(20_000).groupBy("id").count().select((F.col("id") % 50).alias("n"))
    small, large = rows.randomSplit([1.0, 3.0], 7)
    assert small.union(large).exceptAll(rows).isEmpty() and rows.exceptAll(small.union(large)).isEmpty()
    assert 4700 < small.count() < 5300
    assert 1700 < rows.sample(0.1, 7).count() < 2300
    assert 49_000 < rows.sample(True, 2.5, 7).count() < 51_000


def test_a_block_runs_in_the_session(spark):
    spark.sql("DECLARE OR REPLACE total = 0L")
    block = """BEGIN
        CREATE OR REPLACE TEMP VIEW few AS SELECT id FROM range(4);
        FOR r AS SELECT id FROM few DO SET total = total + r.id; END FOR;
        SELECT total * 2;
    END"""
    assert spark.sql(block).collect() == [(12,)]
    assert spark.sql("SELECT total, count(*) FROM few").collect() == [(6, 4)]


def test_writing_to_a_delta_table(spark):
    def rows(*values):
        return spark.createDataFrame(values, "id INT, day STRING, n INT")

    def stored():
        return sorted(map(tuple, spark.table("t").collect()))

    rows((1, "a", 1), (2, "b", 2)).writeTo("t").using("delta").partitionedBy(F.col("day")).create()
    rows((3, "c", 3)).select("n", "day", "id").writeTo("t").append()
    rows((4, "a", 4)).writeTo("t").overwritePartitions()
    late = rows((5, "b", 5))
    late.writeTo("t").overwrite(late.day == "b")
    assert stored() == [(3, "c", 3), (4, "a", 4), (5, "b", 5)]
    source = rows((3, "c", 30), (4, "a", 0), (6, "d", 6)).alias("s")
    merge = source.mergeInto("t", F.col("t.id") == source.id).whenMatched(source.n == 0).delete()
    merge = merge.whenMatched().update({"n": F.col("t.n") + source.n}).whenNotMatched().insertAll()
    merge.whenNotMatchedBySource().update({"n": F.lit(-1)}).merge()
    assert stored() == [(3, "c", 33), (5, "b", -1), (6, "d", 6)]
    spark.sql("INSERT INTO t SELECT id + :more, day, n FROM {late}", {"more": 2}, late=late)
    assert (7, "b", 5) in stored()
    rows((9, "z", 9)).writeTo("t").using("delta").createOrReplace()
    assert stored() == [(9, "z", 9)]
    with pytest.raises(AnalysisException, match="TABLE_OR_VIEW_NOT_FOUND"):
        late.writeTo("absent").using("delta").replace()


def test_an_option_does_not_widen_what_a_write_removes(local):
    def row(id, day):
        return local.createDataFrame([(id, day)], "id INT, day STRING")

    row(1, "a").union(row(2, "b")).writeTo("t").using("delta").partitionedBy(F.col("day")).create()
    row(3, "a").writeTo("t").option("replaceWhere", "day = 'a'").append()
    row(4, "a").write.option("replaceWhere", "day = 'a'").insertInto("t")
    row(5, "b").writeTo("t").option("partitionOverwriteMode", "static").overwritePartitions()
    assert sorted(found.id for found in local.table("t").collect()) == [1, 3, 4, 5]


def test_saving_over_a_plain_table_keeps_no_partition(local):
    local.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
    for row in (1, "a"), (2, "b"):
        local.createDataFrame([row], "id INT, day STRING").write.partitionBy("day").mode("overwrite").saveAsTable("t")
    assert [found.id for found in local.table("t").collect()] == [2]


def test_a_password_among_a_tables_options_is_not_shown(local):
    for secret, action in {
        "first_password": lambda own: local.read.option("password", own).table(own).collect(),
        "second_password": lambda own: local.range(1).writeTo(own).option("password", own).replace(),
        "third_password": lambda own: local.catalog.createTable(f"{own}.t", password=own).collect(),
    }.items():
        with pytest.raises(PySparkException) as raised:
            action(secret)
        assert secret not in str(raised.value)


def test_a_path_is_given_once(local):
    local.range(2).write.parquet("rows")
    with pytest.raises(AnalysisException, match="Give only one"):
        local.read.option("path", "rows").parquet("rows").collect()
    with pytest.raises(AnalysisException, match="Give only one"):
        local.range(2).write.option("path", "one").parquet("other")


def test_comments_in_a_dataframe_of_csv_lines(local):
    lines = local.createDataFrame([("# made today",), ("a,b",), ("#0,0",), ("1,2",)], "value STRING")
    rows = local.read.csv(lines, header=True, comment="#", inferSchema=True).collect()
    assert [row.asDict() for row in rows] == [{"a": 1, "b": 2}]
    with pytest.raises(PySparkException, match="enforceSchema"):
        local.read.csv(lines, "b INT, a INT", header=True, comment="#", enforceSchema=False).collect()


def test_columns_that_differ_in_case(local):
    local.conf.set("spark.sql.caseSensitive", "true")
    rows = local.sql("SELECT 1 AS a, 2 AS A, 3 AS b")
    assert rows.select(rows.colRegex("`a.*`")).columns == ["a"]
    assert sorted(map(tuple, rows.unpivot("a", None, "name", "value").collect())) == [(1, "A", 2), (1, "b", 3)]


def test_to_a_schema_checks_its_casts_with_ansi_off(local):
    local.conf.set("spark.sql.ansi.enabled", "false")

    def conformed(value, wanted):
        return local.sql(f"SELECT {value} AS v").to(StructType.fromDDL(f"v {wanted}")).first().v

    assert conformed("7L", "TINYINT") == 7
    assert conformed("named_struct('b', 1L, 'a', 2L)", "STRUCT<a: STRING, c: INT, b: INT>") == ("2", None, 1)
    for value, wanted, condition in [
        ("300", "TINYINT", "CAST_OVERFLOW"),
        ("array(300)", "ARRAY<TINYINT>", "CAST_OVERFLOW"),
        ("array('1')", "ARRAY<INT>", "INVALID_COLUMN_OR_FIELD_DATA_TYPE"),
        ("TIMESTAMP '2024-01-01 00:00:00'", "BIGINT", "INVALID_COLUMN_OR_FIELD_DATA_TYPE"),
    ]:
        with pytest.raises(PySparkException, match=condition):
            conformed(value, wanted)


def test_subqueries(spark):
    pay = spark.createDataFrame([(1, "a", 10), (2, "a", 30), (3, "b", 5)], "id INT, team STRING, pay INT")
    mates = pay.alias("mate").where(F.col("mate.team") == F.col("own.team").outer())
    best = pay.alias("own").where(F.col("pay") == mates.select(F.max("pay")).scalar())
    assert sorted(row.id for row in best.collect()) == [2, 3]
    assert pay.where(pay.id.isin(best.select("id")) & ~pay.limit(0).exists()).count() == 2


def test_arguments_stay_values(local):
    chooser = random.Random(8)
    pieces = ["'", '"', "\\", "`", "?", ":a", "--", "/*", "${x}", ";", "\n", "\\u0041", "%", "é", "\0", " OR 1=1"]
    texts = ["".join(chooser.choices(pieces, k=chooser.randrange(6))) for _ in range(200)]
    values = [
        *texts,
        -5,
        2**40,
        -(2**31),
        1.5e300,
        -0.0,
        None,
        True,
        b"\0'",
        [1, 2],
        pd.Timedelta(-1, "ms").to_pytimedelta(),
    ]
    assert list(local.sql("SELECT " + ", ".join("?" for _ in values), values).first()) == values
    named = {f"p{index}": value for index, value in enumerate(values)}
    assert list(local.sql("SELECT ':p0', 1-:p200, " + ", ".join(f":{name}" for name in named), named).first()) == [
        ":p0",
        6,
        *values,
    ]


def test_long_chains(local):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(50_000)
    try:
        wide = local.range(3)
        for n in range(300):
            wide = wide.withColumn(f"c{n}", F.col("id") + n)
        assert wide.where("c299 = 300").first()[1:] == tuple(range(1, 301))
    finally:
        sys.setrecursionlimit(limit)


def test_a_plan_that_is_too_deep_is_refused(local):
    def field(number, body):
        size, length = len(body), b""
        while size >= 128:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + body

    def limits(depth):
        relation = local.range(3)._plan.plan(local.client).SerializeToString()
        for _ in range(depth):
            relation = field(8, field(1, relation) + b"\x10\x02")
        request = local.client._execute_plan_request_with_metadata().SerializeToString() + field(3, field(1, relation))
        return list(local.client._channel.unary_stream("/spark.connect.SparkConnectService/ExecutePlan")(request))

    assert proto.ExecutePlanResponse.FromString(limits(2400)[0]).arrow_batch.row_count == 2
    with pytest.raises(grpc.RpcError, match="methods or operators deep"):
        limits(20_000)


def test_refusals_and_long_messages(local, tmp_path):
    with pytest.raises(UnsupportedOperationException, match="Structured Streaming"):
        local.readStream.format("rate").load().collect()
    with pytest.raises(UnsupportedOperationException, match="spark.sql.ansi.enabled"):
        local.conf.set("spark.sql.ansi.enable", "true")
    with pytest.raises(IllegalArgumentException, match="true or false"):
        local.conf.set("spark.sql.ansi.enabled", "no")
    (tmp_path / "code.jar").write_bytes(b"PK")
    with pytest.raises(Exception, match="only Python modules"):
        local.addArtifacts(str(tmp_path / "code.jar"))
    with pytest.raises(PySparkException) as raised:
        local.range(1).select(F.raise_error("é" * 20_000 + "end")).collect()
    assert "é" * 20_000 + "end" in str(raised.value)


def test_sessions_are_apart(server, local):
    local.range(1).createTempView("mine")
    local.conf.set("spark.sql.ansi.enabled", "false")
    with connected(*server) as other:
        assert not other.catalog.tableExists("mine")
        assert other.conf.get("spark.sql.ansi.enabled") == "true"
