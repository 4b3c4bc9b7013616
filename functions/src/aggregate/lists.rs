//! `collect_list`, and the aggregates that are read from such a list.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use datafusion::common::ScalarValue;
use headrace_plan::{DataType, Error, Result};

use crate::errors::{OrError, mismatch};
use crate::kernel::{Args, Kernel, body};
use crate::keys::comparable_rows;
use crate::types::{contains, item_field};
use crate::{Call, Family, Function, Naming, Ordering, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("collect_list array_agg", 1, 1, collect).with_null_treatment().shown_as("collect_list"),
        Function::aggregate("collect_set", 1, 1, |call| collect(Call { distinct: true, ..call })).with_null_treatment(),
        Function::aggregate("listagg string_agg", 1, 2, join).with_order().named(|call| {
            call.as_call(call.name, if call.args.len() == 1 { &["NULL"] } else { &[] }) + &within_group(call)
        }),
        Function::aggregate("mode", 0, 2, mode).with_order().named(mode_name),
    ],
    kernels: &[&JOIN, &MODE, &FIRST_FEW],
};

/// Where each row's elements lie among the values of a list.
pub(super) fn ranges(list: &ListArray) -> impl Iterator<Item = Range<usize>> {
    list.offsets().windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
}

fn within_group(call: &Naming) -> String {
    let key = |(name, ascends): &(String, bool)| {
        format!("{name} {}", if *ascends { "ASC NULLS FIRST" } else { "DESC NULLS LAST" })
    };
    match call.order_by {
        [] => String::new(),
        keys => format!(" WITHIN GROUP (ORDER BY {})", keys.iter().map(key).collect::<Vec<_>>().join(", ")),
    }
}

fn collect(mut call: Call) -> Result<Typed> {
    if call.name == "collect_set" && contains(call.type_of(0), &|inner| matches!(inner, DataType::Map(..))) {
        return Err(mismatch("UNSUPPORTED_INPUT_TYPE", "`collect_set` cannot compare maps. Use `collect_list`."));
    }
    let value = call.take(0);
    call.collect(value, call.ignore_nulls == Some(false))
}

fn join(mut call: Call) -> Result<Typed> {
    if call.distinct && call.order_by.iter().any(|ordering| ordering.key.expr != call.args[0].expr) {
        let message = format!("With DISTINCT, `{}` can be ordered only by the value that it joins.", call.name);
        return Err(Error::analysis("INVALID_WITHIN_GROUP_EXPRESSION.MISMATCH_WITH_DISTINCT_INPUT", message));
    }
    call.cast_arg_to_any(0, &[DataType::String, DataType::Binary])?;
    let data_type = call.type_of(0).clone();
    call.default_arg(1, Typed::null(DataType::Null));
    if *call.type_of(1) != DataType::Null {
        call.cast_arg_to_any(1, &[DataType::String, DataType::Binary])?;
        if *call.type_of(1) != data_type {
            return Err(call.differing_types());
        }
    }
    call.force_arg(1, &DataType::Binary)?;
    let delimiter = match call.fold_arg(1)?.as_literal() {
        Some(ScalarValue::Binary(Some(bytes))) => bytes.clone(),
        _ => Vec::new(),
    };
    call.force_arg(0, &DataType::Binary)?;
    let value = call.take(0);
    call.semantics.cast(call.collect_then(vec![value], &JOIN, &delimiter, DataType::Binary)?, &data_type)
}

static JOIN: Kernel = Kernel::prepared("join_group", |setup| {
    let delimiter: Vec<u8> = setup.parameters()?;
    body(move |args| {
        let list = args.raw(0).as_list::<i32>();
        let (values, ranges) = (list.values().as_binary::<i32>(), ranges(list).collect::<Vec<_>>());
        args.write_bytes(|row, out| {
            for index in ranges[row].clone() {
                out.extend_from_slice(if index > ranges[row].start { &delimiter } else { &[] });
                out.extend_from_slice(values.value(index));
            }
            Ok(!ranges[row].is_empty())
        })
    })
});

/// Spark's name for it shows the opposite direction.
fn mode_name(call: &Naming) -> String {
    match (call.order_by, call.args) {
        ([(key, ascends)], _) => format!("mode() WITHIN GROUP (ORDER BY {key}{})", if *ascends { " DESC" } else { "" }),
        (_, [key, deterministic]) if deterministic == "true" => format!("mode() WITHIN GROUP (ORDER BY {key} DESC)"),
        _ => format!("mode({})", call.arg(0)),
    }
}

/// Of values that are equally frequent, the first in order is taken.
fn mode(mut call: Call) -> Result<Typed> {
    if call.args.len() == 2 && call.args[1].constant_boolean().is_none() {
        return Err(call.wrong_type(1, "a constant BOOLEAN"));
    }
    let (value, ascending) = if call.args.is_empty() { call.ordered_value()? } else { (call.take(0), true) };
    if !call.order_by.is_empty() {
        let message = "`mode` takes either an argument or WITHIN GROUP.";
        return Err(Error::analysis("INVALID_WITHIN_GROUP_EXPRESSION.WRONG_NUM_ORDERINGS", message));
    }
    let data_type = value.data_type.clone();
    call.collect_then(vec![value], &MODE, &ascending, data_type)
}

impl Call<'_> {
    /// Takes out the one key of `WITHIN GROUP`, and whether it ascends.
    pub(super) fn ordered_value(&mut self) -> Result<(Typed, bool)> {
        let (subclass, problem) = match self.order_by.len() {
            _ if self.distinct => ("DISTINCT_UNSUPPORTED", "cannot take DISTINCT with WITHIN GROUP"),
            0 => ("WITHIN_GROUP_MISSING", "needs WITHIN GROUP (ORDER BY ...)"),
            1 => {
                let Ordering { key, ascending, .. } = self.order_by.remove(0);
                return Ok((key, ascending));
            }
            _ => ("WRONG_NUM_ORDERINGS", "takes one key in WITHIN GROUP"),
        };
        Err(Error::analysis(
            &format!("INVALID_WITHIN_GROUP_EXPRESSION.{subclass}"),
            format!("`{}` {problem}.", self.name),
        ))
    }
}

static MODE: Kernel = Kernel::prepared("mode", |setup| {
    let ascending: bool = setup.parameters()?;
    body(move |args| {
        let list = args.raw(0).as_list::<i32>();
        let rows = comparable_rows(std::slice::from_ref(list.values()), &[])?;
        let mut counts = hashbrown::HashMap::new();
        let most_frequent = |range: Range<usize>| {
            counts.clear();
            counts.shrink_to(range.len());
            range.for_each(|index| counts.entry(rows.row(index).data()).or_insert((0_usize, index as u32)).0 += 1);
            let best = counts.iter().max_by(|(a, (a_count, _)), (b, (b_count, _))| {
                a_count.cmp(b_count).then_with(|| if ascending { b.cmp(a) } else { a.cmp(b) })
            });
            best.map(|(_, (_, index))| *index)
        };
        take(list.values(), &ranges(list).map(most_frequent).collect::<UInt32Array>(), None).or_error()
    })
});

/// `min_by` or `max_by` with a count.
pub(super) fn first_by_key(mut call: Call, count: usize, ascending: bool) -> Result<Typed> {
    let (value, key) = (call.take(0), call.take(1));
    call.order_by = vec![Ordering { key: key.clone(), ascending, nulls_first: false }];
    let result = DataType::array(value.data_type.clone());
    call.collect_then(vec![key, value], &FIRST_FEW, &count, result)
}

static FIRST_FEW: Kernel = Kernel::new("first_few", first_few);

fn first_few(args: &Args) -> Result<ArrayRef> {
    let (list, count) = (args.raw(1).as_list::<i32>(), args.setup.parameters()?);
    let kept: UInt32Array = ranges(list).flat_map(|range| range.take(count)).map(|index| index as u32).collect();
    let values = take(list.values(), &kept, None).or_error()?;
    let offsets = OffsetBuffer::from_lengths(ranges(list).map(|range| range.len().min(count)));
    let nulls: NullBuffer = ranges(list).map(|range| !range.is_empty()).collect();
    Ok(Arc::new(ListArray::new(item_field(values.data_type().clone()), offsets, values, Some(nulls))))
}
