//! `format_string` and `printf`, by Java's `Formatter`.

use std::fmt::Write;

use headrace_plan::DataType::{
    Boolean, Byte, Date, DayTimeInterval, Decimal, Double, Float, Int, Long, Null, Short, Timestamp, TimestampNtz,
    YearMonthInterval,
};
use headrace_plan::{Error, Result};

use super::STRING;
use super::digits::{Layout, Magnitude};
use super::prepared::Prepared;
use crate::cast::format::{write_double, write_float, write_integer, write_java_decimal};
use crate::kernel::Input;
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

/// The greatest width or precision.
const MAX_WIDTH: usize = 10_000;

pub(super) static FAMILY: Family = Family {
    functions: &[Function::scalar("format_string printf", 1, MANY, format_string)
        .differing("The conversions `%a`, `%h` and `%t`, and binary or nested arguments, are refused.")],
    kernels: &[&FORMAT_STRING],
};

fn format_string(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &STRING)?;
    if call.args[0].constant_string().is_some_and(|format| format.contains("%0$")) {
        return Err(Error::analysis(
            "INVALID_PARAMETER_VALUE",
            "Arguments in a format count from 1, so `%0$` names none.",
        ));
    }
    call.run(&FORMAT_STRING, STRING)
}

static FORMAT_STRING: Kernel = Kernel::new("format_string", |args| {
    let (formats, mut pieces) = (args.column::<&str>(0)?, Prepared::new(args, 0, parse)?);
    let readers = (1..args.count()).map(|index| reader(args, index)).collect::<Result<Vec<_>>>()?;
    args.write_all_strings(|row, out| {
        let Some(format) = formats.get(row) else { return Ok(false) };
        for piece in pieces.get(row)? {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Value(specifier) => {
                    let value = readers.get(specifier.argument).map(|read| read(row));
                    value.and_then(|value| specifier.write(value, out)).ok_or_else(|| {
                        let (conversion, number) = (specifier.conversion, specifier.argument + 1);
                        Error::failed(format!(
                            "In the format `{format}`, `%{conversion}` lacks a value {number} of a type that it takes."
                        ))
                    })?;
                }
            }
        }
        Ok(true)
    })
});

/// Spark passes dates, timestamps and intervals as the integers that it stores.
#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Boolean(bool),
    /// With its width in bits.
    Integer(i64, u32),
    Float(f32),
    Double(f64),
    Decimal(i128, u8),
    Text(&'a str),
}

type Reader<'a> = Box<dyn Fn(usize) -> Value<'a> + 'a>;

fn reader<'a>(args: &'a Args, index: usize) -> Result<Reader<'a>> {
    fn of<'a, T: Input<'a> + 'a>(
        args: &'a Args,
        index: usize,
        wrap: impl Fn(T) -> Value<'a> + 'a,
    ) -> Result<Reader<'a>> {
        let column = args.column::<T>(index)?;
        Ok(Box::new(move |row| column.get(row).map_or(Value::Null, &wrap)))
    }
    match *args.type_of(index) {
        Null => Ok(Box::new(|_| Value::Null)),
        Boolean => of(args, index, Value::Boolean),
        Byte => of(args, index, |value: i8| Value::Integer(value.into(), 8)),
        Short => of(args, index, |value: i16| Value::Integer(value.into(), 16)),
        Int | Date | YearMonthInterval(..) => of(args, index, |value: i32| Value::Integer(value.into(), 32)),
        Long | Timestamp | TimestampNtz | DayTimeInterval(..) => of(args, index, |value| Value::Integer(value, 64)),
        Float => of(args, index, Value::Float),
        Double => of(args, index, Value::Double),
        Decimal(_, scale) => of(args, index, move |unscaled| Value::Decimal(unscaled, scale)),
        STRING => of(args, index, Value::Text),
        ref other => Err(Error::unsupported(format!("`format_string` cannot format a {other}. Cast it to a string."))),
    }
}

enum Piece<'a> {
    Text(&'a str),
    Value(Specifier<'a>),
}

struct Specifier<'a> {
    argument: usize,
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

fn parse(format: &str) -> Result<Vec<Piece<'_>>> {
    let invalid = || Error::failed(format!("The format `{format}` has an invalid `%`. Write `%%` for a percent sign."));
    let (mut pieces, mut rest, mut next, mut previous) = (Vec::new(), format, 0, None);
    while let Some((text, after)) = rest.split_once('%') {
        pieces.push(Piece::Text(text));
        let end = after.find(|c: char| c.is_ascii_alphabetic() || c == '%').ok_or_else(invalid)?;
        let (options, conversion) = (&after[..end], char::from(after.as_bytes()[end]));
        rest = &after[end + 1..];
        match conversion {
            '%' if options.is_empty() => pieces.push(Piece::Text("%")),
            'n' if options.is_empty() => pieces.push(Piece::Text("\n")),
            'a' | 'A' | 'h' | 'H' | 't' | 'T' => {
                return Err(Error::unsupported(format!("Headrace lacks the conversion `%{conversion}`.")));
            }
            _ => {
                let specifier = Specifier::parse(options, conversion, &mut next, previous).ok_or_else(invalid)?;
                previous = Some(specifier.argument);
                pieces.push(Piece::Value(specifier));
            }
        }
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

impl<'a> Specifier<'a> {
    /// `options` is what stands between the `%` and the conversion.
    fn parse(options: &'a str, conversion: char, next: &mut usize, previous: Option<usize>) -> Option<Self> {
        let number = |digits: &str| {
            digits.parse::<usize>().ok().filter(|number| *number <= MAX_WIDTH && !digits.starts_with('+'))
        };
        let (position, options) =
            options.split_once('$').map_or((None, options), |(position, rest)| (Some(position), rest));
        let (flags, sizes) = options.split_at(options.find(|c| !"-#+ 0,(<".contains(c)).unwrap_or(options.len()));
        let (width, precision) = match sizes.split_once('.') {
            Some((width, precision)) => (width, Some(number(precision)?)),
            None => (sizes, None),
        };
        let width = if width.is_empty() { 0 } else { number(width)? };
        let (allowed, takes_precision) = match conversion {
            's' | 'S' | 'b' | 'B' => ("-<", true),
            'c' | 'C' => ("-<", false),
            'd' => ("-+ 0,(<", false),
            'o' | 'x' | 'X' => ("-#0<", false),
            'e' | 'E' => ("-#+ 0(<", true),
            'f' => ("-#+ 0,(<", true),
            'g' | 'G' => ("-+ 0,(<", true),
            _ => return None,
        };
        let has = |flag| flags.contains(flag);
        let clashes = (has('-') && has('0')) || (has('+') && has(' ')) || (width == 0 && (has('-') || has('0')));
        if clashes
            || !flags.chars().all(|flag| allowed.contains(flag) && flags.matches(flag).count() == 1)
            || (precision.is_some() && !takes_precision)
        {
            return None;
        }
        let argument = match position {
            _ if has('<') => previous?,
            Some(position) => number(position)?.checked_sub(1)?,
            None => std::mem::replace(next, *next + 1),
        };
        Some(Self { argument, flags, width, precision, conversion })
    }

    fn has(&self, flag: char) -> bool {
        self.flags.chars().any(|given| given == flag)
    }

    /// `None` if the conversion does not take the value's type.
    fn write(&self, value: Value, out: &mut String) -> Option<()> {
        let start = out.len();
        let conversion = self.conversion.to_ascii_lowercase();
        match (conversion, value) {
            ('b', _) => self.write_text(Value::Boolean(!matches!(value, Value::Null | Value::Boolean(false))), out),
            ('s', _) | (_, Value::Null) => self.write_text(value, out),
            ('c', Value::Integer(code, ..=32)) => out.push(char::from_u32(code.try_into().ok()?)?),
            ('d', Value::Integer(value, _)) => self
                .write_signed(value < 0, out, |out| Magnitude::of_decimal(value.into(), 0).write(self.layout(0), out)),
            ('o' | 'x', Value::Integer(value, bits)) => {
                let unsigned = value as u64 & (u64::MAX >> (64 - bits));
                out.push_str(if !self.has('#') {
                    ""
                } else if conversion == 'x' {
                    "0x"
                } else {
                    "0"
                });
                let digits = out.len();
                if conversion == 'x' { write!(out, "{unsigned:x}") } else { write!(out, "{unsigned:o}") }.ok()?;
                self.pad(start, digits, '0', self.has('0'), out);
            }
            ('e' | 'f' | 'g', Value::Float(value)) => self.write_double(value.into(), out),
            ('e' | 'f' | 'g', Value::Double(value)) => self.write_double(value, out),
            _ => return None,
        }
        if self.conversion != conversion {
            let upper = out.split_off(start).to_uppercase();
            out.push_str(&upper);
        }
        self.pad(start, if self.has('-') { out.len() } else { start }, ' ', true, out);
        Some(())
    }

    /// Widens the text from `start` on, by inserting `filler` at `at`.
    fn pad(&self, start: usize, at: usize, filler: char, applies: bool, out: &mut String) {
        if applies && self.width > 0 {
            (out[start..].encode_utf16().count()..self.width).for_each(|_| out.insert(at, filler));
        }
    }

    fn write_text(&self, value: Value, out: &mut String) {
        let start = out.len();
        match value {
            Value::Null => out.push_str("null"),
            Value::Boolean(value) => out.push_str(if value { "true" } else { "false" }),
            Value::Integer(value, _) => write_integer(out, value),
            Value::Float(value) => write_float(out, value),
            Value::Double(value) => write_double(out, value),
            Value::Decimal(unscaled, scale) => write_java_decimal(out, unscaled, scale),
            Value::Text(text) => out.push_str(text),
        }
        // Java counts UTF-16 units, and writes half of a pair as `?`.
        if let Some(most) = self.precision {
            let kept: Vec<u16> = out.split_off(start).encode_utf16().take(most).collect();
            out.extend(char::decode_utf16(kept).map(|c| c.unwrap_or('?')));
        }
    }

    fn write_signed(&self, is_negative: bool, out: &mut String, write_digits: impl FnOnce(&mut String)) {
        let (start, is_bracketed) = (out.len(), is_negative && self.has('('));
        out.extend(if is_negative {
            Some(if is_bracketed { '(' } else { '-' })
        } else {
            ['+', ' '].into_iter().find(|sign| self.has(*sign))
        });
        let digits = out.len();
        write_digits(out);
        out.extend(is_bracketed.then_some(')'));
        self.pad(start, digits, '0', self.has('0') && out.as_bytes()[digits].is_ascii_digit(), out);
    }

    fn write_double(&self, value: f64, out: &mut String) {
        if value.is_nan() {
            return out.push_str("NaN");
        }
        self.write_signed(value.is_sign_negative(), out, |out| {
            if value.is_finite() { self.write_real(Magnitude::of_double(value), out) } else { out.push_str("Infinity") }
        });
    }

    fn write_real(&self, magnitude: Magnitude, out: &mut String) {
        let (precision, conversion) = (self.precision.unwrap_or(6) as i32, self.conversion.to_ascii_lowercase());
        if conversion == 'f' {
            return magnitude.rounded(precision, |_| true).write(self.layout(precision), out);
        }
        let places = if conversion == 'g' { precision.max(1) - 1 } else { precision };
        let rounded = magnitude.rounded(places - magnitude.order(), |_| true);
        let order = rounded.order();
        if conversion == 'g' && (-4..=places).contains(&order) {
            return rounded.write(self.layout(places - order), out);
        }
        rounded.times_power_of_ten(-order).write(self.layout(places), out);
        let _infallible = write!(out, "e{order:+03}");
    }

    fn layout(&self, places: i32) -> Layout {
        Layout {
            whole: 1,
            fraction: places as usize,
            group: if self.has(',') { 3 } else { 0 },
            always_has_point: self.has('#'),
        }
    }
}
