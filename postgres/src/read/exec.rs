//! The scan operator, and its encoding.

use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io, vec};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{TryStreamExt, stream};
use headrace_functions::errors::{OrError, to_datafusion};
use headrace_functions::types::to_arrow_schema;
use headrace_plan::{Error, Field, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio_postgres::CopyOutStream;

use super::Mapping;
use super::decode::Decoder;
use super::slices::{Slices, Snapshot};
use crate::connection::Connection;
use crate::session::{CONNECTION_FAILED, Session, fault};

const MOST_BATCH_BYTES: usize = 16 << 20;

/// All that an executor needs to know of a scan, apart from its slices.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub connection: Connection,
    pub zone: String,
    pub setup: Option<String>,
    pub snapshot: Option<Snapshot>,
    /// These three are SQL.
    pub values: String,
    pub from: String,
    pub filters: Vec<String>,
    pub limit: Option<usize>,
    pub fields: Vec<Field>,
    pub mapping: Mapping,
    pub estimated_rows: Option<usize>,
    /// For plans that users read.
    pub label: String,
}

/// Reads the slices whose conditions are the rows of its one child. Each partition has a connection.
pub struct PostgresScanExec {
    request: Arc<Request>,
    slices: Arc<dyn ExecutionPlan>,
    /// In the driver, it keeps the snapshot for as long as the plan may run.
    holder: Option<Arc<Session>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PostgresScanExec {
    fn new(request: Arc<Request>, slices: Arc<dyn ExecutionPlan>, holder: Option<Arc<Session>>) -> Self {
        let rows = EquivalenceProperties::new(to_arrow_schema(&request.fields));
        let partitioning = Partitioning::UnknownPartitioning(slices.output_partitioning().partition_count());
        let properties = PlanProperties::new(rows, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { request, slices, holder, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }

    pub fn plan(request: Request, slices: Slices, partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let share = |conditions: &[String]| {
            let conditions: ArrayRef = Arc::new(StringArray::from_iter_values(conditions));
            RecordBatch::try_from_iter([("slice", conditions)]).map(|batch| vec![batch])
        };
        let shares = slices.conditions.chunks(slices.conditions.len().div_ceil(partitions)).map(share);
        let shares = shares.collect::<Result<Vec<_>, _>>().or_error()?;
        let conditions = MemorySourceConfig::try_new_exec(&shares, shares[0][0].schema(), None).or_error()?;
        Ok(Arc::new(Self::new(Arc::new(request), conditions, slices.holder.map(Arc::new))))
    }
}

impl fmt::Debug for PostgresScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for PostgresScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { connection, label, fields, filters, limit, .. } = self.request.as_ref();
        let columns = fields.iter().map(|field| &field.name).format(", ");
        write!(f, "PostgresScanExec: {connection}, {label}, columns=[{columns}]")?;
        if !filters.is_empty() {
            write!(f, ", filters=[{}]", filters.join(", "))?;
        }
        limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}

impl ExecutionPlan for PostgresScanExec {
    fn name(&self) -> &str {
        "PostgresScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.slices]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let [slices] = children.as_slice() else { return internal_err!("a scan has one child") };
        Ok(Arc::new(Self::new(Arc::clone(&self.request), Arc::clone(slices), self.holder.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (request, batch_rows) = (Arc::clone(&self.request), context.session_config().batch_size());
        let (slices, holder) = (self.slices.execute(partition, context)?, self.holder.clone());
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches = async move {
            let slices = collect(slices).await.or_error()?;
            let conditions = slices.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
            let conditions = conditions.map(str::to_owned).collect();
            let reader = Reader::open(request, conditions, batch_rows).await?;
            drop(holder);
            Ok::<_, Error>(stream::try_unfold(reader, Reader::next))
        };
        let batches = stream::once(batches).try_flatten().inspect_ok(move |batch| output_rows.add(batch.num_rows()));
        // An executor has a task tried again after an I/O error.
        let carry = |error: Error| match error.class.as_deref() {
            Some(CONNECTION_FAILED) => DataFusionError::IoError(io::Error::other(error)),
            _ => to_datafusion(error),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(carry))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> PlanResult<Arc<Statistics>> {
        let shares = args.partition().map_or(1, |_| self.slices.output_partitioning().partition_count().max(1));
        let rows =
            self.request.estimated_rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows.div_ceil(shares)));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

struct Reader {
    request: Arc<Request>,
    session: Session,
    conditions: vec::IntoIter<String>,
    rows: Option<Pin<Box<CopyOutStream>>>,
    decoder: Decoder,
    batch_rows: usize,
}

impl Reader {
    async fn open(request: Arc<Request>, conditions: Vec<String>, batch_rows: usize) -> Result<Self> {
        let session = Session::open(&request.connection).await?;
        if let Some(setup) = &request.setup {
            session.run(setup).await?;
        }
        session.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY", &request.zone).await?;
        if let Some(snapshot) = &request.snapshot {
            snapshot.join(&session).await?;
        }
        let decoder = Decoder::new(&request.fields, request.mapping)?;
        Ok(Self { request, session, conditions: conditions.into_iter(), rows: None, decoder, batch_rows })
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.decoder.rows < self.batch_rows && self.decoder.bytes < MOST_BATCH_BYTES {
            if let Some(rows) = &mut self.rows {
                match rows.try_next().await.map_err(fault)? {
                    Some(row) => self.decoder.push(&row)?,
                    None => self.rows = None,
                }
            } else if let Some(slice) = self.conditions.next() {
                let Request { values, from, filters, limit, .. } = self.request.as_ref();
                let condition = filters.iter().chain([&slice]).join(" AND ");
                let limit = limit.map_or("ALL".to_owned(), |rows| rows.to_string());
                let sql = format!(
                    "COPY (SELECT {values} FROM {from} WHERE {condition} LIMIT {limit}) TO STDOUT (FORMAT binary)"
                );
                self.rows = Some(Box::pin(self.session.client.copy_out(&sql).await.map_err(fault)?));
            } else {
                break;
            }
        }
        if self.decoder.rows == 0 {
            self.session.close().await;
            return Ok(None);
        }
        Ok(Some((self.decoder.flush()?, self)))
    }
}

/// Carries a scan to executors, with its password.
#[derive(Debug)]
pub struct PostgresCodec;

impl PhysicalExtensionCodec for PostgresCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<()> {
        let scan =
            node.downcast_ref::<PostgresScanExec>().ok_or_else(|| internal_datafusion_err!("not PostgreSQL's"))?;
        serde_json::to_writer(buffer, &scan.request).map_err(|error| to_datafusion(Error::internal(error)))
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (Ok(request), [slices]) = (serde_json::from_slice(buffer), inputs) else {
            return internal_err!("a scan of PostgreSQL is malformed");
        };
        Ok(Arc::new(PostgresScanExec::new(request, Arc::clone(slices), None)))
    }
}
