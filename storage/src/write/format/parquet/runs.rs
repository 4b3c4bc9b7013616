//! Parquet's hybrid of repeated and bit-packed runs.

use arrow::buffer::NullBuffer;

use crate::write::format::orc::runs::put_varint;

/// Codes are either repeated or packed this many at a time. It is a multiple of eight, as packed runs must be.
const RUN_CODES: usize = 256;

fn start_repeated(out: &mut Vec<u8>, count: usize) {
    put_varint(out, (count as u128) << 1);
}

fn start_packed(out: &mut Vec<u8>, count: usize) {
    put_varint(out, (count.div_ceil(8) as u128) << 1 | 1);
}

/// A page's definition levels, after their length. Arrow's bitmap is a packed run already.
pub(super) fn put_presence(out: &mut Vec<u8>, rows: usize, nulls: Option<&NullBuffer>) {
    let mut levels = Vec::new();
    if let Some(nulls) = nulls {
        start_packed(&mut levels, rows);
        levels.extend_from_slice(&nulls.inner().sliced()[..rows.div_ceil(8)]);
    } else {
        start_repeated(&mut levels, rows);
        levels.push(1);
    }
    out.extend((levels.len() as u32).to_le_bytes());
    out.append(&mut levels);
}

/// Codes of a dictionary that has `entries` values, after their width.
pub(super) fn put_codes(out: &mut Vec<u8>, codes: &[u32], entries: u32) {
    let width = entries.saturating_sub(1).max(1).ilog2() as usize + 1;
    out.push(width as u8);
    for run in codes.chunks(RUN_CODES) {
        if run.iter().all(|code| *code == run[0]) {
            start_repeated(out, run.len());
            out.extend_from_slice(&run[0].to_le_bytes()[..width.div_ceil(8)]);
            continue;
        }
        start_packed(out, run.len());
        let end = out.len() + run.len().div_ceil(8) * width;
        let (mut pending, mut bits) = (0_u64, 0);
        for &code in run {
            pending |= u64::from(code) << bits;
            bits += width;
            if bits >= 32 {
                out.extend_from_slice(&(pending as u32).to_le_bytes());
                (pending, bits) = (pending >> 32, bits - 32);
            }
        }
        out.extend_from_slice(&pending.to_le_bytes());
        out.resize(end, 0);
    }
}
