//! What follows when a task ends or an executor leaves.

use headrace_plan::Error;
use headrace_proto::tasks::{AttemptId, TaskFailure, TaskOutput, ToExecutor};
use headrace_shuffle::Location;
use tracing::{info, warn};

use super::{Attempt, Dispatcher, News, RunId};
use crate::cluster::RunFailure;
use crate::trace::TaskState;

/// A partition that fails this often fails its job. One that kills its executor must not go on to kill them all.
const MOST_FAILURES: usize = 4;

impl Dispatcher {
    pub fn finish(&mut self, id: AttemptId, outcome: Result<TaskOutput, TaskFailure>) {
        let Some(Attempt { run, executor, work, .. }) = self.attempts.get(&id) else { return };
        let (run, executor, cores) = (*run, executor.clone(), work.cores);
        if self.runs.get(&run).is_some_and(|run| run.live.contains(&id)) {
            let settled = match outcome {
                Ok(output) => self.succeed(id, output),
                Err(failure) => self.fail(id, failure),
            };
            self.go_on(run, settled);
        } else {
            // It may have finished just as it was cancelled.
            self.members.tell(&executor, ToExecutor::Discard(vec![id]));
        }
        self.attempts.remove(&id);
        if let Some(member) = self.members.by_id.get_mut(&executor) {
            member.running.remove(&id);
            member.busy_cores -= cores;
            member.ended_tasks += 1;
        }
        self.members.offer(&executor);
    }

    pub fn leave(&mut self, executor: &str) {
        let Some(member) = self.members.remove(executor) else { return };
        let touched: Vec<RunId> =
            self.runs.iter().filter(|(_, run)| run.placed.contains_key(executor)).map(|(id, _)| *id).collect();
        let mut has_drained = member.is_draining;
        for id in touched {
            let Some(run) = self.runs.get_mut(&id).filter(|run| !run.has_ended) else { continue };
            if !member.is_draining || run.needs(executor) {
                has_drained = false;
                run.note(format!("Lost {executor}. What it had done is being done again."));
            }
            if self.members.cores == 0 {
                run.note("Waiting for an executor. Start one with `headrace executor`.".to_owned());
            }
            run.placed.remove(executor);
            let own: Vec<AttemptId> = member.running.keys().copied().filter(|id| run.live.contains(id)).collect();
            // Running out of time to drain is not the task's fault.
            let cause =
                (!member.is_draining).then(|| Error::failed("Its executor was lost, perhaps for want of memory."));
            let settled =
                own.into_iter().try_for_each(|attempt| self.try_again(attempt, TaskState::Lost, cause.clone()));
            let lose = |run: &mut super::RunState| Ok(run.graph.lose_executor(executor)?);
            let settled = settled.and_then(|()| self.runs.get_mut(&id).map_or(Ok(()), lose));
            self.go_on(id, settled.map(|()| Change::Stages));
        }
        member.running.keys().for_each(|attempt| _ = self.attempts.remove(attempt));
        if has_drained {
            info!(executor, "An executor drained and left.");
        } else {
            self.counters.lost_executors.inc();
            warn!(executor, "An executor was lost.");
        }
    }

    fn succeed(&mut self, id: AttemptId, output: TaskOutput) -> Result<Change, RunFailure> {
        let attempt = &self.attempts[&id];
        let (Some(run), Some(member)) = (self.runs.get_mut(&attempt.run), self.members.by_id.get(&attempt.executor))
        else {
            return Ok(Change::Task);
        };
        let (stage, twin) = (attempt.work.stage, attempt.twin);
        run.graph.succeed(&attempt.work, &member.hello, id, &output.partitions)?;
        self.counters.count_output(&output);
        let is_stage_done = run.query.lock().stage(stage).add_output(id, output, attempt.work.input_bytes);
        self.retire(id, TaskState::Succeeded);
        twin.into_iter().for_each(|twin| self.cancel(twin, TaskState::Overtaken));
        Ok(if is_stage_done { Change::Stages } else { Change::Task })
    }

    fn fail(&mut self, id: AttemptId, failure: TaskFailure) -> Result<Change, RunFailure> {
        let attempt = &self.attempts[&id];
        let Some(run) = self.runs.get_mut(&attempt.run) else { return Ok(Change::Task) };
        if !matches!(failure, TaskFailure::Fatal(_)) {
            run.note(format!("A task of stage {} failed on {}. {failure}", attempt.work.stage, attempt.executor));
        }
        let error = match failure {
            TaskFailure::Fatal(error) => {
                self.retire(id, TaskState::Failed);
                return Err(RunFailure::Fatal(error));
            }
            TaskFailure::InputLost(lost) => {
                run.graph.lose_input(&attempt.work, &lost)?;
                self.retire(id, TaskState::Failed);
                return Ok(Change::Stages);
            }
            TaskFailure::Transient(error) => error,
            TaskFailure::Cancelled => Error::failed(TaskFailure::Cancelled),
        };
        self.try_again(id, TaskState::Failed, Some(error)).map(|()| Change::Task)
    }

    /// Has the attempt's task run again, unless a twin is at it. A `cause` counts towards [`MOST_FAILURES`].
    fn try_again(&mut self, id: AttemptId, state: TaskState, cause: Option<Error>) -> Result<(), RunFailure> {
        self.retire(id, state);
        let Attempt { run, work, twin, .. } = &self.attempts[&id];
        let Some(run) = self.runs.get_mut(run) else { return Ok(()) };
        if twin.is_some_and(|twin| run.live.contains(&twin)) {
            return Ok(());
        }
        if let Some(cause) = cause {
            for partition in &work.partitions {
                let failures = run.failures.entry((work.stage, *partition)).or_default();
                *failures += 1;
                if *failures == MOST_FAILURES {
                    let message = format!("A task of stage {} failed {failures} times. {}", work.stage, cause.message);
                    return Err(RunFailure::Fatal(Error { message, ..cause }));
                }
            }
        }
        Ok(run.graph.retry(work)?)
    }

    fn go_on(&mut self, id: RunId, settled: Result<Change, RunFailure>) {
        match (settled, self.runs.get_mut(&id)) {
            (Err(failure), _) => self.end(id, Err(failure)),
            (Ok(Change::Task), Some(run)) if !run.live.is_empty() => run.waiting = run.graph.waiting(),
            (Ok(_), _) => self.review(id),
        }
    }

    /// Follows a change in a run's stages: cancels the tasks of those rolled back, and sees whether it has ended.
    pub(super) fn review(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| !run.has_ended) else { return };
        run.waiting = run.graph.waiting();
        run.query.lock().stages.iter_mut().for_each(|stage| stage.stand(run.graph.standing(stage.number)));
        let is_unwanted = |attempt: &AttemptId| run.graph.awaits(&self.attempts[attempt].work).is_none();
        let unwanted: Vec<AttemptId> = run.live.iter().copied().filter(is_unwanted).collect();
        let is_stuck = run.waiting == 0 && unwanted.len() == run.live.len();
        unwanted.into_iter().for_each(|attempt| self.cancel(attempt, TaskState::Lost));
        if let Some(result) = self.result(id) {
            self.end(id, result);
        } else if is_stuck {
            self.end(id, Err(RunFailure::Lost("Its stages could not be repaired.".to_owned())));
        }
    }

    fn result(&self, id: RunId) -> Option<Result<Vec<Location>, RunFailure>> {
        let graph = &self.runs.get(&id)?.graph;
        Some(graph.result()?.map_err(RunFailure::from).and_then(|tasks| {
            let mut locations = Vec::new();
            for task in tasks {
                for output in &task.partitions {
                    let gone = || RunFailure::Lost(format!("Executor {} was lost with the result.", task.executor_id));
                    locations.push(Location {
                        executor: task.executor_id.clone(),
                        address: self.members.by_id.get(&task.executor_id).ok_or_else(gone)?.hello.flight.clone(),
                        stage: graph.stages().len() as u32,
                        attempt: AttemptId(output.file_id.unwrap_or_default()),
                        partition: output.partition_id as u32,
                        rows: output.num_rows,
                        bytes: output.num_bytes,
                    });
                }
            }
            locations.sort_by_key(|location| location.partition);
            Ok(locations)
        }))
    }

    /// Stops a run's tasks. Its outputs stay until it is withdrawn.
    pub(super) fn end(&mut self, id: RunId, outcome: Result<Vec<Location>, RunFailure>) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| !run.has_ended) else { return };
        (run.has_ended, run.waiting) = (true, 0);
        let (live, query, news) = (run.live.clone(), run.query.clone(), run.news.clone());
        live.into_iter().for_each(|attempt| self.cancel(attempt, TaskState::Cancelled));
        query.lock().end();
        let _ = news.send(News::Ended(outcome));
    }
}

/// How far an outcome reaches. Most touch one task, and must cost nothing for each of the others.
enum Change {
    Task,
    Stages,
}
