"""The stage classes that only a Spark task has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..stages import JoinType, Stage


@dataclass(kw_only=True)
class AddColumnRenamed(Stage):
    inputCol: str
    outputCol: str


@dataclass(kw_only=True)
class Coalesce(Stage):
    inputCols: Sequence[str]
    outputCol: str


@dataclass(kw_only=True)
class ColumnValueRenamed(Stage):
    inputCol: str
    outputCol: str
    valueMappings: Sequence[Mapping[str, Any]]


@dataclass(kw_only=True)
class RegexFilter(Stage):
    inputCol: str
    regex: str


@dataclass(kw_only=True)
class FilterByIsIn(Stage):
    inputCol: str
    values: Sequence[Any] | None = None
    valueCol: Sequence[Any] | None = None


@dataclass(kw_only=True)
class FilterByColumnValue(Stage):
    inputCol: str
    valueCol: str


@dataclass(kw_only=True)
class DistinctAttributes(Stage):
    inputCols: Sequence[str]
    nullFilter: bool | None = None


@dataclass(kw_only=True)
class TruncateDecimal(Stage):
    inputCol: str
    outputCol: str
    decimalOffset: int | None = None
    roundUp: bool | None = None


@dataclass(kw_only=True)
class AddDate(Stage):
    inputCol: str
    outputCol: str
    inputPattern: str | None = None
    outputPattern: str | None = None
    removeInputCol: bool | None = None


@dataclass(kw_only=True)
class AddWeek(Stage):
    inputCol: str
    outputCol: str | None = None
    inputPattern: str | None = None
    outputPattern: str | None = None
    firstDayOfWeek: str | None = None


@dataclass(kw_only=True)
class AddDayType(Stage):
    dateCol: str | None = None
    inputDatePattern: str | None = None
    weekends: Sequence[str] | None = None
    outputCol: str | None = None


@dataclass(kw_only=True)
class AddDateDifference(Stage):
    startDate: str
    endDate: str
    inputPattern: str | None = None
    outputCol: str | None = None


@dataclass(kw_only=True)
class AddLatLongDistance(Stage):
    sourcePoint: str
    targetPoint: str
    decimalOffset: int | None = None
    outputCol: str | None = None


@dataclass(kw_only=True)
class AddEntropy(Stage):
    idCol: str
    groupByCols: Sequence[str]
    entityCol: str
    entropyCol: str
    frequencyCol: str | None = None
    filterExpression: str | None = None


@dataclass(kw_only=True)
class JoinById(Stage):
    targetTable: Any
    inputCols: Sequence[str]
    joinType: JoinType | str | None = None
    filterExpression: str | None = None


@dataclass(kw_only=True)
class JoinByExpr(Stage):
    targetTable: Any
    joinExpression: str
    joinType: JoinType | str | None = None
    filterExpression: str | None = None
    doBroadcast: bool | None = None


@dataclass(kw_only=True)
class UnionTable(Stage):
    tableName: Any
    filterExpression: str | None = None
    latestData: bool | None = None
    partitionCols: Sequence[str] | None = None


@dataclass(kw_only=True)
class Melt(Stage):
    keyCols: Sequence[str]
    inputCols: Sequence[str]
    outputKeyCol: str
    outputValueCol: str


@dataclass(kw_only=True)
class StructAssembler(Stage):
    outputCol: str
    inputCols: Sequence[str] | None = None
    excludeCols: Sequence[str] | None = None
    removeInputCol: bool | None = None


@dataclass(kw_only=True)
class CreateTemporaryTable(Stage):
    statement: str
    tempTableName: str
