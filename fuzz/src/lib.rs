//! Seeded mutation tests of every parser that is written here. The crate holds nothing else.
//!
//! Each test damages valid texts at random, and requires a result or an ordinary error: no panic and no internal
//! fault. `HEADRACE_FUZZ_ROUNDS` multiplies the number of texts, and `HEADRACE_FUZZ_SEED` chooses others.
#![cfg(test)]
#![allow(clippy::unwrap_used, reason = "all of it is tests")]

mod flows;
mod globs;
mod mutation;
mod queries;
mod values;
