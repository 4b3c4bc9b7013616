//! `format_number`, by Java's `DecimalFormat`.

use arrow::array::ArrayRef;
use headrace_plan::DataType::{Decimal, Double, Int, Long, Null};
use headrace_plan::{Error, Result};

use super::STRING;
use super::digits::{Layout, Magnitude};
use super::prepared::Prepared;
use crate::{Args, Call, Family, Function, Kernel, Typed};

/// The most decimal places that Java prints for a double.
const MAX_PLACES: usize = 340;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("format_number", 2, 2, format_number).differing("A pattern with an exponent is refused.")
    ],
    kernels: &[&FORMAT_NUMBER],
};

fn format_number(mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        Decimal(..) => {}
        number if number.is_integral() => call.force_arg(0, &Long)?,
        number if number.is_floating() || *number == Null => call.force_arg(0, &Double)?,
        _ => return Err(call.wrong_type(0, "a number")),
    }
    match call.type_of(1) {
        Int | &STRING => {}
        Null => call.force_arg(1, &Int)?,
        _ => return Err(call.wrong_type(1, "an INT or a pattern")),
    }
    call.run(&FORMAT_NUMBER, STRING)
}

static FORMAT_NUMBER: Kernel = Kernel::new("format_number", |args| match *args.type_of(0) {
    Decimal(_, scale) => format_all(args, |format, unscaled: i128, out| format.write_decimal(unscaled, scale, out)),
    Long => format_all(args, |format, value: i64, out| format.write_decimal(value.into(), 0, out)),
    _ => format_all(args, DecimalFormat::write_double),
});

fn format_all<'a, T: crate::kernel::Input<'a>>(
    args: &'a Args,
    write: impl Fn(&DecimalFormat, T, &mut String),
) -> Result<ArrayRef> {
    let values = args.column::<T>(0)?;
    if *args.type_of(1) == STRING {
        let mut formats = Prepared::new(args, 1, DecimalFormat::new)?;
        return args.write_strings(|row, out| {
            formats.get(row).map(|format| write(format, values.value(row), out)).map(|()| true)
        });
    }
    let (places, mut format) = (args.column::<i32>(1)?, DecimalFormat::new("")?);
    args.write_strings(|row, out| {
        let Ok(places) = usize::try_from(places.value(row)) else { return Ok(false) };
        (format.layout.fraction, format.places) = (places.min(MAX_PLACES), places.min(MAX_PLACES));
        write(&format, values.value(row), out);
        Ok(true)
    })
}

struct DecimalFormat {
    /// The text before and after a positive number, then those of a negative one.
    affixes: [[String; 2]; 2],
    layout: Layout,
    /// The most digits after the point.
    places: usize,
    /// 2 for a percentage, and 3 for a per mille.
    shift: i32,
}

/// One side of a pattern's `;`.
#[derive(Default)]
struct Subpattern {
    affixes: [String; 2],
    digits: String,
    shift: i32,
}

impl DecimalFormat {
    fn new(pattern: &str) -> Result<Self> {
        let invalid = || Error::failed(format!("`{pattern}` is not a number pattern, such as `#,##0.00`."));
        let mut chars = if pattern.is_empty() { "#,##0" } else { pattern }.chars().peekable();
        let Subpattern { affixes, digits, shift } = Subpattern::read(&mut chars)?;
        let negative = Some(Subpattern::read(&mut chars)?.affixes)
            .filter(|own| *own != affixes && own.iter().any(|text| !text.is_empty()));
        let negative = negative.unwrap_or_else(|| [format!("-{}", affixes[0]), affixes[1].clone()]);

        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let plain = digits.replace([',', '.'], "");
        if fraction.contains([',', '.'])
            || whole.ends_with(',')
            || plain.trim_matches('#').contains('#')
            || whole.contains("0#")
            || fraction.starts_with('#') && fraction.contains('0')
        {
            return Err(invalid());
        }
        let zeros = |text: &str| text.matches('0').count();
        // Java reads `#.#` as `0.#`, and `.#` as `.0`.
        let implies_zero = digits.contains('.') && !digits.contains('0');
        let layout = Layout {
            whole: zeros(whole).max(usize::from(implies_zero && !whole.is_empty())),
            fraction: zeros(fraction).max(usize::from(implies_zero && whole.is_empty() && !fraction.is_empty())),
            group: whole.rsplit_once(',').map_or(0, |(_, last)| last.len()),
            always_has_point: digits.ends_with('.'),
        };
        Ok(Self { affixes: [affixes, negative], layout, places: fraction.len(), shift })
    }

    fn write_decimal(&self, unscaled: i128, scale: u8, out: &mut String) {
        let magnitude = Magnitude::of_decimal(unscaled, scale).times_power_of_ten(self.shift);
        self.write(unscaled < 0, out, |out| {
            magnitude.rounded(self.places as i32, |kept| kept % 2 == 1).write(self.layout, out)
        });
    }

    fn write_double(&self, value: f64, out: &mut String) {
        let value = value * 10f64.powi(self.shift);
        if value.is_nan() {
            return out.push_str("NaN");
        }
        // What prints as a tie is decided by the exact binary value.
        let raises_tie =
            |kept: u128| !format!("{:.*}", self.places, value.abs()).ends_with(char::from(b'0' + (kept % 10) as u8));
        self.write(value.is_sign_negative(), out, |out| match value.is_finite() {
            true => Magnitude::of_double(value).rounded(self.places as i32, raises_tie).write(self.layout, out),
            false => out.push('∞'),
        });
    }

    fn write(&self, is_negative: bool, out: &mut String, write_digits: impl FnOnce(&mut String)) {
        let [prefix, suffix] = &self.affixes[usize::from(is_negative)];
        out.push_str(prefix);
        write_digits(out);
        out.push_str(suffix);
    }
}

impl Subpattern {
    fn read(chars: &mut std::iter::Peekable<std::str::Chars>) -> Result<Self> {
        let (mut this, mut is_quoted) = (Self::default(), false);
        while let Some(c) = chars.next() {
            let affix = &mut this.affixes[usize::from(!this.digits.is_empty())];
            match c {
                '\'' if chars.next_if_eq(&'\'').is_none() => is_quoted = !is_quoted,
                _ if is_quoted => affix.push(c),
                ';' => break,
                '#' | '0' | ',' | '.' => this.digits.push(c),
                'E' if affix.is_empty() && !this.digits.is_empty() => {
                    return Err(Error::unsupported(
                        "Headrace's `format_number` does not take a pattern with an exponent.",
                    ));
                }
                '¤' => affix.push_str(if chars.next_if_eq(&'¤').is_some() { "USD" } else { "$" }),
                '%' | '‰' => {
                    affix.push(c);
                    this.shift = if c == '%' { 2 } else { 3 };
                }
                _ => affix.push(c),
            }
        }
        Ok(this)
    }
}
