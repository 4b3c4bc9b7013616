//! Lambdas. A lambda's body is closed over its parameters and hidden inside its kernel's call, and
//! whatever it captures becomes a further argument. To DataFusion the call is a plain function, so
//! no optimiser rule can move a part of the body out of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::datatypes::{DataType as ArrowType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use headrace_plan::{DataType, Error, Result};
use parking_lot::Mutex;

use crate::Typed;
use crate::errors::OrError;
use crate::typed::{compile, needs_a_plan};
use crate::types::to_arrow;

/// A lambda as written, whose body is resolved once its parameters' types are known.
pub struct Lambda<'a> {
    pub parameter_count: usize,
    /// Resolves the body, with each parameter standing for the value given. May be called again.
    pub resolve: Box<dyn Fn(Vec<Typed>) -> Result<Typed> + 'a>,
}

pub struct BoundLambda {
    parameters: Vec<Expr>,
    /// A builder may wrap it, in a cast for instance.
    pub body: Typed,
}

impl Lambda<'_> {
    /// Gives the parameters these types, whose number must be the lambda's.
    pub fn bind(&self, types: &[DataType]) -> Result<BoundLambda> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if types.len() != self.parameter_count {
            let message = format!("This lambda must have {} parameters, not {}.", types.len(), self.parameter_count);
            return Err(Error::analysis("INVALID_LAMBDA_FUNCTION_CALL.NUM_ARGS_MISMATCH", message));
        }
        let parameter = |data_type: &DataType| {
            let name = format!("lambda#{}", NEXT_ID.fetch_add(1, Ordering::Relaxed));
            Typed::new(Expr::Column(Column::new_unqualified(name)), data_type.clone(), true)
        };
        let values: Vec<Typed> = types.iter().map(parameter).collect();
        let parameters = values.iter().map(|value| value.expr.clone()).collect();
        Ok(BoundLambda { parameters, body: (self.resolve)(values)? })
    }
}

/// A body over the columns `0`, `1` and so on: its parameters, then what it captures.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Closure {
    pub body: Expr,
    pub parameter_count: usize,
    /// The place of each captured value among the call's arguments.
    pub captures: Vec<usize>,
    pub result: DataType,
}

/// Appends what the lambda captures to `args`.
pub(super) fn close(lambda: BoundLambda, args: &mut Vec<Expr>) -> Result<Closure> {
    let parameter_count = lambda.parameters.len();
    let mut inputs = lambda.parameters;
    let replace_input = |node: Expr| {
        if !needs_a_plan(&node) {
            return Ok(Transformed::no(node));
        }
        let index = inputs.iter().position(|input| *input == node).unwrap_or_else(|| {
            inputs.push(node);
            inputs.len() - 1
        });
        Ok(Transformed::new(Expr::Column(Column::new_unqualified(index.to_string())), true, TreeNodeRecursion::Jump))
    };
    let body = lambda.body.expr.transform_down(replace_input).or_error()?.data;
    let first_capture = args.len();
    args.extend(inputs.drain(parameter_count..));
    Ok(Closure {
        body,
        parameter_count,
        captures: (first_capture..args.len()).collect(),
        result: lambda.body.data_type,
    })
}

pub(super) struct Compiled {
    closure: Closure,
    result: ArrowType,
    /// Made from the first batch, which shows the types of the captured values.
    body: Mutex<Option<Arc<dyn PhysicalExpr>>>,
}

impl Closure {
    pub(super) fn compile(&self) -> Result<Compiled> {
        Ok(Compiled { closure: self.clone(), result: to_arrow(&self.result), body: Mutex::new(None) })
    }
}

impl Compiled {
    pub(super) fn evaluate(
        &self,
        parameters: &[ArrayRef],
        rows: usize,
        capture: &dyn Fn(usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        if rows == 0 {
            return Ok(new_empty_array(&self.result));
        }
        let parameters = parameters.iter().take(self.closure.parameter_count).cloned().map(Ok);
        let captured = self.closure.captures.iter().map(|index| capture(*index));
        let columns: Vec<ArrayRef> = parameters.chain(captured).collect::<Result<_>>()?;
        let field =
            |(index, column): (usize, &ArrayRef)| Field::new(index.to_string(), column.data_type().clone(), true);
        let schema = Arc::new(Schema::new(columns.iter().enumerate().map(field).collect::<Vec<_>>()));
        let body = match &mut *self.body.lock() {
            Some(body) => Arc::clone(body),
            empty => {
                let schema = DFSchema::try_from(Arc::clone(&schema)).or_error()?;
                Arc::clone(empty.insert(compile(self.closure.body.clone(), schema)?))
            }
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema, columns, &options).or_error()?;
        body.evaluate(&batch).and_then(|value| value.into_array(rows)).or_error()
    }
}
