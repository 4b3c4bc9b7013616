//! Orders the rows within each group of a bucket.
//!
//! A row is one integer: the leading bits of its sort key, then its position. Sorting those integers is stable,
//! and the columns are compared only between rows whose leading bits tie without being the whole key.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, UInt32Array, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, IntervalUnit};
use datafusion::common::Result;

use super::{RankLimit, Ranking};
use crate::columns::{by_group, null_rows};

const SIGN: u64 = 1 << 63;

/// Compares rows, given as entries.
pub(crate) struct RowOrder {
    position_bits: u32,
    /// Of the columns that the entries do not hold whole.
    comparators: Vec<DynComparator>,
}

/// Entries, group after group.
pub(super) struct Grouped {
    pub entries: Vec<u64>,
    /// Where each group starts, and where the last one ends.
    pub bounds: Vec<u32>,
}

impl Grouped {
    /// `groups` has each entry's group, below `total`.
    pub fn new(entries: &[u64], groups: &[usize], total: usize) -> Self {
        let (entries, bounds) = by_group(entries.iter().copied(), groups, total);
        Self { entries, bounds }
    }

    fn for_each_group(&mut self, mut action: impl FnMut(&mut [u64])) {
        self.bounds.windows(2).for_each(|bounds| action(&mut self.entries[bounds[0] as usize..bounds[1] as usize]));
    }
}

impl RowOrder {
    /// Returns the order, and an entry for each row.
    pub fn new(columns: &[(ArrayRef, SortOptions)], rows: usize) -> Result<(Self, Vec<u64>)> {
        let position_bits = usize::BITS - rows.leading_zeros();
        let mut prefixes = Prefixes { values: vec![0; rows], free_bits: 64 - position_bits };
        let whole = columns.iter().take_while(|(array, options)| prefixes.add(array.as_ref(), *options)).count();
        let comparators = columns[whole..].iter().map(|(array, options)| make_comparator(array, array, *options));
        let mut entries = prefixes.values;
        entries.iter_mut().zip(0..).for_each(|(entry, position)| *entry = *entry << position_bits | position);
        Ok((Self { position_bits, comparators: comparators.collect::<Result<_, _>>()? }, entries))
    }

    /// The positions of `rows` rows, in the order of the columns.
    pub fn sorted_rows(columns: &[(ArrayRef, SortOptions)], rows: usize) -> Result<UInt32Array> {
        let (order, mut entries) = Self::new(columns, rows)?;
        order.sort(&mut entries);
        Ok(UInt32Array::from_iter_values(entries.into_iter().map(|entry| order.position(entry))))
    }

    #[inline]
    pub fn position(&self, entry: u64) -> u32 {
        (entry & ((1 << self.position_bits) - 1)) as u32
    }

    #[inline]
    fn same_prefix(&self, a: u64, b: u64) -> bool {
        (a ^ b) >> self.position_bits == 0
    }

    fn compare_columns(&self, a: u64, b: u64) -> Ordering {
        let (a, b) = (self.position(a) as usize, self.position(b) as usize);
        self.comparators.iter().map(|compare| compare(a, b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    #[inline]
    fn compare(&self, a: u64, b: u64) -> Ordering {
        if self.same_prefix(a, b) { self.compare_columns(a, b).then(a.cmp(&b)) } else { a.cmp(&b) }
    }

    /// Whether two rows have equal sort keys.
    #[inline]
    pub fn are_peers(&self, a: u64, b: u64) -> bool {
        self.same_prefix(a, b) && self.compare_columns(a, b).is_eq()
    }

    fn sort(&self, entries: &mut [u64]) {
        entries.sort_unstable();
        if !self.comparators.is_empty() {
            for tied in entries.chunk_by_mut(|&a, &b| self.same_prefix(a, b)).filter(|tied| tied.len() > 1) {
                tied.sort_unstable_by(|&a, &b| self.compare(a, b));
            }
        }
    }

    pub(super) fn sort_groups(&self, grouped: &mut Grouped) {
        grouped.for_each_group(|entries| self.sort(entries));
    }

    /// The positions, ascending, of the rows that rank within the limit in their group.
    pub fn best(&self, entries: &[u64], groups: &[usize], total: usize, limit: RankLimit) -> Vec<u32> {
        let mut kept = vec![0u64; entries.len().div_ceil(64)];
        let mut keep = |entry: u64| kept[self.position(entry) as usize / 64] |= 1 << (self.position(entry) % 64);
        if limit.most == 1 {
            let firsts = self.firsts(entries, groups, total);
            if limit.ranking == Ranking::RowNumber {
                firsts.into_iter().for_each(keep);
            } else {
                let tied = entries.iter().zip(groups).filter(|&(&entry, &group)| self.are_peers(entry, firsts[group]));
                tied.for_each(|(&entry, _)| keep(entry));
            }
        } else {
            Grouped::new(entries, groups, total).for_each_group(|entries| {
                if entries.len() <= limit.most {
                    entries.iter().copied().for_each(&mut keep);
                } else if limit.ranking == Ranking::DenseRank {
                    self.sort(entries);
                    entries
                        .chunk_by(|&a, &b| self.are_peers(a, b))
                        .take(limit.most)
                        .flatten()
                        .copied()
                        .for_each(&mut keep);
                } else {
                    let (before, &mut last, after) = if self.comparators.is_empty() {
                        entries.select_nth_unstable(limit.most - 1)
                    } else {
                        entries.select_nth_unstable_by(limit.most - 1, |&a, &b| self.compare(a, b))
                    };
                    before.iter().copied().chain([last]).for_each(&mut keep);
                    if limit.ranking == Ranking::Rank {
                        after.iter().copied().filter(|&entry| self.are_peers(entry, last)).for_each(&mut keep);
                    }
                }
            });
        }
        BooleanBuffer::new(kept.into(), 0, entries.len()).set_indices_u32().collect()
    }

    /// The first entry of each group.
    fn firsts(&self, entries: &[u64], groups: &[usize], total: usize) -> Vec<u64> {
        // No entry is all ones, since no position is.
        let mut firsts = vec![u64::MAX; total];
        let has_comparators = !self.comparators.is_empty();
        for (&entry, &group) in entries.iter().zip(groups) {
            let first = &mut firsts[group];
            if !(has_comparators && self.same_prefix(entry, *first)) || *first == u64::MAX {
                *first = entry.min(*first);
            } else if self.compare_columns(entry, *first).is_lt() {
                *first = entry;
            }
        }
        firsts
    }
}

/// The leading bits of each row's sort key.
struct Prefixes {
    values: Vec<u64>,
    free_bits: u32,
}

impl Prefixes {
    /// Appends what fits of a column, and returns whether that was all of it.
    fn add(&mut self, array: &dyn Array, options: SortOptions) -> bool {
        use DataType::*;
        fn values<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        let signed = |value: i64| value as u64 ^ SIGN;
        let float = |bits: i64| bits as u64 ^ ((bits >> 63) as u64 | SIGN);
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        match array.data_type() {
            Int8 => self.append(values::<i8>(array).iter().map(|&value| signed(value.into())), nulls, options),
            Int16 => self.append(values::<i16>(array).iter().map(|&value| signed(value.into())), nulls, options),
            Int32 | Date32 | Time32(_) | Interval(IntervalUnit::YearMonth) => {
                self.append(values::<i32>(array).iter().map(|&value| signed(value.into())), nulls, options)
            }
            Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) => {
                self.append(values::<i64>(array).iter().copied().map(signed), nulls, options)
            }
            UInt64 => self.append(values::<u64>(array).iter().copied(), nulls, options),
            Float32 => self.append(values::<i32>(array).iter().map(|&bits| float(bits.into())), nulls, options),
            Float64 => self.append(values::<i64>(array).iter().copied().map(float), nulls, options),
            Boolean => {
                let values = array.as_boolean().values();
                self.append((0..values.len()).map(|row| values.value(row).into()), nulls, options)
            }
            Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().values().iter();
                values.clone().all(|&value| i64::try_from(value).is_ok())
                    && self.append(values.map(|&value| signed(value as i64)), nulls, options)
            }
            Utf8View => {
                let heads = string_heads(array.as_string_view().iter().map(|text| text.map(str::as_bytes)).collect());
                self.append(heads.into_iter(), nulls, options);
                false
            }
            _ => false,
        }
    }

    /// `keys` order as the column's values do.
    fn append(
        &mut self,
        keys: impl Iterator<Item = u64> + Clone,
        nulls: Option<&NullBuffer>,
        options: SortOptions,
    ) -> bool {
        let (min, max) = keys.clone().fold((u64::MAX, 0), |(min, max), key| (min.min(key), max.max(key)));
        let needed = u64::BITS - max.saturating_sub(min).leading_zeros();
        let flag_bits = u32::from(nulls.is_some());
        let Some(room) = self.free_bits.checked_sub(flag_bits).filter(|&room| room > 0) else { return false };
        let bits = needed.min(room);
        let (flip, base) = if options.descending { (u64::MAX, !max) } else { (0, min) };
        let valid_flag = u64::from(nulls.is_some() && options.nulls_first) << bits;
        for (prefix, key) in self.values.iter_mut().zip(keys) {
            *prefix = *prefix << (bits + flag_bits) | valid_flag | ((key ^ flip) - base) >> (needed - bits);
        }
        if let Some(nulls) = nulls {
            let (earlier_columns, null_flag) = (u64::MAX << (bits + 1), valid_flag ^ 1 << bits);
            null_rows(nulls)
                .set_indices()
                .for_each(|row| self.values[row] = self.values[row] & earlier_columns | null_flag);
        }
        self.free_bits = room - bits;
        bits == needed
    }
}

/// Each string's first eight bytes after those that all have in common.
fn string_heads(strings: Vec<Option<&[u8]>>) -> Vec<u64> {
    fn common<'a>(a: &'a [u8], b: &'a [u8]) -> &'a [u8] {
        if b.starts_with(a) { a } else { &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()] }
    }
    let skipped = strings.iter().flatten().copied().reduce(common).map_or(0, <[u8]>::len);
    let head = |string: &[u8]| {
        let rest = &string[skipped..];
        let short = || rest.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum();
        rest.first_chunk().map_or_else(short, |head| u64::from_be_bytes(*head))
    };
    strings.into_iter().map(|string| string.map_or(0, head)).collect()
}
