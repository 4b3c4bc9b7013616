"""What a pipeline raises."""

from typing import Any


class PipelineError(Exception):
    """`report` is the result of the run that failed, if one did."""

    def __init__(
        self,
        message: str,
        *,
        context: dict[str, Any] | None = None,
        suggestions: list[str] | None = None,
        report: Any = None,
    ) -> None:
        super().__init__(message)
        self.message, self.context, self.suggestions, self.report = message, context or {}, suggestions or [], report


class StepError(PipelineError):
    """A reference to no step, or a transform that failed."""


class ValidationError(PipelineError):
    """A step that is wrongly defined, or a missed threshold. `failed_rules` counts the rows that broke each rule."""

    def __init__(self, message: str, *, failed_rules: dict[str, int] | None = None, **details: Any) -> None:
        super().__init__(message, **details)
        self.failed_rules = failed_rules or {}


class StepNameError(StepError, ValidationError):
    """A name that is empty or taken, for which SparkForge's guide and its code raise different errors."""
