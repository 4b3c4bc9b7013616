//! Carries functions to executors.
//!
//! An `encode_*` writes nothing for one of DataFusion's default functions, which the other side
//! finds by name.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::TableProvider;
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::prelude::SessionContext;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use datafusion_proto::protobuf::LogicalExprNode;
use headrace_plan::{DataType, Error};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::aggregate::AggregatorUdf;
use crate::errors::to_datafusion;
use crate::kernel::{Closure, KernelUdf, Setup};
use crate::window::SkippingNulls;

#[derive(Serialize, Deserialize)]
struct EncodedClosure {
    body: Vec<u8>,
    parameter_count: usize,
    captures: Vec<usize>,
    result: DataType,
}

fn fault(cause: impl std::fmt::Display) -> DataFusionError {
    to_datafusion(Error::internal(format!("a function did not survive its encoding: {cause}")))
}

/// Encodes an expression of scalar functions.
pub fn encode_expr(expr: &Expr) -> DataFusionResult<Vec<u8>> {
    Ok(serialize_expr(expr, &LambdaCodec::default()).map_err(fault)?.encode_to_vec())
}

pub fn decode_expr(bytes: &[u8], context: &TaskContext, partition: u32) -> DataFusionResult<Expr> {
    parse_expr(&LogicalExprNode::decode(bytes).map_err(fault)?, context, &LambdaCodec { partition }).map_err(fault)
}

pub fn encode_udf(udf: &ScalarUDF, buffer: &mut Vec<u8>) -> DataFusionResult<()> {
    let Some(udf) = KernelUdf::of(udf) else { return Ok(()) };
    let encode = |Closure { body, parameter_count, captures, result }| {
        Ok(EncodedClosure { body: encode_expr(&body)?, parameter_count, captures, result })
    };
    let closures: Vec<_> = udf.closures.iter().cloned().map(encode).collect::<DataFusionResult<_>>()?;
    serde_json::to_writer(buffer, &(&udf.setup, closures)).map_err(fault)
}

/// `partition` is the first of the task that will run the function.
pub fn decode_udf(name: &str, bytes: &[u8], partition: u32) -> DataFusionResult<Arc<ScalarUDF>> {
    let (mut setup, closures): (Setup, Vec<EncodedClosure>) = from_json(name, bytes)?;
    setup.partition = partition;
    let decode = |EncodedClosure { body, parameter_count, captures, result }| {
        let body = decode_expr(&body, &SessionContext::new().task_ctx(), partition)?;
        Ok(Closure { body, parameter_count, captures, result })
    };
    let closures = closures.into_iter().map(decode).collect::<DataFusionResult<_>>()?;
    Ok(Arc::new(ScalarUDF::new_from_impl(KernelUdf::new(setup, closures).map_err(to_datafusion)?)))
}

pub fn encode_udaf(udaf: &AggregateUDF, buffer: &mut Vec<u8>) -> DataFusionResult<()> {
    AggregatorUdf::of(udaf).map_or(Ok(()), |udaf| serde_json::to_writer(buffer, udaf.setup()).map_err(fault))
}

pub fn decode_udaf(name: &str, bytes: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
    from_json(name, bytes).map(AggregatorUdf::create)
}

pub fn encode_udwf(udwf: &WindowUDF, buffer: &mut Vec<u8>) -> DataFusionResult<()> {
    SkippingNulls::of(udwf).map_or(Ok(()), |udwf| serde_json::to_writer(buffer, &udwf.skipping).map_err(fault))
}

pub fn decode_udwf(name: &str, bytes: &[u8]) -> DataFusionResult<Arc<WindowUDF>> {
    from_json(name, bytes).map(SkippingNulls::create)
}

fn from_json<'a, T: Deserialize<'a>>(name: &str, bytes: &'a [u8]) -> DataFusionResult<T> {
    serde_json::from_slice(bytes).map_err(|error| fault(format!("`{name}`: {error}")))
}

/// A lambda's body holds scalar functions, and never a plan.
#[derive(Debug, Default)]
struct LambdaCodec {
    partition: u32,
}

impl LogicalExtensionCodec for LambdaCodec {
    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> DataFusionResult<Extension> {
        Err(fault("a lambda holds a plan"))
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> DataFusionResult<()> {
        Err(fault("a lambda holds a plan"))
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: arrow::datatypes::SchemaRef,
        _: &TaskContext,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        Err(fault("a lambda holds a table"))
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> DataFusionResult<()> {
        Err(fault("a lambda holds a table"))
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        decode_udf(name, bytes, self.partition)
    }

    fn try_encode_udf(&self, udf: &ScalarUDF, buffer: &mut Vec<u8>) -> DataFusionResult<()> {
        encode_udf(udf, buffer)
    }
}
