"""`headrace diff`."""

import collections
import math
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake


def diff(headrace, a, b, *flags, status=1):
    for name, table in (("a", a), ("b", b)):
        (headrace.cwd / name).mkdir(exist_ok=True)
        pq.write_table(pa.table(table), headrace.cwd / name / "part.parquet")
    return headrace.run("diff", "a", "b", *flags, status=status)


def test_reports_schema_missing_and_changed_rows(headrace):
    a = {"id": [1, 2, 3, None], "name": ["x", "y", "z", "n"], "n": pa.array([1, 2, 3, 4], pa.int32()), "old": [0] * 4}
    b = {"id": [None, 4, 2, 1], "name": ["n", "w", "y ", None], "n": [4, 9, 2, 5]}
    assert diff(headrace, a, b, "--key", "ID").stdout.splitlines()[2:] == [
        "Schema:",
        "  n is int in A, and bigint in B",
        "  only in A: old bigint",
        "Rows: 4 in A, 4 in B",
        "Only in A: 1",
        '  id=3, name="z", n=3',
        "Only in B: 1",
        '  id=4, name="w", n=9',
        "Changed: 2 (name in 2, n in 1)",
        '  id=1, name="x" -> NULL, n=1 -> 5',
        '  id=2, name="y" -> "y "',
        "They differ.",
    ]


@pytest.mark.parametrize("flags", [[], ["--key", "id"]])
def test_floats_have_a_tolerance_at_every_depth(embedded, flags):
    def table(noise, entries):
        values = [0.1 * noise, math.nan, math.inf, None]
        pairs = pa.array([list(zip("kl", [v, 1.0], strict=True))[::entries] for v in values], pa.map_("utf8", "f8"))
        return {"id": range(4), "x": values, "a`b": [{"first name": [v]} for v in values], "pairs": pairs}

    assert "are the same" in diff(embedded, table(1, 1), table(1 + 1e-12, -1), *flags, status=0).stdout
    diff(embedded, table(1, 1), table(1 + 1e-6, 1), *flags)
    diff(embedded, table(1, 1), table(1 + 1e-6, 1), "--tolerance", "1e-5", *flags, status=0)


def test_nan_and_infinity_are_near_nothing(embedded):
    a, b = {"id": range(4), "x": [math.nan, math.inf, 0.0, None]}, {"id": range(4), "x": [1.0, 1e308, 1e-20, 0.0]}
    assert "Changed: 4" in diff(embedded, a, b, "--key", "id").stdout
    assert "Changed: 3" in diff(embedded, a, b, "--key", "id", "--absolute-tolerance", "1e-12").stdout
    diff(embedded, a, b, "--ignore", "x", status=0)


@pytest.mark.parametrize("seed", range(3))
def test_counts_are_those_of_multisets(embedded, seed):
    chance = random.Random(seed)
    sides = [[(chance.choice([None, *"ab"]), chance.choice([None, 1.5, 2.5])) for _ in range(60)] for _ in "ab"]
    report = diff(embedded, *({"s": [s for s, _ in rows], "x": [x for _, x in rows]} for rows in sides)).stdout
    a, b = map(collections.Counter, sides)
    assert re.findall(r"Only in .: (\d+)", report) == [str((a - b).total()), str((b - a).total())]


def test_sides_may_be_tables_delta_folders_and_text_files(embedded):
    write_deltalake(embedded.cwd / "lake", pa.table({"id": ["0"], "v": ["old"]}))
    write_deltalake(embedded.cwd / "lake", pa.table({"id": ["1"], "v": ["new"]}), mode="overwrite")
    embedded.sql("CREATE DATABASE shop; CREATE TABLE shop.t AS SELECT '1' id, 'new' v")
    (embedded.cwd / "it's.csv").write_text("id,v\n1,new\n")
    embedded.run("diff", "shop.t", "lake", "--key", "id")
    embedded.run("diff", "it's.csv", "shop.t", "--option", "header=true")
    assert "header=true" in embedded.run("diff", "it's.csv", "shop.t", "--key", "id", status=2).stderr
    assert "Did you mean `id`" in embedded.run("diff", "lake", "shop.t", "--key", "idd", status=2).stderr
    assert "absent" in embedded.run("diff", "lake", "./absent", status=2).stderr
