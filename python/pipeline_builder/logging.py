"""A pipeline's lines of progress."""

import logging
from typing import Any


class PipelineLogger:
    """Writes to standard error. Keywords follow a message as `name=value`."""

    def __init__(self, name: str = "PipelineRunner", level: int | str = "INFO", verbose: bool = True) -> None:
        self.logger = logging.Logger(name, level.upper() if isinstance(level, str) else level)
        self.logger.addHandler(logging.StreamHandler() if verbose else logging.NullHandler())

    def _log(self, level: int, message: str, details: dict[str, Any]) -> None:
        self.logger.log(level, " ".join([message, *(f"{name}={value}" for name, value in details.items())]))

    def debug(self, message: str, **details: Any) -> None:
        self._log(logging.DEBUG, message, details)

    def info(self, message: str, **details: Any) -> None:
        self._log(logging.INFO, message, details)

    def warning(self, message: str, **details: Any) -> None:
        self._log(logging.WARNING, message, details)

    def error(self, message: str, **details: Any) -> None:
        self._log(logging.ERROR, message, details)
