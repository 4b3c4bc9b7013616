//! Stages that keep some of the rows.

use headrace_plan::relation::Select;
use headrace_plan::shorthand::{NULL, all, binary, is_in, unary};
use headrace_plan::{DataType, Expr, Relation, Result};

use super::{IN, INS, Stage};
use crate::yaml::Value;

pub fn by_expr(input: Relation, stage: &Stage<'_>, key: &str) -> Result<Relation> {
    Ok(input.filter(stage.expr(stage.params.need(key)?)?))
}

pub fn by_regex(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    Ok(input.filter(binary(stage.column(IN)?, "rlike", Expr::string(stage.params.need("regex")?.text()?))))
}

pub fn by_list(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let values = stage.params.either("values", "valueCol")?.ok_or_else(|| stage.params.missing("values"))?;
    let values =
        values.scalars(|item| if *item.value == Value::Null { Ok(NULL) } else { item.text().map(Expr::string) })?;
    Ok(input.filter(is_in(stage.column(IN)?, values)))
}

pub fn by_column(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let query = Box::new(stage.scope.copy_input(&input)?.select(vec![stage.column("valueCol")?]));
    Ok(input.filter(Expr::InSubquery { values: vec![stage.column(IN)?], query }))
}

pub fn distinct(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let columns = stage.some_columns(INS)?;
    let filter = stage.params.flag_or("nullFilter", true)?.then(|| all(columns.iter().map(has_value)));
    Ok(Relation::Select(Box::new(Select { filter, distinct: true, ..Select::new(input, columns) })))
}

/// The test of the type is constant, so a column of another type is never turned into text.
fn has_value(column: &Expr) -> Expr {
    let is_text = binary(unary("typeof", column.clone()), "=", Expr::string("string"));
    let is_empty = binary(column.clone().cast(DataType::String), "=", Expr::string(""));
    all([unary("isnotnull", column.clone()), unary("not", all([is_text, is_empty]))])
}
