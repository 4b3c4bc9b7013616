//! Computes an aggregate once, where a plan has it several times, as a `WITH` query or a view that is read twice.
//!
//! Other repeated work is left alone: its rows are many, and each reader can filter them in its own way.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};

use super::estimate::Estimate;
use super::joins::with_columns;
use crate::exec::SharedExec;

/// Fewer rows are held in one partition.
const LEAST_ROWS_TO_SPREAD: f64 = 10_000.0;

type Plan = Arc<dyn ExecutionPlan>;

/// So many nodes that give the rows of `plan`, which runs once.
pub(super) fn shared(plan: &Plan, uses: usize, config: &ConfigOptions) -> Vec<Plan> {
    let estimate = Estimate::of(plan);
    let partitions = if estimate.rows < LEAST_ROWS_TO_SPREAD { 1 } else { config.execution.target_partitions };
    SharedExec::uses(plan, uses, partitions, &estimate.statistics())
}

#[derive(Debug)]
pub(super) struct Repeats;

impl PhysicalOptimizerRule for Repeats {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if aggregates(&plan) < 2 {
            return Ok(plan);
        }
        let mut kinds = Kinds::default();
        kinds.classify(&plan)?;
        // What lies beneath a repeat will not run, and is not counted.
        let mut counts: HashMap<usize, usize> = HashMap::new();
        plan.apply(|node| {
            let count =
                kinds.of_aggregate(node).map(|kind| counts.entry(kind).and_modify(|count| *count += 1).or_insert(1));
            Ok(if count.is_some_and(|count| *count > 1) {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            })
        })?;
        replace(&plan, &kinds, &counts, &mut HashMap::new(), config)
    }

    fn name(&self) -> &str {
        "repeats"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_aggregate(plan: &Plan) -> bool {
    plan.downcast_ref::<AggregateExec>().is_some_and(|aggregate| *aggregate.mode() != AggregateMode::Partial)
}

fn aggregates(plan: &Plan) -> usize {
    usize::from(is_aggregate(plan)) + plan.children().into_iter().map(aggregates).sum::<usize>()
}

/// `uses` has the nodes that are left for each kind that has been met.
fn replace(
    plan: &Plan,
    kinds: &Kinds,
    counts: &HashMap<usize, usize>,
    uses: &mut HashMap<usize, std::vec::IntoIter<Plan>>,
    config: &ConfigOptions,
) -> Result<Plan> {
    let repeated =
        kinds.of_aggregate(plan).and_then(|kind| Some((kind, *counts.get(&kind).filter(|&&count| count > 1)?)));
    if repeated.is_none_or(|(kind, _)| !uses.contains_key(&kind)) {
        let children = |child: Plan| replace(&child, kinds, counts, uses, config).map(Transformed::yes);
        let own = Arc::clone(plan).map_children(children).data()?;
        let Some((kind, count)) = repeated else { return Ok(own) };
        uses.insert(kind, shared(&own, count, config).into_iter());
    }
    let Some(rows) = repeated.and_then(|(kind, _)| uses.get_mut(&kind)?.next()) else { return Ok(Arc::clone(plan)) };
    let (theirs, own) = (rows.schema(), plan.schema());
    let renamed = own.fields().iter().enumerate().map(|(index, field)| {
        (Arc::new(Column::new(theirs.field(index).name(), index)) as PhysicalExprRef, field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(renamed, rows)?))
}

/// All that a node's rows depend on, apart from the names of columns.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    details: String,
    exprs: Vec<PhysicalExprRef>,
    inputs: Vec<usize>,
}

/// Numbers nodes, so that those with one number give the same rows.
#[derive(Default)]
struct Kinds {
    by_signature: HashMap<Signature, usize>,
    by_node: HashMap<*const (), usize>,
    sources: Vec<MemorySourceConfig>,
}

impl Kinds {
    fn of_aggregate(&self, plan: &Plan) -> Option<usize> {
        self.by_node.get(&Arc::as_ptr(plan).cast()).copied().filter(|_| is_aggregate(plan))
    }

    /// A node that is volatile, or of an unknown type, has no kind, and nor has any above it.
    fn classify(&mut self, plan: &Plan) -> Result<Option<usize>> {
        let inputs: Vec<_> = plan.children().into_iter().map(|child| self.classify(child)).collect::<Result<_>>()?;
        let (Some(inputs), Some((details, exprs))) = (inputs.into_iter().collect(), self.describe(plan)) else {
            return Ok(None);
        };
        if exprs.iter().any(is_volatile) {
            return Ok(None);
        }
        let exprs =
            exprs.iter().map(|expr| with_columns(expr, |index| Column::new("", index))).collect::<Result<_>>()?;
        let schema = plan.schema();
        let types: Vec<_> = schema.fields().iter().map(|field| (field.data_type(), field.is_nullable())).collect();
        let details = format!("{} {:?} {types:?} {details}", plan.name(), plan.fetch());
        let next = self.by_signature.len();
        let kind = *self.by_signature.entry(Signature { details, exprs, inputs }).or_insert(next);
        self.by_node.insert(Arc::as_ptr(plan).cast(), kind);
        Ok(Some(kind))
    }

    fn describe(&mut self, plan: &Plan) -> Option<(String, Vec<PhysicalExprRef>)> {
        Some(if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            (String::new(), projection.expr().iter().map(|each| Arc::clone(&each.expr)).collect())
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            (format!("{:?}", filter.projection()), vec![Arc::clone(filter.predicate())])
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let filter = join.filter().map(|filter| filter.column_indices());
            let keys = join.on().iter().flat_map(|(left, right)| [left, right]);
            (
                format!("{:?}", (join.join_type(), join.null_equality(), join.null_aware, &join.projection, filter)),
                keys.chain(join.filter().map(|filter| filter.expression())).cloned().collect(),
            )
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            let (mut exprs, group_by) = (aggregate.group_expr().input_exprs(), aggregate.group_expr());
            let mut details =
                format!("{:?}", (aggregate.mode(), exprs.len(), group_by.groups(), aggregate.limit_options()));
            for (call, filter) in aggregate.aggr_expr().iter().zip(aggregate.filter_expr()) {
                let order: Vec<_> = call.order_bys().iter().map(|key| key.options).collect();
                let (name, arguments) = (call.fun().name(), call.expressions());
                details += &format!(
                    "{:?}",
                    (name, arguments.len(), call.is_distinct(), call.ignore_nulls(), order, filter.is_some())
                );
                exprs.extend(arguments.into_iter().chain(call.order_bys().iter().map(|key| Arc::clone(&key.expr))));
                exprs.extend(filter.clone());
            }
            (details, exprs)
        } else if let Some(source) = plan.downcast_ref::<DataSourceExec>() {
            let rows: &MemorySourceConfig = source.data_source().downcast_ref()?;
            let is_same = |known: &MemorySourceConfig| {
                known.partitions() == rows.partitions() && known.projection() == rows.projection()
            };
            let position = self.sources.iter().position(is_same).unwrap_or_else(|| {
                self.sources.push(rows.clone());
                self.sources.len() - 1
            });
            (position.to_string(), Vec::new())
        } else if matches!(plan.name(), "FileScanExec" | "RangeExec" | "UnionExec" | "CrossJoinExec") {
            // These show all that there is to them.
            (fmt::from_fn(|f| plan.fmt_as(DisplayFormatType::Verbose, f)).to_string(), Vec::new())
        } else {
            return None;
        })
    }
}
