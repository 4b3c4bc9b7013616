//! Functions that count or map the characters of a string.

use arrow::array::ArrayRef;
use headrace_plan::DataType::{Array, Binary, Boolean, Int, Long};
use headrace_plan::{Error, Result};

use super::prepared::Prepared;
use super::views::{Bytes, char_count};
use super::{STRING, STRING_OR_BINARY, expect_strings};
use crate::errors::mismatch;
use crate::kernel::body;
use crate::{Args, Call, Family, Function, Kernel, Typed, collections};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("length len char_length character_length", 1, 1, |call| length(call, &LENGTH)),
        Function::scalar("octet_length", 1, 1, |call| length(call, &OCTET_LENGTH)),
        Function::scalar("bit_length", 1, 1, |call| length(call, &BIT_LENGTH)),
        Function::simple("upper ucase", &[STRING], &STRING, &UPPER),
        Function::simple("lower lcase", &[STRING], &STRING, &LOWER),
        Function::simple("initcap", &[STRING], &STRING, &INITCAP),
        Function::scalar("reverse", 1, 1, |mut call| {
            if matches!(call.type_of(0), Array(_)) {
                return collections::reverse_array(call);
            }
            call.cast_arg_to_any(0, STRING_OR_BINARY)?;
            let result = call.type_of(0).clone();
            call.run(&REVERSE, result)
        }),
        Function::simple("ascii", &[STRING], &Int, &ASCII),
        Function::simple("chr char", &[Long], &STRING, &CHR),
        Function::simple("translate", &[STRING, STRING, STRING], &STRING, &TRANSLATE),
        Function::scalar("mask", 1, 5, mask).with_named_arguments().showing_defaults(&["X", "x", "n", "NULL"]),
        Function::scalar("soundex", 1, 1, |mut call| {
            call.expect_arg(0, &STRING)?;
            call.run(&SOUNDEX, STRING)
        }),
        Function::simple("luhn_check", &[STRING], &Boolean, &LUHN_CHECK),
        Function::simple("quote", &[STRING], &STRING, &QUOTE),
    ],
    kernels: &[
        &LENGTH,
        &OCTET_LENGTH,
        &BIT_LENGTH,
        &UPPER,
        &LOWER,
        &INITCAP,
        &REVERSE,
        &ASCII,
        &CHR,
        &TRANSLATE,
        &MASK,
        &SOUNDEX,
        &LUHN_CHECK,
        &QUOTE,
    ],
};

fn length(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    call.cast_arg_to_any(0, STRING_OR_BINARY)?;
    let kernel = if *call.type_of(0) == Binary && kernel.name == LENGTH.name { &OCTET_LENGTH } else { kernel };
    call.run(kernel, Int)
}

fn byte_lengths(args: &Args, unit: i32) -> Result<ArrayRef> {
    let bytes = Bytes::new(args, 0)?;
    args.map_rows(|row| Ok(Some((bytes.value(row).len() as i32).wrapping_mul(unit))))
}

static LENGTH: Kernel = Kernel::new("length", |args| args.try_map1(|text| Ok(Some(char_count(text) as i32)))).strict();
static OCTET_LENGTH: Kernel = Kernel::new("octet_length", |args| byte_lengths(args, 1)).strict();
static BIT_LENGTH: Kernel = Kernel::new("bit_length", |args| byte_lengths(args, 8)).strict();

/// NULL where an argument is; elsewhere, what `write` makes of the first in an empty buffer.
pub(super) fn rewrite(args: &Args, mut write: impl FnMut(&str, &mut String)) -> Result<ArrayRef> {
    let texts = args.column::<&str>(0)?;
    args.write_strings(|row, out| {
        write(texts.value(row), out);
        Ok(true)
    })
}

static UPPER: Kernel = Kernel::new("upper", |args| {
    rewrite(args, |text, out| {
        if text.is_ascii() {
            out.push_str(text);
            out.make_ascii_uppercase();
        } else {
            out.extend(text.chars().flat_map(char::to_uppercase));
        }
    })
})
.strict();

static LOWER: Kernel = Kernel::new("lower", |args| rewrite(args, write_lower)).strict();

#[inline]
fn write_lower(text: &str, out: &mut String) {
    if text.is_ascii() {
        out.push_str(text);
        out.make_ascii_lowercase();
    } else if text.contains('Σ') {
        // Its lower case depends on whether it ends a word.
        out.push_str(&text.to_lowercase());
    } else {
        out.extend(text.chars().flat_map(char::to_lowercase));
    }
}

static INITCAP: Kernel = Kernel::new("initcap", |args| {
    let mut lower = String::new();
    rewrite(args, |text, out| {
        if text.is_ascii() {
            let mut last = ' ';
            return out.extend(text.bytes().map(|byte| {
                last =
                    char::from(0x7f & if last == ' ' { byte.to_ascii_uppercase() } else { byte.to_ascii_lowercase() });
                last
            }));
        }
        for (index, word) in text.split(' ').enumerate() {
            out.extend((index > 0).then_some(' '));
            let Some(first) = word.chars().next() else { continue };
            lower.clear();
            write_lower(word, &mut lower);
            write_title(first, out);
            out.push_str(&lower[first.to_lowercase().map(char::len_utf8).sum()..]);
        }
    })
})
.strict();

/// Unicode's title case, which the standard library lacks.
fn write_title(c: char, out: &mut String) {
    match c {
        '\0'..='\x7f' => out.push(c.to_ascii_uppercase()),
        'Ǆ'..='ǆ' => out.push('ǅ'),
        'Ǉ'..='ǉ' => out.push('ǈ'),
        'Ǌ'..='ǌ' => out.push('ǋ'),
        'Ǳ'..='ǳ' => out.push('ǲ'),
        'ŉ' => out.push_str("ʼN"),
        // Greek keeps the iota under a letter.
        'ᾀ'..='ᾯ' => out.extend(char::from_u32(u32::from(c) | 8)),
        'ᾳ' | 'ῃ' | 'ῳ' | 'ᾼ' | 'ῌ' | 'ῼ' => out.extend(char::from_u32(u32::from(c) & !0xF | 0xC)),
        // Georgian has capitals, but starts no word with one.
        '\u{10D0}'..='\u{10FF}' => out.push(c),
        _ => {
            let mut upper = c.to_uppercase();
            out.extend(upper.next());
            out.extend(upper.flat_map(char::to_lowercase));
        }
    }
}

static REVERSE: Kernel = Kernel::new("reverse", |args| match args.type_of(0) {
    Binary => args.try_map1(|bytes: &[u8]| Ok(Some(bytes.iter().rev().copied().collect::<Vec<u8>>()))),
    _ => rewrite(args, |text, out| out.extend(text.chars().rev())),
})
.strict();

static ASCII: Kernel =
    Kernel::new("ascii", |args| args.try_map1(|text: &str| Ok(Some(text.chars().next().map_or(0, |c| c as i32)))))
        .strict();

static CHR: Kernel = Kernel::new("chr", |args| {
    let codes = args.column::<i64>(0)?;
    args.write_strings(|row, out| {
        out.extend((codes.value(row) >= 0).then_some(char::from(codes.value(row) as u8)));
        Ok(true)
    })
})
.strict();

/// What each character becomes, where NUL is nothing.
struct Translation<'a> {
    to: &'a str,
    ascii: [char; 128],
    others: Vec<(char, char)>,
}

impl<'a> Translation<'a> {
    fn new(from: &str, to: &'a str) -> Self {
        let others: Vec<(char, char)> = from.chars().zip(to.chars().chain(std::iter::repeat('\0'))).collect();
        let mut ascii = std::array::from_fn(|code| char::from(code as u8));
        others.iter().rev().filter(|(old, _)| old.is_ascii()).for_each(|(old, new)| ascii[*old as usize] = *new);
        Self { to, ascii, others }
    }

    #[inline]
    fn apply(&self, c: char) -> Option<char> {
        match self.ascii.get(c as usize) {
            Some(new) if c != '\0' => Some(*new).filter(|new| *new != '\0'),
            _ => self
                .others
                .iter()
                .find(|(old, _)| *old == c)
                .map_or(Some(c), |(_, new)| Some(*new).filter(|new| *new != '\0')),
        }
    }
}

static TRANSLATE: Kernel = Kernel::new("translate", |args| {
    let (texts, targets) = (args.column::<&str>(0)?, args.column::<&str>(2)?);
    let mut translations = Prepared::new(args, 1, |from| Ok((from, Translation::new(from, ""))))?;
    args.write_strings(|row, out| {
        let (from, translation) = translations.get(row)?;
        if translation.to != targets.value(row) {
            *translation = Translation::new(from, targets.value(row));
        }
        out.extend(texts.value(row).chars().filter_map(|c| translation.apply(c)));
        Ok(true)
    })
})
.strict();

fn mask(mut call: Call) -> Result<Typed> {
    const NAMES: [&str; 5] = ["str", "upperChar", "lowerChar", "digitChar", "otherChar"];
    let positional = call.args.len();
    let defaults =
        [Typed::null(STRING), Typed::string("X"), Typed::string("x"), Typed::string("n"), Typed::null(STRING)];
    call.args.extend(defaults.into_iter().skip(positional));
    for (name, value) in std::mem::take(&mut call.named) {
        let Some(index) =
            NAMES.iter().position(|known| known.eq_ignore_ascii_case(&name)).filter(|index| *index >= positional)
        else {
            let message = format!("`mask` has no parameter `{name}` that is not yet given.");
            return Err(Error::analysis("UNRECOGNIZED_PARAMETER_NAME", message).suggesting(&name, NAMES));
        };
        call.args[index] = value;
    }
    expect_strings(&mut call)?;
    let mut masks = [None; 4];
    for (index, mask) in (1..).zip(&mut masks) {
        let given = call.fold_arg(index)?.constant_string().map(|text| text.parse::<char>()).transpose();
        *mask = given.map_err(|_| {
            mismatch("INPUT_SIZE_NOT_ONE", format!("`{}` of `mask` must be one character.", NAMES[index]))
        })?;
    }
    call.args.truncate(1);
    call.run_with(&MASK, &masks, STRING)
}

static MASK: Kernel = Kernel::prepared("mask", |setup| {
    let masks: [Option<char>; 4] = setup.parameters()?;
    let classes = regex::RegexSet::new([r"\p{Lu}", r"\p{Ll}", r"\p{Nd}", r"(?s:.)"]).map_err(Error::internal)?;
    let mask = move |c: char| {
        classes.matches(c.encode_utf8(&mut [0; 4])).iter().next().and_then(|class| masks[class]).unwrap_or(c)
    };
    let ascii: Vec<char> = ('\0'..='\x7f').map(&mask).collect();
    body(move |args| {
        rewrite(args, |text, out| {
            out.extend(text.chars().map(|c| ascii.get(c as usize).copied().unwrap_or_else(|| mask(c))))
        })
    })
})
.strict();

static SOUNDEX: Kernel = Kernel::new("soundex", |args| {
    // A vowel, 0, separates equal codes. H and W, 7, do not.
    let code = |byte: u8| {
        if byte.is_ascii_alphabetic() { b"01230127022455012623017202"[usize::from(byte & 31) - 1] } else { b'0' }
    };
    rewrite(args, |text, out| {
        let Some(first) = text.bytes().next().filter(u8::is_ascii_alphabetic) else { return out.push_str(text) };
        let mut last = code(first);
        let codes = text
            .bytes()
            .skip(1)
            .map(code)
            .filter(|code| *code != b'7' && std::mem::replace(&mut last, *code) != *code && *code != b'0');
        out.extend([first.to_ascii_uppercase()].into_iter().chain(codes).chain([b'0'; 3]).take(4).map(char::from));
    })
})
.strict();

static LUHN_CHECK: Kernel = Kernel::new("luhn_check", |args| {
    args.try_map1(|text: &str| {
        let terms = text
            .chars()
            .rev()
            .zip([1, 2].into_iter().cycle())
            .map(|(c, weight)| Some(u64::from(c.to_digit(10)?) * weight));
        let sum = terms.map(|term| term.map(|term| term / 10 + term % 10)).sum::<Option<u64>>();
        Ok(Some(!text.is_empty() && sum.is_some_and(|sum| sum % 10 == 0)))
    })
})
.strict();

static QUOTE: Kernel = Kernel::new("quote", |args| {
    rewrite(args, |text, out| {
        out.push('\'');
        out.extend(text.chars().flat_map(|c| (c == '\'').then_some('\\').into_iter().chain([c])));
        out.push('\'');
    })
})
.strict();
