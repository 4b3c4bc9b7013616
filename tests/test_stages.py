"""Plan shapes whose answers depend on how they are cut into stages, checked against DuckDB."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TOP = "(SELECT * FROM big ORDER BY id DESC LIMIT 70)"
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN"]
QUERIES = [
    *(
        f"SELECT a.k, count(*) AS n FROM {left} a {join} {right} b ON {on} GROUP BY a.k ORDER BY a.k NULLS FIRST"
        for join in JOINS
        for left, right in [("small", "big"), ("big", "small")]
        for on in ["a.k = b.k", "a.k + 1 = b.k AND a.v < b.v", "a.v + 990 < b.v"]
    ),
    f"SELECT k, sum(id) AS s FROM {TOP} GROUP BY k ORDER BY k NULLS FIRST",
    f"SELECT count(*), min(a.id) FROM {TOP} a JOIN big b ON a.k = b.k",
    "SELECT count(*) FROM (SELECT id % 1 AS z FROM big LIMIT 9) a JOIN (SELECT id % 1 AS z FROM big) b ON a.z = b.z",
    "SELECT count(*), sum(id) FROM (SELECT id FROM big ORDER BY id LIMIT 50 OFFSET 1000)",
    "SELECT v % 3 AS m, sum(r * id) FROM (SELECT *, row_number() OVER (ORDER BY v, id) AS r FROM big) GROUP BY m ORDER BY m",
    "SELECT a.id, b.id FROM big a JOIN big b ON a.k = b.k WHERE a.id < 40 AND b.v < 50 ORDER BY a.id, b.id",
    "SELECT b.id FROM small a JOIN big b ON a.id = b.id ORDER BY b.id",
    "SELECT c.k, count(*) FROM big a JOIN big b ON a.id = b.id JOIN big c ON b.id = c.id GROUP BY c.k ORDER BY 1 NULLS FIRST",
    "SELECT k, count(*) FROM (SELECT k FROM big UNION ALL SELECT max(k) FROM small UNION ALL SELECT 7) GROUP BY k ORDER BY k NULLS LAST",
    "SELECT count(*), sum(n) FROM (SELECT k, count(*) n FROM big GROUP BY k UNION ALL SELECT k, count(*) FROM small GROUP BY k)",
    "SELECT count(*), sum(k) FROM (SELECT a.k FROM big a JOIN small b ON a.k = b.k UNION ALL SELECT k FROM big WHERE false)",
    "SELECT count(*) FROM big WHERE k NOT IN (SELECT k FROM small WHERE k IS NOT NULL)",
    "SELECT count(*) FROM big WHERE v > (SELECT avg(v) FROM small)",
    "SELECT count(*) FROM (SELECT rank() OVER (PARTITION BY upper(s) ORDER BY v) AS r FROM big)",
    "SELECT count(*) FROM big a JOIN big b ON upper(a.s) = upper(b.s) AND a.k = b.k",
    "SELECT count(*), sum(a.v * b.v) FROM small a CROSS JOIN big b",
    "SELECT count(*) FROM (SELECT * FROM (VALUES (1), (2), (3)) t(x) LIMIT 2) a JOIN big b ON a.x > 0",
]


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder, seeded = tmp_path_factory.mktemp("warehouse"), random.Random(7)
    for name, rows, keys in [("big", 1500, range(60)), ("small", 10, range(40, 90))]:
        (folder / name).mkdir()
        for part in range(4):
            ids = range(part * rows, (part + 1) * rows)
            columns = {
                "id": list(ids),
                "k": [seeded.choice([None, *keys]) for _ in ids],
                "v": [seeded.randrange(1000) for _ in ids],
                "s": [f"a string too long to inline {seeded.randrange(50)}" for _ in ids],
            }
            pq.write_table(pa.table(columns), folder / name / f"{part}.parquet")
    return folder


@pytest.mark.parametrize("broadcast", ["128m", "-1"])
@pytest.mark.parametrize("query", QUERIES)
def test_stages_give_the_whole_answer(headrace, warehouse, query, broadcast):
    oracle = duckdb.connect()
    for name in ("big", "small"):
        oracle.read_parquet(str(warehouse / name / "*.parquet")).create_view(name)
    conf = {
        "spark.sql.warehouse.dir": warehouse,
        "spark.sql.autoBroadcastJoinThreshold": broadcast,
        "headrace.partitions": 3,
    }
    assert headrace.rows(query, conf=conf) == oracle.sql(query).fetchall()
