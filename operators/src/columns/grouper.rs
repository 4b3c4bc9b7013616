//! Numbers distinct keys of any number of columns.

use std::borrow::Cow;

use arrow::array::BinaryViewArray;

use super::strings::{clear_slots, rebuild_slots};
use super::{Packing, Span, StringTable, Vector, Words, mix};
use crate::memory::prefetch;

/// Differs from the seed that chose the bucket, whose keys would otherwise crowd together.
const TABLE_SEED: u64 = 0x1319_8a2e_0370_7344;
/// The table makes room for this many new keys at a time.
const STEP_ROWS: usize = 4096;
/// A lookup asks for its slot this many rows ahead, and for the key in that slot half as many.
const ROWS_AHEAD: usize = 32;

/// What a key column may hold.
#[derive(Debug, Clone)]
pub(crate) enum Domain {
    /// The span of the NULL flag, then that of each lane.
    Words(Vec<Span>),
    Bytes,
}

/// Gives each distinct key the next free group number.
///
/// Strings are first numbered column by column, then all columns are packed, so that most keys are one word.
#[derive(Debug, Default)]
pub(crate) struct Grouper {
    strings: Vec<StringTable>,
    packing: Packing,
    packed: Vec<u64>,
    /// Open addressing: zero, or a group plus one.
    slots: Vec<u32>,
    /// Each group's words.
    keys: Vec<u64>,
    groups: usize,
}

impl Grouper {
    /// Forgets all groups, keeping the memory, and prepares for keys from these domains.
    pub fn reset(&mut self, domains: &[Domain]) {
        const NUMBERED: [Span; 2] = [Span::EMPTY, Span { min: 0, max: u32::MAX as i64 }];
        self.packing = Packing::new(domains.iter().flat_map(|domain| match domain {
            Domain::Words(spans) => spans.iter().copied(),
            Domain::Bytes => NUMBERED.iter().copied(),
        }));
        self.strings.resize_with(domains.len(), StringTable::default);
        self.strings.iter_mut().for_each(StringTable::clear);
        clear_slots(&mut self.slots, self.groups.max(STEP_ROWS));
        self.keys.clear();
        self.groups = 0;
    }

    pub fn groups(&self) -> usize {
        self.groups
    }

    pub fn size(&self) -> usize {
        self.slots.len() * 4 + self.keys.len() * 8 + self.strings.iter().map(StringTable::size).sum::<usize>()
    }

    /// Sets `groups` to each row's group.
    pub fn intern(&mut self, keys: &[Vector], groups: &mut Vec<usize>) {
        if let [Vector::Bytes(bytes)] = keys {
            groups.clear();
            groups.extend(self.strings[0].intern(bytes).into_iter().map(|number| number as usize));
            self.groups = self.strings[0].len();
            return;
        }
        let rows = keys[0].len();
        pack(&self.packing, keys, |column, bytes| self.strings[column].intern(bytes), &mut self.packed);
        groups.resize(rows, 0);
        for (step, groups) in groups.chunks_mut(STEP_ROWS).enumerate() {
            // Constant widths unroll the loops over words.
            match self.packing.words() {
                1 => self.probe(1, rows, step * STEP_ROWS, groups),
                2 => self.probe(2, rows, step * STEP_ROWS, groups),
                3 => self.probe(3, rows, step * STEP_ROWS, groups),
                width => self.probe(width, rows, step * STEP_ROWS, groups),
            }
        }
    }

    /// As [`Self::intern`], and returns the first row of each new group.
    pub fn intern_new(&mut self, keys: &[Vector], groups: &mut Vec<usize>) -> Vec<u32> {
        let known = self.groups;
        self.intern(keys, groups);
        if self.groups == known {
            return Vec::new();
        }
        let (mut first_rows, mut found) = (vec![0; self.groups - known + 1], 0);
        for (&group, row) in groups.iter().zip(0..) {
            first_rows[found] = row;
            found += usize::from(group == known + found);
        }
        first_rows.pop();
        first_rows
    }

    /// Each row's group, or a number past all groups.
    pub fn find(&self, keys: &[Vector]) -> Vec<usize> {
        let (rows, mut packed) = (keys[0].len(), Vec::new());
        if let [Vector::Bytes(bytes)] = keys {
            return self.strings[0].find(bytes).into_iter().map(|number| number as usize).collect();
        }
        if self.groups == 0 {
            return vec![0; rows];
        }
        pack(&self.packing, keys, |column, bytes| self.strings[column].find(bytes), &mut packed);
        let width = self.packing.words();
        let mut hashes = vec![TABLE_SEED; rows];
        for words in packed.chunks_exact(rows.max(1)) {
            hashes.iter_mut().zip(words).for_each(|(hash, &word)| *hash = mix(*hash, word));
        }
        match width {
            1 => self.look_up(1, &hashes, &packed),
            2 => self.look_up(2, &hashes, &packed),
            width => self.look_up(width, &hashes, &packed),
        }
    }

    #[inline(always)]
    fn look_up(&self, width: usize, hashes: &[u64], packed: &[u64]) -> Vec<usize> {
        let (slots, keys, rows) = (&self.slots[..], &self.keys[..], hashes.len());
        let slot = |row: usize| hashes[row.min(rows - 1)] as usize & (slots.len() - 1);
        let mut groups = vec![0; rows];
        for (row, group) in groups.iter_mut().enumerate() {
            prefetch(bytemuck::cast_slice(slots), slot(row + ROWS_AHEAD) * 4);
            prefetch(
                bytemuck::cast_slice(keys),
                slots[slot(row + ROWS_AHEAD / 2)].saturating_sub(1) as usize * width * 8,
            );
            *group = search(slots, keys, width, hashes[row], |index| packed[index * rows + row]).unwrap_or(self.groups);
        }
        groups
    }

    #[inline(always)]
    fn probe(&mut self, width: usize, rows: usize, first_row: usize, groups: &mut [usize]) {
        let mut count = self.groups;
        let most = count + groups.len();
        if self.slots.len() < 3 * most {
            let hash = |key: &[u64]| key.iter().fold(TABLE_SEED, |hash, &word| mix(hash, word));
            rebuild_slots(&mut self.slots, 4 * most, self.keys.chunks_exact(width).map(hash));
        }
        self.keys.resize(most * width, 0);
        let (slots, keys, packed) = (&mut self.slots[..], &mut self.keys[..], &self.packed[first_row..]);
        for (row, group) in groups.iter_mut().enumerate() {
            let word = |index: usize| packed[index * rows + row];
            let hash = (0..width).fold(TABLE_SEED, |hash, index| mix(hash, word(index)));
            *group = search(slots, keys, width, hash, word).unwrap_or_else(|slot| {
                (0..width).for_each(|index| keys[count * width + index] = word(index));
                count += 1;
                slots[slot] = count as u32;
                count - 1
            });
        }
        self.keys.truncate(count * width);
        self.groups = count;
    }
}

/// `number` replaces a column's strings by their numbers.
fn pack(
    packing: &Packing,
    keys: &[Vector],
    mut number: impl FnMut(usize, &BinaryViewArray) -> Vec<i64>,
    packed: &mut Vec<u64>,
) {
    let columns = keys.iter().enumerate().map(|(column, key)| match key {
        Vector::Words(words) => Cow::Borrowed(words),
        Vector::Bytes(bytes) => Cow::Owned(Words::new(vec![number(column, bytes).into()], None)),
    });
    packing.pack(columns.collect::<Vec<_>>().iter().map(AsRef::as_ref), keys[0].len(), packed);
}

/// The group of the key with these words, or else the free slot where it belongs.
#[inline(always)]
fn search(slots: &[u32], keys: &[u64], width: usize, hash: u64, word: impl Fn(usize) -> u64) -> Result<usize, usize> {
    let mask = slots.len() - 1;
    let mut slot = hash as usize & mask;
    loop {
        let group = (slots[slot] as usize).checked_sub(1).ok_or(slot)?;
        if (0..width).all(|index| keys[group * width + index] == word(index)) {
            return Ok(group);
        }
        slot = (slot + 1) & mask;
    }
}

/// A stable counting sort. Returns the items, and where each of `total` groups starts and the last one ends.
pub(crate) fn by_group<T: Copy + Default>(
    items: impl Iterator<Item = T>,
    groups: &[usize],
    total: usize,
) -> (Vec<T>, Vec<u32>) {
    let mut bounds = vec![0u32; total + 1];
    groups.iter().for_each(|&group| bounds[group + 1] += 1);
    let mut start = 0;
    for bound in &mut bounds {
        start += std::mem::replace(bound, start);
    }
    let mut sorted = vec![T::default(); groups.len()];
    for (item, &group) in items.zip(groups) {
        let next = &mut bounds[group + 1];
        sorted[*next as usize] = item;
        *next += 1;
    }
    (sorted, bounds)
}
