//! When this scheduler leads: always if it runs alone, and otherwise for one term after another.

use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use headrace_plan::Result;
use headrace_proto::Address;
use headrace_proto::jobs::LeaderInfo;
use headrace_proto::tasks::{FromExecutor, Tasks, ToExecutor};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use tracing::{info, warn};

use crate::jobs::{Driver, Registry};
use crate::store::{Disk, EtcdOptions, JobStore, Lease, Members, Nowhere};

/// Where a scheduler keeps its jobs.
pub enum Keeping {
    Etcd(EtcdOptions),
    Folder(PathBuf),
    /// In the user's state folder, under the scheduler's address.
    Default,
}

impl Keeping {
    /// Those that jobs must not read or write.
    pub fn folders(&self) -> Vec<PathBuf> {
        Vec::from_iter(match self {
            Self::Etcd(options) => options.tls_dir.clone(),
            Self::Folder(folder) => Some(folder.clone()),
            Self::Default => user_folder(),
        })
    }
}

fn user_folder() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("headrace"))
}

pub enum Election {
    Alone(Arc<dyn JobStore>),
    Etcd(Arc<Members>),
}

impl Election {
    /// `address` is `None` for a port that was picked at random, where no later scheduler would be looked for.
    pub fn new(keeping: Keeping, address: Option<&Address>) -> Result<Self> {
        let store: Arc<dyn JobStore> = match keeping {
            Keeping::Etcd(options) => return Ok(Self::Etcd(Arc::new(Members::new(options)?))),
            Keeping::Folder(folder) => Arc::new(Disk::open(&folder)?),
            Keeping::Default => {
                let folder = address.zip(user_folder());
                let folder = folder.map(|(at, state)| state.join(format!("scheduler-{}-{}", at.host, at.port)));
                match folder.map(|folder| Disk::open(&folder)) {
                    Some(Ok(disk)) => Arc::new(disk),
                    Some(Err(error)) => {
                        warn!("{error} Until then, jobs and their history end with this scheduler.");
                        Arc::new(Nowhere)
                    }
                    None => {
                        info!("Jobs and their history end with this scheduler. --state-dir would keep them.");
                        Arc::new(Nowhere)
                    }
                }
            }
        };
        Ok(Self::Alone(store))
    }

    /// Lets a scheduler that runs alone lead before its first call.
    pub async fn prepare(&self, registry: &Arc<Registry>, driver: &Arc<Driver>) -> Result<()> {
        match self {
            Self::Alone(store) => registry.begin_term(Arc::clone(store), None, driver).await,
            Self::Etcd(_) => Ok(()),
        }
    }

    /// Leads when it may, until `stop`. Jobs that can be resumed are then left to the next leader.
    pub async fn run(
        self,
        registry: &Arc<Registry>,
        driver: &Arc<Driver>,
        candidate: LeaderInfo,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Self::Etcd(members) = self else {
            stop.cancelled().await;
            registry.kill_transient_jobs().await;
            registry.end_term().await;
            return Ok(());
        };
        let mut former: Option<Arc<Lease>> = None;
        loop {
            let campaign = members.campaign(&candidate, former.as_deref(), |leader| registry.stand_by(leader));
            let Some(lease) = stop.run_until_cancelled(campaign).await.transpose()? else { return Ok(()) };
            let lease = &*former.insert(Arc::new(lease));
            let own = LeaderInfo { epoch: lease.epoch, ..candidate.clone() };
            let lead = async {
                registry.begin_term(Arc::clone(lease) as _, Some(own), driver).await?;
                info!(epoch = lease.epoch, "This scheduler leads the cluster.");
                stop.cancelled().await;
                registry.kill_transient_jobs().await;
                Ok(())
            };
            let stopped: Option<Result<()>> = tokio::select! {
                outcome = lead => (outcome.is_ok() || lease.check().is_ok()).then_some(outcome),
                () = lease.hold() => None,
            };
            lease.end();
            if let Some(outcome) = stopped {
                tokio::join!(registry.end_term(), lease.resign());
                return outcome;
            }
            warn!("This scheduler no longer leads the cluster, since it could not renew its lease.");
            registry.end_term().await;
        }
    }
}

/// Lets executors work for this scheduler only while it leads.
pub struct WhileLeading<T>(pub T, pub Arc<Registry>);

#[tonic::async_trait]
impl<T: Tasks> Tasks for WhileLeading<T> {
    type WorkStream = BoxStream<'static, Result<ToExecutor, Status>>;

    async fn work(&self, request: Request<Streaming<FromExecutor>>) -> Result<Response<Self::WorkStream>, Status> {
        let over = self.1.term()?.over.clone().cancelled_owned();
        Ok(self.0.work(request).await?.map(|commands| commands.take_until(over).boxed()))
    }
}
