"""The tables of a list, with their settings filled in."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import yaml


class StageType(str, Enum):
    audit_control = "audit_control"
    source = "source"
    landing = "landing"
    raw = "raw"
    base = "base"
    curated = "curated"
    extract = "extract"


class TableType(str, Enum):
    read = "read"
    write = "write"
    delta_lake = "delta_lake"


@dataclass
class ValidationThreshold:
    invalid_ratio: float | None = None
    invalid_rows: int | None = None
    max_rows: int | None = None
    min_rows: int | None = None


def typed(value: Any) -> Any:
    """Headrace gives every scalar as text. This makes flags and numbers of those that are spelt as such."""
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [typed(each) for each in value]
    if isinstance(value, str) and value.replace(".", "", 1).removeprefix("-").isalnum():
        read = yaml.safe_load(value)
        return read if isinstance(read, (bool, int, float)) and str(read).lower() == value.lower() else value
    return value


class Table:
    """Any other key of the table's body is an attribute too."""

    def __init__(self, described: dict[str, Any]) -> None:
        self._described = described
        self.stage, self.table_type = StageType(described["stage"]), TableType(described["table_type"])
        self.database: str = described["database"]
        self.table: str = described["table"]
        self.path: str | None = described["path"]
        self.depends_on: list[str] = described["depends_on"]
        self.options: dict[str, Any] = typed(described["options"])
        self.custom_properties: dict[str, Any] = typed(described.get("custom_properties", {}))
        self.id, self.catalog = described.get("id"), described.get("catalog")
        self.warning_thresholds, self.exception_thresholds = (
            ValidationThreshold(**typed(described[key])) if key in described else None
            for key in ("warning_thresholds", "exception_thresholds")
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._described:
            raise AttributeError(name)
        return self._described[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.stage.value}.{self.database}.{self.table})"

    def qualified_table_name(self) -> str:
        return ".".join("`" + part.replace("`", "``") + "`" for part in (self.database, self.table))


class Read(Table):
    """`path` is the glob, for `spark.read.format(format).options(**options).schema(spark_schema).load(path)`."""

    @property
    def spark_schema(self) -> Any:
        from pyspark.sql.types import StructType

        if not (file := self._described["spark_schema"]):
            return None
        schema = StructType.fromJson(yaml.safe_load(Path(file).read_text(encoding="utf-8-sig")))
        corrupt = next(
            (value for key, value in self.options.items() if key.lower() == "columnnameofcorruptrecord"), None
        )
        return schema.add(corrupt, "string") if corrupt and corrupt not in schema.names else schema


class DeltaLake(Table):
    """`location` is where the table itself lives, and `None` if it is `managed`."""

    def __init__(self, described: dict[str, Any]) -> None:
        optional = ("partition_by", "cluster_by", "z_order_by", "delta_constraints", "sql", "vacuum")
        super().__init__(dict.fromkeys(optional) | described)
        self.location, self.managed = self.path, self.path is None
        self.delta_properties: dict[str, Any] = typed(described.get("delta_properties", {}))


class Write(Table):
    """Files that a program writes."""
