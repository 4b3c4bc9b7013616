"""`delta.tables`, which takes the place of delta-spark's, since that calls a JVM."""

from __future__ import annotations

import importlib.util
import sys
import types
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

from .delta_changes import DeltaMergeBuilder, Target
from .delta_definitions import DeltaTableBuilder, by_path, literal

NOT_A_TABLE = ("DELTA_MISSING_DELTA_TABLE", "PATH_NOT_FOUND", "TABLE_OR_VIEW_NOT_FOUND")


class DeltaTable:
    def __init__(self, target: Target) -> None:
        self._target = target

    @classmethod
    def forPath(cls, sparkSession: Any, path: str, hadoopConf: dict[str, str] | None = None) -> DeltaTable:
        for key, value in (hadoopConf or {}).items():
            sparkSession.conf.set(f"spark.hadoop.{key}", value)
        return cls.forName(sparkSession, by_path(str(path)))

    @classmethod
    def forName(cls, sparkSession: Any, tableOrViewName: str) -> DeltaTable:
        # It fails unless there is a Delta table.
        sparkSession.sql(f"DESCRIBE HISTORY {tableOrViewName} LIMIT 1")
        return cls(Target(sparkSession, tableOrViewName))

    @classmethod
    def isDeltaTable(cls, sparkSession: Any, identifier: str) -> bool:
        try:
            cls.forPath(sparkSession, identifier)
        except AnalysisException as error:
            if any(name in str(error) for name in NOT_A_TABLE):
                return False
            raise
        return True

    @classmethod
    def create(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "CREATE TABLE", cls.forName)

    @classmethod
    def createIfNotExists(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "CREATE TABLE IF NOT EXISTS", cls.forName)

    @classmethod
    def createOrReplace(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "CREATE OR REPLACE TABLE", cls.forName)

    @classmethod
    def replace(cls, sparkSession: Any = None) -> DeltaTableBuilder:
        return DeltaTableBuilder(sparkSession, "REPLACE TABLE", cls.forName)

    def alias(self, aliasName: str) -> DeltaTable:
        return DeltaTable(self._target.aliased(aliasName))

    def toDF(self) -> Any:
        return self._target.frame()

    def delete(self, condition: Any = None) -> None:
        self._target.change("delete", F.lit(True) if condition is None else condition, {})

    def update(self, condition: Any = None, set: dict[str, Any] | None = None) -> None:
        if set is None:
            raise ValueError("`set` cannot be None.")
        self._target.change("update", F.lit(True) if condition is None else condition, set)

    def merge(self, source: Any, condition: Any) -> DeltaMergeBuilder:
        return DeltaMergeBuilder(self._target, source, condition)

    def history(self, limit: int | None = None) -> Any:
        return self._sql("DESCRIBE HISTORY", "" if limit is None else f"LIMIT {int(limit)}")

    def detail(self) -> Any:
        return self._sql("DESCRIBE DETAIL")

    def vacuum(self, retentionHours: float | None = None) -> Any:
        return self._sql("VACUUM", "" if retentionHours is None else f"RETAIN {float(retentionHours):f} HOURS")

    def optimize(self) -> DeltaOptimizeBuilder:
        return DeltaOptimizeBuilder(self, [])

    def restoreToVersion(self, version: int) -> Any:
        return self._sql("RESTORE TABLE", f"TO VERSION AS OF {int(version)}")

    def restoreToTimestamp(self, timestamp: str) -> Any:
        return self._sql("RESTORE TABLE", f"TO TIMESTAMP AS OF {literal(timestamp)}")

    def _sql(self, verb: str, rest: str = "") -> Any:
        return self._target.session.sql(f"{verb} {self._target.name} {rest}")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Headrace's DeltaTable has no `{name}`.")


class DeltaOptimizeBuilder:
    def __init__(self, table: DeltaTable, conditions: list[str]) -> None:
        self._table, self._conditions = table, conditions

    def where(self, partitionFilter: str) -> DeltaOptimizeBuilder:
        return DeltaOptimizeBuilder(self._table, [*self._conditions, f"({partitionFilter})"])

    def executeCompaction(self) -> Any:
        return self._table._sql("OPTIMIZE", self._where())

    def executeZOrderBy(self, *cols: Any) -> Any:
        names = cols[0] if len(cols) == 1 and not isinstance(cols[0], str) else cols
        return self._table._sql("OPTIMIZE", f"{self._where()} ZORDER BY ({', '.join(names)})")

    def _where(self) -> str:
        return f"WHERE {' AND '.join(self._conditions)}" if self._conditions else ""


def configure_spark_with_delta_pip(spark_session_builder: Any, extra_packages: list[str] | None = None) -> Any:
    """Delta is built in, so there is no package to add."""
    return spark_session_builder


def install() -> None:
    found = importlib.util.find_spec("delta")
    if found and found.origin and not Path(found.origin).with_name("pip_utils.py").exists():
        return  # The program has a module of its own by that name.
    functions = {"configure_spark_with_delta_pip": configure_spark_with_delta_pip}
    classes = {kind.__name__: kind for kind in (DeltaTable, DeltaMergeBuilder, DeltaOptimizeBuilder, DeltaTableBuilder)}
    # Programs rely on `from delta.tables import *` for these too.
    classes |= {name: getattr(sys.modules["pyspark.sql"], name) for name in ("Column", "DataFrame", "SparkSession")}
    modules = {name: types.ModuleType(name) for name in ("delta", "delta.tables", "delta.pip_utils")}
    vars(modules["delta.tables"]).update(classes)
    vars(modules["delta.pip_utils"]).update(functions)
    vars(modules["delta"]).update(functions, DeltaTable=DeltaTable, __path__=[], __all__=["DeltaTable", *functions])
    vars(modules["delta"]).update(tables=modules["delta.tables"], pip_utils=modules["delta.pip_utils"])
    sys.modules.update(modules)
