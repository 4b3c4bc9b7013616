//! `GroupByColumns` with its aggregators, and Seeknal 2.x's `FunctionAggregator`.

use headrace_plan::relation::{ExprGroup, Pivot};
use headrace_plan::shorthand::{Steps, binary, boolean, unary, when};
use headrace_plan::{DataType, Expr, Relation, Result};

use super::{IN, INS, OUT, Stage};
use crate::item::{Fields, Item};

#[derive(Clone, Copy)]
pub enum Aggregator {
    Function,
    Expression,
    DayType,
}

pub const AGGREGATORS: &[(&str, Aggregator)] = &[
    ("FunctionAggregator", Aggregator::Function),
    ("ExpressionAggregator", Aggregator::Expression),
    ("DayTypeAggregator", Aggregator::DayType),
];
pub const DERIVED_KEYS: &[&str] = &["newName", "expression"];
pub const RENAMED_KEYS: &[&str] = &["name", "newName"];
pub const AGGREGATION_KEYS: &[&str] = &["column", "function", "alias"];
const DEFAULT_TYPES: &[(&str, DataType)] = &[
    ("string", DataType::String),
    ("int", DataType::Int),
    ("long", DataType::Long),
    // Seeknal exports `long` so.
    ("log", DataType::Long),
    ("float", DataType::Float),
    ("double", DataType::Double),
];

impl Aggregator {
    pub fn params(self) -> Vec<&'static str> {
        let function = [IN, OUT, "accumulatorFunction", "defaultAggregateValue", "defaultAggregateValueType"];
        match self {
            Self::Function => function.to_vec(),
            Self::Expression => vec!["expression", OUT],
            Self::DayType => function.into_iter().chain(["weekdayCol"]).collect(),
        }
    }
}

pub fn columns(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let params = stage.params;
    let keys = stage.columns(INS)?;
    let aggregators = stage.aggregators.filter(|list| !list.is_empty()).ok_or_else(|| params.missing("aggregators"))?;
    let aggregates = aggregators.list(|aggregator| aggregates(stage, aggregator))?.concat();

    let values = params.filled("pivotValueCols");
    let mut result = match (params.filled("pivotKeyCol"), values) {
        (None, None) => input.aggregate(keys, aggregates),
        (None, Some(values)) => return Err(values.invalid("`pivotValueCols` needs a `pivotKeyCol`.")),
        (Some(key), _) => {
            let value = |item: Item<'_>| Ok(ExprGroup { exprs: vec![Expr::string(item.text()?)], alias: None });
            let values = values.map(|values| values.scalars(value)).transpose()?;
            let pivot = Pivot { input, group_by: Some(keys), keys: vec![stage.column_of(key)?], values, aggregates };
            Relation::Pivot(Box::new(pivot))
        }
    };
    if let Some(derived) = params.either("colsByExpression", "colByExpression")? {
        for column in derived.list(|entry| entry.fields(DERIVED_KEYS))? {
            result = super::columns::add(result, stage, column, "newName", "expression")?;
        }
    }
    for renamed in params.list("renamedCols", |entry| entry.fields(RENAMED_KEYS))? {
        result = result.rename(renamed.name("name")?, renamed.name("newName")?, stage.dialect);
    }
    Ok(result)
}

/// The named columns of one aggregator.
fn aggregates(stage: &Stage<'_>, aggregator: Item<'_>) -> Result<Vec<Expr>> {
    let aggregator = aggregator.mapping()?.only(&["className", "params"], &["description"])?;
    let class = aggregator.need("className")?;
    let class = class.choose(&class.class_name()?, AGGREGATORS)?;
    let params = aggregator.or_empty("params").fields(&class.params())?;
    match class {
        Aggregator::Expression => Ok(vec![stage.expr(params.need("expression")?)?.alias(params.name(OUT)?)]),
        Aggregator::Function => {
            Ok(vec![accumulate(params, operand(stage, params.need(IN)?)?)?.alias(params.name(OUT)?)])
        }
        Aggregator::DayType => {
            let (value, name) = (operand(stage, params.need(IN)?)?, params.name(OUT)?);
            let weekday =
                params.get("weekdayCol").map_or(Ok(Expr::column("is_weekday")), |item| stage.column_of(item))?;
            let on_days = |is_weekday| when(binary(weekday.clone(), "=", boolean(is_weekday)), value.clone());
            let parts = [("alldays", value.clone()), ("wkday", on_days(true)), ("wkend", on_days(false))];
            parts
                .into_iter()
                .map(|(days, value)| Ok(accumulate(params, value)?.alias(format!("{name}_{days}"))))
                .collect()
        }
    }
}

/// What is aggregated: a column, or for `*` the constant 1.
fn operand(stage: &Stage<'_>, name: Item<'_>) -> Result<Expr> {
    if name.text()? == "*" { Ok(Expr::int(1)) } else { stage.column_of(name) }
}

fn accumulate(params: Fields<'_>, value: Expr) -> Result<Expr> {
    let aggregate = unary(params.name_or("accumulatorFunction", "sum")?.trim(), value);
    let default = params.optional("defaultAggregateValue", Item::text)?;
    let default_type = params.optional("defaultAggregateValueType", |name| name.choice(DEFAULT_TYPES))?;
    Ok(match default.zip(default_type) {
        Some((default, data_type)) => Expr::call("coalesce", [aggregate, Expr::string(default).cast(data_type)]),
        None => aggregate,
    })
}

pub fn functions(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let aggregations = stage.params.filled("aggregations").ok_or_else(|| stage.params.missing("aggregations"))?;
    let aggregates = aggregations.list(|entry| {
        let entry = entry.fields(AGGREGATION_KEYS)?;
        let function =
            entry.need("function")?.choice(&["sum", "count", "avg", "min", "max"].map(|name| (name, name)))?;
        Ok(unary(function, operand(stage, entry.need("column")?)?).alias(entry.name("alias")?))
    })?;
    Ok(input.aggregate(stage.columns("group_by_columns")?, aggregates))
}
