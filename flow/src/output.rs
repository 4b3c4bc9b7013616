//! The Flow's `output` block.

use headrace_plan::command::{FeatureGroupMode, SaveMode, Write, WriteFeatureGroup, WriteTarget};
use headrace_plan::shorthand::Steps;
use headrace_plan::{Command, Relation, Result, Statement};

use crate::Inspector;
use crate::advice::like;
use crate::common::Common;
use crate::connector::{Connector, Place, table_name};
use crate::feature_group::Definition;
use crate::input::{kind_or_format, refuse_for, with_formats};
use crate::item::{Fields, Item, names};
use crate::placeholders::Bindings;
use crate::selection::Selection;

pub const KEYS: &[&str] = &["kind", "value", "mode", "partition_by", "options"];
const EXAMPLE: &str = "output: {kind: csv, value: out/orders, mode: overwrite, options: {header: true}}";

#[derive(Clone, Copy)]
enum Kind {
    DataFrame,
    Table,
    Files(&'static str),
    Loader,
    FeatureGroup,
    FeatureServing,
}

const KINDS: &[(&str, Kind)] = &[
    ("spark_dataframe", Kind::DataFrame),
    ("arrow_dataframe", Kind::DataFrame),
    ("pandas_dataframe", Kind::DataFrame),
    ("hive_table", Kind::Table),
    ("loader", Kind::Loader),
    ("feature_group", Kind::FeatureGroup),
    ("feature_serving", Kind::FeatureServing),
];

const SAVE_MODES: &[(&str, SaveMode)] = &[
    ("error", SaveMode::Error),
    ("errorifexists", SaveMode::Error),
    ("overwrite", SaveMode::Overwrite),
    ("append", SaveMode::Append),
    ("ignore", SaveMode::Ignore),
];

const FEATURE_GROUP_MODES: &[(&str, FeatureGroupMode)] = &[
    ("overwrite", FeatureGroupMode::Overwrite),
    ("append", FeatureGroupMode::Append),
    ("merge", FeatureGroupMode::Merge),
];

pub fn kinds() -> Vec<&'static str> {
    with_formats(names(KINDS))
}

pub fn modes() -> Vec<&'static str> {
    let mut modes = [names(SAVE_MODES), names(FEATURE_GROUP_MODES)].concat();
    modes.sort_unstable();
    modes.dedup();
    modes
}

pub enum Output<'a> {
    /// The rows go back to the caller.
    Rows,
    Write(Connector, SaveMode),
    FeatureGroup(Definition<'a>, FeatureGroupMode),
}

impl<'a> Output<'a> {
    pub fn parquet_folder(path: &str) -> Self {
        Self::Write(Connector::files("parquet", path.to_owned()), SaveMode::Error)
    }

    pub fn read(block: Item<'a>, common: &Common, bindings: &'a Bindings) -> Result<Self> {
        let block = block.fields(KEYS).map_err(like(EXAMPLE))?;
        let value = || block.need("value").map(|value| value.filled_from(bindings));
        match block.optional("kind", |kind| kind_or_format(kind, KINDS, Kind::Files))?.unwrap_or(Kind::DataFrame) {
            Kind::DataFrame => {
                refuse_for("an output whose `kind` writes nothing", block, &["mode", "partition_by", "options"])?;
                Ok(Self::Rows)
            }
            Kind::Table => Self::write(Connector::table(table_name(value()?)?), SaveMode::Error, block),
            Kind::Files(format) => Self::write(Connector::files(format, value()?.name()?), SaveMode::Error, block),
            Kind::Loader => {
                let value = value()?;
                let mut loader = Connector::read(value, common, bindings)?;
                let mode = loader.options.take("mode").unwrap_or_else(|| "overwrite".to_owned());
                let mode = value.mapping()?.or_empty("params.mode").choose(&mode, SAVE_MODES)?;
                Self::write(loader, mode, block)
            }
            Kind::FeatureGroup => {
                refuse_for("a feature group", block, &["partition_by", "options"])?;
                let definition = Definition::read(value()?)?;
                let mode = block.get("mode").or(definition.mode).map(|mode| mode.choice(FEATURE_GROUP_MODES));
                Ok(Self::FeatureGroup(definition, mode.transpose()?.unwrap_or(FeatureGroupMode::Overwrite)))
            }
            Kind::FeatureServing => Err(block.need("kind")?.unsupported(
                "Headrace has no online store, so it cannot write `feature_serving`. Write a `feature_group` instead.",
            )),
        }
    }

    fn write(mut connector: Connector, default_mode: SaveMode, block: Fields<'_>) -> Result<Self> {
        block.optional("options", |given| given.add_to(&mut connector.options))?;
        if let Some(columns) = block.filled("partition_by") {
            connector.partitions = columns.names()?;
        }
        Ok(Self::Write(connector, block.optional("mode", |mode| mode.choice(SAVE_MODES))?.unwrap_or(default_mode)))
    }

    pub async fn statement(self, result: Relation, run: &Selection, inspector: &dyn Inspector) -> Result<Statement> {
        let command = match self {
            Self::Rows => return Ok(Statement::Query(result)),
            Self::Write(connector, mode) => Command::Write(write(result, connector, mode)),
            Self::FeatureGroup(definition, mode) => Command::WriteFeatureGroup(WriteFeatureGroup {
                query: definition.stored_form(result, inspector).await?,
                group: definition.group,
                mode,
                start_date: run.start.map(|day| day.to_string()),
                end_date: run.end.map(|day| day.to_string()),
            }),
        };
        Ok(Statement::Command(Box::new(command)))
    }
}

fn write(result: Relation, connector: Connector, mode: SaveMode) -> Write {
    let Connector { place, mut options, limit, partitions } = connector;
    let (target, format) = match place {
        Place::Files { format, path } => (WriteTarget::Path(path), Some(format)),
        Place::Table { name, format, path } => {
            if let Some(path) = path {
                options.set("path", path);
            }
            (WriteTarget::Table(name), format)
        }
    };
    let query = match limit {
        Some(rows) => result.limit(rows),
        None => result,
    };
    Write { query, target, format, mode, partition_by: partitions, options }
}
