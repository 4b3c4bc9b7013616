//! KLL sketches of quantiles, over `BIGINT`, `FLOAT` or `DOUBLE`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, Int64Type};
use datasketches::codec::Value;
use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::kll::KllSketch;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Recipe, Summary, unreadable};
use crate::kernel::{Args, Kernel, Native, primitive_array, stored_values};
use crate::types::{item_field, to_arrow};
use crate::{Call, Family, Function, Typed};

const RANDOM: &str =
    "Past its size a sketch keeps a random sample, so its answers vary within its error, as they do in Spark.";

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("kll_sketch_agg_bigint kll_sketch_agg_float kll_sketch_agg_double", 1, 2, summarise)
            .differing(RANDOM),
        Function::aggregate("kll_merge_agg_bigint kll_merge_agg_float kll_merge_agg_double", 1, 2, |mut call| {
            Recipe::Kll(Shape::of(&mut call)?).merge_group(&mut call)
        })
        .differing(RANDOM),
        Function::scalar("kll_sketch_merge_bigint kll_sketch_merge_float kll_sketch_merge_double", 2, 2, |call| {
            Recipe::Kll(Shape { item: ItemType::of(&call), size: None }).merge_pair(call)
        })
        .differing(RANDOM),
        Function::scalar("kll_sketch_get_n_bigint kll_sketch_get_n_float kll_sketch_get_n_double", 1, 1, |call| {
            ask(call, Question::Count)
        }),
        Function::scalar(
            "kll_sketch_get_quantile_bigint kll_sketch_get_quantile_float kll_sketch_get_quantile_double",
            2,
            2,
            |call| ask(call, Question::Quantile),
        ),
        Function::scalar(
            "kll_sketch_get_rank_bigint kll_sketch_get_rank_float kll_sketch_get_rank_double",
            2,
            2,
            |call| ask(call, Question::Rank),
        ),
        Function::scalar(
            "kll_sketch_to_string_bigint kll_sketch_to_string_float kll_sketch_to_string_double",
            1,
            1,
            |call| ask(call, Question::Description),
        )
        .differing("The description leaves out the lines about Java's memory."),
    ],
    kernels: &[&ASK],
};

#[derive(Clone, Copy, Serialize, Deserialize)]
enum ItemType {
    Long,
    Float,
    Double,
}

impl ItemType {
    fn of(call: &Call) -> Self {
        match call.name.rsplit('_').next() {
            Some("bigint") => Self::Long,
            Some("float") => Self::Float,
            _ => Self::Double,
        }
    }

    fn data_type(self) -> DataType {
        [Long, Float, Double][self as usize].clone()
    }
}

/// A number as a sketch holds it.
trait Item: Value + Clone + Ord + Send + Sync + 'static {
    type Arrow: ArrowPrimitiveType<Native: Native>;

    /// `None` for NaN.
    fn wrap(number: Number<Self>) -> Option<Self>;

    fn number(&self) -> Number<Self>;
}

type Number<T> = <<T as Item>::Arrow as ArrowPrimitiveType>::Native;

macro_rules! items {
    ($($item:ty, $arrow:ty, $wrap:expr, $number:expr;)+) => {$(
        impl Item for $item {
            type Arrow = $arrow;

            fn wrap(number: Number<Self>) -> Option<Self> {
                $wrap(number)
            }

            fn number(&self) -> Number<Self> {
                $number(*self)
            }
        }
    )+};
}

items! {
    i64, Int64Type, Some, i64::from;
    NonNanFloat<f32>, Float32Type, |x| NonNanFloat::<f32>::new(x).ok(), NonNanFloat::into_inner;
    NonNanFloat<f64>, Float64Type, |x| NonNanFloat::<f64>::new(x).ok(), NonNanFloat::into_inner;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    item: ItemType,
    /// By default 200, or that of the first sketch that is absorbed.
    size: Option<u16>,
}

impl Shape {
    fn of(call: &mut Call) -> Result<Self> {
        let size = (call.args.len() == 2).then(|| call.constant_arg_within(1, 8..=u16::MAX.into())).transpose()?;
        Ok(Self { item: ItemType::of(call), size: size.map(|size| size as u16) })
    }

    pub fn start(self) -> Result<Box<dyn Summary>> {
        fn start<T: Item>(size: Option<u16>) -> Result<Box<dyn Summary>> {
            let sketch = size.map_or_else(|| Ok(KllSketch::<T>::default()), KllSketch::new).map_err(Error::internal)?;
            Ok(Box::new(Kll { sketch, has_size: size.is_some() }))
        }
        [start::<i64>, start::<NonNanFloat<f32>>, start::<NonNanFloat<f64>>][self.item as usize](self.size)
    }
}

fn summarise(mut call: Call) -> Result<Typed> {
    let shape = Shape::of(&mut call)?;
    let (from, to) = (call.type_of(0), shape.item.data_type());
    if !(*from == to || (to == Long && from.is_integral()) || (to == Double && *from == Float)) {
        return Err(call.wrong_type(0, &crate::types::sql_name(&to)));
    }
    let value = call.semantics.cast(call.take(0), &to)?;
    Recipe::Kll(shape).summarise(&call, vec![value])
}

fn read<T: Item>(bytes: &[u8]) -> Result<KllSketch<T>> {
    KllSketch::deserialize(bytes).map_err(unreadable("KLL"))
}

struct Kll<T> {
    sketch: KllSketch<T>,
    has_size: bool,
}

impl<T: Item> Summary for Kll<T> {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        if let Some(item) = T::wrap(values[0].as_primitive::<T::Arrow>().value(row)) {
            self.sketch.update(item);
        }
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        if std::mem::replace(&mut self.has_size, true) {
            self.sketch.merge(&read(bytes)?);
        } else {
            self.sketch = read(bytes)?;
        }
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.sketch.serialize()
    }

    fn heap_bytes(&self) -> usize {
        self.sketch.estimated_size()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Question {
    Count,
    Description,
    Quantile,
    Rank,
}

fn ask(mut call: Call, question: Question) -> Result<Typed> {
    call.cast_arg(0, &Binary)?;
    let item = ItemType::of(&call);
    let (given, result) = match question {
        Question::Count => return call.run_with(&ASK, &(question, item), Long),
        Question::Description => return call.run_with(&ASK, &(question, item), String),
        Question::Quantile => (Double, item.data_type()),
        Question::Rank => (item.data_type(), Double),
    };
    let is_array = matches!(call.type_of(1), Array(_));
    let [given, result] = [given, result].map(|element| if is_array { DataType::array(element) } else { element });
    call.cast_arg(1, &given)?;
    call.fold_arg(1)?;
    call.run_with(&ASK, &(question, item), result)
}

static ASK: Kernel = Kernel::new("ask_kll_sketch", |args| {
    let (question, item): (Question, ItemType) = args.setup.parameters()?;
    [answer::<i64>, answer::<NonNanFloat<f32>>, answer::<NonNanFloat<f64>>][item as usize](args, question)
})
.strict();

fn answer<T: Item>(args: &Args, question: Question) -> Result<ArrayRef> {
    let no_items = || Error::runtime("KLL_INVALID_INPUT_SKETCH_BUFFER", "An empty sketch has no quantiles or ranks.");
    match question {
        Question::Count => args.try_map1(|bytes| Ok(Some(read::<T>(bytes)?.total_weight() as i64))),
        Question::Description => args.try_map1(|bytes| Ok(Some(describe(&read::<T>(bytes)?)))),
        Question::Quantile => for_each_point(args, |sketch: &KllSketch<T>, rank: f64| {
            let out_of_range = |_| {
                Error::runtime("KLL_SKETCH_INVALID_QUANTILE_RANGE", format!("A rank must be from 0 to 1, not {rank}."))
            };
            Ok(sketch.quantile(rank, SearchCriteria::Inclusive).map_err(out_of_range)?.ok_or_else(no_items)?.number())
        }),
        Question::Rank => for_each_point(args, |sketch: &KllSketch<T>, number: Number<T>| {
            T::wrap(number).and_then(|item| sketch.rank(&item, SearchCriteria::Inclusive)).ok_or_else(no_items)
        }),
    }
}

/// Asks each sketch about the second argument, which is a constant number or array.
fn for_each_point<T: Item, P: Native, O: Native>(
    args: &Args,
    ask: impl Fn(&KllSketch<T>, P) -> Result<O>,
) -> Result<ArrayRef> {
    let points = args.raw(1).as_list_opt::<i32>().map_or_else(|| Arc::clone(args.raw(1)), |list| list.value(0));
    if points.null_count() > 0 && args.raw(1).null_count() == 0 {
        return Err(crate::errors::mismatch("UNEXPECTED_NULL", "The array of ranks or quantiles cannot hold a NULL."));
    }
    let (points, sketches, nulls) = (stored_values::<P>(&points), args.column::<&[u8]>(0)?, args.nulls());
    let mut answers = Vec::new();
    for row in 0..args.rows() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            let sketch = read(sketches.value(row))?;
            answers.extend(points.iter().map(|point| ask(&sketch, *point)).collect::<Result<Vec<_>>>()?);
        }
        answers.resize((row + 1) * points.len(), O::default());
    }
    let Array(element) = &args.setup.result else { return primitive_array(answers, nulls, args.result_type()) };
    let (element, offsets) = (to_arrow(element), OffsetBuffer::from_repeated_length(points.len(), args.rows()));
    Ok(Arc::new(ListArray::new(item_field(element.clone()), offsets, primitive_array(answers, None, &element)?, nulls)))
}

fn describe<T: Item>(sketch: &KllSketch<T>) -> std::string::String {
    let item = |item: Option<&T>| item.map_or_else(|| "Null".to_owned(), |item| format!("{:?}", item.number()));
    let lines = [
        ("K", sketch.k().to_string()),
        ("Dynamic min K", sketch.min_k().to_string()),
        ("N", sketch.total_weight().to_string()),
        ("Epsilon", format!("{:.3}%", sketch.normalized_rank_error() * 100.0)),
        ("Epsilon PMF", format!("{:.3}%", sketch.normalized_pmf_error() * 100.0)),
        ("Empty", sketch.is_empty().to_string()),
        ("Estimation Mode", sketch.is_estimation_mode().to_string()),
        ("Retained Items", sketch.num_retained().to_string()),
        ("Min Item", item(sketch.min_item())),
        ("Max Item", item(sketch.max_item())),
    ];
    format!(
        "\n### KLL sketch summary:\n{}### End sketch summary\n",
        lines.map(|(name, value)| format!("   {name:23}: {value}\n")).concat()
    )
}
