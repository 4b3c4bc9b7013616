//! A source node: how it is written, what stands for its data, and how it is opened.

use std::collections::BTreeMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::try_join_all;
use headrace_catalog::QueryRunner;
use headrace_delta::DeltaTable;
use headrace_flow::Inspector;
use headrace_flow::item::{Fields, Item};
use headrace_flow::yaml::{self, Value};
use headrace_functions::errors::OrError;
use headrace_plan::error::near_miss;
use headrace_plan::relation::{Options, Source as Opened};
use headrace_plan::settings;
use headrace_plan::{DataType, Dialect, Error, ErrorKind, Expr, Relation, Result};
use headrace_storage::{FileEntry, FileTable, Location, matching_files, partition};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::template::{Filler, has_placeholder};
use super::{iceberg, postgres};
use crate::document::digest;
use crate::driver::{Driver, field, names, read_files, read_path};
use crate::sniff::{CSV_PARAMS, JSON_PARAMS, Request, replaced};

const REFUSED: &[&str] = &["excel", "sqlite", "starrocks", "bigquery", "snowflake", "redshift"];
/// Options of DuckDB's readers that would change the result. Any other unknown param is there for templates.
const REFUSED_PARAMS: &[&str] = &[
    "allow_quoted_nulls",
    "auto_detect",
    "auto_type_candidates",
    "binary_as_string",
    "column_names",
    "column_types",
    "columns",
    "dtypes",
    "file_row_number",
    "filename",
    "force_not_null",
    "hive_partitioning",
    "hive_types",
    "ignore_errors",
    "names",
    "normalize_names",
    "null_padding",
    "store_rejects",
    "thousands",
    "types",
    "union_by_name",
];
const CONCURRENT_LOOKUPS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Csv,
    Json,
    Parquet,
    Delta,
    Hive,
    Remote,
}

/// A table on a server. Only these can be incremental.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Remote {
    Postgres(Box<postgres::Input>),
    Iceberg(Box<iceberg::Table>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    kind: Kind,
    table: String,
    /// Those that say how to read it.
    params: BTreeMap<String, String>,
    declared: Vec<(String, DataType)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remote: Option<Remote>,
    /// Makes it incremental.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time_column: Option<String>,
}

impl Source {
    pub(super) fn read(keys: Fields<'_>, filler: Filler<'_>) -> Result<Self> {
        let item = keys.need("source")?;
        let name = item.text()?.trim().to_lowercase();
        if REFUSED.contains(&name.as_str()) {
            return Err(item.unsupported(format!("Headrace does not read sources of the type `{name}`.")));
        }
        let columns = keys.get("columns").filter(Item::is_mapping).map(|columns| columns.mapping()).transpose()?;
        let declared = columns.iter().flat_map(Fields::iter).filter_map(|column| declared_type(column).transpose());
        let declared = declared.collect::<Result<_>>()?;
        let freshness = keys
            .or_empty("freshness")
            .mapping()?
            .only(&["time_column"], &["warn_after", "error_after"])?
            .get("time_column");
        let remote = match name.as_str() {
            "postgresql" | "postgres" => Some(Remote::Postgres(Box::new(postgres::Input::read(keys, filler)?))),
            "iceberg" => Some(Remote::Iceberg(Box::new(iceberg::Table::of_source(keys, filler)?))),
            _ => None,
        };
        if let Some(remote) = remote {
            let table = keys.filled("table").map_or(Ok(String::new()), |table| filler.text(&table))?;
            let time_column = freshness.map(|column| column.name()).transpose()?.filter(|_| remote.is_table());
            let params = BTreeMap::new();
            return Ok(Self { kind: Kind::Remote, table, params, declared, remote: Some(remote), time_column });
        }
        let kinds = [("csv", Kind::Csv), ("parquet", Kind::Parquet), ("json", Kind::Json), ("jsonl", Kind::Json)];
        let kind = item.choice(&[&kinds[..], &[("hive", Kind::Hive), ("delta", Kind::Delta)]].concat())?;
        if let Some(item) =
            ["connection", "query"].iter().find_map(|key| keys.get(key).or(filler.params.get(key))).or(freshness)
        {
            return Err(
                item.invalid(format!("`{}` is for database sources, and does not apply to `{name}`.", item.key))
            );
        }
        let table = keys.filled("table").or(filler.params.get("path")).ok_or_else(|| keys.missing("table"))?;

        let known = match kind {
            Kind::Csv => CSV_PARAMS,
            Kind::Json => JSON_PARAMS,
            _ => &[],
        };
        let mut given = filler.profile.defaults(&name)?;
        for item in filler.params.iter() {
            if matches!(item.value, Value::Scalar(_)) || known.contains(&item.key) {
                given.push((item.key.to_owned(), filler.text(&item)?));
            } else if REFUSED_PARAMS.contains(&item.key) {
                given.push((item.key.to_owned(), String::new()));
            }
        }
        let mut params = BTreeMap::new();
        for (key, value) in given {
            let key = if ["delim", "sep"].contains(&key.as_str()) { "delimiter".to_owned() } else { key };
            if known.contains(&key.as_str()) {
                let is_flag = ["header", "all_varchar"].contains(&key.as_str());
                let node = yaml::Node { line: item.line, value: Value::Scalar(value.clone()) };
                let value = if is_flag { Item::new(&key, &node).flag()?.to_string() } else { value };
                params.insert(key, if value == "\\t" { "\t".to_owned() } else { value });
            } else if has_placeholder(&table.text()?, &key)
                || key == "auto_detect" && value.eq_ignore_ascii_case("true")
            {
                continue;
            } else if REFUSED_PARAMS.contains(&key.as_str()) {
                return Err(Error::unsupported(format!("Headrace does not support the param `{key}` of a source.")));
            } else if key.len() > 5 && near_miss(&key, known).is_some() {
                return Err(
                    Error::invalid(format!("`{key}` is not a param of `{name}` sources.")).suggesting(&key, known)
                );
            }
        }
        Ok(Self { kind, table: filler.text(&table)?, params, declared, remote: None, time_column: None })
    }

    /// What stamps the files or the table that a query has opened. Nothing reads through these.
    pub(super) fn behind(opened: &Opened) -> Vec<Self> {
        let (kind, tables) = match opened {
            Opened::Table { name, .. } => (Kind::Hive, vec![name.to_string()]),
            Opened::Files { format, paths, .. } if format == "delta" => (Kind::Delta, paths.clone()),
            Opened::Files { paths, .. } => (Kind::Parquet, paths.clone()),
            Opened::FeatureGroup { .. } => return Vec::new(),
        };
        let source = |table| Self {
            kind,
            table,
            params: BTreeMap::new(),
            declared: Vec::new(),
            remote: None,
            time_column: None,
        };
        tables.into_iter().map(source).collect()
    }

    pub(super) fn time_column(&self) -> Option<&str> {
        self.time_column.as_deref()
    }

    /// Whether nothing stands for its data, so that it always runs.
    pub(super) fn is_live(&self) -> bool {
        matches!(self.remote.as_ref(), Some(Remote::Postgres(_)))
    }

    /// What the mark of an incremental source is of.
    pub(super) fn origin(&self) -> String {
        let table = match self.remote.as_ref() {
            Some(Remote::Postgres(input)) => input.place(),
            Some(Remote::Iceberg(table)) => table.place(),
            None => self.table.clone(),
        };
        format!("{} of {table}", self.time_column().unwrap_or_default())
    }
}

impl Remote {
    /// Otherwise it is a query.
    fn is_table(&self) -> bool {
        match self {
            Self::Postgres(input) => input.is_table(),
            Self::Iceberg(_) => true,
        }
    }
}

/// The type that a column is given, unless the text is a description.
fn declared_type(column: Item<'_>) -> Result<Option<(String, DataType)>> {
    let Value::Scalar(text) = column.value else { return Ok(None) };
    if text.split('(').next().is_none_or(|word| word.contains(char::is_lowercase)) {
        return Ok(None);
    }
    match headrace_sql::parse_data_type(text, Dialect::DuckDb) {
        Ok(data_type) => Ok(Some((column.key.to_owned(), data_type))),
        Err(error) if error.kind == ErrorKind::Unsupported && !text.contains(' ') => Err(column.locate(error)),
        Err(_) => Ok(None),
    }
}

/// The folder above the `column=value` folders, if all `files` are in such.
fn partitioned_root(files: &[FileEntry]) -> Option<Location> {
    let root = |file: &FileEntry| {
        let folders = std::iter::successors(file.location.parent(), Location::parent);
        folders.take_while(|folder| partition::parse_segment(folder.name()).is_some()).last()?.parent()
    };
    let first = root(files.first()?)?;
    files.iter().all(|file| root(file).as_ref() == Some(&first)).then_some(first)
}

impl Driver<'_> {
    /// The files of a path, a folder or a glob, in which `**` is any depth of folders, as in DuckDB.
    async fn source_files(&self, source: &Source) -> Result<Vec<FileEntry>> {
        let (above, name) =
            source.table.split_once("**/").map_or((source.table.as_str(), None), |(above, name)| (above, Some(name)));
        let mut files = matching_files(self.stores, &self.locate(if above.is_empty() { "." } else { above })?).await?;
        if let Some(name) = name {
            let wanted =
                Regex::new(&format!("/{}$", regex::escape(name).replace(r"\*", "[^/]*").replace(r"\?", "[^/]")))
                    .map_err(Error::invalid)?;
            files.retain(|file| wanted.is_match(&file.location.to_string()));
        }
        if files.is_empty() {
            return Err(Error::analysis("PATH_NOT_FOUND", format!("No file matches `{}`.", source.table)));
        }
        Ok(files)
    }

    fn source_table(source: &Source) -> Result<Relation> {
        match source.kind {
            Kind::Hive => headrace_sql::parse_table_name(&source.table).map(Relation::table),
            _ => Ok(read_path("delta", &source.table)),
        }
    }

    /// Stands for the settings that can change a result in DuckDB's dialect.
    pub fn settings_stamp(&self) -> Result<String> {
        let deciding = [
            settings::TIME_ZONE,
            settings::PARQUET_MERGE_SCHEMA,
            settings::ORC_MERGE_SCHEMA,
            settings::PARQUET_BINARY_AS_STRING,
            settings::PARQUET_DATETIME_REBASE,
            settings::PARQUET_INT96_REBASE,
            settings::PARTITION_TYPE_INFERENCE,
        ];
        let given = &self.semantics().settings;
        digest(&deciding.map(|setting| given.text(&setting).map(|value| value.trim().to_lowercase())))
    }

    pub async fn stamps(&self, sources: &[Source]) -> Vec<Option<String>> {
        let mut stamps = Vec::new();
        for source in sources {
            // The fault is reported when the node runs.
            stamps.push(self.stamp(source).await.ok());
        }
        stamps
    }

    async fn stamp(&self, source: &Source) -> Result<String> {
        let describe = |file: &FileEntry| {
            let own = self.locate(".").ok().and_then(|root| file.location.relative_to(&root).map(str::to_owned));
            (own.unwrap_or_else(|| file.location.to_string()), file.size, file.modified)
        };
        match source.kind {
            Kind::Remote => match source.remote.as_ref() {
                Some(Remote::Iceberg(table)) => self.iceberg_version(table).boxed().await,
                Some(Remote::Postgres(_)) | None => Ok(String::new()),
            },
            Kind::Csv | Kind::Json | Kind::Parquet => {
                digest(&self.source_files(source).await?.iter().map(describe).collect::<Vec<_>>())
            }
            Kind::Delta => {
                let table =
                    DeltaTable::open(self.stores, &self.locate(&source.table)?, &Options::default(), self.semantics())
                        .await?;
                digest(&(table.snapshot.metadata().id(), table.version()))
            }
            Kind::Hive => {
                let resolved = headrace_resolver::resolve(&Self::source_table(source)?, &self.context()).await?;
                let mut listing = Vec::new();
                for table in scanned_tables(&resolved.plan)? {
                    for files in table.files().await?.chunks(CONCURRENT_LOOKUPS) {
                        let lookups: Vec<_> = files.iter().map(|file| self.stores.file(&file.location)).collect();
                        for (file, entry) in files.iter().zip(try_join_all(lookups).await?) {
                            listing.push((
                                entry.as_ref().map(describe),
                                file.partition_values.clone(),
                                file.deletions.clone(),
                            ));
                        }
                    }
                }
                listing.sort_by(|a, b| a.0.cmp(&b.0));
                digest(&(&resolved.fields, listing))
            }
        }
    }

    /// The source's rows, in DuckDB's dialect.
    pub(super) async fn open_source(&self, source: &Source, notes: &mut Vec<String>) -> Result<Relation> {
        let mut rows = match source.remote.as_ref() {
            Some(Remote::Postgres(input)) => Some(self.open_postgres(input, &source.declared).boxed().await?),
            Some(Remote::Iceberg(table)) => Some(table.rows()),
            None => None,
        };
        let mut partition_columns = Vec::new();
        if matches!(source.kind, Kind::Csv | Kind::Json | Kind::Parquet) {
            let files = self.source_files(source).await?;
            let mut options = Options::default();
            // The folders that hold the project are not partitions.
            let is_own = |root: &Location| {
                self.locate(".").is_ok_and(|project| project == *root || project.relative_to(root).is_none())
            };
            if let Some(root) = partitioned_root(&files).filter(is_own) {
                let folders =
                    files[0].location.parent().and_then(|folder| folder.relative_to(&root).map(partition::parse_path));
                partition_columns = folders.unwrap_or_default();
                options.set("basePath", root.to_string());
            }
            let request = Request { files: &files, params: &source.params, declared: &source.declared, options };
            rows = Some(match source.kind {
                Kind::Csv => self.read_csv(&request, notes).await?,
                Kind::Json => self.read_json(&request).await?,
                _ => read_files(
                    "parquet",
                    files.iter().map(|file| file.location.to_string()).collect(),
                    None,
                    request.options,
                ),
            });
        }
        let rows = rows.map_or_else(|| Self::source_table(source), Ok)?;
        let label = source.table.clone();
        let fields =
            self.columns(&Relation::Stage { label, dialect: Dialect::DuckDb, body: Box::new(rows.clone()) }).await?;
        let mut casts = BTreeMap::new();
        // DuckDB has one type for whole numbers in folders' names.
        let partitions = partition_columns.iter().filter_map(|(name, _)| field(&fields, name));
        casts.extend(partitions.filter(|own| own.data_type == DataType::Int).map(|own| (&own.name, DataType::Long)));
        for (name, data_type) in &source.declared {
            let Some(own) = field(&fields, name) else {
                let message = format!(
                    "`columns` gives `{name}` a type, but the columns of {} are: {}.",
                    source.table,
                    names(&fields).join(", ")
                );
                return Err(Error::analysis("UNRESOLVED_COLUMN", message).suggesting(name, names(&fields)));
            };
            casts.insert(&own.name, data_type.clone());
        }
        // It also puts the folders' columns in the order of their names.
        let mut order = names(&fields);
        let first = order.len().saturating_sub(partition_columns.len());
        let are_last = order[first..].iter().all(|name| partition_columns.iter().any(|(own, _)| own == name));
        let rows = match are_last && !order[first..].is_sorted() {
            true => {
                order[first..].sort_unstable();
                rows.select(order.into_iter().map(Expr::column).collect())
            }
            false => rows,
        };
        Ok(replaced(rows, casts.into_iter().map(|(name, to)| (name.clone(), Expr::column(name).cast(to))).collect()))
    }
}

fn scanned_tables(plan: &LogicalPlan) -> Result<Vec<FileTable>> {
    let mut tables = Vec::new();
    let visit = plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(
                source_as_provider(&scan.source)
                    .ok()
                    .and_then(|provider| provider.downcast_ref::<FileTable>().cloned()),
            );
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visit.or_error().map(|_| tables)
}
