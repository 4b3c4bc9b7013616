"""Timeslices and table lists, under the names that `yetl` exports."""

from .config import Config, TableMapping
from .tables import DeltaLake, Read, StageType, Table, TableType, ValidationThreshold, Write
from .timeslice import Timeslice, TimesliceNow, TimesliceUtcNow

__all__ = [
    "Config",
    "DeltaLake",
    "Read",
    "StageType",
    "Table",
    "TableMapping",
    "TableType",
    "Timeslice",
    "TimesliceNow",
    "TimesliceUtcNow",
    "ValidationThreshold",
    "Write",
]
