"""The data of the `tables` suite, which is made from `events`."""

import os
import shutil
from pathlib import Path

import duckdb
from deltalake import Field, Schema, convert_to_deltalake
from deltalake.schema import PrimitiveType

from benchmarks.data import DAYS, made_once

CSV_DAYS = 20
UPDATED_DAYS = 3
EVENTS_PER_UPDATE = 120
MOST_PARTITIONS = 10_000
ROWS_PER_PARTITION = 100
COLUMNS = "event_id, user_id, event_type, country, amount, quantity, ts, date_id"


def folder(warehouse: Path, rows: int) -> Path:
    return made_once(warehouse.with_name(f"{warehouse.name}-tables"), lambda into: generate(into, warehouse, rows))


def link_copy(source: Path, copy: Path) -> None:
    """A copy that takes no space. No engine changes a table's file in place."""
    shutil.copytree(source, copy, copy_function=os.link)


def generate(into: Path, warehouse: Path, rows: int) -> None:
    for name in ("events_parquet", "events_delta"):
        link_copy(warehouse / "events", into / name)
    partitions = Schema([Field("date_id", PrimitiveType("integer"))])
    convert_to_deltalake(into / "events_delta", partition_by=partitions, partition_strategy="hive")

    days = sorted(str(file) for file in warehouse.glob("events/*/*.parquet"))
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        events = db.read_parquet(days[:CSV_DAYS], hive_partitioning=False)
        as_text = events.project("* REPLACE (strftime(ts::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%gZ') AS ts)")
        as_text.write_csv(str(into / "events.csv"), header=True)

        # One in five is a new event.
        db.read_parquet(days[-UPDATED_DAYS:], hive_partitioning=True).create_view("recent")
        (into / "updates").mkdir()
        db.sql(f"""
            SELECT * REPLACE (
                event_id + CASE WHEN event_id % 5 = 0 THEN {rows} ELSE 0 END AS event_id,
                amount + 1 AS amount,
                date_id::INT AS date_id)
            FROM recent WHERE event_id % {EVENTS_PER_UPDATE * UPDATED_DAYS // DAYS} = 0
        """).write_parquet(str(into / "updates" / "part-00000.parquet"), compression="snappy")

        count = max(8, min(MOST_PARTITIONS, rows // 1000))
        small = f"SELECT range AS id, range // {ROWS_PER_PARTITION} AS part FROM range({count * ROWS_PER_PARTITION})"
        db.sql(small).write_parquet(str(into / "many_partitions"), partition_by=["part"])


def summary(table: str) -> str:
    """Stands for a merged table, which is too large to fingerprint quickly."""
    return f"""
        SELECT date_id, event_id % 1009 AS slice, count(*) AS events,
            sum(hash(event_id, user_id, event_type, country, amount, quantity, epoch_us(ts)) >> 32) AS hashes
        FROM {table} GROUP BY ALL"""


def merged_summary(tables: Path) -> str:
    events = f"read_parquet({quoted(tables / 'events_parquet/*/*.parquet')}, hive_partitioning = true)"
    updates = f"read_parquet({quoted(tables / 'updates/*.parquet')})"
    kept = f"SELECT {COLUMNS} FROM {events} e ANTI JOIN {updates} u USING (event_id)"
    return summary(f"({kept} UNION ALL SELECT {COLUMNS} FROM {updates})")


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
