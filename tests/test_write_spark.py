"""Spark and delta-rs read what Headrace writes, for every type and for odd partition values."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

FLAT = {
    "flag": ("true", "false"),
    "tiny": ("-128Y", "127Y"),
    "small": ("-32768S", "7S"),
    "regular": ("-2147483648", "0"),
    "big": ("-9223372036854775808L", "9223372036854775807L"),
    "single": ("1.5F", "float('NaN')"),
    "twice": ("-1e308D", "double('Infinity')"),
    "d9": ("-1234567.89", "0.01"),
    "d18": ("123456789012345.678", "-1.000"),
    "d38": ("-99999999999999999999999999999999.999999", "0.000001"),
    "text": ("'a \"long\", text; é 東京 😀'", "'b'"),
    "day": ("DATE'1900-01-01'", "DATE'9999-12-31'"),
    "at": ("TIMESTAMP'1960-06-01 01:02:03.456'", "TIMESTAMP'2024-07-01 23:59:59.999'"),
    "wall": ("TIMESTAMP_NTZ'1969-12-31 23:59:58.5'", "TIMESTAMP_NTZ'2024-03-31 02:30:00'"),
}
NESTED = {
    "bytes": ("X'00C3BF'", "X''"),
    "list": ("array(1, NULL)", "array()"),
    "lookup": ("map('a', array('x'), 'b', NULL)", "map()"),
    "record": (
        "named_struct('a', 1.5, 'b', array(named_struct('c', DATE'2024-01-01')))",
        "named_struct('a', NULL, 'b', NULL)",
    ),
}
FINE = {"micros": ("TIMESTAMP'1960-01-01 00:00:00.000001'", "TIMESTAMP'2024-01-01 00:00:00.123456'")}
INTERVALS = {
    "months": ("INTERVAL '-1-2' YEAR TO MONTH", "INTERVAL '0-1' YEAR TO MONTH"),
    "span": ("INTERVAL '1 02:03:04.5' DAY TO SECOND", "INTERVAL '-0 00:00:01' DAY TO SECOND"),
    "spans": ("array(INTERVAL '1' YEAR)", "array()"),
}
COLUMNS = {
    "parquet": FLAT | NESTED | FINE | INTERVALS,
    "orc": FLAT | NESTED | FINE | INTERVALS,
    "json": FLAT | NESTED,
    "csv": FLAT,
    "delta": FLAT | NESTED | FINE,
}
PARTITIONED = r"""SELECT id, k, nullif(k, '') AS same, DATE'2024-01-31' AS day, TIMESTAMP'2024-01-31 01:02:03.5' AS at,
        1.50 AS amount, id = 1 AS flag
    FROM VALUES (1, NULL), (2, ''), (3, 'é 東京'), (4, 'a/b=c'), (5, '50%25'), (6, 'a+b #?*:'), (7, '..'), (8, 'x\ny') v(id, k)"""
PARTITION_BY = "PARTITIONED BY (k, day, at, amount, flag)"


def query(columns):
    """Enough rows for runs, dictionaries and NULLs between values."""
    cases = (
        f"CASE WHEN id % 7 < 4 THEN {a} WHEN id % 7 = 4 THEN {b} END AS {name}" for name, (a, b) in columns.items()
    )
    return f"SELECT id, {', '.join(cases)} FROM range(5000)"


def as_text(frame):
    return sorted(map(tuple, frame.selectExpr(*(f"string({name})" for name in frame.columns)).collect()), key=repr)


@pytest.mark.parametrize(
    ("form", "options"),
    [("parquet", ""), ("json", ""), ("csv", "")]
    + [("parquet", f"OPTIONS (compression '{codec}')") for codec in ("gzip", "lz4")]
    + [("orc", f"OPTIONS (compression '{codec}')") for codec in ("none", "snappy", "zlib", "zstd")],
)
def test_spark_reads_every_type(embedded, spark, form, options):
    text = query(COLUMNS[form])
    embedded.run("sql", "-e", f"CREATE TABLE t USING {form} {options} AS {text}")
    expected = spark.sql(text)
    reader = spark.read.format(form) if form in ("parquet", "orc") else spark.read.format(form).schema(expected.schema)
    found = reader.load(str(embedded.cwd / "spark-warehouse/t"))
    assert found.dtypes == expected.dtypes
    assert as_text(found) == as_text(expected)
    assert found.where("single > 2 AND text = 'b'").count() == 714
    as_strings = ", ".join(f"string({name})" for name in expected.columns)
    assert sorted(embedded.rows(f"SELECT {as_strings} FROM t"), key=repr) == as_text(expected)


@pytest.mark.parametrize("form", ["parquet", "orc"])
def test_spark_reads_odd_partition_values(embedded, spark, form):
    embedded.run("sql", "-e", f"CREATE TABLE t USING {form} {PARTITION_BY} AS {PARTITIONED}")
    spark.sql(f"CREATE TABLE odd_{form} USING {form} {PARTITION_BY} AS {PARTITIONED}")
    ours = embedded.cwd / "spark-warehouse/t"
    theirs = spark.table(f"odd_{form}")
    assert as_text(spark.read.format(form).schema(theirs.schema).load(str(ours))) == as_text(theirs)
    folders = sorted(str(file.parent.relative_to(ours)) for file in ours.rglob("part-*"))
    assert sorted(set(folders)) == sorted(row[0] for row in spark.sql(f"SHOW PARTITIONS odd_{form}").collect())


@pytest.mark.parametrize("machine", ["UTC", "America/New_York"])
def test_orc_times_survive_any_zones(embedded, machine):
    times = "SELECT TIMESTAMP'2024-01-01 10:00:00' AS winter, TIMESTAMP'1965-07-01 10:00:00.25' AS summer"
    options = {"conf": {"spark.sql.session.timeZone": "Asia/Jakarta"}, "env": {"TZ": machine}}
    stored = embedded.rows(f"CREATE TABLE t USING orc AS {times}; SELECT * FROM t", **options)
    assert stored == embedded.rows(times, **options)


def from_delta(folder, where="true"):
    reader = QueryBuilder().register("t", DeltaTable(folder)).execute(f"SELECT * FROM t WHERE {where} ORDER BY id")
    return pa.table(reader.read_all()).to_pylist()


def test_delta_rs_reads_every_type(embedded):
    text = query(COLUMNS["delta"])
    embedded.run("sql", "-e", f"CREATE TABLE t USING delta AS {text}")
    folder = embedded.cwd / "spark-warehouse/t"
    assert repr(from_delta(folder)) == repr(embedded.sql(f"{text} ORDER BY id").to_pylist())
    assert len(from_delta(folder, "micros > '2024-01-01T00:00:00.123Z' AND d38 > 0 AND twice > 0")) == 714


def test_delta_rs_reads_odd_partition_values(embedded):
    conf = {"spark.sql.session.timeZone": "Asia/Jakarta"}
    embedded.run("sql", "-e", f"CREATE TABLE t USING delta {PARTITION_BY} AS {PARTITIONED}", conf=conf)
    expected = [row | {"k": row["same"]} for row in embedded.sql(f"{PARTITIONED} ORDER BY id", conf=conf).to_pylist()]
    assert from_delta(embedded.cwd / "spark-warehouse/t") == expected
    assert embedded.sql("SELECT * FROM t ORDER BY id").to_pylist() == expected
