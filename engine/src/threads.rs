//! Threads that can plan and run any job.

use std::ops::Deref;

use headrace_plan::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};

/// Planning recurses once for each level of a query. Untouched stack costs no memory.
pub const STACK_BYTES: usize = 256 << 20;

/// A runtime that does not wait for cancelled work when it is dropped, so it may be dropped anywhere.
pub struct Threads {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Threads {
    pub fn new(count: usize) -> Result<Self> {
        let runtime =
            Builder::new_multi_thread().worker_threads(count).thread_stack_size(STACK_BYTES).enable_all().build();
        let runtime = runtime.map_err(|error| Error::failed(format!("Cannot start {count} threads: {error}.")))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Deref for Threads {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
