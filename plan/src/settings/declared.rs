//! Every setting that Headrace honours. `docs/settings.md` is made from this list.

use super::Setting;
use super::ValueKind::{Count, Flag, Number, OneOf, Secret, Size, Text};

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
    /// The most steps of a recursive CTE in Spark's dialect; `-1` is no limit.
    RECURSION_LEVEL_LIMIT: "spark.sql.cteRecursionLevelLimit", Number, Some("100");
    /// The most rows of a recursive CTE; `-1` is no limit.
    RECURSION_ROW_LIMIT: "spark.sql.cteRecursionRowLimit", Number, Some("1000000");

    /// The folder that holds tables.
    WAREHOUSE_DIR: "spark.sql.warehouse.dir", Text, Some("spark-warehouse");
    /// `thrift://HOST:PORT` makes a Hive Metastore the catalog. Further servers follow after commas.
    METASTORE_URIS: "spark.hadoop.hive.metastore.uris", Text, None;
    /// The folder that holds feature groups. By default, `_feature_store` in the warehouse.
    FEATURE_STORE_DIR: "headrace.featureStore.dir", Text, None;
    /// Whether an overwrite replaces the whole table, or only the partitions that get new rows.
    PARTITION_OVERWRITE_MODE: "spark.sql.sources.partitionOverwriteMode", OneOf(&["STATIC", "DYNAMIC"]), Some("STATIC");
    /// How Parquet files are compressed.
    PARQUET_COMPRESSION: "spark.sql.parquet.compression.codec", Text, Some("snappy");
    /// How ORC files are compressed.
    ORC_COMPRESSION: "spark.sql.orc.compression.codec", Text, Some("zstd");
    /// How long a write to a store may show no sign of life before the next write clears its files.
    WRITE_LEASE_SECONDS: "headrace.write.leaseSeconds", Number, Some("600");
    /// Whether local data files reach the disk before their commit. If not, as in Spark, a power cut can damage a committed table.
    WRITE_SYNC: "headrace.write.sync", Flag, Some("true");
    /// Whether `VACUUM` refuses to keep less than the table's retention period.
    VACUUM_RETENTION_CHECK: "spark.databricks.delta.retentionDurationCheck.enabled", Flag, Some("true");
    /// Whether writes to a Delta table may add columns, as with the option `mergeSchema`.
    DELTA_MERGE_SCHEMA: "spark.databricks.delta.schema.autoMerge.enabled", Flag, Some("false");
    /// The most rows in one written file; 0 is no limit.
    MAX_RECORDS_PER_FILE: "spark.sql.files.maxRecordsPerFile", Number, Some("0");

    /// The address of an S3 server other than Amazon's.
    S3_ENDPOINT: "spark.hadoop.fs.s3a.endpoint", Text, None;
    /// By default, `AWS_ACCESS_KEY_ID`.
    S3_ACCESS_KEY: "spark.hadoop.fs.s3a.access.key", Secret, None;
    /// By default, `AWS_SECRET_ACCESS_KEY`.
    S3_SECRET_KEY: "spark.hadoop.fs.s3a.secret.key", Secret, None;
    /// By default, `AWS_SESSION_TOKEN`.
    S3_SESSION_TOKEN: "spark.hadoop.fs.s3a.session.token", Secret, None;
    /// By default, `AWS_REGION`, else `us-east-1`.
    S3_REGION: "spark.hadoop.fs.s3a.endpoint.region", Text, None;
    /// With an endpoint, `false` puts the bucket in the host name.
    S3_PATH_STYLE: "spark.hadoop.fs.s3a.path.style.access", Flag, Some("true");
    /// Whether an endpoint that has no scheme means `https`.
    S3_SSL: "spark.hadoop.fs.s3a.connection.ssl.enabled", Flag, Some("true");
    /// An anonymous provider sends unsigned requests. Any other means the usual search for credentials.
    S3_CREDENTIALS_PROVIDER: "spark.hadoop.fs.s3a.aws.credentials.provider", Text, None;
    /// A service account's key file. By default, `GOOGLE_APPLICATION_CREDENTIALS`.
    GCS_KEY_FILE: "spark.hadoop.fs.gs.auth.service.account.json.keyfile", Text, None;
    /// By default, `AZURE_STORAGE_ACCOUNT_KEY`. Each Azure setting may end in `.ACCOUNT.dfs.core.windows.net`.
    AZURE_ACCOUNT_KEY: "spark.hadoop.fs.azure.account.key", Secret, None;
    /// By default, `AZURE_STORAGE_SAS_TOKEN`.
    AZURE_SAS_TOKEN: "spark.hadoop.fs.azure.sas.fixed.token", Secret, None;
    /// By default, `AZURE_CLIENT_ID`.
    AZURE_CLIENT_ID: "spark.hadoop.fs.azure.account.oauth2.client.id", Text, None;
    /// By default, `AZURE_CLIENT_SECRET`.
    AZURE_CLIENT_SECRET: "spark.hadoop.fs.azure.account.oauth2.client.secret", Secret, None;
    /// The address that issues tokens, which names the tenant. By default, `AZURE_TENANT_ID` does.
    AZURE_TOKEN_ENDPOINT: "spark.hadoop.fs.azure.account.oauth2.client.endpoint", Text, None;
    /// How often a request to an object store is repeated after a passing failure.
    STORE_RETRIES: "headrace.store.retries", Number, Some("10");

    /// A Parquet table's schema is the union of all its files' schemas, not that of the first file.
    PARQUET_MERGE_SCHEMA: "spark.sql.parquet.mergeSchema", Flag, Some("false");
    /// The same for ORC.
    ORC_MERGE_SCHEMA: "spark.sql.orc.mergeSchema", Flag, Some("false");
    /// Parquet's unannotated binary columns are strings.
    PARQUET_BINARY_AS_STRING: "spark.sql.parquet.binaryAsString", Flag, Some("false");
    /// The calendar of old dates and timestamps in Parquet files that Spark did not write.
    PARQUET_DATETIME_REBASE: "spark.sql.parquet.datetimeRebaseModeInRead", OneOf(&["EXCEPTION", "LEGACY", "CORRECTED"]), Some("CORRECTED");
    /// The same for INT96 timestamps.
    PARQUET_INT96_REBASE: "spark.sql.parquet.int96RebaseModeInRead", OneOf(&["EXCEPTION", "LEGACY", "CORRECTED"]), Some("CORRECTED");
    /// Partition columns get the type that their values suggest. Otherwise they are strings.
    PARTITION_TYPE_INFERENCE: "spark.sql.sources.partitionColumnTypeInference.enabled", Flag, Some("true");
    /// The column that takes the text of a malformed CSV or JSON record.
    CORRUPT_RECORD_COLUMN: "spark.sql.columnNameOfCorruptRecord", Text, Some("_corrupt_record");

    /// The Python of a program and of its functions. By default, `PYSPARK_PYTHON`, else `python3`.
    PYTHON: "spark.pyspark.python", Text, None;
    /// The Python of the program alone. By default, `PYSPARK_DRIVER_PYTHON`, else the one above.
    DRIVER_PYTHON: "spark.pyspark.driver.python", Text, None;
    /// The same as `--py-files`.
    PYTHON_FILES: "spark.submit.pyFiles", Text, None;
    /// Further folders in which functions find modules, separated by colons. `submit` adds the program's own.
    PYTHON_PATH: "headrace.python.path", Text, None;
    /// Arrow converts the results of a plain UDF. Otherwise a result of the wrong type is NULL.
    PYTHON_UDF_ARROW: "spark.sql.execution.pythonUDF.arrow.enabled", Flag, Some("true");
    /// The same for a table function.
    PYTHON_UDTF_ARROW: "spark.sql.execution.pythonUDTF.arrow.enabled", Flag, Some("false");
    /// A value from pandas that does not fit its type is an error.
    PANDAS_SAFE_CASTS: "spark.sql.execution.pandas.convertToArrowArraySafely", Flag, Some("true");
    /// Python gets a `BINARY` as `bytes`, and otherwise as a `bytearray`, as it always does before PySpark 4.1.
    BINARY_AS_BYTES: "spark.sql.execution.pyspark.binaryAsBytes", Flag, Some("true");
    /// The most rows that a Python function gets at once.
    ARROW_BATCH_ROWS: "spark.sql.execution.arrow.maxRecordsPerBatch", Number, Some("10000");

    /// Where an embedded run spills. By default, the system's temporary folder.
    LOCAL_DIR: "spark.local.dir", Text, None;
    /// The number of partitions in a stage. By default, it follows the cores and the size of the input.
    PARTITIONS: "headrace.partitions", Count(100_000), None;
    /// A task that is far slower than the others of its stage also starts on another executor.
    SPECULATION: "spark.speculation", Flag, Some("true");
    /// The largest join side that is sent whole to every task; -1 sends none.
    BROADCAST_THRESHOLD: "spark.sql.autoBroadcastJoinThreshold", Size, Some("128m");
}

/// Begins the settings that are environment variables of Python functions.
pub const WORKER_VARIABLES: &str = "spark.executorEnv.";

/// Whether `name` gives an object store or a catalog its address or keys. A process fixes these as it starts.
pub fn names_a_store(name: &str) -> bool {
    Setting::named(name).is_some()
        && ["spark.hadoop.fs.", "spark.hadoop.google.", "spark.hadoop.hive.metastore."]
            .iter()
            .any(|p| name.starts_with(p))
}
