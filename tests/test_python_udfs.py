"""Workers: their errors, their lives and their surroundings. `cases/pyspark/udf_*` has the values that Spark gives."""

import sys

import pytest
from harness import Cluster, Headrace
from programs import run, told
from test_roots import Confined


def test_a_failure_ends_only_its_query(headrace):
    done = run(
        headrace,
        """
        import pandas as pd
        def attempt(function): return failure(spark.range(5).select(function("id")).collect)
        def divide(value):
            return 1 / (value - 3)
        tell("raised", attempt(F.udf(divide, "double")))
        tell("crashed", attempt(F.udf(lambda _: os.kill(os.getpid(), 9))))
        tell("exited", attempt(F.udf(lambda _: sys.exit(0))))
        tell("short", attempt(F.pandas_udf(lambda ids: ids[1:], "long")))
        tell("overflow", attempt(F.pandas_udf(lambda ids: ids * 100, "tinyint")))
        renamed = spark.range(5).groupBy("id").applyInPandas(lambda frame: frame.add_prefix("x"), "id long")
        tell("columns", failure(renamed.collect))
        tell("lambda", failure(spark.range(1).select(F.transform(F.array("id"), lambda x: F.udf(str)(x))).collect))
        def noisy(value):
            print("noise", value)
            os.write(1, b"more noise")
            return sys.stdin.read() + str(value)
        tell("printed", [row[0] for row in spark.range(2).select(F.udf(noisy)("id")).collect()])
        """,
    )
    facts = told(done)
    assert facts["raised"].startswith("PythonException")
    assert all(text in facts["raised"] for text in ('job.py", line 12, in divide', "ZeroDivisionError"))
    assert "exited unexpectedly" in facts["crashed"] and "SIGKILL" in facts["crashed"]
    assert "SystemExit" in facts["exited"]
    assert "returned 4 rows for 5" in facts["short"]
    assert "tinyint" in facts["overflow"]
    assert "Missing: id. Unexpected: xid." in facts["columns"]
    assert "LAMBDA_FUNCTION_WITH_PYTHON_UDF" in facts["lambda"]
    assert facts["printed"] == ["0", "1"]
    assert "noise" not in done.stdout


def test_groups_and_rows_stay_whole_across_batches(headrace):
    done = run(
        headrace,
        """
        import random, pandas as pd
        from typing import Iterator
        chance = random.Random(1)
        keys = [None, 0.0, -0.0, float("nan"), 1.5] + [float(n) for n in range(2, 40)]
        data = [(n, chance.choice(keys[: chance.choice([5, 43])]), chance.choice(["a", None])) for n in range(3000)]
        rows = spark.createDataFrame(data, "id long, x double, s string")
        native = rows.groupBy("x", F.struct("s")).agg(F.count("*").alias("n"), F.sum("id").alias("total"))
        @F.pandas_udf("long")
        def hoard(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
            yield pd.concat(batches)
        for size in (13, 10000):
            spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", size)
            totals = rows.groupBy("x", F.struct("s")).applyInPandas(
                lambda frame: pd.DataFrame({"n": [len(frame)], "total": [frame.id.sum()]}), "n long, total long")
            tell(f"groups {size}", sorted(totals.collect()) == sorted(native.select("n", "total").collect()))
            tell(f"rows {size}", rows.where(hoard("id") == F.col("id")).count())
        once = rows.withColumn("r", F.udf(lambda: random.random(), "double").asNondeterministic()())
        tell("once", once.where("r = r AND r < 0.5").where("r >= 0.5").count())
        def distinct(frames): return [pd.concat(frames)[["s"]].drop_duplicates()]
        twice = rows.union(rows)
        together = [twice.repartition("s"), twice.coalesce(1), twice.repartition(4, "s").select("s").where("true")]
        tell("repartitioned", [frame.mapInPandas(distinct, "s string").count() for frame in together])
        """,
    )
    whole = {"groups 13": True, "groups 10000": True, "rows 13": 3000, "rows 10000": 3000}
    assert told(done) == whole | {"once": 0, "repartitioned": [2, 2, 2]}


def test_workers_are_reused_within_a_program_and_get_no_keys(tmp_path):
    secrets = {"AWS_SECRET_ACCESS_KEY": "the-clusters-key", "PYSPARK_PYTHON": sys.executable, "PLAIN": "kept"}
    source = """
        def ask(function): return spark.range(1).select(F.udf(function)()).first()[0]
        tell("pids", [ask(os.getpid), ask(os.getpid)])
        tell("variables", json.loads(ask(lambda: json.dumps(dict(os.environ)))))
    """
    with Cluster(tmp_path / "cluster", executors=1, env=secrets) as cluster:
        headrace = Headrace(tmp_path, cluster.master)
        first, second = (told(run(headrace, source, "--conf", "spark.executorEnv.GIVEN=1")) for _ in range(2))
    assert first["pids"][0] == first["pids"][1] != second["pids"][0]
    assert (first["variables"]["PLAIN"], first["variables"]["GIVEN"]) == ("kept", "1")
    assert not {"AWS_SECRET_ACCESS_KEY", "HEADRACE_TOKEN"} & set(first["variables"])


def test_executors_need_python_only_for_python_functions(tmp_path):
    source = """
        tell("udf", failure(spark.range(3).select(F.udf(str)("id")).collect))
        tell("count", spark.range(3).where("id > 0").count())
    """
    with Cluster(tmp_path / "cluster", executors=1, env={"PYSPARK_PYTHON": "/no/python"}) as cluster:
        facts = told(run(Headrace(tmp_path, cluster.master), source))
    assert "Cannot start `/no/python`" in facts["udf"]
    assert facts["count"] == 2


@pytest.mark.parametrize("admitting", [["scheduler"], ["executor"], ["scheduler", "executor"]])
def test_under_tls_and_roots_every_node_must_admit_functions(tmp_path, admitting):
    Headrace(tmp_path).run("certs", "tls")
    variables = {"HEADRACE_TLS_DIR": tmp_path / "tls", "PYSPARK_PYTHON": sys.executable}
    flags = {
        node: ["--allow-root", tmp_path, *(["--allow-udfs"] if node in admitting else [])]
        for node in ("scheduler", "executor")
    }
    source = 'tell("refusal", failure(spark.range(3).select(F.udf(str)("id")).collect))'
    with Confined(tmp_path / "cluster", flags, env=variables) as cluster:
        refusal = told(run(Headrace(tmp_path, cluster.master), source, env=variables))["refusal"]
    assert refusal is None if len(admitting) == 2 else "--allow-udfs" in refusal


def test_binary_arguments_follow_their_setting(embedded):
    done = run(
        embedded,
        """
        kind = F.udf(lambda value: type(value[0]).__name__, useArrow=False)(F.array(F.lit("a").cast("binary")))
        tell("default", spark.range(1).select(kind).first()[0])
        spark.conf.set("spark.sql.execution.pyspark.binaryAsBytes", "false")
        tell("off", spark.range(1).select(kind).first()[0])
        """,
    )
    assert told(done) == {"default": "bytes", "off": "bytearray"}
