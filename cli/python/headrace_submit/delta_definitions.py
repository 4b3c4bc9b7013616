"""`DeltaTable.create()` and its like, which build a `CREATE TABLE`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pyspark.sql.connect.session import SparkSession
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def by_path(path: str) -> str:
    return f"delta.{quoted(path)}"


def type_text(kind: DataType | str) -> str:
    if isinstance(kind, StructType):
        return f"STRUCT<{', '.join(f'{quoted(field.name)}: {type_text(field.dataType)}' for field in kind)}>"
    if isinstance(kind, ArrayType):
        return f"ARRAY<{type_text(kind.elementType)}>"
    if isinstance(kind, MapType):
        return f"MAP<{type_text(kind.keyType)}, {type_text(kind.valueType)}>"
    return kind if isinstance(kind, str) else kind.simpleString()


class DeltaTableBuilder:
    def __init__(self, session: Any, verb: str, open_table: Callable[[Any, str], Any]) -> None:
        self._session, self._verb, self._open = session or SparkSession.active(), verb, open_table
        self._name: str | None = None
        self._path: str | None = None
        self._columns: list[str] = []
        self._clauses: dict[str, str] = {}
        self._properties: dict[str, str] = {}

    def tableName(self, identifier: str) -> DeltaTableBuilder:
        self._name = identifier
        return self

    def location(self, location: str) -> DeltaTableBuilder:
        self._path = location
        return self

    def comment(self, comment: str) -> DeltaTableBuilder:
        self._clauses["COMMENT"] = literal(comment)
        return self

    def addColumn(
        self,
        colName: str,
        dataType: DataType | str,
        nullable: bool = True,
        generatedAlwaysAs: Any = None,
        generatedByDefaultAs: Any = None,
        comment: str | None = None,
    ) -> DeltaTableBuilder:
        if generatedAlwaysAs is not None or generatedByDefaultAs is not None:
            raise NotImplementedError(f"Headrace cannot create the generated column `{colName}`.")
        remarks = ("" if nullable else " NOT NULL") + (f" COMMENT {literal(comment)}" if comment else "")
        self._columns.append(f"{quoted(colName)} {type_text(dataType)}{remarks}")
        return self

    def addColumns(self, cols: Iterable[StructField]) -> DeltaTableBuilder:
        for field in cols:
            self.addColumn(field.name, field.dataType, field.nullable, comment=field.metadata.get("comment"))
        return self

    def partitionedBy(self, *cols: Any) -> DeltaTableBuilder:
        return self._by("PARTITIONED BY", cols)

    def clusterBy(self, *cols: Any) -> DeltaTableBuilder:
        return self._by("CLUSTER BY", cols)

    def property(self, key: str, value: str) -> DeltaTableBuilder:
        self._properties[key] = value
        return self

    def execute(self) -> Any:
        clauses = dict(self._clauses)
        if self._name is None and self._path is None:
            raise ValueError("A table needs a `tableName` or a `location`.")
        if self._name and self._path:
            clauses["LOCATION"] = literal(self._path)
        if self._properties:
            pairs = (f"{literal(key)} = {literal(value)}" for key, value in self._properties.items())
            clauses["TBLPROPERTIES"] = f"({', '.join(pairs)})"
        name = self._name or by_path(self._path or "")
        columns = f"({', '.join(self._columns)})" if self._columns else ""
        rest = " ".join(f"{keyword} {text}" for keyword, text in clauses.items())
        self._session.sql(f"{self._verb} {name} {columns} USING delta {rest}")
        return self._open(self._session, name)

    def _by(self, keyword: str, cols: tuple[Any, ...]) -> DeltaTableBuilder:
        names = cols[0] if len(cols) == 1 and not isinstance(cols[0], str) else cols
        self._clauses[keyword] = f"({', '.join(map(quoted, names))})"
        return self
