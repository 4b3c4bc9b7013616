//! The order of all optimizer rules, ours and DataFusion's.

mod bucketing;
mod connect;
mod distinct_aggregates;
mod estimate;
mod exchanges;
mod forward_windows;
mod joins;
mod null_safe_keys;
mod outer_joins;
mod ranges;
mod rank_limit;
mod repeats;
mod sorts;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

pub use self::bucketing::BYTES_PER_TASK;
pub(crate) use self::connect::filtering_scans;
use self::distinct_aggregates::DistinctAggregates;
use self::null_safe_keys::NullSafeKeys;
pub use self::sorts::keep_partitions;
use crate::Mode;

/// Sets the session's logical and physical optimizer rules: DataFusion's and ours, in order.
///
/// Rules added with `with_optimizer_rule` or `with_physical_optimizer_rule` run after these.
pub fn install(builder: SessionStateBuilder, mode: Mode) -> SessionStateBuilder {
    builder.with_optimizer_rules(logical_rules()).with_physical_optimizer_rules(physical_rules(mode))
}

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = vec![Arc::new(NullSafeKeys)];
    for rule in Optimizer::new().rules {
        if rule.name() == SingleDistinctToGroupBy::new().name() {
            // Ours covers every case that DataFusion's does.
            rules.push(Arc::new(DistinctAggregates));
        } else if rule.name() == EliminateOuterJoin::new().name() {
            rules.push(Arc::new(outer_joins::OuterJoins));
        } else if rule.name() == ExtractEquijoinPredicate::new().name() {
            rules.extend([rule, Arc::new(NullSafeKeys)]);
        } else {
            rules.push(rule);
        }
    }
    // No rule moves keys after this one, so `<=>` may now become one.
    rules.push(Arc::new(ExtractEquijoinPredicate::new()));
    rules
}

fn physical_rules(mode: Mode) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = vec![Arc::new(ranges::Ranges)];
    // Our scans have taken their filters already, and pushing physical ones through projections can take exponential time.
    for rule in PhysicalOptimizer::new().rules.into_iter().filter(|rule| !rule.name().starts_with("FilterPushdown")) {
        if rule.name() == JoinSelection::new().name() {
            // Repeats are alike only until each is reduced for its own join.
            rules.extend([Arc::new(repeats::Repeats) as _, Arc::new(joins::Joins) as _]);
            continue;
        }
        // Joins have been chosen, and the sorts and exchanges that DataFusion's operators would need have not been added.
        if rule.name() == EnsureRequirements::new().name() {
            rules.push(Arc::new(bucketing::Bucketing(mode)));
            rules.push(Arc::new(forward_windows::ForwardWindows));
        }
        rules.push(rule);
    }
    // By now every sort that will be needed is there, with its limit.
    rules.push(Arc::new(sorts::Sorts(mode)));
    // Last, since `EnsureRequirements` removes an exchange that no operator asks for.
    if mode == Mode::Staged {
        rules.push(Arc::new(exchanges::Exchanges));
    }
    // No node moves after this.
    rules.push(Arc::new(connect::Connect));
    rules
}
