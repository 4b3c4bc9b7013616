//! The Rust types that kernels read from Arrow arrays and write to them.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder, NullBufferBuilder,
    StringViewArray, StringViewBuilder, make_array,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType, IntervalMonthDayNano};
use headrace_plan::Result;

use crate::errors::OrError;

/// How a fixed-width value is stored: `i32` for dates and months, `i64` for timestamps, times and
/// day-time intervals, `i128` for unscaled decimals.
pub trait Native: ArrowNativeType {}

/// A [`Native`], `bool`, `&str` or `&[u8]`.
pub trait Input<'a>: Copy {
    type Source: Copy;

    fn source(array: &'a ArrayRef, data: &'a ArrayData) -> Option<Self::Source>;

    fn read(source: Self::Source, index: usize) -> Self;
}

/// A [`Native`], `bool`, or text or bytes, borrowed or owned.
pub trait Output: Sized {
    type Builder;

    fn builder(rows: usize) -> Self::Builder;

    fn append(builder: &mut Self::Builder, value: Option<Self>);

    fn finish(builder: Self::Builder, data_type: &ArrowType) -> Result<ArrayRef>;
}

/// An array of any type that is stored as `T`.
pub fn primitive_array<T: Native>(
    values: Vec<T>,
    nulls: Option<NullBuffer>,
    data_type: &ArrowType,
) -> Result<ArrayRef> {
    from_buffer(values.len(), Buffer::from_vec(values), nulls, data_type)
}

/// The values of an array that is stored as `T`, which are arbitrary in its NULL rows.
pub fn stored_values<T: Native>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn from_buffer(rows: usize, values: Buffer, nulls: Option<NullBuffer>, data_type: &ArrowType) -> Result<ArrayRef> {
    let data = ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls);
    data.build().map(make_array).or_error()
}

macro_rules! natives {
    ($($native:ty),+) => {$(
        impl Native for $native {}

        impl<'a> Input<'a> for $native {
            type Source = &'a [$native];

            fn source(_: &'a ArrayRef, data: &'a ArrayData) -> Option<Self::Source> {
                (data.data_type().primitive_width() == Some(size_of::<Self>())).then(|| &data.buffer(0)[..data.len()])
            }

            #[inline(always)]
            fn read(source: Self::Source, index: usize) -> Self {
                source[index]
            }
        }

        impl Output for $native {
            type Builder = (Vec<Self>, NullBufferBuilder);

            fn builder(rows: usize) -> Self::Builder {
                (Vec::with_capacity(rows), NullBufferBuilder::new(rows))
            }

            #[inline(always)]
            fn append((values, nulls): &mut Self::Builder, value: Option<Self>) {
                values.push(value.unwrap_or_default());
                nulls.append(value.is_some());
            }

            fn finish((values, mut nulls): Self::Builder, data_type: &ArrowType) -> Result<ArrayRef> {
                primitive_array(values, nulls.finish(), data_type)
            }
        }
    )+};
}

natives!(i8, i16, i32, i64, i128, f32, f64, IntervalMonthDayNano);

macro_rules! inputs {
    ($($value:ty: $array:ty, $downcast:ident;)+) => {$(
        impl<'a> Input<'a> for $value {
            type Source = &'a $array;

            fn source(array: &'a ArrayRef, _: &'a ArrayData) -> Option<Self::Source> {
                array.$downcast()
            }

            #[inline(always)]
            fn read(source: Self::Source, index: usize) -> Self {
                source.value(index)
            }
        }
    )+};
}

inputs! {
    bool: BooleanArray, as_boolean_opt;
    &'a str: StringViewArray, as_string_view_opt;
    &'a [u8]: BinaryArray, as_binary_opt;
}

macro_rules! outputs {
    ($($($value:ty),+ => $builder:ty, $new:expr;)+) => {$($(
        impl Output for $value {
            type Builder = $builder;

            fn builder(rows: usize) -> Self::Builder {
                $new(rows)
            }

            #[inline]
            fn append(builder: &mut Self::Builder, value: Option<Self>) {
                builder.append_option(value);
            }

            fn finish(mut builder: Self::Builder, _: &ArrowType) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )+)+};
}

fn binary_builder(rows: usize) -> BinaryBuilder {
    BinaryBuilder::with_capacity(rows, rows * 8)
}

outputs! {
    bool => BooleanBuilder, BooleanBuilder::with_capacity;
    &str, String, Cow<'_, str> => StringViewBuilder, StringViewBuilder::with_capacity;
    &[u8], Vec<u8>, Cow<'_, [u8]> => BinaryBuilder, binary_builder;
}
