//! The statistics of a Delta `add` action, taken from the footer of the file just written.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType as ArrowType, Decimal128Type, DecimalType, Float32Type, Float64Type};
use chrono::{DateTime, Datelike, NaiveDate};
use headrace_plan::{DataType, Field};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde_json::Value;

pub(super) struct DeltaStatistics {
    columns: Vec<Column>,
    /// For each top-level column, whether it has held NaN or an infinity, which JSON cannot bound.
    unbounded: Vec<bool>,
}

/// A top-level column or a field of a struct, at any depth.
struct Column {
    path: Vec<String>,
    data_type: DataType,
    top_level: usize,
}

/// A value as Parquet compares it.
#[derive(PartialEq, PartialOrd)]
enum Bound {
    Integer(i128),
    Float(f64),
    Text(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

impl DeltaStatistics {
    /// Covers the first `limit` columns, where each field of a struct counts as one.
    pub(super) fn new(fields: &[Field], limit: usize) -> Self {
        let mut columns = Vec::new();
        for (top_level, field) in fields.iter().enumerate() {
            add_leaves(vec![field.name.clone()], &field.data_type, top_level, &mut columns);
        }
        columns.truncate(limit);
        Self { columns, unbounded: vec![false; fields.len()] }
    }

    pub(super) fn observe(&mut self, batch: &RecordBatch) {
        for (unbounded, column) in self.unbounded.iter_mut().zip(batch.columns()) {
            // Whatever lies beneath a NULL counts too, which can only cost a bound.
            *unbounded |= match column.data_type() {
                ArrowType::Float32 => column.as_primitive::<Float32Type>().values().iter().any(|x| !x.is_finite()),
                ArrowType::Float64 => column.as_primitive::<Float64Type>().values().iter().any(|x| !x.is_finite()),
                _ => false,
            };
        }
    }

    pub(super) fn to_json(&self, footer: &ParquetMetaData) -> String {
        let (mut least, mut greatest, mut nulls) = (Vec::new(), Vec::new(), Vec::new());
        let leaves = footer.file_metadata().schema_descr().columns();
        for column in &self.columns {
            let Some(leaf) = leaves.iter().position(|leaf| leaf.path().parts() == column.path) else { continue };
            let groups =
                footer.row_groups().iter().map(|group| Some((group.num_rows(), group.column(leaf).statistics()?)));
            let Some(groups) = groups.collect::<Option<Vec<_>>>() else { continue };
            let path = column.path.as_slice();
            let null_count = groups.iter().map(|(_, statistics)| statistics.null_count_opt()).sum::<Option<u64>>();
            nulls.extend(null_count.map(|count| (path, count.to_string())));
            if column.data_type.is_floating() && (path.len() > 1 || self.unbounded[column.top_level]) {
                continue;
            }
            least.extend(file_bound(&groups, &column.data_type, Side::Min).map(|json| (path, json)));
            greatest.extend(file_bound(&groups, &column.data_type, Side::Max).map(|json| (path, json)));
        }
        format!(
            r#"{{"numRecords":{},"minValues":{},"maxValues":{},"nullCount":{}}}"#,
            footer.file_metadata().num_rows(),
            nest(&least),
            nest(&greatest),
            nest(&nulls)
        )
    }
}

fn add_leaves(path: Vec<String>, data_type: &DataType, top_level: usize, columns: &mut Vec<Column>) {
    let DataType::Struct(fields) = data_type else {
        return columns.push(Column { path, data_type: data_type.clone(), top_level });
    };
    for field in fields {
        add_leaves([path.as_slice(), std::slice::from_ref(&field.name)].concat(), &field.data_type, top_level, columns);
    }
}

/// A JSON object of values that are JSON text already, as a decimal's digits would not survive a double.
fn nest(values: &[(&[String], String)]) -> String {
    let members = values.chunk_by(|a, b| a.0[0] == b.0[0]).map(|group| {
        let value = match group {
            [([_], value)] => value.clone(),
            _ => nest(&group.iter().map(|(path, value)| (&path[1..], value.clone())).collect::<Vec<_>>()),
        };
        format!("{}:{value}", Value::from(group[0].0[0].as_str()))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

fn file_bound(groups: &[(i64, &Statistics)], data_type: &DataType, side: Side) -> Option<String> {
    let with_values = groups.iter().filter(|(rows, statistics)| statistics.null_count_opt() != Some(*rows as u64));
    let bounds: Option<Vec<Bound>> = with_values.map(|(_, group)| group_bound(group, data_type, side)).collect();
    let bound = bounds?.into_iter().reduce(|a, b| if (b < a) == (side == Side::Min) { b } else { a })?;
    match (bound, data_type) {
        (Bound::Text(text), _) => Some(Value::from(text).to_string()),
        (Bound::Float(value), _) => Some(Value::from(value).to_string()),
        (Bound::Integer(value), DataType::Boolean) => Some((value != 0).to_string()),
        (Bound::Integer(value), DataType::Decimal(precision, scale)) => {
            Some(Decimal128Type::format_decimal(value, *precision, *scale as i8))
        }
        (Bound::Integer(days), DataType::Date) => {
            let date = NaiveDate::from_epoch_days(days.try_into().ok()?).filter(has_four_digit_year)?;
            Some(format!(r#""{date}""#))
        }
        (Bound::Integer(micros), DataType::Timestamp | DataType::TimestampNtz) => {
            // Delta keeps milliseconds; rounding outwards keeps every value inside the bounds.
            let millis = (micros + if side == Side::Max { 999 } else { 0 }).div_euclid(1000);
            let time = DateTime::from_timestamp_millis(millis.try_into().ok()?).filter(has_four_digit_year)?;
            let zone = if *data_type == DataType::Timestamp { "Z" } else { "" };
            Some(format!(r#""{}{zone}""#, time.format("%Y-%m-%dT%H:%M:%S%.3f")))
        }
        (Bound::Integer(value), _) => Some(value.to_string()),
    }
}

fn has_four_digit_year(date: &impl Datelike) -> bool {
    (1..=9999).contains(&date.year())
}

fn group_bound(statistics: &Statistics, data_type: &DataType, side: Side) -> Option<Bound> {
    macro_rules! pick {
        ($typed:expr) => {
            if side == Side::Min { $typed.min_opt()? } else { $typed.max_opt()? }
        };
    }
    Some(match statistics {
        Statistics::Boolean(typed) => Bound::Integer(i128::from(*pick!(typed))),
        Statistics::Int32(typed) => Bound::Integer(i128::from(*pick!(typed))),
        Statistics::Int64(typed) => Bound::Integer(i128::from(*pick!(typed))),
        Statistics::Float(typed) => Bound::Float(f64::from(*pick!(typed))),
        Statistics::Double(typed) => Bound::Float(*pick!(typed)),
        Statistics::FixedLenByteArray(typed) => {
            let (first, rest) = pick!(typed).data().split_first()?;
            Bound::Integer(rest.iter().fold(i128::from(*first as i8), |value, byte| value << 8 | i128::from(*byte)))
        }
        // The writer shortens long text so that it still bounds the values.
        Statistics::ByteArray(typed) if *data_type != DataType::Binary => {
            Bound::Text(pick!(typed).as_utf8().ok()?.to_owned())
        }
        Statistics::ByteArray(_) | Statistics::Int96(_) => return None,
    })
}
