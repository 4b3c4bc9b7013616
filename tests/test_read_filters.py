"""Filters inside a scan, on seeded files of every encoding. DuckDB gives the expected answers."""

import random

import duckdb
import pyarrow.parquet as pq
import pytest


@pytest.mark.parametrize("seed", range(6))
def test_filters_agree_on_every_layout_of_parquet(embedded, seed):
    choose, db = random.Random(seed), duckdb.connect()
    types = {
        "i": "v::INT",
        "l": "v * 4000000007",
        "f": "v / 4",
        "d": "DATE '2020-01-01' + v::INT",
        "m": "(v / 100)::DECIMAL(9, 2)",
        "w": "(-v * 1e12)::DECIMAL(30, 2)",
        "s": "['é', 'a long prefix that no view holds ', ''][v % 3 + 1] || v",
        "b": "v % 2 = 0",
    }
    columns = []
    for name, value in types.items():
        values, run, nulls = (
            choose.choice([1, 2, 9, 300, 5000, 10**6]),
            choose.choice([1, 1, 50]),
            choose.choice([0, 1, 50, 100]),
        )
        number = f"CASE WHEN hash(range // {run}, '{name}') % 100 >= {nulls} THEN (hash(range // {run}, {values}) % {values})::BIGINT END"
        columns.append(f"list_transform([{number}], lambda v: {value})[1] AS {name}")
    db.execute(f"CREATE TABLE t AS SELECT range AS id, {', '.join(columns)} FROM range(120000)")
    if seed == 0:
        db.table("t").write_parquet(str(embedded.cwd / "t"))
    else:
        pq.write_table(
            db.table("t").to_arrow_table(),
            embedded.cwd / "t",
            row_group_size=choose.choice([7001, 120_000]),
            data_page_size=choose.choice([500, 1 << 20]),
            dictionary_pagesize_limit=choose.choice([20_000, 1 << 20]),
            data_page_version=f"{seed % 2 + 1}.0",
            store_decimal_as_integer=seed > 2,
            write_page_index=choose.random() < 0.5,
        )
    conditions = ["i < 5", "i IS NULL", "l <> 0", "f > 0.2", "d < DATE '2020-03-01'", "m IN (0, 0.01, 2.5)", "w < -1"]
    conditions += ["s LIKE '%fix%1%'", "s IS NULL OR i = 1", "b", "i < m", "id % 50000 = 49999", "id > 99000", "true"]
    totals = "count(*), sum(id), " + ", ".join(f"count({c}), min({c}), max({c})" for c in types)
    wheres = [" AND ".join(f"({it})" for it in choose.sample(conditions, choose.randint(1, 2))) for _ in range(14)]
    query = " UNION ALL ".join(f"SELECT {n} AS n, {totals} FROM t WHERE {it}" for n, it in enumerate(wheres))
    view = "CREATE TEMP VIEW t AS SELECT * FROM parquet.`t`"
    assert embedded.rows(f"{view}; {query} ORDER BY n") == db.sql(f"{query} ORDER BY n").fetchall()
    assert embedded.rows(f"{view}; SELECT * FROM t ORDER BY id") == db.sql("FROM t ORDER BY id").fetchall()


@pytest.mark.parametrize("form", ["parquet", "json"])
def test_a_filter_that_turns_out_constant(embedded, form):
    embedded.run("sql", "-e", f"CREATE TABLE t USING {form} AS SELECT id FROM range(5)")
    query = "SELECT count(*) FROM (SELECT id, {} AS k FROM t) WHERE k > 1 OR id = 3"
    for value, count in [(2, 5), (0, 1)]:
        assert embedded.rows(query.format(value)) == [(count,)]
    assert embedded.rows("SELECT count(*) FROM (SELECT id, CAST(NULL AS INT) AS k FROM t) WHERE id = k") == [(0,)]
