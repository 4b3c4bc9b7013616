//! How much of the memory pool each part may use.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

const MOST_WORKING_BYTES: usize = 24 << 20;
const MOST_SORT_BYTES: usize = 1 << 30;
const LEAST_WORKING_BYTES: usize = 64 << 10;
/// Up to here a reservation is counted but never refused, since no spilling could make it smaller.
const ASSURED_BYTES: usize = 4 << 20;

fn pool_size(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(size) => size,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

/// The size of a buffer that each of `streams` fills and empties again and again.
pub(crate) fn working_limit(context: &TaskContext, streams: usize) -> usize {
    (pool_size(context) / 12 / streams.max(2)).clamp(LEAST_WORKING_BYTES, MOST_WORKING_BYTES)
}

/// Whether holding `bytes` more leaves enough of the pool for finishing buckets, and for the operators that follow.
pub(crate) fn has_room(context: &TaskContext, bytes: usize) -> bool {
    context.memory_pool().reserved() + bytes <= pool_size(context) / 5 * 3
}

/// The most that a broadcast side may take. Indexing it takes as much again for a moment.
pub(crate) fn broadcast_limit(context: &TaskContext) -> usize {
    (pool_size(context) / 6).clamp(LEAST_WORKING_BYTES, 1 << 30)
}

/// Sizes a reservation for memory that cannot be spilled.
pub(crate) fn require(reservation: &MemoryReservation, bytes: usize) -> Result<()> {
    if bytes > ASSURED_BYTES {
        return reservation.try_resize(bytes);
    }
    reservation.resize(bytes);
    Ok(())
}

/// A context whose memory is set aside in `reservation`, for an external sort.
///
/// In the shared pool the sort would fill its fair share, which buckets already hold, and have none left to merge.
pub(crate) fn set_aside(context: &TaskContext, reservation: &MemoryReservation) -> Result<Arc<TaskContext>> {
    let bytes = (pool_size(context) / 8).clamp(2 * ASSURED_BYTES, MOST_SORT_BYTES);
    reservation.resize(bytes);
    let runtime = RuntimeEnvBuilder::from_runtime_env(&context.runtime_env());
    let runtime = runtime.with_memory_pool(Arc::new(GreedyMemoryPool::new(bytes))).build_arc()?;
    let config = context.session_config().clone().with_sort_spill_reservation_bytes(bytes / 4);
    Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)))
}
