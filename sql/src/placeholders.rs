//! Puts values in the place of `:name` and `?`.

use std::collections::BTreeMap;

use headrace_plan::{Dialect, Error, Result};

use crate::script::{is_name_part, pieces};

/// Each value is a constant in SQL. Markers in quotes and comments are only text.
pub fn with_arguments(text: &str, named: &BTreeMap<&str, String>, placed: &[String]) -> Result<String> {
    let mut result = String::with_capacity(text.len());
    let mut unused = placed.iter();
    let mut pieces = pieces(text, Dialect::Spark).map(|piece| &text[piece.range]).peekable();
    while let Some(piece) = pieces.next() {
        let value = match piece {
            "?" if !placed.is_empty() => Some(unused.next().ok_or_else(|| {
                Error::analysis(
                    "UNBOUND_SQL_PARAMETER",
                    format!("The statement has more `?` than its {} values.", placed.len()),
                )
            })?),
            // Not in `x::int` or `struct<a:int>`.
            ":" if !result.ends_with(|last| is_name_part(last) || matches!(last, ':' | '`')) => {
                pieces.next_if(|name| named.contains_key(name)).and_then(|name| named.get(name))
            }
            _ => None,
        };
        match value {
            Some(value) => result.extend([" ", value, " "]),
            None => result += piece,
        }
    }
    Ok(result)
}
