//! Hive's delimited text, as its `LazySimpleSerDe` reads it. A value that is not of its type is NULL.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, StringViewArray, StringViewBuilder,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use headrace_functions::CastMode;
use headrace_functions::cast::cast_array;
use headrace_functions::errors::OrError;
use headrace_functions::time::zone::Zone;
use headrace_functions::types::{entries_field, entry_fields, item_field, struct_fields, to_arrow};
use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result};
use itertools::Itertools;

use super::decoders::RecordDecoder;
use crate::formats::{Decoded, Request};

pub(super) struct HiveDecoder {
    /// Each wanted column's position in a line, and its type.
    columns: Vec<(usize, DataType)>,
    /// One for each level of nesting.
    separators: [char; 8],
    escape: Option<char>,
    null_text: String,
    zone: Zone,
    header_lines: usize,
    lines: StringViewBuilder,
}

/// The separator that the first of `names` gives. Hive takes it for one byte, spelt as itself or as its number.
pub(crate) fn hive_separator(options: &Options, names: &[&str]) -> Result<Option<u8>> {
    let Some(text) = names.iter().find_map(|name| options.get(name).filter(|text| !text.is_empty())) else {
        return Ok(None);
    };
    match text.parse::<i8>().map_or(text.as_bytes()[0], i8::cast_unsigned) {
        byte if byte.is_ascii() => Ok(Some(byte)),
        _ => Err(Error::unsupported(format!(
            "A Hive text table's separators must be ASCII characters, and `{text}` is not."
        ))),
    }
}

impl HiveDecoder {
    pub fn new(request: &Request, options: &Options, at_start: bool) -> Result<Self> {
        for name in ["skip.footer.line.count", "timestamp.formats", "serialization.last.column.takes.rest"] {
            if options.get(name).is_some_and(|value| !["0", "false"].contains(&value)) {
                return Err(Error::unsupported(format!("Headrace does not support the Hive property `{name}`.")));
            }
        }
        let mut separators = ['\x01', '\x02', '\x03', '\x04', '\x05', '\x06', '\x07', '\x08'];
        // Hive 2 misspells the second.
        let names =
            [["field.delim", "serialization.format"], ["collection.delim", "colelction.delim"], ["mapkey.delim"; 2]];
        for (level, names) in names.iter().enumerate() {
            separators[level] = hive_separator(options, names)?.map_or(separators[level], char::from);
        }
        let header_lines = options.get("skip.header.line.count").unwrap_or("0").trim().parse();
        let header_lines =
            header_lines.map_err(|_| Error::invalid("`skip.header.line.count` must be a whole number."))?;
        Ok(Self {
            columns: request.wanted.iter().map(|&column| (column, request.fields[column].data_type.clone())).collect(),
            separators,
            escape: hive_separator(options, &["escape.delim"])?.map(char::from),
            null_text: options.get("serialization.null.format").unwrap_or("\\N").to_owned(),
            zone: Zone::parse(&request.settings.time_zone)?,
            header_lines: if at_start { header_lines } else { 0 },
            lines: StringViewBuilder::new(),
        })
    }

    /// Splits at the separator of `level`, into at most `most` parts.
    fn split<'a>(&self, text: &'a str, level: usize, most: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        let (separator, escape, mut is_escaped) = (self.separators.get(level).copied(), self.escape, false);
        text.splitn(most, move |c: char| {
            let was_escaped = is_escaped;
            is_escaped = !was_escaped && Some(c) == escape;
            !was_escaped && Some(c) == separator
        })
    }

    /// The values at some `positions` of rows or structs.
    fn members<'t>(
        &self,
        texts: &[Option<&str>],
        positions: impl Iterator<Item = (usize, &'t DataType)>,
        level: usize,
    ) -> Result<Vec<ArrayRef>> {
        let (parts, offsets) = self.flatten(texts, level);
        let member = |(position, data_type): (usize, &DataType)| {
            let of_row = |ends: &[i32]| parts[ends[0] as usize..ends[1] as usize].get(position).copied();
            self.column(offsets.windows(2).map(of_row).collect(), data_type, level + 1)
        };
        positions.map(member).collect()
    }

    /// The parts of all the texts, and where each text's parts start.
    fn flatten<'a>(&self, texts: &[Option<&'a str>], level: usize) -> (Vec<&'a str>, OffsetBuffer<i32>) {
        let mut parts = Vec::new();
        let offsets = OffsetBuffer::from_lengths(texts.iter().map(|text| {
            let before = parts.len();
            parts.extend(text.iter().flat_map(|text| self.split(text, level, usize::MAX)));
            parts.len() - before
        }));
        (parts, offsets)
    }

    fn column(&self, mut texts: Vec<Option<&str>>, data_type: &DataType, level: usize) -> Result<ArrayRef> {
        texts.iter_mut().for_each(|text| *text = text.filter(|text| *text != self.null_text));
        let nulls = || Some(texts.iter().map(Option::is_some).collect::<NullBuffer>());
        let not_empty = || texts.iter().map(|text| text.filter(|text| !text.is_empty())).collect_vec();
        Ok(match data_type {
            DataType::Struct(fields) => {
                let columns = self.members(&texts, fields.iter().map(|field| &field.data_type).enumerate(), level)?;
                Arc::new(
                    StructArray::try_new_with_length(struct_fields(fields), columns, nulls(), texts.len())
                        .or_error()?,
                )
            }
            DataType::Array(element) => {
                let (parts, offsets) = self.flatten(&not_empty(), level);
                let values = self.column(parts.into_iter().map(Some).collect(), element, level + 1)?;
                Arc::new(ListArray::try_new(item_field(to_arrow(element)), offsets, values, nulls()).or_error()?)
            }
            DataType::Map(key, value) => {
                let (entries, offsets) = self.flatten(&not_empty(), level);
                let halves =
                    |half: usize| entries.iter().map(|entry| self.split(entry, level + 1, 2).nth(half)).collect();
                let pair = vec![self.column(halves(0), key, level + 2)?, self.column(halves(1), value, level + 2)?];
                let entries = StructArray::try_new(entry_fields(to_arrow(key), to_arrow(value)), pair, None)
                    .map_err(|_| Error::failed(format!("A map has a key that is NULL, or is not a valid {key}.")))?;
                let field = entries_field(to_arrow(key), to_arrow(value));
                Arc::new(MapArray::try_new(field, offsets, entries, nulls(), false).or_error()?)
            }
            DataType::Boolean => Arc::new(
                texts
                    .iter()
                    .map(|text| text.and_then(|text| text.to_lowercase().parse().ok()))
                    .collect::<BooleanArray>(),
            ),
            DataType::Binary => {
                let decode = |text: &str| BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into());
                Arc::new(texts.iter().map(|text| text.map(decode)).collect::<BinaryArray>())
            }
            _ => {
                let strings: ArrayRef = Arc::new(
                    texts.iter().map(|text| text.map(|text| self.unescape(text))).collect::<StringViewArray>(),
                );
                cast_array(&strings, &DataType::String, data_type, CastMode::Legacy, self.zone)?
            }
        })
    }

    fn unescape<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(escape) = self.escape.filter(|escape| text.contains(*escape)) else { return text.into() };
        let mut chars = text.chars();
        let next = || match chars.next()? {
            c if c != escape => Some(c),
            _ => Some(match chars.next() {
                Some('n') => '\n',
                Some('r') => '\r',
                escaped => escaped.unwrap_or(escape),
            }),
        };
        std::iter::from_fn(next).collect()
    }
}

impl RecordDecoder for HiveDecoder {
    fn push(&mut self, record: &str) -> Result<()> {
        match self.header_lines.checked_sub(1) {
            Some(left) => self.header_lines = left,
            None => self.lines.append_value(record),
        }
        Ok(())
    }

    fn records(&self) -> usize {
        self.lines.len()
    }

    fn finish(&mut self) -> Result<Decoded> {
        let lines = self.lines.finish();
        let positions = self.columns.iter().map(|(position, data_type)| (*position, data_type));
        Ok(Decoded { columns: self.members(&lines.iter().collect_vec(), positions, 0)?, rows: lines.len() })
    }
}
