"""The aggregators of a DuckDB task, which expand into SQL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from ..aggregation import LATEST, Aggregation, ColByExpression, LastNDays, RenamedCols
from ..stages import SQL, AddColumnByExpr, ColumnRenamed, FilterByExpr, Stage

__all__ = [
    "AggregateValueType",
    "ColByExpression",
    "DayTypeAggregator",
    "DuckDBAggregator",
    "ExpressionAggregator",
    "FunctionAggregator",
    "LastNDaysAggregator",
    "RenamedCols",
]


class AggregateValueType(str, Enum):
    STRING = "string"
    INT = "int"
    LONG = "bigint"
    DOUBLE = "double"
    FLOAT = "float"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass(kw_only=True)
class FunctionAggregator:
    """The default is SQL text. As in Seeknal, its type is a label."""

    inputCol: str
    outputCol: str
    accumulatorFunction: str = "sum"
    defaultAggregateValue: str | None = None
    defaultAggregateValueType: AggregateValueType | str | None = None

    def to_sql(self) -> str:
        value, default = self._aggregate(), self.defaultAggregateValue
        return f"{value if default is None else f'COALESCE({value}, {default})'} AS {_quoted(self.outputCol)}"

    def _aggregate(self) -> str:
        return f"{self.accumulatorFunction}({'*' if self.inputCol == '*' else _quoted(self.inputCol)})"


@dataclass(kw_only=True)
class DayTypeAggregator(FunctionAggregator):
    """Aggregates the rows in which `weekdayCol` is true."""

    weekdayCol: str = "is_weekday"

    def _aggregate(self) -> str:
        return f"{super()._aggregate()} FILTER (WHERE {_quoted(self.weekdayCol)} = TRUE)"


@dataclass(kw_only=True)
class ExpressionAggregator:
    expression: str
    outputCol: str

    def to_sql(self) -> str:
        return f"{self.expression} AS {_quoted(self.outputCol)}"


@dataclass(kw_only=True)
class DuckDBAggregator(Aggregation):
    aggregators: Sequence[FunctionAggregator | ExpressionAggregator]

    def __post_init__(self) -> None:
        if self.pivot_key_col or self.pivot_value_cols:
            raise ValueError("A DuckDBAggregator cannot pivot. Use a Spark task's Aggregator, or PIVOT in `add_sql`.")

    def _around(self, before: list[Stage], keys: Sequence[str], after: list[Stage]) -> list[Stage]:
        columns = [*map(_quoted, keys), *(aggregator.to_sql() for aggregator in self.aggregators)]
        grouping = f" GROUP BY {', '.join(map(_quoted, keys))}" if keys else ""
        return [
            *(self.pre_stages or []),
            *before,
            SQL(statement=f"SELECT {', '.join(columns)} FROM __THIS__{grouping}"),
            *after,
            *(self.post_stages or []),
            *(ColumnRenamed(inputCol=each.name, outputCol=each.newName) for each in self.renamed_cols or []),
            *(AddColumnByExpr(expression=c.expression, outputCol=c.newName) for c in self.col_by_expression or []),
        ]


@dataclass(kw_only=True)
class LastNDaysAggregator(LastNDays, DuckDBAggregator):
    def _recent_rows(self) -> list[Stage]:
        column = _quoted(self.date_col)
        date = f"CAST({column} AS DATE)"
        if self.date_pattern == "yyyyMMdd":
            date = f"STRPTIME(CAST({column} AS VARCHAR), '%Y%m%d')"
        return [
            AddColumnByExpr(expression=f"MAX({date}) OVER ()", outputCol=LATEST),
            FilterByExpr(expression=f"{date} >= {LATEST} - INTERVAL '{int(self.window)} days'"),
        ]
