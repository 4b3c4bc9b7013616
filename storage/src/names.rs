//! Matching a table's columns with those in a file.

use arrow::datatypes::Fields;
use headrace_plan::{Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

/// What a column, or a part of one, is called in files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredName {
    pub name: String,
    /// Other names that it may have.
    pub aliases: Vec<String>,
    /// Parquet's field id. If set, it is matched in place of the name.
    pub id: Option<i32>,
    /// A struct's fields, an array's element, or a map's key and value. Empty if none is renamed.
    pub children: Vec<StoredName>,
}

impl StoredName {
    pub fn plain(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// The part at `position`, which the table calls `name`.
    pub(crate) fn child(&self, position: usize, name: &str) -> Self {
        self.children.get(position).cloned().unwrap_or_else(|| Self::plain(name))
    }

    /// The position of this column among a file's `fields`.
    pub(crate) fn find(&self, fields: &Fields, case_sensitive: bool) -> Result<Option<usize>> {
        let ids = || fields.iter().map(|field| field.metadata().get(PARQUET_FIELD_ID_META_KEY));
        if let Some(id) = self.id.filter(|_| ids().any(|id| id.is_some())) {
            let id = id.to_string();
            return Ok(ids().position(|stored| stored == Some(&id)));
        }
        let names = || std::iter::once(&self.name).chain(&self.aliases);
        let mut matches =
            (0..fields.len()).filter(|&i| names().any(|name| same_name(fields[i].name(), name, case_sensitive)));
        match (matches.next(), matches.next()) {
            (Some(first), Some(second)) => Err(Error::failed(format!(
                "The file has both `{}` and `{}`. Set `spark.sql.caseSensitive` to tell them apart.",
                fields[first].name(),
                fields[second].name()
            ))),
            (found, _) => Ok(found),
        }
    }
}

pub(crate) fn same_name(a: &str, b: &str, case_sensitive: bool) -> bool {
    match case_sensitive {
        true => a == b,
        false if a.is_ascii() && b.is_ascii() => a.eq_ignore_ascii_case(b),
        false => a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase)),
    }
}
