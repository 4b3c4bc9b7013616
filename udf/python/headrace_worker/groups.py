"""Cuts sorted batches into groups, and gathers small results into batches."""

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

ROWS_PER_BATCH = 8192


def split(batches: Iterable[pa.RecordBatch]) -> Iterator[Iterator[pa.RecordBatch]]:
    """The pieces of each group. A batch's last column marks the rows that start one."""

    def pieces() -> Iterator[tuple[int, pa.RecordBatch]]:
        group = 0
        for batch in batches:
            start = 0
            for end in pc.indices_nonzero(batch.columns[-1]).to_pylist():
                if end > start:
                    yield group, batch.slice(start, end - start)
                group, start = group + 1, end
            yield group, batch.slice(start)

    for _, numbered in itertools.groupby(pieces(), key=lambda piece: piece[0]):
        yield (batch for _, batch in numbered)


def gather(columns: Iterable[pa.Array]) -> Iterator[pa.Array]:
    held, rows = [], 0
    for column in columns:
        held.append(column)
        rows += len(column)
        if rows >= ROWS_PER_BATCH or len(held) >= ROWS_PER_BATCH:
            yield pa.concat_arrays(held)
            held, rows = [], 0
    if held:
        yield pa.concat_arrays(held)
