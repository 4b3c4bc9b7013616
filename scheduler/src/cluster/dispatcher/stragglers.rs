//! Starts a second attempt at a task that is far slower than the others of its stage. The first to finish counts.

use std::sync::Arc;
use std::time::Duration;

use headrace_proto::tasks::AttemptId;

use super::{Attempt, Dispatcher};

/// A copy of a shorter task would seldom pay for itself.
const LEAST_TIME: Duration = Duration::from_secs(3);
const SLOWER_BY: f64 = 3.0;

impl Dispatcher {
    /// Uses only cores that no waiting task wants.
    pub(super) fn copy_stragglers(&mut self) {
        if self.members.next_free().is_none() {
            return;
        }
        let candidates = self.runs.values().filter(|run| run.may_copy_tasks).flat_map(|run| &run.live);
        let stragglers: Vec<AttemptId> = candidates.copied().filter(|id| self.straggles(&self.attempts[id])).collect();
        for id in stragglers {
            self.copy(id);
        }
    }

    fn straggles(&self, attempt: &Attempt) -> bool {
        let elapsed = attempt.started.elapsed();
        if attempt.twin.is_some() || elapsed < LEAST_TIME {
            return false;
        }
        let mut query = self.runs[&attempt.run].query.lock();
        let expected = query.stage(attempt.work.stage).expected_seconds(attempt.work.input_bytes);
        expected.is_some_and(|seconds| elapsed.as_secs_f64() > seconds * SLOWER_BY)
    }

    fn copy(&mut self, id: AttemptId) -> Option<()> {
        let Attempt { run, executor: slow, work, .. } = &self.attempts[&id];
        let other =
            self.members.all_free().find(|other| other.hello.id != *slow && other.free_cores() >= work.cores)?;
        let (run, other, work) = (*run, other.hello.id.clone(), Arc::clone(work));
        self.runs[&run].note(format!("A task of stage {} is slow on {slow}, so {other} runs it too.", work.stage));
        let copy = self.launch(run, &other, work, Some(id));
        self.attempts.get_mut(&id)?.twin = copy;
        Some(())
    }
}
