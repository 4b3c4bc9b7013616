//! The scheduler's end of an executor's call. It asks Ballista for work on the executor's behalf.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::BALLISTA_PROTOCOL_VERSION;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{self as ballista, task_status};
use ballista_core::serde::scheduler::{ExecutorOperatingSystemSpecification, ExecutorSpecification};
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage};
use headrace_plan::job::Reading;
use headrace_proto::tasks::{
    AttemptId, FromExecutor, Hello, Task, TaskFailure, TaskOutput, Tasks, ToExecutor, VERSION,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::{info, warn};

use super::run::{Attempt, RunFailure, RunState};
use super::{Cluster, Member, lineage};

/// Ballista announces new stages, but not the tasks that it retries.
const RETRY_POLL: Duration = Duration::from_millis(200);
/// A poll is also how Ballista knows that an executor lives.
const IDLE_POLL: Duration = Duration::from_secs(60);

pub struct TaskService(pub Arc<Cluster>);

#[tonic::async_trait]
impl Tasks for TaskService {
    type WorkStream = UnboundedReceiverStream<Result<ToExecutor, Status>>;

    async fn work(&self, request: Request<Streaming<FromExecutor>>) -> Result<Response<Self::WorkStream>, Status> {
        let mut reports = request.into_inner();
        let Some(FromExecutor::Hello(hello)) = reports.message().await? else {
            return Err(Status::invalid_argument("An executor must introduce itself first."));
        };
        if hello.version != VERSION {
            let theirs = hello.version;
            return Err(Status::failed_precondition(format!("The scheduler is Headrace {VERSION}, not {theirs}.")));
        }
        let (commands, outbox) = mpsc::unbounded_channel();
        let cluster = Arc::clone(&self.0);
        cluster
            .executors
            .send_modify(|all| drop(all.insert(hello.id.clone(), Member { hello: hello.clone(), commands })));
        info!(executor = hello.id, cores = hello.cores, "An executor joined.");
        tokio::spawn(Link { cluster, hello, running: HashMap::new() }.serve(reports));
        Ok(Response::new(UnboundedReceiverStream::new(outbox)))
    }
}

struct Link {
    cluster: Arc<Cluster>,
    hello: Hello,
    /// Tasks hold their cores until the executor says that they have stopped.
    running: HashMap<AttemptId, Launched>,
}

struct Launched {
    run: Arc<RunState>,
    /// Names the task to Ballista; the outcome is filled in later.
    status: ballista::TaskStatus,
    cores: u32,
    started: Instant,
    is_cancelled: bool,
}

impl Link {
    async fn serve(mut self, mut reports: Streaming<FromExecutor>) {
        let mut changes = self.cluster.changes.subscribe();
        let cause = loop {
            self.cancel_unwanted().await;
            if let Err(status) = self.take_work().await {
                break status.message().to_owned();
            }
            let pause = if self.cluster.runs.lock().is_empty() { IDLE_POLL } else { RETRY_POLL };
            tokio::select! {
                report = reports.message() => match report {
                    Ok(Some(FromExecutor::Progress(readings))) => self.note_progress(readings),
                    Ok(Some(FromExecutor::Finished(attempt, outcome))) => self.finish(attempt, outcome).await,
                    Ok(Some(FromExecutor::Hello(_)) | None) | Err(_) => break "Its connection ended.".to_owned(),
                },
                _ = changes.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        };
        self.leave(cause).await;
    }

    async fn leave(self, reason: String) {
        let id = self.hello.id;
        warn!(executor = id, "An executor was lost. {reason}");
        self.cluster.executors.send_modify(|all| drop(all.remove(&id)));
        for run in self.cluster.runs.lock().values() {
            let mut record = run.record.lock();
            if record.attempts.values().any(|attempt| attempt.executor == id) {
                record.notes.push(format!("Lost {id}. What it had done is being done again."));
            }
        }
        let stopped = ballista::ExecutorStoppedParams { executor_id: id, reason };
        if let Err(status) = self.cluster.ballista.executor_stopped(Request::new(stopped)).await {
            warn!("Ballista did not hear of the loss: {}", status.message());
        }
    }

    async fn take_work(&mut self) -> Result<(), Status> {
        let Hello { id, flight, cores, .. } = &self.hello;
        let busy: u32 = self.running.values().map(|task| task.cores).sum();
        let poll = ballista::PollWorkParams {
            metadata: Some(ballista::ExecutorRegistration {
                id: id.clone(),
                host: Some(flight.host.clone()),
                port: flight.port.into(),
                grpc_port: 0,
                specification: Some(ExecutorSpecification::default().with_vcores(*cores).into()),
                os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
                ballista_protocol_version: BALLISTA_PROTOCOL_VERSION,
            }),
            num_free_vcores: cores.saturating_sub(busy),
            task_status: Vec::new(),
        };
        let tasks = self.cluster.ballista.poll_work(Request::new(poll)).await?.into_inner().tasks;
        if !tasks.is_empty() {
            // Ballista does not announce a stage that a poll has started.
            self.cluster.changes.send_replace(());
        }
        for task in tasks {
            self.launch(task).await;
        }
        Ok(())
    }

    /// Drops the task if its run has ended or its stage was rolled back since Ballista bound it.
    async fn launch(&mut self, task: ballista::TaskDefinition) -> Option<()> {
        let ballista::TaskDefinition { job_id, stage_id, stage_attempt_num, task_id, vcores_consumed, .. } = task;
        let run = Arc::clone(self.cluster.runs.lock().get(&job_id)?);
        let status = ballista::TaskStatus { job_id, stage_id, stage_attempt_num, task_id, ..Default::default() };
        let graph = run.graph(&self.cluster)?.read().await;
        let stage = stage_awaiting(&graph, &status)?;
        let runs = self.cluster.runs.lock();
        runs.get(&status.job_id)?;

        let mut record = run.record.lock();
        let key = (stage.stage_id, stage.stage_attempt_num);
        let superseded =
            match record.superseded.get(&key).cloned().map_or_else(|| lineage::superseded_inputs(&graph, stage), Ok) {
                Ok(superseded) => record.superseded.entry(key).or_insert(superseded).clone(),
                Err(broken) => {
                    record.failure.get_or_insert(broken.into());
                    return None;
                }
            };
        let attempt = AttemptId(self.cluster.next_number());
        let inputs = &stage.task_infos[task_id as usize].global_input_partition_ids;
        let (partitions, first_partition) = (inputs.len(), *inputs.first()? as u32);
        let executor = self.hello.id.clone();
        record.attempts.insert(attempt, Attempt { executor, stage: key, partitions, reading: Reading::default() });
        let task = Task {
            attempt,
            plan: task.plan,
            first_partition,
            partitions: task.global_output_partition_ids,
            superseded,
        };
        self.cluster.tell(&self.hello.id, ToExecutor::Run(task));
        let launched = Launched {
            run: Arc::clone(&run),
            status,
            cores: vcores_consumed,
            started: Instant::now(),
            is_cancelled: false,
        };
        self.running.insert(attempt, launched);
        Some(())
    }

    async fn cancel_unwanted(&mut self) {
        for (attempt, task) in &mut self.running {
            if !task.is_cancelled && !task.is_wanted(&self.cluster).await {
                task.is_cancelled = true;
                self.cluster.tell(&self.hello.id, ToExecutor::Cancel(*attempt));
            }
        }
    }

    fn note_progress(&self, readings: Vec<(AttemptId, Reading)>) {
        for (id, reading) in readings {
            if let Some(task) = self.running.get(&id) {
                task.run.record.lock().attempts.entry(id).and_modify(|attempt| attempt.reading = reading);
            }
        }
    }

    async fn finish(&mut self, attempt: AttemptId, outcome: Result<TaskOutput, TaskFailure>) {
        let Some(task) = self.running.remove(&attempt) else { return };
        if !task.is_wanted(&self.cluster).await {
            return;
        }
        let status = match outcome {
            Ok(output) => task_status::Status::Successful(self.succeed(attempt, &task, output)),
            Err(failure) => task_status::Status::Failed(fail(&task, failure)),
        };
        // One status for each call, since Ballista drops all that follow one that it cannot apply.
        let update = ballista::UpdateTaskStatusParams {
            executor_id: self.hello.id.clone(),
            task_status: vec![ballista::TaskStatus { status: Some(status), ..task.status }],
        };
        if let Err(status) = SchedulerGrpc::update_task_status(&self.cluster.ballista, Request::new(update)).await {
            task.run.record.lock().failure.get_or_insert(RunFailure::Lost(status.message().to_owned()));
        }
    }

    fn succeed(&self, attempt: AttemptId, task: &Launched, output: TaskOutput) -> ballista::SuccessfulTask {
        let TaskOutput { partitions, rows_read, bytes_fetched, bytes_spilled } = output;
        let mut record = task.run.record.lock();
        record.attempts.entry(attempt).and_modify(|done| done.reading = Reading { rows: rows_read, fraction: 1.0 });
        let stage = record.stages.entry(task.status.stage_id as usize).or_default();
        *stage.tasks.entry(self.hello.id.clone()).or_default() += 1;
        stage.rows_read += rows_read;
        stage.shuffle_bytes_written += partitions.iter().map(|size| size.bytes).sum::<u64>();
        stage.shuffle_bytes_fetched += bytes_fetched;
        stage.spilled_bytes += bytes_spilled;
        stage.task_seconds += task.started.elapsed().as_secs_f64();

        let partitions = partitions.into_iter().map(|size| ballista::ShuffleWritePartition {
            partition_id: size.partition.into(),
            num_rows: size.rows,
            num_bytes: size.bytes,
            file_id: Some(attempt.0),
            ..Default::default()
        });
        ballista::SuccessfulTask {
            executor_id: self.hello.id.clone(),
            partitions: partitions.collect(),
            ..Default::default()
        }
    }
}

impl Launched {
    async fn is_wanted(&self, cluster: &Cluster) -> bool {
        let is_live = cluster.runs.lock().contains_key(&self.status.job_id);
        match self.run.graph(cluster) {
            Some(graph) if is_live => stage_awaiting(&*graph.read().await, &self.status).is_some(),
            _ => false,
        }
    }
}

/// The task's stage, if Ballista still waits for the task.
fn stage_awaiting<'a>(graph: &'a ExecutionGraphBox, task: &ballista::TaskStatus) -> Option<&'a RunningStage> {
    let ExecutionStage::Running(stage) = graph.stages().get(&(task.stage_id as usize))? else { return None };
    let is_running =
        matches!(stage.task_infos.get(task.task_id as usize)?.task_status, task_status::Status::Running(_));
    (is_running && stage.stage_attempt_num == task.stage_attempt_num as usize).then_some(stage)
}

fn fail(task: &Launched, failure: TaskFailure) -> ballista::FailedTask {
    let error = failure.to_string();
    let mut record = task.run.record.lock();
    let retryable = matches!(failure, TaskFailure::Transient(_) | TaskFailure::Cancelled);
    if !matches!(failure, TaskFailure::Fatal(_)) {
        record.notes.push(format!("A task of stage {} failed. {error}", task.status.stage_id));
    }
    let reason = match failure {
        TaskFailure::Fatal(error) => {
            record.failure.get_or_insert(RunFailure::Fatal(error));
            FailedReason::ExecutionError(ballista::ExecutionError {})
        }
        TaskFailure::Transient(_) | TaskFailure::Cancelled => FailedReason::IoError(ballista::IoError {}),
        TaskFailure::InputLost(lost) => FailedReason::FetchPartitionError(ballista::FetchPartitionError {
            executor_id: lost.executor,
            map_stage_id: lost.stage,
            map_partition_id: 0,
        }),
    };
    ballista::FailedTask { error, retryable, count_to_failures: retryable, failed_reason: Some(reason) }
}
