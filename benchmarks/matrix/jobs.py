"""The jobs of the matrix. Each becomes a Flow file for Headrace, and a query for the peers."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import s3
from benchmarks.matrix.data import NARROW_SCHEMA, TABLES, WIDE
from benchmarks.workloads import Workload

# Inference leaves a JSON timestamp as text, which sorts the same.
TOTALS = """
    SELECT kind, count(*) AS events, max(id) AS last_id, CAST(max(ts) AS TIMESTAMP) AS last_seen, sum(amount) AS total
    FROM __THIS__ GROUP BY kind"""
COPY = "SELECT * FROM __THIS__"
WIDE_TOTALS = ", ".join(f"{aggregate}(c{number}) AS c{number}" for number, (_, aggregate) in enumerate(WIDE))
NESTED_TOTALS = """
    SELECT city, segment, count(*) AS items, sum(item.quantity * item.price) AS total
    FROM (SELECT buyer.address.city AS city, tags['segment'] AS segment, explode(items) AS item FROM __THIS__)
    GROUP BY city, segment"""
SKEWED_JOIN = """
    SELECT kind, count(*) AS events, sum(amount / total) AS shares
    FROM __THIS__ JOIN (SELECT key, sum(amount) + 1 AS total FROM __THIS__ GROUP BY key) USING (key) GROUP BY kind"""
SKEWED_WINDOW = """
    SELECT kind, count(previous) AS followers, sum(abs(amount - previous)) AS movement
    FROM (SELECT kind, amount, lag(amount) OVER (PARTITION BY key ORDER BY id) AS previous FROM __THIS__)
    GROUP BY kind"""
HEADER = {"header": "true"}


@dataclass(frozen=True)
class Variant:
    sql: str = TOTALS
    table: str = "narrow"
    # Another form of the narrow table to read, by its folder's name.
    form: str | None = None
    # What the Flow's `input` and `output` say, where that is not Parquet.
    source: dict[str, Any] = field(default_factory=dict)
    sink: dict[str, Any] = field(default_factory=dict)


VARIANTS = {
    "base": Variant(),
    "read-orc": Variant(form="orc", source={"kind": "orc"}),
    "read-delta": Variant(form="delta", source={"kind": "delta"}),
    "read-csv": Variant(form="csv", source={"kind": "csv", "options": HEADER, "schema": NARROW_SCHEMA}),
    "read-json": Variant(form="json", source={"kind": "json", "schema": NARROW_SCHEMA}),
    "infer-csv": Variant(form="csv", source={"kind": "csv", "options": HEADER | {"inferSchema": "true"}}),
    "infer-json": Variant(form="json", source={"kind": "json"}),
    "read-s3": Variant(),
    "read-files": Variant(form="files"),
    "write-parquet": Variant(COPY),
    "write-partitioned": Variant(COPY, sink={"partition_by": ["kind"]}),
    "write-orc": Variant(COPY, sink={"kind": "orc"}),
    "write-delta": Variant(COPY, sink={"kind": "delta"}),
    "write-csv": Variant(COPY, sink={"kind": "csv", "options": HEADER}),
    "write-json": Variant(COPY, sink={"kind": "json"}),
    "write-s3": Variant(COPY, sink={"value": f"s3://{s3.BUCKET}/output/"}),
    "read-wide": Variant(f"SELECT kind, {WIDE_TOTALS} FROM __THIS__ GROUP BY kind", "wide"),
    "write-wide": Variant(COPY, "wide"),
    "read-strings": Variant(
        "SELECT kind, sum(length(body)) AS characters, max(body) AS last FROM __THIS__ GROUP BY kind", "strings"
    ),
    "write-strings": Variant(COPY, "strings"),
    "read-nested": Variant(NESTED_TOTALS, "nested"),
    "write-nested": Variant(COPY, "nested"),
    "skewed-join": Variant(SKEWED_JOIN, "skewed"),
    "skewed-window": Variant(SKEWED_WINDOW, "skewed_fifth"),
}


def workload(kind: str, size: int, warehouse: Path) -> Workload:
    variant = VARIANTS[kind]
    folder = warehouse / "_narrow" / variant.form if variant.form else warehouse / variant.table
    place = s3.url_of(folder) if kind == "read-s3" else str(folder)
    source, sink = {"kind": "parquet", "value": place} | variant.source, {"kind": "parquet"} | variant.sink
    tasks = [{"stages": [{"sql": variant.sql}]}]
    file = warehouse / "_flows" / f"{kind}.json"
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"name": kind, "input": source, "tasks": tasks, "output": sink | {"value": "{target}"}}))
    sql, rows = variant.sql.replace("__THIS__", "source"), TABLES[variant.table].rows(size)
    return Workload(kind, file, sql, source, sink=sink, size=size, rows=rows)


def reference(kind: str) -> Workload:
    """The job as DuckDB runs it on the warehouse's Parquet. Kinds with one answer have the same."""
    variant = VARIANTS[kind]
    return Workload(variant.table, Path(), variant.sql.replace("__THIS__", variant.table).replace("explode", "unnest"))
