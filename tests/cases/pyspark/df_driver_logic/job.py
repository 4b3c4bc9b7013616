"""A job that decides in Python: what it prints, what it collects, and which exceptions it catches."""

import contextlib
import io
import sys
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("driver_logic").config("spark.sql.session.timeZone", "Asia/Tokyo").getOrCreate()
things = spark.createDataFrame(
    [
        (
            1,
            "a long line of text\nand then another",
            1e7,
            Decimal("1.50"),
            date(2024, 1, 2),
            datetime(2024, 1, 2, 3, 4, 5),
            [1, None],
            {"k": None},
            (None, b"hi"),
        ),
        (2, "日本語", float("nan"), None, None, None, [], None, None),
        (3, None, -0.0, Decimal("0"), None, None, None, {}, ("x", None)),
    ],
    "id INT, text STRING, x DOUBLE, price DECIMAL(5,2), day DATE, at TIMESTAMP, list ARRAY<INT>, map MAP<STRING, INT>, pair STRUCT<a: STRING, b: BINARY>",
)


def printed(action):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        action()
    return text.getvalue().rstrip()


def caught(action):
    try:
        return action()
    except PySparkException as error:
        return type(error).__name__, error.getCondition()


one = spark.range(1)
facts = {
    "show": printed(things.show),
    "whole": printed(lambda: things.show(2, truncate=False)),
    "narrow": printed(lambda: things.show(1, 3)),
    "vertical": printed(lambda: things.show(2, vertical=True)),
    "empty": printed(lambda: (things.limit(0).show(), things.limit(0).show(vertical=True), one.select().show())),
    "schema": printed(things.printSchema),
    "types": things.dtypes,
    "rows": things.drop("pair").collect(),
    "iterated": [row.id for row in things.toLocalIterator()],
    "pandas": things.select("id", "x", "price", "day", "at").toPandas().to_csv(),
    "round trip": spark.createDataFrame(pd.DataFrame({"n": [1, 2], "at": pd.to_datetime(["2024-05-01 12:00", None])}))
    .selectExpr("n", "string(at)")
    .collect(),
    "zero": caught(one.selectExpr("1 / id").collect),
    "overflow": caught(one.select(F.lit(2**62) * (F.col("id") + 2)).collect),
    "number": caught(things.select(F.col("text").cast("int")).collect),
    "date": caught(things.select(F.col("text").cast("date")).collect),
    "pattern": caught(things.select(F.to_timestamp("text", "yyyy")).collect),
    "index": caught(things.select(F.col("list")[5]).collect),
    "raised": caught(one.select(F.raise_error("stop")).collect),
    "column": caught(lambda: one.select("di").collect()),
    "function": caught(lambda: one.selectExpr("no_such(id)").collect()),
    "table": caught(lambda: spark.table("no_such").collect()),
    "path": caught(lambda: spark.read.parquet(f"{out}/_no_such").collect()),
    "syntax": caught(lambda: spark.sql("SELEC 1")),
    "setting": caught(lambda: spark.conf.get("my.missing")),
    "types differ": caught(lambda: things.select(F.col("list") + 1).collect()),
}
spark.createDataFrame([(name, str(value)) for name, value in facts.items()], ["name", "value"]).write.parquet(
    f"{out}/facts"
)
