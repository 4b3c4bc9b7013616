//! Partition filters in the metastore's own language.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

/// The metastore's parser recurses once for each term.
const MOST_ALTERNATIVES: usize = 100;

/// A filter that every partition passes which passes all of `filters`, if any of them can be put so.
pub(crate) fn translate(filters: &[Expr]) -> Option<String> {
    Some(filters.iter().filter_map(condition).join(" and ")).filter(|filter| !filter.is_empty())
}

fn condition(filter: &Expr) -> Option<String> {
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => translate(&[*left.clone(), *right.clone()]).map(|both| format!("({both})")),
            Operator::Or => Some(format!("({} or {})", condition(left)?, condition(right)?)),
            _ => comparison(left, *op, right).or_else(|| comparison(right, op.swap()?, left)),
        },
        Expr::InList(list) if !list.negated && (1..=MOST_ALTERNATIVES).contains(&list.list.len()) => {
            let terms: Option<Vec<String>> =
                list.list.iter().map(|value| comparison(&list.expr, Operator::Eq, value)).collect();
            Some(format!("({})", terms?.join(" or ")))
        }
        _ => None,
    }
}

/// The language has no escapes, so a value that holds a quote is left to the client.
fn comparison(column: &Expr, operator: Operator, value: &Expr) -> Option<String> {
    let (Expr::Column(column), Expr::Literal(value, _)) = (column, value) else { return None };
    let is_plain_name = column.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_comparison =
        matches!(operator, Operator::Eq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    let value = match value {
        ScalarValue::Utf8View(Some(text)) if text.is_ascii() && !text.contains(['"', '\\']) => format!("\"{text}\""),
        number if number.data_type().is_signed_integer() && !number.is_null() => number.to_string(),
        _ => return None,
    };
    (is_plain_name && is_comparison).then(|| format!("{} {operator} {value}", column.name.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{ident, lit};

    use super::*;

    #[test]
    fn keeps_only_what_the_metastore_understands() {
        let text = |value: &str| lit(ScalarValue::Utf8View(Some(value.to_owned())));
        let injected = ident("region").eq(text("a\" or day > \"0"));
        let filters =
            [lit(3).lt(ident("Day")), ident("region").in_list(vec![text("n"), text("s")], false), injected.clone()];
        assert_eq!(translate(&filters).unwrap(), r#"day > 3 and (region = "n" or region = "s")"#);
        assert_eq!(translate(&[ident("day").eq(lit(1)).or(injected)]), None);
    }
}
