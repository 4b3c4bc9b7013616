"""Daily loads into a partitioned folder: first load, a corrected day, a late append, then a rerun."""

import sys
from datetime import date

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = (
    SparkSession.builder.appName("partition_overwrite")
    .config("spark.sql.sources.partitionOverwriteMode", "dynamic")
    .getOrCreate()
)
facts = f"{out}/facts"
d1, d2, d3 = date(2024, 5, 1), date(2024, 5, 2), date(2024, 5, 3)


def batch(*rows):
    return spark.createDataFrame(list(rows), "id INT, dt DATE, region STRING, clicks BIGINT")


def load(df, mode):
    df.repartition("dt").write.mode(mode).partitionBy("dt", "region").parquet(facts)


load(
    batch(
        (1, d1, "eu", 10),
        (2, d1, "us", 20),
        (3, d2, "eu", 30),
        (4, d2, "us", 40),
        (5, d2, None, 50),
        (6, d1, "asia/pacific: 1", 60),
    ),
    "overwrite",
)
fix = batch((7, d2, "eu", 31), (8, d3, "eu", 70))
load(fix, "overwrite")  # replaces only the two partitions it has rows for
load(batch((9, d1, "us", 5)), "append")
load(fix, "overwrite")  # a retry changes nothing
load(fix.limit(0), "overwrite")  # nor does an empty day
load(batch((99, d1, "eu", 0)), "ignore")
try:
    load(batch((98, d1, "eu", 0)), "error")
    guarded = False
except AnalysisException:
    guarded = True
spark.createDataFrame([(guarded,)], "guarded BOOLEAN").write.parquet(f"{out}/guard")

# Partition columns come back last, typed and unescaped.
spark.read.parquet(facts).write.parquet(f"{out}/read_back")
(
    spark.read.option("basePath", facts)
    .parquet(f"{facts}/dt=2024-05-02")
    .groupBy("dt", "region")
    .agg(F.sum("clicks").alias("clicks"))
    .write.parquet(f"{out}/one_day")
)

# The writer's option beats the global setting: static overwrite clears the other days.
for df in (batch((1, d1, "eu", 1)), fix):
    df.write.mode("overwrite").option("partitionOverwriteMode", "static").partitionBy("dt").parquet(f"{out}/static")
spark.stop()
