"""An org chart and its pay: one DataFrame on both sides of joins, and columns that are named by their DataFrame."""

import sys
from functools import reduce

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("self_joins").getOrCreate()
staff = spark.createDataFrame(
    [
        (1, "Ada", None, "ops", 900.0),
        (2, "Bo", 1, "ops", 500.0),
        (3, "Cy", 1, "web", 950.0),
        (4, "Di", 3, "web", 400.0),
        (5, "Ed", 3, None, 400.0),
        (6, "Flo", 4, "lab", None),
    ],
    "id INT, name STRING, boss INT, dept STRING, pay DOUBLE",
)
depts = spark.createDataFrame([("ops", "Oslo", 1), ("web", "Rome", 3), ("law", "Bern", 9)], ["dept", "city", "id"])


def save(name, df):
    df.write.parquet(f"{out}/{name}")


worker, boss = staff.alias("worker"), staff.alias("boss")
save(
    "overpaid",
    worker.join(boss, F.col("worker.boss") == F.col("boss.id"))
    .where(F.expr("worker.pay > boss.pay"))
    .select("worker.*", F.col("boss.name").alias("boss_name")),
)

bosses = staff.select(*[F.col(c).alias(f"boss_{c}") for c in staff.columns])
save(
    "pairs",
    staff.join(bosses, staff.boss == bosses.boss_id, "left").select(
        staff["*"], bosses.boss_name, staff.pay / bosses.boss_pay
    ),
)
renamed = (
    staff.withColumnRenamed("id", "their_id").withColumnRenamed("pay", "their_pay").select("their_id", "their_pay")
)
save(
    "richer",
    staff.join(renamed, F.col("pay") < F.col("their_pay")).groupBy("id").agg(F.count("their_id").alias("above")),
)

# Walk up the chart, a level at a time.
level = staff.select("id", F.col("boss").alias("above"), F.lit(1).alias("distance"))
levels = []
while not level.where("above IS NOT NULL").isEmpty():
    levels.append(level.dropna())
    level = (
        level.alias("l")
        .join(staff.alias("s"), F.col("l.above") == F.col("s.id"))
        .select("l.id", F.col("s.boss").alias("above"), (F.col("distance") + 1).alias("distance"))
        .localCheckpoint()
    )
save("ancestors", reduce(lambda a, b: a.unionByName(b), levels))

joined = staff.join(depts, staff.dept == depts.dept, "full")
save(
    "coalesced",
    joined.select(F.coalesce(staff.dept, depts.dept).alias("dept"), staff.id.alias("person"), depts.id.alias("head")),
)
save("dropped", joined.drop(depts.dept).drop(depts["id"]).withColumn("known", staff.name.isNotNull()))
save("homeless", staff.join(depts, "dept", "left").where(depts.dept.isNull()).select(staff.id, "dept"))
save(
    "both_keys", staff.join(depts, "dept", "outer").select("dept", staff.dept.alias("mine"), depts.dept.alias("theirs"))
)
save(
    "by_list",
    staff.join(depts, [staff.dept == depts.dept, staff.id != depts.id]).groupBy(depts.city).agg(F.max(staff.pay)),
)
mean = staff.groupBy("dept").agg(F.avg("pay").alias("mean"))
save("above_mean", staff.join(mean, "dept").where(staff.pay > mean.mean).select(staff.name, mean.mean))
save(
    "two_hops",
    staff.join(depts.drop("id"), "dept")
    .join(mean, "dept")
    .dropDuplicates(["dept", "pay"])
    .select(staff.pay, depts.city),
)

# A filter or a sort may use a column that was left out, replaced or renamed before it.
save("left_out", staff.select("name").where(F.col("pay") > 450).where(staff.dept == "ops"))
save("old_value", staff.withColumn("pay", staff.pay * 2).where(staff.pay < 600))
save(
    "old_name",
    staff.withColumnRenamed("pay", "wage").where("pay = 400").drop("boss").orderBy(F.desc("boss"), "id").limit(1),
)
save(
    "top",
    staff.withColumn("n", F.rank().over(Window.partitionBy(staff.dept).orderBy(staff.pay.desc())))
    .drop("n")
    .where("n = 1"),
)
save(
    "casts",
    staff.select(
        staff.id.cast("long").cast("string"), F.col("pay").alias("wage").cast("int"), -staff.pay, ~staff.name.isin([])
    ),
)

mistakes = {
    "ambiguous": lambda: joined.select("dept"),
    "self": lambda: staff.join(staff.where("pay > 1"), "id").select("name"),
    "missing": lambda: staff.select("nam"),
    "foreign": lambda: staff.select(depts.city),
    "union": lambda: staff.unionByName(depts),
    "twice": lambda: joined.write.parquet(f"{out}/_twice") or joined,
    "using": lambda: staff.join(depts, "city"),
}
verdicts = []
for name, make in mistakes.items():
    try:
        verdicts.append((name, f"{len(make().collect())} rows"))
    except AnalysisException:
        verdicts.append((name, "refused"))
save("mistakes", spark.createDataFrame(verdicts, "name STRING, verdict STRING"))
