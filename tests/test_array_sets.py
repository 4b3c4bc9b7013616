"""Set operations and map keys over random arrays of each way that values are stored, beside a model in Python."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

VALUES = {
    "int": (pa.int32(), [0, 1, -1, 2**31 - 1]),
    "double": (pa.float64(), [0.0, -0.0, 1.5, float("inf")]),
    "short text": (pa.string(), ["", "a", "a\0", "twelve bytes"]),
    "long text": (pa.string(), ["", "a", "thirteen of a", "thirteen of b"]),
    "nested": (pa.list_(pa.int8()), [[], [0], [None], [0, 1]]),
}


def distinct(values):
    return [value for index, value in enumerate(values) if value not in values[:index]]


def model(a, b):
    common = [value for value in distinct(a) if value in b]
    overlap = any(value is not None for value in common) or (None if a and b and None in a + b else False)
    keys = [value for value in a if value is not None]
    last_places = [len(keys) - 1 - keys[::-1].index(key) for key in distinct(keys)]
    return (
        distinct(a),
        distinct(a + b),
        common,
        [value for value in distinct(a) if value not in b],
        overlap,
        last_places,
    )


@pytest.mark.parametrize("kind", VALUES)
def test_sets_agree_with_a_model(embedded, kind):
    (element, values), rng = VALUES[kind], random.Random(1)
    a, b = ([rng.choices([*values, None], k=rng.randint(0, 5)) for _ in range(300)] for _ in range(2))
    columns = {"id": range(300), "a": pa.array(a, pa.list_(element)), "b": pa.array(b, pa.list_(element))}
    pq.write_table(pa.table(columns), embedded.cwd / "t.parquet")
    rows = embedded.rows(
        """SELECT array_distinct(a), array_union(a, b), array_intersect(a, b), array_except(a, b), arrays_overlap(a, b),
             map_values(map_from_entries(transform(array_compact(a), (key, place) -> struct(key, place))))
           FROM parquet.`t.parquet` ORDER BY id""",
        "--conf=spark.sql.mapKeyDedupPolicy=LAST_WIN",
    )
    assert rows == list(map(model, a, b))
