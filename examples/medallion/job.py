"""The steps of pipeline.yaml, from Python. Run it in this folder: headrace submit job.py"""

from pipeline_builder import LogWriter, PipelineBuilder
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.getOrCreate()
pipeline = (
    PipelineBuilder(spark=spark, schema="analytics", min_bronze_rate=80, min_silver_rate=50)
    .with_bronze_rules(name="events", rules={"user": ["not_null"]}, incremental_col="ts")
    .add_silver_transform(
        name="clean",
        transform=lambda spark, events, silvers: events,
        rules={"id": [F.col("id").isNotNull()], "amount": ["positive"]},
        table_name="clean",
        watermark_col="ts",
    )
    .add_gold_transform(
        name="total",
        transform=lambda spark, silvers: silvers["clean"].agg(F.sum("amount").alias("amount")),
        rules={"amount": ["not_null"]},
        table_name="total",
    )
    .to_pipeline()
)
events = spark.read.csv("landing/events.csv", header=True, inferSchema=True)
result = pipeline.run_incremental(bronze_sources={"events": events})
LogWriter(spark, "analytics", "pipeline_log").append(result)
spark.table("analytics.total").show()
