"""Customer 360: every join kind, null and duplicate keys, and two order feeds that have drifted apart."""

import sys
from datetime import date
from decimal import Decimal as D

from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("customer_joins").getOrCreate()

customers = spark.createDataFrame(
    [
        (1, "Ada", "north", None),
        (2, "Bo", "south", 1),
        (3, "Cy", None, 1),
        (4, "Di", "west", 2),
        (None, "Ghost", "north", 9),
    ],
    "customer_id INT, name STRING, region STRING, referrer INT",
)
web = spark.createDataFrame(
    [
        (10, 1, D("120.00"), date(2024, 1, 5), "SPRING"),
        (11, 1, D("35.50"), date(2024, 2, 1), None),
        (12, 2, D("80.25"), date(2024, 2, 29), None),
        (13, None, D("9.99"), date(2024, 3, 1), None),
    ],
    "order_id BIGINT, customer_id INT, amount DECIMAL(8,2), day DATE, coupon STRING",
)
shop = spark.createDataFrame(
    [
        ("T1", date(2024, 1, 31), D("500.125"), 3, 20),
        ("T2", date(2024, 3, 2), D("15.000"), 7, 21),
        ("T2", date(2024, 3, 2), D("15.000"), 7, 21),
    ],
    "till STRING, day DATE, amount DECIMAL(12,3), Customer_ID BIGINT, order_id INT",
)
managers = spark.createDataFrame(
    [Row(region="north", manager="Nia"), Row(region=None, manager="HQ"), Row(region="east", manager="Eli")]
)
bands = spark.createDataFrame([("small", 0, 50), ("medium", 50, 200), ("large", 200, 10**6)], ["band", "lo", "hi"])

orders = web.unionByName(shop, allowMissingColumns=True).distinct().cache()
orders.write.parquet(f"{out}/orders")
customers.join(orders, "customer_id", "full").write.parquet(f"{out}/full")
customers.join(orders, ["customer_id"], "left_anti").write.parquet(f"{out}/never_ordered")
customers.join(orders.where(F.col("amount") > 30), "customer_id", "left_semi").write.parquet(f"{out}/active")

(
    customers.join(F.broadcast(managers), customers.region.eqNullSafe(managers.region), "left")
    .drop(managers.region)
    .na.fill("unassigned")
    .write.parquet(f"{out}/managed")
)

(
    customers.alias("c")
    .join(customers.alias("r"), F.col("c.referrer") == F.col("r.customer_id"), "left")
    .select("c.name", F.col("r.name").alias("referred_by"))
    .write.parquet(f"{out}/referrals")
)

# A frame joined to its own aggregate, then a range join.
spend = orders.groupBy("customer_id").agg(F.sum("amount").alias("spend"))
(
    orders.join(spend, "customer_id")
    .join(bands, (F.col("amount") >= bands.lo) & (F.col("amount") < bands.hi))
    .select(
        "order_id",
        "band",
        (F.col("amount") / F.col("spend")).alias("share"),
        F.datediff(F.lit("2024-03-31"), "day").alias("age_days"),
    )
    .write.parquet(f"{out}/shares")
)

orders.select("customer_id").exceptAll(customers.select("customer_id")).write.parquet(f"{out}/surplus")
orders.where(F.col("amount") < 0).write.parquet(f"{out}/refunds")  # no rows: readers still need the schema
spark.stop()
