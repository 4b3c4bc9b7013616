"""PostgreSQL as a project's source and target, and incremental sources."""

import datetime as dt
import random
import shutil
import time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from databases import PASSWORD
from harness import ROOT, wait_until
from programs import VARIABLES
from projects import Project, delta_rows


def connected(headrace, postgres):
    headrace.env = VARIABLES | {"PG_PASSWORD": PASSWORD}
    return Project(headrace).write({"profiles.yml": postgres.profile()})


def source(project, name, **keys):
    return project.write({f"seeknal/sources/{name}.yml": {"name": name, "source": "postgresql", "table": name} | keys})


def target(table, mode="full", **keys):
    return {"type": "postgresql", "connection": "pg", "table": table, "mode": mode} | keys


def test_sources_have_duckdbs_types_and_always_run(headrace, postgres):
    postgres.run("""
        CREATE TABLE t (n numeric, exact numeric, d numeric(5,2), w timestamp, z timestamptz, c time, i interval,
                        u uuid, a int[], until date);
        INSERT INTO t VALUES (0.5, 12345678901234567890.12, 1.5, '2024-01-01 10:00', '2024-01-01 10:00+02', '10:11:12.5',
                              '2 days', '00000000-0000-0000-0000-000000000001', '{1,NULL}', 'infinity')""")
    project = source(connected(headrace, postgres), "t", columns={"exact": "DECIMAL(30,2)"})
    assert "`until` holds infinity" in project.fault(status=1)
    source(project, "t", columns={"exact": "DECIMAL(30,2)", "until": "VARCHAR"})
    inline = {"host": "127.0.0.1", "port": postgres.port, "database": postgres.name, "user": "etl"}
    query = {"password": "${PG_PASSWORD}", "query": "-- one\nSELECT '{{ word }}' AS word;"}
    source(project, "q", table=None, params=inline | query)
    for _ in range(2):
        assert project.apply("--param", "word=it's") == ["source.q", "source.t"]
    numbers = (0.5, Decimal("12345678901234567890.12"), Decimal("1.50"))
    times = (dt.datetime(2024, 1, 1, 10), dt.datetime(2024, 1, 1, 8, tzinfo=dt.UTC), dt.time(10, 11, 12, 500000))
    others = ("2 days", "00000000-0000-0000-0000-000000000001", [1, None], "infinity")
    assert project.rows("source.t") == [numbers + times + others]
    assert project.rows("source.q") == [("it's",)]
    assert project.run("plan", "--param", "word=it's").stdout == "No changes.\n"


def test_every_mode_with_names_that_stay_text(headrace, postgres):
    odd = 'x"; DROP TABLE y; --'
    header = 'id,day,"x""; DROP TABLE y; --"\n'
    targets = [
        target(f"New Schema.{odd}"),
        target("s.by_key", "upsert_by_key", unique_keys=["id"]),
        target("s.by_time", "incremental_by_time", time_column="day", lookback=1),
    ]
    project = connected(headrace, postgres)
    project.source("a", header + "1,2024-01-01,a\n2,2024-01-02,b\n,2024-01-05,c\n", materializations=targets).apply()
    postgres.run("ALTER TABLE s.by_key ALTER id TYPE int, ADD UNIQUE (id)")
    postgres.run("CREATE TABLE y (id int REFERENCES s.by_key (id) ON DELETE CASCADE); INSERT INTO y VALUES (2)")
    project.write({"data/a.csv": header + "2,2024-01-03,B\n3,2024-01-04,C\n,2024-01-04,D\n"}).apply()
    quoted = '"' + odd.replace('"', '""') + '"'
    for table, letters in (f'"New Schema".{quoted}', "BCD"), ("s.by_key", "BCDa"), ("s.by_time", "BCDa"):
        assert postgres.run(f"SELECT {quoted} FROM {table} ORDER BY 1") == [(letter,) for letter in letters], table
    assert postgres.run("SELECT * FROM y") == [(2,)]
    assert project.apply(env={"PG_PASSWORD": "changed"}) == []
    assert not any(b"hush" in file.read_bytes() for file in (project.root / "target").rglob("*") if file.is_file())


def test_keys_match_as_the_table_rounds_them(embedded, postgres):
    postgres.run("CREATE TABLE t (n numeric(5,1), at timestamp(0), k text)")
    project = connected(embedded, postgres)
    upsert = target("t", "upsert_by_key", unique_keys=["n", "at"])
    for letter in "ab":
        project.source("a", f"n,at,k\n1.26,2024-01-01 10:00:00.25,{letter}\n", materialization=upsert).apply()
    assert postgres.run("TABLE t") == [(Decimal("1.3"), dt.datetime(2024, 1, 1, 10), "b")]


def test_times_are_deleted_as_the_table_rounds_them(embedded, postgres):
    postgres.run("CREATE TABLE t (at timestamp(0), k text)")
    project, by_time = connected(embedded, postgres), target("t", "incremental_by_time", time_column="at")
    for letter in "ab":
        project.source("a", f"at,k\n2024-01-01 10:00:00.25,{letter}\n", materialization=by_time).apply()
    assert postgres.run("SELECT k FROM t") == [("b",)]


def test_a_url_is_read_as_by_libpq(embedded, postgres):
    url = f"postgresql://etl@127.0.0.1:{postgres.port}/{postgres.name}?application_name=a+b%20c"
    query = "SELECT current_setting('application_name') AS name"
    project = source(connected(embedded, postgres), "q", table=None, connection=url, query=query)
    project.apply(env={"PGPASSWORD": PASSWORD})
    assert project.rows("source.q") == [("a+b c",)]
    fault = source(project, "q", table=None, connection=f"{url}&password=ab&hush=ef", query=query).fault()
    assert "URL is malformed" in fault and "`hush`" not in fault


def test_a_write_that_fails_changes_nothing(embedded, postgres):
    postgres.run("CREATE TABLE t AS SELECT 0 AS id; CREATE VIEW v AS TABLE t; CREATE TABLE u (id int CHECK (id < 2))")
    postgres.run("INSERT INTO u VALUES (1)")
    project = connected(embedded, postgres)
    for materialization, message in [
        (target("t"), "depend on it"),
        (target("u", "incremental_by_time", time_column="id"), "check constraint"),
        (target("u", create_table=False), "check constraint"),
        (target("none", create_table=False), "`create_table` is false"),
        (target("n" * 64), "63 bytes"),
    ]:
        assert message in project.source("a", "id\n1\n2\n", materialization=materialization).fault(status=1)
    assert postgres.run("TABLE t UNION ALL TABLE u") == [(0,), (1,)]
    project.source("a", "id\n1\n2\n", materialization=target("t", cascade=True)).apply()
    assert postgres.run("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1") == [
        ("t",),
        ("u",),
    ]


def test_a_connection_is_needed_only_when_it_is_used(embedded, postgres):
    project = connected(embedded, postgres).source("a", "id\n1\n", materialization=target("t"))
    assert "`PG_PASSWORD` is not set" in project.fault(env={"PG_PASSWORD": None})
    assert project.apply("--no-materialize", env={"PG_PASSWORD": None}) == ["source.a"]
    assert "Did you mean `pg`" in project.source("a", "id\n1\n", materialization=target("t", connection="pgg")).fault()


def test_python_nodes_and_an_environment(embedded, postgres):
    postgres.run("CREATE TABLE t AS SELECT 1 AS id, 10 AS at")
    nodes = """
from seeknal.pipeline import materialize, source, transform

@source(source="postgres", table="public.t", connection="pg", freshness={"time_column": "at"})
def t(): pass

@transform(inputs=["source.t"], sql="SELECT id, at * FACTOR AS n FROM input_0")
@materialize(type="postgresql", connection="pg", table="shop.u", mode="upsert_by_key", unique_keys=["id"])
def u(): pass
"""
    project = connected(embedded, postgres)
    project.write({"seeknal/pipelines/n.py": nodes.replace("FACTOR", "2")}).apply()
    project.write({"seeknal/pipelines/n.py": nodes.replace("FACTOR", "3")}).run("plan", "dev")
    assert project.apply("--env", "dev") == ["transform.u"]
    assert postgres.run("TABLE shop.u UNION ALL TABLE dev_shop.u") == [(1, 20), (1, 30)]


def test_the_example(embedded, postgres):
    shutil.copytree(
        ROOT / "examples/postgres", embedded.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("target")
    )
    postgres.run((embedded.cwd / "setup.sql").read_text())
    embedded.env = {
        "PGHOST": "127.0.0.1",
        "PGPORT": postgres.port,
        "PGDATABASE": postgres.name,
        "PGUSER": "etl",
        "PGPASSWORD": PASSWORD,
    }
    embedded.run("apply")
    postgres.run("INSERT INTO orders VALUES (1, 'Ada', 99, now())")
    embedded.run("apply")
    assert postgres.run("SELECT customer, amount FROM analytics.latest_orders ORDER BY 1") == [("Ada", 99), ("Lin", 7)]


class Increments:
    """The table `events`, through a transform, to a target of each kind."""

    def __init__(self, headrace, postgres):
        self.postgres, self.project, self.count = postgres, connected(headrace, postgres), 0
        postgres.run("CREATE TABLE events (id int, at timestamptz); INSERT INTO events VALUES (0, NULL)")
        self.targets = [
            {"type": "delta", "table": "out/delta"},
            target("out.by_time", "incremental_by_time", time_column="at"),
            {"type": "parquet", "table": "out/parquet"},
            target("out.by_key", "upsert_by_key", unique_keys=["id"]),
        ]
        source(self.project, "events", freshness={"time_column": "at"})
        self.define()

    def define(self, *more, sql="FROM input_0"):
        self.project.transform("clean", ["source.events"], sql, materializations=[*self.targets, *more])

    def add(self, rows=3):
        moment = "timestamptz '2024-11-03 05:59:59+00' + n * interval '0.400001 s'"
        self.postgres.run(
            f"INSERT INTO events SELECT n, {moment} FROM generate_series({self.count + 1}, {self.count + rows}) n"
        )
        self.count += rows
        return self.project

    def check(self):
        root, wanted = self.project.root, sorted(self.postgres.run("SELECT id FROM events"))
        assert sorted(delta_rows(root / "out/delta", "id")) == wanted
        assert sorted((n,) for n in pq.read_table(root / "out/parquet")["id"].to_pylist()) == wanted
        for table in "by_time", "by_key":
            assert self.postgres.run(f"SELECT id FROM out.{table} ORDER BY 1") == wanted


def test_only_new_rows_are_read(headrace, postgres):
    run, zone = Increments(headrace, postgres), {"env": {"TZ": "America/New_York"}}
    assert "`at` is NULL in 1 row" in run.project.run("apply", **zone).stderr
    for rows in 3, 0, 2:
        assert "`at` is NULL in 1 row" in run.add(rows).run("apply", **zone).stderr
        assert len(run.project.rows("source.events")) == rows
        run.check()
    run.project.apply("--nodes", "transform.clean")
    run.check()
    postgres.run("DELETE FROM events WHERE id IN (1, 5)")
    run.project.apply("--full")
    run.check()
    source(run.project, "events", table="others", freshness={"time_column": "at"})
    assert "--full" in run.project.fault()


def test_a_target_that_would_lose_rows_is_refused(embedded, postgres):
    run = Increments(embedded, postgres)
    for losing in [
        target("t"),
        target("t", "incremental_by_time", time_column="at", lookback=1),
        {"type": "delta", "table": "t", "mode": "overwrite"},
        {"type": "parquet", "table": "t", "mode": "insert_overwrite", "partition_by": ["id"]},
    ]:
        run.define(losing)
        assert "would lose earlier ones" in run.project.fault()


def test_a_time_column_that_would_round_increments_is_refused(embedded, postgres):
    run = Increments(embedded, postgres)
    postgres.run("CREATE TABLE days (id int, at date)")
    run.define(target("days", "incremental_by_time", time_column="at"))
    assert "is coarser" in run.add().fault(status=1)
    assert postgres.run("TABLE days") == []


@pytest.mark.parametrize(
    "replacing",
    [
        target("t", "incremental_by_time", time_column="at"),
        {"type": "parquet", "table": "t", "mode": "insert_overwrite", "partition_by": ["at"]},
    ],
)
def test_replacing_by_a_time_that_a_node_rounded_is_refused(embedded, postgres, replacing):
    run = Increments(embedded, postgres)
    run.targets = []
    run.define(replacing, sql='SELECT id, CAST("at" AS DATE) AS "at" FROM input_0')
    assert "is not the incremental source's" in run.add().fault(status=1)
    run.define(replacing)
    run.project.apply()


def test_the_mark_waits_for_every_target(embedded, postgres):
    run = Increments(embedded, postgres)
    run.add().apply("--no-materialize")
    late = target("late", "upsert_by_key", unique_keys=["id"], create_table=False)
    run.define(late)
    assert "reads no further" in run.add().fault(status=1)
    run.add().fault(status=1)
    postgres.run("CREATE TABLE late (LIKE events)")
    run.define(late, sql="SELECT id, at FROM input_0")
    run.project.apply()
    run.check()
    assert postgres.run("SELECT count(*) FROM late") == [(10,)]


def test_targets_know_their_marks_when_the_state_does_not(embedded, postgres):
    run, root = Increments(embedded, postgres), embedded.cwd
    run.add().apply()
    shutil.copytree(root / "target", root / "old")
    shutil.copytree(root / "out/parquet", root / "behind")
    run.add().apply()
    for old, new in ("old", "target"), ("behind", "out/parquet"):
        shutil.rmtree(root / new)
        (root / old).rename(root / new)
    run.add().apply()
    run.check()
    shutil.rmtree(root / "target")
    run.add(2).apply()
    assert len(run.project.rows("source.events")) == 2
    run.check()


def test_a_target_that_fell_behind_demands_a_full_run(embedded, postgres):
    run, root = Increments(embedded, postgres), embedded.cwd
    run.define(sql="FROM input_0 WHERE id <= 3")
    for _ in range(3):
        run.add().apply()
    run.define()
    run.project.apply("--full")
    shutil.copytree(root / "out/delta", root / "behind")
    run.add().apply()
    shutil.rmtree(root / "out/delta")
    (root / "behind").rename(root / "out/delta")
    assert "out/delta lacks rows" in run.add().fault()
    run.project.apply("--full")
    run.check()


def test_two_readers_of_one_table_keep_their_own_marks(embedded, postgres):
    postgres.run("CREATE TABLE t AS SELECT 1 AS n")
    project = connected(embedded, postgres)
    for name in "ab":
        source(project, name, table="t", freshness={"time_column": "n"})
    both = "FROM input_0 UNION ALL FROM input_1"
    project.transform("u", ["source.a", "source.b"], both, materialization={"type": "delta", "table": "out"}).apply()
    (marks,) = (embedded.cwd / "out").glob("_headrace_marks_v1_*")
    assert marks.read_text().count('"number"') == 2
    shutil.rmtree(embedded.cwd / "target")
    postgres.run("INSERT INTO t VALUES (2)")
    project.apply()
    assert delta_rows(embedded.cwd / "out") == [(1,), (1,), (2,), (2,)]


def test_a_run_without_the_password_keeps_the_mark(embedded, postgres):
    postgres.run("CREATE TABLE a AS SELECT 1 AS n")
    project = source(connected(embedded, postgres), "a", freshness={"time_column": "n"})
    project.transform("b", ["source.a"], "FROM input_0", materialization={"type": "delta", "table": "out"}).apply()
    assert project.apply("--nodes", "transform.b", env={"PG_PASSWORD": None}) == ["transform.b"]
    assert delta_rows(embedded.cwd / "out") == [(1,)]
    assert '"number": 1' in (embedded.cwd / "target/run_state.json").read_text()


def test_sources_that_meet_are_read_in_step(embedded, postgres):
    postgres.run("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n")
    project = connected(embedded, postgres)
    for name in "ab":
        source(project, name, freshness={"time_column": "n"})
    both = "FROM input_0 UNION ALL FROM input_1"
    project.transform("u", ["source.a", "source.b"], both, materialization={"type": "delta", "table": "out"}).apply()
    postgres.run("INSERT INTO a VALUES (3); INSERT INTO b VALUES (4)")
    assert "together" in project.fault("apply", "--nodes", "source.a", status=1)
    project.apply()
    assert delta_rows(embedded.cwd / "out") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("step", ["source", "delta", "by_time", "parquet", "by_key"])
def test_a_run_that_is_killed_resumes(headrace, postgres, step):
    """It is killed just as a step shows, first in a full read and then in an incremental one."""
    run, root, delays = Increments(headrace, postgres), headrace.cwd, random.Random(step)
    patterns = {
        "source": "target/intermediate/source_*/part*",
        "delta": "out/delta/_delta_log/*.json",
        "parquet": "out/parquet/part*",
    }
    watcher = postgres.connect()
    watcher.autocommit, cursor = True, watcher.cursor()

    def progress():
        if step in patterns:
            return set(root.glob(patterns[step]))
        cursor.execute("SELECT to_regclass(%s)", [f"out.{step}"])
        if cursor.fetchone()[0]:
            cursor.execute(f"SELECT count(*) FROM out.{step}")
            return cursor.fetchone()

    for _ in range(2):
        run.add()
        before, process = progress(), headrace.start("apply")
        while process.poll() is None and progress() == before:
            time.sleep(0.001)
        time.sleep(delays.choice([0, 0, 0.002]))
        process.kill()
        process.communicate()
        run.add().apply()
        run.check()
    watcher.close()
    wait_until(lambda: postgres.sessions() == 0)
