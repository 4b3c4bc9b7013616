//! The order of all optimizer rules, ours and DataFusion's.

mod bucketing;
mod distinct_aggregates;
mod exchanges;
mod joins;
mod rank_limit;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

use crate::Mode;

/// Sets the session's logical and physical optimizer rules: DataFusion's and ours, in order.
///
/// Rules added with `with_optimizer_rule` or `with_physical_optimizer_rule` run after these.
pub fn install(builder: SessionStateBuilder, mode: Mode) -> SessionStateBuilder {
    builder.with_optimizer_rules(logical_rules()).with_physical_optimizer_rules(physical_rules(mode))
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Optimizer::new().rules;
    // Ours covers every case that DataFusion's does.
    for rule in rules.iter_mut().filter(|rule| rule.name() == SingleDistinctToGroupBy::new().name()) {
        *rule = Arc::new(distinct_aggregates::DistinctAggregates);
    }
    rules
}

fn physical_rules(mode: Mode) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = Vec::new();
    for rule in PhysicalOptimizer::new().rules {
        // Joins have been chosen from the statistics of DataFusion's operators, and the sorts and exchanges
        // that those would need have not been added.
        if rule.name() == EnsureRequirements::new().name() {
            rules.push(Arc::new(bucketing::Bucketing));
        }
        rules.push(rule);
    }
    // Last, since `EnsureRequirements` removes an exchange that no operator asks for.
    if mode == Mode::Staged {
        rules.push(Arc::new(exchanges::Exchanges));
    }
    rules
}
