//! Decoding a split's row groups, less the rows that bounds, deletions and filters rule out.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use futures::future::{Either, ready};
use futures::{StreamExt, TryStreamExt, stream};
use headrace_functions::errors::OrError;
use headrace_plan::{Error, Result};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection, RowSelector};
use roaring::RoaringTreemap;

use super::{ParquetFile, unreadable};
use crate::deletions::surviving_runs;
use crate::formats::{Decoded, DecodedStream, Reader};
use crate::input::{Input, spawned};
use crate::prune::Condition;
use crate::scan::Split;

/// The row group being fetched, and the next.
const REMOTE_GROUPS_AHEAD: usize = 2;
/// Decoding the filters' columns first pays only if fewer than one row in this many passes.
const LATE_DECODING_RARITY: usize = 64;
/// How many row groups are decoded plainly after one on which that did not pay.
const LATE_DECODING_PAUSE: u32 = 31;

/// Decides, as a scan goes, whether to filter before decoding the other columns.
#[derive(Default)]
pub(in crate::formats) struct LateDecoding {
    pause: AtomicU32,
}

struct RowGroup {
    number: usize,
    first_row: u64,
    selection: RowSelection,
}

struct SplitReader {
    reader: Arc<Reader>,
    file: ParquetFile,
}

pub(in crate::formats) async fn read(reader: Arc<Reader>, input: Input, split: Split) -> Result<DecodedStream> {
    let file = ParquetFile::open(input, &reader.request, !reader.conditions.is_empty()).await?;
    let deleted = match &split.deletions {
        Some(vector) => Some(vector.load(&reader.runtime).await?),
        None => None,
    };
    let this = Arc::new(SplitReader { reader, file });
    let groups = this.row_groups(&split.range, deleted.as_ref());

    let fetcher = Arc::clone(&this);
    let mut fetches = groups.into_iter().map(move |group| {
        let input = fetcher.file.input.clone();
        if input.is_local() {
            return Either::Left(ready(Ok((input, group))));
        }
        let ranges = fetcher.byte_ranges(&group);
        Either::Right(spawned(async move { Ok((input.with_ranges(ranges).await?, group)) }))
    });
    // Taking the first now starts its fetch while the file before is still being decoded.
    let fetches = fetches.next().into_iter().chain(fetches);
    let decode = move |(input, group)| ready(Arc::clone(&this).decode(input, group).map(stream::iter));
    Ok(stream::iter(fetches).buffered(REMOTE_GROUPS_AHEAD).and_then(decode).try_flatten().boxed())
}

impl SplitReader {
    fn row_groups(&self, range: &Range<u64>, deleted: Option<&RoaringTreemap>) -> Vec<RowGroup> {
        let groups = self.file.row_groups();
        let row_counts: UInt64Array = groups.iter().map(|group| group.num_rows() as u64).collect();
        let may_match = (self.reader.all_conditions.as_ref())
            .map(|condition| condition.may_match(&row_counts, |column| self.file.row_group_bounds(column)));
        let (mut chosen, mut next_row) = (Vec::new(), 0);
        for (number, group) in groups.iter().enumerate() {
            let rows = group.num_rows() as usize;
            let first_row = next_row;
            next_row += rows as u64;
            let start = group.columns().first().map_or(0, |chunk| chunk.byte_range().0);
            if !range.contains(&(start + group.compressed_size() as u64 / 2).min(self.file.size() - 1)) {
                continue;
            }
            let is_possible = may_match.as_ref().is_none_or(|may_match| may_match[number]);
            let mut selection = if is_possible { self.matching_pages(number, rows) } else { RowSelection::default() };
            self.reader.skipped_rows.add(rows - selection.row_count());
            if let Some(deleted) = deleted.filter(|_| selection.selects_any()) {
                let runs = surviving_runs(deleted, first_row..next_row);
                selection = selection.intersection(&RowSelection::from_consecutive_ranges(runs.into_iter(), rows));
            }
            if selection.selects_any() {
                chosen.push(RowGroup { number, first_row, selection });
            }
        }
        chosen
    }

    fn matching_pages(&self, group: usize, rows: usize) -> RowSelection {
        let by_condition = self.reader.conditions.iter().filter_map(|condition| {
            let &[column] = condition.columns.as_slice() else { return None };
            let (pages, bounds) = self.file.page_bounds(column, group)?;
            let row_counts: UInt64Array = pages.iter().map(|page| page.len() as u64).collect();
            let bounds = std::cell::Cell::new(Some(bounds));
            let may_match = condition.may_match(&row_counts, |_| bounds.take());
            let kept = pages.into_iter().zip(may_match).filter_map(|(page, may_match)| may_match.then_some(page));
            Some(RowSelection::from_consecutive_ranges(kept, rows))
        });
        by_condition.fold(vec![RowSelector::select(rows)].into(), |all: RowSelection, one| all.intersection(&one))
    }

    fn wanted(&self) -> Range<usize> {
        0..self.file.roots.len()
    }

    fn byte_ranges(&self, group: &RowGroup) -> Vec<Range<u64>> {
        let chunks = self.file.row_groups()[group.number].columns();
        let range = |leaf: usize| {
            let (start, length) = chunks[leaf].byte_range();
            start..start + length
        };
        self.file.leaves(self.wanted()).into_iter().map(range).collect()
    }

    fn decode(self: Arc<Self>, input: Input, mut group: RowGroup) -> Result<impl Iterator<Item = Result<Decoded>>> {
        if let Some(condition) = &self.reader.all_conditions
            && let Some(passing) = self.rare_matches(condition, &input, &group)?
        {
            self.reader.skipped_rows.add(group.selection.row_count() - passing.row_count());
            group.selection = passing;
        }
        let mut positions = self.reader.request.row_index.then(|| positions(&group));
        let batches = Arc::clone(&self).batches(input, &group, self.wanted().collect())?;
        Ok(batches.map_ok(move |mut decoded| {
            if let Some(positions) = &mut positions {
                let positions: Vec<i64> = positions.take(decoded.rows).collect();
                decoded.columns.push(Arc::new(Int64Array::from(positions)));
            }
            decoded
        }))
    }

    /// The rows that pass `condition`, if finding them first is likely to save time.
    fn rare_matches(
        self: &Arc<Self>,
        condition: &Condition,
        input: &Input,
        group: &RowGroup,
    ) -> Result<Option<RowSelection>> {
        let chunks = self.file.row_groups()[group.number].columns();
        let bytes = |leaves: Vec<usize>| leaves.into_iter().map(|leaf| chunks[leaf].uncompressed_size()).sum::<i64>();
        if 2 * bytes(self.file.leaves(condition.columns.iter().copied())) >= bytes(self.file.leaves(self.wanted())) {
            return Ok(None);
        }
        let pause = &self.reader.late_decoding.pause;
        if pause.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |groups| groups.checked_sub(1)).is_ok() {
            return Ok(None);
        }
        let (mut masks, mut seen, mut passed) = (Vec::new(), 0, 0);
        for decoded in Arc::clone(self).batches(input.clone(), group, condition.columns.clone())? {
            let mask =
                condition.test(&RecordBatch::try_new(Arc::clone(&condition.schema), decoded?.columns).or_error()?)?;
            (seen, passed) = (seen + mask.len(), passed + mask.true_count());
            if passed * LATE_DECODING_RARITY > seen {
                pause.store(LATE_DECODING_PAUSE, Ordering::Relaxed);
                return Ok(None);
            }
            masks.push(mask);
        }
        Ok(Some(group.selection.and_then(&RowSelection::from_filters(&masks))))
    }

    fn batches(
        self: Arc<Self>,
        input: Input,
        group: &RowGroup,
        columns: Vec<usize>,
    ) -> Result<impl Iterator<Item = Result<Decoded>> + use<>> {
        let roots: Vec<usize> = columns.iter().filter_map(|&column| self.file.roots[column]).sorted().dedup().collect();
        let source = |column: &usize| roots.binary_search(&self.file.roots[*column]?).ok();
        let sources: Vec<Option<usize>> = columns.iter().map(source).collect();
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input, self.file.metadata.clone())
            .with_projection(ProjectionMask::roots(self.file.metadata.parquet_schema(), roots))
            .with_row_groups(vec![group.number])
            .with_batch_size(self.reader.batch_size);
        if group.selection.skipped_row_count() > 0 {
            builder = builder.with_row_selection(group.selection.clone());
        }
        Ok(builder.build().map_err(unreadable)?.map(move |batch| {
            let batch = batch.map_err(unreadable)?;
            let column = |(&column, &source)| self.reader.request.column(column, &batch, source, &self.file.conformer);
            let columns: Vec<ArrayRef> = columns.iter().zip(&sources).map(column).collect::<Result<_>>()?;
            Ok::<_, Error>(Decoded { columns, rows: batch.num_rows() })
        }))
    }
}

/// The position in the file of each selected row.
fn positions(group: &RowGroup) -> impl Iterator<Item = i64> + use<> {
    let mut next = group.first_row as i64;
    let runs = group.selection.iter().filter_map(|selector| {
        let start = next;
        next += selector.row_count as i64;
        (!selector.skip).then_some(start..next)
    });
    runs.collect_vec().into_iter().flatten()
}
