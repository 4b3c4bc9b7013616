//! The Mersenne Twister MT19937, seeded and read as Spark's `uuid` and `shuffle` do it.

const WORDS: usize = 624;

pub(crate) struct Twister {
    state: [u32; WORDS],
    next: usize,
}

impl Twister {
    pub fn new(seed: i64, partition: u32) -> Self {
        let seed = seed.wrapping_add(partition.into());
        let key = [(seed >> 32) as u32, seed as u32];
        let stirred = |word: u32, factor: u32| (word ^ (word >> 30)).wrapping_mul(factor);
        let mut state = [19_650_218_u32; WORDS];
        for at in 1..WORDS {
            state[at] = stirred(state[at - 1], 1_812_433_253).wrapping_add(at as u32);
        }
        for (step, at) in (1..WORDS).cycle().take(2 * WORDS - 1).enumerate() {
            state[at] = match step < WORDS {
                true => (state[at] ^ stirred(state[at - 1], 1_664_525))
                    .wrapping_add(key[step % 2])
                    .wrapping_add(step as u32 % 2),
                false => (state[at] ^ stirred(state[at - 1], 1_566_083_941)).wrapping_sub(at as u32),
            };
            if at == WORDS - 1 {
                state[0] = state[at];
            }
        }
        state[0] = 1 << 31;
        Self { state, next: 0 }
    }

    pub fn next_u32(&mut self) -> u32 {
        let at = self.next;
        self.next = (at + 1) % WORDS;
        let joined = (self.state[at] & (1 << 31)) | (self.state[self.next] & (u32::MAX >> 1));
        self.state[at] = self.state[(at + 397) % WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        let mut bits = self.state[at];
        bits ^= bits >> 11;
        bits ^= (bits << 7) & 0x9d2c_5680;
        bits ^= (bits << 15) & 0xefc6_0000;
        bits ^ (bits >> 18)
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
