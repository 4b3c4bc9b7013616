"""Errors for what needs Spark's JVM."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path

import pyspark

DATAFRAMES = (
    "Use DataFrame methods: `select` with a UDF for `map`, `explode` for `flatMap`, `groupBy` for `reduceByKey`."
)
ADVICE = {
    "parallelize": "Use `spark.createDataFrame(rows, schema)`.",
    "emptyRDD": "Use `spark.createDataFrame([], schema)`.",
    "range": "Use `spark.range`.",
    "textFile": "Use `spark.read.text(path)`.",
    "wholeTextFiles": "Use `spark.read.text(path, wholetext=True)`.",
    "accumulator": "Use `df.observe`, or return the count in a column and aggregate it.",
    "addFile": "Open the file by its path: relative paths start at the submitter's folder on every node.",
    "collect": "Use `df.collect()`.",
    "collectAsMap": "Use `dict(df.collect())`.",
    "count": "Use `df.count()`.",
    "flatMap": "Use `explode` or `df.mapInPandas`. To list a column, use `[row[0] for row in df.collect()]`.",
    "foreach": "Use `df.foreach`.",
    "foreachPartition": "Use `df.foreachPartition`.",
    "map": "Use `df.select` with a UDF. To list a column, use `[row[0] for row in df.collect()]`.",
    "mapPartitions": "Use `df.mapInPandas` or `df.mapInArrow`.",
    "toJSON": 'Use `df.select(to_json(struct("*")))`.',
    "zipWithIndex": "Use `row_number()` over a window, or `monotonically_increasing_id()`.",
}
JVM_ADVICE = (
    "Use Python's `logging` for logs, `pyarrow.fs` for files, and DataFrame methods or `spark.sql` for the rest."
)


class Refusal(NotImplementedError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(df, "_jdf")` is false."""


def refusal(owner: str, name: str) -> AttributeError:
    if name.startswith("_j") or name == "_gateway":
        return Refusal(f"{users_line()}`{owner}.{name}` needs a JVM, and Headrace has none. {JVM_ADVICE}")
    if name.startswith("_"):
        return AttributeError(f"`{owner}` has no attribute `{name}`.")
    advice = ADVICE.get(name, DATAFRAMES)
    return Refusal(f"{users_line()}`{owner}.{name}` is part of the RDD API, which Headrace does not have. {advice}")


def users_line() -> str:
    libraries = (str(Path(__file__).parent), str(Path(pyspark.__file__).parent))
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not frame.f_code.co_filename.startswith(libraries):
            return f"{frame.f_code.co_filename}, line {line}: "
    return ""
