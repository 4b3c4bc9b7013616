//! Finding the scheduler that leads.

use std::time::{Duration, Instant};

use futures::future::select_all;
use headrace_plan::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::jobs::{JobsClient, Role, WhoLeads};
use crate::transport::{self, Connection, call_error};
use crate::{Address, Credentials};

/// How long a cluster may be without a leader before its clients give up.
pub const ELECTION_PATIENCE: Duration = Duration::from_secs(60);
const ASK_INTERVAL: Duration = Duration::from_millis(400);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Most calls end sooner, and so cost the standbys nothing.
const FIRST_DOUBT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Leader {
    pub connection: Connection,
    /// Rises with each election. It is `None` for a scheduler that runs alone.
    pub epoch: Option<i64>,
    /// The one that it was reached by.
    pub address: Address,
}

/// A cluster's schedulers.
#[derive(Clone)]
pub struct Schedulers {
    pub addresses: Vec<Address>,
    pub credentials: Credentials,
}

/// The latest that was heard at an address.
#[derive(Clone)]
enum Heard {
    Nothing,
    Standby,
    Failure(Error),
}

impl Schedulers {
    /// Asks all at once, since a frozen one takes connections and never answers. Waits out an election, and for
    /// as long as `patience` also waits for any scheduler to answer at all.
    pub async fn leader(&self, patience: Duration) -> Result<Leader> {
        let started = Instant::now();
        let heard: Vec<_> = self.addresses.iter().map(|_| Mutex::new(Heard::Nothing)).collect();
        let asking =
            self.addresses.iter().zip(&heard).map(|(address, heard)| Box::pin(self.keep_asking(address, None, heard)));
        let give_up = async {
            loop {
                sleep(ASK_INTERVAL / 20).await;
                let heard: Vec<Heard> = heard.iter().map(|heard| heard.lock().clone()).collect();
                if let Some(error) = verdict(heard, started.elapsed(), patience) {
                    return error;
                }
            }
        };
        tokio::select! {
            (leader, ..) = select_all(asking) => Ok(leader),
            error = give_up => Err(error),
        }
    }

    /// Waits until another leads in place of `leader`, which may be frozen or cut off with its calls still open.
    pub async fn successor(&self, leader: &Leader) -> Leader {
        let others: Vec<&Address> = self.addresses.iter().filter(|address| **address != leader.address).collect();
        if leader.epoch.is_none() || others.is_empty() {
            return std::future::pending().await;
        }
        sleep(FIRST_DOUBT).await;
        let heard = Mutex::new(Heard::Nothing);
        select_all(others.into_iter().map(|address| Box::pin(self.keep_asking(address, leader.epoch, &heard)))).await.0
    }

    async fn keep_asking(&self, address: &Address, after: Option<i64>, heard: &Mutex<Heard>) -> Leader {
        let mut known = None;
        loop {
            match self.ask(address, known.take()).await {
                Ok((connection, Role::Leader { epoch })) if after.is_none() || epoch > after => {
                    return Leader { connection, epoch, address: address.clone() };
                }
                Ok((connection, role)) => {
                    *heard.lock() = Heard::Standby;
                    known = Some(connection);
                    if let Role::Standby(Some(named)) = role
                        && Some(named.epoch) > after
                        && !self.addresses.contains(&named.address)
                        && let Ok(Ok((connection, Role::Leader { epoch }))) =
                            timeout(FIRST_DOUBT, self.ask(&named.address, None)).await
                    {
                        return Leader { connection, epoch, address: named.address };
                    }
                }
                Err(error) => *heard.lock() = Heard::Failure(error),
            }
            sleep(ASK_INTERVAL).await;
        }
    }

    async fn ask(&self, address: &Address, known: Option<Connection>) -> Result<(Connection, Role)> {
        let answer = async {
            let connection = match known {
                Some(connection) => connection,
                None => transport::connect(address, &self.credentials).await?,
            };
            let role = JobsClient::new(connection.clone()).role(WhoLeads).await.map_err(|s| call_error(&s))?;
            Ok((connection, role.into_inner()))
        };
        let silent = |_| Err(Error::failed(format!("Nothing answers at {address} (it timed out).")));
        timeout(ANSWER_TIMEOUT, answer).await.unwrap_or_else(silent)
    }
}

/// Why to stop looking for a leader, if it is time to.
fn verdict(heard: Vec<Heard>, waited: Duration, patience: Duration) -> Option<Error> {
    let failure = |heard| if let Heard::Failure(error) = heard { Some(error) } else { None };
    let Some(failures) = heard.into_iter().map(failure).collect::<Option<Vec<Error>>>() else {
        let seconds = ELECTION_PATIENCE.as_secs();
        let message = format!("No scheduler has led the cluster for {seconds} s. Check that they can reach etcd.");
        return (waited > ELECTION_PATIENCE).then(|| Error::failed(message));
    };
    if let Some(refusal) = failures.iter().find(|error| error.kind != ErrorKind::Failed) {
        return Some(refusal.clone());
    }
    let messages: Vec<String> = failures.into_iter().map(|error| error.message).collect();
    (waited > patience).then(|| Error::failed(messages.join(" ")))
}
