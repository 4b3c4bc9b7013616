//! `AND`, `OR`, `NOT` and the tests for NULL.
//!
//! Spark skips the right side of `a AND b` where `a` is false, and users rely on that to keep bad
//! values from a cast or a division. DataFusion evaluates both sides, and moves conjuncts about
//! freely. So the parts of `b` that can fail are wrapped in `CASE WHEN a IS NOT FALSE`, and the
//! conjunction stays one that filters can be pushed from and joins found in.

use std::ops::Not;

use arrow::datatypes::DataType as ArrowType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, cast};
use headrace_plan::{DataType, Dialect, Result};

use crate::arithmetic::CHECKED;
use crate::conditional::lazy_case;
use crate::errors::mismatch;
use crate::kernel::KernelUdf;
use crate::size::expr_size;
use crate::types::sql_name;
use crate::{Call, Family, Function, Typed};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("and or", 2, 2, connect)
            .named(|call| format!("({} {} {})", call.arg(0), call.name.to_uppercase(), call.arg(1))),
        Function::scalar("not !", 1, 1, not).named(|call| format!("(NOT {})", call.arg(0))),
        Function::scalar("isnull", 1, 1, |mut call| Ok(test(call.take(0).expr.is_null())))
            .named(|call| format!("({} IS NULL)", call.arg(0))),
        Function::scalar("isnotnull", 1, 1, |mut call| Ok(test(call.take(0).expr.is_not_null())))
            .named(|call| format!("({} IS NOT NULL)", call.arg(0))),
        Function::scalar("isunknown", 1, 1, |call| test_truth(call, "isnull"))
            .named(|call| format!("({} IS NULL)", call.arg(0))),
        Function::scalar("isnotunknown", 1, 1, |call| test_truth(call, "isnotnull"))
            .named(|call| format!("({} IS NOT NULL)", call.arg(0))),
    ],
    kernels: &[],
};

fn test(expr: Expr) -> Typed {
    Typed::new(expr, DataType::Boolean, false)
}

fn test_truth(mut call: Call, test: &str) -> Result<Typed> {
    call.cast_arg(0, &DataType::Boolean)?;
    call.semantics.call(test, call.args)
}

fn not(mut call: Call) -> Result<Typed> {
    match call.semantics.dialect {
        Dialect::Spark => call.cast_arg(0, &DataType::Boolean)?,
        Dialect::DuckDb => call.force_arg(0, &DataType::Boolean)?,
    }
    let value = call.take(0);
    Ok(Typed { expr: value.expr.not(), ..value })
}

fn connect(mut call: Call) -> Result<Typed> {
    let (left, right) = (call.type_of(0), call.type_of(1));
    let is_valid = match (left, right) {
        (DataType::Boolean | DataType::Null, DataType::Boolean | DataType::Null) => true,
        (DataType::Boolean, DataType::String) | (DataType::String, DataType::Boolean) => call.semantics.ansi,
        _ => false,
    };
    if !is_valid && call.semantics.dialect == Dialect::Spark {
        let subclass = if left == right { "BINARY_OP_WRONG_TYPE" } else { "BINARY_OP_DIFF_TYPES" };
        let (name, left, right) = (call.name.to_uppercase(), sql_name(left), sql_name(right));
        return Err(mismatch(subclass, format!("{name} takes BOOLEAN operands, not {left} and {right}.")));
    }
    (0..2).try_for_each(|index| call.force_arg(index, &DataType::Boolean))?;
    let (left, right) = (call.take(0), call.take(1));
    let operator = if call.name == "and" { Operator::And } else { Operator::Or };
    // An overflow in a filter's term is left to `filters`, since a guard here would keep the term from its scan.
    let fails: Test = if operator == Operator::Or || call.is_value { raises_or_overflows } else { is_raising };
    let guarded = match fails(&right.expr) {
        true if operator == Operator::And && expr_size(&left.expr) > LARGEST_REPEATED_GUARD => {
            guard_together(right.expr, &split_binary(&left.expr, operator), fails)
        }
        true => guard(right.expr, &split_binary(&left.expr, operator), operator, fails),
        false => right.expr,
    };
    Ok(Typed::new(binary_expr(left.expr, operator, guarded), DataType::Boolean, left.nullable || right.nullable))
}

/// Guards inside guards multiply, so past this many nodes the conjuncts share one.
const LARGEST_REPEATED_GUARD: usize = 100;

/// As [`guard`], with one guard for all the conjuncts that can fail and are no join's key.
fn guard_together(condition: Expr, earlier: &[&Expr], fails: Test) -> Expr {
    let (shared, own): (Vec<_>, Vec<_>) =
        split_conjunction_owned(condition).into_iter().partition(|term| fails(term) && !is_join_key(term));
    let own = own.into_iter().map(|term| if fails(&term) { guard(term, earlier, Operator::And, fails) } else { term });
    // The cast changes nothing, but keeps the conjunction from being split again.
    let shared = conjunction(shared).map(|terms| guard(cast(terms, ArrowType::Boolean), earlier, Operator::And, fails));
    conjunction(own.chain(shared)).unwrap_or_default()
}

fn is_join_key(term: &Expr) -> bool {
    matches!(term, Expr::BinaryExpr(binary) if may_join(&binary.left, binary.op, &binary.right))
}

/// Keeps from `condition` the rows that `earlier` terms, joined by `operator`, have decided.
fn guard(condition: Expr, earlier: &[&Expr], operator: Operator, fails: Test) -> Expr {
    let undecided = |value: Expr, terms: &mut dyn Iterator<Item = &Expr>, is_boolean| {
        let is_open = |term: Expr| if operator == Operator::And { term.is_not_false() } else { term.is_not_true() };
        match terms.filter(|term| !term.is_volatile()).cloned().map(is_open).reduce(Expr::and) {
            Some(is_open) if fails(&value) => lazy_case(vec![(is_open, value)], None, is_boolean),
            _ => value,
        }
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            guard(*left, earlier, operator, fails).and(guard(*right, earlier, operator, fails))
        }
        // Each side of what may be a join's key must keep to its own columns.
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if operator == Operator::And && may_join(&left, op, &right) =>
        {
            let side = |side: Expr| {
                let columns = side.column_refs();
                let terms: Vec<&Expr> =
                    earlier.iter().copied().filter(|term| term.column_refs().is_subset(&columns)).collect();
                undecided(side, &mut terms.into_iter().filter(|term| !term.contains_outer()), false)
            };
            binary_expr(side(*left), op, side(*right))
        }
        other => {
            let is_usable = |term: &&Expr| operator == Operator::Or || !(is_join_key(term) || term.contains_outer());
            undecided(other, &mut earlier.iter().copied().filter(is_usable), true)
        }
    }
}

fn may_join(left: &Expr, operator: Operator, right: &Expr) -> bool {
    let has_columns = |side: &Expr| side.any_column_refs() || side.contains_outer();
    matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom) && has_columns(left) && has_columns(right)
}

/// Whether it calls a kernel that fails on values that users guard against.
pub fn is_raising(expr: &Expr) -> bool {
    let visit = |node: &Expr| {
        let Expr::ScalarFunction(call) = node else { return Ok(TreeNodeRecursion::Continue) };
        if !KernelUdf::of(&call.func).is_some_and(KernelUdf::is_raising) {
            return Ok(TreeNodeRecursion::Continue);
        }
        // A constant that has a value, as a date plus some days, needs no guard, which would keep its term from the scan.
        let has_value = matches!(Typed::new(node.clone(), DataType::Null, true).constant(), Ok(Some(_)));
        Ok(if has_value { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Stop })
    };
    !matches!(expr.apply(visit), Ok(TreeNodeRecursion::Continue))
}

type Test = fn(&Expr) -> bool;

fn raises_or_overflows(expr: &Expr) -> bool {
    let overflows = |node: &Expr| {
        let is_checked = |udf: &KernelUdf| udf.is(&CHECKED) && udf.setup().ansi;
        Ok(
            matches!(node, Expr::ScalarFunction(call) if KernelUdf::of(&call.func).is_some_and(is_checked) && node.any_column_refs()),
        )
    };
    is_raising(expr) || expr.exists(overflows).unwrap_or(true)
}

/// Whether evaluating it in rows that do not need it can do no harm, and costs little.
pub(crate) fn is_harmless(expr: &Expr) -> bool {
    matches!(expr.exists(|node| Ok(matches!(node, Expr::ScalarFunction(_)))), Ok(false))
}
