//! The Flow's `input` block.

use headrace_plan::relation::Source;
use headrace_plan::shorthand::Steps;
use headrace_plan::{Relation, Result};

use crate::advice::{advising, like};
use crate::common::Common;
use crate::connector::{Connector, Place, table_name};
use crate::feature_group::{Definition, name_of};
use crate::item::{Fields, Item, names};
use crate::placeholders::Bindings;

pub const KEYS: &[&str] = &["kind", "value", "options", "schema"];
const FORMATS: &[&str] = &["parquet", "delta", "csv", "json", "orc"];
const EXAMPLE: &str = "input: {kind: csv, value: orders.csv, options: {header: true}}";
pub const PATH_NEEDS_KIND: &str = "If the input is a file or a folder, give its format as `kind`.";

#[derive(Clone, Copy)]
enum Kind {
    Table,
    Files(&'static str),
    Extractor,
    Source,
    FeatureGroup,
}

const KINDS: &[(&str, Kind)] = &[
    ("hive_table", Kind::Table),
    ("extractor", Kind::Extractor),
    ("source", Kind::Source),
    ("feature_group", Kind::FeatureGroup),
];

pub fn read(block: Item<'_>, common: &Common, bindings: &Bindings) -> Result<Relation> {
    let block = block.fields(KEYS).map_err(like(EXAMPLE))?;
    let kind = block.optional("kind", |kind| kind_or_format(kind, KINDS, Kind::Files))?.unwrap_or(Kind::Table);
    let value = block.need("value")?.filled_from(bindings);
    let connector = match kind {
        Kind::Table => Connector::table(table_name(value).map_err(|error| advising(error, PATH_NEEDS_KIND))?),
        Kind::Files(format) => Connector::files(format, value.name()?),
        Kind::Extractor => Connector::read(value, common, bindings)?,
        Kind::Source => {
            let name = name_of(value)?;
            match common.get("sources", &name) {
                Some(entry) => Connector::of_entry(entry.filled_from(bindings), common)?,
                None => Connector::table(headrace_sql::parse_table_name(&name).map_err(|error| value.locate(error))?),
            }
        }
        Kind::FeatureGroup => {
            refuse_for("a feature group", block, &["options", "schema"])?;
            let Definition { group, version, .. } = Definition::read(value)?;
            return Ok(Relation::Read(Source::FeatureGroup { group, version }));
        }
    };
    read_connector(connector, block)
}

fn read_connector(connector: Connector, block: Fields<'_>) -> Result<Relation> {
    // A source's `partitions`, and a table's format and path, say how it is written.
    let Connector { place, mut options, limit, partitions: _ } = connector;
    block.optional("options", |given| given.add_to(&mut options))?;
    let read = Relation::Read(match place {
        Place::Table { name, .. } => {
            refuse_for("a table", block, &["schema"])?;
            Source::Table { name, options }
        }
        Place::Files { format, path } => {
            let parse = |ddl: &Item<'_>| headrace_sql::parse_schema(&ddl.text()?).map_err(|error| ddl.locate(error));
            Source::Files { format, paths: vec![path], schema: block.optional("schema", parse)?, options }
        }
    });
    Ok(match limit {
        Some(rows) => read.limit(rows),
        None => read,
    })
}

/// One of `kinds`, or a file format, which is a kind too.
pub fn kind_or_format<K: Copy>(kind: &Item<'_>, kinds: &[(&str, K)], files: fn(&'static str) -> K) -> Result<K> {
    let formats = FORMATS.iter().map(|&format| (format, files(format)));
    kind.choice(&kinds.iter().copied().chain(formats).collect::<Vec<_>>())
}

pub fn with_formats(kinds: Vec<&'static str>) -> Vec<&'static str> {
    [kinds.as_slice(), FORMATS].concat()
}

pub fn kinds() -> Vec<&'static str> {
    with_formats(names(KINDS))
}

/// Refuses `keys`, which mean nothing for this kind of input or output.
pub fn refuse_for(what: &str, block: Fields<'_>, keys: &[&str]) -> Result<()> {
    match keys.iter().find_map(|key| block.filled(key)) {
        Some(item) => Err(item.invalid(format!("`{}` does not apply to {what}; remove it.", item.key))),
        None => Ok(()),
    }
}
