"""Python objects, for functions that take one row at a time."""

from __future__ import annotations

import array
import datetime
import decimal
import functools
import math
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import types as T

Convert = Callable[[Any], Any]

# PySpark before 4.1 gives a function a bytearray.
HAS_BYTES = tuple(map(int, pyspark.__version__.split(".")[:2])) >= (4, 1)
INTEGER_BITS: dict[type, int] = {T.ByteType: 8, T.ShortType: 16, T.IntegerType: 32, T.LongType: 64}


def to_objects(column: pa.Array, as_bytes: bool) -> list[Any]:
    convert = _reader(column.type, as_bytes and HAS_BYTES)
    values: list[Any] = column.to_pylist()
    return values if convert is None else [convert(value) for value in values]


def _keeping_none(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)


def _reader(kind: pa.DataType, as_bytes: bool) -> Convert | None:
    """What makes PySpark's object from Arrow's, if they differ."""

    def inner(kind: pa.DataType) -> Convert:
        return _reader(kind, as_bytes) or (lambda value: value)

    if pa.types.is_struct(kind):
        fields = [(field.name, inner(field.type)) for field in kind]
        names = [name for name, _ in fields]
        return _keeping_none(lambda row: T._create_row(names, [read(row[name]) for name, read in fields]))
    if pa.types.is_map(kind):
        key, item = inner(kind.key_type), inner(kind.item_type)
        return _keeping_none(lambda pairs: {key(k): item(v) for k, v in pairs})
    if pa.types.is_list(kind) and (element := _reader(kind.value_type, as_bytes)):
        return _keeping_none(lambda values: list(map(element, values)))
    if pa.types.is_timestamp(kind) and kind.tz:
        # As in Spark, it is the time in the worker's zone, and not in the session's.
        return _keeping_none(lambda instant: instant.astimezone().replace(tzinfo=None))
    return _keeping_none(bytearray) if pa.types.is_binary(kind) and not as_bytes else None


def checked_writer(kind: T.DataType) -> Convert:
    """PySpark's own conversion, which fails on a value of the wrong type."""
    try:
        from pyspark.sql.conversion import LocalDataToArrowConversion
    except ImportError:
        return lenient_writer(kind)
    return LocalDataToArrowConversion._create_converter(kind)


def lenient_writer(kind: T.DataType) -> Convert:
    """The conversion that Spark's JVM makes of an unpickled value: one of the wrong type is NULL."""

    def only(accepted: type | tuple[type, ...], convert: Convert) -> Convert:
        return lambda value: convert(value) if isinstance(_picklable(value), accepted) else None

    if bits := INTEGER_BITS.get(type(kind)):
        return functools.partial(_integer, half=1 << (bits - 1))
    if isinstance(kind, (T.FloatType, T.DoubleType)):
        return only(float, float)
    if isinstance(kind, T.BooleanType):
        return only(bool, bool)
    if isinstance(kind, T.StringType):
        return lambda value: value if value is None or type(value) is str else _java_text(value)
    if isinstance(kind, T.BinaryType):
        return only((str, bytes, bytearray), lambda value: value.encode() if isinstance(value, str) else bytes(value))
    if isinstance(kind, T.DecimalType):
        return only(decimal.Decimal, functools.partial(_decimal, kind=kind))
    if isinstance(kind, T.ArrayType):
        element = lenient_writer(kind.elementType)
        return only((list, tuple, array.array), lambda values: [element(value) for value in values])
    if isinstance(kind, T.MapType):
        key, item = lenient_writer(kind.keyType), lenient_writer(kind.valueType)
        return only(dict, lambda pairs: [(key(k), item(v)) for k, v in pairs.items()])
    if isinstance(kind, T.StructType):
        writers = [lenient_writer(field.dataType) for field in kind]
        return _keeping_none(functools.partial(_struct, names=kind.names, writers=writers))
    if isinstance(kind, (T.DateType, T.TimestampType, T.TimestampNTZType, T.DayTimeIntervalType)):
        return kind.toInternal
    return (lambda _: None) if isinstance(kind, T.NullType) else (lambda value: value)


def _picklable(value: Any) -> Any:
    if type(value).__module__ == "numpy":
        raise TypeError(f"A UDF without Arrow cannot return a numpy.{type(value).__name__}. Convert it with .tolist().")
    return value


def _integer(value: Any, half: int) -> int | None:
    if not isinstance(_picklable(value), int) or isinstance(value, bool) or not -(1 << 63) <= value < 1 << 63:
        return None
    return (int(value) + half) % (2 * half) - half


def _decimal(value: decimal.Decimal, kind: T.DecimalType) -> decimal.Decimal:
    context = decimal.Context(prec=kind.precision, rounding=decimal.ROUND_HALF_UP, traps=[])
    rounded = value.quantize(decimal.Decimal(1).scaleb(-kind.scale), context=context)
    if not rounded.is_finite():
        raise ArithmeticError(f"[NUMERIC_VALUE_OUT_OF_RANGE] The function returned {value} for {kind.simpleString()}.")
    return rounded


def _struct(value: Any, names: list[str], writers: list[Convert]) -> tuple[Any, ...]:
    if not isinstance(value, (tuple, list)):
        value = [(value if isinstance(value, dict) else vars(value)).get(name) for name in names]
    if len(value) != len(names):
        raise ValueError(f"The function returned {len(value)} values for a struct of {len(names)} fields.")
    return tuple(write(value[place]) for place, write in enumerate(writers))


def _java_text(value: Any) -> str:
    if _picklable(value) is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, float):
        return _java_double(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_java_text, value))}]"
    if isinstance(value, (str, int, decimal.Decimal)):
        return str.__str__(value) if isinstance(value, str) else str(value)
    if isinstance(value, dict) and len(value) <= 1:
        return "{" + "".join(f"{_java_text(key)}={_java_text(item)}" for key, item in value.items()) + "}"
    hint = "isoformat()" if isinstance(value, datetime.date) else "str() or json.dumps()"
    raise TypeError(
        f"The function returned a {type(value).__name__} for a STRING, of which Spark would store Java's own text. "
        f"Declare its return type, or convert it with {hint}."
    )


def _java_double(value: float) -> str:
    if not math.isfinite(value):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[repr(value)]
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    digits, exponent = f"{decimal.Decimal(repr(value)).normalize():E}".split("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"
