"""Runs each query of calls.txt on Headrace, then on Spark, over the same Parquet files."""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import worker
from benchmarks.options import ROOT, absolute, count

HERE = Path(__file__).parent
SETTINGS = {"spark.sql.ansi.enabled": "false", "spark.sql.session.timeZone": "UTC"}
# Reading every column fills the page cache, and has Spark load and compile its readers, which counts as start-up.
WARM_UP = "SELECT count(v) FROM (SELECT max(hash(* EXCEPT (kv), map_values(kv))) AS v FROM rows GROUP BY n)"
# One timing is too noisy to settle a ratio below this.
CLOSE = 1.5


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    answer: str


def parse() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "headrace", "bench")
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.functions", description=__doc__)
    add = parser.add_argument
    add("--bin", type=absolute, default=ROOT / "target/release/headrace", metavar="PATH", help="default %(default)s")
    add("--rows", type=count, default="10M", help="default %(default)s")
    add("--cores", type=count, default=2, help="for each engine (default %(default)s)")
    add("--only", action="append", default=[], metavar="TEXT", help="only the calls that hold this (repeatable)")
    add("--without-spark", action="store_true", help="show Headrace's CPU time for each row instead")
    add("--cache", type=absolute, default=str(cache), metavar="DIR", help="data and environments (default %(default)s)")
    return parser.parse_args()


def queries(rows: int) -> Iterator[tuple[str, str]]:
    """Each call, and the query that times it."""
    query = ""
    for line in (HERE / "calls.txt").read_text().replace("${rows}", str(rows)).splitlines():
        if line.startswith("SELECT"):
            query = line
        elif line and not line.startswith("#"):
            yield line, f"SELECT CAST(v AS STRING) FROM ({query.replace('?', line)}) AS answer(v)"


def headrace(options: argparse.Namespace, *words: object) -> str:
    settings = [f"--conf={name}={value}" for name, value in SETTINGS.items()]
    command = [options.bin, "sql", f"--master=local[{options.cores}]", *settings, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))}\n{done.stderr}")
    return done.stdout


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(run: Callable[[str], str], query: str, clock: Callable[[], float] = time.perf_counter) -> Timing:
    started = clock()
    answer = run(query)
    return Timing(clock() - started, answer)


def agree(ours: str, theirs: str) -> bool:
    """Only a sum of fractions may differ a little, with the order of its terms."""
    try:
        return ours == theirs or ("." in theirs and math.isclose(float(ours), float(theirs), rel_tol=1e-9))
    except ValueError:
        return False


def run(options: argparse.Namespace) -> int:
    """Returns the exit status: 1 if an answer differs or a call is slower than in Spark."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    data = options.cache / f"functions-{options.rows}-v1"
    if not (data / "_SUCCESS").exists():
        rows = (HERE / "rows.sql").read_text().replace("${rows}", str(options.rows))
        headrace(options, "-e", f"INSERT OVERWRITE DIRECTORY '{data}' USING parquet {rows}")
    chosen = {call: query for call, query in queries(options.rows) if any(t in call for t in options.only or [""])}

    def on_headrace(query: str) -> str:
        text = f"WITH rows AS (SELECT * FROM parquet.`{data}`) {query}"
        return headrace(options, "--format=csv", "-e", text).splitlines()[-1]

    on_headrace(WARM_UP)
    if options.without_spark:
        for call, query in chosen.items():
            print(f"{timed(on_headrace, query, children_cpu_seconds).seconds / options.rows * 1e9:6.0f} ns  {call}")
        return 0
    ours = {call: timed(on_headrace, query) for call, query in chosen.items()}
    with tempfile.TemporaryDirectory(prefix="work-", dir=options.cache) as work:
        spark = worker.open_spark(options.cores, 8, Path(work))
        for name, value in SETTINGS.items():
            spark.conf.set(name, value)
        spark.read.parquet(str(data)).createOrReplaceTempView("rows")

        def on_spark(query: str) -> str:
            return str(spark.sql(query).collect()[0][0])

        on_spark(WARM_UP)
        theirs = {call: timed(on_spark, query) for call, query in chosen.items()}
        close = [call for call in chosen if theirs[call].seconds < CLOSE * ours[call].seconds]
        for call in close * 2:
            theirs[call] = min(theirs[call], timed(on_spark, chosen[call]))
        spark.stop()
    for call in close * 2:
        ours[call] = min(ours[call], timed(on_headrace, chosen[call]))
    return report(ours, theirs)


def report(ours: dict[str, Timing], theirs: dict[str, Timing]) -> int:
    ratios = {call: theirs[call].seconds / ours[call].seconds for call in ours}
    differing = [call for call in ours if not agree(ours[call].answer, theirs[call].answer)]
    print("| Call | Headrace, s | Spark, s | Against Spark |\n| --- | ---: | ---: | ---: |")
    for call in sorted(ratios, key=ratios.__getitem__):
        cell = call.replace("|", r"\|")
        print(f"| `{cell}` | {ours[call].seconds:.2f} | {theirs[call].seconds:.2f} | {ratios[call]:.1f}x |")
    slower = sum(ratio < 1 for ratio in ratios.values())
    mean = math.prod(ratio ** (1 / len(ratios)) for ratio in ratios.values())
    print(f"\n{len(ratios)} calls, {slower} slower than in Spark, {mean:.1f}x as a geometric mean.")
    for call in differing:
        print(f"`{call}` gave {ours[call].answer}, and in Spark {theirs[call].answer}.")
    return int(bool(slower or differing))
