"""Collects a pipeline's steps, and has the server check them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from pyspark.errors import PySparkException

from ._tasks import perform
from .errors import StepError, StepNameError
from .logging import PipelineLogger
from .models import BronzeStep, GoldStep, Rules, SilverStep, Step, TableStep, ValidationThresholds
from .pipeline import Pipeline


class PipelineBuilder:
    def __init__(
        self,
        spark: Any,
        schema: str,
        min_bronze_rate: float = 95.0,
        min_silver_rate: float = 98.0,
        min_gold_rate: float = 99.0,
        verbose: bool = True,
        logger: PipelineLogger | None = None,
        filter_columns_by_rules: bool = False,
        log_table: str | None = None,
    ) -> None:
        self.spark, self.schema, self.logger = spark, schema, logger or PipelineLogger(verbose=verbose)
        self.thresholds = ValidationThresholds(min_bronze_rate, min_silver_rate, min_gold_rate)
        self.filter_columns_by_rules, self.log_table = filter_columns_by_rules, log_table
        self.bronze_steps: dict[str, BronzeStep] = {}
        self.silver_steps: dict[str, SilverStep] = {}
        self.gold_steps: dict[str, GoldStep] = {}

    @classmethod
    def for_development(cls, spark: Any, schema: str, **options: Any) -> PipelineBuilder:
        return cls(spark, schema, **(_rates(80, 85, 90) | options))

    @classmethod
    def for_testing(cls, spark: Any, schema: str, **options: Any) -> PipelineBuilder:
        return cls(spark, schema, **(_rates(70, 75, 80) | options))

    @classmethod
    def for_production(cls, spark: Any, schema: str, **options: Any) -> PipelineBuilder:
        return cls(spark, schema, **options)

    def with_bronze_rules(self, *, name: str, rules: Rules, **options: Any) -> PipelineBuilder:
        """The options are `incremental_col`, `schema`, `filter_columns_by_rules` and `description`."""
        return self._add(self.bronze_steps, BronzeStep(name=name, rules=rules, **_described(options)))

    def add_silver_transform(
        self, *, name: str, transform: Callable[..., Any], rules: Rules, table_name: str, **options: Any
    ) -> PipelineBuilder:
        """`transform(spark, bronze_df, prior_silvers)`. The options are the fields of `SilverStep`."""
        step = SilverStep(name=name, transform=transform, rules=rules, table_name=table_name, **_described(options))
        step.source_bronze = step.source_bronze or next(reversed(self.bronze_steps), None)
        _check_known(step, [step.source_bronze], "bronze", self.bronze_steps)
        return self._add(self.silver_steps, step)

    def add_gold_transform(
        self, *, name: str, transform: Callable[..., Any], rules: Rules, table_name: str, **options: Any
    ) -> PipelineBuilder:
        """`transform(spark, silvers)`. The options are the fields of `GoldStep`."""
        step = GoldStep(name=name, transform=transform, rules=rules, table_name=table_name, **_described(options))
        step.source_silvers = list(self.silver_steps if step.source_silvers is None else step.source_silvers)
        _check_known(step, list(step.source_silvers), "silver", self.silver_steps)
        return self._add(self.gold_steps, step)

    def with_silver_rules(self, *, name: str, table_name: str, rules: Rules, **options: Any) -> PipelineBuilder:
        """Checks a table that exists, unless `optional`, and writes nothing."""
        step = SilverStep(name=name, rules=rules, table_name=table_name, rules_only=True, **_described(options))
        return self._add(self.silver_steps, step)

    def with_gold_rules(self, *, name: str, table_name: str, rules: Rules, **options: Any) -> PipelineBuilder:
        step = GoldStep(name=name, rules=rules, table_name=table_name, rules_only=True, **_described(options))
        return self._add(self.gold_steps, step)

    def validate_pipeline(self) -> list[str]:
        """What is wrong with the pipeline. No data is read."""
        try:
            self.to_pipeline()
        except ValueError as error:
            return [str(error)]
        return []

    def to_pipeline(self) -> Pipeline:
        verdicts: dict[str, dict[str, Any]] = {step.name: {} for step in self._steps}
        definition: dict[str, Any] = {
            "name": self.schema or None,
            "schema": self.schema,
            "thresholds": vars(self.thresholds),
            "filter_columns_by_rules": self.filter_columns_by_rules,
            "log_table": self.log_table,
        }
        for step in self._steps:
            keys = vars(step) | {"rules": _rules(step.rules, verdicts[step.name])}
            del keys["name"]
            if keys.pop("transform", None):
                keys["python"] = f"transforms:{step.name}"
            definition.setdefault(step.layer, {})[step.name] = keys
        try:
            defined = perform(self.spark, {"define": json.dumps(definition, default=str)})
            perform(self.spark, {"prepare": defined})
        except PySparkException as error:
            raise ValueError(str(error)) from None
        transforms = {step.name: step.transform for step in self._steps if isinstance(step, TableStep)}
        listed = {step.name for step in self.silver_steps.values() if step.source_silvers is not None}
        return Pipeline(self.spark, defined, transforms, verdicts, self.logger, listed)

    @property
    def _steps(self) -> list[Step]:
        return [*self.bronze_steps.values(), *self.silver_steps.values(), *self.gold_steps.values()]

    def _add(self, steps: dict[str, Any], step: Step) -> PipelineBuilder:
        if not step.name or not isinstance(step.name, str):
            raise StepNameError("The step's name cannot be empty", context=step.context)
        if any(other.name == step.name for other in self._steps):
            message = f"The step '{step.name}' already exists, so this one is a duplicate"
            raise StepNameError(message, context=step.context, suggestions=["Give the step another name."])
        steps[step.name] = step
        return self


def _rates(bronze: float, silver: float, gold: float) -> dict[str, Any]:
    return {"min_bronze_rate": bronze, "min_silver_rate": silver, "min_gold_rate": gold}


def _described(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "description"}


def _check_known(step: Step, names: list[str | None], layer: str, known: dict[str, Any]) -> None:
    for name in names:
        if name not in known:
            listed = f"The {layer} steps are: {', '.join(known) or 'none'}."
            raise StepError(
                f"The {layer} step '{name}' is not found. {listed}", context=step.context, suggestions=[listed]
            )


def _rules(rules: Rules, verdicts: dict[str, Any]) -> dict[str, Any]:
    """The rules as YAML has them. A `Column` goes into `verdicts`, under the name that it will have as a column."""

    def predicate(rule: Any) -> Any:
        if isinstance(rule, (str, int, float)) or type(rule).__module__ in ("datetime", "decimal"):
            return rule
        if isinstance(rule, (list, tuple, set)):
            return [predicate(part) for part in rule]
        name = f"__rule_{len(verdicts)}"
        verdicts[name] = rule
        return {"verdict": name, "text": repr(rule).removeprefix("Column<'").removesuffix("'>")}

    return {key: predicate(given) for key, given in rules.items()}
