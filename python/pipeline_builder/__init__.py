"""Medallion pipelines under SparkForge's names, for a Spark session that Headrace serves.

This package calls the transforms. Order, rules, thresholds, watermarks and writes are the server's.
"""

from .builder import PipelineBuilder
from .pipeline import LogWriter, Pipeline

__all__ = ["LogWriter", "Pipeline", "PipelineBuilder"]
