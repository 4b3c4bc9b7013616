//! The encoding of a whole physical plan, made of each crate's own.

use std::sync::Arc;

use datafusion::common::{Result, internal_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use headrace_functions::codec;
use headrace_operators::OperatorCodec;
use headrace_storage::ScanCodec;
use headrace_storage::confinement::check_code_allowed;
use headrace_storage::write::WriteCodec;
use headrace_udf::PythonCodec;

/// Encodes our functions, and each node with the first of its codecs that knows it.
#[derive(Debug)]
pub struct PlanCodec {
    /// A node's last byte is its codec's place here.
    nodes: Vec<Arc<dyn PhysicalExtensionCodec>>,
    partition: u32,
}

/// For codecs whose nodes hold expressions.
pub type FunctionCodec = Arc<dyn PhysicalExtensionCodec>;

impl PlanCodec {
    /// `exchanges` makes the codec for the nodes at the ends of a stage. `partition` is the first of the
    /// task whose plan is decoded, which seeded random functions add to their seeds.
    pub fn new<C: PhysicalExtensionCodec>(partition: u32, exchanges: impl FnOnce(FunctionCodec) -> C) -> Self {
        let functions: FunctionCodec = Arc::new(Self { nodes: Vec::new(), partition });
        Self {
            nodes: vec![
                Arc::new(ScanCodec),
                Arc::new(WriteCodec),
                Arc::new(headrace_pipeline::ScreenCodec),
                Arc::new(OperatorCodec::new(Arc::clone(&functions))),
                Arc::new(PythonCodec { first_partition: partition as usize, permit: check_code_allowed }),
                Arc::new(crate::seeded::SeededCodec),
                Arc::new(headrace_postgres::PostgresCodec),
                Arc::new(exchanges(functions)),
            ],
            partition,
        }
    }
}

impl PhysicalExtensionCodec for PlanCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut refusals = Vec::new();
        for (tag, codec) in (0..).zip(&self.nodes) {
            buffer.clear();
            match codec.try_encode(Arc::clone(&node), buffer, converter) {
                Ok(()) => {
                    buffer.push(tag);
                    return Ok(());
                }
                Err(refusal) => refusals.push(refusal.message().into_owned()),
            }
        }
        not_impl_err!("{} cannot be sent to an executor: {}", node.name(), refusals.join("; "))
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match buffer.split_last().and_then(|(tag, node)| Some((self.nodes.get(usize::from(*tag))?, node))) {
            Some((codec, node)) => codec.try_decode(node, inputs, context, converter),
            None => internal_err!("a plan holds an unknown operator"),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buffer: &mut Vec<u8>) -> Result<()> {
        codec::encode_udf(function, buffer)
    }

    fn try_decode_udf(&self, name: &str, buffer: &[u8]) -> Result<Arc<ScalarUDF>> {
        codec::decode_udf(name, buffer, self.partition)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buffer: &mut Vec<u8>) -> Result<()> {
        codec::encode_udaf(function, buffer)
    }

    fn try_decode_udaf(&self, name: &str, buffer: &[u8]) -> Result<Arc<AggregateUDF>> {
        codec::decode_udaf(name, buffer)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, buffer: &mut Vec<u8>) -> Result<()> {
        codec::encode_udwf(function, buffer)
    }

    fn try_decode_udwf(&self, name: &str, buffer: &[u8]) -> Result<Arc<WindowUDF>> {
        codec::decode_udwf(name, buffer)
    }
}
