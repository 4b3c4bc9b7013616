"""`delete`, `update` and `merge` on a `DeltaTable`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql.connect import plan, proto

from .delta_definitions import quoted, type_text
from .extensions import call, execute

MERGE_SCHEMA = "spark.databricks.delta.schema.autoMerge.enabled"
Values = dict[str, Any]


@dataclasses.dataclass
class Target:
    session: Any
    name: str
    alias: str | None = None
    # The ids of the DataFrames that `toDF` has given out, whose columns mean the table's.
    frames: set[int] = dataclasses.field(default_factory=set)

    def aliased(self, alias: str) -> Target:
        return dataclasses.replace(self, alias=alias)

    def frame(self) -> Any:
        frame = self.session.table(self.name)
        frame = frame.alias(self.alias) if self.alias else frame
        self.frames.add(frame._plan._plan_id)
        return frame

    def expression(self, value: Any) -> proto.Expression:
        """Text is SQL."""
        column: Any = F.expr(value) if isinstance(value, str) else value
        if not hasattr(column, "_expr"):
            raise TypeError(f"Expected a Column or SQL text, not {type(value).__name__}.")
        expression: proto.Expression = column._expr.to_plan(self.session.client)
        return expression

    def assignments(self, values: Values) -> list[proto.Expression]:
        return [call("set", name, self.expression(value)) for name, value in values.items()]

    def add_columns(self, schema: Any) -> None:
        """Those of `schema` that the table lacks. The engine's MERGE adds none itself."""
        known = {name.lower() for name in self.session.table(self.name).columns}
        new = [f"{quoted(each.name)} {type_text(each.dataType)}" for each in schema if each.name.lower() not in known]
        if new:
            self.session.sql(f"ALTER TABLE {self.name} ADD COLUMNS ({', '.join(new)})")

    def change(self, verb: str, condition: Any, values: Values) -> None:
        self.run(verb, [self.expression(condition), *self.assignments(values)], None)

    def run(self, verb: str, arguments: list[proto.Expression], source: Any) -> None:
        """A column that was taken from a DataFrame is named by that side's alias, which it gets if it has none."""
        command = call(verb, self.name, "", *arguments)
        alias = self.alias
        for column in list(columns_of_frames(command)):
            if source is None or column.plan_id in self.frames:
                side = alias = alias or "_target"
            else:
                source = source if isinstance(source._plan, plan.SubqueryAlias) else source.alias("_source")
                side = source._plan._alias
            column.ClearField("plan_id")
            column.unparsed_identifier = f"{quoted(side)}.{column.unparsed_identifier}"
        command.unresolved_function.arguments[1].literal.string = alias or ""
        execute(self.session, command, source)


def columns_of_frames(message: Any) -> Iterator[Any]:
    if isinstance(message, proto.Expression.UnresolvedAttribute) and message.HasField("plan_id"):
        yield message
    for field, value in message.ListFields():
        if field.message_type is not None and not field.message_type.GetOptions().map_entry:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from columns_of_frames(inner)


@dataclasses.dataclass(frozen=True)
class DeltaMergeBuilder:
    _target: Target
    _source: Any
    _condition: Any
    _clauses: tuple[proto.Expression, ...] = ()
    _evolves: bool = False

    def whenMatchedUpdate(self, condition: Any = None, set: Values | None = None) -> DeltaMergeBuilder:
        return self._set("matched", condition, set)

    def whenMatchedUpdateAll(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when("matched", condition, call("set_all"))

    def whenMatchedDelete(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when("matched", condition, call("delete"))

    def whenNotMatchedInsert(self, condition: Any = None, values: Values | None = None) -> DeltaMergeBuilder:
        return self._set("not_matched", condition, values)

    def whenNotMatchedInsertAll(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when("not_matched", condition, call("set_all"))

    def whenNotMatchedBySourceUpdate(self, condition: Any = None, set: Values | None = None) -> DeltaMergeBuilder:
        return self._set("not_matched_by_source", condition, set)

    def whenNotMatchedBySourceDelete(self, condition: Any = None) -> DeltaMergeBuilder:
        return self._when("not_matched_by_source", condition, call("delete"))

    def withSchemaEvolution(self) -> DeltaMergeBuilder:
        return dataclasses.replace(self, _evolves=True)

    def execute(self) -> None:
        if not self._clauses:
            raise ValueError("A merge needs at least one `when` clause.")
        session = self._target.session
        evolves = self._evolves or session.conf.get(MERGE_SCHEMA).lower() == "true"
        if evolves and any(call("set_all") in clause.unresolved_function.arguments for clause in self._clauses):
            self._target.add_columns(self._source.schema)
        verb = "evolving_merge" if self._evolves else "merge"
        self._target.run(verb, [self._target.expression(self._condition), *self._clauses], self._source)

    def _set(self, case: str, condition: Any, values: Values | None) -> DeltaMergeBuilder:
        if values is None:
            raise ValueError("The columns to set cannot be None.")
        return self._when(case, condition, call("set_each", *self._target.assignments(values)))

    def _when(self, case: str, condition: Any, action: proto.Expression) -> DeltaMergeBuilder:
        conditions = [] if condition is None else [self._target.expression(condition)]
        return dataclasses.replace(self, _clauses=(*self._clauses, call(case, action, *conditions)))
