"""A Flow reads one input, passes it through tasks, and writes or returns the result."""

from __future__ import annotations

import builtins
import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import yaml

from . import _saved, _session
from ._plain import given_fields, plain
from ._session import Views, is_table
from .tasks.base import Task
from .tasks.duckdb import DuckDBTask
from .tasks.sparkengine import SparkEngineTask

Day = str | datetime.date


class FlowInputEnum(str, Enum):
    HIVE_TABLE = "hive_table"
    PARQUET = "parquet"
    FEATURE_GROUP = "feature_group"
    EXTRACTOR = "extractor"
    SOURCE = "source"
    DELTA = "delta"
    CSV = "csv"
    JSON = "json"
    ORC = "orc"


class FlowOutputEnum(str, Enum):
    SPARK_DATAFRAME = "spark_dataframe"
    ARROW_DATAFRAME = "arrow_dataframe"
    PANDAS_DATAFRAME = "pandas_dataframe"
    HIVE_TABLE = "hive_table"
    PARQUET = "parquet"
    LOADER = "loader"
    FEATURE_GROUP = "feature_group"
    FEATURE_SERVING = "feature_serving"
    DELTA = "delta"
    CSV = "csv"
    JSON = "json"
    ORC = "orc"


@dataclass
class FlowInput:
    """`value` is a name, a path, an extractor, a feature group, or a table in memory."""

    value: Any = None
    kind: FlowInputEnum | str = FlowInputEnum.HIVE_TABLE
    options: Mapping[str, Any] | None = None
    schema: str | None = None


@dataclass
class FlowOutput:
    value: Any = None
    kind: FlowOutputEnum | str | None = None
    mode: str | None = None
    partition_by: Sequence[str] | None = None
    options: Mapping[str, Any] | None = None


@dataclass
class Flow:
    name: str
    input: FlowInput | None = None
    input_date_col: dict[str, str] | None = None
    tasks: Sequence[Task] | None = None
    output: FlowOutput | None = None
    description: str = ""
    tags: Sequence[str] | None = None
    common: Mapping[str, Any] | None = None
    # Set once the Flow has been saved or loaded.
    flow_id: str | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        self.name = _snake_case(self.name)

    def set_input_date_col(self, date_col: str, date_pattern: str = "yyyyMMdd") -> Flow:
        self.input_date_col = {"dateCol": date_col, "datePattern": date_pattern}
        return self

    def run(
        self,
        params: Mapping[str, Any] | None = None,
        filters: Mapping[str, Any] | None = None,
        date: Day | Sequence[Day] | None = None,
        start_date: Day | None = None,
        end_date: Day | None = None,
        spark: Any = None,
    ) -> Any:
        """The result, in the form that the output names, or `None` if the output is written."""
        arguments = {
            "params": {name: str(value) for name, value in (params or {}).items()},
            "filters": [(column, str(regex)) for column, regex in (filters or {}).items()],
            "date": _days(date),
            "start_date": _days(start_date),
            "end_date": _days(end_date),
        }
        kind, tasks = plain(self.output.kind) if self.output else None, self.tasks or []
        ends_in_duckdb = bool(tasks) and not tasks[-1].is_spark_job
        kind = kind or ("arrow_dataframe" if ends_in_duckdb else "spark_dataframe")
        views = Views(_session.session(spark))
        try:
            text = json.dumps(self._runnable(views), ensure_ascii=False)
            frame = _session.run_flow(views.spark, text, arguments, returns_rows=kind.endswith("_dataframe"))
        finally:
            views.drop()
        if kind == "pandas_dataframe":
            return _session.to_arrow(frame).to_pandas() if ends_in_duckdb else frame.toPandas()
        return _session.to_arrow(frame) if kind == "arrow_dataframe" else frame

    def as_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = plain(self._fields())
        return data

    def as_yaml(self) -> str:
        """A file that `headrace submit` runs."""
        return yaml.safe_dump(self.as_dict(), allow_unicode=True)

    @staticmethod
    def from_dict(flow_dict: Mapping[str, Any]) -> Flow:
        fields = {key: value for key, value in flow_dict.items() if value is not None}
        if "input" in fields:
            fields["input"] = FlowInput(**fields["input"])
            fields["input"].kind = FlowInputEnum(fields["input"].kind or "hive_table")
        if "output" in fields:
            fields["output"] = FlowOutput(**fields["output"])
            fields["output"].kind = fields["output"].kind and FlowOutputEnum(fields["output"].kind)
        if "tasks" in fields:
            fields["tasks"] = [_task(task) for task in fields["tasks"]]
        return Flow(**fields)

    def get_or_create(self) -> Flow:
        """Loads the saved Flow of this name. If there is none, saves this one."""
        if not _saved.file_of(self.name).exists():
            _saved.save(self.name, self.as_yaml(), replace=False)
        return self.get()

    def get(self) -> Flow:
        try:
            text = _saved.file_of(self.name).read_text(encoding="utf-8")
        except FileNotFoundError:
            raise ValueError(f"There is no saved Flow named `{self.name}` in {_saved.folder()}.") from None
        vars(self).update(vars(Flow.from_dict(yaml.safe_load(text))), name=self.name, flow_id=self.name)
        return self

    def update(
        self,
        name: str | None = None,
        input: FlowInput | None = None,
        tasks: Sequence[Task] | None = None,
        output: FlowOutput | None = None,
        description: str | None = None,
    ) -> Flow:
        """Makes the given changes, and saves the Flow as it then is."""
        saved_as, name = self._saved_name(), _snake_case(name or self.name)
        if name != saved_as and _saved.file_of(name).exists():
            raise ValueError(f"There is a saved Flow named `{name}` already.")
        changes = {"name": name, "input": input, "tasks": tasks, "output": output, "description": description}
        vars(self).update({key: value for key, value in changes.items() if value is not None})
        _saved.save(name, self.as_yaml(), replace=True)
        if name != saved_as:
            _saved.file_of(saved_as).unlink(missing_ok=True)
        self.flow_id = name
        return self

    def delete(self) -> Flow:
        _saved.file_of(self._saved_name()).unlink(missing_ok=True)
        self.flow_id = None
        return self

    @staticmethod
    def list() -> builtins.list[Flow]:
        """The saved Flows, by name."""
        return [Flow(name).get() for name in _saved.names()]

    def _saved_name(self) -> str:
        if self.flow_id is None:
            raise ValueError(f"The Flow `{self.name}` is not saved or loaded. Call `get_or_create` first.")
        return self.flow_id

    def _fields(self) -> dict[str, Any]:
        fields = {"input": None, "input_date_col": None, "output": None, **given_fields(self)}
        fields.pop("flow_id", None)
        return {**fields, "tasks": self.tasks and [task.as_dict() for task in self.tasks]}

    def _runnable(self, views: Views) -> Any:
        fields, value = self._fields(), self.input and self.input.value
        if hasattr(type(value), "extract"):
            value = value.extract()  # type: ignore[union-attr]
        if is_table(value):
            fields["input"] = FlowInput(value)
        return plain(fields, views.of)


def run_flow(
    flow_name: str | None = None,
    flow: Flow | None = None,
    params: Mapping[str, Any] | None = None,
    filters: Mapping[str, Any] | None = None,
    date: Day | Sequence[Day] | None = None,
    start_date: Day | None = None,
    end_date: Day | None = None,
    name: str | None = None,
) -> Any:
    """Runs `flow`, or the saved Flow named `flow_name`. `name` is only a label."""
    if flow is None:
        if flow_name is None:
            raise ValueError("Give `flow` or `flow_name`.")
        flow = Flow(flow_name).get()
    return flow.run(params, filters, date, start_date, end_date)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _days(days: Day | Sequence[Day] | None) -> str | None:
    if isinstance(days, datetime.date):
        return days.strftime("%Y-%m-%d")
    if isinstance(days, list | tuple):
        return "|".join(_days(day) or "" for day in days)
    return None if days is None else str(days)


def _task(fields: Mapping[str, Any]) -> Task:
    if fields.get("feature"):
        raise ValueError("A task's `feature` names a JVM class, which Headrace cannot run. Write it as stages.")
    named = fields.get("engine") or fields.get("class_name") or fields.get("kind")
    dialect = (
        named.rpartition(".")[2].lower() if named else ("duckdb" if fields.get("is_spark_job") is False else "spark")
    )
    if dialect not in ("spark", "sparkenginetask", "duckdb", "duckdbtask"):
        raise ValueError(f"`{named}` is not a kind of task. The kinds are SparkEngineTask and DuckDBTask.")
    kind = DuckDBTask if dialect.startswith("duckdb") else SparkEngineTask
    return kind(fields.get("name"), fields.get("description"), [*(fields.get("stages") or [])], fields.get("common"))
