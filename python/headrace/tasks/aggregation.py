"""What the aggregators of both dialects share. An aggregator expands into stages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .stages import ColumnRenamed, Stage

LATEST = "_latest_date"


@dataclass
class ColByExpression:
    newName: str
    expression: str


@dataclass
class RenamedCols:
    name: str
    newName: str


@dataclass(kw_only=True)
class Aggregation(ABC):
    group_by_cols: Sequence[str]
    aggregators: Sequence[Any]
    pre_stages: Sequence[Stage] | None = None
    post_stages: Sequence[Stage] | None = None
    renamed_cols: Sequence[RenamedCols] | None = None
    col_by_expression: Sequence[ColByExpression] | None = None
    pivot_key_col: str | None = None
    pivot_value_cols: Sequence[str] | None = None

    def stages(self) -> list[Stage]:
        return self._around([], self.group_by_cols, [])

    @abstractmethod
    def _around(self, before: list[Stage], keys: Sequence[str], after: list[Stage]) -> list[Stage]:
        """All the stages, with `before` and `after` next to the grouping by `keys`."""


@dataclass(kw_only=True)
class LastNDays(Aggregation):
    """Aggregates the rows dated from `window` days before the input's latest date. `date_col` then holds that date."""

    window: int
    date_col: str
    date_pattern: str = "yyyyMMdd"

    def stages(self) -> list[Stage]:
        rename = ColumnRenamed(inputCol=LATEST, outputCol=self.date_col)
        return self._around(self._recent_rows(), [*self.group_by_cols, LATEST], [rename])

    @abstractmethod
    def _recent_rows(self) -> list[Stage]:
        """Stages that add the column `LATEST` and drop older rows."""
