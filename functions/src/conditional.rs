//! `CASE` and the functions that choose among their arguments. As in Spark, a branch that no row
//! reaches cannot fail.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{SortOptions, interleave, nullif};
use arrow::datatypes::DataType as ArrowType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, expr_fn};
use headrace_plan::{DataType, Dialect, Error, Result};

use crate::coercion::common_type;
use crate::errors::{OrError, mismatch};
use crate::kernel::{Args, Kernel, Native, body, primitive_array, stored_values};
use crate::keys::normalize_array;
use crate::logic::is_harmless;
use crate::types::sql_name;
use crate::{Call, Family, Function, MANY, Semantics, Typed};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("if", 3, 3, if_else).named(|call| format!("({})", call.as_call("IF", &[]))),
        Function::scalar("when", 2, MANY, when).named(when_name),
        Function::scalar("coalesce", 1, MANY, |call| coalesce(call.args, call.semantics)),
        Function::scalar("nvl ifnull", 2, 2, |call| coalesce(call.args, call.semantics)),
        Function::scalar("nvl2", 3, 3, |mut call| {
            let value = call.take(0);
            call.args[0] = call.semantics.call("isnotnull", vec![value])?;
            if_else(call)
        }),
        Function::scalar("nullif", 2, 2, null_if),
        Function::scalar("nullifzero", 1, 1, |mut call| {
            call.args.push(Typed::int(0));
            null_if(call)
        }),
        Function::scalar("zeroifnull", 1, 1, |mut call| coalesce(vec![call.take(0), Typed::int(0)], call.semantics)),
        Function::scalar("nanvl", 2, 2, nan_value),
        Function::scalar("greatest least", 2, MANY, extreme),
    ],
    kernels: &[&RAISE, &COALESCE, &NULL_WHERE, &EXTREME],
};

/// An expression of any type that fails with `error` in each row that reaches it.
pub fn raise(error: Error, data_type: DataType, semantics: &Semantics) -> Result<Typed> {
    RAISE.call_with(&error, Vec::new(), data_type, semantics)
}

static RAISE: Kernel = Kernel::new("raise", |args| Err(args.setup.parameters()?)).raising();

/// Casts the values to their common type, and takes that of the first condition that is true.
pub fn case_when(branches: Vec<(Typed, Typed)>, otherwise: Option<Typed>, semantics: &Semantics) -> Result<Typed> {
    let values = || branches.iter().map(|(_, value)| value).chain(&otherwise);
    let data_type = result_type("CASE", values(), semantics)?;
    let mut nullable = otherwise.is_none();
    let mut value = |value: Typed| {
        let value = semantics.cast(value, &data_type)?;
        nullable |= value.nullable;
        Ok(value.expr)
    };
    let branch = |(condition, then): (Typed, Typed)| {
        if condition.data_type != DataType::Boolean && semantics.dialect == Dialect::Spark {
            let message = format!("A condition must be BOOLEAN, not {}.", sql_name(&condition.data_type));
            return Err(mismatch("UNEXPECTED_INPUT_TYPE", message));
        }
        Ok((semantics.cast(condition, &DataType::Boolean)?.expr, value(then)?))
    };
    let branches = branches.into_iter().map(branch).collect::<Result<_>>()?;
    let otherwise = otherwise.map(value).transpose()?;
    Ok(Typed::new(lazy_case(branches, otherwise, data_type == DataType::Boolean), data_type, nullable))
}

pub(crate) fn lazy_case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>, is_boolean: bool) -> Expr {
    // DataFusion rewrites a CASE of booleans with AND and OR, which evaluate both their sides and repeat its conditions.
    let has_case =
        |(condition, _): &(Expr, Expr)| condition.exists(|node| Ok(matches!(node, Expr::Case(_)))).unwrap_or(true);
    let parts = || branches.iter().flat_map(|(condition, then)| [condition, then]).skip(1).chain(&otherwise);
    let disguises = is_boolean && (!parts().all(is_harmless) || branches.iter().any(has_case));
    let value = |value| Box::new(if disguises { expr_fn::cast(value, ArrowType::Int8) } else { value });
    let branches = branches.into_iter().map(|(condition, then)| (Box::new(condition), value(then))).collect();
    let case = Expr::Case(Case::new(None, branches, otherwise.map(value)));
    if disguises { expr_fn::cast(case, ArrowType::Boolean) } else { case }
}

/// `value` where `condition` is true, and NULL elsewhere, where it is not evaluated.
pub(crate) fn only_where(condition: Expr, value: Typed) -> Typed {
    let expr = lazy_case(vec![(condition, value.expr)], None, value.data_type == DataType::Boolean);
    Typed::new(expr, value.data_type, true)
}

fn result_type<'a>(name: &str, values: impl Iterator<Item = &'a Typed>, semantics: &Semantics) -> Result<DataType> {
    if semantics.dialect == Dialect::DuckDb {
        return crate::duckdb::combined_type(values);
    }
    let mut types: Vec<&DataType> = values.map(|value| &value.data_type).collect();
    types.dedup();
    common_type(types.iter().copied(), semantics).ok_or_else(|| {
        let types: Vec<String> = types.into_iter().map(sql_name).collect();
        mismatch("DATA_DIFF_TYPES", format!("The values of {name} have no common type: {}.", types.join(", ")))
    })
}

fn if_else(mut call: Call) -> Result<Typed> {
    if *call.type_of(0) == DataType::Null {
        call.force_arg(0, &DataType::Boolean)?;
    }
    case_when(vec![(call.take(0), call.take(1))], Some(call.take(2)), call.semantics)
}

fn when(mut call: Call) -> Result<Typed> {
    let otherwise = if call.args.len() % 2 == 1 { call.args.pop() } else { None };
    let branches = (0..call.args.len() / 2).map(|pair| (call.take(2 * pair), call.take(2 * pair + 1))).collect();
    case_when(branches, otherwise, call.semantics)
}

fn when_name(call: &crate::Naming) -> String {
    let part = |part: &[String]| match part {
        [condition, then] => format!(" WHEN {condition} THEN {then}"),
        otherwise => format!(" ELSE {}", otherwise.concat()),
    };
    format!("CASE{} END", call.args.chunks(2).map(part).collect::<String>())
}

/// Casts the values to their common type, and takes the first that is not NULL.
pub fn coalesce(values: Vec<Typed>, semantics: &Semantics) -> Result<Typed> {
    let data_type = result_type("`coalesce`", values.iter(), semantics)?;
    let mut values: Vec<Typed> =
        values.into_iter().map(|value| semantics.cast(value, &data_type)).collect::<Result<_>>()?;
    let nullable = values.iter().all(|value| value.nullable);
    if values.len() == 1 {
        return Ok(values.remove(0));
    }
    if values.iter().skip(1).all(|value| is_harmless(&value.expr)) {
        return Ok(Typed { nullable, ..COALESCE.call(values, data_type, semantics)? });
    }
    let last = values.pop().map(|value| value.expr);
    let branches = values.into_iter().map(|value| (value.expr.clone().is_not_null(), value.expr)).collect();
    Ok(Typed::new(lazy_case(branches, last, data_type == DataType::Boolean), data_type, nullable))
}

static COALESCE: Kernel = Kernel::new("coalesce", |args| {
    (1..args.count()).try_fold(args.array(0)?, |found, index| match found.logical_nulls() {
        Some(nulls) if nulls.null_count() > 0 => choose(nulls.inner(), &found, &args.array(index)?),
        _ => Ok(found),
    })
});

/// `first` in the rows that are set, and `second` in the others.
fn choose(takes_first: &BooleanBuffer, first: &ArrayRef, second: &ArrayRef) -> Result<ArrayRef> {
    fn blend<T: Native>(takes_first: &BooleanBuffer, first: &ArrayRef, second: &ArrayRef) -> Result<ArrayRef> {
        let valid = |array: &ArrayRef| {
            array.nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), |nulls| nulls.inner().clone())
        };
        let nulls = NullBuffer::new(&(takes_first & &valid(first)) | &(&!takes_first & &valid(second)));
        let (left, right) = (stored_values::<T>(first), stored_values::<T>(second));
        let values =
            takes_first.iter().zip(left.iter().zip(&right)).map(|(is_first, (a, b))| if is_first { *a } else { *b });
        primitive_array(values.collect(), Some(nulls), first.data_type())
    }
    match first.data_type() {
        ArrowType::Decimal128(..) => blend::<i128>(takes_first, first, second),
        other if other.primitive_width() == Some(8) => blend::<i64>(takes_first, first, second),
        other if other.primitive_width() == Some(4) => blend::<i32>(takes_first, first, second),
        _ => {
            let picks: Vec<_> =
                takes_first.iter().enumerate().map(|(row, is_first)| (usize::from(!is_first), row)).collect();
            interleave(&[first, second], &picks).or_error()
        }
    }
}

fn null_if(mut call: Call) -> Result<Typed> {
    let is_equal = call.semantics.call("=", call.args.clone())?;
    null_where(call.take(0), is_equal, call.semantics)
}

/// `value`, but NULL where `condition` is true. Both are evaluated in every row.
pub fn null_where(value: Typed, condition: Typed, semantics: &Semantics) -> Result<Typed> {
    let data_type = value.data_type.clone();
    NULL_WHERE.call(vec![value, condition], data_type, semantics)
}

static NULL_WHERE: Kernel =
    Kernel::new("null_where", |args| nullif(&args.array(0)?, &BooleanArray::from(args.array(1)?.to_data())).or_error());

fn nan_value(mut call: Call) -> Result<Typed> {
    let is_float = *call.type_of(0) == DataType::Float && matches!(call.type_of(1), DataType::Float | DataType::Null);
    call.cast_args(&[if is_float { DataType::Float } else { DataType::Double }])?;
    let is_nan = call.semantics.call("isnan", vec![call.args[0].clone()])?;
    case_when(vec![(is_nan, call.take(1))], Some(call.take(0)), call.semantics)
}

fn extreme(mut call: Call) -> Result<Typed> {
    let data_type = call.unify_args()?;
    call.require_orderable(&data_type)?;
    let (is_greatest, nullable) = (call.name == "greatest", call.args.iter().all(|arg| arg.nullable));
    Ok(Typed { nullable, ..call.run_with(&EXTREME, &is_greatest, data_type)? })
}

static EXTREME: Kernel = Kernel::prepared("extreme", |setup| {
    // A NULL inside a value is the least, but one that is the whole value is skipped.
    let descending: bool = setup.parameters()?;
    let order = SortOptions { descending, nulls_first: !descending };
    body(move |args: &Args| {
        (1..args.count()).try_fold(args.array(0)?, |best: ArrayRef, index| {
            let next = args.array(index)?;
            let compare =
                arrow::array::make_comparator(&normalize_array(&best)?, &normalize_array(&next)?, order).or_error()?;
            let mut keeps_best = BooleanBuffer::collect_bool(args.rows(), |row| compare(row, row).is_le());
            if let Some(valid) = best.logical_nulls() {
                keeps_best = &keeps_best & valid.inner();
            }
            if let Some(valid) = next.logical_nulls() {
                keeps_best = &keeps_best | &!valid.inner();
            }
            if keeps_best.count_set_bits() == args.rows() {
                Ok(Arc::clone(&best))
            } else {
                choose(&keeps_best, &best, &next)
            }
        })
    })
});
