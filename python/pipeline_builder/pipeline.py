"""Runs a pipeline: each transform here, and all else on the server."""

import copy
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from pyspark.errors import PySparkException

from ._tasks import perform, quoted
from .errors import PipelineError, StepError, ValidationError
from .logging import PipelineLogger
from .models import PipelineReport, PipelineStatus, StepResult

Sources = Mapping[str, Any] | None
MISSED_THRESHOLD = "VALIDATION_THRESHOLD_MISSED"


class Pipeline:
    """`definition` is as the server gave it, with its steps in order.

    `verdicts` has each step's `Column` rules. A silver that is not among `listed` also sees all earlier silvers.
    """

    def __init__(
        self,
        spark: Any,
        definition: dict[str, Any],
        transforms: Mapping[str, Callable[..., Any] | None],
        verdicts: Mapping[str, Mapping[str, Any]],
        logger: PipelineLogger,
        listed: Collection[str] = (),
    ) -> None:
        self.spark, self.definition, self.logger = spark, definition, logger
        self.transforms, self.verdicts, self.listed = transforms, verdicts, listed

    def run_initial_load(self, bronze_sources: Sources = None) -> PipelineReport:
        return self.run("initial", bronze_sources)

    def run_incremental(self, bronze_sources: Sources = None) -> PipelineReport:
        return self.run("incremental", bronze_sources)

    def run_full_refresh(self, bronze_sources: Sources = None) -> PipelineReport:
        return self.run("full_refresh", bronze_sources)

    def run_validation_only(self, bronze_sources: Sources = None) -> PipelineReport:
        return self.run("validation_only", bronze_sources)

    run_validation = run_validation_only

    def execute_bronze_step(self, name: str, sources: Sources = None) -> StepResult:
        """Runs one step of any layer. A silver appends if it has a watermark, and otherwise overwrites."""
        steps = {step["name"]: step for step in self.definition["steps"]}
        if name not in steps:
            raise StepError(
                f"There is no step '{name}'. The steps are: {', '.join(steps)}.", context={"step_name": name}
            )
        return self.run("incremental" if steps[name]["mark"] else "initial", sources, name).results[name]

    execute_silver_step = execute_gold_step = execute_bronze_step

    def run(self, mode: str, sources: Sources = None, only: str | None = None) -> PipelineReport:
        """Raises for the first step that failed, once all that could run have."""
        run = _Run(self, mode, sources or {}, only)
        try:
            report = run.steps()
        finally:
            for view in reversed(run.views):
                with suppress(PySparkException):
                    self.spark.sql(f"DROP VIEW IF EXISTS {view}")
        if self.definition["log_table"] and mode != "validation_only":
            perform(self.spark, {"log": {"table": self.definition["log_table"], "run": report.record}})
        if run.failures:
            run.failures[0].report = report
            raise run.failures[0]
        return report


class _Run:
    def __init__(self, pipeline: Pipeline, mode: str, sources: Mapping[str, Any], only: str | None) -> None:
        self.pipeline, self.spark, self.mode, self.sources, self.only = pipeline, pipeline.spark, mode, sources, only
        self.definition = perform(self.spark, {"prepare": copy.deepcopy(pipeline.definition)})
        self.by_name = {step["name"]: step for step in self.definition["steps"]}
        self.report = PipelineReport(str(uuid.uuid4()), mode)
        self.views: list[str] = []
        self.failures: list[PipelineError] = []

    def steps(self) -> PipelineReport:
        started = _now()
        records = [self.step(step) for name, step in self.by_name.items() if self.only in (None, name)]
        ended = _now()
        self.report.duration_seconds = (ended - started).total_seconds()
        self.report.record = {
            "run_id": self.report.run_id,
            "mode": self.mode,
            "pipeline": self.definition["name"],
            "schema": self.definition["schema"],
            "started": started.isoformat(),
            "ended": ended.isoformat(),
            "steps": records,
        }
        return self.report

    def step(self, step: dict[str, Any]) -> dict[str, Any]:
        name, started, context = step["name"], _now(), {"step_name": step["name"], "step_type": step["layer"]}
        status, error = PipelineStatus.COMPLETED, None
        found: dict[str, Any] = {}
        if broken := [other for other in step["inputs"] if self.is_broken(other)]:
            status, error = PipelineStatus.SKIPPED, f"Skipped, since {broken[0]} did not complete."
        else:
            try:
                found = self.findings(step)
                if fault := found["error"]:
                    raise _raised(fault, found["failed_rules"], context)
            except Exception as cause:
                status, error = PipelineStatus.FAILED, str(cause)
                failure = cause if found else StepError(f"The step '{name}' failed: {cause}", context=context)
                assert isinstance(failure, PipelineError)
                failure.__cause__ = None if found else cause
                self.failures.append(failure)
        ended = _now()
        table = ".".join(step["table"]) if step["table"] else None
        vars(self.report)[f"{step['layer']}_results"][name] = StepResult(
            found | {"status": status, "error": error, "output_table": table},
            duration=(ended - started).total_seconds(),
            rows_processed=found.get("total_rows") or 0,
            validation_rate=found.get("validation_rate"),
        )
        counts = f"{found.get('valid_rows') or 0} of {found.get('total_rows') or 0} rows valid"
        if found.get("cutoff"):
            counts += f"; skipped {found['skipped_rows']} not past {found['cutoff']}, {found['skipped_null_rows']} of them NULL"
        (self.pipeline.logger.error if error else self.pipeline.logger.info)(f"{name}: {status}: {error or counts}")
        times = {"started": started.isoformat(), "ended": ended.isoformat()}
        return (
            {key: step[key] for key in ("name", "layer", "table")}
            | times
            | {"status": status, "error": error, "findings": found}
        )

    def is_broken(self, name: str) -> bool:
        return name in self.report.results and self.report.results[name].status != PipelineStatus.COMPLETED

    def task(self, step: dict[str, Any]) -> dict[str, Any]:
        return {"pipeline": self.definition, "step": step["name"], "mode": self.mode, "is_alone": self.only is not None}

    def findings(self, step: dict[str, Any]) -> Any:
        earlier_rows = None
        if transform := self.pipeline.transforms.get(step["name"]):
            if self.mode == "incremental" and step["layer"] == "silver":
                earlier_rows = perform(self.spark, {"table_rows": step["table"]})
            self.attach(step, transform(self.spark, *self.arguments(step)))
        else:
            self.attach_source(step)
        return perform(self.spark, {"step": self.task(step) | {"earlier_rows": earlier_rows}})

    def arguments(self, step: dict[str, Any]) -> list[Any]:
        names = list(step["inputs"])
        bronze = [self.input(step, names.pop(0))] if step["layer"] == "silver" else []
        silvers = {name: self.input(step, name) for name in names if self.by_name[name]["rows"] != "missing"}
        if bronze and not names and step["name"] not in self.pipeline.listed:
            order = list(self.by_name)
            for name in order[: order.index(step["name"])]:
                if self.by_name[name]["layer"] == "silver" and not self.is_broken(name):
                    # It did not ask for them, so one that has no table is no fault.
                    with suppress(PySparkException):
                        silvers[name] = self.input(step, name)
        return [*bronze, silvers]

    def input(self, step: dict[str, Any], name: str) -> Any:
        if self.only and not self.by_name[name]["table"]:
            self.attach_source(self.by_name[name])
        view = self.new_view()
        perform(self.spark, {"input": {"run": self.task(step), "input": name, "view": view}})
        return self.spark.table(view)

    def attach_source(self, step: dict[str, Any]) -> None:
        if step["layer"] == "bronze" and step["name"] in self.sources:
            self.attach(step, self.sources[step["name"]])
        elif isinstance(step["rows"], dict) and "table" in step["rows"] and self.pipeline.verdicts.get(step["name"]):
            self.attach(step, self.spark.table(quoted(*step["rows"]["table"])))

    def attach(self, step: dict[str, Any], frame: Any) -> None:
        """Makes `frame` the step's rows, with a column for each of its `Column` rules."""
        if not hasattr(frame, "createOrReplaceTempView"):
            raise TypeError(f"Its rows must be a DataFrame, not {type(frame).__name__}.")
        columns, view = frame.columns, self.new_view()
        verdicts = dict(self.pipeline.verdicts.get(step["name"], {}))
        try:
            (frame.withColumns(verdicts) if verdicts else frame).createOrReplaceTempView(view)
        except PySparkException as error:
            raise ValueError(f"{error} The columns are {', '.join(columns)}.") from error
        step["rows"] = {"view": view}

    def new_view(self) -> str:
        self.views.append(f"__pipeline_{uuid.uuid4().hex}")
        return self.views[-1]


def _raised(fault: dict[str, Any], failed_rules: dict[str, int], context: dict[str, Any]) -> PipelineError:
    message = f"The step '{context['step_name']}' failed: {', '.join([fault['message'], *fault['places']])}"
    if fault["class"] != MISSED_THRESHOLD:
        return StepError(message, context=context)
    advice = f"Correct the rows that break the rules, or lower min_{context['step_type']}_rate."
    return ValidationError(message, context=context, failed_rules=failed_rules, suggestions=[advice])


def _now() -> datetime:
    return datetime.now(timezone.utc)


class LogWriter:
    """Keeps a row for each step of each run in the table `schema.table_name`."""

    def __init__(self, spark: Any, schema: str, table_name: str) -> None:
        self.spark, self.schema, self.table_name = spark, schema, table_name

    def append(self, result: PipelineReport) -> None:
        """Makes the table if it must. A run that the table has is not added again."""
        perform(self.spark, {"log": {"table": [self.schema, self.table_name], "run": result.record}})
