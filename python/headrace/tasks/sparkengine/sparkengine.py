"""The task in Spark's dialect."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ..aggregation import Aggregation
from ..base import Task
from ..stages import Stage
from .extractors import Extractor


class SparkEngineTask(Task):
    is_spark_job = True
    _date_col: dict[str, str] | None = None

    def add_input(
        self,
        id: str | None = None,
        table: str | None = None,
        source: str | None = None,
        params: Mapping[str, Any] | None = None,
        extractor: Extractor | None = None,
        dataframe: Any = None,
        path: str | os.PathLike[str] | None = None,
        format: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> SparkEngineTask:
        """The input of `transform`. In a Flow, a task's input is the result so far."""
        if (dataframe is not None) + (path is not None) + bool(extractor) + bool(id or table or source) != 1:
            raise ValueError("Give one of `dataframe`, `path`, `table`, `source`, `extractor` and `id`.")
        if dataframe is not None:
            self.input = {"value": dataframe}
        elif path is not None:
            suffix = PurePath(path).suffix.lower().lstrip(".")
            kind = format or (suffix if suffix in ("csv", "json", "orc") else "parquet")
            self.input = {"value": path, "kind": kind, "options": options or params}
        else:
            connector = extractor or Extractor(id=id, table=table, source=source, params=params)
            self.input = {"value": connector, "kind": "extractor", "options": options}
        return self

    def set_date_col(self, date_col: str, date_pattern: str = "yyyyMMdd") -> SparkEngineTask:
        """The column that the dates given to `transform` select by."""
        self._date_col = {"dateCol": date_col, "datePattern": date_pattern}
        return self

    def add_stage(
        self,
        id: str | None = None,
        class_name: str | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        transformer: Stage | None = None,
        aggregator: Aggregation | None = None,
        stage_id: str | None = None,
        transformer_class: str | None = None,
        tags: str | None = None,
        description: str | None = None,
    ) -> SparkEngineTask:
        """Also takes the call of Seeknal 2: `add_stage(stage_id, transformer_class, params)`."""
        if transformer_class or (id and class_name):
            names = {"stage_id": stage_id or id, "transformer_class": transformer_class or class_name}
            self.stages.append({**names, "params": dict(params or {})})
        else:
            self._add_one_of(transformer, aggregator, id, class_name, params)
        self.stages[-1].update({key: label for key, label in (("tags", tags), ("description", description)) if label})
        return self

    def transform(
        self,
        spark: Any = None,
        chain: bool = True,
        materialize: bool = False,
        params: Mapping[str, Any] | None = None,
        filters: Mapping[str, Any] | None = None,
        date: Any = None,
        start_date: Any = None,
        end_date: Any = None,
    ) -> Any:
        """The stages' result, as a PySpark DataFrame. `chain` and `materialize` have no effect."""
        flow = self._as_flow()
        flow.input_date_col = self._date_col
        return flow.run(params, filters, date, start_date, end_date, spark)

    def _entry(self, class_name: str, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"className": class_name, "params": dict(params)}
