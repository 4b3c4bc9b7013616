//! What a process may use, and the DataFusion state that is built on it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;
use headrace_functions::errors::OrError;
use headrace_functions::filters::GuardFilters;
use headrace_operators::{BYTES_PER_TASK, Mode};
use headrace_plan::settings::{BROADCAST_THRESHOLD, PARTITIONS};
use headrace_plan::{Error, Result, Settings};
use headrace_storage::BytesPerTask;
use headrace_storage::Stores;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::scratch::Scratch;

const LEAST_MEMORY: u64 = 256 << 20;
/// The code, the threads and the network buffers.
const FIXED_OVERHEAD: u64 = 128 << 20;
/// Of the rest, operators may reserve this much. Batches between them, and the allocator's slack, go uncounted.
const POOL_PERCENT: u64 = 70;

#[derive(Debug, Clone)]
pub struct Resources {
    pub cores: usize,
    /// For the whole process.
    pub memory: u64,
    /// The process makes a folder of its own in this one.
    pub work_dir: PathBuf,
}

impl Resources {
    /// What is not given is what the machine or its cgroup allows.
    pub fn new(cores: Option<NonZeroUsize>, memory: Option<u64>, work_dir: Option<PathBuf>) -> Result<Self> {
        if memory.is_some_and(|bytes| bytes < LEAST_MEMORY) {
            return Err(Error::invalid(format!("--memory must be at least {}m.", LEAST_MEMORY >> 20)));
        }
        Ok(Self {
            cores: cores.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get),
            memory: memory.unwrap_or_else(allowed_memory).max(LEAST_MEMORY),
            work_dir: work_dir.unwrap_or_else(std::env::temp_dir),
        })
    }

    /// The memory that operators and shuffle data may reserve.
    pub fn pool_bytes(&self) -> usize {
        ((self.memory - FIXED_OVERHEAD) / 100 * POOL_PERCENT) as usize
    }
}

/// A cgroup's limit is the process's own. A machine is shared with the page cache and other programs.
fn allowed_memory() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let share = system.total_memory() / 4 * 3;
    system.cgroup_limits().map_or(share, |limits| limits.total_memory.min(share))
}

pub struct Engine {
    pub stores: Arc<Stores>,
    pub(crate) runtime: Arc<RuntimeEnv>,
    scratch: Scratch,
}

impl Engine {
    /// `settings` give the stores their endpoints and keys.
    pub fn new(resources: &Resources, settings: &Settings) -> Result<Self> {
        let scratch = Scratch::create(&resources.work_dir).map_err(|error| {
            Error::invalid(format!("Cannot use {} as a work folder: {error}.", resources.work_dir.display()))
        })?;
        let stores = Arc::new(Stores::new(settings));
        let disk = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![scratch.path().to_owned()]))
            .with_max_temp_directory_size(u64::MAX);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(resources.pool_bytes())))
            .with_disk_manager_builder(disk)
            .with_object_store_registry(Arc::clone(&stores) as _)
            .build_arc()
            .or_error()?;
        Ok(Self { stores, runtime, scratch })
    }

    pub fn scratch_dir(&self) -> &Path {
        self.scratch.path()
    }

    /// The state in which plans are optimised and run. It knows no function by name, which only decoding needs.
    pub fn state(&self, config: SessionConfig, mode: Mode) -> SessionStateBuilder {
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(Arc::clone(&self.runtime));
        crate::interruption::interruptible(headrace_operators::install(builder, mode))
            .with_query_planner(Arc::new(headrace_udf::PythonPlanner))
            .with_optimizer_rule(Arc::new(headrace_storage::UsedParts))
            .with_physical_optimizer_rule(Arc::new(GuardFilters))
            .with_physical_optimizer_rule(Arc::new(crate::seeded::SeedPartitions))
    }

    pub fn config(settings: &Settings, partitions: usize, mode: Mode) -> SessionConfig {
        let mut config = SessionConfig::new()
            .with_target_partitions(partitions)
            .with_create_default_catalog_and_schema(false)
            // Scans already give a partition for each core.
            .with_round_robin_repartition(false);
        let optimizer = &mut config.options_mut().optimizer;
        let broadcast_bytes = settings.size(&BROADCAST_THRESHOLD).unwrap_or(0) as usize;
        optimizer.hash_join_single_partition_threshold = broadcast_bytes;
        optimizer.hash_join_single_partition_threshold_rows = broadcast_bytes / 128;
        if mode == Mode::Staged {
            // These share state between operators, which may be in different tasks.
            config = config.set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
            if settings.count(&PARTITIONS).is_none() {
                config.set_extension(Arc::new(BytesPerTask(BYTES_PER_TASK)));
            }
        }
        config
    }
}
