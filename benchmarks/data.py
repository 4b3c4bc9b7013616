"""The tables: `events`, in daily Hive partitions, and the dimension `users`."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import duckdb

from benchmarks.options import Options

# Part of the cache folder's name: raise it when the generated rows change.
VERSION = 1
FIRST_DAY = date(2024, 1, 1)
DAYS = 30
EVENT_TYPES = ["view", "click", "search", "cart", "purchase", "refund", "login", "share"]
SEGMENTS = ["new", "casual", "regular", "loyal", "dormant"]


@dataclass(frozen=True)
class Shape:
    events_per_key: int
    # An event's key has the rank `keys * u ** skew`, for a uniform u.
    skew: int
    null_keys: float
    # SQL that makes a `user_id` of the number `key`.
    user_id: str
    amount_type: str
    quantity_type: str
    countries: list[str]


SHAPES = {
    "numbers": Shape(24, 3, 0.01, "key", "DOUBLE", "INT", ["ID", "MY", "SG", "TH", "VN"]),
    "strings": Shape(
        events_per_key=12,
        skew=6,
        null_keys=0.03,
        user_id="printf('user-%x-%d', hash(key) >> 24, key)",
        amount_type="DECIMAL(12,2)",
        quantity_type="BIGINT",
        countries=["Indonesia", "Malaysia", "Papua New Guinea", "Thailand", "United Arab Emirates"],
    ),
}


def warehouse(options: Options) -> Path:
    """The folder that holds both tables, which is made on first use."""
    folder = options.cache / f"{options.data}-{options.rows}-seed{options.seed}-v{VERSION}"
    return made_once(folder, lambda into: generate(into, SHAPES[options.data], options.rows, options.seed))


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    if not folder.exists():
        print(f"Making {folder}", file=sys.stderr)
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


def seeded_duckdb(seed: int) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false")
    # The `n`th uniform number of a row depends only on the seed, so threads do not change the data.
    db.execute(f"CREATE MACRO uniform(id, n) AS (hash(id * 8 + n + {seed % 2**20 << 42}) >> 11) / {2**53}")
    db.execute("CREATE MACRO below(id, n, bound) AS floor(uniform(id, n) * bound)::BIGINT")
    return db


def generate(folder: Path, shape: Shape, rows: int, seed: int) -> None:
    keys = max(rows // shape.events_per_key, 1)
    with seeded_duckdb(seed) as db:

        def write(query: str, table_folder: Path) -> None:
            table_folder.mkdir(parents=True)
            file = str(table_folder / "part-00000.snappy.parquet")
            db.sql(query).write_parquet(file, compression="snappy", row_group_size=1_000_000)

        for index in range(DAYS):
            day = FIRST_DAY + timedelta(days=index)
            ids = range(rows * index // DAYS, rows * (index + 1) // DAYS)
            write(events(shape, keys, day, ids), folder / "events" / f"date_id={day:%Y%m%d}")
        write(users(shape, keys), folder / "users")


def events(shape: Shape, keys: int, day: date, ids: range) -> str:
    # The multiplier, a prime, spreads the busiest keys over the whole range.
    return f"""
        SELECT
            id AS event_id,
            CASE WHEN uniform(id, 1) >= {shape.null_keys} THEN {shape.user_id} END AS user_id,
            {EVENT_TYPES}[1 + below(id, 2, {len(EVENT_TYPES)})] AS event_type,
            {shape.countries}[1 + below(id, 3, {len(shape.countries)})] AS country,
            (below(id, 4, 100000) / 100)::{shape.amount_type} AS amount,
            (1 + below(id, 5, 20))::{shape.quantity_type} AS quantity,
            make_timestamptz(epoch_us(DATE '{day}') + below(id, 6, 86400000) * 1000) AS ts
        FROM (
            SELECT id, floor({keys} * pow(uniform(id, 0), {shape.skew}))::BIGINT * 15485863 % {keys} AS key
            FROM range({ids.start}, {ids.stop}) ids(id)
        )"""


def users(shape: Shape, keys: int) -> str:
    return f"""
        SELECT
            {shape.user_id} AS user_id,
            {SEGMENTS}[1 + below(key, 7, {len(SEGMENTS)})] AS segment,
            (18 + hash(key) % 60)::INT AS age
        FROM range({keys}) keys(key)"""


def read_into_page_cache(folder: Path) -> None:
    files = (file for file in folder.rglob("*") if file.suffix in (".parquet", ".orc", ".csv", ".json"))
    # Links share their pages.
    for file in {file.stat().st_ino: file for file in files}.values():
        with file.open("rb") as stream:
            while stream.read(1 << 22):
                pass
