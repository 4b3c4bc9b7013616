//! A batch of arguments, and the loops that kernels run over it.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, BinaryBuilder, StringViewBuilder, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType as ArrowType;
use datafusion::logical_expr::ColumnarValue;
use headrace_plan::{DataType, Error, Result};

use super::lambda::Compiled;
use super::{Input, Native, Output, Setup, primitive_array};
use crate::errors::OrError;

struct Argument {
    /// A constant has one row.
    array: ArrayRef,
    data: ArrayData,
    nulls: Option<NullBuffer>,
    is_constant: bool,
}

pub struct Args<'a> {
    /// The call's own arguments, then the values that its lambdas capture.
    values: Vec<Argument>,
    rows: usize,
    result: &'a ArrowType,
    lambdas: &'a [Compiled],
    pub setup: &'a Setup,
}

/// One argument, read by row whether it is a constant or not.
#[derive(Clone, Copy)]
pub struct Column<'a, T: Input<'a>> {
    source: T::Source,
    nulls: Option<&'a NullBuffer>,
    /// All ones, or zero for a constant.
    row_mask: usize,
}

impl<'a, T: Input<'a>> Column<'a, T> {
    /// The value, which is arbitrary in a NULL row.
    #[inline(always)]
    pub fn value(&self, row: usize) -> T {
        T::read(self.source, row & self.row_mask)
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<T> {
        self.nulls.is_none_or(|nulls| nulls.is_valid(row & self.row_mask)).then(|| self.value(row))
    }

    /// The value of a constant that is not NULL.
    pub fn constant(&self) -> Option<T> {
        if self.row_mask == 0 { self.get(0) } else { None }
    }
}

impl<'a> Args<'a> {
    pub(super) fn new(
        values: Vec<ColumnarValue>,
        rows: usize,
        setup: &'a Setup,
        result: &'a ArrowType,
        lambdas: &'a [Compiled],
    ) -> Result<Self> {
        let argument = |value| {
            let (array, is_constant) = match value {
                ColumnarValue::Array(array) => (array, false),
                ColumnarValue::Scalar(scalar) => (scalar.to_array().or_error()?, true),
            };
            let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            Ok(Argument { data: array.to_data(), nulls, array, is_constant })
        };
        Ok(Self { values: values.into_iter().map(argument).collect::<Result<_>>()?, rows, result, lambdas, setup })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of arguments.
    pub fn count(&self) -> usize {
        self.setup.arguments.len()
    }

    pub fn ansi(&self) -> bool {
        self.setup.ansi
    }

    pub fn type_of(&self, index: usize) -> &'a DataType {
        &self.setup.arguments[index]
    }

    pub fn result_type(&self) -> &'a ArrowType {
        self.result
    }

    pub fn is_constant(&self, index: usize) -> bool {
        self.values[index].is_constant
    }

    /// An argument as it came: a constant has one row.
    pub fn raw(&self, index: usize) -> &ArrayRef {
        &self.values[index].array
    }

    /// An argument with a value for each row: a constant is repeated.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        let array = self.raw(index);
        if array.len() == self.rows {
            return Ok(Arc::clone(array));
        }
        take(array, &UInt32Array::from_value(0, self.rows), None).or_error()
    }

    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.count()).map(|index| self.array(index)).collect()
    }

    pub fn column<'s, T: Input<'s>>(&'s self, index: usize) -> Result<Column<'s, T>> {
        let Argument { array, data, nulls, is_constant } = &self.values[index];
        let source = T::source(array, data).ok_or_else(|| self.unreadable(index))?;
        Ok(Column { source, nulls: nulls.as_ref(), row_mask: if *is_constant { 0 } else { usize::MAX } })
    }

    /// The stored values of an argument as it came.
    pub fn slice<T: Native>(&self, index: usize) -> Result<&[T]> {
        let data = &self.values[index].data;
        if data.data_type().primitive_width() != Some(size_of::<T>()) {
            return Err(self.unreadable(index));
        }
        Ok(&data.buffer(0)[..data.len()])
    }

    fn unreadable(&self, index: usize) -> Error {
        let (kernel, found) = (&self.setup.kernel, self.raw(index).data_type());
        Error::internal(format!("`{kernel}` cannot read {found} as argument {}.", index + 1))
    }

    /// The rows in which any argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.values[..self.count()].iter().fold(None, |all, argument| match &argument.nulls {
            Some(_) if argument.is_constant => Some(NullBuffer::new_null(self.rows)),
            nulls => NullBuffer::union(all.as_ref(), nulls.as_ref()),
        })
    }

    /// The quickest loop. `f` also sees the arbitrary values of NULL rows, so it must not panic.
    pub fn map1<A: Native, O: Native>(&self, f: impl Fn(A) -> O) -> Result<ArrayRef> {
        primitive_array(self.slice(0)?.iter().map(|a| f(*a)).collect(), self.nulls(), self.result)
    }

    /// As [`Self::map1`].
    pub fn map2<A: Native, B: Native, O: Native>(&self, mut f: impl FnMut(A, B) -> O) -> Result<ArrayRef> {
        let values = match (self.slice::<A>(0)?, self.slice::<B>(1)?) {
            (left, &[b]) => left.iter().map(|a| f(*a, b)).collect(),
            (&[a], right) => right.iter().map(|b| f(a, *b)).collect(),
            (left, right) => left.iter().zip(right).map(|(a, b)| f(*a, *b)).collect(),
        };
        primitive_array(values, self.nulls(), self.result)
    }

    /// NULL where an argument is; elsewhere, what `f` makes of the row's number.
    pub fn map_rows<O: Output>(&self, mut f: impl FnMut(usize) -> Result<Option<O>>) -> Result<ArrayRef> {
        let nulls = self.nulls();
        self.map_all_rows(|row| if is_valid(&nulls, row) { f(row) } else { Ok(None) })
    }

    /// What `f` makes of each row, NULL arguments or not.
    pub fn map_all_rows<O: Output>(&self, mut f: impl FnMut(usize) -> Result<Option<O>>) -> Result<ArrayRef> {
        let mut builder = O::builder(self.rows);
        for row in 0..self.rows {
            O::append(&mut builder, f(row)?);
        }
        O::finish(builder, self.result)
    }

    /// NULL where an argument is; elsewhere, what `f` makes of the first.
    pub fn try_map1<'s, A: Input<'s>, O: Output>(
        &'s self,
        mut f: impl FnMut(A) -> Result<Option<O>>,
    ) -> Result<ArrayRef> {
        let a = self.column::<A>(0)?;
        self.map_rows(|row| f(a.value(row)))
    }

    pub fn try_map2<'s, A: Input<'s>, B: Input<'s>, O: Output>(
        &'s self,
        mut f: impl FnMut(A, B) -> Result<Option<O>>,
    ) -> Result<ArrayRef> {
        let (a, b) = (self.column::<A>(0)?, self.column::<B>(1)?);
        self.map_rows(|row| f(a.value(row), b.value(row)))
    }

    pub fn try_map3<'s, A: Input<'s>, B: Input<'s>, C: Input<'s>, O: Output>(
        &'s self,
        mut f: impl FnMut(A, B, C) -> Result<Option<O>>,
    ) -> Result<ArrayRef> {
        let (a, b, c) = (self.column::<A>(0)?, self.column::<B>(1)?, self.column::<C>(2)?);
        self.map_rows(|row| f(a.value(row), b.value(row), c.value(row)))
    }

    /// NULL where an argument is; elsewhere `f` writes the row's text to an empty buffer, or
    /// returns false for NULL.
    pub fn write_strings(&self, mut f: impl FnMut(usize, &mut String) -> Result<bool>) -> Result<ArrayRef> {
        self.write_strings_except(self.nulls(), &mut f)
    }

    /// As [`Self::write_strings`], NULL arguments or not.
    pub fn write_all_strings(&self, mut f: impl FnMut(usize, &mut String) -> Result<bool>) -> Result<ArrayRef> {
        self.write_strings_except(None, &mut f)
    }

    fn write_strings_except(
        &self,
        nulls: Option<NullBuffer>,
        f: &mut dyn FnMut(usize, &mut String) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let (mut builder, mut text) = (StringViewBuilder::with_capacity(self.rows), String::new());
        for row in 0..self.rows {
            text.clear();
            builder.append_option((is_valid(&nulls, row) && f(row, &mut text)?).then_some(&text));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// As [`Self::write_strings`], for `BINARY`.
    pub fn write_bytes(&self, mut f: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<ArrayRef> {
        let (mut builder, mut bytes, nulls) = (BinaryBuilder::new(), Vec::new(), self.nulls());
        for row in 0..self.rows {
            bytes.clear();
            builder.append_option((is_valid(&nulls, row) && f(row, &mut bytes)?).then_some(&bytes));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// Evaluates a lambda once for each entry of `rows`, which says from which row of this batch
    /// that evaluation takes the columns it captures. `parameters` are as long as `rows`; those
    /// past the number that the lambda was bound with are ignored.
    pub fn apply(&self, lambda: usize, parameters: &[ArrayRef], rows: &UInt32Array) -> Result<ArrayRef> {
        self.lambdas[lambda].evaluate(parameters, rows.len(), &|index| take(&self.array(index)?, rows, None).or_error())
    }
}

#[inline(always)]
fn is_valid(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
}
