//! A step's rules: how they are written, and the conditions that they are.

use headrace_flow::item::Item;
use headrace_flow::yaml::Value;
use headrace_plan::shorthand::{self, binary, is_in, unary};
use headrace_plan::{DataType, Dialect, Expr, Field, Result};
use serde::{Deserialize, Serialize};

use crate::driver::field;

/// Each with the operator that compares with zero.
const SIGNS: [(&str, &str); 3] = [("positive", "gt"), ("non_negative", "gte"), ("non_zero", "ne")];
const COMPARISONS: [(&str, &str); 5] = [("gt", ">"), ("gte", ">="), ("lt", "<"), ("lte", "<="), ("eq", "=")];
const OPERATORS: [&str; 10] = ["gt", "gte", "lt", "lte", "eq", "ne", "in", "not_in", "like", "between"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    /// A column, or a label.
    pub key: String,
    /// What reports call it.
    pub label: String,
    test: Test,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Test {
    /// One of [`OPERATORS`], or `not_null`, with its literals.
    Short(String, Vec<String>),
    Sql(String),
    /// A column that holds the verdict, and is no part of the data. A PySpark `Column` comes so.
    Verdict(String),
}

impl Rule {
    pub fn read_all(rules: Item<'_>) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for item in rules.mapping()?.iter() {
            let is_operator =
                |value: &Value| matches!(value, Value::Scalar(word) if OPERATORS.contains(&word.as_str()));
            match item.value {
                Value::List(items) if !items.first().is_some_and(|first| is_operator(&first.value)) => {
                    found.extend(item.list(Self::read)?)
                }
                _ => found.push(Self::read(item)?),
            }
        }
        if found.is_empty() {
            return Err(rules.invalid("Rules must be a non-empty dictionary: give `rules` a column with a predicate."));
        }
        Ok(found)
    }

    fn read(item: Item<'_>) -> Result<Self> {
        let (text, test) = match item.value {
            Value::Map(_) => {
                let keys = item.fields(&["verdict", "text"])?;
                (keys.name("text")?, Test::Verdict(keys.name("verdict")?))
            }
            Value::List(_) => short_form(item)?,
            _ => {
                let text = item.name()?;
                let sign = SIGNS.iter().find(|(name, _)| *name == text);
                let test = match sign {
                    Some((_, operator)) => Test::Short((*operator).to_owned(), vec!["0".to_owned()]),
                    None if text == "not_null" => Test::Short(text.clone(), Vec::new()),
                    None => headrace_sql::parse_expr(&text, Dialect::Spark)
                        .map(|_| Test::Sql(text.clone()))
                        .map_err(|error| item.locate(error))?,
                };
                (text, test)
            }
        };
        Ok(Self { key: item.key.to_owned(), label: format!("{}: {text}", item.key), test })
    }

    pub fn verdict_column(&self) -> Option<&str> {
        if let Test::Verdict(column) = &self.test { Some(column) } else { None }
    }

    /// Over rows with the columns `fields`.
    pub fn condition(&self, fields: &[Field]) -> Result<Expr> {
        let (operator, texts) = match &self.test {
            Test::Sql(text) => return headrace_sql::parse_expr(text, Dialect::Spark),
            Test::Verdict(column) => return Ok(Expr::column(column)),
            Test::Short(operator, texts) => (operator.as_str(), texts),
        };
        let own = field(fields, &self.key);
        let mut column =
            own.map_or_else(|| shorthand::column(&self.key, Dialect::Spark), |own| Ok(Expr::column(&own.name)))?;
        // YAML does not tell 5 from "5", so the column's type does. Text that is put in order with a number is one.
        let numbers: Option<Vec<Expr>> = texts.iter().map(|text| number(text)).collect();
        let is_ordered =
            !["eq", "ne", "in", "not_in", "like", "not_null"].contains(&operator) || self.label.ends_with(": non_zero");
        let mut values: Vec<Expr> = match (own.map(|own| &own.data_type), numbers) {
            (Some(DataType::String), Some(numbers)) if is_ordered => {
                column = Expr::Cast { expr: Box::new(column), to: DataType::Double, is_try: true };
                numbers
            }
            (data_type, Some(numbers)) if data_type.is_none_or(DataType::is_numeric) && operator != "like" => numbers,
            (Some(data_type), _) if operator != "like" => {
                texts.iter().map(|text| Expr::string(text).cast(data_type.clone())).collect()
            }
            _ => texts.iter().map(Expr::string).collect(),
        };
        Ok(match operator {
            "not_null" => unary("isnotnull", column),
            "in" => is_in(column, values),
            "not_in" => unary("not", is_in(column, values)),
            "ne" => unary("not", binary(column, "=", values.remove(0))),
            _ => {
                let function =
                    COMPARISONS.iter().find(|(name, _)| *name == operator).map_or(operator, |(_, symbol)| *symbol);
                Expr::call(function, std::iter::once(column).chain(values))
            }
        })
    }
}

fn number(text: &str) -> Option<Expr> {
    text.parse::<f64>()
        .ok()
        .filter(|value| value.is_finite())
        .and_then(|_| headrace_sql::parse_expr(text, Dialect::Spark).ok())
}

/// `[operator, values...]`, with its text.
fn short_form(item: Item<'_>) -> Result<(String, Test)> {
    let parts = item.list(Ok)?;
    let Some((operator, values)) = parts.split_first() else {
        return Err(item.invalid("A predicate cannot be an empty list."));
    };
    let mut operator = *operator;
    operator.key = "operator";
    let operator = operator.choice(&OPERATORS.map(|name| (name, name)))?;
    let texts = match (operator, values) {
        ("in" | "not_in", [list]) if matches!(list.value, Value::List(_)) => list.list(|value| value.text())?,
        ("in" | "not_in", _) => {
            return Err(item.invalid(format!("`{operator}` takes a list, as in [{operator}, [a, b]].")));
        }
        ("between", [low, high]) => vec![low.text()?, high.text()?],
        ("between", _) => return Err(item.invalid("`between` takes two values, as in [between, 1, 5].")),
        (_, [value]) => vec![value.text()?],
        _ => return Err(item.invalid(format!("`{operator}` takes one value, as in [{operator}, 5]."))),
    };
    Ok((format!("{operator} {}", texts.join(", ")), Test::Short(operator.to_owned(), texts)))
}
