"""Feature groups that are kept as Parquet."""

from .feature_group import FeatureGroupDuckDB, Materialization

__all__ = ["FeatureGroupDuckDB", "Materialization"]
