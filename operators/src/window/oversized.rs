//! Finishes a bucket that does not fit in memory, as when one key has a third of all rows.
//!
//! Its keys are taken a few at a time, in a pass over the bucket for each part. A key that is too large by itself
//! goes to `hot_key`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;

use super::{Window, hot_key};
use crate::buckets::{Bucket, PIECE_BYTES, split};
use crate::columns::Grouper;
use crate::memory;
use crate::operation::{Batches, Workspace, concat_columns};
use crate::streams::batch_of;

pub(super) fn evaluate(window: Arc<Window>, bucket: Bucket, workspace: &Workspace) -> Result<Batches> {
    let context = memory::set_aside(&workspace.context, &workspace.reservation)?;
    let part_bytes = workspace.limit;
    let most_rows = part_bytes / bucket.size().div_ceil(bucket.rows());
    let keys = Arc::new(Keys::count(window, bucket)?);
    let parts = stream::iter(split(&keys.rows, most_rows)).then(move |part| {
        let (keys, context) = (Arc::clone(&keys), Arc::clone(&context));
        async move {
            let (window, rows) = (Arc::clone(&keys.window), keys.rows[part.start]);
            if rows <= most_rows {
                let columns = concat_columns(&keys.read(part).try_collect::<_, Vec<_>, _>()?)?;
                let (mut grouper, mut groups) = Default::default();
                window.group(&columns, &mut grouper, &mut groups)?;
                return Ok(stream::iter([window.evaluate(columns, &groups, grouper.groups())]).boxed());
            }
            let (own, schema) = (Arc::clone(&window), window.template.input().schema());
            let batches = stream::iter(keys.read(part)).and_then(move |columns| {
                future::ready(batch_of(&schema, own.input_columns(&columns), columns[0].len()))
            });
            let key =
                hot_key::HotKey { template: Arc::clone(&window.template), rows, chunk_bytes: part_bytes, context };
            key.evaluate(batches.boxed()).await
        }
    });
    Ok(parts.try_flatten().boxed())
}

/// A bucket whose keys have been numbered.
struct Keys {
    window: Arc<Window>,
    pieces: Vec<Bucket>,
    grouper: Grouper,
    /// For each key.
    rows: Vec<usize>,
}

impl Keys {
    fn count(window: Arc<Window>, bucket: Bucket) -> Result<Self> {
        let (mut grouper, mut groups, mut rows) = (Grouper::default(), Vec::new(), Vec::new());
        grouper.reset(bucket.key_domains());
        let pieces = bucket.pieces(PIECE_BYTES);
        for piece in &pieces {
            grouper.intern(&piece.reader()?.keys(), &mut groups);
            rows.resize(grouper.groups(), 0);
            groups.iter().for_each(|&group| rows[group] += 1);
        }
        Ok(Self { window, pieces, grouper, rows })
    }

    /// The carried columns of some keys' rows, piece by piece.
    fn read(self: Arc<Self>, keys: Range<usize>) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        (0..self.pieces.len()).map(move |index| {
            let reader = self.pieces[index].reader()?;
            let groups = self.grouper.find(&reader.keys());
            let chosen: Vec<_> = groups.iter().positions(|group| keys.contains(group)).map(|row| row as u32).collect();
            reader.arrays(Some(&chosen))
        })
    }
}
