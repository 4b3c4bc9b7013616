"""The job of `python -m benchmarks.udf`, the same on both engines: udf_job.py INPUT OUTPUT RUNS."""

import sys
import time

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql.pandas.functions import pandas_udf


def score(amount: pd.Series, age: pd.Series) -> pd.Series:
    return np.log1p(amount) * 0.7 + np.sqrt(age) * 0.3


def main(source: str, output: str, runs: str) -> None:
    spark = SparkSession.builder.getOrCreate()
    scored = pandas_udf(score, "double")  # type: ignore[call-overload]
    for _ in range(int(runs)):
        started = time.perf_counter()
        rows = spark.read.parquet(source).select("id", scored("amount", "age").alias("score"))
        rows.write.mode("overwrite").parquet(output)
        print(f"seconds {time.perf_counter() - started}", flush=True)
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
