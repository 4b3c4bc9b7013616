"""Commands that Spark Connect lacks. `connect/src/python` reads them.

Each is a call, whose name is the command's. It travels in a projection, whose input is the command's DataFrame.
"""

from __future__ import annotations

from typing import Any

from pyspark.sql.connect import proto

TYPE_URL = "type.headrace.dev/Command"


def call(name: str, *arguments: proto.Expression | str) -> proto.Expression:
    """Text becomes a literal."""
    expression = proto.Expression()
    expression.unresolved_function.function_name = name
    for argument in arguments:
        if isinstance(argument, str):
            expression.unresolved_function.arguments.add().literal.string = argument
        else:
            expression.unresolved_function.arguments.append(argument)
    return expression


def execute(session: Any, command: proto.Expression, frame: Any = None) -> None:
    carrier = proto.Relation()
    carrier.project.expressions.append(command)
    if frame is not None:
        carrier.project.input.CopyFrom(frame._plan.plan(session.client))
    request = proto.Command()
    request.extension.type_url, request.extension.value = TYPE_URL, carrier.SerializeToString()
    session.client.execute_command(request)
