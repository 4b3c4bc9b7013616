//! One schema for many Parquet or ORC files.

use futures::{StreamExt, TryStreamExt};
use headrace_functions::Semantics;
use headrace_plan::{DataType, Error, Field, Result, StructField};

use crate::index::DataFile;
use crate::input::{Input, in_file};
use crate::stores::Stores;

const CONCURRENT_FOOTERS: usize = 32;

/// The first file's schema, or with `merge_all` the union of them all.
pub(super) async fn schema_of<F: Future<Output = Result<Vec<Field>>>>(
    stores: &Stores,
    semantics: &Semantics,
    files: &[DataFile],
    merge_all: bool,
    read: impl Fn(Input) -> F,
) -> Result<Option<Vec<Field>>> {
    let mut chosen: Vec<&DataFile> = files.iter().filter(|file| file.size > 0).collect();
    chosen.sort_by_key(|file| &file.location);
    chosen.truncate(if merge_all { usize::MAX } else { 1 });
    let reads: Vec<_> = chosen.iter().map(|file| read_one(stores, file, &read)).collect();
    let schemas: Vec<Vec<Field>> = futures::stream::iter(reads).buffered(CONCURRENT_FOOTERS).try_collect().await?;

    let mut merged: Option<Vec<StructField>> = None;
    for (schema, file) in schemas.into_iter().zip(chosen) {
        let fields = schema.into_iter().map(StructField::from).collect();
        merged = Some(match merged {
            None => fields,
            Some(merged) => merge_fields(merged, fields, semantics).map_err(|error| error.at(&file.location))?,
        });
    }
    Ok(merged.map(|fields| fields.into_iter().map(Field::from).collect()))
}

async fn read_one<F: Future<Output = Result<Vec<Field>>>>(
    stores: &Stores,
    file: &DataFile,
    read: &impl Fn(Input) -> F,
) -> Result<Vec<Field>> {
    read(Input::on_driver(stores, &file.location, file.size)?).await.map_err(|error| in_file(error, &file.location))
}

fn merge_fields(
    mut left: Vec<StructField>,
    right: Vec<StructField>,
    semantics: &Semantics,
) -> Result<Vec<StructField>> {
    if left == right {
        return Ok(left);
    }
    for field in right {
        match left.iter_mut().find(|known| semantics.same_name(&known.name, &field.name)) {
            None => left.push(field),
            Some(known) => {
                let merged = merge(known.data_type.clone(), field.data_type, semantics);
                known.data_type = merged.map_err(|error| error.at(format!("column `{}`", field.name)))?;
            }
        }
    }
    Ok(left)
}

fn merge(left: DataType, right: DataType, semantics: &Semantics) -> Result<DataType> {
    use DataType::*;
    Ok(match (left, right) {
        (Null, other) | (other, Null) => other,
        (Array(left), Array(right)) => DataType::array(merge(*left, *right, semantics)?),
        (Map(key, value), Map(other_key, other_value)) => {
            DataType::map(merge(*key, *other_key, semantics)?, merge(*value, *other_value, semantics)?)
        }
        (Struct(left), Struct(right)) => Struct(merge_fields(left, right, semantics)?),
        (Decimal(left, scale), Decimal(right, other_scale)) if scale == other_scale => Decimal(left.max(right), scale),
        (left, right) if left == right => left,
        (left, right) => {
            let message =
                format!("This file has {right} where earlier ones have {left}. Give a schema that fits both.");
            return Err(Error::analysis("CANNOT_MERGE_SCHEMAS", message));
        }
    })
}
