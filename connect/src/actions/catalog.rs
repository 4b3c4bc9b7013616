//! `spark.catalog`. Each call is one of SQL's commands, or reads what some of them give.

use headrace_catalog::CATALOG;
use headrace_catalog::Outcome;
use headrace_engine::Rows;
use headrace_plan::command::{CreateTable, IfExists, TableFormat};
use headrace_plan::relation::TableName;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{Command, Error, Result, Statement};
use headrace_sql::parse_table_name;
use serde_json::{Value, json};

use super::listing::{DATABASE, FUNCTION, TABLE};
use super::refresh::Target;
use crate::batches::texts;
use crate::run::Run;
use crate::translate::{Sql, unsupported};
use crate::types::fields_from_wire;
use crate::wire;
use crate::wire::catalog::CatType;

/// `columns` is a schema in DDL.
pub fn result(columns: &str, rows: impl IntoIterator<Item = Value>) -> Result<Rows> {
    match Outcome::rows(columns, rows)? {
        Outcome::Rows { fields, batches } => Ok(Rows::of_batches(fields, batches)),
        _ => Ok(Rows::none()),
    }
}

fn answer(value: bool) -> Result<Rows> {
    result("value BOOLEAN", [json!([value])])
}

fn in_database(name: &str, database: &Option<String>) -> Result<TableName> {
    match database {
        Some(database) => Ok(TableName(vec![database_name(database)?, name.to_owned()])),
        None => parse_table_name(name),
    }
}

/// Without the catalog's name before it.
fn database_name(text: &str) -> Result<String> {
    match parse_table_name(text)?.0.as_slice() {
        [name] => Ok(name.clone()),
        [catalog, name] if catalog.eq_ignore_ascii_case(CATALOG) => Ok(name.clone()),
        _ => Err(Error::analysis("SCHEMA_NOT_FOUND", format!("The database `{text}` cannot be found."))),
    }
}

/// Whether the thing was found. Other failures stay failures.
pub fn found<T>(outcome: Result<T>) -> Result<bool> {
    match outcome {
        Err(error)
            if matches!(
                error.class.as_deref(),
                Some("TABLE_OR_VIEW_NOT_FOUND" | "SCHEMA_NOT_FOUND" | "UNRESOLVED_ROUTINE")
            ) =>
        {
            Ok(false)
        }
        other => other.map(|_| true),
    }
}

impl Run {
    pub(super) async fn catalog(&self, call: &CatType) -> Result<Rows> {
        let optional = |name: &Option<String>| name.as_deref().map(database_name).transpose();
        let command = match call {
            CatType::CurrentCatalog(_) => return Rows::of_text(&["value"], &[vec![CATALOG]]),
            CatType::SetCurrentCatalog(own) if own.catalog_name.eq_ignore_ascii_case(CATALOG) => {
                return Ok(Rows::none());
            }
            CatType::SetCurrentCatalog(_) => {
                return Err(Error::analysis("CATALOG_NOT_FOUND", format!("The only catalog is `{CATALOG}`.")));
            }
            CatType::ListCatalogs(own) => {
                let names = headrace_catalog::matching(vec![CATALOG.to_owned()], own.pattern.as_deref());
                return result("name STRING, description STRING", names.iter().map(|name| json!([name, null])));
            }
            CatType::CurrentDatabase(_) => return Rows::of_text(&["value"], &[vec![&self.snapshot().database]]),
            CatType::SetCurrentDatabase(own) => {
                return self
                    .statement(Statement::Session(SessionStatement::Use { database: database_name(&own.db_name)? }))
                    .await;
            }
            CatType::ListDatabases(own) => return result(DATABASE, self.databases(own.pattern.clone()).await?),
            CatType::GetDatabase(own) => return result(DATABASE, [self.database(database_name(&own.db_name)?).await?]),
            CatType::DatabaseExists(own) => {
                return answer(found(async { self.database(database_name(&own.db_name)?).await }.await)?);
            }
            CatType::ListTables(own) => {
                return result(
                    TABLE,
                    self.tables(Command::ShowTables {
                        database: optional(&own.db_name)?,
                        pattern: own.pattern.clone(),
                    })
                    .await?,
                );
            }
            CatType::ListViews(own) => {
                return result(
                    TABLE,
                    self.tables(Command::ShowViews { database: optional(&own.db_name)?, pattern: own.pattern.clone() })
                        .await?,
                );
            }
            CatType::GetTable(own) => {
                return result(TABLE, [self.table(in_database(&own.table_name, &own.db_name)?).await?]);
            }
            CatType::TableExists(own) => {
                return answer(self.table_exists(&in_database(&own.table_name, &own.db_name)?).await?);
            }
            CatType::ListColumns(own) => return self.table_columns(in_database(&own.table_name, &own.db_name)?).await,
            CatType::ListFunctions(own) => return result(FUNCTION, self.functions(own.pattern.as_deref())),
            CatType::GetFunction(own) => return result(FUNCTION, [self.function(&own.function_name)?]),
            CatType::FunctionExists(own) => return answer(found(self.function(&own.function_name))?),
            CatType::DropTempView(own) => return self.drop_temporary(own.view_name.clone()).await,
            CatType::DropGlobalTempView(own) => {
                return self.drop_temporary(format!("global_temp.{}", own.view_name)).await;
            }
            CatType::IsCached(own) => return self.cache_table(&own.table_name, None).await,
            CatType::CacheTable(own) => return self.cache_table(&own.table_name, Some(true)).await,
            CatType::UncacheTable(own) => return self.cache_table(&own.table_name, Some(false)).await,
            CatType::ClearCache(_) => {
                let mut state = self.session.state.lock();
                state.caches().for_each(|cache| cache.unpersist());
                state.cached_tables.clear();
                return Ok(Rows::none());
            }
            CatType::RefreshByPath(own) => {
                self.refresh(&Target::path(&own.path));
                return Ok(Rows::none());
            }
            CatType::GetCreateTableString(own) => {
                let sql =
                    Sql { text: format!("SHOW CREATE TABLE {}", parse_table_name(&own.table_name)?), ..Sql::default() };
                return self.statement(sql.parse()?).await;
            }
            // The planner takes its statistics from the files.
            CatType::AnalyzeTable(own) => Command::ShowColumns { name: parse_table_name(&own.table_name)? },
            CatType::CreateTable(own) => {
                self.session.state.lock().secrets.add_pairs(&own.options);
                create_table(own)?
            }
            CatType::CreateExternalTable(own) => {
                self.session.state.lock().secrets.add_pairs(&own.options);
                let wire::CreateExternalTable { table_name, path, source, schema, options } = own.clone();
                create_table(&wire::CreateTable { table_name, path, source, description: None, schema, options })?
            }
            CatType::RecoverPartitions(own) => Command::RepairTable { name: parse_table_name(&own.table_name)? },
            CatType::RefreshTable(own) => Command::RefreshTable { name: parse_table_name(&own.table_name)? },
            CatType::DropTable(own) => {
                Command::DropTable { name: parse_table_name(&own.table_name)?, if_exists: own.if_exists }
            }
            CatType::DropView(own) => {
                Command::DropView { name: parse_table_name(&own.view_name)?, if_exists: own.if_exists }
            }
            CatType::CreateDatabase(own) => {
                let mut properties = own.properties.clone();
                let (location, comment) = (properties.remove("location"), properties.remove("comment"));
                if !properties.is_empty() {
                    return Err(unsupported("properties of a database other than `location` and `comment`"));
                }
                Command::CreateDatabase {
                    name: database_name(&own.db_name)?,
                    if_not_exists: own.if_not_exists,
                    location,
                    comment,
                }
            }
            CatType::DropDatabase(own) => Command::DropDatabase {
                name: database_name(&own.db_name)?,
                if_exists: own.if_exists,
                cascade: own.cascade,
            },
            CatType::ListPartitions(own) => {
                Command::ShowPartitions { name: parse_table_name(&own.table_name)?, partition: Vec::new() }
            }
            CatType::GetTableProperties(own) => {
                Command::ShowProperties { name: parse_table_name(&own.table_name)?, key: None }
            }
            CatType::TruncateTable(own) => {
                Command::Truncate { name: parse_table_name(&own.table_name)?, partition: Vec::new() }
            }
        };
        self.change(&self.snapshot(), command).await
    }

    pub(super) async fn texts(&self, command: Command) -> Result<Vec<Vec<Option<String>>>> {
        texts(&self.collect(self.statement(Statement::Command(Box::new(command))).await?).await?)
    }

    async fn drop_temporary(&self, name: String) -> Result<Rows> {
        let view = self.session.state.lock().views.get(&name.to_lowercase()).cloned();
        if let Some(view) = &view {
            view.cache.unpersist();
            self.texts(Command::DropView { name: TableName(vec![name]), if_exists: true }).await?;
        }
        answer(view.is_some())
    }

    /// Says whether it is cached. A stored table is only marked, since its files are as quick to read as a copy.
    async fn cache_table(&self, name: &str, wanted: Option<bool>) -> Result<Rows> {
        let name = parse_table_name(name)?;
        let view = self.session.state.lock().views.get(&name.0.join(".").to_lowercase()).cloned();
        if let Some(view) = view {
            wanted
                .into_iter()
                .for_each(|wanted| if wanted { view.cache.persist(None) } else { view.cache.unpersist() });
            return answer(view.cache.is_wanted());
        }
        let table = self.table(name).await?;
        let key = format!("{}.{}", table[2], table[0]);
        let cached = &mut self.session.state.lock().cached_tables;
        match wanted {
            Some(true) => cached.insert(key.clone()),
            Some(false) => cached.remove(&key),
            None => false,
        };
        answer(cached.contains(&key))
    }
}

fn create_table(create: &wire::CreateTable) -> Result<Command> {
    let mut columns = create.schema.as_ref().map(fields_from_wire).transpose()?.unwrap_or_default();
    let format = create.source.clone().unwrap_or_else(|| "parquet".to_owned());
    // As in Spark, every column of plain files may be NULL.
    columns.iter_mut().for_each(|column| column.nullable |= !format.eq_ignore_ascii_case("delta"));
    Ok(Command::CreateTable(CreateTable {
        name: parse_table_name(&create.table_name)?,
        columns,
        partition_by: Vec::new(),
        format: TableFormat::Using(format),
        options: create.options.iter().collect(),
        location: create.path.clone(),
        comment: create.description.clone(),
        properties: Vec::new(),
        query: None,
        existing: IfExists::Fail,
    }))
}
