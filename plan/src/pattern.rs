//! Regular expressions that are part of the program.

use regex::Regex;

/// Never for a user's text, since it panics on a mistake.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}
