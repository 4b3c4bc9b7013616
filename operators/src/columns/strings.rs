//! Numbers distinct byte strings.

use std::borrow::Cow;

use arrow::array::{Array, BinaryViewArray, ByteView};
use arrow::buffer::Buffer;

use super::hash::{SEED, hash_long, mix_wide};
use super::null_rows;

/// The longest string that Arrow keeps within its view.
pub(crate) const INLINE_BYTES: usize = 12;
/// Stands for NULL: an empty string with padding that no real view has.
const NULL_VIEW: u128 = 1 << 127;
const NO_VIEW: u128 = u128::MAX;
const RECENT_VIEWS: usize = 1024;
const STEP_ROWS: usize = 2048;

/// The numbers of views just seen. Within an array equal views are equal strings, and a decoded dictionary
/// repeats its views.
struct Recent {
    views: [u128; RECENT_VIEWS],
    numbers: [u32; RECENT_VIEWS],
}

impl Default for Recent {
    fn default() -> Self {
        Self { views: [NO_VIEW; RECENT_VIEWS], numbers: [0; RECENT_VIEWS] }
    }
}

/// An array's strings, with NULL as one more value, of length zero.
pub(crate) struct Strings<'a> {
    pub views: Cow<'a, [u128]>,
    buffers: &'a [Buffer],
}

impl<'a> Strings<'a> {
    pub fn new(array: &'a BinaryViewArray) -> Self {
        let mut views = Cow::Borrowed(&array.views()[..]);
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            let views = views.to_mut();
            null_rows(nulls).set_indices().for_each(|row| views[row] = NULL_VIEW);
        }
        Self { views, buffers: array.data_buffers() }
    }

    /// The string's bytes, or `None` if the view holds them.
    #[inline(always)]
    pub fn long(&self, view: u128) -> Option<&'a [u8]> {
        let ByteView { length, buffer_index, offset, prefix: _ } = ByteView::from(view);
        (length as usize > INLINE_BYTES)
            .then(|| &self.buffers[buffer_index as usize][offset as usize..][..length as usize])
    }

    #[inline(always)]
    pub fn hash(&self, view: u128) -> u64 {
        self.long(view).map_or_else(|| mix_wide(SEED, view), hash_long)
    }
}

/// Gives each distinct string, and NULL, the next free number.
#[derive(Debug, Default)]
pub(crate) struct StringTable {
    /// Open addressing: zero, or a number plus one.
    slots: Vec<u32>,
    /// A short string's view. For a long one, the upper half is where it starts in `heap`.
    entries: Vec<u128>,
    hashes: Vec<u64>,
    heap: Vec<u8>,
}

impl StringTable {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The hash of each number's string.
    pub fn hashes(&self) -> &[u64] {
        &self.hashes
    }

    /// Roughly the bytes that the strings themselves take.
    pub fn content_size(&self) -> usize {
        self.entries.len() * INLINE_BYTES + self.heap.len()
    }

    pub fn size(&self) -> usize {
        self.slots.len() * 4 + self.entries.len() * 24 + self.heap.len()
    }

    pub fn clear(&mut self) {
        clear_slots(&mut self.slots, self.entries.len());
        self.entries.clear();
        self.hashes.clear();
        self.heap.clear();
    }

    /// The strings in order of number.
    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.entries.iter().map(|entry| match *entry as u32 as usize {
            _ if *entry == NULL_VIEW => None,
            length @ ..=INLINE_BYTES => Some(&bytemuck::bytes_of(entry)[4..][..length]),
            length => Some(&self.heap[(entry >> 64) as usize..][..length]),
        })
    }

    /// Returns each row's number, or `u32::MAX` if it has none.
    pub fn find(&self, array: &BinaryViewArray) -> Vec<i64> {
        let strings = Strings::new(array);
        if self.slots.is_empty() {
            return vec![u32::MAX.into(); array.len()];
        }
        let hashes: Vec<u64> = strings.views.iter().map(|&view| strings.hash(view)).collect();
        let number = |(hash, &view)| i64::from(self.search(view, strings.long(view), hash).unwrap_or(u32::MAX));
        hashes.into_iter().zip(strings.views.iter()).map(number).collect()
    }

    /// Returns each row's number.
    pub fn intern(&mut self, array: &BinaryViewArray) -> Vec<i64> {
        let strings = Strings::new(array);
        let mut numbers = vec![0; array.len()];
        let mut recent = (array.len() >= RECENT_VIEWS / 4).then(Recent::default);
        for (numbers, views) in numbers.chunks_mut(STEP_ROWS).zip(strings.views.chunks(STEP_ROWS)) {
            match recent.as_mut().filter(|_| self.len() <= RECENT_VIEWS / 2 || come_in_runs(views)) {
                Some(recent) => self.intern_few(&strings, views, recent, numbers),
                None => self.intern_many(&strings, views, numbers),
            }
        }
        numbers
    }

    fn intern_many(&mut self, strings: &Strings, views: &[u128], numbers: &mut [i64]) {
        // Hashing ahead lets the table's cache misses overlap.
        numbers.iter_mut().zip(views).for_each(|(hash, &view)| *hash = strings.hash(view) as i64);
        for (number, &view) in numbers.iter_mut().zip(views) {
            *number = i64::from(self.number(view, strings.long(view), *number as u64));
        }
    }

    fn intern_few(&mut self, strings: &Strings, views: &[u128], recent: &mut Recent, numbers: &mut [i64]) {
        for (number, &view) in numbers.iter_mut().zip(views) {
            let folded = (view as u64).wrapping_add(((view >> 64) as u64).rotate_left(29));
            let slot = super::mix(SEED, folded) as usize % RECENT_VIEWS;
            if recent.views[slot] != view {
                recent.views[slot] = view;
                recent.numbers[slot] = self.unseen_number(view, strings);
            }
            *number = i64::from(recent.numbers[slot]);
        }
    }

    #[cold]
    #[inline(never)]
    fn unseen_number(&mut self, view: u128, strings: &Strings) -> u32 {
        self.number(view, strings.long(view), strings.hash(view))
    }

    #[inline(always)]
    fn number(&mut self, view: u128, long: Option<&[u8]>, hash: u64) -> u32 {
        if self.entries.len() * 4 >= self.slots.len() {
            rebuild_slots(&mut self.slots, (self.entries.len() * 8).max(256), self.hashes.iter().copied());
        }
        self.search(view, long, hash).unwrap_or_else(|slot| {
            self.entries.push(long.map_or(view, |_| u128::from(view as u64) | (self.heap.len() as u128) << 64));
            self.heap.extend_from_slice(long.unwrap_or_default());
            self.hashes.push(hash);
            self.slots[slot] = self.entries.len() as u32;
            self.slots[slot] - 1
        })
    }

    /// The string's number, or else the free slot where it belongs.
    #[inline(always)]
    fn search(&self, view: u128, long: Option<&[u8]>, hash: u64) -> Result<u32, usize> {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        while let Some(number) = self.slots[slot].checked_sub(1) {
            let entry = self.entries[number as usize];
            let equal = match long {
                None => entry == view,
                Some(bytes) => {
                    entry as u64 == view as u64 && &self.heap[(entry >> 64) as usize..][..bytes.len()] == bytes
                }
            };
            if equal {
                return Ok(number);
            }
            slot = (slot + 1) & mask;
        }
        Err(slot)
    }
}

/// Whether most of the first views are the same as the one before, as after a join to rows that are ordered by its key.
fn come_in_runs(views: &[u128]) -> bool {
    const SAMPLE: usize = 64;
    views.windows(2).take(SAMPLE).filter(|pair| pair[0] == pair[1]).count() > SAMPLE * 2 / 3
}

/// Makes an open-addressing index of at least `size` slots for entries with these hashes.
#[cold]
pub(super) fn rebuild_slots(slots: &mut Vec<u32>, size: usize, hashes: impl Iterator<Item = u64>) {
    slots.clear();
    slots.resize(size.next_power_of_two(), 0);
    let mask = slots.len() - 1;
    for (hash, number) in hashes.zip(1..) {
        let mut slot = hash as usize & mask;
        while slots[slot] != 0 {
            slot = (slot + 1) & mask;
        }
        slots[slot] = number;
    }
}

/// Empties an index. It keeps its size for the next bucket, unless its last `entries` hardly used it.
pub(super) fn clear_slots(slots: &mut Vec<u32>, entries: usize) {
    if slots.len() > 32 * entries {
        slots.clear();
    }
    slots.fill(0);
}
