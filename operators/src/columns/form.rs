//! Converts Arrow arrays to vectors and back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BinaryViewArray, BooleanArray, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_err};

use super::{Domain, Lane, Scale, Span, Vector, Words, views_over};

/// How the values of one Arrow type become a [`Vector`].
#[derive(Debug)]
pub(crate) struct Form {
    data_type: DataType,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Boolean,
    /// A primitive of this many bytes, read as signed integers whatever it means.
    Fixed(usize),
    Text,
    Binary,
    /// Nested values, as bytes in Arrow's row format.
    Encoded(RowConverter),
}

impl Form {
    /// Returns `None` for a type that we cannot carry.
    pub fn of(data_type: &DataType) -> Option<Self> {
        let kind = match data_type {
            DataType::Boolean => Kind::Boolean,
            DataType::Utf8View | DataType::Utf8 | DataType::LargeUtf8 => Kind::Text,
            DataType::BinaryView | DataType::Binary | DataType::LargeBinary => Kind::Binary,
            DataType::Dictionary(..) | DataType::RunEndEncoded(..) | DataType::Union(..) => return None,
            DataType::Struct(fields) if fields.is_empty() => return None,
            other => match other.primitive_width() {
                Some(width) => Kind::Fixed(width),
                None => Kind::Encoded(RowConverter::new(vec![SortField::new(other.clone())]).ok()?),
            },
        };
        Some(Self { data_type: data_type.clone(), kind })
    }

    /// All that a column of this type could hold.
    pub fn domain(&self) -> Domain {
        let flag = Span { min: 0, max: 1 };
        match self.kind {
            Kind::Boolean => Domain::Words(vec![flag, flag]),
            Kind::Fixed(width) => {
                let max = i64::MAX >> (64 - 8 * width.min(8));
                let lanes = std::iter::repeat_n(Span { min: -max - 1, max }, width.div_ceil(8));
                Domain::Words(std::iter::once(flag).chain(lanes).collect())
            }
            Kind::Text | Kind::Binary | Kind::Encoded(_) => Domain::Bytes,
        }
    }

    pub fn coarsest_scale(&self) -> Scale {
        Scale::coarsest(&self.data_type)
    }

    /// The bytes that a row takes as a vector, without a long string's own.
    pub fn width(&self) -> usize {
        match self.kind {
            Kind::Boolean => 8,
            Kind::Fixed(width) => width.max(8),
            Kind::Text | Kind::Binary | Kind::Encoded(_) => 16,
        }
    }

    pub fn vector(&self, array: &ArrayRef) -> Result<Vector> {
        let words = |lanes| Vector::Words(Words::new(lanes, array.nulls().cloned()));
        Ok(match &self.kind {
            Kind::Boolean => words(vec![array.as_boolean().values().iter().map(i64::from).collect()]),
            Kind::Fixed(width) => words(split(&array.to_data(), *width)),
            Kind::Text => Vector::Bytes(cast(array, &DataType::Utf8View)?.as_string_view().clone().to_binary_view()),
            Kind::Binary => Vector::Bytes(cast(array, &DataType::BinaryView)?.as_binary_view().clone()),
            Kind::Encoded(converter) => {
                let rows = converter.convert_columns(std::slice::from_ref(array))?;
                let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
                Vector::Bytes(BinaryViewArray::from(&BinaryArray::try_new(offsets, bytes, array.logical_nulls())?))
            }
        })
    }

    /// The inverse of [`Self::vector`].
    pub fn array(&self, vector: Vector) -> Result<ArrayRef> {
        let bytes = match vector {
            Vector::Bytes(bytes) => bytes,
            Vector::Words(Words { lanes, nulls, dictionary: Some(dictionary) }) => {
                let entries: &[u128] = dictionary.views();
                let views: Vec<_> = lanes[0].iter().map(|&code| entries[code as usize]).collect();
                views_over(views.into(), dictionary.data_buffers().to_vec(), nulls)
            }
            Vector::Words(Words { lanes, nulls, dictionary: None }) => {
                let rows = lanes[0].len();
                let Kind::Fixed(width) = self.kind else {
                    let values = BooleanBuffer::collect_bool(rows, |row| lanes[0][row] != 0);
                    return Ok(Arc::new(BooleanArray::new(values, nulls)));
                };
                let data = ArrayData::builder(self.data_type.clone()).len(rows).nulls(nulls);
                return Ok(make_array(data.add_buffer(join(&lanes, width)).align_buffers(true).build()?));
            }
        };
        let array: ArrayRef = match &self.kind {
            // SAFETY: these bytes came from a string array through `Self::vector`. Validating them again
            // would cost more than all the rest of reading them.
            Kind::Text => Arc::new(unsafe { bytes.to_string_view_unchecked() }),
            Kind::Binary => Arc::new(bytes),
            Kind::Encoded(converter) => {
                let parser = converter.parser();
                let null = converter.convert_columns(&[new_null_array(&self.data_type, 1)])?;
                converter
                    .convert_rows(bytes.iter().map(|row| row.map_or(null.row(0), |row| parser.parse(row))))?
                    .swap_remove(0)
            }
            Kind::Boolean | Kind::Fixed(_) => return internal_err!("A {} column held strings", self.data_type),
        };
        Ok(if array.data_type() == &self.data_type { array } else { cast(&array, &self.data_type)? })
    }
}

fn split(data: &ArrayData, width: usize) -> Vec<Lane> {
    fn widen<T: ArrowNativeType + Into<i64>>(buffer: Buffer) -> Vec<Lane> {
        vec![ScalarBuffer::<T>::from(buffer).iter().map(|&value| value.into()).collect::<Vec<i64>>().into()]
    }
    let buffer = data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
    match width {
        1 => widen::<i8>(buffer),
        2 => widen::<i16>(buffer),
        4 => widen::<i32>(buffer),
        // A pair of 32-bit fields need not be aligned for one 64-bit read.
        8 if buffer.as_ptr().cast::<i64>().is_aligned() => vec![buffer.into()],
        _ => {
            let lane = |index: usize| -> Vec<i64> {
                buffer.chunks_exact(width).map(|value| i64::from_le_bytes(value.as_chunks().0[index])).collect()
            };
            (0..width / 8).map(|index| lane(index).into()).collect()
        }
    }
}

fn join(lanes: &[Lane], width: usize) -> Buffer {
    fn narrow<T: ArrowNativeType>(lane: &[i64], truncate: impl Fn(i64) -> T) -> Buffer {
        Buffer::from_vec(lane.iter().map(|&value| truncate(value)).collect())
    }
    match width {
        1 => narrow(&lanes[0], |value| value as i8),
        2 => narrow(&lanes[0], |value| value as i16),
        4 => narrow(&lanes[0], |value| value as i32),
        8 => lanes[0].inner().clone(),
        _ => {
            let mut values = vec![0; lanes[0].len() * lanes.len()];
            for (index, lane) in lanes.iter().enumerate() {
                values.chunks_exact_mut(lanes.len()).zip(lane.iter()).for_each(|(value, &word)| value[index] = word);
            }
            Buffer::from_vec::<i64>(values)
        }
    }
}
