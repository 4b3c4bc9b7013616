"""Calls each shape of function on its part of the input."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from . import groups
from .channel import Channel
from .columns import converter, wrong_type
from .objects import to_objects
from .work import Call, Work

PerBatch = Callable[[pa.RecordBatch], pa.Array]


def serve(description: bytes, channel: Channel) -> None:
    work = Work(description, channel)
    call = work.calls[0]
    if whole := streaming(work, call):
        for column in whole(work, call):
            work.send([column])
    else:
        functions = [BY_BATCH[call.shape](work, call) for call in work.calls]
        for batch in work.batches:
            work.send([function(batch) for function in functions])
    collections.deque(work.batches, maxlen=0)


def streaming(work: Work, call: Call) -> Callable[[Work, Call], Iterable[pa.Array]] | None:
    """How to run a function that has the whole partition to itself."""
    if call.shape == "Aggregate":
        return None if work.keys is None else over_partitions
    if call.shape == "Scalar":
        return scalar_iterator if call.iterates else None
    return {"Map": map_partition, "GroupMap": map_groups, "Table": table_function}[call.shape]


def check_length(call: Call, returned: int, given: int) -> None:
    if returned != given:
        raise ValueError(f"[RESULT_ROWS_MISMATCH] `{call.name}` returned {returned} rows for {given}.")


def iterate(result: Any) -> Iterator[Any]:
    # A DataFrame is iterable too, by the names of its columns.
    if not isinstance(result, Iterable) or hasattr(result, "shape"):
        raise wrong_type("an iterator", result)
    return iter(result)


def rows_of(work: Work, call: Call, batch: pa.RecordBatch) -> Iterable[tuple[Any, ...]]:
    columns = [to_objects(column, work.binary_as_bytes) for column in call.pick(batch)]
    return zip(*columns) if columns else [()] * batch.num_rows  # noqa: B905


def scalar(work: Work, call: Call) -> PerBatch:
    convert, function = converter(work, call), call.positional(call.function)

    def by_row(batch: pa.RecordBatch) -> pa.Array:
        return convert.from_objects([function(*row) for row in rows_of(work, call, batch)])

    def by_column(batch: pa.RecordBatch) -> pa.Array:
        column = convert.from_column(function(*map(convert.argument, call.pick(batch))))
        check_length(call, len(column), batch.num_rows)
        return column

    return by_column if call.values in ("Pandas", "Arrow") else by_row


def scalar_iterator(work: Work, call: Call) -> Iterator[pa.Array]:
    convert, given, returned = converter(work, call), 0, 0

    def arguments(batch: pa.RecordBatch) -> Any:
        nonlocal given
        given += batch.num_rows
        values = tuple(map(convert.argument, call.pick(batch)))
        return values[0] if len(values) == 1 else values

    for result in iterate(call.function(map(arguments, work.batches))):
        column = convert.from_column(result)
        returned += len(column)
        check_length(call, max(returned, given), given)
        yield column
    check_length(call, returned, given + sum(batch.num_rows for batch in work.batches))


def aggregator(work: Work, call: Call) -> Callable[[Iterable[pa.StructArray]], pa.Array]:
    """Makes a value from each group, which has a field for each argument."""
    convert, function = converter(work, call), call.positional(call.function)

    def value(group: pa.StructArray) -> Any:
        values = tuple(map(convert.argument, group.flatten()))
        return function(iter([values[0] if len(values) == 1 else values])) if call.iterates else function(*values)

    return lambda groups: convert.from_values([value(group) for group in groups])


def aggregate(work: Work, call: Call) -> PerBatch:
    reduce = aggregator(work, call)

    def by_list(batch: pa.RecordBatch) -> pa.Array:
        (lists,) = call.pick(batch)
        return reduce(lists.slice(row, 1).flatten() for row in range(len(lists)))

    return by_list


def over_partitions(work: Work, call: Call) -> Iterator[pa.Array]:
    reduce = aggregator(work, call)
    partitions = (pa.concat_arrays([call.pick(piece)[0] for piece in group]) for group in groups.split(work.batches))
    return groups.gather(reduce([rows]).take(pa.repeat(0, len(rows))) for rows in partitions)


def named(call: Call, batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(call.pick(batch), call.names) if call.arguments else batch.select([])


def map_partition(work: Work, call: Call) -> Iterator[pa.Array]:
    convert = converter(work, call)
    frames = (convert.frame(named(call, batch)) for batch in work.batches)
    return map(convert.from_frame, iterate(call.function(frames)))


def map_groups(work: Work, call: Call) -> Iterator[pa.Array]:
    convert, is_cogroup = converter(work, call), call.names == [None, None]
    takes_key = call.takes_key(2 if is_cogroup else 1)

    def side(pieces: list[pa.RecordBatch], place: int) -> Any:
        return convert.group([pa.RecordBatch.from_struct_array(piece.column(place).drop_null()) for piece in pieces])

    def results(group: Iterator[pa.RecordBatch]) -> Iterable[Any]:
        first = next(group)
        key = [tuple(convert.key(first.column(place)) for place in work.keys or [])] if takes_key else []
        if call.iterates:
            frames = (convert.frame(named(call, piece)) for piece in itertools.chain([first], group))
            return iterate(call.function(*key, frames))
        pieces = [first, *group]
        if is_cogroup:
            return [call.function(*key, *(side(pieces, place) for place in call.arguments))]
        return [call.function(*key, convert.group([named(call, piece) for piece in pieces]))]

    return groups.gather(convert.from_frame(frame) for group in groups.split(work.batches) for frame in results(group))


def table_function(work: Work, call: Call) -> Iterator[pa.Array]:
    """An array of rows for each row."""
    convert, handler = converter(work, call), call.function()
    evaluate, terminate = call.positional(handler.eval), getattr(handler, "terminate", None)
    try:
        for number, batch in enumerate(work.batches):
            tables = [list(evaluate(*row) or ()) for row in rows_of(work, call, batch)]
            if terminate and (number or batch.num_rows > 1):
                raise NotImplementedError(f"`{call.name}` has `terminate`, so Headrace can call it on one row only.")
            tables[-1].extend(terminate and terminate() or ())
            yield convert.from_objects([[tuple(row) if type(row) is list else row for row in rows] for rows in tables])
    finally:
        getattr(handler, "cleanup", lambda: None)()


BY_BATCH = {"Scalar": scalar, "Aggregate": aggregate}
