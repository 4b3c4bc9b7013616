//! The filters that mean the same on the server, as its SQL.

use chrono::{DateTime, Datelike};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use headrace_functions::time::calendar::MICROS_PER_DAY;
use headrace_plan::DataType;
use postgres_protocol::escape::escape_literal;

use super::columns::Column;

/// Past it, the server's parser may run out of stack.
const MOST_DEPTH: usize = 100;

pub fn to_sql(filter: &Expr, columns: &[Column]) -> Option<String> {
    Translator(columns).condition(filter, 0)
}

struct Translator<'a>(&'a [Column]);

impl Translator<'_> {
    fn column(&self, expr: &Expr) -> Option<&Column> {
        let Expr::Column(wanted) = expr else { return None };
        self.0.iter().find(|column| column.field.name == wanted.name)
    }

    fn condition(&self, filter: &Expr, depth: usize) -> Option<String> {
        let inner = |inner| self.condition(inner, depth + 1);
        if depth > MOST_DEPTH {
            return None;
        }
        Some(match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                format!("({} {op} {})", inner(left)?, inner(right)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let (column, op, value) =
                    if self.column(left).is_some() { (left, *op, right) } else { (right, op.swap()?, left) };
                let is_comparison = matches!(
                    op,
                    Operator::Eq | Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq
                );
                let test = is_comparison.then_some(format!("{op} {}", literal(value)?))?;
                self.compared(column, &test, op == Operator::Eq)?
            }
            Expr::InList(list) if !list.list.is_empty() => {
                let values: Vec<String> = list.list.iter().map(literal).collect::<Option<_>>()?;
                let test = format!("{}IN ({})", if list.negated { "NOT " } else { "" }, values.join(", "));
                self.compared(&list.expr, &test, !list.negated)?
            }
            Expr::Not(negated) => format!("(NOT {})", inner(negated)?),
            Expr::IsNull(column) => format!("({} IS NULL)", self.column(column)?.value),
            Expr::IsNotNull(column) => format!("({} IS NOT NULL)", self.column(column)?.value),
            flag => self.column(flag).filter(|column| column.field.data_type == DataType::Boolean)?.value.clone(),
        })
    }

    fn compared(&self, column: &Expr, test: &str, is_equality: bool) -> Option<String> {
        let Column { field, value, .. } = self.column(column).filter(|column| column.is_comparable)?;
        // We compare text by its bytes. Equal bytes are equal in the column's own collation too, which an index has.
        Some(match field.data_type {
            DataType::String if is_equality => format!("({value} {test} AND {value} COLLATE \"C\" {test})"),
            DataType::String => format!("({value} COLLATE \"C\" {test})"),
            _ => format!("({value} {test})"),
        })
    }
}

/// In quotes and with no type, so that it takes the column's.
fn literal(expr: &Expr) -> Option<String> {
    let Expr::Literal(value, _) = expr else { return None };
    match value {
        _ if value.is_null() => None,
        ScalarValue::Boolean(_) | ScalarValue::Int16(_) | ScalarValue::Int32(_) | ScalarValue::Int64(_) => {
            Some(format!("'{value}'"))
        }
        ScalarValue::Decimal128(Some(unscaled), _, scale) => Some(format!("'{unscaled}e{}'", -scale)),
        ScalarValue::Date32(Some(days)) => instant(i64::from(*days).checked_mul(MICROS_PER_DAY)?),
        ScalarValue::TimestampMicrosecond(Some(micros), _) => instant(*micros),
        text => text.try_as_str().flatten().filter(|text| !text.contains('\0')).map(escape_literal),
    }
}

/// A `date` ignores its time, and a `timestamp` its offset.
pub fn instant(micros: i64) -> Option<String> {
    let instant = DateTime::from_timestamp_micros(micros).filter(|instant| (1..=9999).contains(&instant.year()))?;
    Some(instant.format("'%Y-%m-%d %H:%M:%S%.6f+00'").to_string())
}
