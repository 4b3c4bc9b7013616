"""Seeknal projects: the shared cases, state, selection, templates, environments and the shell."""

import json
import shlex
import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from harness import ROOT
from projects import Project, delta_rows, rows_of
from tools.compare import difference

CASES = ROOT / "tests" / "cases" / "projects"
CHAIN = ["source.a", "transform.b", "transform.c", "transform.d"]


@pytest.fixture
def project(embedded):
    return Project(embedded)


@pytest.fixture
def chain(project):
    """a -> b -> c, and a -> d."""
    project.source("a", "id,x\n1,10\n2,20\n")
    project.transform("b", ["source.a"], "SELECT id, x * 2 AS x FROM input_0", tags=["marts"])
    project.transform("c", ["transform.b"], "SELECT max(x) AS x FROM __THIS__")
    return project.transform("d", ["source.a"], "SELECT id FROM source.a", tags=["slow"])


@pytest.mark.parametrize("case", sorted(folder.name for folder in CASES.iterdir()))
def test_a_case_gives_its_results_and_then_runs_nothing(headrace, case):
    shutil.copytree(CASES / case, headrace.cwd, dirs_exist_ok=True)
    words = shlex.split((CASES / case / "args").read_text()) if (CASES / case / "args").exists() else []
    assert "to run" in headrace.run("dry-run", *words).stdout
    assert not (headrace.cwd / "target").exists()
    headrace.run("apply", *words)
    for expected in (CASES / case / "expected").iterdir():
        assert difference(expected, headrace.cwd / "target" / "intermediate" / expected.name) is None, expected.name
    stored = {file: file.stat().st_mtime_ns for file in headrace.cwd.glob("target/intermediate/*/*")}
    assert "0 nodes ran" in headrace.run("apply", *words).stderr
    assert stored == {file: file.stat().st_mtime_ns for file in headrace.cwd.glob("target/intermediate/*/*")}
    nodes = json.loads((headrace.cwd / "target" / "run_state.json").read_text())["nodes"]
    assert {entry["status"] for entry in nodes.values()} == {"cached"}


def test_only_what_is_out_of_date_runs(chain):
    assert chain.apply() == CHAIN
    chain.transform("b", ["source.a"], "SELECT id, x * 2 AS x FROM input_0", tags=["other"], owner="me")
    assert chain.apply() == []
    chain.transform("b", ["source.a"], "SELECT id, x * 3 AS x FROM input_0")
    listed = [line.split(None, 1) for line in chain.run("run", "--dry-run").stdout.splitlines()]
    assert [why for _, why in listed] == ["cached", "to run: its definition changed", "to run: an input runs", "cached"]
    assert chain.apply() == ["transform.b", "transform.c"]
    shutil.rmtree(chain.root / "target/intermediate/transform_d.parquet")
    assert chain.apply() == ["transform.d"]
    chain.write({"data/a.csv": "id,x\n1,100\n"})
    assert chain.apply("--parallel") == CHAIN
    assert chain.rows("transform.c") == [(300,)]
    assert chain.apply("--full") == CHAIN
    chain.write({"target/run_state.json": {"schema_version": "2.0", "nodes": {"source.a": {"hash": "x"}}}})
    assert chain.apply() == CHAIN
    chain.write({"target/run_state.json": {"headrace_version": 99}})
    assert "version 99" in chain.fault()


def test_a_file_that_sql_reads_itself_makes_its_node_run(chain):
    chain.transform("d", ["source.a"], "SELECT id FROM input_0 JOIN read_csv('data/ids.csv') USING (id)")
    assert chain.write({"data/ids.csv": "id\n1\n"}).apply() == CHAIN
    assert chain.apply() == []
    assert chain.write({"data/ids.csv": "id\n1\n2\n"}).apply() == ["transform.d"]
    assert chain.rows("transform.d") == [(1,), (2,)]


def test_another_time_zone_runs_nodes_again_but_appends_nothing(chain):
    tokyo = "--conf", "spark.sql.session.timeZone=Asia/Tokyo"
    chain.apply()
    assert chain.apply(*tokyo) == CHAIN
    chain.transform("d", ["source.a"], "FROM input_0", materialization={"type": "delta", "table": "out"})
    assert chain.apply(*tokyo) == ["transform.d"]
    assert "another time zone" in chain.fault()
    assert delta_rows(chain.root / "out", "id") == [(1,), (2,)]


def test_a_misspelt_key_of_freshness_is_refused(project):
    assert "Did you mean `time_column`" in project.source("a", "id\n1\n", freshness={"time_colum": "id"}).fault()


def test_selection(chain):
    assert chain.apply("--tags", "marts") == CHAIN[:2]
    assert chain.apply("--exclude-tags", "marts") == CHAIN[2:]
    assert chain.apply("--nodes", "transform.b") == CHAIN[1:3]
    assert chain.apply("--full", "--exclude-tags", "marts,slow") == ["source.a", "transform.c"]
    assert chain.apply() == CHAIN[1:]
    assert "`transform.b`" in chain.fault("apply", "--nodes", "transfrom.b")
    assert "`marts`" in chain.fault("apply", "--tags", "mart")
    shutil.rmtree(chain.root / "target")
    assert chain.apply("--nodes", "c") == CHAIN[:3]


def test_a_failure_skips_and_a_later_run_resumes(chain):
    chain.transform("b", ["source.a"], "SELECT nope FROM input_0")
    assert "seeknal/transforms/b.yml" in chain.fault("dry-run")
    assert "`nope`" in chain.fault(status=1)
    assert list(chain.statuses().values()) == ["success", "failed", "skipped", "skipped"]
    assert "retry 1 of 1" in chain.fault("apply", "--continue-on-error", "--retry", 1, status=1)
    assert list(chain.statuses().values()) == ["cached", "failed", "skipped", "success"]
    chain.transform("b", ["source.a"], "SELECT x FROM input_0")
    assert chain.apply() == CHAIN[1:3]


@pytest.mark.parametrize(
    ("file", "node", "message"),
    [
        ("transforms/e.yml", {"name": "B", "sql": "SELECT 1"}, "duplicate"),
        ("transforms/e.yml", {"name": "e", "inputs": ["source.aa"], "sql": "SELECT 1"}, "Did you mean `source.a`"),
        ("transforms/b.yml", {"name": "b", "inputs": ["transform.c"], "sql": "FROM input_0"}, "b -> transform.c -> tr"),
        ("transforms/e.yml", {"name": "e"}, "`sql` is missing"),
        ("transforms/e.yml", {"name": "e", "sql": "SELECT 1", "transform": "SELECT 1"}, "give only one"),
        ("transforms/e.yml", {"name": "e", "kind": "transfrom"}, "Did you mean `transform`"),
        ("things/e.yml", {"name": "e"}, "kind is unknown"),
        ("transforms/e.yml", {"name": "e", "inputs": ["source.a"], "sql": "FROM ref('transform.b')"}, "are: source.a"),
        ("transforms/e.yml", {"name": "../e", "sql": "SELECT 1"}, "no slash"),
        ("transforms/e.yml", {"name": "e", "sql": "SELECT {{ nope }}"}, "--param nope"),
        ("transforms/e.yml", {"name": "e", "sql": "SELECT '{{ env:NO_SUCH }}'"}, "`NO_SUCH` is not set"),
        ("transforms/e.yml", {"name": "e", "sql": "SELECT 1", "materialization": {"table": "a.b.c"}}, "`iceberg`"),
        ("sources/e.yml", {"name": "e", "source": "postgresql", "table": "public.t"}, "`connection`"),
        ("sources/e.yml", {"name": "e", "source": "csv", "table": "x", "params": {"delimeter": ";"}}, "`delimiter`"),
        ("models/e.yml", {"name": "e", "features": []}, "kind `model`"),
        ("transforms/e.yml", "", "holds no node"),
    ],
)
def test_a_wrong_project_is_refused_before_anything_runs(chain, file, node, message):
    fault = chain.write({f"seeknal/{file}": node}).fault()
    assert message in fault and file in fault
    assert not (chain.root / "target/intermediate").exists()


def test_what_is_refused_may_be_left_out(chain):
    chain.write({"seeknal/metrics/m.yml": {"name": "m", "tags": ["bi"]}, "seeknal/tests/t.yml": "a: b"})
    chain.transform("e", [], "SELECT 1 AS one", materializations=[{"type": "postgresql", "table": "s.t"}])
    assert chain.apply("--exclude-tags", "bi", "--no-materialize") == [*CHAIN, "transform.e"]
    assert "draft" in chain.fault("apply", "draft_x.yml")


def test_results_are_stored_as_duckdb_stores_them(chain):
    sql = """CREATE MACRO twice(v) AS v * 2; CREATE TABLE t AS FROM ref("source.a"); -- ref('source.nope')
        SELECT sum(x) AS n, twice(min(id)) AS N, NULL AS nothing, [sum(x)] AS l, '${x} ref(''a'')' AS s FROM t;"""
    chain.transform("e", [{"ref": "source.a"}], sql).apply()
    table = chain.table("transform.e")
    assert table.column_names == ["n", "N_1", "nothing", "l", "s"]
    assert table.schema.types[:3] == [pa.float64(), pa.int64(), pa.int32()]
    assert rows_of(table) == [(30.0, 2, None, [30.0], "${x} ref('a')")]


def test_templates(project):
    names = "today", "today(-7)", "yesterday", "month_start(-1)", "year_start", "run_date", "start_date", "run_id"
    names += "env:WHO", "env:NO_SUCH|nobody", "own", "given", "rules.nested"
    sql = "SELECT " + ", ".join(f"'{{{{ {name} }}}}' AS c{n}" for n, name in enumerate(names))
    project.write({"seeknal/common/rules.yml": {"rules": [{"id": "nested", "value": "<{{ own }}>"}]}})
    project.transform("t", [], sql, params={"own": "{{ today(1) }}", "given": "x"})
    words = "--date", "2024-03-01", "--start-date", "2024-02-02", "--run-id", "r1", "--param", "given=it's"
    project.apply(*words, env={"WHO": "' OR 1 --"})
    dates = "2024-03-01", "2024-02-23", "2024-02-29", "2024-02-01", "2024-01-01", "2024-03-01", "2024-02-02"
    assert project.rows("transform.t") == [(*dates, "r1", "' OR 1 --", "nobody", "2024-03-02", "it's", "<2024-03-02>")]
    project.transform("t", [], "SELECT {{ n }} AS n")
    assert "one number, name or literal" in project.fault("apply", "--param", "n=1; DROP")


def test_a_profile_gives_sources_their_defaults(project):
    profile = 'connections: {pg: {password: "${UNSET}"}}\nsource_defaults: {csv: {nullstr: "${NO_VALUE:NA}"}}\n'
    project.write({"profiles.yml": profile}).source("a", "id,x\n1,NA\n2,5\n").apply()
    assert project.rows("source.a") == [(1, None), (2, 5)]


def test_delta_hive_and_partitioned_sources(headrace):
    project, root = Project(headrace), headrace.cwd
    write_deltalake(root / "lake", pa.table({"id": [1]}))
    headrace.sql("CREATE DATABASE db; CREATE TABLE db.t AS SELECT 1 AS id")
    pq.write_to_dataset(pa.table({"id": [1], "year": [7], "day": [8]}), root / "days", partition_cols=["year", "day"])
    tables = {"delta": "lake", "hive": "db.t", "parquet": "days/**/*.parquet"}
    project.write(
        {f"seeknal/sources/{kind}.yml": {"name": kind, "source": kind, "table": at} for kind, at in tables.items()}
    )
    assert len(project.apply()) == 3
    assert project.table("source.parquet").schema == pa.schema(dict.fromkeys(["id", "day", "year"], pa.int64()))
    assert project.apply() == []
    write_deltalake(root / "lake", pa.table({"id": [2]}), mode="append")
    headrace.sql("INSERT INTO db.t VALUES (2)")
    assert project.apply() == ["source.delta", "source.hive"]
    assert project.rows("source.delta") == project.rows("source.hive") == [(1,), (2,)]


def test_an_environment_runs_changes_beside_production(chain):
    target = {"type": "delta", "table": "out/c", "mode": "overwrite"}
    chain.transform("c", ["transform.b"], "SELECT max(x) AS x FROM __THIS__", materialization=target).apply()
    assert chain.run("plan").stdout == "No changes.\n"
    chain.transform("b", ["source.a"], "SELECT x * 5 AS x FROM input_0")
    chain.transform("d", ["source.a"], "SELECT id FROM source.a", description="Ids")
    chain.transform("e", [], "SELECT 1 AS one")
    changes = dict(line.split()[:2] for line in chain.run("plan", "dev").stdout.splitlines())
    assert changes == {
        "transform.b": "breaking",
        "transform.c": "rerun",
        "transform.d": "metadata",
        "transform.e": "new",
    }
    assert "not been applied" in chain.fault("promote", "dev")
    chain.transform("e", [], "SELECT 2 AS one")
    assert "--force" in chain.fault("env", "apply", "dev")
    assert chain.apply("--env", "dev", "--force") == ["transform.b", "transform.c", "transform.e"]
    query = "repl", "-e", "SELECT x, (SELECT count(*) FROM source_a) AS n FROM transform.c", "--format", "csv"
    assert chain.run(*query, "--env", "dev").stdout == "x,n\n100,2\n"
    assert chain.run(*query).stdout == "x,n\n40,2\n"
    assert delta_rows(chain.root / "out/c") == [(40,)]
    assert delta_rows(chain.root / "target/environments/dev/out/c") == [(100,)]

    chain.run("promote", "dev")
    assert chain.run("env", "list").stdout.split()[:2] == ["dev", "applied"]
    chain.run("env", "delete", "dev")
    assert chain.run("env", "list").stdout == ""
    assert chain.run(*query).stdout == "x,n\n100,2\n"
    assert chain.run("plan").stdout == "No changes.\n"
    assert chain.apply() == ["transform.c"]
    assert delta_rows(chain.root / "out/c") == [(100,)]
    chain.transform("e", [], "SELECT 3 AS one, 4 AS more")
    assert chain.run("plan").stdout.split() == ["transform.e", "non_breaking"]
    assert "cannot name an environment" in chain.fault("env", "delete", "..")


NODES = """
import pyarrow as pa
from headrace.pipeline import feature_group
from seeknal.pipeline.decorators import materialize, source, transform
from seeknal.pipeline.materialization import Materialization, OfflineConfig
from _shared import FACTOR

@source(name="orders", table="data/orders.csv", delimiter=";")
def orders():
    pass

@materialize(type="parquet", table="out/above")
@transform(inputs=["source.orders"], floor=0)
@materialize(type="delta", table="out/below", mode="upsert", unique_keys=["id"])
def spend(ctx):
    df = ctx.ref("source.orders")
    print("noise")
    return ctx.duckdb.sql(f"SELECT id, sum(x) * {FACTOR} AS total FROM df WHERE x > {ctx.params['floor']} GROUP BY id")

@transform(name="in_sql", inputs=["transform.yaml"], sql="SELECT max(total) AS most FROM input_0")
def in_sql():
    pass

@transform
def arrow(ctx):
    return pa.table({"who": [ctx.get_param("who", "nobody")]})

@feature_group(entity="user", materialization=Materialization(offline=OfflineConfig(format="parquet")))
def users(ctx):
    return ctx.ref("transform.spend").rename(columns={"id": "user_id"})
"""


def test_python_and_yaml_nodes_share_a_graph(headrace):
    project = Project(headrace).transform("yaml", ["transform.spend"], "FROM input_0")
    files = {"data/orders.csv": "id;x\n1;2\n1;3\n2;1\n", "seeknal/pipelines/_shared.py": "FACTOR = 10"}
    project.write(files | {"seeknal/pipelines/nodes.py": NODES})
    words, python = ("--params", '{"floor": 1}'), {"env": {"PYSPARK_PYTHON": sys.executable}}
    assert len(project.apply(*words, **python)) == 6
    assert project.rows("transform.in_sql") == [(50.0,)]
    assert project.rows("transform.arrow") == [("nobody",)]
    assert delta_rows(project.root / "out/below") == rows_of(pq.read_table(project.root / "out/above")) == [(1, 50.0)]
    group = project.root / "spark-warehouse/_feature_store/shop/user/users/data.parquet"
    assert rows_of(pq.read_table(group)) == [(1, 50.0, "users")]
    assert project.apply(*words, **python) == []
    assert not list(project.root.rglob("__pycache__"))


def test_a_python_fault_names_its_line(project):
    python = {"env": {"PYSPARK_PYTHON": sys.executable}}
    body = "from seeknal.pipeline import transform\n@transform()\ndef t(ctx):\n    return 1 / 0\n"
    fault = project.write({"seeknal/pipelines/t.py": body}).fault(status=1, **python)
    assert "ZeroDivisionError" in fault and "line 4" in fault and "_host" not in fault
    assert "no_such" in project.write({"seeknal/pipelines/t.py": "import no_such\n" + body}).fault(**python)


def test_the_example(embedded):
    shutil.copytree(
        ROOT / "examples/project", embedded.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("target", "out")
    )
    embedded.run("apply", env={"PYSPARK_PYTHON": sys.executable})
    assert delta_rows(embedded.cwd / "out/spend", "name", "spend") == [("Ana", 184.5), ("Budi", 80), ("Chen", 210)]
    total = embedded.run("repl", "-e", "SELECT round(sum(share), 6) AS s FROM transform.shares", "--format", "json")
    assert json.loads(total.stdout) == {"s": 1}
