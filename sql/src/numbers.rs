//! Numeric literals, and the types that each dialect gives them.

use std::str::FromStr;

use headrace_plan::{DataType, Error, Expr, Literal, Result};

use crate::types::checked_decimal;

/// `text` has its sign and its suffix.
pub(crate) fn spark_number(text: &str) -> Result<Expr> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let is_whole = !digits.contains(['.', 'e', 'E']);
    let literal = match text[digits.len()..].to_uppercase().as_str() {
        _ if digits.contains('x') => return Err(malformed(text)),
        "Y" if is_whole => Literal::Byte(within_range(digits, "TINYINT", |_| true)?),
        "S" if is_whole => Literal::Short(within_range(digits, "SMALLINT", |_| true)?),
        "L" if is_whole => Literal::Long(within_range(digits, "BIGINT", |_| true)?),
        "F" => {
            within_range(digits, "FLOAT", |value: &f64| value.abs() <= f32::MAX.into())?;
            Literal::Float(within_range(digits, "FLOAT", |_| true)?)
        }
        "D" => double(digits)?,
        "BD" => decimal(digits)?,
        "" if digits.contains(['e', 'E']) => double(digits)?,
        "" => integer(digits).map_or_else(|| decimal(digits), Ok)?,
        _ => return Err(malformed(text)),
    };
    Ok(Expr::Literal(literal))
}

/// DuckDB counts every digit written, leading zeros too, and falls back on DOUBLE.
pub(crate) fn duckdb_number(text: &str) -> Result<Expr> {
    let text = text.replace('_', "");
    if !text.chars().all(|c| c.is_ascii_digit() || "+-.eE".contains(c)) {
        return Err(malformed(&text));
    }
    match integer(&text) {
        // The digits are read before the sign.
        Some(Literal::Int(i32::MIN)) => return Ok(Expr::Literal(Literal::Long(i32::MIN.into()))),
        Some(literal) => return Ok(Expr::Literal(literal)),
        None => {}
    }
    let width = text.chars().filter(char::is_ascii_digit).count();
    let (Ok(unscaled), Ok(precision @ ..=DataType::MAX_PRECISION)) =
        (text.replace('.', "").parse(), u8::try_from(width))
    else {
        return Ok(Expr::Literal(double(&text)?));
    };
    Ok(match text.split_once('.') {
        Some((_, fraction)) => Expr::Literal(Literal::Decimal { unscaled, precision, scale: fraction.len() as u8 }),
        None => Expr::Literal(Literal::Decimal { unscaled, precision, scale: 0 }).cast(DataType::HugeInt),
    })
}

fn malformed(text: &str) -> Error {
    Error::analysis("PARSE_SYNTAX_ERROR", format!("Syntax error: `{text}` is not a number."))
}

fn integer(digits: &str) -> Option<Literal> {
    digits.parse().map(Literal::Int).or_else(|_| digits.parse().map(Literal::Long)).ok()
}

fn double(digits: &str) -> Result<Literal> {
    within_range(digits, "DOUBLE", |value: &f64| value.is_finite()).map(Literal::Double)
}

fn within_range<T: FromStr>(digits: &str, type_name: &str, fits: fn(&T) -> bool) -> Result<T> {
    digits.parse().ok().filter(fits).ok_or_else(|| {
        Error::analysis(
            "INVALID_NUMERIC_LITERAL_RANGE",
            format!("The number {digits} is outside the range of {type_name}."),
        )
    })
}

/// The narrowest decimal that holds the digits as they are written.
fn decimal(text: &str) -> Result<Literal> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| malformed(text))?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let scale = fraction.len() as i64 - i64::from(exponent);
    let zeros = (-scale).max(0) as u64;
    let significant = digits.trim_start_matches(['-', '0']).len().max(1) as u64 + zeros;
    let scale = scale.max(0) as u64;
    let (precision, scale) = checked_decimal(significant.max(scale), scale)?;
    let unscaled = digits.parse::<i128>().map_err(|_| malformed(text))? * 10_i128.pow(zeros as u32);
    Ok(Literal::Decimal { unscaled, precision, scale })
}
