"""Headrace's Python API. Its modules have Seeknal's paths and names: start with `headrace.flow`."""

from ._binary import HeadraceError

__all__ = ["HeadraceError"]
