//! This process's idle workers, which have imported their libraries already.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_plan::Result;
use parking_lot::Mutex;

use crate::environment::Environment;
use crate::worker::Worker;

const IDLE_TIME: Duration = Duration::from_secs(60);
const IDLE_WORKERS_PER_CORE: usize = 4;

/// Each with the time that it came back, oldest first.
static IDLE: Mutex<Vec<(Instant, Worker)>> = Mutex::new(Vec::new());

pub fn take(environment: &Arc<Environment>, scratch: &Path) -> Result<Worker> {
    let mut idle = IDLE.lock();
    idle.retain_mut(|(_, worker)| worker.is_running());
    let found = idle.iter().rposition(|(_, worker)| worker.environment == *environment).map(|at| idle.remove(at).1);
    drop(idle);
    found.map_or_else(|| Worker::start(environment, scratch), Ok)
}

/// Only for a worker that has finished its conversation.
pub fn give_back(worker: Worker) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut idle = IDLE.lock();
    if idle.len() >= cores * IDLE_WORKERS_PER_CORE {
        idle.remove(0);
    }
    idle.push((Instant::now(), worker));
    // The pool outlives every job, so nothing owns this task.
    tokio::spawn(async {
        tokio::time::sleep(IDLE_TIME).await;
        IDLE.lock().retain(|(since, _)| since.elapsed() < IDLE_TIME);
    });
}
