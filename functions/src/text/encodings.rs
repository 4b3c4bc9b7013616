//! Between text and bytes: hexadecimal, Base64 and character sets.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use headrace_plan::DataType::{Binary, Boolean, Long};
use headrace_plan::{DataType, Error, Result};

use super::prepared::Prepared;
use super::views::Bytes;
use super::{STRING, STRING_OR_BINARY};
use crate::conditional::case_when;
use crate::errors::mismatch;
use crate::kernel::body;
use crate::{Call, Family, Function, Kernel, MANY, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("hex", 1, 1, |mut call| {
            call.cast_arg_to_any(0, &[Long, Binary, STRING])?;
            if *call.type_of(0) == STRING {
                Bytes::cast(&mut call, 0)?;
            }
            call.run(&HEX, STRING)
        }),
        Function::simple("unhex", &[STRING], &Binary, &UNHEX),
        Function::scalar("base64", 1, 1, |mut call| {
            Bytes::cast(&mut call, 0)?;
            call.run(&BASE64, STRING)
        }),
        Function::simple("unbase64", &[STRING], &Binary, &UNBASE64),
        Function::scalar("to_base32", 1, 1, |mut call| {
            Bytes::cast(&mut call, 0)?;
            call.run(&TO_BASE32, STRING)
        }),
        Function::simple("from_base32", &[STRING], &Binary, &FROM_BASE32),
        Function::scalar("to_binary try_to_binary", 1, 2, to_binary),
        Function::simple("encode", &[STRING, STRING], &Binary, &ENCODE),
        Function::scalar("decode", 2, MANY, decode),
        Function::scalar("is_valid_utf8", 1, 1, |call| check_utf8(call, Boolean))
            .differing("A string is always valid UTF-8, so only a binary argument can be invalid."),
        Function::scalar("make_valid_utf8 validate_utf8 try_validate_utf8", 1, 1, |call| check_utf8(call, STRING)),
    ],
    kernels: &[&HEX, &UNHEX, &BASE64, &UNBASE64, &TO_BASE32, &FROM_BASE32, &TO_BINARY, &ENCODE, &DECODE, &CHECK_UTF8],
};

pub const LOWER_HEX: &[u8; 16] = b"0123456789abcdef";
const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
pub const UPPER_HEX: &[u8; 16] = b"0123456789ABCDEF";

#[inline]
pub fn write_hex(bytes: &[u8], digits: &[u8; 16], out: &mut String) {
    let mut pairs = [[0; 2]; 32];
    for part in bytes.chunks(pairs.len()) {
        for (pair, byte) in pairs.iter_mut().zip(part) {
            *pair = [digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]];
        }
        out.push_str(str::from_utf8(pairs[..part.len()].as_flattened()).unwrap_or_default());
    }
}

static HEX: Kernel = Kernel::new("hex", |args| {
    if *args.type_of(0) == Long {
        let numbers = args.column::<i64>(0)?;
        return args.write_strings(|row, out| {
            write_hex(&numbers.value(row).to_be_bytes(), UPPER_HEX, out);
            out.drain(..(numbers.value(row) | 1).leading_zeros() as usize / 4);
            Ok(true)
        });
    }
    let bytes = Bytes::new(args, 0)?;
    args.write_strings(|row, out| {
        write_hex(bytes.value(row), UPPER_HEX, out);
        Ok(true)
    })
})
.strict();

/// An odd digit at the start is a byte of its own.
pub(super) fn read_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    for pair in text.rchunks(2).rev() {
        out.push(pair.iter().try_fold(0, |byte, digit| Some(byte << 4 | char::from(*digit).to_digit(16)? as u8))?);
    }
    Some(())
}

static UNHEX: Kernel = Kernel::new("unhex", |args| {
    let texts = args.column::<&str>(0)?;
    args.write_bytes(|row, out| Ok(read_hex(texts.value(row).as_bytes(), out).is_some()))
});

/// Like Java's, it reads text with or without padding.
const BASE64_CODEC: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// As MIME has it, a line holds 76 characters.
static BASE64: Kernel = Kernel::new("base64", |args| {
    let bytes = Bytes::new(args, 0)?;
    args.write_strings(|row, out| {
        for line in bytes.value(row).chunks(57) {
            out.push_str(if out.is_empty() { "" } else { "\r\n" });
            BASE64_CODEC.encode_string(line, out);
        }
        Ok(true)
    })
})
.strict();

/// Leaves out the characters that are not Base64, if `is_skipped` lets it.
fn read_base64(text: &str, is_skipped: fn(&u8) -> bool, kept: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
    kept.clear();
    kept.extend(text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte) || !is_skipped(byte)));
    let is_half_padded = kept.ends_with(b"=") && !kept.len().is_multiple_of(4);
    BASE64_CODEC.decode_vec(kept, out).ok().filter(|()| !is_half_padded)
}

fn not_encoded(text: &str, encoding: &str) -> Error {
    let message = format!("`{text}` is not valid {encoding}. Use `try_to_binary` to get NULL instead.");
    Error::runtime("CONVERSION_INVALID_INPUT", message)
}

static UNBASE64: Kernel = Kernel::new("unbase64", |args| {
    let (texts, mut kept) = (args.column::<&str>(0)?, Vec::new());
    args.write_bytes(|row, out| {
        read_base64(texts.value(row), |_| true, &mut kept, out)
            .map(|()| true)
            .ok_or_else(|| not_encoded(texts.value(row), "base64"))
    })
})
.strict()
.raising();

static TO_BASE32: Kernel = Kernel::new("to_base32", |args| {
    let bytes = Bytes::new(args, 0)?;
    args.write_strings(|row, out| {
        for group in bytes.value(row).chunks(5) {
            let bits = group.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)) << (40 - 8 * group.len());
            let digit = |index: usize| {
                if index * 5 < group.len() * 8 { BASE32[(bits >> (35 - 5 * index) & 31) as usize] } else { b'=' }
            };
            out.extend((0..8).map(digit).map(char::from));
        }
        Ok(true)
    })
})
.strict();

/// As Spark's decoder does, this skips what is not a digit, and makes a byte even of one digit.
static FROM_BASE32: Kernel = Kernel::new("from_base32", |args| {
    let (texts, mut digits) = (args.column::<&str>(0)?, Vec::new());
    args.write_bytes(|row, out| {
        let bytes = texts.value(row).bytes().take_while(|byte| *byte != b'=');
        digits.clear();
        digits.extend(bytes.filter_map(|byte| BASE32.iter().position(|digit| *digit == byte.to_ascii_uppercase())));
        for group in digits.chunks(8) {
            let bits = group.iter().fold(0, |bits, digit| bits << 5 | *digit as u64);
            let (count, spare) = if group.len() == 1 { (1, 2) } else { (group.len() * 5 / 8, group.len() * 5 % 8) };
            out.extend(&(bits >> spare).to_be_bytes()[8 - count..]);
        }
        Ok(true)
    })
})
.strict();

fn to_binary(mut call: Call) -> Result<Typed> {
    let is_try = call.name == "try_to_binary";
    call.default_arg(1, Typed::string("hex"));
    call.cast_args(&[STRING])?;
    let format = call.fold_arg(1)?.constant_string().map(|format| format.to_lowercase());
    call.args.truncate(1);
    match format.as_deref() {
        Some("utf-8" | "utf8") => call.semantics.cast(call.take(0), &Binary),
        Some(format @ ("hex" | "base64")) => call.run_with(&TO_BINARY, &(format, is_try), Binary),
        Some(other) if !is_try => Err(mismatch(
            "INVALID_ARG_VALUE",
            format!("The format of `to_binary` is hex, utf-8 or base64, not `{other}`."),
        )),
        _ => Ok(Typed::null(Binary)),
    }
}

static TO_BINARY: Kernel = Kernel::prepared("to_binary", |setup| {
    let (format, is_try): (String, bool) = setup.parameters()?;
    body(move |args| {
        let (texts, mut kept, is_hex) = (args.column::<&str>(0)?, Vec::new(), format == "hex");
        args.write_bytes(|row, out| {
            let text = texts.value(row);
            let read = if is_hex {
                read_hex(text.as_bytes(), out)
            } else {
                read_base64(text, u8::is_ascii_whitespace, &mut kept, out)
            };
            if read.is_some() || is_try { Ok(read.is_some()) } else { Err(not_encoded(text, &format)) }
        })
    })
})
.raising();

#[derive(Clone, Copy)]
enum Charset {
    /// Each byte is a code point, up to this one.
    Bytes(u8),
    Utf8,
    Utf16 {
        is_little_endian: bool,
        has_mark: bool,
    },
    Utf32,
}

impl Charset {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().as_str() {
            "US-ASCII" => Self::Bytes(0x7f),
            "ISO-8859-1" => Self::Bytes(0xff),
            "UTF-8" => Self::Utf8,
            "UTF-16" => Self::Utf16 { is_little_endian: false, has_mark: true },
            "UTF-16BE" => Self::Utf16 { is_little_endian: false, has_mark: false },
            "UTF-16LE" => Self::Utf16 { is_little_endian: true, has_mark: false },
            "UTF-32" => Self::Utf32,
            _ => {
                let known = "US-ASCII, ISO-8859-1, UTF-8, UTF-16, UTF-16BE, UTF-16LE or UTF-32";
                return Err(Error::runtime(
                    "INVALID_PARAMETER_VALUE",
                    format!("The character set must be {known}, not `{name}`."),
                ));
            }
        })
    }

    fn encode(self, text: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Bytes(last) => text
                .chars()
                .try_for_each(|c| u8::try_from(c).ok().filter(|byte| *byte <= last).map(|byte| out.push(byte)))?,
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Utf16 { is_little_endian, has_mark } => {
                let units = (has_mark && !text.is_empty()).then_some(0xFEFF).into_iter().chain(text.encode_utf16());
                out.extend(units.flat_map(if is_little_endian { u16::to_le_bytes } else { u16::to_be_bytes }));
            }
            Self::Utf32 => out.extend(text.chars().flat_map(|c| u32::from(c).to_be_bytes())),
        }
        Some(())
    }

    fn decode(self, bytes: &[u8], out: &mut String) -> Option<()> {
        match self {
            Self::Bytes(last) => bytes.iter().try_for_each(|byte| (*byte <= last).then(|| out.push(char::from(*byte)))),
            Self::Utf8 => str::from_utf8(bytes).ok().map(|text| out.push_str(text)),
            Self::Utf16 { is_little_endian, has_mark } => {
                let (is_little_endian, bytes) = match bytes {
                    [0xFF, 0xFE, rest @ ..] if has_mark => (true, rest),
                    [0xFE, 0xFF, rest @ ..] if has_mark => (false, rest),
                    _ => (is_little_endian, bytes),
                };
                let (units, []) = bytes.as_chunks() else { return None };
                let units =
                    units.iter().copied().map(if is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes });
                char::decode_utf16(units).try_for_each(|c| c.ok().map(|c| out.push(c)))
            }
            Self::Utf32 => {
                let (units, []) = bytes.as_chunks() else { return None };
                let (is_little_endian, units) = match units {
                    [[0xFF, 0xFE, 0, 0], rest @ ..] => (true, rest),
                    [[0, 0, 0xFE, 0xFF], rest @ ..] | rest => (false, rest),
                };
                let mut codes =
                    units.iter().copied().map(if is_little_endian { u32::from_le_bytes } else { u32::from_be_bytes });
                codes.try_for_each(|code| char::from_u32(code).map(|c| out.push(c)))
            }
        }
    }
}

fn uncodable(function: &str, charset: &str) -> Error {
    Error::runtime(
        "MALFORMED_CHARACTER_CODING",
        format!("`{function}` was given a value that is not valid in {charset}."),
    )
}

static ENCODE: Kernel = Kernel::new("encode", |args| {
    let (texts, names, mut charsets) =
        (args.column::<&str>(0)?, args.column::<&str>(1)?, Prepared::new(args, 1, Charset::named)?);
    args.write_bytes(|row, out| {
        charsets
            .get(row)?
            .encode(texts.value(row), out)
            .map(|()| true)
            .ok_or_else(|| uncodable("encode", names.value(row)))
    })
})
.strict()
.raising();

static DECODE: Kernel = Kernel::new("decode", |args| {
    let (bytes, names, mut charsets) =
        (Bytes::new(args, 0)?, args.column::<&str>(1)?, Prepared::new(args, 1, Charset::named)?);
    args.write_strings(|row, out| {
        charsets
            .get(row)?
            .decode(bytes.value(row), out)
            .map(|()| true)
            .ok_or_else(|| uncodable("decode", names.value(row)))
    })
})
.strict()
.raising();

/// `decode(bytes, charset)`, or `decode(value, search, result, ..., default)`.
fn decode(mut call: Call) -> Result<Typed> {
    if call.args.len() == 2 {
        Bytes::cast(&mut call, 0)?;
        call.cast_arg(1, &STRING)?;
        return call.run(&DECODE, STRING);
    }
    let (pairs, default) = call.args[1..].as_chunks::<2>();
    let branch = |[search, result]: &[Typed; 2]| {
        Ok((call.semantics.call("<=>", vec![call.args[0].clone(), search.clone()])?, result.clone()))
    };
    let otherwise = default.first().cloned().unwrap_or_else(|| Typed::null(STRING));
    case_when(pairs.iter().map(branch).collect::<Result<_>>()?, Some(otherwise), call.semantics)
}

fn check_utf8(mut call: Call, result: DataType) -> Result<Typed> {
    call.cast_arg_to_any(0, STRING_OR_BINARY)?;
    Bytes::cast(&mut call, 0)?;
    let name = call.name;
    call.run_with(&CHECK_UTF8, &name, result)
}

static CHECK_UTF8: Kernel = Kernel::prepared("check_utf8", |setup| {
    let function: String = setup.parameters()?;
    body(move |args| {
        let bytes = Bytes::new(args, 0)?;
        let text = |row| str::from_utf8(bytes.value(row));
        let invalid = |_| Error::runtime("INVALID_UTF8_STRING", "`validate_utf8` was given bytes that are not UTF-8.");
        match function.as_str() {
            "is_valid_utf8" => args.map_rows(|row| Ok(Some(text(row).is_ok()))),
            "make_valid_utf8" => args.map_rows(|row| Ok(Some(String::from_utf8_lossy(bytes.value(row))))),
            "validate_utf8" => args.map_rows(|row| text(row).map(Some).map_err(invalid)),
            _ => args.map_rows(|row| Ok(text(row).ok())),
        }
    })
})
.raising();
