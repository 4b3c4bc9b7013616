//! One interface over the formats' decoders of records.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, StringViewBuilder};
use headrace_functions::csv::{CsvDecoder, CsvOptions, Tokens};
use headrace_functions::json;
use headrace_plan::{DataType, Error, Field, Result};

use super::Syntax;
use super::hive::HiveDecoder;
use crate::formats::{Decoded, Request};
use crate::names::same_name;

pub(super) trait RecordDecoder: Send {
    fn push(&mut self, record: &str) -> Result<()>;

    /// How many records wait for [`finish`](Self::finish).
    fn records(&self) -> usize;

    fn finish(&mut self) -> Result<Decoded>;
}

/// `at_start` says whether the records begin with the file's first.
pub(super) fn decoder(syntax: &Syntax, request: &Request, at_start: bool) -> Result<Box<dyn RecordDecoder>> {
    Ok(match syntax {
        Syntax::Csv(options) => Box::new(Csv {
            decoder: CsvDecoder::new(&request.fields, &request.wanted, options)?,
            options: options.clone(),
            awaited_header: (at_start && options.header).then(|| request.fields.clone()),
            case_sensitive: request.settings.case_sensitive,
        }),
        Syntax::Json(options) => Box::new(json::Decoder::new(&request.wanted_fields(), options)?),
        Syntax::Hive(options) => Box::new(HiveDecoder::new(request, options, at_start)?),
        Syntax::Plain => match request.fields.as_slice() {
            [Field { data_type: DataType::String, .. }] => {
                Box::new(Plain(StringViewBuilder::new(), request.wanted.len()))
            }
            _ => return Err(Error::invalid("The format `text` has one column, which is a string.")),
        },
    })
}

struct Csv {
    decoder: CsvDecoder,
    options: Box<CsvOptions>,
    /// The columns that the header, which is still to come, should name.
    awaited_header: Option<Vec<Field>>,
    case_sensitive: bool,
}

impl Csv {
    fn check_header(&self, record: &str, fields: &[Field]) -> Result<()> {
        let names = Tokens::values(record, &self.options)?;
        let fields: Vec<&str> = fields
            .iter()
            .map(|field| field.name.as_str())
            .filter(|name| *name != self.options.corrupt_column)
            .collect();
        let agrees = |(name, field): (&Option<String>, &&str)| {
            same_name(name.as_deref().unwrap_or_default(), field, self.case_sensitive)
        };
        if names.len() == fields.len() && names.iter().zip(&fields).all(agrees) {
            return Ok(());
        }
        Err(Error::failed(format!("The header `{record}` does not match the schema's columns: {}.", fields.join(", "))))
    }
}

impl RecordDecoder for Csv {
    fn push(&mut self, record: &str) -> Result<()> {
        if self.options.skips(record) {
            return Ok(());
        }
        match self.awaited_header.take() {
            None => self.decoder.push(record),
            Some(_) if self.options.enforce_schema => Ok(()),
            Some(fields) => self.check_header(record, &fields),
        }
    }

    fn records(&self) -> usize {
        self.decoder.records()
    }

    fn finish(&mut self) -> Result<Decoded> {
        self.decoder.finish().map(|(columns, rows)| Decoded { columns, rows })
    }
}

impl RecordDecoder for json::Decoder {
    fn push(&mut self, record: &str) -> Result<()> {
        Self::push(self, record);
        Ok(())
    }

    fn records(&self) -> usize {
        self.rows()
    }

    fn finish(&mut self) -> Result<Decoded> {
        Self::finish(self).map(|batch| Decoded { columns: batch.columns().to_vec(), rows: batch.num_rows() })
    }
}

/// The lines, and how many times their column is wanted.
struct Plain(StringViewBuilder, usize);

impl RecordDecoder for Plain {
    fn push(&mut self, record: &str) -> Result<()> {
        self.0.append_value(record);
        Ok(())
    }

    fn records(&self) -> usize {
        self.0.len()
    }

    fn finish(&mut self) -> Result<Decoded> {
        let lines: ArrayRef = Arc::new(self.0.finish());
        Ok(Decoded { rows: lines.len(), columns: vec![lines; self.1] })
    }
}
