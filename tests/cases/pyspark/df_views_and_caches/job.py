"""An incremental load that reuses names: views that are replaced, caches over what it writes, and the catalog."""

import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

out = sys.argv[1]
spark = SparkSession.builder.appName("views_and_caches").getOrCreate()
facts = []


def note(name, value):
    facts.append((name, str(value)))


def ids(df):
    return sorted(row[0] for row in df.collect())


# One name for each step of a clean-up.
spark.range(8).createOrReplaceTempView("work")
first = spark.sql("SELECT id FROM work WHERE id > 1")
first.createOrReplaceTempView("work")
spark.table("work").where("id % 2 = 0").createOrReplaceTempView("work")
note("views", (ids(first), ids(spark.table("work"))))
spark.sql("CREATE OR REPLACE TEMP VIEW doubled AS SELECT id * 2 AS id FROM work")
spark.range(2).createOrReplaceTempView("work")
note("a view in SQL follows", ids(spark.sql("SELECT * FROM doubled")))
note("dropped", (spark.catalog.dropTempView("work"), spark.catalog.dropTempView("work"), ids(first)))
first.createGlobalTempView("shared")
note("global", ids(spark.sql("SELECT shared.id FROM global_temp.shared WHERE id BETWEEN ? AND ?", [3, 5])))
note(
    "frames",
    ids(
        spark.sql(
            "SELECT a.id + :step FROM {a} a JOIN {b} b USING (id) WHERE ':step' <> :text",
            {"step": -10, "text": "it's \\"},
            a=first,
            b=spark.range(4),
        )
    ),
)

# A random column is the same in every use of a cached DataFrame.
keyed = spark.range(50).withColumn("key", F.expr("uuid()")).cache()
keyed.write.parquet(f"{out}/_keyed")
keyed.createTempView("keyed")
note("keys", spark.read.parquet(f"{out}/_keyed").join(spark.sql("SELECT * FROM keyed"), ["id", "key"]).count())
note("levels", (keyed.is_cached, spark.catalog.isCached("keyed"), keyed.unpersist().storageLevel.useMemory))

# A read keeps the files that it found, and a cache of it sees the session's own writes.
folder = f"{out}/_seen"
spark.range(3).write.parquet(folder)
seen = spark.read.parquet(folder)
fresh = spark.range(5).join(seen, "id", "left_anti")
fresh.write.mode("append").parquet(folder)
note("appended", (fresh.count(), seen.count(), spark.read.parquet(folder).count()))
cached = spark.read.parquet(folder).cache()
before = cached.count()
spark.range(5, 7).write.mode("append").parquet(folder)
note("recached", (before, cached.count()))
cached.unpersist()
merged = spark.read.parquet(folder).union(spark.range(1)).localCheckpoint()
merged.coalesce(1).write.mode("overwrite").parquet(folder)
note("compacted", (merged.count(), len(spark.read.parquet(folder).inputFiles())))
note(
    "files",
    spark.read.parquet(folder)
    .select("id")
    .where(F.input_file_name().endswith(".parquet"))
    .select(F.col("_metadata.file_name").startswith("part-"))
    .distinct()
    .collect()[0][0],
)

db = "case_views_and_caches"
spark.sql(f"CREATE DATABASE {db} COMMENT 'for one job' LOCATION '{out}/_db'")
spark.catalog.setCurrentDatabase(db)
days = spark.range(6).select("id", (F.col("id") % 2).cast("string").alias("day"))
days.writeTo("facts").using("parquet").partitionedBy(F.col("day")).create()
days.write.bucketBy(2, "id").sortBy("id").saveAsTable("bucketed")
table = spark.sql("SELECT * FROM facts")
spark.catalog.cacheTable("facts")
spark.sql("ANALYZE TABLE facts COMPUTE STATISTICS")
days.limit(0).union(days.where("id = 1")).write.insertInto("facts")
note("cached", (spark.catalog.isCached("facts"), spark.table("facts").count()))
spark.sql("UNCACHE TABLE facts")
note("tables", [(t.name, t.namespace, t.tableType, t.isTemporary) for t in spark.catalog.listTables()])
note("columns", [(c.name, c.dataType, c.nullable, c.isPartition) for c in spark.catalog.listColumns("facts")])
note("database", spark.catalog.getDatabase(db)[:3])
spark.catalog.setCurrentDatabase("default")
note("elsewhere", (table.columns, table.where("day = '0'").count(), spark.catalog.currentDatabase()))
note("exists", [spark.catalog.tableExists(name) for name in ("facts", f"{db}.FACTS", "nowhere.facts", "doubled")])
note(
    "settings",
    (
        spark.conf.get("my.day", "none"),
        spark.sql("SET my.day = 7").collect(),
        spark.sql("SELECT ${my.day} AS d").first(),
    ),
)
spark.sql(f"DROP DATABASE {db} CASCADE")
spark.createDataFrame(facts, "name STRING, value STRING").write.parquet(f"{out}/facts")
