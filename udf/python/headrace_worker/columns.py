"""Converts between the engine's columns and what a function takes and returns, as PySpark's own worker does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql.pandas.types import _create_converter_from_pandas, _create_converter_to_pandas
from pyspark.sql.types import DataType, StructType

from .objects import checked_writer, lenient_writer
from .work import Call, Work, spark_type


def older_to_pandas(column: pa.Array, kind: DataType, *, timezone: str, df_for_struct: bool) -> Any:
    if df_for_struct and isinstance(kind, StructType):
        fields = [(field, kind[place].dataType) for place, field in enumerate(column.flatten())]
        return side_by_side(
            [older_to_pandas(*each, timezone=timezone, df_for_struct=False) for each in fields], kind.names
        )
    convert = _create_converter_to_pandas(kind, True, timezone=timezone, struct_in_pandas="dict")
    return convert(column.to_pandas(date_as_object=True))


def side_by_side(columns: list[Any], names: list[str]) -> Any:
    frame = pd.DataFrame(dict(enumerate(columns)), copy=True)
    frame.columns = names
    return frame


try:
    from pyspark.sql.conversion import ArrowArrayToPandasConversion

    to_pandas: Any = ArrowArrayToPandasConversion.convert
except (ImportError, AttributeError):
    to_pandas = older_to_pandas


def wrong_type(wanted: str, value: Any) -> TypeError:
    return TypeError(f"[UDF_RETURN_TYPE] The function must return {wanted}, not {type(value).__name__}.")


def check_columns(found: Sequence[Any], wanted: Sequence[str], by_name: bool) -> None:
    if by_name and set(found) != set(wanted):
        missing, extra = sorted(set(wanted) - set(found)), sorted(map(str, set(found) - set(wanted)))
        raise ValueError(
            "[RESULT_COLUMN_NAMES_MISMATCH] The returned columns do not match the schema. "
            f"Missing: {', '.join(missing) or 'none'}. Unexpected: {', '.join(extra) or 'none'}."
        )
    if len(found) != len(wanted):
        raise ValueError(f"[RESULT_COLUMN_SCHEMA_MISMATCH] The schema has {len(wanted)} columns, not {len(found)}.")


class Converter:
    def __init__(self, work: Work, call: Call) -> None:
        self.work, self.call = work, call

    def from_objects(self, values: list[Any]) -> pa.Array:
        writer = lenient_writer if self.call.values == "Pickled" else checked_writer
        values = list(map(writer(self.call.returns), values))
        try:
            return pa.array(values, self.call.result)
        except pa.ArrowInvalid:
            return pa.array(values).cast(self.call.result, safe=self.work.safe_casts)


class ArrowConverter(Converter):
    def argument(self, column: pa.Array) -> Any:
        return column

    def key(self, column: pa.Array) -> Any:
        return column[0]

    def frame(self, batch: pa.RecordBatch) -> Any:
        return batch

    def group(self, batches: list[pa.RecordBatch]) -> Any:
        return pa.Table.from_batches(batches)

    def from_values(self, values: list[Any]) -> pa.Array:
        return pa.concat_arrays([self.from_column(pa.array([value])) for value in values])

    def from_column(self, column: Any) -> pa.Array:
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        return (column if isinstance(column, pa.Array) else pa.array(column)).cast(self.call.result)

    def from_frame(self, frame: Any) -> pa.Array:
        if not isinstance(frame, (pa.RecordBatch, pa.Table)):
            raise wrong_type("pyarrow's Table or RecordBatch", frame)
        fields = list(self.call.result)
        if not frame.num_columns and not frame.num_rows:
            return pa.array([], self.call.result)
        by_name = self.call.shape == "GroupMap"
        check_columns(frame.schema.names, [field.name for field in fields], by_name)
        columns = [frame.column(field.name if by_name else place) for place, field in enumerate(fields)]
        whole = [column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column for column in columns]
        cast = [whole[place].cast(field.type) for place, field in enumerate(fields)]
        return pa.StructArray.from_arrays(cast, fields=fields)


class PandasConverter(Converter):
    def __init__(self, work: Work, call: Call) -> None:
        super().__init__(work, call)
        self._types: dict[pa.DataType, DataType] = {}
        self._writers: dict[int, Any] = {}

    def argument(self, column: pa.Array) -> Any:
        return self._series(column, df_for_struct=self.call.shape == "Scalar")

    def key(self, column: pa.Array) -> Any:
        return self._series(column.slice(0, 1)).iloc[0]

    def frame(self, batch: pa.RecordBatch) -> Any:
        if self.call.shape == "Map" and batch.num_columns:
            return self._series(pa.StructArray.from_arrays(batch.columns, batch.schema.names), df_for_struct=True)
        return self.group([batch])

    def group(self, batches: list[pa.RecordBatch]) -> Any:
        table = pa.Table.from_batches(batches)
        return side_by_side([self._series(column.combine_chunks()) for column in table.columns], table.column_names)

    def from_values(self, values: list[Any]) -> pa.Array:
        # One dtype for all would turn large integers into floats beside a None.
        is_uniform = len(set(map(type, values))) == 1
        parts = [values] if is_uniform else [[value] for value in values]
        return pa.concat_arrays([self._array(pd.Series(part), self.call.returns, self.call.result) for part in parts])

    def from_column(self, column: Any) -> pa.Array:
        if isinstance(self.call.returns, StructType):
            return self.from_frame(column)
        if not isinstance(column, pd.Series):
            raise wrong_type("a pandas.Series", column)
        return self._array(column, self.call.returns, self.call.result)

    def from_frame(self, frame: Any) -> pa.Array:
        if not isinstance(frame, pd.DataFrame):
            raise wrong_type("a pandas.DataFrame", frame)
        if frame.columns.empty:
            return pa.array([{}] * len(frame), self.call.result)
        fields, returns = list(self.call.result), self.call.returns
        assert isinstance(returns, StructType)
        by_name = any(isinstance(name, str) for name in frame.columns)
        # Only `applyInPandas` minds further columns.
        found = [name for name in frame.columns if name in returns.names] if by_name else frame.columns[: len(fields)]
        check_columns(list(frame.columns if self.call.shape == "GroupMap" else found), returns.names, by_name)
        columns = [
            self._array(frame[field.name] if by_name else frame.iloc[:, place], returns[place].dataType, field.type)
            for place, field in enumerate(fields)
        ]
        return pa.StructArray.from_arrays(columns, fields=fields)

    def _series(self, column: pa.Array, df_for_struct: bool = False) -> Any:
        if column.type not in self._types:
            self._types[column.type] = spark_type(column.type)
        return to_pandas(column, self._types[column.type], timezone=self.work.time_zone, df_for_struct=df_for_struct)

    def _array(self, series: Any, returns: DataType, result: pa.DataType) -> pa.Array:
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.astype(series.dtype.categories.dtype)
        if id(returns) not in self._writers:
            self._writers[id(returns)] = _create_converter_from_pandas(
                returns, timezone=self.work.time_zone, error_on_duplicated_field_names=False
            )
        series, safe = self._writers[id(returns)](series), self.work.safe_casts
        try:
            try:
                array = pa.Array.from_pandas(series, type=result, safe=safe)
            except pa.ArrowInvalid:
                array = pa.Array.from_pandas(series).cast(result, safe=safe)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{self.call.name}` returned values of dtype {series.dtype} that do not fit "
                f"{returns.simpleString()}: {error}"
            ) from None
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def converter(work: Work, call: Call) -> ArrowConverter | PandasConverter:
    return (PandasConverter if call.values == "Pandas" else ArrowConverter)(work, call)
