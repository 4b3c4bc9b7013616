"""Catalog tables: saveAsTable, insertInto, INSERT OVERWRITE of a partition, temp views and SQL parameters."""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("warehouse_tables").getOrCreate()
db = "case_warehouse_tables"
spark.sql(f"DROP DATABASE IF EXISTS {db} CASCADE")
spark.sql(f"CREATE DATABASE {db} LOCATION '{out}/_warehouse'")
spark.sql(f"USE {db}")

stock = spark.createDataFrame(
    [
        ("bolt", 100, 5, "2024-06-01"),
        ("nut", 40, 0, "2024-06-01"),
        ("bolt", 90, 15, "2024-06-02"),
        ("cog", 7, 1, "2024-06-02"),
    ],
    "sku STRING, on_hand INT, reserved INT, dt STRING",
)
stock.write.format("parquet").partitionBy("dt").saveAsTable("stock")

# saveAsTable appends by name; insertInto goes by position, whatever the names say.
late = spark.createDataFrame([("washer", 2, 300, "2024-06-01")], "sku STRING, reserved INT, on_hand INT, dt STRING")
late.write.format("parquet").mode("append").partitionBy("dt").saveAsTable("stock")
late.withColumn("sku", F.lit("pin")).write.insertInto(f"{db}.stock")
spark.table("stock").write.parquet(f"{out}/after_appends")

spark.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
recount = spark.createDataFrame([("bolt", 88, 15, "2024-06-02"), ("nut", 35, 5, "2024-06-03")], stock.schema)
recount.write.insertInto("stock", overwrite=True)
recount.createOrReplaceTempView("recount")
spark.sql("INSERT OVERWRITE TABLE stock PARTITION (dt = '2024-06-04') SELECT sku, on_hand - 1, 0 FROM recount")
spark.table("stock").write.parquet(f"{out}/after_overwrites")

spark.sql("""CREATE TABLE latest USING parquet AS
             WITH ranked AS (SELECT *, row_number() OVER (PARTITION BY sku ORDER BY dt DESC) AS n FROM stock)
             SELECT sku, on_hand - reserved AS free, dt FROM ranked WHERE n = 1""")
spark.sql("SELECT * FROM latest WHERE free < :floor", args={"floor": 50}).write.parquet(f"{out}/reorder")
spark.table("stock").groupBy("dt").count().write.mode("overwrite").saveAsTable("latest")  # new schema, same name
spark.read.table("latest").write.parquet(f"{out}/replaced")

facts = [("table", f"{t.name} temporary={t.isTemporary}") for t in spark.catalog.listTables()]
facts += [("column", f"{c.name} {c.dataType} partition={c.isPartition}") for c in spark.catalog.listColumns("stock")]
facts += [("partition", r[0]) for r in spark.sql("SHOW PARTITIONS stock").collect()]
spark.sql("DROP TABLE latest")
facts += [("exists", f"{t} {spark.catalog.tableExists(t)}") for t in ("stock", "latest")]
spark.createDataFrame(facts, ["kind", "fact"]).write.parquet(f"{out}/catalog")
spark.sql("USE default")
spark.sql(f"DROP DATABASE {db} CASCADE")
spark.stop()
