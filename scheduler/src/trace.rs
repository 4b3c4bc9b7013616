//! What a job's stages and tasks have done, in the detail that its page shows.

mod flow_stages;
mod stage;

use std::collections::VecDeque;
use std::sync::Arc;

use headrace_engine::describe_operators;
use headrace_plan::job::Progress;
use headrace_plan::profile::StageMark;
use headrace_plan::secrets::Secrets;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub use stage::{StageDetail, StageState, TaskState};

/// The latest are kept.
const MOST_QUERIES: usize = 100;
/// What a job that has ended keeps, over all its stages.
const MOST_SEALED_TASKS: usize = 500;
const MOST_SEALED_OPERATORS: usize = 1000;

pub type Query = Arc<Mutex<QueryDetail>>;

/// Milliseconds since 1970.
pub fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

pub struct JobTrace {
    pub id: String,
    /// Those of the query that was resolved last.
    marks: Mutex<Arc<[StageMark]>>,
    queries: Mutex<VecDeque<Query>>,
    secrets: Mutex<Secrets>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobDetail {
    pub queries: Vec<QueryDetail>,
}

/// One run of one plan.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueryDetail {
    /// From 1, within the job.
    pub number: usize,
    pub started: i64,
    pub ended: Option<i64>,
    pub stages: Vec<StageDetail>,
    #[serde(skip)]
    marks: Arc<[StageMark]>,
}

impl JobTrace {
    pub fn restored(id: &str, detail: JobDetail) -> Arc<Self> {
        let queries = shared(detail);
        Arc::new(Self {
            id: id.to_owned(),
            marks: Mutex::default(),
            queries: Mutex::new(queries),
            secrets: Mutex::default(),
        })
    }

    /// Keeps the job's secrets out of the plans that are shown and stored.
    pub fn hide(&self, secrets: Secrets) {
        *self.secrets.lock() = secrets;
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets.lock().redact(text)
    }

    pub fn mark_stages(&self, marks: Vec<StageMark>) {
        *self.marks.lock() = marks.into();
    }

    pub(crate) fn begin_query(&self, stages: Vec<StageDetail>) -> Query {
        let mut queries = self.queries.lock();
        let number = queries.back().map_or(0, |last| last.lock().number) + 1;
        let marks = Arc::clone(&self.marks.lock());
        let query = Arc::new(Mutex::new(QueryDetail { number, started: now(), ended: None, stages, marks }));
        if queries.len() == MOST_QUERIES {
            queries.pop_front();
        }
        queries.push_back(Arc::clone(&query));
        query
    }

    pub fn detail(&self) -> JobDetail {
        let mut queries: Vec<QueryDetail> = self.queries.lock().iter().map(|query| query.lock().clone()).collect();
        let secrets = self.secrets.lock().clone();
        for query in &mut queries {
            query.stages.iter_mut().for_each(StageDetail::count_running_tasks);
            flow_stages::name(&mut query.stages, &query.marks);
            for stage in &mut query.stages {
                let texts =
                    stage.operators.iter_mut().map(|line| &mut line.operator.text).chain(&mut stage.flow_stages);
                texts.for_each(|text| *text = secrets.redact(text));
            }
        }
        JobDetail { queries }
    }

    /// Cuts the detail of a job that has ended down to what its history keeps: the longest tasks, and the plans of the
    /// longest stages.
    pub fn seal(&self) -> JobDetail {
        // The dispatcher may not yet have heard that a cancelled job's query is over.
        self.queries.lock().iter().for_each(|query| query.lock().end());
        let mut detail = self.detail();
        let mut stages: Vec<&mut StageDetail> = detail.queries.iter_mut().flat_map(|query| &mut query.stages).collect();
        stages.sort_by(|a, b| b.totals.task_seconds.total_cmp(&a.totals.task_seconds));
        let (mut tasks, mut operators, count) = (MOST_SEALED_TASKS, MOST_SEALED_OPERATORS, stages.len());
        for stage in stages {
            tasks -= stage.keep_longest_tasks(tasks.min(MOST_SEALED_TASKS.div_ceil(count).max(8)));
            stage.operators.truncate(operators);
            operators -= stage.operators.len();
        }
        detail.queries.iter_mut().for_each(|query| query.marks = Arc::default());
        *self.queries.lock() = shared(detail.clone());
        self.mark_stages(Vec::new());
        self.hide(Secrets::default());
        detail
    }
}

fn shared(detail: JobDetail) -> VecDeque<Query> {
    detail.queries.into_iter().map(|query| Arc::new(Mutex::new(query))).collect()
}

impl QueryDetail {
    /// Ballista numbers stages from 1, with no gaps.
    pub(crate) fn stage(&mut self, number: usize) -> &mut StageDetail {
        &mut self.stages[number - 1]
    }

    pub(crate) fn end(&mut self) {
        self.ended.get_or_insert_with(now);
        self.stages.iter_mut().for_each(StageDetail::stop);
    }

    /// That of the earliest stage that is running.
    pub(crate) fn progress(&self) -> Option<Progress> {
        let running = self.stages.iter().find(|stage| stage.state == StageState::Running)?;
        let done = self.stages.iter().filter(|stage| stage.state == StageState::Done).count();
        Some(Progress { stage: done + 1, stages: self.stages.len(), reading: running.reading() })
    }

    pub(crate) fn analysis(&self) -> String {
        let describe = |stage: &StageDetail| {
            let (tasks, executors) = (stage.totals.tasks.values().sum::<usize>(), stage.totals.tasks.len());
            let seconds = stage.started.zip(stage.ended).map_or(0.0, |(start, end)| (end - start) as f64 / 1e3);
            format!(
                "Stage {} of {}: {seconds:.3} s, tasks: {tasks}, executors: {executors}, slowest task: {:.3} s, shuffled: {}\n{}",
                stage.number,
                self.stages.len(),
                stage.slowest.seconds,
                datafusion::common::human_readable_size(stage.totals.shuffle_bytes_written as usize),
                describe_operators(&stage.operators.iter().map(|line| line.operator.clone()).collect::<Vec<_>>()),
            )
        };
        self.stages.iter().map(describe).collect::<Vec<_>>().join("\n")
    }
}
