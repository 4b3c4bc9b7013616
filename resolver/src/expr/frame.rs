//! Window frames.

use arrow::datatypes::{DataType as ArrowType, IntervalMonthDayNano};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits, cast};
use headrace_functions::errors::{OrError, mismatch};
use headrace_functions::time::calendar::MICROS_PER_DAY;
use headrace_functions::types::sql_name;
use headrace_functions::{Ordering, Typed};
use headrace_plan::expr::{Frame, FrameBound, FrameUnits};
use headrace_plan::{DataType, Error, Result};

use super::Scope;

pub const RUNNING_ROWS: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";

impl Scope<'_> {
    /// The frame, and how it reads in a generated name. May change `order` to keys that it can measure.
    pub(super) fn frame(&self, written: Option<&Frame>, order: &mut Vec<Ordering>) -> Result<(WindowFrame, String)> {
        let default = match order.is_empty() {
            true => Frame {
                units: FrameUnits::Rows,
                start: FrameBound::UnboundedPreceding,
                end: FrameBound::UnboundedFollowing,
            },
            false => {
                Frame { units: FrameUnits::Range, start: FrameBound::UnboundedPreceding, end: FrameBound::CurrentRow }
            }
        };
        let Frame { units, start, end } = written.unwrap_or(&default);
        let has_offset =
            [start, end].iter().any(|bound| matches!(bound, FrameBound::Preceding(_) | FrameBound::Following(_)));
        let is_whole = (start, end) == (&FrameBound::UnboundedPreceding, &FrameBound::UnboundedFollowing);
        if *units != FrameUnits::Rows && order.is_empty() && !is_whole {
            if has_offset || !self.resolver.is_duckdb() {
                return Err(mismatch("RANGE_FRAME_WITHOUT_ORDER", "A RANGE frame needs an ORDER BY in its window."));
            }
            order.push(Ordering { key: Typed::int(0), ascending: true, nulls_first: true });
        }
        if *units == FrameUnits::Range && has_offset && order.len() > 1 {
            return Err(mismatch(
                "RANGE_FRAME_MULTI_ORDER",
                "A RANGE frame with an offset needs exactly one ORDER BY key.",
            ));
        }
        let range_key = order.first().filter(|_| *units == FrameUnits::Range).map(|first| first.key.data_type.clone());
        let (start, start_text) = self.frame_bound(start, range_key.as_ref())?;
        let (end, end_text) = self.frame_bound(end, range_key.as_ref())?;
        check_bounds(&start, &end, self.resolver.is_duckdb())?;
        let (resolved_units, word) = match units {
            FrameUnits::Rows => (WindowFrameUnits::Rows, "ROWS"),
            FrameUnits::Groups => (WindowFrameUnits::Groups, "GROUPS"),
            FrameUnits::Range if is_whole => (WindowFrameUnits::Rows, "RANGE"),
            FrameUnits::Range if has_offset => {
                self.make_measurable(&mut order[0].key, [&start, &end])?;
                (WindowFrameUnits::Range, "RANGE")
            }
            FrameUnits::Range if range_key.as_ref().is_some_and(has_native_range) => (WindowFrameUnits::Range, "RANGE"),
            // Without offsets the two are the same, and GROUPS takes keys of any type.
            FrameUnits::Range => (WindowFrameUnits::Groups, "RANGE"),
        };
        Ok((WindowFrame::new_bounds(resolved_units, start, end), format!("{word} BETWEEN {start_text} AND {end_text}")))
    }

    /// `range_key` is the type of the key, in a `RANGE` frame.
    fn frame_bound(&self, bound: &FrameBound, range_key: Option<&DataType>) -> Result<(WindowFrameBound, String)> {
        let unbounded = ScalarValue::UInt64(None);
        let (syntax, is_preceding) = match bound {
            FrameBound::UnboundedPreceding => {
                return Ok((WindowFrameBound::Preceding(unbounded), "UNBOUNDED PRECEDING".into()));
            }
            FrameBound::UnboundedFollowing => {
                return Ok((WindowFrameBound::Following(unbounded), "UNBOUNDED FOLLOWING".into()));
            }
            FrameBound::CurrentRow => return Ok((WindowFrameBound::CurrentRow, "CURRENT ROW".into())),
            FrameBound::Preceding(offset) => (offset, true),
            FrameBound::Following(offset) => (offset, false),
        };
        let offset = self.named(syntax)?;
        let value = match range_key {
            Some(key) => self.range_offset(&offset.value, key)?,
            None => offset.value.constant_integer().map(ScalarValue::from),
        };
        let Some(value) = value.filter(|value| !value.is_null()) else {
            let wanted = if range_key.is_some() { "a constant" } else { "a constant whole number" };
            let message = format!("A frame's offset must be {wanted}, not {}.", offset.text);
            return Err(Error::analysis("INVALID_SQL_SYNTAX.INVALID_WINDOW_FRAME_BOUND", message));
        };
        let is_negative = value < ScalarValue::new_zero(&value.data_type()).or_error()?;
        let mut distance = if is_negative { value.arithmetic_negate().or_error()? } else { value };
        if range_key.is_none() {
            distance = distance.cast_to(&ArrowType::UInt64).or_error()?;
        }
        let bound = if is_preceding != is_negative { WindowFrameBound::Preceding } else { WindowFrameBound::Following };
        Ok((bound(distance), format!("{} {}", offset.text, if is_preceding { "PRECEDING" } else { "FOLLOWING" })))
    }

    /// The offset, in the type that is added to the key that `make_measurable` gives.
    fn range_offset(&self, offset: &Typed, key: &DataType) -> Result<Option<ScalarValue>> {
        if key.is_numeric() && offset.data_type.is_numeric() {
            let semantics = self.resolver.semantics;
            return semantics.spark(semantics.ansi).cast(offset.clone(), key)?.constant();
        }
        let Some(value) = offset.constant()?.filter(|value| !value.is_null()) else { return Ok(None) };
        let is_datetime = *key == DataType::Date || key.is_timestamp();
        let interval = |months, days, nanos| {
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(months, days, nanos)))
        };
        Ok(Some(match (key, value) {
            (DataType::Date, ScalarValue::Int32(Some(days))) => interval(0, days, 0),
            (_, ScalarValue::IntervalYearMonth(Some(months))) if is_datetime => interval(months, 0, 0),
            (_, ScalarValue::DurationMicrosecond(Some(micros))) if is_datetime => {
                interval(0, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY * 1000)
            }
            (_, value @ ScalarValue::IntervalMonthDayNano(_)) if is_datetime => value,
            (DataType::DayTimeInterval(..), ScalarValue::DurationMicrosecond(micros)) => ScalarValue::Int64(micros),
            _ => {
                let (key, offset) = (sql_name(key), sql_name(&offset.data_type));
                let message = format!("A RANGE frame over a key of type {key} cannot have an offset of type {offset}.");
                return Err(mismatch("RANGE_FRAME_INVALID_TYPE", message));
            }
        }))
    }

    fn make_measurable(&self, key: &mut Typed, bounds: [&WindowFrameBound; 2]) -> Result<()> {
        let semantics = self.resolver.semantics;
        let any_offset = |test: fn(&IntervalMonthDayNano) -> bool| {
            bounds.iter().any(|bound| matches!(distance(bound), Some(ScalarValue::IntervalMonthDayNano(Some(offset))) if test(offset)))
        };
        let on_local_clock = match key.data_type {
            DataType::Date => any_offset(|offset| offset.nanoseconds != 0),
            // Days and months are those of the session's zone.
            DataType::Timestamp => {
                semantics.time_zone != "UTC" && any_offset(|offset| offset.months != 0 || offset.days != 0)
            }
            DataType::DayTimeInterval(..) => {
                *key = Typed::new(cast(key.expr.clone(), ArrowType::Int64), DataType::Long, key.nullable);
                false
            }
            _ => false,
        };
        if on_local_clock {
            *key = semantics.cast(key.clone(), &DataType::TimestampNtz)?;
        }
        Ok(())
    }
}

fn has_native_range(key: &DataType) -> bool {
    key.is_numeric() || key.is_timestamp() || matches!(key, DataType::Date | DataType::String | DataType::Boolean)
}

fn distance(bound: &WindowFrameBound) -> Option<&ScalarValue> {
    match bound {
        WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance) => {
            Some(distance).filter(|d| !d.is_null())
        }
        WindowFrameBound::CurrentRow => None,
    }
}

fn check_bounds(start: &WindowFrameBound, end: &WindowFrameBound, is_duckdb: bool) -> Result<()> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};

    let is_zero = |value: &ScalarValue| ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value);
    let is_reversed = match (start, end) {
        (Following(from), _) if from.is_null() => true,
        (_, Preceding(to)) if to.is_null() => true,
        (Preceding(from), Preceding(to)) => !from.is_null() && from < to,
        (Following(from), Following(to)) => !to.is_null() && from > to,
        (Following(from), Preceding(to)) => !(is_zero(from) && is_zero(to)),
        (Following(offset), CurrentRow) | (CurrentRow, Preceding(offset)) => !is_zero(offset),
        _ => false,
    };
    let message = "This window frame ends before it starts.";
    match is_reversed {
        true if is_duckdb => Err(Error::unsupported(message)),
        true => Err(mismatch("SPECIFIED_WINDOW_FRAME_WRONG_COMPARISON", message)),
        false => Ok(()),
    }
}
