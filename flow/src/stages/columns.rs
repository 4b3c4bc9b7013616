//! Stages that add, choose, rename or convert columns.

use headrace_plan::shorthand::{Steps, binary, case};
use headrace_plan::{DataType, Dialect, Expr, Relation, Result};

use super::{IN, INS, OUT, Stage};
use crate::advice::like;
use crate::item::Fields;

pub const MAPPING_KEYS: &[&str] = &["fromValue", "toValue"];

pub fn add(input: Relation, stage: &Stage<'_>, params: Fields<'_>, name: &str, expression: &str) -> Result<Relation> {
    Ok(input.set(params.name(name)?, stage.expr(params.need(expression)?)?))
}

pub fn select(input: Relation, stage: &Stage<'_>, key: &str) -> Result<Relation> {
    Ok(input.select(stage.some_columns(key)?))
}

pub fn drop(input: Relation, stage: &Stage<'_>, key: &str) -> Result<Relation> {
    Ok(input.without(stage.names(key)?))
}

pub fn rename(input: Relation, stage: &Stage<'_>, old: &str, new: &str) -> Result<Relation> {
    Ok(input.rename(stage.params.name(old)?, stage.params.name(new)?, stage.dialect))
}

pub fn rename_each(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    stage.params.need("rename")?.mapping().map_err(like("rename: {old: new}"))?.iter().try_fold(
        input,
        |input, entry| {
            let old = stage.context.bindings.fill_text(entry.key).map_err(|error| entry.locate(error))?;
            Ok(input.rename(old, entry.name()?, stage.dialect))
        },
    )
}

pub fn copy(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    Ok(input.set(stage.params.name(OUT)?, stage.column(IN)?))
}

pub fn coalesce(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    Ok(input.set(stage.params.name(OUT)?, Expr::call("coalesce", stage.some_columns(INS)?)))
}

pub fn cast_spark(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let (precision, scale) = (stage.params.number_or("precision", 10)?, stage.params.number_or("scale", 2)?);
    let data_type = stage.params.need("dataType")?;
    let to = data_type.choice(&[
        ("int", DataType::Int),
        ("bigint", DataType::Long),
        ("float", DataType::Float),
        ("double", DataType::Double),
        ("string", DataType::String),
        ("decimal", DataType::Decimal(precision, scale)),
    ])?;
    if matches!(to, DataType::Decimal(..)) && (!(1..=DataType::MAX_PRECISION).contains(&precision) || scale > precision)
    {
        return Err(data_type.invalid(format!(
            "There is no {to}: `precision` must be from 1 to {}, and `scale` no more than `precision`.",
            DataType::MAX_PRECISION
        )));
    }
    Ok(input.set(stage.params.name(OUT)?, stage.column(IN)?.cast(to)))
}

pub fn cast_duckdb(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let data_type = stage.params.need("dataType")?;
    let to = headrace_sql::parse_data_type(&data_type.text()?, Dialect::DuckDb).map_err(|e| data_type.locate(e))?;
    Ok(input.set(stage.params.name(OUT)?, stage.column(IN)?.cast(to)))
}

pub fn map_values(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let value = stage.column(IN)?;
    let branches = stage.params.need("valueMappings")?.list(|mapping| {
        let mapping = mapping.fields(MAPPING_KEYS)?;
        let literal = |key| mapping.need(key)?.text().map(Expr::string);
        Ok((binary(value.clone(), "=", literal("fromValue")?), literal("toValue")?))
    })?;
    Ok(input.set(stage.params.name(OUT)?, case(branches, value)))
}
