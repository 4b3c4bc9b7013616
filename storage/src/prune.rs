//! Skipping what a query's filters rule out: partitions by their values, and files, row groups and
//! pages by their bounds.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray, UInt64Array};
use arrow::compute::{filter_record_batch, prep_null_mask_filter};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use headrace_functions::errors::OrError;
use headrace_functions::filters::never_fails;
use headrace_functions::time::zone::Zone;
use headrace_functions::typed::compile;
use headrace_functions::types::to_arrow_schema;
use headrace_functions::{CastMode, cast::cast_array};
use headrace_plan::{DataType, Error, Field, Result};

use crate::index::PartitionValues;
use crate::table::FileTable;

/// Whether `filter` can be decided for a whole partition during planning.
pub(crate) fn decides_partitions(filter: &Expr, partition_fields: &[Field]) -> bool {
    let needs_more = |expr: &Expr| {
        Ok(match expr {
            Expr::Column(column) => !partition_fields.iter().any(|field| field.name == column.name),
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) => true,
            Expr::OuterReferenceColumn(..) | Expr::Placeholder(_) => true,
            other => other.is_volatile_node(),
        })
    };
    !partition_fields.is_empty() && matches!(filter.exists(needs_more), Ok(false))
}

/// Whether the scan itself can run `filter`, in any order and on any of the files' values.
pub(crate) fn is_portable(filter: &Expr, data_fields: &[Field]) -> bool {
    let columns = filter.column_refs();
    !columns.is_empty() && columns.len() == columns_of(filter, data_fields).len() && never_fails(filter)
}

/// The positions of the fields that `filter` reads.
pub(crate) fn columns_of(filter: &Expr, fields: &[Field]) -> Vec<usize> {
    let used = filter.column_refs();
    (0..fields.len()).filter(|&i| used.iter().any(|column| column.name == fields[i].name)).collect()
}

/// Whether `filter` only compares columns with constants. Such a filter suits bounds, is cheap, and never fails.
pub(crate) fn is_simple(filter: &Expr, fields: &[Field]) -> bool {
    let is_column = |expr: &Expr| match expr {
        Expr::Column(column) => fields.iter().any(|field| field.name == column.name && !field.data_type.is_nested()),
        _ => false,
    };
    let is_constant = |expr: &Expr| matches!(expr, Expr::Literal(..));
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And | Operator::Or => is_simple(left, fields) && is_simple(right, fields),
            Operator::Eq | Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                is_column(left) && is_constant(right) || is_constant(left) && is_column(right)
            }
            _ => false,
        },
        Expr::InList(list) => is_column(&list.expr) && list.list.iter().all(is_constant),
        Expr::Like(like) => is_column(&like.expr) && is_constant(&like.pattern),
        Expr::IsNull(inner) | Expr::IsNotNull(inner) | Expr::Not(inner) => is_column(inner),
        other => is_column(other),
    }
}

/// What is known of one column in each of several files, row groups or pages. NULL means unknown.
pub struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub null_counts: UInt64Array,
}

/// A simple filter, ready to run on bounds.
pub(crate) struct Condition {
    /// The positions of the columns that it reads.
    pub columns: Vec<usize>,
    /// The schema of just those columns.
    schema: SchemaRef,
    on_bounds: Option<Arc<PruningPredicate>>,
}

impl Condition {
    pub fn new(filter: &Expr, fields: &[Field]) -> Result<Self> {
        let columns = columns_of(filter, fields);
        let schema = Arc::new(to_arrow_schema(fields).project(&columns).or_error()?);
        let on_rows = compile(filter.clone(), DFSchema::try_from(Arc::clone(&schema)).or_error()?)?;
        Ok(Self::compiled(columns, schema, on_rows))
    }

    pub fn compiled(columns: Vec<usize>, schema: SchemaRef, on_rows: Arc<dyn PhysicalExpr>) -> Self {
        let on_bounds = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&schema)).build(on_rows);
        Self { columns, schema, on_bounds }
    }

    /// Whether each container, of `row_counts` rows, may hold a row that passes.
    pub fn may_match(&self, row_counts: &UInt64Array, bounds: impl Fn(usize) -> Option<Bounds>) -> Vec<bool> {
        let pruned = self.on_bounds.as_ref().and_then(|predicate| {
            let bounds = self.columns.iter().map(|&column| bounds(column)).collect();
            predicate.prune(&Containers { schema: &self.schema, row_counts, bounds }).ok()
        });
        pruned.unwrap_or_else(|| vec![true; row_counts.len()])
    }
}

pub(crate) fn passing(filter: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<BooleanArray> {
    let passed = filter.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).or_error()?;
    Ok(match passed.as_boolean_opt() {
        Some(passed) if passed.null_count() > 0 => prep_null_mask_filter(passed),
        Some(passed) => passed.clone(),
        None => vec![false; batch.num_rows()].into(),
    })
}

struct Containers<'a> {
    schema: &'a SchemaRef,
    row_counts: &'a UInt64Array,
    bounds: Vec<Option<Bounds>>,
}

impl Containers<'_> {
    fn of(&self, column: &Column) -> Option<&Bounds> {
        self.bounds[self.schema.index_of(&column.name).ok()?].as_ref()
    }
}

impl PruningStatistics for Containers<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column).map(|bounds| Arc::clone(&bounds.min))
    }

    /// Writers leave NaN out of bounds, and to Spark it is the greatest number.
    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column).map(|bounds| Arc::clone(&bounds.max)).filter(|max| !max.data_type().is_floating())
    }

    fn num_containers(&self) -> usize {
        self.row_counts.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.of(column).map(|bounds| Arc::new(bounds.null_counts.clone()) as _)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.row_counts.clone()))
    }

    fn contained(&self, _column: &Column, _values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// One scan's filters, as a [`FileIndex`](crate::FileIndex) sees them.
pub struct Pruner<'a> {
    table: &'a FileTable,
    zone: Zone,
    partition_filters: Vec<Expr>,
    pub(crate) data_filters: Vec<Expr>,
}

impl<'a> Pruner<'a> {
    pub(crate) fn new(table: &'a FileTable, filters: &[Expr]) -> Result<Self> {
        let (partition_filters, data_filters) =
            filters.iter().cloned().partition(|filter| decides_partitions(filter, &table.partition_fields));
        Ok(Self { table, zone: Zone::parse(&table.semantics.time_zone)?, partition_filters, data_filters })
    }

    /// The conditions on partition columns alone, all of which a partition must pass.
    pub fn partition_filters(&self) -> &[Expr] {
        &self.partition_filters
    }

    /// The items whose partitions pass.
    pub fn keep<T>(&self, mut items: Vec<T>, values: impl Fn(&T) -> &PartitionValues) -> Result<Vec<T>> {
        if self.partition_filters.is_empty() {
            return Ok(items);
        }
        let mut batch = self.typed_values(&items.iter().map(values).collect::<Vec<_>>())?;
        // One at a time, so that an earlier filter guards a later one that can fail.
        for filter in &self.partition_filters {
            let filter = compile(filter.clone(), DFSchema::try_from(batch.schema()).or_error()?)?;
            let passed = passing(filter.as_ref(), &batch)?;
            batch = filter_record_batch(&batch, &passed).or_error()?;
            items =
                items.into_iter().zip(passed.values()).filter_map(|(item, passed)| passed.then_some(item)).collect();
        }
        Ok(items)
    }

    /// Whether each file, of `row_counts` rows, may hold a row that passes the other filters.
    pub fn may_match(&self, row_counts: &UInt64Array, bounds: impl Fn(&Field) -> Option<Bounds>) -> Result<Vec<bool>> {
        let Some(filter) = self.simple_filters().cloned().reduce(Expr::and) else {
            return Ok(vec![true; row_counts.len()]);
        };
        let fields = &self.table.data_fields;
        Ok(Condition::new(&filter, fields)?.may_match(row_counts, |column| bounds(&fields[column])))
    }

    /// Whether [`may_match`](Self::may_match) can rule anything out.
    pub fn uses_bounds(&self) -> bool {
        self.simple_filters().next().is_some()
    }

    /// The other filters that only compare columns with constants.
    pub fn simple_filters(&self) -> impl Iterator<Item = &Expr> {
        self.data_filters.iter().filter(|filter| is_simple(filter, &self.table.data_fields))
    }

    /// A column for each partition column, of which there must be some.
    pub(crate) fn typed_values(&self, rows: &[&PartitionValues]) -> Result<RecordBatch> {
        let fields = &self.table.partition_fields;
        let column = |(position, field): (usize, &Field)| {
            let text: StringViewArray = rows.iter().map(|row| row.get(position).and_then(Option::as_deref)).collect();
            if field.data_type == DataType::Null {
                return Ok(arrow::array::new_null_array(&arrow::datatypes::DataType::Null, text.len()));
            }
            let source: ArrayRef = Arc::new(text.clone());
            let typed = cast_array(&source, &DataType::String, &field.data_type, CastMode::Try, self.zone)?;
            match (0..text.len()).find(|&row| text.is_valid(row) && typed.is_null(row)) {
                None => Ok(typed),
                Some(row) => Err(Error::runtime(
                    "INVALID_PARTITION_VALUE",
                    format!("The partition `{}={}` is not a valid {}.", field.name, text.value(row), field.data_type),
                )),
            }
        };
        let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        RecordBatch::try_new(to_arrow_schema(fields), columns).or_error()
    }
}
