"""Orders as documents: edit structs in place, join two versions of their schema, and flatten the result."""

import json
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

out = sys.argv[1]
spark = SparkSession.builder.appName("nested_orders").config("spark.sql.session.timeZone", "UTC").getOrCreate()
old = spark.createDataFrame(
    [
        (1, ("Ada", ("Oslo", "0150")), [("tea", 2), ("jam", 1)], {"gift": "yes"}),
        (2, ("Bo", None), [], {}),
        (3, None, None, None),
    ],
    "id INT, buyer STRUCT<name: STRING, home: STRUCT<city: STRING, zip: STRING>>, lines ARRAY<STRUCT<sku: STRING, qty: INT>>, "
    "tags MAP<STRING, STRING>",
)
new = spark.createDataFrame(
    [
        Row(
            lines=[Row(qty=5, sku="oil", price=2.5)],
            buyer=Row(home=Row(zip="00100", city="Rome"), name="Cy", vip=True),
            id=4,
        )
    ]
)
orders = old.unionByName(new, allowMissingColumns=True)
orders.write.parquet(f"{out}/orders")

buyer = (
    F.col("buyer")
    .withField("name", F.upper("buyer.name"))
    .withField("home.country", F.lit("EU"))
    .dropFields("home.zip", "vip")
    .withField("orders", F.size("lines"))
)
orders.select(
    "id",
    buyer.alias("buyer"),
    orders.buyer.home.city,
    orders["buyer.name"],
    orders.lines.sku,
    F.col("lines")[F.lit(0) * 1].isNull().alias("none"),
).where("id <> 2").write.parquet(f"{out}/edited")
(
    orders.withColumn("lines", F.transform("lines", lambda line, i: line.withField("n", i + 1).dropFields("price")))
    .select("id", F.inline_outer("lines"))
    .write.parquet(f"{out}/lines")
)


def flatten(df):
    while structs := [f for f in df.schema.fields if isinstance(f.dataType, T.StructType)]:
        inner = [F.col(f"{f.name}.{g.name}").alias(f"{f.name}_{g.name}") for f in structs for g in f.dataType.fields]
        df = df.select(*[c for c in df.columns if c not in {f.name for f in structs}], *inner)
    return df


flatten(orders.withColumn("line", F.explode_outer("lines")).drop("lines", "tags")).write.parquet(f"{out}/flat")
orders.groupBy(F.col("buyer.home.city")).agg(
    F.sort_array(F.collect_list(F.struct("id", F.col("buyer.name")))).alias("buyers")
).write.parquet(f"{out}/cities")

schema = (
    T.StructType()
    .add("the id", "long")
    .add("when", T.TimestampType())
    .add("parts", T.ArrayType(T.MapType(T.StringType(), T.DecimalType(5, 2))))
)
texts = spark.createDataFrame(
    [(json.dumps({"the id": 7, "when": "2024-02-29T10:00:00Z", "parts": [{"a": 1.5}]}),), ("{broken",)], ["body"]
)
texts.select(F.from_json("body", schema).alias("doc")).select("doc.*").write.parquet(f"{out}/parsed")
wanted = (
    T.StructType()
    .add("buyer", T.StructType().add("age", "integer").add("NAME", "string"))
    .add("id", "long")
    .add("note", "string")
)
old.to(wanted).write.parquet(f"{out}/conformed")

spark.range(1).select(
    F.lit(Decimal("12.50")).alias("decimal"),
    F.lit(date(1999, 12, 31)).alias("date"),
    F.lit(b"\x00\xff").alias("bytes"),
    F.lit(2**40).alias("long"),
    (F.lit(datetime(2024, 3, 31, 1, 2, 3, 456)) + F.lit(timedelta(days=1, seconds=1))).alias("moment"),
    F.lit([1, 2]).alias("list"),
    F.create_map(F.lit("k"), F.lit(1))["k"].alias("entry"),
    F.lit(None).cast("date").alias("nothing"),
).write.parquet(f"{out}/literals")
rows = [(row.id, json.dumps(row.asDict(recursive=True), sort_keys=True)) for row in orders.collect()]
spark.createDataFrame(rows, ["id", "as_python"]).write.parquet(f"{out}/collected")
