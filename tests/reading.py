"""What the tests of reading share."""

from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from tools.compare import type_name


def quoted(text):
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def select(kind, path, columns="*", schema=None, where="true", **options):
    """SQL, for Spark or Headrace, that reads files with options."""
    listed = ", ".join(f"{name} {quoted(value)}" for name, value in ({"path": path} | options).items())
    declared = f"({schema})" if schema else ""
    view = f"CREATE OR REPLACE TEMP VIEW files {declared} USING {kind} OPTIONS ({listed})"
    return f"{view};\nSELECT {columns} FROM files WHERE {where}"


def types(table):
    return [(field.name, type_name(field.type)) for field in table.schema]


def counted_rows(table):
    """Rows as text, in which NaN equals itself."""
    rows = map(repr, zip(*(column.to_pylist() for column in table.columns), strict=True))
    return Counter(row.replace("zoneinfo.ZoneInfo(key='UTC')", "datetime.timezone.utc") for row in rows)


def check_against_spark(headrace, spark, script):
    """Both give the same types, and the same rows in any order."""
    ours = headrace.sql(script)
    theirs = [spark.sql(statement) for statement in script.split(";\n")][-1].toArrow()
    assert types(ours) == types(theirs)
    ours, theirs = counted_rows(ours), counted_rows(theirs)
    assert ours == theirs, f"only Headrace: {list(ours - theirs)[:9]}\nonly Spark: {list(theirs - ours)[:9]}"


def write_bytes(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_parquet(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path
