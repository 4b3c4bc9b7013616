//! Stages that are a whole query.

use headrace_plan::{Relation, Result};

use super::Stage;
use crate::scope::THIS;

pub fn statement(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    query(input, stage, "statement", THIS)
}

pub fn short(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    query(input, stage, "sql", THIS)
}

pub fn over_view(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    query(input, stage, "query", &stage.params.name_or("view_name", "input")?)
}

pub fn temporary_table(input: Relation, stage: &Stage<'_>) -> Result<(String, Relation)> {
    Ok((stage.params.name("tempTableName")?, statement(input, stage)?))
}

fn query(input: Relation, stage: &Stage<'_>, key: &str, view: &str) -> Result<Relation> {
    let item = stage.params.need(key)?;
    let sql = item.sql(stage.dialect)?;
    let body = headrace_sql::parse_query(&sql, stage.dialect).map_err(|error| item.locate(error))?;
    stage.scope.bind_with_input(&sql, body, input, view)
}
