//! Seeded tables with every kind of column.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Int32Type};
use datafusion::catalog::{MemTable, TableProvider};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub(super) type Table = Arc<dyn TableProvider>;

/// Columns that can be keys. `id` is unique. Floats are multiples of a quarter, so their sums are exact.
pub(super) const KEYS: [&str; 14] = [
    "skewed", "wide", "small", "flag", "real", "money", "huge", "time", "few", "many", "drifting", "bytes", "list",
    "pair",
];

/// Three partitions of uneven batches, with `rows` rows in all.
pub(super) fn table(seed: u64, rows: usize) -> Table {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut partitions, mut done) = (vec![Vec::new(); 3], 0);
    while done < rows {
        let count = random.random_range(1..800).min(rows - done);
        let partition = random.random_range(0..3);
        // Slices have offsets, which every conversion must honour.
        partitions[partition].push(batch(&mut random, done, count + 3, partition).slice(3, count));
        done += count;
    }
    Arc::new(MemTable::try_new(batch(&mut random, 0, 0, 0).schema(), partitions).unwrap())
}

fn batch(random: &mut StdRng, first: usize, rows: usize, partition: usize) -> RecordBatch {
    let mut numbers = |values: i64| -> Vec<Option<i64>> {
        let null_share = [0.0, 0.0, 0.1, 0.1, 0.1, 0.5, 1.0][random.random_range(0..7)];
        (0..rows).map(|_| (!random.random_bool(null_share)).then(|| random.random_range(0..values))).collect()
    };
    fn column<A: Array + FromIterator<Option<T>> + 'static, T>(
        numbers: Vec<Option<i64>>,
        value: impl Fn(i64) -> T,
    ) -> ArrayRef {
        Arc::new(numbers.into_iter().map(|number| number.map(&value)).collect::<A>())
    }
    let text = |number: i64| match number {
        0 => String::new(),
        _ => format!(
            "{}{number}",
            ["", "é\0", "ten bytes ", "a prefix that is too long for a view "][number as usize % 4]
        ),
    };
    let money: Decimal128Array = numbers(200).into_iter().map(|n| n.map(|n| i128::from(n - 100) * 25)).collect();
    let huge: Decimal128Array = numbers(40).into_iter().map(|n| n.map(|n| i128::from(n - 20) << 62)).collect();
    let lists = numbers(30).into_iter().map(|n| n.map(|n| (0..n % 4).map(move |i| (i != 2).then_some(n as i32))));
    let member = column::<StringViewArray, _>(numbers(9), text);
    let present = numbers(1).iter().map(Option::is_some).collect();
    let pair =
        StructArray::new(vec![Field::new("a", member.data_type().clone(), true)].into(), vec![member], Some(present));
    let columns: [(&str, ArrayRef); 15] = [
        ("id", Arc::new(Int64Array::from_iter_values(first as i64..(first + rows) as i64))),
        ("skewed", column::<Int64Array, _>(numbers(1500), |n| if n % 3 == 0 { 7 } else { n })),
        ("wide", column::<Int64Array, _>(numbers(50), |n| [i64::MIN + n, i64::MAX - n, n - 2][n as usize % 3])),
        ("small", column::<Int16Array, _>(numbers(20), |n| n as i16 - 10)),
        ("flag", column::<BooleanArray, _>(numbers(2), |n| n == 0)),
        ("real", column::<Float64Array, _>(numbers(400), |n| (n - 200) as f64 / 4.0)),
        ("money", Arc::new(money.with_precision_and_scale(12, 2).unwrap())),
        ("huge", Arc::new(huge.with_precision_and_scale(30, 0).unwrap())),
        (
            "time",
            column::<TimestampMicrosecondArray, _>(numbers(3000), |n| {
                1_700_000_000_000_000 + n * [1_000_000, 999_000, 999_999_937][first / 1500 % 3]
            }),
        ),
        ("few", column::<StringViewArray, _>(numbers(12), text)),
        ("many", column::<StringViewArray, _>(numbers(5000), text)),
        // Outgrows its dictionary in one partition only.
        ("drifting", column::<StringViewArray, _>(numbers(if partition == 0 { 5000 } else { 30 }), text)),
        ("bytes", column::<BinaryArray, _>(numbers(300), |n| text(n).into_bytes())),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("pair", Arc::new(pair)),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, name != "id"))).unwrap()
}
