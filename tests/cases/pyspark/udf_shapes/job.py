"""Each shape of Python function, in each place that a query can put it."""

import sys
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.config("spark.sql.execution.arrow.maxRecordsPerBatch", 7).getOrCreate()
spark.conf.set("spark.sql.shuffle.partitions", "2")


def save(name, frame):
    frame.write.parquet(f"{out}/{name}")


rows = spark.range(40).selectExpr("id", "nullif(id % 4, 3) AS k", "id * 1.5D AS x", "nullif('w' || id % 5, 'w0') AS w")
names = spark.createDataFrame([(0, "zero"), (1, "one"), (7, "seven")], "k int, name string")
rows.createOrReplaceTempView("rows")

length = F.udf(len, "int")
scale = F.udf(lambda value, by=1: value * by, "bigint")
answer = F.udf(lambda: 42, "int")
half = F.udf(lambda value: None if value is None else value // 2, "bigint")


@F.pandas_udf("double")
def add(batches: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pd.Series]:
    for left, right in batches:
        yield (left + right)[:2]
        yield (left + right)[2:]


@F.arrow_udf("bigint")
def negate(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
    return map(pc.negate, batches)


@F.pandas_udf("first string, rest string")
def split(words: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"rest": words.str[1:], "first": words.str[0]})


@F.pandas_udf("double")
def weighted(value: pd.Series, weight: pd.Series) -> float:
    return (value * weight).sum() / (weight.sum() + 1)


@F.arrow_udf("bigint")
def nulls(values: pa.Array) -> int:
    return values.null_count


save("scalars", rows.select("id", scale("id", by=F.lit(3)), answer(), add("id", "x"), negate(scale("id")), split("w")))
save("filtered", rows.where(F.col("w").isNotNull()).where(length("w") + half("id") > 15))
save("sorted", rows.orderBy(half("id").desc(), "id").limit(5))
save("grouped", rows.groupBy(half("k").alias("h")).agg(F.sum(scale("id", F.lit(2))), scale(F.max("id"))))
save("joined", rows.join(names, half(rows.k) == names.k, "left").select("id", "name"))
save("crossed", rows.join(names, scale(rows.id, names.k) == 7).select("id", "name"))
save("exploded", rows.where("id < 4").select("id", F.explode(F.udf(lambda n: list(range(n)), "array<int>")("id"))))
save("aggregates", rows.groupBy("k").agg(weighted("x", "id"), (weighted("id", "x") + 1).alias("more")))
save("total", rows.agg(nulls("w")))
by_key = Window.partitionBy("k")
save(
    "windows",
    rows.select(
        "id",
        weighted("x", "id").over(by_key).alias("whole"),
        weighted("x", "id").over(by_key.orderBy("id").rowsBetween(-2, 0)).alias("sliding"),
        weighted("x", "id").over(by_key.orderBy("id")).alias("running"),
        F.sum(half("id")).over(by_key).alias("plain"),
    ).where("id > 20"),
)

spark.udf.register("weighted", weighted)
spark.udf.register("twice", lambda value: value * 2, "bigint")
save("sql", spark.sql("SELECT twice(id) % 3 AS g, weighted(x, twice(id)) FROM rows GROUP BY twice(id) % 3"))
save("subquery", spark.sql("SELECT id FROM rows WHERE twice(id) IN (SELECT twice(twice(id)) FROM rows WHERE id < 4)"))


def odd_rows(frames):
    for frame in frames:
        yield frame[frame.id % 2 == 1].assign(y=frame.x + 1)[["y", "id"]]


def running_total(frames):
    total = 0
    for frame in frames:
        yield pd.DataFrame({"id": frame.id, "total": frame.id.cumsum() + total})
        total += frame.id.sum()


def summary(key, frame):
    if key[0] == 2:
        return pd.DataFrame()
    return pd.DataFrame([(key[0], ",".join(frame.columns), len(frame), frame.x.max())])


def arrow_summary(key, table):
    return pa.table({"n": [table.num_rows], "k": pa.array([key[0].as_py()], pa.int64())})


def batch_sizes(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame({"n": [sum(map(len, frames))]})


def both(key, left, right):
    return pd.DataFrame({"k": [key[0]], "rows": [len(left)], "names": [f"{list(right.name)} {list(right.columns)}"]})


save("map_pandas", rows.mapInPandas(odd_rows, "id long, y double"))
save(
    "map_ordered",
    rows.repartition(1).sortWithinPartitions(F.desc("id")).mapInPandas(running_total, "id long, total long"),
)
save(
    "map_arrow",
    rows.select("id", "w").mapInArrow(lambda all: (b.filter(pc.is_null(b["w"])) for b in all), "id long, w string"),
)
save("map_nothing", rows.where("id < 0").mapInPandas(odd_rows, "id long, y double"))
save("apply_pandas", rows.groupBy("k").applyInPandas(summary, "k long, columns string, n int, top double"))
save("apply_arrow", rows.groupBy(F.col("id") % 3).applyInArrow(arrow_summary, "k long, n long"))
save("apply_iterator", rows.groupBy("w").applyInPandas(batch_sizes, "n long"))
save("apply_all", rows.groupBy().applyInPandas(lambda frame: frame.nlargest(2, "x"), rows.schema))
pairs = rows.groupBy("k").cogroup(names.withColumn("k", F.col("k").cast("long")).groupBy("k"))
save("cogroup_pandas", pairs.applyInPandas(both, "k long, rows long, names string"))
save(
    "cogroup_arrow", pairs.applyInArrow(lambda a, b: pa.table({"a": [a.num_rows], "b": [b.num_rows]}), "a long, b long")
)


@F.udtf(returnType="n int, square int")
class Squares:
    def eval(self, limit):
        for n in range(limit):
            yield n, n * n


@F.udtf(returnType="word string")
class Words:
    def eval(self, text):
        yield from ((word,) for word in text.split())

    def terminate(self):
        yield ("end",)


spark.udtf.register("squares", Squares)
save("table", Words(F.lit("two words")))
save("lateral", spark.sql("SELECT id, s.* FROM rows, LATERAL squares(int(id)) s WHERE id < 4"))
