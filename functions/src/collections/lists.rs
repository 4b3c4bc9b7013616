//! Reading lists and maps by row, and building them from the positions of their elements.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, ListArray, NullBufferBuilder, Scalar, UInt32Array, UInt32Builder,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{SortOptions, concat, take};
use arrow::row::Rows;
use headrace_plan::{Error, Result};

use super::maps::Entries;
use crate::Args;
use crate::errors::OrError;
use crate::keys::{comparable_rows, normalize_array};
use crate::types::item_field;

/// The most elements that one call makes for one batch of rows.
pub(crate) const MAX_ELEMENTS: usize = 250_000_000;

pub(crate) fn check_length(elements: usize) -> Result<()> {
    if elements <= MAX_ELEMENTS {
        return Ok(());
    }
    let message = format!("The arrays of one batch of rows would hold over {MAX_ELEMENTS} elements.");
    Err(Error::runtime("COLLECTION_SIZE_LIMIT_EXCEEDED", message))
}

/// An array or map argument. A constant is held once, whatever the number of rows.
pub(crate) struct Lists {
    /// The elements of these rows and no others. A map's are structs of a key and a value.
    pub values: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    value_nulls: Option<NullBuffer>,
    /// All ones, or zero for a constant.
    row_mask: usize,
}

impl Lists {
    pub fn of(array: &ArrayRef) -> Self {
        let (offsets, values): (_, &dyn Array) = match array.as_map_opt() {
            Some(map) => (map.offsets(), map.entries()),
            None => (array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        };
        let (start, end) = (offsets[0], offsets[offsets.len() - 1]);
        let values = values.slice(start as usize, (end - start) as usize);
        let offsets = if start == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
        Self {
            value_nulls: values.logical_nulls(),
            values,
            offsets,
            nulls: array.nulls().cloned(),
            row_mask: usize::MAX,
        }
    }

    pub fn arg(args: &Args, index: usize) -> Self {
        Self { row_mask: row_mask(args, index), ..Self::of(args.raw(index)) }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row & self.row_mask))
    }

    /// Where a row's elements are in `values`. A NULL row has none.
    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        let stored = row & self.row_mask;
        if self.is_null(row) { 0..0 } else { self.offsets[stored] as usize..self.offsets[stored + 1] as usize }
    }

    #[inline]
    pub fn is_null_element(&self, position: usize) -> bool {
        self.value_nulls.as_ref().is_some_and(|nulls| nulls.is_null(position))
    }

    /// Where a row's elements that are not NULL are.
    pub fn present(&self, row: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.range(row).filter(|position| !self.is_null_element(*position))
    }

    pub fn has_null_element(&self, row: usize) -> bool {
        self.value_nulls.is_some() && self.range(row).any(|position| self.is_null_element(position))
    }

    /// The index of each of `values` in its list.
    pub fn indices(&self) -> Int32Array {
        indices_in(&self.offsets)
    }

    /// A map's keys (0) or values (1).
    pub fn entry_column(&self, index: usize) -> &ArrayRef {
        self.values.as_struct().column(index)
    }

    /// The same lists, not of a constant, with other elements.
    pub fn with_values(&self, values: ArrayRef) -> Result<ArrayRef> {
        list_array(self.offsets.clone(), values, self.nulls.clone())
    }

    /// The same maps, not of a constant, with other keys and values.
    pub fn with_entries(&self, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
        Entries { offsets: self.offsets.clone(), nulls: self.nulls.clone(), keys, values }.into_maps()
    }

    /// Picks every element of the rows that are not NULL.
    pub fn all(&self, args: &Args) -> Result<Picks> {
        Picks::by_row(args, |row, picks| {
            picks.extend(self.range(row));
            Ok(!self.is_null(row))
        })
    }
}

pub(super) fn indices_in(offsets: &OffsetBuffer<i32>) -> Int32Array {
    let mut indices = Vec::with_capacity(offsets[offsets.len() - 1] as usize);
    offsets.lengths().for_each(|length| indices.extend(0..length as i32));
    indices.into()
}

/// What turns a row's number into its position in `args.raw(index)`.
pub(crate) fn row_mask(args: &Args, index: usize) -> usize {
    if args.is_constant(index) { 0 } else { usize::MAX }
}

pub(crate) fn list_array(offsets: OffsetBuffer<i32>, values: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let item = item_field(values.data_type().clone());
    Ok(Arc::new(ListArray::try_new(item, offsets, values, nulls).or_error()?))
}

/// Several arrays as one, and where each starts in it.
pub(crate) fn pool<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<(ArrayRef, Vec<usize>)> {
    let arrays: Vec<&dyn Array> = arrays.into_iter().map(AsRef::as_ref).collect();
    let starts = arrays.iter().scan(0, |end, array| Some(std::mem::replace(end, *end + array.len()))).collect();
    Ok((concat(&arrays).or_error()?, starts))
}

/// The elements of the lists that are being built, as positions in some array of values.
pub(crate) struct Picks {
    pub positions: UInt32Array,
    pub offsets: OffsetBuffer<i32>,
    pub nulls: Option<NullBuffer>,
}

pub(crate) struct Picker {
    positions: Vec<u32>,
    /// The places in `positions` that stand for NULL.
    gaps: Vec<usize>,
}

impl Picker {
    #[inline]
    pub fn push(&mut self, position: usize) {
        self.positions.push(position as u32);
    }

    #[inline]
    pub fn extend(&mut self, positions: impl Iterator<Item = usize>) {
        self.positions.extend(positions.map(|position| position as u32));
    }

    /// Takes no branch on `keep`, whose answers a processor cannot guess.
    #[inline]
    pub fn extend_where(&mut self, positions: Range<usize>, mut keep: impl FnMut(usize) -> bool) {
        for position in positions {
            let length = self.positions.len() + usize::from(keep(position));
            self.push(position);
            self.positions.truncate(length);
        }
    }

    pub fn push_nulls(&mut self, count: usize) {
        let start = self.positions.len();
        self.gaps.extend(start..start + count);
        self.positions.resize(start + count, 0);
    }

    /// Fails before a row grows by `count` elements that memory could not hold.
    pub fn check_room(&self, count: usize) -> Result<()> {
        check_length(self.positions.len().saturating_add(count))
    }

    /// The last `count` picks, none of which may be a NULL.
    pub fn last_mut(&mut self, count: usize) -> &mut [u32] {
        let start = self.positions.len() - count;
        &mut self.positions[start..]
    }
}

impl Picks {
    /// `pick` adds a row's elements, or adds none and returns false for a NULL.
    pub fn by_row(args: &Args, mut pick: impl FnMut(usize, &mut Picker) -> Result<bool>) -> Result<Self> {
        let mut picker = Picker { positions: Vec::with_capacity(args.rows()), gaps: Vec::new() };
        let mut offsets = Vec::with_capacity(args.rows() + 1);
        let mut nulls = NullBufferBuilder::new(args.rows());
        offsets.push(0);
        for row in 0..args.rows() {
            nulls.append(pick(row, &mut picker)?);
            picker.check_room(0)?;
            offsets.push(picker.positions.len() as i32);
        }
        let gaps = (!picker.gaps.is_empty()).then(|| {
            let mut valid = vec![true; picker.positions.len()];
            picker.gaps.iter().for_each(|gap| valid[*gap] = false);
            NullBuffer::from(valid)
        });
        let positions = UInt32Array::new(picker.positions.into(), gaps);
        Ok(Self { positions, offsets: OffsetBuffer::new(offsets.into()), nulls: nulls.finish() })
    }

    /// As [`Self::by_row`], and NULL wherever an argument is.
    pub fn strict(args: &Args, mut pick: impl FnMut(usize, &mut Picker) -> Result<bool>) -> Result<Self> {
        let nulls = args.nulls();
        Self::by_row(args, |row, picker| {
            Ok(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && pick(row, picker)?)
        })
    }

    pub fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// The picked values, end to end.
    pub fn take(&self, values: &ArrayRef) -> Result<ArrayRef> {
        gather(values, &self.positions)
    }

    /// The row of each picked element.
    pub fn rows(&self) -> UInt32Array {
        let lengths = self.offsets.lengths().enumerate();
        UInt32Array::from_iter_values(lengths.flat_map(|(row, length)| std::iter::repeat_n(row as u32, length)))
    }

    /// Lists of this shape around `elements`, which has one for each pick.
    pub fn around(&self, elements: ArrayRef) -> Result<ArrayRef> {
        list_array(self.offsets.clone(), elements, self.nulls.clone())
    }

    pub fn lists(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.around(self.take(values)?)
    }
}

pub(crate) fn gather(values: &ArrayRef, positions: &UInt32Array) -> Result<ArrayRef> {
    if positions.null_count() == positions.len() {
        return Ok(arrow::array::new_null_array(values.data_type(), positions.len()));
    }
    take(values, positions, None).or_error()
}

/// One of `values` for each row, or NULL, as it is wherever an argument is.
pub(crate) fn pick_one(
    args: &Args,
    values: &ArrayRef,
    mut pick: impl FnMut(usize) -> Result<Option<usize>>,
) -> Result<ArrayRef> {
    let (mut positions, nulls) = (UInt32Builder::with_capacity(args.rows()), args.nulls());
    for row in 0..args.rows() {
        let position = if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) { pick(row)? } else { None };
        positions.append_option(position.map(|position| position as u32));
    }
    gather(values, &positions.finish())
}

/// Compares the values at two positions as Spark does.
pub(crate) fn comparator(
    left: &ArrayRef,
    right: &ArrayRef,
    options: SortOptions,
) -> Result<arrow::array::DynComparator> {
    arrow::array::make_comparator(&normalize_array(left)?, &normalize_array(right)?, options).or_error()
}

/// Bytes for each value that are the same when the values are equal. NULLs equal each other.
pub(crate) fn hash_keys(values: &ArrayRef) -> Result<Rows> {
    comparable_rows(std::slice::from_ref(values), &[])
}

/// Tells which of some values equal an argument's value in a row. NULLs equal each other.
pub(crate) enum Matcher {
    Constant(BooleanBuffer),
    ByRow(arrow::array::DynComparator, usize),
}

impl Matcher {
    pub fn new(values: &ArrayRef, args: &Args, index: usize) -> Result<Self> {
        let wanted = args.raw(index);
        if args.is_constant(index) && !values.data_type().is_nested() && wanted.logical_null_count() == 0 {
            let equal = eq(&normalize_array(values)?, &Scalar::new(normalize_array(wanted)?)).or_error()?;
            return Ok(Self::Constant(
                equal.nulls().map_or_else(|| equal.values().clone(), |nulls| equal.values() & nulls.inner()),
            ));
        }
        Ok(Self::ByRow(comparator(values, wanted, SortOptions::default())?, row_mask(args, index)))
    }

    #[inline]
    pub fn matches(&self, row: usize, position: usize) -> bool {
        match self {
            Self::Constant(equal) => equal.value(position),
            Self::ByRow(compare, row_mask) => compare(position, row & row_mask).is_eq(),
        }
    }

    /// The position of a row's first match.
    #[inline]
    pub fn find(&self, lists: &Lists, row: usize) -> Option<usize> {
        lists.range(row).find(|position| self.matches(row, *position))
    }
}
