"""What the engine asks for: the functions, and the batches to call them on."""

from __future__ import annotations

import inspect
import json
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType
from pyspark.taskcontext import TaskContext

from .channel import BATCH, Channel


def spark_type(arrow_type: pa.DataType) -> DataType:
    return from_arrow_type(arrow_type, prefer_timestamp_ntz=True)


@dataclass
class Call:
    name: str
    shape: str
    values: str
    iterates: bool
    python_version: str
    # Places in each batch, and the name of each argument that has one.
    arguments: list[int]
    names: list[str | None]
    function: Any
    returns: DataType
    # The type of the column that the engine expects.
    result: pa.DataType

    def pick(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return [batch.column(place) for place in self.arguments]

    def positional(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, taking the named arguments by position too."""
        named = [name for name in self.names if name]
        if not named:
            return function
        count = len(self.names) - len(named)
        return lambda *values: function(*values[:count], **dict(zip(named, values[count:])))  # noqa: B905

    def takes_key(self, frames: int) -> bool:
        return len(inspect.getfullargspec(self.function).args) - inspect.ismethod(self.function) > frames


class Work:
    def __init__(self, description: bytes, channel: Channel) -> None:
        fields = json.loads(description)
        self._channel = channel
        self.keys: list[int] | None = fields["keys"]
        self.time_zone: str = fields["time_zone"]
        self.safe_casts: bool = fields["safe_casts"]
        self.binary_as_bytes: bool = fields["binary_as_bytes"]
        context: Any = TaskContext._getOrCreate()
        context._partitionId, context._attemptNumber, context._localProperties = fields["partition"], 0, {}
        self.batches = self._receive()
        results = next(self.batches).schema.types
        self.calls = [self._call(call, results[place]) for place, call in enumerate(fields["calls"])]

    def send(self, columns: Sequence[pa.Array]) -> None:
        batch = pa.RecordBatch.from_arrays(list(columns), [f"_{place}" for place in range(len(columns))])
        if batch.num_rows:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            self._channel.send(BATCH, sink.getvalue())

    def _call(self, fields: dict[str, Any], result: pa.DataType) -> Call:
        own, theirs = f"{sys.version_info.major}.{sys.version_info.minor}", fields["python_version"]
        if own != theirs:
            raise RuntimeError(
                f"[PYTHON_VERSION_MISMATCH] The program runs on Python {theirs}, and its functions on {own} "
                f"({sys.executable}). Give both the same version with PYSPARK_PYTHON."
            )
        loaded = pickle.loads(self._channel.receive()[1])
        function, returns = (loaded, spark_type(result)) if fields["shape"] == "Table" else loaded
        return Call(**fields, function=function, returns=returns, result=result)

    def _receive(self) -> Iterator[pa.RecordBatch]:
        while (frame := self._channel.receive())[0] == BATCH:
            yield pa.ipc.open_stream(frame[1]).read_next_batch()
