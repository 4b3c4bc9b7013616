//! A table or a query, as DataFusion plans it.

mod columns;
mod decode;
mod exec;
mod filters;
mod slices;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::to_arrow_schema;
use headrace_plan::{DataType, Error, Field, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::columns::Column;
pub use self::columns::Mapping;
pub use self::exec::PostgresCodec;
use self::exec::{PostgresScanExec, Request};
pub(crate) use self::slices::Slicing;
use crate::connection::Connection;
use crate::name::{TableName, position};
use crate::session::{Session, fault};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Rows {
    Table(TableName),
    /// Anything that may follow `FROM`.
    Sql(String),
}

impl Rows {
    pub fn of_query(query: &str) -> Self {
        // The line ends any comment.
        Self::Sql(format!("({}\n) AS query", query.trim_end_matches(|c: char| c == ';' || c.is_whitespace())))
    }

    fn sql(&self) -> Result<String> {
        match self {
            Self::Table(name) => name.quoted(),
            Self::Sql(text) => Ok(format!("{text}\n")),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Source {
    pub(crate) connection: Connection,
    pub(crate) rows: Rows,
    pub(crate) mapping: Mapping,
    /// The time zone of its connections.
    pub(crate) zone: String,
    /// Columns to read as other types than `mapping` gives.
    pub(crate) declared: Vec<(String, DataType)>,
    pub(crate) slicing: Slicing,
    pub(crate) sends_filters: bool,
    /// SQL that each connection runs before it reads rows.
    pub(crate) setup: Option<String>,
}

impl Source {
    pub fn new(
        connection: Connection,
        rows: Rows,
        mapping: Mapping,
        zone: &str,
        declared: &[(String, DataType)],
    ) -> Self {
        let (zone, declared, slicing) = (zone.to_owned(), declared.to_vec(), Slicing::Pages(usize::MAX));
        Self { connection, rows, mapping, zone, declared, slicing, sends_filters: true, setup: None }
    }

    /// Asks the server for the columns.
    pub async fn open(self) -> Result<PostgresTable> {
        let session = Session::open(&self.connection).await?;
        session.begin("READ ONLY", &self.zone).await?;
        let statement = session.client.prepare(&format!("SELECT * FROM {}", self.rows.sql()?)).await.map_err(fault)?;
        let names = statement.columns().iter().map(tokio_postgres::Column::name);
        if let Some(name) = names.clone().duplicates().next() {
            let message = format!("The query has two columns called `{name}`. Rename one.");
            return Err(Error::analysis("COLUMN_ALREADY_EXISTS", message));
        }
        let mut columns = Vec::new();
        for (place, column) in statement.columns().iter().enumerate() {
            let declared = self.declared.iter().find(|(name, _)| position(names.clone(), name) == Some(place));
            columns.push(Column::describe(column, declared.map(|(_, data_type)| data_type), &self, &session).await?);
        }
        // In any other encoding, text has another order, and a literal may have no spelling.
        if !session.row("SELECT current_setting('server_encoding') = 'UTF8'", &[]).await?.get::<_, bool>(0) {
            columns.iter_mut().for_each(|column| column.is_comparable &= column.field.data_type != DataType::String);
        }
        drop(statement);
        session.close().await;
        Ok(PostgresTable { source: self, columns })
    }
}

#[derive(Debug)]
pub struct PostgresTable {
    source: Source,
    columns: Vec<Column>,
}

impl PostgresTable {
    pub fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// Whether `plan` reads any PostgreSQL table.
    pub fn is_in(plan: &dyn ExecutionPlan) -> bool {
        plan.is::<PostgresScanExec>() || plan.children().into_iter().any(|child| Self::is_in(child.as_ref()))
    }

    fn condition(&self, filter: &Expr) -> Option<String> {
        filters::to_sql(filter, &self.columns).filter(|_| self.source.sends_filters)
    }

    async fn plan(
        &self,
        columns: Vec<&Column>,
        filters: &[Expr],
        limit: Option<usize>,
        partitions: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Source { connection, rows, mapping, zone, setup, .. } = self.source.clone();
        let slices = self.slices(partitions).await?;
        let condition = |filter| self.condition(filter).ok_or_else(|| Error::internal("a filter has no SQL"));
        let request = Request {
            from: rows.sql()?,
            label: if let Rows::Table(name) = &rows { format!("table={name}") } else { "query".to_owned() },
            fields: columns.iter().map(|column| column.field.clone()).collect(),
            values: columns.iter().map(|column| &column.value).join(", "),
            filters: filters.iter().map(condition).try_collect()?,
            snapshot: slices.snapshot.clone(),
            estimated_rows: slices.estimated_rows,
            connection,
            mapping,
            zone,
            setup,
            limit,
        };
        PostgresScanExec::plan(request, slices, partitions)
    }
}

#[async_trait]
impl TableProvider for PostgresTable {
    fn schema(&self) -> SchemaRef {
        to_arrow_schema(&self.fields())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| self.condition(filter).map_or(Unsupported, |_| Exact)).collect())
    }

    async fn scan(
        &self,
        state: &dyn datafusion::catalog::Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let columns = match projection {
            Some(places) => places.iter().map(|place| &self.columns[*place]).collect(),
            None => self.columns.iter().collect(),
        };
        self.plan(columns, filters, limit, state.config().target_partitions()).await.map_err(to_datafusion)
    }
}
