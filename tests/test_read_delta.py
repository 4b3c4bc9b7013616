"""Delta tables that delta-rs wrote, and others built here from the protocol, which delta-rs then confirms."""

import base64
import datetime as dt
import json
import os
import struct
import uuid
import zlib
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from reading import select, write_bytes, write_parquet

Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


def z85(data):
    return base64.b85encode(data, pad=True).translate(Z85).decode()


def bitmap(rows):
    """Delta's portable form of one roaring array container."""
    header = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHI", 12346, 1, 0, len(rows) - 1, 16)
    return header + struct.pack(f"<{len(rows)}H", *rows)


def field(name, kind, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if number else {}}


def write_log(root, fields, adds, features, partition_columns=(), configuration=None):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partition_columns),
        "configuration": configuration or {},
    }
    actions = [{"protocol": protocol}, {"metaData": metadata}]
    for add in adds:
        size = (root / add["path"]).stat().st_size
        actions.append({"add": {"partitionValues": {}, "size": size, "modificationTime": 0, "dataChange": True} | add})
    write_bytes(root / f"_delta_log/{0:020}.json", "\n".join(map(json.dumps, actions)))


def read_with_delta_rs(root, query):
    return pa.table(QueryBuilder().register("t", DeltaTable(root)).execute(query).read_all()).to_pylist()


def test_every_type_and_odd_partitions(headrace):
    first = {
        "text": ("é 東京/a=b%20#", pa.string()),
        "day": (dt.date(2024, 2, 29), pa.date32()),
        "at": (dt.datetime(2024, 1, 1, 10, 0, 0, 5, dt.UTC), pa.timestamp("us", "UTC")),
        "flag": (True, pa.bool_()),
        "tiny": (1, pa.int8()),
        "short": (2, pa.int16()),
        "int": (3, pa.int32()),
        "float": (1.5, pa.float32()),
        "double": (-2.5, pa.float64()),
        "money": (Decimal("12345678901234567890.12"), pa.decimal128(30, 2)),
        "bytes": (b"\0\xff", pa.binary()),
        "local": (dt.datetime(1969, 1, 1), pa.timestamp("us")),
        "list": ([{"a": "x"}, None], pa.list_(pa.struct({"a": pa.string()}))),
        "map": ([("k", 1)], pa.map_(pa.string(), pa.int64())),
    }
    table = pa.table({name: pa.array([value, None], kind) for name, (value, kind) in first.items()} | {"id": [0, 1]})
    write_deltalake(headrace.cwd / "a b#é", table, partition_by=["text", "day", "at", "flag"])
    assert headrace.sql("SELECT * FROM delta.`a b#é` ORDER BY id").to_pylist() == table.to_pylist()


def test_an_empty_partition_value_is_null(embedded):
    write_deltalake(embedded.cwd / "t", pa.table({"n": [1], "k": [""]}), partition_by=["k"])
    assert embedded.rows("SELECT * FROM delta.`t`") == [(1, None)]


def test_time_travel_and_checkpoints(embedded):
    root = embedded.cwd / "t"
    for version, mode in enumerate(["error", "append", "overwrite", "append"]):
        write_deltalake(root, pa.table({"n": [version]}), mode=mode)
        written = dt.datetime(2024, 1, 1 + version, tzinfo=dt.UTC).timestamp()
        os.utime(root / f"_delta_log/{version:020}.json", (written, written))
        if version == 2:
            DeltaTable(root).create_checkpoint()

    def numbers(clause):
        return [n for (n,) in embedded.rows(f"SELECT n FROM delta.`t` {clause} ORDER BY n")]

    assert numbers("VERSION AS OF 1") == numbers("TIMESTAMP AS OF '2024-01-02 12:00'") == [0, 1]
    assert "0 to 3" in embedded.error("SELECT * FROM delta.`t` VERSION AS OF 4")
    assert "before the earliest" in embedded.error(select("delta", "t", timestampAsOf="2023-01-01"))
    assert "after the latest" in embedded.error(select("delta", "t", timestampAsOf="2025-01-01"))
    assert "DELTA_INVALID_FORMAT" in embedded.error("SELECT * FROM parquet.`t`")
    for version in range(2):
        (root / f"_delta_log/{version:020}.json").unlink()
    assert numbers("") == [2, 3]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_statistics_skip_files(embedded, checkpoint):
    root, moment = embedded.cwd / "t", dt.datetime(2024, 1, 1, 0, 0, 0, 999, dt.UTC)
    write_deltalake(root, pa.table({"n": [1], "s": ["a"], "at": [moment - dt.timedelta(1)]}))
    [first] = root.glob("*.parquet")
    write_deltalake(root, pa.table({"n": [2], "s": ["é"], "at": [moment]}), mode="append")
    if checkpoint:
        DeltaTable(root).create_checkpoint()
    first.unlink()
    for condition in ["n > 1", "s IN ('é', 'z')", "at >= TIMESTAMP '2024-01-01 00:00:00.000999'"]:
        assert embedded.rows(f"SELECT n FROM delta.`t` WHERE {condition}") == [(2,)]
    assert first.name in embedded.error("SELECT n FROM delta.`t`")


def test_deletion_vectors(headrace):
    root, name = headrace.cwd / "t", uuid.UUID(int=7)
    gone = {"stored": [0, 999, 1000, 1001, 2999], "inline": [5, 6]}
    stored = bitmap(gone["stored"])
    record = struct.pack(">I", len(stored)) + stored + struct.pack(">I", zlib.crc32(stored))
    vector_file = write_bytes(root / f"ab/deletion_vector_{name}.bin", b"\1" + record)
    places = {
        "stored": {"storageType": "u", "pathOrInlineDv": "ab" + z85(name.bytes), "offset": 1},
        "inline": {"storageType": "i", "pathOrInlineDv": z85(bitmap(gone["inline"]))},
    }
    adds = []
    for kind, rows in gone.items():
        write_parquet(root / f"{kind}.parquet", {"kind": [kind] * 3000, "n": range(3000)}, row_group_size=1000)
        vector = places[kind] | {"sizeInBytes": len(bitmap(rows)), "cardinality": len(rows)}
        adds.append({"path": f"{kind}.parquet", "deletionVector": vector, "stats": '{"numRecords": 3000}'})
    write_log(root, [field("kind", "string"), field("n", "long")], adds, ["deletionVectors"])

    expected = [{"kind": kind, "n": n} for kind in sorted(gone) for n in range(3000) if n not in gone[kind]]
    assert read_with_delta_rs(root, "SELECT * FROM t ORDER BY kind, n") == expected
    assert headrace.sql("SELECT * FROM delta.`t` ORDER BY kind, n").to_pylist() == expected
    assert headrace.rows("SELECT count(*) FROM delta.`t`") == [(len(expected),)]
    assert headrace.rows("SELECT kind FROM delta.`t` WHERE n = 1001") == [("inline",)]

    write_bytes(vector_file, b"\1" + record[:-1] + bytes([record[-1] ^ 1]))
    assert "deletion vector is damaged" in headrace.error("SELECT count(*) FROM delta.`t`")


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(headrace, mode):
    def stored(number, kind):
        return pa.field(f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})

    root = headrace.cwd / "t"
    schema = pa.schema(
        [stored(9, pa.string()), stored(2, pa.list_(pa.struct([stored(3, pa.string())]))), stored(1, pa.int64())]
    )
    write_parquet(root / "f.parquet", pa.table([["dropped"], [[{"col-3": "x"}]], [1]], schema=schema))
    item = {"type": "struct", "fields": [field("a b", "string", 3), field("added", "long", 6)]}
    items = {"type": "array", "elementType": item, "containsNull": True}
    fields = [
        field("renamed", "long", 1),
        field("part", "integer", 4),
        field("items", items, 2),
        field("new", "date", 5),
    ]
    add = {"path": "f.parquet", "partitionValues": {"col-4": "7"}}
    configuration = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"}
    write_log(root, fields, [add], ["columnMapping"], ["part"], configuration)

    expected = [{"renamed": 1, "part": 7, "items": [{"a b": "x", "added": None}], "new": None}]
    assert read_with_delta_rs(root, "SELECT * FROM t") == expected
    assert headrace.sql("SELECT * FROM delta.`t` WHERE part = 7 AND renamed = 1").to_pylist() == expected


def test_type_widening(embedded):
    root = embedded.cwd / "t"
    write_parquet(root / "f.parquet", {"n": pa.array([7], pa.int32()), "money": [Decimal("1.5")]})
    write_log(root, [field("n", "long"), field("money", "decimal(9,3)")], [{"path": "f.parquet"}], ["typeWidening"])
    table = embedded.sql("SELECT * FROM delta.`t`")
    assert table.schema.types == [pa.int64(), pa.decimal128(9, 3)]
    assert table.to_pylist() == [{"n": 7, "money": Decimal("1.5")}]


def test_refusals_name_the_cause(embedded):
    write_log(embedded.cwd / "future", [field("n", "long")], [], ["teleportation"])
    assert "teleportation" in embedded.error("SELECT * FROM delta.`future`")
    write_parquet(embedded.cwd / "plain/f", {"n": [1]})
    assert "not a Delta table" in embedded.error("SELECT * FROM delta.`plain`")
