//! Joins a stream of right rows to a left side that is held whole.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, DictionaryArray, RecordBatch, UInt16Array};
use arrow::compute::concat;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::{StreamExt, TryStreamExt, stream};

use super::index::KeyIndex;
use super::table::{Probe, Table};
use super::{Join, KeySet, LEFT, RIGHT};
use crate::columns::{StringTable, Vector};
use crate::memory;
use crate::operation::{Batches, size_of_columns};

/// Fewer strings than this stay in the cache without being coded.
const LEAST_ROWS_TO_CODE: usize = if cfg!(test) { 500 } else { 50_000 };

/// About what a row adds to the index, and to the work of building it.
const INDEX_BYTES: usize = 16;

/// Whether each right row's result is known without hearing from other tasks.
pub(crate) fn can_broadcast(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}

pub(crate) struct Broadcast {
    join: Arc<Join>,
    index: KeyIndex,
    table: Table,
    /// One for each key that was asked for.
    pub key_sets: Vec<Arc<KeySet>>,
    _reservation: MemoryReservation,
}

pub(crate) enum Collected {
    Whole(Arc<Broadcast>),
    /// All of the left rows, of which only the first have been read.
    TooLarge(Batches),
}

impl Broadcast {
    /// `filtering` has the positions of the keys that scans will filter by.
    pub async fn collect(
        join: Arc<Join>,
        mut left: SendableRecordBatchStream,
        filtering: &[usize],
        context: &TaskContext,
    ) -> Result<Collected> {
        let reservation = MemoryConsumer::new("The broadcast side of a join").register(context.memory_pool());
        let mut batches = vec![RecordBatch::new_empty(left.schema())];
        while let Some(batch) = left.try_next().await? {
            let bytes = reservation.size() + size_of_columns(batch.columns()) + INDEX_BYTES * batch.num_rows();
            batches.push(batch);
            if bytes > memory::broadcast_limit(context) || memory::require(&reservation, bytes).is_err() {
                let read = stream::iter(batches).map(move |batch| {
                    reservation.shrink(size_of_columns(batch.columns()).min(reservation.size()));
                    Ok(batch)
                });
                return Ok(Collected::TooLarge(read.chain(left).boxed()));
            }
        }
        Ok(Collected::Whole(Arc::new(Self::new(join, batches, filtering, reservation)?)))
    }

    fn new(
        join: Arc<Join>,
        batches: Vec<RecordBatch>,
        filtering: &[usize],
        reservation: MemoryReservation,
    ) -> Result<Self> {
        let side = &join.sides[LEFT];
        let mut pieces: Vec<Vec<ArrayRef>> = vec![Vec::new(); side.carried.len()];
        for batch in batches {
            pieces.iter_mut().zip(side.carried.evaluate(&batch)?).for_each(|(pieces, array)| pieces.push(array));
        }
        let whole = |(position, pieces): (usize, Vec<ArrayRef>)| match (position >= join.shape.keys)
            .then(|| coded(&pieces))
            .flatten()
        {
            Some(coded) => Ok(coded),
            None => Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
        };
        let carried = pieces.into_iter().enumerate().map(whole).collect::<Result<Vec<_>>>()?;
        let keys = join.shape.key_vectors(&carried)?;
        let null_is_key = join.template.null_equality() == NullEquality::NullEqualsNull;
        let (index, groups) = KeyIndex::new(&keys, &join.shape.key_domains(), null_is_key);
        let needs_rows =
            join.has_pairs() || join.template.filter().is_some() || keys.iter().any(|key| key.nulls().is_some());
        let table = if needs_rows {
            let columns = side.inputs.iter().map(|&position| Arc::clone(&carried[position])).collect();
            Table::new(&join, columns, &keys, groups, index.groups())?
        } else {
            Table::of_keys(index.groups())
        };
        let key_sets =
            filtering.iter().map(|&key| KeySet::new(&carried[key]).map(Arc::new)).collect::<Result<Vec<_>>>()?;
        let filters_size: usize = key_sets.iter().map(|keys| keys.size()).sum();
        reservation.resize(size_of_columns(&table.columns) + 4 * index.groups() + index.size() + filters_size);
        Ok(Self { join, index, table, key_sets, _reservation: reservation })
    }

    /// The result's rows for one batch of right rows.
    pub fn probe(self: Arc<Self>, batch: &RecordBatch) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let keys: Vec<Vector> = self.join.shape.key_vectors(&self.join.sides[RIGHT].carried.evaluate(batch)?)?;
        let mut probe = Probe::new(batch.columns().to_vec(), self.index.find(&keys));
        let mut matched = self.join.flags(RIGHT, batch.num_rows());
        Ok(std::iter::from_fn(move || {
            while !probe.is_done() {
                if let Some(pairs) = self.table.advance(&self.join, &mut probe, [&mut [], &mut matched]).transpose() {
                    return Some(pairs);
                }
            }
            let matched = std::mem::take(&mut matched);
            (!matched.is_empty()).then(|| self.join.singles(RIGHT, &probe.columns, &matched))
        }))
    }
}

/// A string column with few values as a dictionary array, whose lookups touch far less memory.
fn coded(pieces: &[ArrayRef]) -> Option<ArrayRef> {
    let rows = Some(pieces.iter().map(|piece| piece.len()).sum()).filter(|&rows| rows >= LEAST_ROWS_TO_CODE)?;
    let (mut table, mut codes) = (StringTable::default(), Vec::with_capacity(rows));
    for piece in pieces {
        let numbers = table.intern(&piece.as_string_view_opt()?.clone().to_binary_view());
        if table.len() > usize::from(u16::MAX).min(rows / 4) {
            return None;
        }
        codes.extend(numbers.into_iter().map(|number| number as u16));
    }
    let values = Arc::new(table.values().collect::<BinaryViewArray>().to_string_view().ok()?);
    Some(Arc::new(DictionaryArray::try_new(UInt16Array::from(codes), values).ok()?))
}
