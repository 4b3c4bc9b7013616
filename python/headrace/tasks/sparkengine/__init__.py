"""Tasks that mean what Spark 3.5 means, with ANSI mode off."""

from .extractors import Extractor
from .loaders import Loader
from .sparkengine import SparkEngineTask

__all__ = ["Extractor", "Loader", "SparkEngineTask"]
