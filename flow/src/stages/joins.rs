//! Stages that join the input to other tables.

use headrace_plan::relation::{JoinCriteria, JoinKind, Select};
use headrace_plan::shorthand::{Steps, all, binary, qualified, star_of};
use headrace_plan::{DataType, Dialect, Expr, Relation, Result};

use super::{INS, Stage};
use crate::item::{Fields, Item};

pub const TABLE_KEYS: &[&str] = &["table", "alias", "joinType", "joinExpression"];
const KINDS: &[(&str, JoinKind)] = &[
    ("inner", JoinKind::Inner),
    ("left", JoinKind::Left),
    ("left_outer", JoinKind::Left),
    ("right", JoinKind::Right),
    ("right_outer", JoinKind::Right),
    ("full", JoinKind::Full),
    ("full_outer", JoinKind::Full),
    ("outer", JoinKind::Full),
    ("semi", JoinKind::Semi),
    ("left_semi", JoinKind::Semi),
    ("anti", JoinKind::Anti),
    ("left_anti", JoinKind::Anti),
    ("cross", JoinKind::Cross),
];

/// Reads `left_outer`, `leftOuter` and `LEFT OUTER JOIN` alike.
fn kind_of(item: &Item<'_>) -> Result<JoinKind> {
    let text = item.text()?;
    let letters = |name: &str| name.to_lowercase().replace(|c: char| c == '_' || c.is_whitespace(), "");
    let wanted = letters(&text);
    let wanted = if wanted == "join" { "inner" } else { wanted.strip_suffix("join").unwrap_or(&wanted) };
    item.choose(KINDS.iter().find(|(name, _)| letters(name) == wanted).map_or(&text, |(name, _)| name), KINDS)
}

fn kind_or(params: Fields<'_>, key: &str, default: JoinKind) -> Result<JoinKind> {
    Ok(params.optional(key, kind_of)?.unwrap_or(default))
}

fn broadcast_if(params: Fields<'_>, key: &str, table: Relation) -> Result<Relation> {
    Ok(match params.flag_or(key, false)? {
        true => Relation::Hint { input: Box::new(table), name: "broadcast".to_owned(), args: Vec::new() },
        false => table,
    })
}

pub fn using(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let kind = kind_or(stage.params, "joinType", JoinKind::Left)?;
    Ok(input.join(stage.table("targetTable")?, kind, JoinCriteria::Using(stage.some_names(INS)?)))
}

pub fn on(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let target = broadcast_if(stage.params, "doBroadcast", stage.table("targetTable")?.alias("b"))?;
    let condition = stage.expr(stage.params.need("joinExpression")?)?;
    Ok(input.alias("a").join(target, kind_or(stage.params, "joinType", JoinKind::Left)?, JoinCriteria::On(condition)))
}

pub fn on_pairs(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let (left, right) = (stage.some_columns("left_columns")?, stage.some_columns("right_columns")?);
    if left.len() != right.len() {
        let message = "`left_columns` and `right_columns` must name equally many columns.";
        return Err(stage.params.need("right_columns")?.invalid(message));
    }
    let pairs =
        left.into_iter().zip(right).map(|(left, right)| binary(qualified("a", left), "=", qualified("b", right)));
    let kind = kind_or(stage.params, "join_type", JoinKind::Inner)?;
    Ok(input.alias("a").join(stage.table("right_df")?.alias("b"), kind, JoinCriteria::On(all(pairs))))
}

pub fn on_unaliased(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let condition = stage.expr(stage.params.need("expression")?)?;
    let kind = kind_or(stage.params, "join_type", JoinKind::Inner)?;
    Ok(input.join(stage.table("right_df")?, kind, JoinCriteria::On(condition)))
}

pub fn tables(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let mut joined = input.alias(stage.params.name_or("alias", "a")?);
    for join in stage.params.need("tables")?.list(|entry| entry.fields(TABLE_KEYS))? {
        let table = stage.table_expression(join.need("table")?)?.alias(join.name("alias")?);
        let kind = kind_of(&join.need("joinType")?)?;
        let criteria = match join.filled("joinExpression") {
            Some(condition) => JoinCriteria::On(stage.expr(condition)?),
            None if kind == JoinKind::Cross => JoinCriteria::None,
            None => return Err(join.missing("joinExpression")),
        };
        joined = joined.join(table, kind, criteria);
    }
    match stage.params.get("select_stm") {
        Some(list) => stage.select_list(list, joined),
        None => Ok(joined.select(vec![Expr::star()])),
    }
}

#[derive(Clone, Copy)]
enum Time {
    Past,
    Future,
    Now,
}

pub fn point_in_time(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let params = stage.params;
    let times = [("past", Time::Past), ("future", Time::Future), ("now", Time::Now)];
    let how = params.optional("how", |how| how.choice(&times))?.unwrap_or(Time::Past);
    let offset = i32::from(params.number_or::<i16>("offset", 0)?);
    let length = params.optional("length", Item::number::<u16>)?.map(i32::from);

    // The bounds, as days after the application date.
    let anchor = match (stage.dialect, how) {
        (Dialect::Spark, _) | (Dialect::DuckDb, Time::Past) => -offset,
        (Dialect::DuckDb, Time::Future) => offset,
        (Dialect::DuckDb, Time::Now) => 0,
    };
    let (near, far) = match how {
        Time::Past => (("<=", anchor), length.map(|days| (">=", anchor - (days - 1)))),
        Time::Future => ((">=", anchor), length.map(|days| ("<=", anchor + (days - 1)))),
        Time::Now => (("=", anchor), None),
    };
    let feature_date = qualified("a", stage.column_or("feature_date", "event_time")?);
    let bound = |(operator, days)| Ok(binary(feature_date.clone(), operator, days_after_application(stage, days)?));
    let (left_id, right_id) = (stage.column_or("col_id", "id")?, stage.column_or("spine_col_id", "id")?);
    let mut conditions = vec![binary(qualified("a", left_id), "=", qualified("b", right_id)), bound(near)?];
    let mut filter = far.map(bound).transpose()?;
    if stage.dialect == Dialect::DuckDb {
        conditions.extend(filter.take());
    }

    let spine = broadcast_if(params, "broadcast", stage.table_expression(params.need("spine")?)?.alias("b"))?;
    let kind = kind_or(params, "join_type", JoinKind::Inner)?;
    let joined = input.alias("a").join(spine, kind, JoinCriteria::On(all(conditions)));
    let mut items = vec![star_of(vec!["a".to_owned()])];
    items.extend(params.list("keep_cols", |item| stage.select_item(item, &item.sql(stage.dialect)?))?);
    Ok(Relation::Select(Box::new(Select { filter, ..Select::new(joined, items) })))
}

fn days_after_application(stage: &Stage<'_>, days: i32) -> Result<Expr> {
    let application = qualified("b", stage.column("app_date")?);
    if stage.dialect == Dialect::DuckDb {
        return Ok(binary(application.cast(DataType::Date), "+", Expr::int(days)));
    }
    let format = |key| stage.params.name_or(key, "yyyy-MM-dd").map(Expr::string);
    let day =
        Expr::call("date_add", [Expr::call("to_date", [application, format("app_date_format")?]), Expr::int(days)]);
    Ok(Expr::call("date_format", [day, format("feature_date_format")?]))
}
