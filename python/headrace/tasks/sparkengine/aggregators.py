"""The aggregators of a Spark task, which expand into a `GroupByColumns`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from ..aggregation import LATEST, Aggregation, ColByExpression, LastNDays, RenamedCols
from ..stages import AddColumnByExpr, FilterByExpr, NamedStage, Stage
from ..stages import NamedStage as AggregatorFunction

__all__ = [
    "AggregateValueType",
    "Aggregator",
    "AggregatorFunction",
    "ColByExpression",
    "DayTypeAggregator",
    "ExpressionAggregator",
    "FunctionAggregator",
    "LastNDaysAggregator",
    "RenamedCols",
]


class AggregateValueType(str, Enum):
    STRING = "string"
    INT = "int"
    LONG = "long"
    DOUBLE = "double"
    FLOAT = "float"


@dataclass(kw_only=True)
class FunctionAggregator(Stage):
    inputCol: str
    outputCol: str
    accumulatorFunction: str | None = None
    defaultAggregateValue: str | None = None
    defaultAggregateValueType: AggregateValueType | str | None = None


@dataclass(kw_only=True)
class DayTypeAggregator(FunctionAggregator):
    weekdayCol: str | None = None


@dataclass(kw_only=True)
class ExpressionAggregator(Stage):
    expression: str
    outputCol: str


@dataclass(kw_only=True)
class Aggregator(Aggregation):
    aggregators: Sequence[FunctionAggregator | ExpressionAggregator | AggregatorFunction]

    def _around(self, before: list[Stage], keys: Sequence[str], after: list[Stage]) -> list[Stage]:
        params = {
            "inputCols": keys,
            "aggregators": self.aggregators,
            "pivotKeyCol": self.pivot_key_col,
            "pivotValueCols": self.pivot_value_cols,
            "colsByExpression": self.col_by_expression,
            "renamedCols": self.renamed_cols,
        }
        grouping = NamedStage("GroupByColumns", **{name: value for name, value in params.items() if value is not None})
        return [*(self.pre_stages or []), *before, grouping, *after, *(self.post_stages or [])]


@dataclass(kw_only=True)
class LastNDaysAggregator(LastNDays, Aggregator):
    def _recent_rows(self) -> list[Stage]:
        column = "`" + self.date_col.replace("`", "``") + "`"
        pattern = "'" + self.date_pattern.replace("\\", "\\\\").replace("'", "\\'") + "'"

        def date(value: str) -> str:
            return f"to_date({value}, {pattern})"

        return [
            AddColumnByExpr(expression=f"max_by({column}, {date(column)}) OVER ()", outputCol=LATEST),
            FilterByExpr(expression=f"{date(column)} >= date_sub({date(LATEST)}, {int(self.window)})"),
        ]
