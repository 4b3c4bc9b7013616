"""The task in DuckDB's dialect."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ..aggregation import Aggregation
from ..base import Task
from ..stages import Stage

TEXT_FILE = re.compile(r"\.(csv|tsv|json|jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE)


class DuckDBTask(Task):
    is_spark_job = False
    # The query that gives the input, if one does.
    _query: str | None = None

    def add_input(
        self,
        dataframe: Any = None,
        path: str | os.PathLike[str] | None = None,
        sql: str | None = None,
        table: str | None = None,
    ) -> DuckDBTask:
        """The input of `transform`. In a Flow, a task's input is the result so far."""
        if sum(choice is not None for choice in (dataframe, path, sql, table)) != 1:
            raise ValueError("Give one of `dataframe`, `path`, `sql` and `table`.")
        if path is not None and TEXT_FILE.search(os.fspath(path)):
            # DuckDB reads these by its own rules, and a Flow's input by Spark's.
            sql = "SELECT * FROM '" + os.fspath(path).replace("'", "''") + "'"
        self._query = sql
        if sql is not None:
            self.input = {"value": pa.table({"unused": [0]})}
        elif path is not None:
            self.input = {"value": path, "kind": "parquet"}
        else:
            self.input = {"value": dataframe if table is None else table}
        return self

    def add_stage(
        self,
        transformer: Stage | None = None,
        aggregator: Aggregation | None = None,
        id: str | None = None,
        class_name: str | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> DuckDBTask:
        return self._add_one_of(transformer, aggregator, id, class_name, params)

    def transform(
        self,
        spark: Any = None,
        chain: bool = True,
        materialize: bool = False,
        params: Mapping[str, Any] | None = None,
        return_as_pandas: bool = False,
    ) -> Any:
        """The stages' result, as an Arrow table. `chain` and `materialize` have no effect."""
        flow = self._as_flow()
        if self._query is not None:
            flow.tasks = [DuckDBTask("input").add_sql(self._query), self]
        table = flow.run(params, spark=spark)
        return table.to_pandas() if return_as_pandas else table

    def _entry(self, class_name: str, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"type": "transformer", "class_name": class_name, "params": dict(params)}
