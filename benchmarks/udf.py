"""Times one pandas UDF, between a Parquet scan and a Parquet write, on Spark and on Headrace.

Run it with a Python that has pyspark[connect]. Each engine runs the job several times in one program. The first run
also starts the Python workers.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.options import absolute, count

JOB = Path(__file__).with_name("udf_job.py")
FILES = 8


def write_input(folder: Path, rows: int) -> float:
    """Returns the sum of the scores."""
    folder.mkdir()
    random, total = np.random.default_rng(1), 0.0
    for number, ids in enumerate(np.array_split(np.arange(rows), FILES)):
        amount, age = random.integers(0, 100_000, len(ids)) / 100, random.integers(18, 90, len(ids), dtype=np.int32)
        pq.write_table(pa.table({"id": ids, "amount": amount, "age": age}), folder / f"part-{number}.parquet")
        total += float((np.log1p(amount) * 0.7 + np.sqrt(age) * 0.3).sum())
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.udf", description=__doc__)
    parser.add_argument("--bin", type=absolute, required=True, metavar="PATH", help="the headrace binary")
    parser.add_argument("--rows", type=count, default="20M")
    parser.add_argument("--cores", type=count, default=2)
    parser.add_argument("--repeat", type=count, default=3, help="runs after the first (default %(default)s)")
    parser.add_argument("--without-spark", action="store_true")
    options = parser.parse_args()
    tools = Path(sys.executable).parent
    variables = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    variables["PATH"] = f"{tools}{os.pathsep}{variables['PATH']}"
    engines = {
        "Spark": ["spark-submit", "--driver-memory", "4g", "--conf", "spark.ui.enabled=false"],
        "Headrace": [options.bin, "submit"],
    }
    print("| Engine | Start-up and exit | First run | Median of later runs |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as work:
        expected = write_input(Path(work, "input"), options.rows)
        for name, command in list(engines.items())[options.without_spark :]:
            job = [*command, "--master", f"local[{options.cores}]", JOB, "input", name, str(1 + options.repeat)]
            started = time.perf_counter()
            done = subprocess.run(job, cwd=work, env=variables, capture_output=True, text=True)
            whole = time.perf_counter() - started
            if done.returncode:
                sys.exit(f"{name} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
            scores = pq.read_table(Path(work, name))["score"].to_numpy()
            if len(scores) != options.rows or not np.isclose(scores.sum(), expected, rtol=1e-9):
                sys.exit(f"{name} gave a wrong answer.")
            runs = [float(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("seconds ")]
            print(f"| {name} | {whole - sum(runs):.2f} s | {runs[0]:.2f} s | {statistics.median(runs[1:]):.2f} s |")


if __name__ == "__main__":
    main()
