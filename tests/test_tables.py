"""SQL commands on tables.

`test_tables.txt` is one long story: each line is a session, and the next line is what Spark answered. To record the
answers after changing it, run this file as a program.
"""

import json
import re
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

STORY = Path(__file__).with_suffix(".txt")
ANSWER = "  => "


def answer(columns, rows):
    return json.dumps([columns, *sorted(map(list, rows), key=repr)], ensure_ascii=False) if columns else "done"


def ask(headrace, text):
    done = headrace.run("sql", "-e", text, "--format", "arrow", binary=True, status=None)
    if done.returncode:
        error_class = re.search(r"\[([A-Z_]+)[A-Z_.]*\]", done.stderr)
        return error_class[1] if error_class else done.stderr
    table = pa.ipc.open_stream(done.stdout).read_all() if done.stdout else pa.table({})
    return answer(table.column_names, zip(*(column.to_pylist() for column in table.columns), strict=True))


def tell_story(headrace, skip=()):
    lines = STORY.read_text(encoding="utf-8").splitlines()
    story = list(zip(lines[::2], (line.removeprefix(ANSWER) for line in lines[1::2]), strict=True))
    story = [(text, spark) for text, spark in story if not text.startswith(skip)]
    answers = [(text, ask(headrace, text.replace("$DIR", str(headrace.cwd))), spark) for text, spark in story]
    if wrong := [f"{text}\n  ours  {ours}\n  Spark {spark}" for text, ours, spark in answers if ours != spark]:
        pytest.fail("\n".join(wrong))


def test_commands_answer_as_spark_does(headrace):
    tell_story(headrace)


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_folders_are_tables(embedded):
    folder = embedded.cwd / "spark-warehouse/Shop.db/Orders"
    put(folder / "month=01/000000_0", id=[1])
    put(folder / "month=02/000000_0", id=[2])
    assert embedded.rows("SHOW TABLES IN shop") == [("shop", "orders", False)]
    assert "Did you mean `orders`" in embedded.error("SELECT * FROM shop.oders")
    assert "Did you mean `shop`" in embedded.error("SELECT * FROM shpo.orders")
    embedded.run("sql", "-e", "INSERT OVERWRITE shop.orders PARTITION (month = 1) SELECT id + 10 FROM shop.orders")
    assert sorted(embedded.rows("SELECT * FROM spark_catalog.shop.orders")) == [(2, 2), (11, 1), (12, 1)]
    assert sorted(ds.dataset(folder, partitioning="hive").to_table()["id"].to_pylist()) == [2, 11, 12]
    assert embedded.rows("TRUNCATE TABLE shop.orders; SELECT count(id), max(month) FROM shop.orders") == [(0, None)]


@pytest.mark.parametrize("name", ["`../outside`", "`..`.outside", "`.`", "`x.db/../../outside`", "`x.db`"])
def test_names_cannot_leave_the_warehouse(embedded, name):
    put(embedded.cwd / "outside/part-00000.parquet", id=[1])
    put(embedded.cwd / "spark-warehouse/x.db/part-00000.parquet", id=[1])
    for statement in ("SELECT * FROM {}", "DROP TABLE {}", "INSERT INTO {} VALUES (1)"):
        assert "TABLE_OR_VIEW_NOT_FOUND" in embedded.error(statement.format(name))


def test_drop_spares_a_folder_that_is_not_only_a_table(embedded):
    put(embedded.cwd / "spark-warehouse/t/data.parquet", id=[1])
    (embedded.cwd / "spark-warehouse/t/thesis.tex").write_text("mine")
    assert "thesis.tex" in embedded.error("DROP TABLE t")


def test_hive_tables_overwrite_only_the_partitions_written(headrace):
    script = """CREATE TABLE h (id INT, name STRING) PARTITIONED BY (k STRING)
            ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' STORED AS TEXTFILE;
        INSERT INTO h VALUES (1, 'a', 'x'), (2, NULL, 'y');
        INSERT OVERWRITE h VALUES (3, 'c', 'x');
        SELECT * FROM h ORDER BY id"""
    assert headrace.rows(script) == [(2, None, "y"), (3, "c", "x")]
    assert [file.read_text() for file in headrace.cwd.glob("spark-warehouse/h/k=y/part-*")] == ["2,\\N\n"]
    assert "field separator" in headrace.error("INSERT INTO h VALUES (4, 'a,b', 'x')")


def test_a_hive_separator_is_read_as_it_was_written(embedded):
    script = """CREATE TABLE {0} (id INT, name STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY '{1}' STORED AS TEXTFILE;
        INSERT INTO {0} VALUES (1, 'a');
        SELECT * FROM {0}"""
    # 9 is a tab. 254 is too large for Hive's bytes, so it stands for its first character.
    for number in ("9", "254"):
        assert embedded.rows(script.format(f"t{number}", number)) == [(1, "a")]
    for table, separator in (("negative", "-2"), ("thorn", "þ")):
        assert "ASCII" in embedded.error(script.format(table, separator))


def test_a_definition_of_a_later_version_is_refused(embedded):
    embedded.run("sql", "-e", "CREATE TABLE t (id INT)")
    file = embedded.cwd / "spark-warehouse/t/_headrace_table.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2}))
    assert "version 2" in embedded.error("SELECT * FROM t")


def record():
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder:
        builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
        builder = builder.config("spark.driver.bindAddress", "127.0.0.1").config("spark.driver.host", "127.0.0.1")
        spark = builder.config("spark.sql.warehouse.dir", f"{folder}/spark-warehouse").getOrCreate()
        story = []
        for line in STORY.read_text(encoding="utf-8").splitlines():
            if line.startswith(ANSWER):
                continue
            session = spark.newSession()
            try:
                for statement in line.replace("$DIR", folder).split("; "):
                    result = session.sql(statement)
                given = answer(result.columns, result.collect())
            except PySparkException as error:
                given = str(error.getCondition()).split(".")[0]
            story += [line, ANSWER + given]
        STORY.write_text("\n".join(story) + "\n", encoding="utf-8")


if __name__ == "__main__":
    record()
