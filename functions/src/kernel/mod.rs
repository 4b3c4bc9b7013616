//! Vectorised kernels, and the one DataFusion function that runs them all.
//!
//! A kernel is a `static` that its family lists. A call to it is described by a [`Setup`], which is
//! all that travels to an executor; there the kernel is prepared again from it.
//!
//! ```ignore
//! static SQRT: Kernel = Kernel::new("sqrt", |args| args.map1(f64::sqrt)).strict();
//! static REPEAT: Kernel = Kernel::new("repeat", |args| {
//!     let (text, times) = (args.column::<&str>(0)?, args.column::<i32>(1)?);
//!     args.write_strings(|row, out| {
//!         (0..times.value(row)).for_each(|_| out.push_str(text.value(row)));
//!         Ok(true)
//!     })
//! });
//! static MATCHES: Kernel = Kernel::prepared("matches", |setup| {
//!     let pattern = compile(&setup.parameters::<String>()?)?;
//!     body(move |args| args.try_map1(|text: &str| Ok(Some(pattern.is_match(text)))))
//! });
//! ```

mod args;
mod lambda;
mod udf;
mod values;

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Dialect, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use args::{Args, Column};
pub(crate) use lambda::Closure;
pub use lambda::{BoundLambda, Lambda};
pub use udf::KernelUdf;
pub(crate) use udf::{any_arguments, unique_name};
pub use values::{Input, Native, Output, primitive_array, stored_values};

use crate::{Semantics, Typed, duckdb};

/// A prepared kernel. It returns `args.rows()` values of exactly `args.result_type()`.
pub type Body = Box<dyn Fn(&Args) -> Result<ArrayRef> + Send + Sync>;

/// What the function given to [`Kernel::prepared`] returns.
pub fn body(run: impl Fn(&Args) -> Result<ArrayRef> + Send + Sync + 'static) -> Result<Body> {
    Ok(Box::new(run))
}

#[derive(Clone, Copy)]
enum Code {
    Plain(fn(&Args) -> Result<ArrayRef>),
    Prepared(fn(&Setup) -> Result<Body>),
}

pub struct Kernel {
    /// Unique among all kernels; plans show it.
    pub name: &'static str,
    code: Code,
    strict: bool,
    volatile: bool,
    raising: bool,
}

/// Everything that a call's kernel knows apart from its arguments' values.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Setup {
    pub(crate) kernel: String,
    parameters: String,
    pub arguments: Vec<DataType>,
    pub result: DataType,
    pub ansi: bool,
    pub dialect: Dialect,
    pub time_zone: String,
    origin: Option<String>,
    /// The first partition of the task that decoded the call.
    #[serde(skip)]
    pub partition: u32,
}

impl Setup {
    pub(crate) fn new(
        kernel: &str,
        parameters: &impl Serialize,
        args: &[Typed],
        result: DataType,
        semantics: &Semantics,
    ) -> Result<Self> {
        Ok(Self {
            kernel: kernel.to_owned(),
            parameters: serde_json::to_string(parameters).map_err(Error::internal)?,
            arguments: args.iter().map(|arg| arg.data_type.clone()).collect(),
            result,
            ansi: semantics.ansi,
            dialect: semantics.dialect,
            time_zone: semantics.time_zone.clone(),
            origin: semantics.origin.clone(),
            partition: 0,
        })
    }

    /// What the builder gave to [`Kernel::call_with`]. They travel as JSON, which has no NaN.
    pub fn parameters<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.parameters).map_err(Error::internal)
    }

    /// Adds the Flow's stage to an error.
    pub(crate) fn place(&self, error: Error) -> Error {
        match &self.origin {
            Some(origin) if !error.places.contains(origin) => error.at(origin),
            _ => error,
        }
    }
}

impl Kernel {
    pub const fn new(name: &'static str, run: fn(&Args) -> Result<ArrayRef>) -> Self {
        Self { name, code: Code::Plain(run), strict: false, volatile: false, raising: false }
    }

    /// `prepare` runs once in each process that evaluates the call, when its first rows arrive.
    pub const fn prepared(name: &'static str, prepare: fn(&Setup) -> Result<Body>) -> Self {
        Self { name, code: Code::Prepared(prepare), strict: false, volatile: false, raising: false }
    }

    /// Promises that a result is NULL when an argument is, and only then.
    pub const fn strict(mut self) -> Self {
        self.strict = true;
        self
    }

    /// The same arguments may give another result, so calls are never folded or shared.
    pub const fn volatile(mut self) -> Self {
        self.volatile = true;
        self
    }

    /// In ANSI mode it fails on values that users guard against, as in `n <> 0 AND 1 / n > 2`, so `AND` and `OR`
    /// keep from it the rows that they have already decided.
    pub const fn raising(mut self) -> Self {
        self.raising = true;
        self
    }

    pub fn call(&'static self, args: Vec<Typed>, result: DataType, semantics: &Semantics) -> Result<Typed> {
        self.call_with(&(), args, result, semantics)
    }

    pub fn call_with(
        &'static self,
        parameters: &impl Serialize,
        args: Vec<Typed>,
        result: DataType,
        semantics: &Semantics,
    ) -> Result<Typed> {
        self.call_with_lambdas(parameters, args, Vec::new(), result, semantics)
    }

    /// The kernel runs the lambdas with [`Args::apply`].
    pub fn call_with_lambdas(
        &'static self,
        parameters: &impl Serialize,
        args: Vec<Typed>,
        lambdas: Vec<BoundLambda>,
        result: DataType,
        semantics: &Semantics,
    ) -> Result<Typed> {
        udf::call(self, Setup::new(self.name, parameters, &args, result, semantics)?, args, lambdas)
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        let families = crate::spark_families().chain(duckdb::FAMILIES.iter().copied());
        families.flat_map(|family| family.kernels).copied()
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        static KERNELS: LazyLock<HashMap<&str, &Kernel>> =
            LazyLock::new(|| Kernel::all().map(|kernel| (kernel.name, kernel)).collect());
        KERNELS.get(name).copied()
    }
}
