"""`first_value`, `last_value` and `nth_value` over each kind of frame, beside DuckDB."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

# Rows that tie in `tie` have one value, so that their order does not matter.
WINDOWS = [
    "ORDER BY tie",
    "ORDER BY tie DESC",
    "ORDER BY tie, id ROWS UNBOUNDED PRECEDING",
    "ORDER BY tie, id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "ORDER BY tie DESC, id DESC ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    "ORDER BY tie, id ROWS BETWEEN 2 FOLLOWING AND 5 FOLLOWING",
    "ORDER BY tie, id ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING",
]


def test_each_frame_gives_duckdbs_values(embedded):
    rng = random.Random(2)
    keys, ties = ([rng.randrange(most) for _ in range(2000)] for most in (300, 6))
    values = [None if (key + tie) % 4 == 0 else f"{key}/{tie}" for key, tie in zip(keys, ties, strict=True)]
    t = pa.table({"id": range(2000), "k": keys, "tie": ties, "v": values})
    pq.write_table(t, embedded.cwd / "t.parquet")
    calls = ["first_value(v)", "last_value(v)", "nth_value(v, 3)"]
    columns = ", ".join(f"{call} OVER (PARTITION BY k {window})" for window in WINDOWS for call in calls)
    ours = embedded.rows(f"SELECT {columns} FROM parquet.`t.parquet` ORDER BY id")
    assert ours == duckdb.from_arrow(t).query("t", f"SELECT {columns} FROM t ORDER BY id").fetchall()
