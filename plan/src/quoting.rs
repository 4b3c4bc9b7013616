//! Names and strings as Spark SQL writes them.

use crate::{Error, Result};

pub fn quoted_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

/// As [`string_literal`], for a script, which would read `${name}` in it as a setting.
pub fn script_literal(text: &str) -> String {
    string_literal(text).replace('$', r"\u0024")
}

/// The dotted name of a column or a field, as `col()` reads it. Backticks keep dots in a part.
pub fn name_parts(name: &str) -> Result<Vec<String>> {
    let malformed = || {
        let message = format!("\"{name}\" is not a column's name. Put backticks around a name that holds a dot.");
        Error::analysis("INVALID_ATTRIBUTE_NAME_SYNTAX", message)
    };
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '`' if is_quoted && characters.next_if_eq(&'`').is_some() => part.push('`'),
            '`' if is_quoted && characters.peek().is_some_and(|next| *next != '.') => return Err(malformed()),
            '`' if !is_quoted && !part.is_empty() => return Err(malformed()),
            '`' => is_quoted = !is_quoted,
            '.' if !is_quoted && characters.peek().is_none_or(|next| *next == '.') => return Err(malformed()),
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            other => part.push(other),
        }
    }
    parts.push(part);
    if is_quoted || name.starts_with('.') { Err(malformed()) } else { Ok(parts) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_name_is_one_part() {
        for name in ["a", "a.b", "`", "a``b.", ".", ""] {
            assert_eq!(name_parts(&format!("t.{}", quoted_name(name))).unwrap(), ["t", name]);
        }
    }

    #[test]
    fn stray_dots_and_backticks_are_refused() {
        for name in [".a", "a.", "a..b", "`a", "a`b`", "`a`b"] {
            assert!(name_parts(name).is_err(), "{name}");
        }
    }
}
