"""What each kind of UDF is given for each type, and what becomes of its results."""

import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.config("spark.sql.session.timeZone", "Asia/Jakarta").getOrCreate()
spark.conf.set("spark.sql.shuffle.partitions", "2")

values = spark.sql("""
    SELECT * FROM VALUES
      (1, true, 1Y, 2, 9007199254740993L, 1.5F, 2.25D, 12.30BD, 'é', X'00ff', DATE'2024-02-29',
       TIMESTAMP'2024-03-01 01:02:03.456789', TIMESTAMP_NTZ'1969-12-31 23:59:59', array(1, NULL), map('k', 1.5D),
       named_struct('n', 1, 'at', TIMESTAMP'2024-01-01 00:00:00', 'tags', array('a'))),
      (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
    AS t(id, flag, tiny, whole, big, single, twice, money, text, bytes, day, at, local, list, pairs, nested)
""")
columns = values.dtypes[1:]


def each_column(name, call):
    values.select("id", *[call(column, kind).alias(column) for column, kind in columns]).write.parquet(f"{out}/{name}")


def plain_udfs(style, arrow):
    each_column(f"{style}_given", lambda column, _: F.udf(repr, useArrow=arrow)(column))
    each_column(f"{style}_returned", lambda column, kind: F.udf(lambda v: v, kind, useArrow=arrow)(column))


plain_udfs("pickled", arrow=False)
plain_udfs("objects", arrow=True)


def describe(column):
    if isinstance(column, pd.DataFrame):
        return pd.Series([f"{column.dtypes.astype(str).to_dict()} {row}" for row in column.to_dict("records")])
    return pd.Series([f"{column.dtype} {value!r}" for value in column])


# A column's dtype depends on whether its batch has a NULL.
values = values.coalesce(1).orderBy("id")
each_column("pandas_given", lambda column, _: F.pandas_udf(describe, "string")(column))
columns.remove(("big", "bigint"))
each_column("pandas_returned", lambda column, kind: F.pandas_udf(lambda s: s, kind)(column))
each_column("arrow_given", lambda column, _: F.arrow_udf(lambda a: pa.array(map(str, a.to_pylist())), "string")(column))
each_column("arrow_returned", lambda column, kind: F.arrow_udf(lambda a: a, kind)(column))


def results(name, cases, make):
    calls = [make(value, kind)("id").alias(f"c{place}") for place, (value, kind) in enumerate(cases)]
    spark.range(1).select(calls).write.parquet(f"{out}/{name}")


TEXTS = [(value, "string") for value in (7, 1.5, 1e10, 1.25e-5, True, Decimal("1.10"), [1, "a", None], {"a": 1})]
SHARED = [
    (Decimal("1.005"), "decimal(5,2)"),
    (Decimal("1.015"), "decimal(5,2)"),
    ((1, "a"), "a int, b string"),
    ({"b": "x"}, "a int, b string"),
    (Row(a=1, b=2), "a int, b string"),
    ([Row(a=1)], "array<struct<a int>>"),
    ({1: [date(2024, 1, 2)]}, "map<int, array<date>>"),
    (datetime(2024, 1, 2, 3, 4), "timestamp"),
    (datetime(2024, 1, 2, 3, 4), "date"),
    (float("nan"), "double"),
    (1, "double"),
    (2.0, "int"),
    (bytearray(b"a"), "binary"),
]
MISFITS = [
    (300, "tinyint"),
    (2**31, "int"),
    (2**64, "bigint"),
    (True, "int"),
    (1, "boolean"),
    ("1", "int"),
    (1.5, "decimal(5,2)"),
    ("ab", "binary"),
    ("ab", "array<string>"),
    ((1, 2), "array<int>"),
    ([1, "x"], "array<int>"),
    ([1, "a"], "a int, b string"),
]
results("pickled_results", TEXTS + SHARED + MISFITS, lambda value, kind: F.udf(lambda _: value, kind, useArrow=False))
results("objects_results", TEXTS + SHARED, lambda value, kind: F.udf(lambda _: value, kind, useArrow=True))
results(
    "pandas_results",
    [
        (2.0, "int"),
        (1, "double"),
        (float("nan"), "double"),
        (float("nan"), "bigint"),
        (Decimal("1.5"), "decimal(5,2)"),
        (pd.Timestamp("2024-01-02 03:04"), "timestamp"),
        (pd.Timestamp("2024-01-02 03:04", tz="UTC"), "timestamp"),
        (pd.NaT, "timestamp"),
        (date(2024, 1, 2), "date"),
        ({"a": 1}, "map<string, int>"),
        ([{"a": 1}], "array<struct<a int>>"),
    ],
    lambda value, kind: F.pandas_udf(lambda ids: pd.Series([value] * len(ids)), kind),
)
longer = F.udf(lambda gap: gap + timedelta(hours=1), "interval day to second")
spark.range(1).select(longer(F.expr("INTERVAL 1 DAY")).cast("string").alias("gap")).write.parquet(f"{out}/interval")
