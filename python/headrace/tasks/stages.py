"""The stage classes of both dialects. Each only holds its parameters: the engine checks them and has their defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from .._plain import given_fields


@dataclass(kw_only=True)
class Stage:
    description: str | None = None

    @property
    def class_name(self) -> str:
        return next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("headrace."))

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, value in given_fields(self).items() if name != "description"}


class NamedStage(Stage):
    """A class that is given by its name: `Transformer(ClassName.X, **params)`, or with `class_name=` and `params=`."""

    def __init__(self, kind: str | None = None, /, **params: Any) -> None:
        super().__init__(description=params.pop("description", None))
        if kind is None:
            kind, params = params.pop("class_name"), {**params.pop("params", {}), **params}
        self._class_name: str = kind.value if isinstance(kind, Enum) else kind
        self._params = params

    @property
    def class_name(self) -> str:
        return self._class_name

    @property
    def params(self) -> dict[str, Any]:
        return self._params

    def update_param(self, key: str, value: Any) -> NamedStage:
        self._params[key] = value
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedStage) and vars(self) == vars(other)


class WindowFunction(str, Enum):
    AVG = "avg"
    SUM = "sum"
    COUNT = "count"
    MAX = "max"
    MIN = "min"
    STDDEV = "stddev"
    VARIANCE = "variance"
    RANK = "rank"
    ROW_NUMBER = "row_number"
    DENSE_RANK = "dense_rank"
    PERCENT_RANK = "percent_rank"
    NTILE = "ntile"
    CUME_DIST = "cume_dist"
    LAG = "lag"
    LEAD = "lead"
    LAST_DISTINCT = "last_distinct"


class JoinType(str, Enum):
    INNER = "inner"
    LEFT = "left"
    LEFT_OUTER = "left_outer"
    RIGHT = "right"
    RIGHT_OUTER = "right_outer"
    FULL = "full"
    FULL_OUTER = "full_outer"
    LEFT_SEMI = "left_semi"
    LEFT_ANTI = "left_anti"
    CROSS = "cross"


class Time(str, Enum):
    NOW = "now"
    FUTURE = "future"
    PAST = "past"


@dataclass(kw_only=True)
class SQL(Stage):
    statement: str


@dataclass(kw_only=True)
class FilterByExpr(Stage):
    expression: str


@dataclass(kw_only=True)
class AddColumnByExpr(Stage):
    expression: str
    outputCol: str


@dataclass(kw_only=True)
class SelectColumns(Stage):
    inputCols: Sequence[str]


@dataclass(kw_only=True)
class DropCols(Stage):
    inputCols: Sequence[str]


@dataclass(kw_only=True)
class ColumnRenamed(Stage):
    inputCol: str
    outputCol: str


@dataclass(kw_only=True)
class CastColumn(Stage):
    inputCol: str
    outputCol: str
    dataType: str
    precision: int | None = None
    scale: int | None = None


@dataclass(kw_only=True)
class AddWindowFunction(Stage):
    """Without `ascending`, a Spark task sorts ascending and a DuckDB task descending."""

    outputCol: str
    windowFunction: WindowFunction | str
    partitionCols: Sequence[str]
    inputCol: str | None = None
    orderCols: Sequence[str] | None = None
    ascending: bool | None = None
    offset: int | str | None = None
    expression: str | None = None


@dataclass
class TableJoinDef:
    """`table` is a name, or a table in memory."""

    table: Any
    alias: str
    joinType: JoinType | str
    joinExpression: str | None = None


@dataclass(kw_only=True)
class JoinTablesByExpr(Stage):
    tables: Sequence[TableJoinDef]
    select_stm: str | None = None
    alias: str | None = None


@dataclass(kw_only=True)
class PointInTime(Stage):
    """`spine` is a name, or a table in memory."""

    spine: Any
    app_date: str
    feature_date: str | None = None
    app_date_format: str | None = None
    feature_date_format: str | None = None
    how: Time | str | None = None
    offset: int | None = None
    length: int | None = None
    col_id: str | None = None
    spine_col_id: str | None = None
    join_type: str | None = None
    keep_cols: Sequence[str] | None = None
    broadcast: bool | None = None


@dataclass(kw_only=True)
class SecondOrderAggregator(Stage):
    idCol: str
    rules: Sequence[Mapping[str, Any]]
    featureDateCol: str | None = None
    applicationDateCol: str | None = None
    featureDateFormat: str | None = None
    applicationDateFormat: str | None = None
