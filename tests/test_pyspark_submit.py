"""`headrace submit job.py`: the program's process, and what classic scripts contain."""

import signal
import time
import zipfile

import psutil
import pytest
from deltalake import DeltaTable
from harness import wait_until
from programs import VARIABLES, run, told, write


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_arguments_settings_and_status_pass_through(headrace):
    done = run(
        headrace,
        """
        spark = (SparkSession.builder.master("yarn").appName("own").enableHiveSupport()
                 .config("spark.sql.ansi.enabled", False).getOrCreate())
        spark.sparkContext.setLogLevel("WARN")
        tell("argv", [os.path.basename(sys.argv[0]), *sys.argv[1:]])
        tell("settings", [spark.conf.get(name) for name in ("spark.app.name", "mine", "spark.sql.ansi.enabled")])
        tell("refused", failure(SparkSession.builder.config("spark.sql.legacy.unheardOf", "true").getOrCreate))
        long = spark.range(1)
        for step in range(600): long = long.withColumn("id", F.col("id") + 1)
        tell("long", long.first()[0])
        spark.stop()
        tell("again", SparkSession.builder.getOrCreate().conf.get("mine"))
        sys.exit(7)
        """,
        *("--name", "nightly", "--conf", "mine=1", "--conf", "spark.sql.ansi.enabled=true"),
        *("--deploy-mode", "cluster", "--driver-memory", "2g", "--verbose"),
        arguments=["--master", "x", "--", "other.py", "two words", "--help"],
        status=7,
    )
    facts = told(done)
    assert facts["argv"] == ["job.py", "--master", "x", "--", "other.py", "two words", "--help"]
    assert facts["settings"] == ["nightly", "1", "false"]
    assert "spark.sql.legacy.unheardOf" in facts["refused"]
    assert (facts["again"], facts["long"]) == ("1", 600)
    assert "runs in client mode" in done.stderr
    assert "--driver-memory" in done.stderr


def test_rdd_and_jvm_calls_are_refused_with_their_line(embedded):
    done = run(
        embedded,
        """
        tell("parallelize", failure(lambda: spark.sparkContext.parallelize([1])))
        tell("jvm", failure(lambda: spark._jvm.org.apache.log4j))
        tell("jdf", hasattr(spark.range(1), "_jdf"))
        spark.range(3).rdd.map(str)
        """,
        status=1,
    )
    facts = told(done)
    assert "job.py, line 9" in facts["parallelize"] and "createDataFrame" in facts["parallelize"]
    assert "job.py, line 10" in facts["jvm"] and "needs a JVM" in facts["jvm"]
    assert facts["jdf"] is False
    assert "job.py, line 12: `rdd.map`" in done.stderr
    assert "runpy" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ([], {"PYSPARK_PYTHON": "/no/python"}, "PYSPARK_PYTHON"),
        (["--py-files", "absent.zip"], {}, "absent.zip"),
        (["--py-files", "s3://bucket/a.zip"], {}, "takes local"),
        (["--output", "out"], {}, "--output"),
    ],
)
def test_a_wrong_call_exits_2(embedded, flags, env, message):
    assert message in run(embedded, "", *flags, env=env, status=2).stderr


def test_py_files_reach_the_program_and_its_workers(headrace):
    (headrace.cwd / "lib").mkdir()
    (headrace.cwd / "lib" / "single.py").write_text("def one(): return 1")
    with zipfile.ZipFile(headrace.cwd / "lib" / "deps.zip", "w") as archive:
        archive.writestr("packed/__init__.py", "def two(): return 2")
    source = """
        import packed, single, shutil
        shutil.move("lib", "moved")
        tell("sum", spark.range(1).select(F.udf(single.one, "int")() + F.udf(packed.two, "int")()).first()[0])
    """
    assert told(run(headrace, source, "--py-files", "lib/single.py,lib/deps.zip")) == {"sum": 3}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_submit_ends_the_program_and_its_workers(headrace, number):
    program = write(
        headrace,
        """
        driver = os.getpid()
        def wait(_):
            with open("draft", "w") as file: file.write(f"{driver} {os.getpid()}")
            os.rename("draft", "pids")
            time.sleep(600)
        try: spark.range(1).select(F.udf(wait)("id")).write.parquet("out")
        finally: print("cleared up")
        """,
    )
    process = headrace.start("submit", program, env=VARIABLES)
    try:
        wait_until((headrace.cwd / "pids").exists)
        time.sleep(0.1)
        process.send_signal(number)
        stdout, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    if number == signal.SIGINT:
        assert (process.returncode, stdout) == (130, b"cleared up\n")
    wait_until(lambda: all(is_gone(int(pid)) for pid in (headrace.cwd / "pids").read_text().split()))
    assert not list(headrace.cwd.glob("out/*.parquet"))


def test_delta_tables(headrace):
    done = run(
        headrace,
        """
        from delta import configure_spark_with_delta_pip
        from delta.tables import *
        spark = configure_spark_with_delta_pip(SparkSession.builder).getOrCreate()
        path = os.path.abspath("it's a `table`")
        def rows(): return sorted(table.toDF().collect())
        tell("before", [DeltaTable.isDeltaTable(spark, path), failure(lambda: DeltaTable.forPath(spark, path))])
        spark.createDataFrame([(1, "a"), (2, "b"), (3, "c"), (4, "d")], "id int, v string").write.format("delta").save(path)
        table = DeltaTable.forPath(spark, path)
        table.update("id = 1", {"v": "upper(v)"})
        table.alias("t").update(F.col("t.id") == 2, {"v": F.udf(lambda v: v * 2)("v")})
        table.delete(table.toDF().id == 3)
        tell("changed", rows())

        changes = spark.createDataFrame([(1, "gone"), (2, "two"), (5, "five"), (6, None)], "id int, v string")
        (table.alias("t").merge(changes.alias("s"), "t.id = s.id")
            .whenMatchedDelete("s.v = 'gone'").whenMatchedUpdate(set={"v": F.concat("t.v", "s.v")})
            .whenNotMatchedInsertAll(F.col("s.v").isNotNull())
            .whenNotMatchedBySourceUpdate(set={"v": F.lit("stale")}).execute())
        tell("merged", rows())
        tell("history", [row.operation for row in table.history(2).collect()])
        wider = spark.createDataFrame([(5, "V", 1.5)], "id int, v string, w double")
        table.merge(wider, table.toDF().id == wider.id).withSchemaEvolution().whenMatchedUpdateAll().execute()
        table.optimize().executeCompaction()

        made = (DeltaTable.createIfNotExists(spark).tableName("made").addColumn("id", "INT", nullable=False)
                .addColumns(changes.schema[1:]).partitionedBy("v").property("delta.appendOnly", "false").execute())
        made.alias("t").merge(changes.alias("s"), "t.id = s.id").whenNotMatchedInsert(values={"id": "s.id"}).execute()
        tell("made", DeltaTable.forName(spark, "made").toDF().where("v IS NULL").count())
        changes.write.parquet("plain")
        tell("after", [DeltaTable.isDeltaTable(spark, path), DeltaTable.isDeltaTable(spark, "plain")])
        os.rename(path, "table")
        """,
    )
    facts = told(done)
    assert facts["before"][0] is False and "AnalysisException" in facts["before"][1]
    assert facts["changed"] == [[1, "A"], [2, "bb"], [4, "d"]]
    assert facts["merged"] == [[2, "bbtwo"], [4, "stale"], [5, "five"]]
    assert facts["history"] == ["MERGE", "DELETE"]
    assert (facts["made"], facts["after"]) == (4, [True, False])
    final = DeltaTable(headrace.cwd / "table").to_pyarrow_table().sort_by("id").to_pydict()
    assert final == {"id": [2, 4, 5], "v": ["bbtwo", "stale", "V"], "w": [None, None, 1.5]}
