//! Finishes a bucket that does not fit in memory, as when one key has a third of all rows.
//!
//! Its keys are taken a few at a time, in a pass over the bucket for each part. A key that is too large by itself
//! goes to `hot_key`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{HotKey, Window};
use crate::buckets::{Bucket, PIECE_BYTES, split};
use crate::columns::Grouper;
use crate::memory;
use crate::operation::{Batches, Workspace, concat_columns};
use crate::streams::batch_of;

pub(super) fn evaluate(window: Arc<Window>, bucket: Bucket, workspace: &Workspace) -> Result<Batches> {
    let context = Arc::clone(&workspace.context);
    let part_bytes = memory::set_aside(&context, &workspace.reservation);
    let most_rows = part_bytes / bucket.size().div_ceil(bucket.rows());
    let keys = Arc::new(Keys::count(window, bucket)?);
    let parts = stream::iter(split(&keys.rows, most_rows)).map(move |part| -> Result<Batches> {
        let (window, is_hot) = (Arc::clone(&keys.window), keys.rows[part.start] > most_rows);
        let pieces = Arc::clone(&keys).read(part);
        if is_hot {
            let template = Arc::clone(&window.template);
            let schema = template.input().schema();
            let batches =
                pieces.map(move |piece| piece.and_then(|it| batch_of(&schema, window.input_columns(&it), it[0].len())));
            let key = HotKey { template, chunk_bytes: part_bytes, context: Arc::clone(&context) };
            return Ok(key.sort_and_evaluate(stream::iter(batches).boxed()));
        }
        let columns = concat_columns(&pieces.collect::<Result<Vec<_>>>()?)?;
        let (mut grouper, mut groups) = Default::default();
        window.group(&columns, &mut grouper, &mut groups)?;
        Ok(stream::iter([window.evaluate(columns, &groups, grouper.groups())]).boxed())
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
