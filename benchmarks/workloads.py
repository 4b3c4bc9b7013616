"""The Flow files, which are also the source of the peers' SQL."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml


@dataclass(frozen=True)
class Workload:
    kind: str
    file: Path
    # The same job as one query, which Spark, Sail and DuckDB all accept.
    sql: str

    @staticmethod
    def load(kind: str) -> "Workload":
        file = Path(__file__).with_name("flows") / f"{kind}.yaml"
        flow = yaml.safe_load(file.read_text())
        sql = f"SELECT * FROM {flow['input']['value']}"
        for task in flow["tasks"]:
            for stage in task["stages"]:
                sql = query_of(stage).replace("__THIS__", f"({sql})")
        return Workload(kind, file, sql)


def query_of(stage: dict[str, Any]) -> str:
    match stage:
        case {"sql": str(query)}:
            return query
        case {"filter": condition}:
            return f"SELECT * FROM __THIS__ WHERE {condition}"
        case {"add_column": {"name": name, "expr": expression}}:
            return f"SELECT *, {expression} AS {name} FROM __THIS__"
        case {"select": columns}:
            return f"SELECT {', '.join(columns)} FROM __THIS__"
    raise ValueError(f"The benchmark cannot turn this stage into SQL: {stage}")
