//! Sends the shuffle operators to executors.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result, internal_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion_proto::physical_plan::from_proto::parse_protobuf_partitioning;
use datafusion_proto::physical_plan::to_proto::serialize_partitioning;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Location, ShuffleReadExec, ShuffleWriteExec};

/// Schemas and partitionings are in DataFusion's encoding.
#[derive(Serialize, Deserialize)]
enum Node {
    Write { partitioning: Option<ByteBuf> },
    Read { partitions: Vec<Vec<Location>>, schema: ByteBuf, partitioning: ByteBuf },
    Omitted,
}

#[derive(Debug)]
pub struct ShuffleCodec {
    /// Encodes the functions in hash keys.
    functions: Arc<dyn PhysicalExtensionCodec>,
}

impl ShuffleCodec {
    pub fn new(functions: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self { functions }
    }

    /// Encodes a node that matters only to the scheduler. Its input takes its place on the executor.
    pub fn omit(buffer: &mut Vec<u8>) -> Result<()> {
        rmp_serde::encode::write(buffer, &Node::Omitted).map_err(external)
    }
}

impl PhysicalExtensionCodec for ShuffleCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let encode = |partitioning: &Partitioning| -> Result<ByteBuf> {
            Ok(serialize_partitioning(partitioning, self.functions.as_ref(), converter)?.encode_to_vec().into())
        };
        let encoded = if let Some(write) = node.downcast_ref::<ShuffleWriteExec>() {
            Node::Write { partitioning: write.partitioning.as_ref().map(encode).transpose()? }
        } else if let Some(read) = node.downcast_ref::<ShuffleReadExec>() {
            Node::Read {
                partitions: read.partitions.clone(),
                schema: protobuf::Schema::try_from(node.schema().as_ref())?.encode_to_vec().into(),
                partitioning: encode(&node.properties().partitioning)?,
            }
        } else {
            return not_impl_err!("{} is not a shuffle operator", node.name());
        };
        rmp_serde::encode::write(buffer, &encoded).map_err(external)
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = PhysicalPlanDecodeContext::new(context, self.functions.as_ref());
        let decode = |bytes: &[u8], schema: &Schema| {
            let partitioning = protobuf::Partitioning::decode(bytes).map_err(external)?;
            parse_protobuf_partitioning(Some(&partitioning), &context, schema, converter)?
                .map_or_else(|| internal_err!("a shuffle has no partitioning"), Ok)
        };
        match (rmp_serde::from_slice(buffer).map_err(external)?, inputs) {
            (Node::Write { partitioning }, [input]) => {
                let partitioning = partitioning.map(|bytes| decode(&bytes, &input.schema())).transpose()?;
                Ok(Arc::new(ShuffleWriteExec::new(Arc::clone(input), partitioning)))
            }
            (Node::Read { partitions, schema, partitioning }, []) => {
                let schema = Schema::try_from(&protobuf::Schema::decode(schema.as_slice()).map_err(external)?)?;
                let partitioning = decode(&partitioning, &schema)?;
                Ok(Arc::new(ShuffleReadExec::new(partitions, Arc::new(schema), partitioning)))
            }
            (Node::Omitted, [input]) => Ok(Arc::clone(input)),
            _ => internal_err!("a shuffle operator has the wrong number of inputs"),
        }
    }
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
