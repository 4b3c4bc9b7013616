"""Iceberg tables in SQL, Flows, PySpark and projects. pyiceberg reads what we write, and writes what we read."""

import datetime as dt
import random
import signal
import uuid
from dataclasses import replace
from decimal import Decimal
from itertools import count

import icebergs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from failover import Deployment, finish
from harness import Cluster, Headrace, wait_until
from hive_metastore.ttypes import LockComponent, LockLevel, LockRequest, LockType
from icebergs import Gateway, commit_deletes, equality_deletes, is_commit, local, position_deletes
from projects import Project, rows_of
from pyiceberg import transforms, types
from pyiceberg.io.pyarrow import compute_statistics_plan, parquet_path_to_id_mapping
from pyiceberg.io.pyarrow import data_file_statistics_from_parquet_metadata as footer_statistics
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.table.update import SetSnapshotRefUpdate

NUMBERS = count()
UTC = dt.UTC
PAIRS = pa.schema([("id", pa.int64()), ("k", pa.string())])


def pairs(*rows):
    return pa.table([[row[0] for row in rows], [row[1] for row in rows]], schema=PAIRS)


def own(lake):
    return replace(lake, namespace=f"n{next(NUMBERS)}")


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with icebergs.rest_lake(tmp_path_factory.mktemp("seaweed")) as lake:
        yield lake


@pytest.fixture
def rest(seaweed):
    return own(seaweed)


@pytest.fixture
def hive(metastore):
    return own(icebergs.hive_lake(metastore))


@pytest.fixture
def sql(hive, tmp_path):
    """Embedded, with `hive` as its catalog `ice`."""
    return Headrace(tmp_path, conf=hive.conf)


@pytest.fixture(scope="module")
def s3_cluster(seaweed, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), env=seaweed.variables) as cluster:
        yield cluster


@pytest.fixture(params=["hive-embedded", "rest-clustered"])
def lake(request):
    """Local files in one process, and S3 on a cluster."""
    return request.getfixturevalue(request.param.split("-")[0])


@pytest.fixture
def engine(lake, request, tmp_path):
    master = request.getfixturevalue("s3_cluster").master if lake.variables else None
    return Headrace(tmp_path, master, lake.conf, lake.variables)


def project_on(headrace, lake, **keys):
    connection = {"type": "iceberg"} | lake.keys | keys
    connection["catalog_uri"] = connection.pop("uri")
    return Project(headrace).write({"profiles.yml": {"connections": {"ice": connection}}})


def publish(project, lake, csv, **target):
    return project.source("a", csv, materialization={"table": lake.name()} | target)


def scanned_files(headrace, query):
    plan = "".join(row[0] for row in headrace.rows(f"EXPLAIN {query}"))
    return int(plan.split("files=")[1].split(",")[0])


def test_every_type_goes_both_ways(engine, lake):
    columns = {
        "flag": pa.array([True, False, None]),
        "small": pa.array([1, -(2**31), None], pa.int32()),
        "big": pa.array([2**62, -5, None]),
        "single": pa.array([1.5, -0.25, None], pa.float32()),
        "double": pa.array([1e300, -2.5, None]),
        "money": pa.array([Decimal("1.25"), Decimal("-300.00"), None], pa.decimal128(9, 2)),
        "more": pa.array([Decimal("1.25"), Decimal("-3000000000.00"), None], pa.decimal128(18, 2)),
        "wide": pa.array([Decimal(10**30), Decimal(-1), None], pa.decimal128(38, 0)),
        "day": pa.array([dt.date(2024, 2, 29), dt.date(1500, 1, 1), None]),
        "clock": pa.array([dt.time(1, 2, 3, 4), dt.time(0), None]),
        "local": pa.array([dt.datetime(2024, 1, 1, 1, 1, 1, 1), dt.datetime(1960, 1, 1), None]),
        "instant": pa.array([dt.datetime(2024, 1, 1, tzinfo=UTC), dt.datetime(1800, 1, 1, tzinfo=UTC), None]),
        "a text": pa.array(["é東", "", None]),
        "bytes": pa.array([b"\xff\x00", b"", None]),
        "list": pa.array([[{"x": 1}, None], [], None]),
        "map": pa.array([[("k", [1.5])], [], None], pa.map_(pa.string(), pa.list_(pa.float64()))),
        "struct": pa.array([{"a": 1, "b": {"c": "x"}}, {"a": None, "b": None}, None]),
    }
    rows = pa.table(columns)
    lake.create(rows.schema).append(rows)
    copy = lake.name("copy")
    read = engine.sql(f"CREATE TABLE {copy} AS SELECT * FROM {lake.name()}; SELECT * FROM {copy}")
    assert rows_of(read) == lake.rows("copy") == lake.rows()

    table = lake.load("copy")
    [task] = table.scan().plan_files()
    with table.io.new_input(task.file.file_path).open() as file:
        footer = pq.read_metadata(file)
    plan, ids = compute_statistics_plan(table.schema(), {}), parquet_path_to_id_mapping(table.schema())
    expected = footer_statistics(footer, plan, ids).to_serialized_dict()
    for kind in ("lower_bounds", "upper_bounds", "null_value_counts", "value_counts"):
        found = getattr(task.file, kind)
        # pyiceberg itself gives no bounds to the two fields of the struct.
        assert len(found) == 16 and all(found[id] == expected[kind][id] for id in range(1, 15)), kind


def test_columns_are_found_by_their_ids(rest, tmp_path):
    sql = Headrace(tmp_path, conf=rest.conf, env=rest.variables)
    inner = pa.struct([("x", pa.int32()), ("y", pa.string())])
    schema = pa.schema([("id", pa.int32()), ("a", pa.string()), ("b", pa.string()), ("f", pa.float32()), ("s", inner)])
    table = rest.create(schema)
    with table.update_spec() as spec:
        spec.add_identity("id")
    table.append(pa.table([[1], ["a"], ["b"], [1.5], [{"x": 1, "y": "y"}]], schema=schema))
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "old").commit()
    with table.update_schema() as change:
        change.delete_column("a").rename_column("s.x", "z").delete_column("s.y")
        change.update_column("id", types.LongType()).update_column("f", types.DoubleType())
    table.update_schema().rename_column("b", "a").commit()
    table.update_schema().add_column("b", types.StringType()).add_column(("s", "y"), types.StringType()).commit()
    name = rest.name()
    rows = sql.rows(f"INSERT INTO {name} VALUES (2, 'a2', 2.5, (2, 'y2'), 'b2'); SELECT * FROM {name} ORDER BY id")
    assert rows == [(1, "b", 1.5, {"z": 1, "y": None}, None), (2, "a2", 2.5, {"z": 2, "y": "y2"}, "b2")] == rest.rows()
    for version in (first, "'old'"):
        assert sql.rows(f"SELECT a, b FROM {name} VERSION AS OF {version}") == [("a", "b")]
    assert "no snapshot" in sql.error(f"SELECT * FROM {name} TIMESTAMP AS OF '2001-01-01'")


def test_files_without_ids_are_read_by_the_name_mapping(sql, hive, tmp_path):
    pq.write_table(pairs((1, "a")), tmp_path / "plain.parquet")
    table = hive.create(PAIRS)
    table.add_files([f"file://{tmp_path}/plain.parquet"])
    table.update_schema().rename_column("k", "name").commit()
    assert sql.rows(f"SELECT id, name FROM {hive.name()} WHERE name = 'a'") == [(1, "a")]


def test_uuids_are_text(sql, hive):
    values = [uuid.UUID(int=number << 120 | 7) for number in (1, 200)]
    table = hive.create(Schema(types.NestedField(1, "u", types.UUIDType())))
    table.append(pa.table([[value.bytes for value in values]], schema=table.schema().as_arrow()))
    assert sql.rows(f"SELECT u FROM {hive.name()} WHERE u = '{values[1]}'") == [(str(values[1]),)]
    assert "`uuid`" in sql.error(f"INSERT INTO {hive.name()} VALUES ('x')")


def test_transforms_agree_with_pyiceberg(embedded, tmp_path):
    chance = random.Random(1)
    numbers = [chance.randint(-(2**bits), 2**bits) for bits in range(1, 56) for _ in range(3)] + [0, -1, 127, 128, -128]
    texts = ["".join(chance.choices("aé東😀", k=chance.randrange(9))) for _ in numbers]
    sizes, times = ["bucket[7]", "truncate[3]"], ["bucket[1000]", "year", "month", "day"]
    cases = [
        (types.LongType(), numbers, pa.int64(), sizes),
        (types.IntegerType(), [n % 2**31 - 2**30 for n in numbers], pa.int32(), sizes),
        (types.DecimalType(20, 2), [Decimal(n).scaleb(-2) for n in numbers], pa.decimal128(20, 2), sizes),
        (types.StringType(), texts, pa.string(), sizes),
        (types.BinaryType(), [text.encode() for text in texts], pa.binary(), sizes),
        (types.DateType(), [n % 100_000 - 50_000 for n in numbers], pa.date32(), times),
        (types.TimestamptzType(), numbers, pa.timestamp("us", "UTC"), [*times, "hour"]),
        (types.TimestampType(), numbers, pa.timestamp("us"), [*times, "hour"]),
    ]
    pq.write_table(
        pa.table({f"c{n}": pa.array(case[1], case[2]) for n, case in enumerate(cases)}), tmp_path / "v.parquet"
    )
    calls = [(n, name) for n, case in enumerate(cases) for name in case[3]]
    items = ", ".join(f"iceberg_transform(c{n}, '{name}')" for n, name in calls)
    found = embedded.sql(f"SELECT {items} FROM parquet.`./v.parquet`", env={"TZ": "Asia/Tokyo"})
    for (n, name), column in zip(calls, found.columns, strict=True):
        expected = list(map(transforms.parse_transform(name).transform(cases[n][0]), cases[n][1]))
        assert (column.cast(pa.int32()) if name == "day" else column).to_pylist() == expected, (cases[n][0], name)


def test_hidden_partitions_are_written_and_pruned(engine, lake):
    table = lake.create(pa.schema([("id", pa.int64()), ("at", pa.timestamp("us", "UTC")), ("the key", pa.string())]))
    table.update_spec().add_field("at", transforms.DayTransform()).add_identity("the key").commit()
    name, keys = lake.name(), ["", None, "a/b=%41 é"]
    new = "SELECT id, timestamp_seconds(1700000000 + id * 30000), array('', NULL, 'a/b=%41 é')[id % 3] FROM range({})"
    engine.sql(f"INSERT INTO {name} {new.format('6')}", conf={"spark.sql.session.timeZone": "Asia/Tokyo"})
    table.refresh().update_spec().remove_field("at_day").add_field("id", transforms.BucketTransform(4)).commit()
    engine.sql(f"INSERT INTO {name} {new.format('6, 18')}")
    rows = [(n, dt.datetime.fromtimestamp(1700000000 + n * 30000, UTC), keys[n % 3]) for n in range(18)]
    # SeaweedFS refuses pyiceberg's folders for such a name.
    theirs = [] if lake.variables else rows[:3]
    if theirs:
        table.refresh().append(pa.table(list(map(list, zip(*theirs, strict=True))), schema=table.schema().as_arrow()))
    assert rows_of(engine.sql(f"SELECT * FROM {name}")) == lake.rows() == sorted(rows + theirs, key=repr)
    for ours, theirs in [
        ("id = 10", "id = 10"),
        ("`the key` = ''", "\"the key\" = ''"),
        ("at < '2023-11-15 00:00:00'", "at < '2023-11-15T00:00:00+00:00'"),
    ]:
        query = f"SELECT * FROM {name} WHERE {ours}"
        assert rows_of(engine.sql(query)) == lake.rows(row_filter=theirs) != []
        assert scanned_files(engine, query) == len(lake.files(row_filter=theirs)) < len(lake.files())


def test_partitions_prune_without_bounds(sql, hive):
    schema = pa.schema([("id", pa.int64()), ("d", pa.date32())])
    table = hive.create(schema, properties={"write.metadata.metrics.default": "none"})
    table.update_spec().add_field("d", transforms.MonthTransform()).add_field(
        "id", transforms.BucketTransform(2)
    ).commit()
    name = hive.name()
    sql.sql(f"INSERT INTO {name} SELECT id, date_add(DATE '2024-01-01', int(id)) FROM range(91)")
    assert not any(task.file.lower_bounds for task in table.refresh().scan().plan_files())
    for test, rows, files in [
        ("d BETWEEN '2024-01-31' AND '2024-02-01'", 2, 4),
        ("d > '2024-02-29' AND id = 70", 1, 1),
    ]:
        query = f"SELECT * FROM {name} WHERE {test}"
        assert (len(sql.rows(query)), scanned_files(sql, query)) == (rows, files)


def test_deletes_apply_to_older_rows_of_their_partitions(headrace, hive):
    table, name, conf = hive.create(PAIRS), hive.name(), {"conf": hive.conf}
    table.update_spec().add_identity("k").commit()
    table.append(pairs(*[(id, k) for k in "ab" for id in (0, 1, 2, 3, 4, None)]))
    in_a = next(iter(hive.files(row_filter="k = 'a'")))
    commit_deletes(table, position_deletes(table, [(in_a, 0), (in_a, 2), (in_a + "x", 1), ("a", 3)], ["a"]))
    assert rows_of(headrace.sql(f"SELECT * FROM {name}", **conf)) == hive.rows()
    assert len(hive.rows()) == 10

    commit_deletes(table, equality_deletes(table, {"id": [1, None, 77]}, ["b"]))
    commit_deletes(table, equality_deletes(table, {"id": [4, 3], "k": ["a", "b"]}), spec=UNPARTITIONED_PARTITION_SPEC)
    table.append(pairs((1, "b")))
    table.update_schema().rename_column("id", "n").commit()
    left = [(1, "a"), (3, "a"), (None, "a"), (0, "b"), (1, "b"), (2, "b"), (4, "b")]
    ordered = f"SELECT * FROM {name} ORDER BY k, n NULLS LAST"
    assert headrace.rows(ordered, **conf) == left
    assert headrace.rows(f"SELECT count(*) FROM {name} WHERE k = 'b'", **conf) == [(4,)]

    publish(project_on(headrace, hive), hive, "n,k\n0,z\n", mode="upsert", unique_keys=["n"]).apply()
    assert headrace.rows(ordered, **conf) == [row for row in left if row[0] != 0] + [(0, "z")]
    assert headrace.rows(f"INSERT OVERWRITE {name} VALUES (4, 'a'); {ordered}", **conf) == [(4, "a")] == hive.rows()


def test_format_versions(sql, hive):
    table, name = hive.create(PAIRS, properties={"format-version": "1"}), hive.name()
    table.append(pairs((1, "a"), (2, "b")))
    sql.sql(f"INSERT INTO {name} VALUES (3, 'c'); INSERT INTO {name} REPLACE WHERE id = 1 VALUES (0, 'z')")
    assert hive.rows() == [(0, "z"), (2, "b"), (3, "c")]
    table.refresh().transaction().upgrade_table_version(2).commit_transaction()
    sql.sql(f"INSERT INTO {name} REPLACE WHERE id < 4 VALUES (4, 'd'), (5, 'e'), (6, 'f')")
    assert hive.rows() == [(4, "d"), (5, "e"), (6, "f")]

    table.refresh().overwrite(pairs((1, "a"), (2, "b"), (3, "c")))
    commit_deletes(table, icebergs.deletion_vector(table, *hive.files(), [0, 2]))
    assert hive.rows() == [(2, "b")]
    icebergs.rewrite_metadata(table, lambda document: document.update({"format-version": 3, "next-row-id": 0}))
    assert sql.rows(f"SELECT * FROM {name}") == [(2, "b")]
    assert "format version 3" in sql.error(f"INSERT INTO {name} VALUES (1, 'a')")
    icebergs.rewrite_metadata(
        table, lambda document: document["schemas"][0]["fields"][0].update({"initial-default": 1})
    )
    assert "`id`, which has a default value" in sql.error(f"SELECT * FROM {name}")
    icebergs.rewrite_metadata(table, lambda document: document.update({"format-version": 4}))
    assert "format version 4" in sql.error(f"SELECT * FROM {name}")


def test_statements(engine, lake):
    name = lake.name()
    engine.sql(f"""
        CREATE TABLE {name} (id BIGINT NOT NULL, k STRING) USING iceberg PARTITIONED BY (k) TBLPROPERTIES ('a' = 'b');
        CREATE TABLE IF NOT EXISTS {name} (other INT);
        INSERT INTO {name} VALUES (1, 'a'), (2, 'b'), (3, 'c');
        INSERT OVERWRITE {name} PARTITION (k = 'a') VALUES (4);
        SET spark.sql.sources.partitionOverwriteMode = dynamic;
        INSERT OVERWRITE {name} SELECT id + 10, k FROM {name} WHERE k = 'b'""")
    assert lake.rows() == [(12, "b"), (3, "c"), (4, "a")]
    table = lake.load()
    assert table.properties["a"] == "b" and table.current_snapshot().summary["total-records"] == "3"
    assert "requires a value" in engine.error(f"INSERT INTO {name} VALUES (5, 'a'), (NULL, 'a')")
    assert "already exists" in engine.error(f"CREATE TABLE {name} AS SELECT 1 AS id")
    assert "ICEBERG_TABLE_OPERATION" in engine.error(f"DELETE FROM {name}")
    assert lake.load().metadata_location == table.metadata_location
    engine.sql(f"CREATE OR REPLACE TABLE {name} PARTITIONED BY (k) AS SELECT 'x' AS id, 'y' AS k")
    assert lake.rows() == [("x", "y")]
    assert "boom" in engine.error(f"CREATE TABLE {lake.name('never')} AS SELECT string(raise_error('boom')) AS x")
    assert [row[:2] for row in engine.rows(f"DESCRIBE {name}")] == [("id", "string"), ("k", "string")]
    assert "cannot be found" in engine.error(f"DROP TABLE {name}; DROP TABLE IF EXISTS {name}; SELECT * FROM {name}")
    assert lake.client.list_tables(lake.namespace) == []


def test_required_parts_are_enforced(sql, hive):
    item = pa.struct([pa.field("x", pa.int32(), nullable=False)])
    hive.create(pa.schema([("items", pa.list_(pa.field("element", item, nullable=False)))]))
    for value in ("array(named_struct('x', int(NULL)))", "array(named_struct('x', 1), NULL)"):
        assert "requires a value, in `items`" in sql.error(f"INSERT INTO {hive.name()} SELECT {value}")
    sql.sql(f"INSERT INTO {hive.name()} VALUES (array(named_struct('x', 1))), (NULL)")
    # pyiceberg reads a NULL list of structs as an empty one.
    assert rows_of(pq.read_table(local(*hive.files()))) == [(None,), ([{"x": 1}],)]
    assert len(list(local(hive.load().location()).glob("data/*.parquet"))) == len(hive.files())


def test_a_table_in_the_sessions_metastore(hive, metastore, tmp_path):
    table, name = hive.create(PAIRS), f"{hive.namespace}.t"
    table.append(pairs((1, "gone")))
    table.overwrite(pairs((2, "b")))
    headrace = Headrace(tmp_path, conf=metastore.conf)
    assert headrace.rows(f"INSERT INTO {name} VALUES (3, 'c'); SELECT t.id FROM {name} ORDER BY 1") == [(2,), (3,)]
    place = {"kind": "hive_table", "value": name}
    headrace.submit({"name": "again", "input": place, "output": place | {"mode": "append"}})
    assert hive.rows() == [(2, "b"), (2, "b"), (3, "c"), (3, "c")]
    for statement in (f"TRUNCATE TABLE {name}", f"ALTER TABLE {name} ADD COLUMNS (x INT)"):
        assert "Iceberg table" in headrace.error(statement)

    (tmp_path / "job.py").write_text(f"""
from pyspark.sql import SparkSession
spark = SparkSession.builder.config(map={hive.conf | metastore.conf!r}).getOrCreate()
rows = spark.read.format("iceberg").load("{name}").distinct()
rows.writeTo("{hive.name("u")}").using("iceberg").partitionedBy("k").create()
spark.table("{name}").where("k = 'b'").writeTo("{hive.name("u")}").overwritePartitions()
rows.where("id = 3").write.format("iceberg").mode("overwrite").save("{name}")
assert rows.count() == 1
spark.table("{hive.name("u")}").writeTo("{hive.name("v")}").using("iceberg").partitionedBy("k").create()
spark.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
rows.write.format("iceberg").mode("overwrite").save("{hive.name("v")}")
spark.table("{hive.name("u")}").writeTo("{hive.name("w")}").using("iceberg").partitionedBy("k").create()
rows.write.format("iceberg").partitionBy("k").mode("overwrite").saveAsTable("{hive.name("w")}")
try:
    rows.write.format("iceberg").mode("overwrite").option("partitionOverwriteMode", "dynamic").save("{hive.name("u")}")
    raise SystemExit("It was not refused.")
except Exception as error:
    assert "would replace all" in str(error), error
""")
    headrace.run("submit", "job.py")
    assert (hive.rows(), hive.rows("u")) == ([(3, "c")], [(2, "b"), (2, "b"), (3, "c")])
    assert hive.rows("v") == hive.rows("w") == [(3, "c")]


def test_wrong_catalogs_are_refused_by_name(sql, hive):
    query, prefix = f"SELECT * FROM {hive.name()}", "spark.sql.catalog.ice"
    for key, value, message in [
        ("type", "hadoop", "not `hadoop`"),
        ("warehose", "x", "Did you mean `warehouse`"),
        ("s3.endpoint", "http://127.0.0.1:1", "spark.hadoop.fs.s3a.endpoint"),
    ]:
        assert message in sql.error(query, conf={f"{prefix}.{key}": value})
    assert prefix in sql.error(query, conf={prefix: "another.Catalog"})


def test_each_mode_of_a_target(engine, lake):
    project = project_on(engine, lake)
    assert "`create_table` is false" in publish(project, lake, "id\n1\n", create_table=False).fault(status=1)
    for csv, target, rows in [
        ("1,a,1\n2,a,1\n3,b,1\n,b,1", {"partition_by": ["k"]}, "1a1 2a1 3b1 Noneb1"),
        ("4,c,2", {}, "1a1 2a1 3b1 4c2 Noneb1"),
        ("1,c,3\n5,a,3\n,b,3", {"mode": "upsert", "unique_keys": ["id"]}, "1c3 2a1 3b1 4c2 5a3 Noneb3"),
        ("6,b,4\n7,d,4", {"mode": "insert_overwrite", "partition_by": ["k"]}, "1c3 2a1 4c2 5a3 6b4 7d4"),
        ("8,a,3", {"mode": "insert_overwrite", "partition_by": ["v"]}, "2a1 4c2 6b4 7d4 8a3"),
        ("9,a,5", {"mode": "overwrite"}, "9a5"),
    ]:
        publish(project, lake, f"id,k,v\n{csv}\n", **target).apply()
        assert " ".join("".join(map(str, row)) for row in lake.rows()) == rows
    assert project.apply() == [] and len(lake.load().snapshots()) == 6

    assert "`v` as BIGINT, and the result as DOUBLE" in publish(project, lake, "id,k,v\n1,a,1.5\n").fault(status=1)
    publish(project, lake, "k,v,more\na,1.5,x\n", mode="overwrite").apply()
    assert lake.rows() == [("a", 1.5, "x")]


def test_partitions_of_an_older_spec_are_replaced_too(sql, hive):
    project, target = project_on(sql, hive), {"mode": "insert_overwrite", "partition_by": ["month(d)"]}
    publish(project, hive, "id,d\n1,2024-01-01\n2,2024-01-02\n", **target).apply()
    hive.load().update_spec().remove_field("d_month").add_field("d", transforms.DayTransform()).commit()
    publish(project, hive, "id,d\n3,2024-01-02\n", mode="insert_overwrite", partition_by=["days(d)"]).apply()
    assert hive.rows(selected_fields=["id"]) == [(1,), (3,)]


def test_a_source_runs_when_its_table_changes(engine, lake):
    table, project = lake.create(PAIRS), Project(engine)
    table.append(pairs((1, "a")))
    params = {key.replace("uri", "catalog_uri"): value for key, value in lake.keys.items()}
    project.write({"seeknal/sources/a.yml": {"name": "a", "source": "iceberg", "table": lake.name(), "params": params}})
    assert (project.apply(), project.apply()) == (["source.a"], [])
    table.append(pairs((2, "b")))
    assert project.apply() == ["source.a"] and project.rows("source.a") == [(1, "a"), (2, "b")]


def test_an_incremental_source_and_an_environment(sql, hive):
    table, project = hive.create(PAIRS), project_on(sql, hive)
    source = {"name": "a", "source": "iceberg", "table": hive.name(), "freshness": {"time_column": "id"}}
    project.write({"seeknal/sources/a.yml": source})
    project.transform("b", ["source.a"], "FROM input_0", materialization={"table": hive.name("out")})
    for id in (1, 2):
        table.append(pairs((id, "a")))
        project.apply()
        assert project.rows("source.a") == [(id, "a")]
    # The mark is with the rows, so the project's own state may be lost.
    (project.root / "target" / "run_state.json").unlink()
    table.append(pairs((3, "a")))
    project.apply()
    assert hive.rows("out") == [(1, "a"), (2, "a"), (3, "a")]

    project.transform("c", [], "SELECT 7 AS id", materialization={"table": hive.name("other")})
    project.run("plan", "dev")
    project.apply("--env", "dev")
    assert replace(hive, namespace=f"dev_{hive.namespace}").rows("other") == [(7,)]
    assert not hive.client.table_exists((hive.namespace, "other"))

    table.append(pairs((4, "a")))
    for words in ("plan", "dev"), ("apply", "--env", "dev"), ("promote", "dev"), ("apply",):
        project.run(*words)
    assert hive.rows("out") == [(1, "a"), (2, "a"), (3, "a"), (4, "a")]


def test_a_rollback_undoes_the_first_mark(sql, hive):
    table, project = hive.create(PAIRS), project_on(sql, hive)
    table.append(pairs((1, "a")))
    sql.run("sql", "-e", f"CREATE TABLE {hive.name('out')} USING iceberg AS SELECT 0L AS id, 'z' AS k")
    before = hive.client.load_table((hive.namespace, "out")).current_snapshot().snapshot_id
    source = {"name": "a", "source": "iceberg", "table": hive.name(), "freshness": {"time_column": "id"}}
    project.write({"seeknal/sources/a.yml": source})
    project.transform("b", ["source.a"], "FROM input_0", materialization={"table": hive.name("out")})
    project.apply()
    out = hive.client.load_table((hive.namespace, "out"))
    main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=before)
    hive.client.commit_table(out, (), (main,))
    (project.root / "target" / "run_state.json").unlink()
    project.apply()
    assert hive.rows("out") == [(0, "z"), (1, "a")]


def test_concurrent_writers_lose_nothing(hive, tmp_path):
    def start(number, **target):
        project = project_on(Headrace(tmp_path / str(number)), hive)
        return publish(project, hive, f"id,k\n{number},a\n{number + 10},a\n", **target).headrace.start("apply")

    for writer in [start(number) for number in range(4)]:
        finish(writer)
    for writer in [start(number, mode="upsert", unique_keys=["id"]) for number in range(10, 14)]:
        finish(writer)
    assert sorted(id for id, _ in hive.rows()) == [tens + number for tens in (0, 10, 20) for number in range(4)]


@pytest.fixture
def gateway(rest):
    gateway = Gateway(rest)
    yield gateway
    gateway.close()


@pytest.fixture
def watched(rest, gateway, tmp_path):
    """A project whose requests to the catalog pass the gateway."""
    return project_on(Headrace(tmp_path, env=rest.variables), rest, uri=gateway.uri)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_write_that_loses_a_race_follows_the_winner(watched, rest, gateway, mode):
    table, trap = rest.create(PAIRS), gateway.trap(is_commit)
    table.append(pairs((1, "old"), (2, "old")))
    writer = publish(watched, rest, "id,k\n1,new\n3,new\n", mode=mode, unique_keys=["id"]).headrace.start("apply")
    trap.wait(lambda: writer.poll() is not None)
    table.delete("id = 2")
    table.append(pairs((3, "theirs"), (4, "theirs")))
    trap.released.set()
    finish(writer)
    replaced = [(1, "old"), (3, "theirs")] if mode == "append" else []
    assert rest.rows() == sorted([(1, "new"), (3, "new"), (4, "theirs"), *replaced])


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_run_killed_at_its_commit_resumes(watched, rest, gateway, has_arrived):
    for csv, rows in [("id\n1\n", [(1,)]), ("id\n2\n", [(1,), (2,)])]:
        trap = gateway.trap(is_commit, holds_reply=has_arrived)
        writer = publish(watched, rest, csv).headrace.start("apply")
        assert trap.wait()
        writer.kill()
        writer.communicate()
        watched.apply()
        # The dead run's request may still arrive.
        trap.released.set()
        assert trap.passed.wait(60)
        assert rest.rows() == rows


def test_a_commit_whose_reply_is_lost_counts_once(watched, rest, gateway):
    gateway.spoil = lambda request: "refuse" if is_commit(request) else None
    assert "503" in publish(watched, rest, "id\n1\n").fault(status=1)
    gateway.spoil = lambda request: "lose reply" if is_commit(request) else None
    watched.apply()
    assert rest.rows() == [(1,)]


def test_a_new_scheduler_does_not_repeat_an_insert(rest, gateway, tmp_path):
    rest.create(PAIRS)
    trap, conf = gateway.trap(is_commit, holds_reply=True), rest.conf | {"spark.sql.catalog.ice.uri": gateway.uri}
    with Deployment(tmp_path, executors=1, env=rest.variables, conf=conf) as cluster:
        job = cluster.detach(f"INSERT INTO {rest.name()} VALUES (1, 'a')")
        assert trap.wait()
        cluster.leader.signal(signal.SIGKILL)
        cluster.leader.start()
        wait_until(lambda: cluster.leader.log.count("Listening") == 2)
        cluster.headrace.run("jobs", "wait", job)
    assert rest.rows() == [(1, "a")]


def test_a_dead_writers_lock_is_released(sql, hive):
    hive.create(PAIRS)
    with hive.client._client as client:
        table = LockComponent(LockType.EXCLUSIVE, LockLevel.TABLE, hive.namespace, "t")
        client.lock(LockRequest([table], user="gone", hostname="gone", agentInfo="Headrace"))
    sql.sql(f"INSERT INTO {hive.name()} VALUES (1, 'a')")
    assert hive.rows() == [(1, "a")]


def test_credentials_are_used_and_never_shown(rest, s3_cluster, tmp_path):
    secret, headrace = "hush-hush-1", Headrace(tmp_path, s3_cluster.master, env=rest.variables)
    gateway = Gateway(rest, credential=("me", secret))
    gateway.tokens[secret] = 1000
    verifier = icebergs.SignedGateway(rest)
    signed = {"uri": verifier.uri, "rest.sigv4-enabled": True, "rest.signing-name": "glue"}
    wrong_keys = {"rest.access-key-id": "testkey", "rest.secret-access-key": f"{secret}x"}
    shown = []
    try:
        for id, (right, wrong) in enumerate([
            ({"token": "${SECRET}"}, {"token": "${SECRET}x"}),
            ({"credential": "me:${SECRET}"}, {"credential": "me:${SECRET}x"}),
            (signed, signed | wrong_keys),
        ]):  # fmt: skip
            for keys, status in [(wrong, 1), (right, 0)]:
                publish(project_on(headrace, rest, **{"uri": gateway.uri} | keys), rest, f"id\n{id}\n")
                shown.append(headrace.run("apply", env={"SECRET": secret}, status=status).stderr)
            assert "Check its `token`" in shown[-2]
    finally:
        gateway.close()
        verifier.close()
    assert rest.rows() == [(0,), (1,), (2,)]
    shown += [
        s3_cluster.log("scheduler"),
        *(headrace.run("jobs", "status", job["id"]).stdout for job in headrace.jobs("list")[-4:]),
    ]
    shown += [file.read_text(errors="replace") for file in (tmp_path / "target").rglob("*") if file.is_file()]
    assert not [text for text in shown if secret in text]


def test_a_confined_cluster_calls_only_the_catalogs_that_it_lists(rest, gateway, tmp_path):
    rest.create(PAIRS).append(pairs((1, "a")))
    variables, query = rest.variables | {"HEADRACE_ICEBERG_CATALOGS": rest.keys["uri"]}, f"SELECT * FROM {rest.name()}"
    with Deployment(
        tmp_path, executors=1, flags=["--allow-root", "s3://ice"], env=variables, conf=rest.conf
    ) as cluster:
        assert cluster.headrace.rows(query) == [(1, "a")]
        for key in ("uri", "oauth2-server-uri"):
            assert "INSUFFICIENT" in cluster.headrace.error(query, conf={f"spark.sql.catalog.ice.{key}": gateway.uri})
        assert "no keys" in cluster.headrace.error(query, conf={"spark.sql.catalog.ice.rest.sigv4-enabled": "true"})
    assert gateway.requests == []
