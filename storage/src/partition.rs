//! Hive's `column=value` folder names.

use std::fmt::Write;

use itertools::Itertools;

/// Stands for NULL and for the empty string.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Escapes the characters that Hive and Spark escape in a folder's name.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            let _ = write!(escaped, "%{:02X}", c as u32);
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Undoes [`escape`]. Arrow's writers also escape the UTF-8 bytes of other scripts, so escapes that
/// form UTF-8 are read as that, and any others as one character each.
pub fn unescape(text: &str) -> String {
    if !text.contains('%') {
        return text.to_owned();
    }
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(text).collect();
    let mut unescaped = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        unescaped.push_str(chunk.valid());
        unescaped.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    unescaped
}

/// One folder's name.
pub fn segment(column: &str, value: Option<&str>) -> String {
    let value = value.filter(|value| !value.is_empty()).map_or_else(|| DEFAULT_PARTITION.to_owned(), escape);
    format!("{}={value}", escape(column))
}

/// A partition's path below its table, such as `day=1/region=north`.
pub fn path<'a>(values: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    values.into_iter().map(|(column, value)| segment(column, value)).join("/")
}

/// The column and value in a folder's name, if it has them.
pub fn parse_segment(name: &str) -> Option<(String, Option<String>)> {
    let (column, value) = name.split_once('=').filter(|(column, _)| !column.is_empty())?;
    Some((unescape(column), (!value.is_empty() && value != DEFAULT_PARTITION).then(|| unescape(value))))
}

/// The columns and values in a path, whose other segments are skipped.
pub fn parse_path(path: &str) -> Vec<(String, Option<String>)> {
    path.split('/').filter_map(parse_segment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_a_folder_name() {
        for value in ["a/b=c", "100%", "%41", "12:30", "é 東京", "a\nb", "a+b"] {
            assert_eq!(parse_path(&path([("k:", Some(value))])), [("k:".to_owned(), Some(value.to_owned()))]);
        }
        assert_eq!(segment("k", Some("a/é b")), "k=a%2Fé b");
        assert_eq!(parse_segment(&segment("k", Some(""))), Some(("k".to_owned(), None)));
    }

    #[test]
    fn reads_escapes_of_other_writers() {
        assert_eq!(unescape("%C3%A9%20%E9 50%"), "é é 50%");
    }
}
