//! Puts a hash exchange between each scatter and its finish, for plans whose tasks share no memory.
//!
//! ```text
//! FinishExec              FinishExec
//!   ScatterExec     =>      RepartitionExec: Hash([route])
//!                             ScatterExec
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::exec::{FinishExec, Gathering, ScatterExec};

#[derive(Debug)]
pub(super) struct Exchanges;

impl PhysicalOptimizerRule for Exchanges {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            let Some(finish) = plan.downcast_ref::<FinishExec>() else { return Ok(Transformed::no(plan)) };
            let Gathering::Shared(partitions) = finish.gathering else { return Ok(Transformed::no(plan)) };
            let mut inputs: Vec<_> = plan.children().into_iter().cloned().collect();
            if partitions > 1 || inputs.iter().any(|blocks| blocks.output_partitioning().partition_count() != 1) {
                inputs = inputs
                    .into_iter()
                    .map(|blocks| ScatterExec::exchange(blocks, partitions))
                    .collect::<Result<_>>()?;
            }
            Ok(Transformed::yes(finish.with_inputs(inputs, Gathering::PerPartition)))
        })
        .data()
    }

    fn name(&self) -> &str {
        "exchanges"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
