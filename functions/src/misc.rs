//! Functions about the session and the query, and those that fail on purpose.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::Int64Array;
use arrow::datatypes::DataType as ArrowType;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{WindowFrame, expr_fn};
use headrace_plan::{DataType, Error, Result};

use crate::conditional::case_when;
use crate::json::variant::is_variant;
use crate::kernel::{Kernel, body};
use crate::{Call, Family, Function, Over, Typed};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("typeof", 1, 1, |call| {
            Ok(Typed::string(if is_variant(call.type_of(0)) {
                "variant".to_owned()
            } else {
                call.type_of(0).to_string()
            }))
        }),
        Function::scalar("raise_error", 1, 1, raise_error).named(|call| call.as_call(call.name, &["NULL"])),
        Function::scalar("assert_true", 1, 2, assert_true).named(|call| match call.args {
            [condition] => format!("assert_true({condition}, '{condition}' is not true!)"),
            _ => call.as_call(call.name, &[]),
        }),
        Function::scalar("current_catalog", 0, 0, |_| Ok(Typed::string("spark_catalog"))),
        Function::scalar("current_database current_schema", 0, 0, |call| Ok(Typed::string(&call.semantics.database)))
            .shown_as("current_schema"),
        Function::scalar("current_path", 0, 0, |call| {
            Ok(Typed::string(format!("system.builtin,system.session,spark_catalog.{}", call.semantics.database)))
        }),
        Function::scalar("current_user session_user user", 0, 0, current_user)
            .differing("On a cluster it is the user that the scheduler runs as."),
        Function::scalar("monotonically_increasing_id", 0, 0, increasing_id)
            .differing("It counts from 0 without gaps, in one task, and is allowed only where a window function is."),
        Function::scalar("version", 0, 0, |_| Ok(Typed::string(concat!("4.3.0 headrace-", env!("CARGO_PKG_VERSION")))))
            .differing("It gives the version of Spark that Headrace follows, then Headrace's own."),
    ],
    kernels: &[&RAISE_ERROR, &ARRIVAL],
};

/// Numbers that rise in the order in which each partition's rows arrive.
pub static ARRIVAL: Kernel = Kernel::prepared("arrival", |setup| {
    let next = AtomicI64::new(i64::from(setup.partition) << 40);
    body(move |args| {
        let rows = args.rows() as i64;
        let first = next.fetch_add(rows, Relaxed);
        Ok(Arc::new(Int64Array::from_iter_values(first..first + rows)))
    })
})
.volatile();

fn current_user(_: Call) -> Result<Typed> {
    let id = rustix::process::getuid().as_raw().to_string();
    let account = || {
        let accounts = std::fs::read_to_string("/etc/passwd").ok()?;
        accounts.lines().find(|line| line.split(':').nth(2) == Some(&id))?.split(':').next().map(str::to_owned)
    };
    let name = ["SPARK_USER", "USER"].iter().find_map(|name| std::env::var(name).ok()).or_else(account);
    Ok(Typed::string(name.unwrap_or(id)))
}

/// A kernel does not know its partition, so only a window can keep the ids apart.
fn increasing_id(call: Call) -> Result<Typed> {
    let spark = call.semantics.spark(false);
    let over = Over { partition_by: Vec::new(), order_by: Vec::new(), frame: WindowFrame::new(None) };
    let number = Call { over: Some(over), ..call }.window_node(row_number_udwf().into(), Vec::new(), false)?;
    spark.call("-", vec![Typed::new(expr_fn::cast(number, ArrowType::Int64), DataType::Long, false), Typed::long(1)])
}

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
