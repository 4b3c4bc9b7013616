"""PySpark's `SparkSession`, served by Headrace, for a program that is not started by `headrace submit`."""

from . import _session

_session.attach()

from pyspark.sql import SparkSession  # noqa: E402

__all__ = ["SparkSession"]
