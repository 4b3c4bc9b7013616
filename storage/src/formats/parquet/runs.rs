//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and NULL flags.
//!
//! The `parquet` crate keeps its own decoder private.

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};

/// Packed values come in groups of this many, which end on a byte.
const GROUP: usize = 8;
/// Each value is cut from a word, so unpacking reads this far past a group.
const OVERREAD: usize = size_of::<u64>();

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

    /// Passes the next `count` values if they are one run of `value`.
    pub fn skip_run_of(&mut self, value: u32, count: usize) -> Result<bool> {
        if self.repeats + self.groups + self.spare == 0 {
            self.begin_run()?;
        }
        let is_run = self.repeated == value && self.repeats >= count;
        self.repeats -= if is_run { count } else { 0 };
        Ok(is_run)
    }

    pub fn fill(&mut self, mut values: &mut [u32]) -> Result<()> {
        while !values.is_empty() {
            let mut count = 0;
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
                self.begin_run()?;
            }
            values = &mut values[count..];
        }
        Ok(())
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
        let mut header = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.next_byte()?;
            header |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        if header & 1 == 1 {
            self.groups = header >> 1;
            return Ok(());
        }
        (self.repeats, self.repeated) = (header >> 1, 0);
        for shift in (0..self.width).step_by(8) {
            self.repeated |= u32::from(self.next_byte()?) << shift;
        }
        Ok(())
    }

    fn next_byte(&mut self) -> Result<u8> {
        self.position += 1;
        self.bytes.get(self.position - 1).copied().ok_or_else(damaged)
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
