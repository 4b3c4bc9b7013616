//! Finding and replacing literal text, and comparing strings.

use std::ops::Range;

use arrow::array::ArrayRef;
use headrace_plan::DataType::{Boolean, Double, Int};
use headrace_plan::{Error, Result};
use memchr::memmem::Finder;

use super::like::native_like;
use super::prepared::Prepared;
use super::views::{Bytes, char_count, char_offset};
use super::{STRING, strings_or_binaries};
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("contains", 2, 2, |call| test(call, &CONTAINS, ["%", "%"])),
        Function::scalar("startswith", 2, 2, |call| test(call, &STARTS_WITH, ["", "%"])),
        Function::scalar("endswith", 2, 2, |call| test(call, &ENDS_WITH, ["%", ""])),
        Function::scalar("instr", 2, 4, |mut call| {
            if call.args.len() == 2 {
                call.args.swap(0, 1);
                return locate(call);
            }
            call.default_arg(3, Typed::int(1));
            call.cast_args(&[STRING, STRING, Int])?;
            call.run(&OCCURRENCE, Int)
        })
        .named(|naming| naming.as_call("instr", if naming.args.len() == 3 { &["1"] } else { &[] })),
        Function::simple("jaro_winkler_similarity", &[STRING, STRING], &Double, &JARO_WINKLER),
        Function::scalar("locate position", 2, 3, locate).showing_defaults(&["1"]),
        Function::scalar("replace", 2, 3, |mut call| {
            call.default_arg(2, Typed::string(""));
            call.cast_args(&[STRING])?;
            call.run(&REPLACE, STRING)
        })
        .showing_defaults(&[""]),
        Function::simple("find_in_set", &[STRING, STRING], &Int, &FIND_IN_SET),
        Function::scalar("levenshtein", 2, 3, |mut call| {
            call.default_arg(2, Typed::int(i32::MAX));
            call.cast_args(&[STRING, STRING, Int])?;
            call.run(&LEVENSHTEIN, Int)
        }),
    ],
    kernels: &[
        &CONTAINS,
        &STARTS_WITH,
        &ENDS_WITH,
        &LOCATE,
        &OCCURRENCE,
        &JARO_WINKLER,
        &REPLACE,
        &FIND_IN_SET,
        &LEVENSHTEIN,
    ],
};

/// Text to look for.
pub(super) struct Needle(Finder<'static>);

impl Needle {
    pub fn new(text: &str) -> Self {
        Self(Finder::new(text).into_owned())
    }

    /// The bytes of the first occurrence from byte `from` on.
    #[inline]
    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let start = from + self.0.find(&text.as_bytes()[from..])?;
        Some(start..start + self.0.needle().len())
    }

    /// The bytes between occurrences. An empty needle splits nothing.
    #[inline]
    pub fn split(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let start = next?;
            let found = self.find(text, start).filter(|found| !found.is_empty());
            next = found.as_ref().map(|found| found.end);
            Some(start..found.map_or(text.len(), |found| found.start))
        })
    }
}

/// A constant becomes a `LIKE` with these wildcards around it, which scans can prune by.
fn test(mut call: Call, kernel: &'static Kernel, [before, after]: [&str; 2]) -> Result<Typed> {
    strings_or_binaries(&mut call, 0..2)?;
    match call.args[1].constant_string().filter(|text| !text.is_empty() && !text.contains(['%', '_', '\\'])) {
        Some(text) => Ok(native_like(call.take(0), format!("{before}{text}{after}"))),
        None => call.run(kernel, Boolean),
    }
}

fn test_bytes(args: &Args, holds: impl Fn(&[u8], &[u8]) -> bool) -> Result<ArrayRef> {
    let (values, parts) = (Bytes::new(args, 0)?, Bytes::new(args, 1)?);
    args.map_rows(|row| Ok(Some(holds(values.value(row), parts.value(row)))))
}

static CONTAINS: Kernel =
    Kernel::new("contains", |args| test_bytes(args, |value, part| memchr::memmem::find(value, part).is_some()))
        .strict();
static STARTS_WITH: Kernel = Kernel::new("startswith", |args| test_bytes(args, <[u8]>::starts_with)).strict();
static ENDS_WITH: Kernel = Kernel::new("endswith", |args| test_bytes(args, <[u8]>::ends_with)).strict();

fn locate(mut call: Call) -> Result<Typed> {
    call.default_arg(2, Typed::int(1));
    call.cast_args(&[STRING, STRING, Int])?;
    call.run(&LOCATE, Int)
}

static LOCATE: Kernel = Kernel::new("locate", |args| {
    let (parts, texts, starts) = (args.column::<&str>(0)?, args.column::<&str>(1)?, args.column::<i32>(2)?);
    let constant = parts.constant().map(Finder::new);
    args.map_all_rows(|row| {
        // A NULL start finds nothing, whatever the strings are.
        let Some(start) = starts.get(row) else { return Ok(Some(0)) };
        Ok(parts.get(row).zip(texts.get(row)).map(|(part, text)| {
            if start < 1 || part.is_empty() {
                return i32::from(start >= 1);
            }
            let from = char_offset(text, start as usize - 1);
            let rest = &text.as_bytes()[from..];
            let found = constant
                .as_ref()
                .map_or_else(|| memchr::memmem::find(rest, part.as_bytes()), |finder| finder.find(rest));
            found.map_or(0, |offset| start + char_count(&text[from..from + offset]) as i32)
        }))
    })
});

/// The position of the nth occurrence from a start, which searches backwards if it is negative.
static OCCURRENCE: Kernel = Kernel::new("instr", |args| {
    let (texts, parts) = (args.column::<&str>(0)?, args.column::<&str>(1)?);
    let (starts, numbers) = (args.column::<i32>(2)?, args.column::<i32>(3)?);
    args.map_rows(|row| {
        let (text, part, start) = (texts.value(row), parts.value(row), i64::from(starts.value(row)));
        let Ok(number @ 1..) = usize::try_from(numbers.value(row)) else {
            return Err(Error::runtime("INVALID_PARAMETER_VALUE", "The occurrence of `instr` counts from 1."));
        };
        if part.is_empty() {
            return Ok(Some(1));
        }
        let length = char_count(text) as i64;
        let found =
            |((offset, _), position): ((usize, char), i64)| text[offset..].starts_with(part).then_some(position);
        let position = if start > 0 {
            text.char_indices().zip(1..).skip(start as usize - 1).filter_map(found).nth(number - 1)
        } else {
            text.char_indices()
                .rev()
                .zip((1..=length).rev())
                .skip((-start - 1) as usize)
                .filter_map(found)
                .nth(number - 1)
        };
        Ok(Some(position.unwrap_or(0) as i32))
    })
})
.strict();

static JARO_WINKLER: Kernel = Kernel::new("jaro_winkler_similarity", |args| {
    let units = |text: &str| text.encode_utf16().collect::<Vec<u16>>();
    args.try_map2(|left, right| Ok(Some(jaro_winkler(&units(left), &units(right)))))
})
.strict();

/// As Apache Commons Text has it: half a transposition counts, and a common prefix always does.
fn jaro_winkler(left: &[u16], right: &[u16]) -> f64 {
    let (shorter, longer) = if left.len() > right.len() { (right, left) } else { (left, right) };
    let (reach, mut is_taken) = ((longer.len() / 2).saturating_sub(1), vec![false; longer.len()]);
    let mut matched = Vec::new();
    for (index, unit) in shorter.iter().enumerate() {
        let mut near = index.saturating_sub(reach)..longer.len().min(index + reach + 1);
        if let Some(other) = near.find(|other| !is_taken[*other] && longer[*other] == *unit) {
            is_taken[other] = true;
            matched.push(*unit);
        }
    }
    if matched.is_empty() {
        return f64::from(u8::from(longer.is_empty()));
    }
    let taken = longer.iter().zip(is_taken).filter_map(|(unit, is_taken)| is_taken.then_some(unit));
    let (count, swapped) = (matched.len() as f64, taken.zip(&matched).filter(|(a, b)| a != b).count() as f64);
    let jaro = (count / left.len() as f64 + count / right.len() as f64 + (count - swapped / 2.0) / count) / 3.0;
    jaro + 0.1 * left.iter().zip(right).take(4).take_while(|(a, b)| a == b).count() as f64 * (1.0 - jaro)
}

static REPLACE: Kernel = Kernel::new("replace", |args| {
    let (texts, replacements) = (args.column::<&str>(0)?, args.column::<&str>(2)?);
    let mut needles = Prepared::new(args, 1, |text| Ok(Needle::new(text)))?;
    args.write_strings(|row, out| {
        let (text, replacement) = (texts.value(row), replacements.value(row));
        for kept in needles.get(row)?.split(text) {
            out.push_str(if kept.start > 0 { replacement } else { "" });
            out.push_str(&text[kept]);
        }
        Ok(true)
    })
})
.strict();

static FIND_IN_SET: Kernel = Kernel::new("find_in_set", |args| {
    args.try_map2(|item: &str, set: &str| {
        Ok(Some(set.split(',').position(|member| member == item).map_or(0, |index| index as i32 + 1)))
    })
})
.strict();

static LEVENSHTEIN: Kernel = Kernel::new("levenshtein", |args| {
    let mut row_of_costs: Vec<(char, i32)> = Vec::new();
    args.try_map3(|left: &str, right: &str, limit: i32| {
        row_of_costs.clear();
        row_of_costs.extend(right.chars().zip(1..));
        let mut distance = row_of_costs.len() as i32;
        for (c, mut diagonal) in left.chars().zip(0..) {
            distance = diagonal + 1;
            for (other, above) in &mut row_of_costs {
                distance = (diagonal + i32::from(c != *other)).min(distance.min(*above) + 1);
                diagonal = std::mem::replace(above, distance);
            }
        }
        Ok(Some(if distance <= limit { distance } else { -1 }))
    })
})
.strict();
