//! How much of the memory pool each part may use.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryReservation};

const MOST_WORKING_BYTES: usize = 24 << 20;
const MOST_PART_BYTES: usize = 128 << 20;
const LEAST_WORKING_BYTES: usize = 64 << 10;
/// Up to here a reservation is counted but never refused, since no spilling could make it smaller.
const ASSURED_BYTES: usize = 4 << 20;

static IS_TIGHT: AtomicBool = AtomicBool::new(false);

/// Tells that the process is near its limit. The pool cannot see the allocator's slack, or the rest of a network
/// buffer that a block keeps alive.
pub fn set_memory_tight(is_tight: bool) {
    IS_TIGHT.store(is_tight, Ordering::Relaxed);
}

/// While it is, whatever can go to disk does.
pub fn is_memory_tight() -> bool {
    IS_TIGHT.load(Ordering::Relaxed)
}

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
    !is_memory_tight() && context.memory_pool().reserved() + bytes <= pool_size(context) / 5 * 3
}

/// The most that a broadcast side may take. Indexing it takes as much again for a moment.
pub(crate) fn broadcast_limit(context: &TaskContext) -> usize {
    (pool_size(context) / 6).clamp(LEAST_WORKING_BYTES, 1 << 30)
}

/// The most that a task's unfinished row groups may take. The operators before them go on needing the rest.
pub fn writer_limit(context: &TaskContext) -> usize {
    (pool_size(context) / 4).max(ASSURED_BYTES)
}

/// Sizes a reservation for memory that cannot be spilled.
pub(crate) fn require(reservation: &MemoryReservation, bytes: usize) -> Result<()> {
    if bytes > ASSURED_BYTES {
        return reservation.try_resize(bytes);
    }
    reservation.resize(bytes);
    Ok(())
}

/// Reserves the memory for a bucket that must be taken in parts, and returns the size of one.
pub(crate) fn set_aside(context: &TaskContext, reservation: &MemoryReservation) -> usize {
    let part = (pool_size(context) / 32).clamp(LEAST_WORKING_BYTES, MOST_PART_BYTES);
    reservation.resize(4 * part);
    part
}

/// Asks for the cache line of a byte that will soon be used. The processor foresees neither short chunks nor the
/// slots of a table.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever its address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(bytes.as_ptr().wrapping_add(index).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (bytes, index);
}
