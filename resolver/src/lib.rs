//! The analyser.

mod context;

use datafusion::logical_expr::LogicalPlan;
use headrace_functions::Typed;
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

pub use context::{Catalog, Constant, Context, Evaluator, SessionScope, Table, View};

#[derive(Debug, Clone)]
pub struct Resolved {
    /// Has one column for each of `fields`, unqualified and under a unique internal name.
    pub plan: LogicalPlan,
    /// The columns as the user knows them. Names may repeat.
    pub fields: Vec<Field>,
}

pub async fn resolve(_relation: &Relation, _context: &Context<'_>) -> Result<Resolved> {
    Err(Error::internal("pending"))
}

/// Resolves an expression over the columns of `input.plan`, known by the names in `input.fields`.
/// Subqueries, aggregates and windows are refused.
pub async fn resolve_expr(_expr: &Expr, _input: &Resolved, _context: &Context<'_>) -> Result<Typed> {
    Err(Error::internal("pending"))
}

/// The value of an expression that uses no column, stored as `data_type` if one is given.
pub async fn evaluate(_expr: &Expr, _data_type: Option<&DataType>, _context: &Context<'_>) -> Result<Constant> {
    Err(Error::internal("pending"))
}

/// The values that `SET VARIABLE` stores: the only row of `query`, or NULLs if it has none, as `types`.
pub async fn evaluate_row(_query: &Relation, _types: &[DataType], _context: &Context<'_>) -> Result<Vec<Constant>> {
    Err(Error::internal("pending"))
}

/// Defines a temporary view: checks its query and column list, and that it does not read itself.
pub async fn temp_view(_name: &str, _columns: &[String], _query: &Relation, _context: &Context<'_>) -> Result<View> {
    Err(Error::internal("pending"))
}
