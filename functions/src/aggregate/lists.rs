//! `collect_list`, and the aggregates that are read from such a list.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use arrow::row::Rows;
use datafusion::common::ScalarValue;
use hashbrown::HashMap;
use headrace_plan::{DataType, Error, Result, StructField};

use crate::errors::{OrError, mismatch};
use crate::kernel::{Args, Kernel, body};
use crate::keys::comparable_rows;
use crate::types::{contains, item_field};
use crate::{Call, Family, Function, Naming, Ordering, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("collect_list array_agg", 1, 1, collect).with_null_treatment().named(collect_name),
        Function::aggregate("collect_set", 1, 1, |call| collect(Call { distinct: true, ..call })).with_null_treatment().named(collect_name),
        Function::aggregate("collect_union", 1, 1, collect_union).with_null_treatment().named(collect_name),
        Function::aggregate("approx_top_k", 1, 3, top_k).showing_defaults(&["5", "10000"]).differing(
            "The counts are exact, and items with equal counts come in the order of their values, where Spark's order is arbitrary.",
        ),
        Function::aggregate("listagg string_agg", 1, 2, join).with_order().named(|call| {
            call.as_call(if call.order_by.is_empty() { call.name } else { "listagg" }, if call.args.len() == 1 { &["NULL"] } else { &[] }) + &within_group(call)
        }),
        Function::aggregate("mode", 0, 2, mode).with_order().named(mode_name),
    ],
    kernels: &[&JOIN, &MODE, &FIRST_FEW, &TOP_K],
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

fn collect_name(call: &Naming) -> String {
    let name = if call.name == "array_agg" { "collect_list" } else { call.name };
    call.as_call(name, &[]) + if call.respects_nulls { " RESPECT NULLS" } else { "" }
}

fn collect_union(mut call: Call) -> Result<Typed> {
    if !matches!(call.type_of(0), DataType::Array(_)) {
        return Err(call.wrong_type(0, "an array"));
    }
    let (arrays, semantics) = (call.take(0), call.semantics);
    call.distinct = true;
    let mut steps = ["flatten", "array_distinct", "array_compact"]
        .into_iter()
        .take(if call.ignore_nulls == Some(false) { 2 } else { 3 });
    steps.try_fold(call.collect(arrays, false)?, |list, step| semantics.call(step, vec![list]))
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
    /// Spark gives an aggregate with an order of its own no window that is ordered too.
    pub(super) fn require_whole_partition(&self) -> Result<()> {
        if self.over.as_ref().is_some_and(|over| !over.order_by.is_empty()) {
            let message = format!("The window of `{}` cannot have an ORDER BY or a frame.", self.name);
            return Err(Error::analysis("INVALID_WINDOW_SPEC_FOR_AGGREGATION_FUNC", message));
        }
        Ok(())
    }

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
        let most_frequent = |range| most_frequent(&rows, range, 1, ascending).first().map(|(index, _)| *index);
        take(list.values(), &ranges(list).map(most_frequent).collect::<UInt32Array>(), None).or_error()
    })
});

/// The place and the count of the `wanted` most frequent values in `range`.
fn most_frequent(rows: &Rows, range: Range<usize>, wanted: usize, ties_ascend: bool) -> Vec<(u32, i64)> {
    let mut counts = HashMap::new();
    range.for_each(|index| counts.entry(rows.row(index).data()).or_insert((index as u32, 0_i64)).1 += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    let order = |(a, (_, a_count)): &(&[u8], (u32, i64)), (b, (_, b_count)): &(&[u8], (u32, i64))| {
        b_count.cmp(a_count).then_with(|| if ties_ascend { a.cmp(b) } else { b.cmp(a) })
    };
    if wanted < counts.len() {
        counts.select_nth_unstable_by(wanted, order);
        counts.truncate(wanted);
    }
    counts.sort_unstable_by(order);
    counts.into_iter().map(|(_, found)| found).collect()
}

fn top_k(mut call: Call) -> Result<Typed> {
    call.default_arg(1, Typed::int(5));
    call.default_arg(2, Typed::int(10_000));
    let (wanted, tracked) =
        (call.constant_arg_within(1, i64::MIN..=i64::MAX)?, call.constant_arg_within(2, i64::MIN..=1_000_000)?);
    if wanted < 1 || tracked < wanted {
        let class = if wanted.min(tracked) < 1 {
            "APPROX_TOP_K_NON_POSITIVE_ARG"
        } else {
            "APPROX_TOP_K_MAX_ITEMS_TRACKED_LESS_THAN_K"
        };
        return Err(Error::analysis(
            class,
            "`approx_top_k` takes a count of at least 1, and tracks at least that many items.",
        ));
    }
    let item = call.type_of(0).clone();
    if item.is_nested() || item.is_interval() || matches!(item, DataType::Binary | DataType::Null) {
        return Err(call.wrong_type(0, "a number, a string, a boolean, a date or a timestamp"));
    }
    let fields = [("item", item), ("count", DataType::Long)]
        .map(|(name, data_type)| StructField { name: name.to_owned(), data_type });
    // NULL is counted too, so the first array, which decides what is skipped, is a constant's.
    let values = vec![Typed::boolean(true), call.take(0)];
    call.collect_then(values, &TOP_K, &wanted, DataType::array(DataType::Struct(fields.into())))
}

static TOP_K: Kernel = Kernel::new("top_k", |args| {
    let (list, wanted) = (args.raw(1).as_list::<i32>(), args.setup.parameters()?);
    let rows =
        comparable_rows(std::slice::from_ref(list.values()), &[SortOptions { descending: false, nulls_first: false }])?;
    let found: Vec<_> = ranges(list).map(|range| most_frequent(&rows, range, wanted, true)).collect();
    let (places, counts): (Vec<u32>, Vec<i64>) = found.iter().flatten().copied().unzip();
    let items = take(list.values(), &UInt32Array::from(places), None).or_error()?;
    let entries = [("item", items, true), ("count", Arc::new(Int64Array::from(counts)), true)];
    let entries = StructArray::from(RecordBatch::try_from_iter_with_nullable(entries).or_error()?);
    let offsets = OffsetBuffer::from_lengths(found.iter().map(Vec::len));
    Ok(Arc::new(ListArray::new(item_field(entries.data_type().clone()), offsets, Arc::new(entries), None)))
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
