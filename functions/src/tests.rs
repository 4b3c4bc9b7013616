//! Tests that cross the families. Answers are checked against Spark's by the cases in `tests/cases/sql`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int32Array, StringViewArray};
use arrow::compute::concat;
use arrow::datatypes::{Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{AggregateUDF, EmitTo, Expr, col};
use headrace_plan::{DataType, Dialect, ErrorKind, Settings};

use crate::random::XorShift;
use crate::*;

fn spark() -> Semantics {
    Semantics::new(&Settings::default(), Dialect::Spark, 0)
}

#[test]
fn names_are_unique() {
    let mut seen = HashSet::new();
    assert_eq!(Kernel::all().map(|kernel| kernel.name).find(|name| !seen.insert(*name)), None);
    seen.clear();
    assert_eq!(function::entries(spark_families()).map(|(name, _)| name).find(|name| !seen.insert(*name)), None);
}

#[test]
fn other_names_are_refused_or_corrected() {
    let refusal = lookup("java_method", Dialect::Spark).err().unwrap();
    assert_eq!(refusal.kind, ErrorKind::Unsupported);
    assert!(refusal.message.contains("`java_method`"), "{refusal}");
    let typo = lookup("coalesec", Dialect::Spark).err().unwrap().to_string();
    assert!(typo.starts_with("[UNRESOLVED_ROUTINE]") && typo.contains("`coalesce`"), "{typo}");
}

/// Every builder gives a result or an error for any arguments, and a result has the type that it claims.
#[test]
fn builders_take_any_arguments() {
    let semantics = spark();
    let mut values =
        vec![Typed::null(DataType::Null), Typed::boolean(true), Typed::int(2), Typed::long(-1), Typed::double(0.5)];
    values.extend(["1", "é", ""].map(Typed::string));
    for to in [DataType::Date, DataType::Timestamp, DataType::Decimal(6, 2), DataType::Binary] {
        values.push(semantics.cast(Typed::string("2024"), &to).unwrap());
    }
    values.push(semantics.cast(Typed::int(3), &DataType::DAY_TO_SECOND).unwrap());
    for name in ["array", "map", "struct"] {
        values.push(semantics.call(name, vec![Typed::int(1), Typed::int(2)]).unwrap().folded());
    }
    let mut random = XorShift::new(5);
    for name in function_names(Dialect::Spark) {
        for round in 0..60 {
            let args: Vec<Typed> =
                (0..round % 5).map(|_| values[random.below(values.len() as u32) as usize].clone()).collect();
            let call = format!("{name}({:?})", args.iter().map(|arg| arg.expr.to_string()).collect::<Vec<_>>());
            match semantics.call(name, args).and_then(|result| Ok((result.constant()?, result.data_type))) {
                Ok((Some(value), data_type)) => assert_eq!(value.data_type(), types::to_arrow(&data_type), "{call}"),
                Ok((None, _)) => {}
                Err(error) => assert_ne!(error.kind, ErrorKind::Internal, "{call}: {error}"),
            }
        }
    }
}

#[test]
fn a_lambda_survives_encoding() {
    let semantics = spark();
    let resolve = Box::new(|parameters: Vec<Typed>| semantics.call("pmod", vec![parameters[0].clone(), Typed::int(3)]));
    let array = semantics.call("array", vec![Typed::int(-1), Typed::int(7)]).unwrap();
    let call = Call {
        lambdas: vec![Lambda { parameter_count: 1, resolve }],
        ..Call::new("transform", vec![array], &semantics)
    };
    let original = lookup("transform", Dialect::Spark).unwrap().build(call).unwrap();
    let travel = |node| {
        let Expr::ScalarFunction(mut call) = node else { return Ok(Transformed::no(node)) };
        let mut bytes = Vec::new();
        codec::encode_udf(&call.func, &mut bytes)?;
        call.func = codec::decode_udf(call.func.name(), &bytes, 0)?;
        Ok(Transformed::yes(Expr::ScalarFunction(call)))
    };
    let decoded = Typed { expr: original.expr.clone().transform(travel).unwrap().data, ..original.clone() };
    assert_eq!(decoded, original);
    assert_eq!(decoded.constant().unwrap().unwrap().to_string(), "[2, 1]");
}

/// One of this crate's aggregators, and the columns that it takes.
fn aggregator(
    name: &str,
    columns: &[(DataType, ArrayRef)],
    extra: Option<Typed>,
) -> (Arc<AggregateUDF>, Vec<ArrayRef>) {
    let args = columns
        .iter()
        .enumerate()
        .map(|(index, (data_type, _))| Typed::new(col(format!("c{index}")), data_type.clone(), true));
    let built = spark().call(name, args.chain(extra).collect()).unwrap();
    let Expr::AggregateFunction(call) = find_aggregate_exprs([&built.expr]).remove(0) else {
        panic!("{name} has no aggregate")
    };
    (call.func, columns.iter().map(|(_, array)| Arc::clone(array)).collect())
}

/// Splitting the rows among partial aggregates, and emitting their groups early, changes no result.
#[test]
fn aggregators_merge_to_the_same_result() {
    const ROWS: usize = 80_000;
    const GROUPS: usize = 7;
    let mut random = XorShift::new(6);
    let groups: Vec<usize> = (0..ROWS).map(|_| random.below(GROUPS as u32 - 1) as usize).collect();
    let filter: BooleanArray = (0..ROWS).map(|_| random.below(9) > 0).collect();
    let mut values =
        || (0..ROWS).map(|_| Some(random.below(500) as i32).filter(|value| value % 9 > 0)).collect::<Vec<_>>();
    let int: (_, ArrayRef) = (DataType::Int, Arc::new(Int32Array::from(values())));
    let double: (_, ArrayRef) =
        (DataType::Double, Arc::new(values().into_iter().map(|x| x.map(f64::from)).collect::<Float64Array>()));
    let text: (_, ArrayRef) = (
        DataType::String,
        Arc::new(values().into_iter().map(|x| x.map(|x| format!("{x:020}"))).collect::<StringViewArray>()),
    );
    let cases = [
        aggregator("max", std::slice::from_ref(&double), None),
        aggregator("median", std::slice::from_ref(&double), None),
        aggregator("first", std::slice::from_ref(&text), Some(Typed::boolean(true))),
        aggregator("last", std::slice::from_ref(&int), None),
        aggregator("max_by", &[text.clone(), int.clone()], None),
        aggregator("collect_list", std::slice::from_ref(&int), None),
        aggregator("collect_set", std::slice::from_ref(&text), None),
        aggregator("mode", &[text], None),
    ];
    let schema = Schema::empty();
    for (function, columns) in cases {
        let start = || {
            let return_field = Arc::new(Field::new("", function.return_type(&[]).unwrap(), true));
            let (order_bys, exprs, expr_fields) = (&[][..], &[][..], &[][..]);
            let (ignore_nulls, is_reversed, is_distinct) = (false, false, false);
            let args = AccumulatorArgs {
                return_field,
                schema: &schema,
                ignore_nulls,
                order_bys,
                is_reversed,
                name: "",
                is_distinct,
                exprs,
                expr_fields,
            };
            function.create_groups_accumulator(args).unwrap()
        };
        let (mut whole, mut merged) = (start(), start());
        whole.update_batch(&columns, &groups, Some(&filter), GROUPS).unwrap();
        for (part, first) in (0..ROWS).step_by(ROWS / 4).enumerate() {
            let rows: Vec<ArrayRef> = columns.iter().map(|column| column.slice(first, ROWS / 4)).collect();
            let (groups, filter, mut partial) = (&groups[first..][..ROWS / 4], filter.slice(first, ROWS / 4), start());
            if part == 1 {
                merged.merge_batch(&partial.convert_to_state(&rows, Some(&filter)).unwrap(), groups, GROUPS).unwrap();
                continue;
            }
            partial.update_batch(&rows, groups, Some(&filter), GROUPS).unwrap();
            merged.merge_batch(&partial.state(EmitTo::First(2)).unwrap(), &[0, 1], GROUPS).unwrap();
            merged.merge_batch(&partial.state(EmitTo::All).unwrap(), &[2, 3, 4, 5, 6], GROUPS).unwrap();
        }
        let (head, tail) = (merged.evaluate(EmitTo::First(3)).unwrap(), merged.evaluate(EmitTo::All).unwrap());
        let expected = whole.evaluate(EmitTo::All).unwrap();
        assert!(concat(&[&head, &tail]).unwrap() == Arc::clone(&expected), "{}", function.name());
        let empty = ScalarValue::try_from_array(&expected, GROUPS - 1).unwrap();
        assert_eq!(function.default_value(expected.data_type()).unwrap(), empty);
    }
}
