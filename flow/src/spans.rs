//! Cuts SQL text into code, quoted text and comments, without parsing it. It runs before the SQL parser, on text that
//! still has placeholders.

use headrace_plan::Dialect;
use headrace_sql::{Piece, PieceKind, is_name_part, pieces};

/// How a quoted literal or name holds its own quote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Backslash(char),
    Doubled(char),
    /// It cannot: Spark's `r'...'` and DuckDB's `$$...$$`.
    Raw(char),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Code,
    Comment,
    /// `/*+ ... */`
    Hint,
    Quoted {
        quoting: Quoting,
        is_closed: bool,
    },
}

/// The spans, which together are `sql`. The prefix of a string, such as the `r` of a raw one, counts as code.
pub fn spans(sql: &str, dialect: Dialect) -> Vec<(Kind, &str)> {
    let (mut spans, mut code_start) = (Vec::new(), 0);
    for Piece { kind, range, closed } in pieces(sql, dialect) {
        let text = &sql[range.clone()];
        let (prefix, kind): (usize, Kind) = match kind {
            PieceKind::Code => continue,
            PieceKind::Comment => (0, if text.starts_with("/*+") { Kind::Hint } else { Kind::Comment }),
            PieceKind::String | PieceKind::QuotedName => (
                text.starts_with(is_name_part).into(),
                Kind::Quoted { quoting: quoting(text, dialect), is_closed: closed },
            ),
        };
        let start = range.start + prefix;
        spans.extend([(Kind::Code, &sql[code_start..start]), (kind, &sql[start..range.end])]);
        code_start = range.end;
    }
    spans.push((Kind::Code, &sql[code_start..]));
    spans.retain(|(_, text)| !text.is_empty());
    spans
}

fn quoting(quoted: &str, dialect: Dialect) -> Quoting {
    let mut chars = quoted.chars();
    match (chars.next().unwrap_or_default(), dialect) {
        ('$', _) => Quoting::Raw('$'),
        ('r' | 'R', _) => Quoting::Raw(chars.next().unwrap_or_default()),
        ('e' | 'E', _) => Quoting::Backslash('\''),
        (quote @ ('\'' | '"'), Dialect::Spark) => Quoting::Backslash(quote),
        (quote, _) => Quoting::Doubled(quote),
    }
}

/// Cuts `sql` at the commas that are outside quotes, comments and brackets.
pub fn split_at_commas(sql: &str, dialect: Dialect) -> Vec<&str> {
    let mut parts = Vec::new();
    let (mut depth, mut part_start, mut span_start) = (0, 0, 0);
    for (kind, text) in spans(sql, dialect) {
        for (at, c) in text.char_indices().filter(|_| kind == Kind::Code) {
            match c {
                '(' | '[' => depth += 1,
                ')' | ']' => depth -= 1,
                ',' if depth == 0 => {
                    parts.push(&sql[part_start..span_start + at]);
                    part_start = span_start + at + 1;
                }
                _ => {}
            }
        }
        span_start += text.len();
    }
    parts.push(&sql[part_start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(sql: &str, dialect: Dialect) -> Vec<&str> {
        spans(sql, dialect).into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn each_dialect_has_its_own_quotes() {
        assert_eq!(texts(r"a 'b\'c' r'\' `d``e`", Dialect::Spark), ["a ", r"'b\'c'", " r", r"'\'", " ", "`d``e`"]);
        assert_eq!(texts(r"'\' 'a''b' $x$'$x$ $1", Dialect::DuckDb), [r"'\'", " ", "'a''b'", " ", "$x$'$x$", " $1"]);
    }

    #[test]
    fn quotes_in_comments_open_nothing() {
        assert_eq!(
            texts("a -- it's\n/* ' /* b */ */c", Dialect::Spark),
            ["a ", "-- it's", "\n", "/* ' /* b */ */", "c"]
        );
    }

    #[test]
    fn only_outer_commas_split() {
        assert_eq!(split_at_commas("a IN (1, 2),b = ',',", Dialect::Spark), ["a IN (1, 2)", "b = ','", ""]);
    }
}
