//! Where else a node's result goes: its materializations, and the feature store.

use std::collections::BTreeSet;
use std::path::Path;

use futures::FutureExt;
use headrace_flow::Inspector;
use headrace_flow::feature_group::{Definition, name_of};
use headrace_flow::item::{Fields, Item};
use headrace_flow::yaml;
use headrace_plan::command::{
    FeatureGroupMode, Merge, MergeAction, MergeClause, SaveMode, WriteFeatureGroup, WriteTarget,
};
use headrace_plan::relation::TableName;
use headrace_plan::shorthand::{Steps, all, binary, qualified, same_name};
use headrace_plan::{Command, Error, Expr, Relation, Result};
use headrace_storage::Location;
use headrace_storage::write::files;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::marks::StoredBatch;
use super::node::public_digest;
use super::template::Filler;
use super::{iceberg, postgres};
use crate::document::{digest, to_json};
use crate::driver::{Driver, count_all, differences, field, read_path, write_of};

const KEYS: [&str; 7] = ["type", "table", "mode", "create_table", "enabled", "unique_keys", "partition_by"];
const GROUP_MODES: [(&str, FeatureGroupMode); 3] = [
    ("overwrite", FeatureGroupMode::Overwrite),
    ("append", FeatureGroupMode::Append),
    ("merge", FeatureGroupMode::Merge),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Target {
    Files(Files),
    Iceberg(Files, iceberg::Table),
    Postgres(Box<postgres::Output>),
    /// `group` is in the shape that a Flow gives it.
    FeatureStore {
        group: serde_json::Value,
        start_date: Option<String>,
        end_date: Option<String>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Files {
    format: String,
    path: String,
    pub(super) mode: Mode,
    pub(super) unique_keys: Vec<String>,
    pub(super) partition_by: Vec<String>,
    pub(super) may_create: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Mode {
    Append,
    Overwrite,
    Upsert,
    InsertOverwrite,
}

/// A stored result on its way to a target.
#[derive(Debug, Serialize, Deserialize)]
pub struct Publication {
    pub(super) result: String,
    pub(super) target: Target,
    /// A folder that is this result's and this target's alone.
    pub(super) journal: String,
    /// For the target to store with the rows.
    pub(super) receipt: Option<Receipt>,
    /// The incremental sources upstream.
    pub(super) batches: Vec<StoredBatch>,
}

/// The marks of the incremental sources that a node's rows came from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// Names the node.
    pub key: String,
    pub text: String,
}

impl Target {
    /// The targets that are enabled. `group` has a feature group's project and name.
    pub fn read_all(keys: Fields<'_>, group: Option<(&str, &str)>, filler: Filler<'_>) -> Result<Vec<Self>> {
        let one = keys.filled("materialization").map(|item| item.mapping()).transpose()?;
        let settings = one.filter(|one| group.is_some() && one.get("table").is_none());
        let one = one.filter(|_| settings.is_none());
        if let (Some(_), Some(list)) = (one, keys.filled("materializations")) {
            return Err(list.invalid("A node has `materialization` or `materializations`, not both."));
        }
        let mut targets = Vec::new();
        if let Some((project, name)) = group {
            targets.push(Self::feature_store(keys, settings, (project, name), filler)?);
        }
        for target in one.into_iter().chain(keys.list("materializations", |item| item.mapping())?) {
            if target.flag_or("enabled", true)? {
                targets.push(Self::read(target, filler)?);
            }
        }
        Ok(targets)
    }

    fn read(keys: Fields<'_>, filler: Filler<'_>) -> Result<Self> {
        let types = ["delta", "parquet", "iceberg", "postgresql", "postgres"].map(|name| (name, name));
        let format = keys.optional("type", |item| item.choice(&types))?.unwrap_or("iceberg");
        if format.starts_with("postgres") {
            return postgres::Output::read(keys, filler).map(Box::new).map(Self::Postgres);
        }
        keys.only(&KEYS, &["description"])?;
        let modes = [
            ("append", Mode::Append),
            ("overwrite", Mode::Overwrite),
            ("upsert", Mode::Upsert),
            ("insert_overwrite", Mode::InsertOverwrite),
        ];
        let files = Files {
            format: format.to_owned(),
            path: filler.text(&keys.need("table")?)?,
            mode: keys.optional("mode", |item| item.choice(&modes))?.unwrap_or(Mode::Append),
            unique_keys: keys.list("unique_keys", |item| item.name())?,
            partition_by: keys.list("partition_by", |item| item.name())?,
            may_create: keys.flag_or("create_table", true)?,
        };
        match files.mode {
            Mode::Upsert if format == "parquet" => {
                Err(keys.need("mode")?.invalid("A `parquet` target has no `upsert`. Use `delta`."))
            }
            Mode::Upsert if files.unique_keys.is_empty() => Err(keys.missing("unique_keys")),
            Mode::InsertOverwrite if files.partition_by.is_empty() => Err(keys.missing("partition_by")),
            _ if format == "iceberg" => Ok(Self::Iceberg(files, iceberg::Table::of_target(keys, filler)?)),
            _ => Ok(Self::Files(files)),
        }
    }

    fn feature_store(
        keys: Fields<'_>,
        settings: Option<Fields<'_>>,
        (project, name): (&str, &str),
        filler: Filler<'_>,
    ) -> Result<Self> {
        let entity = keys.need("entity")?;
        let entity = match entity.is_mapping() {
            true => to_json(entity.value),
            false => json!({"name": entity.name()?, "join_keys": [format!("{}_id", entity.name()?)]}),
        };
        let features = match keys.get("features") {
            Some(features) if features.is_mapping() => {
                features.mapping()?.iter().map(|item| item.key.to_owned()).collect()
            }
            _ => keys.list("features", name_of)?,
        };
        let mut group =
            json!({"name": name, "project": project, "entity": entity, "features": features, "materialization": {}});
        // `enabled` concerns a table, and these settings have none.
        for item in settings.iter().flat_map(Fields::iter).filter(|item| item.key != "enabled") {
            group["materialization"][item.key] = match item.key {
                // Seeknal's nodes describe each store, where its Flows have a flag.
                "offline" | "online" if item.is_mapping() => {
                    let store = item.mapping()?;
                    if item.key == "offline" {
                        store
                            .only(&["enabled", "format", "mode"], &[])?
                            .optional("format", |format| format.choice(&[("parquet", ())]))?;
                        group["mode"] = store.get("mode").map(|mode| to_json(mode.value)).into();
                    }
                    store.flag_or("enabled", true)?.into()
                }
                _ => to_json(item.value),
            };
        }
        if let Some(mode) = keys.get("mode") {
            group["mode"] = mode.text()?.into();
        }
        // The lines of that text are not the file's.
        let checked = yaml::parse(&group.to_string()).and_then(|document| read_group(&document).map(drop));
        checked.map_err(|error| Error { places: Vec::new(), ..error })?;
        let date = |name| filler.templates.arguments.date(name).map(|date| date.map(|date| date.to_string()));
        Ok(Self::FeatureStore { group, start_date: date("start_date")?, end_date: date("end_date")? })
    }

    /// The same target, inside an environment's `folder`.
    pub fn within(&self, folder: &Path) -> Self {
        let mut target = self.clone();
        match &mut target {
            Self::Files(files) => {
                let parts = files.path.split(['/', ':']).filter(|part| !["", "."].contains(part));
                let inside: Vec<&str> = parts.map(|part| if part == ".." { "up" } else { part }).collect();
                (files.path, files.may_create) = (folder.join(inside.join("/")).display().to_string(), true);
            }
            Self::Iceberg(files, table) => {
                table.move_to(&folder.file_name().unwrap_or_default().to_string_lossy());
                (files.path, files.may_create) = (table.name(), true);
            }
            Self::Postgres(output) => output.move_to(&folder.file_name().unwrap_or_default().to_string_lossy()),
            Self::FeatureStore { group, .. } => {
                group["materialization"]["offline_store"] = serde_json::Value::Null;
                group["materialization"]["offline_store_path"] =
                    folder.join("feature_store").display().to_string().into();
            }
        }
        target
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Files(files) | Self::Iceberg(files, _) => &files.path,
            Self::Postgres(output) => &output.name,
            Self::FeatureStore { .. } => "the feature store",
        }
    }

    /// What the state knows it by, of which `written` has those that hold the result. However else it is edited, a
    /// table that has a result is not to get it appended.
    pub(super) fn key(&self, written: Option<&BTreeSet<String>>) -> Result<String> {
        let whole = public_digest(self)?;
        let is_known = written.is_some_and(|written| written.contains(&whole));
        if self.appends() && !is_known { self.address() } else { Ok(whole) }
    }

    /// Stands for where its rows go, whatever its mode and options.
    pub(super) fn address(&self) -> Result<String> {
        match self {
            Self::Files(files) => digest(&(&files.format, files.path.trim_start_matches("./").trim_end_matches('/'))),
            Self::FeatureStore { group, start_date, end_date } => {
                let store = &group["materialization"];
                digest(&(
                    &group["project"],
                    &group["entity"],
                    &store["offline"],
                    &store["offline_store"],
                    &store["offline_store_path"],
                    start_date,
                    end_date,
                ))
            }
            _ => digest(&self.place()),
        }
    }

    pub(super) fn appends(&self) -> bool {
        match self {
            Self::Files(files) | Self::Iceberg(files, _) => files.mode == Mode::Append,
            Self::Postgres(_) => false,
            Self::FeatureStore { group, .. } => group_mode(group) == Ok(FeatureGroupMode::Append),
        }
    }

    /// Tells it from a node's other targets, whatever its mode.
    pub(super) fn place(&self) -> String {
        match self {
            Self::Iceberg(_, table) => table.place(),
            Self::Postgres(output) => output.place(),
            _ => self.name().to_owned(),
        }
    }

    /// How it would lose rows, if it got only those past some value of `time_column`.
    pub(super) fn loss(&self, time_column: &str) -> Option<String> {
        match self {
            Self::Files(files) | Self::Iceberg(files, _) => match files.mode {
                Mode::Overwrite => Some("`overwrite` replaces them".to_owned()),
                Mode::InsertOverwrite if !files.partition_by.iter().any(|name| same_name(name, time_column)) => {
                    Some(format!("`insert_overwrite` replaces partitions, and these are not by `{time_column}`"))
                }
                _ => None,
            },
            Self::Postgres(output) => output.loss(time_column),
            Self::FeatureStore { group, .. } => {
                (group_mode(group) == Ok(FeatureGroupMode::Overwrite)).then(|| "`overwrite` replaces them".to_owned())
            }
        }
    }

    /// Whether new rows take the place of those with the same or a later time.
    fn replaces_by_time(&self) -> bool {
        match self {
            Self::Files(files) | Self::Iceberg(files, _) => files.mode == Mode::InsertOverwrite,
            Self::Postgres(output) => output.deletes_by_time(),
            Self::FeatureStore { .. } => false,
        }
    }

    /// The same target, for a result that is to be all of its rows.
    pub(super) fn replacing(&self) -> Self {
        let mut target = self.clone();
        match &mut target {
            Self::Files(files) | Self::Iceberg(files, _) => files.mode = Mode::Overwrite,
            Self::Postgres(output) => output.replace_rows(),
            Self::FeatureStore { group, .. } => group["mode"] = "overwrite".into(),
        }
        target
    }
}

fn group_mode(group: &serde_json::Value) -> Result<FeatureGroupMode> {
    let document = yaml::parse(&group.to_string())?;
    read_group(&document).map(|(_, mode)| mode)
}

fn read_group(document: &yaml::Node) -> Result<(Definition<'_>, FeatureGroupMode)> {
    let definition = Definition::read(Item::new("feature_group", document))?;
    let mode = definition.mode.map(|mode| mode.choice(&GROUP_MODES)).transpose()?;
    Ok((definition, mode.unwrap_or(FeatureGroupMode::Overwrite)))
}

impl Driver<'_> {
    pub async fn publish(&self, Publication { result, target, journal, receipt, batches }: &Publication) -> Result<()> {
        let rows = read_path("parquet", result);
        if target.replaces_by_time() {
            self.check_keeps_times(&rows, batches).boxed().await?;
        }
        match target {
            Target::Files(target) => {
                self.write_files(rows, target, journal).await?;
                // Until it is there, the journal tells that the rows are.
                let Some(Receipt { key, text }) = receipt else { return Ok(()) };
                files::put(self.stores, &self.receipt_file(target, key)?, text.clone().into_bytes()).await
            }
            Target::Iceberg(how, table) => {
                self.write_iceberg(rows, (how, table), journal, receipt.as_ref()).boxed().await
            }
            Target::Postgres(output) => self.write_postgres(rows, output, journal, receipt.as_ref()).boxed().await,
            Target::FeatureStore { group, start_date, end_date } => {
                let document = yaml::parse(&group.to_string())?;
                let (definition, mode) = read_group(&document)?;
                let query = definition.stored_form(rows, self).await?;
                let (start_date, end_date) = (start_date.clone(), end_date.clone());
                let write = WriteFeatureGroup { query, group: definition.group, mode, start_date, end_date };
                self.once(journal, Command::WriteFeatureGroup(write)).await.map(drop)
            }
        }
    }

    pub async fn receipts(&self, asked: &[(Target, String)]) -> Vec<Result<Option<String>>> {
        let mut texts = Vec::new();
        for (target, key) in asked {
            texts.push(self.receipt(target, key).await);
        }
        texts
    }

    async fn receipt(&self, target: &Target, key: &str) -> Result<Option<String>> {
        match target {
            Target::Files(target) => {
                let content = files::get(self.stores, &self.receipt_file(target, key)?).await?;
                Ok(content.map(|content| String::from_utf8_lossy(&content).into_owned()))
            }
            Target::Iceberg(_, table) => self.iceberg_receipt(table, key).boxed().await,
            Target::Postgres(output) => output.receipt(key).boxed().await,
            Target::FeatureStore { .. } => Ok(None),
        }
    }

    fn receipt_file(&self, target: &Files, key: &str) -> Result<Location> {
        self.locate(&target.path)?.join(&format!("_headrace_marks_v1_{}", digest(&key)?))
    }

    async fn write_files(&self, rows: Relation, files: &Files, journal: &str) -> Result<()> {
        let Files { format, path, mode, unique_keys, partition_by, may_create } = files;
        let stored = self.existing(&read_path(format, path)).await?;
        if stored.is_none() && !may_create {
            return Err(Error::invalid(format!("`{path}` does not exist, and `create_table` is false.")));
        }
        // Delta checks this itself. The types of partition columns are only guessed from folders' names.
        if let Some(stored) = stored.as_ref().filter(|_| format == "parquet" && *mode != Mode::Overwrite) {
            let data = |fields: &[headrace_plan::Field]| {
                let is_partition = |name: &str| partition_by.iter().any(|own| own.eq_ignore_ascii_case(name));
                fields.iter().filter(|own| !is_partition(&own.name)).cloned().collect::<Vec<_>>()
            };
            let found = differences(&data(stored), &data(&self.columns(&rows).await?));
            if !found.is_empty() {
                return Err(Error::invalid(format!(
                    "The result does not fit the files in `{path}`: {}.",
                    found.join("; ")
                )));
            }
        }
        if *mode == Mode::Upsert {
            self.check_unique(&rows, unique_keys).await?;
            if let Some(stored) = &stored {
                let fields = self.columns(&rows).await?;
                if let Some(new) = fields.iter().find(|own| field(stored, &own.name).is_none()) {
                    return Err(Error::invalid(format!("`{path}` has no column `{}` to upsert into.", new.name)));
                }
                return self.command(upsert(rows, path, unique_keys)).await.map(drop);
            }
        }
        let save_mode =
            if matches!(mode, Mode::Append | Mode::Upsert) { SaveMode::Append } else { SaveMode::Overwrite };
        let mut write = write_of(rows, WriteTarget::Path(path.clone()), Some(format), save_mode);
        write.partition_by.clone_from(partition_by);
        if *mode == Mode::InsertOverwrite {
            write.options = [("partitionOverwriteMode", "dynamic")].into_iter().collect();
        }
        self.once(journal, Command::Write(write)).await.map(drop)
    }

    pub(super) async fn check_unique(&self, rows: &Relation, keys: &[String]) -> Result<()> {
        let groups = rows.clone().aggregate(keys.iter().map(Expr::column).collect(), vec![count_all().alias("__rows")]);
        let repeated =
            self.count(groups.filter(binary(Expr::column("__rows"), ">", Expr::int(1))), Vec::new()).await?[0];
        if repeated == 0 {
            return Ok(());
        }
        Err(Error::failed(format!(
            "The `unique_keys` ({}) are not unique in the result: {repeated} of their values repeat.",
            keys.join(", ")
        )))
    }
}

fn upsert(rows: Relation, path: &str, keys: &[String]) -> Command {
    let side = |side: &str, key: &String| qualified(side, Expr::column(key));
    let set_all = || vec![MergeClause { condition: None, action: MergeAction::SetAll }];
    Command::Merge(Box::new(Merge {
        table: TableName(vec![
            "delta".to_owned(),
            if path.contains('/') { path.to_owned() } else { format!("./{path}") },
        ]),
        alias: Some("old".to_owned()),
        source: rows.alias("new"),
        condition: all(keys.iter().map(|key| binary(side("old", key), "<=>", side("new", key)))),
        matched: set_all(),
        not_matched: set_all(),
        not_matched_by_source: Vec::new(),
    }))
}
