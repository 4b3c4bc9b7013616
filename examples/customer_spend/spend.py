"""Run from the repository's root: headrace submit examples/customer_spend/spend.py out/spend"""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

SCHEMA = "order_id BIGINT, order_date DATE, customer_id INT, amount DECIMAL(10,2), method STRING, status STRING"

spark = SparkSession.builder.appName("spend").getOrCreate()
orders = spark.read.csv("examples/customer_spend/data/orders.csv", schema=SCHEMA, header=True)
paid = orders.where(F.col("status") == "paid")
spend = paid.groupBy("customer_id").agg(F.count("*").alias("orders"), F.sum("amount").alias("spend"))
spend.write.mode("overwrite").parquet(sys.argv[1])
