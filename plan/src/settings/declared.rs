//! Every setting that Headrace honours. `docs/settings.md` is made from this list.

use super::Setting;
use super::ValueKind::{Flag, Number, OneOf, Secret, Size, Text};

macro_rules! declare {
    ($($(#[doc = $description:literal])+ $constant:ident: $name:literal, $kind:expr, $default:expr;)+) => {
        $($(#[doc = $description])+
        pub const $constant: Setting =
            Setting { name: $name, kind: $kind, default: $default, description: concat!($($description),+) };)+

        pub const ALL: &[Setting] = &[$($constant),+];
    };
}

declare! {
    /// Overflow, bad casts and division by zero are errors. Flows default to `false`, as Spark 3.5 does.
    ANSI: "spark.sql.ansi.enabled", Flag, Some("true");
    /// The zone in which timestamps are read and shown. By default, the submitting machine's.
    TIME_ZONE: "spark.sql.session.timeZone", Text, None;
    /// Column names must match in case.
    CASE_SENSITIVE: "spark.sql.caseSensitive", Flag, Some("false");
    /// Decimal arithmetic gives up fractional digits to keep whole ones.
    ALLOW_PRECISION_LOSS: "spark.sql.decimalOperations.allowPrecisionLoss", Flag, Some("true");
    /// What a repeated key does when a map is built.
    MAP_KEY_DEDUP_POLICY: "spark.sql.mapKeyDedupPolicy", OneOf(&["EXCEPTION", "LAST_WIN"]), Some("EXCEPTION");
    /// The most distinct values that a pivot without a list of values may find.
    PIVOT_MAX_VALUES: "spark.sql.pivotMaxValues", Number, Some("10000");

    /// The folder that holds tables.
    WAREHOUSE_DIR: "spark.sql.warehouse.dir", Text, Some("spark-warehouse");
    /// The folder that holds feature groups. By default, `_feature_store` in the warehouse.
    FEATURE_STORE_DIR: "headrace.featureStore.dir", Text, None;
    /// Whether an overwrite replaces the whole table, or only the partitions that get new rows.
    PARTITION_OVERWRITE_MODE: "spark.sql.sources.partitionOverwriteMode", OneOf(&["STATIC", "DYNAMIC"]), Some("STATIC");
    /// How Parquet files are compressed.
    PARQUET_COMPRESSION: "spark.sql.parquet.compression.codec", Text, Some("snappy");
    /// The most rows in one written file; 0 is no limit.
    MAX_RECORDS_PER_FILE: "spark.sql.files.maxRecordsPerFile", Number, Some("0");

    /// The address of an S3 server other than Amazon's.
    S3_ENDPOINT: "spark.hadoop.fs.s3a.endpoint", Text, None;
    /// By default, `AWS_ACCESS_KEY_ID`.
    S3_ACCESS_KEY: "spark.hadoop.fs.s3a.access.key", Secret, None;
    /// By default, `AWS_SECRET_ACCESS_KEY`.
    S3_SECRET_KEY: "spark.hadoop.fs.s3a.secret.key", Secret, None;

    /// The number of partitions in a stage. By default, it follows the cores and the size of the input.
    PARTITIONS: "headrace.partitions", Number, None;
    /// The largest join side that is sent whole to every task; -1 sends none.
    BROADCAST_THRESHOLD: "spark.sql.autoBroadcastJoinThreshold", Size, Some("128m");
}
