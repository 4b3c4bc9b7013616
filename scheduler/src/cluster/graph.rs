//! Ballista's record of one plan: which stages can run, where their outputs lie, and what a loss undoes.
//!
//! A task is bound here to no executor, since it may be running on two. Ballista hears of an executor when the
//! task has succeeded there.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::{self as ballista, job_status, task_status};
use ballista_core::serde::scheduler::ExecutorMetadata;
use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, StaticExecutionGraph, create_task_info};
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use headrace_plan::{Error, Result};
use headrace_proto::tasks::{AttemptId, Hello, InputLost, PartitionSize};

use super::lineage::{self, Broken};
use crate::stages::{SharingPlanner, Stages};
use crate::trace::StageState;

/// A stage that finds its input missing this often starts the whole plan again.
const MOST_LOST_INPUTS: usize = 4;

pub struct Graph {
    ballista: ExecutionGraphBox,
    /// By stage and stage attempt.
    inputs: HashMap<(usize, usize), Inputs>,
    /// Finished stages still name the outputs of these executors, which matters when such a stage runs again.
    departed: Vec<String>,
}

struct Inputs {
    superseded: Vec<AttemptId>,
    /// The shuffled bytes that each partition reads.
    bytes: Vec<u64>,
}

/// A task: some partitions of a stage.
pub struct Work {
    pub stage: usize,
    /// How often the stage has been rolled back or run again.
    pub round: usize,
    task: usize,
    /// The whole stage's.
    pub plan: Arc<dyn ExecutionPlan>,
    pub partitions: Vec<usize>,
    pub cores: u32,
    pub superseded: Vec<AttemptId>,
    pub input_bytes: u64,
}

impl Graph {
    pub fn new(stages: &Stages) -> Result<Self> {
        let (id, plan, config) = (JobId::new(""), Arc::clone(&stages.plan), Arc::new(stages.config.clone()));
        let graph = StaticExecutionGraph::new("", &id, "", "", plan, 0, config, &mut SharingPlanner, None);
        let mut ballista: ExecutionGraphBox = Box::new(graph.map_err(Error::internal)?);
        ballista.revive();
        Ok(Self { ballista, inputs: HashMap::new(), departed: Vec::new() })
    }

    /// Numbered from 1, each after those that it reads.
    pub fn stages(&self) -> &HashMap<usize, ExecutionStage> {
        self.ballista.stages()
    }

    /// The partitions that could start now.
    pub fn waiting(&self) -> usize {
        self.ballista.available_tasks()
    }

    /// Takes up to `cores` waiting partitions of one stage.
    pub fn bind(&mut self, cores: u32) -> Result<Option<Work>, Broken> {
        let done: Vec<usize> = self.stages().keys().copied().filter(|stage| self.is_done(*stage)).collect();
        let Some(stage) = self.ballista.fetch_running_stage(&[]) else { return Ok(None) };
        // A shared stage may run again for only some of its readers, and Ballista refuses to tell the finished ones.
        stage.output_links.retain(|reader| !done.contains(reader));
        let is_one_task = gathers_partitions(stage.plan.children()[0]);
        let most = if headrace_engine::is_seeded(&stage.plan) { 1 } else { cores as usize };
        let partitions = stage.pending.next_slice(if is_one_task { usize::MAX } else { most });
        let cores = if is_one_task { 1 } else { partitions.len() as u32 };
        let (id, round, task) = (stage.stage_id, stage.stage_attempt_num, stage.task_infos.len());
        let mut info = create_task_info(String::new(), task);
        info.global_input_partition_ids.clone_from(&partitions);
        stage.task_infos.push(info);

        let Some(ExecutionStage::Running(stage)) = self.ballista.stages().get(&id) else { return Ok(None) };
        if !self.inputs.contains_key(&(id, round)) {
            let mut bytes = vec![0; stage.partitions];
            add_shuffled_bytes(stage.plan.as_ref(), &mut bytes);
            self.inputs
                .insert((id, round), Inputs { superseded: lineage::superseded_inputs(&self.ballista, stage)?, bytes });
        }
        let inputs = &self.inputs[&(id, round)];
        let input_bytes = partitions.iter().map(|partition| inputs.bytes[*partition]).sum();
        let (plan, superseded) = (Arc::clone(&stage.plan), inputs.superseded.clone());
        Ok(Some(Work { stage: id, round, task, plan, partitions, cores, superseded, input_bytes }))
    }

    /// The task's stage, unless the task has been settled or its stage rolled back.
    pub fn awaits(&self, work: &Work) -> Option<&RunningStage> {
        let ExecutionStage::Running(stage) = self.stages().get(&work.stage)? else { return None };
        let is_running = matches!(stage.task_infos.get(work.task)?.task_status, task_status::Status::Running(_));
        (is_running && stage.stage_attempt_num == work.round).then_some(stage)
    }

    pub fn succeed(
        &mut self,
        work: &Work,
        on: &Hello,
        attempt: AttemptId,
        sizes: &[PartitionSize],
    ) -> Result<(), Broken> {
        let output = |size: &PartitionSize| ballista::ShuffleWritePartition {
            partition_id: size.partition.into(),
            num_rows: size.rows,
            num_bytes: size.bytes,
            file_id: Some(attempt.0),
            ..Default::default()
        };
        let partitions = sizes.iter().map(output).collect();
        let success = ballista::SuccessfulTask { executor_id: on.id.clone(), partitions, ..Default::default() };
        self.report(work, Some(on), task_status::Status::Successful(success))
    }

    /// Puts the task's partitions back among the waiting.
    pub fn retry(&mut self, work: &Work) -> Result<(), Broken> {
        self.fail(work, FailedReason::IoError(ballista::IoError {}))
    }

    /// Rolls the task's stage back, until all that `lost.executor` made of its input is there again.
    pub fn lose_input(&mut self, work: &Work, lost: &InputLost) -> Result<(), Broken> {
        let (executor_id, map_stage_id) = (lost.executor.clone(), lost.stage);
        let missing = ballista::FetchPartitionError { executor_id, map_stage_id, map_partition_id: 0 };
        self.fail(work, FailedReason::FetchPartitionError(missing))?;
        if matches!(self.ballista.status().status, Some(job_status::Status::Failed(_))) {
            return Err(Broken(lost.to_string()));
        }
        self.forget_departed()
    }

    /// Has the outputs on `executor` that are still to be read made again.
    pub fn lose_executor(&mut self, executor: &str) -> Result<(), Broken> {
        self.departed.push(executor.to_owned());
        self.forget_departed()
    }

    /// Whether the stage's output is the result, or has a reader that is not done.
    pub fn is_still_read(&self, stage: usize) -> bool {
        let readers = self.stages().get(&stage).map(ExecutionStage::output_links).unwrap_or_default();
        readers.is_empty() || !readers.iter().all(|reader| self.is_done(*reader))
    }

    fn is_done(&self, stage: usize) -> bool {
        matches!(self.stages().get(&stage), Some(ExecutionStage::Successful(_)))
    }

    /// The last stage's tasks, once all stages are done.
    pub fn result(&self) -> Option<Result<Vec<&ballista::SuccessfulTask>, Broken>> {
        self.ballista.is_successful().then(|| lineage::current_tasks(&self.ballista, self.stages().len()))
    }

    /// A stage's state, and how many of its partitions have their output.
    pub fn standing(&self, stage: usize) -> (StageState, usize) {
        match self.stages().get(&stage) {
            Some(ExecutionStage::Successful(stage)) => (StageState::Done, stage.partitions),
            Some(ExecutionStage::Running(stage)) => {
                let done = stage
                    .task_infos
                    .iter()
                    .filter(|task| matches!(task.task_status, task_status::Status::Successful(_)));
                (StageState::Running, done.map(|task| task.global_input_partition_ids.len()).sum())
            }
            _ => (StageState::Waiting, 0),
        }
    }

    fn forget_departed(&mut self) -> Result<(), Broken> {
        let departed = self.departed.clone();
        self.change(|graph| {
            let mut has_changed = true;
            while std::mem::take(&mut has_changed) {
                for executor in &departed {
                    has_changed |= !graph.reset_stages_on_lost_executor(executor)?.0.is_empty();
                }
            }
            Ok(())
        })
    }

    fn fail(&mut self, work: &Work, reason: FailedReason) -> Result<(), Broken> {
        let failure = ballista::FailedTask { retryable: true, failed_reason: Some(reason), ..Default::default() };
        self.report(work, None, task_status::Status::Failed(failure))
    }

    fn report(&mut self, work: &Work, from: Option<&Hello>, status: task_status::Status) -> Result<(), Broken> {
        let executor = ExecutorMetadata {
            id: from.map(|hello| hello.id.clone()).unwrap_or_default(),
            host: from.map(|hello| hello.flight.host.clone()).unwrap_or_default(),
            port: from.map_or(0, |hello| hello.flight.port),
            grpc_port: 0,
            specification: Default::default(),
            os_info: Default::default(),
        };
        let status = ballista::TaskStatus {
            stage_id: work.stage as u32,
            stage_attempt_num: work.round as u32,
            task_id: work.task as u32,
            status: Some(status),
            ..Default::default()
        };
        self.change(|graph| graph.update_task_status(&executor, vec![status], usize::MAX, MOST_LOST_INPUTS).map(drop))
    }

    /// Finishing a stage runs optimiser rules on the next, and their panic must not take other jobs with it.
    fn change(
        &mut self,
        change: impl FnOnce(&mut ExecutionGraphBox) -> ballista_core::error::Result<()>,
    ) -> Result<(), Broken> {
        let changed =
            catch_unwind(AssertUnwindSafe(|| change(&mut self.ballista).map(|()| _ = self.ballista.revive())));
        changed.map_err(|_| Broken("Ballista panicked.".to_owned()))?.map_err(|error| Broken(error.to_string()))
    }
}

/// Whether some operator narrows the stage to one partition, so that it cannot be shared between tasks.
fn gathers_partitions(node: &Arc<dyn ExecutionPlan>) -> bool {
    !node.is::<ShuffleReaderExec>()
        && (node.output_partitioning().partition_count() == 1
            || matches!(node.children().as_slice(), [input] if gathers_partitions(input)))
}

fn add_shuffled_bytes(node: &dyn ExecutionPlan, bytes: &mut [u64]) {
    let reader = node.downcast_ref::<ShuffleReaderExec>();
    if let Some(reader) = reader.filter(|reader| !reader.broadcast && reader.partition.len() == bytes.len()) {
        for (total, locations) in bytes.iter_mut().zip(&reader.partition) {
            let sizes =
                locations.iter().map(|location| -> ballista::PartitionStats { location.partition_stats.into() });
            *total += sizes.map(|size| size.num_bytes as u64).sum::<u64>();
        }
    }
    node.children().into_iter().for_each(|input| add_shuffled_bytes(input.as_ref(), bytes));
}
