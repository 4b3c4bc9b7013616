//! Bitwise operators, shifts and counts.

use datafusion::logical_expr::{Operator, binary_expr};
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::arithmetic::operand_type;
use crate::kernel::Kernel;
use crate::names::infix;
use crate::{Call, Family, Function, Typed};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("& | ^", 2, 2, combine).named(infix),
        Function::scalar("~", 1, 1, invert).named(|call| format!("~{}", call.arg(0))),
        Function::scalar("<< >> >>>", 2, 2, shift).named(infix),
        Function::scalar("shiftleft shiftright shiftrightunsigned", 2, 2, shift),
        Function::scalar("bit_count", 1, 1, count_bits),
        Function::scalar("bit_get getbit", 2, 2, get_bit),
    ],
    kernels: &[&COMBINE, &SHIFT, &COUNT_BITS, &GET_BIT],
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum BitOperation {
    And,
    Or,
    Xor,
}

fn combine(mut call: Call) -> Result<Typed> {
    let common = operand_type(&mut call, "integers", |common| matches!(common, Byte | Short | Int | Long))?;
    let common = if common == Null { Int } else { common };
    (0..2).try_for_each(|index| call.force_arg(index, &common))?;
    let operation = match call.name {
        "&" => BitOperation::And,
        "|" => BitOperation::Or,
        _ => BitOperation::Xor,
    };
    let spark = call.semantics.spark(false);
    call.cast_args(&[Long])?;
    // DataFusion's operators would do, but its optimiser takes `-a` for `~a` among them.
    spark.cast(call.run_with(&COMBINE, &operation, Long)?, &common)
}

static COMBINE: Kernel = Kernel::new("bitwise", |args| match args.setup.parameters()? {
    BitOperation::And => args.map2(|a: i64, b: i64| a & b),
    BitOperation::Or => args.map2(|a: i64, b: i64| a | b),
    BitOperation::Xor => args.map2(|a: i64, b: i64| a ^ b),
})
.strict();

pub(crate) fn require_integer(call: &mut Call) -> Result<DataType> {
    match call.type_of(0).clone() {
        Null => call.force_arg(0, &Int).map(|()| Int),
        integer @ (Byte | Short | Int | Long) => Ok(integer),
        _ => Err(call.wrong_type(0, "an integer")),
    }
}

fn invert(mut call: Call) -> Result<Typed> {
    let data_type = require_integer(&mut call)?;
    let (minus_one, value) = (call.semantics.cast(Typed::int(-1), &data_type)?, call.take(0));
    Ok(Typed { expr: binary_expr(minus_one.expr, Operator::Minus, value.expr), ..value })
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Shift {
    Left,
    Right,
    RightUnsigned,
}

fn shift(mut call: Call) -> Result<Typed> {
    call.cast_arg_to_any(0, &[Int, Long])?;
    call.cast_arg(1, &Int)?;
    let shift = match call.name {
        "<<" | "shiftleft" => Shift::Left,
        ">>" | "shiftright" => Shift::Right,
        _ => Shift::RightUnsigned,
    };
    let data_type = call.type_of(0).clone();
    call.run_with(&SHIFT, &shift, data_type)
}

/// As in Java, the distance is taken modulo the width.
static SHIFT: Kernel = Kernel::new("shift", |args| match (args.setup.parameters()?, args.type_of(0)) {
    (Shift::Left, Int) => args.map2(|x: i32, by: i32| x.wrapping_shl(by as u32)),
    (Shift::Left, _) => args.map2(|x: i64, by: i32| x.wrapping_shl(by as u32)),
    (Shift::Right, Int) => args.map2(|x: i32, by: i32| x.wrapping_shr(by as u32)),
    (Shift::Right, _) => args.map2(|x: i64, by: i32| x.wrapping_shr(by as u32)),
    (Shift::RightUnsigned, Int) => args.map2(|x: i32, by: i32| (x as u32).wrapping_shr(by as u32) as i32),
    (Shift::RightUnsigned, _) => args.map2(|x: i64, by: i32| (x as u64).wrapping_shr(by as u32) as i64),
})
.strict();

fn count_bits(mut call: Call) -> Result<Typed> {
    if *call.type_of(0) != Boolean {
        require_integer(&mut call)?;
    }
    call.force_arg(0, &Long)?;
    call.run(&COUNT_BITS, Int)
}

static COUNT_BITS: Kernel = Kernel::new("bit_count", |args| args.map1(|x: i64| x.count_ones() as i32)).strict();

fn get_bit(mut call: Call) -> Result<Typed> {
    let width = crate::types::to_arrow(&require_integer(&mut call)?).primitive_width().unwrap_or(8) * 8;
    call.cast_args(&[Long, Int])?;
    call.run_with(&GET_BIT, &width, Byte)
}

static GET_BIT: Kernel = Kernel::new("bit_get", |args| {
    let width: i32 = args.setup.parameters()?;
    args.try_map2(|x: i64, position: i32| {
        if !(0..width).contains(&position) {
            let message = format!("The position of a bit must be from 0 to {}, not {position}.", width - 1);
            return Err(Error::runtime("INVALID_PARAMETER_VALUE.BIT_POSITION_RANGE", message));
        }
        Ok(Some((x >> position) as i8 & 1))
    })
})
.strict();
