"""Builds and runs small Flows."""

import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq


def spark(name, /, **params):
    return {"className": f"tech.mta.seeknal.transformers.{name}", "params": params}


def spark2(name, /, **params):
    return {"stage_id": "s", "transformer_class": name, "params": params}


def duck(name, /, **params):
    return {"type": "transformer", "class_name": f"seeknal.tasks.duckdb.transformers.{name}", "params": params}


def bag(rows):
    """A table's or a list's rows as sorted tuples, with floats rounded."""
    if isinstance(rows, pa.Table):
        rows = zip(*(column.to_pylist() for column in rows.columns), strict=True)
    rounded = [tuple(round(cell, 9) if isinstance(cell, float) else cell for cell in row) for row in rows]

    def order(cell):
        return (0, cell) if isinstance(cell, int | float | Decimal) else (1, repr(cell))

    return sorted(rounded, key=lambda row: [order(cell) for cell in row])


class Flows:
    def __init__(self, headrace):
        self.headrace, self.folder = headrace, headrace.cwd

    def table(self, path, columns):
        """Write a table, or one partition of it, in the warehouse."""
        folder = self.folder / "spark-warehouse" / path
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / "part-0.parquet")

    def submit(self, columns, stages, engine="spark", args=(), status=0, **keys):
        """Run the stages on `columns`. `keys` replace the Flow's own."""
        if columns is not None:
            self.table("given", columns)
        flow = {"name": "test", "input": {"value": "given"}, "tasks": [{"engine": engine, "stages": stages}]} | keys
        return self.headrace.submit(flow, *args, status=status)

    def run(self, *flow, args=(), **keys):
        shutil.rmtree(self.folder / "result", ignore_errors=True)
        self.submit(*flow, args=["--output", "result", *args], **keys)
        return pq.read_table(self.folder / "result")

    def error(self, *flow, args=(), status=2, **keys):
        done = self.submit(*flow, args=["--output", "failed", *args], status=status, **keys)
        assert not (self.folder / "failed").exists()
        return done.stderr
