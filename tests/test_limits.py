"""Large jobs that are below the limits of docs/limits.md run, and those past one are refused."""

import signal

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import wait_until


def write(headrace, text):
    """For SQL too long for a command line."""
    (headrace.cwd / "long.sql").write_text(text, encoding="utf-8")
    return "sql", "-f", "long.sql"


def nest(form, count, innermost):
    for _ in range(count):
        innermost = form.format(innermost)
    return innermost


def chain(stage, count):
    """CTEs `s0` to `s{count}`, each made by `stage` from the one before."""
    stages = [f"s{n + 1} AS ({stage.format(f's{n}')})" for n in range(count)]
    return f"WITH s0 AS (SELECT id AS x FROM range(10)), {', '.join(stages)}"


LARGE_QUERIES = {
    "many stages": (chain("SELECT x + 1 AS x FROM {} WHERE x >= 0", 500) + " SELECT max(x) AS v FROM s500", 509),
    "a column rewritten again and again": (
        chain("SELECT CASE WHEN x > 5 THEN x - 1 ELSE x END AS x FROM {}", 60)
        + " SELECT count(*) AS v FROM s60 WHERE x > 3",
        6,
    ),
    "many columns": (
        f"SELECT max(c1999) AS v FROM (SELECT DISTINCT * FROM (SELECT {', '.join(f'id + {n} AS c{n}' for n in range(2000))}"
        " FROM range(3)))",
        2001,
    ),
    "a long IN list": (
        f"SELECT count(*) AS v FROM range(50) WHERE id IN ({', '.join(map(str, range(0, 200_000, 2)))})",
        25,
    ),
    "many unions": (
        f"SELECT sum(x) AS v FROM ({' UNION ALL '.join(f'SELECT {n} AS x' for n in range(1000))})",
        499_500,
    ),
    "many values": (f"SELECT count(*) AS v FROM VALUES {', '.join(f'({n}, {n}.5)' for n in range(50_000))}", 50_000),
    "many conditions that can fail": (
        f"SELECT count(*) AS v FROM range(1, 9) WHERE {' AND '.join(f'{n + 8} div id > 1' for n in range(200))}",
        4,
    ),
    "a CTE that is read often": (
        chain("SELECT x FROM {0} UNION ALL SELECT x FROM {0}", 7) + " SELECT count(*) AS v FROM s7",
        1280,
    ),
    "conditions inside conditions": (
        f"SELECT count_if({nest('CASE WHEN {} THEN id > 1 WHEN id > 0 THEN id < 2 ELSE id = 0 END', 30, 'id > 1')}) AS v"
        " FROM range(3)",
        1,
    ),
    "many correlated subqueries": (
        f"SELECT {' + '.join(f'(SELECT count(*) FROM range(99) r WHERE r.id < t.id + {n})' for n in range(30))} AS v"
        " FROM range(1, 2) t",
        465,
    ),
    "lateral aliases that double": (
        f"SELECT a40 AS v FROM (SELECT id AS a0, {', '.join(f'a{n} + a{n} AS a{n + 1}' for n in range(40))} FROM range(1, 2))",
        2**40,
    ),
}


@pytest.mark.parametrize("kind", LARGE_QUERIES)
def test_large_queries_run(embedded, kind):
    text, expected = LARGE_QUERIES[kind]
    done = embedded.run(*write(embedded, text), "--format", "csv")
    assert done.stdout.split() == ["v", str(expected)]


def test_a_flow_of_500_stages_runs(headrace):
    pq.write_table(pa.table({"x": [1, 2, 3]}), headrace.cwd / "in.parquet")
    kinds = [
        {"add_column": {"name": "x", "expr": "x + 1"}},
        {"filter": "x > 0"},
        {"sql": "SELECT x FROM __THIS__"},
        {"select": ["x"]},
    ]
    flow = {"name": "long", "input": {"kind": "parquet", "value": "in.parquet"}, "tasks": [{"stages": kinds * 125}]}
    headrace.submit(flow, "--output", "out")
    assert sorted(pq.read_table(headrace.cwd / "out")["x"].to_pylist()) == [126, 127, 128]


def test_a_table_of_2000_columns_is_joined_grouped_and_written(headrace):
    pq.write_table(pa.table({f"c{n}": [n, n + 1] for n in range(2000)}), headrace.cwd / "wide.parquet")
    sums = ", ".join(f"sum(a.c{n}) AS c{n}" for n in range(1, 2000))
    text = f"""INSERT OVERWRITE DIRECTORY 'out' USING parquet
        SELECT c0, {sums} FROM parquet.`wide.parquet` a JOIN parquet.`wide.parquet` b USING (c0) GROUP BY c0"""
    headrace.run(*write(headrace, text))
    assert sorted(pq.read_table(headrace.cwd / "out")["c1999"].to_pylist()) == [1999, 2000]


def over_range(expression):
    return f"SELECT {expression} FROM range(3)"


FUNCTIONS = "CREATE TEMP FUNCTION f0(x INT) RETURNS INT RETURN x;" + "".join(
    f"CREATE TEMP FUNCTION f{n + 1}(x INT) RETURNS INT RETURN f{n}(x) + f{n}(x) + f{n}(x);" for n in range(30)
)
WRITTEN_OUT, REPEATS = "4 MiB of its text", "repeats more than 500000"
TOO_LARGE = {
    "a long statement": (f"SELECT '{'x' * 2**24}'", "16 MiB"),
    "deep parentheses": (over_range(nest("({})", 1001, "id")), "1000 levels"),
    "a long chain": (over_range("+".join(["id"] * 10_002)), "10000 operations"),
    "many CTEs": (chain("TABLE {}", 10_001) + " TABLE s0", "10000 operations"),
    "LIKE ANY of columns": (over_range(nest("({} LIKE ANY (id, id))", 40, "id")), WRITTEN_OUT),
    "LIKE ANY of strings": (over_range(nest("({} LIKE ANY ('a', 'b'))", 40, "id")), REPEATS),
    "> ALL": (nest("SELECT 1 > ALL ({})", 40, "SELECT 1"), WRITTEN_OUT),
    "CUBE": (nest("SELECT 1 GROUP BY CUBE(({}), 2, 3)", 40, "SELECT 1"), WRITTEN_OUT),
    "CLUSTER BY": (nest("SELECT 1 CLUSTER BY ({})", 40, "SELECT 1"), WRITTEN_OUT),
    "named windows": (
        nest("SELECT sum(1) OVER w + max(1) OVER w WINDOW w AS (ORDER BY ({}))", 40, "SELECT 1"),
        WRITTEN_OUT,
    ),
    "BETWEEN": (over_range(nest("({} BETWEEN false AND true)", 40, "id > 1")), REPEATS),
    "nullif": (over_range(nest("nullif({}, 1)", 40, "id")), REPEATS),
    "CASE": (over_range(nest("CASE {} WHEN 1 THEN 2 WHEN 2 THEN 1 END", 40, "id")), REPEATS),
    "lambdas": (over_range(nest("transform(array(1), x -> nullif({}, 1))[0]", 40, "id")), REPEATS),
    "SQL functions": (FUNCTIONS + "SELECT f30(1)", REPEATS),
    "CTEs that double": (chain("SELECT a.x FROM {0} a JOIN {0} b USING (x)", 40) + " TABLE s40", REPEATS),
    "types that double": (chain("SELECT struct(x AS a, x AS b) AS x FROM {}", 40) + " TABLE s40", "100000 fields"),
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_past_a_limit(embedded, kind):
    text, message = TOO_LARGE[kind]
    done = embedded.run(*write(embedded, text), "--dialect", "duckdb" if kind == "> ALL" else "spark", status=None)
    assert done.returncode in (1, 2) and message in done.stderr, done.stderr[:1000]


def test_aliases_that_double_a_flow_are_refused(embedded):
    levels = "".join(f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    assert "aliases expanded" in embedded.submit(f"name: big\ntags:\n  - &a0 x\n{levels}", status=2).stderr


def test_a_cancelled_job_stops_planning(clustered, cluster):
    scheduler = psutil.Process(cluster.scheduler.pid)

    def seconds():
        return sum(scheduler.cpu_times()[:2])

    before = seconds()
    joins = " ".join(f"JOIN range(3) t{n + 1} ON t{n}.id = t{n + 1}.id" for n in range(3000))
    client = clustered.start(*write(clustered, f"SELECT * FROM range(3) t0 {joins}"))
    wait_until(lambda: seconds() > before + 1)
    client.send_signal(signal.SIGINT)
    client.communicate(timeout=60)
    wait_until(lambda: scheduler.cpu_percent(interval=0.5) < 2)
    assert clustered.rows("SELECT 1") == [(1,)]
