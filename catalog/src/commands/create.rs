//! `CREATE DATABASE`, `CREATE TABLE` and `CREATE VIEW`.

use async_trait::async_trait;
use headrace_plan::command::{CreateTable, IfExists, TableFormat};
use headrace_plan::relation::{Options, Source, TableName};
use headrace_plan::{Error, Field, Relation, Result};
use headrace_resolver::{Catalog, Context, SessionScope, Table, resolve};
use headrace_storage::write::Encoding;
use headrace_storage::{FileFormat, Format};

use super::Run;
use super::columns::declared;
use crate::entry::{Content, Definition, Entry, Name, ViewText, check_new_name};
use crate::runner::Outcome;
use crate::session::partitions_last;
use crate::steps::Step;

fn content_of(format: &TableFormat, options: Options) -> Result<Content> {
    let stored_as = match format {
        TableFormat::Default => return Content::named("parquet", options),
        TableFormat::Using(name) if name.eq_ignore_ascii_case("hive") => {
            options.get("fileFormat").unwrap_or("textfile")
        }
        TableFormat::Using(name) => return Content::named(name, options),
        TableFormat::StoredAs(name) => name,
    };
    let kind = match stored_as.to_lowercase().as_str() {
        "parquet" => Format::Parquet,
        "orc" => Format::Orc,
        "textfile" => Format::HiveText,
        other => {
            return Err(Error::unsupported(format!(
                "Headrace stores Hive tables as PARQUET, ORC or TEXTFILE, not as `{other}`."
            )));
        }
    };
    Ok(Content::Files { format: FileFormat { kind, options }, hive: true })
}

impl Run<'_> {
    pub(super) async fn create_database(
        &self,
        name: &str,
        if_not_exists: bool,
        location: Option<String>,
        comment: Option<String>,
    ) -> Result<Outcome> {
        let (registry, name) = (self.catalog.registry()?, name.to_lowercase());
        check_new_name(&name)?;
        if registry.database(&name).await?.is_none() {
            let location = location.map(|path| self.catalog.locate(&path)).transpose()?;
            self.afterwards(Step::CreateDatabase { name, location, comment });
        } else if !if_not_exists {
            return Err(Error::analysis("SCHEMA_ALREADY_EXISTS", format!("The database `{name}` already exists.")));
        }
        Ok(Outcome::Done)
    }

    /// The entry of a new table or view, which is managed unless it has a `path`.
    async fn new_entry(&self, name: &TableName, path: Option<&str>, definition: Definition) -> Result<Entry> {
        let name = self.catalog.qualify(name)?;
        check_new_name(&name.table)?;
        let database = self.catalog.database(&name.database).await?;
        let location = path.map_or_else(|| database.location.join(&name.table), |path| self.catalog.locate(path))?;
        Ok(Entry { name, location, external: path.is_some(), declared: true, definition })
    }

    pub(super) async fn create_table(&self, create: CreateTable) -> Result<Outcome> {
        let CreateTable {
            name,
            columns,
            partition_by,
            format,
            mut options,
            location,
            comment,
            properties,
            query,
            existing,
        } = create;
        let old = self.catalog.find(&name).await?;
        match (&old, existing) {
            (Some(old), IfExists::Fail) => return Err(old.name.already_exists()),
            (Some(_), IfExists::Skip) => return Ok(Outcome::Done),
            _ => {}
        }
        let path = location.or(options.take("path"));
        let content = content_of(&format, options)?;
        let mut definition =
            Definition { comment, properties: properties.into_iter().collect(), ..Definition::of(content) };
        let rows = match &query {
            Some(_) if !columns.is_empty() => {
                return Err(Error::invalid("CREATE TABLE ... AS SELECT takes its columns from the query."));
            }
            Some(query) => Some(self.resolve(query).await?),
            None => None,
        };
        definition.fields = rows.as_ref().map_or(columns, |rows| declared(&rows.fields));
        self.check_distinct(&definition.fields)?;
        if !definition.fields.is_empty() || !partition_by.is_empty() {
            definition.partition_columns = self.partitioning(&definition.fields, &partition_by)?;
        }
        let mut entry = match self.catalog.as_path(&name).await? {
            Some((_, path)) if matches!(definition.content, Content::Delta) => {
                Entry { definition, ..self.catalog.delta_at(path)? }
            }
            _ => self.new_entry(&name, path.as_deref(), definition).await?,
        };
        if let Some(old) = &old {
            if old.is_view() {
                return Err(old.not_a_table("REPLACE TABLE"));
            }
            if !old.is_delta() || !entry.is_delta() || (path.is_some() && old.location != entry.location) {
                let message =
                    format!("Only a Delta table can be replaced, by one in the same place. Drop {} first.", old.name);
                return Err(Error::analysis("UNSUPPORTED_FEATURE.TABLE_OPERATION", message));
            }
            entry.location = old.location.clone();
        }
        if let Content::Jdbc { options } = entry.definition.content.clone() {
            return self.create_jdbc(entry, &options, rows).await;
        }
        if entry.is_delta() {
            return self.create_delta(&entry, rows, existing == IfExists::Replace, old.is_none()).await;
        }
        if let Some(field) = entry.definition.fields.iter().find(|field| !field.nullable) {
            return Err(Error::unsupported(format!(
                "Only Delta tables enforce NOT NULL, which `{}` is declared as.",
                field.name
            )));
        }
        entry.definition.fields =
            partitions_last(std::mem::take(&mut entry.definition.fields), &entry.definition.partition_columns);
        match rows {
            Some(rows) => self.write_whole(&entry, None, &rows, &Options::default()).await,
            None => self.declare_table(entry).await,
        }
    }

    async fn declare_table(&self, entry: Entry) -> Result<Outcome> {
        if !entry.external {
            if entry.definition.fields.is_empty() {
                let message = format!("The table {} needs columns, a query, or a LOCATION with files.", entry.name);
                return Err(Error::analysis("UNABLE_TO_INFER_SCHEMA", message));
            }
            self.check_vacant(&entry).await?;
        }
        let entry = self.catalog.with_columns(entry).await?;
        let format = entry.file_format("CREATE TABLE")?.kind;
        // Hive's text holds nested values, which Headrace reads though it does not write them.
        if !matches!(format, Format::HiveText | Format::Text) {
            Encoding::check_types(format, &entry.definition.fields)?;
        }
        self.afterwards(Step::CreateTable(entry));
        Ok(Outcome::Done)
    }

    pub(super) async fn create_view(
        &self,
        name: &TableName,
        columns: Vec<String>,
        query: &Relation,
        text: String,
        existing: IfExists,
    ) -> Result<Outcome> {
        let registry = self.catalog.registry()?;
        let old = registry.table(&self.catalog.qualify(name)?).await?;
        match (&old, existing) {
            (Some(_), IfExists::Skip) => return Ok(Outcome::Done),
            (Some(old), _) if !old.is_view() || existing == IfExists::Fail => return Err(old.name.already_exists()),
            _ => {}
        }
        let view = ViewText {
            text,
            dialect: self.catalog.semantics.dialect,
            database: self.catalog.current_database.clone(),
            query_columns: Vec::new(),
        };
        let mut entry = self.new_entry(name, None, Definition::of(Content::View(view))).await?;
        let fields = self.view_fields(&entry.name, query).await?;
        if !columns.is_empty() && columns.len() != fields.len() {
            let subclass =
                if fields.len() > columns.len() { "TOO_MANY_DATA_COLUMNS" } else { "NOT_ENOUGH_DATA_COLUMNS" };
            let message = format!("The view names {} columns, and its query gives {}.", columns.len(), fields.len());
            return Err(Error::analysis(&format!("CREATE_VIEW_COLUMN_ARITY_MISMATCH.{subclass}"), message));
        }
        if let Content::View(view) = &mut entry.definition.content {
            view.query_columns = fields.iter().map(|field| field.name.clone()).collect();
        }
        entry.definition.fields = declared(&fields);
        entry.definition.fields.iter_mut().zip(columns).for_each(|(field, name)| field.name = name);
        self.check_distinct(&entry.definition.fields)?;
        self.afterwards(match old {
            Some(old) => Step::AlterTable(Entry { location: old.location, ..entry }),
            None => Step::CreateTable(entry),
        });
        Ok(Outcome::Done)
    }

    /// The columns of a view's query, which must mean the same in any session.
    async fn view_fields(&self, view: &Name, query: &Relation) -> Result<Vec<Field>> {
        let catalog = Without { view, catalog: self };
        let in_session = resolve(query, &Context { catalog: &catalog, ..self.context() }).await?;
        match resolve(query, &Context { scope: &SessionScope::default(), ..self.context() }).await {
            Ok(alone) if alone.fields == in_session.fields => Ok(alone.fields),
            _ => Err(Error::analysis(
                "INVALID_TEMP_OBJ_REFERENCE",
                format!(
                    "The view {view} would outlive a temporary view, variable or function that it uses. \
                     Make it TEMPORARY."
                ),
            )),
        }
    }
}

/// A catalog in which reading one view is an error.
struct Without<'a> {
    view: &'a Name,
    catalog: &'a dyn Catalog,
}

#[async_trait]
impl Catalog for Without<'_> {
    async fn open(&self, source: &Source) -> Result<Table> {
        match self.catalog.open(source).await? {
            Table::View { qualifier, .. } if qualifier == self.view.qualifier() => {
                Err(Error::analysis("RECURSIVE_VIEW", format!("The view {} would read itself.", self.view)))
            }
            table => Ok(table),
        }
    }
}
