//! Window functions. They are DataFusion's, apart from those that skip NULLs: `IGNORE NULLS` does
//! not survive DataFusion's encoding, so it is a function of its own.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, PartitionEvaluator, Signature, Volatility, WindowFunctionDefinition, WindowUDF, WindowUDFImpl, expr_fn, lit,
};
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use crate::conditional::{case_when, coalesce, null_where, raise};
use crate::kernel::any_arguments;
use crate::{Call, Family, Function, MANY, Naming, Over, Typed};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::window("row_number", 0, 0, |call| position(&call, row_number::row_number_udwf(), vec![])),
        Function::window("rank", 0, MANY, |call| position(&call, rank::rank_udwf(), vec![])).named(rank_name),
        Function::window("dense_rank", 0, MANY, |call| position(&call, rank::dense_rank_udwf(), vec![]))
            .named(rank_name),
        Function::window("percent_rank", 0, MANY, |call| share(&call, rank::percent_rank_udwf())).named(rank_name),
        Function::window("cume_dist", 0, 0, |call| share(&call, cume_dist::cume_dist_udwf())),
        Function::window("ntile", 0, 1, buckets).showing_defaults(&["1"]),
        Function::window("lag lead", 1, 3, shifted).with_null_treatment().showing_defaults(&["1", "NULL"]),
        Function::window("counter_diff", 1, 2, counter_difference),
        Function::window("nth_value", 2, 2, nth).with_null_treatment().named(nth_name),
    ],
    kernels: &[],
};

impl Call<'_> {
    pub(crate) fn window_node(&self, fun: WindowFunctionDefinition, args: Vec<Expr>, distinct: bool) -> Result<Expr> {
        let Over { partition_by, order_by, frame } =
            self.over.clone().ok_or_else(|| Error::internal("a window is missing."))?;
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame: frame,
            filter: None,
            null_treatment: None,
            distinct,
        };
        Ok(Expr::from(WindowFunction { fun, params }))
    }

    fn window(&self, function: Arc<WindowUDF>, args: Vec<Expr>) -> Result<Expr> {
        self.window_node(WindowFunctionDefinition::WindowUDF(function), args, false)
    }
}

/// Spark ranks by the window's order, whatever arguments are given.
fn rank_name(call: &Naming) -> String {
    format!("{}()", call.name.to_uppercase())
}

fn position(call: &Call, function: Arc<WindowUDF>, args: Vec<Expr>) -> Result<Typed> {
    Ok(Typed::new(expr_fn::cast(call.window(function, args)?, ArrowType::Int32), DataType::Int, false))
}

fn share(call: &Call, function: Arc<WindowUDF>) -> Result<Typed> {
    Ok(Typed::new(call.window(function, Vec::new())?, DataType::Double, false))
}

fn buckets(mut call: Call) -> Result<Typed> {
    call.default_arg(0, Typed::int(1));
    if *call.type_of(0) != DataType::Int {
        return Err(call.wrong_type(0, "an INT"));
    }
    let count = call.constant_arg_within(0, 1..=i32::MAX.into())?;
    position(&call, ntile::ntile_udwf(), vec![lit(count)])
}

fn shifted(mut call: Call) -> Result<Typed> {
    let data_type = call.type_of(0).clone();
    call.default_arg(1, Typed::int(1));
    call.default_arg(2, Typed::null(DataType::Null));
    call.cast_arg(1, &DataType::Int)?;
    if call.semantics.dialect == headrace_plan::Dialect::Spark
        && call.type_of(2).is_interval()
        && data_type.is_interval()
    {
        call.expect_arg(2, &data_type)?;
    }
    call.cast_arg(2, &data_type)?;
    call.force_arg(2, &data_type)?;
    let offset = call.constant_arg_within(1, i32::MIN.into()..=i32::MAX.into())?;
    let (value, default, semantics) = (call.take(0), call.take(2).folded(), call.semantics);
    let function = if call.name == "lag" { lead_lag::lag_udwf } else { lead_lag::lead_udwf };
    let shift = |args, data_type| Ok(Typed::new(call.window(function(), args)?, data_type, true));
    if offset == 0 {
        return shift(vec![value.expr, lit(0_i64)], data_type);
    }
    if call.ignore_nulls == Some(true) {
        let step = Skipping::Shift(if call.name == "lag" { -offset } else { offset });
        let found =
            Typed::new(call.window(SkippingNulls::create(step), vec![value.expr, lit(offset)])?, data_type, true);
        return coalesce(vec![found, default], semantics);
    }
    match default.as_literal() {
        Some(literal) if literal.is_null() => shift(vec![value.expr, lit(offset)], data_type),
        Some(_) => shift(vec![value.expr, lit(offset), default.expr], data_type),
        // DataFusion takes only a constant, so a second shift finds the rows that need the default.
        None => {
            let is_inside = shift(vec![lit(true), lit(offset)], DataType::Boolean)?;
            case_when(vec![(is_inside, shift(vec![value.expr, lit(offset)], data_type)?)], Some(default), semantics)
        }
    }
}

/// How much a counter has grown since its last value; NULL where it fell or began again.
fn counter_difference(mut call: Call) -> Result<Typed> {
    call.cast_arg_to_number(0)?;
    let (value, semantics) = (call.args[0].clone(), call.semantics);
    let previous = |of: Typed| {
        Ok(Typed::new(call.window(SkippingNulls::create(Skipping::Shift(-1)), vec![of.expr])?, of.data_type, true))
    };
    let below = |low: &Typed, high: &Typed| semantics.call("<", vec![low.clone(), high.clone()]);
    let failure = |class, message| raise(Error::runtime(class, message), DataType::Null, semantics);
    let (earlier, null) = (previous(value.clone())?, Typed::null(DataType::Null));
    let mut branches = vec![
        (semantics.call("isnull", vec![value.clone()])?, null.clone()),
        (
            below(&value, &Typed::int(0))?,
            failure("COUNTER_DIFF_NEGATIVE_COUNTER_VALUE", "A counter cannot be negative.")?,
        ),
    ];
    if let Some(start) = call.args.get(1) {
        if !start.data_type.is_timestamp() {
            return Err(call.wrong_type(1, "a timestamp"));
        }
        let earlier_start = previous(null_where(start.clone(), branches[0].0.clone(), semantics)?)?;
        branches.push((
            below(start, &earlier_start)?,
            failure("COUNTER_DIFF_START_TIME_DECREASED", "A counter's start cannot move back.")?,
        ));
        branches.push((below(&earlier_start, start)?, null.clone()));
    }
    branches.push((below(&value, &earlier)?, null));
    let growth = semantics.cast(semantics.call("-", vec![value.clone(), earlier])?, &value.data_type)?;
    case_when(branches, Some(growth), semantics)
}

fn nth(mut call: Call) -> Result<Typed> {
    call.cast_arg(1, &DataType::Int)?;
    let place = call.constant_arg_within(1, 1..=i32::MAX.into())?;
    nth_in_frame(&call, place, call.ignore_nulls == Some(true))
}

fn nth_name(call: &Naming) -> String {
    call.as_call(call.name, &[]) + if call.ignore_nulls { " ignore nulls" } else { "" }
}

/// The first argument in one row of the frame, counted from 1; -1 is the last row.
pub(crate) fn nth_in_frame(call: &Call, place: i64, skips_nulls: bool) -> Result<Typed> {
    let value = call.args[0].expr.clone();
    let expr = match place {
        _ if skips_nulls => call.window(SkippingNulls::create(Skipping::InFrame(place)), vec![value, lit(place)]),
        1 => call.window(nth_value::first_value_udwf(), vec![value]),
        -1 => call.window(nth_value::last_value_udwf(), vec![value]),
        _ => call.window(nth_value::nth_value_udwf(), vec![value, lit(place)]),
    }?;
    Ok(Typed::new(expr, call.type_of(0).clone(), true))
}

/// Which of the values that are not NULL a row takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Skipping {
    /// So many after the row, or before it if negative.
    Shift(i64),
    /// So many into the frame, from 1; -1 is its last.
    InFrame(i64),
}

/// As with `nth_value`, a second argument tells the window operator how far it looks, if more than one value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SkippingNulls {
    pub skipping: Skipping,
    name: String,
    signature: Signature,
}

impl SkippingNulls {
    pub(crate) fn create(skipping: Skipping) -> Arc<WindowUDF> {
        let name = match skipping {
            Skipping::Shift(offset) => format!("shift_skipping_nulls#{offset}"),
            Skipping::InFrame(place) => format!("nth_skipping_nulls#{place}"),
        };
        Arc::new(WindowUDF::new_from_impl(Self { skipping, name, signature: any_arguments(Volatility::Immutable) }))
    }

    pub fn of(udwf: &WindowUDF) -> Option<&Self> {
        udwf.inner().downcast_ref()
    }
}

impl WindowUDFImpl for SkippingNulls {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        let data_type = args.get_input_field(0).map_or(ArrowType::Null, |field| field.data_type().clone());
        Ok(Arc::new(Field::new(args.name(), data_type, true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator { skipping: self.skipping, valid_rows: None }))
    }
}

/// It is not bounded, so each call sees the whole partition.
#[derive(Debug)]
struct Evaluator {
    skipping: Skipping,
    valid_rows: Option<Vec<usize>>,
}

impl Evaluator {
    /// The row that holds the `place`th value in `range`, counted from the end if negative.
    fn find(&mut self, values: &ArrayRef, range: Range<usize>, place: i64) -> Option<usize> {
        let valid_rows = self.valid_rows.get_or_insert_with(|| {
            values.logical_nulls().map_or_else(|| (0..values.len()).collect(), |nulls| nulls.valid_indices().collect())
        });
        let before = |end: usize| valid_rows.partition_point(|row| *row < end) as i64;
        let index = if place > 0 { before(range.start) + place - 1 } else { before(range.end) + place };
        valid_rows.get(usize::try_from(index).ok()?).copied().filter(|row| range.contains(row))
    }
}

impl PartitionEvaluator for Evaluator {
    fn uses_window_frame(&self) -> bool {
        matches!(self.skipping, Skipping::InFrame(_))
    }

    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> DataFusionResult<ScalarValue> {
        let (Skipping::InFrame(place) | Skipping::Shift(place)) = self.skipping;
        match self.find(&values[0], frame.clone(), place) {
            Some(row) => ScalarValue::try_from_array(&values[0], row),
            None => ScalarValue::try_from(values[0].data_type()),
        }
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> DataFusionResult<ArrayRef> {
        let (Skipping::InFrame(offset) | Skipping::Shift(offset)) = self.skipping;
        let source =
            |row| self.find(&values[0], if offset > 0 { row + 1..rows } else { 0..row }, offset).map(|row| row as u32);
        Ok(take(&values[0], &(0..rows).map(source).collect::<UInt32Array>(), None)?)
    }
}
