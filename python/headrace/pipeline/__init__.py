"""Python nodes of a project. While Headrace runs one, these names also import from `seeknal.pipeline`."""

from .context import PipelineContext
from .decorators import feature_group, materialize, source, transform
from .materialization import Materialization, OfflineConfig, OnlineConfig

__all__ = [
    "Materialization",
    "OfflineConfig",
    "OnlineConfig",
    "PipelineContext",
    "feature_group",
    "materialize",
    "source",
    "transform",
]
