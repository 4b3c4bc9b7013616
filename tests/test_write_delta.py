"""Changes to Delta tables, checked with delta-rs."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from test_read_delta import bitmap, field, read_with_delta_rs, write_log, z85

CREATE = """CREATE TABLE t (id INT, name STRING, day INT) USING delta PARTITIONED BY (day);
    INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 2), (4, NULL, 3);"""
NO_GUARD = {"spark.databricks.delta.retentionDurationCheck.enabled": "false"}


def table(headrace, name="spark-warehouse/t", **options):
    return DeltaTable(headrace.cwd / name, **options)


def rows(delta):
    found = pa.table(QueryBuilder().register("t", delta).execute("SELECT * FROM t").read_all())
    return sorted(tuple(row[field.name] for field in delta.schema().fields) for row in found.to_pylist())


def run(headrace, text, **options):
    headrace.run("sql", "-e", text, **options)


def save(headrace, sql, mode="append", status=0, **options):
    pq.write_table(pa.table({"x": [1]}), headrace.cwd / "one.parquet")
    output = {"kind": "delta", "value": "spark-warehouse/t", "mode": mode, "options": options}
    flow = {"name": "w", "input": {"kind": "parquet", "value": "one.parquet"}, "tasks": [{"stages": [{"sql": sql}]}]}
    return headrace.submit(flow | {"output": output}, status=status).stderr


def test_update_and_delete_rewrite_only_touched_files(headrace):
    run(headrace, CREATE)
    untouched = [file for file in table(headrace).file_uris() if "day=2" in file]
    assert headrace.rows("UPDATE t x SET x.name = upper(name), day = 9 WHERE x.id = 1") == [(1,)]
    assert headrace.rows("DELETE FROM t WHERE name <> 'A' AND id IN (SELECT 2 UNION ALL SELECT 4)") == [(1,)]
    assert headrace.rows("DELETE FROM t WHERE id = 99") == [(0,)]
    delta = table(headrace)
    assert rows(delta) == [(1, "A", 9), (3, "c", 2), (4, None, 3)]
    assert set(untouched) < set(delta.file_uris())
    history = headrace.sql("DESCRIBE HISTORY t").to_pydict()
    assert history["operation"] == ["DELETE", "UPDATE", "WRITE", "CREATE TABLE"]
    assert history["version"] == [3, 2, 1, 0]
    assert headrace.rows("SELECT count(*) FROM t VERSION AS OF 1") == [(4,)]


def test_merge(headrace):
    run(headrace, CREATE)
    counts = headrace.rows("""MERGE INTO t USING (VALUES (1, 'x', 1), (2, 'gone', 1), (5, 'e', 2), (6, 'no', 0)) s(id, name, day)
        ON t.id = s.id
        WHEN MATCHED AND s.name = 'gone' THEN DELETE
        WHEN MATCHED THEN UPDATE SET *
        WHEN NOT MATCHED AND day > 0 THEN INSERT (id, day) VALUES (id, 4 div day)
        WHEN NOT MATCHED BY SOURCE AND t.day = 3 THEN UPDATE SET name = 'old'""")
    assert counts == [(4, 2, 1, 1)]
    assert rows(table(headrace)) == [(1, "x", 1), (3, "c", 2), (4, "old", 3), (5, None, 2)]
    upsert = "MERGE INTO t USING ({}) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    assert "MULTIPLE_SOURCE_ROW" in headrace.error(upsert.format("SELECT 1 id, 'y' name, 1 day FROM range(2)"))
    [(affected, _, _, inserted)] = headrace.rows(
        upsert.format("SELECT id, 'z' name, 1 day FROM range(200) WHERE rand() < 0.5")
    )
    after = rows(table(headrace))
    assert len(after) == len({row[0] for row in after}) == 4 + inserted
    assert sum(row[1] == "z" for row in after) == affected


def test_merge_reads_only_the_partitions_of_its_source(headrace):
    run(headrace, CREATE)
    for file in (headrace.cwd / "spark-warehouse/t/day=2").glob("*.parquet"):
        file.write_bytes(b"Reading this would fail the job.")
    counts = headrace.rows("""MERGE INTO t USING (VALUES (1, 'x', 1L), (3, 'y', 3L), (4, 'z', NULL)) s(id, name, day)
        ON t.id = s.id AND s.day = t.day
        WHEN MATCHED AND t.name = 'a' THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    assert counts == [(3, 1, 0, 2)]
    after = headrace.rows("SELECT * FROM t WHERE NOT day <=> 2 ORDER BY id, day")
    assert after == [(1, "x", 1), (2, "b", 1), (3, "y", 3), (4, "z", None), (4, None, 3)]


def test_struct_fields_are_assigned_and_evolve_by_name(embedded):
    save(embedded, "SELECT 1 id, named_struct('a', 1, 'b', 'x') s, array(named_struct('p', 1, 'q', 2)) l")
    reordered = "SELECT array(named_struct('q', 4, 'p', 3)) l, named_struct('c', true, 'a', 2) s, 2 id, 'new' extra"
    assert "schema mismatch" in save(embedded, reordered, status=2)
    save(embedded, reordered, mergeSchema=True)
    run(embedded, "UPDATE t SET s.b = 'set' WHERE id = 2")
    assert rows(table(embedded)) == [
        (1, {"a": 1, "b": "x", "c": None}, [{"p": 1, "q": 2}], None),
        (2, {"a": 2, "b": "set", "c": True}, [{"p": 3, "q": 4}], "new"),
    ]
    assert "DELTA_FAILED_TO_MERGE_FIELDS" in save(embedded, "SELECT 'one' id", "overwrite", status=2)
    save(embedded, "SELECT 'one' id", "overwrite", overwriteSchema=True)
    assert rows(table(embedded)) == [("one",)]


def test_partial_overwrites(headrace):
    run(headrace, CREATE + "INSERT OVERWRITE t PARTITION (day = 3) VALUES (5, 'e')")
    assert "DELTA_REPLACE_WHERE_MISMATCH" in save(
        headrace, "SELECT 6 id, 1 day", "overwrite", 1, replaceWhere="day = 2"
    )
    save(headrace, "SELECT 6 id, 2 day", "overwrite", replaceWhere="day = 2")
    run(headrace, "INSERT INTO t REPLACE WHERE id < 2 VALUES (0, 'z', 7)")
    assert rows(table(headrace)) == [(0, "z", 7), (2, "b", 1), (5, "e", 3), (6, None, 2)]


def test_constraints(embedded):
    run(embedded, "CREATE TABLE t (id INT NOT NULL, code VARCHAR(2)) USING delta; INSERT INTO t VALUES (1, 'a')")
    assert "DELTA_NEW_CHECK_CONSTRAINT_VIOLATION" in embedded.error("ALTER TABLE t ADD CONSTRAINT big CHECK (id > 1)")
    run(embedded, "ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0)")
    assert "NOT_NULL" in embedded.error("INSERT INTO t VALUES (NULL, 'a')")
    assert "EXCEED_LIMIT_LENGTH" in embedded.error("INSERT INTO t VALUES (2, 'abc')")
    assert "`positive`" in embedded.error("UPDATE t SET id = 0")
    with pytest.raises(Exception, match="(?i)invalid data|validation|check"):
        write_deltalake(table(embedded), pa.table({"id": pa.array([-1], pa.int32()), "code": ["a"]}), mode="append")
    run(embedded, "ALTER TABLE t DROP CONSTRAINT positive; ALTER TABLE t SET TBLPROPERTIES ('delta.appendOnly' = true)")
    assert "APPEND_ONLY" in embedded.error("INSERT INTO t VALUES (0, 'b'); DELETE FROM t")
    assert rows(table(embedded)) == [(0, "b"), (1, "a")]


def test_not_null_inside_another_writers_columns(embedded):
    required = pa.field("x", pa.int32(), nullable=False)
    schema = pa.schema({"s": pa.struct([required]), "l": pa.list_(required.with_name("element"))})
    write_deltalake(embedded.cwd / "d", schema.empty_table())
    run(embedded, "INSERT INTO delta.`d` VALUES (struct(1), array(1)), (NULL, NULL)")
    assert "`s.x`" in embedded.error("INSERT INTO delta.`d` VALUES (struct(NULL), NULL)")
    assert "`l.element`" in embedded.error("INSERT INTO delta.`d` VALUES (NULL, array(1, NULL))")
    assert read_with_delta_rs(embedded.cwd / "d", "SELECT * FROM t ORDER BY l NULLS LAST") == [
        {"s": {"x": 1}, "l": [1]},
        {"s": None, "l": None},
    ]


def test_statistics_bound_the_values(embedded):
    run(
        embedded,
        """CREATE TABLE t USING delta AS SELECT /*+ COALESCE(1) */ * FROM VALUES
        (1, 1234567890123456789012.345, DATE'2024-01-02', TIMESTAMP'2024-01-02 03:04:05.678901', 1D, 'a', struct(5 x)),
        (NULL, -1.5, NULL, NULL, double('NaN'), repeat('é', 99), struct(7 x)) v(i, d, day, at, f, s, nest) ORDER BY 1""",
    )
    log = (embedded.cwd / "spark-warehouse/t/_delta_log" / f"{0:020}.json").read_text().splitlines()
    [stats] = [
        json.loads(action["add"]["stats"], parse_float=str) for action in map(json.loads, log) if "add" in action
    ]
    shared = {"i": 1, "day": "2024-01-02"}
    assert stats["minValues"] == shared | {"d": "-1.500", "at": "2024-01-02T03:04:05.678Z", "s": "a", "nest": {"x": 5}}
    assert stats["maxValues"].pop("s") > "é" * 99
    assert stats["maxValues"] == shared | {
        "d": "1234567890123456789012.345",
        "at": "2024-01-02T03:04:05.679Z",
        "nest": {"x": 7},
    }
    assert (stats["numRecords"], stats["nullCount"]["i"], stats["nullCount"]["nest"]) == (2, 1, {"x": 0})


def test_checkpoints_optimize_and_vacuum(headrace):
    run(headrace, "CREATE TABLE t (id INT) USING delta;" + "".join(f"INSERT INTO t VALUES ({i});" for i in range(11)))
    folder = headrace.cwd / "spark-warehouse/t"
    for version in range(10):
        (folder / f"_delta_log/{version:020}.json").unlink()
    assert headrace.rows("OPTIMIZE t")[0][1] == {"numFilesAdded": 1, "numFilesRemoved": 11}
    run(headrace, "VACUUM t")
    assert "RETENTION_PERIOD_TOO_SHORT" in headrace.error("VACUUM t RETAIN 0 HOURS")
    assert len(headrace.rows("VACUUM t RETAIN 0 HOURS DRY RUN", conf=NO_GUARD)) == 11
    assert len(list(folder.glob("*.parquet"))) == 12
    run(headrace, "VACUUM t RETAIN 0 HOURS", conf=NO_GUARD)
    assert len(list(folder.glob("*.parquet"))) == 1
    assert rows(table(headrace)) == [(i,) for i in range(11)]


def test_optimize_keeps_partitions_apart(headrace):
    run(headrace, CREATE + "INSERT INTO t VALUES (5, 'e', 1), (6, 'f', 2)")
    before = rows(table(headrace))
    assert "NON_PARTITION" in headrace.error("OPTIMIZE t WHERE id = 1")
    run(headrace, "OPTIMIZE t WHERE day = 1")
    days = sorted(re.search(r"day=(\d)", file)[1] for file in table(headrace).file_uris())
    assert (days, rows(table(headrace))) == (["1", "2", "2", "3"], before)


def test_files_of_another_writer_are_removed_however_their_paths_are_spelt(embedded):
    values = ["a b", "é", "50%", "x+y=z"]
    write_deltalake(embedded.cwd / "d", pa.table({"id": [0, 1, 2, 3], "k": values}), partition_by=["k"])
    entry = embedded.cwd / f"d/_delta_log/{0:020}.json"
    entry.write_text(entry.read_text().replace('"path":"k=', '"path":"k%3D'))
    run(embedded, "UPDATE delta.`d` SET id = id + 10")
    assert rows(table(embedded, "d")) == list(zip(range(10, 14), values, strict=True))


@pytest.mark.parametrize("feature", ["rowTracking", "inCommitTimestamp", "changeDataFeed"])
def test_features_that_are_not_honoured_are_refused_by_name(embedded, feature):
    changes = {"delta.enableChangeDataFeed": "true"} if feature == "changeDataFeed" else None
    write_deltalake(embedded.cwd / "d", pa.table({"id": [1, 2]}), configuration=changes)
    if not changes:
        protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [feature, "domainMetadata"]}
        (embedded.cwd / f"d/_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    assert f"`{feature}`" in embedded.error("DELETE FROM delta.`d` WHERE id = 1")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("UPDATE delta.`d` SET n = 9 WHERE n < 2", [2, 9]),
        ("DELETE FROM delta.`d` WHERE n > 0", [0]),
        ("OPTIMIZE 'd'", [0, 2]),
    ],
)
def test_rows_that_a_vector_deleted_stay_deleted(embedded, statement, expected):
    (embedded.cwd / "d").mkdir()
    pq.write_table(pa.table({"n": range(4)}), embedded.cwd / "d/old.parquet")
    gone = bitmap([1, 3])
    vector = {"storageType": "i", "pathOrInlineDv": z85(gone), "sizeInBytes": len(gone), "cardinality": 2}
    add = {"path": "old.parquet", "deletionVector": vector, "stats": '{"numRecords": 4}'}
    write_log(embedded.cwd / "d", [field("n", "long")], [add], ["deletionVectors"])
    run(embedded, statement)
    assert (table(embedded, "d").version(), rows(table(embedded, "d"))) == (1, [(n,) for n in expected])


def test_create_adopts_or_replaces(embedded):
    write_deltalake(embedded.cwd / "d", pa.table({"id": [1]}))
    assert "SCHEME_MISMATCH" in embedded.error("CREATE TABLE e (name STRING) USING delta LOCATION 'd'")
    run(embedded, "CREATE TABLE e USING delta LOCATION 'd'; INSERT INTO e VALUES (2)")
    run(embedded, "CREATE OR REPLACE TABLE e USING delta AS SELECT sum(id) AS total FROM e; DROP TABLE e")
    assert (rows(table(embedded, "d")), rows(table(embedded, "d", version=1))) == ([(3,)], [(1,), (2,)])
