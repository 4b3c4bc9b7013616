"""Runs the pipeline's steps on Spark, once for each warehouse folder that a line of input names.

Usage: python -m benchmarks.medallion.spark_steps DEFINITION_JSON DATA CORES MEMORY_GB WORK_FOLDER.
A step takes one pass to count all its rules, since a missed threshold must write nothing, and one to write. A gold
step's rows are few and dear, so they are cached between the two.
"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.worker import open_spark

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def run(spark: "SparkSession", definition: dict[str, Any], data: str, warehouse: str) -> None:
    for layer in ("bronze", "silver", "gold"):
        for name, step in definition[layer].items():
            rows = spark.read.parquet(f"{data}/{name}") if layer == "bronze" else spark.sql(step["sql"])
            if layer == "gold":
                rows = rows.cache()
            rules = [rule for rules in step["rules"].values() for rule in rules]
            is_valid = " AND ".join(f"({rule})" for rule in rules)
            total, valid, *_ = rows.selectExpr(
                "count(*)", *(f"count_if({each})" for each in [is_valid, *rules])
            ).collect()[0]
            if 100 * valid < definition["thresholds"][layer] * total:
                sys.exit(f"{name} missed its threshold")
            rows = rows.filter(is_valid)
            if layer != "bronze":
                table = f"{warehouse}/{definition['schema']}.db/{name}"
                rows.write.option("compression", "snappy").parquet(table)
                spark.catalog.clearCache()
                rows = spark.read.parquet(table)
            rows.createOrReplaceTempView(name)


def main() -> None:
    definition, data, work = json.loads(sys.argv[1]), sys.argv[2], Path(sys.argv[5])
    spark = open_spark(int(sys.argv[3]), int(sys.argv[4]), work)
    # A first job loads classes and starts workers, which counts as start-up.
    spark.read.parquet(f"{data}/users").groupBy("segment").count().write.parquet(str(work / "warm-up"))
    print("ready", flush=True)
    for line in sys.stdin:
        run(spark, definition, data, line.strip())
        print("done", flush=True)


if __name__ == "__main__":
    main()
