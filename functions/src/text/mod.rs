//! Strings and binary values.

pub mod regex;
