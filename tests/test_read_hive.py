"""Tables and views that real Spark made in a real Hive Metastore."""

import pytest
from harness import Headrace
from reading import check_against_spark, write_bytes, write_parquet

ROWS = """
SELECT * FROM VALUES
  (1, 'é,\\'x', 1.25, DATE'2024-02-29', TIMESTAMP'2024-01-01 10:00:00.5', true, 'north', 1),
  (2, '', NULL, NULL, NULL, NULL, 'é 東/京=', 2),
  (3, NULL, -0.5, DATE'1969-12-31', NULL, false, NULL, 10),
  (4, 'z', 0, NULL, NULL, NULL, '', NULL)
AS rows(Id, Name, amount, day, at, flag, Region, bucket)
"""
NESTED = "SELECT array(1, NULL) AS a, map('k', array('v', 'w')) AS m, named_struct('x', 'a|b', 'y', X'00FF') AS s"
TABLES = {
    "native": f"USING parquet PARTITIONED BY (Region, bucket) AS {ROWS}",
    "native_csv": f"USING csv OPTIONS (header 'true', sep ';') PARTITIONED BY (bucket) AS {ROWS}",
    "hive_orc": f"STORED AS orc PARTITIONED BY (Region, bucket) AS {ROWS}",
    "hive_parquet": f"STORED AS parquet AS {NESTED}",
    "hive_text": f"STORED AS textfile AS {ROWS}",
    "hive_nested": f"ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' ESCAPED BY '\\\\' COLLECTION ITEMS TERMINATED BY ',' AS {NESTED}",
}


@pytest.fixture(scope="module")
def hive(spark, metastore, tmp_path_factory):
    spark.sql("CREATE DATABASE reads")
    for name, definition in TABLES.items():
        spark.sql(f"CREATE TABLE reads.{name} {definition}")
    return Headrace(tmp_path_factory.mktemp("hive"), conf=metastore.conf)


@pytest.mark.parametrize("table", TABLES)
def test_tables(hive, spark, table):
    check_against_spark(hive, spark, f"SELECT * FROM reads.{table}")


@pytest.mark.parametrize(
    "condition",
    ["region = 'north'", "bucket >= 2 AND region > 'a'", "bucket IN (2, 10)", "region IS NULL", "length(region) = 6"],
)
def test_partition_filters(hive, spark, condition):
    check_against_spark(hive, spark, f"SELECT id, region FROM reads.native WHERE {condition}")


def test_views(hive, spark):
    spark.sql("USE reads")
    spark.sql("CREATE VIEW large (Key, doubled) AS SELECT id, amount * 2 AS twice FROM native WHERE id > 1")
    spark.sql("USE default")
    check_against_spark(hive, spark, "SELECT * FROM reads.large")


def test_partitions_elsewhere_and_a_schema_that_grew(hive, spark):
    root = hive.cwd / "external"
    write_parquet(root / "day=1/000000_0", {"n": [1]})
    write_parquet(root / "day=9/000000_0", {"n": [9]})
    write_parquet(hive.cwd / "else where/f", {"N": [2], "added": ["x"]})
    write_bytes(root / "day=1/.hive-staging/f", "junk")
    spark.sql(
        f"CREATE EXTERNAL TABLE reads.grown (n LONG) PARTITIONED BY (day INT) STORED AS parquet LOCATION '{root}'"
    )
    spark.sql(f"ALTER TABLE reads.grown ADD PARTITION (day=1) PARTITION (day=2) LOCATION '{hive.cwd}/else where'")
    spark.sql("ALTER TABLE reads.grown ADD COLUMNS (added STRING)")
    assert hive.rows("SELECT * FROM reads.grown ORDER BY n") == [(1, None, 1), (2, "x", 2)]


def test_refusals_name_the_cause(hive, spark):
    acid = "CLUSTERED BY (n) INTO 2 BUCKETS STORED AS orc TBLPROPERTIES ('transactional'='true')"
    spark.sql(f"CREATE TABLE reads.acid (n INT) {acid}")
    assert "Hive ACID" in hive.error("SELECT * FROM reads.acid")
    spark.sql("CREATE TABLE reads.sequence (n INT) STORED AS sequencefile")
    assert "SequenceFileInputFormat" in hive.error("SELECT * FROM reads.sequence")
    assert "TABLE_OR_VIEW_NOT_FOUND" in hive.error("SELECT * FROM reads.absent")
