//! How a table's new rows are to be stored, and what they must meet.

use headrace_plan::relation::Options;
use headrace_plan::shorthand::{all, binary, lambda, member, unary};
use headrace_plan::{Error, Expr, Result};
use headrace_storage::write::Layout;
use headrace_storage::{FileFormat, Format};
use iceberg::spec::{FormatVersion, NestedField, PrimitiveType, Transform, Type};

use crate::manifests::avro_name;
use crate::table::IcebergTable;

impl IcebergTable {
    pub fn check_writable(&self) -> Result<()> {
        let refusal =
            |cause: String| Err(Error::unsupported(format!("Headrace cannot write to {}: {cause}.", self.at)));
        if self.metadata.format_version() > FormatVersion::V2 {
            return refusal("it has format version 3".to_owned());
        }
        for field in self.schema.field_id_to_fields().values() {
            if let Some(own @ (PrimitiveType::Uuid | PrimitiveType::Fixed(_))) = field.field_type.as_primitive_type() {
                return refusal(format!("`{}` has the type `{own}`", field.name));
            }
        }
        for field in self.metadata.default_partition_type().fields() {
            if field.field_type.as_primitive_type() == Some(&PrimitiveType::Binary) {
                return refusal(format!("its partition `{}` is binary", field.name));
            }
        }
        Ok(())
    }

    pub fn file_format(&self) -> FileFormat {
        // In UTC, the text of a partition's value names one instant.
        let codec = self.property("write.parquet.compression-codec").map(|codec| ("compression", codec));
        FileFormat {
            kind: Format::Parquet,
            options: codec.into_iter().chain([("timeZone", "UTC")]).collect::<Options>(),
        }
    }

    /// Gives the field ids to a layout of the table's columns and its partition keys, and names the folders.
    pub fn complete(&self, layout: &mut Layout) {
        layout.encoding.field_ids = self.stored_names();
        let fields = self.metadata.default_partition_spec().fields().iter();
        for (folder, field) in
            layout.partitions.iter_mut().zip(fields.filter(|field| field.transform != Transform::Void))
        {
            folder.name = avro_name(&field.name);
        }
    }

    /// For each column that is required or has required parts: what rows must meet, and the failure if one does not.
    pub fn checks(&self) -> Vec<(Expr, Error)> {
        let check = |column: &NestedField| {
            let message = format!("A row has NULL where {} requires a value, in `{}`.", self.at.name, column.name);
            Some((is_filled(Expr::column(&column.name), column)?, Error::runtime("NOT_NULL_ASSERT_VIOLATION", message)))
        };
        self.schema.as_struct().fields().iter().filter_map(|column| check(column)).collect()
    }
}

/// Whether `value` has all that `own` requires. `None` if that is nothing.
fn is_filled(value: Expr, own: &NestedField) -> Option<Expr> {
    let each = |items: Expr, item: &NestedField| {
        let name = format!("item{}", item.id);
        Some(Expr::call("forall", [items, lambda(&[name.as_str()], is_filled(Expr::column(&name), item)?)]))
    };
    let parts: Vec<Option<Expr>> = match own.field_type.as_ref() {
        Type::Struct(members) => {
            members.fields().iter().map(|part| is_filled(member(value.clone(), &part.name), part)).collect()
        }
        Type::List(list) => vec![each(value.clone(), &list.element_field)],
        Type::Map(map) => vec![
            each(unary("map_keys", value.clone()), &map.key_field).filter(|_| map.key_field.field_type.is_nested()),
            each(unary("map_values", value.clone()), &map.value_field),
        ],
        _ => Vec::new(),
    };
    let parts: Vec<Expr> = parts.into_iter().flatten().collect();
    match own.required {
        true => Some(all([unary("isnotnull", value)].into_iter().chain(parts))),
        false if parts.is_empty() => None,
        false => Some(binary(unary("isnull", value), "or", all(parts))),
    }
}
