"""Feature engineering in loops: hundreds of `withColumn` calls, then gaps filled and outliers replaced."""

import sys

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("wide_features").getOrCreate()
base = spark.range(12).select(
    "id",
    (F.col("id") % 3).alias("shop"),
    F.when(F.col("id") % 5 != 0, F.col("id") * 1.5).alias("sales"),
    F.when(F.col("id") % 4 == 1, "n/a").when(F.col("id") % 4 == 2, " Tea ").alias("Product Name"),
)

wide = base
for n in range(150):
    wide = wide.withColumn(f"f{n}", F.col("sales") * n + F.col("id"))
history = Window.partitionBy("shop").orderBy("id")
for n in range(1, 6):
    wide = wide.withColumn(f"lag{n}", F.lag("sales", n).over(history)).withColumn(
        f"gap{n}", F.col("sales") - F.col(f"lag{n}")
    )
    wide = wide.withColumn(f"mean{n}", F.avg("sales").over(history.rowsBetween(-n, Window.currentRow)))
wide.select("id", wide.colRegex("`(f1.9|lag.|gap.|mean.)`")).write.parquet(f"{out}/features")

score = base.withColumn("score", F.lit(0))
for n in range(40):
    score = score.withColumn(
        "score", F.when(F.col("score") % 7 == n % 7, F.col("score") + F.col("id")).otherwise(F.col("score") + 1)
    )
score.write.parquet(f"{out}/scores")

tidy = base.withColumn("ratio", F.when(F.col("id") == 3, float("nan")).otherwise(F.col("sales") / 7)).withColumn(
    "flag", F.col("sales") > 6
)
for name, kind in tidy.dtypes:
    tidy = tidy.withColumnRenamed(name, name.lower().replace(" ", "_"))
    if kind == "string":
        tidy = tidy.withColumn("product_name", F.trim("product_name"))
tidy = tidy.replace("n/a", None).replace({1.5: -1.0, 2: 20}, subset=["sales", "shop"])
tidy.fillna(0).fillna("none").fillna(True).write.parquet(f"{out}/filled")
tidy.fillna({"sales": 2.7, "product_name": 5, "ratio": "1.25"}).fillna(9, ["product_name"]).write.parquet(
    f"{out}/by_name"
)
tidy.dropna(thresh=5).write.parquet(f"{out}/mostly_there")
tidy.dropna(how="all", subset=["ratio", "product_name"]).toDF(*"abcdef").write.parquet(f"{out}/renamed")
tidy.select([F.count(F.when(F.col(c).isNull(), c)).alias(c) for c in tidy.columns]).write.parquet(f"{out}/gaps")
(
    tidy.orderBy(F.desc("id"))
    .dropDuplicates(["shop"])
    .withColumn("a.b", F.lit(1))
    .withColumn("c", F.col("`a.b`") + 1)
    .withColumns({"id": F.col("id") * 2, "was": F.col("id")})
    .write.parquet(f"{out}/latest")
)
