//! Numbers written in other bases.

use std::fmt::Write;

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Error, Result};

use crate::kernel::{Args, Kernel};
use crate::{Family, Function};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::simple("bin", &[DataType::Long], &DataType::String, &BIN),
        Function::simple("conv", &[DataType::String, DataType::Int, DataType::Int], &DataType::String, &CONV),
    ],
    kernels: &[&BIN, &CONV],
};

static BIN: Kernel = Kernel::new("bin", |args| {
    let values = args.column::<i64>(0)?;
    args.write_strings(|row, out| Ok(write!(out, "{:b}", values.value(row)).is_ok()))
})
.strict();

static CONV: Kernel = Kernel::new("conv", convert).raising();

/// Numbers are unsigned and of 64 bits, unless the new base is negative.
fn convert(args: &Args) -> Result<ArrayRef> {
    let (texts, bases, new_bases) = (args.column::<&str>(0)?, args.column::<i32>(1)?, args.column::<i32>(2)?);
    args.write_strings(|row, out| {
        let (text, base, new_base) =
            (texts.value(row).trim_matches(' '), bases.value(row) as u32, new_bases.value(row));
        if text.is_empty() || !(2..=36).contains(&base) || !(2..=36).contains(&new_base.unsigned_abs()) {
            return Ok(false);
        }
        let (is_negative, digits) = text.strip_prefix('-').map_or((false, text), |digits| (true, digits));
        let mut digits = digits.chars().map_while(|digit| digit.to_digit(base));
        let value = match digits.try_fold(0_u64, |sum, digit| sum.checked_mul(base.into())?.checked_add(digit.into())) {
            None if args.ansi() => {
                return Err(Error::runtime(
                    "ARITHMETIC_OVERFLOW",
                    format!("`conv` cannot hold {text:.200} in 64 bits."),
                ));
            }
            value => value.unwrap_or(u64::MAX) as i64,
        };
        let mut rest = match (new_base > 0, is_negative) {
            (true, true) if value < 0 => u64::MAX,
            (true, true) => value.wrapping_neg() as u64,
            (true, false) => value as u64,
            (false, _) => value.unsigned_abs(),
        };
        if new_base < 0 && (is_negative || value < 0) {
            out.push('-');
        }
        let (new_base, start) = (u64::from(new_base.unsigned_abs()), out.len());
        while rest > 0 || out.len() == start {
            out.insert(start, char::from(b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[(rest % new_base) as usize]));
            rest /= new_base;
        }
        Ok(true)
    })
}
