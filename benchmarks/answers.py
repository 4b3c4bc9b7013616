"""Checks a result against DuckDB's, by fingerprints that ignore the order of rows."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.dataset
from deltalake import DeltaTable

from benchmarks import s3, tables
from benchmarks.matrix.data import NARROW_SCHEMA
from benchmarks.worker import duckdb_query, open_duckdb
from benchmarks.workloads import Workload

# Part of a kept fingerprint's name: raise it when `fingerprint` changes.
VERSION = 1
BUCKETS = 4096
TOLERANCE = 1e-9
# Spark's types keep six places of a decimal quotient, which DuckDB computes as a double. Weights are under 2.
ROUNDING = 2e-6


@dataclass(frozen=True)
class Fingerprint:
    """Rows fall into buckets by the hash of their exact columns, so that one wrong fraction shows in a small sum."""

    columns: list[str]
    # Each bucket's number, its rows and the sum of their hashes.
    exact: list[list[int]]
    # Each bucket's sum of each fractional column, with each value weighted by its row's hash.
    sums: list[list[float]]

    def difference_from(self, expected: "Fingerprint", is_standard: bool = False) -> str | None:
        if len(self.columns) != len(expected.columns) or (self.columns != expected.columns and not is_standard):
            return f"has the columns {self.columns}, not {expected.columns}"
        if self.rows != expected.rows:
            return f"has {self.rows:,} rows, not {expected.rows:,}"
        if self.exact != expected.exact:
            return "has other keys, counts or NULLs"
        for ours, theirs, (_, rows, _) in zip(self.sums, expected.sums, self.exact, strict=True):
            is_close = partial(math.isclose, rel_tol=TOLERANCE, abs_tol=rows * ROUNDING * is_standard)
            if len(ours) != len(theirs) or not all(map(is_close, ours, theirs)):
                return "has other fractional values"
        return None

    @property
    def rows(self) -> int:
        return sum(rows for _, rows, _ in self.exact)


def fingerprint(result: duckdb.DuckDBPyRelation) -> Fingerprint:
    """Engines may choose different widths for a type, so values are widened first."""
    exact, fractional = [], []
    for name, data_type in zip(result.columns, map(str, result.types), strict=True):
        if data_type.startswith(("STRUCT", "MAP")) or data_type.endswith("]"):
            exact.append(f'"{name}"')
        elif data_type.startswith(("DOUBLE", "FLOAT", "DECIMAL")):
            exact.append(f'"{name}" IS NULL')
            fractional.append(f'coalesce(sum("{name}"::DOUBLE * (1 + (row_hash >> 54) / 1024)), 0)')
        elif data_type.startswith(("TIMESTAMP", "DATE")):
            exact.append(f'epoch_us("{name}")')
        else:
            exact.append(f'"{name}"' if data_type == "VARCHAR" else f'"{name}"::BIGINT')
    totals = ", ".join([f"row_hash % {BUCKETS} AS bucket", "count(*)", "sum(row_hash)", *fractional])
    hashed = result.project(f"*, hash(hash({', '.join(exact)})) AS row_hash")
    buckets = sorted(hashed.aggregate(totals, "bucket").fetchall())
    return Fingerprint(result.columns, [list(row[:3]) for row in buckets], [list(row[3:]) for row in buckets])


def expected(workload: Workload, warehouse: Path, cores: int, memory_gb: int) -> Fingerprint:
    """The fingerprint of DuckDB's answer, which is kept beside the data."""
    sql = tables.merged_summary(workload.tables) if workload.tables and workload.kind == "merge" else workload.sql
    if workload.checked:
        sql = sql.replace("FROM events", f"FROM events WHERE {workload.checked}")
    recipe = f"{VERSION} {duckdb.__version__} {sql}"
    file = warehouse / "_answers" / f"{workload.kind}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.json"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        with open_duckdb(warehouse, cores, memory_gb, file.parent) as db:
            file.write_text(json.dumps(asdict(fingerprint(duckdb_query(db, sql, workload.source)))))
    return Fingerprint(**json.loads(file.read_text()))


def fault(workload: Workload, output: Path, wanted: Fingerprint) -> str | None:
    """What is wrong with the files or the table that the job has written, if anything."""
    is_merge, sink = workload.kind == "merge", workload.sink or {}
    kind = "delta" if is_merge else sink.get("kind", "parquet")
    if "value" in sink:
        s3.take(workload.target(output), output)
    pattern = "*/" * len(sink.get("partition_by", [])) + f"*.{kind}"
    files = DeltaTable(output).file_uris() if kind == "delta" else [str(file) for file in output.glob(pattern)]
    if not files:
        return f"has no {kind} file" if wanted.rows else None
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        if kind in ("parquet", "delta"):
            codecs = {row[0] for row in db.execute("SELECT compression FROM parquet_metadata(?)", [files]).fetchall()}
            if codecs - {"SNAPPY"}:
                return f"is compressed with {', '.join(sorted(codecs))}, not Snappy"
        rows_of(db, files, kind, is_partitioned=is_merge or "partition_by" in sink).create_view("result")
        found = fingerprint(
            db.sql(tables.summary("result") if is_merge else f"FROM result WHERE {workload.checked or True}")
        )
        return found.difference_from(wanted, workload.is_standard)


def rows_of(
    db: duckdb.DuckDBPyConnection, files: list[str], kind: str, is_partitioned: bool
) -> duckdb.DuckDBPyRelation:
    """Only the matrix's narrow table is written as text."""
    columns = dict(column.split() for column in NARROW_SCHEMA.split(","))
    match kind:
        case "csv":
            return db.sql(f"FROM read_csv({files}, header = true, auto_detect = false, columns = {columns})")
        case "json":
            return db.sql(f"FROM read_ndjson({files}, columns = {columns})")
        case "orc":
            return db.from_arrow(pyarrow.dataset.dataset(files, format="orc"))
    return db.read_parquet(files, hive_partitioning=is_partitioned)
