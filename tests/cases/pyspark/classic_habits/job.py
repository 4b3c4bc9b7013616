"""A script in the style of Spark 2: a SparkConf, a SparkContext, broadcasts and a module beside it."""

import argparse
import os
from functools import reduce

import pyspark
import rates
from pyspark import SparkConf, SparkContext, StorageLevel
from pyspark.sql import Column, DataFrame, GroupedData, SparkSession, SQLContext
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType
from pyspark.sql.utils import AnalysisException


def main(out):
    conf = SparkConf().setAppName("classic").setMaster("local[2]").set("spark.sql.shuffle.partitions", 2)
    conf.set("spark.serializer", "org.apache.spark.serializer.KryoSerializer").set("spark.sql.ansi.enabled", "false")
    conf.setExecutorEnv("REGION", "north")
    sc = SparkContext(conf=conf)
    sc.setLogLevel("ERROR")
    sc.addPyFile(rates.__file__)
    spark = SparkSession(sc)
    sc.setJobGroup("load", "Loads, and converts")

    days = [
        spark.createDataFrame([(1, 10.0, "EUR"), (2, 5.5, None)], ["id", "amount", "currency"]),
        SQLContext(sc).createDataFrame([("GBP", 3, 2.0)], "currency string, id long, amount double"),
    ]
    orders = reduce(DataFrame.unionByName, days).fillna({"currency": 0}).persist(StorageLevel.MEMORY_ONLY)
    labels = sc.broadcast({"EUR": "euro"})
    (
        orders.withColumn("usd", F.udf(rates.in_dollars, DoubleType())("amount", "currency"))
        .withColumn("label", F.udf(lambda code: labels.value.get(code, os.environ["REGION"]))("currency"))
        .withColumn("bad", F.col("currency").cast("int"))
        .repartition(sc.defaultParallelism)
        .write.parquet(f"{out}/orders")
    )
    labels.unpersist()

    try:
        spark.read.parquet(f"{out}/missing")
        is_missing = False
    except AnalysisException:
        is_missing = True
    facts = {
        "session": isinstance(spark, SparkSession) and isinstance(spark, pyspark.sql.session.SparkSession),
        "context": isinstance(spark.sparkContext, SparkContext),
        "frame": isinstance(orders, pyspark.sql.dataframe.DataFrame),
        "column": isinstance(orders.id + 1, Column),
        "grouped": isinstance(orders.groupBy("id"), GroupedData),
        "name": spark.sparkContext.appName,
        "setting": sc.getConf().get("spark.sql.ansi.enabled"),
        "again": SparkSession.builder.getOrCreate().conf.get("spark.sql.ansi.enabled"),
        "empty": (orders.rdd.isEmpty(), orders.where("id < 0").rdd.isEmpty()),
        "attributes": (hasattr(orders, "amount"), hasattr(orders, "price")),
        "missing": is_missing,
    }
    spark.createDataFrame([(name, str(value)) for name, value in facts.items()]).write.parquet(f"{out}/facts")
    sc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out")
    main(parser.parse_args().out)
