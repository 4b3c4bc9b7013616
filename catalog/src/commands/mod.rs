//! Running commands.

mod alter;
mod columns;
mod create;
mod delta;
mod drop;
mod ending;
mod features;
mod files;
mod iceberg;
mod insert;
mod partitions;
mod planned;
mod postgres;
mod save;
mod show;
mod whole;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::physical_plan::ExecutionPlan;
use headrace_functions::Semantics;
use headrace_plan::relation::{Options, Source};
use headrace_plan::{Command, Relation, Result, Settings};
use headrace_resolver::{Catalog, Context, Resolved, Table};
use headrace_storage::FileTable;
use parking_lot::Mutex;

pub use self::iceberg::{IcebergWrite, Replaced};
pub use self::show::matching;
use crate::runner::{Outcome, QueryRunner};
use crate::session::{SessionCatalog, data};
use crate::steps::Step;

/// One run of a command.
pub(crate) struct Run<'a> {
    catalog: &'a SessionCatalog,
    runner: &'a dyn QueryRunner,
    /// The command's own expressions are Spark's, whatever the dialect of its query.
    spark: Semantics,
    /// Every query of the command sees a source in the same state.
    opened: Mutex<Vec<(Source, Table)>>,
    /// The command is only to be explained, and ends before its first change.
    is_dry: bool,
    explained: Mutex<Option<Arc<dyn ExecutionPlan>>>,
    /// The changes to the registry that end the command.
    steps: Mutex<Vec<Step>>,
    /// The command shows none of the rows of the one that does its work.
    is_silent: AtomicBool,
}

impl<'a> Run<'a> {
    pub fn new(catalog: &'a SessionCatalog, runner: &'a dyn QueryRunner, is_dry: bool) -> Self {
        let spark = catalog.semantics.spark(catalog.semantics.ansi);
        Self {
            catalog,
            runner,
            spark,
            opened: Mutex::default(),
            is_dry,
            explained: Mutex::default(),
            steps: Mutex::default(),
            is_silent: AtomicBool::default(),
        }
    }

    pub async fn command(&self, command: Command) -> Result<Outcome> {
        let outcome = self.dispatch(command).await?;
        self.take_steps(&outcome).await.map(|()| outcome)
    }

    async fn dispatch(&self, command: Command) -> Result<Outcome> {
        if self.is_for_iceberg(&command).await {
            return Box::pin(self.iceberg_command(command)).await;
        }
        match command {
            Command::Write(write) => self.save(write).await,
            Command::WriteFeatureGroup(write) => self.write_feature_group(write).await,
            Command::Insert(insert) => self.insert(insert).await,
            Command::CreateDatabase { name, if_not_exists, location, comment } => {
                self.create_database(&name, if_not_exists, location, comment).await
            }
            Command::DropDatabase { name, if_exists, cascade } => self.drop_database(&name, if_exists, cascade).await,
            Command::CreateTable(create) => self.create_table(create).await,
            Command::CreateView { name, columns, query, text, existing } => {
                self.create_view(&name, columns, &query, text, existing).await
            }
            Command::DropTable { name, if_exists } => self.drop(&name, if_exists, false).await,
            Command::DropView { name, if_exists } => self.drop(&name, if_exists, true).await,
            Command::AlterTable { name, change } => self.alter(&name, change).await,
            Command::RefreshTable { name } => self.show_columns(&name).await.map(|_| Outcome::Done),
            Command::RepairTable { name } => self.repair(&name).await,
            Command::Truncate { name, partition } => self.truncate(&name, &partition).await,
            Command::ShowDatabases { pattern } => self.show_databases(pattern).await,
            Command::ShowTables { database, pattern } => self.show_tables(database, pattern, false).await,
            Command::ShowViews { database, pattern } => self.show_tables(database, pattern, true).await,
            Command::ShowColumns { name } => self.show_columns(&name).await,
            Command::ShowPartitions { name, partition } => self.show_partitions(&name, &partition).await,
            Command::ShowProperties { name, key } => self.show_properties(&name, key).await,
            Command::DescribeTable { name, extended } => self.describe_table(&name, extended).await,
            Command::DescribeQuery(query) => self.describe_query(&query).await,
            Command::DescribeDatabase { name } => self.describe_database(&name).await,
            Command::Delete { table, alias, condition } => self.delete(&table, alias, condition).await,
            Command::Update { table, alias, assignments, condition } => {
                self.update(&table, alias, assignments, condition).await
            }
            Command::Merge(merge) => self.merge(*merge).await,
            Command::Pipeline(_) => Err(headrace_plan::Error::invalid("A pipeline's task cannot run inside another.")),
            Command::Optimize { table, condition } => self.optimize(&table, condition).await,
            Command::Vacuum { table, retain_hours, dry_run } => self.vacuum(&table, retain_hours, dry_run).await,
            Command::DescribeHistory { table, limit } => self.describe_history(&table, limit).await,
        }
    }

    pub async fn explain(&self, command: Command) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let heeds_dry_runs = match &command {
            Command::CreateTable(create) => create.query.is_some(),
            Command::Write(_) | Command::WriteFeatureGroup(_) | Command::Insert(_) => true,
            Command::Delete { .. } | Command::Update { .. } | Command::Merge(_) => true,
            _ => false,
        };
        if heeds_dry_runs {
            self.command(command).await?;
        }
        Ok(self.explained.lock().take())
    }

    /// Ends a dry run.
    fn explain_as(&self, plan: Arc<dyn ExecutionPlan>) -> Outcome {
        *self.explained.lock() = Some(plan);
        Outcome::Done
    }

    fn settings(&self) -> &Settings {
        &self.spark.settings
    }

    fn context(&self) -> Context<'_> {
        Context { catalog: self, ..self.runner.context() }
    }

    fn spark_context(&self) -> Context<'_> {
        Context { semantics: &self.spark, ..self.context() }
    }

    async fn resolve(&self, query: &Relation) -> Result<Resolved> {
        headrace_resolver::resolve(query, &self.context()).await
    }

    async fn plan(&self, query: &Relation) -> Result<Arc<dyn ExecutionPlan>> {
        self.runner.physical_plan(self.resolve(query).await?.plan).await
    }

    async fn collect(&self, query: &Relation) -> Result<Vec<RecordBatch>> {
        self.runner.collect(self.plan(query).await?).await
    }

    /// A relation that reads `table`, in this command's queries.
    fn read(&self, table: FileTable, qualifier: Vec<String>) -> Relation {
        self.read_table(data(table, qualifier))
    }

    fn read_table(&self, table: Table) -> Relation {
        let mut opened = self.opened.lock();
        let paths = vec![opened.len().to_string()];
        let source = Source::Files { format: String::new(), paths, schema: None, options: Options::default() };
        opened.push((source.clone(), table));
        Relation::Read(source)
    }
}

#[async_trait]
impl Catalog for Run<'_> {
    async fn open(&self, source: &Source) -> Result<Table> {
        if let Some((_, table)) = self.opened.lock().iter().find(|(opened, _)| opened == source) {
            return Ok(table.clone());
        }
        let table = self.runner.context().catalog.open(source).await?;
        self.opened.lock().push((source.clone(), table.clone()));
        Ok(table)
    }
}
