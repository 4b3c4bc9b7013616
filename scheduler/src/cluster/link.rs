//! The scheduler's end of an executor's call.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ballista_core::execution_plans::compute_global_output_partition_ids;
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::StreamExt;
use futures::stream::BoxStream;
use headrace_functions::errors::OrError;
use headrace_plan::{Error, Result};
use headrace_proto::tasks::{AttemptId, FromExecutor, Task, TaskFailure, Tasks, ToExecutor, VERSION};
use headrace_proto::transport;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::info;

use super::Cluster;
use super::graph::Work;
use super::members::Order;

pub struct TaskService(pub Arc<Cluster>);

#[tonic::async_trait]
impl Tasks for TaskService {
    type WorkStream = BoxStream<'static, Result<ToExecutor, Status>>;

    async fn work(&self, request: Request<Streaming<FromExecutor>>) -> Result<Response<Self::WorkStream>, Status> {
        let mut reports = request.into_inner();
        let Some(FromExecutor::Hello(hello)) = reports.message().await? else {
            return Err(Status::invalid_argument("An executor must introduce itself first."));
        };
        if hello.version != VERSION {
            let theirs = hello.version;
            return Err(Status::failed_precondition(format!("The scheduler is Headrace {VERSION}, not {theirs}.")));
        }
        let (orders, outbox) = mpsc::unbounded_channel();
        let (cluster, id) = (Arc::clone(&self.0), hello.id.clone());
        info!(executor = id, cores = hello.cores, "An executor joined.");
        cluster.post(move |dispatcher| dispatcher.members.add(hello, orders));
        tokio::spawn(relay_reports(Arc::clone(&cluster), id, reports));
        let commands =
            UnboundedReceiverStream::new(outbox).filter_map(move |order| std::future::ready(command(&cluster, order)));
        Ok(Response::new(commands.map(Ok).boxed()))
    }
}

async fn relay_reports(cluster: Arc<Cluster>, executor: String, mut reports: Streaming<FromExecutor>) {
    while let Ok(Some(report)) = reports.message().await {
        let id = executor.clone();
        match report {
            FromExecutor::Progress { tasks, reserved_bytes } => {
                cluster.post(move |dispatcher| dispatcher.note_progress(&id, tasks, reserved_bytes));
            }
            FromExecutor::Finished(attempt, outcome) => {
                cluster.post(move |dispatcher| dispatcher.finish(attempt, outcome))
            }
            FromExecutor::Draining => {
                info!(executor, "An executor is draining.");
                cluster.post(move |dispatcher| dispatcher.members.drain(&id));
            }
            FromExecutor::Hello(_) => break,
        }
    }
    cluster.post(move |dispatcher| dispatcher.leave(&executor));
}

/// `None` for a task that cannot be sent, which fails its job.
fn command(cluster: &Cluster, order: Order) -> Option<ToExecutor> {
    let (attempt, job, work) = match order {
        Order::Plain(command) => return Some(command),
        Order::Run { attempt, job, work } => (attempt, job, work),
    };
    let encoded = catch_unwind(AssertUnwindSafe(|| encode(cluster, attempt, job, &work)));
    match encoded.unwrap_or_else(|_| Err(Error::internal("encoding a task panicked"))) {
        Ok(task) => Some(ToExecutor::Run(task)),
        Err(error) => {
            cluster.post(move |dispatcher| dispatcher.finish(attempt, Err(TaskFailure::Fatal(error))));
            None
        }
    }
}

fn encode(cluster: &Cluster, attempt: AttemptId, job: String, work: &Work) -> Result<Task> {
    let own = restrict_plan_to_partitions(Arc::clone(&work.plan), &work.partitions).or_error()?;
    let plan = physical_plan_to_bytes_with_extension_codec(own, &cluster.codec).or_error()?;
    transport::check_size(plan.len(), "A task")?;
    let outputs = compute_global_output_partition_ids(&work.plan, &work.partitions);
    Ok(Task {
        attempt,
        job,
        stage: work.stage as u32,
        plan: plan.into(),
        first_partition: work.partitions.first().map_or(0, |first| *first as u32),
        partitions: outputs.into_iter().map(|partition| partition as u32).collect(),
        superseded: work.superseded.clone(),
    })
}
