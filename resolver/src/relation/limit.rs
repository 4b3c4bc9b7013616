//! `LIMIT`, `OFFSET` and `TABLESAMPLE`.

use datafusion::logical_expr::lit;
use headrace_functions::Typed;
use headrace_functions::types::sql_name;
use headrace_plan::{DataType, Error, Expr as Syntax, Result};

use super::dataframe::is_unresolved;
use crate::build;
use crate::node::Node;
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub(super) fn limit(&self, input: Node, limit: Option<&Syntax>, offset: Option<&Syntax>) -> Result<Node> {
        let (fetch, skip) = (self.row_count(limit, "LIMIT")?, self.row_count(offset, "OFFSET")?);
        Ok(Node { plan: build::limit(input.plan, skip.unwrap_or(0), fetch), ..input })
    }

    /// `None` if the clause is absent, or in DuckDB's dialect NULL.
    pub(super) fn row_count(&self, syntax: Option<&Syntax>, clause: &str) -> Result<Option<usize>> {
        let Some(syntax) = syntax else { return Ok(None) };
        let invalid = |subclass: &str, problem: &str| {
            Error::analysis(&format!("INVALID_LIMIT_LIKE_EXPRESSION.{subclass}"), format!("{clause} {problem}."))
        };
        let not_constant = || invalid("IS_UNFOLDABLE", "must be a constant");
        let value = Resolver { outer: None, ..*self }.scope(&[]).value(syntax);
        let value = value.map_err(|error| if is_unresolved(&error) { not_constant() } else { error })?;
        if !self.is_duckdb() && !value.is_foldable() {
            return Err(not_constant());
        }
        if !self.is_duckdb() && value.data_type != DataType::Int {
            return Err(invalid("DATA_TYPE", &format!("must be an INT, not {}", sql_name(&value.data_type))));
        }
        let count = Typed::scalar(self.evaluate(&self.semantics.cast(value, &DataType::Long)?)?, DataType::Long);
        match count.constant_integer() {
            Some(count) => usize::try_from(count).map(Some).map_err(|_| invalid("IS_NEGATIVE", "cannot be negative")),
            None if self.is_duckdb() => Ok(None),
            None => Err(invalid("IS_NULL", "cannot be NULL")),
        }
    }

    pub(super) fn sample(&self, input: Node, fraction: f64, seed: Option<i64>) -> Result<Node> {
        if !(0.0..=1.0).contains(&fraction) {
            return Err(Error::invalid(format!("A sample must be from 0 to 100 percent, not {}.", fraction * 100.0)));
        }
        if seed.is_none() {
            self.note_random_value();
        }
        let draw = self.semantics.spark(true).call("rand", seed.map(Typed::long).into_iter().collect())?;
        Ok(Node { plan: build::filter(input.plan, [draw.expr.lt(lit(fraction))])?, ..input })
    }
}
