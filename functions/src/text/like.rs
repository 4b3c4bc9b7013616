//! `LIKE` and `ILIKE`.

use datafusion::logical_expr::{Expr, Like};
use headrace_plan::{DataType, Dialect, Error, Result};

use super::STRING;
use super::prepared::Prepared;
use super::search::Needle;
use crate::kernel::body;
use crate::names::first_argument_only;
use crate::{Call, Family, Function, Kernel, MANY, Naming, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("like", 2, 3, like).named(like_name),
        Function::scalar("ilike", 2, 3, |mut call| {
            for index in 0..2 {
                call.args[index] = call.semantics.call("lower", vec![call.take(index)])?.folded();
            }
            like(call)
        })
        .named(|naming| format!("ilike({}, {})", naming.arg(0), naming.arg(1))),
        Function::scalar("likeany likeall notlikeany notlikeall", 2, MANY, |mut call| {
            let patterns = call.args.split_off(1);
            quantified(&call, &patterns)
        })
        .named(first_argument_only),
    ],
    kernels: &[&LIKE],
};

fn like_name(naming: &Naming) -> String {
    let escape = naming.args.get(2).filter(|escape| *escape != "\\").map(|escape| format!(" ESCAPE '{escape}'"));
    format!("{} LIKE {}{}", naming.arg(0), naming.arg(1), escape.unwrap_or_default())
}

/// `LIKE ANY` or `LIKE ALL`, as a tree of the least height.
fn quantified(call: &Call, patterns: &[Typed]) -> Result<Typed> {
    let semantics = call.semantics;
    if let [pattern] = patterns {
        let test = semantics.call("like", vec![call.args[0].clone(), pattern.clone().folded()])?;
        return if call.name.starts_with("not") { semantics.call("not", vec![test]) } else { Ok(test) };
    }
    let (left, right) = patterns.split_at(patterns.len() / 2);
    let (left, right) = (quantified(call, left)?, quantified(call, right)?);
    // Both sides have the same operand, so neither guards the other.
    let expr = if call.name.ends_with("all") { left.expr.and(right.expr) } else { left.expr.or(right.expr) };
    Ok(Typed::new(expr, DataType::Boolean, left.nullable || right.nullable))
}

fn like(mut call: Call) -> Result<Typed> {
    let escape =
        match call.args.drain(2..).next().map(|escape| escape.constant_string().unwrap_or_default().parse::<char>()) {
            None => (call.semantics.dialect == Dialect::Spark).then_some('\\'),
            Some(escape) => Some(
                escape
                    .map_err(|_| Error::analysis("INVALID_ESCAPE_CHAR", "The escape of LIKE must be one character."))?,
            ),
        };
    call.cast_args(&[STRING])?;
    // Arrow is quick with a prefix, a suffix or an infix, and compiles a regex in each batch for the rest.
    let is_simple = |pattern: &String| {
        let inside = pattern.strip_suffix('%').unwrap_or(pattern);
        !inside.strip_prefix('%').unwrap_or(inside).contains(['%', '_', '\\'])
            && escape.is_none_or(|c| !pattern.contains(c))
    };
    match call.args[1].constant_string().filter(is_simple) {
        Some(pattern) => Ok(native_like(call.take(0), pattern)),
        None => call.run_with(&LIKE, &escape, DataType::Boolean),
    }
}

pub(super) fn native_like(text: Typed, pattern: String) -> Typed {
    let like = Like::new(false, Box::new(text.expr), Box::new(Typed::string(pattern).expr), None, false);
    Typed::new(Expr::Like(like), DataType::Boolean, text.nullable)
}

static LIKE: Kernel = Kernel::prepared("like", |setup| {
    let (escape, dialect): (Option<char>, _) = (setup.parameters()?, setup.dialect);
    body(move |args| {
        let (texts, mut patterns) =
            (args.column::<&str>(0)?, Prepared::new(args, 1, |text| Pattern::new(text, escape, dialect))?);
        args.map_rows(|row| Ok(Some(patterns.get(row)?.matches(texts.value(row)))))
    })
})
.strict();

/// The stretches between each `%`, of which there is at least one.
struct Pattern(Vec<Stretch>);

struct Stretch {
    /// The literal texts between each `_`.
    literals: Vec<String>,
    first: Needle,
    chars: usize,
}

impl Pattern {
    fn new(pattern: &str, escape: Option<char>, dialect: Dialect) -> Result<Self> {
        let (mut stretches, mut literals, mut literal) = (Vec::new(), Vec::new(), String::new());
        let mut chars = pattern.chars();
        loop {
            match chars.next() {
                c @ Some(_) if c == escape => {
                    let is_escapable =
                        |next: &char| matches!(next, '%' | '_') || Some(*next) == escape || dialect != Dialect::Spark;
                    literal.push(chars.next().filter(is_escapable).ok_or_else(|| {
                        let message =
                            format!("In the LIKE pattern `{pattern}`, the escape must come before `%`, `_` or itself.");
                        Error::analysis("INVALID_FORMAT", message)
                    })?);
                }
                Some('_') => literals.push(std::mem::take(&mut literal)),
                end @ (Some('%') | None) => {
                    literals.push(std::mem::take(&mut literal));
                    let chars = literals.iter().map(|text| text.chars().count() + 1).sum::<usize>() - 1;
                    stretches.push(Stretch {
                        first: Needle::new(&literals[0]),
                        literals: std::mem::take(&mut literals),
                        chars,
                    });
                    if end.is_none() {
                        return Ok(Self(stretches));
                    }
                }
                Some(c) => literal.push(c),
            }
        }
    }

    fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = self.0.as_slice() else { return self.0[0].strip(text) == Some("") };
        let rest =
            first.strip(text).and_then(|rest| middle.iter().try_fold(rest, |rest, stretch| stretch.skip_past(rest)));
        rest.is_some_and(|rest| {
            last.chars == 0
                || rest
                    .char_indices()
                    .nth_back(last.chars - 1)
                    .is_some_and(|(start, _)| last.strip(&rest[start..]).is_some())
        })
    }
}

impl Stretch {
    /// What follows, if `text` starts with this.
    #[inline]
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        // An empty string points at no memory, and comparing that costs some processors a hundred cycles.
        let after =
            |rest: &'a str, literal: &str| if literal.is_empty() { Some(rest) } else { rest.strip_prefix(literal) };
        let start = after(text, &self.literals[0])?;
        self.literals[1..].iter().try_fold(start, |rest, literal| after(rest.strip_prefix(|_| true)?, literal))
    }

    /// What follows the first occurrence.
    fn skip_past<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = &text[self.first.find(text, 0)?.start..];
            if let Some(rest) = self.strip(text) {
                return Some(rest);
            }
            text = text.strip_prefix(|_| true)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_regex() {
        let mut random = StdRng::seed_from_u64(5);
        let mut text_of = |chars: &[char]| {
            (0..random.random_range(0..7)).map(|_| *chars.choose(&mut random).unwrap()).collect::<String>()
        };
        for _ in 0..300 {
            let pattern = text_of(&['a', 'é', '%', '_']);
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('%', ".*").replace('_', "."))).unwrap();
            let compiled = Pattern::new(&pattern, None, Dialect::Spark).unwrap();
            for text in (0..30).map(|_| text_of(&['a', 'é'])) {
                assert_eq!(compiled.matches(&text), regex.is_match(&text), "{text} LIKE {pattern}");
            }
        }
    }
}
