//! Writing rows as records.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType as ArrowType, Int64Type};
use headrace_plan::relation::Options;
use headrace_plan::{DataType, Field, Result};

use super::columns::unsupported_type;
use super::options::Punctuation;
use crate::cast::{Style, styled_printer};
use crate::errors::OrError;
use crate::time::formats::TimeWriter;
use crate::time::zone::Zone;

type Printer<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

/// Every character of a number, and of a date or time in its default format.
const NUMERALS: &str = "0123456789+-.:ETZNaNInfinity";

pub struct CsvWriter {
    /// Each column, with the writer of its dates or times.
    columns: Vec<(Field, Option<TimeWriter>)>,
    zone: Zone,
    punctuation: Punctuation,
    /// The bytes that may make a value need quotes.
    is_special: [bool; 256],
    /// For each column, whether its values are sure to be written as they are printed.
    is_bare: Vec<bool>,
    line_end: String,
    null_value: String,
    /// A NULL inside a value, with the blank before it.
    nested_null: String,
    empty_value: String,
    has_header: bool,
    quotes_all: bool,
    escapes_quotes: bool,
    trims_start: bool,
    trims_end: bool,
}

impl CsvWriter {
    /// A writer of files, which cannot hold nested columns.
    pub fn new(fields: &[Field], options: &Options, zone: Zone) -> Result<Self> {
        match fields.iter().find(|field| field.data_type.is_nested() || field.data_type == DataType::CalendarInterval) {
            Some(field) => Err(unsupported_type(&field.data_type).at(format!("column `{}`", field.name))),
            None => Self::of_any_types(fields, options, zone),
        }
    }

    pub(super) fn of_any_types(fields: &[Field], options: &Options, zone: Zone) -> Result<Self> {
        let flag = |name: &str, default: bool| options.flag(name).map(|value| value.unwrap_or(default));
        let column = |field: &Field| {
            let has_format =
                field.data_type.is_timestamp() || matches!(field.data_type, DataType::Date | DataType::Time);
            Ok((field.clone(), has_format.then(|| TimeWriter::new(&field.data_type, options, zone)).transpose()?))
        };
        let punctuation = Punctuation::new(options)?;
        let line_end = options.get("lineSep").unwrap_or("\n").to_owned();
        let mut is_special = [false; 256];
        let firsts = [
            punctuation.delimiter.bytes().next(),
            line_end.bytes().next(),
            punctuation.quote,
            Some(b'\n'),
            Some(b'\r'),
        ];
        firsts.into_iter().flatten().for_each(|byte| is_special[usize::from(byte)] = true);
        let quotes_all = flag("quoteAll", false)?;
        let is_safe = |c: char| !is_special[c as usize] && punctuation.comment != Some(c);
        let numerals_are_safe = !quotes_all && NUMERALS.chars().all(is_safe);
        let has_patterns = options.iter().any(|(name, _)| name.to_lowercase().ends_with("format"));
        let is_bare = |Field { data_type, .. }: &Field| {
            let is_time = data_type.is_timestamp() || *data_type == DataType::Date;
            numerals_are_safe && (data_type.is_numeric() || is_time && !has_patterns)
        };
        Ok(Self {
            is_bare: fields.iter().map(is_bare).collect(),
            columns: fields.iter().map(column).collect::<Result<_>>()?,
            zone,
            punctuation,
            is_special,
            line_end,
            null_value: options.get("nullValue").unwrap_or_default().to_owned(),
            nested_null: options.get("nullValue").map(|text| format!(" {text}")).unwrap_or_default(),
            empty_value: options.get("emptyValue").unwrap_or("\"\"").to_owned(),
            has_header: flag("header", false)?,
            quotes_all,
            escapes_quotes: flag("escapeQuotes", true)?,
            trims_start: flag("ignoreLeadingWhiteSpace", true)?,
            trims_end: flag("ignoreTrailingWhiteSpace", true)?,
        })
    }

    /// Appends the line of names, if the option `header` asks for one.
    pub fn header(&self, out: &mut Vec<u8>) {
        if self.has_header {
            let mut line = String::new();
            for (position, (field, _)) in self.columns.iter().enumerate() {
                self.write_value(position, Some(&field.name), &mut line);
            }
            out.extend_from_slice((line + &self.line_end).as_bytes());
        }
    }

    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let mut write_record = self.records(batch.columns())?;
        let mut line = String::new();
        for row in 0..batch.num_rows() {
            line.clear();
            write_record(row, &mut line);
            line.push_str(&self.line_end);
            out.extend_from_slice(line.as_bytes());
        }
        Ok(())
    }

    /// A function that appends one row of `arrays`, without a line end.
    pub(super) fn records<'a>(&'a self, arrays: &'a [ArrayRef]) -> Result<impl FnMut(usize, &mut String) + 'a> {
        let column = |(array, (field, times)): (&'a ArrayRef, &'a (Field, Option<TimeWriter>))| {
            Ok((array.logical_nulls(), self.printer(array, &field.data_type, times.as_ref())?))
        };
        let columns: Vec<_> = arrays.iter().zip(&self.columns).map(column).collect::<Result<_>>()?;
        let mut text = String::new();
        Ok(move |row: usize, out: &mut String| {
            for (position, (nulls, print)) in columns.iter().enumerate() {
                let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                if is_valid && self.is_bare[position] {
                    self.write_delimiter(position, out);
                    print(row, out);
                    continue;
                }
                if is_valid {
                    text.clear();
                    print(row, &mut text);
                }
                self.write_value(position, is_valid.then_some(&text), out);
            }
        })
    }

    fn printer<'a>(
        &self,
        array: &'a ArrayRef,
        data_type: &DataType,
        times: Option<&'a TimeWriter>,
    ) -> Result<Printer<'a>> {
        if let Some(times) = times {
            let numbers =
                arrow::compute::cast(array, &ArrowType::Int64).or_error()?.as_primitive::<Int64Type>().clone();
            return Ok(Box::new(move |row, out| times.write(numbers.value(row), out)));
        }
        if let Some(bytes) = array.as_binary_opt::<i32>() {
            return Ok(Box::new(move |row, out| {
                let digits: Vec<String> = bytes.value(row).iter().map(|byte| format!("{byte:02X}")).collect();
                out.push_str(&format!("[{}]", digits.join(" ")));
            }));
        }
        let nested_null = self.nested_null.clone();
        let null = std::rc::Rc::new(move |out: &mut String| {
            out.truncate(out.strip_suffix(' ').unwrap_or(out).len());
            out.push_str(&nested_null);
        });
        let print = styled_printer(array, data_type, &Style { zone: self.zone, plain_decimals: false, null });
        Ok(Box::new(move |row, out| print(row, out)))
    }

    #[inline]
    fn write_delimiter(&self, position: usize, out: &mut String) {
        match self.punctuation.delimiter.as_bytes() {
            _ if position == 0 => {}
            [only] => out.push(char::from(*only)),
            _ => out.push_str(&self.punctuation.delimiter),
        }
    }

    fn write_value(&self, position: usize, value: Option<&str>, out: &mut String) {
        self.write_delimiter(position, out);
        let mut text = value.unwrap_or(&self.null_value);
        if self.trims_start {
            text = text.trim_start_matches(|c| c <= ' ');
        }
        // Spark leaves a value of nothing but blanks to the option for leading ones.
        if self.trims_end && text.bytes().any(|byte| byte > b' ') {
            text = text.trim_end_matches(|c| c <= ' ');
        }
        if value.is_some() && text.is_empty() {
            return out.push_str(&self.empty_value);
        }
        let Punctuation { quote, escape, escape_escape, .. } = self.punctuation;
        let Some(quote) = quote.map(char::from).filter(|_| self.quotes_all || self.needs_quotes(position, text)) else {
            return out.push_str(text);
        };
        out.push(quote);
        for c in text.chars() {
            if c == quote {
                out.extend(escape.map(char::from));
            } else if Some(c) == escape.map(char::from) {
                out.extend(escape_escape.map(char::from));
            }
            out.push(c);
        }
        out.push(quote);
    }

    fn needs_quotes(&self, position: usize, text: &str) -> bool {
        let Punctuation { delimiter, quote, comment, .. } = &self.punctuation;
        let has_quote = |quote: u8| {
            if self.escapes_quotes { text.contains(char::from(quote)) } else { text.starts_with(char::from(quote)) }
        };
        position == 0 && text.starts_with(comment.unwrap_or('#'))
            || text.bytes().any(|byte| self.is_special[usize::from(byte)])
                && (text.contains(delimiter)
                    || text.contains(['\n', '\r'])
                    || text.contains(&self.line_end)
                    || quote.is_some_and(has_quote))
    }
}
