"""Runs Flows through the Python package, under `headrace submit`. It talks as `dataframes.py` does."""

import json
import sys
from pathlib import Path

from headrace.flow import Flow
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
print("ready", flush=True)
for line in sys.stdin:
    job = json.loads(line)
    Flow.from_dict(json.loads(Path(job["file"]).read_text())).run(params={"target": job["output"]}, spark=spark)
    print("done", flush=True)
