//! Runs a graph's nodes: in order, some at once, again if they fail, and never after a failed input.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use headrace_plan::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;

use crate::Task;
use crate::graph::Graph;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What a run needs from the program around it.
pub trait Backend: Sync {
    /// Runs `task` as a job called `name`, and returns its answer, which is JSON.
    fn perform(&self, name: &str, task: &Task) -> Result<String>;

    /// Shows a line of progress.
    fn say(&self, line: &str);

    /// Whether the user has asked to stop.
    fn is_interrupted(&self) -> bool;
}

pub fn ask<T: DeserializeOwned>(backend: &dyn Backend, name: &str, task: &Task) -> Result<T> {
    serde_json::from_str(&backend.perform(name, task)?).map_err(Error::internal)
}

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub workers: usize,
    pub retries: u32,
    /// After a failure, nodes that do not depend on it still start.
    pub continues_on_error: bool,
}

impl Policy {
    /// One node at a time, and every node that can run.
    pub(crate) const THOROUGH: Self = Self { workers: 1, retries: 0, continues_on_error: true };
}

pub enum Outcome {
    /// With a few words on what it did.
    Done(String),
    Failed(Error),
    /// With the reason.
    Skipped(String),
}

pub struct Ended {
    pub outcome: Outcome,
    pub started: DateTime<Utc>,
    pub took: Duration,
}

pub struct Run<'a> {
    pub graph: &'a Graph,
    pub policy: Policy,
    pub backend: &'a dyn Backend,
}

impl Run<'_> {
    /// Runs `work` for the `chosen` nodes, which are in order, and tells `record` how each ended. An input that
    /// is not chosen counts as done. Fails if any node did.
    pub fn nodes(
        &self,
        chosen: &[usize],
        work: impl Fn(usize) -> Result<String> + Sync,
        mut record: impl FnMut(usize, &Ended) -> Result<()>,
    ) -> Result<()> {
        let mut waiting = chosen.to_vec();
        let mut unfinished: HashSet<usize> = chosen.iter().copied().collect();
        // Each node that failed or was skipped, with the failure behind it.
        let mut broken: HashMap<usize, usize> = HashMap::new();
        let (mut failed, mut first_fault) = (Vec::<usize>::new(), None);
        let (mut running, mut is_cancelled) = (0, false);
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|threads| {
            while !waiting.is_empty() || running > 0 {
                is_cancelled |= self.backend.is_interrupted();
                let inputs = |node: &usize| self.graph.inputs(*node).iter();
                let ready = waiting.iter().position(|node| inputs(node).all(|input| !unfinished.contains(input)));
                let (node, ended) = match ready.filter(|_| running < self.policy.workers && !is_cancelled) {
                    Some(place) => {
                        let node = waiting.remove(place);
                        let halt = failed.first().filter(|_| !self.policy.continues_on_error);
                        let Some(&cause) = inputs(&node).find_map(|input| broken.get(input)).or(halt) else {
                            let (sender, work) = (sender.clone(), &work);
                            threads.spawn(move || drop(sender.send((node, self.attempt(node, work)))));
                            running += 1;
                            continue;
                        };
                        broken.insert(node, cause);
                        let outcome = Outcome::Skipped(format!("{} failed", self.graph.id(cause)));
                        (node, Ended { outcome, started: Utc::now(), took: Duration::ZERO })
                    }
                    None if running == 0 => break,
                    None => {
                        running -= 1;
                        receiver.recv().map_err(Error::internal)?
                    }
                };
                unfinished.remove(&node);
                if let Outcome::Failed(error) = &ended.outcome {
                    is_cancelled |= error.kind == ErrorKind::Cancelled;
                    broken.insert(node, node);
                    failed.push(node);
                    first_fault.get_or_insert_with(|| error.clone());
                }
                record(node, &ended)?;
                self.report(chosen.len() - unfinished.len(), chosen.len(), node, &ended);
            }
            Ok::<(), Error>(())
        })?;
        if is_cancelled {
            return Err(Error::cancelled());
        }
        let Some(fault) = first_fault else { return Ok(()) };
        let names: Vec<&str> = failed.iter().map(|node| self.graph.id(*node)).collect();
        let (done, skipped) = (chosen.len() - broken.len(), broken.len() - failed.len());
        let which = if failed.len() > 1 { " The first cause:" } else { "" };
        Err(Error::failed(format!("{} failed; {done} ran and {skipped} skipped.{which} {fault}", names.join(", "))))
    }

    fn attempt(&self, node: usize, work: &impl Fn(usize) -> Result<String>) -> Ended {
        let (started, clock) = (Utc::now(), Instant::now());
        let mut retries = 0;
        let outcome = loop {
            let result = catch_unwind(AssertUnwindSafe(|| work(node))).unwrap_or(Err(Error::internal("a panic")));
            match result {
                Ok(deed) => break Outcome::Done(deed),
                Err(error) if error.kind == ErrorKind::Cancelled || self.backend.is_interrupted() => {
                    break Outcome::Failed(Error::cancelled());
                }
                Err(error) if retries == self.policy.retries => break Outcome::Failed(error),
                Err(error) => {
                    retries += 1;
                    let (id, most) = (self.graph.id(node), self.policy.retries);
                    self.backend.say(&format!("{id}: retry {retries} of {most}, after: {error}"));
                    std::thread::sleep(RETRY_PAUSE);
                }
            }
        };
        Ended { outcome, started, took: clock.elapsed() }
    }

    fn report(&self, number: usize, count: usize, node: usize, ended: &Ended) {
        let text = match &ended.outcome {
            Outcome::Done(deed) => format!("{deed} ({:.2} s)", ended.took.as_secs_f64()),
            Outcome::Failed(error) => format!("failed: {error}"),
            Outcome::Skipped(reason) => format!("skipped, since {reason}"),
        };
        self.backend.say(&format!("[{number}/{count}] {}: {text}", self.graph.id(node)));
    }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
