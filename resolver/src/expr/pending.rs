//! Stand-ins for the values that only a plan node can supply.
//!
//! A stand-in is a call whose arguments are what the value depends on, so they are rewritten like any
//! other expression on their way through a grouping. None is left in a finished plan.

use std::sync::Arc;

use arrow::datatypes::DataType as ArrowType;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use headrace_functions::Typed;
use headrace_functions::types::to_arrow;
use headrace_plan::DataType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pending {
    /// An index among the query's subqueries. The arguments are the values of its parameters.
    Subquery(usize),
    /// A `BIGINT` with a bit for each argument, set if the row's grouping set leaves that key out.
    Grouping,
    /// As `Grouping`, of all the keys, which any arguments must be.
    GroupingId,
    /// The file that the row came from.
    FileName,
}

impl Pending {
    pub fn call(self, arguments: Vec<Expr>, data_type: DataType, nullable: bool) -> Typed {
        // Being volatile keeps it from being folded.
        let signature = Signature::user_defined(Volatility::Volatile);
        let function = StandIn { pending: self, result: to_arrow(&data_type), signature };
        Typed::new(Arc::new(ScalarUDF::from(function)).call(arguments), data_type, nullable)
    }

    pub fn of(node: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = node else { return None };
        Some((call.func.inner().downcast_ref::<StandIn>()?.pending, &call.args))
    }

    pub fn subquery_in(node: &Expr) -> Option<(usize, &[Expr])> {
        match Self::of(node)? {
            (Self::Subquery(index), arguments) => Some((index, arguments)),
            _ => None,
        }
    }

    pub fn is_grouping(node: &Expr) -> bool {
        matches!(Self::of(node), Some((Self::Grouping | Self::GroupingId, _)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn {
    pending: Pending,
    result: ArrowType,
    signature: Signature,
}

impl ScalarUDFImpl for StandIn {
    fn name(&self) -> &str {
        "pending"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[ArrowType]) -> Result<Vec<ArrowType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("A subquery or a call of grouping was left in the plan")
    }
}
