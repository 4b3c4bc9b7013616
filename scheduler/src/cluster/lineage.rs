//! The rule that keeps a rerun from counting rows twice: whoever reads a stage sees exactly one
//! attempt's output for each of its partitions.
//!
//! Ballista hands each finished task's locations to the next stage at once, and does not take them back
//! when it reruns the whole stage. A finished stage's own list of tasks is right, so that list decides.

use std::collections::HashSet;

use ballista_core::serde::protobuf::{SuccessfulTask, task_status};
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage, StageOutput, TaskInfo};
use headrace_proto::tasks::AttemptId;

/// Ballista's records contradict each other, so the plan must start again.
#[derive(Debug, PartialEq, Eq)]
pub struct Broken(pub String);

/// The tasks whose outputs make up a finished stage.
pub fn current_tasks(graph: &ExecutionGraphBox, stage: usize) -> Result<Vec<&SuccessfulTask>, Broken> {
    match graph.stages().get(&stage) {
        Some(ExecutionStage::Successful(done)) => covering_tasks(&done.task_infos, done.partitions)
            .ok_or_else(|| Broken(format!("Stage {stage} does not have one output for each partition."))),
        _ => Err(Broken(format!("Stage {stage} was read before it had finished."))),
    }
}

fn covering_tasks(tasks: &[TaskInfo], partitions: usize) -> Option<Vec<&SuccessfulTask>> {
    let mut covered = Vec::new();
    let mut successes = Vec::new();
    for task in tasks {
        if let task_status::Status::Successful(success) = &task.task_status {
            covered.extend_from_slice(&task.global_input_partition_ids);
            successes.push(success);
        }
    }
    covered.sort_unstable();
    covered.into_iter().eq(0..partitions).then_some(successes)
}

/// The attempts that `stage` has been told to read, but must not.
pub fn superseded_inputs(graph: &ExecutionGraphBox, stage: &RunningStage) -> Result<Vec<AttemptId>, Broken> {
    let mut superseded = Vec::new();
    for (&producer, told) in &stage.inputs {
        let stale = stale_attempts(told, &current_tasks(graph, producer)?);
        superseded.extend(stale.ok_or_else(|| Broken(format!("Part of stage {producer}'s output went unrecorded.")))?);
    }
    Ok(superseded)
}

/// `None` unless `told` has each current output exactly once.
fn stale_attempts(told: &StageOutput, current: &[&SuccessfulTask]) -> Option<HashSet<AttemptId>> {
    let outputs = || current.iter().flat_map(|task| &task.partitions);
    let attempts: HashSet<Option<u64>> = outputs().map(|output| output.file_id).collect();
    let mut unseen: HashSet<_> = outputs().map(|output| (output.file_id, output.partition_id as usize)).collect();
    let mut stale = HashSet::new();
    for location in told.partition_locations.values().flatten() {
        if !attempts.contains(&location.file_id) {
            stale.insert(AttemptId(location.file_id?));
        } else if !unseen.remove(&(location.file_id, location.partition_id.partition_id)) {
            return None;
        }
    }
    unseen.is_empty().then_some(stale)
}

#[cfg(test)]
mod tests {
    use ballista_core::JobId;
    use ballista_core::serde::protobuf::ShuffleWritePartition;
    use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionId, PartitionLocation};
    use ballista_scheduler::state::execution_graph::create_task_info;

    use super::*;

    fn success(attempt: u64) -> SuccessfulTask {
        let output = ShuffleWritePartition { file_id: Some(attempt), ..Default::default() };
        SuccessfulTask { partitions: vec![output], ..Default::default() }
    }

    fn told(attempts: &[u64]) -> StageOutput {
        let mut output = StageOutput::new();
        for &attempt in attempts {
            output.add_partition(PartitionLocation {
                map_partition_id: 0,
                partition_id: PartitionId::new(&JobId::new("job"), 1, 0),
                executor_meta: ExecutorMetadata {
                    id: String::new(),
                    host: String::new(),
                    port: 0,
                    grpc_port: 0,
                    specification: Default::default(),
                    os_info: Default::default(),
                },
                partition_stats: Default::default(),
                file_id: Some(attempt),
                is_sort_shuffle: false,
            });
        }
        output
    }

    #[test]
    fn outputs_from_before_a_rerun_are_stale() {
        let current = [&success(3), &success(4)];
        assert_eq!(stale_attempts(&told(&[1, 3, 4]), &current), Some([AttemptId(1)].into()));
        assert_eq!(stale_attempts(&told(&[1, 3]), &current), None);
        assert_eq!(stale_attempts(&told(&[3, 3, 4]), &current), None);
    }

    #[test]
    fn each_partition_needs_exactly_one_success() {
        let done = |partitions: &[usize]| TaskInfo {
            task_status: task_status::Status::Successful(success(1)),
            global_input_partition_ids: partitions.to_vec(),
            ..create_task_info(String::new(), 0)
        };
        assert_eq!(covering_tasks(&[done(&[2, 0]), done(&[1])], 3).map(|tasks| tasks.len()), Some(2));
        assert!(covering_tasks(&[done(&[0, 1]), done(&[1, 2])], 3).is_none());
        assert!(covering_tasks(&[done(&[0, 1])], 3).is_none());
    }
}
