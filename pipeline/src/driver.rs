//! What a task can do: resolve, query and write, as the statement that carries it.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use headrace_catalog::{Batches, Outcome, QueryRunner, SessionCatalog};
use headrace_flow::Inspector;
use headrace_functions::Semantics;
use headrace_plan::command::{SaveMode, Write, WriteTarget};
use headrace_plan::relation::{Options, SetOperator, Source, TableName};
use headrace_plan::shorthand::same_name;
use headrace_plan::{Command, DataType, Error, Expr, Field, Relation, Result};
use headrace_resolver::{Context, SessionScope, TempView, resolve, temp_view};
use headrace_storage::{Location, Stores};

/// The classes of the errors that say that a table is not there.
const ABSENCE: [&str; 4] =
    ["PATH_NOT_FOUND", "TABLE_OR_VIEW_NOT_FOUND", "DELTA_MISSING_DELTA_TABLE", "UNABLE_TO_INFER_SCHEMA"];

pub struct Driver<'a> {
    step: &'a dyn QueryRunner,
    pub stores: &'a Arc<Stores>,
    pub working_dir: &'a Path,
    /// Not the statement's own, which on a cluster holds each Delta table at the version first seen.
    pub catalog: SessionCatalog,
    /// The session's names, and the task's own.
    pub scope: SessionScope,
}

impl<'a> Driver<'a> {
    pub fn new(step: &'a dyn QueryRunner, stores: &'a Arc<Stores>, working_dir: &'a Path) -> Self {
        let Context { semantics, scope, .. } = step.context();
        let catalog = SessionCatalog::new(semantics, working_dir, Arc::clone(stores), &semantics.database);
        Self { step, stores, working_dir, catalog, scope: scope.clone() }
    }

    pub fn semantics(&self) -> &'a Semantics {
        self.step.context().semantics
    }

    pub fn locate(&self, path: &str) -> Result<Location> {
        Location::parse(path, self.working_dir)
    }

    pub async fn view(&self, name: &str, rows: &Relation) -> Result<TempView> {
        temp_view(name, &[], rows, &self.context()).await
    }

    pub async fn command(&self, command: Command) -> Result<Outcome> {
        self.catalog.run(command, self).await
    }

    pub async fn create_database(&self, name: &str) -> Result<()> {
        let create =
            Command::CreateDatabase { name: name.to_owned(), if_not_exists: true, location: None, comment: None };
        self.command(create).await.map(drop)
    }

    /// The columns of `table`, unless it does not exist.
    pub async fn existing(&self, table: &Relation) -> Result<Option<Vec<Field>>> {
        unless_absent(self.columns(table).await)
    }

    /// The text of each of `values`, which are aggregates over `rows`.
    pub async fn summarise(&self, rows: Relation, values: Vec<Expr>) -> Result<Vec<Option<String>>> {
        let query = rows.select(values.into_iter().map(|value| value.cast(DataType::String)).collect());
        let plan = self.physical_plan(resolve(&query, &self.context()).await?.plan).await?;
        let batches = self.collect(plan).await?;
        let row = batches.iter().find(|batch| batch.num_rows() > 0).ok_or_else(|| Error::internal("no row"))?;
        let texts = row.columns().iter().map(|column| column.as_string_view());
        Ok(texts.map(|column| column.is_valid(0).then(|| column.value(0).to_owned())).collect())
    }

    /// How many `rows` there are, and then how many meet each of `conditions`.
    pub async fn count(&self, rows: Relation, conditions: Vec<Expr>) -> Result<Vec<u64>> {
        let counts = conditions.into_iter().map(|condition| Expr::call("count_if", [condition]));
        let counts = self.summarise(rows, std::iter::once(count_all()).chain(counts).collect()).await?;
        Ok(counts.iter().map(|text| number(text.as_deref())).collect())
    }
}

#[async_trait]
impl QueryRunner for Driver<'_> {
    fn context(&self) -> Context<'_> {
        Context { catalog: &self.catalog, scope: &self.scope, ..self.step.context() }
    }

    async fn physical_plan(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.step.physical_plan(plan).await
    }

    async fn collect(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
        self.step.collect(plan).await
    }

    async fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        self.step.execute(plan).await
    }

    async fn cancelled(&self) {
        self.step.cancelled().await;
    }
}

#[async_trait]
impl Inspector for Driver<'_> {
    async fn columns(&self, relation: &Relation) -> Result<Vec<Field>> {
        Ok(resolve(relation, &self.context()).await?.fields)
    }

    async fn partition_columns(&self, table: &TableName) -> Result<Vec<String>> {
        self.catalog.partition_columns(table).await
    }
}

pub fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.class.as_deref().is_some_and(|class| ABSENCE.contains(&class)) => Ok(None),
        other => other.map(Some),
    }
}

pub fn count_all() -> Expr {
    Expr::call("count", [Expr::int(1)])
}

pub fn number(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub fn read_files(format: &str, paths: Vec<String>, schema: Option<Vec<Field>>, options: Options) -> Relation {
    Relation::Read(Source::Files { format: format.to_owned(), paths, schema, options })
}

pub fn read_path(format: &str, path: &str) -> Relation {
    read_files(format, vec![path.to_owned()], None, Options::default())
}

pub fn except_all(left: Relation, right: Relation) -> Relation {
    let (left, right) = (Box::new(left), Box::new(right));
    Relation::SetOperation { operator: SetOperator::Except, all: true, by_name: false, left, right }
}

/// An overwrite replaces all rows and columns, whatever the session's settings say.
pub fn write_of(query: Relation, target: WriteTarget, format: Option<&str>, mode: SaveMode) -> Write {
    let options = match mode {
        SaveMode::Overwrite => Options::from_iter([("overwriteSchema", "true"), ("partitionOverwriteMode", "static")]),
        _ => Options::default(),
    };
    Write { query, target, format: format.map(str::to_owned), mode, partition_by: Vec::new(), options }
}

pub fn rows_written(outcome: &Outcome) -> u64 {
    match outcome {
        Outcome::Written(summary) => summary.rows,
        _ => 0,
    }
}

pub fn field<'f>(fields: &'f [Field], name: &str) -> Option<&'f Field> {
    fields.iter().find(|field| same_name(&field.name, name))
}

pub fn names(fields: &[Field]) -> Vec<&str> {
    fields.iter().map(|field| field.name.as_str()).collect()
}

/// How the columns of `new` rows differ from a `table`'s, in names and types.
pub fn differences(table: &[Field], new: &[Field]) -> Vec<String> {
    let changed = table.iter().filter_map(|Field { name, data_type, .. }| match field(new, name) {
        None => Some(format!("`{name}` is missing")),
        Some(own) if own.data_type != *data_type => Some(format!("`{name}` is {}, not {data_type}", own.data_type)),
        Some(_) => None,
    });
    let added = new.iter().filter(|own| field(table, &own.name).is_none()).map(|own| format!("`{}` is new", own.name));
    changed.chain(added).collect()
}
