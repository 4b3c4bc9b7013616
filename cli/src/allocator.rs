//! The allocator, and when it gives memory back.
//!
//! It keeps freed memory for a second, since fresh pages are slow to touch. Near `--memory` there is no room for that.

use std::sync::Once;
use std::time::Duration;

use headrace_engine::Resources;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Above this share of the limit, freed memory goes back at once.
const TIGHT_PERCENT: u64 = 75;
/// Faster than a core touches new memory.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const PAUSE_MILLISECONDS: (u64, u64) = (5, 500);
/// Huge pages are quicker to touch, but half-used ones cost each core up to 100 MB.
const LEAST_BYTES_PER_CORE_FOR_HUGE_PAGES: u64 = 512 << 20;

/// Starts the one thread that keeps this process's resident size within its limit.
pub fn keep_within(resources: Resources) -> Resources {
    static STARTED: Once = Once::new();
    let (tight, cores) = (resources.memory / 100 * TIGHT_PERCENT, resources.cores as u64);
    if resources.memory / cores < LEAST_BYTES_PER_CORE_FOR_HUGE_PAGES {
        forgo_huge_pages();
    }
    STARTED.call_once(|| drop(std::thread::spawn(move || watch(tight, cores))));
    resources
}

fn forgo_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize);
    }
}

fn watch(tight: u64, cores: u64) {
    let Ok(pid) = sysinfo::get_current_pid() else { return };
    let (mut system, memory) = (System::new(), ProcessRefreshKind::nothing().without_tasks().with_memory());
    let mut was_tight = false;
    loop {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
        let room = tight.saturating_sub(system.process(pid).map_or(0, sysinfo::Process::memory));
        // What a forced collection gives back was never in use.
        headrace_engine::set_memory_tight(room == 0 && was_tight);
        was_tight = room == 0;
        // SAFETY: it takes no pointer, and any thread may call it. Unforced, it frees only what has waited its second.
        unsafe { libmimalloc_sys::mi_collect(room == 0) };
        let (least, most) = PAUSE_MILLISECONDS;
        std::thread::sleep(Duration::from_millis((room / (BYTES_PER_MILLISECOND * cores)).clamp(least, most)));
    }
}
