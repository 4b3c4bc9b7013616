"""Profile a table before it is trusted: summaries, quantiles, a cross table, subtotals and observed totals."""

import sys

from pyspark.sql import Observation, SparkSession, Window
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("profiling").config("spark.sql.session.timeZone", "UTC").getOrCreate()
n = F.col("id")
trips = spark.range(40).select(
    "id",
    F.element_at(F.array(F.lit("bus"), F.lit("tram"), F.lit(None)), (n * n % 3 + 1).cast("int")).alias("mode"),
    (n % 4).alias("zone"),
    F.when(n % 9 != 0, n * 7 % 16 / 2).alias("km"),
    (n % 5).cast("string").alias("stars"),
    F.timestamp_seconds(n * 400 + 1_700_000_000).alias("at"),
)


def save(name, df):
    df.write.parquet(f"{out}/{name}")


save("summary", trips.summary("count", "min", "25%", "50%", "max", "count_distinct"))
save("described", trips.describe("zone", "mode", "stars").where("summary <> 'stddev'"))
save("cross", trips.crosstab("mode", "zone"))
save(
    "cube",
    trips.cube("mode", (F.col("zone") > 1).alias("far")).agg(
        F.grouping_id().alias("level"), F.grouping("mode"), F.sum("km")
    ),
)
save("by_dict", trips.groupBy("zone").agg({"km": "mean"}))
save("numeric", trips.drop("id").groupBy(trips.zone).max())
save("counted", trips.groupBy(F.lit(1).alias("one"), F.hour("at")).count())
save(
    "hours",
    trips.groupBy(F.window("at", "1 hour"), "mode")
    .agg(F.first("zone").isNotNull().alias("any"), F.product(F.col("zone") + 1))
    .select("window.start", "*")
    .drop("window"),
)
save(
    "frames",
    trips.select(
        "id",
        F.nth_value("km", 2, True).over(Window.partitionBy("zone").orderBy("id")).alias("second"),
        F.sum("km").over(Window.orderBy(F.col("at").cast("long")).rangeBetween(-900, 400)).alias("near"),
    ),
)
save("long", trips.limit(3).melt(["id", "mode"], ["km", "zone"], "measure", "value"))
save("page", trips.orderBy(F.desc("id")).offset(5).limit(3))

observation = Observation("totals")
save(
    "kept",
    trips.observe(observation, F.count(F.lit(1)).alias("rows"), F.max("at").alias("last"), F.sum("km")).where("km > 7"),
)
parts = trips.drop("id", "at").randomSplit([1.0, 2.0, 1.0], 5)
facts = {
    "observed": observation.get,
    "quantiles": trips.approxQuantile(["km", "zone"], [0.0, 0.5, 0.9], 0.0),
    "pairs": (round(trips.corr("km", "zone"), 9), round(trips.cov("km", "id"), 9)),
    "frequent": "tram" in trips.freqItems(["mode"], 0.6).first()[0],
    "split": trips.drop("id", "at").exceptAll(parts[0].union(parts[1]).union(parts[2])).count()
    + sum(part.count() for part in parts),
    "ends": (trips.orderBy("id").select("id").tail(2), trips.head().id, trips.where("id < 0").first()),
    "strata": trips.sampleBy("zone", {1: 1.0, 2: 0.0}, 3).count(),
}
save("facts", spark.createDataFrame([(name, str(value)) for name, value in facts.items()], ["name", "value"]))
