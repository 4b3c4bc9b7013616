//! Sends our operators to executors.
//!
//! An operation travels as the DataFusion operator that it replaces, so DataFusion encodes all expressions.

use std::sync::Arc;

use datafusion::common::{Result, Statistics, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::Message;

use crate::aggregate::Aggregation;
use crate::exec::{BroadcastJoinExec, FinishExec, Gathering, RangeExec, ScatterExec};
use crate::join::Join;
use crate::operation::{Operation, Role};
use crate::rules::filtering_scans;
use crate::sort::Sort;
use crate::window::{RankLimit, Ranking, Totals, Window};

/// Starts every encoded node, to tell it from those of other codecs. The last byte is the version.
const MAGIC: &[u8] = b"bucketed\x01";

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(message, optional, tag = "1")]
    template: Option<PhysicalPlanNode>,
    #[prost(enumeration = "Ranking", tag = "2")]
    ranking: i32,
    #[prost(uint64, optional, tag = "3")]
    most_rank: Option<u64>,
    /// A scatter has some, and a finish has none.
    #[prost(uint32, repeated, tag = "4")]
    routes: Vec<u32>,
    #[prost(uint64, optional, tag = "5")]
    shared_partitions: Option<u64>,
    #[prost(uint32, tag = "6")]
    position: u32,
    /// The id of a broadcast join.
    #[prost(uint64, optional, tag = "7")]
    broadcast: Option<u64>,
    /// A range has this, and no template.
    #[prost(sint64, optional, tag = "8")]
    step: Option<i64>,
    #[prost(uint64, tag = "9")]
    rows_each: u64,
    #[prost(enumeration = "Role", tag = "20")]
    role: i32,
}

/// Encodes this crate's plan nodes, and refuses all others.
#[derive(Debug)]
pub struct OperatorCodec {
    functions: Arc<dyn PhysicalExtensionCodec>,
}

impl OperatorCodec {
    /// `functions` encodes the scalar, aggregate and window functions in our nodes' expressions.
    pub fn new(functions: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self { functions }
    }
}

impl PhysicalExtensionCodec for OperatorCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(bytes) = bytes.strip_prefix(MAGIC) else {
            return not_impl_err!("The plan node is not a bucketed operator");
        };
        let damaged = || internal_datafusion_err!("An encoded bucketed operator is damaged");
        let node = Node::decode(bytes).map_err(|_| damaged())?;
        if let (Some(step), [shares]) = (node.step, inputs) {
            return Ok(Arc::new(RangeExec::new(Arc::clone(shares), step, node.rows_each)?));
        }
        let context = PhysicalPlanDecodeContext::new(context, self.functions.as_ref());
        let template = converter.proto_to_execution_plan(node.template.as_ref().ok_or_else(damaged)?, &context)?;
        let operation: Arc<dyn Operation> = if let Some(window) = template.downcast_ref::<WindowAggExec>() {
            let (exprs, input) = (window.window_expr(), window.input().schema());
            let limit = node.most_rank.map(|most| RankLimit { ranking: node.ranking(), most: most as usize });
            match node.role() {
                Role::Sort => Arc::new(Sort::windowed(exprs, input)?.ok_or_else(damaged)?),
                Role::Totals => Arc::new(Totals::new(exprs, input)?.ok_or_else(damaged)?),
                Role::Whole | Role::Ranges => Arc::new(Window::new(exprs, input, limit)?.ok_or_else(damaged)?),
            }
        } else if let Some(sort) = template.downcast_ref::<SortExec>() {
            let sort = Sort::new(sort.expr().clone(), sort.input().schema())?.ok_or_else(damaged)?;
            if node.role() == Role::Ranges { sort.ranges } else { Arc::new(sort) }
        } else if let Some(join) = template.downcast_ref::<HashJoinExec>() {
            let join = Arc::new(Join::new(join)?.ok_or_else(damaged)?);
            if let Some(id) = node.broadcast {
                let statistics = Arc::new(Statistics::new_unknown(&template.schema()));
                return filtering_scans(&BroadcastJoinExec::new(inputs.to_vec(), join, statistics).in_task(id));
            }
            join
        } else {
            let aggregate = template.downcast_ref::<AggregateExec>().ok_or_else(damaged)?;
            Arc::new(Aggregation::new(aggregate)?.ok_or_else(damaged)?)
        };
        if !node.routes.is_empty() {
            let input = inputs.first().ok_or_else(damaged)?;
            return Ok(Arc::new(ScatterExec::new(
                Arc::clone(input),
                operation,
                node.position as usize,
                node.routes.into(),
            )));
        }
        let gathering =
            node.shared_partitions.map_or(Gathering::PerPartition, |count| Gathering::Shared(count as usize));
        let statistics = Arc::new(Statistics::new_unknown(&operation.schema()));
        Ok(Arc::new(FinishExec::new(inputs.to_vec(), operation, gathering, statistics)))
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut node = Node::default();
        if let Some(range) = plan.downcast_ref::<RangeExec>() {
            (node.step, node.rows_each) = (Some(range.step), range.rows_each);
            bytes.extend([MAGIC, &node.encode_to_vec()].concat());
            return Ok(());
        }
        let operation: &dyn Operation = if let Some(scatter) = plan.downcast_ref::<ScatterExec>() {
            node.routes = scatter.routes.to_vec();
            node.position = scatter.position as u32;
            scatter.operation.as_ref()
        } else if let Some(finish) = plan.downcast_ref::<FinishExec>() {
            if let Gathering::Shared(partitions) = finish.gathering {
                node.shared_partitions = Some(partitions as u64);
            }
            finish.operation.as_ref()
        } else if let Some(broadcast) = plan.downcast_ref::<BroadcastJoinExec>() {
            node.broadcast = Some(broadcast.id);
            broadcast.join.as_ref()
        } else {
            return not_impl_err!("{} is not a bucketed operator", plan.name());
        };
        node.template = Some(converter.execution_plan_to_proto(&operation.template(), self.functions.as_ref())?);
        node.set_role(operation.role());
        if let Some(RankLimit { ranking, most }) = operation.rank_limit() {
            node.set_ranking(ranking);
            node.most_rank = Some(most as u64);
        }
        bytes.extend(MAGIC);
        bytes.extend(node.encode_to_vec());
        Ok(())
    }
}
