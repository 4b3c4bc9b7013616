//! Stages that change a table's shape, and so must know its columns.

use headrace_plan::relation::{ExprGroup, JoinCriteria, JoinKind, SetOperator, Unpivot};
use headrace_plan::shorthand::{Steps, all, binary, same_name, sort_key, unary};
use headrace_plan::{Expr, Relation, Result};

use super::{INS, OUT, Stage};
use crate::connector::table_name;
use crate::item::Item;

pub async fn union(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let mut table = stage.table("tableName")?;
    let columns = stage.inspect(table.clone()).await?.into_iter().map(|column| Expr::column(column.name));
    let input = input.select(columns.collect());
    if stage.params.flag_or("latestData", false)? {
        table = latest(table, stage).await?;
    }
    let (left, right) = (Box::new(table), Box::new(input));
    Ok(Relation::SetOperation { operator: SetOperator::Union, all: true, by_name: false, left, right })
}

/// The rows with the greatest partition, comparing its columns in order.
async fn latest(table: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let name = table_name(stage.params.need("tableName")?)?;
    let mut keys = stage.params.list("partitionCols", |name| stage.column_of(name))?;
    if keys.is_empty() && stage.temporary(&name).is_none() {
        keys = stage.context.inspector.partition_columns(&name).await?.into_iter().map(Expr::column).collect();
    }
    if keys.is_empty() {
        let message = format!("{name} has no partition columns, so `latestData` needs `partitionCols`.");
        return Err(stage.params.need("latestData")?.invalid(message));
    }
    let names: Vec<String> = (0..keys.len()).map(|index| format!("__flow_latest_{index}")).collect();
    let partitions =
        stage.table("tableName")?.select(keys.iter().zip(&names).map(|(key, to)| key.clone().alias(to)).collect());
    let order = names.iter().map(|name| sort_key(Expr::column(name), false)).collect();
    let greatest = partitions.sort(order).limit(1);
    let is_greatest = all(keys.into_iter().zip(names).map(|(key, name)| binary(key, "<=>", Expr::column(name))));
    Ok(table.join(greatest, JoinKind::Semi, JoinCriteria::On(is_greatest)))
}

pub async fn melt(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let ids = Some(stage.columns("keyCols")?);
    let (name_column, value_column) = (stage.params.name("outputKeyCol")?, stage.params.name("outputValueCol")?);
    let values = stage.some_columns(INS)?;
    // UNPIVOT alone finds no common type for text and numbers.
    let common = stage.inspect(input.clone().select(vec![Expr::call("coalesce", values.clone())])).await?;
    let columns = values.into_iter().zip(stage.some_names(INS)?).map(|(value, name)| ExprGroup {
        exprs: common.iter().map(|common| value.clone().cast(common.data_type.clone())).collect(),
        alias: Some(name),
    });
    let (columns, value_columns) = (columns.collect(), vec![value_column]);
    Ok(Relation::Unpivot(Box::new(Unpivot { input, ids, columns, name_column, value_columns, include_nulls: true })))
}

pub async fn pack(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    const PACKED: &str = "__flow_packed";
    let params = stage.params;
    let name = params.name(OUT)?;
    let removes_input = params.flag_or("removeInputCol", false)?;
    let excluded = params.optional("excludeCols", Item::names)?;

    if excluded.is_none() && params.filled(INS).is_some() {
        let (value, packed) = (Expr::call("struct", stage.columns(INS)?), stage.some_names(INS)?);
        return Ok(match removes_input {
            false => input.set(name, value),
            true if !packed.iter().any(|packed| same_name(packed, &name)) => input.set(name, value).without(packed),
            true => input.set(PACKED, value).without(packed).rename(PACKED.to_owned(), name, stage.dialect),
        });
    }
    let excluded = excluded.unwrap_or_default();
    let value = if excluded.is_empty() {
        unary("struct", Expr::star())
    } else {
        let columns = stage.inspect(input.clone()).await?.into_iter().map(|column| column.name);
        Expr::call(
            "struct",
            columns.filter(|name| !excluded.iter().any(|other| same_name(name, other))).map(Expr::column),
        )
    };
    if !removes_input {
        return Ok(input.set(name, value));
    }
    let others = excluded.into_iter().filter(|other| !same_name(other, &name)).map(Expr::column);
    Ok(input.select(std::iter::once(value.alias(&name)).chain(others).collect()))
}
