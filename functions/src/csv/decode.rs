//! Turning records into rows, by Spark's three parse modes.

use arrow::array::{ArrayRef, BooleanBuilder};
use arrow::compute::filter;
use headrace_plan::{DataType, Error, Field, Result};

use super::columns::{ColumnBuilder, builder};
use super::options::CsvOptions;
use super::tokens::Tokens;
use crate::errors::OrError;
use crate::json::ParseMode;

const SHOWN_CHARS: usize = 200;

pub struct CsvDecoder {
    options: CsvOptions,
    columns: Vec<Column>,
    /// The place among the wanted columns of the one for malformed records, and its builder.
    corrupt: Option<(usize, Box<dyn ColumnBuilder>)>,
    /// How many values a record must have. As in Spark, that goes unchecked when only some columns are read.
    width: Option<usize>,
    values_needed: usize,
    tokens: Tokens,
    rows: usize,
    /// With `DROPMALFORMED`, which rows stay.
    kept: BooleanBuilder,
}

struct Column {
    field: Field,
    position: usize,
    builder: Box<dyn ColumnBuilder>,
}

impl CsvDecoder {
    /// Decodes the `wanted` positions of `fields`, which describe a whole record and may include the corrupt-record column.
    pub fn new(fields: &[Field], wanted: &[usize], options: &CsvOptions) -> Result<Self> {
        let corrupt_at = fields.iter().position(|field| field.name == options.corrupt_column);
        if corrupt_at.is_some_and(|at| fields[at].data_type != DataType::String) {
            let message =
                format!("The column `{}` takes malformed records, so it must be a string.", options.corrupt_column);
            return Err(Error::analysis("INVALID_CORRUPT_RECORD_TYPE", message));
        }
        let (mut columns, mut corrupt) = (Vec::new(), None);
        for (place, &at) in wanted.iter().enumerate() {
            let field = fields[at].clone();
            let builder =
                builder(&field.data_type, options).map_err(|error| error.at(format!("column `{}`", field.name)))?;
            if corrupt_at == Some(at) {
                corrupt = Some((place, builder));
            } else {
                let position = at - usize::from(corrupt_at.is_some_and(|corrupt_at| corrupt_at < at));
                columns.push(Column { field, position, builder });
            }
        }
        let width = fields.len() - usize::from(corrupt_at.is_some());
        let width = (columns.len() == width || !options.prunes_columns).then_some(width);
        let last_needed = columns.iter().map(|column| column.position + 1).max().unwrap_or(0);
        Ok(Self {
            options: options.clone(),
            columns,
            corrupt,
            width,
            values_needed: if width.is_some() { usize::MAX } else { last_needed },
            tokens: Tokens::default(),
            rows: 0,
            kept: BooleanBuilder::new(),
        })
    }

    pub fn push(&mut self, record: &str) -> Result<()> {
        if self.values_needed > 0 {
            self.tokens.split(record, self.values_needed, &self.options)?;
        }
        let mut unreadable = None;
        for (place, column) in self.columns.iter_mut().enumerate() {
            if !column.builder.push(self.tokens.value(column.position, record, &self.options)) {
                unreadable.get_or_insert(place);
            }
        }
        let is_malformed = unreadable.is_some() || self.width.is_some_and(|width| width != self.tokens.count());
        match self.options.mode {
            ParseMode::FailFast if is_malformed => return Err(self.malformed(record, unreadable)),
            ParseMode::DropMalformed => self.kept.append_value(!is_malformed),
            _ => {}
        }
        if let Some((_, builder)) = &mut self.corrupt {
            builder.push((is_malformed && !record.is_empty()).then_some(record));
        }
        self.rows += 1;
        Ok(())
    }

    pub(super) fn push_nulls(&mut self) {
        let builders = self.columns.iter_mut().map(|column| &mut column.builder);
        for builder in builders.chain(self.corrupt.as_mut().map(|(_, builder)| builder)) {
            builder.push(None);
        }
        self.rows += 1;
    }

    /// The records pushed since the last [`finish`](Self::finish).
    pub fn records(&self) -> usize {
        self.rows
    }

    /// The wanted columns, and their length.
    pub fn finish(&mut self) -> Result<(Vec<ArrayRef>, usize)> {
        let mut arrays: Vec<ArrayRef> = self.columns.iter_mut().map(|column| column.builder.finish()).collect();
        if let Some((place, builder)) = &mut self.corrupt {
            arrays.insert(*place, builder.finish());
        }
        let rows = std::mem::take(&mut self.rows);
        if self.options.mode != ParseMode::DropMalformed {
            return Ok((arrays, rows));
        }
        let kept = self.kept.finish();
        Ok((arrays.iter().map(|array| filter(array, &kept).or_error()).collect::<Result<_>>()?, kept.true_count()))
    }

    fn malformed(&self, record: &str, unreadable: Option<usize>) -> Error {
        let shown = |text: &str| text.chars().take(SHOWN_CHARS).collect::<String>();
        let cause = match unreadable.map(|place| &self.columns[place]) {
            Some(Column { field, position, .. }) => {
                let value = shown(self.tokens.value(*position, record, &self.options).unwrap_or_default());
                format!("`{value}` is not a valid {} for the column `{}`", field.data_type, field.name)
            }
            None => format!("it has {} values, not {}", self.tokens.count(), self.width.unwrap_or_default()),
        };
        Error::runtime(
            "MALFORMED_RECORD_IN_PARSING",
            format!(
                "The record `{}` is malformed: {cause}. The mode PERMISSIVE reads such values as NULL.",
                shown(record)
            ),
        )
    }
}
