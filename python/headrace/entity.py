"""What a feature group's rows are about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Entity:
    name: str
    join_keys: Sequence[str] | None = None
    pii_keys: Sequence[str] | None = None
    description: str | None = None

    def get_or_create(self) -> Entity:
        """An entity is stored with each group that names it, so there is nothing to create."""
        return self
