//! Joining and repeating strings.

use arrow::array::{Array, ArrayRef, AsArray};
use headrace_plan::DataType::{Array as ArrayOf, Binary, Int};
use headrace_plan::{DataType, Error, Result};

use super::views::Bytes;
use super::{STRING, check_length, strings_or_binaries};
use crate::kernel::Column;
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed, collections};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("concat", 0, MANY, concat),
        Function::scalar("concat_ws", 1, MANY, concat_ws),
        Function::scalar("elt", 2, MANY, |mut call| {
            call.cast_arg(0, &Int)?;
            let choices = 1..call.args.len();
            let result = strings_or_binaries(&mut call, choices)?;
            call.run(&ELT, result)
        }),
        Function::simple("repeat", &[STRING, Int], &STRING, &REPEAT),
        Function::scalar("space", 1, 1, |mut call| {
            call.cast_arg(0, &Int)?;
            call.args.insert(0, Typed::string(" "));
            call.run(&REPEAT, STRING)
        }),
    ],
    kernels: &[&CONCAT, &CONCAT_WS, &ELT, &REPEAT],
};

fn concat(mut call: Call) -> Result<Typed> {
    if call.args.iter().any(|arg| matches!(arg.data_type, ArrayOf(_))) {
        return collections::concat_arrays(call);
    }
    let all = 0..call.args.len();
    let result = strings_or_binaries(&mut call, all)?;
    // `a || b || c` becomes one call, which copies each string once.
    let flattened = call.args.into_iter().flat_map(|arg| operands(&arg).unwrap_or_else(|| vec![arg]));
    CONCAT.call(flattened.collect(), result, call.semantics)
}

/// The arguments of a `concat`.
fn operands(value: &Typed) -> Option<Vec<Typed>> {
    let datafusion::logical_expr::Expr::ScalarFunction(call) = &value.expr else { return None };
    crate::kernel::KernelUdf::of(&call.func).filter(|udf| udf.kernel_name() == CONCAT.name)?;
    Some(call.args.iter().map(|arg| Typed::new(arg.clone(), value.data_type.clone(), value.nullable)).collect())
}

fn columns<'a, T: crate::kernel::Input<'a>>(args: &'a Args, first: usize) -> Result<Vec<Column<'a, T>>> {
    (first..args.count()).map(|index| args.column(index)).collect()
}

static CONCAT: Kernel = Kernel::new("concat", |args| {
    if args.setup.result == Binary {
        let parts = (0..args.count()).map(|index| Bytes::new(args, index)).collect::<Result<Vec<_>>>()?;
        return args.write_bytes(|row, out| {
            parts.iter().for_each(|part| out.extend_from_slice(part.value(row)));
            Ok(true)
        });
    }
    let parts = columns::<&str>(args, 0)?;
    args.write_strings(|row, out| {
        parts.iter().for_each(|part| out.push_str(part.value(row)));
        Ok(true)
    })
})
.strict();

fn concat_ws(mut call: Call) -> Result<Typed> {
    for index in 0..call.args.len() {
        match call.type_of(index) {
            ArrayOf(element) if index > 0 && !element.is_nested() => call.force_arg(index, &DataType::array(STRING))?,
            _ => call.cast_arg(index, &STRING)?,
        }
    }
    let nullable = call.args[0].nullable;
    Ok(Typed { nullable, ..call.run(&CONCAT_WS, STRING)? })
}

static CONCAT_WS: Kernel = Kernel::new("concat_ws", |args| {
    enum Part<'a> {
        One(Column<'a, &'a str>),
        Many(ArrayRef),
    }
    let part = |index| {
        if *args.type_of(index) == STRING {
            args.column(index).map(Part::One)
        } else {
            args.array(index).map(Part::Many)
        }
    };
    let (separators, parts) = (args.column::<&str>(0)?, (1..args.count()).map(part).collect::<Result<Vec<_>>>()?);
    args.write_all_strings(|row, out| {
        let Some(separator) = separators.get(row) else { return Ok(false) };
        let mut before = "";
        let mut push = |text: &str| {
            out.push_str(std::mem::replace(&mut before, separator));
            out.push_str(text);
        };
        for part in &parts {
            match part {
                Part::One(column) => column.get(row).into_iter().for_each(&mut push),
                Part::Many(lists) if lists.is_valid(row) => {
                    let lists = lists.as_list::<i32>();
                    let (items, offsets) = (lists.values().as_string_view(), lists.value_offsets());
                    let span = offsets[row] as usize..offsets[row + 1] as usize;
                    span.filter(|item| items.is_valid(*item)).for_each(|item| push(items.value(item)));
                }
                Part::Many(_) => {}
            }
        }
        Ok(true)
    })
});

static ELT: Kernel =
    Kernel::new("elt", |args| if args.setup.result == Binary { chosen::<&[u8]>(args) } else { chosen::<&str>(args) })
        .raising();

fn chosen<'a, T: crate::kernel::Input<'a> + crate::kernel::Output>(args: &'a Args) -> Result<ArrayRef> {
    let (numbers, choices) = (args.column::<i32>(0)?, columns::<T>(args, 1)?);
    args.map_all_rows(|row| {
        let Some(number) = numbers.get(row) else { return Ok(None) };
        match choices.get((number as usize).wrapping_sub(1)) {
            None if args.ansi() => Err(Error::runtime(
                "INVALID_ARRAY_INDEX",
                format!("`elt` has no choice {number}, only 1 to {}.", choices.len()),
            )),
            choice => Ok(choice.and_then(|choice| choice.get(row))),
        }
    })
}

static REPEAT: Kernel = Kernel::new("repeat", |args| {
    let (texts, counts) = (args.column::<&str>(0)?, args.column::<i32>(1)?);
    args.write_strings(|row, out| {
        let length = texts.value(row).len() * counts.value(row).max(0) as usize;
        check_length(length)?;
        out.push_str(if length > 0 { texts.value(row) } else { "" });
        while out.len() < length {
            out.extend_from_within(..out.len().min(length - out.len()));
        }
        Ok(true)
    })
})
.strict();
