#!/usr/bin/env python3
"""Records what classic Spark writes for PySpark jobs, all in one JVM.

Usage: record_jobs.py CASE_FOLDER...
"""

import json
import os
import runpy
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from check_jobs import outputs, read_output


def record(case):
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder:
        work, out = Path(folder, "work"), Path(folder, "out")
        shutil.copytree(case, work)
        os.chdir(work)
        sys.argv, sys.path[0] = ["job.py", str(out)], str(work)
        try:
            runpy.run_path("job.py", run_name="__main__")
        finally:
            if session := SparkSession.getActiveSession():
                session.stop()
        shutil.rmtree(case / "expected", ignore_errors=True)
        (case / "expected").mkdir()
        for name in outputs(out):
            header, rows = read_output(out / name)
            text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in [header, *rows])
            (case / "expected" / f"{name}.jsonl").write_text(text, "utf-8")


def main():
    settings = ["spark.sql.parquet.outputTimestampType=TIMESTAMP_MICROS", "spark.ui.enabled=false"]
    flags = "--master local[1] " + "".join(f"--conf {setting} " for setting in settings) + "pyspark-shell"
    os.environ.update(TZ="UTC", PYSPARK_PYTHON=sys.executable, PYSPARK_SUBMIT_ARGS=flags, SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    from pyspark import SparkContext

    # Before any job, so that the JVM keeps neither its settings nor its folder.
    SparkContext._ensure_initialized()
    failed = False
    for case in [Path(name).resolve() for name in sys.argv[1:]]:
        try:
            record(case)
        except Exception:
            traceback.print_exc()
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
