//! One wanted column of one row group, decoded a window of rows at a time, and only for the windows that need it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, StringViewArray, UInt32Array,
    downcast_primitive_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType};
use headrace_functions::errors::OrError;
use headrace_functions::types::to_arrow;
use headrace_plan::Result;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;

use super::coded::{CodedChunk, Codes, widened};
use super::{ParquetFile, unreadable};
use crate::formats::Request;
use crate::input::Input;
use crate::scan::{Rows, Test};

/// A dictionary of up to this many values is converted to the table's type once. From a larger one, each batch is.
const SMALL_DICTIONARY: usize = 4096;
/// Arrow's reader decodes its way past this many unwanted windows. For more, a new one is made to skip them.
const MOST_WINDOWS_PASSED: usize = 2;
/// Strings that use less than this part of their buffers are copied out, so that the buffers can be freed.
const SPARSE_PART: usize = 8;

/// The row group that a column belongs to.
#[derive(Clone, Copy)]
pub(super) struct Chunks<'a> {
    pub file: &'a ParquetFile,
    pub request: &'a Request,
    pub input: &'a Input,
    pub group: usize,
    pub window_rows: usize,
}

pub(super) struct Column {
    position: usize,
    decoder: Decoder,
    /// Its first row, and its rows.
    window: Option<(usize, Window)>,
    /// The whole dictionary in the table's type, once that is needed.
    conformed: Option<ArrayRef>,
}

enum Decoder {
    Unopened,
    Coded(Box<CodedChunk>),
    /// With the row that it will give next.
    Arrow(ParquetRecordBatchReader, usize),
}

enum Window {
    /// With the stored dictionary.
    Coded(UInt32Array, ArrayRef),
    Values(ArrayRef),
}

impl Column {
    pub fn new(position: usize) -> Self {
        Self { position, decoder: Decoder::Unopened, window: None, conformed: None }
    }

    /// Makes `rows` the window, unless it already is.
    pub fn load(&mut self, chunks: Chunks, rows: Range<usize>) -> Result<()> {
        if self.window.as_ref().is_none_or(|(start, _)| *start != rows.start) {
            self.window = None;
            let window = match chunks.file.roots[self.position] {
                Some(root) => self.decode(chunks, root, rows.clone())?,
                None => Window::Values(new_null_array(&to_arrow(&chunks.file.types[self.position]), rows.len())),
            };
            self.window = Some((rows.start, window));
        }
        Ok(())
    }

    fn decode(&mut self, chunks: Chunks, root: usize, rows: Range<usize>) -> Result<Window> {
        let Chunks { file, input, group, window_rows, .. } = chunks;
        if let (Decoder::Unopened, Some(leaf)) = (&self.decoder, file.flat_leaf(self.position)) {
            let (group, data_type) = (&file.row_groups()[group], file.metadata.schema().field(root).data_type());
            let coded = CodedChunk::open(input, group.column(leaf), group.num_rows() as usize, data_type);
            self.decoder = coded.map_err(unreadable)?.map_or(Decoder::Unopened, |coded| Decoder::Coded(coded.into()));
        }
        if let Decoder::Coded(chunk) = &mut self.decoder
            && let Some(Codes { codes, nulls }) = chunk.read(rows.clone()).map_err(unreadable)?
        {
            return Ok(Window::Coded(UInt32Array::new(codes.into(), nulls), Arc::clone(&chunk.dictionary)));
        }
        let (mut batches, next) = match std::mem::replace(&mut self.decoder, Decoder::Unopened) {
            Decoder::Arrow(batches, next) if rows.start - next <= MOST_WINDOWS_PASSED * window_rows => (batches, next),
            _ => {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(input.clone(), file.metadata.clone())
                    .with_projection(ProjectionMask::leaves(
                        file.metadata.parquet_schema(),
                        file.leaves([self.position]),
                    ))
                    .with_row_groups(vec![group])
                    .with_batch_size(window_rows);
                let builder = if rows.start > 0 { builder.with_offset(rows.start) } else { builder };
                (builder.build().map_err(unreadable)?, rows.start)
            }
        };
        let mut batch = None;
        for _ in (next..=rows.start).step_by(window_rows) {
            batch = batches.next().transpose().map_err(unreadable)?;
        }
        let batch = batch.filter(|batch| batch.num_rows() == rows.len());
        let batch = batch.ok_or_else(|| unreadable(ParquetError::General("a column is cut short".to_owned())))?;
        self.decoder = Decoder::Arrow(batches, rows.end);
        Ok(Window::Values(chunks.request.column(self.position, &batch, Some(0), &file.conformer)?))
    }

    fn conform(&self, chunks: Chunks, stored: ArrayRef) -> Result<ArrayRef> {
        let root = chunks.file.roots[self.position].unwrap_or_default();
        let values = widened(stored, chunks.file.metadata.schema().field(root).data_type());
        chunks.request.conform(self.position, &values, &chunks.file.conformer)
    }

    fn whole_dictionary(&mut self, chunks: Chunks, stored: &ArrayRef) -> Result<ArrayRef> {
        let conformed = self.conformed.take().map_or_else(|| self.conform(chunks, Arc::clone(stored)), Ok)?;
        Ok(Arc::clone(self.conformed.insert(conformed)))
    }

    /// Some rows of the window, in the table's type.
    pub fn values(&mut self, chunks: Chunks, rows: &Rows) -> Result<ArrayRef> {
        let (codes, dictionary) = match &self.window {
            Some((_, Window::Values(values))) => return rows.of(values),
            Some((_, Window::Coded(codes, dictionary))) => (codes.clone(), Arc::clone(dictionary)),
            None => return Err(headrace_plan::Error::internal("a column was read before it was loaded.")),
        };
        if dictionary.len() <= SMALL_DICTIONARY {
            return look_up(&self.whole_dictionary(chunks, &dictionary)?, &codes, rows);
        }
        self.conform(chunks, look_up(&dictionary, &codes, rows)?)
    }

    /// The `rows` that pass `test`, if that is quicker to find from the dictionary, whose results `verdicts` keeps.
    pub fn passing(
        &mut self,
        chunks: Chunks,
        test: &Test,
        verdicts: &mut Option<Verdicts>,
        rows: &Rows,
    ) -> Result<Option<Rows>> {
        let Some((_, Window::Coded(codes, dictionary))) = &self.window else { return Ok(None) };
        let (codes, dictionary) = (codes.clone(), Arc::clone(dictionary));
        if verdicts.is_none() && dictionary.len() <= rows.len() {
            let values = self.whole_dictionary(chunks, &dictionary)?;
            let null = test.run(vec![new_null_array(values.data_type(), 1)], 1)?.value(0);
            *verdicts = Some(Verdicts::new(&test.run(vec![values], dictionary.len())?, null));
        }
        let Some(Verdicts(by_code)) = verdicts else { return Ok(None) };
        let by_code: &[bool] = by_code;
        Ok(Some(rows.retain(codes.values(), |code| by_code[code as usize])))
    }
}

/// The values of some rows' codes. It takes one pass with no branches, where Arrow's kernels would take two.
fn look_up(dictionary: &ArrayRef, codes: &UInt32Array, rows: &Rows) -> Result<ArrayRef> {
    fn gather<T: ArrowNativeType>(values: &[T], codes: &[u32], rows: &Rows) -> ScalarBuffer<T> {
        // A NULL's code is past the end.
        let Some(last) = values.len().checked_sub(1) else { return Vec::new().into() };
        let value = move |code: u32| values[last.min(code as usize)];
        match rows {
            Rows::Run(run) => codes[run.clone()].iter().map(move |&code| value(code)).collect::<Vec<_>>().into(),
            Rows::Listed(rows) => rows.iter().map(move |&row| value(codes[row as usize])).collect::<Vec<_>>().into(),
        }
    }
    if dictionary.null_count() > 0 {
        return take(dictionary, &rows.of(codes)?, None).or_error();
    }
    let nulls = codes.nulls().map(|nulls| match rows {
        Rows::Run(run) => nulls.slice(run.start, run.len()),
        Rows::Listed(rows) => {
            let (rows, codes, null): (&[u32], &[u32], _) = (rows, codes.values(), dictionary.len() as u32);
            NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |index| codes[rows[index] as usize] != null))
        }
    });
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    downcast_primitive_array!(
        dictionary => {
            let values = gather(dictionary.values(), codes.values(), rows);
            Ok(with_values(dictionary, values, nulls))
        }
        ArrowType::Utf8View => {
            let strings = dictionary.as_string_view();
            let views = gather(strings.views(), codes.values(), rows);
            // SAFETY: each view is one of a valid array over the same buffers.
            Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views, strings.data_buffers().to_vec(), nulls) }))
        }
        _ => take(dictionary, &rows.of(codes)?, None).or_error()
    )
}

fn with_values<T: ArrowPrimitiveType>(
    like: &PrimitiveArray<T>,
    values: ScalarBuffer<T::Native>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values, nulls).with_data_type(like.data_type().clone()))
}

/// Whether each value of a dictionary, and then NULL, passes a test.
pub(super) struct Verdicts(Vec<bool>);

impl Verdicts {
    fn new(passed: &BooleanArray, null: bool) -> Self {
        Self(passed.values().iter().chain([null]).collect())
    }
}

/// The same values, which do not keep much else alive.
pub(super) fn compacted(values: ArrayRef) -> ArrayRef {
    let Some(strings) = values.as_string_view_opt() else { return values };
    let held: usize = strings.data_buffers().iter().map(|buffer| buffer.len()).sum();
    let is_sparse = held > 64 << 10 && strings.total_buffer_bytes_used() * SPARSE_PART < held;
    if is_sparse { Arc::new(strings.gc()) } else { values }
}
