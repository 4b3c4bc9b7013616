"""Commands with a Hive Metastore as the catalog, and Spark as its other client."""

import uuid

import pytest
from harness import Headrace
from test_tables import tell_story


@pytest.fixture
def hive(tmp_path, metastore):
    return Headrace(tmp_path, conf=metastore.conf)


@pytest.fixture
def db(hive):
    name = f"d{uuid.uuid4().hex}"
    hive.run("sql", "-e", f"CREATE DATABASE {name}")
    yield name
    hive.run("sql", "-e", f"DROP DATABASE {name} CASCADE")


def in_spark(spark, table):
    spark.catalog.refreshTable(table)
    # Spark's reader of Hive text gives a NULL partition value as its name.
    return sorted(map(tuple, spark.table(table).replace("__HIVE_DEFAULT_PARTITION__", None).collect()))


def test_commands_answer_as_spark_does(hive, metastore):
    (hive.cwd / "spark-warehouse").symlink_to(metastore.warehouse)
    # Other tests have databases and tables here too.
    tell_story(hive, skip=("SHOW DATABASES", "SHOW TABLES LIKE"))


@pytest.mark.parametrize(
    "form", ["USING parquet", "USING orc", "STORED AS PARQUET", "STORED AS ORC", "STORED AS TEXTFILE"]
)
def test_spark_and_headrace_share_a_table(hive, spark, db, form):
    script = f"""USE {db}; CREATE TABLE t (Id INT, amount DECIMAL(5,2)) {form} PARTITIONED BY (k STRING);
        INSERT INTO t VALUES (1, 1.5, NULL), (2, NULL, 'a/b:c'), (3, 3, 'x'); CREATE VIEW v AS SELECT Id, k FROM t"""
    hive.run("sql", "-e", script)
    assert in_spark(spark, f"{db}.v") == [(1, None), (2, "a/b:c"), (3, "x")]
    spark.sql(f"INSERT INTO {db}.t VALUES (4, 4, 'x'), (5, 5, 'y')")
    hive.run("sql", "-e", f"INSERT OVERWRITE {db}.t PARTITION (k = 'x') SELECT sum(id), 0 FROM {db}.t WHERE k = 'x'")
    expected = [(1, 1.5, None), (2, None, "a/b:c"), (5, 5, "y"), (7, 0, "x")]
    assert in_spark(spark, f"{db}.t") == sorted(hive.rows(f"SELECT * FROM {db}.t")) == expected


def test_a_flow_replaces_a_table_of_sparks(hive, spark, metastore, db):
    spark.sql(f"CREATE TABLE {db}.t USING parquet AS SELECT id FROM range(3)")

    def overwrite(sql, **more):
        output = {"kind": "hive_table", "value": f"{db}.t", "mode": "overwrite"} | more
        hive.submit(
            {"name": "w", "input": {"value": f"{db}.t"}, "tasks": [{"stages": [{"sql": sql}]}], "output": output}
        )
        return in_spark(spark, f"{db}.t")

    assert overwrite("SELECT * FROM __THIS__ WHERE id > 0") == [(1,), (2,)]
    assert overwrite("SELECT string(id) AS k, id FROM __THIS__") == [("1", 1), ("2", 2)]
    assert overwrite("SELECT * FROM __THIS__", partition_by=["k"]) == [(1, "1"), (2, "2")]
    assert overwrite("SELECT id, 0 AS more, k FROM __THIS__ WHERE id = 2", partition_by=["k"]) == [(2, 0, "2")]
    assert len(list((metastore.warehouse / f"{db}.db").iterdir())) == 1


def test_a_bucketed_table_is_not_written(hive, spark, db):
    spark.sql(f"CREATE TABLE {db}.t (id INT) USING parquet CLUSTERED BY (id) INTO 2 BUCKETS")
    assert "bucketed" in hive.error(f"INSERT INTO {db}.t VALUES (1)")


def test_delta_tables_are_registered(hive, metastore, db):
    hive.run("sql", "-e", f"USE {db}; CREATE TABLE t USING delta AS SELECT 1 AS id; UPDATE t SET id = 2")
    assert hive.rows(f"ALTER TABLE {db}.t RENAME TO {db}.u; SELECT * FROM {db}.u") == [(2,)]
    hive.run("sql", "-e", f"DROP TABLE {db}.u")
    assert not list((metastore.warehouse / f"{db}.db").iterdir())
