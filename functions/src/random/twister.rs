//! The Mersenne Twister MT19937, seeded and read as Spark's `uuid` and `shuffle` do it.

use rand_mt::Mt;

pub(crate) struct Twister(Mt);

impl Twister {
    pub fn new(seed: i64, partition: u32) -> Self {
        let seed = seed.wrapping_add(partition.into());
        Self(Mt::new_with_key([(seed >> 32) as u32, seed as u32]))
    }

    pub fn next_u32(&mut self) -> u32 {
        self.0.next_u32()
    }

    /// From 0 up to `bound`.
    pub fn below(&mut self, bound: u32) -> u32 {
        loop {
            let bits = self.next_u32() >> 1;
            if bound.is_power_of_two() {
                return ((u64::from(bound) * u64::from(bits)) >> 31) as u32;
            }
            // The last, incomplete run of remainders would favour the small ones.
            if bits - bits % bound + (bound - 1) <= i32::MAX as u32 {
                return bits % bound;
            }
        }
    }
}
