//! A Python function as DataFusion's optimiser sees it.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType as ArrowType;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TypeSignature, Volatility, WindowFunctionDefinition,
};
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::to_arrow;
use headrace_functions::{Semantics, Typed};
use headrace_plan::python::{PythonFunction, Shape};
use headrace_plan::{DataType, Error};

use crate::environment::{Conversion, Environment};

/// It claims to be volatile, which keeps the optimiser from folding it, repeating it or handing it to a scan.
#[derive(Clone)]
pub struct Callee {
    pub(crate) function: Arc<PythonFunction>,
    /// The name of each argument that has one. For a map, those of the columns.
    pub(crate) names: Vec<Option<String>>,
    pub(crate) environment: Arc<Environment>,
    pub(crate) conversion: Conversion,
    /// DataFusion tells expressions apart by their text.
    unique_name: String,
    signature: Signature,
}

impl Callee {
    /// Calls with the same arguments are made once, unless they differ in `site`.
    pub fn new(function: &Arc<PythonFunction>, names: Vec<Option<String>>, site: &str, semantics: &Semantics) -> Self {
        let conversion = Conversion::new(semantics);
        let mut hasher = DefaultHasher::new();
        let PythonFunction { pickle, shape, values, iterates, returns, .. } = function.as_ref();
        (pickle, shape, values, iterates, returns, &names, &conversion, site).hash(&mut hasher);
        Self {
            unique_name: format!("{}#{:016x}", function.name, hasher.finish()),
            function: Arc::clone(function),
            names,
            environment: Arc::new(Environment::new(Arc::clone(&function.workspace), semantics)),
            conversion,
            signature: Signature::one_of(
                vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
                Volatility::Volatile,
            ),
        }
    }

    pub fn result(&self) -> DataType {
        let returns = self.function.returns.clone();
        if self.function.shape == Shape::Table { DataType::array(returns) } else { returns }
    }

    /// An aggregate takes one argument: an array, with a struct of its own arguments for each row of the group.
    pub fn call(self, args: Vec<Expr>) -> Typed {
        let result = self.result();
        Typed::new(ScalarUDF::from(self).call(args), result, true)
    }

    /// An aggregate over whole partitions. It takes one argument, the struct of its own.
    pub fn over_partitions(self) -> WindowFunctionDefinition {
        WindowFunctionDefinition::AggregateUDF(Arc::new(AggregateUDF::from(self)))
    }

    pub fn is_deterministic_call(node: &Expr) -> bool {
        Self::of(node).is_some_and(|(callee, _)| callee.function.deterministic)
    }

    pub(crate) fn of(node: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = node else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    pub(crate) fn of_window(definition: &WindowFunctionDefinition) -> Option<&Self> {
        let WindowFunctionDefinition::AggregateUDF(function) = definition else { return None };
        function.inner().downcast_ref()
    }

    fn misplaced(&self) -> DataFusionError {
        let name = &self.function.name;
        to_datafusion(Error::unsupported(format!(
            "The Python function `{name}` cannot be used here. Put its result in a column first."
        )))
    }
}

impl ScalarUDFImpl for Callee {
    fn name(&self) -> &str {
        &self.unique_name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
        Ok(to_arrow(&self.result()))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(self.misplaced())
    }
}

impl AggregateUDFImpl for Callee {
    fn name(&self) -> &str {
        &self.unique_name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[ArrowType]) -> Result<ArrowType> {
        ScalarUDFImpl::return_type(self, types)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Err(self.misplaced())
    }
}

impl fmt::Debug for Callee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.unique_name)
    }
}

impl PartialEq for Callee {
    fn eq(&self, other: &Self) -> bool {
        self.unique_name == other.unique_name && self.function == other.function
    }
}

impl Eq for Callee {}

impl Hash for Callee {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.unique_name.hash(state);
    }
}
