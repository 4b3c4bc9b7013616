#!/usr/bin/env python3
"""Record the answers of real Spark or DuckDB for cases that have none yet.

  record_sql.py FILE.jsonl...

A case needs `id`, `tags` and `sql`, and may have `conf`, `dialect` and `ordered`, as in check_sql.py.
Each file is rewritten with `columns` and `rows`, or `error`, filled in. A case that fails without a
known error class is reported and left as it is, and the exit status is then 1.
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from check_sql import DEFAULT_CONF, Garbled, arrow_columns, load, table_rows
from spark import COMPILED, Spark

Case = dict[str, Any]

# DuckDB has no error classes. These are the ones that Headrace gives to its failures.
DUCKDB_ERRORS = {
    r"Out of Range Error: Overflow": "ARITHMETIC_OVERFLOW",
    r"Conversion Error: Could not convert string": "CAST_INVALID_INPUT",
    r"Conversion Error: .* out of range": "CAST_OVERFLOW",
    r"Binder Error: Referenced column": "UNRESOLVED_COLUMN",
    r"Binder Error: Ambiguous reference": "AMBIGUOUS_REFERENCE",
    r"must appear in the GROUP BY clause": "MISSING_AGGREGATION",
    r"More than one row returned by a subquery": "SCALAR_SUBQUERY_TOO_MANY_ROWS",
    r"Catalog Error: Table with name": "TABLE_OR_VIEW_NOT_FOUND",
    r"Catalog Error: \w+ Function with name": "UNRESOLVED_ROUTINE",
    r"Parser Error": "PARSE_SYNTAX_ERROR",
}


class Unrecordable(Exception):
    """The engine failed in a way that a case cannot state."""


class Recorder:
    def __init__(self, spark: Spark) -> None:
        self.spark = spark

    def ask_spark(self, case: Case) -> Case:
        answer = self.spark.ask(case)
        if answer.get("error") == "":
            raise Unrecordable(answer["message"])
        return {key: value for key, value in answer.items() if key != "message"}

    def ask_duckdb(self, case: Case) -> Case:
        import duckdb

        zone = (DEFAULT_CONF | case.get("conf", {}))["spark.sql.session.timeZone"]
        try:
            with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
                connection.execute("SET TimeZone = ?", [zone])
                table = connection.sql(case["sql"]).to_arrow_table()
        except duckdb.Error as error:
            for pattern, error_class in DUCKDB_ERRORS.items():
                if re.search(pattern, str(error)):
                    return {"error": error_class}
            raise Unrecordable(str(error)) from error
        return {"columns": arrow_columns(table), "rows": table_rows(table)}

    def record(self, path: Path) -> bool:
        """Fill in the file's answers, and return whether every case now has one."""
        cases, complete = load(path), True
        for case in cases:
            if "columns" in case or "error" in case:
                continue
            try:
                case |= self.ask_duckdb(case) if case.get("dialect") == "duckdb" else self.ask_spark(case)
            except (Unrecordable, Garbled) as error:
                print(f"not recorded {case['id']}: {' '.join(str(error).split())[:300]}", file=sys.stderr)
                complete = False
        lines = (json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n" for case in cases)
        path.write_text("".join(lines), encoding="utf-8")
        return complete


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.jsonl")
    paths = parser.parse_args().files
    with Spark(COMPILED) as spark:
        recorder = Recorder(spark)
        complete = [recorder.record(path) for path in paths]
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
