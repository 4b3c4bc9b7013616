//! Turns JSON records into rows, by Spark's parse modes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::filter_record_batch;
use headrace_plan::{DataType, Error, Field, Result, StructField};

use super::columns::{Converted, Converter, Fit, Leaves};
use super::options::{JsonOptions, ParseMode};
use super::tape::{ABSENT, Document, Kind, Position, Tape};
use crate::errors::OrError;
use crate::types::struct_fields;

/// The most characters of a record that an error quotes.
const QUOTED_LENGTH: usize = 200;

/// Collects records, and converts them a batch at a time. Every column that it makes is nullable.
pub struct Decoder {
    /// Without the column for corrupt records.
    fields: Vec<StructField>,
    corrupt_index: Option<usize>,
    options: JsonOptions,
    tape: Tape,
    /// The object of each row.
    rows: Vec<Position>,
    records: Vec<Record>,
    overflowed: bool,
}

struct Record {
    text: Range<usize>,
    rows: Range<usize>,
    is_malformed: bool,
}

impl Decoder {
    /// Members that `fields` does not name are skipped.
    pub fn new(fields: &[Field], options: &JsonOptions) -> Result<Self> {
        Self::of_struct(fields.iter().cloned().map(StructField::from).collect(), options)
    }

    pub(super) fn of_struct(mut fields: Vec<StructField>, options: &JsonOptions) -> Result<Self> {
        let corrupt_index = fields.iter().position(|field| field.name == options.corrupt_column);
        if corrupt_index.is_some_and(|index| fields.remove(index).data_type != DataType::String) {
            let message = format!("The column for corrupt records, `{}`, must be a STRING.", options.corrupt_column);
            return Err(Error::analysis("INVALID_CORRUPT_RECORD_TYPE", message));
        }
        let (options, tape) = (options.clone(), Tape::new(options.syntax));
        Ok(Self { fields, corrupt_index, options, tape, rows: Vec::new(), records: Vec::new(), overflowed: false })
    }

    /// Adds a line of a file, or a whole file. A blank one has no rows, and an array of objects
    /// has one for each.
    pub fn push(&mut self, record: &str) {
        self.push_record(record, true);
    }

    /// False if the record is blank.
    pub(super) fn push_record(&mut self, record: &str, splits_arrays: bool) -> bool {
        if !self.tape.has_room_for(record) {
            self.overflowed = true;
            return true;
        }
        let (start, first_row) = (self.tape.source().len(), self.rows.len());
        let document = self.tape.push(record);
        let is_object = |at| self.tape.kind(at) == Kind::Object;
        let mut is_malformed = false;
        match document {
            Document::Blank => return false,
            Document::Value(root) if is_object(root) => self.rows.push(root),
            Document::Value(root)
                if splits_arrays && self.tape.kind(root) == Kind::Array && self.tape.children(root).all(is_object) =>
            {
                self.rows.extend(self.tape.children(root));
            }
            Document::Value(_) | Document::Malformed => {
                self.rows.push(ABSENT);
                is_malformed = true;
            }
        }
        self.records.push(Record { text: start..start + record.len(), rows: first_row..self.rows.len(), is_malformed });
        true
    }

    /// The rows since the last batch, malformed ones included.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The bytes of text since the last batch, which may hold less than 2 GiB.
    pub fn bytes(&self) -> usize {
        self.tape.source().len()
    }

    /// Converts what was pushed, and starts a new batch.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let batch = self.convert();
        self.tape.clear();
        self.rows.clear();
        self.records.clear();
        batch
    }

    fn convert(&self) -> Result<RecordBatch> {
        if self.overflowed {
            return Err(too_large());
        }
        let Converted { array, fits } = Converter { tape: &self.tape, options: &self.options, leaves: Leaves::Read }
            .structs(&self.fields, &self.rows)?;
        let mut corrupt: Vec<Option<&str>> = vec![None; self.rows.len()];
        for record in &self.records {
            if record.is_malformed || fits[record.rows.clone()].iter().any(|fit| *fit != Fit::Whole) {
                let text = &self.tape.source()[record.text.clone()];
                if self.options.mode == ParseMode::FailFast {
                    return Err(malformed(text));
                }
                corrupt[record.rows.clone()].fill(Some(text));
            }
        }
        let (mut fields, mut columns) = (self.fields.clone(), array.as_struct().columns().to_vec());
        if let Some(index) = self.corrupt_index {
            fields
                .insert(index, StructField { name: self.options.corrupt_column.clone(), data_type: DataType::String });
            columns.insert(index, Arc::new(corrupt.iter().copied().collect::<StringViewArray>()));
        }
        let schema = Arc::new(arrow::datatypes::Schema::new(struct_fields(&fields)));
        let row_count = RecordBatchOptions::new().with_row_count(Some(self.rows.len()));
        let batch = RecordBatch::try_new_with_options(schema, columns, &row_count).or_error()?;
        if self.options.mode != ParseMode::DropMalformed {
            return Ok(batch);
        }
        filter_record_batch(&batch, &corrupt.iter().map(|text| Some(text.is_none())).collect::<BooleanArray>())
            .or_error()
    }
}

/// Converts each text into one value of a struct, array or map type, as `from_json` does.
pub(super) fn decode_values<'a>(
    texts: impl Iterator<Item = Option<&'a str>>,
    data_type: &DataType,
    options: &JsonOptions,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = data_type else { return decode_collections(texts.collect(), data_type, options) };
    let mut decoder = Decoder::of_struct(fields.clone(), options)?;
    let mut push = |text: Option<&str>| {
        let is_present = text.is_some_and(|text| decoder.push_record(text, false));
        decoder.rows.extend((!is_present).then_some(ABSENT));
        is_present
    };
    let nulls: NullBuffer = texts.map(&mut push).collect();
    let (columns, rows) = (decoder.finish()?.columns().to_vec(), nulls.len());
    Ok(Arc::new(StructArray::try_new_with_length(struct_fields(fields), columns, Some(nulls), rows).or_error()?))
}

fn decode_collections(texts: Vec<Option<&str>>, data_type: &DataType, options: &JsonOptions) -> Result<ArrayRef> {
    let mut tape = Tape::new(options.syntax);
    let (mut roots, mut is_malformed) = (Vec::new(), Vec::new());
    for text in texts.iter().map(|text| text.unwrap_or_default()) {
        let document = tape.has_room_for(text).then(|| tape.push(text)).ok_or_else(too_large)?;
        let root = if let Document::Value(root) = document { root } else { ABSENT };
        roots.push(root);
        is_malformed.push(document != Document::Blank && tape.kind(root) == Kind::Null);
    }
    let converter = Converter { tape: &tape, options, leaves: Leaves::Read };
    let Converted { array, fits } = match data_type {
        // A lone object passes for an array of one struct.
        DataType::Array(element) if matches!(**element, DataType::Struct(_)) => {
            converter.lists(element, &roots, |root| {
                let is_array = tape.kind(root) == Kind::Array;
                let items = tape.children(if is_array { root } else { ABSENT }).chain((!is_array).then_some(root));
                (is_array || tape.kind(root) == Kind::Object).then_some(items)
            })?
        }
        _ => converter.column(data_type, &roots)?,
    };
    match (0..texts.len()).find(|row| is_malformed[*row] || fits[*row] != Fit::Whole) {
        Some(row) if options.mode == ParseMode::FailFast => Err(malformed(texts[row].unwrap_or_default())),
        _ => Ok(array),
    }
}

pub(super) fn malformed(record: &str) -> Error {
    let quoted: String = record.chars().take(QUOTED_LENGTH).collect();
    let message = format!(
        "The JSON record `{quoted}` is malformed or does not fit the schema, and the mode is FAILFAST. To read such \
         records as NULLs, set the option `mode` to PERMISSIVE."
    );
    Error::runtime("MALFORMED_RECORD_IN_PARSING", message)
}

pub(super) fn too_large() -> Error {
    Error::unsupported("A JSON record, or a batch of them, is larger than 2 GiB. Split it into smaller records.")
}

#[cfg(test)]
mod tests {
    use headrace_plan::relation::Options;

    use super::super::{Encoder, Inference};
    use super::*;
    use crate::time::zone::Zone;

    fn options(mode: &str) -> JsonOptions {
        JsonOptions::new(&Options::from_iter([("mode", mode)]), Zone::UTC).unwrap()
    }

    fn reread(records: &[&str], fields: &[Field], mode: &str) -> Result<String> {
        let mut decoder = Decoder::new(fields, &options(mode))?;
        records.iter().for_each(|record| decoder.push(record));
        let mut out = Vec::new();
        Encoder::new(fields, &options(mode))?.encode(&decoder.finish()?, &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn modes_keep_drop_or_refuse_bad_records() {
        let fields = [Field::nullable("a", DataType::array(DataType::Int)), Field::nullable("b", DataType::String)];
        let records = [r#"{"a":[1,"x"],"b":2.50}"#, " ", r#"[{"a":[2]},{"b":null}]"#, "{"];
        assert_eq!(reread(&records, &fields, "PERMISSIVE").unwrap(), "{\"b\":\"2.50\"}\n{\"a\":[2]}\n{}\n{}\n");
        assert_eq!(reread(&records, &fields, "DROPMALFORMED").unwrap(), "{\"a\":[2]}\n{}\n");
        assert!(reread(&records, &fields, "FAILFAST").is_err());
    }

    #[test]
    fn reads_by_the_inferred_schema() {
        let records = [r#"{"b":1,"a":{"x":[]},"e":{}}"#, r#"{"b":1.5,"a":{"x":[true,1]}}"#, "oops"];
        let mut inference = Inference::new(&options("PERMISSIVE"));
        records.iter().for_each(|record| inference.add(record).unwrap());
        assert_eq!(
            reread(&records, &inference.fields(), "PERMISSIVE").unwrap(),
            "{\"a\":{\"x\":[]},\"b\":1.0}\n{\"a\":{\"x\":[\"true\",\"1\"]},\"b\":1.5}\n{\"_corrupt_record\":\"oops\"}\n"
        );
    }
}
