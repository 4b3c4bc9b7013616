"""What a node's body is given."""

from collections.abc import Callable
from functools import cached_property
from typing import Any


class PipelineContext:
    def __init__(self, inputs: dict[str, str], params: dict[str, Any]) -> None:
        self._inputs = inputs
        self.params = params

    def ref(self, node_id: str) -> Any:
        """That node's result, as a pandas DataFrame."""
        import pyarrow.parquet as pq

        if node_id.lower() not in self._inputs:
            known = ", ".join(self._inputs) or "none"
            raise LookupError(f"`{node_id}` is not among the node's inputs, which are: {known}. Add it to `inputs`.")
        return pq.read_table(self._inputs[node_id.lower()], partitioning=None).to_pandas()

    @cached_property
    def duckdb(self) -> Any:
        """A DuckDB connection, which sees the calling function's DataFrames by name."""
        import duckdb

        return duckdb.connect()

    def get_param(self, name: str, default: Any = None, type: Callable[[Any], Any] | None = None) -> Any:
        value = self.params.get(name, default)
        if type is bool and isinstance(value, str):
            return value.lower() in ("true", "yes", "on", "1")
        return value if type is None or value is None else type(value)
