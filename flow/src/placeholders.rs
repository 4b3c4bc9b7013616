//! Fills `{name}` from the run's parameters and from `common.rules`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use headrace_plan::pattern;
use headrace_plan::{Dialect, Error, Result};
use headrace_sql::is_name_part;
use regex::Regex;

use crate::spans::{Kind, Quoting, spans};

/// Far above real use; it stops a short text from repeating a long rule until memory ends.
const MAX_FILLED_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Binding {
    /// Comes with the run, so it may not change the structure of the SQL.
    Parameter(String),
    /// Is written in the Flow, so it may be any SQL.
    Rule(String),
    /// A rule that stands for `('a','b')`.
    List(Vec<String>),
}

#[derive(Debug, Default)]
pub struct Bindings(BTreeMap<String, Binding>);

impl Bindings {
    /// Replaces an earlier binding of `name`.
    pub fn bind(&mut self, name: &str, binding: Binding) {
        self.0.insert(name.to_owned(), binding);
    }

    pub fn fill_text(&self, text: &str) -> Result<String> {
        let mut filled = String::new();
        self.fill(text, &mut filled, |_, binding, _| Ok(binding.text(Dialect::Spark)))?;
        Ok(filled)
    }

    pub fn fill_sql(&self, sql: &str, dialect: Dialect) -> Result<String> {
        let mut filled = String::new();
        for (kind, text) in spans(sql, dialect) {
            match kind {
                Kind::Comment => filled.push_str(text),
                _ => {
                    self.fill(text, &mut filled, |name, binding, before| binding.in_sql(name, kind, before, dialect))?
                }
            }
        }
        Ok(filled)
    }

    /// Appends `text` to `filled`. `render` gets each placeholder's name and binding, and the text before it.
    fn fill(
        &self,
        text: &str,
        filled: &mut String,
        render: impl Fn(&str, &Binding, &str) -> Result<String>,
    ) -> Result<()> {
        let mut rest = text;
        while let Some(open) = rest.find('{') {
            filled.push_str(&rest[..open]);
            rest = &rest[open + 1..];
            if let Some((name, after)) = rest.strip_prefix('{').and_then(|inner| self.name_before("}}", inner)) {
                filled.extend(["{", name, "}"]);
                rest = after;
            } else if let Some((name, after)) =
                self.name_before("}", rest).filter(|(name, _)| !self.is_regex_escape(filled, name))
            {
                let value = render(name, self.get(name)?, filled)?;
                filled.push_str(&value);
                rest = after;
            } else {
                filled.push('{');
            }
            if filled.len() > MAX_FILLED_BYTES {
                let limit = MAX_FILLED_BYTES >> 20;
                return Err(Error::invalid(format!("With its placeholders filled, this text is over {limit} MiB.")));
            }
        }
        filled.push_str(rest);
        Ok(())
    }

    /// The placeholder's name that `text` starts with, if `closing` follows it, and the text after that.
    fn name_before<'a>(&self, closing: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
        let (name, rest) = text.split_at(text.find(['{', '}'])?);
        let is_identifier = name.starts_with(|c: char| !c.is_numeric()) && name.chars().all(is_name_part);
        let is_name = is_identifier || (self.0.contains_key(name) && !name.is_empty());
        Some((name, rest.strip_prefix(closing)?)).filter(|_| is_name)
    }

    /// Whether `{name}` after the text `before` belongs to an escape, such as `\p{L}` or `\x{FF}`.
    fn is_regex_escape(&self, before: &str, name: &str) -> bool {
        let follows = |letters: &[char]| before.strip_suffix(letters).is_some_and(|before| before.ends_with('\\'));
        follows(&['p', 'P']) || (follows(&['N', 'x']) && !self.0.contains_key(name))
    }

    fn get(&self, name: &str) -> Result<&Binding> {
        self.0.get(name).ok_or_else(|| {
            let argument = if name == "date" { "--date DATE".to_owned() } else { format!("--param {name}=VALUE") };
            let message = format!(
                "Nothing binds `{{{name}}}`. Pass `{argument}`, or write `{{{{{name}}}}}` for the text itself."
            );
            Error::invalid(message).suggesting(name, self.0.keys())
        })
    }
}

/// A run's parameter, as the text that may follow the SQL `before` without changing its structure. Inside a quoted
/// literal or name it is escaped; elsewhere it must be one number, name or literal.
pub fn parameter_in_sql(name: &str, value: &str, before: &str, dialect: Dialect) -> Result<String> {
    let kind = spans(&format!("{before}_"), dialect).last().map_or(Kind::Code, |(kind, _)| *kind);
    Binding::Parameter(value.to_owned()).in_sql(name, kind, before, dialect)
}

fn escape(text: &str, quoting: Quoting) -> Option<String> {
    match quoting {
        Quoting::Backslash(quote) => Some(text.replace('\\', r"\\").replace(quote, &format!(r"\{quote}"))),
        Quoting::Doubled(quote) => Some(text.replace(quote, &format!("{quote}{quote}"))),
        Quoting::Raw(quote) => (!text.contains(quote)).then(|| text.to_owned()),
    }
}

impl Binding {
    fn text(&self, dialect: Dialect) -> String {
        let quoting = match dialect {
            Dialect::Spark => Quoting::Backslash('\''),
            Dialect::DuckDb => Quoting::Doubled('\''),
        };
        match self {
            Self::Parameter(text) | Self::Rule(text) => text.clone(),
            Self::List(items) => {
                let literals: Vec<String> =
                    items.iter().filter_map(|item| escape(item, quoting)).map(|item| format!("'{item}'")).collect();
                format!("({})", literals.join(","))
            }
        }
    }

    /// The text for a place in a span of this `kind`, after the SQL `before`.
    fn in_sql(&self, name: &str, kind: Kind, before: &str, dialect: Dialect) -> Result<String> {
        let backslashes = || before.chars().rev().take_while(|c| *c == '\\').count();
        match kind {
            Kind::Code => self.code(name, before, dialect),
            Kind::Comment => Ok(String::new()),
            Kind::Hint => self.in_hint(name, dialect),
            // The placeholder's own first character is escaped, and a value there could undo its own escaping.
            Kind::Quoted { quoting: Quoting::Backslash(_), .. } if backslashes() % 2 == 1 => Ok(format!("{{{name}}}")),
            Kind::Quoted { quoting, .. } => escape(&self.text(dialect), quoting).ok_or_else(|| {
                Error::invalid(format!("The value of `{name}` would end the raw string that holds it."))
            }),
        }
    }

    /// A hint is a comment, which ends at `*/` even inside quotes.
    fn in_hint(&self, name: &str, dialect: Dialect) -> Result<String> {
        match self {
            Self::Parameter(value) if value.is_empty() || !value.chars().all(|c| is_name_part(c) || c == '.') => {
                Err(Error::invalid(format!(
                    "The parameter `{name}` stands in a hint, so its value must be one number or name."
                )))
            }
            _ => Ok(self.text(dialect)),
        }
    }

    /// The text for a place outside quotes, after the SQL `before`.
    fn code(&self, name: &str, before: &str, dialect: Dialect) -> Result<String> {
        let Self::Parameter(value) = self else { return Ok(self.text(dialect)) };
        let value = value.trim();
        if !is_one_term(value, dialect) {
            return Err(Error::invalid(format!(
                "The parameter `{name}` stands outside quotes in SQL, so its value must be one number, name or literal. \
                 Put quotes around its placeholder to use it as text."
            )));
        }
        // Two minus signs would start a comment, and a letter before a quote can change how it escapes.
        let would_fuse = (before.ends_with('-') && value.starts_with('-'))
            || (before.ends_with(is_name_part) && value.starts_with(['\'', '"']));
        Ok(if would_fuse { format!(" {value}") } else { value.to_owned() })
    }
}

fn is_one_term(value: &str, dialect: Dialect) -> bool {
    /// Matches a term's outline, in which `'` stands for each quoted part.
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        let number = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?(y|s|l|f|d|bd)?";
        let name_or_string = r"(\w+|')(\.(\w+|'))*";
        let typed_literal = r"(date|time|timestamp|timestamp_ntz|timestamp_ltz|timestamptz|interval|x)\s*'";
        pattern(&format!("(?i)^({number}|{name_or_string}|{typed_literal})$"))
    });
    let outline: Option<String> = spans(value, dialect)
        .into_iter()
        .map(|(kind, text)| match kind {
            Kind::Code => Some(text),
            Kind::Quoted { is_closed, .. } => is_closed.then_some("'"),
            Kind::Comment | Kind::Hint => None,
        })
        .collect();
    outline.is_some_and(|outline| TERM.is_match(&outline))
}

#[cfg(test)]
mod tests {
    use headrace_plan::Expr;

    use super::*;

    fn fill(sql: &str, value: &str, dialect: Dialect) -> Result<String> {
        let mut bindings = Bindings::default();
        bindings.bind("v", Binding::Parameter(value.to_owned()));
        bindings.bind("paid", Binding::List(vec!["card".to_owned(), "o'c".to_owned()]));
        bindings.fill_sql(sql, dialect)
    }

    #[test]
    fn other_braces_stay() {
        let sql = r#"x RLIKE '\\p{L}{2}{1,3}' AND j = '{"a":{"b":1}}' AND k = '{}' -- {unbound}"#;
        assert_eq!(fill(sql, "1", Dialect::Spark).unwrap(), sql);
        assert_eq!(fill("'{{v}} {{other}} {v}'", "1", Dialect::Spark).unwrap(), "'{v} {other} 1'");
    }

    #[test]
    fn an_unbound_name_is_an_error() {
        let error = fill("x IN {piad}", "1", Dialect::Spark).unwrap_err();
        assert!(error.message.contains("`{piad}`") && error.message.contains("Did you mean `paid`?"), "{error}");
    }

    #[test]
    fn lists_are_quoted_for_the_dialect() {
        assert_eq!(fill("x IN {paid}", "", Dialect::Spark).unwrap(), r"x IN ('card','o\'c')");
        assert_eq!(fill("x IN {paid}", "", Dialect::DuckDb).unwrap(), "x IN ('card','o''c')");
    }

    #[test]
    fn outside_quotes_a_value_is_one_term() {
        for value in ["5", "-1.5e-3", "shop.orders", "`a b`", "'it\\'s'", "DATE '2024-01-01'", "true"] {
            assert_eq!(fill("{v}", value, Dialect::Spark).unwrap(), value);
        }
        for value in ["", "1 OR 1=1", "2024-01-05", "'open", "'a' 'b'", "1 -- c", "f(x)", "1;"] {
            assert!(fill("{v}", value, Dialect::Spark).is_err(), "{value}");
        }
        assert_eq!(fill("3-{v}", "-1", Dialect::Spark).unwrap(), "3- -1");
    }

    #[test]
    fn any_value_stays_inside_its_quotes() {
        let alphabet = ['\'', '"', '`', '\\', '-', '{', '}', 'v', 'n', '\n', 'é', ' '];
        for mut seed in (1..40_000_usize).step_by(7) {
            let mut value = String::new();
            while seed > 0 {
                value.push(alphabet[seed % alphabet.len()]);
                seed /= alphabet.len();
            }
            for (dialect, quoted_name) in [(Dialect::Spark, "`{v}`"), (Dialect::DuckDb, "\"{v}\"")] {
                let parse = |sql| headrace_sql::parse_expr(&fill(sql, &value, dialect).unwrap(), dialect).unwrap();
                assert_eq!(parse("'{v}'"), Expr::string(&value));
                assert!(
                    matches!(parse(quoted_name), Expr::Column { parts, .. } if parts == [value.clone()]),
                    "{value}"
                );
            }
        }
    }
}
