//! Subqueries in expressions. Each comes down to values of one row, and tests for a matching row.

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value};
use datafusion::logical_expr::{Expr, lit};
use headrace_functions::conditional::{case_when, raise};
use headrace_functions::errors::mismatch;
use headrace_functions::types::sql_name;
use headrace_functions::{Typed, common_type};
use headrace_plan::{DataType, Error, Expr as Syntax, Relation, Result};

use super::{Bound, Outer, Scope};
use crate::build::{self, Plan, column};
use crate::node::{Column, Node};
use crate::resolver::Resolver;
use crate::subquery::{Output, has_one_row};

impl<'a> Scope<'a> {
    /// Resolves a query that may use this scope's names.
    pub fn correlated(&self, query: &Relation) -> Result<(Node, Outer<'a>)> {
        if self.in_lambda {
            let class = "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.HIGHER_ORDER_FUNCTION";
            return Err(Error::analysis(class, "A lambda cannot have a subquery."));
        }
        let outer = Outer::new(Self { generators: None, expansion: None, ..*self });
        let node = Resolver { outer: Some(&outer), ..self.resolver }.relation(query)?;
        Ok((node, outer))
    }

    pub(super) fn scalar_subquery(&self, query: &Relation) -> Result<Bound> {
        let (node, outer) = self.correlated(query)?;
        let columns: Vec<&Column> = node.visible().collect();
        let [only] = columns.as_slice() else {
            let message = format!("A subquery that is used as a value must have one column, not {}.", columns.len());
            return Err(Error::analysis(
                "INVALID_SUBQUERY_EXPRESSION.SCALAR_SUBQUERY_RETURN_MORE_THAN_ONE_OUTPUT_COLUMN",
                message,
            ));
        };
        let (plan, value) = match has_one_row(&node.plan) {
            true => (node.plan.clone(), only.expr()),
            false => self.only_row(node.plan.clone(), only)?,
        };
        let value = self.resolver.pending_subquery(plan, Output::Value(value), &outer, only.data_type.clone());
        Ok(Bound::new(value, text("scalarsubquery", &outer)))
    }

    /// One row, with the value of the plan's only row: NULL if it has none, and an error if it has more.
    fn only_row(&self, plan: Plan, only: &Column) -> Result<(Plan, Expr)> {
        let semantics = self.resolver.semantics;
        let (rows, first) = (self.resolver.new_id("rows"), self.resolver.new_id("first"));
        let aggregates = vec![(rows.clone(), count(lit(1_i64))), (first.clone(), first_value(only.expr(), Vec::new()))];
        let message = "A subquery that is used as a value gave more than one row.";
        let error = raise(Error::runtime("SCALAR_SUBQUERY_TOO_MANY_ROWS", message), only.data_type.clone(), semantics)?;
        let has_many = Typed::new(column(&rows).gt(lit(1_i64)), DataType::Boolean, false);
        let first = Typed::new(column(&first), only.data_type.clone(), true);
        Ok((build::aggregate(plan, [], aggregates)?, case_when(vec![(has_many, error)], Some(first), semantics)?.expr))
    }

    pub(super) fn exists(&self, query: &Relation) -> Result<Bound> {
        let (node, outer) = self.correlated(query)?;
        Ok(Bound::new(self.any_row(node.plan, Vec::new(), &outer), text("exists", &outer)))
    }

    fn any_row(&self, plan: Plan, conditions: Vec<Expr>, outer: &Outer) -> Typed {
        let found = self.resolver.pending_subquery(plan, Output::Exists(conditions), outer, DataType::Boolean);
        Typed { nullable: false, ..found }
    }

    /// Spark's `IN` never gives NULL: an unknown match is none, but for under a `NOT`, where it is one.
    pub(super) fn in_subquery(&self, values: &[Syntax], query: &Relation) -> Result<Bound> {
        let semantics = self.resolver.semantics;
        let scope = Self { polarity: None, ..*self };
        let values = values.iter().map(|value| scope.bind(value)).collect::<Result<Vec<_>>>()?;
        let (node, outer) = scope.correlated(query)?;
        let texts: Vec<&str> = values.iter().map(|value| value.text.as_str()).collect();
        let text = format!("({} IN ({}))", texts.join(", "), text("listquery", &outer));

        let pairs = self.in_pairs(values.into_iter().map(|bound| bound.value).collect(), &node)?;
        let equal = |(value, listed): &(Typed, Typed)| {
            semantics.call("=", vec![outer.capture(value.clone(), "in"), listed.clone()])
        };
        let equalities = pairs.iter().map(|pair| Ok(equal(pair)?.expr)).collect::<Result<Vec<_>>>()?;
        let matches = self.any_row(node.plan.clone(), equalities.clone(), &outer);
        let is_literal_null =
            matches!(pairs.as_slice(), [(value, _)] if value.as_literal().is_some_and(ScalarValue::is_null));
        let polarity = self.polarity.or((!self.resolver.is_duckdb()).then_some(true)).filter(|_| !is_literal_null);
        if polarity == Some(true) || pairs.iter().all(|(value, listed)| !value.nullable && !listed.nullable) {
            return Ok(Bound::new(matches, text));
        }

        let might_match = if let [(value, listed)] = pairs.as_slice() {
            // This keeps the join on its key. The summary is NULL for no rows.
            let id = self.resolver.new_id("has_null");
            let summary = build::aggregate(node.plan, [], vec![(id.clone(), bool_or(listed.expr.clone().is_null()))])?;
            let has_null =
                self.resolver.pending_subquery(summary, Output::Value(column(&id)), &outer, DataType::Boolean).expr;
            let is_unknown = has_null.clone().is_not_null().and(has_null.or(value.expr.clone().is_null()));
            Typed::new(matches.expr.clone().or(is_unknown), DataType::Boolean, false)
        } else {
            self.any_row(node.plan, equalities.into_iter().map(Expr::is_not_false).collect(), &outer)
        };
        if polarity.is_some() {
            return Ok(Bound::new(might_match, text));
        }
        let branches = vec![(matches, Typed::boolean(true)), (might_match, Typed::null(DataType::Boolean))];
        Ok(Bound::new(case_when(branches, Some(Typed::boolean(false)), semantics)?, text))
    }

    /// Each value with the subquery's column for it, both in their common type.
    fn in_pairs(&self, values: Vec<Typed>, node: &Node) -> Result<Vec<(Typed, Typed)>> {
        let semantics = self.resolver.semantics;
        let width = node.visible().count();
        if values.len() != width {
            let message = format!("IN compares {} values with a subquery of {width} columns.", values.len());
            return Err(mismatch("IN_SUBQUERY_LENGTH_MISMATCH", message));
        }
        let pair = |(value, listed): (Typed, &Column)| {
            if self.resolver.is_duckdb() {
                return Ok((value, listed.value()));
            }
            let Some(common) = common_type([&value.data_type, &listed.data_type], semantics) else {
                let message =
                    format!("IN cannot compare {} with {}.", sql_name(&value.data_type), sql_name(&listed.data_type));
                return Err(mismatch("IN_SUBQUERY_DATA_TYPE_MISMATCH", message));
            };
            Ok((semantics.cast(value, &common)?, semantics.cast(listed.value(), &common)?))
        };
        values.into_iter().zip(node.visible()).map(pair).collect()
    }
}

fn text(kind: &str, outer: &Outer) -> String {
    let parameters = outer.parameters.borrow();
    let names: Vec<&str> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
    format!("{kind}({})", names.join(", "))
}
