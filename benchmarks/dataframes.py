"""The Flows of `flows/`, and the matrix's base job, as DataFrame code, for `headrace submit`. It also runs TPC queries.

It prints `ready` once Python has started and connected, which is not timed, as it is not for the peers. Each line of
input is a job as JSON, and is answered with `done`.
"""

import json
import sys
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F


def query(spark: SparkSession, kind: str, source: dict[str, str] | None) -> DataFrame:
    events = spark.read.parquet(source["value"]) if source else spark.table("events")
    by_user = Window.partitionBy("user_id")
    match kind:
        case "base":
            return events.groupBy("kind").agg(
                F.count("*").alias("events"),
                F.max("id").alias("last_id"),
                F.max("ts").alias("last_seen"),
                F.sum("amount").alias("total"),
            )
        case "filter":
            kept = events.where(F.col("event_type").isin("purchase", "refund") & (F.col("amount") > 367))
            totals = kept.withColumn("total", F.col("amount") * F.col("quantity"))
            return totals.select("event_id", "user_id", "country", "total", "ts")
        case "group":
            return events.groupBy("user_id").agg(
                F.count("*").alias("events"),
                F.sum("amount").alias("spend"),
                F.avg("quantity").alias("mean_quantity"),
                F.max("ts").alias("last_seen"),
            )
        case "join":
            users = spark.table("users")
            groups = events.join(users, "user_id").groupBy(users["segment"], events["event_type"])
            return groups.agg(F.count("*").alias("events"), F.sum(events["amount"]).alias("spend"))
        case "distinct":
            days = events.select("user_id", "event_type", "country", "date_id").distinct()
            return days.groupBy("event_type", "country").agg(F.count("*").alias("user_days"))
        case "lag":
            lagged = events.withColumn("previous", F.lag("amount").over(by_user.orderBy("ts", "event_id")))
            return lagged.groupBy("event_type", "country").agg(
                F.sum(F.abs(F.col("amount") - F.col("previous"))).alias("movement"),
                F.count("previous").alias("followers"),
            )
        case "latest":
            recency = F.row_number().over(by_user.orderBy(F.desc("ts"), F.desc("event_id")))
            latest = events.withColumn("recency", recency).where("recency = 1")
            return latest.select("user_id", "event_id", "event_type", "amount", "ts")
    raise ValueError(f"There is no DataFrame code for {kind}.")


def main() -> None:
    # As in a Flow.
    spark = SparkSession.builder.config("spark.sql.ansi.enabled", "false").getOrCreate()
    print("ready", flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        file = Path(job["file"])
        result = spark.sql(file.read_text()) if file.suffix == ".sql" else query(spark, job["kind"], job["source"])
        result.write.parquet(job["output"])
        print("done", flush=True)


if __name__ == "__main__":
    main()
