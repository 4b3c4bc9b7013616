"""Parquet and ORC files, folders and globs."""

import datetime as dt
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.orc
import pytest
from reading import check_against_spark, select, types, write_bytes, write_parquet

EVERY_TYPE = """
SELECT true AS bo, 1Y AS ti, 2S AS sm, 3 AS i, 4L AS l, 1.5F AS f, double('NaN') AS d, 1.25 AS small,
  12345678901234567890.123456 AS large, 'é東 a string past twelve bytes' AS s, X'00FF' AS bi, DATE'2024-02-29' AS da,
  DATE'1000-03-01' AS old, TIMESTAMP'1969-12-31 23:59:58.123456' AS ts, TIMESTAMP'9999-12-31 23:59:59' AS far,
  TIMESTAMP'1200-01-01 01:02:03' AS past, TIMESTAMP_NTZ'2024-01-01 10:00:00' AS ntz, INTERVAL '1 2' DAY TO HOUR AS span,
  array(1, NULL) AS a, map('k', array('v')) AS m, named_struct('x', TIMESTAMP'2024-01-01', 'y', map(1, 2.5)) AS st
"""


def with_a_null_row(spark):
    frame = spark.sql(EVERY_TYPE)
    return frame.union(spark.range(1).selectExpr(*["NULL"] * len(frame.columns))).coalesce(1)


@pytest.mark.parametrize(
    ("kind", "conf"),
    [
        ("parquet", {}),
        ("parquet", {"outputTimestampType": "TIMESTAMP_MILLIS", "datetimeRebaseModeInWrite": "LEGACY"}),
        (
            "parquet",
            {"writeLegacyFormat": "true", "int96RebaseModeInWrite": "LEGACY", "datetimeRebaseModeInWrite": "LEGACY"},
        ),
        ("orc", {}),
    ],
)
def test_every_type_that_spark_writes(embedded, spark, kind, conf):
    for name, value in conf.items():
        spark.conf.set(f"spark.sql.parquet.{name}", value)
    with_a_null_row(spark).write.format(kind).save(str(embedded.cwd / "t"))
    for name in conf:
        spark.conf.unset(f"spark.sql.parquet.{name}")
    script = select(kind, embedded.cwd / "t")
    check_against_spark(embedded, spark, script)


def test_types_that_pyarrow_writes(headrace):
    moment = dt.datetime(1969, 12, 31, 23, 59, 59, 999999)
    columns = {
        "u8": (pa.array([255], pa.uint8()), "int16", 255),
        "u32": (pa.array([2**32 - 1], pa.uint32()), "int64", 2**32 - 1),
        "u64": (pa.array([2**64 - 1], pa.uint64()), "decimal(20,0)", Decimal(2**64 - 1)),
        "coded": (pa.array(["é"]).dictionary_encode(), "string", "é"),
        "large": (pa.array([["a"]], pa.large_list(pa.large_string())), "array<string>", ["a"]),
        "fixed": (pa.array([b"ab"], pa.binary(2)), "binary", b"ab"),
        "nanos": (pa.array([-1], pa.timestamp("ns")), "timestamp_ntz", moment),
        "zoned": (
            pa.array([1000], pa.timestamp("ms", "Asia/Tokyo")),
            "timestamp",
            dt.datetime.fromtimestamp(1, dt.UTC),
        ),
        "nothing": (pa.nulls(1), "null", None),
    }
    write_parquet(headrace.cwd / "f", {name: array for name, (array, _, _) in columns.items()})
    table = headrace.sql("SELECT * FROM parquet.`f`")
    assert types(table) == [(name, kind) for name, (_, kind, _) in columns.items()]
    assert table.to_pylist() == [{name: value for name, (_, _, value) in columns.items()}]


def test_orc_stripes_are_shared_out(headrace):
    numbers = random.Random(1).sample(range(2**40), 400_000)
    pyarrow.orc.write_table(pa.table({"n": numbers}), headrace.cwd / "f", stripe_size=256 << 10)
    rows = headrace.rows("SELECT count(*), sum(n) FROM orc.`f`", conf={"headrace.partitions": 3})
    assert rows == [(len(numbers), sum(numbers))]
    assert headrace.rows("SELECT count(*) FROM orc.`f`") == [(len(numbers),)]


LAYOUTS = {
    "inferred types": (
        [
            "i=1/l=1/d=1.5/day=2024-01-05/at=2024-01-05 10%3A00%3A00/s=1",
            "i=-02/l=3000000000/d=2/day=2024-02-29/at=2024-01-06/s=2024-13-01",
        ],
        "",
        {},
    ),
    "odd values": (["k=a%2Fb%3Dc", "k=é 東京", "k=__HIVE_DEFAULT_PARTITION__", "k=100%25", "k=a+b"], "", {}),
    "large numbers": (["a=123456789012345678901/b=1.5", "a=1/b=3000000000"], "", {}),
    "hidden and stray": (["k=1", "k=1/_temporary/0", "_staging/k=2", ".hidden", "", "k=3/deeper"], "", {}),
    "no partitions": (["", "nested"], "", {}),
    "recursive": (["", "nested", "k=1"], "", {"recursiveFileLookup": "true"}),
    "column also in files": (["n=7", "n=8"], "", {}),
    "declared": (["k=01/j=2"], "", {"schema": "K STRING, absent DATE, N LONG"}),
    "glob": (["k=1/j=1", "k=2/j=2", "k=3/j=3"], "/k={1,3}/j=?", {}),
    "glob of files": (["a", "b", "c"], "/[ab]/*", {}),
    "base path": (["k=1", "k=2"], "/k=2", {"basePath": ""}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_folders_are_read_as_spark_reads_them(embedded, spark, layout):
    folders, suffix, options = LAYOUTS[layout]
    root = embedded.cwd / "a b#%20é"
    for n, folder in enumerate(folders):
        write_parquet(root / folder / "000000_0", {"n": [n], "t": ["x"]})
        write_bytes(root / folder / "_SUCCESS", "")
    options = options | ({"basePath": root} if "basePath" in options else {})
    script = select("parquet", f"{root}{suffix}", **options)
    check_against_spark(embedded, spark, script)


def test_partitions_that_pyarrow_writes(headrace):
    values = ["é 東京", "a/b", None]
    table = pa.table({"n": [0, 1, 2], "k": values})
    ds.write_dataset(table, headrace.cwd / "t", format="parquet", partitioning=["k"], partitioning_flavor="hive")
    assert headrace.rows("SELECT * FROM parquet.`t` ORDER BY n") == list(enumerate(values))


def test_schemas_that_grew(headrace):
    write_parquet(headrace.cwd / "t/1", {"id": pa.array([1], pa.int32()), "s": [{"a": 1}]})
    write_parquet(headrace.cwd / "t/2", {"S": [{"B": "x", "a": 2}], "new": [0.5], "ID": pa.array([2], pa.int32())})
    assert sorted(headrace.rows("SELECT * FROM parquet.`t`"), key=repr) == [(1, {"a": 1}), (2, {"a": 2})]
    merged = headrace.rows(select("parquet", "t", mergeSchema="true") + " ORDER BY id")
    assert merged == [(1, {"a": 1, "B": None}, None), (2, {"a": 2, "B": "x"}, 0.5)]


def test_any_filter_on_partitions_leaves_other_files_unopened(headrace):
    write_parquet(headrace.cwd / "t/day=20240105/f", {"n": [1]})
    write_bytes(headrace.cwd / "t/day=20240205/f", "not Parquet")
    for condition in ["CAST(day AS STRING) RLIKE '^202401'", "month(to_date(string(day), 'yyyyMMdd')) = 1 AND n > 0"]:
        assert headrace.rows(f"SELECT * FROM parquet.`t` WHERE {condition}") == [(1, 20240105)]
    assert headrace.rows("SELECT count(*) FROM parquet.`t` WHERE day = 0") == [(0,)]
    message = headrace.error("SELECT sum(n) FROM parquet.`t`")
    assert "day=20240205/f" in message
    assert "not Parquet" in message


def test_skipping_rows_changes_no_answer(headrace):
    choose, count = random.Random(7), 200_000
    columns = {
        "sorted": pa.array([None if n % 9999 == 0 else n for n in range(count)]),
        "rare": [choose.randrange(1000) for _ in range(count)],
        "word": [f"wörd{n // 700:04}" for n in range(count)],
        "real": [float("nan") if n == 777 else n / 2 for n in range(count)],
        "wide": [choose.randbytes(12).hex() for _ in range(count)],
    }
    write_parquet(headrace.cwd / "f", columns, row_group_size=30_000, data_page_size=4096, write_page_index=True)
    conditions = [
        "sorted BETWEEN 61000 AND 61500",
        "sorted IS NULL",
        "rare = 5",
        "rare = 5 AND sorted > 100000",
        "rare < 900 AND word = 'wörd0100'",
        "word LIKE 'wörd02%' OR sorted IN (3, 199999)",
        "real > 99990",
        "rare = -1",
    ]
    selects = [f"SELECT {n} AS n, count(*), max(wide), sum(rare) FROM f WHERE {c}" for n, c in enumerate(conditions)]
    query = " UNION ALL ".join(selects) + " ORDER BY n"
    oracle = duckdb.connect()
    oracle.register("given", pa.table(columns))
    oracle.execute("CREATE TABLE f AS FROM given")
    view = "CREATE TEMP VIEW f AS SELECT * FROM parquet.`f`"
    assert headrace.rows(f"{view}; {query}", conf={"headrace.partitions": 3}) == oracle.sql(query).fetchall()
    assert len(headrace.rows("SELECT * FROM parquet.`f` LIMIT 40000")) == 40_000


def test_old_dates_of_unknown_calendar(embedded):
    write_parquet(embedded.cwd / "f", {"d": [dt.date(1000, 1, 6)]})
    query, setting = "SELECT * FROM parquet.`f`", "spark.sql.parquet.datetimeRebaseModeInRead"
    assert embedded.rows(query) == [(dt.date(1000, 1, 6),)]
    assert embedded.rows(query, conf={setting: "LEGACY"}) == [(dt.date(1000, 1, 1),)]
    assert "READ_ANCIENT_DATETIME" in embedded.error(query, conf={setting: "EXCEPTION"})


def test_refusals_name_the_cause(embedded):
    write_parquet(embedded.cwd / "sales/1", {"n": [1]})
    write_parquet(embedded.cwd / "sales/2", {"n": ["x"]})
    write_parquet(embedded.cwd / "mixed/a=1/f", {"n": [1]})
    write_parquet(embedded.cwd / "mixed/b=1/f", {"n": [1]})
    (embedded.cwd / "empty").mkdir()
    for script, words in [
        (select("parquet", "slaes"), ["PATH_NOT_FOUND", "Did you mean `sales`"]),
        (select("parquet", "sales"), ["DATA_TYPE_MISMATCH", "sales/2", "column `n`"]),
        (select("parquet", "sales", mergeSchema="true"), ["CANNOT_MERGE_SCHEMAS"]),
        (select("parquet", "mixed"), ["CONFLICTING_PARTITION_COLUMN_NAMES"]),
        (select("parquet", "empty"), ["UNABLE_TO_INFER_SCHEMA"]),
        (select("orc", "sales"), ["not ORC", "sales/1"]),
        (select("parquet", "hdfs://node/t"), ["hdfs://"]),
    ]:
        message = embedded.error(script)
        assert all(word in message for word in words), message
