"""Medallion pipelines, as YAML and from Python."""

import json
import random
import shutil
import subprocess
import sys
import time

import pytest
import yaml
from deltalake import DeltaTable
from harness import BINARY, ROOT, environment, wait_until
from projects import delta_rows, write

EXAMPLE = ROOT / "examples" / "medallion"
MORE = "6,ed,7,5\n7,flo,8,6\n"
PYTHON = {"PYSPARK_PYTHON": sys.executable}


class Shop:
    """The example, with a definition to change."""

    def __init__(self, headrace):
        self.headrace, self.tables = headrace, headrace.cwd / "spark-warehouse" / "analytics.db"
        shutil.copytree(EXAMPLE, headrace.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("spark-warehouse"))
        self.definition = yaml.safe_load((EXAMPLE / "pipeline.yaml").read_text())
        self.events, self.clean = self.definition["bronze"]["events"], self.definition["silver"]["clean"]

    def run(self, *words, **options):
        return self.headrace.submit(self.definition, *words, env=PYTHON, **options).stderr

    def land(self, lines):
        with open(self.headrace.cwd / "landing/events.csv", "a") as file:
            file.write(lines)

    def rows(self, table, *columns):
        return delta_rows(self.tables / table, *columns)

    def versions(self):
        return {table.name: DeltaTable(table).version() for table in self.tables.glob("[ct]*")}

    def last_log(self):
        rows = DeltaTable(self.tables / "pipeline_log").to_pyarrow_table().to_pylist()
        latest = max(row["run_started_at"] for row in rows)
        return {row["step_name"]: row for row in rows if row["run_started_at"] == latest}


@pytest.fixture
def shop(embedded):
    return Shop(embedded)


@pytest.mark.parametrize("infers", [True, False])
def test_the_worked_example(headrace, infers):
    shop = Shop(headrace)
    shop.events["source"]["options"]["inferSchema"] = infers

    def ids(table):
        return [int(id) for (id,) in shop.rows(table, "id")]

    said = shop.run("--mode", "validation_only")
    assert [rate in said for rate in ("(80%)", "(50%)", "(100%)")] == [True] * 3
    assert not (headrace.cwd / "spark-warehouse").exists()

    shop.run("--mode", "initial")
    assert (ids("clean"), shop.rows("total")) == ([1, 5], [(40,)])
    assert shop.rows("clean_rejects", "user", "_failed_rules") == [
        (name, ["amount: positive"]) for name in ("bob", "cy")
    ]
    log = shop.last_log()
    assert [log[step]["validation_rate"] for step in ("events", "clean", "total")] == [80, 50, 100]
    counted = "valid_rows", "invalid_rows", "rows_written", "write_mode", "table_fqn", "phase"
    assert [log["clean"][column] for column in counted] == [2, 2, 2, "overwrite", "analytics.clean", "silver"]
    assert len(log["clean"]) == 26 and log["events"]["write_mode"] is None

    shop.land(MORE)
    assert "skipped 5 rows not past 5" in shop.run()
    assert (ids("clean"), shop.rows("total")) == ([1, 5, 7], [(48,)])
    log = shop.last_log()
    assert round(log["events"]["validation_rate"], 2) == 85.71
    assert (log["clean"]["write_mode"], log["clean"]["table_total_rows"]) == ("append", 3)

    # As text, 10 would come before 6. The reject stays past the watermark, and is met twice.
    shop.definition["thresholds"]["silver"] = 0
    shop.land("8,gus,1,10\n9,hal,-1,11\n")
    shop.run()
    shop.run()
    assert (ids("clean"), ids("clean_rejects")) == ([1, 5, 7, 8], [3, 4, 9])


def test_a_missed_threshold_commits_nothing(headrace):
    shop = Shop(headrace)
    thresholds = shop.definition.pop("thresholds")
    said = shop.run("--mode", "initial", status=1)
    assert "below the bronze threshold of 95%" in said and "`user: not_null` by 1 row" in said
    assert [table.name for table in shop.tables.glob("[a-z]*")] == ["pipeline_log"]
    assert [json.loads(row["metadata"])["status"] for row in shop.last_log().values()] == [
        "failed",
        "skipped",
        "skipped",
    ]

    shop.definition["thresholds"] = thresholds
    shop.run()
    before, files = shop.versions(), set(shop.tables.glob("clean/*.parquet"))
    shop.definition["silver"]["other"] = {"sql": "SELECT id FROM events", "rules": {"id": "not_null"}}
    thresholds["silver"] = 50.1
    shop.run("--mode", "full_refresh", status=1)
    assert (shop.versions(), set(shop.tables.glob("clean/*.parquet"))) == (before, files)
    assert len(shop.rows("other")) == 4
    assert shop.last_log()["clean"]["validation_rate"] == 50


def test_a_run_that_is_killed_can_be_repeated(headrace):
    """Each round brings a valid and an invalid row, and kills the run as one more of its writes shows."""
    shop = Shop(headrace)
    shop.definition["thresholds"] = {"bronze": 0, "silver": 0}
    shop.run()
    marks = ["clean/part-*", "clean_rejects/_delta_log/*.json", "clean/_delta_log/*.json", "total/_delta_log/*.json"]
    for number, mark in enumerate(marks, 1):
        shop.land(f"{number}0,good,1,{number}0\n{number}1,bad,-1,{number}1\n")
        before, process = set(shop.tables.glob(mark)), headrace.start("submit", "flow.yaml")
        while process.poll() is None and set(shop.tables.glob(mark)) <= before:
            time.sleep(0.0005)
        process.kill()
        process.communicate()
        # On a cluster the killed run's last job may still commit, and this run then gives way.
        wait_until(lambda: "Error" not in shop.run(status=None))
    assert sorted(id for (id,) in shop.rows("clean", "id")) == [1, 5, 10, 20, 30, 40]
    assert sorted(id for (id,) in shop.rows("clean_rejects", "id")) == [3, 4, 11, 21, 31, 41]
    assert shop.rows("total") == [(44,)]


def test_an_incremental_run_that_would_repeat_or_misfit_rows_is_refused(shop):
    shop.run()
    shop.clean["sql"] = "SELECT id, CAST(amount AS DOUBLE) AS amount, ts, 1 AS one FROM events"
    said = shop.run(status=1)
    assert all(part in said for part in ("`user` is missing", "`amount` is double, not int", "`one` is new"))
    del shop.clean["watermark_col"]
    assert "full_refresh" in shop.run(status=1)
    shop.run("--mode", "full_refresh", "--step", "clean")
    assert shop.rows("clean") == [(1, 10.0, 1, 1), (5, 30.0, 5, 1)]
    assert list(shop.last_log()) == ["clean"]


def test_a_silver_of_silvers_alone_is_not_appended_again(shop):
    shop.definition["silver"]["again"] = {"sql": "SELECT * FROM clean", "watermark_col": "ts", "rules": {"id": "true"}}
    shop.run()
    shop.land(MORE)
    assert "does not read its bronze step" in shop.run(status=1)
    assert shop.rows("again", "id") == [(1,), (5,)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("spark.sql('SELECT 1 AS id, 1 AS amount, 1 AS ts')", "is not past 1"),
        ("spark.sql('SELECT 1 AS id, 1 AS amount, unix_micros(now()) AS ts')", "has no new ones"),
    ],
)
def test_a_python_silver_that_ignores_its_bronze_is_not_appended_again(shop, body, message):
    write(shop.headrace.cwd, {"steps.py": f"def clean(spark, events, silvers):\n    return {body}\n"})
    shop.clean |= {"sql": None, "python": "steps:clean"}
    shop.run()
    assert message in shop.run(status=1)
    assert shop.rows("clean", "id") == [(1,)]


def test_a_commit_during_a_python_transform_is_noticed(shop):
    shop.run()
    shop.land(MORE)
    body = "spark.sql('DELETE FROM analytics.clean WHERE id = 5').collect()\n    return events"
    write(shop.headrace.cwd, {"steps.py": f"def clean(spark, events, silvers):\n    {body}\n"})
    shop.clean |= {"sql": None, "python": "steps:clean"}
    assert "Another run changed the table" in shop.run(status=1)
    assert shop.rows("clean", "id") == [(1,)]


def test_a_reject_with_the_time_of_its_run_is_quarantined_once(shop):
    shop.clean["sql"] = "SELECT *, now() AS loaded FROM events"
    shop.definition["thresholds"]["silver"] = 0
    for lines in "8,gus,-1,10\n", "", "9,hal,-1,10\n":
        shop.land(lines)
        shop.run()
    assert shop.rows("clean_rejects", "id") == [(3,), (4,), (8,), (9,)]
    shop.definition["thresholds"]["silver"] = 50
    assert "an earlier run rejected" in shop.run(status=1)


def test_rules_are_counted_as_their_sql_is(headrace):
    rng = random.Random(2)
    rows = [{"n": rng.choice([None, *range(-3, 9)]), "s": rng.choice([None, "a", "ab", "5"])} for _ in range(400)]
    rules = {
        "n": ["non_negative", "non_zero", ["lt", 7.5], ["ne", 3], ["between", 1, 8], ["not_in", [2]]],
        "s": [["like", "a%"], ["in", ["a", 5]]],
        "label": ["n + 1 > 0"],
    }
    files = {f"in/{part}.json": "".join(json.dumps(row) + "\n" for row in rows[part::4]) for part in range(4)}
    write(headrace.cwd, files)
    silver = {"sql": "SELECT s, n, 0 AS dropped FROM b", "rules": rules, "filter_columns_by_rules": True}
    bronze = {"source": {"format": "json", "path": "in"}, "rules": {"all": ["true"]}}
    definition = {"schema": "s", "log_table": "log", "thresholds": {"silver": 0}}
    headrace.submit(definition | {"bronze": {"b": bronze}, "silver": {"t": silver}})
    valid = sorted(((row["n"], row["s"]) for row in rows if row["n"] in (1, 4, 5, 6, 7) and row["s"] == "a"), key=repr)
    assert delta_rows(headrace.cwd / "spark-warehouse/s.db/t") == valid
    [(metadata, invalid)] = headrace.rows("SELECT metadata, invalid_rows FROM s.log WHERE step_name = 't'")
    assert invalid == 400 - len(valid)
    assert json.loads(metadata)["failed_rules"]["s: like a%"] == sum(row["s"] in (None, "5") for row in rows)


def test_silvers_read_silvers_and_existing_tables_are_checked(shop):
    shop.headrace.sql(
        "CREATE DATABASE ref; CREATE TABLE ref.names AS FROM VALUES (1), (-1) t(id) SELECT *; CREATE TABLE events AS SELECT 1 id"
    )
    shop.definition["thresholds"]["gold"] = 0
    shop.definition["bronze"]["more"] = {"source": {"table": "events"}, "rules": {"id": "positive"}}
    shop.definition["silver"] |= {
        "names": {"rules_only": True, "schema": "ref", "rules": {"id": "positive"}},
        "gone": {"rules_only": True, "optional": True, "rules": {"id": "positive"}},
        "joined": {
            "sql": "SELECT id FROM more JOIN names USING (id) JOIN clean USING (id)",
            "rules": {"id": "positive"},
        },
    }
    shop.run("--mode", "initial")
    assert shop.rows("joined") == [(1,)]
    del shop.definition["silver"]["gone"]["optional"]
    assert "TABLE_OR_VIEW_NOT_FOUND" in shop.run(status=2)


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"rules": {}}, 2, "non-empty"),
        ({"rules": {"id": [["in", 1]]}}, 2, "takes a list"),
        ({"sql": None}, 2, "needs one transform"),
        ({"source_bronze": "event"}, 2, "Did you mean `events`"),
        ({"source_silvers": ["clean"]}, 2, "clean -> clean"),
        ({"schema": "x" * 129}, 2, "128"),
        ({"schema": "elsewhere"}, 2, "SCHEMA_NOT_FOUND"),
        ({"table_name": "total"}, 2, "written twice"),
        ({"rules": {"amont": ["positive"]}}, 1, "The columns are id, user, amount, ts"),
    ],
)
def test_a_wrong_step(shop, change, status, message):
    shop.clean |= change
    assert message in shop.run(status=status)
    assert not (shop.tables / "clean").exists()


def test_a_yaml_step_may_be_a_python_function(shop):
    write(shop.headrace.cwd, {"steps.py": "def clean(spark, events, silvers):\n    return events.drop('user')\n"})
    shop.clean |= {"sql": None, "python": "steps:clean"}
    shop.run()
    shop.land(MORE)
    shop.run()
    assert shop.rows("clean") == [(1, 10, 1), (5, 30, 5), (7, 8, 6)]
    assert shop.rows("total") == [(48,)] and len(shop.rows("pipeline_log", "run_id")) == 6


def test_the_python_example(headrace):
    shop = Shop(headrace)
    assert "40" in headrace.run("submit", "job.py", env=PYTHON).stdout
    shop.land(MORE)
    assert "48" in headrace.run("submit", "job.py", env=PYTHON).stdout
    assert shop.rows("clean", "id") == [(1,), (5,), (7,)]
    assert round(shop.last_log()["events"]["validation_rate"], 2) == 85.71


BUILDER = """
import pytest
from pipeline_builder import PipelineBuilder
from pipeline_builder.errors import PipelineError, StepError, ValidationError
from pyspark.sql import SparkSession, functions as F

spark = SparkSession.builder.getOrCreate()
sources = {"events": spark.read.csv("landing/events.csv", header=True, inferSchema=True)}

def builder(clean=lambda spark, events, silvers: events, **rates):
    made = PipelineBuilder(spark=spark, schema="analytics", verbose=False, **rates)
    made.with_bronze_rules(name="events", rules={"user": [F.col("user").rlike("^[a-z']+$")]})
    made.add_silver_transform(name="clean", transform=clean, rules={"amount": [["gt", 0]]}, table_name="clean")
    seen = lambda spark, events, silvers: spark.range(len(silvers) + 1)
    made.add_silver_transform(name="seen", transform=seen, rules={"id": ["id >= 0"]}, table_name="seen")
    total = lambda spark, silvers: silvers["clean"].agg(F.sum("amount").alias("amount"))
    return made.add_gold_transform(name="total", transform=total, rules={"amount": [F.col("amount") == 40]}, table_name="total")

with pytest.raises(ValidationError) as caught:
    builder().to_pipeline().run_initial_load(bronze_sources=sources)
report = caught.value.report
assert list(caught.value.failed_rules.values()) == [1] and caught.value.context == {"step_name": "events", "step_type": "bronze"}
assert (report.status.value, report.failed_steps, report.total_steps) == ("failed", 1, 4)
assert report.gold_results["total"]["status"] == "skipped"

rates = {"min_bronze_rate": 80, "min_silver_rate": 50}
report = builder(**rates).to_pipeline().run_validation(bronze_sources=sources)
assert [each["validation_rate"] for each in report.results.values()] == [80, 50, 100, 100]
assert report.silver_results["seen"]["rows_processed"] == 2
assert not spark.catalog.databaseExists("analytics")

with pytest.raises(StepError, match="division by zero") as caught:
    builder(lambda *_: 1 / 0, **rates).to_pipeline().run_initial_load(bronze_sources=sources)
assert caught.value.report.successful_steps == 2
with pytest.raises(PipelineError, match="no source"):
    builder(**rates).to_pipeline().run_initial_load(bronze_sources={})
assert builder(**rates).to_pipeline().execute_silver_step("clean", sources).status == "completed"
assert spark.table("analytics.clean").columns == ["id", "user", "amount", "ts"]

with pytest.raises(ValidationError, match="Rules must be a non-empty dictionary"):
    builder().with_bronze_rules(name="more", rules={})
with pytest.raises(StepError, match="clean, seen"):
    builder().add_gold_transform(name="g", transform=print, rules={"a": ["true"]}, table_name="g", source_silvers=["x"])
assert builder().validate_pipeline() == []
assert "0 to 100" in builder(min_gold_rate=101).validate_pipeline()[0]
with pytest.raises(ValueError, match="cannot be found"):
    builder().with_gold_rules(name="old", table_name="old", rules={"a": ["not_null"]}).to_pipeline()
assert not [table for table in spark.catalog.listTables() if table.isTemporary]
print("checked")
"""


def test_the_builder(shop):
    write(shop.headrace.cwd, {"check.py": BUILDER})
    assert shop.headrace.run("submit", "check.py", env=PYTHON).stdout == "checked\n"


def test_the_benchmark_gives_duckdbs_answers(tmp_path):
    options = ["--rows", "30k", "--memory", "2", "--cache", tmp_path, "--engines", "headrace", "--bin", BINARY]
    command = [sys.executable, "-m", "benchmarks.medallion", *options]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert "Every answer is right." in done.stdout, done.stderr
