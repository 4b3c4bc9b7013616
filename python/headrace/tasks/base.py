"""What the two kinds of task share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from . import stages as shared
from .aggregation import Aggregation
from .stages import Stage

Self = TypeVar("Self", bound="Task")


@dataclass
class Task(ABC):
    is_spark_job: ClassVar[bool]

    name: str | None = None
    description: str | None = None
    stages: list[dict[str, Any]] = field(default_factory=list)
    common: str | Mapping[str, Any] | None = None
    # A Flow's `input` block. Only `transform` reads it.
    input: dict[str, Any] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def kind(self) -> str:
        return "SparkEngineTask" if self.is_spark_job else "DuckDBTask"

    def add_sql(self: Self, statement: str) -> Self:
        """`__THIS__` is the result so far."""
        return self._add(shared.SQL(statement=statement))

    def add_new_column(self: Self, expression: str, output_col: str) -> Self:
        return self._add(shared.AddColumnByExpr(expression=expression, outputCol=output_col))

    def add_filter_by_expr(self: Self, expression: str) -> Self:
        return self._add(shared.FilterByExpr(expression=expression))

    def select_columns(self: Self, columns: Sequence[str]) -> Self:
        return self._add(shared.SelectColumns(inputCols=columns))

    def drop_columns(self: Self, columns: Sequence[str]) -> Self:
        return self._add(shared.DropCols(inputCols=columns))

    def add_common_yaml(self: Self, common_yaml: str) -> Self:
        self.common = common_yaml
        return self

    def as_dict(self) -> dict[str, Any]:
        labels = {"name": self.name, "description": self.description, "kind": self.kind}
        return {**labels, "is_spark_job": self.is_spark_job, "stages": self.stages, "common": self.common}

    @abstractmethod
    def _entry(self, class_name: str, params: Mapping[str, Any]) -> dict[str, Any]:
        """A stage, in this dialect's shape."""

    def _add(self: Self, stage: Stage) -> Self:
        entry = self._entry(stage.class_name, stage.params)
        if aggregators := entry["params"].pop("aggregators", None):
            entry["aggregators"] = [{"className": each.class_name, "params": each.params} for each in aggregators]
        self.stages.append(entry)
        return self

    def _add_one_of(
        self: Self,
        transformer: Stage | None,
        aggregator: Aggregation | None,
        id: str | None,
        class_name: str | None,
        params: Mapping[str, Any] | None,
    ) -> Self:
        if sum(choice is not None for choice in (transformer, aggregator, id, class_name)) != 1:
            raise ValueError("Give one of `transformer`, `aggregator`, `id` and `class_name`.")
        if params and not (id or class_name):
            raise ValueError("`params` go with `class_name` or `id`. A transformer or an aggregator has its own.")
        if transformer is not None:
            self._add(transformer)
        elif aggregator is not None:
            for stage in aggregator.stages():
                self._add(stage)
        elif class_name is not None:
            self.stages.append(self._entry(class_name, params or {}))
        else:
            self.stages.append({"id": id, **({"params": params} if params else {})})
        return self

    def _as_flow(self) -> Any:
        from ..flow import Flow, FlowInput

        if self.input is None:
            raise ValueError("The task has no input. Call `add_input` first, or put the task in a Flow.")
        return Flow(self.name or "task", FlowInput(**self.input), tasks=[self])
