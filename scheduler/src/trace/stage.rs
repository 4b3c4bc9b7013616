//! One stage's tasks, and their sums.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use headrace_plan::job::Reading;
use headrace_plan::profile::Operator;
use headrace_proto::jobs::StageStatus;
use headrace_proto::tasks::{AttemptId, TaskOutput, TaskProgress};
use serde::{Deserialize, Serialize};

use super::now;

/// Of the tasks that have ended, at least the longest this many are kept.
const KEPT_TASKS: usize = 500;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StageState {
    #[default]
    Waiting,
    Running,
    Done,
    Stopped,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    #[default]
    Running,
    Succeeded,
    Failed,
    /// With its executor, or with its input.
    Lost,
    /// Another attempt at the same task finished first.
    Overtaken,
    Cancelled,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StageDetail {
    pub number: usize,
    /// The stages that it reads.
    pub inputs: Vec<usize>,
    /// The labels of the Flow's stages that it carries out.
    pub flow_stages: Vec<String>,
    pub state: StageState,
    pub partitions: usize,
    pub done_partitions: usize,
    pub reading: Reading,
    /// When its inputs were there, when its first task began, and when its last ended.
    pub ready: Option<i64>,
    pub started: Option<i64>,
    pub ended: Option<i64>,
    /// Over the tasks that succeeded.
    pub totals: StageStatus,
    pub input_bytes: u64,
    pub slowest: Slowest,
    /// Tasks that failed, were lost or overtaken, or whose output was lost.
    pub repeated_tasks: usize,
    pub operators: Vec<PlanLine>,
    pub tasks: Vec<TaskDetail>,
    #[serde(skip)]
    running: BTreeMap<AttemptId, (TaskDetail, Vec<Operator>)>,
    /// Whether `operators` are those that executors run, rather than the scheduler's outline.
    #[serde(skip)]
    is_measured: bool,
    #[serde(skip)]
    done_rows: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Slowest {
    pub executor: String,
    pub seconds: f64,
    pub rows: u64,
    pub input_bytes: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanLine {
    pub operator: Operator,
    /// Places in the stage's `flow_stages`.
    pub flow_stages: Vec<usize>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskDetail {
    pub executor: String,
    pub first_partition: usize,
    pub partitions: usize,
    pub state: TaskState,
    /// A second attempt at a straggler.
    pub is_copy: bool,
    pub started: i64,
    pub ended: Option<i64>,
    pub reading: Reading,
}

impl StageDetail {
    pub fn new(number: usize, inputs: Vec<usize>, partitions: usize, outline: Vec<Operator>) -> Self {
        Self { number, inputs, partitions, operators: plan_lines(outline), ..Self::default() }
    }

    /// Takes over the state and the count of finished partitions that Ballista has.
    pub fn stand(&mut self, (state, done_partitions): (StageState, usize)) {
        if done_partitions < self.done_partitions {
            self.repeated_tasks += self.done_partitions - done_partitions;
            self.done_rows = self.done_rows / self.done_partitions as u64 * done_partitions as u64;
        }
        (self.state, self.done_partitions) = (state, done_partitions);
        match state {
            StageState::Running => (self.ready, self.ended) = (self.ready.or(Some(now())), None),
            StageState::Done => self.ended = self.ended.or(Some(now())),
            StageState::Waiting | StageState::Stopped => {}
        }
    }

    pub fn stop(&mut self) {
        while let Some(attempt) = self.running.keys().next() {
            self.end_task(*attempt, TaskState::Cancelled);
        }
        if self.state != StageState::Done {
            self.state = StageState::Stopped;
            self.ended = self.ended.or(self.started.map(|_| now()));
        }
    }

    pub fn start_task(&mut self, attempt: AttemptId, executor: &str, partitions: &[usize], is_copy: bool) {
        let task = TaskDetail {
            executor: executor.to_owned(),
            first_partition: partitions.first().copied().unwrap_or(0),
            partitions: partitions.len(),
            is_copy,
            started: now(),
            ..TaskDetail::default()
        };
        self.started.get_or_insert(task.started);
        self.running.insert(attempt, (task, Vec::new()));
    }

    pub fn advance_task(&mut self, TaskProgress { attempt, reading, operators }: TaskProgress) {
        if !self.is_measured && operators.first().is_some_and(|root| !root.text.is_empty()) {
            let blank = |ran: &Operator| Operator { depth: ran.depth, text: ran.text.clone(), ..Operator::default() };
            (self.operators, self.is_measured) = (plan_lines(operators.iter().map(blank).collect()), true);
        }
        if let Some((task, measured)) = self.running.get_mut(&attempt) {
            task.reading = reading;
            if !operators.is_empty() {
                *measured = operators;
            }
        }
    }

    /// Counts a task's success, and tells whether all partitions now have their output.
    pub fn add_output(&mut self, attempt: AttemptId, output: TaskOutput, input_bytes: u64) -> bool {
        let TaskOutput { partitions, rows_read, bytes_fetched, operators } = output;
        self.totals.spilled_bytes += operators.iter().map(|operator| operator.spilled_bytes).sum::<u64>();
        self.advance_task(TaskProgress { attempt, reading: Reading { rows: rows_read, fraction: 1.0 }, operators });
        let Some((task, _)) = self.running.get(&attempt) else { return true };
        let seconds = (now() - task.started).max(0) as f64 / 1e3;
        *self.totals.tasks.entry(task.executor.clone()).or_default() += 1;
        self.totals.rows_read += rows_read;
        self.totals.shuffle_bytes_written += partitions.iter().map(|size| size.bytes).sum::<u64>();
        self.totals.shuffle_bytes_fetched += bytes_fetched;
        self.totals.task_seconds += seconds;
        self.input_bytes += input_bytes;
        if seconds >= self.slowest.seconds {
            self.slowest = Slowest { executor: task.executor.clone(), seconds, rows: rows_read, input_bytes };
        }
        self.done_rows += rows_read;
        self.done_partitions += task.partitions;
        self.done_partitions >= self.partitions
    }

    pub fn end_task(&mut self, attempt: AttemptId, state: TaskState) {
        let Some((task, measured)) = self.running.remove(&attempt) else { return };
        match state {
            TaskState::Failed | TaskState::Lost | TaskState::Overtaken => self.repeated_tasks += 1,
            TaskState::Running | TaskState::Succeeded | TaskState::Cancelled => add_to(&mut self.operators, &measured),
        }
        self.tasks.push(TaskDetail { state, ended: Some(now()), ..task });
        if self.tasks.len() == 2 * KEPT_TASKS {
            self.keep_longest_tasks(KEPT_TASKS);
        }
    }

    /// Gives the number kept.
    pub fn keep_longest_tasks(&mut self, most: usize) -> usize {
        self.tasks.sort_by_key(|task| Reverse(task.ended.unwrap_or(i64::MAX) - task.started));
        self.tasks.truncate(most);
        self.tasks.len()
    }

    /// How long a task that reads `input_bytes` of shuffle data should take, once half of the stage is there to judge by.
    /// A task that is slow because it has more to read would be as slow anywhere.
    pub fn expected_seconds(&self, input_bytes: u64) -> Option<f64> {
        if self.done_partitions * 2 < self.partitions {
            return None;
        }
        let tasks = self.totals.tasks.values().sum::<usize>().max(1) as f64;
        let relative_size = input_bytes as f64 / (self.input_bytes as f64 / tasks).max(1.0);
        Some(self.totals.task_seconds / tasks * relative_size.max(1.0))
    }

    pub fn reading(&self) -> Reading {
        let (mut rows, mut partitions) = (self.done_rows, self.done_partitions as f32);
        // Most of the work on shuffled rows comes after the last has been read.
        let weight = if self.inputs.is_empty() { 1.0 } else { 0.5 };
        for (task, _) in self.running.values().filter(|(task, _)| !task.is_copy) {
            rows += task.reading.rows;
            partitions += weight * task.reading.fraction * task.partitions as f32;
        }
        Reading { rows, fraction: (partitions / self.partitions as f32).min(1.0) }
    }

    /// Folds the running tasks into a copy that is to be shown.
    pub fn count_running_tasks(&mut self) {
        // A stage of a job that has ended has its reading already.
        if self.reading == Reading::default() {
            self.reading = self.reading();
        }
        for (task, measured) in std::mem::take(&mut self.running).into_values() {
            add_to(&mut self.operators, &measured);
            self.tasks.push(task);
        }
    }
}

fn plan_lines(operators: Vec<Operator>) -> Vec<PlanLine> {
    operators.into_iter().map(|operator| PlanLine { operator, flow_stages: Vec::new() }).collect()
}

fn add_to(lines: &mut [PlanLine], measured: &[Operator]) {
    if lines.len() == measured.len() {
        lines.iter_mut().zip(measured).for_each(|(line, operator)| line.operator.add(operator));
    }
}
