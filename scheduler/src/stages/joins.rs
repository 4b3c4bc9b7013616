//! Keeps a join from being split over tasks that would each decide which build rows went unmatched.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use super::fence::Fence;

/// In one process, a join's partitions share a record of the build rows that matched. Tasks share
/// nothing, so where the result depends on that record, a hash join is partitioned by its keys, and a
/// nested-loop join runs as one task.
#[derive(Debug)]
pub struct SplitOnlySafeJoins;

fn follows_probe_rows(join_type: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}

impl PhysicalOptimizerRule for SplitOnlySafeJoins {
    fn name(&self) -> &str {
        "split_only_safe_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| {
            if let Some(join) = node.downcast_ref::<HashJoinExec>()
                && *join.partition_mode() == PartitionMode::CollectLeft
                && !follows_probe_rows(*join.join_type())
            {
                return join
                    .builder()
                    .with_partition_mode(PartitionMode::Partitioned)
                    .build_exec()
                    .map(Transformed::yes);
            }
            if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
                && !follows_probe_rows(*join.join_type())
            {
                let sides = vec![Arc::clone(join.left()), Fence::OneTask.around(Arc::clone(join.right()))];
                return replace_children_if_necessary(node, sides).map(Transformed::yes);
            }
            Ok(Transformed::no(node))
        })
        .data()
    }
}
