//! Spark's settings for Iceberg catalogs. A catalog's own keys are checked when one of its tables is opened.

use super::{Effect, Settings};

const CATALOGS: &str = "spark.sql.catalog.";
const SESSION_CATALOG: &str = "spark_catalog";
const CATALOG_CLASS: &str = "org.apache.iceberg.spark.SparkCatalog";
const SESSION_CLASS: &str = "org.apache.iceberg.spark.SparkSessionCatalog";
const EXTENSIONS: [&str; 2] =
    ["org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions", "io.delta.sql.DeltaSparkSessionExtension"];

/// `None` unless this is one of Iceberg's settings, with a value that Headrace follows.
pub(super) fn effect(name: &str, value: &str) -> Option<Effect> {
    let is_followed = match name.strip_prefix(CATALOGS).map(|rest| rest.split_once('.').unwrap_or((rest, ""))) {
        None => name == "spark.sql.extensions" && value.split(',').all(|class| EXTENSIONS.contains(&class.trim())),
        Some((SESSION_CATALOG, key)) => [("", SESSION_CLASS), ("type", "hive")].contains(&(key, value.trim())),
        Some((_, "")) => value.trim() == CATALOG_CLASS,
        Some(_) => true,
    };
    is_followed.then_some(Effect::Honoured)
}

impl Settings {
    /// Each `KEY` of `spark.sql.catalog.NAME.KEY` with its value, if `name` is an Iceberg catalog's.
    pub fn iceberg_catalog(&self, name: &str) -> Option<Vec<(&str, &str)>> {
        let own = format!("{CATALOGS}{name}");
        let keys = self.iter().filter_map(|(key, value)| Some((key.strip_prefix(&own)?.strip_prefix('.')?, value)));
        let keys: Vec<_> = keys.collect();
        (name != SESSION_CATALOG && (self.given(&own).is_some() || !keys.is_empty())).then_some(keys)
    }
}
