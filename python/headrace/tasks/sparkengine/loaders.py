"""A connector, as a Flow's output."""

from collections.abc import Sequence
from dataclasses import dataclass

from .extractors import Extractor


@dataclass(kw_only=True)
class Loader(Extractor):
    partitions: Sequence[str] | None = None
    path: str | None = None
