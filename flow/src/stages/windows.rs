//! `AddWindowFunction`, in both dialects.

use headrace_plan::expr::{Call, Frame, FrameBound, FrameUnits, WindowSpec};
use headrace_plan::shorthand::{Steps, over, sort_key, when};
use headrace_plan::{Dialect, Expr, Relation, Result};

use super::{IN, OUT, Stage};

/// What a function takes.
#[derive(Clone, Copy)]
enum Takes {
    Input,
    Nothing,
    InputAndOffset,
    Count,
    InputAndCondition,
}

const IN_BOTH: &[(&str, Takes)] = &[
    ("avg", Takes::Input),
    ("sum", Takes::Input),
    ("count", Takes::Input),
    ("min", Takes::Input),
    ("max", Takes::Input),
    ("rank", Takes::Nothing),
    ("dense_rank", Takes::Nothing),
    ("row_number", Takes::Nothing),
    ("percent_rank", Takes::Nothing),
    ("cume_dist", Takes::Nothing),
    ("ntile", Takes::Count),
    ("lag", Takes::InputAndOffset),
    ("lead", Takes::InputAndOffset),
];
const IN_SPARK: &[(&str, Takes)] = &[("last_distinct", Takes::InputAndCondition)];
const IN_DUCKDB: &[(&str, Takes)] = &[("stddev", Takes::Input), ("variance", Takes::Input)];

pub fn add(input: Relation, stage: &Stage<'_>) -> Result<Relation> {
    let params = stage.params;
    let is_spark = stage.dialect == Dialect::Spark;
    let function = params.need("windowFunction")?;
    let takes = function.choice(&[IN_BOTH, if is_spark { IN_SPARK } else { IN_DUCKDB }].concat())?;
    let ascending = params.flag_or("ascending", is_spark)?;
    let window = WindowSpec {
        partition_by: stage.columns("partitionCols")?,
        order_by: params.list("orderCols", |name| Ok(sort_key(stage.column_of(name)?, ascending)))?,
        frame: None,
    };
    let offset = || match params.filled("offset") {
        Some(offset) => offset.number().map(Expr::int),
        None if is_spark => Err(params.missing("offset")),
        None => Ok(Expr::int(1)),
    };
    let arguments = match takes {
        Takes::Input => vec![stage.column(IN)?],
        Takes::Nothing => Vec::new(),
        Takes::InputAndOffset => vec![stage.column(IN)?, offset()?],
        Takes::Count if is_spark => vec![offset()?],
        Takes::Count => vec![stage.expr(params.need("expression")?)?],
        Takes::InputAndCondition => return last_where(input, stage, window),
    };
    Ok(input.set(params.name(OUT)?, over(Call::new(function.text()?.trim(), arguments), window)))
}

/// Each row that meets the condition starts a run, and every row takes the value of its run's first.
fn last_where(input: Relation, stage: &Stage<'_>, mut window: WindowSpec) -> Result<Relation> {
    const STARTS: &str = "__flow_starts";
    const RUN: &str = "__flow_run";
    const ROW: &str = "__flow_row";
    let starts = when(stage.expr(stage.params.need("expression")?)?, Expr::int(1));
    window.frame =
        Some(Frame { units: FrameUnits::Rows, start: FrameBound::UnboundedPreceding, end: FrameBound::CurrentRow });
    let count_so_far = |value| over(Call::new("count", [value]), window.clone());
    let numbers =
        vec![(RUN.to_owned(), count_so_far(Expr::column(STARTS))), (ROW.to_owned(), count_so_far(Expr::int(1)))];

    window.partition_by.push(Expr::column(RUN));
    window.order_by = vec![sort_key(Expr::column(ROW), true)];
    let value = over(Call::new("first_value", [stage.column(IN)?]), window);
    Ok(input.set(STARTS, starts).set_all(numbers).set(stage.params.name(OUT)?, value).without([STARTS, RUN, ROW]))
}
