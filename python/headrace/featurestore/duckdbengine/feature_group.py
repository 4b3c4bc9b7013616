"""A feature group, as a Flow's input or output."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...entity import Entity


@dataclass
class Materialization:
    event_time_col: str | None = None
    offline_store_path: str | os.PathLike[str] | None = None
    offline: bool | None = None
    online: bool | None = None
    mode: str | None = None


@dataclass
class FeatureGroupDuckDB:
    name: str
    entity: Entity
    materialization: Materialization | None = None
    project: str = "default"
    description: str | None = None
    features: Sequence[str] | None = None
    version: int | None = None

    def get_or_create(self) -> FeatureGroupDuckDB:
        """A group's folder follows from its names, and the first write makes it."""
        return self

    def get_version(self, version: int) -> FeatureGroupDuckDB:
        """The group as its Nth write left it, counted from 1, for use as an input."""
        return replace(self, version=version)
