"""A connector, as a Flow's input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(kw_only=True)
class Extractor:
    source: str | None = None
    table: str | None = None
    id: str | None = None
    params: Mapping[str, Any] | None = None
    limit: int | None = None
    repartition: int | None = None
    connId: str | None = None
