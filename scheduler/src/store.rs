//! Where jobs outlast a scheduler: in etcd, or on the scheduler's own disk.

mod disk;
mod etcd;

use async_trait::async_trait;
pub use disk::{Disk, Nowhere};
pub use etcd::{EtcdOptions, Lease, Members};
use headrace_plan::Result;

/// Values by keys, which are fit to be file names.
///
/// One scheduler at a time holds a store. A `put` or `remove` that returns `Ok` is whole and durable, and the
/// next holder sees it. Once there is a next holder, they fail and change nothing.
#[async_trait]
pub trait JobStore: Send + Sync {
    async fn keys(&self) -> Result<Vec<String>>;

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    async fn put(&self, key: &str, value: Vec<u8>) -> Result<()>;

    /// Keys that are absent are skipped.
    async fn remove(&self, keys: &[String]) -> Result<()>;

    /// Fails if there may be a next holder.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Whether it keeps anything.
    fn is_lasting(&self) -> bool {
        true
    }
}
