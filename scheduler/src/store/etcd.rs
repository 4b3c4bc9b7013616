//! Electing a leader in etcd, and the store that it then holds.
//!
//! The leader is whoever created `PREFIX/leader`, which lasts as long as its lease. Jobs are under
//! `PREFIX/jobs/`. Each write is a transaction that compares the revision of the leader's key, so etcd itself
//! turns away a leader that was deposed. Only calls that etcd 3.4 has are used.

mod members;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use etcd_client::{Client, Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse};
use headrace_plan::{Error, Result};
use headrace_proto::jobs::LeaderInfo;
pub use members::{EtcdOptions, Members};
use parking_lot::Mutex;
use tokio::time::sleep;

use self::members::Failure;
use super::JobStore;

/// Below etcd's default limit of 1.5 MiB on a request.
const LARGEST_VALUE: usize = 1400 << 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const RENEWALS_PER_LEASE: u32 = 8;

/// A term as leader.
pub struct Lease {
    members: Arc<Members>,
    id: i64,
    /// The revision that created the leader's key.
    pub epoch: i64,
    /// The revision that last changed it.
    fence: AtomicI64,
    /// No other can lead before this.
    safe_until: Mutex<Instant>,
}

impl Members {
    fn leader_key(&self) -> String {
        format!("{}/leader", self.options.prefix)
    }

    /// Waits until this scheduler leads, and tells `observe` who does meanwhile. `former` is its last term.
    pub async fn campaign(
        self: &Arc<Self>,
        candidate: &LeaderInfo,
        former: Option<&Lease>,
        observe: impl Fn(Option<LeaderInfo>),
    ) -> Result<Lease> {
        let value = serde_json::to_vec(candidate).map_err(Error::internal)?;
        // A lease that may hold the key, though its term is over or never began.
        let spent = Mutex::new(former.map(|lease| lease.id));
        loop {
            match self.call(|client| self.try_to_lead(client, &value, &spent)).await {
                Ok(Ok(lease)) => return Ok(lease),
                Ok(Err(leader)) => observe(leader),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Unreachable) => observe(None),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn try_to_lead(
        self: &Arc<Self>,
        mut client: Client,
        value: &[u8],
        spent: &Mutex<Option<i64>>,
    ) -> Result<Result<Lease, Option<LeaderInfo>>, etcd_client::Error> {
        let key = self.leader_key();
        if let Some(held) = client.get(key.as_str(), None).await?.kvs().first() {
            if Some(held.lease()) != *spent.lock() {
                let leader = serde_json::from_slice(held.value()).ok();
                return Ok(Err(leader.map(|leader| LeaderInfo { epoch: held.create_revision(), ..leader })));
            }
            client.lease_revoke(held.lease()).await?;
        }
        let asked_at = Instant::now();
        let id = client.lease_grant(self.options.lease.as_secs() as i64, None).await?.id();
        *spent.lock() = Some(id);
        let claim = Txn::new().when([Compare::create_revision(key.as_str(), CompareOp::Equal, 0)]).and_then([
            TxnOp::put(key.as_str(), value, Some(PutOptions::new().with_lease(id))),
            TxnOp::get(key.as_str(), None),
        ]);
        let Some(own) = found(client.txn(claim).await?.op_responses()) else { return Ok(Err(None)) };
        Ok(Ok(Lease {
            members: Arc::clone(self),
            id,
            epoch: own.create_revision(),
            fence: AtomicI64::new(own.mod_revision()),
            safe_until: Mutex::new(asked_at + self.safe_time()),
        }))
    }

    /// A little less than the lease, as clocks run at different rates.
    fn safe_time(&self) -> Duration {
        self.options.lease.mul_f32(0.9)
    }
}

/// What the last operation of a transaction read.
fn found(mut responses: Vec<TxnOpResponse>) -> Option<KeyValue> {
    match responses.pop()? {
        TxnOpResponse::Get(mut response) => response.take_kvs().pop(),
        _ => None,
    }
}

impl Lease {
    /// Renews the lease, and returns once the term is over.
    pub async fn hold(&self) {
        let renew = async {
            loop {
                let asked_at = Instant::now();
                let renewal = self.members.call(|mut client| async move {
                    client.lease_keep_alive(self.id).await?;
                    let key = client.get(self.members.leader_key(), None).await?;
                    Ok(key.kvs().first().map(KeyValue::create_revision))
                });
                match renewal.await {
                    Ok(epoch) if epoch != Some(self.epoch) || self.check().is_err() => return,
                    Ok(_) => {
                        *self.safe_until.lock() = asked_at + self.members.safe_time();
                        sleep(self.members.options.lease / RENEWALS_PER_LEASE).await;
                    }
                    Err(_) => sleep(RETRY_INTERVAL).await,
                }
            }
        };
        let run_out = async {
            while self.check().is_ok() {
                sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            () = renew => {}
            () = run_out => {}
        }
        self.end();
    }

    /// Makes every later use of the store fail.
    pub fn end(&self) {
        *self.safe_until.lock() = Instant::now();
    }

    /// Lets a standby take over at once. If this fails, the lease runs out by itself.
    pub async fn resign(&self) {
        let _ = self.members.call(|mut client| async move { client.lease_revoke(self.id).await }).await;
    }

    fn path(&self, key: &str) -> String {
        format!("{}/jobs/{key}", self.members.options.prefix)
    }

    /// Tries `call` for as long as the term lasts.
    async fn persist<T, F>(&self, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        loop {
            self.check()?;
            match self.members.call(&call).await {
                Ok(answer) => return Ok(answer),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Unreachable) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn write(&self, operations: Vec<TxnOp>) -> Result<()> {
        let key = self.members.leader_key();
        let read_key = || TxnOp::get(key.as_str(), None);
        loop {
            self.check()?;
            let fence = self.fence.load(Ordering::SeqCst);
            let guarded = Txn::new().when([Compare::mod_revision(key.as_str(), CompareOp::Equal, fence)]);
            let guarded = guarded.and_then(operations.clone()).or_else([read_key()]);
            let answer = match self.members.call(|mut client| async move { client.txn(guarded).await }).await {
                Ok(answer) if answer.succeeded() => return Ok(()),
                Ok(answer) => answer,
                Err(Failure::Refused(error)) => return Err(error),
                // The request may still arrive, and undo a later one. Moving the fence makes it fail.
                Err(Failure::Unreachable) => {
                    let touch = PutOptions::new().with_ignore_value().with_ignore_lease();
                    let raise = Txn::new()
                        .when([Compare::create_revision(key.as_str(), CompareOp::Equal, self.epoch)])
                        .and_then([TxnOp::put(key.as_str(), "", Some(touch)), read_key()]);
                    let raise = &raise;
                    self.persist(|mut client| async move { client.txn(raise.clone()).await }).await?
                }
            };
            match found(answer.op_responses()).filter(|held| held.create_revision() == self.epoch) {
                Some(own) => _ = self.fence.fetch_max(own.mod_revision(), Ordering::SeqCst),
                None => self.end(),
            }
        }
    }
}

#[async_trait]
impl JobStore for Lease {
    async fn keys(&self) -> Result<Vec<String>> {
        let folder = &self.path("");
        let listing = self.persist(|mut client| async move {
            client.get(folder.as_str(), Some(GetOptions::new().with_prefix().with_keys_only())).await
        });
        let name = |found: &KeyValue| Some(found.key_str().ok()?.strip_prefix(folder.as_str())?.to_owned());
        Ok(listing.await?.kvs().iter().filter_map(name).collect())
    }

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let answer = self.persist(|mut client| async move { client.get(self.path(key), None).await }).await?;
        Ok(answer.kvs().first().map(|found| found.value().to_vec()))
    }

    async fn put(&self, key: &str, value: Vec<u8>) -> Result<()> {
        if value.len() > LARGEST_VALUE {
            return Err(Error::invalid(format!(
                "The job takes {} KiB when compressed, and etcd keeps at most {} KiB. Put large values in files.",
                value.len() >> 10,
                LARGEST_VALUE >> 10
            )));
        }
        self.write(vec![TxnOp::put(self.path(key), value, None)]).await
    }

    async fn remove(&self, keys: &[String]) -> Result<()> {
        // etcd allows 128 operations in a transaction.
        for keys in keys.chunks(100) {
            self.write(keys.iter().map(|key| TxnOp::delete(self.path(key), None)).collect()).await?;
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if Instant::now() < *self.safe_until.lock() {
            return Ok(());
        }
        Err(Error::failed("This scheduler no longer leads the cluster."))
    }
}
