//! The Java classes by which Hive names file formats.

use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};
use headrace_storage::{FileFormat, Format};
use hive_metastore::StorageDescriptor;

use crate::properties::Properties;

pub(crate) struct Classes {
    pub serde: &'static str,
    pub input: &'static str,
    pub output: &'static str,
}

const PARQUET: Classes = Classes {
    serde: "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    input: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    output: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
};
const ORC: Classes = Classes {
    serde: "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
    input: "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
    output: "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
};
const TEXT: Classes = Classes {
    serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    input: "org.apache.hadoop.mapred.TextInputFormat",
    output: "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
};
/// What Spark names for a table that Hive cannot read.
pub(crate) const PLACEHOLDER: Classes = Classes {
    serde: TEXT.serde,
    input: "org.apache.hadoop.mapred.SequenceFileInputFormat",
    output: "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
};

pub(crate) fn classes(format: Format) -> Option<Classes> {
    match format {
        Format::Parquet => Some(PARQUET),
        Format::Orc => Some(ORC),
        Format::HiveText => Some(TEXT),
        Format::Csv | Format::Json | Format::Text => None,
    }
}

pub(crate) fn serde_properties(storage: &StorageDescriptor) -> impl Iterator<Item = (&str, &str)> {
    let properties = storage.serde_info.iter().flat_map(|serde| serde.parameters.iter().flatten());
    properties.map(|(name, value)| (name.as_str(), value.as_str()))
}

/// The format of a Hive table or partition. Hive lets a table's properties override its SerDe's.
pub(crate) fn hive_format(storage: &StorageDescriptor, table_properties: &Properties) -> Result<FileFormat> {
    let serde = storage.serde_info.as_ref().and_then(|serde| serde.serialization_lib.as_deref()).unwrap_or_default();
    let input = storage.input_format.as_deref().unwrap_or_default();
    let is_used = |format: &Format| classes(*format).is_some_and(|known| known.serde == serde && known.input == input);
    let kind = [Format::Parquet, Format::Orc, Format::HiveText].into_iter().find(is_used).ok_or_else(|| {
        Error::unsupported(format!(
            "Headrace reads Hive's Parquet, ORC and delimited text tables, but not the SerDe `{serde}` with `{input}`."
        ))
    })?;
    let is_about_files = |name: &str| {
        name.ends_with(".delim")
            || ["serialization.", "skip.", "timestamp."].iter().any(|start| name.starts_with(start))
    };
    let overrides = table_properties
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .filter(|(name, _)| is_about_files(name));
    let options = if kind == Format::HiveText {
        serde_properties(storage).chain(overrides).collect()
    } else {
        Options::default()
    };
    Ok(FileFormat { kind, options })
}
