//! `printf` and `format`, whose placeholders both come down to one [`Spec`].

use std::iter::repeat_n;

use headrace_plan::{DataType, Error, Result};

use super::constant_text;
use super::print::{append, widen_exponent, write_float};
use super::read::take_number;
use crate::kernel::body;
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

pub(super) static FAMILY: Family =
    Family { functions: &[Function::scalar("printf format", 1, MANY, build)], kernels: &[&FORMAT] };

/// A width or a precision has at most this many digits.
const MAX_DIGITS: usize = 4;

#[derive(Default)]
struct Spec {
    /// The text before the placeholder.
    prefix: String,
    argument: usize,
    fill: Option<char>,
    align: Option<char>,
    sign: Option<char>,
    zeros: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

struct Template {
    specs: Vec<Spec>,
    suffix: String,
}

fn take_any(text: &mut &str, choices: &str) -> Option<char> {
    let first = text.chars().next().filter(|c| choices.contains(*c))?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

fn take_count(text: &mut &str) -> Option<usize> {
    take_number(text, MAX_DIGITS).map(|count| count as usize)
}

impl Template {
    fn parse(mut text: &str, is_printf: bool) -> Option<Self> {
        let (mut specs, mut literal) = (Vec::new(), String::new());
        let marks: &[char] = if is_printf { &['%'] } else { &['{', '}'] };
        while let Some(c) = text.chars().next() {
            text = &text[c.len_utf8()..];
            if !marks.contains(&c) || take_any(&mut text, c.encode_utf8(&mut [0; 4])).is_some() {
                literal.push(c);
                continue;
            }
            let mut spec = Spec { prefix: std::mem::take(&mut literal), argument: specs.len(), ..Spec::default() };
            match c {
                '%' => spec.read_printf(&mut text)?,
                '{' => spec.read_braces(&mut text)?,
                _ => return None,
            }
            specs.push(spec);
        }
        Some(Self { specs, suffix: literal })
    }
}

impl Spec {
    /// `%[n$][flags][width][.precision]kind`.
    fn read_printf(&mut self, text: &mut &str) -> Option<()> {
        let mut after = *text;
        if let Some(number) = take_count(&mut after)
            && take_any(&mut after, "$").is_some()
        {
            (self.argument, *text) = (number.checked_sub(1)?, after);
        }
        self.align = Some('>');
        while let Some(flag) = take_any(text, "-+ 0,_'") {
            match flag {
                '-' => self.align = Some('<'),
                '+' | ' ' => self.sign = Some(flag),
                '0' => self.zeros = true,
                _ => self.grouping = Some(flag),
            }
        }
        self.read_sizes(text)?;
        while take_any(text, "lh").is_some() {}
        self.kind = Some(take_any(text, "diuxXofFeEgGs")?);
        Some(())
    }

    /// `{[n][:[[fill]align][sign][0][width][grouping][.precision][kind]]}`.
    fn read_braces(&mut self, text: &mut &str) -> Option<()> {
        self.argument = take_count(text).unwrap_or(self.argument);
        if take_any(text, ":").is_some() {
            let mut chars = text.chars();
            if let (Some(fill), Some('<' | '>' | '^')) = (chars.next(), chars.next()) {
                (self.fill, *text) = (Some(fill), &text[fill.len_utf8()..]);
            }
            self.align = take_any(text, "<>^");
            self.sign = take_any(text, "+ ");
            self.zeros = take_any(text, "0").is_some();
            self.read_sizes(text)?;
            self.kind = take_any(text, "dxXobfFeEgGs");
        }
        take_any(text, "}").map(drop)
    }

    fn read_sizes(&mut self, text: &mut &str) -> Option<()> {
        self.width = take_count(text).unwrap_or(0);
        self.grouping = take_any(text, ",_'").or(self.grouping);
        if take_any(text, ".").is_some() {
            self.precision = Some(take_count(text)?);
        }
        Some(())
    }

    fn write_integer(&self, magnitude: u64, out: &mut String) {
        let digits = self.precision.unwrap_or(0);
        match self.kind {
            Some('x') => append(out, format_args!("{magnitude:0digits$x}")),
            Some('X') => append(out, format_args!("{magnitude:0digits$X}")),
            Some('o') => append(out, format_args!("{magnitude:0digits$o}")),
            Some('b') => append(out, format_args!("{magnitude:0digits$b}")),
            _ => append(out, format_args!("{magnitude:0digits$}")),
        }
    }

    fn write_double(&self, magnitude: f64, out: &mut String) {
        let digits = self.precision.unwrap_or(6);
        match self.kind.map(|kind| kind.to_ascii_lowercase()) {
            _ if !magnitude.is_finite() => write_float(out, magnitude),
            None if self.precision.is_none() => write_float(out, magnitude),
            Some('f') => append(out, format_args!("{magnitude:.digits$}")),
            Some('e') => append(out, format_args!("{magnitude:.digits$e}")),
            _ => {
                let places = digits.saturating_sub(1);
                let scientific = format!("{magnitude:.places$e}");
                let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
                let tidy = |number: &str| {
                    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
                        .to_owned()
                };
                match exponent
                    .parse::<isize>()
                    .ok()
                    .filter(|exponent| *exponent >= -4)
                    .and_then(|exponent| places.checked_add_signed(-exponent))
                {
                    Some(places) => *out += &tidy(&format!("{magnitude:.places$}")),
                    None => append(out, format_args!("{}e{exponent}", tidy(mantissa))),
                }
            }
        }
        widen_exponent(out, 0);
        if self.kind.is_some_and(|kind| kind.is_ascii_uppercase()) {
            out.make_ascii_uppercase();
        }
    }

    /// Adds the grouping, sign and padding to `digits`. `is_negative` is `None` for text.
    fn finish(&self, digits: &mut String, is_negative: Option<bool>, out: &mut String) {
        if let (Some(separator), Some(_)) = (self.grouping, is_negative) {
            let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
            (1..whole).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, separator));
        }
        let sign = is_negative.and_then(|is_negative| if is_negative { Some('-') } else { self.sign });
        let gap = self.width.saturating_sub(digits.chars().count() + usize::from(sign.is_some()));
        let (before, zeros) = match self.align.unwrap_or(if is_negative.is_some() { '>' } else { '<' }) {
            '<' => (0, 0),
            '^' => (gap / 2, 0),
            _ if self.zeros && is_negative.is_some() => (0, gap),
            _ => (gap, 0),
        };
        let fill = self.fill.unwrap_or(' ');
        out.extend(repeat_n(fill, before).chain(sign).chain(repeat_n('0', zeros)));
        out.push_str(digits);
        out.extend(repeat_n(fill, gap - before - zeros));
    }

    fn write(&self, args: &Args, row: usize, digits: &mut String, out: &mut String) -> Result<()> {
        digits.clear();
        let is_negative = match args.type_of(self.argument) {
            DataType::Long => {
                let value = args.column::<i64>(self.argument)?.value(row);
                self.write_integer(value.unsigned_abs(), digits);
                Some(value < 0)
            }
            DataType::Double => {
                let value = args.column::<f64>(self.argument)?.value(row);
                self.write_double(value.abs(), digits);
                Some(value.is_sign_negative() && !value.is_nan())
            }
            _ => {
                digits.extend(
                    args.column::<&str>(self.argument)?.value(row).chars().take(self.precision.unwrap_or(usize::MAX)),
                );
                None
            }
        };
        out.push_str(&self.prefix);
        self.finish(digits, is_negative, out);
        Ok(())
    }
}

fn template(text: &str, is_printf: bool) -> Result<Template> {
    Template::parse(text, is_printf)
        .ok_or_else(|| Error::unsupported(format!("The format '{text}' has a placeholder that Headrace cannot read.")))
}

fn build(mut call: Call) -> Result<Typed> {
    let (text, is_printf) = (constant_text(&call, 0)?, call.name == "printf");
    call.args.remove(0);
    for index in 0..call.args.len() {
        let stored = match call.type_of(index) {
            integer if integer.is_integral() => DataType::Long,
            number if number.is_numeric() => DataType::Double,
            _ => DataType::String,
        };
        call.force_arg(index, &stored)?;
    }
    for Spec { argument, kind, .. } in template(&text, is_printf)?.specs {
        let kinds = match call.args.get(argument).map(|value| &value.data_type) {
            None => return Err(Error::invalid(format!("The format '{text}' needs more arguments than it was given."))),
            Some(DataType::Long) => "diuxXob",
            Some(DataType::Double) => "fFeEgG",
            Some(_) => "s",
        };
        if let Some(kind) = kind.filter(|kind| {
            !kinds.contains(*kind) && !call.args[argument].as_literal().is_some_and(|value| value.is_null())
        }) {
            return Err(Error::invalid(format!(
                "`{kind}` in the format '{text}' does not suit the type of value {}.",
                argument + 1
            )));
        }
    }
    call.run_with(&FORMAT, &(text, is_printf), DataType::String)
}

static FORMAT: Kernel = Kernel::prepared("duckdb_format", |setup| {
    let (text, is_printf): (String, bool) = setup.parameters()?;
    let Template { specs, suffix } = template(&text, is_printf)?;
    body(move |args| {
        let mut digits = String::new();
        args.write_strings(|row, out| {
            specs.iter().try_for_each(|spec| spec.write(args, row, &mut digits, out))?;
            out.push_str(&suffix);
            Ok(true)
        })
    })
})
.strict();
