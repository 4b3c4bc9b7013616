"""The decorators. Each only notes its arguments, in the shape of a YAML node; Headrace checks them."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

Body = TypeVar("Body", bound=Callable[..., Any])


@dataclass
class Node:
    function: Callable[..., Any]
    keys: dict[str, Any]
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.keys['kind']}.{self.keys['name']}"

    @property
    def has_body(self) -> bool:
        return bool(self.keys["kind"] != "source" and not self.keys.get("sql"))

    def described(self) -> dict[str, Any]:
        keys = self.keys | {"params": self.params}
        if targets := getattr(self.function, "_headrace_targets", None):
            own = keys.get("materialization")
            if isinstance(own, dict) and "table" in own:
                targets, keys["materialization"] = [own, *targets], None
            keys["materializations"] = targets
        if self.keys["kind"] != "source":
            given = [keys["inputs"]] if isinstance(keys["inputs"], str) else keys["inputs"] or []
            listed = [each["ref"] if isinstance(each, dict) else each for each in given]
            keys["inputs"] = list(dict.fromkeys(listed + (references(self.function) if self.has_body else [])))
        return {"node": keys, "has_body": self.has_body}


NODES: list[Node] = []


def references(function: Callable[..., Any]) -> list[str]:
    """The ids in the body's calls of the form `ctx.ref("...")`."""
    # Under an `if`, a method or a nested function parses as it stands.
    tree = ast.parse("if True:\n" + textwrap.indent(inspect.getsource(function), " "))
    calls = sorted((each for each in ast.walk(tree) if isinstance(each, ast.Call)), key=lambda call: call.lineno)
    return [
        argument.value
        for call in calls
        if isinstance(call.func, ast.Attribute) and call.func.attr == "ref"
        for argument in [*call.args, *(keyword.value for keyword in call.keywords)][:1]
        if isinstance(argument, ast.Constant) and isinstance(argument.value, str)
    ]


def _declare(kind: str, name: Any, params: dict[str, Any], **keys: Any) -> Any:
    """A decorator or, where the name's place holds the function, the decorated function."""
    keys |= {label: params.pop(label, None) for label in ("description", "owner")}
    params = params.pop("params", {}) | params

    def decorate(function: Body) -> Body:
        own = name if isinstance(name, str) else function.__name__
        NODES.append(Node(function, {"kind": kind, "name": own, **keys}, params))
        return function

    return decorate(name) if callable(name) else decorate


def source(
    name: Any = None,
    source: str = "csv",
    table: str | None = None,
    columns: dict[str, str] | None = None,
    query: str | None = None,
    connection: str | None = None,
    tags: list[str] | None = None,
    **params: Any,
) -> Any:
    """A source, as in YAML. The function's body is not run."""
    keys = {"table": table, "columns": columns, "query": query, "connection": connection, "tags": tags}
    keys["freshness"] = params.pop("freshness", None)
    return _declare("source", name, params, source=source, materialization=params.pop("materialization", None), **keys)


def transform(
    name: Any = None,
    inputs: list[str] | None = None,
    sql: str | None = None,
    tags: list[str] | None = None,
    materialization: Any = None,
    **params: Any,
) -> Any:
    """A transform: `sql`, or else the function, which returns a DataFrame, an Arrow table or a DuckDB relation."""
    return _declare("transform", name, params, inputs=inputs, sql=sql, tags=tags, materialization=materialization)


def feature_group(
    name: Any = None,
    entity: Any = None,
    inputs: list[str] | None = None,
    features: Any = None,
    materialization: Any = None,
    tags: list[str] | None = None,
    **params: Any,
) -> Any:
    """A transform whose result also goes to the feature store."""
    if hasattr(entity, "join_keys"):
        entity = {"name": entity.name, "join_keys": entity.join_keys}
    keys = {"inputs": inputs, "features": features, "materialization": materialization, "tags": tags}
    return _declare("feature_group", name, params, entity=entity, mode=params.pop("mode", None), **keys)


def materialize(type: str = "iceberg", table: str | None = None, **keys: Any) -> Callable[[Body], Body]:
    """Adds a target, with the keys that it has in YAML. It may stand above or below the node's decorator."""

    def decorate(function: Body) -> Body:
        # Decorators apply from the bottom up.
        vars(function).setdefault("_headrace_targets", []).insert(0, {"type": type, "table": table, **keys})
        return function

    return decorate
