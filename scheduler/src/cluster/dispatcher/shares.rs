//! Who gets the next core.
//!
//! A free core goes to the job that holds the fewest. That alone would leave a new job waiting for another's long
//! tasks, so it may also borrow a core on which such a task runs. The two then take turns, and no work is lost.

use std::collections::HashSet;
use std::time::Duration;

use super::{Dispatcher, RunId, RunState};
use crate::cluster::members::Member;

/// An executor lends a core once its youngest task has run this long. Shorter tasks free their cores soon enough.
const LONG_TASK: Duration = Duration::from_millis(200);

impl Dispatcher {
    pub(super) fn assign(&mut self) {
        while let Some(member) = self.members.next_free() {
            let (executor, free) = (member.hello.id.clone(), member.free_cores());
            let Some(run) = self.neediest(|_| true) else { return };
            let rivals = self.runs.values().filter(|run| run.waiting > 0).count() as u32;
            self.start(run, &executor, free.div_ceil(rivals));
        }
        if self.members.cores == 0 {
            self.use_draining();
        } else {
            self.lend();
        }
    }

    fn cores_of(&self, run: &RunState) -> u32 {
        self.held.get(&run.job.id).copied().unwrap_or(0)
    }

    fn neediest(&self, is_eligible: impl Fn(&RunState) -> bool) -> Option<RunId> {
        let waiting = self.runs.iter().filter(|(_, run)| run.waiting > 0 && is_eligible(run));
        waiting.min_by_key(|(_, run)| (self.cores_of(run), run.turn)).map(|(id, _)| *id)
    }

    /// A job may borrow up to half of an equal share, so that some room is left for the next one.
    fn lend(&mut self) {
        let jobs: HashSet<&str> =
            self.runs.values().filter(|run| !run.has_ended).map(|run| run.job.id.as_str()).collect();
        if jobs.len() < 2 {
            return;
        }
        let allowance = (self.members.cores / jobs.len() / 2).max(1) as u32;
        while let Some(run) = self.neediest(|run| self.cores_of(run) < allowance) {
            let lenders = self.members.by_id.values().filter(|member| can_lend(member));
            let Some(lender) = lenders.min_by_key(|member| member.busy_cores - member.hello.cores) else { return };
            self.start(run, &lender.hello.id.clone(), 1);
        }
    }

    /// With no other executor left, a draining one finishes the plans that it has begun rather than wait.
    fn use_draining(&mut self) {
        for executor in self.members.by_id.keys().cloned().collect::<Vec<_>>() {
            while let cores @ 1.. = self.members.by_id[&executor].free_cores()
                && let Some(run) = self.neediest(|run| run.placed.contains_key(&executor))
            {
                self.start(run, &executor, cores);
            }
        }
    }
}

/// Borrowers share the executor's memory too, so there are few of them.
fn can_lend(member: &Member) -> bool {
    let cores = member.hello.cores;
    !member.is_draining
        && (cores..cores + (cores / 2).max(2)).contains(&member.busy_cores)
        && member.running.values().next_back().is_some_and(|started| started.elapsed() >= LONG_TASK)
}
