"""Nightly clean-up of a vendor's CSV export: keep what parses, quarantine the rest."""

import sys
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

out, src = sys.argv[1], Path(__file__).resolve().parent / "input"
spark = SparkSession.builder.appName("csv_orders_cleanup").config("spark.sql.session.timeZone", "UTC").getOrCreate()

schema = T.StructType(
    [
        T.StructField("order_id", T.LongType()),
        T.StructField("customer", T.StringType()),
        T.StructField("ordered_on", T.DateType()),
        T.StructField("qty", T.IntegerType()),
        T.StructField("unit_price", T.DecimalType(10, 2)),
        T.StructField("country", T.StringType()),
        T.StructField("note", T.StringType()),
        T.StructField("_corrupt_record", T.StringType()),
    ]
)
raw = (
    spark.read.schema(schema)
    .options(header=True, mode="PERMISSIVE", nullValue="N/A", dateFormat="dd/MM/yyyy", escape='"')
    .csv(str(src / "orders_*.csv"))
    .withColumn("source_file", F.regexp_extract(F.input_file_name(), r"([^/]+)$", 1))
    .cache()
)

raw.filter(F.col("_corrupt_record").isNotNull()).write.parquet(f"{out}/quarantine")

orders = (
    raw.filter(F.col("_corrupt_record").isNull())
    .drop("_corrupt_record")
    .withColumn("customer", F.initcap(F.regexp_replace(F.trim("customer"), r"\s+", " ")))
    .withColumn("country", F.upper("country"))
    .na.fill({"qty": 1, "country": "??"})
    .na.replace("UK", "GB", subset=["country"])
    .na.drop(subset=["order_id", "unit_price"])
    .withColumn("total", F.col("qty") * F.col("unit_price"))
    .drop("source_file")
    .dropDuplicates()
)
orders.write.parquet(f"{out}/orders")

# A second, well-formed feed: semicolons, no declared schema.
rates = spark.read.csv(str(src / "vat.csv"), sep=";", header=True, inferSchema=True)
rates.write.parquet(f"{out}/vat")
(
    orders.join(rates, "country", "left")
    .groupBy("country")
    .agg(
        F.count("*").alias("orders"),
        F.sum("total").alias("net"),
        F.avg("unit_price").alias("avg_price"),
        F.sum(F.col("total") * F.coalesce("rate", F.lit(0))).alias("vat"),
    )
    .write.parquet(f"{out}/by_country")
)
raw.unpersist()
spark.stop()
