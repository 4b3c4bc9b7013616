//! A kernel's call as a DataFusion function.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType as ArrowType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use headrace_plan::{DataType, Error, Result};

use super::lambda::{self, Compiled};
use super::{Args, Body, BoundLambda, Closure, Code, Kernel, Setup};
use crate::Typed;
use crate::errors::{OrError, to_datafusion};
use crate::logic::is_raising;
use crate::types::to_arrow;

pub struct KernelUdf {
    kernel: &'static Kernel,
    pub(crate) setup: Setup,
    pub(crate) closures: Vec<Closure>,
    name: String,
    signature: Signature,
    result: ArrowType,
    prepared: OnceLock<Result<(Body, Vec<Compiled>)>>,
}

pub(super) fn call(
    kernel: &'static Kernel,
    setup: Setup,
    args: Vec<Typed>,
    lambdas: Vec<BoundLambda>,
) -> Result<Typed> {
    let nullable = !kernel.strict || args.iter().any(|arg| arg.nullable);
    let data_type = setup.result.clone();
    let mut args: Vec<Expr> = args.into_iter().map(|arg| arg.expr).collect();
    let closures = lambdas.into_iter().map(|bound| lambda::close(bound, &mut args)).collect::<Result<_>>()?;
    let udf = KernelUdf::new(setup, closures)?;
    if !std::ptr::eq(udf.kernel, kernel) {
        return Err(Error::internal(format!("two kernels are named `{}`.", kernel.name)));
    }
    let call = ScalarFunction::new_udf(Arc::new(ScalarUDF::new_from_impl(udf)), args);
    Ok(Typed::new(Expr::ScalarFunction(call), data_type, nullable))
}

/// DataFusion tells expressions apart by their text, so a name must cover all that a call depends on.
pub(crate) fn unique_name(name: &str, identity: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    format!("{name}#{:010x}", hasher.finish() >> 24)
}

/// Takes the arguments as they come, since builders have cast them.
pub(crate) fn any_arguments(volatility: Volatility) -> Signature {
    Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility)
}

impl KernelUdf {
    pub(crate) fn new(setup: Setup, closures: Vec<Closure>) -> Result<Self> {
        let kernel = Kernel::named(&setup.kernel)
            .ok_or_else(|| Error::internal(format!("no family lists the kernel `{}`.", setup.kernel)))?;
        let is_volatile = kernel.volatile || closures.iter().any(|closure| closure.body.is_volatile());
        Ok(Self {
            kernel,
            name: unique_name(kernel.name, &(&setup, &closures)),
            signature: any_arguments(if is_volatile { Volatility::Volatile } else { Volatility::Immutable }),
            result: to_arrow(&setup.result),
            setup,
            closures,
            prepared: OnceLock::new(),
        })
    }

    /// The kernel behind a function, if it is one of these.
    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    pub fn kernel_name(&self) -> &'static str {
        self.kernel.name
    }

    /// With ANSI off, bad values give NULL, and only `raise_error` and its like still fail.
    pub(crate) fn is_raising(&self) -> bool {
        (self.kernel.raising && (self.setup.ansi || self.setup.result == DataType::Null))
            || self.closures.iter().any(|closure| is_raising(&closure.body))
    }

    pub(crate) fn is(&self, kernel: &Kernel) -> bool {
        std::ptr::eq(self.kernel, kernel)
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    fn prepare(&self) -> Result<(Body, Vec<Compiled>)> {
        let body = match self.kernel.code {
            Code::Plain(run) => Box::new(run),
            Code::Prepared(prepare) => prepare(&self.setup)?,
        };
        Ok((body, self.closures.iter().map(Closure::compile).collect::<Result<_>>()?))
    }

    pub(crate) fn run(&self, values: Vec<ColumnarValue>, rows: usize) -> Result<ArrayRef> {
        let (body, lambdas) = self.prepared.get_or_init(|| self.prepare()).as_ref().map_err(Error::clone)?;
        let result = body(&Args::new(values, rows, &self.setup, &self.result, lambdas)?)?;
        if result.len() != rows || *result.data_type() != self.result {
            let (name, count, found) = (self.kernel.name, result.len(), result.data_type());
            let message = format!("`{name}` made {count} values of {found}, not {rows} of {}.", self.result);
            return Err(Error::internal(message));
        }
        Ok(result)
    }

    fn invoke(&self, values: Vec<ColumnarValue>, rows: usize) -> Result<ColumnarValue> {
        // With no rows, not even a constant may fail.
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.result)));
        }
        let is_constant = self.signature.volatility != Volatility::Volatile
            && values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        if is_constant {
            return ScalarValue::try_from_array(&self.run(values, 1)?, 0).map(ColumnarValue::Scalar).or_error();
        }
        self.run(values, rows).map(ColumnarValue::Array)
    }
}

impl ScalarUDFImpl for KernelUdf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> DataFusionResult<ArrowType> {
        Ok(self.result.clone())
    }

    fn is_strict(&self) -> bool {
        self.kernel.strict
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        self.invoke(call.args, call.number_rows).map_err(|error| to_datafusion(self.setup.place(error)))
    }
}

impl fmt::Debug for KernelUdf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for KernelUdf {
    fn eq(&self, other: &Self) -> bool {
        self.setup == other.setup && self.closures == other.closures
    }
}

impl Eq for KernelUdf {}

impl Hash for KernelUdf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
