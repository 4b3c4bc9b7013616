"""Turns the API's objects into the data of a Flow's file."""

import dataclasses
import enum
import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ._session import is_table


def refuse_table(table: object) -> NoReturn:
    raise ValueError(
        "A Flow that holds a table in memory can be run, but not exported or saved. Name a path or a table."
    )


def given_fields(value: Any) -> dict[str, Any]:
    pairs = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {name: item for name, item in pairs if item is not None}


def plain(value: Any, name_table: Callable[[Any], str] = refuse_table) -> Any:
    if is_table(value):
        return name_table(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return plain(given_fields(value), name_table)
    if isinstance(value, Mapping):
        return {key: plain(item, name_table) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, name_table) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A Flow cannot hold a {type(value).__name__}.")
