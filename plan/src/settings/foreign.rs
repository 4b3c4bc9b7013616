//! Spark's settings that Headrace does not honour: each has no effect on results, or is refused.

use super::{ALL, Effect};
use crate::error::{Error, Result};

/// Names, or beginnings of names, that only size or tune Spark.
pub(super) const INERT_PREFIXES: &[&str] = &[
    "spark.app.",
    "spark.blockManager.",
    "spark.broadcast.",
    "spark.cleaner.",
    "spark.cores.max",
    "spark.databricks.delta.autoCompact.",
    "spark.databricks.delta.optimizeWrite.",
    "spark.debug.",
    "spark.default.parallelism",
    "spark.driver.",
    "spark.dynamicAllocation.",
    "spark.eventLog.",
    "spark.executor.",
    "spark.hadoop.fs.AbstractFileSystem.",
    "spark.hadoop.fs.azure.account.auth.type",
    "spark.hadoop.fs.azure.account.oauth.provider.type",
    "spark.hadoop.fs.gs.impl",
    "spark.hadoop.fs.s3a.committer.",
    "spark.hadoop.fs.s3a.connection.maximum",
    "spark.hadoop.fs.s3a.fast.upload",
    "spark.hadoop.fs.s3a.impl",
    "spark.hadoop.fs.s3a.multipart.",
    "spark.hadoop.fs.s3a.threads.",
    "spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version",
    "spark.history.",
    "spark.io.compression.",
    "spark.jars",
    "spark.kryo",
    "spark.kubernetes.",
    "spark.locality.",
    "spark.log.",
    "spark.logConf",
    "spark.master",
    "spark.memory.",
    "spark.metrics.",
    "spark.network.",
    "spark.port.",
    "spark.python.profile",
    "spark.python.worker.",
    "spark.rdd.",
    "spark.reducer.",
    "spark.rpc.",
    "spark.scheduler.",
    "spark.serializer",
    "spark.shuffle.",
    "spark.speculation.",
    "spark.sql.adaptive.",
    "spark.sql.broadcastTimeout",
    "spark.sql.catalogImplementation",
    "spark.sql.cbo.",
    "spark.sql.codegen.",
    "spark.sql.debug.",
    "spark.sql.execution.arrow.",
    "spark.sql.execution.pyspark.udf.",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.files.minPartitionNum",
    "spark.sql.files.openCostInBytes",
    "spark.sql.hive.metastorePartitionPruning",
    "spark.sql.inMemoryColumnarStorage.",
    "spark.sql.join.preferSortMergeJoin",
    "spark.sql.optimizer.dynamicPartitionPruning.",
    "spark.sql.orc.enableVectorizedReader",
    "spark.sql.orc.filterPushdown",
    "spark.sql.parquet.enableVectorizedReader",
    "spark.sql.parquet.filterPushdown",
    "spark.sql.pyspark.jvmStacktrace.",
    "spark.sql.repl.",
    "spark.sql.shuffle.partitions",
    "spark.sql.statistics.",
    "spark.sql.ui.",
    "spark.stage.",
    "spark.storage.",
    "spark.submit.deployMode",
    "spark.task.",
    "spark.ui.",
    "spark.yarn.",
];

/// Settings of which Headrace has one behaviour, with the value that names it.
pub(super) const FIXED: &[(&str, &str)] = &[
    ("spark.hadoop.hive.exec.dynamic.partition", "true"),
    ("spark.hadoop.hive.exec.dynamic.partition.mode", "nonstrict"),
    ("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog"),
    ("spark.sql.crossJoin.enabled", "true"),
    ("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension"),
    ("spark.sql.files.ignoreCorruptFiles", "false"),
    ("spark.sql.files.ignoreMissingFiles", "false"),
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED"),
    ("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED"),
    ("spark.sql.parquet.int96RebaseModeInWrite", "CORRECTED"),
    ("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS"),
    ("spark.sql.parquet.writeLegacyFormat", "false"),
    ("spark.sql.sources.default", "parquet"),
    ("spark.sql.storeAssignmentPolicy", "ANSI"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
];

pub(super) fn effect(name: &str, value: &str) -> Result<Effect> {
    if INERT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
        return Ok(Effect::None);
    }
    if let Some((_, only)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
        return if value.trim().eq_ignore_ascii_case(only) {
            Ok(Effect::Honoured)
        } else {
            Err(Error::unsupported(format!("Headrace supports `{name}` only with the value `{only}`.")))
        };
    }
    let is_engine_setting = ["spark.", "headrace."].iter().any(|prefix| name.starts_with(prefix));
    if !is_engine_setting || name.starts_with(super::WORKER_VARIABLES) {
        // A user's own, for `${name}` in SQL or for Python.
        return Ok(Effect::Honoured);
    }
    let message = format!("Headrace does not support the setting `{name}`, and ignoring it could change results.");
    Err(Error::unsupported(message).suggesting(name, ALL.iter().map(|setting| setting.name)))
}
