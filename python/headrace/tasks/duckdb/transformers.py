"""The stage classes of a DuckDB task."""

from ..stages import (
    SQL,
    AddColumnByExpr,
    AddWindowFunction,
    CastColumn,
    ColumnRenamed,
    DropCols,
    FilterByExpr,
    JoinTablesByExpr,
    JoinType,
    PointInTime,
    SecondOrderAggregator,
    SelectColumns,
    TableJoinDef,
    Time,
    WindowFunction,
)

__all__ = [
    "AddColumnByExpr",
    "AddWindowFunction",
    "CastColumn",
    "ColumnRenamed",
    "DropCols",
    "FilterByExpr",
    "JoinTablesByExpr",
    "JoinType",
    "PointInTime",
    "SQL",
    "SecondOrderAggregator",
    "SelectColumns",
    "TableJoinDef",
    "Time",
    "WindowFunction",
]
