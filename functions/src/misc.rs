//! Functions about the session and the query, and those that fail on purpose.

use headrace_plan::{DataType, Error, Result};

use crate::conditional::case_when;
use crate::kernel::Kernel;
use crate::{Call, Family, Function, Typed};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("typeof", 1, 1, |call| Ok(Typed::string(call.type_of(0).to_string()))),
        Function::scalar("raise_error", 1, 1, raise_error).named(|call| call.as_call(call.name, &["NULL"])),
        Function::scalar("assert_true", 1, 2, assert_true).named(|call| match call.args {
            [condition] => format!("assert_true({condition}, '{condition}' is not true!)"),
            _ => call.as_call(call.name, &[]),
        }),
        Function::scalar("version", 0, 0, |_| Ok(Typed::string(concat!("4.3.0 headrace-", env!("CARGO_PKG_VERSION")))))
            .differing("It gives the version of Spark that Headrace follows, then Headrace's own."),
    ],
    kernels: &[&RAISE_ERROR],
};

fn raise_error(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &DataType::String)?;
    call.run(&RAISE_ERROR, DataType::Null)
}

static RAISE_ERROR: Kernel = Kernel::new("raise_error", |args| {
    let message = args.column::<&str>(0)?.get(0).unwrap_or("null");
    Err(Error::runtime("USER_RAISED_EXCEPTION", message))
})
.raising();

fn assert_true(mut call: Call) -> Result<Typed> {
    call.default_arg(1, Typed::string("The condition of `assert_true` is not true."));
    call.cast_arg(0, &DataType::Boolean)?;
    let failure = call.semantics.call("raise_error", vec![call.take(1)])?;
    case_when(vec![(call.take(0), Typed::null(DataType::Null))], Some(failure), call.semantics)
}
