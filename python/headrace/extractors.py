"""Inputs that Python computes."""

from abc import ABC, abstractmethod

import pyarrow as pa


class BaseExtractor(ABC):
    @abstractmethod
    def extract(self) -> pa.Table:
        """Called once for each run, in the program's own process."""
