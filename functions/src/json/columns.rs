//! Converts values on a tape into an Arrow column.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, ListArray, MapArray, NullArray, StringViewBuilder, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use headrace_plan::{DataType, Error, Result, StructField};

use super::options::JsonOptions;
use super::tape::{ABSENT, Kind, Position, Tape, is_non_numeric_number};
use super::variant::{cast_leaves, is_variant, variants};
use crate::cast::parse::{parse_day_time, parse_decimal, parse_year_month};
use crate::errors::OrError;
use crate::kernel::Output;
use crate::time::calendar::MICROS_PER_SECOND;
use crate::types::{entries_field, entry_fields, item_field, struct_fields, to_arrow};

/// How well a value fits its type; a worse fit is greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Whole,
    /// Some struct inside has a field that did not fit, and is NULL.
    Partial,
    /// The value is NULL, and so is an array or map that holds it.
    None,
}

pub(super) struct Converted {
    pub array: ArrayRef,
    pub fits: Vec<Fit>,
}

/// How a value that is not nested gets its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Leaves {
    /// It must be written as JSON writes that type.
    Read,
    /// It is cast, as a variant is.
    Cast,
    /// A failed cast is NULL, and fits.
    TryCast,
}

#[derive(Clone, Copy)]
pub(super) struct Converter<'a> {
    pub leaves: Leaves,
    pub tape: &'a Tape,
    pub options: &'a JsonOptions,
}

impl Converter<'_> {
    pub fn column(&self, data_type: &DataType, values: &[Position]) -> Result<Converted> {
        if is_variant(data_type) {
            return Ok(Converted { array: variants(self.tape, values)?, fits: vec![Fit::Whole; values.len()] });
        }
        if self.leaves != Leaves::Read && !data_type.is_nested() {
            let array = cast_leaves(self, data_type, values)?;
            let fits = values.iter().enumerate().map(|(row, at)| self.fit(*at, array.is_valid(row))).collect();
            return Ok(Converted { array, fits });
        }
        let times = &self.options.times;
        times.check(data_type)?;
        match data_type {
            DataType::Null => {
                Ok(Converted { array: Arc::new(NullArray::new(values.len())), fits: vec![Fit::Whole; values.len()] })
            }
            DataType::Boolean => {
                self.leaves(data_type, values, |kind, text| (kind == Kind::Boolean).then(|| text == "true"))
            }
            // Jackson takes a byte as signed or unsigned.
            DataType::Byte => self.leaves(data_type, values, |kind, text| {
                integer::<i16>(kind, text).filter(|value| (-128..=255).contains(value)).map(|value| value as i8)
            }),
            DataType::Short => self.leaves(data_type, values, integer::<i16>),
            DataType::Int => self.leaves(data_type, values, integer::<i32>),
            DataType::Long => self.leaves(data_type, values, integer::<i64>),
            DataType::HugeInt => self.leaves(data_type, values, integer::<i128>),
            DataType::Float => self.leaves(data_type, values, |kind, text| self.floating::<f32>(kind, text)),
            DataType::Double => self.leaves(data_type, values, |kind, text| self.floating::<f64>(kind, text)),
            DataType::Decimal(precision, scale) => self.leaves(data_type, values, |kind, text| match kind {
                Kind::String if text.contains(',') => parse_decimal(&text.replace(',', ""), *precision, *scale),
                Kind::String | Kind::Integer | Kind::Float if text.trim() == text => {
                    parse_decimal(text, *precision, *scale)
                }
                _ => None,
            }),
            DataType::String | DataType::Char(_) | DataType::Varchar(_) => Ok(self.strings(values)),
            DataType::Binary => self.quoted(data_type, values, |text| BASE64_STANDARD.decode(text.trim()).ok()),
            DataType::Date => self.quoted(data_type, values, |text| {
                times.date(text).or_else(|| text.parse().ok().filter(|_| times.is_lenient_with_dates()))
            }),
            DataType::Time => self.quoted(data_type, values, |text| times.time(text)),
            DataType::Timestamp => self.leaves(data_type, values, |kind, text| match kind {
                Kind::String => times.timestamp(text),
                _ => integer::<i64>(kind, text).map(|seconds| seconds.wrapping_mul(MICROS_PER_SECOND)),
            }),
            DataType::TimestampNtz => self.quoted(data_type, values, |text| times.timestamp_ntz(text)),
            DataType::YearMonthInterval(first, last) => {
                self.quoted(data_type, values, |text| parse_year_month(text, *first, *last))
            }
            DataType::DayTimeInterval(first, last) => {
                self.quoted(data_type, values, |text| parse_day_time(text, *first, *last))
            }
            DataType::CalendarInterval => {
                Err(Error::unsupported("Headrace cannot read a calendar interval from JSON."))
            }
            DataType::Struct(fields) => self.structs(fields, values),
            DataType::Array(element) => {
                let items = |array| (self.tape.kind(array) == Kind::Array).then(|| self.tape.children(array));
                self.lists(element, values, items)
            }
            DataType::Map(_, value) => self.maps(value, values),
        }
    }

    fn leaves<O: Output>(
        &self,
        data_type: &DataType,
        values: &[Position],
        convert: impl Fn(Kind, &str) -> Option<O>,
    ) -> Result<Converted> {
        let mut builder = O::builder(values.len());
        let fits = values.iter().map(|at| {
            let kind = self.tape.kind(*at);
            let value = if kind == Kind::Null { None } else { convert(kind, self.tape.text(*at)) };
            let fit = self.fit(*at, value.is_some());
            O::append(&mut builder, value);
            fit
        });
        let fits = fits.collect();
        Ok(Converted { array: O::finish(builder, &to_arrow(data_type))?, fits })
    }

    fn quoted<O: Output>(
        &self,
        data_type: &DataType,
        values: &[Position],
        parse: impl Fn(&str) -> Option<O>,
    ) -> Result<Converted> {
        self.leaves(data_type, values, |kind, text| if kind == Kind::String { parse(text) } else { None })
    }

    #[inline]
    fn fit(&self, at: Position, is_converted: bool) -> Fit {
        if is_converted || self.leaves == Leaves::TryCast || self.tape.kind(at) == Kind::Null {
            Fit::Whole
        } else {
            Fit::None
        }
    }

    fn floating<T: FromStr>(&self, kind: Kind, text: &str) -> Option<T> {
        let is_special =
            || kind == Kind::String && self.options.syntax.non_numeric_numbers && is_non_numeric_number(text);
        (matches!(kind, Kind::Integer | Kind::Float) || is_special()).then(|| text.parse().ok())?
    }

    fn strings(&self, values: &[Position]) -> Converted {
        let (mut builder, mut written) = (StringViewBuilder::with_capacity(values.len()), String::new());
        for at in values.iter().copied() {
            match self.tape.kind(at) {
                Kind::Null => builder.append_null(),
                kind if kind == Kind::String || self.options.keeps_source_text => {
                    builder.append_value(self.tape.text(at))
                }
                _ => {
                    written.clear();
                    self.tape.copy(at, true, &mut written);
                    builder.append_value(&written);
                }
            }
        }
        Converted { array: Arc::new(builder.finish()), fits: vec![Fit::Whole; values.len()] }
    }

    pub fn structs(&self, fields: &[StructField], values: &[Position]) -> Result<Converted> {
        let indices: HashMap<&str, usize> =
            fields.iter().enumerate().map(|(index, field)| (&*field.name, index)).collect();
        let mut members = vec![vec![ABSENT; values.len()]; fields.len()];
        // Records mostly list their names in one order, so each place remembers its last name.
        let mut last_names: Vec<(&str, Option<usize>)> = Vec::new();
        let is_object = |at: &Position| self.tape.kind(*at) == Kind::Object;
        for (row, object) in values.iter().enumerate().filter(|(_, at)| is_object(at)) {
            for (place, (name, value)) in self.tape.members(*object).enumerate() {
                match last_names.get_mut(place) {
                    Some((last, _)) if *last == name => {}
                    Some(last) => *last = (name, indices.get(name).copied()),
                    None => last_names.push((name, indices.get(name).copied())),
                }
                if let Some(index) = last_names[place].1 {
                    members[index][row] = value;
                }
            }
        }
        let mut fits: Vec<Fit> = values.iter().map(|at| self.fit(*at, is_object(at))).collect();
        let mut columns = Vec::new();
        for (field, values) in fields.iter().zip(&members) {
            let column = self.column(&field.data_type, values)?;
            fits.iter_mut().zip(column.fits).for_each(|(fit, inner)| *fit = inner.min(Fit::Partial).max(*fit));
            columns.push(column.array);
        }
        let nulls = values.iter().map(is_object).collect();
        let array = StructArray::try_new_with_length(struct_fields(fields), columns, Some(nulls), values.len());
        Ok(Converted { array: Arc::new(array.or_error()?), fits })
    }

    /// `items` gives `None` for a value that is not a list.
    pub fn lists<I: Iterator<Item = Position>>(
        &self,
        element: &DataType,
        values: &[Position],
        items: impl Fn(Position) -> Option<I>,
    ) -> Result<Converted> {
        let Collections { offsets, nulls, fits, items, .. } = self.collections(element, values, items)?;
        let array = ListArray::try_new(item_field(items.data_type().clone()), offsets, items, Some(nulls));
        Ok(Converted { array: Arc::new(array.or_error()?), fits })
    }

    fn maps(&self, value_type: &DataType, values: &[Position]) -> Result<Converted> {
        let members = |object| {
            (self.tape.kind(object) == Kind::Object).then(|| self.tape.members(object).map(|(_, value)| value))
        };
        let Collections { offsets, nulls, fits, items, positions } = self.collections(value_type, values, members)?;
        let keys = self.strings(&positions.iter().map(|value| value - 1).collect::<Vec<_>>()).array;
        let (key_type, value_type) = (keys.data_type().clone(), items.data_type().clone());
        let entries = StructArray::try_new(entry_fields(key_type.clone(), value_type.clone()), vec![keys, items], None);
        let array =
            MapArray::try_new(entries_field(key_type, value_type), offsets, entries.or_error()?, Some(nulls), false);
        Ok(Converted { array: Arc::new(array.or_error()?), fits })
    }

    fn collections<I: Iterator<Item = Position>>(
        &self,
        item_type: &DataType,
        values: &[Position],
        items: impl Fn(Position) -> Option<I>,
    ) -> Result<Collections> {
        let mut positions = Vec::new();
        let mut spans = Vec::with_capacity(values.len());
        for value in values {
            let start = positions.len();
            spans.push(items(*value).map(|items| positions.extend(items)).map(|()| start..positions.len()));
        }
        let Converted { array: mut items, fits: item_fits } = self.column(item_type, &positions)?;
        let mut is_kept = vec![true; positions.len()];
        let mut fits = Vec::with_capacity(values.len());
        for (value, span) in values.iter().zip(&mut spans) {
            let worst = span.clone().map(|span| item_fits[span].iter().copied().max().unwrap_or(Fit::Whole));
            fits.push(worst.unwrap_or_else(|| self.fit(*value, false)));
            if let Some(dropped) = span.take_if(|_| worst == Some(Fit::None)) {
                is_kept[dropped].fill(false);
            }
        }
        if is_kept.contains(&false) {
            positions = positions.iter().zip(&is_kept).filter(|(_, is_kept)| **is_kept).map(|(at, _)| *at).collect();
            items = filter(&items, &BooleanArray::from(is_kept)).or_error()?;
        }
        let offsets = OffsetBuffer::from_lengths(spans.iter().map(|span| span.as_ref().map_or(0, |span| span.len())));
        Ok(Collections { offsets, nulls: spans.iter().map(Option::is_some).collect(), fits, items, positions })
    }
}

/// The parts that arrays and maps have in common.
struct Collections {
    offsets: OffsetBuffer<i32>,
    nulls: NullBuffer,
    fits: Vec<Fit>,
    items: ArrayRef,
    /// Where each of `items` is on the tape.
    positions: Vec<Position>,
}

fn integer<T: FromStr>(kind: Kind, text: &str) -> Option<T> {
    (kind == Kind::Integer).then(|| text.parse().ok())?
}
