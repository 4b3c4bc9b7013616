//! A pipeline's definition. Python's builder sends its steps in the same shape as the YAML file has.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use headrace_flow::item::{Fields, Item};
use headrace_flow::yaml;
use headrace_plan::{Dialect, Error, Result};
use serde::{Deserialize, Serialize};

use super::rules::Rule;
use crate::graph::{Declared, Graph};
use crate::slices::landing::{self, Read};
use crate::slices::{Timeslice, Variables};

const LAYERS: [(&str, Layer); 3] = [("bronze", Layer::Bronze), ("silver", Layer::Silver), ("gold", Layer::Gold)];
const PRESETS: [(&str, [f64; 3]); 3] =
    [("production", [95.0, 98.0, 99.0]), ("development", [80.0, 85.0, 90.0]), ("testing", [70.0, 75.0, 80.0])];
const MOST_SCHEMA_CHARS: usize = 128;
const FILTER: &str = "filter_columns_by_rules";
const WRITER_KEYS: [&str; 8] =
    ["sql", "python", "table_name", "source_silvers", "quarantine", "format", "rules_only", "optional"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Bronze,
    Silver,
    Gold,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(LAYERS[*self as usize].0)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pipeline {
    pub name: String,
    pub(super) schema: String,
    /// The least rate of valid rows, by layer.
    pub(super) thresholds: [f64; 3],
    pub(super) log_table: Option<Vec<String>>,
    /// In the order in which they run.
    pub(super) steps: Vec<Step>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub layer: Layer,
    pub rows: Rows,
    pub rules: Vec<Rule>,
    /// The steps that must succeed first. A silver's first is its bronze.
    pub inputs: Vec<String>,
    /// What it writes.
    pub table: Option<Vec<String>>,
    pub format: String,
    pub quarantine: Option<Vec<String>>,
    /// A bronze's `incremental_col`, or a silver's `watermark_col`.
    pub mark: Option<String>,
    pub keeps_only_rule_columns: bool,
    pub is_optional: bool,
}

/// What a step checks.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rows {
    Files(Box<Read>),
    Table(Vec<String>),
    Sql(String),
    /// `module:function`. Python calls it, and puts a view of its result here.
    Python(String),
    View(String),
    /// A bronze without a source, or an optional table that does not exist.
    Missing,
}

/// What a definition's sources depend on.
struct Surroundings<'a> {
    variables: Variables,
    timeslice: Timeslice,
    /// `None` where the definition comes from another machine, and so may name no file of its own.
    folder: Option<&'a Path>,
}

impl Pipeline {
    /// Reads a YAML file's `text`. `params` are further variables for its sources' paths.
    pub fn read(text: &str, folder: &Path, timeslice: Timeslice, params: &BTreeMap<String, String>) -> Result<Self> {
        let pipeline =
            Self::parse(text, Surroundings { variables: Variables(params.clone()), timeslice, folder: Some(folder) })?;
        match pipeline.steps.iter().find(|step| matches!(step.rows, Rows::Missing)) {
            Some(step) => {
                Err(Error::invalid("The required key `source` is missing.").at(format!("the step `{}`", step.name)))
            }
            None => Ok(pipeline),
        }
    }

    /// Reads what Python's builder sends.
    pub(crate) fn define(text: &str) -> Result<Self> {
        Self::parse(text, Surroundings { variables: Variables::default(), timeslice: Timeslice::now(), folder: None })
            .map_err(|mut error| {
                error.places.retain(|place| !place.contains("line "));
                error
            })
    }

    fn parse(text: &str, mut around: Surroundings<'_>) -> Result<Self> {
        let document = yaml::parse(text)?;
        let known = ["name", "schema", "thresholds", "log_table", "format", FILTER, "bronze", "silver", "gold"];
        let keys = Item::new("pipeline", &document).mapping()?.only(&known, &["description"])?;
        let (name, schema) = (keys.name_or("name", "pipeline")?, schema_name(&keys.need("schema")?)?);
        around.variables = Variables::default()
            .with([("project", name.clone()), ("database", schema.clone())])
            .with(around.variables.0.iter().map(|(name, value)| (name.as_str(), value.clone())));
        // A step with nothing under its name would otherwise go unnoticed.
        let with_nulls = yaml::parse_with_nulls(text)?;
        let mut steps: Vec<Step> = Vec::new();
        for (key, layer) in LAYERS {
            for item in Item::new("pipeline", &with_nulls).mapping()?.or_empty(key).mapping()?.iter() {
                let item = keys.or_empty(key).mapping()?.get(item.key).unwrap_or(item);
                let step = Step::read(item, layer, keys, &steps, &around);
                steps.push(step.map_err(|error| error.at(format!("the step `{}`", item.key)))?);
            }
        }
        if steps.is_empty() {
            return Err(Error::invalid("The pipeline has no steps."));
        }
        let order = graph(&steps)?.order().to_vec();
        check_links(&steps)?;
        let log_table = keys.optional("log_table", |item| table_name(item, &schema))?;
        let steps = order.into_iter().map(|number| steps[number].clone()).collect();
        Ok(Self { name, schema, thresholds: thresholds(keys.or_empty("thresholds"))?, log_table, steps })
    }

    pub(super) fn step(&self, name: &str) -> Result<&Step> {
        let known = || self.steps.iter().map(|step| step.name.as_str());
        self.steps.iter().find(|step| step.name.to_lowercase() == name.to_lowercase()).ok_or_else(|| {
            Error::invalid(format!("There is no step `{name}`. The steps are {}.", itertools::join(known(), ", ")))
                .suggesting(name, known())
        })
    }
}

pub fn graph(steps: &[Step]) -> Result<Graph> {
    let declared: Vec<_> = steps
        .iter()
        .map(|step| Declared {
            id: &step.name,
            inputs: &step.inputs,
            place: format!("the {} step `{}`", step.layer, step.name),
        })
        .collect();
    Graph::new(&declared)
}

/// Refuses an input from the wrong layer, and two writers of one table.
fn check_links(steps: &[Step]) -> Result<()> {
    let mut written = std::collections::HashSet::new();
    for step in steps {
        let fault = |message: String| Err(Error::invalid(message).at(format!("the step `{}`", step.name)));
        for (number, input) in step.inputs.iter().enumerate() {
            let wanted = if step.layer == Layer::Silver && number == 0 { Layer::Bronze } else { Layer::Silver };
            let known: Vec<&str> =
                steps.iter().filter(|other| other.layer == wanted).map(|other| other.name.as_str()).collect();
            if !known.contains(&input.as_str()) {
                return fault(format!("`{input}` is not a {wanted} step. Those are {}.", known.join(", ")));
            }
        }
        if let Some(table) =
            step.table.iter().chain(&step.quarantine).find(|table| !written.insert(table.join(".").to_lowercase()))
        {
            return fault(format!("The table {} is written twice.", table.join(".")));
        }
    }
    Ok(())
}

fn schema_name(item: &Item<'_>) -> Result<String> {
    let name = item.text()?;
    match name.trim().chars().count() {
        1..=MOST_SCHEMA_CHARS => Ok(name),
        _ => Err(item.invalid(format!("A schema's name must have from 1 to {MOST_SCHEMA_CHARS} characters."))),
    }
}

/// A name without a schema is in `schema`.
fn table_name(item: &Item<'_>, schema: &str) -> Result<Vec<String>> {
    let parts = headrace_sql::parse_table_name(&item.name()?).map_err(|error| item.locate(error))?.0;
    Ok(if let [table] = &parts[..] { vec![schema.to_owned(), table.clone()] } else { parts })
}

fn thresholds(item: Item<'_>) -> Result<[f64; 3]> {
    if !item.is_mapping() && !item.is_empty() {
        return item.choice(&PRESETS);
    }
    let (keys, mut rates) = (item.fields(&["bronze", "silver", "gold"])?, PRESETS[0].1);
    for (item, layer) in LAYERS.into_iter().filter_map(|(key, layer)| Some((keys.get(key)?, layer))) {
        let rate = item.text()?.parse().ok().filter(|rate| (0.0..=100.0).contains(rate));
        rates[layer as usize] =
            rate.ok_or_else(|| item.invalid(format!("The {layer} threshold must be a number from 0 to 100.")))?;
    }
    Ok(rates)
}

/// Whether `sql` names `name` where a table stands.
fn reads(sql: &str, name: &str) -> bool {
    let after = |text: &str| {
        regex::Regex::new(&format!(r"(?is){text}`?{}`?(?:$|[\s,;)])", regex::escape(name)))
            .is_ok_and(|found| found.is_match(sql))
    };
    after(r"\b(?:from|join|table)\s+")
        || after(r"\bfrom\s+[\w`]+(?:\s+(?:as\s+)?\w+)?\s*(?:,\s*[\w`]+(?:\s+(?:as\s+)?\w+)?\s*)*,\s*")
}

impl Step {
    fn read(
        item: Item<'_>,
        layer: Layer,
        pipeline: Fields<'_>,
        earlier: &[Self],
        around: &Surroundings<'_>,
    ) -> Result<Self> {
        let name = item.key.to_owned();
        if name.trim().is_empty() {
            return Err(Error::invalid("A step's name cannot be empty."));
        }
        let own: &[&str] = match layer {
            Layer::Bronze => &["source", "incremental_col"],
            Layer::Silver => &[&WRITER_KEYS[..], &["source_bronze", "watermark_col"]].concat(),
            Layer::Gold => &WRITER_KEYS,
        };
        let keys = item.mapping()?.only(&[own, &["rules", "schema", FILTER]].concat(), &["description"])?;
        let schema = schema_name(&keys.get("schema").map_or_else(|| pipeline.need("schema"), Ok)?)?;
        let table = keys
            .optional("table_name", |item| table_name(item, &schema))?
            .unwrap_or_else(|| vec![schema.clone(), name.clone()]);
        let of_layer = |layer| earlier.iter().filter(move |step| step.layer == layer).map(|step| step.name.clone());
        let is_rules_only = keys.flag_or("rules_only", false)?;
        let rows = match (keys.filled("sql"), keys.filled("python")) {
            _ if layer == Layer::Bronze => {
                keys.optional("source", |source| around.source(source, &name))?.unwrap_or(Rows::Missing)
            }
            (None, None) if is_rules_only => Rows::Table(table.clone()),
            (Some(sql), None) if !is_rules_only => {
                headrace_sql::parse_query(&sql.text()?, Dialect::Spark).map_err(|error| sql.locate(error))?;
                Rows::Sql(sql.text()?)
            }
            (None, Some(function)) if !is_rules_only && function.text()?.contains(':') => {
                Rows::Python(function.text()?)
            }
            _ => {
                return Err(item.invalid(
                    "A step needs one transform, `sql` or `python: module:function`, or else `rules_only: true`.",
                ));
            }
        };
        let writes = matches!(rows, Rows::Sql(_) | Rows::Python(_));
        let mut inputs = Vec::new();
        if writes && layer == Layer::Silver {
            let bronze = keys.optional("source_bronze", Item::name)?.or(of_layer(Layer::Bronze).next_back());
            inputs.push(bronze.ok_or_else(|| item.invalid("A silver step needs a bronze step to read."))?);
        }
        inputs.extend(match (keys.get("source_silvers"), &rows) {
            (Some(listed), _) => listed.names()?,
            (None, Rows::Sql(sql)) if layer == Layer::Silver => {
                of_layer(Layer::Silver).filter(|other| reads(sql, other)).collect()
            }
            (None, _) if writes && layer == Layer::Gold => of_layer(Layer::Silver).collect(),
            (None, _) => Vec::new(),
        });
        let inherited = |key| keys.get(key).or(pipeline.get(key));
        Ok(Self {
            rules: Rule::read_all(keys.or_empty("rules"))?,
            table: writes.then_some(table),
            format: inherited("format")
                .map_or(Ok("delta"), |item| item.choice(&[("delta", "delta"), ("parquet", "parquet")]))?
                .to_owned(),
            quarantine: keys.optional("quarantine", |item| table_name(item, &schema))?,
            mark: keys.get("incremental_col").or(keys.get("watermark_col")).map(|item| item.name()).transpose()?,
            keeps_only_rule_columns: inherited(FILTER).map_or(Ok(false), |item| item.flag())?,
            is_optional: keys.flag_or("optional", false)?,
            name,
            layer,
            rows,
            inputs,
        })
    }
}

impl Surroundings<'_> {
    fn source(&self, source: &Item<'_>, step: &str) -> Result<Rows> {
        let variables = self.variables.with([("table", step.to_owned())]);
        if source.mapping()?.get("table").is_some() {
            let table = source.fields(&["table"])?.need("table")?;
            return Ok(Rows::Table(
                headrace_sql::parse_table_name(&variables.item(&table)?).map_err(|error| table.locate(error))?.0,
            ));
        }
        let keys = source.fields(&landing::KEYS)?;
        if keys.get("location").is_none() {
            keys.need("path")?;
        }
        let Some(folder) = self.folder else {
            return Err(source.invalid("From Python, a bronze step's source is a DataFrame."));
        };
        Ok(Rows::Files(Box::new(Read::of(keys, &variables, self.timeslice, folder)?.with_schema()?)))
    }
}
