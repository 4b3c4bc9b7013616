//! `describe`, `summary` and `df.stat`.

use headrace_plan::expr::Call;
use headrace_plan::relation::{GroupBy, JoinCriteria, JoinKind, Pivot, Select};
use headrace_plan::shorthand::{Steps, double, lambda, long, member, within};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

use super::missing::nan_as_null;
use super::{Translator, at, by_columns, input, named, required};
use crate::wire;

const DESCRIBED: &[&str] = &["count", "mean", "stddev", "min", "max"];
const SUMMARISED: &[&str] = &["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];

impl Translator<'_> {
    pub(super) fn describe(&mut self, describe: &wire::StatDescribe) -> Result<Relation> {
        let columns = describe.cols.iter().map(|name| named(name)).collect::<Result<Vec<_>>>()?;
        let source = self.input(&describe.input)?;
        let source = if columns.is_empty() { source } else { source.select(columns) };
        Ok(summary(source, DESCRIBED.iter().map(ToString::to_string).collect()))
    }

    pub(super) fn summary(&mut self, wanted: &wire::StatSummary) -> Result<Relation> {
        let usual = || SUMMARISED.iter().map(ToString::to_string).collect();
        Ok(summary(
            self.input(&wanted.input)?,
            if wanted.statistics.is_empty() { usual() } else { wanted.statistics.clone() },
        ))
    }

    pub(super) fn crosstab(&mut self, table: &wire::StatCrosstab) -> Result<Relation> {
        let text = |name: &str| {
            Ok::<_, Error>(Expr::call("coalesce", [named(name)?.cast(DataType::String), Expr::string("null")]))
        };
        let pivot = Pivot {
            input: self.input(&table.input)?,
            group_by: Some(vec![text(&table.col1)?.alias(format!("{}_{}", table.col1, table.col2))]),
            keys: vec![Expr::call("replace", [text(&table.col2)?, Expr::string("`"), Expr::string("")])],
            values: None,
            aggregates: vec![Expr::call("count", [Expr::int(1)])],
        };
        Ok(by_columns(Relation::Pivot(Box::new(pivot)), |fields, _| {
            let count =
                |(index, field): (usize, &Field)| Expr::call("coalesce", [at(index), long(0)]).alias(&field.name);
            Ok(input(0).select([at(0)].into_iter().chain(fields.iter().enumerate().skip(1).map(count)).collect()))
        }))
    }

    /// As in Spark, NULL counts as zero.
    pub(super) fn of_pair(
        &mut self,
        source: &Option<Box<wire::Relation>>,
        aggregate: &str,
        [first, second]: [&String; 2],
        if_undefined: f64,
    ) -> Result<Relation> {
        let number =
            |name: &str| Ok::<_, Error>(Expr::call("coalesce", [named(name)?.cast(DataType::Double), double(0.0)]));
        let value =
            Expr::call("coalesce", [Expr::call(aggregate, [number(first)?, number(second)?]), double(if_undefined)]);
        Ok(self.input(source)?.select(vec![value.alias(aggregate)]))
    }

    pub(super) fn quantiles(&mut self, wanted: &wire::StatApproxQuantile) -> Result<Relation> {
        let accuracy = Expr::int((1.0 / wanted.relative_error).ceil() as i32);
        let probabilities = Expr::call("array", wanted.probabilities.iter().copied().map(double));
        let of_column = |name: &String| {
            let value = nan_as_null(named(name)?.cast(DataType::Double), &DataType::Double);
            let found = Expr::call("percentile_approx", [value, probabilities.clone(), accuracy.clone()]);
            Ok(Expr::call("coalesce", [found, Expr::call("array", [])]))
        };
        let all = Expr::call("array", wanted.cols.iter().map(of_column).collect::<Result<Vec<_>>>()?);
        Ok(self.input(&wanted.input)?.select(vec![all.alias("approx_quantile")]))
    }

    /// Exact, where Spark's may also hold rarer values.
    pub(super) fn frequent_items(&mut self, wanted: &wire::StatFreqItems) -> Result<Relation> {
        let (names, support) = (wanted.cols.clone(), wanted.support.unwrap_or(0.01));
        Ok(by_columns(self.input(&wanted.input)?, move |_, _| {
            let of_column = |name: &String| {
                let items = vec![named(name)?.alias("item"), Expr::call("count", [Expr::star()]).alias("rows")];
                let counts =
                    Select { group_by: Some(GroupBy::Keys(vec![named(name)?])), ..Select::new(input(0), items) };
                let total = within("sum", at(1), &[]);
                let shares = Relation::Select(Box::new(counts)).select(vec![at(0), Expr::call("/", [at(1), total])]);
                // Inside a struct, NULL is collected too.
                let found = Expr::call("collect_list", [Expr::call("struct", [at(0)])]);
                let found = Expr::call("transform", [found, lambda(&["found"], member(Expr::column("found"), "item"))]);
                Ok(shares
                    .filter(Expr::call(">=", [at(1), double(support)]))
                    .select(vec![found.alias(format!("{name}_freqItems"))]))
            };
            let beside = |left: Relation, right| left.join(right, JoinKind::Cross, JoinCriteria::None);
            required(names.iter().map(of_column).collect::<Result<Vec<_>>>()?.into_iter().reduce(beside))
        }))
    }
}

/// One aggregation of all the numbers and strings, turned into a row for each statistic.
fn summary(source: Relation, statistics: Vec<String>) -> Relation {
    by_columns(source, move |fields, _| {
        let is_described =
            |(_, field): &(usize, &Field)| field.data_type.is_numeric() || field.data_type == DataType::String;
        let described = || fields.iter().enumerate().filter(is_described);
        let mut cells = vec![Expr::int(statistics.len() as i32)];
        let mut aggregates = Vec::new();
        for name in &statistics {
            cells.push(Expr::string(name));
            for (index, field) in described() {
                cells.push(at(aggregates.len()));
                aggregates.push(statistic(name, at(index), &field.data_type)?.cast(DataType::String).alias("value"));
            }
        }
        let names =
            ["summary".to_owned()].into_iter().chain(described().map(|(_, field)| field.name.clone())).collect();
        let totals = Select { group_by: Some(GroupBy::Keys(Vec::new())), ..Select::new(input(0), aggregates) };
        Ok(Relation::Select(Box::new(totals))
            .select(vec![Expr::Alias { expr: Box::new(Expr::call("stack", cells)), names }]))
    })
}

fn statistic(name: &str, value: Expr, data_type: &DataType) -> Result<Expr> {
    let number = match data_type {
        DataType::String => Expr::Cast { expr: Box::new(value.clone()), to: DataType::Double, is_try: true },
        _ => value.clone(),
    };
    let percent = name.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    Ok(match (name.to_lowercase().as_str(), percent) {
        (_, Some(percent)) => Expr::call("percentile_approx", [number, double(percent / 100.0)]),
        (own @ ("count" | "min" | "max" | "approx_count_distinct"), _) => Expr::call(own, [value]),
        (own @ ("mean" | "stddev"), _) => Expr::call(own, [number]),
        ("count_distinct", _) => Expr::Call(Box::new(Call { distinct: true, ..Call::new("count", [value]) })),
        _ => return Err(Error::invalid(format!("`{name}` is not a statistic.")).suggesting(name, SUMMARISED)),
    })
}
