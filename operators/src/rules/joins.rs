//! Chooses how a hash join runs, once DataFusion has put the smaller side on the left.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};

use super::bucketing::statistics;
use crate::join::can_broadcast;

/// A hash table of more keys than this misses the cache so often that scattering both sides is quicker.
const MOST_HASHED_ROWS: usize = 1_000_000;

pub(super) fn should_broadcast(join: &HashJoinExec, config: &ConfigOptions) -> bool {
    let (Ok(left), schema) = (statistics(join.left()), join.left().schema()) else { return false };
    let rows = left.num_rows.get_value().copied().unwrap_or(0);
    let has_integer_key = matches!(join.on(), [(key, _)] if key.data_type(&schema).is_ok_and(|key| key.is_integer()));
    // The limit is on the data. Statistics also count each string's view, which a dictionary makes needless.
    let views = rows
        * size_of::<u128>()
        * schema.fields().iter().filter(|field| *field.data_type() == DataType::Utf8View).count();
    let limit = config.optimizer.hash_join_single_partition_threshold;
    let is_small = *join.partition_mode() == PartitionMode::CollectLeft
        || left.total_byte_size.get_value().is_some_and(|&bytes| bytes > views && bytes - views < limit);
    can_broadcast(*join.join_type()) && is_small && (has_integer_key || rows <= MOST_HASHED_ROWS)
}

/// For a projection of a join, the same with a join that makes only the columns that are used.
pub(super) fn narrowed_join(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    match projection.input().downcast_ref::<HashJoinExec>() {
        Some(join) if !join.contains_projection() => try_embed_projection(projection, join),
        _ => Ok(None),
    }
}
