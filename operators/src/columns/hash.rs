//! Hashes without random state, so that all processes send a key to the same bucket.

pub(crate) const SEED: u64 = 0x243f_6a88_85a3_08d3;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Adds a word to a hash.
#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * u128::from(MULTIPLIER);
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
pub(crate) fn mix_wide(hash: u64, words: u128) -> u64 {
    mix(mix(hash, words as u64), (words >> 64) as u64)
}

/// Hashes a string of at least eight bytes.
#[inline]
pub(crate) fn hash_long(bytes: &[u8]) -> u64 {
    let add = |hash, word: &[u8; 8]| mix(hash, u64::from_le_bytes(*word));
    let hash = bytes.as_chunks().0.iter().fold(SEED ^ bytes.len() as u64, add);
    bytes.last_chunk().map_or(hash, |last| add(hash, last))
}
