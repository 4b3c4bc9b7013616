"""Flatten nested JSON app events, with a broken line and fields that come and go."""

import sys
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

out, src = sys.argv[1], Path(__file__).resolve().parent / "input"
spark = SparkSession.builder.appName("json_events_flatten").config("spark.sql.session.timeZone", "UTC").getOrCreate()

schema = """id STRING, at TIMESTAMP, user STRUCT<id: BIGINT, geo: STRUCT<country: STRING, city: STRING>>,
            items ARRAY<STRUCT<sku: STRING, qty: INT, price: DOUBLE>>, tags MAP<STRING, STRING>, payload STRING"""
events = spark.read.schema(schema).json(str(src / "events.jsonl")).where("id IS NOT NULL").dropDuplicates(["id"])
events.write.parquet(f"{out}/events")

(
    events.select(
        "id", F.col("user.id").alias("user_id"), "user.geo.*", F.posexplode_outer("items").alias("line", "item")
    )
    .select("*", "item.*")
    .drop("item")
    .withColumn("amount", F.round(F.col("qty") * F.col("price"), 2))
    .write.parquet(f"{out}/lines")
)

(
    events.select("id", F.explode("tags"))
    .groupBy("key")
    .agg(F.sort_array(F.collect_set("value")).alias("seen"), F.countDistinct("id"))
    .write.parquet(f"{out}/tags")
)

(
    events.select(
        "id",
        F.from_json("payload", "ab STRING, scores ARRAY<INT>").alias("parsed"),
        F.get_json_object("payload", "$.scores[0]").alias("first_score"),
        F.size("items").alias("n_items"),
        F.transform(F.filter("items", lambda i: i.qty > 1), lambda i: F.lower(i.sku)).alias("bulk_skus"),
        F.aggregate("items", F.lit(0), lambda n, i: n + F.coalesce(i.qty, F.lit(0))).alias("units"),
        F.col("tags")["channel"].alias("channel"),
        F.to_json(F.struct("user", "at")).alias("envelope"),
        F.date_format(F.from_utc_timestamp("at", "America/New_York"), "yyyy-MM-dd HH:mm").alias("new_york"),
    ).write.parquet(f"{out}/features")
)

# No schema given: inference sorts the fields by name and widens mixed numbers.
spark.read.json(str(src / "devices.jsonl")).write.parquet(f"{out}/devices")
spark.stop()
