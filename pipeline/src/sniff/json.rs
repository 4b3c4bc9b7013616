//! A JSON source. The engine infers types from all records; the sample adds the order of keys, and dates.

use headrace_flow::Inspector;
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result, StructField};
use serde_json::{Deserializer, Value};

use super::spelling::Spelling;
use super::{Request, Sample, replaced};
use crate::driver::{Driver, read_files};

const MOST_RECORDS: usize = 100_000;

/// The records that `sample` holds whole, and whether the file is one JSON value rather than one for each line.
fn records(sample: &Sample, format: &str) -> Result<(Vec<Value>, bool)> {
    let text = sample.lines.join("\n");
    let elements = text.trim_start().strip_prefix('[');
    match (format, elements) {
        ("auto" | "array", Some(mut rest)) => {
            let mut found = Vec::new();
            loop {
                let mut values = Deserializer::from_str(rest).into_iter::<Value>();
                let Some(Ok(value)) = values.next().filter(|_| found.len() < MOST_RECORDS) else {
                    return Ok((found, true));
                };
                found.push(value);
                rest = rest[values.byte_offset()..].trim_start().trim_start_matches(',');
            }
        }
        ("array", None) => Err(Error::invalid("`format` is `array`, but the file does not start with `[`.")),
        ("newline" | "newline_delimited", Some(_)) => {
            Err(Error::invalid("`format` is `newline`, but the file is an array."))
        }
        ("auto" | "newline" | "newline_delimited", None) => {
            let found: Vec<Value> =
                Deserializer::from_str(&text).into_iter().map_while(Result::ok).take(MOST_RECORDS).collect();
            let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or("{}");
            let spans_lines = !found.is_empty() && serde_json::from_str::<Value>(first_line).is_err();
            if spans_lines && found.len() > 1 {
                return Err(Error::unsupported(
                    "The records are not one to a line. Put each on a line, or all in an array.",
                ));
            }
            Ok((found, spans_lines))
        }
        _ => Err(Error::invalid(format!("`format` must be auto, newline or array, not `{format}`."))),
    }
}

/// The type to read `values` as, and the type to cast that to.
fn types(inferred: &DataType, values: &[&Value]) -> (DataType, DataType) {
    match inferred {
        DataType::Struct(fields) => {
            let objects: Vec<_> = values.iter().filter_map(|value| value.as_object()).collect();
            let mut fields = fields.clone();
            fields.sort_by_cached_key(|field| {
                objects.iter().flat_map(|object| object.keys()).position(|key| *key == field.name).unwrap_or(usize::MAX)
            });
            let both = |StructField { name, data_type }| {
                let (read, wanted) =
                    types(&data_type, &objects.iter().filter_map(|object| object.get(&name)).collect::<Vec<_>>());
                (StructField { name: name.clone(), data_type: read }, StructField { name, data_type: wanted })
            };
            let (read, wanted) = fields.into_iter().map(both).unzip();
            (DataType::Struct(read), DataType::Struct(wanted))
        }
        DataType::Array(element) => {
            let (read, wanted) =
                types(element, &values.iter().filter_map(|value| value.as_array()).flatten().collect::<Vec<_>>());
            (DataType::array(read), DataType::array(wanted))
        }
        DataType::String => {
            let texts: Option<Vec<&str>> =
                values.iter().filter(|value| !value.is_null()).map(|value| value.as_str()).collect();
            let texts = texts.unwrap_or_default();
            // DuckDB knows fewer forms here than in CSV.
            let has_form = |text: &&str, data_type: &DataType| match text.strip_suffix('Z') {
                Some(clock) if *data_type == DataType::TimestampNtz && clock.len() == "2024-01-31T10:00:00".len() => {
                    Spelling::Plain(DataType::TimestampNtz).read(clock, false).is_some()
                }
                _ => !text.contains(['T', '/']) && Spelling::Plain(data_type.clone()).read(text, false).is_some(),
            };
            let fits = |data_type: &DataType| !texts.is_empty() && texts.iter().all(|text| has_form(text, data_type));
            let wanted = [DataType::Date, DataType::Time, DataType::TimestampNtz].into_iter().find(fits);
            (DataType::String, wanted.unwrap_or(DataType::String))
        }
        DataType::Decimal(..) => (DataType::Double, DataType::Double),
        other => (other.clone(), other.clone()),
    }
}

impl Driver<'_> {
    /// The rows, in DuckDB's dialect.
    pub async fn read_json(&self, request: &Request<'_>) -> Result<Relation> {
        let (mut sampled, mut is_one_value) = (Vec::new(), None);
        for file in request.files {
            let sample = self.sample(file, request).await?;
            let (found, own) = records(&sample, request.param("format").unwrap_or("auto"))
                .map_err(|error| error.at(&file.location))?;
            if !found.is_empty() && *is_one_value.get_or_insert(own) != own {
                return Err(Error::invalid("Some files hold a record on each line, and others one JSON value.")
                    .at(&file.location));
            }
            sampled.extend(found);
        }
        let mut options = request.reader_options();
        options.set("multiLine", is_one_value.unwrap_or(false).to_string());
        let paths: Vec<String> = request.files.iter().map(|file| file.location.to_string()).collect();
        let inferred = self.columns(&read_files("json", paths.clone(), None, options.clone())).await?;
        let row = inferred.into_iter().map(StructField::from).collect();
        let (DataType::Struct(read), DataType::Struct(wanted)) =
            types(&DataType::Struct(row), &sampled.iter().collect::<Vec<_>>())
        else {
            return Err(Error::internal("a row is no struct"));
        };
        let is_cast =
            |(read, wanted): &(&StructField, StructField)| **read != *wanted && request.declared(&read.name).is_none();
        let casts = read.iter().zip(wanted).filter(is_cast);
        let casts = casts
            .map(|(_, StructField { name, data_type })| (name.clone(), Expr::column(name).cast(data_type)))
            .collect();
        let schema = read.into_iter().map(Field::from).collect();
        Ok(replaced(read_files("json", paths, Some(schema), options), casts))
    }
}
