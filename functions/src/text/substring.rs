//! Cutting, trimming and padding.

use std::ops::Range;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use headrace_plan::DataType::{Binary, Int};
use headrace_plan::{DataType, Error, Result};

use super::prepared::Prepared;
use super::search::Needle;
use super::views::{Bytes, char_count, char_offset, part_of_each};
use super::{STRING, STRING_OR_BINARY, check_length, strings_or_binaries};
use crate::{Args, Call, Family, Function, Kernel, Naming, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("substring substr", 2, 3, substring).showing_defaults(&["2147483647"]),
        Function::scalar("left", 2, 2, |mut call| {
            call.args.insert(1, Typed::int(1));
            substring(call)
        }),
        Function::simple("right", &[STRING, Int], &STRING, &RIGHT),
        Function::scalar("overlay", 3, 4, |mut call| {
            call.default_arg(3, Typed::int(-1));
            if (*call.type_of(0) == Binary) != (*call.type_of(1) == Binary) {
                return Err(call.differing_types());
            }
            let result = strings_or_binaries(&mut call, 0..2)?;
            (2..4).try_for_each(|index| call.cast_arg(index, &Int))?;
            call.run(&OVERLAY, result)
        })
        .showing_defaults(&["-1"]),
        Function::scalar("trim", 1, 2, |call| trim(call, &TRIM)).named(|naming| trim_name(naming, "BOTH")),
        Function::scalar("ltrim", 1, 2, |call| trim(call, &TRIM_START)).named(|naming| trim_name(naming, "LEADING")),
        Function::scalar("rtrim", 1, 2, |call| trim(call, &TRIM_END)).named(|naming| trim_name(naming, "TRAILING")),
        Function::scalar("btrim", 1, 2, |mut call| {
            call.args.reverse();
            trim(call, &TRIM)
        }),
        Function::scalar("lpad", 2, 3, |call| pad(call, &PAD_START)).named(pad_name),
        Function::scalar("rpad", 2, 3, |call| pad(call, &PAD_END)).named(pad_name),
        Function::simple("split_part", &[STRING, STRING, Int], &STRING, &SPLIT_PART),
        Function::simple("substring_index", &[STRING, STRING, Int], &STRING, &SUBSTRING_INDEX),
    ],
    kernels: &[
        &SUBSTRING,
        &RIGHT,
        &OVERLAY,
        &TRIM,
        &TRIM_START,
        &TRIM_END,
        &PAD_START,
        &PAD_END,
        &SPLIT_PART,
        &SUBSTRING_INDEX,
    ],
};

fn substring(mut call: Call) -> Result<Typed> {
    call.default_arg(2, Typed::int(i32::MAX));
    call.cast_arg_to_any(0, STRING_OR_BINARY)?;
    (1..3).try_for_each(|index| call.cast_arg(index, &Int))?;
    let result = call.type_of(0).clone();
    call.run(&SUBSTRING, result)
}

/// The units to skip, and those to take after them. A position counts from 1, or back from -1.
#[inline]
fn skip_and_take(position: i32, length: i32, total: impl FnOnce() -> usize) -> (usize, usize) {
    let start = if position < 0 { total() as i64 + i64::from(position) } else { i64::from(position.max(1)) - 1 };
    (start.max(0) as usize, (start.min(0) + i64::from(length)).max(0) as usize)
}

#[inline]
fn char_range(text: &str, position: i32, length: i32) -> Range<usize> {
    let (skip, take) = skip_and_take(position, length, || char_count(text));
    let start = char_offset(text, skip);
    start..start + char_offset(&text[start..], take)
}

fn byte_part(bytes: &[u8], position: i32, length: i32) -> &[u8] {
    let (skip, take) = skip_and_take(position, length, || bytes.len());
    &bytes[skip.min(bytes.len())..(skip + take).min(bytes.len())]
}

static SUBSTRING: Kernel = Kernel::new("substring", |args| {
    if *args.type_of(0) == Binary {
        return args.try_map3(|bytes, position, length| Ok(Some(byte_part(bytes, position, length))));
    }
    let (positions, lengths) = (args.column::<i32>(1)?, args.column::<i32>(2)?);
    part_of_each(args, |row, text| Ok(Some(char_range(text, positions.value(row), lengths.value(row)))))
})
.strict();

static RIGHT: Kernel = Kernel::new("right", |args| {
    let lengths = args.column::<i32>(1)?;
    part_of_each(args, |row, text| {
        let skipped = char_count(text).saturating_sub(lengths.value(row).max(0) as usize);
        Ok(Some(char_offset(text, skipped)..text.len()))
    })
})
.strict();

static OVERLAY: Kernel = Kernel::new("overlay", |args| {
    let (positions, lengths) = (args.column::<i32>(2)?, args.column::<i32>(3)?);
    // The length of the part before, and the position of the part after.
    let cuts = |row: usize, replacement_length: usize| {
        let length = if lengths.value(row) < 0 { replacement_length as i32 } else { lengths.value(row) };
        (positions.value(row).saturating_sub(1), positions.value(row).saturating_add(length))
    };
    match (Bytes::new(args, 0)?, Bytes::new(args, 1)?) {
        (Bytes::String(texts), Bytes::String(replacements)) => args.write_strings(|row, out| {
            let (text, replacement) = (texts.value(row), replacements.value(row));
            let (before, after) = cuts(row, char_count(replacement));
            out.extend([&text[char_range(text, 1, before)], replacement, &text[char_range(text, after, i32::MAX)]]);
            Ok(true)
        }),
        (values, replacements) => args.write_bytes(|row, out| {
            let (bytes, replacement) = (values.value(row), replacements.value(row));
            let (before, after) = cuts(row, replacement.len());
            [byte_part(bytes, 1, before), replacement, byte_part(bytes, after, i32::MAX)]
                .iter()
                .for_each(|part| out.extend(*part));
            Ok(true)
        }),
    }
})
.strict();

/// The characters to remove come first, if they are given.
fn trim(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    call.args.reverse();
    call.default_arg(1, Typed::string(" "));
    call.cast_args(&[STRING])?;
    call.run(kernel, STRING)
}

fn trim_name(naming: &Naming, side: &str) -> String {
    match naming.args {
        [characters, text] => format!("TRIM({side} {characters} FROM {text})"),
        _ => naming.as_call(naming.name, &[]),
    }
}

fn trimmed<const START: bool, const END: bool>(args: &Args) -> Result<ArrayRef> {
    #[inline]
    fn kept<const START: bool, const END: bool>(text: &str, is_removed: impl Fn(char) -> bool) -> Range<usize> {
        let end = if END { text.trim_end_matches(&is_removed).len() } else { text.len() };
        (if START { end - text[..end].trim_start_matches(&is_removed).len() } else { 0 })..end
    }
    let sets = args.column::<&str>(1)?;
    match sets.constant() {
        Some(" ") => part_of_each(args, |_, text| Ok(Some(kept::<START, END>(text, |c| c == ' ')))),
        _ => part_of_each(args, |row, text| {
            Ok(Some(kept::<START, END>(text, |c| sets.value(row).chars().any(|member| member == c))))
        }),
    }
}

static TRIM: Kernel = Kernel::new("trim", trimmed::<true, true>).strict();
static TRIM_START: Kernel = Kernel::new("ltrim", trimmed::<true, false>).strict();
static TRIM_END: Kernel = Kernel::new("rtrim", trimmed::<false, true>).strict();

fn pad(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    let is_binary = *call.type_of(0) == Binary;
    call.default_arg(
        2,
        if is_binary { Typed::scalar(ScalarValue::Binary(Some(vec![0])), Binary) } else { Typed::string(" ") },
    );
    let result: DataType = strings_or_binaries(&mut call, [0, 2].into_iter())?;
    call.cast_arg(1, &Int)?;
    call.run(kernel, result)
}

fn pad_name(naming: &Naming) -> String {
    let default = if naming.types.first() == Some(&Binary) { "X'00'" } else { " " };
    format!("{}({}, {}, {})", naming.name, naming.arg(0), naming.arg(1), naming.arg_or(2, default))
}

fn padded<const AT_START: bool>(args: &Args) -> Result<ArrayRef> {
    let lengths = args.column::<i32>(1)?;
    let length =
        |row: usize| check_length(lengths.value(row).max(0) as usize).map(|()| lengths.value(row).max(0) as usize);
    match (Bytes::new(args, 0)?, Bytes::new(args, 2)?) {
        (Bytes::String(texts), Bytes::String(pads)) => args.write_strings(|row, out| {
            let (text, length) = (texts.value(row), length(row)?);
            let kept = &text[..char_offset(text, length)];
            out.push_str(if AT_START { "" } else { kept });
            out.extend(pads.value(row).chars().cycle().take(length - char_count(kept)));
            out.push_str(if AT_START { kept } else { "" });
            Ok(true)
        }),
        (values, pads) => args.write_bytes(|row, out| {
            let length = length(row)?;
            out.extend(values.value(row).iter().take(length));
            let kept = out.len();
            out.extend(pads.value(row).iter().cycle().take(length - kept));
            out.rotate_left(if AT_START { kept } else { 0 });
            Ok(true)
        }),
    }
}

static PAD_START: Kernel = Kernel::new("lpad", padded::<true>).strict();
static PAD_END: Kernel = Kernel::new("rpad", padded::<false>).strict();

static SPLIT_PART: Kernel = Kernel::new("split_part", |args| {
    let (mut delimiters, numbers) = (Prepared::new(args, 1, |text| Ok(Needle::new(text)))?, args.column::<i32>(2)?);
    part_of_each(args, |row, text| {
        let delimiter = delimiters.get(row)?;
        let index = match numbers.value(row) {
            0 => {
                return Err(Error::runtime(
                    "INVALID_INDEX_OF_ZERO",
                    "`split_part` counts from 1, or back from -1, not from 0.",
                ));
            }
            number @ 1.. => Some(number as usize - 1),
            number => delimiter.split(text).count().checked_sub(number.unsigned_abs() as usize),
        };
        Ok(Some(index.and_then(|index| delimiter.split(text).nth(index)).unwrap_or_default()))
    })
})
.strict()
.raising();

/// Unlike `split_part`, this counts delimiters that overlap.
static SUBSTRING_INDEX: Kernel = Kernel::new("substring_index", |args| {
    let (delimiters, counts) = (args.column::<&str>(1)?, args.column::<i32>(2)?);
    part_of_each(args, |row, text| {
        let (delimiter, count) = (delimiters.value(row).as_bytes(), counts.value(row));
        let Some(first) = delimiter.first().filter(|_| count != 0) else { return Ok(Some(0..0)) };
        let mut starts =
            memchr::memchr_iter(*first, text.as_bytes()).filter(|at| text.as_bytes()[*at..].starts_with(delimiter));
        let skipped = count.unsigned_abs() as usize - 1;
        Ok(Some(if count > 0 {
            0..starts.nth(skipped).unwrap_or(text.len())
        } else {
            starts.nth_back(skipped).map_or(0, |start| start + delimiter.len())..text.len()
        }))
    })
})
.strict();
