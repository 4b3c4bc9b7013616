"""Gives the Connect client's classes the names and habits of the classic ones."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

import pyspark
from pyspark.sql.connect import plan
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.readwriter import DataFrameReader

from .context import SparkContext, SQLContext
from .refusals import refusal

# By module, the classes of which programs make instances, or check for them.
CLASSES = {
    "catalog": ["Catalog"],
    "column": ["Column"],
    "dataframe": ["DataFrame", "DataFrameNaFunctions", "DataFrameStatFunctions"],
    "group": ["GroupedData"],
    "readwriter": ["DataFrameReader", "DataFrameWriter", "DataFrameWriterV2"],
    "session": ["SparkSession"],
    "window": ["WindowSpec"],
}


def install() -> None:
    # Some copy their documentation from the classic classes as they are imported.
    for module in ("functions", "udf", "udtf", *CLASSES):
        importlib.import_module(f"pyspark.sql.connect.{module}")
    for module, names in CLASSES.items():
        classic, connect = sys.modules[f"pyspark.sql.{module}"], sys.modules[f"pyspark.sql.connect.{module}"]
        for name in names:
            # From PySpark 4, several are parents of Connect's already.
            if not issubclass(getattr(connect, name), getattr(classic, name)):
                publish(name, getattr(connect, name), "pyspark.sql", classic.__name__)
    publish("SparkContext", SparkContext, "pyspark", "pyspark.context")
    for name in ("SQLContext", "HiveContext"):
        publish(name, SQLContext, "pyspark", "pyspark.sql", "pyspark.sql.context")
    read_eagerly()
    fill_by_name()
    if pyspark.__version__.startswith("3."):
        keep_stars_to_their_frames()
    refuse_rdds()


def publish(name: str, value: type, *modules: str) -> None:
    for module in modules:
        if module == "pyspark.context":
            # PySpark's own code must still find the real class, and that it has no JVM.
            copy = sys.modules[module] = types.ModuleType(module)
            vars(copy).update(vars(getattr(pyspark, "context", copy)))
            vars(pyspark)["context"] = copy
        setattr(sys.modules[module], name, value)


def read_eagerly() -> None:
    """A read fails at once if its source is missing, and keeps the files or the view that it found."""
    make: Any = DataFrameReader._df

    def analysed(self: Any, source: Any) -> Any:
        frame = make(self, source)
        _ = frame.schema
        return frame

    DataFrameReader._df = analysed  # type: ignore[method-assign, assignment]


def fill_by_name() -> None:
    """`fillna({"a": 0})` casts the value, and `fillna(0, ["a"])` does not. Only two entries tell them apart."""
    fill: Any = DataFrame.fillna

    def fillna(self: Any, value: Any, subset: Any = None) -> Any:
        frame = fill(self, value, subset)
        if isinstance(value, dict) and len(value) == 1 and isinstance(frame._plan, plan.NAFill):
            frame._plan.cols, frame._plan.values = [*value] * 2, [*value.values()] * 2
        return frame

    DataFrame.fillna = fillna  # type: ignore[method-assign]


def keep_stars_to_their_frames() -> None:
    """PySpark 3.5 sends `df["*"]` as `*`, which after a join is the other side's columns too."""
    from google.protobuf.wrappers_pb2 import Int64Value
    from pyspark.sql.connect.column import Column
    from pyspark.sql.connect.expressions import UnresolvedStar

    class FrameStar(UnresolvedStar):
        frame = 0

        def to_plan(self, session: Any) -> Any:
            star = super().to_plan(session)
            # Its messages lack `plan_id`, which is field 2, but pass on fields that they do not know.
            star.unresolved_star.MergeFromString(
                b"\x10" + (Int64Value(value=self.frame).SerializeToString()[1:] or b"\0")
            )
            return star

    item: Any = DataFrame.__getitem__

    def get(self: Any, key: Any) -> Any:
        if not (isinstance(key, str) and key == "*"):
            return item(self, key)
        star = FrameStar(None)
        star.frame = self._plan._plan_id
        return Column(star)

    DataFrame.__getitem__ = get  # type: ignore[method-assign]


class Rdd:
    """`df.rdd`, for the two questions that DataFrame programs ask of it."""

    def __init__(self, frame: Any) -> None:
        self.isEmpty = frame.isEmpty
        self.getNumPartitions = lambda: frame.sparkSession.sparkContext.defaultParallelism

    def __getattr__(self, name: str) -> Any:
        raise refusal("rdd", name)


def refuse_rdds() -> None:
    Frame: Any = DataFrame
    column = Frame.__getattr__

    def attribute(self: Any, name: str) -> Any:
        if name in ("_jdf", "_jseq", "_jmap", "_jcols"):
            raise refusal("df", name)
        return column(self, name)

    def to_json(self: Any, use_unicode: bool = True) -> Any:
        raise refusal("df", "toJSON")

    Frame.__getattr__, Frame.toJSON, Frame.rdd = attribute, to_json, property(Rdd)
