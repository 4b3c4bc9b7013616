//! Sends Ballista's shuffle nodes to executors as ours.

use std::sync::Arc;

use ballista_core::execution_plans::{ShuffleReaderExec, ShuffleWriterExec, SortShuffleWriterExec};
use ballista_core::serde::protobuf;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use headrace_engine::FunctionCodec;
use headrace_proto::Address;
use headrace_proto::tasks::AttemptId;
use headrace_shuffle::{Location, ShuffleCodec, ShuffleReadExec, ShuffleWriteExec};

use super::fence::FenceExec;

#[derive(Debug)]
pub struct ExchangeEncoder(ShuffleCodec);

impl ExchangeEncoder {
    pub fn new(functions: FunctionCodec) -> Self {
        Self(ShuffleCodec::new(functions))
    }
}

impl PhysicalExtensionCodec for ExchangeEncoder {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let write = |by| Arc::new(ShuffleWriteExec::new(Arc::clone(node.children()[0]), by));
        let ours: Arc<dyn ExecutionPlan> = if node.is::<FenceExec>() {
            return ShuffleCodec::omit(buffer);
        } else if node.is::<ShuffleWriterExec>() {
            write(None)
        } else if let Some(writer) = node.downcast_ref::<SortShuffleWriterExec>() {
            write(Some(writer.shuffle_output_partitioning().clone()))
        } else if let Some(reader) = node.downcast_ref::<ShuffleReaderExec>() {
            let partitions = reader.partition.iter().map(|locations| locations.iter().map(location).collect());
            Arc::new(ShuffleReadExec::new(partitions.collect(), node.schema(), node.properties().partitioning.clone()))
        } else {
            node
        };
        self.0.try_encode(ours, buffer, converter)
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("the scheduler takes no plans")
    }
}

fn location(place: &PartitionLocation) -> Location {
    let size: protobuf::PartitionStats = place.partition_stats.into();
    Location {
        executor: place.executor_meta.id.clone(),
        address: Address { host: place.executor_meta.host.clone(), port: place.executor_meta.port },
        stage: place.partition_id.stage_id as u32,
        attempt: AttemptId(place.file_id.unwrap_or_default()),
        partition: place.partition_id.partition_id as u32,
        rows: size.num_rows as u64,
        bytes: size.num_bytes as u64,
    }
}
