"""A Parquet scan decodes only the fields of structs that a query uses."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import counted_rows

SCHEMA = """id BIGINT, s STRUCT<a: BIGINT, b: STRING, deep: STRUCT<x: BIGINT, y: STRING>, list: ARRAY<BIGINT>, new: INT>,
    items ARRAY<STRUCT<sku: BIGINT, note: STRING, size: STRUCT<w: BIGINT, h: BIGINT>>>"""
QUERIES = [
    "SELECT s.a, s.deep.y FROM t",
    "SELECT s.deep, s.deep.x, s.new FROM t",
    "SELECT s.new, s IS NULL FROM t",
    "SELECT s.a FROM t WHERE s.deep.x > 3 AND s.b IS NOT NULL",
    "SELECT count(*) FROM t WHERE s.deep IS NULL AND s.a > 2",
    "SELECT s.b, sum(s.a), max(s.deep) FROM t GROUP BY s.b",
    "SELECT d.x, d2.y FROM (SELECT s.deep AS d, s.deep AS d2 FROM t ORDER BY s.a, id LIMIT 20)",
    "SELECT l.s.b, r.s.deep.y FROM t l LEFT JOIN t r ON l.s.a = r.id AND l.s.deep.x < r.s.a",
    "SELECT s.b FROM t l WHERE EXISTS (SELECT 1 FROM t r WHERE r.id = l.s.deep.x AND r.s.a > l.s.a)",
    "SELECT s.b, (SELECT max(s.a) FROM t) FROM t",
    "SELECT s.b, rank() OVER (PARTITION BY s.a ORDER BY s.deep.x) FROM t",
    "SELECT u.x FROM (SELECT s.deep AS u FROM t UNION ALL SELECT named_struct('x', s.a, 'y', s.b) FROM t)",
    "SELECT s.a FROM (SELECT DISTINCT s FROM t)",
    "SELECT items.sku, items.size.h FROM t",
    "SELECT item.size.w FROM (SELECT explode_outer(items) AS item FROM t)",
    "SELECT s.a, item FROM t LATERAL VIEW explode(items) AS item WHERE item.sku > 2",
    "SELECT sku, size.h FROM t LATERAL VIEW inline(items) item",
    "SELECT s.a FROM t LATERAL VIEW explode(s.list) AS n",
    "SELECT get(items, 0).note, items.sku, transform(s.list, n -> n + s.deep.x) FROM t",
    "SELECT to_json(s), s.a FROM t",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same rows as Parquet and as JSON, which is always read whole. No file has `s.new`."""
    folder, chance = tmp_path_factory.mktemp("nested"), random.Random(4)

    def maybe(value):
        return value if chance.random() < 0.8 else None

    def number():
        return maybe(chance.randrange(9))

    def several(make):
        return maybe([maybe(make()) for _ in range(chance.randrange(3))])

    def item():
        return {"sku": number(), "note": maybe("n"), "size": maybe({"w": number(), "h": number()})}

    def record():
        deep = maybe({"y": maybe(chance.choice("pq")), "x": number()})
        return maybe({"b": maybe(chance.choice("uvw")), "deep": deep, "list": several(number), "a": number()})

    rows = [{"id": n, "s": record(), "items": several(item)} for n in range(200)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "t.parquet", use_dictionary=False, compression="none")
    (folder / "t.json").write_text("\n".join(map(json.dumps, rows)))
    return folder


def view(kind, file):
    return f"CREATE TEMP VIEW t ({SCHEMA}) USING {kind} OPTIONS (path '{file}');"


@pytest.mark.parametrize("query", QUERIES)
def test_answers_are_those_of_whole_structs(headrace, folder, query):
    pruned, whole = (headrace.sql(view(kind, folder / f"t.{kind}") + query) for kind in ("parquet", "json"))
    assert counted_rows(pruned) == counted_rows(whole)
    assert len(whole) > 0


def test_unused_fields_are_never_decoded(headrace, folder):
    content, group = bytearray((folder / "t.parquet").read_bytes()), pq.read_metadata(folder / "t.parquet").row_group(0)
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema.endswith((".b", ".note")):
            content[chunk.data_page_offset : chunk.data_page_offset + 8] = b"\xff" * 8
    (headrace.cwd / "damaged.parquet").write_bytes(content)
    damaged, whole = view("parquet", "damaged.parquet"), view("json", folder / "t.json")
    query = "SELECT sum(s.a), sum(item.size.w) FROM t LATERAL VIEW explode(items) AS item WHERE s.deep.x > 1"
    assert headrace.rows(damaged + query) == headrace.rows(whole + query)
    assert "damaged" in headrace.error(damaged + "SELECT s.b FROM t")
