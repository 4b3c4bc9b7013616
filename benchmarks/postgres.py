"""Loads the same rows into PostgreSQL with `psql`'s `\\copy`, a project's target and the `jdbc` format, and reads them.

It needs PostgreSQL's server, which it starts on loopback, and DuckDB, which makes the rows.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

COLUMNS = "id int8, customer int4, amount numeric(12,2), score float8, status text, day date, seen timestamp"
ROWS = """
SELECT i AS id, (hash(i) % 1000000)::INT AS customer, ((hash(i + 1) % 100000) / 100)::DECIMAL(12,2) AS amount,
  (hash(i + 2) % 4096) / 64 AS score, 'status-' || hash(i + 3) % 5000 AS status, DATE '2024-01-01' + (i % 365)::INT AS day,
  TIMESTAMP '2024-01-01' + to_seconds(i) AS seen
FROM range({}) t(i)
"""
# Exact in both engines, and changed by a lost row or a wrong column.
SUMMARY = """
SELECT count(*), sum(id), sum(customer), sum(amount * 100)::int8, sum(score * 64)::int8, sum(length(status)),
  sum(day - DATE '2024-01-01'), max(seen)::text FROM {}
"""


def row_count(text: str) -> int:
    return int(float(text.upper().replace("K", "e3").replace("M", "e6")))


def server_program(name: str) -> Path:
    found = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None) or shutil.which(name)
    return Path(found or sys.exit(f"PostgreSQL's `{name}` is not installed."))


@contextmanager
def server(folder: Path) -> Iterator[int]:
    """Gives its port. Only the size of the log differs from the default settings, so that no checkpoint falls in a run."""
    owner = "postgres" if os.geteuid() == 0 else None
    if owner:
        shutil.chown(folder, owner)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    create = [str(server_program("initdb")), "-D", "data", "-U", "bench", "-E", "UTF8", "--locale=C", "--no-sync"]
    subprocess.run(create, cwd=folder, user=owner, check=True, capture_output=True)
    settings = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--max_wal_size=4GB"]
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [server_program("postgres"), "-D", "data", *settings], cwd=folder, user=owner, stderr=log
        )
    try:
        while "ready to accept" not in (folder / "log").read_text():
            if process.poll() is not None:
                sys.exit((folder / "log").read_text())
            time.sleep(0.05)
        yield port
    finally:
        process.send_signal(signal.SIGQUIT)
        process.wait()


def write_project(folder: Path, port: int) -> None:
    connection = {"type": "postgresql", "host": "127.0.0.1", "port": port, "database": "postgres", "user": "bench"}
    target = {"type": "postgresql", "connection": "pg", "table": "public.t"}
    files = {
        "seeknal.yml": {"name": "bench"},
        "profiles.yml": {"connections": {"pg": connection}},
        "seeknal/sources/rows.yml": {
            "name": "rows",
            "source": "parquet",
            "table": "rows.parquet",
            "materialization": target,
        },
    }
    (folder / "seeknal/sources").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def compare(binary: Path, rows: int, repeat: int, folder: Path, port: int) -> None:
    def run(*command: object) -> str:
        done = subprocess.run(
            [str(word) for word in command], cwd=folder, env=os.environ | {"TZ": "UTC"}, capture_output=True, text=True
        )
        return done.stdout.strip() if done.returncode == 0 else sys.exit(done.stderr)

    def psql(*commands: str) -> str:
        words = [word for command in commands for word in ("-c", command)]
        return run(
            server_program("psql"),
            f"postgresql://bench@127.0.0.1:{port}/postgres",
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            *words,
        )

    def summary(rows: str) -> str:
        return "|".join(map(str, duckdb.execute(SUMMARY.format(rows)).fetchall()[0]))

    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(f"COPY ({ROWS.format(rows)}) TO '{folder}/rows.parquet'")
    duckdb.sql(f"COPY (FROM '{folder}/rows.parquet') TO '{folder}/rows.csv' (HEADER false)")
    answer = summary(f"'{folder}/rows.parquet'")
    write_project(folder, port)
    using = f"USING jdbc OPTIONS (url 'jdbc:postgresql://127.0.0.1:{port}/postgres', user 'bench', dbtable 't', preferTimestampNTZ 'true')"

    def empty() -> None:
        psql("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({COLUMNS})", "CHECKPOINT")
        os.sync()

    def time_of(work: Callable[[], object], prepare: Callable[[], object], found: Callable[[], str]) -> float:
        seconds = []
        for _ in range(repeat):
            prepare()
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)
        if found() != answer:
            sys.exit(f"The rows are wrong: {found()}, not {answer}.")
        return statistics.median(seconds)

    def show(times: dict[str, float]) -> None:
        for name, seconds in times.items():
            print(f"| {name} | {seconds:.2f} | {seconds / next(iter(times.values())):.2f}x |", flush=True)

    view = f"CREATE TEMPORARY VIEW t {using};"
    loads: dict[str, Callable[[], object]] = {
        "Load: `psql`'s `\\copy`, from CSV": lambda: psql("\\copy t FROM rows.csv CSV"),
        "Load: `jdbc`, appending, from Parquet": lambda: run(
            binary, "sql", "-e", f"{view} INSERT INTO t SELECT * FROM parquet.`./rows.parquet`"
        ),
        "Load: a project's `full` target, from Parquet": lambda: run(binary, "apply", "--full"),
    }
    print(f"| {rows:,} rows | Seconds | Time against `\\copy` |\n| --- | ---: | ---: |")
    show({name: time_of(load, empty, lambda: psql(SUMMARY.format("t"))) for name, load in loads.items()})

    def clear() -> None:
        (folder / "rows.csv").unlink(missing_ok=True)
        shutil.rmtree(folder / "out", ignore_errors=True)
        psql("CHECKPOINT")

    types = "BIGINT INT DECIMAL(12,2) DOUBLE VARCHAR DATE TIMESTAMP".split()
    columns = {column.split()[0]: name for column, name in zip(COLUMNS.split(", "), types, strict=True)}
    as_csv, as_parquet = f"read_csv('{folder}/rows.csv', columns = {columns})", f"'{folder}/out/*.parquet'"
    read = [binary, "sql", "-e", f"{view} INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT * FROM t"]
    show(
        {
            "Read: `psql`'s `\\copy`, to CSV": time_of(
                lambda: psql("\\copy t TO rows.csv CSV"), clear, lambda: summary(as_csv)
            ),
            "Read: `jdbc`, to Parquet": time_of(lambda: run(*read), clear, lambda: summary(as_parquet)),
        }
    )
    print(f"Every answer is right. PostgreSQL {psql('SHOW server_version')}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.postgres", description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release/headrace"), help="the headrace binary")
    parser.add_argument("--rows", type=row_count, default="10M")
    parser.add_argument("--repeat", type=int, default=1, help="runs of each, whose median counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="headrace-postgres-") as name, server(Path(name)) as port:
        compare(options.bin.absolute(), options.rows, options.repeat, Path(name), port)


if __name__ == "__main__":
    main()
