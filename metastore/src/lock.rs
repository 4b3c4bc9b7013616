//! A table's exclusive lock.
//!
//! A metastore clears a dead client's lock only if its housekeeping is on, and then after minutes. So a holder sends
//! heartbeats, and those who wait release any lock of Headrace's whose heartbeats have stopped.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use headrace_plan::{Error, Result};
use hive_metastore::{
    CheckLockRequest, DataOperationType, LockComponent, LockLevel, LockRequest, LockState, LockType, ShowLocksRequest,
    ThriftHiveMetastoreClient as Client, UnlockRequest,
};
use pilota::FastStr;
use tokio::time::sleep;

use crate::client::answer;
use crate::encode::some;
use crate::tables::{quoted, user};

const AGENT: &str = "Headrace";
const HEARTBEAT: Duration = Duration::from_secs(1);
const DEAD_AFTER: Duration = Duration::from_secs(15);
/// As in Iceberg's Java library.
const LONGEST_WAIT: Duration = Duration::from_secs(180);

pub(crate) struct Lock<'a> {
    client: &'a Client,
    database: &'a str,
    table: &'a str,
    id: i64,
}

impl<'a> Lock<'a> {
    /// Joins the queue for the lock.
    pub async fn request(client: &'a Client, database: &'a str, table: &'a str) -> Result<Self> {
        let component = LockComponent {
            r#type: LockType::EXCLUSIVE,
            level: LockLevel::TABLE,
            dbname: FastStr::new(database),
            tablename: some(table),
            partitionname: None,
            operation_type: Some(DataOperationType::NO_TXN),
            is_acid: Some(false),
            is_dynamic_partition_write: Some(false),
        };
        let request = LockRequest {
            component: vec![component],
            txnid: None,
            user: user(),
            hostname: std::env::var("HOSTNAME").unwrap_or_else(|_| "unknown".to_owned()).into(),
            agent_info: some(AGENT),
        };
        let id = answer(client.lock(request).await, format!("lock {}", quoted(database, table)))?.lockid;
        Ok(Self { client, database, table, id })
    }

    /// Waits for the lock, runs `work`, and releases the lock.
    pub async fn hold<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let heartbeats = async {
            loop {
                sleep(HEARTBEAT).await;
                // The holder checks for itself before its change.
                let _ = self.is_held().await;
            }
        };
        let outcome = match self.wait().await {
            Ok(()) => tokio::select! { outcome = work => outcome, never = heartbeats => never },
            Err(error) => Err(error),
        };
        self.release(self.id).await;
        outcome
    }

    /// Asking is also a heartbeat.
    pub async fn is_held(&self) -> Result<bool> {
        let reply = self.client.check_lock(CheckLockRequest { lockid: self.id, txnid: None, elapsed_ms: None }).await;
        let action = format!("check the lock of {}", quoted(self.database, self.table));
        Ok(answer(reply, action)?.state == LockState::ACQUIRED)
    }

    async fn wait(&self) -> Result<()> {
        let (started, mut heartbeats) = (Instant::now(), HashMap::new());
        while !self.is_held().await? {
            if started.elapsed() > LONGEST_WAIT {
                return Err(Error::failed(format!(
                    "Another writer has held the metastore's lock of {} for {} seconds. Hive's SHOW LOCKS names it.",
                    quoted(self.database, self.table),
                    LONGEST_WAIT.as_secs()
                )));
            }
            if started.elapsed() > HEARTBEAT {
                self.release_dead(&mut heartbeats).await;
            }
            sleep((started.elapsed() / 4).clamp(Duration::from_millis(50), HEARTBEAT)).await;
        }
        Ok(())
    }

    /// `heartbeats` has when each heartbeat of each lock was first seen, so no two clocks are compared.
    async fn release_dead(&self, heartbeats: &mut HashMap<(i64, i64), Instant>) {
        let (dbname, tablename) = (some(self.database), some(self.table));
        let request = ShowLocksRequest { dbname, tablename, partname: None, is_extended: Some(true) };
        let locks = self.client.show_locks(request).await.ok().and_then(|reply| reply.locks).unwrap_or_default();
        for lock in locks {
            let seen = *heartbeats.entry((lock.lockid, lock.lastheartbeat)).or_insert_with(Instant::now);
            if lock.lockid != self.id && lock.agent_info.as_deref() == Some(AGENT) && seen.elapsed() > DEAD_AFTER {
                self.release(lock.lockid).await;
            }
        }
    }

    /// If this fails, the next writer finds the lock dead.
    async fn release(&self, lockid: i64) {
        let _ = self.client.unlock(UnlockRequest { lockid }).await;
    }
}
