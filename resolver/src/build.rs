//! Makes DataFusion's plan nodes from expressions that are ready to run.
//!
//! `LogicalPlanBuilder` is avoided, since it resolves names again and adds columns by rules of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{Column, DFSchema, NullEquality, TableReference, UnnestOptions};
use datafusion::datasource::provider_as_source;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Filter, Join, JoinConstraint, JoinType, Limit, LogicalPlan, LogicalPlanBuilder,
    Operator, Projection, Sort, SortExpr, Union, Unnest, Window, binary_expr, lit,
};
use headrace_functions::errors::OrError;
use headrace_plan::Result;

use crate::node::Id;

pub type Plan = Arc<LogicalPlan>;

/// Expressions, each with the id of the column it makes.
pub type Values = Vec<(Id, Expr)>;

pub fn column(id: &str) -> Expr {
    Expr::Column(Column::new_unqualified(id))
}

pub fn ids(plan: &Plan) -> impl Iterator<Item = &Id> {
    plan.schema().fields().iter().map(|field| field.name())
}

pub fn unchanged<'a>(ids: impl IntoIterator<Item = &'a Id>) -> Values {
    ids.into_iter().map(|id| (id.clone(), column(id))).collect()
}

pub fn is_column(expr: &Expr, id: &str) -> bool {
    matches!(expr, Expr::Column(column) if column.relation.is_none() && column.name == id)
}

fn aliased(values: Values) -> Vec<Expr> {
    values.into_iter().map(|(id, expr)| if is_column(&expr, &id) { expr } else { expr.alias(id) }).collect()
}

pub fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// Counts from 1, as a `UInt64`.
pub fn row_number(partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    call.params.partition_by = partition_by;
    call.params.order_by = order_by;
    call.into()
}

pub fn one_row() -> Plan {
    Arc::new(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) }))
}

/// Reads each of the provider's columns under the id at its position.
pub fn scan(name: &str, provider: Arc<dyn TableProvider>, ids: impl IntoIterator<Item = Id>) -> Result<Plan> {
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(provider), None);
    let scan = scan.and_then(LogicalPlanBuilder::build).or_error()?;
    let values = ids.into_iter().zip(scan.schema().columns().into_iter().map(Expr::Column)).collect();
    project(Arc::new(scan), values)
}

/// Rows that the plan itself carries.
pub fn rows(ids: Vec<Id>, arrays: Vec<ArrayRef>, row_count: usize) -> Result<Plan> {
    let field = |(index, array): (usize, &ArrayRef)| Field::new(index.to_string(), array.data_type().clone(), true);
    let schema: SchemaRef = Arc::new(Schema::new(arrays.iter().enumerate().map(field).collect::<Vec<_>>()));
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options).or_error()?;
    scan("values", Arc::new(MemTable::try_new(schema, vec![vec![batch]]).or_error()?), ids)
}

pub fn project(input: Plan, values: Values) -> Result<Plan> {
    let changes_nothing = values.len() == input.schema().fields().len()
        && values.iter().zip(ids(&input)).all(|((id, expr), input_id)| id == input_id && is_column(expr, id));
    if changes_nothing {
        return Ok(input);
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(aliased(values), input).or_error()?)))
}

/// Adds columns after the input's.
pub fn extend(input: Plan, values: Values) -> Result<Plan> {
    let mut all = unchanged(ids(&input));
    all.extend(values.into_iter().filter(|(id, expr)| !is_column(expr, id)));
    project(input, all)
}

pub fn filter(input: Plan, conditions: impl IntoIterator<Item = Expr>) -> Result<Plan> {
    match conjunction(conditions) {
        Some(condition) => Ok(Arc::new(LogicalPlan::Filter(Filter::try_new(condition, input).or_error()?))),
        None => Ok(input),
    }
}

/// The optimiser finds the keys among `conditions`.
pub fn join(left: Plan, right: Plan, kind: JoinType, conditions: Vec<Expr>) -> Result<Plan> {
    let condition = conjunction(conditions).or_else(|| (kind != JoinType::Inner).then(|| lit(true)));
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    let join = Join::try_new(left, right, Vec::new(), condition, kind, on, nulls, false).or_error()?;
    Ok(Arc::new(LogicalPlan::Join(join)))
}

/// Adds the column `mark`, which tells whether a row of `right` meets the conditions.
pub fn mark_join(left: Plan, right: Plan, conditions: Vec<Expr>, mark: Id) -> Result<Plan> {
    let mut values = unchanged(ids(&left));
    values.push((mark, column("mark")));
    project(join(left, right, JoinType::LeftMark, conditions)?, values)
}

/// `small` is the side that is held in memory.
pub fn cross_join(small: Plan, large: Plan) -> Result<Plan> {
    join(small, large, JoinType::Inner, Vec::new())
}

pub fn aggregate<'a>(input: Plan, keys: impl IntoIterator<Item = &'a Id>, aggregates: Values) -> Result<Plan> {
    let keys: Vec<Expr> = keys.into_iter().map(|id| column(id)).collect();
    if keys.is_empty() && aggregates.is_empty() {
        return Ok(one_row());
    }
    Ok(Arc::new(LogicalPlan::Aggregate(Aggregate::try_new(input, keys, aliased(aggregates)).or_error()?)))
}

/// The calls must share their partitioning and order.
pub fn window(input: Plan, calls: Values) -> Result<Plan> {
    Ok(Arc::new(LogicalPlan::Window(Window::try_new(aliased(calls), input).or_error()?)))
}

pub fn sort(input: Plan, keys: Vec<SortExpr>) -> Plan {
    if keys.is_empty() { input } else { Arc::new(LogicalPlan::Sort(Sort { expr: keys, input, fetch: None })) }
}

pub fn limit(input: Plan, skip: usize, fetch: Option<usize>) -> Plan {
    let count = |count: usize| Box::new(lit(count as i64));
    Arc::new(LogicalPlan::Limit(Limit { skip: (skip > 0).then(|| count(skip)), fetch: fetch.map(count), input }))
}

/// The inputs must have the same ids and types.
pub fn union(mut inputs: Vec<Plan>) -> Result<Plan> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    Ok(Arc::new(LogicalPlan::Union(Union::try_new(inputs).or_error()?)))
}

pub fn unnest(input: Plan, lists: Vec<Column>, options: UnnestOptions) -> Result<Plan> {
    let input = without_unique_keys(input)?;
    Ok(Arc::new(LogicalPlan::Unnest(Unnest::try_new(input, lists, options).or_error()?)))
}

/// DataFusion believes that keys which are unique beneath an `Unnest` are still unique above it, and
/// drops other keys from later groupings and sorts. It cannot follow a key through this `CASE`.
fn without_unique_keys(input: Plan) -> Result<Plan> {
    let mut values = unchanged(ids(&input));
    let keys = input.schema().functional_dependencies().iter().filter_map(|unique| unique.source_indices.first());
    for key in keys {
        let (id, value) = &mut values[*key];
        *value = datafusion::logical_expr::when(column(id).is_not_null(), column(id)).end().or_error()?;
    }
    project(input, values)
}

/// A node's last expressions, each with the id of its column.
pub fn named(plan: &Plan, exprs: &[Expr]) -> Values {
    let own_ids = ids(plan).skip(plan.schema().fields().len() - exprs.len());
    own_ids.cloned().zip(exprs.iter().map(|expr| expr.clone().unalias())).collect()
}
