"""Tasks that mean what DuckDB means."""

from .duckdb import DuckDBTask

__all__ = ["DuckDBTask"]
