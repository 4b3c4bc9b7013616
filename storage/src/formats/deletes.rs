//! Iceberg's delete files, which name rows by their positions or by the values of some columns.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, col, lit};
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryStreamExt};
use headrace_functions::errors::OrError;
use headrace_functions::types::to_arrow;
use headrace_plan::{DataType, Error, Field, Result};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::{Decoded, DecodedStream, Dropped, Reader, Request};
use crate::deletions::DeletionVector;
use crate::input::in_file;
use crate::location::Location;
use crate::names::StoredName;
use crate::scan::Split;

/// All that deletes rows of one data file. Each file is Parquet, and comes with its size.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteFiles {
    pub vector: Option<DeletionVector>,
    /// The data file, as `positions` spell it.
    pub path: String,
    pub positions: Vec<(Location, u64)>,
    pub keys: Vec<DeletedKeys>,
}

/// Files of the values that deleted rows have in `fields`. NULL equals NULL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletedKeys {
    pub fields: Vec<Field>,
    pub stored_names: Vec<StoredName>,
    pub files: Vec<(Location, u64)>,
}

impl DeleteFiles {
    /// The positions of the deleted rows of `split`, and perhaps of others in its file.
    pub(crate) fn load<'a>(&'a self, scan: &'a Reader, split: &'a Split) -> BoxFuture<'a, Result<RoaringTreemap>> {
        async move {
            let mut deleted = match &self.vector {
                Some(vector) => vector.load(scan, split).await?,
                None => RoaringTreemap::new(),
            };
            self.add_positions(scan, &mut deleted).await?;
            for keys in &self.keys {
                keys.add_matches(scan, split, &mut deleted).await?;
            }
            Ok(deleted)
        }
        .boxed()
    }

    async fn add_positions(&self, scan: &Reader, deleted: &mut RoaringTreemap) -> Result<()> {
        if self.positions.is_empty() {
            return Ok(());
        }
        let fields = [Field::nullable("pos", DataType::Long), Field::nullable("file_path", DataType::String)];
        let names = fields.each_ref().map(|field| StoredName::plain(&field.name));
        let is_own = col("file_path").eq(lit(ScalarValue::Utf8View(Some(self.path.clone()))));
        let reader = reader_like(scan, Request { shown: 1, ..request_like(scan, &fields, &names) }, &[is_own])?;
        read_all(&reader, &self.positions, |Decoded { columns, .. }| {
            deleted.extend(columns[0].as_primitive::<Int64Type>().iter().flatten().map(|position| position as u64));
            Ok(())
        })
        .await
    }
}

impl DeletedKeys {
    async fn add_matches(&self, scan: &Reader, split: &Split, deleted: &mut RoaringTreemap) -> Result<()> {
        let types = self.fields.iter().map(|field| SortField::new(to_arrow(&field.data_type)));
        let converter = RowConverter::new(types.collect()).or_error()?;
        let request = request_like(scan, &self.fields, &self.stored_names);
        let mut keys = HashSet::<Box<[u8]>>::new();
        read_all(&reader_like(scan, request.clone(), &[])?, &self.files, |Decoded { columns, .. }| {
            keys.extend(converter.convert_columns(&columns).or_error()?.iter().map(|key| key.data().into()));
            Ok(())
        })
        .await?;

        let reader = reader_like(scan, Request { row_index: true, ..request }, &[])?;
        let mut batches = open(reader, &split.location, split.size, split.range.clone()).await?;
        while let Some(Decoded { columns, .. }) = batches.try_next().await? {
            let (positions, values) = columns.split_last().ok_or_else(|| Error::internal("rows have no positions"))?;
            let own = converter.convert_columns(values).or_error()?;
            let rows = own.iter().zip(positions.as_primitive::<Int64Type>().values());
            deleted.extend(rows.filter(|(key, _)| keys.contains(key.data())).map(|(_, position)| *position as u64));
        }
        Ok(())
    }
}

/// For all of `fields`, with the scan's options and settings.
fn request_like(scan: &Reader, fields: &[Field], stored_names: &[StoredName]) -> Request {
    Request {
        fields: fields.to_vec(),
        wanted: (0..fields.len()).collect(),
        shown: fields.len(),
        stored_names: stored_names.to_vec(),
        used_parts: Vec::new(),
        row_index: false,
        ..scan.request.clone()
    }
}

fn reader_like(scan: &Reader, request: Request, filters: &[Expr]) -> Result<Arc<Reader>> {
    const BATCH_ROWS: usize = 8192;
    Reader::new(request, filters, &[], BATCH_ROWS, Arc::clone(&scan.runtime), Dropped::default()).map(Arc::new)
}

/// Every batch has rows.
async fn open(reader: Arc<Reader>, location: &Location, size: u64, range: Range<u64>) -> Result<DecodedStream> {
    let split = Split { location: location.clone(), size, range, format: None, deletions: None };
    Ok(Box::pin(reader.open(split).await?.try_filter(|decoded| ready(decoded.rows > 0))))
}

async fn read_all(
    reader: &Arc<Reader>,
    files: &[(Location, u64)],
    mut visit: impl FnMut(Decoded) -> Result<()> + Send,
) -> Result<()> {
    for (location, size) in files {
        let named = |error| in_file(error, location);
        let mut batches = open(Arc::clone(reader), location, *size, 0..*size).await.map_err(named)?;
        while let Some(decoded) = batches.try_next().await.map_err(named)? {
            visit(decoded)?;
        }
    }
    Ok(())
}
