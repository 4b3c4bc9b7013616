"""Takes the options of `python -m benchmarks`, and needs the packages of its `harness` environment."""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import yaml

from benchmarks import data, engines
from benchmarks.answers import Fingerprint, fingerprint
from benchmarks.options import ROOT, Options, parse
from benchmarks.processes import Processes

FILE = Path(__file__).with_name("pipeline.yaml")
DEFINITION = yaml.safe_load(FILE.read_text())
ENGINES = ("spark", "headrace-cluster", "headrace")


def expected(source: Path) -> dict[str, Fingerprint]:
    """DuckDB's gold tables. They count and sum every row of the silver table, so they stand for it too."""
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        for layer in ("bronze", "silver", "gold"):
            for name, step in DEFINITION[layer].items():
                files = f"{source}/{name}/*/*.parquet"
                rows = db.read_parquet(files, hive_partitioning=True) if layer == "bronze" else db.sql(step["sql"])
                rows.filter(" AND ".join(rule for rules in step["rules"].values() for rule in rules)).create_view(name)
        return {name: fingerprint(db.table(name)) for name in DEFINITION["gold"]}


def start(name: str, source: Path, options: Options, processes: Processes) -> Callable[[Path], object]:
    """A way to run the pipeline into a new warehouse."""
    program = engines.install(name, options)
    if name == "spark":
        processes.environment["PYTHONPATH"] = str(ROOT)
        sizes = [options.cores, options.memory, processes.work]
        spark = processes.start(
            [program, "-m", "benchmarks.medallion.spark_steps", json.dumps(DEFINITION), source, *sizes]
        )
        processes.reply(spark, "ready")

        def on_spark(warehouse: Path) -> str:
            print(warehouse, file=spark.stdin, flush=True)
            return processes.reply(spark, "done")

        return on_spark
    where = ["--master", f"local[{options.cores}]", "--memory", f"{options.memory}g"]
    if name == "headrace-cluster":
        where = ["--master", engines.start_cluster(program, options, processes)]
    command = [program, "submit", FILE, "--mode=initial", f"--param=data={source}", *where]
    command += [f"--conf={setting}" for setting in options.conf]
    return lambda warehouse: processes.run([*command, f"--conf=spark.sql.warehouse.dir={warehouse}"])


def measure(name: str, source: Path, answers: dict[str, Fingerprint], options: Options) -> float:
    """The median of the runs' seconds. A wrong answer ends the benchmark."""
    runs = []
    with tempfile.TemporaryDirectory(prefix="work-", dir=options.cache) as work:
        processes, warehouse = Processes(Path(work)), Path(work, "warehouse")
        try:
            run = start(name, source, options, processes)
            for _ in range(options.repeat):
                data.read_into_page_cache(source)
                with processes.deadline(options.timeout):
                    started = time.perf_counter()
                    run(warehouse)
                    runs.append(time.perf_counter() - started)
                for table, answer in answers.items():
                    written = duckdb.read_parquet(f"{warehouse}/{DEFINITION['schema']}.db/{table}/*.parquet")
                    if fault := fingerprint(written).difference_from(answer):
                        sys.exit(f"{name}: the table {table} {fault}.")
                shutil.rmtree(warehouse)
        finally:
            processes.stop()
    return statistics.median(runs)


def main() -> None:
    options = parse()
    source = data.warehouse(options)
    answers = expected(source)
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    seconds: dict[str, float] = {}
    print("| Engine | Seconds | Against Spark |\n| --- | ---: | ---: |")
    for name in (name for name in ENGINES if name in options.engines):
        seconds[name] = measure(name, source, answers, options)
        ratio = f"{seconds['spark'] / seconds[name]:.1f}x" if "spark" in seconds else ""
        print(f"| {name} | {seconds[name]:.2f} | {ratio} |", flush=True)
    print("Every answer is right.")
    if options.json:
        options.json.write_text(json.dumps(seconds))


main()
