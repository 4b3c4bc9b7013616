"""The tables of the matrix. A large one is a tenth of its rows, linked ten times, so that it is quick to make."""

import os
import random
import string
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake

from benchmarks.data import EVENT_TYPES, SEGMENTS, made_once, seeded_duckdb
from benchmarks.options import Options
from benchmarks.tables import link_copy, quoted

# Part of the cache folder's name: raise it when the generated rows change.
VERSION = 1
SMALL = 1000
LINKS = 10
MOST_FILES = 10_000
NARROW_SCHEMA = "id BIGINT, amount DOUBLE, ts TIMESTAMP, kind STRING"
KIND = f"{EVENT_TYPES}[1 + below(id, 0, {len(EVENT_TYPES)})] AS kind"
AMOUNT = "below(id, 1, 100000) / 100 AS amount"
# Each column of the wide table, as SQL over its own random number `{n}`, with the aggregate that reads it.
WIDE = [
    ("({n} % 1000000000)::BIGINT", "sum"),
    ("{n} % 100000 / 100", "sum"),
    ("({n} % 100)::INT", "sum"),
    (f"{SEGMENTS}[1 + ({{n}} % {len(SEGMENTS)})::INT]", "max"),
] * 50


@dataclass(frozen=True)
class Table:
    # SQL over the row's number `id`.
    columns: str
    # It has the suite's rows divided by this, so that every job takes about as long.
    divisor: int = 1

    def rows(self, size: int) -> int:
        return size if size <= SMALL else max(size // self.divisor, SMALL) // LINKS * LINKS


NARROW = Table(f"id, {AMOUNT}, make_timestamptz(1704067200000000 + below(id, 2, 2592000000) * 1000) AS ts, {KIND}")
SKEWED = f"id, if(uniform(id, 2) < 0.5, 0, below(id, 3, 1000000)) AS key, {AMOUNT}, {KIND}"
TABLES = {
    "narrow": NARROW,
    "wide": Table(
        ", ".join([*(f"{sql.format(n=f'hash(id * 256 + {n})')} AS c{n}" for n, (sql, _) in enumerate(WIDE)), KIND]), 50
    ),
    "strings": Table(f"id, {' || '.join(f'phrase(id * 16 + {n})' for n in range(16))} AS body, {KIND}", 50),
    "nested": Table(
        f"""id,
        {{'id': below(id, 1, 1000000), 'name': 'buyer-' || below(id, 1, 1000000),
          'address': {{'city': 'city-' || below(id, 2, 200), 'zip': below(id, 3, 99999)::INT}}}} AS buyer,
        [{{'sku': below(id * 4 + n, 4, 50000), 'quantity': 1 + below(id * 4 + n, 5, 9)::INT,
           'price': below(id * 4 + n, 6, 10000) / 100}} FOR n IN range(below(id, 7, 5))] AS items,
        MAP {{'segment': {SEGMENTS}[1 + below(id, 2, {len(SEGMENTS)})], 'app': 'v' || below(id, 3, 30)}} AS tags,
        {KIND}""",
        10,
    ),
    "skewed": Table(SKEWED),
    "skewed_fifth": Table(SKEWED, 5),
}


def warehouse(size: int, options: Options) -> Path:
    """A folder of Parquet for each table. `_narrow` holds that table's other forms."""
    folder = options.cache / f"matrix-{size}-seed{options.seed}-v{VERSION}"
    return made_once(folder, lambda into: generate(into, size, options.seed))


def generate(into: Path, size: int, seed: int) -> None:
    links = 1 if size <= SMALL else LINKS

    def first_file(folder: Path, extension: str, number: int = 0) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"part-{number:05}-0.{extension}"

    with seeded_duckdb(seed) as db:
        db.execute("SET TimeZone = 'UTC'")
        db.execute("SET VARIABLE phrases = ?", [phrases(seed)])
        db.execute("CREATE MACRO phrase(n) AS getvariable('phrases')[1 + below(n, 1, 16384)]")
        for name, table in TABLES.items():
            rows = db.sql(f"SELECT {table.columns} FROM range({table.rows(size) // links}) ids(id)")
            rows.write_parquet(str(first_file(into / name, "parquet")), compression="snappy", row_group_size=1_000_000)
        narrow, forms = first_file(into / "narrow", "parquet"), into / "_narrow"
        write_text(db, narrow, first_file(forms / "csv", "csv"), first_file(forms / "json", "json"))

    arrow = pq.read_table(narrow)
    # Spark has no type for ORC's instants.
    local_times = arrow.set_column(2, "ts", arrow["ts"].cast(pa.timestamp("us")))
    pyarrow.orc.write_table(local_times, first_file(forms / "orc", "orc"), compression="zstd")
    files = max(min(MOST_FILES, size // 10) // links, 1)
    for number in range(files):
        start, end = (len(arrow) * boundary // files for boundary in (number, number + 1))
        pq.write_table(arrow[start:end], first_file(forms / "files", "parquet", number), use_dictionary=["kind"])

    for file in list(into.rglob("part-*")):
        for number in range(1, links):
            os.link(file, file.with_name(file.name.replace("-0.", f"-{number}.")))
    link_copy(narrow.parent, forms / "delta")
    convert_to_deltalake(forms / "delta")


def write_text(db: duckdb.DuckDBPyConnection, narrow: Path, csv: Path, json: Path) -> None:
    rows = f"SELECT * REPLACE (strftime(ts::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%gZ') AS ts) FROM {quoted(narrow)}"
    db.execute(f"COPY ({rows}) TO {quoted(csv)} (HEADER); COPY ({rows}) TO {quoted(json)}")


def phrases(seed: int) -> list[str]:
    """Each has 64 characters of made-up words, which compress about as well as prose."""
    chance = random.Random(seed)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(2000)]
    return [" ".join(chance.choices(words, k=22))[:64] for _ in range(16384)]
