"""Hosts one peer in a process of its own, in the peer's own environment.

Usage: worker.py ENGINE WAREHOUSE CORES MEMORY_GB WORK_FOLDER. It prints `ready VERSION` once it has started and read
the tables' schemas. Each line of input is a `Job` as JSON, and is answered with `done`, or with `done stopped`
if it passed its cap.
"""

import importlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class Job:
    sql: str
    # A new folder for a query's result, or the Delta table that a MERGE changes.
    output: str
    # A Flow's `input`, to open as the view `source`.
    source: dict[str, Any] | None = None
    tables: str = ""
    # A Flow's `output`, if the result is not to be plain Parquet.
    sink: dict[str, Any] | None = None
    cap: float | None = None

    @property
    def is_merge(self) -> bool:
        return self.sql.startswith("MERGE")


Writer = Callable[[Job], None]


def table_names(warehouse: Path) -> list[str]:
    return sorted(folder.name for folder in warehouse.iterdir() if not folder.name.startswith("_"))


def open_duckdb(warehouse: Path, cores: int, memory_gb: int, work: Path) -> "DuckDBPyConnection":
    import duckdb

    db = duckdb.connect(config={"threads": cores, "memory_limit": f"{memory_gb}GiB", "temp_directory": f"{work}/spill"})
    db.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false; SET TimeZone = 'UTC'")
    db.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
    for table in table_names(warehouse):
        db.read_parquet(f"{warehouse}/{table}/**/*.parquet", hive_partitioning=True).create_view(table)
    return db


def duckdb_query(db: "DuckDBPyConnection", sql: str, source: dict[str, Any] | None) -> "DuckDBPyRelation":
    if source and source["kind"] == "csv":
        columns = dict(column.split() for column in source["schema"].split(","))
        db.read_csv(source["value"], header=True, columns=columns, auto_detect=False).create_view("source")
    elif source:
        db.read_parquet(f"{source['value']}/*/*.parquet", hive_partitioning=True).create_view("source")
    # TPC-DS names a subquery `at`, which DuckDB reserves.
    return db.sql(sql.replace("`", '"').replace(") at,", ') "at",'))


def duckdb_writer(db: "DuckDBPyConnection") -> Writer:
    def write(job: Job) -> None:
        result = duckdb_query(db, job.sql, job.source)
        # DuckDB would write these sums as doubles.
        if huge := [name for name, kind in zip(result.columns, result.types, strict=True) if str(kind) == "HUGEINT"]:
            casts = ", ".join(f'"{name}"::BIGINT AS "{name}"' for name in huge)
            result = result.project(f"* REPLACE ({casts})")
        result.write_parquet(job.output, compression="snappy", per_thread_output=True)

    return write


def delta_rs_writer() -> Writer:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from deltalake import DeltaTable, QueryBuilder

    def write(job: Job) -> None:
        if job.source:
            result = QueryBuilder().register("source", DeltaTable(job.source["value"])).execute(job.sql).read_all()
            Path(job.output).mkdir()
            pq.write_table(pa.table(result), f"{job.output}/part-0.parquet", compression="snappy")
            return
        condition = job.sql.split("\nON ")[1].splitlines()[0]
        updates = pq.read_table(f"{job.tables}/updates")
        # Without streaming, it uses the source's statistics to skip files.
        merge = DeltaTable(job.output).merge(updates, condition, "s", "t", streamed_exec=False)
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    return write


def open_spark(cores: int, memory_gb: int, work: Path) -> "SparkSession":
    from pyspark.sql import SparkSession

    settings: dict[str, bool | float | int | str | None] = {
        "spark.driver.memory": f"{memory_gb}g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(work),
        "spark.sql.shuffle.partitions": 8 * cores,
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    return SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()


def open_sail(mode: str) -> "SparkSession":
    from pyspark.sql import SparkSession

    os.environ["SAIL_MODE"] = mode
    server = importlib.import_module("pysail.spark").SparkConnectServer("127.0.0.1", 0)
    server.start()
    session = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
    # The server stops when nothing refers to it.
    vars(session)["sail_server"] = server
    return session


def session_writer(session: "SparkSession", warehouse: Path, work: Path) -> Writer:
    def write(job: Job) -> None:
        if job.is_merge:
            session.sql(job.sql.replace("${target}", job.output)).collect()
            return
        if source := job.source:
            table = session.read.load(
                source["value"], source["kind"], source.get("schema"), **source.get("options", {})
            )
            table.createOrReplaceTempView("source")
        sink = job.sink or {"kind": "parquet"}
        options = {"compression": "snappy"} if sink["kind"] == "parquet" else sink.get("options", {})
        session.sql(job.sql).write.save(job.output, sink["kind"], partitionBy=sink.get("partition_by"), **options)

    session.conf.set("spark.sql.ansi.enabled", "false")
    session.conf.set("spark.sql.session.timeZone", "UTC")
    tables = table_names(warehouse)
    for table in tables:
        session.read.parquet(f"{warehouse}/{table}").createOrReplaceTempView(table)
    # A first job loads classes and starts workers, which counts as start-up.
    table = next(name for name in ("users", "customer", "narrow") if name in tables)
    key = "segment" if table == "users" else session.table(table).columns[0]
    write(Job(f"SELECT {key} AS k, count(*) AS n FROM {table} GROUP BY 1", str(work / "warm-up")))
    return write


def finishes_in_time(write: Writer, job: Job, cap: float) -> bool:
    """Cancels Spark's jobs at the cap, which keeps its session warm."""
    from pyspark import SparkContext

    context, ended, is_late = SparkContext.getOrCreate(), threading.Event(), threading.Event()

    def cancel() -> None:
        while not ended.wait(0.1 if is_late.is_set() else cap):
            is_late.set()
            context.cancelAllJobs()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        write(job)
        return True
    except Exception:
        if not is_late.is_set():
            raise
        # Cancelled tasks take a moment to end.
        time.sleep(0.5)
        return False
    finally:
        ended.set()
        canceller.join()


def main() -> None:
    engine, warehouse, work = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[5])
    cores, memory_gb = int(sys.argv[3]), int(sys.argv[4])
    if engine == "duckdb":
        package, write = "duckdb", duckdb_writer(open_duckdb(warehouse, cores, memory_gb, work))
    elif engine == "delta-rs":
        package, write = "deltalake", delta_rs_writer()
    elif engine == "spark":
        package, write = "pyspark", session_writer(open_spark(cores, memory_gb, work), warehouse, work)
    else:
        session = open_sail("local-cluster" if engine == "sail-cluster" else "local")
        package, write = "pysail", session_writer(session, warehouse, work)
    print("ready", metadata.version(package), flush=True)
    for line in sys.stdin:
        job = Job(**json.loads(line))
        if job.cap:
            print("done" if finishes_in_time(write, job, job.cap) else "done stopped", flush=True)
        else:
            write(job)
            print("done", flush=True)


if __name__ == "__main__":
    main()
