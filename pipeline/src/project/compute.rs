//! A node's result, from its source or its SQL.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use headrace_catalog::QueryRunner;
use headrace_plan::command::{SaveMode, WriteTarget};
use headrace_plan::relation::{Cte, Source as Opened, TableName};
use headrace_plan::shorthand::Steps;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{Command, DataType, Dialect, Error, Expr, Field, Relation, Result, Statement};
use headrace_resolver::{Catalog, Context, Table, own_fields};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::marks::{Mark, Range, Timed};
use super::source::Source;
use crate::driver::{Driver, read_path, rows_written, write_of};
use crate::sniff::{distinct_names, replaced};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Computation {
    Read(Source),
    /// With `names_source`, the first input is also called `source`.
    Query {
        sql: String,
        inputs: Vec<String>,
        names_source: bool,
    },
    /// The Parquet at this path.
    Stored(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Computed {
    pub(super) id: String,
    pub(super) computation: Computation,
}

/// Each column's name and type.
pub type Columns = Vec<(String, String)>;

/// The files and tables that a node's SQL names itself, each with what stood for its data.
pub type Reads = Vec<(Source, Option<String>)>;

/// A catalog that notes what is opened through it.
struct Noting<'a> {
    catalog: &'a dyn Catalog,
    opened: Mutex<Vec<Opened>>,
}

#[async_trait]
impl Catalog for Noting<'_> {
    async fn open(&self, source: &Opened) -> Result<Table> {
        self.opened.lock().push(source.clone());
        self.catalog.open(source).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub rows: u64,
    pub columns: Columns,
    pub notes: Vec<String>,
    /// The greatest time among an incremental source's rows.
    pub mark: Option<Mark>,
    pub reads: Reads,
}

impl Driver<'_> {
    /// `None` for a node whose input has a fault.
    pub async fn check(&mut self, nodes: &[Computed]) -> Vec<Option<Result<Columns>>> {
        let mut verdicts = Vec::new();
        for node in nodes {
            let is_known = |id: &String| self.scope.temp_views.contains_key(&id.to_lowercase());
            let can_plan =
                !matches!(&node.computation, Computation::Query { inputs, .. } if !inputs.iter().all(is_known));
            verdicts.push(if can_plan { Some(self.define(node).await) } else { None });
        }
        verdicts
    }

    /// `range` is the part to read of an incremental source.
    pub async fn store(&mut self, node: &Computed, inputs: &[Computed], folder: &str, range: &Range) -> Result<Stored> {
        for input in inputs {
            self.define(input).await?;
        }
        let mut notes = Vec::new();
        let (rows, columns, timed) = self.result(node, range, &mut notes).await?;
        if matches!(node.computation, Computation::Read(_))
            && let Some(rows) = self.copy_files(&rows, folder).await?
        {
            return Ok(Stored { rows, columns, notes, mark: None, reads: Vec::new() });
        }
        let is_query = matches!(node.computation, Computation::Query { .. });
        let reads = if is_query { self.direct_reads(&rows, inputs).boxed().await? } else { Vec::new() };
        let write = write_of(rows, WriteTarget::Path(folder.to_owned()), Some("parquet"), SaveMode::Overwrite);
        let rows = rows_written(&self.command(Command::Write(write)).await?);
        let mark = match timed {
            Some(timed) => Some(self.mark_of(timed, range, read_path("parquet", folder), &mut notes).await?),
            None => None,
        };
        Ok(Stored { rows, columns, notes, mark, reads })
    }

    /// What `rows` read beside their `inputs`.
    async fn direct_reads(&self, rows: &Relation, inputs: &[Computed]) -> Result<Reads> {
        let noting = Noting { catalog: &self.catalog, opened: Mutex::default() };
        own_fields(rows, &Context { catalog: &noting, ..self.context() }).await?;
        let is_result = |path: &String| {
            inputs.iter().any(|input| matches!(&input.computation, Computation::Stored(own) if own == path))
        };
        let mut opened = noting.opened.into_inner();
        opened.retain(|source| !matches!(source, Opened::Files { paths, .. } if paths.iter().all(is_result)));
        let sources: Vec<Source> = opened.iter().flat_map(Source::behind).collect();
        let stamps = self.stamps(&sources).await;
        Ok(sources.into_iter().zip(stamps).collect())
    }

    /// Makes the node's result a view, under its id.
    async fn define(&mut self, node: &Computed) -> Result<Columns> {
        let (rows, columns, _) = self.result(node, &Range::default(), &mut Vec::new()).await?;
        let view = self.view(&node.id, &rows).await?;
        self.scope.temp_views.insert(node.id.to_lowercase(), view);
        Ok(columns)
    }

    /// The rows as DuckDB would store them: under distinct names, and with `HUGEINT` as `DOUBLE`.
    async fn result(
        &mut self,
        node: &Computed,
        range: &Range,
        notes: &mut Vec<String>,
    ) -> Result<(Relation, Columns, Option<Timed>)> {
        let mut timed = None;
        let (mut rows, inputs) = match &node.computation {
            Computation::Read(source) if let Some(name) = source.time_column() => {
                (timed.insert(self.timed(source, name, notes).boxed().await?).within(range), None)
            }
            Computation::Read(source) => (self.open_source(source, notes).await?, None),
            Computation::Query { sql, inputs, names_source } => (self.query(sql, inputs, *names_source)?, Some(inputs)),
            Computation::Stored(path) => (read_path("parquet", path), None),
        };
        let semantics = self.semantics().in_stage(&node.id, Dialect::DuckDb);
        let fields =
            own_fields(&rows, &Context { semantics: &semantics, ..self.context() }).await.map_err(|mut error| {
                if let (Some("TABLE_OR_VIEW_NOT_FOUND"), Some(inputs)) = (error.class.as_deref(), inputs) {
                    error.message += &format!(
                        " The node's inputs are: {}.",
                        if inputs.is_empty() { "none".to_owned() } else { inputs.join(", ") }
                    );
                }
                error
            })?;
        let names = distinct_names(fields.iter().map(|field| field.name.clone()));
        if names.iter().zip(&fields).any(|(name, field)| *name != field.name) {
            rows = Relation::Alias { input: Box::new(rows), name: "result".to_owned(), columns: names.clone() };
        }
        let (mut casts, mut columns) = (Vec::new(), Vec::new());
        for (name, Field { data_type, .. }) in names.into_iter().zip(fields) {
            let stored = data_type.map_leaves(&|leaf| match leaf {
                DataType::HugeInt => DataType::Double,
                DataType::Null => DataType::Int,
                other => other.clone(),
            });
            columns.push((name.clone(), headrace_sql::duckdb_type_name(&stored).to_string()));
            if stored != data_type {
                casts.push((name.clone(), Expr::column(name).cast(stored)));
            }
        }
        Ok((replaced(rows, casts).labelled(&node.id, Dialect::DuckDb), columns, timed))
    }

    /// The last statement, with the inputs and the earlier statements' views around it as CTEs.
    fn query(&mut self, sql: &str, inputs: &[String], names_source: bool) -> Result<Relation> {
        let input = |(name, id): (String, &String)| {
            let parts = id.splitn(2, '.').map(str::to_owned).collect();
            Cte { name, columns: Vec::new(), query: Relation::table(TableName(parts)) }
        };
        let others =
            [(inputs.len() == 1, "__THIS__"), (names_source, "source")].into_iter().filter(|(applies, _)| *applies);
        let numbered = inputs.iter().enumerate().map(|(number, id)| (format!("input_{number}"), id));
        let mut views: Vec<Cte> = numbered
            .chain(others.filter_map(|(_, name)| Some((name.to_owned(), inputs.first()?))))
            .map(input)
            .collect();
        let mut result = None;
        for statement in headrace_sql::parse_script(sql, Dialect::DuckDb)? {
            let (name, columns, query) = match statement {
                Statement::Query(query) => {
                    result = Some((query, views.len()));
                    continue;
                }
                Statement::Session(SessionStatement::CreateFunction { name, function, .. }) => {
                    self.scope.functions.insert(name.to_lowercase(), Arc::new(function));
                    continue;
                }
                Statement::Session(SessionStatement::CreateTempView { name, columns, query, .. }) => {
                    (name, columns, query)
                }
                // In Seeknal these last as long as the run, so they are not for the catalog.
                Statement::Command(command) => match *command {
                    Command::CreateView { name, columns, query, .. } => (name.0.join("."), columns, query),
                    Command::CreateTable(table) if let Some(query) = table.query.clone() => {
                        (table.name.0.join("."), Vec::new(), query)
                    }
                    Command::DropView { .. } | Command::DropTable { .. } => continue,
                    _ => return Err(not_a_query()),
                },
                _ => return Err(not_a_query()),
            };
            views.push(Cte { name, columns, query });
        }
        let (query, known) = result.ok_or_else(|| Error::invalid("The node's SQL has no query to give its result."))?;
        views.truncate(known);
        Ok(views.into_iter().rfold(query, |body, view| Relation::With {
            ctes: vec![view],
            recursive: false,
            body: Box::new(body),
        }))
    }
}

fn not_a_query() -> Error {
    Error::unsupported("A node's SQL may hold only queries, CREATE VIEW, CREATE TABLE ... AS and CREATE MACRO.")
}
