//! One key column of a broadcast side, as a filter that a scan of the other side can run before it decodes the rest.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use parking_lot::RwLock;

use crate::columns::{SEED, mix};

/// Integers get a bit each if that takes at most this many for each key, or few anyway.
const MOST_BITS_PER_KEY: u64 = 256;
const SMALL_BITMAP_BITS: u64 = 1 << 23;
const MOST_BITMAP_BITS: u64 = 1 << 30;
const BLOOM_BITS_PER_KEY: usize = 16;

/// Says of a value that no key equals it, or that one may.
pub(crate) struct KeySet {
    /// The least and the greatest, of integers and dates.
    range: Option<(i64, i64)>,
    /// Whether `words` has a bit for each value of the range and then a word of none. Otherwise it is a Bloom filter.
    is_exact: bool,
    words: Vec<u64>,
}

impl KeySet {
    pub fn suits(data_type: &DataType) -> bool {
        is_whole(data_type)
            || matches!(data_type, DataType::Utf8View | DataType::Timestamp(..) | DataType::Decimal128(..))
    }

    pub fn new(keys: &ArrayRef) -> Result<Self> {
        let whole = whole_numbers(keys)?;
        let range = whole.as_ref().and_then(|whole| min(whole).zip(max(whole)));
        let most_bits = (keys.len() as u64 * MOST_BITS_PER_KEY).clamp(SMALL_BITMAP_BITS, MOST_BITMAP_BITS);
        if let Some((whole, (least, most))) =
            whole.zip(range).filter(|(_, range)| range.1.abs_diff(range.0) < most_bits)
        {
            let mut words = vec![0; most.abs_diff(least) as usize / 64 + 2];
            whole
                .iter()
                .flatten()
                .map(|key| key.abs_diff(least) as usize)
                .for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
            return Ok(Self { range, is_exact: true, words });
        }
        let mut words = vec![0; (keys.len() * BLOOM_BITS_PER_KEY / 64).next_power_of_two()];
        let last = words.len() - 1;
        hashes(keys)?.into_iter().for_each(|hash| words[hash as usize & last] |= bloom_bits(hash));
        Ok(Self { range, is_exact: false, words })
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.words[..])
    }

    fn may_hold(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let (words, last) = (&self.words[..], self.words.len() - 1);
        if let (true, Some((least, _))) = (self.is_exact, self.range)
            && let Some(whole) = whole_numbers(values)?
        {
            let has = |key: i64| {
                let bit = key.wrapping_sub(least) as usize;
                words[(bit / 64).min(last)] >> (bit % 64) & 1 == 1
            };
            let keys: &[i64] = whole.values();
            return Ok(BooleanBuffer::collect_bool(keys.len(), |row| has(keys[row])));
        }
        let hashes = hashes(values)?;
        Ok(BooleanBuffer::collect_bool(hashes.len(), |row| {
            !words[hashes[row] as usize & last] & bloom_bits(hashes[row]) == 0
        }))
    }
}

fn is_whole(data_type: &DataType) -> bool {
    data_type.is_signed_integer() || *data_type == DataType::Date32
}

/// The scan's column may be a narrower integer than the key.
fn whole_numbers(values: &ArrayRef) -> Result<Option<Int64Array>> {
    if !is_whole(values.data_type()) {
        return Ok(None);
    }
    Ok(Some(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
}

fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    if let Some(whole) = whole_numbers(values)? {
        return Ok(whole.values().iter().map(|&key| mix(SEED, key as u64)).collect());
    }
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

/// A key's bits are all in one word, so a test misses the cache at most once.
fn bloom_bits(hash: u64) -> u64 {
    1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63)
}

/// Where a join leaves its keys before it starts its right side. The join keeps them alive.
#[derive(Debug, Default)]
pub(crate) struct KeySlot(RwLock<Weak<KeySet>>);

impl KeySlot {
    pub fn fill(&self, keys: &Arc<KeySet>) {
        *self.0.write() = Arc::downgrade(keys);
    }
}

/// True for every row while the slot is empty, as it stays if the left side was too large to hold.
#[derive(Debug)]
pub(crate) struct KeyFilter {
    pub column: PhysicalExprRef,
    /// The column's.
    pub data_type: DataType,
    pub slot: Arc<KeySlot>,
}

impl PartialEq for KeyFilter {
    fn eq(&self, other: &Self) -> bool {
        *self.column == *other.column && Arc::ptr_eq(&self.slot, &other.slot)
    }
}

impl Eq for KeyFilter {}

impl Hash for KeyFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.column.hash(state);
    }
}

impl fmt::Display for KeyFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} IN join keys", self.column)
    }
}

impl PhysicalExpr for KeyFilter {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(keys) = self.slot.0.read().upgrade() else { return Ok(ColumnarValue::Scalar(true.into())) };
        let values = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(keys.may_hold(&values)?, values.nulls().cloned()))))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self {
            column: children.swap_remove(0),
            data_type: self.data_type.clone(),
            slot: Arc::clone(&self.slot),
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }

    /// The keys' range, by which row groups and pages can be skipped.
    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        let Some((least, most)) = self.slot.0.read().upgrade().and_then(|keys| keys.range) else { return Ok(None) };
        // An end that the column's type cannot hold bounds nothing that is worth the trouble.
        let bound = |operator, end: i64| {
            let end = ScalarValue::from(end).cast_to(&self.data_type).ok()?;
            Some(Arc::new(BinaryExpr::new(Arc::clone(&self.column), operator, lit(end))) as PhysicalExprRef)
        };
        let both = bound(Operator::GtEq, least).zip(bound(Operator::LtEq, most));
        Ok(both.map(|(above, below)| Arc::new(BinaryExpr::new(above, Operator::And, below)) as _))
    }
}
