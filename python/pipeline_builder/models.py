"""Steps, thresholds and results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar

from .errors import ValidationError

Rules = dict[str, list[Any]]


class PipelineStatus(str, Enum):
    COMPLETED = "completed"
    FAILED = "failed"
    SKIPPED = "skipped"

    def __str__(self) -> str:
        return self.value


@dataclass
class ValidationThresholds:
    """The least rate of valid rows in each layer, in percent."""

    bronze: float = 95.0
    silver: float = 98.0
    gold: float = 99.0


@dataclass(kw_only=True)
class Step:
    layer: ClassVar[str]
    name: str
    rules: Rules
    schema: str | None = None
    filter_columns_by_rules: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rules, dict) or not self.rules:
            advice = "Give a column a predicate, as in rules={'id': ['not_null']}."
            raise ValidationError("Rules must be a non-empty dictionary", context=self.context, suggestions=[advice])

    @property
    def context(self) -> dict[str, Any]:
        return {"step_name": self.name, "step_type": self.layer}


@dataclass(kw_only=True)
class BronzeStep(Step):
    layer = "bronze"
    incremental_col: str | None = None


@dataclass(kw_only=True)
class TableStep(Step):
    table_name: str
    transform: Callable[..., Any] | None = None
    source_silvers: list[str] | None = None
    quarantine: str | None = None
    rules_only: bool = False
    optional: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rules_only and not callable(self.transform):
            raise ValidationError("The transform must be a function", context=self.context)
        if not self.table_name:
            raise ValidationError("The table name must be a non-empty string", context=self.context)


@dataclass(kw_only=True)
class SilverStep(TableStep):
    layer = "silver"
    source_bronze: str | None = None
    watermark_col: str | None = None


@dataclass(kw_only=True)
class GoldStep(TableStep):
    layer = "gold"


class StepResult(dict[str, Any]):
    """Its entries are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass
class PipelineReport:
    run_id: str
    mode: str
    duration_seconds: float = 0.0
    bronze_results: dict[str, StepResult] = field(default_factory=dict)
    silver_results: dict[str, StepResult] = field(default_factory=dict)
    gold_results: dict[str, StepResult] = field(default_factory=dict)
    # As the run log takes it.
    record: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def results(self) -> dict[str, StepResult]:
        return self.bronze_results | self.silver_results | self.gold_results

    @property
    def total_steps(self) -> int:
        return len(self.results)

    @property
    def successful_steps(self) -> int:
        return sum(result.status == PipelineStatus.COMPLETED for result in self.results.values())

    @property
    def failed_steps(self) -> int:
        return len(self.errors)

    @property
    def errors(self) -> list[str]:
        failed = {name: result for name, result in self.results.items() if result.status == PipelineStatus.FAILED}
        return [f"{name}: {result.error}" for name, result in failed.items()]

    @property
    def success(self) -> bool:
        return not self.errors

    @property
    def status(self) -> PipelineStatus:
        return PipelineStatus.COMPLETED if self.success else PipelineStatus.FAILED
