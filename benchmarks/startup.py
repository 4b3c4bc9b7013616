"""Times the smallest jobs on Spark and on Headrace: `SELECT 1` from nothing, and a small Flow on a warm engine."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks import engines, options
from benchmarks.options import Options
from benchmarks.processes import EngineError, Processes
from benchmarks.workloads import Workload

ROWS, SEGMENTS = 1000, 40
QUERY = "SELECT segment, count(*) AS users, sum(id) AS total FROM {} GROUP BY segment"
FRESH_SPARKS = 3
SPARK_SELECT = """
from pathlib import Path
from benchmarks.worker import open_spark
print("answer", open_spark({cores}, {memory}, Path.cwd()).sql("SELECT 1").collect()[0][0], flush=True)
"""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.startup", description=__doc__)
    add = parser.add_argument
    add("--bin", type=options.absolute, required=True, metavar="PATH", help="the headrace binary")
    add("--repeat", type=options.count, default=30, help="timed runs, after as many to warm up (default %(default)s)")
    add("--without-spark", action="store_true")
    return parser.parse_args()


@contextmanager
def processes_in(parent: Path) -> Iterator[Processes]:
    processes = Processes(Path(tempfile.mkdtemp(dir=parent)))
    try:
        yield processes
    finally:
        processes.stop()


def fresh_headrace(chosen: Options, work: Path) -> float:
    """The seconds until the process has exited."""
    with processes_in(work) as processes:
        started = time.perf_counter()
        output = processes.run([chosen.bin, "sql", "-e", "SELECT 1"])
        seconds = time.perf_counter() - started
    if output.count("|1 ") != 2:
        raise EngineError(f"Headrace answered {output!r}.")
    return seconds


def fresh_spark(chosen: Options, work: Path) -> float:
    """The seconds until it has answered. It has no Hive Metastore to start, as `spark-sql` would."""
    command = [engines.install("spark", chosen), "-c", SPARK_SELECT.format(cores=chosen.cores, memory=chosen.memory)]
    with processes_in(work) as processes:
        processes.environment["PYTHONPATH"] = str(options.ROOT)
        started = time.perf_counter()
        if (answer := processes.reply(processes.start(command), "answer")) != "1":
            raise EngineError(f"Spark answered {answer!r}.")
        return time.perf_counter() - started


def small_flow(warehouse: Path) -> Workload:
    """Writes the Flow and its input."""
    folder, file = warehouse / "users", warehouse / "_flow.yaml"
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"id": range(ROWS), "segment": [n % SEGMENTS for n in range(ROWS)]}), folder / "0.parquet")
    source = {"kind": "parquet", "value": str(folder)}
    flow = {"name": "small", "input": source, "tasks": [{"stages": [{"sql": QUERY.format("__THIS__")}]}]}
    file.write_text(yaml.safe_dump(flow))
    return Workload("small", file, QUERY.format("source"), source)


def warm(name: str, flow: Workload, chosen: Options, work: Path) -> float:
    """The median seconds of the later half of the runs."""
    expected = [(n, ROWS // SEGMENTS, sum(range(n, ROWS, SEGMENTS))) for n in range(SEGMENTS)]
    runs = []
    with processes_in(work) as processes:
        engine = engines.start(name, engines.install(name, chosen), flow.file.parent, chosen, processes)
        outputs = [processes.work / f"output-{number}" for number in range(2 * chosen.repeat)]
        for output in outputs:
            started = time.perf_counter()
            engine.run(flow, output)
            runs.append(time.perf_counter() - started)
        if any(sorted(tuple(row.values()) for row in pq.read_table(out).to_pylist()) != expected for out in outputs):
            raise EngineError(f"{name} gave a wrong answer.")
    return statistics.median(runs[chosen.repeat :])


def row(job: str, ours: float, sparks: float | None) -> str:
    against = f"{sparks * 1000:,.0f} | {sparks / ours:,.0f}x" if sparks else "- | -"
    return f"| {job} | {ours * 1000:.1f} | {against} |"


def measure(chosen: Options, has_spark: bool, work: Path) -> Iterator[str]:
    yield "| Job | Headrace, ms | Spark, ms | Against Spark |\n| --- | ---: | ---: | ---: |"
    ours = statistics.median([fresh_headrace(chosen, work) for _ in range(2 * chosen.repeat)][chosen.repeat :])
    fresh = [fresh_spark(chosen, work) for _ in range(min(FRESH_SPARKS, chosen.repeat) * has_spark)]
    yield row("`SELECT 1`, from starting the process", ours, statistics.median(fresh) if fresh else None)
    flow = small_flow(work / "warehouse")
    sparks = warm("spark", flow, chosen, work) if has_spark else None
    for name, place in [("headrace-cluster", "on a warm cluster"), ("headrace", "embedded")]:
        yield row(f"A Flow of {ROWS:,} rows, {place}", warm(name, flow, chosen, work), sparks)


def main() -> None:
    given = parse()
    chosen = options.parse([f"--bin={given.bin}", f"--repeat={given.repeat}", "--memory=4"])
    with tempfile.TemporaryDirectory() as work:
        try:
            for line in measure(chosen, not given.without_spark, Path(work)):
                print(line, flush=True)
        except EngineError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
