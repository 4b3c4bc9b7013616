"""Bronze, silver and gold by hand: rule columns, a quality gate, a quarantine, a watermark and a run log."""

import sys
from functools import reduce
from pathlib import Path

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

out, src = sys.argv[1], Path(__file__).resolve().parent / "input"
spark = SparkSession.builder.appName("medallion_rules").config("spark.sql.session.timeZone", "UTC").getOrCreate()

BRONZE = {"has_user": F.col("user_id").isNotNull(), "has_time": F.col("ts").isNotNull()}
SILVER = {
    "email": F.col("email").rlike(r"^[^@\s]+@[^@\s]+\.[a-z]+$"),
    "amount": F.col("amount").between(0, 1000),
    "status": F.col("status").isin("paid", "refunded"),
}
log = []


def gate(df, rules, run, step, minimum):
    """The valid rows, or None if too few pass. A rule that gives NULL has failed."""
    failed = F.array_compact(F.array(*[F.when(~F.coalesce(rule, F.lit(False)), name) for name, rule in rules.items()]))
    checked = df.withColumn("_failed_rules", failed).persist()
    valid = checked.where(reduce(lambda a, b: a & b, rules.values())).drop("_failed_rules")
    total, good = checked.count(), valid.count()
    rate = 100.0 * good / total if total else 100.0
    log.append((run, step, total, good, rate, rate >= minimum))
    (
        checked.where(F.size("_failed_rules") > 0)
        .select(F.lit(run).alias("run"), F.lit(step).alias("step"), "event_id", "_failed_rules")
        .write.mode("append")
        .parquet(f"{out}/quarantine")
    )
    return valid if rate >= minimum else None


def tidy(df):
    return df.withColumns(
        {
            "email": F.lower(F.trim("email")),
            "status": F.lower("status"),
            "amount": F.col("amount").try_cast("decimal(9,2)"),
        }
    )


for run in (1, 2, 3):
    raw = spark.read.csv(str(src / f"day{run}.csv"), header=True).withColumn("ts", F.try_to_timestamp("ts"))
    bronze = gate(raw, BRONZE, run, "bronze", 75)
    if bronze is None:
        continue
    if run > 1:
        cutoff = spark.read.parquet(f"{out}/silver").agg(F.max("ts")).first()[0]
        bronze = bronze.where(F.col("ts") > F.lit(cutoff))
    silver = gate(bronze.transform(tidy), SILVER, run, "silver", 50)
    silver.write.mode("append" if run > 1 else "overwrite").parquet(f"{out}/silver")

    newest = Window.partitionBy("event_id").orderBy(F.desc("ts"))
    (
        spark.read.parquet(f"{out}/silver")
        .withColumn("n", F.row_number().over(newest))
        .where("n = 1")
        .groupBy(F.to_date("ts").alias("day"))
        .agg(
            F.countDistinct("user_id").alias("users"),
            F.count_if(F.col("status") == "refunded").alias("refunds"),
            F.sum(F.when(F.col("status") == "paid", F.col("amount")).otherwise(0)).alias("revenue"),
        )
        .write.mode("overwrite")
        .parquet(f"{out}/gold")
    )

spark.createDataFrame(
    log, "run INT, step STRING, total BIGINT, valid BIGINT, rate DOUBLE, passed BOOLEAN"
).write.parquet(f"{out}/run_log")
spark.stop()
