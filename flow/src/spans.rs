//! Cuts SQL text into code, quoted text and comments, without parsing it. It runs before the SQL parser, on text that
//! still has placeholders.

use headrace_plan::Dialect;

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
    Quoted { quoting: Quoting, is_closed: bool },
}

/// The spans, which together are `sql`.
pub fn spans(sql: &str, dialect: Dialect) -> Vec<(Kind, &str)> {
    let mut spans = Vec::new();
    let (mut code_start, mut at) = (0, 0);
    while let Some(next) = sql[at..].chars().next() {
        let Some((kind, length)) = span_at(&sql[code_start..at], &sql[at..], dialect) else {
            at += next.len_utf8();
            continue;
        };
        spans.extend([(Kind::Code, &sql[code_start..at]), (kind, &sql[at..at + length])]);
        at += length;
        code_start = at;
    }
    spans.push((Kind::Code, &sql[code_start..]));
    spans.retain(|(_, text)| !text.is_empty());
    spans
}

pub fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The quoted text or comment that `rest` starts with, and its length.
fn span_at(code_before: &str, rest: &str, dialect: Dialect) -> Option<(Kind, usize)> {
    let has_prefix = |letters: [char; 2]| code_before.strip_suffix(letters).is_some_and(|s| !s.ends_with(is_word_char));
    let quoting = match (rest.chars().next()?, dialect) {
        ('-', _) if rest.starts_with("--") => {
            return Some((Kind::Comment, rest.find(['\n', '\r']).unwrap_or(rest.len())));
        }
        ('/', _) if rest.starts_with("/*") && !rest.starts_with("/*+") => {
            return Some((Kind::Comment, comment_length(rest)));
        }
        ('$', Dialect::DuckDb) if !code_before.ends_with(is_word_char) => return dollar_quoted(rest),
        (quote @ ('\'' | '"'), Dialect::Spark) if has_prefix(['r', 'R']) => Quoting::Raw(quote),
        (quote @ ('\'' | '"'), Dialect::Spark) => Quoting::Backslash(quote),
        ('\'', Dialect::DuckDb) if has_prefix(['e', 'E']) => Quoting::Backslash('\''),
        (quote @ ('\'' | '"'), Dialect::DuckDb) | (quote @ '`', Dialect::Spark) => Quoting::Doubled(quote),
        _ => return None,
    };
    let length = quoted_length(rest, quoting);
    Some((Kind::Quoted { quoting, is_closed: length.is_some() }, length.unwrap_or(rest.len())))
}

fn quoted_length(text: &str, quoting: Quoting) -> Option<usize> {
    let (Quoting::Backslash(quote) | Quoting::Doubled(quote) | Quoting::Raw(quote)) = quoting;
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        let escapes_next = match quoting {
            Quoting::Raw(_) => false,
            Quoting::Backslash(_) if c == '\\' => true,
            _ => c == quote && text[at + 1..].starts_with(quote),
        };
        if escapes_next {
            chars.next();
        } else if c == quote {
            return Some(at + 1);
        }
    }
    None
}

/// Block comments nest in both dialects.
fn comment_length(text: &str) -> usize {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        match pair {
            b"/*" => depth += 1,
            b"*/" if depth == 1 => return at + 2,
            b"*/" => depth -= 1,
            _ => {
                at += 1;
                continue;
            }
        }
        at += 2;
    }
    text.len()
}

fn dollar_quoted(text: &str) -> Option<(Kind, usize)> {
    let tag_length = text[1..].find(|c| !is_word_char(c))?;
    let delimiter = text.get(..tag_length + 2).filter(|delimiter| delimiter.ends_with('$'))?;
    let length = text[delimiter.len()..].find(delimiter).map(|inside| inside + 2 * delimiter.len());
    Some((Kind::Quoted { quoting: Quoting::Raw('$'), is_closed: length.is_some() }, length.unwrap_or(text.len())))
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
