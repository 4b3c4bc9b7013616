//! From names and paths to tables.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::physical_plan::ExecutionPlan;
use headrace_delta::DeltaTable;
use headrace_functions::Semantics;
use headrace_plan::relation::{Options, Source, TableName};
use headrace_plan::settings::{METASTORE_URIS, WAREHOUSE_DIR};
use headrace_plan::{Command, Error, Expr, Field, Relation, Result};
use headrace_postgres::{Load, PostgresTable, jdbc};
use headrace_resolver::{Catalog, Table, View};
use headrace_storage::write::settled;
use headrace_storage::{
    DataFile, FileFormat, FileIndex, FileTable, Format, Location, Partitions, Pruner, Stores, open_files,
};
use itertools::Itertools;

use crate::commands::Run;
use crate::entry::{CATALOG, Content, Database, Definition, Entry, Name, ViewText};
use crate::iceberg::{is_iceberg_format, is_iceberg_table};
use crate::journal::{Journal, while_current};
use crate::registry::Registry;
use crate::runner::{Outcome, QueryRunner};
use crate::steps::RegistryAddress;

pub const DEFAULT_DATABASE: &str = "default";
const TIME_TRAVEL_OPTIONS: [&str; 2] = ["versionAsOf", "timestampAsOf"];

/// The catalog as one statement sees it.
pub struct SessionCatalog {
    pub(crate) semantics: Semantics,
    pub(crate) working_dir: PathBuf,
    pub(crate) stores: Arc<Stores>,
    pub(crate) current_database: String,
    pub(crate) journal: Option<Arc<dyn Journal>>,
}

impl SessionCatalog {
    /// Reads nothing. `database` is the one in which unqualified names are looked for.
    pub fn new(semantics: &Semantics, working_dir: &Path, stores: Arc<Stores>, database: &str) -> Self {
        Self {
            semantics: semantics.clone(),
            working_dir: working_dir.to_owned(),
            stores,
            current_database: database.to_owned(),
            journal: None,
        }
    }

    #[must_use]
    pub fn with_journal(self, journal: Option<Arc<dyn Journal>>) -> Self {
        Self { journal, ..self }
    }

    /// The stored name of a database, for `USE`.
    pub async fn find_database(&self, name: &str) -> Result<String> {
        Ok(self.database(name).await?.name)
    }

    pub async fn partition_columns(&self, name: &TableName) -> Result<Vec<String>> {
        if self.is_iceberg(name).await {
            return Ok(self.iceberg_table(name, &Options::default()).await?.open().await?.partition_columns());
        }
        let entry = self.entry(name).await?;
        Ok(if entry.is_view() || entry.is_jdbc() {
            Vec::new()
        } else {
            self.open_entry(&entry, &Options::default()).await?.partition_columns()
        })
    }

    pub async fn run(&self, command: Command, runner: &dyn QueryRunner) -> Result<Outcome> {
        let run = Run::new(self, runner, false);
        let work = Box::pin(run.command(command));
        match self.journal.as_deref().filter(|journal| journal.is_durable()) {
            Some(journal) => while_current(journal, work).await,
            None => work.await,
        }
    }

    /// Writes the rows of `query` to a table of PostgreSQL.
    pub async fn load(&self, query: &Relation, load: &Load, runner: &dyn QueryRunner) -> Result<Outcome> {
        Box::pin(Run::new(self, runner, false).load_query(query, load)).await
    }

    /// The plan that `command` would run first, if it runs any. Nothing is changed.
    pub async fn explain(&self, command: Command, runner: &dyn QueryRunner) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Run::new(self, runner, true).explain(command).await
    }

    pub(crate) fn locate(&self, path: &str) -> Result<Location> {
        Location::parse(path, &self.working_dir)
    }

    pub(crate) fn warehouse_root(&self) -> Result<Location> {
        self.locate(self.semantics.settings.text(&WAREHOUSE_DIR).unwrap_or_default())
    }

    pub(crate) fn registry(&self) -> Result<Box<dyn Registry>> {
        self.registry_address()?.open(&self.stores, &self.semantics.settings)
    }

    pub(crate) fn registry_address(&self) -> Result<RegistryAddress> {
        let metastore = self.semantics.settings.text(&METASTORE_URIS).filter(|uris| !uris.trim().is_empty());
        Ok(RegistryAddress { warehouse: self.warehouse_root()?, metastore: metastore.map(str::to_owned) })
    }

    pub(crate) fn qualify(&self, name: &TableName) -> Result<Name> {
        let (database, table) = match name.0.as_slice() {
            [table] => (&self.current_database, table),
            [database, table] => (database, table),
            [catalog, database, table] if catalog.eq_ignore_ascii_case(CATALOG) => (database, table),
            _ if self.iceberg_keys(name).is_some() => return Err(headrace_metastore::only_some_statements().at(name)),
            _ => {
                let message =
                    format!("{name} is not a table's name, which is `table`, `db.table` or `{CATALOG}.db.table`.");
                return Err(Error::analysis("REQUIRES_SINGLE_PART_NAMESPACE", message));
            }
        };
        Ok(Name { database: database.to_lowercase(), table: table.to_lowercase() })
    }

    pub(crate) async fn database(&self, name: &str) -> Result<Database> {
        let registry = self.registry()?;
        match registry.database(&name.to_lowercase()).await? {
            Some(database) => Ok(database),
            None => Err(Error::analysis("SCHEMA_NOT_FOUND", format!("The database `{name}` cannot be found."))
                .suggesting(name, registry.database_names().await?)),
        }
    }

    /// The format and path in a name such as ``parquet.`dir` ``, unless a database has the format's name.
    pub(crate) async fn as_path<'a>(&self, name: &'a TableName) -> Result<Option<(&'a str, &'a str)>> {
        let [format, path] = name.0.as_slice() else { return Ok(None) };
        let is_format = Content::named(format, Options::default()).is_ok() && !jdbc::is_format(format);
        let is_path =
            is_format && (path.contains('/') || self.registry()?.database(&format.to_lowercase()).await?.is_none());
        Ok(is_path.then_some((format, path)))
    }

    /// Finds a registered table or view, or a Delta table by its path.
    pub(crate) async fn find(&self, name: &TableName) -> Result<Option<Entry>> {
        match self.as_path(name).await? {
            None => self.registry()?.table(&self.qualify(name)?).await,
            Some((format, path)) if format.eq_ignore_ascii_case("delta") => {
                let entry = self.delta_at(path)?;
                Ok(headrace_delta::write::has_log(&self.stores, &entry.location).await?.then_some(entry))
            }
            Some(_) => Err(Error::unsupported(format!(
                "{name} can only be queried. Create a table with that LOCATION to change it."
            ))),
        }
    }

    /// Stands for a Delta table that no registry knows.
    pub(crate) fn delta_at(&self, path: &str) -> Result<Entry> {
        let name = Name { database: "delta".to_owned(), table: path.to_owned() };
        Ok(Entry {
            name,
            location: self.locate(path)?,
            external: true,
            declared: false,
            definition: Definition::of(Content::Delta),
        })
    }

    pub(crate) async fn entry(&self, name: &TableName) -> Result<Entry> {
        match self.find(name).await? {
            Some(entry) => Ok(entry),
            None => Err(self.not_found(name).await?),
        }
    }

    async fn not_found(&self, given: &TableName) -> Result<Error> {
        let (registry, name) = (self.registry()?, self.qualify(given)?);
        let error = |more: &str| {
            Error::analysis("TABLE_OR_VIEW_NOT_FOUND", format!("The table or view {given} cannot be found{more}."))
        };
        Ok(match registry.database(&name.database).await? {
            _ if self.as_path(given).await?.is_some() => error(""),
            Some(database) => error(&format!(" in `{}`", database.location))
                .suggesting(&name.table, registry.table_names(&database).await?),
            None => error(&format!(", as there is no database `{}`", name.database))
                .suggesting(&name.database, registry.database_names().await?),
        })
    }

    /// `entry` with its columns, for which a table of files may have to be read.
    pub(crate) async fn with_columns(&self, mut entry: Entry) -> Result<Entry> {
        if entry.definition.fields.is_empty() && matches!(entry.definition.content, Content::Files { .. }) {
            let table = self.open_entry(&entry, &Options::default()).await?;
            entry.definition.partition_columns = table.partition_columns();
            entry.definition.fields = partitions_last(table.fields().to_vec(), &entry.definition.partition_columns);
        }
        Ok(entry)
    }

    /// A statement that runs again sees the version that it saw the first time.
    pub(crate) async fn open_delta(&self, location: &Location, options: &Options) -> Result<DeltaTable> {
        let travels = TIME_TRAVEL_OPTIONS.iter().any(|option| options.get(option).is_some());
        let Some(journal) = self.journal.as_ref().filter(|journal| journal.is_durable() && !travels) else {
            return DeltaTable::open(&self.stores, location, options, &self.semantics).await;
        };
        let pinned = journal.pinned(location).map(|version| version.to_string());
        let options: Options =
            options.iter().chain(pinned.as_deref().map(|version| ("versionAsOf", version))).collect();
        let table = DeltaTable::open(&self.stores, location, &options, &self.semantics).await?;
        journal.pin(location, table.version()).await.map(|()| table)
    }

    async fn open_entry(&self, entry: &Entry, options: &Options) -> Result<FileTable> {
        if entry.is_delta() {
            return self.open_delta(&entry.location, options).await?.scan(&self.semantics);
        }
        let stored = entry.file_format("Reading files")?;
        let format = FileFormat { kind: stored.kind, options: stored.options.iter().chain(options.iter()).collect() };
        let Definition { fields, partition_columns, .. } = &entry.definition;
        if fields.is_empty() {
            return open_files(&self.stores, &self.semantics, format, std::slice::from_ref(&entry.location), None)
                .await;
        }
        let stores = Arc::clone(&self.stores);
        let index: Arc<dyn FileIndex> = if partition_columns.is_empty() {
            Arc::new(Partitions { stores, partitions: vec![entry.partition(Vec::new())?] })
        } else {
            let index = self.registry()?.partition_index(entry).await?;
            Arc::new(Settled { stores, table: entry.location.clone(), index })
        };
        FileTable::new(format, fields, partition_columns, index, &self.semantics)
    }

    async fn open_named(&self, name: &TableName, options: &Options) -> Result<Table> {
        if let Some((format, path)) = self.as_path(name).await? {
            let table = self.open_paths(format, &[path.to_owned()], None, options).await?;
            return Ok(data(table, name.0.clone()));
        }
        let entry = match self.entry(name).await {
            Err(error) if is_iceberg_table(&error) => return self.open_iceberg(name, options).await,
            entry => entry?,
        };
        if !entry.is_delta() {
            refuse_time_travel(options, &entry.name)?;
        }
        match &entry.definition.content {
            Content::View(view) => open_view(&entry, view),
            Content::Jdbc { options: own } => {
                // The stored password is for the stored server.
                if let Some((name, _)) = options.iter().next() {
                    return Err(Error::unsupported(format!(
                        "A `jdbc` table has its own options, so it takes no `{name}`."
                    )));
                }
                Ok(postgres_data(self.open_jdbc(own, None).await?, entry.name.qualifier()))
            }
            _ => Ok(data(self.open_entry(&entry, options).await?, entry.name.qualifier())),
        }
    }

    pub(crate) async fn open_jdbc(&self, options: &Options, schema: Option<&[Field]>) -> Result<PostgresTable> {
        let table = futures::FutureExt::boxed(jdbc::source(options, &self.working_dir)?.open()).await?;
        let shape = |fields: &[Field]| fields.iter().map(|own| (own.name.clone(), own.data_type.clone())).collect_vec();
        if schema.is_some_and(|schema| shape(schema) != shape(&table.fields())) {
            return Err(Error::invalid(
                "The given columns are not the `jdbc` table's. Leave them out, or use `customSchema`.",
            ));
        }
        Ok(table)
    }

    async fn open_paths(
        &self,
        format: &str,
        paths: &[String],
        schema: Option<&[Field]>,
        options: &Options,
    ) -> Result<FileTable> {
        let locations: Vec<Location> = paths.iter().map(|path| self.locate(path)).try_collect()?;
        if !format.eq_ignore_ascii_case("delta") {
            refuse_time_travel(options, &format!("A {format} folder"))?;
            let format = FileFormat { kind: Format::named(format)?, options: options.clone() };
            return open_files(&self.stores, &self.semantics, format, &locations, schema).await;
        }
        match (locations.as_slice(), schema) {
            ([location], None) => self.open_delta(location, options).await?.scan(&self.semantics),
            (_, None) => Err(Error::invalid("A Delta table is read from exactly one path.")),
            (_, Some(_)) => Err(Error::analysis(
                "DELTA_UNSUPPORTED_SCHEMA_DURING_READ",
                "A Delta table has its own schema, so none can be given.",
            )),
        }
    }
}

#[async_trait]
impl Catalog for SessionCatalog {
    async fn open(&self, source: &Source) -> Result<Table> {
        match source {
            Source::Files { format, paths, schema, options } if is_iceberg_format(format) => {
                self.load_iceberg(paths, schema.as_deref(), options).await
            }
            Source::Table { name, options } => self.open_named(name, options).await,
            Source::Files { format, schema, options, .. } if jdbc::is_format(format) => {
                Ok(postgres_data(self.open_jdbc(options, schema.as_deref()).await?, Vec::new()))
            }
            Source::Files { format, paths, schema, options } => {
                Ok(data(self.open_paths(format, paths, schema.as_deref(), options).await?, Vec::new()))
            }
            Source::FeatureGroup { group, version } => {
                Ok(data(self.open_feature_group(group, *version).await?, Vec::new()))
            }
        }
    }
}

pub(crate) fn data(table: FileTable, qualifier: Vec<String>) -> Table {
    Table::Data { fields: table.fields().to_vec(), provider: Arc::new(table), qualifier }
}

pub fn postgres_data(table: PostgresTable, qualifier: Vec<String>) -> Table {
    Table::Data { fields: table.fields(), provider: Arc::new(table), qualifier }
}

/// `fields` in the order of a table of files. `partition_columns` are spelt as in `fields`.
pub(crate) fn partitions_last(mut fields: Vec<Field>, partition_columns: &[String]) -> Vec<Field> {
    fields.sort_by_key(|field| partition_columns.iter().position(|name| *name == field.name));
    fields
}

fn open_view(entry: &Entry, view: &ViewText) -> Result<Table> {
    let in_view = |error: Error| error.at(format!("the view {}", entry.name));
    let mut query: Relation = headrace_sql::parse_query(&view.text, view.dialect).map_err(in_view)?;
    if !view.query_columns.is_empty() && view.query_columns.iter().map(|name| name.to_lowercase()).all_unique() {
        query = query.alias(&entry.name.table).select(view.query_columns.iter().map(Expr::column).collect());
    }
    let columns = entry.definition.fields.iter().map(|field| field.name.clone()).collect();
    Ok(Table::View {
        view: View { query: Arc::new(query), columns, dialect: view.dialect },
        qualifier: entry.name.qualifier(),
        database: Some(view.database.clone()),
    })
}

fn refuse_time_travel(options: &Options, what: &dyn std::fmt::Display) -> Result<()> {
    if TIME_TRAVEL_OPTIONS.iter().all(|option| options.get(option).is_none()) {
        return Ok(());
    }
    let message = format!("{what} is not a Delta or an Iceberg table, so it has no earlier versions.");
    Err(Error::analysis("UNSUPPORTED_FEATURE.TIME_TRAVEL", message))
}

/// Lists partitions in one state of their table, whose commits span them.
struct Settled {
    stores: Arc<Stores>,
    table: Location,
    index: Arc<dyn FileIndex>,
}

#[async_trait]
impl FileIndex for Settled {
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        settled(&self.stores, &self.table, || self.index.files(pruner)).await
    }
}
