//! The analyser: turns the unresolved plan into DataFusion's, with Spark's names, types and errors.
//!
//! Each relation becomes a `Node`: a logical plan, and the columns that a query can name in it.
//! Every column has an id that is unique in the query, and DataFusion sees only ids. Users' names,
//! qualifiers and Spark's types stay in the node, so they may repeat or differ only by case.
//!
//! - `relation` has a file for each kind of relation.
//! - `expr` binds the names in an expression, and has `headrace_functions` build its calls.
//! - `compute` places expressions in a plan, beneath them the windows and subqueries they use.
//! - `subquery` turns every subquery into joins, so a plan needs nothing that only one process can run.
//!
//! The analysis is plain recursive code. It runs on a thread of its own, which `bridge` connects to
//! the asynchronous [`Catalog`] and [`Evaluator`].

mod bridge;
mod build;
mod compute;
mod context;
mod expr;
mod growth;
mod lineage;
mod node;
mod relation;
mod resolver;
mod rewrite;
mod source_file;
mod subquery;
mod variables;

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use headrace_functions::json::variant::refuse_variant;
use headrace_functions::{Typed, store_assignment};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

pub use context::{Catalog, Constant, Context, Evaluator, SessionScope, Table, TempView, View};
pub use relation::under_settings;
pub use variables::{LocalScope, Variable};

use crate::bridge::analyse;
use crate::expr::Clause;
use crate::node::Column;

#[derive(Debug, Clone)]
pub struct Resolved {
    /// Has one column for each of `fields`, unqualified and under a unique internal name.
    pub plan: LogicalPlan,
    /// The columns as the user knows them. Names may repeat.
    pub fields: Vec<Field>,
}

pub async fn resolve(relation: &Relation, context: &Context<'_>) -> Result<Resolved> {
    let relation = relation.clone();
    let (resolved, marks) = analyse(context, move |resolver| {
        let node = resolver.exact(resolver.exported(resolver.relation(&relation)?)?)?;
        node.columns.iter().try_for_each(|column| refuse_variant(&column.data_type))?;
        let fields = node.columns.iter().map(Column::field).collect();
        Ok((Resolved { fields, plan: Arc::unwrap_or_clone(node.plan) }, resolver.shared.marks.take()))
    })
    .await?;
    context.evaluator.mark_stages(marks);
    Ok(resolved)
}

/// The columns of `relation` with the types that they have inside its dialect, such as DuckDB's `HUGEINT`.
pub async fn own_fields(relation: &Relation, context: &Context<'_>) -> Result<Vec<Field>> {
    let relation = relation.clone();
    analyse(context, move |resolver| {
        Ok(resolver.exact(resolver.relation(&relation)?)?.columns.iter().map(Column::field).collect())
    })
    .await
}

/// Resolves an expression over the columns of `input.plan`, known by the names in `input.fields`.
/// Subqueries, aggregates and windows are refused.
pub async fn resolve_expr(expr: &Expr, input: &Resolved, context: &Context<'_>) -> Result<Typed> {
    let ids = input.plan.schema().fields().iter().map(|field| field.name().clone());
    let columns: Vec<Column> = ids.zip(&input.fields).map(|(id, field)| Column::new(id, field.clone())).collect();
    let expr = expr.clone();
    analyse(context, move |resolver| {
        let value = resolver.scope(&columns).value(&expr)?;
        Clause::Other("this expression").check(&value.expr)?;
        if subquery::occurs_in(&value.expr) {
            return Err(Error::unsupported("This expression cannot have a subquery."));
        }
        Ok(value)
    })
    .await
}

/// The value of an expression that uses no column, stored as `data_type` if one is given.
pub async fn evaluate(expr: &Expr, data_type: Option<&DataType>, context: &Context<'_>) -> Result<Constant> {
    let (expr, data_type) = (expr.clone(), data_type.cloned());
    analyse(context, move |resolver| {
        let value = resolver.scope(&[]).value(&expr)?;
        Clause::Other("a constant").check(&value.expr)?;
        let value = match &data_type {
            Some(to) => store_assignment(value, to, "value", resolver.semantics)?,
            None => value,
        };
        Ok(Constant { value: resolver.evaluate(&value)?, data_type: value.data_type })
    })
    .await
}

/// The values that `SET VARIABLE` stores: the only row of `query`, or NULLs if it has none, as `types`.
pub async fn evaluate_row(query: &Relation, types: &[DataType], context: &Context<'_>) -> Result<Vec<Constant>> {
    let (query, types) = (query.clone(), types.to_vec());
    analyse(context, move |resolver| {
        let node = resolver.exact(resolver.relation(&query)?)?;
        if node.columns.len() != types.len() {
            let message = format!("{} variables cannot take {} values.", types.len(), node.columns.len());
            return Err(Error::analysis("ASSIGNMENT_ARITY_MISMATCH", message));
        }
        let mut rows = resolver.first_rows(node.plan, 2)?;
        if rows.len() > 1 {
            return Err(Error::runtime("ROW_SUBQUERY_TOO_MANY_ROWS", "The query of SET VARIABLE gave several rows."));
        }
        let mut row = rows.pop().unwrap_or_default().into_iter();
        let store = |(column, to): (Column, &DataType)| {
            let value = match row.next() {
                Some(value) => Typed::scalar(value, column.data_type),
                None => Typed::null(column.data_type),
            };
            let value = store_assignment(value, to, &column.name, resolver.semantics)?;
            Ok(Constant { value: resolver.evaluate(&value)?, data_type: value.data_type })
        };
        node.columns.into_iter().zip(&types).map(store).collect()
    })
    .await
}

/// Defines a temporary view: checks its query and column list, and that it does not read itself.
pub async fn temp_view(name: &str, columns: &[String], query: &Relation, context: &Context<'_>) -> Result<TempView> {
    let view = View { query: Arc::new(query.clone()), columns: columns.to_vec(), dialect: context.semantics.dialect };
    let (name, semantics) = (name.to_lowercase(), context.semantics.clone());
    analyse(context, move |resolver| {
        let columns = resolver.view(&name, &view, &semantics)?.columns.into_iter().map(|column| column.name).collect();
        Ok(TempView { view, semantics, columns })
    })
    .await
}
