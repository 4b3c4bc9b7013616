"""Commits that are killed, cancelled or raced, on local disks and on S3."""

import json
import random
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from harness import Cluster, Headrace, wait_until

PARTITIONS = 6
ROWS = 600


@dataclass
class Lake:
    """A warehouse, with a Headrace that uses it."""

    headrace: Headrace
    filesystem: pyarrow.fs.FileSystem
    path: str
    url: str
    options: dict | None

    def run(self, text, **options):
        self.headrace.run("sql", "-e", text, **options)

    def files(self):
        found = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, recursive=True, allow_not_found=True))
        return sorted(file.path.removeprefix(f"{self.path}/") for file in found if file.is_file)

    def as_others_see(self, form):
        if form == "delta":
            return DeltaTable(f"{self.url}/t", storage_options=self.options).to_pyarrow_table(engine="datafusion")
        return ds.dataset(f"{self.path}/t", filesystem=self.filesystem, partitioning="hive").to_table()


def make_lake(request, tmp_path, place):
    if place == "local":
        path = str(tmp_path / "spark-warehouse")
        return Lake(Headrace(tmp_path), pyarrow.fs.LocalFileSystem(), path, path, None)
    s3, path = request.getfixturevalue("s3"), f"lake/{uuid.uuid4().hex}"
    headrace = Headrace(tmp_path, conf=s3.conf | {"spark.sql.warehouse.dir": f"s3a://{path}"})
    return Lake(headrace, s3.filesystem, path, f"s3://{path}", s3.variables)


@pytest.fixture(params=["local", "s3"])
def lake(request, tmp_path):
    return make_lake(request, tmp_path, request.param)


def rows_of(batch, partitions=PARTITIONS):
    return f"SELECT {batch} AS batch, int(id % {partitions}) AS k FROM range({ROWS})"


def census(table):
    """The number of rows of each batch."""
    return {row["values"]: row["counts"] for row in table["batch"].value_counts().to_pylist()}


# Each statement, what it makes of the census, and whether a local commit of plain files is atomic for everyone.
WRITES = {
    "append": ("INSERT INTO t {rows}", lambda old, batch: old | {batch: ROWS}, False),
    "overwrite": ("INSERT OVERWRITE t {rows}", lambda _, batch: {batch: ROWS}, True),
    "dynamic": (
        "SET spark.sql.sources.partitionOverwriteMode=dynamic; INSERT OVERWRITE t {rows}",
        lambda _, batch: {batch: ROWS},
        False,
    ),
    "update": ("UPDATE t SET batch = {batch}", lambda old, batch: {batch: sum(old.values())}, True),
}
KILLS = [
    ("parquet", "append"),
    ("parquet", "overwrite"),
    ("parquet", "dynamic"),
    ("delta", "overwrite"),
    ("delta", "update"),
]


@pytest.mark.parametrize(("form", "kind"), KILLS)
def test_a_killed_write_leaves_the_old_table_or_the_new(lake, form, kind):
    """Six kills in each of ten cases, at moments spread over the time that the write takes."""
    statement, effect, is_swap = WRITES[kind]
    is_atomic_for_everyone = form == "delta" or (is_swap and lake.options is None)
    lake.headrace.conf["headrace.write.leaseSeconds"] = 1
    lake.run(f"CREATE TABLE t USING {form} PARTITIONED BY (k) AS {rows_of(0)}")

    def start(batch):
        """Return once the write has taken its lease."""
        known = set(lake.files())
        process = lake.headrace.start("sql", "-e", statement.format(rows=rows_of(batch), batch=batch))
        while process.poll() is None and not any(file.endswith(".lease") for file in set(lake.files()) - known):
            time.sleep(0.001)
        return process

    process = start(1)
    began = time.monotonic()
    assert process.communicate() and process.returncode == 0
    duration, state = time.monotonic() - began, effect({0: ROWS}, 1)
    moments = random.Random(f"{form} {kind}")
    for batch in range(2, 8):
        process = start(batch)
        time.sleep(duration * (batch - 2 + moments.random()) / 6)
        process.kill()
        process.communicate()
        allowed = [state, effect(state, batch)]
        if is_atomic_for_everyone:
            assert census(lake.as_others_see(form)) in allowed
        state = census(lake.headrace.sql("SELECT batch FROM t"))
        assert state in allowed
        assert census(lake.as_others_see(form)) == state

    if lake.options:
        time.sleep(2.1)
    lake.run(f"INSERT INTO t {rows_of(9)}")
    assert census(lake.as_others_see(form)) == state | {9: ROWS}
    assert not [file for file in lake.files() if "headrace/" in file]
    if form == "delta":
        entries = [file for file in lake.files() if file.endswith(".json")]
        log = b"".join(lake.filesystem.open_input_stream(f"{lake.path}/{entry}").read() for entry in entries).decode()
        assert not [file for file in lake.files() if "/part-" in file and file.split("/")[-1] not in log]


def test_readers_finish_a_half_done_commit(lake):
    lake.run("CREATE TABLE t AS SELECT 0 AS batch")
    [old] = [file.removeprefix("t/") for file in lake.files() if "part-" in file]
    write = uuid.uuid4().hex
    lake.filesystem.create_dir(f"{lake.path}/t/_headrace/{write}")
    pq.write_table(
        pa.table({"batch": pa.array([1], pa.int32())}), f"{lake.path}/t/moved.parquet", filesystem=lake.filesystem
    )
    staged = f"{lake.path}/t/_headrace/{write}/staged.parquet"
    pq.write_table(pa.table({"batch": pa.array([2], pa.int32())}), staged, filesystem=lake.filesystem)

    def commit(version, removed):
        steps = {"archived": [], "added": ["moved.parquet", "staged.parquet"], "removed": [removed], "documents": []}
        with lake.filesystem.open_output_stream(f"{lake.path}/t/_headrace/{write}.manifest") as file:
            file.write(json.dumps({"version": version, "steps": steps}).encode())

    commit(2, old)
    assert "version 2" in lake.headrace.error("SELECT * FROM t")
    commit(1, "../other/file")
    assert "outside the table" in lake.headrace.error("SELECT * FROM t")
    commit(1, old)
    assert census(lake.headrace.sql(f"SELECT * FROM parquet.`{lake.url}/t`")) == {1: 1, 2: 1}


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_eight_writers_append_at_once(lake, form):
    lake.run(f"CREATE TABLE t (batch INT, k INT) USING {form} PARTITIONED BY (k)")
    scripts = [";".join(f"INSERT INTO t {rows_of(3 * writer + turn, 2)}" for turn in range(3)) for writer in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lake.run, scripts))
    assert census(lake.as_others_see(form)) == dict.fromkeys(range(24), ROWS)


def test_appenders_may_race_to_make_a_delta_table(lake):
    pq.write_table(pa.table({"batch": [1]}), lake.headrace.cwd / "in.parquet")
    output = {"kind": "delta", "value": f"{lake.url}/t", "mode": "append"}
    flow = {"name": "w", "input": {"kind": "parquet", "value": "in.parquet"}, "output": output}
    (lake.headrace.cwd / "flow.yaml").write_text(json.dumps(flow))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: lake.headrace.run("submit", "flow.yaml"), range(8)))
    assert census(lake.as_others_see("delta")) == {1: 8}


def test_racing_updates_fail_or_take_turns(lake):
    lake.run("CREATE TABLE t USING delta AS SELECT 0 AS batch")
    processes = [lake.headrace.start("sql", "-e", "UPDATE t SET batch = batch + 1") for _ in range(4)]
    failures = [
        stderr for _, stderr in (process.communicate() for process in processes) if b"[DELTA_CONCURRENT" in stderr
    ]
    assert sum(process.returncode == 0 for process in processes) == 4 - len(failures)
    assert census(lake.as_others_see("delta")) == {4 - len(failures): 1}


def test_racing_overwrites_leave_one_result(lake):
    lake.run(f"CREATE TABLE t PARTITIONED BY (k) AS {rows_of(0)}")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lake.run, (f"INSERT OVERWRITE t {rows_of(batch)}" for batch in range(1, 7))))
    assert list(census(lake.as_others_see("parquet")).values()) == [ROWS]


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_a_stopped_first_write_makes_no_table(headrace, form):
    endless = f"CREATE TABLE t USING {form} AS SELECT id AS batch FROM range(100000000000)"
    process = headrace.start("sql", "-e", endless)
    wait_until(lambda: list(headrace.cwd.rglob("part-*")))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    wait_until(lambda: not [path for path in headrace.cwd.rglob("*") if path.is_file()], seconds=10)
    if not headrace.master:
        process = headrace.start("sql", "-e", endless)
        wait_until(lambda: list(headrace.cwd.rglob("part-*")))
        process.kill()
        process.communicate()
        assert headrace.rows("SHOW TABLES") == []
        assert headrace.rows(f"CREATE TABLE t USING {form} AS SELECT 1 AS a; SELECT * FROM t") == [(1,)]
        assert len(list(headrace.cwd.rglob("part-*"))) == 1


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_a_retried_task_adds_no_rows_twice(tmp_path, form):
    rows = 3_000_000
    with Cluster(tmp_path / "cluster") as cluster:
        headrace = Headrace(
            tmp_path, cluster.master, {"spark.sql.files.maxRecordsPerFile": 20_000, "headrace.partitions": 4}
        )
        process = headrace.start(
            "sql", "-e", f"CREATE TABLE t USING {form} AS SELECT id, md5(string(id)) h FROM range({rows})"
        )
        wait_until(lambda: len(list(tmp_path.glob("spark-warehouse/**/part-*"))) > 6)
        cluster.executors[0].kill()
        _, stderr = process.communicate()
        assert process.returncode == 0, stderr
    found = ds.dataset(tmp_path / "spark-warehouse/t").to_table(columns=["id"])["id"]
    assert len(found) == len(found.unique()) == rows


def test_a_cluster_writes_large_files_and_feature_groups_to_s3(request, tmp_path, s3):
    lake = make_lake(request, tmp_path, "s3")
    with Cluster(tmp_path / "cluster", conf=s3.conf) as cluster:
        lake.headrace.master = cluster.master
        lake.run("CREATE TABLE t AS SELECT 1 AS batch, id, xxhash64(id) AS a, xxhash64(id, 1) AS b FROM range(1500000)")
        assert census(lake.as_others_see("parquet")) == {1: 1_500_000}
        group = {"name": "g", "project": "p", "entity": {"name": "e", "join_keys": ["id"]}}
        for limit in (2, 3):
            tasks = [{"stages": [{"filter": f"id < {limit}"}]}]
            output = {"kind": "feature_group", "value": group, "mode": "merge"}
            lake.headrace.submit({"name": "w", "input": {"value": "t"}, "tasks": tasks, "output": output})
        for folder, count in (("data.parquet", 3), ("_versions/1", 2)):
            assert lake.headrace.rows(f"SELECT count(*) FROM parquet.`{lake.url}/_feature_store/p/e/g/{folder}`") == [
                (count,)
            ]
        lake.run("DROP TABLE t")
    assert not [file for file in lake.files() if not file.startswith("_feature_store/")]
