//! The jobs of this scheduler's term as leader.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use headrace_plan::{Error, Result};
use headrace_proto::jobs::{JobId, LeaderInfo, Role};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tracing::{info, warn};

use super::record::Traits;
use super::stored::{JOB, Key, PARTS, SPEC, StoredJob};
use super::{Driver, JobRecord};
use crate::metrics::Counters;
use crate::store::JobStore;

const CONCURRENT_READS: usize = 32;
/// How long the end of a term waits for its jobs to clear what they staged.
const CLEAR_UP_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct JobLimits {
    /// Jobs that wait or run.
    pub running: usize,
    /// Jobs that have ended. The oldest is forgotten first.
    pub remembered: usize,
}

pub struct Registry {
    limits: JobLimits,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    term: Option<Arc<Term>>,
    /// Whom this scheduler stands by for.
    leader: Option<LeaderInfo>,
    /// Oldest first.
    jobs: VecDeque<Arc<JobRecord>>,
}

/// One spell as leader.
pub struct Term {
    pub store: Arc<dyn JobStore>,
    pub over: CancellationToken,
    /// This scheduler, unless it runs alone.
    pub elected: Option<LeaderInfo>,
    pub(super) drivers: TaskTracker,
    pub(super) counters: Counters,
}

impl Term {
    pub fn check(&self) -> Result<()> {
        if self.over.is_cancelled() { Err(Error::failed("The scheduler is stopping.")) } else { self.store.check() }
    }

    /// What cannot be removed now is left to the next leader.
    pub(super) async fn remove(&self, keys: &[String]) {
        if !keys.is_empty()
            && let Err(error) = self.store.remove(keys).await
        {
            warn!("The records of ended jobs could not be removed. {error}");
        }
    }
}

impl Registry {
    pub fn new(limits: JobLimits) -> Self {
        Self { limits, state: Mutex::default() }
    }

    /// Fails on a standby, and names the leader.
    pub fn term(&self) -> Result<Arc<Term>, Status> {
        let state = self.state.lock();
        state.term.clone().filter(|term| term.check().is_ok()).ok_or_else(|| {
            Status::unavailable(match &state.leader {
                Some(leader) => format!("This scheduler is a standby. The leader is at {}.", leader.address),
                None => "This scheduler is a standby, and knows of no leader".to_owned(),
            })
        })
    }

    pub fn role(&self) -> Role {
        match self.term() {
            Ok(term) => Role::Leader { epoch: term.elected.as_ref().map(|own| own.epoch) },
            Err(_) => Role::Standby(self.state.lock().leader.clone()),
        }
    }

    pub fn stand_by(&self, leader: Option<LeaderInfo>) {
        let known = std::mem::replace(&mut self.state.lock().leader, leader.clone());
        if let Some(leader) = leader.filter(|leader| known.is_none_or(|known| known.epoch != leader.epoch)) {
            info!("This scheduler is a standby. The leader is at {}.", leader.address);
        }
    }

    /// Reads the store's jobs, resumes those that have not ended, and starts to take calls.
    pub async fn begin_term(
        self: &Arc<Self>,
        store: Arc<dyn JobStore>,
        elected: Option<LeaderInfo>,
        driver: &Arc<Driver>,
    ) -> Result<()> {
        let (over, counters) = (CancellationToken::new(), driver.cluster.counters.clone());
        let term = Arc::new(Term { store, over, elected, drivers: TaskTracker::new(), counters });
        let names = term.store.keys().await?;
        let stem = |name: &str, part| Some(name.strip_suffix(part)?.strip_suffix('.')?.to_owned());
        let keys: BTreeSet<String> = names.iter().filter_map(|name| stem(name, JOB)).collect();
        let store = term.store.as_ref();
        let reads = stream::iter(keys).map(|key| async move {
            let key = Key(key);
            key.get::<StoredJob>(store, JOB).await.map(|job| (key, job))
        });
        let (mut jobs, mut unfinished, mut needed) = (VecDeque::new(), Vec::new(), HashSet::new());
        for (key, job) in reads.buffered(CONCURRENT_READS).try_collect::<Vec<_>>().await? {
            let has_ended = job.as_ref().is_ok_and(|job| job.status.outcome.is_some());
            needed.extend(PARTS.iter().filter(|part| !has_ended || **part != SPEC).map(|part| key.of(part)));
            match job.map(|job| JobRecord::restore(&term, key, job)) {
                Ok((record, checkpoint)) => {
                    let record = Arc::new(record);
                    unfinished.extend((!has_ended).then(|| (Arc::clone(&record), checkpoint)));
                    jobs.push_back(record);
                }
                Err(error) => warn!("A stored job is passed over. {error}"),
            }
        }
        let is_stray = |name: &String| !needed.contains(name) && PARTS.iter().any(|part| stem(name, part).is_some());
        term.remove(&names.into_iter().filter(is_stray).collect::<Vec<_>>()).await;

        // No call sees a job before its driver is ready for the client.
        {
            let mut state = self.state.lock();
            for (record, checkpoint) in unfinished {
                self.spawn(&term, Arc::clone(driver).resume(record, checkpoint));
            }
            *state = State { term: Some(Arc::clone(&term)), leader: None, jobs };
        }
        self.forget_oldest(&term).await;
        Ok(())
    }

    /// Stops every job without ending it, and stands by.
    pub async fn end_term(&self) {
        let Some(term) = std::mem::take(&mut *self.state.lock()).term else { return };
        term.over.cancel();
        term.drivers.close();
        let _ = tokio::time::timeout(CLEAR_UP_TIME, term.drivers.wait()).await;
    }

    /// Ends the jobs that no other scheduler could resume.
    pub async fn kill_transient_jobs(&self) {
        let jobs = self.all();
        futures::future::join_all(jobs.iter().filter(|job| !job.traits.is_durable).map(|job| job.kill())).await;
    }

    /// Runs what ends a job, and then trims the history.
    pub(super) fn spawn(self: &Arc<Self>, term: &Arc<Term>, work: impl Future<Output = ()> + Send + 'static) {
        let (registry, own) = (Arc::clone(self), Arc::clone(term));
        term.drivers.spawn(async move {
            work.await;
            registry.forget_oldest(&own).await;
        });
    }

    async fn forget_oldest(&self, term: &Term) {
        let mut keys = Vec::new();
        {
            let jobs = &mut self.state.lock().jobs;
            let mut excess = jobs.iter().filter(|job| job.has_ended()).count().saturating_sub(self.limits.remembered);
            jobs.retain(|job| {
                let goes = excess > 0 && job.has_ended();
                if goes {
                    excess -= 1;
                    keys.extend(PARTS.map(|part| job.key.of(part)));
                }
                !goes
            });
        }
        term.remove(&keys).await;
    }

    /// The job's record, and whether it is new.
    pub(super) fn enter(
        &self,
        term: &Arc<Term>,
        id: JobId,
        name: String,
        traits: Traits,
    ) -> Result<(Arc<JobRecord>, bool), Status> {
        let mut state = self.state.lock();
        if !state.term.as_ref().is_some_and(|current| Arc::ptr_eq(current, term)) {
            return Err(Status::unavailable("This scheduler no longer leads"));
        }
        if let Some(known) = state.jobs.iter().find(|job| job.id == id) {
            return Ok((Arc::clone(known), false));
        }
        let most = self.limits.running;
        if state.jobs.iter().filter(|job| !job.has_ended()).count() >= most {
            let message = format!("The cluster is at its limit of {most} jobs (--max-jobs). Submit again later.");
            return Err(Status::resource_exhausted(message));
        }
        let job = Arc::new(JobRecord::new(term, id, name, traits));
        state.jobs.push_back(Arc::clone(&job));
        Ok((job, true))
    }

    pub(super) fn withdraw(&self, job: &Arc<JobRecord>) {
        self.state.lock().jobs.retain(|other| !Arc::ptr_eq(other, job));
    }

    pub fn find(&self, id: &JobId) -> Result<Arc<JobRecord>, Status> {
        let found = self.state.lock().jobs.iter().find(|job| job.id == *id).cloned();
        self.term()?;
        found.ok_or_else(|| Status::not_found(format!("There is no job `{id}`. `headrace jobs list` shows the ids.")))
    }

    /// None, on a standby.
    pub fn all(&self) -> Vec<Arc<JobRecord>> {
        self.state.lock().jobs.iter().cloned().collect()
    }

    pub fn running_count(&self) -> usize {
        self.state.lock().jobs.iter().filter(|job| !job.has_ended()).count()
    }
}
