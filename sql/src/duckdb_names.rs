//! The names that DuckDB gives to select items without an alias, which depend only on their syntax.

use headrace_plan::expr::{Call, Frame, FrameBound, FrameUnits, SortKey, WindowSpec};
use headrace_plan::{DataType, Expr, Literal};
use itertools::Itertools;

use crate::operators::opposite_comparison;

/// Names that DuckDB quotes when it prints them, as they are keywords to it.
const KEYWORDS: &str = include_str!("duckdb_keywords.txt");

/// Adds the alias, unless the item has a name or stands for several columns.
pub(crate) fn named_as_in_duckdb(item: Expr) -> Expr {
    if matches!(item, Expr::Column { .. } | Expr::Alias { .. }) {
        return item;
    }
    match text(&item) {
        Some(name) => item.alias(name),
        None => item,
    }
}

fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !KEYWORDS.split_ascii_whitespace().any(|keyword| keyword.eq_ignore_ascii_case(name));
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn texts<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Option<Vec<String>> {
    exprs.into_iter().map(text).collect()
}

/// `None` for stars, `COLUMNS` and subqueries, which the resolver names.
fn text(expr: &Expr) -> Option<String> {
    Some(match expr {
        Expr::Literal(literal) => literal_text(literal)?,
        Expr::Column { parts, position: _ } => parts.iter().map(|part| quoted(part)).join("."),
        Expr::Call(call) => operator_text(call).or_else(|| call_text(call))?,
        Expr::Cast { expr, to, is_try } => {
            format!("{}CAST({} AS {})", if *is_try { "TRY_" } else { "" }, text(expr)?, duckdb_type_name(to))
        }
        Expr::Case { operand, branches, otherwise } => {
            let mut name = "CASE ".to_owned();
            for (condition, value) in branches {
                let condition = match operand {
                    Some(operand) => format!("({} = {})", text(operand)?, text(condition)?),
                    None => text(condition)?,
                };
                name += &format!(" WHEN ({condition}) THEN ({})", text(value)?);
            }
            format!("{name} ELSE {} END", otherwise.as_deref().map_or(Some("NULL".to_owned()), text)?)
        }
        Expr::Python(function) => function.name.clone(),
        Expr::Field { base, name } => format!("({}).{}", text(base)?, quoted(name)),
        Expr::Subscript { base, index } => format!("{}[{}]", text(base)?, text(index)?),
        Expr::Lambda { parameters, body } => match parameters.as_slice() {
            [parameter] => format!("({parameter} -> {})", text(body)?),
            _ => format!("(main.\"row\"({}) -> {})", parameters.join(", "), text(body)?),
        },
        Expr::Window { call, window } => {
            format!("{} OVER ({})", call_text(call)?.replace("count_star", "count"), window_text(window)?)
        }
        Expr::NamedArgument { name, value } => format!("{} := {}", quoted(name), text(value)?),
        Expr::Parameter(name) => format!("${name}"),
        Expr::Frame(_) => return None,
        Expr::Star(_) | Expr::Alias { .. } | Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery { .. } => {
            return None;
        }
    })
}

fn literal_text(literal: &Literal) -> Option<String> {
    Some(match literal {
        Literal::Null => "NULL".to_owned(),
        Literal::Boolean(value) => format!("CAST('{}' AS BOOLEAN)", if *value { 't' } else { 'f' }),
        Literal::Int(value) => value.to_string(),
        Literal::Long(value) => value.to_string(),
        Literal::Double(value) => format!("{value:?}"),
        Literal::Decimal { unscaled, precision: _, scale } => {
            let digits = format!("{:0width$}", unscaled.abs(), width = usize::from(*scale) + 1);
            let (whole, fraction) = digits.split_at(digits.len() - usize::from(*scale));
            format!("{}{whole}{}{fraction}", if *unscaled < 0 { "-" } else { "" }, if *scale > 0 { "." } else { "" })
        }
        Literal::String(value) => format!("'{}'", value.replace('\'', "''")),
        _ => return None,
    })
}

fn operator_text(call: &Call) -> Option<String> {
    let name = call.name.as_str();
    let is_symbol = !name.starts_with(char::is_alphabetic);
    Some(match (name, call.args.as_slice()) {
        ("not", [Expr::Call(inner)]) if matches!(inner.name.as_str(), "=" | "<=>" | "like" | "in") => {
            match (inner.name.as_str(), texts(&inner.args)?.as_slice()) {
                ("=", [left, right]) => format!("({left} != {right})"),
                ("<=>", [left, right]) => format!("({left} IS DISTINCT FROM {right})"),
                ("like", [left, right]) => format!("({left} !~~ {right})"),
                (_, [value, list @ ..]) => format!("({value} NOT IN ({}))", list.join(", ")),
                (_, []) => return None,
            }
        }
        ("not", [Expr::Call(inner)]) if let Some(opposite) = opposite_comparison(&inner.name) => {
            format!("({})", texts(&inner.args)?.join(&format!(" {opposite} ")))
        }
        ("if", [condition, then, otherwise]) => {
            format!("CASE  WHEN ({}) THEN ({}) ELSE {} END", text(condition)?, text(then)?, text(otherwise)?)
        }
        ("not", [value]) => format!("(NOT {})", text(value)?),
        ("negative", [value]) => format!("-({})", text(value)?),
        ("positive", [value]) => format!("+({})", text(value)?),
        ("isnull", [value]) => format!("({} IS NULL)", text(value)?),
        ("isnotnull", [value]) => format!("({} IS NOT NULL)", text(value)?),
        ("in", [value, list @ ..]) => format!("({} IN ({}))", text(value)?, texts(list)?.join(", ")),
        ("between", [value, low, high]) => format!("({} BETWEEN {} AND {})", text(value)?, text(low)?, text(high)?),
        ("and" | "or", _) => format!("({})", texts(operands(call))?.join(&format!(" {} ", name.to_uppercase()))),
        ("like", [left, right]) => format!("({} ~~ {})", text(left)?, text(right)?),
        ("ilike", [left, right]) => format!("({} ~~* {})", text(left)?, text(right)?),
        ("<=>", [left, right]) => format!("({} IS NOT DISTINCT FROM {})", text(left)?, text(right)?),
        ("array_slice", [base, from, to]) => format!("{}[{}:{}]", text(base)?, text(from)?, text(to)?),
        (_, [left, right]) if is_symbol => format!("({} {name} {})", text(left)?, text(right)?),
        (_, [value]) if is_symbol => format!("{name}({})", text(value)?),
        _ => return None,
    })
}

/// The leaves of a tree of one operator.
fn operands(call: &Call) -> Vec<&Expr> {
    let leaves = call.args.iter().flat_map(|arg| match arg {
        Expr::Call(inner) if inner.name == call.name => operands(inner),
        leaf => vec![leaf],
    });
    leaves.collect()
}

fn call_text(call: &Call) -> Option<String> {
    let Call { name, args, distinct, filter, ignore_nulls, order_by, position: _ } = call;
    let (name, args) = match (name.as_str(), args.as_slice()) {
        ("columns", _) => return None,
        ("count", [] | [Expr::Star(_)]) => ("count_star".to_owned(), &[][..]),
        ("coalesce" | "ifnull", args) => ("COALESCE".to_owned(), args),
        ("extract", args) => ("main.date_part".to_owned(), args),
        ("list_value" | "struct_pack" | "row" | "substring" | "trim" | "position", args) => {
            (format!("main.{}", quoted(name)), args)
        }
        (_, args) => (quoted(name), args),
    };
    let mut text = format!("{name}({}{}", if *distinct { "DISTINCT " } else { "" }, texts(args)?.join(", "));
    if !order_by.is_empty() {
        text += &format!(" ORDER BY {}", keys_text(order_by)?);
    }
    text += if *ignore_nulls == Some(true) { " IGNORE NULLS)" } else { ")" };
    if let Some(filter) = filter {
        text += &format!(" FILTER (WHERE {})", self::text(filter)?);
    }
    Some(text)
}

fn keys_text(keys: &[SortKey]) -> Option<String> {
    let key_text = |SortKey { expr, ascending, nulls_first }: &SortKey| {
        let nulls = nulls_first.map_or("", |first| if first { " NULLS FIRST" } else { " NULLS LAST" });
        Some(format!("{}{}{nulls}", text(expr)?, if *ascending { "" } else { " DESC" }))
    };
    Some(keys.iter().map(key_text).collect::<Option<Vec<_>>>()?.join(", "))
}

fn window_text(WindowSpec { partition_by, order_by, frame }: &WindowSpec) -> Option<String> {
    let mut parts = Vec::new();
    if !partition_by.is_empty() {
        parts.push(format!("PARTITION BY {}", texts(partition_by)?.join(", ")));
    }
    if !order_by.is_empty() {
        parts.push(format!("ORDER BY {}", keys_text(order_by)?));
    }
    if let Some(Frame { units, start, end }) = frame {
        let units = match units {
            FrameUnits::Rows => "ROWS",
            FrameUnits::Range => "RANGE",
            FrameUnits::Groups => "GROUPS",
        };
        parts.push(format!("{units} BETWEEN {} AND {}", bound_text(start)?, bound_text(end)?));
    }
    Some(parts.join(" "))
}

fn bound_text(bound: &FrameBound) -> Option<String> {
    Some(match bound {
        FrameBound::UnboundedPreceding => "UNBOUNDED PRECEDING".to_owned(),
        FrameBound::Preceding(offset) => format!("{} PRECEDING", text(offset)?),
        FrameBound::CurrentRow => "CURRENT ROW".to_owned(),
        FrameBound::Following(offset) => format!("{} FOLLOWING", text(offset)?),
        FrameBound::UnboundedFollowing => "UNBOUNDED FOLLOWING".to_owned(),
    })
}

/// A type as DuckDB writes it.
pub fn duckdb_type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "\"NULL\"".to_owned(),
        DataType::Int => "INTEGER".to_owned(),
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => "VARCHAR".to_owned(),
        DataType::Binary => "BLOB".to_owned(),
        DataType::Time => "TIME".to_owned(),
        DataType::Timestamp => "TIMESTAMP WITH TIME ZONE".to_owned(),
        DataType::TimestampNtz => "TIMESTAMP".to_owned(),
        DataType::YearMonthInterval(..) | DataType::DayTimeInterval(..) => "INTERVAL".to_owned(),
        DataType::Array(element) => format!("{}[]", duckdb_type_name(element)),
        DataType::Map(key, value) => format!("MAP({}, {})", duckdb_type_name(key), duckdb_type_name(value)),
        DataType::Struct(fields) => {
            let mut fields =
                fields.iter().map(|field| format!("{} {}", quoted(&field.name), duckdb_type_name(&field.data_type)));
            format!("STRUCT({})", fields.join(", "))
        }
        other => other.to_string().to_uppercase(),
    }
}
