//! `SecondOrderAggregator`: one row for each id, with aggregates over windows of days before an application date.

use headrace_plan::shorthand::{Steps, all, binary, double, unary, when, within};
use headrace_plan::{DataType, Dialect, Expr, Relation, Result};

use super::Stage;
use crate::item::{Fields, Item};
use crate::spans::split_at_commas;

const DAYS: &str = "_days_between";
pub const RULE_KEYS: &[&str] = &[
    "name",
    "features",
    "aggregations",
    "filterCondition",
    "dayLimitLower1",
    "dayLimitUpper1",
    "dayLimitLower2",
    "dayLimitUpper2",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Basic,
    BasicDays,
    Ratio,
    Since,
}

const KINDS: &[(&str, Kind)] =
    &[("basic", Kind::Basic), ("basic_days", Kind::BasicDays), ("ratio", Kind::Ratio), ("since", Kind::Since)];

#[derive(Clone, Copy)]
enum Aggregation {
    Function(&'static str),
    Entropy,
    MostFrequent,
}

const FUNCTIONS: &[(&str, Aggregation)] = &[
    ("count", Aggregation::Function("count")),
    ("sum", Aggregation::Function("sum")),
    ("min", Aggregation::Function("min")),
    ("max", Aggregation::Function("max")),
    ("mean", Aggregation::Function("avg")),
    ("avg", Aggregation::Function("avg")),
    ("std", Aggregation::Function("stddev_samp")),
    ("stddev", Aggregation::Function("stddev_samp")),
];
const OF_FREQUENCIES: &[(&str, Aggregation)] =
    &[("entropy", Aggregation::Entropy), ("most_frequent", Aggregation::MostFrequent)];
const ORDER_DEPENDENT: &[&str] = &["first", "last", "first_value", "last_value"];

/// One column of the result.
struct Cell<'a> {
    feature: &'a str,
    value: Expr,
    condition: Option<Expr>,
    aggregation: Aggregation,
    /// The aggregation as written, in capitals.
    title: String,
}

struct Builder<'a> {
    stage: &'a Stage<'a>,
    id: Expr,
    /// Columns that are computed for each row before the rows are grouped.
    helpers: Vec<(String, Expr)>,
}

pub fn aggregate(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let rules = stage.params.filled("rules").ok_or_else(|| stage.params.missing("rules"))?;
    let mut builder = Builder { stage, id: stage.column("idCol")?, helpers: Vec::new() };
    let aggregates = rules.list(|rule| builder.rule(rule.fields(RULE_KEYS)?))?.concat();
    let mut rows = input.set(DAYS, days_between(stage)?);
    if !builder.helpers.is_empty() {
        rows = rows.set_all(builder.helpers);
    }
    Ok(rows.aggregate(vec![builder.id], aggregates))
}

fn days_between(stage: &Stage<'_>) -> Result<Expr> {
    if stage.dialect == Dialect::DuckDb {
        let date = |key| stage.column(key).map(|column| column.cast(DataType::Date));
        return Ok(binary(date("applicationDateCol")?, "-", date("featureDateCol")?));
    }
    let date = |key, default, format| -> Result<Expr> {
        let format = Expr::string(stage.params.name_or(format, "yyyy-MM-dd")?);
        Ok(Expr::call("to_date", [stage.column_or(key, default)?, format]))
    };
    let application = date("applicationDateCol", "application_date", "applicationDateFormat")?;
    Ok(Expr::call("datediff", [application, date("featureDateCol", "day", "featureDateFormat")?]))
}

/// Comma-separated text, or a list.
fn words(item: Item<'_>) -> Result<Vec<String>> {
    let texts = item.scalars(|item| item.text())?;
    let words: Vec<String> = texts.iter().flat_map(|text| text.split(',')).map(|word| word.trim().to_owned()).collect();
    if words.is_empty() || words.iter().any(String::is_empty) {
        return Err(item.invalid(format!("`{}` must be one or more names, separated by commas.", item.key)));
    }
    Ok(words)
}

/// The inclusive limits of the rule's first or second range of days.
fn range(rule: Fields<'_>, which: u8) -> Result<(i32, i32)> {
    let limit = |key: String| rule.filled(&key).ok_or_else(|| rule.missing(&key))?.number();
    Ok((limit(format!("dayLimitLower{which}"))?, limit(format!("dayLimitUpper{which}"))?))
}

fn days(operator: &str, limit: i32) -> Expr {
    binary(Expr::column(DAYS), operator, Expr::int(limit))
}

impl Builder<'_> {
    fn is_spark(&self) -> bool {
        self.stage.dialect == Dialect::Spark
    }

    fn rule(&mut self, rule: Fields<'_>) -> Result<Vec<Expr>> {
        let kind = rule.need("name")?.choice(KINDS)?;
        let (features_item, aggregations_item) = (rule.need("features")?, rule.need("aggregations")?);
        let features = words(features_item)?;
        let extra = if self.is_spark() && kind == Kind::BasicDays { OF_FREQUENCIES } else { &[] };
        let choices = [FUNCTIONS, extra].concat();
        let mut columns = Vec::new();
        for (feature, condition) in features.iter().zip(self.conditions(rule, kind, features.len())?) {
            for name in words(aggregations_item)? {
                if ORDER_DEPENDENT.contains(&name.to_lowercase().as_str()) {
                    let message = format!("The aggregation `{name}` depends on the order of rows, which is undefined.");
                    return Err(aggregations_item.unsupported(message));
                }
                let cell = Cell {
                    feature,
                    value: self.stage.column_in(features_item, feature)?,
                    condition: condition.clone(),
                    aggregation: aggregations_item.choose(&name, &choices)?,
                    title: name.to_uppercase(),
                };
                columns.push(self.column(rule, kind, &cell)?);
            }
        }
        Ok(columns)
    }

    /// The condition on each feature.
    fn conditions(&self, rule: Fields<'_>, kind: Kind, features: usize) -> Result<Vec<Option<Expr>>> {
        let applies = if self.is_spark() { kind != Kind::Basic } else { kind == Kind::Since };
        let Some(item) = rule.filled("filterCondition").filter(|_| applies) else { return Ok(vec![None; features]) };
        if !self.is_spark() {
            return Ok(vec![Some(self.stage.expr(item)?); features]);
        }
        let sql = item.sql(Dialect::Spark)?;
        let conditions = split_at_commas(&sql, Dialect::Spark);
        if conditions.len() != features {
            let found = conditions.len();
            let message = format!("`filterCondition` needs one condition for each feature: {features}, not {found}.");
            return Err(item.invalid(message));
        }
        let parse = |sql: &str| (!sql.trim().is_empty()).then(|| self.stage.select_item(item, sql)).transpose();
        conditions.into_iter().map(parse).collect()
    }

    fn column(&mut self, rule: Fields<'_>, kind: Kind, cell: &Cell<'_>) -> Result<Expr> {
        let Cell { feature, title, .. } = cell;
        Ok(match kind {
            Kind::Basic => self.over(cell, days(">=", 0)).alias(format!("{feature}_{title}")),
            Kind::BasicDays => {
                let (lower, upper) = range(rule, 1)?;
                self.over_range(cell, lower, upper).alias(format!("{feature}_{title}_{lower}_{upper}"))
            }
            Kind::Ratio => {
                let ((lower1, upper1), (lower2, upper2)) = (range(rule, 1)?, range(rule, 2)?);
                let (above, below) = (self.over_range(cell, lower1, upper1), self.over_range(cell, lower2, upper2));
                let (ratio, gap) = if self.is_spark() {
                    (Expr::call("try_divide", [above, below]), "")
                } else {
                    let below = Expr::call("nullif", [below.cast(DataType::Double), double(0.0)]);
                    (binary(above.cast(DataType::Double), "/", below), "_")
                };
                ratio.alias(format!("{feature}_{title}{lower1}{gap}{upper1}_{title}{lower2}{gap}{upper2}"))
            }
            Kind::Since if self.is_spark() => {
                let (function, value) = match cell.aggregation {
                    Aggregation::Function("count") => ("sum", Expr::int(1)),
                    Aggregation::Function(function) if function != "stddev_samp" => (function, Expr::column(DAYS)),
                    _ => ("stddev_samp", cell.value.clone()),
                };
                let counts = all([unary("isnotnull", cell.value.clone())].into_iter().chain(cell.condition.clone()));
                unary(function, when(counts, value)).alias(format!("SINCE_{title}_{feature}"))
            }
            Kind::Since => {
                let condition = cell.condition.clone().unwrap_or(days(">=", 0));
                self.over(cell, condition).alias(format!("SINCE_{title}_{feature}_GEO_D"))
            }
        })
    }

    fn over_range(&mut self, cell: &Cell<'_>, lower: i32, upper: i32) -> Expr {
        self.over(cell, all([days(">=", lower), days("<=", upper)].into_iter().chain(cell.condition.clone())))
    }

    /// The cell's aggregation, over the rows that meet `condition`.
    fn over(&mut self, cell: &Cell<'_>, condition: Expr) -> Expr {
        let value = when(condition, cell.value.clone());
        match cell.aggregation {
            Aggregation::Function(function) => unary(function, value),
            Aggregation::MostFrequent => unary("mode", value).cast(DataType::String),
            Aggregation::Entropy => {
                // Entropy is the mean over the rows of log2(1 / the share of the row's value).
                let count_by = |keys: &[Expr]| within("count", value.clone(), keys);
                let (values, equal) =
                    (count_by(std::slice::from_ref(&self.id)), count_by(&[self.id.clone(), value.clone()]));
                let name = format!("__flow_surprise_{}", self.helpers.len());
                self.helpers.push((name.clone(), unary("log2", Expr::call("try_divide", [values, equal]))));
                unary("avg", Expr::column(name)).cast(DataType::Float)
            }
        }
    }
}
