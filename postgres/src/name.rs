//! The names of tables and columns.

use std::fmt;

use headrace_plan::{Error, Result};
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

/// PostgreSQL would cut a longer name short, so that two could become one.
const MOST_NAME_BYTES: usize = 63;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableName {
    /// Without one, the connection's search path decides.
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    /// `table` or `schema.table`, each exactly as it is written. Double quotes keep dots in a part.
    pub fn exact(text: &str) -> Result<Self> {
        let name = Self::parse(text, |bare| (!bare.is_empty()).then(|| bare.to_owned()));
        name.ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a PostgreSQL table's name, which is `schema.table`."))
        })
    }

    /// The table that `text` names in SQL, if it is only a name.
    pub(crate) fn in_sql(text: &str) -> Option<Self> {
        let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
        let is_word = |bare: &str| {
            bare.starts_with(is_letter) && bare.chars().all(|c| is_letter(c) || c.is_ascii_digit() || c == '$')
        };
        Self::parse(text.trim(), |bare| is_word(bare).then(|| bare.to_ascii_lowercase()))
    }

    fn parse(text: &str, read_bare: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let (mut parts, mut rest) = (Vec::new(), text);
        loop {
            let end = match rest.starts_with('"') {
                true => rest
                    .match_indices('.')
                    .map(|(at, _)| at)
                    .find(|at| rest[..*at].matches('"').count().is_multiple_of(2)),
                false => rest.find('.'),
            };
            let part = &rest[..end.unwrap_or(rest.len())];
            let inside = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
            parts.push(match inside.filter(|inside| !inside.is_empty() && !inside.replace("\"\"", "").contains('"')) {
                Some(inside) => inside.replace("\"\"", "\""),
                None => read_bare(part)?,
            });
            let Some(end) = end else { break };
            rest = &rest[end + 1..];
        }
        let (table, schema) = (parts.pop()?, parts.pop());
        parts.is_empty().then_some(Self { schema, table })
    }

    pub(crate) fn quoted(&self) -> Result<String> {
        Ok(self.schema.iter().chain([&self.table]).map(|part| quoted(part)).collect::<Result<Vec<_>>>()?.join("."))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.table)
    }
}

pub(crate) fn quoted(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > MOST_NAME_BYTES || name.contains('\0') {
        return Err(Error::invalid(format!(
            "`{}` cannot be a name in PostgreSQL, which takes 1 to {MOST_NAME_BYTES} bytes. Rename it.",
            name.escape_debug()
        )));
    }
    Ok(escape_identifier(name))
}

/// The place of `name` among `names`: as it is spelt or else, if only one fits, in any case.
pub(crate) fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    let mut alike = names.clone().enumerate().filter(|(_, own)| own.to_lowercase() == name.to_lowercase());
    let only = alike.next().filter(|_| alike.next().is_none()).map(|(place, _)| place);
    names.into_iter().position(|own| own == name).or(only)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_folds_bare_names_and_projects_do_not() {
        let in_sql = |text| TableName::in_sql(text).map(|name| name.quoted().unwrap());
        assert_eq!(in_sql(r#"Shop."A.b""c""#).unwrap(), r#""shop"."A.b""c""#);
        assert_eq!(
            [in_sql("(SELECT 1) t"), in_sql("a b"), in_sql("a.b.c"), in_sql(r#""a" "b""#)],
            [None, None, None, None]
        );
        assert_eq!(TableName::exact(r#"Shop.a"; --"#).unwrap().quoted().unwrap(), r#""Shop"."a""; --""#);
    }
}
