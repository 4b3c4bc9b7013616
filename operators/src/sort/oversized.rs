//! Sorts a bucket that does not fit in memory.
//!
//! Most of its rows are likely to share one key, and those need no sorting. They stream out between the lesser rows
//! and the greater, which are sorted on disk.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, make_comparator};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::{Ranges, Sort};
use crate::buckets::{Bucket, PIECE_BYTES};
use crate::disk_sort::DiskSort;
use crate::memory;
use crate::operation::{Batches, Operation, Workspace};
use crate::streams::batch_of;

pub(super) fn sort(sort: &Sort, bucket: Bucket, workspace: &Workspace) -> Result<Batches> {
    let (schema, pieces) = (sort.ranges.schema(), bucket.pieces(PIECE_BYTES));
    let middle = sort.sorted(pieces[pieces.len() / 2].reader()?.arrays(None)?)?;
    let pivot = sort.ranges.keys(middle.slice(middle.num_rows() / 2, 1).columns()).to_vec();
    let rows = |side: Ordering| {
        let (ranges, pivot) = (Arc::clone(&sort.ranges), pivot.clone());
        let read = move |piece: Bucket| {
            let chosen = rows_on(side, &pivot, &ranges, &piece)?;
            batch_of(&ranges.schema(), piece.reader()?.arrays(Some(&chosen))?, chosen.len())
        };
        stream::iter(pieces.clone()).map(read).boxed()
    };
    let key =
        |(options, index)| PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options);
    let ordering = LexOrdering::new(sort.ranges.options().zip(1..).map(key))
        .ok_or_else(|| internal_datafusion_err!("A sort has no keys"))?;
    let run_bytes = memory::set_aside(&workspace.context, &workspace.reservation);
    let disk_sort =
        DiskSort { schema: Arc::clone(&schema), ordering, run_bytes, context: Arc::clone(&workspace.context) };
    let sorted = |side| disk_sort.clone().sort(rows(side));
    Ok(stream::iter([sorted(Ordering::Less), rows(Ordering::Equal), sorted(Ordering::Greater)]).flatten().boxed())
}

/// The piece's rows that compare with the pivot as `side` says.
fn rows_on(side: Ordering, pivot: &[ArrayRef], ranges: &Ranges, piece: &Bucket) -> Result<Vec<u32>> {
    let reader = piece.reader()?;
    let mut comparators = Vec::new();
    for ((pivot, options), position) in pivot.iter().zip(ranges.options()).zip(1..) {
        comparators.push(make_comparator(&reader.array(position, None)?, pivot, options)?);
    }
    let compare = |row| comparators.iter().map(|compare| compare(row, 0)).find(|order| order.is_ne());
    let rows = (0..reader.rows()).positions(|row| compare(row).unwrap_or(Ordering::Equal) == side);
    Ok(rows.map(|row| row as u32).collect())
}
