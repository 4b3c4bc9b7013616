"""What a cluster's jobs may touch: its roots, and never its own files."""

import json
import random
from types import SimpleNamespace

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import TOKEN, Cluster, Headrace

OUTSIDE, OWN = "outside the roots", "the cluster's own"
HIDDEN = "not-for-jobs"


class Confined(Cluster):
    """Gives the servers further flags, by their subcommand."""

    def __init__(self, folder, flags, executors=1, **options):
        self.own_flags = flags
        super().__init__(folder, executors, **options)

    def _start(self, name, *words):
        return super()._start(name, *words, *self.own_flags.get(words[0], []))


def write_table(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"v": [text]}), folder / "a.parquet")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def site(tmp_path_factory, s3):
    """A cluster that may use `root`, `single` and `s3://lake/open`. Its token lies inside `root`."""
    top = tmp_path_factory.mktemp("site")
    root, outside = top / "root", top / "root-not"
    write_table(root / "t", "open")
    write_table(outside / "t", HIDDEN)
    (root / "own").mkdir()
    (root / "own" / "token").write_text(TOKEN)
    (root / "link").symlink_to(outside)
    (root / "inner").symlink_to(root / "t")
    write_table(root / "mixed", "open")
    (root / "mixed" / "b.parquet").symlink_to(outside / "t" / "a.parquet")
    deltalake.write_deltalake(outside / "delta", pa.table({"v": [HIDDEN]}))
    flags = ["--token-file", root / "own" / "token"]
    flags += [word for allowed in (root, top / "single", "s3://lake/open") for word in ("--allow-root", allowed)]
    with Confined(top / "cluster", {"scheduler": flags, "executor": flags}, conf=s3.conf) as cluster:
        yield SimpleNamespace(top=top, root=root, outside=outside, headrace=Headrace(root, cluster.master))


def refusal(site, text, **options):
    """The message of SQL that must neither show nor change what is outside."""
    before = contents(site.outside), sorted(site.top.iterdir())
    message = site.headrace.error(text, **options)
    assert HIDDEN not in message and TOKEN not in message
    assert (contents(site.outside), sorted(site.top.iterdir())) == before
    return message


def test_jobs_work_inside_the_roots(site):
    script = """
        CREATE TABLE plain USING parquet PARTITIONED BY (p) AS SELECT v, 1 AS p FROM parquet.`./in*`;
        ALTER TABLE plain RENAME TO renamed;
        CREATE TABLE logged USING delta AS SELECT * FROM renamed;
        CREATE TABLE remote USING delta LOCATION 's3a://lake/open/t' AS SELECT * FROM logged;
        UPDATE remote SET p = 2;
        DROP TABLE renamed;
        SELECT * FROM remote"""
    assert site.headrace.rows(script) == [("open", 2)]


def test_a_root_can_itself_be_the_table(site):
    (site.top / "single").mkdir()
    for value in (1, 2):
        site.headrace.sql(f"INSERT OVERWRITE DIRECTORY '../single' USING parquet SELECT {value} AS v")
    assert site.headrace.rows("SELECT * FROM parquet.`../single`") == [(2,)]


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM parquet.`{outside}/t`",
        "SELECT * FROM parquet.`file://{outside}/t/a.parquet`",
        "SELECT * FROM parquet.`{outside}/absent`",
        "SELECT * FROM parquet.`../root-not/t`",
        "SELECT * FROM parquet.`../ro*/t`",
        "SELECT * FROM parquet.`./{{t,../root-not/t}}`",
        "SELECT * FROM parquet.`./link/t`",
        "SELECT * FROM parquet.`./l*/t`",
        "SELECT * FROM parquet.`./mixed`",
        "SELECT * FROM parquet.`./mixed/b*`",
        "SELECT * FROM delta.`./link/delta`",
        "SELECT * FROM parquet.`s3://lake/opened`",
        "SELECT * FROM parquet.`s3://lake/open/../closed`",
        "CREATE TABLE there (v STRING) USING parquet LOCATION '{outside}/t'; SELECT * FROM there",
        "CREATE TABLE made USING delta LOCATION '{outside}/new' AS SELECT 1 AS v",
        "CREATE DATABASE far LOCATION '{outside}/db'; CREATE TABLE far.t AS SELECT 1 AS v",
        "CREATE TABLE parts (v STRING, p INT) USING parquet PARTITIONED BY (p);"
        " ALTER TABLE parts ADD PARTITION (p = 1) LOCATION '{outside}/t'; SELECT * FROM parts",
        "INSERT OVERWRITE DIRECTORY '{outside}/t' USING parquet SELECT 1 AS v",
        "INSERT OVERWRITE DIRECTORY 'link/new' USING parquet SELECT 1 AS v",
        "INSERT OVERWRITE DIRECTORY 's3://lake/closed' USING parquet SELECT 1 AS v",
        "DELETE FROM delta.`{outside}/delta`",
        "VACUUM delta.`./link/delta`",
    ],
)
def test_nothing_outside_is_read_or_written(site, text):
    assert OUTSIDE in refusal(site, text.format(outside=site.outside))


def test_the_warehouse_and_the_output_are_confined_too(site):
    assert OUTSIDE in refusal(site, "SELECT * FROM t", conf={"spark.sql.warehouse.dir": site.outside})
    (site.root / "job.sql").write_text("SELECT 1 AS v")
    assert OUTSIDE in site.headrace.run("submit", "job.sql", "--output", site.outside / "new", status=2).stderr


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_partition_that_is_a_link_takes_no_files(site, format):
    name = f"linked_{format}"
    site.headrace.sql(f"CREATE TABLE {name} USING {format} PARTITIONED BY (p) AS SELECT 'a' AS v, 1 AS p")
    (site.root / "spark-warehouse" / name / "p=2").symlink_to(site.outside / "t")
    assert OUTSIDE in refusal(site, f"INSERT INTO {name} VALUES ('b', 2)")


@pytest.mark.parametrize(
    "path", ["{outside}/t/a.parquet", "file://{outside}/t/a.parquet", "../../root-not/t/a.parquet"]
)
def test_a_delta_log_cannot_point_outside(site, tmp_path, path):
    table = site.root / tmp_path.name
    deltalake.write_deltalake(table, pa.table({"v": ["open"]}))
    size = (site.outside / "t" / "a.parquet").stat().st_size
    file = {"path": path.format(outside=site.outside), "size": size, "partitionValues": {}, "modificationTime": 0}
    (table / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"add": file | {"dataChange": True}}))
    assert OUTSIDE in refusal(site, f"SELECT * FROM delta.`{table}`")


def test_a_delta_log_that_is_a_link_is_not_followed(site):
    log = site.root / "borrowed" / "_delta_log"
    log.mkdir(parents=True)
    (log / f"{0:020}.json").symlink_to(site.outside / "delta" / "_delta_log" / f"{0:020}.json")
    assert OUTSIDE in refusal(site, "DESCRIBE delta.`./borrowed`")


def test_no_spelling_of_a_path_leaves_the_root(site):
    draw = random.Random(4)
    for _ in range(15):
        detours = draw.choices([".", "t/..", "../root", "absent/..", "link/..", "/"], k=draw.randrange(4))
        start = "/".join([str(site.root), *detours])
        assert site.headrace.rows(f"SELECT * FROM parquet.`{start}/{draw.choice(['t', 'inner'])}`") == [("open",)]
        assert OUTSIDE in refusal(site, f"SELECT * FROM parquet.`{start}/{draw.choice(['link', '../root-not'])}/t`")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM text.`own/token`",
        "SELECT * FROM text.`./own`",
        "SELECT * FROM text.`own/to*`",
        "INSERT OVERWRITE DIRECTORY 'own' USING text SELECT 'mine'",
    ],
)
def test_the_token_is_closed_even_inside_a_root(site, text):
    assert OWN in refusal(site, text)
    assert [path.read_text() for path in (site.root / "own").iterdir()] == [TOKEN]


def test_without_roots_only_the_clusters_own_files_are_closed(tmp_path):
    write_table(tmp_path / "t", "open")
    (tmp_path / "cluster.conf").write_text("db.password hush\n")
    flags = {"scheduler": ["--properties-file", tmp_path / "cluster.conf", "--state-dir", tmp_path / "state"]}
    user = {"HEADRACE_TOKEN": None, "XDG_CONFIG_HOME": tmp_path / "config"}
    with Confined(tmp_path / "cluster", flags, env=user) as cluster:
        headrace = Headrace(tmp_path, cluster.master, env=user)
        assert headrace.rows("SELECT * FROM parquet.`./t`") == [("open",)]
        (tmp_path / "alias").symlink_to(tmp_path / "config")
        for path in ("config/headrace/token", "alias/headrace", "./cluster.conf", "./state", "/proc/self/environ"):
            assert OWN in headrace.error(f"SELECT * FROM text.`{path}`")
        # Under another name, the token would be open.
        assert OWN in headrace.error("ALTER TABLE headrace RENAME TO x", conf={"spark.sql.warehouse.dir": "config"})


def test_an_executor_holds_to_its_own_roots(tmp_path):
    write_table(tmp_path / "t", HIDDEN)
    with Confined(tmp_path / "cluster", {"executor": ["--allow-root", tmp_path / "other"]}) as cluster:
        headrace = Headrace(tmp_path, cluster.master)
        assert OUTSIDE in headrace.error("SELECT * FROM parquet.`./t`")
        assert OUTSIDE in headrace.error("INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT 1 AS v")
