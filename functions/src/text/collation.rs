//! The collations `UTF8_BINARY` and `UTF8_LCASE`, with or without `_RTRIM`.
//!
//! A collation is not part of a type here. `collate` marks its argument, and a comparison or a
//! search that finds the mark on an operand compares keys instead. A mark that nothing takes off
//! fails when it is evaluated, so a collation is never ignored.

use datafusion::logical_expr::Expr;
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::STRING;
use crate::kernel::KernelUdf;
use crate::{Call, Family, Function, Kernel, Semantics, Typed};

/// The functions whose result is the same on keys as on the strings.
const AWARE: &[&str] = &[
    "=",
    "==",
    "!=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "<=>",
    "equal_null",
    "in",
    "between",
    "contains",
    "startswith",
    "endswith",
    "instr",
    "locate",
    "position",
    "find_in_set",
    "like",
];

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("collate", 2, 2, collate).differing(
            "Only `UTF8_BINARY`, `UTF8_LCASE` and their `_RTRIM` forms, directly on an operand of a comparison or search.",
        ),
        Function::scalar("collation", 1, 1, |mut call| {
            call.cast_arg(0, &STRING)?;
            let collation = unmark(&mut call.args[0])?.unwrap_or_default();
            Ok(Typed::string(format!("SYSTEM.BUILTIN.{}", collation.name())))
        }),
    ],
    kernels: &[&MARK],
};

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Collation {
    ignores_case: bool,
    ignores_trailing_spaces: bool,
}

impl Collation {
    fn name(self) -> String {
        let trim = if self.ignores_trailing_spaces { "_RTRIM" } else { "" };
        format!("UTF8_{}{trim}", if self.ignores_case { "LCASE" } else { "BINARY" })
    }

    fn key(self, mut text: Typed, semantics: &Semantics) -> Result<Typed> {
        if self.ignores_trailing_spaces {
            text = semantics.call("rtrim", vec![text])?;
        }
        if self.ignores_case {
            // The collation has one lower case of sigma, wherever it stands.
            text = semantics
                .call("replace", vec![semantics.call("lower", vec![text])?, Typed::string("ς"), Typed::string("σ")])?;
        }
        Ok(text.folded())
    }
}

fn collate(mut call: Call) -> Result<Typed> {
    call.cast_args(&[STRING])?;
    let name = call.fold_arg(1)?.constant_string().unwrap_or_default().to_uppercase();
    let collation =
        Collation { ignores_case: name.contains("LCASE"), ignores_trailing_spaces: name.ends_with("_RTRIM") };
    if name.trim_start_matches("SYSTEM.BUILTIN.") != collation.name() {
        return Err(Error::unsupported(format!(
            "Headrace has the collations UTF8_BINARY and UTF8_LCASE, not `{name}`."
        )));
    }
    call.args.truncate(1);
    unmark(&mut call.args[0])?;
    if collation == Collation::default() { Ok(call.take(0)) } else { call.run_with(&MARK, &collation, STRING) }
}

static MARK: Kernel = Kernel::new("collate", |_| {
    Err(Error::unsupported(
        "Headrace supports COLLATE only directly on an operand of a comparison or a search, or on a sort key.",
    ))
});

fn unmark(value: &mut Typed) -> Result<Option<Collation>> {
    let Expr::ScalarFunction(call) = &value.expr else { return Ok(None) };
    let Some(udf) = KernelUdf::of(&call.func).filter(|udf| udf.kernel_name() == MARK.name) else { return Ok(None) };
    let collation = udf.setup().parameters()?;
    value.expr = call.args[0].clone();
    Ok(Some(collation))
}

/// Replaces the strings among a call's arguments by their keys, if it honours collations and one has a mark.
pub(crate) fn apply(call: &mut Call) -> Result<()> {
    if !AWARE.contains(&call.name) {
        return Ok(());
    }
    let collations: Vec<Collation> =
        call.args.iter_mut().filter_map(|arg| unmark(arg).transpose()).collect::<Result<_>>()?;
    let Some(collation) = collations.first() else { return Ok(()) };
    if collations.iter().any(|other| other != collation) {
        return Err(Error::analysis(
            "COLLATION_MISMATCH",
            format!("The operands of `{}` have different collations.", call.name),
        ));
    }
    for index in 0..call.args.len() {
        if *call.type_of(index) == DataType::String {
            call.args[index] = collation.key(call.take(index), call.semantics)?;
        }
    }
    Ok(())
}

/// What to sort by for a key that may have a collation.
pub fn sort_key(mut key: Typed, semantics: &Semantics) -> Result<Typed> {
    match unmark(&mut key)? {
        Some(collation) => collation.key(key, semantics),
        None => Ok(key),
    }
}
