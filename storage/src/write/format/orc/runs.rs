//! ORC's run-length encodings, in their first version.

const MIN_RUN: usize = 3;
const MAX_RUN: usize = 130;
const MAX_LITERALS: usize = 128;

pub(in crate::write::format) fn put_varint(out: &mut Vec<u8>, mut value: u128) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn zigzag(value: i128) -> u128 {
    (value << 1 ^ value >> 127) as u128
}

pub(super) fn put_bytes(out: &mut Vec<u8>, values: &[u8]) {
    put_runs(out, values, &[], |out, value| out.push(value));
}

pub(super) fn put_bits(out: &mut Vec<u8>, bits: &[bool]) {
    let pack = |byte: &[bool]| byte.iter().enumerate().map(|(at, bit)| u8::from(*bit) << (7 - at)).sum();
    put_bytes(out, &bits.chunks(8).map(pack).collect::<Vec<u8>>());
}

pub(super) fn put_signed(out: &mut Vec<u8>, values: impl Iterator<Item = i64>) {
    put_unsigned(out, values.map(|value| zigzag(value.into()) as u64));
}

pub(super) fn put_unsigned(out: &mut Vec<u8>, values: impl Iterator<Item = u64>) {
    put_runs(out, &values.collect::<Vec<_>>(), &[0], |out, value| put_varint(out, value.into()));
}

/// A run is its length, then `step` (integer runs say by how much they rise), then its value.
fn put_runs<T: Copy + Eq>(out: &mut Vec<u8>, mut values: &[T], step: &[u8], put: impl Fn(&mut Vec<u8>, T)) {
    while let Some(&first) = values.first() {
        let mut length = values.iter().take(MAX_RUN).take_while(|value| **value == first).count();
        if length >= MIN_RUN {
            out.push((length - MIN_RUN) as u8);
            out.extend_from_slice(step);
            put(out, first);
        } else {
            let next_run =
                values.windows(MIN_RUN).take(MAX_LITERALS).position(|run| run[0] == run[1] && run[1] == run[2]);
            length = next_run.unwrap_or(values.len().min(MAX_LITERALS));
            out.push((length as u8).wrapping_neg());
            values[..length].iter().for_each(|value| put(out, *value));
        }
        values = &values[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_and_literals_alternate() {
        let mut out = Vec::new();
        put_unsigned(&mut out, [7; 100].into_iter().chain([2, 300]));
        assert_eq!(out, [97, 0, 7, 0xfe, 2, 0xac, 0x02]);
    }
}
