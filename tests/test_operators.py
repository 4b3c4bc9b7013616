"""Seeded checks of the shortcuts that rollups and long window partitions take. DuckDB gives the expected answers."""

import duckdb
import pytest

VIEW = "CREATE TEMP VIEW t AS SELECT * FROM parquet.`t`"


def table(headrace, rows):
    """Doubles are multiples of a quarter, so their sums are exact. `x` starts with NULLs."""
    db = duckdb.connect()
    db.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
    db.execute(f"""
        CREATE TABLE t AS SELECT range AS id, nullif(hash(range, 1) % 4, 3)::INT AS a, nullif('b' || hash(range, 2) % 30, 'b0') AS b,
        CASE WHEN range % 3 = 0 THEN 7 ELSE nullif(hash(range, 3) % 5000, 0) END::INT AS tied,
        CASE WHEN range > 20 AND b <> 'b1' THEN (hash(range, 4) % 2000)::INT - 1000 END AS x,
        x / 4 AS real, (x / 4)::DECIMAL(12, 2) AS money, (x * 1e20)::DECIMAL(35, 2) AS huge, DATE '2020-01-01' + x AS day
        FROM range({rows})""")
    db.table("t").write_parquet(str(headrace.cwd / "t"))
    return db


@pytest.mark.parametrize(
    "sets", ["ROLLUP (a, b)", "CUBE (b, a, a + 1)", "GROUPING SETS ((a, b), (a, b), (b))", "GROUPING SETS ((a), (b))"]
)
def test_grouping_sets(headrace, sets):
    db = table(headrace, 20_000)
    combined = "count(*), count(x), sum(x), avg(x), sum(real), sum(money), sum(huge), min(b), max(day), max(a)"
    for calls in [f"{combined}, sum(id) FILTER (WHERE x > 990)", "count(DISTINCT x), count(*)", "1"]:
        query = f"SELECT a, b, grouping(a), grouping(b), {calls} FROM t GROUP BY {sets}"
        assert sorted(headrace.rows(f"{VIEW}; {query}"), key=repr) == sorted(db.sql(query).fetchall(), key=repr)


def test_a_rollup_repeats_groups_and_not_rows(embedded):
    query = "SELECT id % 3, id % 5, avg(id) FROM range(100) GROUP BY ROLLUP (id % 3, id % 5)"
    plan = embedded.run("sql", "-e", query, "--explain").stdout
    assert plan.index("CrossJoinExec") < plan.rindex("FinishExec: aggregate")
    assert embedded.rows(query.replace("range(100)", "range(0)")) == []


@pytest.mark.parametrize(("keys", "rows"), [("", 1_000_000), ("PARTITION BY a", 30_000), ("PARTITION BY tied", 30_000)])
def test_aggregates_over_long_partitions(embedded, keys, rows):
    db = table(embedded, rows)
    frames = [
        "ORDER BY tied",
        "ORDER BY id ROWS UNBOUNDED PRECEDING",
        "ORDER BY id ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING",
    ]
    frames += ["ORDER BY id ROWS BETWEEN 9001 PRECEDING AND 9000 PRECEDING"]
    for frame in frames:
        calls = ["count(*)", "count(b)", "sum(x)", "sum(real)", "avg(real)", "sum(money)", "min(day)", "max(x)"]
        columns = ", ".join(f"{call} OVER ({keys} {frame}) AS c{n}" for n, call in enumerate(calls))
        query = (
            f"SELECT * FROM (SELECT id, {columns} FROM t) WHERE id < 50 OR id % 97 = 0 OR id > {rows - 5} ORDER BY id"
        )
        assert embedded.rows(f"{VIEW}; {query}") == db.sql(query).fetchall(), frame
