//! Seeded property tests: every query gives DataFusion's own answer, however it is run.

mod data;
mod joins;
mod queries;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use data::Table;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect_partitioned, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::DefaultPhysicalExtensionCodec;
use itertools::Itertools;

use crate::{Mode, OperatorCodec, install, keep_partitions};

/// One way to run a query. The default is DataFusion's own.
#[derive(Debug, Clone, Copy, Default)]
struct Setup {
    mode: Option<Mode>,
    memory: Option<usize>,
    broadcast_limit: usize,
}

const PIPELINED: Setup = Setup { mode: Some(Mode::Pipelined), memory: None, broadcast_limit: 0 };
const STAGED: Setup = Setup { mode: Some(Mode::Staged), ..PIPELINED };
const SPILLING: Setup = Setup { memory: Some(256 << 10), ..PIPELINED };

struct Outcome {
    rows: Vec<String>,
    plan: String,
    spilled_bytes: usize,
}

impl Setup {
    async fn run(self, tables: &[Table], sql: &str) -> Outcome {
        let mut config = SessionConfig::new().with_target_partitions(3).with_round_robin_repartition(false);
        config.options_mut().optimizer.enable_dynamic_filter_pushdown = false;
        config.options_mut().optimizer.hash_join_single_partition_threshold = self.broadcast_limit;
        config.options_mut().optimizer.hash_join_single_partition_threshold_rows = self.broadcast_limit;
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(memory) = self.memory {
            runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(memory)));
        }
        let builder = SessionStateBuilder::new_with_default_features().with_config(config);
        let builder = self.mode.into_iter().fold(builder.with_runtime_env(runtime.build_arc().unwrap()), install);
        let session = SessionContext::new_with_state(builder.build());
        for (table, name) in tables.iter().zip(["t", "u"]) {
            session.register_table(name, Arc::clone(table)).unwrap();
        }
        let mut plan = session.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        if self.mode == Some(Mode::Staged) || self.memory.is_some() {
            // As a write does, so that the partitions themselves must be in order.
            plan = keep_partitions(plan).unwrap();
        }
        if self.mode == Some(Mode::Staged) {
            let codec = OperatorCodec::new(Arc::new(DefaultPhysicalExtensionCodec {}));
            let bytes = physical_plan_to_bytes_with_extension_codec(plan, &codec).unwrap();
            plan = physical_plan_from_bytes_with_extension_codec(&bytes, &session.task_ctx(), &codec).unwrap();
        }
        let batches = collect_partitioned(Arc::clone(&plan), session.task_ctx()).await;
        let batches = batches.unwrap_or_else(|error| panic!("{sql} with {self:?}: {error}"));
        let mut rows: Vec<_> = batches.iter().flatten().flat_map(lines).collect();
        if !sql.contains("FROM t ORDER BY") {
            rows.sort();
        }
        assert_eq!(
            session.runtime_env().memory_pool.reserved() * usize::from(self.memory.is_some()),
            0,
            "{sql} kept memory"
        );
        Outcome {
            rows,
            plan: displayable(plan.as_ref()).indent(false).to_string(),
            spilled_bytes: spilled_bytes(&plan),
        }
    }
}

fn lines(batch: &RecordBatch) -> Vec<String> {
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join("|")).collect()
}

fn spilled_bytes(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0);
    own + plan.children().into_iter().map(spilled_bytes).sum::<usize>()
}

/// Checks that each setup's plan contains `marker` and gives DataFusion's answer. Returns the bytes spilled.
async fn check(tables: &[Table], sql: &str, marker: &str, setups: &[Setup]) -> usize {
    let expected = Setup::default().run(tables, sql).await.rows;
    let mut spilled_bytes = 0;
    for setup in setups {
        let outcome = setup.run(tables, sql).await;
        assert!(outcome.plan.contains(marker), "{sql} has no {marker}:\n{}", outcome.plan);
        let difference = outcome.rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        assert_eq!((difference, outcome.rows.len()), (None, expected.len()), "{sql} with {setup:?}");
        spilled_bytes += outcome.spilled_bytes;
    }
    spilled_bytes
}
