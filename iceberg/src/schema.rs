//! Iceberg's types as Spark's, and back.

use std::sync::Arc;

use headrace_functions::types::sql_name;
use headrace_plan::{DataType, Error, Field, Result, StructField};
use headrace_storage::StoredName;
use iceberg::spec::{
    ListType, MapType, MappedField, NameMapping, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};

pub(crate) fn fields(schema: &Schema) -> Result<Vec<Field>> {
    schema.as_struct().fields().iter().map(|own| field(own)).collect()
}

pub(crate) fn field(own: &NestedField) -> Result<Field> {
    let refusal = |what: String| Error::unsupported(format!("Headrace cannot read `{}`, which has {what}.", own.name));
    if own.initial_default.is_some() {
        return Err(refusal("a default value for older rows".to_owned()));
    }
    let data_type = match own.field_type.as_ref() {
        Type::List(list) => DataType::array(field(&list.element_field)?.data_type),
        Type::Map(map) => DataType::map(field(&map.key_field)?.data_type, field(&map.value_field)?.data_type),
        Type::Struct(members) => {
            let member =
                |own: &NestedFieldRef| field(own).map(|Field { name, data_type, .. }| StructField { name, data_type });
            DataType::Struct(members.fields().iter().map(member).collect::<Result<_>>()?)
        }
        other => leaf_type(other).ok_or_else(|| refusal(format!("Iceberg's type `{other}`")))?,
    };
    Ok(Field { name: own.name.clone(), data_type, nullable: !own.required })
}

pub(crate) fn leaf_type(own: &Type) -> Option<DataType> {
    Some(match own.as_primitive_type()? {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int,
        PrimitiveType::Long => DataType::Long,
        PrimitiveType::Float => DataType::Float,
        PrimitiveType::Double => DataType::Double,
        PrimitiveType::Decimal { precision, scale } => {
            let precision = u8::try_from(*precision).ok().filter(|digits| *digits <= DataType::MAX_PRECISION)?;
            DataType::Decimal(precision, u8::try_from(*scale).ok()?)
        }
        PrimitiveType::Date => DataType::Date,
        PrimitiveType::Time => DataType::Time,
        PrimitiveType::Timestamp => DataType::TimestampNtz,
        PrimitiveType::Timestamptz => DataType::Timestamp,
        PrimitiveType::String | PrimitiveType::Uuid => DataType::String,
        PrimitiveType::Binary | PrimitiveType::Fixed(_) => DataType::Binary,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => return None,
    })
}

/// A column that is new to a table. It and its parts take the ids after `last_id`.
pub(crate) fn new_field(field: &Field, last_id: &mut i32) -> Result<NestedFieldRef> {
    *last_id += 1;
    let id = *last_id;
    let mut part = |name: &str, data_type: &DataType, nullable| {
        new_field(&Field { name: name.to_owned(), data_type: data_type.clone(), nullable }, last_id)
    };
    let own = match &field.data_type {
        DataType::Array(element) => Type::List(ListType::new(part("element", element, true)?)),
        DataType::Map(key, value) => Type::Map(MapType::new(part("key", key, false)?, part("value", value, true)?)),
        DataType::Struct(members) => {
            let members = members.iter().map(|member| part(&member.name, &member.data_type, true));
            Type::Struct(StructType::new(members.collect::<Result<_>>()?))
        }
        leaf => Type::Primitive(primitive_type(leaf).ok_or_else(|| {
            let message = format!("Iceberg has no type for `{}`, which is {}. Cast it.", field.name, sql_name(leaf));
            Error::analysis("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", message)
        })?),
    };
    Ok(Arc::new(NestedField::new(id, &field.name, own, !field.nullable)))
}

fn primitive_type(leaf: &DataType) -> Option<PrimitiveType> {
    Some(match leaf {
        DataType::Boolean => PrimitiveType::Boolean,
        DataType::Byte | DataType::Short | DataType::Int => PrimitiveType::Int,
        DataType::Long => PrimitiveType::Long,
        DataType::Float => PrimitiveType::Float,
        DataType::Double => PrimitiveType::Double,
        DataType::Decimal(precision, scale) => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).into() }
        }
        DataType::Date => PrimitiveType::Date,
        DataType::Time => PrimitiveType::Time,
        DataType::TimestampNtz => PrimitiveType::Timestamp,
        DataType::Timestamp => PrimitiveType::Timestamptz,
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => PrimitiveType::String,
        DataType::Binary => PrimitiveType::Binary,
        _ => return None,
    })
}

/// A struct's fields, a list's element, or a map's key and value.
pub(crate) fn parts(own: &NestedField) -> Vec<&NestedFieldRef> {
    match own.field_type.as_ref() {
        Type::Struct(members) => members.fields().iter().collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        _ => Vec::new(),
    }
}

/// How `own` is found in a file: by its id, or in a file without ids by the names that `mapping` has for it.
pub(crate) fn stored_name(own: &NestedField, mapping: Option<&NameMapping>) -> StoredName {
    fn names_of(mapped: &MappedField, id: i32) -> Option<&[String]> {
        let inner = || mapped.fields().iter().find_map(|inner| names_of(inner, id));
        if mapped.field_id() == Some(id) { Some(mapped.names()) } else { inner() }
    }
    let mut names = match mapping {
        Some(mapping) => {
            mapping.fields().iter().find_map(|mapped| names_of(mapped, own.id)).unwrap_or_default().to_vec()
        }
        None => vec![own.name.clone()],
    };
    StoredName {
        name: names.pop().unwrap_or_default(),
        aliases: names,
        id: Some(own.id),
        children: parts(own).into_iter().map(|part| stored_name(part, mapping)).collect(),
    }
}
