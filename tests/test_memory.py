"""Work that is several times the size of --memory finishes right, and within it."""

import time
from pathlib import Path

import duckdb
import pytest
from harness import Cluster, Headrace

ROWS = 5_000_000
MEGABYTES = 320
BY_KEY = "PARTITION BY key ORDER BY moment, id"
ALL = "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
# Each gives `id`, `text` and `value`. One key has a third of the rows.
QUERIES = {
    "aggregate": "SELECT min(id) AS id, text, sum(amount) AS value FROM t GROUP BY text",
    "distinct": "SELECT DISTINCT key AS id, text, amount AS value FROM t",
    "join": "SELECT a.id, b.text, length(a.text) AS value FROM t a FULL JOIN t b ON a.key = b.id",
    "lag": f"SELECT id, text, lag(amount) OVER ({BY_KEY}) AS value FROM t",
    "key total": "SELECT id, text, sum(amount) OVER (PARTITION BY key) AS value FROM t",
    "key edges": f"""SELECT id, text, ntile(7) OVER ({BY_KEY}) + last_value(id) OVER ({BY_KEY} ROWS {ALL})
        + coalesce(last_value(nullif(amount % 3, 0) IGNORE NULLS) OVER ({BY_KEY}), 0) AS value FROM t""",
    "total": "SELECT id, text, sum(amount) OVER () AS value FROM t",
    "lag of all": "SELECT id, text, lag(amount) OVER (ORDER BY moment, id) AS value FROM t",
    "rank": "SELECT id, text, rank() OVER (ORDER BY key) AS value FROM t",
}
DIGEST = "SELECT count(*), sum(hash(id::BIGINT, text, value::BIGINT)) FROM ({})"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    duckdb.sql(
        f"""SELECT id, CASE WHEN id % 3 = 0 THEN 7 ELSE hash(id) % 100000 END::BIGINT AS key,
            (hash(id, 1) % 1000000)::BIGINT AS moment, (hash(id, 2) % 1000)::BIGINT AS amount,
            repeat(md5((id // 2)::VARCHAR), 3) AS text
        FROM range({ROWS}) ids(id)"""
    ).write_parquet(str(folder / "t.parquet"), row_group_size=100_000)
    return folder / "t.parquet"


@pytest.fixture(scope="module")
def small_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), memory=f"{MEGABYTES}m") as cluster:
        yield cluster


def script(folder, table, query):
    query = query.replace(" IGNORE NULLS)", ") IGNORE NULLS")
    (folder / "job.sql").write_text(f"CREATE TEMP VIEW t AS SELECT * FROM parquet.`{table}`; {query}")
    return "submit", "job.sql", "--output", "out"


def assert_right(folder, table, query):
    with duckdb.connect() as db:
        db.read_parquet(str(table)).create_view("t")
        written = db.sql(DIGEST.format(f"FROM '{folder}/out/*.parquet'")).fetchall()
        assert written == db.sql(DIGEST.format(query)).fetchall()


def peak_megabytes(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def run_within_memory(folder, *words):
    process = Headrace(folder).start(*words, "--memory", f"{MEGABYTES}m", "--master", "local[2]")
    # The system's own count of a child's peak starts from its parent's size, so it is read while the child lives.
    peak = 0
    while process.poll() is None:
        peak = max(peak, peak_megabytes(process))
        time.sleep(0.02)
    assert process.wait() == 0, process.stderr.read()
    assert 0 < peak <= MEGABYTES * 1.15


@pytest.mark.parametrize("name", QUERIES)
def test_an_embedded_run_stays_within_its_memory(tmp_path, table, name):
    run_within_memory(tmp_path, *script(tmp_path, table, QUERIES[name]))
    assert_right(tmp_path, table, QUERIES[name])


@pytest.mark.parametrize("name", ["join", "key edges", "total", "rank"])
def test_executors_stay_within_their_memory(tmp_path, table, small_cluster, name):
    Headrace(tmp_path, small_cluster.master).run(*script(tmp_path, table, QUERIES[name]))
    assert_right(tmp_path, table, QUERIES[name])
    assert max(map(peak_megabytes, small_cluster.executors)) <= MEGABYTES * 1.15


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_files_of_a_sort_are_in_order(tmp_path, table, small_cluster, on_cluster):
    words = script(tmp_path, table, "SELECT id, text, moment AS value FROM t ORDER BY moment DESC, text")
    if on_cluster:
        Headrace(tmp_path, small_cluster.master).run(*words)
    else:
        run_within_memory(tmp_path, *words)
    files = sorted(map(str, (tmp_path / "out").glob("*.parquet")))
    assert len(files) > 1
    neighbours = f"SELECT (-value, text) AS this, lag(this) OVER () AS before FROM read_parquet({files})"
    assert duckdb.sql(f"SELECT count(*), count_if(this < before) FROM ({neighbours})").fetchall() == [(ROWS, 0)]


def test_a_write_of_many_partitions_stays_within_its_memory(tmp_path, table):
    rows = "SELECT id, text, amount % 300 AS value FROM t"
    words = script(tmp_path, table, f"CREATE TABLE parts USING parquet PARTITIONED BY (value) AS {rows}")
    run_within_memory(tmp_path, *words[:2])
    with duckdb.connect() as db:
        db.read_parquet(str(table)).create_view("t")
        written = db.sql(DIGEST.format(f"FROM '{tmp_path}/spark-warehouse/parts/*/*.parquet'")).fetchall()
        assert written == db.sql(DIGEST.format(rows)).fetchall()
