"""Parquet's pages, dictionaries and bounds, as other readers see them."""

from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

ROWS = 200_000


@pytest.fixture(scope="module")
def rows():
    """Columns that keep a dictionary, never get one and outgrow one, each with and without NULLs."""
    random, ids = np.random.default_rng(5), np.arange(ROWS)
    numbers = {
        "same": ids * 0,
        "few": random.integers(-3, 4, ROWS),
        "runs": ids // 700,
        "many": random.integers(-20_000, 20_000, ROWS),
        "unique": random.permutation(ROWS) - 1000,
        "growing": np.where(ids < 9000, ids % 5, ids),
    }
    gaps = {"full": None, "gaps": random.random(ROWS) < 0.3, "late": ids < 70_000}
    columns = {"id": ids}
    for name, values in numbers.items():
        for gap, mask in gaps.items():
            columns[f"{name}_{gap}"] = pa.array(values << 20, mask=mask)
        small = pa.array(values, pa.int32(), mask=gaps["gaps"] & (ids % 2 == 0))
        text = small.cast(pa.string())
        columns |= {
            f"{name}_int": small,
            f"{name}_float": small.cast(pa.float32()),
            f"{name}_double": pc.divide(small, 8.0),
            f"{name}_decimal": small.cast(pa.decimal128(12, 2)),
            f"{name}_text": pc.binary_join_element_wise(text, pc.binary_repeat("é", pc.bit_wise_and(small, 7)), ""),
        }
    columns["empty"] = pa.nulls(ROWS, pa.string())
    columns["cents"] = pa.array(
        [Decimal("-1.25"), None, Decimal("3.50"), Decimal(0)] * (ROWS // 4), pa.decimal128(5, 2)
    )
    columns["huge"] = pa.array("x" * 700_000 + str(n) if n % 30_000 < 2 else "y" for n in range(ROWS))
    return pa.table(columns)


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_every_reader_gets_the_rows_and_their_bounds(embedded, rows, kind):
    pq.write_table(rows, embedded.cwd / "in.parquet", compression="none", use_dictionary=False)
    embedded.run(
        "sql", "--master", "local[1]", "-e", f"CREATE TABLE t USING {kind} AS SELECT * FROM parquet.`in.parquet`"
    )
    [file] = (embedded.cwd / "spark-warehouse/t").glob("*.parquet")
    readers = [pq.read_table(file), duckdb.read_parquet(str(file)).to_arrow_table(), embedded.sql("SELECT * FROM t")]
    for read in readers:
        assert read.cast(rows.schema).sort_by("id").equals(rows)

    group = pq.read_metadata(file).row_group(0)
    chunks = dict(zip(rows.column_names, map(group.column, range(group.num_columns)), strict=True))
    assert [chunks[f"{name}_full"].has_dictionary_page for name in ("few", "many", "unique")] == [True, True, False]
    for name, chunk in chunks.items():
        if kind == "delta" and name != "huge" or pa.types.is_integer(rows[name].type):
            bounds = chunk.statistics
            assert {"min": bounds.min, "max": bounds.max} == pc.min_max(rows[name]).as_py(), name
            assert bounds.null_count == rows[name].null_count, name


def test_bounds_leave_out_nan(embedded):
    values = "SELECT CASE id % 3 WHEN 0 THEN double('NaN') WHEN 1 THEN double(id) END AS x FROM range(0, 9, 1, 1)"
    embedded.run("sql", "--master", "local[1]", "-e", f"CREATE TABLE t USING delta AS {values}")
    [file] = (embedded.cwd / "spark-warehouse/t").glob("*.parquet")
    bounds = pq.read_metadata(file).row_group(0).column(0).statistics
    assert (bounds.min, bounds.max, bounds.null_count) == (1, 7, 3)
    assert embedded.rows("SELECT count(*) FROM t WHERE x > 100") == [(3,)]


def test_files_that_are_not_synced_are_whole(headrace):
    headrace.run(
        "sql", "-e", "CREATE TABLE t USING parquet AS SELECT * FROM range(99999)", conf={"headrace.write.sync": "false"}
    )
    assert headrace.rows("SELECT count(*), max(id) FROM t") == [(99999, 99998)]
