//! `to_number` and `to_char`, with patterns such as `S$9,990.00`.

use headrace_plan::DataType::{Binary, Date, Decimal, Time, Timestamp, TimestampNtz};
use headrace_plan::{DataType, Error, Result};

use super::STRING;
use super::digits::{Layout, Magnitude};
use crate::coercion::as_decimal;
use crate::kernel::body;
use crate::{Call, Family, Function, Kernel, Naming, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("to_number try_to_number", 2, 2, to_number),
        Function::scalar("to_char to_varchar", 2, 2, to_char).named(to_char_name),
    ],
    kernels: &[&TO_NUMBER, &TO_CHAR],
};

/// Spark shows the function that does the work.
fn to_char_name(naming: &Naming) -> String {
    let shown = |function| if naming.name == "to_varchar" { naming.name } else { function };
    match (naming.types.first(), naming.arg(1)) {
        (Some(Date | Time | Timestamp | TimestampNtz), _) => naming.as_call("date_format", &[]),
        (Some(Binary), format @ ("hex" | "base64")) => format!("{}({})", shown(format), naming.arg(0)),
        (Some(Binary), _) => naming.as_call(shown("decode"), &[]),
        _ => naming.as_call("to_char", &[]),
    }
}

/// Takes the second argument; `None` if it is NULL.
fn take_pattern(call: &mut Call) -> Result<Option<String>> {
    call.cast_arg(1, &STRING)?;
    let pattern = call.fold_arg(1)?.constant_string();
    call.args.truncate(1);
    Ok(pattern)
}

fn to_number(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &STRING)?;
    let Some(text) = take_pattern(&mut call)? else { return Ok(Typed::null(Decimal(10, 0))) };
    let pattern = Pattern::new(&text)?;
    let precision =
        u8::try_from(pattern.whole + pattern.fraction).ok().filter(|digits| *digits <= DataType::MAX_PRECISION);
    let precision = precision
        .ok_or_else(|| Error::analysis("DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", "A number has at most 38 digits."))?;
    let is_try = call.name == "try_to_number";
    call.run_with(&TO_NUMBER, &(text, is_try), Decimal(precision, pattern.fraction as u8))
}

static TO_NUMBER: Kernel = Kernel::prepared("to_number", |setup| {
    let (format, is_try): (String, bool) = setup.parameters()?;
    let pattern = Pattern::new(&format)?;
    body(move |args| {
        args.try_map1(|text: &str| match pattern.read(text) {
            None if !is_try => Err(Error::runtime(
                "INVALID_FORMAT",
                format!(
                    "`{text}` does not match the number pattern `{format}`. Use `try_to_number` to get NULL instead."
                ),
            )),
            number => Ok(number),
        })
    })
})
.raising();

fn to_char(mut call: Call) -> Result<Typed> {
    let semantics = call.semantics;
    match call.type_of(0) {
        Date | Time | Timestamp | TimestampNtz => return semantics.call("date_format", call.args),
        Binary => {
            return match take_pattern(&mut call)?.map(|format| format.to_lowercase()).as_deref().map(str::trim) {
                Some(name @ ("hex" | "base64")) => semantics.call(name, call.args),
                Some("utf-8") => semantics.call("decode", vec![call.take(0), Typed::string("UTF-8")]),
                _ => Err(Error::analysis(
                    "INVALID_PARAMETER_VALUE",
                    "The format of a binary value is base64, hex or utf-8.",
                )),
            };
        }
        other => {
            let (precision, scale) = as_decimal(other).unwrap_or((38, 18));
            call.cast_arg(0, &Decimal(precision, scale))?;
        }
    }
    let Some(text) = take_pattern(&mut call)? else { return Ok(Typed::null(STRING)) };
    Pattern::new(&text)?;
    call.run_with(&TO_CHAR, &text, STRING)
}

static TO_CHAR: Kernel = Kernel::prepared("to_char", |setup| {
    let pattern = Pattern::new(&setup.parameters::<String>()?)?;
    let Decimal(_, scale) = setup.arguments[0] else { return Err(Error::internal("`to_char` formats only decimals.")) };
    body(move |args| {
        let (values, mut digits) = (args.column::<i128>(0)?, String::new());
        args.write_strings(|row, out| {
            digits.clear();
            Magnitude::of_decimal(values.value(row), scale).write(Layout::default(), &mut digits);
            pattern.write(&digits, values.value(row) < 0, out);
            Ok(true)
        })
    })
})
.strict();

#[derive(Debug, PartialEq, Eq)]
enum Token {
    /// The runs of digits between commas.
    Whole(Vec<Run>),
    Point,
    Fraction,
    Dollar,
    /// `S`.
    Sign,
    /// `MI`.
    Minus,
    /// `PR` stands for both of these.
    Open,
    Close,
}

#[derive(Debug, PartialEq, Eq)]
struct Run {
    digits: usize,
    /// It starts with `0`, so all its digits are there.
    is_exact: bool,
}

struct Pattern {
    tokens: Vec<Token>,
    /// The digits before and after the point.
    whole: usize,
    fraction: usize,
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        Self::parse(&text.to_uppercase().replace('G', ",").replace('D', ".")).ok_or_else(|| {
            let message = format!(
                "`{text}` is not a number pattern. One is made of, in order: `S` or `MI`, `$`, digits `0` or `9` with \
                 commas between them, a point, more digits, and `S`, `MI` or `PR`."
            );
            Error::analysis("INVALID_FORMAT", message)
        })
    }

    fn parse(mut rest: &str) -> Option<Self> {
        let mut tokens = Vec::new();
        let mut take = |rest: &mut &str, choices: &mut dyn Iterator<Item = (&str, Token)>| {
            for (symbol, token) in choices {
                if let Some(after) = rest.strip_prefix(symbol).filter(|_| !tokens.contains(&token)) {
                    *rest = after;
                    tokens.push(token);
                    return true;
                }
            }
            false
        };
        take(&mut rest, &mut [("S", Token::Sign), ("MI", Token::Minus)].into_iter());
        take(&mut rest, &mut [("$", Token::Dollar)].into_iter());
        let digits = &rest[..rest.find(|c| !"09,".contains(c)).unwrap_or(rest.len())];
        let runs: Vec<Run> =
            digits.split(',').map(|run| Run { digits: run.len(), is_exact: run.starts_with('0') }).collect();
        let (whole, has_empty_run) = (runs.iter().map(|run| run.digits).sum(), runs.iter().any(|run| run.digits == 0));
        if !digits.is_empty() && (has_empty_run || !take(&mut rest, &mut [(digits, Token::Whole(runs))].into_iter())) {
            return None;
        }
        let has_point = take(&mut rest, &mut [(".", Token::Point)].into_iter());
        let digits = &rest[..rest.find(|c| !"09".contains(c)).unwrap_or(rest.len())];
        if has_point && !digits.is_empty() {
            take(&mut rest, &mut [(digits, Token::Fraction)].into_iter());
        }
        take(&mut rest, &mut [("S", Token::Sign), ("MI", Token::Minus), ("PR", Token::Close)].into_iter());
        if tokens.contains(&Token::Close) {
            tokens.insert(0, Token::Open);
        }
        (rest.is_empty() && whole + digits.len() > 0).then_some(Self { tokens, whole, fraction: digits.len() })
    }

    /// The unscaled value.
    fn read(&self, mut text: &str) -> Option<i128> {
        if !text.contains(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let (mut unscaled, mut places, mut is_negative, mut is_open) = (0, 0, false, false);
        let eat = |text: &mut &str, symbol: char| text.strip_prefix(symbol).map(|rest| *text = rest).is_some();
        let digits_in = |run: &str| run.bytes().filter(u8::is_ascii_digit).count();
        for token in &self.tokens {
            match token {
                Token::Whole(_) | Token::Fraction => {
                    let end = text
                        .find(|c: char| !c.is_ascii_digit() && c != ',' && !c.is_whitespace())
                        .unwrap_or(text.len());
                    let mut given = text[..end].rsplit(',').map(digits_in);
                    let fits = if let Token::Whole(runs) = token {
                        let fits = |run: &Run, digits| digits == run.digits || (digits < run.digits && !run.is_exact);
                        runs.iter().rev().all(|run| fits(run, given.next().unwrap_or(0)))
                    } else {
                        places = given.next()?;
                        places <= self.fraction
                    };
                    (fits && given.next().is_none()).then_some(())?;
                    unscaled = text[..end]
                        .chars()
                        .filter_map(|c| c.to_digit(10))
                        .fold(unscaled, |sum, digit| sum * 10 + i128::from(digit));
                    text = &text[end..];
                }
                Token::Point => _ = eat(&mut text, '.'),
                Token::Dollar => eat(&mut text, '$').then_some(())?,
                Token::Sign if eat(&mut text, '+') => {}
                Token::Sign | Token::Minus => is_negative ^= eat(&mut text, '-'),
                Token::Open => is_open = eat(&mut text, '<'),
                Token::Close => is_negative ^= (eat(&mut text, '>') == is_open).then_some(is_open)?,
            }
        }
        let magnitude = unscaled * 10i128.pow((self.fraction - places) as u32);
        text.is_empty().then_some(if is_negative { -magnitude } else { magnitude })
    }

    /// `digits` has no zeros at either end, unless it is `0`. A number that does not fit is all `#`.
    fn write(&self, digits: &str, is_negative: bool, out: &mut String) {
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits.trim_start_matches('0'), ""));
        let overflows = whole.len() > self.whole || fraction.len() > self.fraction;
        let shown = |c: char| if overflows { '#' } else { c };
        let mut whole =
            std::iter::repeat_n(' ', self.whole.saturating_sub(whole.len())).chain(whole.chars()).map(shown);
        // A blank goes before a leading sign, which stays next to the digits.
        let push_blank = |out: &mut String| out.insert(out.trim_end_matches(['<', '+', '-']).len(), ' ');
        let blank_lone_point = |out: &mut String| {
            if out.ends_with('.') {
                out.replace_range(out.len() - 1.., " ");
            }
        };
        let push_sign = |out: &mut String, sign: char| {
            blank_lone_point(out);
            out.insert(out.trim_end_matches(' ').len(), sign);
        };
        for token in &self.tokens {
            match token {
                Token::Whole(runs) => {
                    for (index, run) in runs.iter().enumerate() {
                        if index > 0 && out.ends_with(|c: char| c.is_ascii_digit()) {
                            out.push(',');
                        } else if index > 0 {
                            push_blank(out);
                        }
                        for digit in whole.by_ref().take(run.digits) {
                            match digit {
                                ' ' if run.is_exact => out.push('0'),
                                ' ' => push_blank(out),
                                digit => out.push(digit),
                            }
                        }
                    }
                }
                Token::Point if out.ends_with(' ') => out.replace_range(out.len() - 1.., "0."),
                Token::Point => out.push('.'),
                Token::Fraction => {
                    out.extend(fraction.chars().chain(std::iter::repeat('0')).take(self.fraction).map(shown))
                }
                Token::Dollar => out.push('$'),
                Token::Sign => push_sign(out, if is_negative { '-' } else { '+' }),
                Token::Minus if is_negative => push_sign(out, '-'),
                Token::Minus => out.push(' '),
                Token::Open => out.extend(is_negative.then_some('<')),
                Token::Close if is_negative => push_sign(out, '>'),
                Token::Close => {
                    blank_lone_point(out);
                    out.push_str("  ");
                }
            }
        }
        blank_lone_point(out);
    }
}
