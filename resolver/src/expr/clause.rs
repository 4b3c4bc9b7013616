//! What each clause of a query may hold.

use datafusion::logical_expr::Expr;
use headrace_functions::errors::mismatch;
use headrace_functions::text::collation::sort_key;
use headrace_functions::types::{is_orderable, sql_name};
use headrace_functions::{Ordering, Typed};
use headrace_plan::expr::SortKey;
use headrace_plan::{DataType, Error, Expr as Syntax, Result};

use super::{Pending, Scope};
use crate::resolver::Resolver;
use crate::rewrite::{any, has_aggregate, has_window, is_random};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    Where,
    On,
    GroupBy,
    Having,
    Qualify,
    /// Reads as in "cannot be used in ...".
    Other(&'static str),
}

impl Clause {
    fn name(self) -> &'static str {
        match self {
            Self::Where => "WHERE",
            Self::On => "a join's condition",
            Self::GroupBy => "GROUP BY",
            Self::Having => "HAVING",
            Self::Qualify => "QUALIFY",
            Self::Other(name) => name,
        }
    }

    /// Refuses the aggregates and windows that the clause comes too early to see.
    pub fn check(self, expr: &Expr) -> Result<()> {
        let sees_groups = matches!(self, Self::Having | Self::Qualify);
        let (class, what) = if self != Self::Qualify && has_window(expr) {
            let is_filter = matches!(self, Self::Where | Self::Having);
            (
                if is_filter { "WINDOW_FUNCTION_NOT_ALLOWED_IN_CLAUSE" } else { "UNSUPPORTED_EXPR_FOR_OPERATOR" },
                "A window function",
            )
        } else if !sees_groups && has_aggregate(expr) {
            let class = match self {
                Self::Where => "INVALID_WHERE_CONDITION",
                Self::GroupBy => "GROUP_BY_AGGREGATE",
                _ => "UNSUPPORTED_EXPR_FOR_OPERATOR",
            };
            (class, "An aggregate")
        } else if !sees_groups && any(expr, Pending::is_grouping) {
            ("UNSUPPORTED_GROUPING_EXPRESSION", "`grouping`")
        } else {
            return Ok(());
        };
        let message = format!("{what} cannot be used in {}. Compute it in a subquery first.", self.name());
        Err(Error::analysis(class, message))
    }
}

impl Scope<'_> {
    /// Binds a condition that keeps or drops rows.
    pub fn condition(&self, syntax: &Syntax, clause: Clause) -> Result<Expr> {
        let scope = Self { polarity: Some(true), is_term: true, naming: false, ..*self };
        let mut conditions = Vec::new();
        for bound in scope.each_expansion(syntax)? {
            clause.check(&bound.value.expr)?;
            conditions.push(self.boolean(bound.value, clause)?);
        }
        Ok(conditions.into_iter().reduce(Expr::and).unwrap_or_else(|| Typed::boolean(true).expr))
    }

    fn boolean(&self, value: Typed, clause: Clause) -> Result<Expr> {
        if clause == Clause::On && !self.resolver.is_duckdb() && is_random(&value.expr) {
            let message = "A join's condition cannot have a random value. Compute it in a subquery first.";
            return Err(Error::analysis("INVALID_NON_DETERMINISTIC_EXPRESSIONS", message));
        }
        if value.data_type == DataType::Boolean || clause == Clause::Having || self.resolver.is_duckdb() {
            return Ok(self.resolver.semantics.cast(value, &DataType::Boolean)?.expr);
        }
        let message = format!("The value of {} must be a BOOLEAN, not {}.", clause.name(), sql_name(&value.data_type));
        Err(match clause {
            Clause::On => Error::analysis("JOIN_CONDITION_IS_NOT_BOOLEAN_TYPE", message),
            _ => mismatch("FILTER_NOT_BOOLEAN", message),
        })
    }
}

impl Resolver<'_> {
    /// Orders by `value` in the direction of `key`.
    pub fn ordering(&self, value: Typed, key: &SortKey) -> Result<Ordering> {
        if !is_orderable(&value.data_type) {
            let message = format!("Values of type {} cannot be ordered.", sql_name(&value.data_type));
            return Err(mismatch("INVALID_ORDERING_TYPE", message));
        }
        let nulls_first = key.nulls_first.unwrap_or(key.ascending && !self.is_duckdb());
        Ok(Ordering { key: sort_key(value, self.semantics)?, ascending: key.ascending, nulls_first })
    }
}
