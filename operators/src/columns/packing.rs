//! Packs a row's integers into as few bits as their spans need.

use super::{Words, null_rows};

/// How many of the latest words a lane may still join. It keeps planning linear for very wide rows.
const OPEN_WORDS: usize = 8;

/// The least and greatest value of a lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub min: i64,
    pub max: i64,
}

impl Span {
    pub const EMPTY: Self = Self { min: i64::MAX, max: i64::MIN };

    pub fn of(values: &[i64]) -> Self {
        values.iter().fold(Self::EMPTY, |span, &value| span.union(Self { min: value, max: value }))
    }

    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn bits(self) -> u32 {
        if self.min < self.max { self.max.abs_diff(self.min).ilog2() + 1 } else { 0 }
    }
}

/// Where one lane sits in a packed row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slot {
    pub base: i64,
    pub mask: u64,
    pub shift: u32,
    pub word: usize,
}

/// A layout of lanes in 64-bit words. No lane crosses a word, and a stored word drops its unused bytes.
#[derive(Debug, Default)]
pub(crate) struct Packing {
    pub slots: Vec<Slot>,
    /// Where each word starts in a stored row.
    pub offsets: Vec<usize>,
    /// The bytes of a stored row.
    pub width: usize,
}

impl Packing {
    pub fn new(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut used = vec![0];
        let place = |span: Span| {
            let bits = span.bits();
            if bits == 0 {
                return Slot { base: span.min, mask: 0, shift: 0, word: 0 };
            }
            let open = (used.len().saturating_sub(OPEN_WORDS)..used.len()).find(|&word| used[word] + bits <= 64);
            let word = open.unwrap_or(used.len());
            used.resize(used.len().max(word + 1), 0);
            used[word] += bits;
            Slot { base: span.min, mask: u64::MAX >> (64 - bits), shift: used[word] - bits, word }
        };
        let slots = spans.into_iter().map(place).collect();
        let (mut offsets, mut width) = (Vec::new(), 0);
        for bits in used {
            offsets.push(width);
            width += bits.div_ceil(8) as usize;
        }
        Self { slots, offsets, width }
    }

    pub fn words(&self) -> usize {
        self.offsets.len()
    }

    /// Fills `packed` with the first word of every row, then the second of every row, and so on.
    ///
    /// Each column takes a slot for its NULL flag and then one for each lane.
    pub fn pack<'a>(&self, columns: impl IntoIterator<Item = &'a Words>, rows: usize, packed: &mut Vec<u64>) {
        packed.clear();
        packed.resize(rows * self.words(), 0);
        let mut slots = self.slots.iter().copied();
        for column in columns {
            if let (Some(flag), Some(nulls)) = (slots.next(), &column.nulls) {
                let words = &mut packed[flag.word * rows..][..rows];
                null_rows(nulls).set_indices().for_each(|row| words[row] |= flag.mask << flag.shift);
            }
            for (lane, Slot { base, mask, shift, word }) in column.lanes.iter().zip(&mut slots) {
                if mask != 0 {
                    for (word, value) in packed[word * rows..][..rows].iter_mut().zip(lane.iter()) {
                        *word |= (value.wrapping_sub(base) as u64 & mask) << shift;
                    }
                }
            }
        }
    }
}
