//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and NULL flags.
//!
//! The `parquet` crate keeps its own decoder private.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use bytes::Bytes;
use parquet::errors::{ParquetError, Result};

/// Packed values come in groups of this many, which end on a byte.
const GROUP: usize = 8;
/// Each value is cut from a word, so unpacking reads this far past a group.
const OVERREAD: usize = size_of::<u64>();
/// A short run is written as this many values, of which the next run overwrites the excess. It saves a branch.
const SHORT_RUN: usize = 16;
/// The most values in a run whose header is one byte, with that excess.
const MOST_BRIEF: usize = 63 * GROUP + SHORT_RUN;

type Unpacker = fn(&[u8], &mut [[u32; GROUP]]);

pub(super) struct Runs {
    bytes: Bytes,
    position: usize,
    width: usize,
    unpack: Unpacker,
    /// What is left of the current run, of one kind or the other.
    repeats: usize,
    groups: usize,
    repeated: u32,
    /// A group of which the last `spare` values have not been taken.
    group: [u32; GROUP],
    spare: usize,
}

fn damaged() -> ParquetError {
    ParquetError::General("a page's runs are cut short".to_owned())
}

impl Runs {
    pub fn new(bytes: Bytes, width: u8) -> Result<Self> {
        macro_rules! unpackers {
            ($($width:literal)*) => { [$(unpack::<$width> as Unpacker),*] };
        }
        let all = unpackers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
        let (width, group) = (usize::from(width), [0; GROUP]);
        let unpack = *all.get(width).ok_or_else(|| ParquetError::General(format!("a code has {width} bits")))?;
        Ok(Self { bytes, position: 0, width, unpack, repeats: 0, groups: 0, repeated: 0, group, spare: 0 })
    }

    pub fn fill(&mut self, mut values: &mut [u32]) -> Result<()> {
        while !values.is_empty() {
            let count;
            if self.spare > 0 {
                count = self.spare.min(values.len());
                values[..count].copy_from_slice(&self.group[GROUP - self.spare..][..count]);
                self.spare -= count;
            } else if self.repeats > 0 {
                count = self.repeats.min(values.len());
                values[..count].fill(self.repeated);
                self.repeats -= count;
            } else if self.groups > 0 {
                count = self.unpack_into(values)?;
            } else {
                count = self.fill_brief_runs(values);
                self.begin_run()?;
            }
            values = &mut values[count..];
        }
        Ok(())
    }

    /// Takes whole runs with headers of one byte, while far from the end of both the bytes and `values`. Returns how
    /// many values it wrote, which is never all.
    fn fill_brief_runs(&mut self, values: &mut [u32]) -> usize {
        let (bytes, width, mut position, mut done) = (&self.bytes[..], self.width, self.position, 0);
        let value_bytes = width.div_ceil(8);
        let mask = (1 << (8 * value_bytes)) - 1;
        while let Some(room) = values[done..].first_chunk_mut::<MOST_BRIEF>()
            && let Some(&word) = bytes.get(position..).and_then(<[u8]>::first_chunk::<8>)
            && word[0] < 0x80
        {
            let length = usize::from(word[0] >> 1);
            if word[0] & 1 == 0 {
                let value = (u64::from_le_bytes(word) >> 8 & mask) as u32;
                room[..SHORT_RUN].fill(value);
                if length > SHORT_RUN {
                    room[SHORT_RUN..64].fill(value);
                }
                (position, done) = (position + 1 + value_bytes, done + length);
            } else if let Some(packed) = bytes[position + 1..].get(..length * width + OVERREAD) {
                (self.unpack)(packed, &mut room.as_chunks_mut().0[..length]);
                (position, done) = (position + 1 + length * width, done + length * GROUP);
            } else {
                break;
            }
        }
        self.position = position;
        done
    }

    /// Unpacks whole groups into `values`, or else one into `self.group`. Returns how many values it wrote.
    fn unpack_into(&mut self, values: &mut [u32]) -> Result<usize> {
        let rest = self.bytes.get(self.position..).ok_or_else(damaged)?;
        let mut groups = self.groups.min(values.len() / GROUP);
        if groups * self.width + OVERREAD > rest.len() {
            groups = groups.min(rest.len().saturating_sub(OVERREAD) / self.width.max(1));
        }
        if groups > 0 {
            (self.unpack)(rest, &mut values.as_chunks_mut().0[..groups]);
        } else {
            // Some writers leave out the padding of the last group.
            let (mut padded, length) = ([0; 32 + OVERREAD], self.width.min(rest.len()));
            if length == 0 && self.width > 0 {
                return Err(damaged());
            }
            padded[..length].copy_from_slice(&rest[..length]);
            (self.unpack)(&padded, std::slice::from_mut(&mut self.group));
            self.spare = GROUP;
        }
        self.groups -= groups.max(1);
        self.position += groups.max(1) * self.width;
        Ok(groups * GROUP)
    }

    fn begin_run(&mut self) -> Result<()> {
        let header = header(&self.bytes, &mut self.position)?;
        if header & 1 == 1 {
            self.groups = header >> 1;
            return Ok(());
        }
        (self.repeats, self.repeated) = (header >> 1, 0);
        for shift in (0..self.width).step_by(8) {
            self.repeated |= u32::from(next_byte(&self.bytes, &mut self.position)?) << shift;
        }
        Ok(())
    }
}

#[inline]
fn next_byte(bytes: &[u8], position: &mut usize) -> Result<u8> {
    *position += 1;
    bytes.get(*position - 1).copied().ok_or_else(damaged)
}

/// Twice a run's length, plus one if it is packed. A packed run's length is in groups.
#[inline]
fn header(bytes: &[u8], position: &mut usize) -> Result<usize> {
    let mut header = 0;
    for shift in (0..35).step_by(7) {
        let byte = next_byte(bytes, position)?;
        header |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok(header)
}

/// Which of a page's `rows` are NULL, if any are. Packed flags are a bitmap already, so they move a word at a time.
pub(super) fn nulls(bytes: &[u8], rows: usize) -> Result<Option<NullBuffer>> {
    let (mut words, mut row, mut position) = (vec![u64::MAX; rows / 64 + 2], 0, 0);
    // Takes the low bits of `present` for the rows from `start` to `end`, or for 64 of them.
    let mut mark = |start: usize, end: usize, present: u64| {
        let absent = u128::from(!present & u64::MAX >> (64 - (end - start).min(64))) << (start % 64);
        words[start / 64] &= !absent as u64;
        words[start / 64 + 1] &= !(absent >> 64) as u64;
    };
    while row < rows {
        let header = header(bytes, &mut position)?;
        let (length, is_packed) = (header >> 1, header & 1 == 1);
        let end = rows.min(row + if is_packed { length * GROUP } else { length });
        if is_packed {
            if position + (end - row).div_ceil(GROUP) > bytes.len() {
                return Err(damaged());
            }
            while row < end {
                mark(row, end, first_word(&bytes[position..]));
                let count = (end - row).min(64);
                (row, position) = (row + count, position + count / GROUP);
            }
        } else if next_byte(bytes, &mut position)? == 0 {
            (row..end).step_by(64).for_each(|start| mark(start, end, 0));
        }
        row = end;
    }
    let nulls = NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(words), 0, rows));
    Ok(Some(nulls).filter(|nulls| nulls.null_count() > 0))
}

/// The first eight bytes, or as many as there are.
#[inline]
fn first_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// A constant width makes every offset and shift constant.
fn unpack<const WIDTH: usize>(bytes: &[u8], groups: &mut [[u32; GROUP]]) {
    for (number, group) in groups.iter_mut().enumerate() {
        let bytes = &bytes[number * WIDTH..][..WIDTH + OVERREAD];
        *group = std::array::from_fn(|index| {
            let word = bytes[index * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            ((word >> (index * WIDTH % 8)) & ((1 << WIDTH) - 1)) as u32
        });
    }
}
