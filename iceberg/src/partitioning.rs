//! What a table's rows are partitioned by.

use headrace_plan::shorthand::member;
use headrace_plan::{Error, Expr, Result};
use iceberg::spec::{NestedField, PartitionSpec, Schema, Transform, Type};

use crate::table::IcebergTable;

/// A column, or a transform of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PartitionKey {
    pub(crate) source_id: i32,
    pub(crate) transform: Transform,
}

impl PartitionKey {
    /// Reads a column's name, or Spark's `days(column)`, `bucket(16, column)` and the like.
    pub(crate) fn parse(text: &str, schema: &Schema) -> Result<Self> {
        let column = |name: &str| schema.field_by_name(name).or_else(|| schema.field_by_name_case_insensitive(name));
        let call = text.trim().strip_suffix(')').and_then(|rest| rest.split_once('('));
        let (name, transform) = match call.filter(|_| column(text).is_none()) {
            None => (text, Transform::Identity),
            Some((function, arguments)) => parse_call(function, arguments).ok_or_else(|| {
                Error::invalid(format!(
                    "`{text}` is not a column, nor year(c), month(c), day(c), hour(c), bucket(N, c) or truncate(W, c)."
                ))
            })?,
        };
        let unknown = || {
            Error::analysis(
                "COLUMN_NOT_DEFINED_IN_TABLE",
                format!("The partition column `{name}` is not among the columns."),
            )
            .suggesting(name, schema.field_id_to_name_map().values())
        };
        Ok(Self { source_id: column(name).ok_or_else(unknown)?.id, transform })
    }

    /// Without the fields that have been dropped from it.
    pub(crate) fn all_of(spec: &PartitionSpec) -> Vec<Self> {
        let fields = spec.fields().iter().filter(|field| field.transform != Transform::Void);
        fields.map(|field| Self { source_id: field.source_id, transform: field.transform }).collect()
    }

    /// The name that Iceberg gives such a partition field.
    pub(crate) fn name(self, schema: &Schema) -> String {
        let source = schema.name_by_field_id(self.source_id).unwrap_or_default();
        match self.transform {
            Transform::Identity => source.to_owned(),
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            other => format!("{source}_{other}"),
        }
    }
}

fn parse_call<'a>(function: &str, arguments: &'a str) -> Option<(&'a str, Transform)> {
    let arguments: Vec<&str> = arguments.split(',').map(str::trim).collect();
    let size = |text: &str| text.parse::<i32>().ok().filter(|size| *size > 0).map(|size| size as u32);
    let sized =
        |one: &'a str, other: &'a str| size(one).map(|size| (other, size)).or(size(other).map(|size| (one, size)));
    match (function.trim().to_lowercase().trim_end_matches('s'), arguments.as_slice()) {
        ("year", &[column]) => Some((column, Transform::Year)),
        ("month", &[column]) => Some((column, Transform::Month)),
        ("day" | "date", &[column]) => Some((column, Transform::Day)),
        ("hour", &[column]) => Some((column, Transform::Hour)),
        ("bucket", &[one, other]) => sized(one, other).map(|(column, count)| (column, Transform::Bucket(count))),
        ("truncate", &[one, other]) => sized(one, other).map(|(column, width)| (column, Transform::Truncate(width))),
        _ => None,
    }
}

/// The field `id`, as a part of `value` or as `value` itself.
fn reach(value: Expr, own: &NestedField, id: i32) -> Option<Expr> {
    match own.field_type.as_ref() {
        _ if own.id == id => Some(value),
        Type::Struct(members) => {
            members.fields().iter().find_map(|part| reach(member(value.clone(), &part.name), part, id))
        }
        _ => None,
    }
}

impl IcebergTable {
    /// What `given` name, or without any the table's own. A name may be that of one of the table's partition fields.
    pub fn partition_keys(&self, given: &[String]) -> Result<Vec<PartitionKey>> {
        let spec = self.metadata.default_partition_spec();
        let key = |text: &String| match spec.fields().iter().find(|field| field.name == *text) {
            Some(own) if own.transform != Transform::Void => {
                Ok(PartitionKey { source_id: own.source_id, transform: own.transform })
            }
            _ => PartitionKey::parse(text, &self.schema),
        };
        if given.is_empty() { Ok(PartitionKey::all_of(spec)) } else { given.iter().map(key).collect() }
    }

    /// The columns that new rows are partitioned by as they are.
    pub fn partition_columns(&self) -> Vec<String> {
        let keys = PartitionKey::all_of(self.metadata.default_partition_spec()).into_iter();
        let plain = keys.filter(|key| key.transform == Transform::Identity);
        plain.filter_map(|key| Some(self.schema.as_struct().field_by_id(key.source_id)?.name.clone())).collect()
    }

    /// Its value, from a row of the table.
    pub fn partition_value(&self, key: PartitionKey) -> Result<Expr> {
        let mut columns = self.schema.as_struct().fields().iter();
        let source = columns.find_map(|column| reach(Expr::column(&column.name), column, key.source_id));
        match (source, key.transform) {
            (Some(source), Transform::Identity) => Ok(source),
            (_, Transform::Unknown) | (None, _) => {
                Err(Error::unsupported(format!("Headrace cannot work out the partitions of {}.", self.at.name)))
            }
            (Some(source), other) => Ok(Expr::call("iceberg_transform", [source, Expr::string(other.to_string())])),
        }
    }
}
