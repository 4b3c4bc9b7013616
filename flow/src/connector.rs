//! Seeknal's connectors: the mapping that an extractor, a loader or an entry of `common.sources` is.

use headrace_plan::Result;
use headrace_plan::relation::{Options, TableName};

use crate::common::Common;
use crate::item::{Fields, Item};
use crate::placeholders::Bindings;

const KEYS: &[&str] = &["source", "table", "id", "params", "limit", "repartition", "connId", "partitions", "path"];

pub struct Connector {
    pub place: Place,
    /// The `params` other than the path and the format.
    pub options: Options,
    pub limit: Option<i32>,
    pub partitions: Vec<String>,
}

pub enum Place {
    /// `path` is where a new table keeps its files.
    Table {
        name: TableName,
        format: Option<String>,
        path: Option<String>,
    },
    Files {
        format: String,
        path: String,
    },
}

impl Connector {
    pub fn table(name: TableName) -> Self {
        Self::at(Place::Table { name, format: None, path: None })
    }

    pub fn files(format: &str, path: String) -> Self {
        Self::at(Place::Files { format: format.to_owned(), path })
    }

    fn at(place: Place) -> Self {
        Self { place, options: Options::default(), limit: None, partitions: Vec::new() }
    }

    pub fn read(value: Item<'_>, common: &Common, bindings: &Bindings) -> Result<Self> {
        let own = checked(value)?;
        let params_path = own.optional("params", Item::mapping)?.and_then(|params| params.get("path"));
        let names_a_place = own.get("table").or(own.get("path")).or(params_path).is_some();
        match own.get("id") {
            Some(id) if !names_a_place => {
                let entry = checked(common.need("sources", id)?.filled_from(bindings))?;
                Self::from_layers(&[entry, own], common)
            }
            _ => Self::from_layers(&[own], common),
        }
    }

    /// An entry of `common.sources`, where an `id` without a `table` is also the table's name.
    pub fn of_entry(entry: Item<'_>, common: &Common) -> Result<Self> {
        Self::from_layers(&[checked(entry)?], common)
    }

    /// The first layer says where the data is; a later one's `params` and the like win over it.
    fn from_layers(layers: &[Fields<'_>], common: &Common) -> Result<Self> {
        let base = layers[0];
        let last = |key| layers.iter().rev().find_map(|layer| layer.get(key));

        let mut options = Options::default();
        if let Some(id) = last("connId")
            && let Some(defaults) = common.need("connection", id)?.mapping()?.get("params")
        {
            defaults.add_to(&mut options)?;
        }
        layers.iter().filter_map(|layer| layer.get("params")).try_for_each(|params| params.add_to(&mut options))?;
        // They describe the data. Only the Flow's `input_date_col` selects by date.
        options.take("dateCol");
        options.take("datePattern");

        let format = options.take("format").map(|format| format.to_lowercase());
        let params_path = options.take("path");
        let path = base.optional("path", Item::name)?.or(params_path);
        let is_table = |source: &Item<'_>| source.choice(&[("hive", true), ("file", false), ("generic", false)]);
        let place = if base.optional("source", is_table)?.unwrap_or(true) {
            let table = base.get("table").or(base.get("id")).ok_or_else(|| base.missing("table"))?;
            Place::Table { name: table_name(table)?, format, path }
        } else {
            // A database's table is named by the options.
            let path = path.or(format.clone().filter(|format| format == "jdbc"));
            let path = path.ok_or_else(|| base.missing("params.path"))?;
            Place::Files { format: format.unwrap_or_else(|| "csv".to_owned()), path }
        };

        // Headrace chooses the number of partitions itself, so the hint is only checked.
        last("repartition").map(|hint| hint.number::<u32>()).transpose()?;
        let limit = last("limit").map(|limit| limit.number::<u32>()).transpose()?;
        Ok(Self {
            place,
            options,
            limit: limit.map(|rows| i32::try_from(rows).unwrap_or(i32::MAX)),
            partitions: last("partitions").map_or(Ok(Vec::new()), |names| names.names())?,
        })
    }
}

fn checked(value: Item<'_>) -> Result<Fields<'_>> {
    let fields = value.mapping()?;
    if let Some(serde) = fields.filled("serde") {
        return Err(serde.unsupported("Headrace does not support a connector's `serde`. Decode the column in a stage."));
    }
    let is_stream = |source: &Item<'_>| {
        source.text().is_ok_and(|name| ["stream", "kafka"].iter().any(|word| name.to_lowercase().contains(word)))
    };
    if let Some(streaming) = fields.filled("trigger").or(fields.get("source").filter(is_stream)) {
        let what = if streaming.key == "source" { streaming.text()? } else { streaming.key.to_owned() };
        return Err(streaming.unsupported(format!("`{what}` asks for streaming, and Headrace runs only batch jobs.")));
    }
    fields.only(KEYS, &["description", "serde", "trigger"])
}

pub fn table_name(item: Item<'_>) -> Result<TableName> {
    headrace_sql::parse_table_name(&item.name()?).map_err(|error| item.locate(error))
}
