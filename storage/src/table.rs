//! A table made of files, as DataFusion plans it.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use headrace_functions::Semantics;
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::{to_arrow_schema, value_type};
use headrace_plan::dataframe::FILE_NAME_COLUMN;
use headrace_plan::{DataType, Error, Field, Result};

use crate::format::FileFormat;
use crate::index::FileIndex;
use crate::names::StoredName;
use crate::{prune, scan};

/// The columns that [`FileTable::with_row_ids`] adds: a row's [`DataFile::id`](crate::DataFile::id),
/// and its position in that file, from 0. Both are `BIGINT`.
pub const FILE_ID_COLUMN: &str = "__headrace_file";
pub const ROW_INDEX_COLUMN: &str = "__headrace_row";

/// Where a column's values come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The position among the columns that the files hold.
    Data(usize),
    /// The position among the partition columns.
    Partition(usize),
    FileId,
    RowIndex,
    FileName,
}

#[derive(Clone)]
pub struct FileTable {
    pub(crate) format: FileFormat,
    fields: Vec<Field>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) data_fields: Vec<Field>,
    pub(crate) stored_names: Vec<StoredName>,
    /// For each of `data_fields`, once the optimiser has found them.
    pub(crate) used_parts: Vec<scan::Parts>,
    pub(crate) partition_fields: Vec<Field>,
    pub(crate) index: Arc<dyn FileIndex>,
    pub(crate) semantics: Semantics,
}

impl FileTable {
    /// A table with a declared schema. `fields` has every column in the table's order, and
    /// `partition_columns` names those among them whose values `index` gives with each file.
    pub fn new(
        format: FileFormat,
        fields: &[Field],
        partition_columns: &[String],
        index: Arc<dyn FileIndex>,
        semantics: &Semantics,
    ) -> Result<Self> {
        let fields: Vec<Field> =
            fields.iter().map(|field| Field::nullable(&field.name, value_type(&field.data_type))).collect();
        let mut origins = vec![None; fields.len()];
        let mut partition_fields = Vec::new();
        for name in partition_columns {
            let position = fields.iter().position(|field| semantics.same_name(&field.name, name));
            let position = position.ok_or_else(|| {
                Error::invalid(format!("The partition column `{name}` is not in the table's schema."))
            })?;
            origins[position] = Some(Origin::Partition(partition_fields.len()));
            partition_fields.push(fields[position].clone());
        }
        let mut data_fields = Vec::new();
        let origins = (origins.into_iter().zip(&fields))
            .map(|(origin, field)| {
                origin.unwrap_or_else(|| {
                    data_fields.push(field.clone());
                    Origin::Data(data_fields.len() - 1)
                })
            })
            .collect();
        let stored_names = data_fields.iter().map(|field| StoredName::plain(&field.name)).collect();
        Ok(Self {
            format,
            fields,
            origins,
            data_fields,
            stored_names,
            used_parts: Vec::new(),
            partition_fields,
            index,
            semantics: semantics.clone(),
        })
    }

    /// Finds columns in the files by other names or by ids. `names` has an entry for each field.
    #[must_use]
    pub fn with_stored_names(mut self, names: &[StoredName]) -> Self {
        let of_data = names.iter().zip(&self.origins).filter(|(_, origin)| matches!(origin, Origin::Data(_)));
        self.stored_names = of_data.map(|(name, _)| name.clone()).collect();
        self
    }

    /// Appends [`FILE_ID_COLUMN`] and [`ROW_INDEX_COLUMN`] to a Parquet table.
    #[must_use]
    pub fn with_row_ids(mut self) -> Self {
        self.fields.extend([FILE_ID_COLUMN, ROW_INDEX_COLUMN].map(|name| Field::nullable(name, DataType::Long)));
        self.origins.extend([Origin::FileId, Origin::RowIndex]);
        self
    }

    /// Every column, partition columns included. As in Spark, all may be NULL.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Outermost folder first.
    pub fn partition_columns(&self) -> Vec<String> {
        self.partition_fields.iter().map(|field| field.name.clone()).collect()
    }

    pub fn format(&self) -> &FileFormat {
        &self.format
    }

    /// As `input_file_name` gives them.
    pub async fn file_names(&self) -> Result<Vec<String>> {
        let files = self.index.files(&prune::Pruner::new(self, &[])?).await?;
        Ok(files.iter().map(|file| file.location.url().to_string()).collect())
    }

    /// DataFusion sees one more column than users do.
    fn with_file_name(&self) -> Self {
        let mut table = self.clone();
        table.fields.push(Field::nullable(FILE_NAME_COLUMN, DataType::String));
        table.origins.push(Origin::FileName);
        table
    }
}

impl fmt::Debug for FileTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileTable({})", self.format.kind)
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        to_arrow_schema(&self.with_file_name().fields)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if prune::decides_partitions(filter, &self.partition_fields)
                || prune::is_portable(filter, &self.data_fields)
            {
                TableProviderFilterPushDown::Exact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let table = self.with_file_name();
        let projection = projection.cloned().unwrap_or_else(|| (0..table.fields.len()).collect());
        scan::plan(&table, state, &projection, filters, limit).await.map_err(to_datafusion)
    }
}
