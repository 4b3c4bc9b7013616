//! Finds the group of a key among all keys of a broadcast side.

use crate::columns::{Domain, Grouper, Span, Vector, Words, null_rows};

/// A bitmap is used if it has at most this many bits for each key, or is small anyway.
const MOST_BITS_PER_KEY: u64 = 256;
const SMALL_BITMAP_BITS: u64 = 1 << 22;

pub(super) enum KeyIndex {
    Ranked(Ranks),
    Hashed(Grouper),
}

impl KeyIndex {
    /// Returns the index and each row's group. `domains` must cover the keys of both sides.
    pub fn new(keys: &[Vector], domains: &[Domain], null_is_key: bool) -> (Self, Vec<usize>) {
        if let [Vector::Words(words)] = keys
            && let Some(ranks) = Ranks::new(words).filter(|_| !null_is_key)
        {
            let groups = ranks.find(words);
            return (Self::Ranked(ranks), groups);
        }
        let (mut grouper, mut groups) = (Grouper::default(), Vec::new());
        grouper.reset(domains);
        grouper.intern(keys, &mut groups);
        (Self::Hashed(grouper), groups)
    }

    pub fn groups(&self) -> usize {
        match self {
            Self::Ranked(ranks) => ranks.keys,
            Self::Hashed(grouper) => grouper.groups(),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Ranked(ranks) => size_of_val(&ranks.words[..]),
            Self::Hashed(grouper) => grouper.size(),
        }
    }

    /// Each row's group, or a number past all groups.
    pub fn find(&self, keys: &[Vector]) -> Vec<usize> {
        match (self, keys) {
            (Self::Ranked(ranks), [Vector::Words(words)]) => ranks.find(words),
            (Self::Ranked(ranks), _) => vec![ranks.keys; keys[0].len()],
            (Self::Hashed(grouper), _) => grouper.find(keys),
        }
    }
}

/// Integer keys as a bitmap. A key's group is the number of keys below it, so millions fit in the cache.
pub(super) struct Ranks {
    least: i64,
    /// 32 bits of the bitmap, and how many are set before them. The last word has none set.
    words: Vec<[u32; 2]>,
    keys: usize,
}

impl Ranks {
    fn new(keys: &Words) -> Option<Self> {
        let ([lane], Some(Span { min, max })) = (&keys.lanes[..], keys.spans().nth(1)) else { return None };
        let last_bit = max.abs_diff(min);
        if last_bit > (lane.len() as u64 * MOST_BITS_PER_KEY).max(SMALL_BITMAP_BITS) {
            return None;
        }
        let mut words = vec![[0u32; 2]; last_bit as usize / 32 + 2];
        for (row, key) in lane.iter().enumerate() {
            if keys.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let bit = key.abs_diff(min) as usize;
                words[bit / 32][0] |= 1 << (bit % 32);
            }
        }
        let mut keys = 0;
        for [bits, before] in &mut words {
            *before = keys;
            keys += bits.count_ones();
        }
        Some(Self { least: min, words, keys: keys as usize })
    }

    fn find(&self, keys: &Words) -> Vec<usize> {
        let (words, least, missing) = (&self.words[..], self.least, self.keys);
        let group = |key: &i64| {
            let bit = key.wrapping_sub(least) as usize;
            let [bits, before] = words[(bit / 32).min(words.len() - 1)];
            let rank = before + (bits & ((1 << (bit % 32)) - 1)).count_ones();
            std::hint::select_unpredictable(bits >> (bit % 32) & 1 == 1, rank as usize, missing)
        };
        let mut groups: Vec<usize> = keys.lanes[0].iter().map(group).collect();
        if let Some(nulls) = &keys.nulls {
            null_rows(nulls).set_indices().for_each(|row| groups[row] = missing);
        }
        groups
    }
}
