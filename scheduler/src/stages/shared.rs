//! Has a subplan with several readers run as one stage.
//!
//! Ballista's planner makes a tree of stages, but its graph follows any reference to an earlier one.

use std::collections::HashMap;
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::{BallistaError, Result};
use ballista_core::execution_plans::{ShuffleWriter, UnresolvedShuffleExec};
use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary};
use headrace_engine::SharedExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Gives stages that each come after those they read.
pub struct SharingPlanner;

impl DistributedPlanner for SharingPlanner {
    fn plan_query_stages<'a>(
        &'a mut self,
        job: &'a JobId,
        plan: Plan,
        config: &ConfigOptions,
    ) -> Result<Vec<Arc<dyn ShuffleWriter>>> {
        let mut subplans = HashMap::new();
        plan.apply(|node| {
            if let Some((shared, input)) = node.downcast_ref::<SharedExec>().zip(node.children().pop()) {
                subplans.insert(shared.id(), Arc::clone(input));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let ballista = DefaultDistributedPlanner::new();
        let mut cutting = Cutting { ballista, job, config, subplans, outputs: HashMap::new(), stages: Vec::new() };
        cutting.cut(&plan)?;
        Ok(cutting.stages)
    }
}

struct Cutting<'a> {
    ballista: DefaultDistributedPlanner,
    job: &'a JobId,
    config: &'a ConfigOptions,
    /// These two are by [`SharedExec::id`].
    subplans: HashMap<usize, Plan>,
    outputs: HashMap<usize, Output>,
    stages: Vec<Arc<dyn ShuffleWriter>>,
}

#[derive(Clone, Copy)]
struct Output {
    stage: usize,
    partitions: usize,
}

impl Cutting<'_> {
    fn cut(&mut self, plan: &Plan) -> Result<Output> {
        let plan = self.with_references(plan)?;
        self.stages.extend(self.ballista.plan_query_stages(self.job, plan, self.config)?);
        let last = self.stages.last().ok_or_else(|| BallistaError::Internal("a plan has no stage".to_owned()))?;
        Ok(Output { stage: last.stage_id(), partitions: last.children()[0].output_partitioning().partition_count() })
    }

    fn with_references(&mut self, plan: &Plan) -> Result<Plan> {
        if let Some(Output { stage, partitions }) = self.output_of(plan)? {
            return Ok(Arc::new(UnresolvedShuffleExec::new(
                stage,
                plan.schema(),
                Partitioning::UnknownPartitioning(partitions),
            )));
        }
        let mut children = Vec::new();
        for child in plan.children() {
            // A broadcast side is read whole from where it lies, with no stage to gather it.
            let is_gathered = child.is::<CoalescePartitionsExec>() && child.fetch().is_none();
            let is_broadcast = plan.name() == "BroadcastJoinExec" && children.is_empty() && is_gathered;
            children.push(match if is_broadcast { self.output_of(child.children()[0])? } else { None } {
                Some(Output { stage, partitions }) => {
                    Arc::new(UnresolvedShuffleExec::new_broadcast(stage, child.schema(), partitions))
                }
                None => self.with_references(child)?,
            });
        }
        Ok(replace_children_if_necessary(Arc::clone(plan), children)?)
    }

    /// Where a reader of a shared subplan finds its rows.
    fn output_of(&mut self, plan: &Plan) -> Result<Option<Output>> {
        let Some(id) = plan.downcast_ref::<SharedExec>().map(SharedExec::id) else { return Ok(None) };
        if let Some(subplan) = self.subplans.remove(&id) {
            let output = self.cut(&subplan)?;
            self.outputs.insert(id, output);
        }
        let missing = || BallistaError::Internal("a shared subplan was dropped".to_owned());
        self.outputs.get(&id).copied().ok_or_else(missing).map(Some)
    }
}
