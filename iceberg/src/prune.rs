//! Skipping manifests and files by what their partitions and bounds say of a column.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use headrace_functions::time::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_HOUR};
use headrace_plan::{DataType, Field, Result};
use headrace_storage::{Bounds, Pruner};
use iceberg::spec::{Datum, ManifestFile, NestedField, PartitionField, PrimitiveLiteral, PrimitiveType, Transform};
use iceberg::transform::create_transform_function;

use crate::manifests::Entry;
use crate::table::IcebergTable;
use crate::values;

type Range = (PrimitiveLiteral, PrimitiveLiteral);

/// A manifest or a file.
pub(crate) struct Extent<'a> {
    /// The least and the greatest value of each partition field that has any.
    pub partitions: Vec<(&'a PartitionField, Range)>,
    file: Option<&'a iceberg::spec::DataFile>,
}

impl<'a> Extent<'a> {
    pub fn of_file(entry: &'a Entry) -> Self {
        let known =
            entry.partition_fields().filter_map(|(field, value)| Some((field, (value?.clone(), value?.clone()))));
        Self { partitions: known.collect(), file: Some(&entry.file) }
    }

    /// Fields that hold a NULL or a NaN are left out.
    pub fn of_manifest(manifest: &ManifestFile, table: &'a IcebergTable) -> Self {
        let fields =
            table.metadata.partition_spec_by_id(manifest.partition_spec_id).map_or(&[][..], |spec| spec.fields());
        let known = fields.iter().zip(manifest.partitions.iter().flatten()).filter_map(|(field, summary)| {
            let source = &table.schema.field_by_id(field.source_id)?.field_type;
            let own = field.transform.result_type(source).ok()?.as_primitive_type()?.clone();
            let is_whole = !summary.contains_null && !matches!(own, PrimitiveType::Float | PrimitiveType::Double);
            let value =
                |bytes: &[u8]| Some(Datum::try_from_bytes(bytes, own.clone()).ok().filter(|_| is_whole)?.into());
            Some((field, (value(summary.lower_bound.as_ref()?)?, value(summary.upper_bound.as_ref()?)?)))
        });
        Self { partitions: known.collect(), file: None }
    }

    fn range(&self, id: i32, data_type: &DataType) -> Option<Range> {
        let own = self.file.and_then(|file| file.lower_bounds().get(&id).zip(file.upper_bounds().get(&id)));
        own.map(|(least, greatest)| (least.literal().clone(), greatest.literal().clone())).or_else(|| {
            let mut fields = self.partitions.iter().filter(|(field, _)| field.source_id == id);
            fields.find_map(|(field, range)| source_range(field.transform, range, data_type))
        })
    }
}

/// The values of a column that `transform` puts in the partitions of `range`.
fn source_range(transform: Transform, range: &Range, data_type: &DataType) -> Option<Range> {
    let (first, last) = match range {
        _ if transform == Transform::Identity => return Some(range.clone()),
        // Old writers put times before 1970 one partition too late.
        (PrimitiveLiteral::Int(first @ 1..), PrimitiveLiteral::Int(last)) => (i64::from(*first), i64::from(*last)),
        _ => return None,
    };
    let start = |number: i64| match transform {
        Transform::Year => Civil::new(1970 + number, 1, 1)?.to_days().checked_mul(MICROS_PER_DAY),
        Transform::Month => Civil::new(1970 + number / 12, number % 12 + 1, 1)?.to_days().checked_mul(MICROS_PER_DAY),
        Transform::Day => number.checked_mul(MICROS_PER_DAY),
        Transform::Hour => number.checked_mul(MICROS_PER_HOUR),
        _ => None,
    };
    let value = |micros: i64| match data_type {
        DataType::Date => PrimitiveLiteral::Int((micros / MICROS_PER_DAY) as i32),
        _ => PrimitiveLiteral::Long(micros),
    };
    Some((value(start(first)?), value(start(last + 1)? - 1)))
}

impl IcebergTable {
    /// Whether each of `extents` may hold a row that passes the filters on columns that files hold.
    pub(crate) fn may_match(&self, extents: &[Extent<'_>], pruner: &Pruner<'_>) -> Result<Vec<bool>> {
        if extents.is_empty() || !pruner.uses_bounds() {
            return Ok(vec![true; extents.len()]);
        }
        let row_counts = extents.iter().map(|extent| extent.file.map(|file| file.record_count())).collect();
        let mut may_match = pruner.may_match(&row_counts, |field| self.bounds(extents, field))?;
        for (column, wanted) in pruner.simple_filters().filter_map(|filter| self.wanted_values(filter)) {
            for (extent, may_match) in extents.iter().zip(&mut may_match) {
                let mut fields = extent.partitions.iter().filter(|(field, _)| field.source_id == column.id);
                *may_match &= fields.all(|(field, range)| may_hold(field.transform, range, &wanted).unwrap_or(true));
            }
        }
        Ok(may_match)
    }

    fn column(&self, name: &str) -> Option<&NestedField> {
        self.schema.as_struct().field_by_name(name).map(AsRef::as_ref)
    }

    fn bounds(&self, extents: &[Extent<'_>], Field { name, data_type, .. }: &Field) -> Option<Bounds> {
        let id = self.column(name)?.id;
        // Writers differ over NaN and -0 in the bounds of floats.
        let range = |extent: &Extent<'_>| extent.range(id, data_type).filter(|_| !data_type.is_floating());
        let ranges: Vec<_> = extents.iter().map(range).collect();
        Some(Bounds {
            min: values::column(ranges.iter().map(|range| Some(&range.as_ref()?.0)), data_type)?,
            max: values::column(ranges.iter().map(|range| Some(&range.as_ref()?.1)), data_type)?,
            null_counts: extents.iter().map(|extent| extent.file?.null_value_counts().get(&id).copied()).collect(),
        })
    }

    /// The column that `filter` reads, with the only values that pass.
    fn wanted_values(&self, filter: &Expr) -> Option<(&NestedField, Vec<Datum>)> {
        let (column, constants) = match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => (left, std::slice::from_ref(&**right)),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                let ((column, one), (same, other)) = (self.wanted_values(left)?, self.wanted_values(right)?);
                return (column.id == same.id).then(|| (column, [one, other].concat()));
            }
            Expr::InList(list) if !list.negated => (&list.expr, list.list.as_slice()),
            _ => return None,
        };
        let column = self.column(&column.try_as_col()?.name)?;
        let own = column.field_type.as_primitive_type().filter(|own| **own != PrimitiveType::Uuid)?;
        let datum = |constant: &Expr| {
            let bytes = match values::literal(constant.as_literal()?)? {
                PrimitiveLiteral::Int(value) => value.to_le_bytes().to_vec(),
                PrimitiveLiteral::Long(value) => value.to_le_bytes().to_vec(),
                PrimitiveLiteral::Int128(value) => value.to_be_bytes().to_vec(),
                PrimitiveLiteral::String(text) => text.into_bytes(),
                _ => return None,
            };
            Datum::try_from_bytes(&bytes, own.clone()).ok()
        };
        Some((column, constants.iter().map(datum).collect::<Option<_>>()?))
    }
}

/// Whether any of the `wanted` values goes to a partition in the range, if `transform` is one that bounds cannot judge.
fn may_hold(transform: Transform, (first, last): &Range, wanted: &[Datum]) -> Option<bool> {
    let is_judged = matches!(transform, Transform::Bucket(1..) | Transform::Truncate(1..));
    let function = create_transform_function(&transform).ok().filter(|_| is_judged)?;
    for value in wanted {
        let partition = PrimitiveLiteral::from(function.transform_literal(value).ok()??);
        let is_comparable = std::mem::discriminant(&partition) == std::mem::discriminant(first);
        if !is_comparable || (*first <= partition && partition <= *last) {
            return Some(true);
        }
    }
    Some(false)
}
