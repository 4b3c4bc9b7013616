//! Chooses a split's row groups and pages, less those that bounds and deletions rule out, and fetches them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::UInt64Array;
use futures::future::{Either, ready};
use futures::{StreamExt, TryStreamExt, stream};
use headrace_plan::Result;
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use roaring::RoaringTreemap;

use super::ParquetFile;
use super::group::GroupReader;
use crate::deletions::surviving_runs;
use crate::formats::{DecodedStream, Reader};
use crate::input::{Input, spawned};
use crate::scan::Split;

/// The row group being fetched, and those after it.
const REMOTE_GROUPS_AHEAD: usize = 2;
/// If bounds rule out none of this many row groups, the file is not ordered by the filters' columns, and the bounds
/// of its pages are not worth reading.
const GROUPS_THAT_SHOW_ORDER: usize = 4;
/// A sample reads all of a file whose filtered columns are no larger, and otherwise the start of a few row groups.
const WHOLE_SAMPLE_BYTES: i64 = 1 << 20;
const SAMPLED_GROUPS: usize = 2;
/// No more is fetched from a remote row group for a sample.
const MOST_SAMPLE_FETCH: u64 = 4 << 20;

pub(super) struct RowGroup {
    pub number: usize,
    pub first_row: u64,
    /// The rows that may pass.
    pub runs: VecDeque<Range<usize>>,
}

pub(super) struct SplitReader {
    pub reader: Arc<Reader>,
    pub file: ParquetFile,
}

pub(in crate::formats) async fn read(reader: Arc<Reader>, input: Input, split: Split) -> Result<DecodedStream> {
    let mut this = SplitReader { file: ParquetFile::open(input, &reader.request).await?, reader };
    let may_match = this.may_match();
    let is_ordered = may_match.len() < GROUPS_THAT_SHOW_ORDER || may_match.contains(&false);
    if !this.reader.conditions.is_empty() && is_ordered && may_match.contains(&true) {
        this.file.load_page_bounds().await?;
    }
    let deleted = match &split.deletions {
        Some(vector) => Some(vector.load(&this.reader, &split).await?),
        None => None,
    };
    let groups = this.row_groups(&split.range, &may_match, deleted.as_ref());

    let this = Arc::new(this);
    let fetcher = Arc::clone(&this);
    let mut fetches = groups.into_iter().map(move |group| {
        let input = fetcher.file.input.clone();
        if input.is_local() {
            return Either::Left(ready(Ok((input, group))));
        }
        let ranges = fetcher.byte_ranges(&group, fetcher.wanted());
        Either::Right(spawned(async move { Ok((input.with_ranges(ranges).await?, group)) }))
    });
    // Taking the first now starts its fetch while the file before is still being decoded.
    let fetches = fetches.next().into_iter().chain(fetches);
    let decode = move |(input, group)| {
        let mut group = GroupReader::new(Arc::clone(&this), input, group);
        stream::iter(std::iter::from_fn(move || group.next_batch().transpose()))
    };
    Ok(stream::iter(fetches).buffered(REMOTE_GROUPS_AHEAD).map_ok(decode).try_flatten().boxed())
}

/// The part of the files' rows that bounds leave, and the part of a sample of those that passes the filters.
pub(crate) async fn pass_rates(reader: &Arc<Reader>, files: &[ParquetFile]) -> Result<(f64, Option<f64>)> {
    let tested = || reader.sieve.tests().iter().flat_map(|test| test.columns.iter().copied());
    let (mut groups, mut rows, mut bytes) = (Vec::new(), 0, 0);
    for file in files {
        let this = Arc::new(SplitReader { reader: Arc::clone(reader), file: file.clone() });
        let leaves = file.leaves(tested());
        for group in this.row_groups(&(0..file.size()), &this.may_match(), None) {
            let chunks = &file.row_groups()[group.number];
            rows += chunks.num_rows();
            bytes += leaves.iter().map(|&leaf| chunks.column(leaf).uncompressed_size()).sum::<i64>();
            groups.push((Arc::clone(&this), group));
        }
    }
    let (is_whole, step) =
        (bytes <= WHOLE_SAMPLE_BYTES && groups.len() <= 8, groups.len().div_ceil(SAMPLED_GROUPS).max(1));
    let (mut seen, mut passed) = (0, 0);
    for (position, (this, group)) in groups.into_iter().enumerate() {
        let ranges = this.byte_ranges(&group, tested());
        let is_cheap =
            this.file.input.is_local() || ranges.iter().map(|r| r.end - r.start).sum::<u64>() <= MOST_SAMPLE_FETCH;
        if !(is_whole || (position % step == step / 2 && is_cheap)) {
            continue;
        }
        let input = this.file.input.with_ranges(ranges).await?;
        let mut group = GroupReader::new(this, input, group);
        while let Some(window) = group.sift_window()? {
            (seen, passed) = (seen + window.0, passed + window.1);
            if !is_whole {
                break;
            }
        }
    }
    let all_rows: u64 = files.iter().map(ParquetFile::rows).sum();
    Ok((rows as f64 / all_rows.max(1) as f64, (seen > 0).then(|| (passed as f64).max(0.5) / seen as f64)))
}

impl SplitReader {
    /// Whether each row group's bounds allow a row that passes.
    fn may_match(&self) -> Vec<bool> {
        let row_counts: UInt64Array = self.file.row_groups().iter().map(|group| group.num_rows() as u64).collect();
        let mut all = vec![true; row_counts.len()];
        for condition in &self.reader.conditions {
            let may_match = condition.may_match(&row_counts, |column| self.file.row_group_bounds(column));
            all.iter_mut().zip(may_match).for_each(|(all, one)| *all &= one);
        }
        all
    }

    fn row_groups(&self, range: &Range<u64>, may_match: &[bool], deleted: Option<&RoaringTreemap>) -> Vec<RowGroup> {
        let (mut chosen, mut next_row) = (Vec::new(), 0);
        for (number, group) in self.file.row_groups().iter().enumerate() {
            let rows = group.num_rows() as usize;
            let first_row = next_row;
            next_row += rows as u64;
            let start = group.columns().first().map_or(0, |chunk| chunk.byte_range().0);
            if !range.contains(&(start + group.compressed_size() as u64 / 2).min(self.file.size() - 1)) {
                continue;
            }
            let mut selection =
                if may_match[number] { self.matching_pages(number, rows) } else { RowSelection::default() };
            self.reader.dropped.skipped.add(rows - selection.row_count());
            if let Some(deleted) = deleted.filter(|_| selection.selects_any()) {
                let runs = surviving_runs(deleted, first_row..next_row);
                selection = selection.intersection(&RowSelection::from_consecutive_ranges(runs.into_iter(), rows));
            }
            if selection.selects_any() {
                chosen.push(RowGroup { number, first_row, runs: selected_runs(&selection) });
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

    pub fn wanted(&self) -> Range<usize> {
        0..self.file.roots.len()
    }

    fn byte_ranges(&self, group: &RowGroup, columns: impl Iterator<Item = usize>) -> Vec<Range<u64>> {
        let chunks = self.file.row_groups()[group.number].columns();
        let range = |leaf: usize| {
            let (start, length) = chunks[leaf].byte_range();
            start..start + length
        };
        self.file.leaves(columns).into_iter().map(range).collect()
    }
}

fn selected_runs(selection: &RowSelection) -> VecDeque<Range<usize>> {
    let mut next = 0;
    let runs = selection.iter().filter_map(|selector| {
        let start = next;
        next += selector.row_count;
        (!selector.skip && start < next).then_some(start..next)
    });
    runs.collect()
}
