"""What recorded cases cannot show: the shape of plans and the text of errors."""

import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.mark.parametrize(
    "condition",
    [
        "k IN (SELECT id FROM range(5))",
        "k NOT IN (SELECT nullif(id, 9) FROM range(5))",
        "NOT EXISTS (SELECT 1 FROM range(5) WHERE id = k)",
        "k < (SELECT count(*) FROM range(5) WHERE id = k)",
    ],
)
def test_subqueries_join_on_their_keys(embedded, condition):
    text = f"SELECT * FROM (SELECT nullif(id, 3) AS k FROM range(9)) WHERE {condition}"
    assert "on=[" in embedded.run("sql", "--explain", "-e", text).stdout


def test_a_filter_prunes_partitions_through_ctes_and_subqueries(headrace):
    for day in (1, 2):
        (headrace.cwd / f"events/day={day}").mkdir(parents=True)
    pq.write_table(pa.table({"k": [1, 2, 2]}), headrace.cwd / "events/day=1/a.parquet")
    (headrace.cwd / "events/day=2/a.parquet").write_bytes(b"reading this fails")
    text = """
        WITH counted AS (SELECT day AS d, k, count(*) AS n FROM parquet.`events` GROUP BY ALL)
        SELECT k, n FROM counted WHERE k IN (SELECT id FROM range(2, 9)) AND d = 1
    """
    assert headrace.rows(text) == [(2, 2)]


def test_an_unknown_column_has_its_position_and_near_miss(embedded):
    message = embedded.error("SELECT 1,\n  amont FROM (SELECT 1 AS amount)")
    assert "[UNRESOLVED_COLUMN.WITH_SUGGESTION]" in message
    assert "Did you mean `amount`?" in message
    assert "line 2, column 3" in message


def test_a_large_random_cte_cannot_be_read_twice(embedded):
    text = "WITH r AS (SELECT rand() AS v FROM range(1000001)) SELECT count(*) FROM r a JOIN r b USING (v)"
    assert "Write it to a table first" in embedded.error(text)


def test_random_outer_rows_are_not_computed_twice(embedded):
    text = "SELECT (SELECT count(*) FROM range(9) WHERE id < v) FROM (SELECT rand() * 9 AS v FROM range(3))"
    assert "equalities alone" in embedded.error(text)


def correlated_query(rng):
    """A subquery over `u` that uses the columns of `t`, in a form that both dialects read alike."""
    link = " AND ".join(
        rng.sample(
            ["u.a = t.a", "u.b < t.b", "u.b IS NOT DISTINCT FROM t.a", "t.b > 1", "(u.a = t.b OR u.b = 2)"],
            rng.randint(1, 2),
        )
    )
    rows = f"SELECT u.a, u.b FROM u WHERE {link}"
    for _ in range(rng.randint(0, 2)):
        rows = rng.choice(
            [
                "SELECT DISTINCT a, b FROM ({}) s",
                "SELECT a, count(*) AS b FROM ({}) s GROUP BY a",
                "SELECT max(a) AS a, count(b) AS b FROM ({}) s",
                "SELECT a, b FROM ({}) s ORDER BY a NULLS FIRST, b NULLS FIRST LIMIT 2",
                "SELECT a, rank() OVER (ORDER BY b NULLS LAST) AS b FROM ({}) s",
                "SELECT a, b FROM ({}) s UNION ALL SELECT b, a FROM u WHERE u.a > t.a",
                "SELECT s.a, w.b FROM ({}) s LEFT JOIN u w ON s.b = w.a",
                "SELECT s.a, w.b FROM ({}) s FULL JOIN u w ON s.b = w.a",
                "SELECT a, b FROM ({}) s EXCEPT SELECT b, a FROM u",
            ]
        ).format(rows)
    return rng.choice(
        [
            "SELECT t.a, t.b, (SELECT count(*) + coalesce(max(b), 0) FROM ({}) q) AS v FROM t",
            "SELECT t.a, t.b, 0 AS v FROM t WHERE EXISTS ({})",
            "SELECT t.a, t.b, 0 AS v FROM t WHERE t.b NOT IN (SELECT b FROM ({}) q)",
            "SELECT t.a, t.b, 0 AS v FROM t WHERE t.a = 1 OR t.b IN (SELECT b FROM ({}) q)",
            "SELECT t.a, t.b, q.b AS v FROM t LEFT JOIN LATERAL ({}) q ON true",
        ]
    ).format(rows)


@pytest.mark.parametrize("seed", range(30))
def test_correlated_subqueries_agree_with_duckdb(embedded, seed):
    rng = random.Random(seed)

    def table(name):
        rows = [f"({rng.choice(['NULL', 1, 2, 3])}, {rng.choice(['NULL', 1, 2, 3])})" for _ in range(7)]
        return f"{name}(a, b) AS (VALUES (1, 2), {', '.join(rows)})"

    text = f"WITH {table('t')}, {table('u')} {correlated_query(rng)}"
    assert sorted(embedded.rows(text), key=repr) == sorted(duckdb.sql(text).fetchall(), key=repr), text


def test_a_seed_gives_each_partition_its_own_sequence(headrace):
    def drawn(query, partitions):
        return [value for (value,) in headrace.rows(query, conf={"headrace.partitions": partitions})]

    for part in range(4):
        ids = range(part * 100_000, (part + 1) * 100_000)
        pq.write_table(pa.table({"id": ids}), headrace.cwd / f"{part}.parquet", compression="none")
    last_of_each = "SELECT r FROM (SELECT id, rand(7) AS r FROM parquet.`*.parquet`) WHERE id % 1e5 = 99999 ORDER BY id"
    alone = "SELECT r FROM (SELECT id, rand({}) AS r FROM range(100000)) WHERE id = 99999"
    assert drawn(last_of_each, 4) == [drawn(alone.format(7 + part), 1)[0] for part in range(4)]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("CAST(X'61FF' AS STRING)", "make_valid_utf8"),
        ("CAST(array(X'FF') AS STRING)", "make_valid_utf8"),
        ("regexp_extract('aa', '(a*)*', 1)", "can be empty"),
        ("regexp_replace('ab', '(?:a?|b)*', '-')", "can be empty"),
        ("regexp_count('😀', 'x?')", "middle of a character"),
        ("CAST(date_from_unix_date(2147483647) AS TIMESTAMP)", "out of range"),
        ("convert_timezone('UTC', 'Asia/Tokyo', timestamp_micros(9223372036854775807))", "beyond the range"),
        ("to_timestamp('+999999', 'yyyy')", "beyond the range"),
    ],
)
def test_a_value_that_would_not_be_sparks_is_an_error(embedded, value, cause):
    assert cause in embedded.error(f"SELECT {value}", conf={"spark.sql.ansi.enabled": "false"})


def test_bytes_that_are_not_utf8_can_be_shown(embedded):
    assert "a\ufffd" in embedded.run("sql", "-e", "SELECT X'61FF' AS b").stdout


def test_a_pivot_skips_nulls_in_a_first_inside_an_expression(embedded):
    query = """
        SELECT * FROM (VALUES (1, 'a', NULL), (1, 'a', 'x') AS t(g, k, v)) PIVOT (upper(first(v)) FOR k IN ('a'))
    """
    assert embedded.rows(query) == [(1, "X")]


def test_a_view_sees_the_current_database(embedded):
    script = "CREATE DATABASE d; USE d; CREATE TEMP VIEW v AS SELECT current_database() AS name; SELECT * FROM v"
    assert embedded.rows(script) == [("d",)]


@pytest.mark.parametrize(
    "test",
    [
        "rand(1) BETWEEN 0.4 AND 0.6",
        "NOT (rand() NOT BETWEEN id * 0 + 0.4 AND (SELECT 0.6))",
        "nullif(rand() < 0.8, true) IS NOT NULL",
        "nullif(rand() < 0.8, true) = false",
        "nanvl(IF(rand() < 0.8, double('NaN'), 1), 0) = 1",
        "within(rand() * 10)",
    ],
)
def test_a_random_argument_is_drawn_once(headrace, test):
    script = f"""
        CREATE TEMPORARY FUNCTION within(x DOUBLE) RETURNS BOOLEAN RETURN x - x = 0 AND x > 4 AND x < 6;
        SELECT count_if(holds) FROM (SELECT {test} AS holds FROM range(100000))
    """
    assert headrace.rows(script)[0][0] == pytest.approx(20_000, abs=1_000)
