//! Ties together the nodes that talk to each other while they run: a broadcast join and the scans that its keys
//! filter, and the readers of a shared subplan.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::estimate::column_of;
use super::joins::with_key_filter;
use crate::exec::{BroadcastJoinExec, SharedExec};
use crate::join::{KeySet, KeySlot};

#[derive(Debug)]
pub(super) struct Connect;

impl PhysicalOptimizerRule for Connect {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            if let Some(join) = plan.downcast_ref::<BroadcastJoinExec>() {
                return filtering_scans(join).map(Transformed::yes);
            }
            plan.downcast_ref::<SharedExec>().inspect(|shared| shared.bind());
            Ok(Transformed::no(plan))
        })
        .data()
    }

    fn name(&self) -> &str {
        "connect"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The same join, whose keys filter the scans of its right side.
pub(crate) fn filtering_scans(join: &BroadcastJoinExec) -> Result<Arc<dyn ExecutionPlan>> {
    let (plan, mut right, mut slots) = (join.join.plan(), Arc::clone(join.children()[1]), Vec::new());
    let drops_unmatched = matches!(plan.join_type(), JoinType::Inner | JoinType::RightSemi)
        && plan.null_equality() == NullEquality::NullEqualsNothing;
    for (position, (_, key)) in plan.on().iter().enumerate().filter(|_| drops_unmatched) {
        let (slot, schema) = (Arc::<KeySlot>::default(), right.schema());
        if let Some(column) = column_of(key, &schema).filter(|&column| KeySet::suits(schema.field(column).data_type()))
            && let Some(filtered) = with_key_filter(&right, column, &slot)?
        {
            right = filtered;
            slots.push((position, slot));
        }
    }
    Ok(join.with_key_slots(right, slots))
}
