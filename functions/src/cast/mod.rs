//! Casts: which ones each mode allows, and the expressions that make them. `convert` does the work.

mod convert;
pub mod digits;
pub mod format;
mod literals;
pub mod parse;
mod store;
mod text;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, expr_fn};
use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Error, Result};
use serde::{Deserialize, Serialize};

pub use convert::cast_array;
pub(crate) use literals::{literal_text, typed_literal};
pub use store::store_assignment;
pub use text::{Printer, Style, print_all, printer, styled_printer};

use crate::coercion::as_decimal;
use crate::errors::mismatch;
use crate::json::variant;
use crate::kernel::{Body, Kernel, KernelUdf, Setup, body};
use crate::time::zone::Zone;
use crate::types::{contains, sql_name, to_arrow, value_type};
use crate::{Call, Family, Function, Semantics, Typed, duckdb};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar(
            "boolean tinyint smallint int bigint float double decimal string binary date time timestamp",
            1,
            1,
            named_cast,
        )
        .named(|call| call.arg(0).to_owned()),
        Function::scalar("dataframe_to", 3, 3, store::reconciled)
            .differing("Not Spark's: the cast of `DataFrame.to`, given a value, one of the new type and a name."),
    ],
    kernels: &[&CAST, &CHECKED_CAST, &SHOWN, &store::STORE, &store::FIT_LENGTH],
};

/// What becomes of a value that the new type cannot hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CastMode {
    /// Integers wrap, and anything else becomes NULL.
    Legacy,
    /// It is an error.
    Ansi,
    /// It becomes NULL where ANSI mode fails.
    Try,
}

static CAST: Kernel = Kernel::prepared("cast", prepare);
static CHECKED_CAST: Kernel = Kernel::prepared("checked_cast", prepare).raising();

fn prepare(setup: &Setup) -> Result<Body> {
    let (mode, zone) = (setup.parameters()?, Zone::parse(&setup.time_zone)?);
    body(move |args| cast_array(&args.array(0)?, args.type_of(0), &args.setup.result, mode, zone))
}

/// A value as text for people to read. Unlike a cast, it replaces bytes that are not UTF-8.
pub fn shown(value: Typed, semantics: &Semantics) -> Result<Typed> {
    if semantics.dialect == Dialect::Spark && contains(&value.data_type, &|inner| *inner == Binary) {
        return SHOWN.call(vec![value], String, semantics);
    }
    semantics.cast(value, &String)
}

static SHOWN: Kernel = Kernel::new("shown", |args| {
    let (array, zone) = (args.array(0)?, Zone::parse(&args.setup.time_zone)?);
    Ok(print_all(&array, &printer(&array, args.type_of(0), zone, args.ansi())))
})
.strict();

/// The bytes of `CAST(bytes AS STRING)`, which need not be UTF-8 for a function that reads bytes.
pub(crate) fn bytes_beneath(value: &Typed) -> Option<Typed> {
    let Expr::ScalarFunction(call) = &value.expr else { return None };
    let udf = KernelUdf::of(&call.func).filter(|udf| udf.is(&CAST) && value.data_type == String)?;
    (udf.setup().arguments == [Binary]).then(|| Typed::new(call.args[0].clone(), Binary, value.nullable))
}

/// A cast that a rule adds. A value of that type already is returned as it is, and a literal is folded.
pub fn cast(value: Typed, to: &DataType, mode: CastMode, semantics: &Semantics) -> Result<Typed> {
    let to = value_type(to);
    if value.data_type == to {
        return Ok(value);
    }
    if let Some(bytes) = bytes_beneath(&value).filter(|_| to == Binary) {
        return Ok(bytes);
    }
    if variant::is_variant(&value.data_type) {
        return variant::cast(value, to, mode, semantics);
    }
    variant::refuse_variant(&value.data_type)?;
    if semantics.dialect == Dialect::DuckDb
        && let Some(cast) = duckdb::cast(&value, &to, mode, semantics)?
    {
        return Ok(cast);
    }
    let from = &value.data_type;
    if !can_cast(from, &to, mode) {
        return Err(refusal(from, &to, mode));
    }
    if let Some(special) = literals::special_instant(&value, &to, semantics) {
        return Ok(special);
    }
    // A failure is left for the rows that reach it.
    if let Some(folded) = value.as_literal().and_then(|literal| cast_scalar(literal, from, &to, mode, semantics)) {
        return Ok(Typed::scalar(folded, to));
    }
    if is_widening(from, &to) {
        return Ok(Typed::new(expr_fn::cast(value.expr, to_arrow(&to)), to, value.nullable));
    }
    let may_fail = may_fail(from, &to);
    let nullable = value.nullable || may_fail;
    let kernel = if may_fail && mode == CastMode::Ansi { &CHECKED_CAST } else { &CAST };
    Ok(Typed { nullable, ..kernel.call_with(&mode, vec![value], to, semantics)? })
}

fn cast_scalar(
    value: &ScalarValue,
    from: &DataType,
    to: &DataType,
    mode: CastMode,
    semantics: &Semantics,
) -> Option<ScalarValue> {
    let zone = Zone::lookup(&semantics.time_zone)?;
    let array: ArrayRef = cast_array(&value.to_array().ok()?, from, to, mode, zone).ok()?;
    ScalarValue::try_from_array(&array, 0).ok()
}

/// `CAST` or `TRY_CAST` as a user writes it.
pub fn written_cast(value: Typed, to: &DataType, is_try: bool, semantics: &Semantics) -> Result<Typed> {
    cast(value, to, if is_try { CastMode::Try } else { semantics.cast_mode() }, semantics).map(not_a_literal)
}

/// Beside a decimal, an integer literal has only the digits that it needs, but the result of a cast
/// or a call has all its type's, even once it is folded.
pub(crate) fn not_a_literal(mut result: Typed) -> Typed {
    // Nor does such a result, if it is past every BIGINT, decide a comparison as a literal does.
    let is_special = |value: &ScalarValue| match value {
        ScalarValue::Decimal128(Some(value), _, scale) => i64::try_from(value / 10_i128.pow(*scale as u32)).is_err(),
        _ => false,
    };
    if result.as_literal().is_some_and(|value| result.data_type.is_integral() || is_special(value)) {
        result.expr = expr_fn::cast(result.expr, to_arrow(&result.data_type));
    }
    result
}

/// `int(x)` and its like.
fn named_cast(mut call: Call) -> Result<Typed> {
    written_cast(call.take(0), &headrace_sql::parse_data_type(call.name, Dialect::Spark)?, false, call.semantics)
}

/// Whether DataFusion's cast gives the same result and cannot fail.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Byte | Short | Int | Long, Float | Double) | (Float, Double) => true,
        (Byte, Short | Int | Long) | (Short, Int | Long) | (Int, Long) => true,
        (Byte | Short | Int | Long | HugeInt | Decimal(..), Decimal(..) | HugeInt) => {
            as_decimal(from).zip(as_decimal(to)).is_some_and(|((precision, scale), (new_precision, new_scale))| {
                new_scale >= scale && new_precision - new_scale >= precision - scale
            })
        }
        _ => false,
    }
}

/// Whether some value becomes NULL or an error.
fn may_fail(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to || is_widening(from, to) => false,
        (Null, _) | (_, String) | (String, Binary) => false,
        (Array(from), Array(to)) => may_fail(from, to),
        (Date | Timestamp | TimestampNtz, Date | Timestamp | TimestampNtz) => false,
        (_, Boolean | Float | Double) => matches!(from, String | Date),
        (Boolean, _) => !to.is_integral(),
        _ => true,
    }
}

pub fn can_cast(from: &DataType, to: &DataType, mode: CastMode) -> bool {
    let is_legacy = mode == CastMode::Legacy;
    let is_exact = |number: &DataType| number.is_numeric() && !number.is_floating();
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (_, String) => true,
        (Array(from), Array(to)) => can_cast(from, to, mode),
        (Map(from_key, from_value), Map(key, value)) => {
            let may_be_null = match (&**from_key, &**key) {
                _ if mode == CastMode::Ansi || key.is_nested() => false,
                (number, Byte | Short | Int | Long) if is_exact(number) => matches!(number, Decimal(..)),
                (from, to) => may_fail(from, to),
            };
            !may_be_null && can_cast(from_key, key, mode) && can_cast(from_value, value, mode)
        }
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| can_cast(&from.data_type, &to.data_type, mode))
        }
        (_, Null | Array(_) | Map(..) | Struct(_)) => false,
        (String, _) => true,
        (Byte | Short | Int | Long, Binary) | (Date | Timestamp, Boolean) | (Boolean, Timestamp) => is_legacy,
        (Date | Timestamp | TimestampNtz, Date | Timestamp | TimestampNtz) => true,
        (YearMonthInterval(..), YearMonthInterval(..)) | (DayTimeInterval(..), DayTimeInterval(..)) => true,
        (YearMonthInterval(..) | DayTimeInterval(..) | Time, number)
        | (number, YearMonthInterval(..) | DayTimeInterval(..)) => is_exact(number),
        (Date, number) => is_legacy && number.is_numeric(),
        (Boolean | Timestamp, number) | (number, Boolean | Timestamp) => number.is_numeric(),
        _ => from.is_numeric() && to.is_numeric(),
    }
}

fn refusal(from: &DataType, to: &DataType, mode: CastMode) -> Error {
    let cannot = format!("{} cannot be cast to {}", sql_name(from), sql_name(to));
    match (from, to) {
        (Date, number) if number.is_numeric() => {
            mismatch("CAST_WITH_FUNC_SUGGESTION", format!("{cannot}. Use `unix_date`."))
        }
        (number, Date) if number.is_numeric() => {
            mismatch("CAST_WITH_FUNC_SUGGESTION", format!("{cannot}. Use `date_from_unix_date`."))
        }
        _ if mode == CastMode::Ansi && can_cast(from, to, CastMode::Legacy) => {
            mismatch("CAST_WITH_CONF_SUGGESTION", format!("{cannot} unless `spark.sql.ansi.enabled` is false."))
        }
        _ => mismatch("CAST_WITHOUT_SUGGESTION", format!("{cannot}.")),
    }
}
