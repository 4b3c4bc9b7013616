//! The functions that take a regular expression.

use std::ops::Range;

use arrow::array::ArrayRef;
use headrace_plan::DataType::{Boolean, Int};
use headrace_plan::{DataType, Error, Result};

use super::STRING;
use super::prepared::Prepared;
use super::regex::{JavaRegex, Matcher, Replacement};
use super::search::Needle;
use super::views::{Parts, char_count, char_offset, part_of_each, parts_of_each};
use crate::errors::mismatch;
use crate::names::upper_case;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::simple("rlike regexp regexp_like", &[STRING, STRING], &Boolean, &MATCHES)
            .named(upper_case)
            .differing(
                "In all regular expressions, `\\G`, `\\X` and `\\N` are refused, as is taking the text of a \
             repeated group that can be empty, as in `(a*)*`, and an empty match that would cut an emoji in half.",
            ),
        Function::scalar("regexp_extract", 2, 3, |call| with_number(call, 1, &EXTRACT, STRING))
            .showing_defaults(&["1"]),
        Function::scalar("regexp_extract_all", 2, 3, |call| {
            with_number(call, 1, &EXTRACT_ALL, DataType::array(STRING))
        })
        .showing_defaults(&["1"]),
        Function::scalar("regexp_instr", 2, 3, |call| with_number(call, 0, &POSITION, Int)).showing_defaults(&["0"]),
        Function::simple("regexp_substr", &[STRING, STRING], &STRING, &FIRST_MATCH),
        Function::simple("regexp_count", &[STRING, STRING], &Int, &COUNT),
        Function::scalar("regexp_replace", 3, 4, replace).showing_defaults(&["1"]),
        Function::scalar("split", 2, 3, |call| with_number(call, -1, &SPLIT, DataType::array(STRING)))
            .showing_defaults(&["-1"]),
    ],
    kernels: &[&MATCHES, &EXTRACT, &EXTRACT_ALL, &POSITION, &FIRST_MATCH, &COUNT, &REPLACE, &SPLIT],
};

fn with_number(mut call: Call, default: i32, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    call.default_arg(2, Typed::int(default));
    call.cast_args(&[STRING, STRING, Int])?;
    call.run(kernel, result)
}

/// The matchers of the second argument.
fn matchers<'a>(
    args: &'a Args,
    with_groups: bool,
) -> Result<Prepared<'a, Matcher, impl FnMut(&'a str) -> Result<Matcher>>> {
    Prepared::new(args, 1, move |pattern| Ok(JavaRegex::shared(pattern)?.matcher(with_groups)))
}

static MATCHES: Kernel = Kernel::new("rlike", |args| {
    let (texts, mut regexes) = (args.column::<&str>(0)?, Prepared::new(args, 1, JavaRegex::shared)?);
    args.map_rows(|row| regexes.get(row)?.is_match(texts.value(row)).map(Some))
})
.strict();

/// A group of the last match. One that took no part is empty.
fn group(matcher: &Matcher, index: i32) -> Result<Range<usize>> {
    let count = matcher.regex().group_count();
    let Some(index) = usize::try_from(index).ok().filter(|index| *index <= count) else {
        let message = format!("The group's number must be from 0 to {count}, the groups in the pattern, not {index}.");
        return Err(Error::runtime("INVALID_PARAMETER_VALUE", message));
    };
    matcher.regex().check_group(index)?;
    Ok(matcher.group(index).unwrap_or_default())
}

static EXTRACT: Kernel = Kernel::new("regexp_extract", |args| {
    let groups = args.column::<i32>(2)?;
    let mut matchers = matchers(args, groups.constant() != Some(0))?;
    part_of_each(args, |row, text| {
        let matcher = matchers.get(row)?;
        matcher.find(text, &mut 0)?.map_or(Ok(0..0), |_| group(matcher, groups.value(row))).map(Some)
    })
})
.strict();

static EXTRACT_ALL: Kernel = Kernel::new("regexp_extract_all", |args| {
    let groups = args.column::<i32>(2)?;
    let mut matchers = matchers(args, groups.constant() != Some(0))?;
    parts_of_each(args, |row, text, parts| {
        let (matcher, mut from) = (matchers.get(row)?, 0);
        while matcher.find(text, &mut from)?.is_some() {
            parts.push(group(matcher, groups.value(row))?);
        }
        Ok(())
    })
})
.strict();

/// Spark ignores the group's number here.
static POSITION: Kernel = Kernel::new("regexp_instr", |args| {
    let (texts, mut matchers) = (args.column::<&str>(0)?, matchers(args, false)?);
    args.map_rows(|row| {
        let found = matchers.get(row)?.find(texts.value(row), &mut 0)?;
        Ok(Some(found.map_or(0, |found| char_count(&texts.value(row)[..found.start]) as i32 + 1)))
    })
})
.strict();

static FIRST_MATCH: Kernel = Kernel::new("regexp_substr", |args| {
    let mut matchers = matchers(args, false)?;
    part_of_each(args, |row, text| Ok(matchers.get(row)?.find(text, &mut 0)?.filter(|found| !found.is_empty())))
});

static COUNT: Kernel = Kernel::new("regexp_count", |args| {
    let (texts, mut matchers) = (args.column::<&str>(0)?, matchers(args, false)?);
    args.map_rows(|row| {
        let (matcher, mut from, mut count) = (matchers.get(row)?, 0, 0);
        while matcher.find(texts.value(row), &mut from)?.is_some() {
            count += 1;
        }
        Ok(Some(count))
    })
})
.strict();

fn replace(mut call: Call) -> Result<Typed> {
    call.default_arg(3, Typed::int(1));
    call.cast_args(&[STRING, STRING, STRING, Int])?;
    if call.fold_arg(3)?.constant_integer().is_some_and(|position| position < 1) {
        return Err(mismatch("VALUE_OUT_OF_RANGE", "The position of `regexp_replace` counts from 1."));
    }
    call.run(&REPLACE, STRING)
}

static REPLACE: Kernel = Kernel::new("regexp_replace", replace_all).strict();

fn replace_all(args: &Args) -> Result<ArrayRef> {
    let (texts, replacements, positions) = (args.column::<&str>(0)?, args.column::<&str>(2)?, args.column::<i32>(3)?);
    let with_groups = replacements.constant().is_none_or(|text| text.contains('$'));
    let mut states = Prepared::new(args, 1, |pattern| Ok((JavaRegex::shared(pattern)?.matcher(with_groups), None)))?;
    args.write_strings(|row, out| {
        let ((matcher, last), text, wanted) = (states.get(row)?, texts.value(row), replacements.value(row));
        last.take_if(|(known, _): &mut (&str, Replacement)| *known != wanted);
        let (_, replacement) = last.get_or_insert_with(|| (wanted, Replacement::new(wanted, matcher.regex())));
        let (skipped, rest) = text.split_at(char_offset(text, positions.value(row) as usize - 1));
        out.push_str(skipped);
        if positions.value(row) == 1 || !rest.is_empty() {
            matcher.replace_all(rest, replacement, out)?;
        }
        Ok(true)
    })
}

/// What a string is split at.
pub struct Delimiter(Separator);

enum Separator {
    /// Each character is a part.
    Nothing,
    Literal(Box<Needle>),
    Regex(Matcher),
}

impl Delimiter {
    pub fn new(pattern: &str) -> Result<Self> {
        let escaped =
            pattern.strip_prefix('\\').filter(|rest| rest.len() == 1 && rest.as_bytes()[0].is_ascii_punctuation());
        let literal = escaped.or(Some(pattern).filter(|text| !text.contains(|c| r".$|()[{^?*+\".contains(c))));
        Ok(Self(match literal {
            Some("") => Separator::Nothing,
            Some(literal) => Separator::Literal(Box::new(Needle::new(literal))),
            None => Separator::Regex(JavaRegex::shared(pattern)?.matcher(false)),
        }))
    }

    /// The text before the first delimiter, and after it if there is one. An empty match at either end is none.
    #[inline]
    pub fn cut<'a>(&mut self, text: &'a str) -> Result<(&'a str, Option<&'a str>)> {
        let found = match &mut self.0 {
            Separator::Nothing => Some(char_offset(text, 1)).filter(|end| *end < text.len()).map(|end| end..end),
            Separator::Literal(needle) => needle.find(text, 0),
            Separator::Regex(matcher) => {
                let mut from = 0;
                loop {
                    match matcher.find(text, &mut from)? {
                        Some(found) if found.end == 0 || found.start == text.len() => {}
                        found => break found,
                    }
                }
            }
        };
        Ok(found.map_or((text, None), |found| (&text[..found.start], Some(&text[found.end..]))))
    }

    /// Gives `push` the bytes of each part, and of at most `limit` parts if that is positive.
    pub fn split(&mut self, text: &str, limit: i32, mut push: impl FnMut(Range<usize>)) -> Result<()> {
        let (mut start, mut from, mut count) = (0, 0, 1);
        while count != limit {
            let found = match &mut self.0 {
                Separator::Nothing => {
                    Some(start + char_offset(&text[start..], 1)).filter(|end| *end < text.len()).map(|end| end..end)
                }
                Separator::Literal(needle) => needle.find(text, start),
                Separator::Regex(matcher) => matcher.find(text, &mut from)?,
            };
            let Some(found) = found else { break };
            // An empty match at the very start makes no part.
            if found.end > 0 {
                push(start..found.start);
                (start, count) = (found.end, count + 1);
            }
        }
        push(start..text.len());
        Ok(())
    }
}

static SPLIT: Kernel = Kernel::new("split", |args| {
    let (mut delimiters, limits) = (Prepared::new(args, 1, Delimiter::new)?, args.column::<i32>(2)?);
    parts_of_each(args, |row, text, parts: &mut Parts| {
        delimiters.get(row)?.split(text, limits.value(row), |part| parts.push(part))
    })
})
.strict();
