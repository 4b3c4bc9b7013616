"""The Flow files, which are also the source of the peers' SQL."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.worker import duckdb_query, open_duckdb

# Past this many events DuckDB has no room for the whole answer of a job that writes each key, so some keys are checked.
MOST_ROWS_CHECKED_WHOLE = 500_000_000
SOME_KEYS = "hash(user_id) % 64 = 0"


@dataclass(frozen=True)
class Workload:
    kind: str
    file: Path
    # The same job as one query, which Spark, Sail and DuckDB all accept.
    sql: str
    # The Flow's `input`, if the job must open it as the view `source`. Otherwise it reads tables that are open already.
    source: dict[str, Any] | None = None
    # The folder of the `tables` suite's data.
    tables: Path | None = None
    # Whether it is a TPC query, whose columns each engine may name, and whose quotients each may round, in its own way.
    is_standard: bool = False
    # A condition on the key of the input and the result, if only some keys are checked.
    checked: str | None = None
    # The Flow's `output`, in the matrix. It has a `value` only on S3, where each run writes below that.
    sink: dict[str, Any] | None = None
    # Which size of the matrix it is, and the rows that it reads.
    size: int = 0
    rows: int = 0
    # The seconds after which Spark gives it up.
    cap: float | None = None

    def target(self, folder: Path) -> str:
        return f"{self.sink['value']}{folder.name}/" if self.sink and "value" in self.sink else str(folder)

    @staticmethod
    def of_query(kind: str, sql: str, warehouse: Path) -> "Workload":
        file = warehouse / "_queries" / f"{kind}.sql"
        if not file.exists():
            with open_duckdb(warehouse, 1, 1, file.parent) as db:
                names = [name.lower() for name in duckdb_query(db, sql, None).columns]
            # Parquet cannot hold two columns of one name.
            if len(set(names)) < len(names):
                sql = f"SELECT * FROM ({sql}) AS result({', '.join(f'c{n}' for n in range(len(names)))})"
            file.parent.mkdir(exist_ok=True)
            file.write_text(sql)
        return Workload(kind, file, file.read_text(), is_standard=True)

    @staticmethod
    def load(kind: str, tables: Path | None, rows: int = 0) -> "Workload":
        file = next(Path(__file__).parent.glob(f"{'tables' if tables else 'flows'}/{kind}.*"))
        if file.suffix == ".sql":
            return Workload(kind, file, file.read_text().replace("${tables}", str(tables)), tables=tables)
        flow = yaml.safe_load(file.read_text())
        source = flow["input"] | {"value": flow["input"]["value"].format(tables=tables)} if tables else None
        sql = f"SELECT * FROM {'source' if source else flow['input']['value']}"
        for task in flow["tasks"]:
            for stage in task["stages"]:
                sql = query_of(stage).replace("__THIS__", f"({sql})")
        is_sampled = kind in ("group", "latest") and rows > MOST_ROWS_CHECKED_WHOLE
        return Workload(kind, file, sql, source, tables, checked=SOME_KEYS if is_sampled else None)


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
