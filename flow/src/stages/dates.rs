//! Stages that read dates from text. NULL gives NULL, and text that does not parse fails the job.

use headrace_plan::shorthand::{Steps, binary, boolean, is_in, same_name, unary, when};
use headrace_plan::{DataType, Expr, Relation, Result};

use super::{IN, OUT, Stage};

/// Numbered as Spark's `weekday` does.
const DAYS: &[(&str, i32)] =
    &[("MONDAY", 0), ("TUESDAY", 1), ("WEDNESDAY", 2), ("THURSDAY", 3), ("FRIDAY", 4), ("SATURDAY", 5), ("SUNDAY", 6)];

fn moment(stage: &Stage<'_>, text: Expr, pattern_key: &str) -> Result<Expr> {
    let pattern = Expr::string(stage.params.name_or(pattern_key, "yyyyMMdd")?);
    Ok(Expr::call("flow_to_timestamp", [text.cast(DataType::String), pattern]))
}

fn date(stage: &Stage<'_>, text: Expr, pattern_key: &str) -> Result<Expr> {
    Ok(moment(stage, text, pattern_key)?.cast(DataType::Date))
}

fn formatted(stage: &Stage<'_>, value: Expr) -> Result<Expr> {
    Ok(Expr::call("date_format", [value, Expr::string(stage.params.name_or("outputPattern", "yyyy-MM-dd")?)]))
}

pub fn reformat(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let (from, to) = (stage.params.name(IN)?, stage.params.name(OUT)?);
    let result = input.set(&to, formatted(stage, moment(stage, stage.column(IN)?, "inputPattern")?)?);
    let removes_input = stage.params.flag_or("removeInputCol", false)? && !same_name(&from, &to);
    Ok(if removes_input { result.without([from]) } else { result })
}

pub fn week(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let day = date(stage, stage.column(IN)?, "inputPattern")?;
    let first = stage.params.optional("firstDayOfWeek", |day| day.choice(DAYS))?.unwrap_or(0);
    let days_in = Expr::call("pmod", [binary(unary("weekday", day.clone()), "-", Expr::int(first)), Expr::int(7)]);
    Ok(input.set(stage.params.name_or(OUT, "week")?, formatted(stage, Expr::call("date_sub", [day, days_in]))?))
}

pub fn day_type(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let day = date(stage, stage.column_or("dateCol", stage.context.date_column)?, "inputDatePattern")?;
    let weekends =
        stage.params.optional("weekends", |days| days.scalars(|day| day.choice(DAYS)))?.unwrap_or(vec![5, 6]);
    let is_weekday = if weekends.is_empty() {
        when(unary("isnotnull", day), boolean(true))
    } else {
        unary("not", is_in(unary("weekday", day), weekends.into_iter().map(Expr::int).collect()))
    };
    Ok(input.set(stage.params.name_or(OUT, "is_weekday")?, is_weekday))
}

pub fn difference(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let day = |key| date(stage, stage.column(key)?, "inputPattern");
    let days = Expr::call("datediff", [day("endDate")?, day("startDate")?]).cast(DataType::Long);
    Ok(input.set(stage.params.name_or(OUT, "difference")?, days))
}
