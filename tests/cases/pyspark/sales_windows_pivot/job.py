"""Store reporting: rankings, running and trailing totals, gap filling, a pivot and subtotals."""

import sys

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("sales_windows_pivot").config("spark.sql.session.timeZone", "UTC").getOrCreate()

sales = (
    spark.range(90)
    .select(
        "id",
        F.concat(F.lit("S"), (F.col("id") % 4).cast("string")).alias("store"),
        F.element_at(
            F.array(F.lit("tea"), F.lit("jam"), F.lit("oil")), (F.col("id") * F.col("id") % 7 % 3 + 1).cast("int")
        ).alias("product"),
        F.date_add(F.lit("2024-01-20").cast("date"), (F.col("id") * 7 % 60).cast("int")).alias("day"),
        F.when(F.col("id") % 11 != 0, (F.col("id") * 37 % 20 * 2.5).cast("decimal(9,2)")).alias("amount"),
    )
    .where("NOT (store = 'S3' AND product = 'jam')")
    .repartition(3, "store")
)

by_day = Window.partitionBy("store").orderBy("day", "id")
by_amount = Window.partitionBy("store").orderBy(F.col("amount").desc())
week = Window.partitionBy("store").orderBy(F.unix_date("day")).rangeBetween(-6, 0)
(
    sales.withColumns(
        {
            "n": F.row_number().over(by_day),
            "rank": F.rank().over(by_amount),
            "dense": F.dense_rank().over(by_amount),
            "pct": F.percent_rank().over(by_amount),
            "quartile": F.ntile(4).over(by_day),
            "change": F.col("amount") - F.lag("amount", 1, 0).over(by_day),
            "running": F.sum("amount").over(
                Window.partitionBy("store").orderBy("day")
            ),  # rows of one day share a total
            "avg3": F.avg("amount").over(by_day.rowsBetween(-2, 0)),
            "week_sales": F.count("amount").over(week),
            "filled": F.last("amount", ignorenulls=True).over(by_day),
        }
    ).write.parquet(f"{out}/windows")
)

wide = sales.groupBy("store").pivot("product").sum("amount")
wide.write.parquet(f"{out}/pivot")
(
    sales.groupBy(F.date_format("day", "yyyy-MM").alias("month"))
    .pivot("store", ["S0", "S3", "S9"])
    .agg(F.count("id").alias("n"), F.max("amount").alias("top"))
    .na.fill(0)
    .write.parquet(f"{out}/pivot_two")
)
wide.unpivot("store", ["jam", "tea"], "product", "amount").write.parquet(f"{out}/unpivot")

(
    sales.rollup("store", "product")
    .agg(
        F.grouping_id().alias("level"),
        F.sum("amount"),
        F.stddev("amount").alias("sd"),
        F.median("amount").alias("median"),
    )
    .write.parquet(f"{out}/subtotals")
)
sales.orderBy(F.desc_nulls_last("amount"), "id").limit(5).write.parquet(f"{out}/top5")
spark.stop()
