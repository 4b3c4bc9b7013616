"""Join order, join filters and shared subplans change no answer. DuckDB gives the expected ones."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import Cluster, Headrace

TABLES = {
    "sale": """SELECT range AS id, nullif(hash(range) % 9000, 7)::INT AS item, (hash(range, 1) % 300)::BIGINT AS shop,
        (range // 4)::BIGINT AS basket, 'code ' || hash(range, 2) % 9000 AS code,
        (hash(range, 3) % 1000 / 100)::DECIMAL(9, 2) AS price FROM range(700000)""",
    "item": "SELECT range AS item, 'code ' || range AS code, range % 50 AS brand FROM range(8000)",
    "shop": "SELECT nullif(range, 3) AS shop, range % 10 AS town FROM range(280)",
    "town": "SELECT range AS town, 'town ' || range AS name FROM range(10)",
    "basket": "SELECT range AS basket, range % 365 AS day, range % 300 AS shop FROM range(175000)",
}
QUERIES = {
    "a star, written with the fact last": """SELECT name, count(*), sum(price) FROM town t, shop h, item i, sale s
        WHERE t.town = h.town AND h.shop = s.shop AND i.item = s.item AND brand = 4 GROUP BY name""",
    "a cycle": """SELECT count(*), sum(day) FROM sale s, basket b, shop h
        WHERE s.basket = b.basket AND s.shop = h.shop AND b.shop = h.shop AND town < 5 AND price > town""",
    "text and two keys": """SELECT count(*), sum(id) FROM sale s JOIN item i ON s.code = i.code AND s.item <> i.item
        JOIN basket b ON b.basket = s.basket AND b.shop = s.shop WHERE brand < 9""",
    "a correlated aggregate": """SELECT count(*), sum(price) FROM sale s, item i WHERE s.item = i.item AND brand = 1
        AND price < (SELECT max(price) - 1 FROM sale o WHERE o.basket = s.basket)""",
    "exists and not exists": """SELECT town, count(*) FROM shop h, sale s WHERE h.shop = s.shop AND h.shop < 9
        AND EXISTS (SELECT 1 FROM sale o WHERE o.basket = s.basket AND o.shop <> s.shop)
        AND NOT EXISTS (SELECT 1 FROM sale o WHERE o.basket = s.basket AND o.price > s.price) GROUP BY town""",
    "a small side that is kept": """SELECT h.shop, count(id) FROM (SELECT * FROM shop WHERE town = 3) h
        LEFT JOIN sale s ON h.shop = s.shop AND price > 9 GROUP BY h.shop""",
    "an aggregate read twice": """WITH total AS (SELECT item, sum(price) AS paid FROM sale GROUP BY item)
        SELECT a.item, b.item FROM total a, total b, item i
        WHERE a.item = i.item AND b.item = i.brand AND a.paid > b.paid + 150
        UNION ALL SELECT item, 0 FROM total WHERE paid = (SELECT max(paid) FROM total)""",
    "a union": """SELECT count(*) FROM (SELECT shop FROM sale UNION ALL SELECT shop FROM basket) u
        JOIN shop USING (shop) WHERE town = 2""",
    "no keys at all": "SELECT count(*) FROM sale JOIN item USING (item) WHERE brand * 2 = 1",
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder, db = tmp_path_factory.mktemp("joins"), duckdb.connect()
    for name, query in TABLES.items():
        db.execute(f"CREATE TABLE {name} AS {query}")
        (folder / name).mkdir()
        pq.write_table(db.table(name).to_arrow_table(), folder / name / "f.parquet", row_group_size=100_000)
    return {"spark.sql.warehouse.dir": folder, "headrace.partitions": 3}, db


def in_order(rows):
    return sorted(rows, key=repr)


@pytest.mark.parametrize("broadcast", ["128m", "100k"])
@pytest.mark.parametrize("name", QUERIES)
def test_answers(headrace, lake, name, broadcast):
    conf, db = lake
    rows = headrace.rows(QUERIES[name], conf=conf | {"spark.sql.autoBroadcastJoinThreshold": broadcast})
    assert in_order(rows) == in_order(db.sql(QUERIES[name]).fetchall())


def plan_of(headrace, conf, query):
    (headrace.cwd / "job.sql").write_text(query)
    return headrace.run("submit", "job.sql", "--explain", conf=conf).stdout


def test_the_fact_is_streamed_and_filtered_by_both_dimensions(embedded, lake):
    plan = plan_of(embedded, lake[0], QUERIES["a star, written with the fact last"])
    last_scan = [line for line in plan.splitlines() if "FileScanExec" in line][-1]
    assert "/sale/" in last_scan
    assert sorted(last_scan.split("join_filters=[")[1].strip("]").split(", ")) == ["item", "shop"]


def test_keys_filter_a_scan_beneath_an_aggregate(headrace, lake):
    scans = [
        line for line in plan_of(headrace, lake[0], QUERIES["a correlated aggregate"]).splitlines() if "/sale/" in line
    ]
    assert sum("join_filters=" in line for line in scans) == 2


def test_a_repeated_aggregate_is_computed_once(headrace, lake):
    query = """WITH total AS (SELECT item, sum(price) AS paid FROM sale WHERE item >= 0 GROUP BY item)
        SELECT * FROM total WHERE paid > (SELECT max(paid) FROM total WHERE paid > item)"""
    assert plan_of(headrace, lake[0], query).split("Stage 1 of")[1].count("FileScanExec") == 1


def test_a_join_leaves_other_partitions_unopened(headrace):
    for day in range(1, 4):
        (headrace.cwd / f"t/day={day}").mkdir(parents=True)
        pq.write_table(pa.table({"n": range(5000)}), headrace.cwd / f"t/day={day}/f")
    (headrace.cwd / "t/day=3/f").write_text("not Parquet")
    query = "SELECT count(*) FROM parquet.`t` JOIN VALUES (1, 'a'), (2, 'b'), (3, 'c') d(day, name) USING (day)"
    assert headrace.rows(f"{query} WHERE name < 'c'") == [(10_000,)]
    assert "not Parquet" in headrace.error(query)


def test_a_failing_condition_sees_no_more_rows_than_as_written(embedded):
    query = """SELECT count(*) FROM VALUES (1, '1'), (2, 'x') a(k, s) JOIN (SELECT id AS k FROM range(-500, 2)) b USING (k)
        JOIN VALUES (1, 0), (2, 0) c(k, n) ON c.k = a.k AND CAST(s AS INT) > n"""
    assert embedded.rows(query, conf={"spark.sql.ansi.enabled": "true"}) == [(1,)]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_a_broadcast_side_larger_than_memory_is_scattered(tmp_path, is_clustered):
    # The text is taken for 16 bytes a row, and is 300 MB in all.
    query = """SELECT count(*), sum(length(text)) FROM range(400000) probe
        JOIN (SELECT id, repeat(string(100000 + id), 500) AS text FROM range(100000)) held
        ON probe.id = held.id AND length(text) > probe.id % 7"""
    if is_clustered:
        with Cluster(tmp_path, memory="300m") as cluster:
            client = Headrace(tmp_path, cluster.master)
            assert "BroadcastJoinExec" in plan_of(client, {}, query)
            rows = client.rows(query)
    else:
        rows = Headrace(tmp_path).rows(query, "--memory", "300m")
    assert rows == [(100_000, 300_000_000)]


@pytest.mark.parametrize("bounds", [(0, 9_000_001, 1), (2**63 - 1, -(2**63), -(2**41) - 1), (5, 5, 1), (3, 9, -1)])
def test_a_range_in_shares_has_each_number_once(headrace, bounds):
    numbers = range(*bounds)
    query = f"SELECT count(*), min(id), max(id), sum(CAST(id AS DECIMAL(20))) FROM range{bounds}"
    ends = sorted([numbers[0], numbers[-1]]) if numbers else [None, None]
    total = sum(ends) * len(numbers) // 2 if numbers else None
    assert headrace.rows(query, conf={"headrace.partitions": 4}) == [(len(numbers), *ends, total)]


def test_a_limit_takes_the_start_of_a_range(headrace):
    assert headrace.rows("SELECT * FROM range(50000000) LIMIT 2") == [(0,), (1,)]


def test_a_bound_that_is_computed_from_constants_reaches_the_scan(embedded):
    embedded.run("sql", "-e", "CREATE TABLE t USING parquet AS SELECT id, DATE '2020-01-01' + int(id) d FROM range(99)")
    query = "SELECT count(*) FROM range(50) r, t WHERE r.id % 2 = 0 AND r.id = t.id AND d <= CAST('{}' AS DATE) + INTERVAL 9 DAYS"
    plan = embedded.run("sql", "-e", query.format("2020-01-01"), "--explain").stdout
    assert 'filters=[d <= Date32("2020-01-10")' in plan
    assert embedded.rows(query.format("2020-01-01")) == [(5,)]
    assert embedded.rows("SELECT count(*) FROM t WHERE id < 0 AND d <= CAST('no date' AS DATE)") == [(0,)]
