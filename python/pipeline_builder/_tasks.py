"""Sends a pipeline's tasks to the server."""

import json
from typing import Any


def perform(spark: Any, task: dict[str, Any]) -> Any:
    """The task's answer, if it has one."""
    # SQL would read `${name}` in the JSON as its own.
    literal = json.dumps(task).replace("$", "\\u0024").replace("\\", "\\\\").replace("'", "\\'")
    rows = spark.sql(f"CALL headrace.pipeline('{literal}')").collect()
    return json.loads(rows[0][0]) if rows else None


def quoted(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)
