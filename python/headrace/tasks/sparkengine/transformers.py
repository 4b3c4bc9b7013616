"""The stage classes of a Spark task."""

from enum import Enum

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
from ..stages import NamedStage as Transformer
from .stages import (
    AddColumnRenamed,
    AddDate,
    AddDateDifference,
    AddDayType,
    AddEntropy,
    AddLatLongDistance,
    AddWeek,
    Coalesce,
    ColumnValueRenamed,
    CreateTemporaryTable,
    DistinctAttributes,
    FilterByColumnValue,
    FilterByIsIn,
    JoinByExpr,
    JoinById,
    Melt,
    RegexFilter,
    StructAssembler,
    TruncateDecimal,
    UnionTable,
)

__all__ = [
    "AddColumnByExpr",
    "AddColumnRenamed",
    "AddDate",
    "AddDateDifference",
    "AddDayType",
    "AddEntropy",
    "AddLatLongDistance",
    "AddWeek",
    "AddWindowFunction",
    "CastColumn",
    "ClassName",
    "Coalesce",
    "ColumnRenamed",
    "ColumnValueRenamed",
    "CreateTemporaryTable",
    "DistinctAttributes",
    "DropCols",
    "FilterByColumnValue",
    "FilterByExpr",
    "FilterByIsIn",
    "JoinByExpr",
    "JoinById",
    "JoinTablesByExpr",
    "JoinType",
    "Melt",
    "PointInTime",
    "RegexFilter",
    "SQL",
    "SecondOrderAggregator",
    "SelectColumns",
    "StructAssembler",
    "TableJoinDef",
    "Time",
    "Transformer",
    "TruncateDecimal",
    "UnionTable",
    "WindowFunction",
]


class ClassName(str, Enum):
    ADD_COLUMN_BY_EXPR = "AddColumnByExpr"
    ADD_COLUMN_RENAMED = "AddColumnRenamed"
    ADD_DATE = "AddDate"
    ADD_DATE_DIFFERENCE = "AddDateDifference"
    ADD_DAY_TYPE = "AddDayType"
    ADD_ENTROPY = "AddEntropy"
    ADD_LAT_LONG_DISTANCE = "AddLatLongDistance"
    ADD_WEEK = "AddWeek"
    ADD_WINDOW_FUNCTION = "AddWindowFunction"
    CAST_COLUMN = "CastColumn"
    COALESCE = "Coalesce"
    COLUMN_RENAMED = "ColumnRenamed"
    COLUMN_VALUE_RENAMED = "ColumnValueRenamed"
    CREATE_TEMPORARY_TABLE = "CreateTemporaryTable"
    DISTINCT_ATTRIBUTES = "DistinctAttributes"
    DROP_COLS = "DropCols"
    FILTER_BY_COLUMN_VALUE = "FilterByColumnValue"
    FILTER_BY_EXPR = "FilterByExpr"
    FILTER_BY_IS_IN = "FilterByIsIn"
    JOIN_BY_EXPR = "JoinByExpr"
    JOIN_BY_ID = "JoinById"
    JOIN_TABLES_BY_EXPR = "JoinTablesByExpr"
    MELT = "Melt"
    POINT_IN_TIME = "PointInTime"
    REGEX_FILTER = "RegexFilter"
    SQL = "SQL"
    SECOND_ORDER_AGGREGATOR = "SecondOrderAggregator"
    SELECT_COLUMNS = "SelectColumns"
    STRUCT_ASSEMBLER = "StructAssembler"
    TRUNCATE_DECIMAL = "TruncateDecimal"
    UNION_TABLE = "UnionTable"
    ADD_DISTANCE = "AddLatLongDistance"
