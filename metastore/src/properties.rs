//! The table properties in which Spark and Hive keep parts of a definition.

use headrace_plan::{Error, Result};
use pilota::{AHashMap, FastStr};

pub(crate) type Properties = AHashMap<FastStr, FastStr>;

pub(crate) const PROVIDER: &str = "spark.sql.sources.provider";
pub(crate) const SCHEMA: &str = "spark.sql.sources.schema";
pub(crate) const BUCKETS: &str = "spark.sql.sources.schema.numBuckets";
pub(crate) const PARTITION_PROVIDER: &str = "spark.sql.partitionProvider";
pub(crate) const VIEW_DIALECT: &str = "headrace.view.dialect";
pub(crate) const COMMENT: &str = "comment";
pub(crate) const EXTERNAL: &str = "EXTERNAL";
/// Among the SerDe's properties, the true location of a table made with `USING`.
pub(crate) const PATH: &str = "path";

pub(crate) const SCHEMA_PARTS: List =
    List { count: "spark.sql.sources.schema.numParts", item: "spark.sql.sources.schema.part" };
pub(crate) const PARTITION_COLUMNS: List =
    List { count: "spark.sql.sources.schema.numPartCols", item: "spark.sql.sources.schema.partCol" };
pub(crate) const VIEW_NAMESPACE: List =
    List { count: "view.catalogAndNamespace.numParts", item: "view.catalogAndNamespace.part" };
pub(crate) const VIEW_COLUMNS: List = List { count: "view.query.out.numCols", item: "view.query.out.col" };

/// Values under numbered names.
pub(crate) struct List {
    pub count: &'static str,
    item: &'static str,
}

impl List {
    pub fn read(&self, properties: &Properties) -> Result<Vec<String>> {
        let item = |position: usize| {
            let name = format!("{}.{position}", self.item);
            get(properties, &name)
                .map(str::to_owned)
                .ok_or_else(|| Error::failed(format!("The property `{name}` is missing.")))
        };
        (0..get(properties, self.count).and_then(|count| count.parse().ok()).unwrap_or(0)).map(item).collect()
    }

    /// Replaces the list. An empty one leaves no property.
    pub fn write(&self, properties: &mut Properties, items: &[String]) {
        properties.retain(|name, _| name != self.count && !name.starts_with(&format!("{}.", self.item)));
        if !items.is_empty() {
            set(properties, self.count, &items.len().to_string());
        }
        for (position, item) in items.iter().enumerate() {
            set(properties, &format!("{}.{position}", self.item), item);
        }
    }
}

pub(crate) fn get<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    properties.get(name).map(FastStr::as_str)
}

pub(crate) fn set(properties: &mut Properties, name: &str, value: &str) {
    properties.insert(FastStr::new(name), FastStr::new(value));
}

pub(crate) fn is_true(properties: &Properties, name: &str) -> bool {
    get(properties, name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Hive can answer a query from these alone, so they must go when the data changes.
pub(crate) fn is_statistic(name: &str) -> bool {
    ["COLUMN_STATS_ACCURATE", "numRows", "rawDataSize", "numFiles", "totalSize"].contains(&name)
        || name.starts_with("spark.sql.statistics.")
}

pub(crate) fn is_internal(name: &str) -> bool {
    [COMMENT, EXTERNAL, VIEW_DIALECT, "transient_lastDdlTime"].contains(&name)
        || ["spark.sql.", "view."].iter().any(|prefix| name.starts_with(prefix))
        || is_statistic(name)
}
