"""Sensor scoring with Python in the loop: UDFs, pandas UDFs, applyInPandas and a pandas round trip."""

import re
import sys

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("python_udfs").config("spark.sql.session.timeZone", "UTC").getOrCreate()

readings = spark.createDataFrame(
    pd.DataFrame(
        {
            "seq": range(18),
            "sensor": [["osl-001", "BER-17", "bad tag"][i % 3] for i in range(18)],
            "at": pd.date_range("2024-07-01 22:00", periods=18, freq="25min"),
            "fahrenheit": [50 + (i * 13 % 17) * 1.5 for i in range(18)],
        }
    )
).withColumn("fahrenheit", F.when(F.col("seq") != 4, F.col("fahrenheit")))
SITES = {"OSL": "Oslo", "BER": "Berlin"}  # reaches the workers inside the closure


@F.udf("site STRING, unit INT")
def parse_tag(tag):
    m = re.fullmatch(r"([A-Za-z]{3})-(\d+)", tag or "")
    return (SITES.get(m[1].upper()), int(m[2])) if m else None


@F.pandas_udf("double")
def celsius(f: pd.Series) -> pd.Series:
    return (f - 32) / 1.8


@F.pandas_udf("double")
def spread(c: pd.Series) -> float:
    return c.max() - c.min()


def smooth(key, group):
    group = group.sort_values("seq")
    filled = group["celsius"].interpolate()
    return pd.DataFrame({"sensor": key[0], "seq": group["seq"], "z": (filled - filled.mean()) / filled.std()})


scored = readings.withColumn("tag", parse_tag("sensor")).withColumn("celsius", celsius("fahrenheit"))
scored.write.parquet(f"{out}/scored")
scored.groupBy("tag.site").agg(spread("celsius").alias("spread")).write.parquet(f"{out}/spread")
(
    scored.select("sensor", "seq", "celsius")
    .groupBy("sensor")
    .applyInPandas(smooth, "sensor STRING, seq BIGINT, z DOUBLE")
    .write.parquet(f"{out}/z_scores")
)

spark.udf.register("shift_of", lambda at: "night" if at.hour < 2 or at.hour >= 23 else "other")
scored.createOrReplaceTempView("scored")
shifts = spark.sql(
    "SELECT shift_of(at) AS shift, count(celsius) AS n, max(at) AS latest FROM scored GROUP BY 1"
).toPandas()
shifts["share"] = shifts["n"] / shifts["n"].sum()
spark.createDataFrame(shifts.astype({"shift": object})).write.parquet(f"{out}/shifts")
spark.stop()
