//! Reading one row group. In each window of rows, the filters' columns are decoded first, and the others only for
//! the rows that pass.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Int64Array;
use headrace_plan::Result;

use super::column::{Chunks, Column, Verdicts, compacted};
use super::rows::{RowGroup, SplitReader};
use crate::formats::Decoded;
use crate::input::Input;
use crate::scan::Rows;

/// A filtered window spans this many batches, so that what passes is still worth handing on, unless rows are wide.
const FILTERED_BATCHES: usize = 4;
const MOST_WINDOW_BYTES: usize = 16 << 20;

pub(super) struct GroupReader {
    split: Arc<SplitReader>,
    input: Input,
    group: RowGroup,
    window_rows: usize,
    columns: Vec<Column>,
    /// For each of the sieve's tests.
    verdicts: Vec<Option<Verdicts>>,
    window: Range<usize>,
    /// The window's rows that have passed, and have not been given.
    passed: Rows,
}

impl GroupReader {
    pub fn new(split: Arc<SplitReader>, input: Input, group: RowGroup) -> Self {
        let SplitReader { reader, file } = split.as_ref();
        let chunks = &file.row_groups()[group.number];
        let bytes: i64 = file.leaves(split.wanted()).iter().map(|&leaf| chunks.column(leaf).uncompressed_size()).sum();
        let wide = FILTERED_BATCHES * reader.batch_size;
        let is_narrow = (bytes / chunks.num_rows().max(1)) as usize <= MOST_WINDOW_BYTES / wide;
        Self {
            window_rows: if is_narrow && !reader.sieve.tests().is_empty() { wide } else { reader.batch_size },
            columns: split.wanted().map(Column::new).collect(),
            verdicts: reader.sieve.tests().iter().map(|_| None).collect(),
            window: 0..0,
            passed: Rows::Run(0..0),
            split,
            input,
            group,
        }
    }

    /// The next rows that pass. It gives none for a window in which none do, so that the caller can yield.
    pub fn next_batch(&mut self) -> Result<Option<Decoded>> {
        if self.passed.len() == 0 && self.sift_window()?.is_none() {
            return Ok(None);
        }
        let SplitReader { reader, file } = self.split.as_ref();
        let rows = self.passed.split_off_front(reader.batch_size);
        if rows.len() == 0 {
            return Ok(Some(Decoded { columns: Vec::new(), rows: 0 }));
        }
        let (request, group, window_rows) = (&reader.request, self.group.number, self.window_rows);
        let chunks = Chunks { file, request, input: &self.input, group, window_rows };
        let mut columns = Vec::with_capacity(request.shown + 1);
        for column in &mut self.columns[..request.shown] {
            column.load(chunks, self.window.clone())?;
            let values = column.values(chunks, &rows)?;
            columns.push(if matches!(rows, Rows::Run(_)) { values } else { compacted(values) });
        }
        if request.row_index {
            let first = self.group.first_row as i64 + self.window.start as i64;
            columns.push(Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| first + row as i64))));
        }
        Ok(Some(Decoded { columns, rows: rows.len() }))
    }

    /// Moves to the next window that has candidates, and returns how many it had and how many passed.
    pub fn sift_window(&mut self) -> Result<Option<(usize, usize)>> {
        let Some(mut rows) = self.next_candidates() else { return Ok(None) };
        let (SplitReader { reader, file }, candidates) = (self.split.as_ref(), rows.len());
        let (request, group, window_rows) = (&reader.request, self.group.number, self.window_rows);
        let chunks = Chunks { file, request, input: &self.input, group, window_rows };
        rows = reader.sieve.sift(rows, |number, test, rows| {
            for &column in &test.columns {
                self.columns[column].load(chunks, self.window.clone())?;
            }
            if let &[column] = test.columns.as_slice()
                && let Some(passed) = self.columns[column].passing(chunks, test, &mut self.verdicts[number], rows)?
            {
                return Ok(passed);
            }
            let values = test.columns.iter().map(|&column| self.columns[column].values(chunks, rows));
            Ok(rows.filter(&test.run(values.collect::<Result<_>>()?, rows.len())?))
        })?;
        reader.dropped.filtered.add(candidates - rows.len());
        self.passed = rows;
        Ok(Some((candidates, self.passed.len())))
    }

    /// The rows that bounds and deletions have left, counted from the start of their window.
    fn next_candidates(&mut self) -> Option<Rows> {
        let (runs, total) = (&mut self.group.runs, self.split.file.row_groups()[self.group.number].num_rows());
        let start = runs.front()?.start / self.window_rows * self.window_rows;
        self.window = start..(start + self.window_rows).min(total as usize);
        let mut inside = Vec::new();
        while let Some(run) = runs.front_mut().filter(|run| run.start < self.window.end) {
            inside.push(run.start - start..run.end.min(self.window.end) - start);
            run.start = self.window.end;
            if run.start >= run.end {
                runs.pop_front();
            }
        }
        Some(match inside.as_slice() {
            [only] => Rows::Run(only.clone()),
            _ => Rows::Listed(inside.into_iter().flatten().map(|row| row as u32).collect::<Vec<_>>().into()),
        })
    }
}
