//! What Prometheus reads.

use std::time::Duration;

use headrace_proto::tasks::TaskOutput;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cluster::Cluster;
use crate::trace::TaskState;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByState = Family<[(&'static str, &'static str); 1], Counter>;

/// Clones count into the same numbers.
#[derive(Clone)]
pub struct Counters {
    jobs: ByState,
    job_seconds: Histogram,
    tasks: ByState,
    task_seconds: Histogram,
    rows: Counter,
    shuffled_bytes: Counter,
    fetched_bytes: Counter,
    spilled_bytes: Counter,
    pub lost_executors: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        let jobs = ByState::default();
        // A series that appears only with its first failure hides that failure from `increase`.
        for state in ["succeeded", "failed", "killed"] {
            jobs.get_or_create(&[("state", state)]).inc_by(0);
        }
        Self {
            jobs,
            job_seconds: Histogram::new(exponential_buckets(0.25, 4.0, 9)),
            tasks: ByState::default(),
            task_seconds: Histogram::new(exponential_buckets(1.0 / 64.0, 4.0, 9)),
            rows: Counter::default(),
            shuffled_bytes: Counter::default(),
            fetched_bytes: Counter::default(),
            spilled_bytes: Counter::default(),
            lost_executors: Counter::default(),
        }
    }
}

impl Counters {
    pub fn count_job(&self, state: &'static str, seconds: f64) {
        self.jobs.get_or_create(&[("state", state)]).inc();
        self.job_seconds.observe(seconds);
    }

    pub fn count_task(&self, state: TaskState, time: Duration) {
        let state = match state {
            TaskState::Running => return,
            TaskState::Succeeded => "succeeded",
            TaskState::Failed => "failed",
            TaskState::Lost => "lost",
            TaskState::Overtaken => "overtaken",
            TaskState::Cancelled => "cancelled",
        };
        self.tasks.get_or_create(&[("state", state)]).inc();
        self.task_seconds.observe(time.as_secs_f64());
    }

    pub fn count_output(&self, output: &TaskOutput) {
        self.rows.inc_by(output.rows_read);
        self.shuffled_bytes.inc_by(output.partitions.iter().map(|size| size.bytes).sum());
        self.fetched_bytes.inc_by(output.bytes_fetched);
        self.spilled_bytes.inc_by(output.operators.iter().map(|operator| operator.spilled_bytes).sum());
    }
}

pub fn render(cluster: &Cluster, running_jobs: usize, is_leader: bool) -> Result<String, std::fmt::Error> {
    let (load, counters) = (cluster.load(), cluster.counters.clone());
    let mut all = Registry::with_prefix("headrace");
    for (name, help, value) in [
        ("wanted_cores", "Cores that running and queued work could use", load.wanted_cores(running_jobs)),
        ("cores", "Cores of the executors that take tasks", load.cores),
        ("busy_cores", "Cores that tasks hold", load.busy_cores),
        ("waiting_partitions", "Partitions that could run and have no core", load.waiting_partitions),
        ("executors", "Executors that take tasks", load.executors),
        ("draining_executors", "Executors that are about to leave", load.draining_executors),
        ("running_jobs", "Jobs that have not ended", running_jobs),
        ("leader", "1 if this scheduler runs the jobs, 0 if it stands by", is_leader.into()),
    ] {
        all.register(name, help, ConstGauge::new(value as i64));
    }
    all.register("jobs", "Jobs that have ended", counters.jobs);
    all.register("job_seconds", "How long jobs took", counters.job_seconds);
    all.register("tasks", "Attempts at tasks that have ended", counters.tasks);
    all.register("task_seconds", "How long attempts at tasks took", counters.task_seconds);
    all.register("read_rows", "Rows that tasks have read", counters.rows);
    all.register("shuffled_bytes", "Bytes that tasks have left for later stages", counters.shuffled_bytes);
    all.register("fetched_bytes", "Bytes that tasks have read from other executors", counters.fetched_bytes);
    all.register("spilled_bytes", "Bytes that operators have spilled to disk", counters.spilled_bytes);
    all.register("lost_executors", "Executors that left without draining", counters.lost_executors);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &all).map(|()| text)
}
