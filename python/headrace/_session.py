"""The Spark session in which Flows run, and the tables that Python lends to it."""

import atexit
import importlib
import json
import os
import subprocess
import sys
import threading
import uuid
from functools import reduce
from typing import Any

import pyarrow as pa

from . import _binary

# The part of the binary that adapts PySpark. `headrace submit` has loaded it already.
ADAPTER = "headrace_submit"
# Well below the largest message that a server takes.
CHUNK_BYTES = 32 << 20

_starting = threading.Lock()


def attach() -> None:
    """Makes PySpark's sessions Headrace's: in a process of its own, or on the cluster in `HEADRACE_MASTER`."""
    with _starting:
        if ADAPTER in sys.modules:
            return
        if getattr(getattr(sys.modules.get("pyspark"), "SparkContext", None), "_active_spark_context", None):
            raise _binary.HeadraceError(
                "This program has started Spark's JVM. Import SparkSession from `headrace.spark`, "
                "or run the program with `headrace submit`."
            )
        # In a group of its own, it outlasts a Ctrl-C. It ends when its input closes.
        server = subprocess.Popen(
            [_binary.path(), "session"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert server.stdout is not None
        if not (line := server.stdout.readline()):
            raise _binary.HeadraceError(f"Headrace could not start a session, and exited with {server.wait()}.")
        atexit.register(server.communicate)
        launch = json.loads(line)
        sys.path.append(launch["folder"])
        adapter = importlib.import_module(ADAPTER)
        adapter.install(adapter.Launch(**launch))


def session(given: Any = None) -> Any:
    attach()
    spark = given or importlib.import_module("pyspark.sql").SparkSession.builder.getOrCreate()
    spark.conf.set("headrace.workingDir", os.getcwd())
    return spark


def is_table(value: object) -> bool:
    """Whether it is an Arrow table, or a DataFrame of pandas or PySpark."""
    return isinstance(value, pa.Table) or any(kind.__name__ == "DataFrame" for kind in type(value).__mro__)


def to_arrow(frame: Any) -> pa.Table:
    client = frame.sparkSession.client
    return frame.toArrow() if hasattr(type(frame), "toArrow") else client.to_table(frame._plan.to_proto(client))[0]


class Views:
    """The temporary views of one run."""

    def __init__(self, spark: Any) -> None:
        self.spark = spark
        self._names: list[str] = []

    def of(self, table: Any) -> str:
        if not hasattr(type(table), "createTempView"):
            table = table if isinstance(table, pa.Table) else pa.Table.from_pandas(table, preserve_index=False)
            rows = max(1, table.num_rows * CHUNK_BYTES // max(table.nbytes, 1))
            parts = [self.of(self._frame(table.slice(start, rows))) for start in range(0, table.num_rows or 1, rows)]
            table = reduce(lambda first, second: first.union(second), map(self.spark.table, parts))
        table.createTempView(name := f"flow_{uuid.uuid4().hex}")
        self._names.append(name)
        return name

    def drop(self) -> None:
        for name in reversed(self._names):
            self.spark.catalog.dropTempView(name)

    def _frame(self, table: pa.Table) -> Any:
        """`createDataFrame` would give a zone to timestamps that have none, and before PySpark 4 takes no Arrow."""
        rows = importlib.import_module("pyspark.sql.connect.plan").LocalRelation(table, schema=None)
        frame = importlib.import_module("pyspark.sql.connect.dataframe").DataFrame
        return getattr(frame, "withPlan", frame)(rows, self.spark)


def run_flow(spark: Any, text: str, arguments: dict[str, Any], *, returns_rows: bool) -> Any:
    """Writes the Flow's output, or returns a DataFrame. That keeps the views which it reads, even if they are dropped."""
    extensions, result = importlib.import_module(f"{ADAPTER}.extensions"), uuid.uuid4().hex
    extensions.execute(spark, extensions.call("flow", text, json.dumps(arguments), result))
    return spark._create_remote_dataframe(result) if returns_rows else None
