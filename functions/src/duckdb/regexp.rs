//! Regular expressions in RE2's syntax, and `GLOB`.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, StringViewBuilder};
use headrace_plan::{DataType, Error, Result};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::coercion::{expect, expect_arg};
use super::constant_text;
use crate::collections::lists::Picks;
use crate::collections::structs::make_struct;
use crate::kernel::{Body, Setup, body};
use crate::text::prepared::Prepared;
use crate::{Args, Call, Family, Function, Kernel, Typed};

const TEXT: DataType = DataType::String;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("regexp_matches", 2, 3, |call| test(call, Syntax::Anywhere)),
        Function::scalar("regexp_full_match", 2, 3, |call| test(call, Syntax::Whole)),
        Function::scalar("~~~", 2, 2, |call| test(call, Syntax::Glob)),
        Function::scalar("regexp_replace", 3, 4, |mut call| {
            expect(&mut call, &[TEXT])?;
            run(call, 3, Syntax::Anywhere, &REPLACE, TEXT)
        }),
        Function::scalar("regexp_extract", 2, 4, extract),
        Function::scalar("regexp_extract_all", 2, 4, |call| with_group(call, &EXTRACT_ALL, DataType::array(TEXT))),
        Function::scalar("regexp_split_to_array string_split_regex str_split_regex", 2, 3, |mut call| {
            expect(&mut call, &[TEXT])?;
            run(call, 2, Syntax::Anywhere, &SPLIT, DataType::array(TEXT))
        }),
    ],
    kernels: &[&MATCHES, &REPLACE, &EXTRACT, &EXTRACT_ALL, &SPLIT],
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Syntax {
    Anywhere,
    Whole,
    Glob,
}

#[derive(Serialize, Deserialize)]
struct Options {
    syntax: Syntax,
    flags: String,
    /// The pattern, if it is a constant.
    pattern: Option<String>,
}

impl Options {
    fn compile(&self, pattern: &str) -> Result<Arc<Regex>> {
        let source = match self.syntax {
            Syntax::Glob => from_glob(pattern),
            _ if self.flags.contains('l') => regex::escape(pattern),
            _ => from_re2(pattern),
        };
        let source = if self.syntax == Syntax::Anywhere { source } else { format!(r"\A(?:{source})\z") };
        let mut builder = RegexBuilder::new(&source);
        builder.case_insensitive(self.flags.rfind('i') > self.flags.rfind('c'));
        builder.dot_matches_new_line(
            self.syntax == Syntax::Glob || self.flags.rfind('s') > self.flags.rfind(['m', 'n', 'p']),
        );
        builder.build().map(Arc::new).map_err(|error| {
            let error = error.to_string();
            let reason = error.rsplit("error: ").next().unwrap_or_default();
            Error::analysis("INVALID_PARAMETER_VALUE.PATTERN", format!("'{pattern}' is not a valid pattern: {reason}."))
        })
    }
}

/// RE2's `\d`, `\s`, `\w` and `\b` are ASCII, and its classes neither nest nor intersect.
fn from_re2(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    // Where the open class's members start in `out`.
    let mut class: Option<usize> = None;
    while let Some(c) = rest.chars().next() {
        let (mut taken, next) = (c.len_utf8(), rest[c.len_utf8()..].chars().next());
        match (c, next, class) {
            ('\\', Some('Q'), _) => {
                let quoted = rest[2..].split(r"\E").next().unwrap_or_default();
                out += &regex::escape(quoted);
                taken = rest.len().min(quoted.len() + 4);
            }
            ('\\', Some(next), _) => {
                taken += next.len_utf8();
                let negation = if next.is_ascii_uppercase() { "^" } else { "" };
                match next.to_ascii_lowercase() {
                    'd' => out += &format!("[{negation}0-9]"),
                    's' => out += &format!(r"[{negation}\t\n\f\r ]"),
                    'w' => out += &format!("[{negation}0-9A-Za-z_]"),
                    'b' => out += &format!(r"(?-u:\{next})"),
                    '<' | '>' => out.push(next),
                    _ => out += &rest[..taken],
                }
            }
            ('[', Some(':'), Some(_)) if let Some(end) = rest.find(":]") => {
                taken = end + 2;
                out += &rest[..taken];
            }
            ('[', _, None) => {
                taken += usize::from(next == Some('^'));
                out += &rest[..taken];
                class = Some(out.len());
            }
            (']', _, Some(start)) if out.len() > start => {
                out.push(c);
                class = None;
            }
            ('[' | ']' | '&' | '~', _, Some(_)) => out.extend(['\\', c]),
            ('{', _, None)
                if !next.is_some_and(|next| next.is_ascii_digit())
                    && !out.ends_with(r"\p")
                    && !out.ends_with(r"\P")
                    && !out.ends_with(r"\x") =>
            {
                out += r"\{";
            }
            _ => out.push(c),
        }
        rest = &rest[taken..];
    }
    out
}

fn from_glob(pattern: &str) -> String {
    let (mut out, mut chars, mut in_class) = (String::new(), pattern.chars().peekable(), false);
    while let Some(c) = chars.next() {
        match (c, in_class) {
            ('*', false) => out += ".*",
            ('?', false) => out.push('.'),
            ('[', false) => out += if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" },
            (']' | '-', true) => out.push(c),
            ('\\', false) => out += &regex::escape(&chars.next().map(String::from).unwrap_or_default()),
            _ => out += &regex::escape(c.encode_utf8(&mut [0; 4])),
        }
        in_class = if in_class { c != ']' } else { c == '[' };
    }
    out
}

/// Calls a kernel on the first `count` arguments. One more holds the options.
fn run(mut call: Call, count: usize, syntax: Syntax, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    let flags = if call.args.len() > count { constant_text(&call, count)? } else { String::new() };
    let known = if call.name == "regexp_replace" { "cilmnpsg " } else { "cilmnps " };
    if let Some(flag) = flags.chars().find(|flag| !known.contains(*flag)) {
        return Err(Error::analysis("INVALID_PARAMETER_VALUE", format!("`{}` has no option `{flag}`.", call.name)));
    }
    call.args.truncate(count);
    let options = Options { syntax, flags, pattern: call.args[1].constant_string() };
    options.pattern.as_ref().map(|pattern| options.compile(pattern)).transpose()?;
    call.run_with(kernel, &options, result)
}

type Patterns<'a, 'p> = Prepared<'a, Arc<Regex>, &'p dyn Fn(&str) -> Result<Arc<Regex>>>;

/// Prepares a kernel whose second argument is its pattern.
fn with_patterns(
    setup: &Setup,
    run: for<'a> fn(&'a Args, Patterns<'a, '_>, &Options) -> Result<ArrayRef>,
) -> Result<Body> {
    let options: Options = setup.parameters()?;
    let constant = options.pattern.as_ref().map(|pattern| options.compile(pattern)).transpose()?;
    body(move |args| {
        let compile = |pattern: &str| constant.clone().map_or_else(|| options.compile(pattern), Ok);
        run(args, Prepared::new(args, 1, &compile as _)?, &options)
    })
}

/// Lists of the strings that `fill` appends for each row. It returns false for NULL.
pub(super) fn string_lists(
    args: &Args,
    mut fill: impl FnMut(usize, &mut StringViewBuilder) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut strings = StringViewBuilder::new();
    let shape = Picks::by_row(args, |row, picks| {
        let start = strings.len();
        let is_valid = fill(row, &mut strings)?;
        picks.extend(start..strings.len());
        Ok(is_valid)
    })?;
    shape.around(Arc::new(strings.finish()))
}

fn test(mut call: Call, syntax: Syntax) -> Result<Typed> {
    expect(&mut call, &[TEXT])?;
    run(call, 2, syntax, &MATCHES, DataType::Boolean)
}

static MATCHES: Kernel = Kernel::prepared("duckdb_regexp_matches", |setup| {
    with_patterns(setup, |args, mut patterns, _| {
        let texts = args.column::<&str>(0)?;
        args.map_rows(|row| Ok(Some(patterns.get(row)?.is_match(texts.value(row)))))
    })
})
.strict();

/// `\1` in the replacement is a group. Only the first match is replaced, without the option `g`.
static REPLACE: Kernel = Kernel::prepared("duckdb_regexp_replace", |setup| {
    with_patterns(setup, |args, mut patterns, options| {
        let texts = args.column::<&str>(0)?;
        let mut replacements = Prepared::new(args, 2, |text| Ok(from_backslashes(text)))?;
        let limit = usize::from(!options.flags.contains('g'));
        args.map_rows(|row| {
            Ok(Some(patterns.get(row)?.replacen(texts.value(row), limit, replacements.get(row)?.as_str())))
        })
    })
})
.strict();

fn from_backslashes(replacement: &str) -> String {
    let (mut out, mut chars) = (String::new(), replacement.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, chars.next_if(|next| c == '\\' && (next.is_ascii_digit() || *next == '\\'))) {
            (_, Some(group @ '0'..='9')) => out.extend(['$', '{', group, '}']),
            ('$', _) => out += "$$",
            _ => out.push(c),
        }
    }
    out
}

fn with_group(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    call.default_arg(2, Typed::int(0));
    expect(&mut call, &[TEXT, TEXT, DataType::Int, TEXT])?;
    run(call, 3, Syntax::Anywhere, kernel, result)
}

/// With a list of names in place of a group, gives a struct of the first groups.
fn extract(mut call: Call) -> Result<Typed> {
    if !matches!(call.args.get(2).map(|group| &group.data_type), Some(DataType::Array(_))) {
        return with_group(call, &EXTRACT, TEXT);
    }
    expect_arg(&mut call, 2, &DataType::array(TEXT))?;
    call.args[2] = super::spark(call.semantics, "array_join", [call.take(2), Typed::string("\0")])?;
    let member = |(name, group): (&str, i32)| {
        let mut args = call.args.clone();
        args[2] = Typed::int(group);
        Ok((name.to_owned(), call.semantics.call(call.name, args)?))
    };
    let members = constant_text(&call, 2)?.split('\0').zip(1..).map(member).collect::<Result<Vec<_>>>()?;
    let is_null = call.semantics.call("isnull", vec![call.args[0].clone()])?;
    crate::conditional::null_where(make_struct(members, call.semantics)?, is_null, call.semantics)
}

static EXTRACT: Kernel = Kernel::prepared("duckdb_regexp_extract", |setup| {
    with_patterns(setup, |args, mut patterns, _| {
        let (texts, groups) = (args.column::<&str>(0)?, args.column::<i32>(2)?);
        args.map_rows(|row| {
            let (regex, text) = (patterns.get(row)?, texts.value(row));
            let found = match groups.value(row) {
                0 => regex.find(text),
                group => regex.captures(text).and_then(|captures| captures.get(group as usize)),
            };
            Ok(Some(found.map_or("", |found| found.as_str())))
        })
    })
})
.strict();

static EXTRACT_ALL: Kernel = Kernel::prepared("duckdb_regexp_extract_all", |setup| {
    with_patterns(setup, |args, mut patterns, _| {
        let (texts, groups, nulls) = (args.column::<&str>(0)?, args.column::<i32>(2)?, args.nulls());
        string_lists(args, |row, out| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return Ok(false);
            }
            let (regex, text) = (patterns.get(row)?, texts.value(row));
            match groups.value(row) as usize {
                0 => out.extend(regex.find_iter(text).map(|found| Some(found.as_str()))),
                group if group < regex.captures_len() => {
                    out.extend(
                        regex.captures_iter(text).map(|captures| captures.get(group).map(|found| found.as_str())),
                    );
                }
                _ => {
                    return Err(Error::failed(format!(
                        "The pattern of `regexp_extract_all` has no group {}.",
                        groups.value(row)
                    )));
                }
            }
            Ok(true)
        })
    })
})
.strict();

/// An empty match at either end splits nothing off.
static SPLIT: Kernel = Kernel::prepared("duckdb_regexp_split", |setup| {
    with_patterns(setup, |args, mut patterns, _| {
        let (texts, sources) = (args.column::<&str>(0)?, args.column::<&str>(1)?);
        string_lists(args, |row, out| {
            let Some(text) = texts.get(row) else { return Ok(false) };
            let mut start = 0;
            if sources.get(row).is_some() {
                for found in
                    patterns.get(row)?.find_iter(text).filter(|found| found.end() > 0 && found.start() < text.len())
                {
                    out.append_value(&text[start..found.start()]);
                    start = found.end();
                }
            }
            out.append_value(&text[start..]);
            Ok(true)
        })
    })
});
