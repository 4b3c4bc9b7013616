//! String functions. Positions and lengths count code points, from 1.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::ArrayRef;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use headrace_plan::DataType::{Array, Binary, Int, Long, Null};
use headrace_plan::{DataType, Error, Result};

use super::coercion::{expect, expect_arg};
use super::regexp::string_lists;
use super::{as_long, as_spark, spark};
use crate::kernel::Output;
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

const TEXT: DataType = DataType::String;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("length len char_length character_length", 1, 1, |call| match call.type_of(0) {
            Array(_) => call.semantics.call("array_length", call.args),
            _ => counted(call, "length"),
        }),
        Function::scalar("strlen octet_length", 1, 1, |call| counted(call, "octet_length")),
        Function::scalar("bit_length", 1, 1, |call| counted(call, "bit_length")),
        Function::scalar("strpos instr position", 2, 2, |call| counted(call, "instr")),
        Function::scalar("starts_with prefix ^@", 2, 2, |call| typed_as_spark(call, &[TEXT], "startswith")),
        Function::scalar("ends_with suffix", 2, 2, |call| typed_as_spark(call, &[TEXT], "endswith")),
        Function::scalar("contains", 2, 2, |call| match call.type_of(0) {
            Array(_) => call.semantics.call("list_contains", call.args),
            DataType::Map(..) => call.semantics.call("map_contains", call.args),
            _ => typed_as_spark(call, &[TEXT], "contains"),
        }),
        Function::scalar("replace translate", 3, 3, |call| same_as_spark(call, &[TEXT])),
        Function::scalar("reverse", 1, 1, |call| same_as_spark(call, &[TEXT])),
        Function::scalar("repeat", 2, 2, |call| same_as_spark(call, &[TEXT, Long])),
        Function::scalar("lpad rpad", 3, 3, |call| same_as_spark(call, &[TEXT, Int, TEXT])),
        Function::scalar("levenshtein editdist3", 2, 2, |call| run(call, &[TEXT], &LEVENSHTEIN, Long)),
        Function::scalar("hamming mismatches", 2, 2, |call| run(call, &[TEXT], &HAMMING, Long)),
        Function::scalar("damerau_levenshtein", 2, 2, |call| run(call, &[TEXT], &DAMERAU, Long)),
        Function::scalar("jaro_similarity", 2, 2, |call| run(call, &[TEXT], &JARO, DataType::Double)),
        Function::scalar("jaro_winkler_similarity", 2, 2, |call| run(call, &[TEXT], &JARO_WINKLER, DataType::Double)),
        Function::scalar("upper ucase", 1, 1, |call| run(call, &[TEXT], &UPPER, TEXT)),
        Function::scalar("lower lcase", 1, 1, |call| run(call, &[TEXT], &LOWER, TEXT)),
        Function::scalar("trim", 1, 2, |call| run(call, &[TEXT], &TRIM, TEXT)),
        Function::scalar("ltrim", 1, 2, |call| run(call, &[TEXT], &TRIM_START, TEXT)),
        Function::scalar("rtrim", 1, 2, |call| run(call, &[TEXT], &TRIM_END, TEXT)),
        Function::scalar("substring substr", 2, 3, |mut call| {
            call.default_arg(2, Typed::long(u32::MAX.into()));
            run(call, &[TEXT, Long], &SUBSTRING, TEXT)
        }),
        Function::scalar("left", 2, 2, |call| run(call, &[TEXT, Long], &LEFT, TEXT)),
        Function::scalar("right", 2, 2, |call| run(call, &[TEXT, Long], &RIGHT, TEXT)),
        Function::scalar("split_part", 3, 3, |call| run(call, &[TEXT, TEXT, Long], &SPLIT_PART, TEXT)),
        Function::scalar("string_split str_split string_to_array split", 2, 2, |call| {
            run(call, &[TEXT], &SPLIT, DataType::array(TEXT))
        }),
        Function::scalar("ascii", 1, 1, |call| run(call, &[TEXT], &ASCII, Int)),
        Function::scalar("unicode ord", 1, 1, |call| run(call, &[TEXT], &UNICODE, Int)),
        Function::scalar("chr", 1, 1, |call| run(call, &[Int], &CHR, TEXT)),
        Function::scalar("||", 2, 2, join),
        Function::scalar("concat", 1, MANY, |mut call| {
            if call.args.iter().any(|arg| matches!(arg.data_type, Array(_))) {
                return call.semantics.call("list_concat", call.args);
            }
            call.args.insert(0, Typed::string(""));
            printed_as_spark(call, "concat_ws")
        }),
        Function::scalar("concat_ws", 2, MANY, |call| printed_as_spark(call, "concat_ws")),
        Function::scalar("like ilike", 2, 3, like),
        Function::scalar("md5 sha1", 1, 1, |call| digest(call.name, call)),
        Function::scalar("sha256", 1, 1, |mut call| {
            call.args.push(Typed::int(256));
            digest("sha2", call)
        }),
        Function::scalar("hex to_hex", 1, 1, |call| match call.type_of(0).is_integral() {
            true => typed_as_spark(call, &[Long], "hex"),
            false => digest("hex", call),
        }),
        Function::scalar("bin to_binary", 1, 1, |call| typed_as_spark(call, &[Long], "bin")),
        Function::scalar("base64 to_base64", 1, 1, |call| run(call, &[Binary], &BASE64, TEXT)),
        Function::scalar("from_base64", 1, 1, |call| run(call, &[TEXT], &FROM_BASE64, Binary)),
        Function::scalar("encode", 1, 1, |mut call| {
            expect(&mut call, &[TEXT])?;
            call.semantics.spark(true).cast(call.take(0), &Binary)
        }),
        Function::scalar("decode", 1, 1, |call| run(call, &[Binary], &DECODE, TEXT)),
        Function::scalar("error", 1, 1, |call| typed_as_spark(call, &[TEXT], "raise_error")),
    ],
    kernels: &[
        &HAMMING,
        &LEVENSHTEIN,
        &DAMERAU,
        &JARO,
        &JARO_WINKLER,
        &UPPER,
        &LOWER,
        &TRIM,
        &TRIM_START,
        &TRIM_END,
        &SUBSTRING,
        &SLICE,
        &LEFT,
        &RIGHT,
        &SPLIT_PART,
        &SPLIT,
        &ASCII,
        &UNICODE,
        &CHR,
        &BASE64,
        &FROM_BASE64,
        &DECODE,
    ],
};

pub(super) fn run(mut call: Call, types: &[DataType], kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    expect(&mut call, types)?;
    call.run(kernel, result)
}

fn typed_as_spark(mut call: Call, types: &[DataType], name: &str) -> Result<Typed> {
    expect(&mut call, types)?;
    as_spark(call, name)
}

fn same_as_spark(call: Call, types: &[DataType]) -> Result<Typed> {
    let name = call.name;
    typed_as_spark(call, types, name)
}

fn counted(call: Call, name: &str) -> Result<Typed> {
    let semantics = call.semantics;
    let operand = if call.name == "octet_length" { Binary } else { TEXT };
    as_long(typed_as_spark(call, &[operand], name)?, semantics)
}

/// Casts arguments of any type to text.
fn printed_as_spark(mut call: Call, name: &str) -> Result<Typed> {
    (0..call.args.len()).try_for_each(|index| call.force_arg(index, &TEXT))?;
    as_spark(call, name)
}

fn digest(name: &str, mut call: Call) -> Result<Typed> {
    if *call.type_of(0) != Binary {
        expect_arg(&mut call, 0, &TEXT)?;
    }
    as_spark(call, name)
}

fn join(mut call: Call) -> Result<Typed> {
    match (call.type_of(0), call.type_of(1)) {
        (Array(_), _) | (_, Array(_)) | (Binary, Binary | Null) => {
            super::coercion::unify(&mut call)?;
            as_spark(call, "concat")
        }
        _ => printed_as_spark(call, "concat"),
    }
}

/// Without `ESCAPE`, a backslash is a character like any other.
fn like(mut call: Call) -> Result<Typed> {
    expect(&mut call, &[TEXT])?;
    if call.args.len() == 2 {
        call.args[1] =
            spark(call.semantics, "replace", [call.take(1), Typed::string("\\"), Typed::string("\\\\")])?.folded();
    }
    let name = call.name;
    as_spark(call, name)
}

/// A character whose other case is several characters stays as it is.
fn change_case<I: ExactSizeIterator<Item = char>>(
    args: &Args,
    ascii: fn(&mut str),
    change: fn(char) -> I,
) -> Result<ArrayRef> {
    let texts = args.column::<&str>(0)?;
    args.write_strings(|row, out| {
        let text = texts.value(row);
        if text.is_ascii() {
            out.push_str(text);
            ascii(out);
        } else {
            out.extend(text.chars().map(|c| match (c, change(c)) {
                (_, mut changed) if changed.len() == 1 => changed.next().unwrap_or(c),
                ('ß', _) => 'ẞ',
                ('İ', _) => 'i',
                _ => c,
            }));
        }
        Ok(true)
    })
}

static UPPER: Kernel =
    Kernel::new("duckdb_upper", |args| change_case(args, str::make_ascii_uppercase, char::to_uppercase)).strict();
static LOWER: Kernel =
    Kernel::new("duckdb_lower", |args| change_case(args, str::make_ascii_lowercase, char::to_lowercase)).strict();

/// With no characters given, trims Unicode's spaces, and not tabs or line ends.
fn trim(args: &Args, start: bool, end: bool) -> Result<ArrayRef> {
    let (texts, sets) = (args.column::<&str>(0)?, (args.count() == 2).then(|| args.column::<&str>(1)).transpose()?);
    args.map_rows(|row| {
        let is_space = |c: char| c.is_whitespace() && !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}');
        let is_trimmed = |c: char| sets.map_or_else(|| is_space(c), |sets| sets.value(row).contains(c));
        let text = if start { texts.value(row).trim_start_matches(is_trimmed) } else { texts.value(row) };
        Ok(Some(if end { text.trim_end_matches(is_trimmed) } else { text }))
    })
}

static TRIM: Kernel = Kernel::new("duckdb_trim", |args| trim(args, true, true)).strict();
static TRIM_START: Kernel = Kernel::new("duckdb_ltrim", |args| trim(args, true, false)).strict();
static TRIM_END: Kernel = Kernel::new("duckdb_rtrim", |args| trim(args, false, true)).strict();

/// The characters, counted from 0, that `choose` picks given how many there are. The range may overhang.
#[inline]
fn characters(text: &str, choose: impl FnOnce(i64) -> Range<i64>) -> &str {
    let is_ascii = text.is_ascii();
    let count = if is_ascii { text.len() } else { text.chars().count() };
    let Range { start, end } = choose(count as i64);
    let byte = |place: i64| {
        let place = place.clamp(0, count as i64) as usize;
        if is_ascii { place } else { text.char_indices().nth(place).map_or(text.len(), |(at, _)| at) }
    };
    &text[byte(start)..byte(end.max(start))]
}

/// A negative length takes the characters before the start.
static SUBSTRING: Kernel = Kernel::new("duckdb_substring", |args| {
    args.try_map3(|text: &str, offset: i64, length: i64| {
        Ok(Some(characters(text, |count| {
            let start = if offset < 0 { count + offset } else { (offset - 1).min(count) };
            let other = start.saturating_add(length);
            start.min(other)..start.max(other)
        })))
    })
})
.strict();

/// `[from:to]` of `count` items, as places from 0. Both ends are included, and negative ones count back.
pub(super) fn slice_range(from: i64, to: i64, count: i64) -> Range<i64> {
    let place = |index: i64| if index < 0 { count + index + 1 } else { index };
    (place(from) - 1).clamp(0, count)..place(to).clamp(0, count)
}

pub(super) static SLICE: Kernel = Kernel::new("duckdb_slice_text", |args| {
    args.try_map3(|text: &str, from: i64, to: i64| Ok(Some(characters(text, |count| slice_range(from, to, count)))))
})
.strict();

static LEFT: Kernel = Kernel::new("duckdb_left", |args| {
    args.try_map2(|text: &str, kept: i64| {
        Ok(Some(characters(text, |count| 0..if kept < 0 { count + kept } else { kept })))
    })
})
.strict();

static RIGHT: Kernel = Kernel::new("duckdb_right", |args| {
    args.try_map2(|text: &str, kept: i64| {
        Ok(Some(characters(text, |count| if kept < 0 { kept.saturating_neg()..count } else { count - kept..count })))
    })
})
.strict();

/// An empty separator splits into characters.
fn parts<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    let skipped = usize::from(separator.is_empty());
    let kept = if separator.is_empty() { text.chars().count().max(1) } else { usize::MAX };
    text.split(separator).skip(skipped).take(kept)
}

/// Empty for a part that is not there.
static SPLIT_PART: Kernel = Kernel::new("duckdb_split_part", |args| {
    args.try_map3(|text: &str, separator: &str, index: i64| {
        let place = if index < 0 { parts(text, separator).count() as i64 + index } else { index - 1 };
        Ok(Some(usize::try_from(place).ok().and_then(|place| parts(text, separator).nth(place)).unwrap_or("")))
    })
})
.strict();

static SPLIT: Kernel = Kernel::new("duckdb_split", |args| {
    let (texts, separators) = (args.column::<&str>(0)?, args.column::<&str>(1)?);
    string_lists(args, |row, out| {
        let Some(text) = texts.get(row) else { return Ok(false) };
        match separators.get(row) {
            Some(separator) => out.extend(parts(text, separator).map(Some)),
            None => out.append_value(text),
        }
        Ok(true)
    })
});

static ASCII: Kernel = Kernel::new("duckdb_ascii", |args| first_code_point(args, 0)).strict();
static UNICODE: Kernel = Kernel::new("duckdb_unicode", |args| first_code_point(args, -1)).strict();

fn first_code_point(args: &Args, of_empty: i32) -> Result<ArrayRef> {
    args.try_map1(|text: &str| Ok(Some(text.chars().next().map_or(of_empty, |c| c as i32))))
}

static CHR: Kernel = Kernel::new("duckdb_chr", |args| {
    let codes = args.column::<i32>(0)?;
    args.write_strings(|row, out| {
        let code = codes.value(row);
        out.push(
            char::from_u32(code as u32).ok_or_else(|| Error::failed(format!("{code} is not a Unicode code point.")))?,
        );
        Ok(true)
    })
})
.strict()
.raising();

static HAMMING: Kernel = Kernel::new("duckdb_hamming", |args| {
    args.try_map2(|left: &str, right: &str| match left.len() == right.len() && !left.is_empty() {
        true => Ok(Some(left.bytes().zip(right.bytes()).filter(|(left, right)| left != right).count() as i64)),
        false => Err(Error::failed("`hamming` takes two strings of the same length that are not empty.")),
    })
})
.strict()
.raising();

/// DuckDB's measures compare bytes, so each byte of other text than ASCII stands as a character.
fn measure<T: Output>(args: &Args, measure: impl Fn(&str, &str) -> T) -> Result<ArrayRef> {
    fn bytewise(text: &str) -> Cow<'_, str> {
        if text.is_ascii() { text.into() } else { text.bytes().map(char::from).collect() }
    }
    args.try_map2(|left: &str, right: &str| Ok(Some(measure(&bytewise(left), &bytewise(right)))))
}

static LEVENSHTEIN: Kernel =
    Kernel::new("duckdb_levenshtein", |args| measure(args, |a, b| strsim::levenshtein(a, b) as i64)).strict();
static DAMERAU: Kernel =
    Kernel::new("duckdb_damerau", |args| measure(args, |a, b| strsim::damerau_levenshtein(a, b) as i64)).strict();
static JARO: Kernel =
    Kernel::new("duckdb_jaro", |args| measure(args, |a, b| if a.is_empty() { 0.0 } else { strsim::jaro(a, b) }))
        .strict();
static JARO_WINKLER: Kernel = Kernel::new("duckdb_jaro_winkler", |args| {
    measure(args, |a, b| if a.is_empty() { 0.0 } else { strsim::jaro_winkler(a, b) })
})
.strict();

static BASE64: Kernel =
    Kernel::new("duckdb_base64", |args| args.try_map1(|bytes: &[u8]| Ok(Some(STANDARD.encode(bytes))))).strict();

static FROM_BASE64: Kernel = Kernel::new("duckdb_from_base64", |args| {
    args.try_map1(|text: &str| {
        STANDARD.decode(text).map(Some).map_err(|_| Error::failed(format!("'{text}' is not Base64.")))
    })
})
.strict()
.raising();

static DECODE: Kernel = Kernel::new("duckdb_decode", |args| {
    args.try_map1(|bytes: &[u8]| {
        str::from_utf8(bytes).map(Some).map_err(|_| Error::failed("`decode` was given bytes that are not UTF-8."))
    })
})
.strict()
.raising();
