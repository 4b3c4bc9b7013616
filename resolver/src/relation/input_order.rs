//! Aggregates such as `collect_list` and `first` follow the order of a sorted subquery.
//!
//! DataFusion drops a sort that no operator asks for, so they are given its keys to order by themselves.

use datafusion::logical_expr::{ExprSchemable, LogicalPlan, Sort, SortExpr};
use headrace_functions::errors::OrError;
use headrace_functions::types::from_arrow;
use headrace_functions::{Ordering, Typed};
use headrace_plan::{Expr as Syntax, Result};

use super::select_list::SelectList;
use crate::build::{self, Plan, column, named};
use crate::node::{Id, Node};
use crate::resolver::Resolver;
use crate::rewrite::uses;

pub fn follows_order(aggregate: &str) -> bool {
    matches!(
        aggregate,
        "collect_list"
            | "array_agg"
            | "list"
            | "listagg"
            | "string_agg"
            | "group_concat"
            | "first"
            | "first_value"
            | "last"
            | "last_value"
    )
}

fn sort_beneath(plan: &LogicalPlan) -> Option<&Sort> {
    match plan {
        LogicalPlan::Sort(sort) => Some(sort),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            sort_beneath(plan.inputs().first()?)
        }
        _ => None,
    }
}

impl Resolver<'_> {
    /// Binds a list over `input`, and adds the columns that give the input's order if the list uses them.
    pub(super) fn ordered_select_list(&self, input: &mut Node, items: &[Syntax]) -> Result<SelectList> {
        let (ids, order) = self.input_order(&input.plan)?;
        let list = self.select_list(self.scope(&input.columns).with_input_order(&order), items)?;
        if !ids.is_empty() && list.exprs().any(|expr| uses(expr, |id| ids.contains(id))) {
            input.plan = with_order_columns(&input.plan, &ids)?;
        }
        Ok(list)
    }

    pub(super) fn input_order(&self, plan: &Plan) -> Result<(Vec<Id>, Vec<Ordering>)> {
        let Some(sort) = sort_beneath(plan) else { return Ok(Default::default()) };
        let ordering = |key: &SortExpr| {
            let id = self.new_id("order");
            let data_type = from_arrow(&key.expr.get_type(sort.input.schema()).or_error()?)?;
            let ordering = Ordering {
                key: Typed::new(column(&id), data_type, true),
                ascending: key.asc,
                nulls_first: key.nulls_first,
            };
            Ok((id, ordering))
        };
        sort.expr.iter().map(ordering).collect()
    }
}

pub(super) fn with_order_columns(plan: &Plan, ids: &[Id]) -> Result<Plan> {
    match &**plan {
        LogicalPlan::Sort(sort) => {
            build::extend(plan.clone(), ids.iter().cloned().zip(sort.expr.iter().map(|key| key.expr.clone())).collect())
        }
        LogicalPlan::Projection(projection) => build::project(
            with_order_columns(&projection.input, ids)?,
            [named(plan, &projection.expr), build::unchanged(ids)].concat(),
        ),
        other => {
            let inputs = other
                .inputs()
                .into_iter()
                .map(|input| with_order_columns(&input.clone().into(), ids).map(Plan::unwrap_or_clone));
            Ok(other.with_new_exprs(other.expressions(), inputs.collect::<Result<_>>()?).or_error()?.into())
        }
    }
}
