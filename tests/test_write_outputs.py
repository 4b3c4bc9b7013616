"""Every kind of Flow output in every mode, read back by pyarrow and delta-rs."""

import json

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

TABLE_FOLDER = "spark-warehouse/shop.db/t"
OUTPUTS = {
    "parquet": ({"kind": "parquet", "value": "out"}, "out", "parquet"),
    "orc": ({"kind": "orc", "value": "out"}, "out", "orc"),
    "csv": ({"kind": "csv", "value": "out", "options": {"header": True}}, "out", "csv"),
    "json": ({"kind": "json", "value": "out"}, "out", "json"),
    "delta": ({"kind": "delta", "value": "out"}, "out", "delta"),
    "hive_table": ({"kind": "hive_table", "value": "shop.t"}, TABLE_FOLDER, "parquet"),
    "hive_loader": ({"kind": "loader", "value": {"source": "hive", "table": "shop.t"}}, TABLE_FOLDER, "parquet"),
    "file_loader": (
        {"kind": "loader", "value": {"source": "file", "params": {"path": "out", "format": "parquet"}}},
        "out",
        "parquet",
    ),
}
FAILS_LATE = "SELECT id, IF(id = 9, raise_error('late'), name) AS name, day FROM __THIS__"


def flow(headrace, ids, output, sql="SELECT * FROM __THIS__", source="in.parquet"):
    ids = list(ids)
    columns = {
        "id": pa.array(ids, pa.int64()),
        "name": pa.array([f"n{i}" for i in ids], pa.string()),
        "day": pa.array([i % 3 for i in ids], pa.int32()),
    }
    pq.write_table(pa.table(columns), headrace.cwd / "in.parquet", row_group_size=1000)
    tasks = [{"engine": "spark", "stages": [{"sql": sql}]}]
    return {"name": "w", "input": {"kind": "parquet", "value": source}, "tasks": tasks, "output": output}


def read(folder, form="parquet"):
    if form == "delta":
        return DeltaTable(folder).to_pyarrow_table(engine="datafusion")
    return ds.dataset(folder, format=form, partitioning="hive").to_table()


def ids(folder, form="parquet"):
    rows = read(folder, form).to_pylist()
    assert all(row == {"id": row["id"], "name": f"n{row['id']}", "day": row["id"] % 3} for row in rows)
    return sorted(row["id"] for row in rows)


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("partition_by", [[], ["day"]], ids=["flat", "partitioned"])
@pytest.mark.parametrize("kind", OUTPUTS)
def test_modes(headrace, kind, partition_by):
    output, folder, form = OUTPUTS[kind]
    folder = headrace.cwd / folder

    def write(values, mode, **options):
        sql = options.pop("sql", "SELECT * FROM __THIS__")
        target = output | {"mode": mode, "partition_by": partition_by}
        return headrace.submit(flow(headrace, values, target, sql), **options)

    write(range(4), "error")
    assert ids(folder, form) == [0, 1, 2, 3]
    assert (folder / "day=1").is_dir() == bool(partition_by)
    before = tree(headrace.cwd)
    assert "ALREADY_EXISTS" in write([7], "error", status=2).stderr
    write([7], "ignore")
    assert "late" in write(range(10), "overwrite", sql=FAILS_LATE, status=1).stderr
    assert tree(headrace.cwd) == before
    write([4, 5], "append")
    assert ids(folder, form) == [0, 1, 2, 3, 4, 5]
    write([6, 7], "overwrite")
    assert ids(folder, form) == [6, 7]
    assert not [path for path in tree(headrace.cwd) if path.endswith("headrace")]


@pytest.mark.parametrize("mode", ["overwrite", "append", "ignore"])
@pytest.mark.parametrize("kind", ["parquet", "delta", "hive_table"])
def test_every_mode_makes_a_missing_target(embedded, kind, mode):
    output, folder, form = OUTPUTS[kind]
    embedded.submit(flow(embedded, [1], output | {"mode": mode}))
    assert ids(embedded.cwd / folder, form) == [1]


def test_a_failed_first_write_leaves_nothing(headrace):
    for output in ({"kind": "parquet", "value": "a/b/out"}, {"kind": "delta", "value": "a/b/out"}):
        headrace.submit(flow(headrace, range(10), output, FAILS_LATE), status=1)
        assert tree(headrace.cwd) == ["flow.yaml", "in.parquet"]


@pytest.mark.parametrize("kind", ["parquet", "delta", "hive_table"])
def test_dynamic_overwrite_keeps_other_partitions(headrace, kind):
    output, folder, form = OUTPUTS[kind]
    output = output | {"mode": "overwrite", "partition_by": ["day"], "options": {"partitionOverwriteMode": "dynamic"}}
    headrace.submit(flow(headrace, range(6), output))
    headrace.submit(flow(headrace, [10], output))
    assert ids(headrace.cwd / folder, form) == [0, 2, 3, 5, 10]


def test_a_job_may_overwrite_its_input(headrace):
    output = {"kind": "parquet", "value": "out", "mode": "overwrite", "partition_by": ["day"]}
    headrace.submit(flow(headrace, range(5000), output))
    headrace.submit(flow(headrace, [], output, "SELECT * FROM __THIS__ WHERE id % 3 = 1", source="out"))
    assert ids(headrace.cwd / "out") == list(range(1, 5000, 3))
    assert not (headrace.cwd / "out/day=0").exists()


@pytest.mark.parametrize("partition_by", [[], ["day"]])
def test_an_empty_result_has_one_file_with_the_schema(headrace, partition_by):
    output = {"kind": "parquet", "value": "out", "mode": "append", "partition_by": partition_by}
    headrace.submit(flow(headrace, [1], output, "SELECT * FROM __THIS__ WHERE id < 0"))
    [file] = (headrace.cwd / "out").glob("part-*")
    assert pq.read_table(file) == pq.read_table(headrace.cwd / "in.parquet").slice(0, 0)
    headrace.submit(flow(headrace, [2], output))
    assert ids(headrace.cwd / "out") == [2]
    assert not file.exists()


@pytest.mark.parametrize("other", ["notes.txt", "reports/part-00000.parquet", "_delta_log/00000000000000000000.json"])
def test_an_overwrite_refuses_a_folder_of_other_things(embedded, other):
    path = embedded.cwd / "out" / other
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    done = embedded.submit(flow(embedded, [1], {"kind": "parquet", "value": "out", "mode": "overwrite"}), status=2)
    assert other in done.stderr or "Delta table" in done.stderr
    assert [file for file in (embedded.cwd / "out").rglob("*") if file.is_file()] == [path]


def test_the_working_folder_is_never_replaced(embedded):
    embedded.submit(flow(embedded, [1], {"kind": "parquet", "value": ".", "mode": "overwrite"}), status=2)
    embedded.submit(flow(embedded, [1], None), "--output", ".", status=2)
    assert tree(embedded.cwd) == ["flow.yaml", "in.parquet"]


@pytest.mark.parametrize("hidden", [".gitkeep", ".git/HEAD"])
def test_an_overwrite_keeps_hidden_files_and_links(embedded, hidden):
    path = embedded.cwd / "real" / hidden
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    pq.write_table(pa.table({"x": [1]}), embedded.cwd / "real/old.parquet")
    (embedded.cwd / "out").symlink_to("real")
    embedded.submit(flow(embedded, [1], {"kind": "parquet", "value": "out", "mode": "overwrite"}))
    assert (ids(embedded.cwd / "real"), path.read_text(), (embedded.cwd / "out").is_symlink()) == ([1], "mine", True)


@pytest.mark.parametrize(
    ("sql", "changes", "message"),
    [
        ("SELECT id, name AS ID FROM __THIS__", {}, "COLUMN_ALREADY_EXISTS"),
        ("SELECT * FROM __THIS__", {"partition_by": ["dya"]}, "Did you mean `day`"),
        ("SELECT id FROM __THIS__", {"partition_by": ["id"]}, "ALL_PARTITION_COLUMNS_NOT_ALLOWED"),
        ("SELECT array(id) AS a FROM __THIS__", {"kind": "csv"}, "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE"),
        ("SELECT * FROM __THIS__", {"options": {"compression": "lzo"}}, "CODEC_NOT_AVAILABLE"),
        ("SELECT * FROM __THIS__", {"kind": "hive_table", "value": "`../up`"}, "INVALID_SCHEMA_OR_RELATION_NAME"),
    ],
)
def test_mistakes_are_found_before_anything_is_written(embedded, sql, changes, message):
    done = embedded.submit(flow(embedded, [1], {"kind": "parquet", "value": "out"} | changes, sql), status=2)
    assert message in done.stderr
    assert tree(embedded.cwd) == ["flow.yaml", "in.parquet"]


def test_an_append_must_match_the_folder(embedded):
    output = {"kind": "parquet", "value": "out", "mode": "append"}
    embedded.submit(flow(embedded, [1], output))
    assert (
        "partitioned by []" in embedded.submit(flow(embedded, [2], output | {"partition_by": ["day"]}), status=2).stderr
    )
    assert "holds parquet" in embedded.submit(flow(embedded, [2], output | {"kind": "csv"}), status=2).stderr


def test_explain_touches_nothing(embedded):
    for output, _, _ in OUTPUTS.values():
        assert "WriteExec" in embedded.submit(flow(embedded, [1], output), "--explain").stdout
    assert tree(embedded.cwd) == ["flow.yaml", "in.parquet"]


def test_parquet_is_snappy_with_plain_types(embedded):
    sql = "SELECT name, TIMESTAMP'2024-01-02 03:04:05.678901' AS at, array(name) AS names, NULL AS n FROM __THIS__"
    embedded.submit(flow(embedded, [1], {"kind": "parquet", "value": "out"}, sql))
    [file] = (embedded.cwd / "out").glob("part-*.snappy.parquet")
    assert pq.read_schema(file).types == [pa.string(), pa.timestamp("us", "UTC"), pa.list_(pa.string()), pa.null()]
    assert pq.read_metadata(file).row_group(0).column(0).compression == "SNAPPY"


def test_writer_options(embedded):
    options = {"maxRecordsPerFile": 4, "compression": "gzip", "sep": "|", "header": True}
    sql = "SELECT * FROM __THIS__ ORDER BY id DESC"
    embedded.submit(flow(embedded, range(10), {"kind": "csv", "value": "out", "options": options}, sql))
    files = [pa.input_stream(file).read().decode().splitlines() for file in sorted(embedded.cwd.glob("out/*.csv.gz"))]
    assert [len(lines) for lines in files] == [5, 5, 3]
    assert files[2] == ["id|name|day", "1|n1|1", "0|n0|0"]


def test_many_partitions_get_few_files(headrace):
    sql = "SELECT id, IF(id < 9000, id % 5, id % 300) AS k FROM __THIS__"
    headrace.submit(flow(headrace, range(40000), {"kind": "parquet", "value": "out", "partition_by": ["k"]}, sql))
    rows = sorted((row["id"], row["k"]) for row in read(headrace.cwd / "out").to_pylist())
    assert rows == [(i, i % 5 if i < 9000 else i % 300) for i in range(40000)]
    tasks = {file.name.split("-")[3] for file in headrace.cwd.glob("out/*/part-*")}
    assert len(list(headrace.cwd.glob("out/k=299/part-*"))) <= len(tasks)


def test_feature_group_versions(headrace):
    group = {
        "name": "spend",
        "project": "shop",
        "entity": {"name": "user", "join_keys": ["id"]},
        "materialization": {"event_time_col": "ts", "offline_store_path": "features"},
    }
    folder = headrace.cwd / "features/shop/user/spend"

    def write(values, amount, mode, *words):
        sql = f"SELECT id, DATE'2024-01-01' + CAST(id AS INT) AS ts, {amount} AS amount FROM __THIS__"
        document = flow(headrace, values, {"kind": "feature_group", "value": group, "mode": mode}, sql)
        table = pq.read_table(headrace.cwd / "in.parquet")
        pq.write_table(
            table.append_column("date_id", pa.array(["20240103"] * len(table), pa.string())),
            headrace.cwd / "in.parquet",
        )
        headrace.submit(document, *words)

    def amounts(version=None):
        source = {"kind": "feature_group", "value": group | {"version": version}}
        headrace.submit(
            {"name": "r", "input": source, "output": {"kind": "parquet", "value": "r", "mode": "overwrite"}}
        )
        return sorted((row["id"], row["amount"]) for row in read(headrace.cwd / "r").to_pylist())

    # Seeknal stores one file.
    write([0, 1], 10, "overwrite")
    table = read(folder / "data.parquet")
    (folder / "data.parquet").rename(headrace.cwd / "moved")
    pq.write_table(table, folder / "data.parquet")

    write([2, 3], 20, "append")
    write([1, 4], 30.5, "merge")
    write([], 40, "overwrite")
    write([2], 50, "overwrite", "--start-date", "2024-01-03", "--end-date", "2024-01-04")
    assert amounts() == [(0, 10), (1, 30.5), (2, 50), (4, 30.5)]
    assert amounts(1) == [(0, 10), (1, 10)]
    assert amounts(3) == [(0, 10), (1, 30.5), (2, 20), (3, 20), (4, 30.5)]
    write([5], 60, "overwrite")
    assert read(folder / "data.parquet").select(["id", "name"]).to_pylist() == [{"id": 5, "name": "spend"}]
    metadata = json.loads((folder / "_metadata.json").read_text())
    modes = [(version["mode"], version["rows"]) for version in metadata["versions"]]
    assert modes == [("overwrite", 2), ("append", 4), ("merge", 5), ("overwrite", 4), ("overwrite", 1)]
    assert metadata["watermarks"] == ["2024-01-03", "2024-01-04"]
    assert metadata["schema"] == {"id": "bigint", "event_time": "date", "amount": "int", "name": "string"}
