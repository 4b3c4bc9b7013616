//! Reading strings as bytes, and making strings out of parts of others without copying.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ByteView, ListArray, NullBufferBuilder, StringViewArray, make_view};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType as ArrowType;
use headrace_plan::{DataType, Error, Result};

use crate::errors::OrError;
use crate::kernel::Column;
use crate::types::item_field;
use crate::{Args, Call};

/// An argument that is a string or a binary value.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    String(Column<'a, &'a str>),
    Binary(Column<'a, &'a [u8]>),
}

impl<'a> Bytes<'a> {
    /// Casts an argument for which Spark wants `BINARY`, but leaves a string as it is.
    pub fn cast(call: &mut Call, index: usize) -> Result<()> {
        if let Some(bytes) = crate::cast::bytes_beneath(&call.args[index]) {
            call.args[index] = bytes;
        }
        if *call.type_of(index) == DataType::String { Ok(()) } else { call.cast_arg(index, &DataType::Binary) }
    }

    pub fn new(args: &'a Args, index: usize) -> Result<Self> {
        if *args.type_of(index) == DataType::Binary {
            args.column(index).map(Self::Binary)
        } else {
            args.column(index).map(Self::String)
        }
    }

    #[inline]
    pub fn value(&self, row: usize) -> &'a [u8] {
        match self {
            Self::String(column) => column.value(row).as_bytes(),
            Self::Binary(column) => column.value(row),
        }
    }
}

/// Builds strings that are parts of the first argument's.
pub struct Parts<'a> {
    source: &'a StringViewArray,
    /// The string that parts are now taken from, and where it is stored.
    text: &'a str,
    view: ByteView,
    views: Vec<u128>,
    nulls: NullBufferBuilder,
}

impl<'a> Parts<'a> {
    fn new(args: &'a Args) -> Result<Self> {
        let source =
            args.raw(0).as_string_view_opt().ok_or_else(|| Error::internal("parts are taken only of strings."))?;
        let (views, nulls) = (Vec::with_capacity(args.rows()), NullBufferBuilder::new(args.rows()));
        Ok(Self { source, text: "", view: ByteView::default(), views, nulls })
    }

    #[inline]
    fn select(&mut self, row: usize) -> &'a str {
        let views = self.source.views();
        let row = if views.len() == 1 { 0 } else { row };
        (self.text, self.view) = (self.source.value(row), views[row].into());
        self.text
    }

    /// Adds these bytes of the current string.
    #[inline]
    pub fn push(&mut self, range: Range<usize>) {
        // A part short enough to be inline uses neither the buffer nor the offset.
        let offset = self.view.offset.wrapping_add(range.start as u32);
        self.views.push(make_view(self.text[range].as_bytes(), self.view.buffer_index, offset));
        self.nulls.append_non_null();
    }

    fn push_null(&mut self) {
        self.views.push(0);
        self.nulls.append_null();
    }

    fn finish(mut self) -> ArrayRef {
        let buffers = self.source.data_buffers().to_vec();
        // SAFETY: each view is inline, or lies within a view of `source`. `push` slices a `str`, which
        // checks both the bounds and that the part is UTF-8.
        Arc::new(unsafe { StringViewArray::new_unchecked(self.views.into(), buffers, self.nulls.finish()) })
    }
}

/// NULL where an argument is; elsewhere, the bytes of the first argument that `choose` gives.
pub fn part_of_each(
    args: &Args,
    mut choose: impl FnMut(usize, &str) -> Result<Option<Range<usize>>>,
) -> Result<ArrayRef> {
    let (mut parts, nulls) = (Parts::new(args)?, args.nulls());
    for row in 0..args.rows() {
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        match if is_valid { choose(row, parts.select(row))? } else { None } {
            Some(range) => parts.push(range),
            None => parts.push_null(),
        }
    }
    Ok(parts.finish())
}

/// NULL where an argument is; elsewhere, the array of the parts of the first argument that `split` pushes.
pub fn parts_of_each(args: &Args, mut split: impl FnMut(usize, &str, &mut Parts) -> Result<()>) -> Result<ArrayRef> {
    let (mut parts, nulls) = (Parts::new(args)?, args.nulls());
    let mut offsets = vec![0];
    for row in 0..args.rows() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            split(row, parts.select(row), &mut parts)?;
        }
        offsets
            .push(i32::try_from(parts.views.len()).map_err(|_| Error::failed("A batch has too many array elements."))?);
    }
    let lists =
        ListArray::try_new(item_field(ArrowType::Utf8View), OffsetBuffer::new(offsets.into()), parts.finish(), nulls);
    Ok(Arc::new(lists.or_error()?))
}

/// The number of code points.
#[inline]
pub fn char_count(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// The bytes that the first `chars` code points take, or all there are.
#[inline]
pub fn char_offset(text: &str, chars: usize) -> usize {
    match text.as_bytes().get(..chars) {
        None => text.len(),
        Some(start) if start.is_ascii() => chars,
        Some(_) => text.char_indices().nth(chars).map_or(text.len(), |(offset, _)| offset),
    }
}
