//! A pipeline file, and the table list that it names or holds.

use std::collections::BTreeMap;
use std::path::Path;

use headrace_flow::item::{Fields, Item};
use headrace_flow::yaml::{self, Node, Value};
use headrace_plan::{Error, Result};
use itertools::Itertools;
use regex::Regex;
use serde_json::json;

use super::dating::Slice;
use super::load::{Destination, Load, Loaded, Origin, Thresholds};
use super::table::{Content, Entry, PROPERTIES, Table};
use super::{Timeslice, Variables};
use crate::document::{mapping_of, read_text};
use crate::graph::{Declared, Graph};
use crate::runner::{Run, ask, counted};
use crate::{Backend, Policy, Task};

const STAGES: [&str; 7] = ["audit_control", "source", "landing", "raw", "base", "curated", "extract"];
const KINDS: [&str; 3] = ["read", "delta_lake", "write"];

pub struct TableList {
    tables: Vec<Table>,
    graph: Graph,
}

/// A later layer wins, key by key.
fn merged<'a>(line: usize, layers: impl IntoIterator<Item = Fields<'a>>) -> Node {
    mapping_of(line, layers.into_iter().flat_map(|layer| layer.iter()))
}

fn entries(list: Item<'_>, defaults: Fields<'_>) -> Result<Vec<Entry>> {
    let mut found = Vec::new();
    for stage in list.mapping()?.only(&STAGES, &["version"])?.iter().filter(|item| item.key != "version") {
        for kind in stage.fields(&KINDS)?.iter() {
            let own_defaults = defaults
                .get(stage.key)
                .map(|item| item.fields(&KINDS))
                .transpose()?
                .and_then(|kinds| kinds.get(kind.key));
            let own_defaults = own_defaults.map(|item| item.mapping()).transpose()?;
            let databases = kind.mapping()?;
            for database in databases.iter().filter(|item| item.key != PROPERTIES) {
                let tables = database.mapping()?;
                for table in tables.iter().filter(|item| item.key != "catalog") {
                    let own = table.mapping()?;
                    let layers = [databases, own]
                        .into_iter()
                        .filter_map(|keys| keys.filled(PROPERTIES))
                        .map(|item| item.mapping());
                    let properties = merged(table.line, layers.collect::<Result<Vec<_>>>()?);
                    let properties = Some(Item::new(PROPERTIES, &properties)).filter(|item| !item.is_empty());
                    let layers = own_defaults.iter().flat_map(Fields::iter).chain(tables.get("catalog"));
                    found.push(Entry {
                        id: format!("{}.{}.{}", stage.key, database.key, table.key),
                        place: [stage.key, kind.key, database.key, table.key].map(str::to_owned),
                        body: mapping_of(
                            table.line,
                            layers.chain(own.iter().filter(|item| *item.value != Value::Null)).chain(properties),
                        ),
                    });
                }
            }
        }
    }
    if found.is_empty() { Err(list.invalid("The table list is empty.")) } else { Ok(found) }
}

/// The ids among `entries` that `wanted`, which may have shell wildcards, names.
fn matching<'a>(wanted: &str, entries: &'a [Entry]) -> Result<Vec<&'a str>> {
    let escaped = regex::escape(wanted).replace(r"\[!", "[^");
    let text = [(r"\*", ".*"), (r"\?", "."), (r"\[", "["), (r"\]", "]"), (r"\-", "-")]
        .iter()
        .fold(escaped, |text, (old, new)| text.replace(old, new));
    let expression =
        Regex::new(&format!("^{text}$")).map_err(|_| Error::invalid(format!("`{wanted}` is not a valid pattern.")))?;
    let ids = || entries.iter().map(|entry| entry.id.as_str());
    let found: Vec<&str> = ids().filter(|id| expression.is_match(id)).collect();
    if found.is_empty() {
        Err(Error::invalid(format!("No table matches `{wanted}`.")).suggesting(wanted, ids()))
    } else {
        Ok(found)
    }
}

impl TableList {
    /// `params` are further variables for its templates.
    pub fn open(file: &Path, timeslice: Timeslice, params: &BTreeMap<String, String>) -> Result<Self> {
        let folder = file.parent().unwrap_or(Path::new(""));
        let read = |file: &Path| yaml::parse_with_nulls(&read_text(file)?).map_err(|error| error.at(file.display()));
        let document = read(file)?;
        let keys = Item::new("pipeline", &document).mapping().and_then(|keys| {
            keys.only(&[&["tables", "defaults", "name"][..], &STAGES].concat(), &["version", "description"])
        });
        let (keys, list) =
            keys.and_then(|keys| Ok((keys, keys.need("tables")?))).map_err(|error| error.at(file.display()))?;
        let apart = match list.value {
            Value::Scalar(name) => Some((read(&folder.join(name))?, folder.join(name))),
            _ => None,
        };
        let (list, list_file) =
            apart.as_ref().map_or((list, file), |(node, file)| (Item::new("tables", node), file.as_path()));
        let project = keys.name_or("name", &file.file_stem().unwrap_or_default().to_string_lossy())?;
        let variables = Variables::default()
            .with([("project", project)])
            .with(params.iter().map(|(name, value)| (name.as_str(), value.clone())));
        let defaults = keys
            .filled("defaults")
            .map_or(Ok(keys), |item| item.fields(&STAGES))
            .map_err(|error| error.at(file.display()))?;
        let entries = entries(list, defaults).map_err(|error| error.at(list_file.display()))?;

        let in_table = |entry: &Entry, error: Error| error.at(format!("the table {}", entry.id));
        let mut inputs: Vec<Vec<String>> = Vec::new();
        for entry in &entries {
            let wanted = Item::new("table", &entry.body)
                .mapping()?
                .list("depends_on", |item| matching(&item.text()?, &entries).map_err(|error| item.locate(error)));
            inputs.push(
                wanted
                    .map_err(|error| in_table(entry, error))?
                    .into_iter()
                    .flatten()
                    .unique()
                    .map(str::to_owned)
                    .collect(),
            );
        }
        let declared: Vec<_> = entries
            .iter()
            .zip(&inputs)
            .map(|(entry, inputs)| Declared { id: &entry.id, inputs, place: list_file.display().to_string() })
            .collect();
        let graph = Graph::new(&declared)?;
        let mut tables = Vec::new();
        for (number, entry) in entries.iter().enumerate() {
            let reader = (0..entries.len()).find(|other| graph.inputs(*other).contains(&number));
            let pair = graph
                .inputs(number)
                .first()
                .map(|source| (*source, number))
                .or(reader.map(|reader| (number, reader)))
                .unwrap_or((number, number));
            let short = |number: usize| entries[number].place[2..].join(".");
            let variables = variables.with([("checkpoint", format!("{}-{}", short(pair.0), short(pair.1)))]);
            let mut table =
                Table::read(entry, &variables, timeslice, folder).map_err(|error| in_table(entry, error))?;
            table.described["depends_on"] = json!(inputs[number]);
            tables.push(table);
        }
        Ok(Self { tables, graph })
    }

    /// Every table with its settings filled in, for programs.
    pub fn to_json(&self) -> serde_json::Value {
        self.tables.iter().map(|table| table.described.clone()).collect()
    }

    /// A line for each table, with the glob that it reads or the place where it lives.
    pub fn explain(&self) -> String {
        let line = |&number: &usize| {
            let (id, Table { content, described, .. }) = (self.graph.id(number), &self.tables[number]);
            let (path, sources) = (described["path"].as_str().unwrap_or("the catalog"), self.graph.inputs(number));
            match content {
                Content::Files(read) => format!(
                    "{id} reads {path}{}\n",
                    read.trigger.as_ref().map(|flag| format!(" once there is {flag}")).unwrap_or_default()
                ),
                _ if sources.is_empty() => format!("{id} is in {path}\n"),
                _ => format!(
                    "{id} is in {path}, and depends on {}\n",
                    sources.iter().map(|source| self.graph.id(*source)).join(", ")
                ),
            }
        };
        self.graph.order().iter().map(line).collect()
    }

    /// Loads every table that can be, or `only` one.
    pub fn run(&self, only: Option<&str>, backend: &dyn Backend) -> Result<()> {
        let only = only.map(|id| self.graph.find(id)).transpose()?;
        let (mut slices, mut loads) = (vec![None; self.tables.len()], BTreeMap::new());
        for &number in self.graph.order() {
            let id = self.graph.id(number);
            let load = self.load(number, &slices).map_err(|error| error.at(format!("the table {id}")))?;
            slices[number] = load.as_ref().and_then(|load| load.slice.clone());
            match load.filter(|_| only.is_none_or(|only| only == number)) {
                Some(load) => drop(loads.insert(number, Task::Load(Box::new(load)))),
                None if only.is_none() && !self.graph.inputs(number).is_empty() => {
                    backend
                        .say(&format!("{id} is not loaded: only a Delta table of files, or of one other table, is."));
                }
                None => {}
            }
        }
        if loads.is_empty() {
            return Err(Error::invalid("There is nothing to load: that takes a `delta_lake` table with `depends_on`."));
        }
        let chosen: Vec<usize> =
            self.graph.order().iter().copied().filter(|number| loads.contains_key(number)).collect();
        let work = |number: usize| {
            let id = self.graph.id(number);
            let Loaded { rows, warnings } = ask(backend, id, &loads[&number])?;
            warnings.iter().for_each(|warning| backend.say(&format!("Warning: in {id}, {warning}.")));
            Ok(rows.map_or_else(|| "nothing to load".to_owned(), |rows| format!("loaded {}", counted(rows, "row"))))
        };
        Run { graph: &self.graph, policy: Policy::THOROUGH, backend }.nodes(&chosen, work, |_, _| Ok(()))
    }

    /// `slices` has what the loads of earlier tables replace.
    fn load(&self, number: usize, slices: &[Option<Slice>]) -> Result<Option<Load>> {
        let (inputs, Table { content: Content::Delta(table, ddl), thresholds, .. }) =
            (self.graph.inputs(number), &self.tables[number])
        else {
            return Ok(None);
        };
        let (mut sources, mut own_slices, mut thresholds) = (Vec::new(), Vec::new(), *thresholds);
        for &input in inputs {
            let source = &self.tables[input];
            let (origin, slice) = match &source.content {
                Content::Files(read) => (Origin::Files(Box::new(read.clone().with_schema()?)), read.slice()?),
                Content::Delta(other, _) if inputs.len() == 1 => {
                    (Origin::Table(other.name.clone()), slices[input].clone())
                }
                _ => return Ok(None),
            };
            if matches!(origin, Origin::Files(_)) && thresholds == [Thresholds::default(); 2] {
                thresholds = source.thresholds;
            }
            sources.push(origin);
            own_slices.push(slice);
        }
        if !own_slices.iter().all_equal() {
            return Err(Error::invalid(
                "Its sources have different date masks, so no one slice of it holds their rows.",
            ));
        }
        let ddl = ddl
            .as_ref()
            .map(|(file, variables)| variables.render(&read_text(file)?).map_err(|error| error.at(file.display())))
            .transpose()?;
        let (is_idle, [warning, exception]) = (sources.is_empty() && ddl.is_none(), thresholds);
        Ok((!is_idle).then(|| Load {
            sources,
            slice: own_slices.pop().flatten(),
            table: Destination { ddl, ..table.clone() },
            warning,
            exception,
        }))
    }
}
