//! Gives each outer row the rows that a subquery has for it.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, lit, when};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use headrace_functions::errors::OrError;
use headrace_plan::Result;

use super::Correlation;
use crate::build::{self, Plan, column, ids, named, unchanged};

impl Correlation<'_> {
    /// The outer plan's columns and `plan`'s, with a row for each pair that belong together.
    pub fn graft(&self, plan: &Plan) -> Result<Plan> {
        match &**plan {
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => Ok(self.outer.clone()),
            _ if !self.reaches(plan) => build::cross_join(plan.clone(), self.outer.clone()),
            LogicalPlan::Projection(projection) => {
                let mut values = unchanged(ids(self.outer));
                for (id, expr) in named(plan, &projection.expr) {
                    values.push((id, self.bind(expr)?));
                }
                build::project(self.graft(&projection.input)?, values)
            }
            LogicalPlan::Unnest(unnest) => {
                build::unnest(self.graft(&unnest.input)?, unnest.exec_columns.clone(), unnest.options.clone())
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => self.graft_total(plan, aggregate),
            _ => {
                let (plan, conditions) = self.join_input(plan, &[])?;
                build::join(self.outer.clone(), plan, JoinType::Inner, conditions)
            }
        }
    }

    /// An aggregate without keys has a row even for the outer rows that no input row belongs to.
    fn graft_total(&self, plan: &Plan, aggregate: &Aggregate) -> Result<Plan> {
        let (grouped, conditions) = self.grouped(plan, aggregate)?;
        let conditions = conditions.into_iter().map(|condition| self.bind(condition)).collect::<Result<_>>()?;
        let matched = self.resolver.new_id("matched");
        let grouped = build::extend(grouped, vec![(matched.clone(), lit(true))])?;
        let mut values = unchanged(ids(self.outer));
        for (id, call) in named(plan, &aggregate.aggr_expr) {
            let value = match value_for_no_rows(&self.bind(call)?, &[&aggregate.input, self.outer])? {
                Some(empty) => when(column(&matched).is_null(), empty).otherwise(column(&id)).or_error()?,
                None => column(&id),
            };
            values.push((id, value));
        }
        build::project(build::join(self.outer.clone(), grouped, JoinType::Left, conditions)?, values)
    }
}

/// What an aggregate over the columns of `inputs` gives for no rows, unless that is NULL.
pub fn value_for_no_rows(call: &Expr, inputs: &[&Plan]) -> Result<Option<Expr>> {
    let mut schema = DFSchema::empty();
    inputs.iter().for_each(|input| schema.merge(input.schema()));
    let (arrow_schema, props) = (Arc::clone(schema.inner()), ExecutionProps::new());
    let lowered =
        LoweredAggregateBuilder::new(call, &schema, &arrow_schema, &props, &Default::default()).build().or_error()?;
    let value = lowered.aggregate.create_accumulator().and_then(|mut accumulator| accumulator.evaluate()).or_error()?;
    Ok((!value.is_null()).then(|| lit(value)))
}
