//! Shapes a plan so that Ballista's stages give the rows that the whole plan would.
//!
//! Ballista does more than cut a plan. It changes the modes and sides of joins, answers counts from
//! shuffle statistics, and runs DataFusion's `EnsureRequirements` again on a stage whose inputs have
//! forgotten their order. Each of these can change a result, so `joins` and `harden` leave it nothing
//! to decide, and [`Stages::cut`] checks what it made.

mod codec;
mod fence;
mod harden;
mod joins;
mod shared;

use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::execution_plans::ShuffleWriter;
use ballista_core::extension::SessionConfigExt;
use ballista_scheduler::planner::DistributedPlanner;
pub use codec::ExchangeEncoder;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning, displayable};
use datafusion::prelude::SessionConfig;
use headrace_engine::{Engine, Mode};
use headrace_functions::errors::OrError;
use headrace_plan::{Error, Result, Settings};

use self::fence::BROADCAST_BYTES;
pub use self::shared::SharingPlanner;

/// The state in which a plan for the cluster is optimised.
pub fn planning_state(engine: &Engine, settings: &Settings, partitions: usize) -> SessionState {
    let mut builder = engine.state(Engine::config(settings, partitions, Mode::Staged), Mode::Staged);
    let rules = &mut builder.physical_optimizers().get_or_insert_with(PhysicalOptimizer::new).rules;
    // After joins have their modes, and before anything relies on their partitioning.
    let place = rules.iter().position(|rule| rule.name() == "EnsureRequirements").unwrap_or(rules.len());
    rules.insert(place, Arc::new(joins::SplitOnlySafeJoins));
    builder.build()
}

/// A plan that is ready for Ballista, and the stages that Ballista will make of it.
pub struct Stages {
    pub plan: Arc<dyn ExecutionPlan>,
    pub config: SessionConfig,
    stages: Vec<Arc<dyn ShuffleWriter>>,
}

impl Stages {
    pub fn cut(plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Self> {
        let config = Engine::config(settings, widest_exchange(plan.as_ref()), Mode::Staged)
            .with_ballista_broadcast_join_threshold_bytes(BROADCAST_BYTES + 1);
        let plan = harden::harden(plan).or_error()?;
        let stages = SharingPlanner
            .plan_query_stages(&JobId::new("plan"), Arc::clone(&plan), config.options())
            .map_err(Error::internal)?;
        for stage in &stages {
            let input = stage.children()[0];
            if input.exists(|node| Ok(moves_rows(node.as_ref()))).or_error()? {
                let shown = displayable(input.as_ref()).indent(false);
                return Err(Error::internal(format!("a stage needs an exchange of its own:\n{shown}")));
            }
        }
        Ok(Self { plan, config, stages })
    }

    pub fn count(&self) -> usize {
        self.stages.len()
    }

    pub fn describe(&self) -> String {
        let describe = |stage: &Arc<dyn ShuffleWriter>| {
            let input = stage.children()[0];
            let tasks = input.output_partitioning().partition_count();
            let exchange =
                stage.shuffle_output_partitioning().map(|by| format!(", shuffled by {by}")).unwrap_or_default();
            let operators = displayable(input.as_ref()).indent(false);
            format!("Stage {} of {}, {tasks} partitions{exchange}\n{operators}", stage.stage_id(), self.count())
        };
        self.stages.iter().map(describe).collect::<Vec<_>>().join("\n")
    }
}

/// The number of partitions that the plan was optimised for. Exchanges of blocks choose their own.
fn widest_exchange(plan: &dyn ExecutionPlan) -> usize {
    let exchange = plan.downcast_ref::<RepartitionExec>().filter(|exchange| exchange.input().name() != "ScatterExec");
    let own = exchange.map_or(1, |exchange| exchange.partitioning().partition_count());
    plan.children().into_iter().map(|child| widest_exchange(child.as_ref())).fold(own, usize::max)
}

/// An exchange that Ballista adds inside a stage is harmless if it keeps the number of partitions: the
/// optimiser had already proved it needless, and executors drop it.
fn moves_rows(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<RepartitionExec>().is_some_and(|exchange| match exchange.partitioning() {
        Partitioning::Hash(_, count) => *count != exchange.input().output_partitioning().partition_count(),
        _ => false,
    })
}
