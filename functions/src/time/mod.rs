//! Dates, times, timestamps and intervals.

pub mod calendar;
pub mod pattern;
pub mod zone;
