//! Making variants from other values, and changing them.

use headrace_plan::DataType::{Array, Boolean, Decimal, Map, Null, Struct};
use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::{STRING, invalid_path, is_variant, load, parse_path, take_variant, variant_type, wrap, write_source};
use crate::errors::mismatch;
use crate::json::encode::value_writer;
use crate::json::options::JsonOptions;
use crate::json::path::Step;
use crate::json::tape::{ABSENT, Kind, Position, Tape, write_list, write_string};
use crate::kernel::body;
use crate::text::prepared::Prepared;
use crate::time::zone::Zone;
use crate::types::{contains, sql_name};
use crate::{Call, Family, Function, Kernel, MANY, Semantics, Typed};

/// The greatest index up to which an array is padded.
const MAX_INDEX: usize = 1 << 24;

pub(in crate::json) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("to_variant_object", 1, 1, |mut call| match call.type_of(0) {
            nested if nested.is_nested() && !is_variant(nested) => to_variant(call.take(0), call.semantics),
            other => Err(mismatch(
                "CAST_WITHOUT_SUGGESTION",
                format!("{} is not an array, a map or a struct.", sql_name(other)),
            )),
        })
        .differing("Only booleans, integers, decimals and strings go into a `VARIANT`."),
        Function::scalar("variant_insert try_variant_insert", 3, 3, |call| edit(call, Change::Insert)),
        Function::scalar("variant_array_append try_variant_array_append", 3, 3, |call| edit(call, Change::Append)),
        Function::scalar("variant_set try_variant_set", 3, 4, |mut call| {
            let change = if take_flag(&mut call, 3)? { Change::Set } else { Change::Replace };
            edit(call, change)
        }),
        Function::scalar("variant_delete", 2, MANY, |mut call| {
            (1..call.args.len()).try_for_each(|index| call.cast_arg(index, &STRING))?;
            let delete = |variant, path: &Typed| {
                EDIT.call_with(&(Change::Delete, false), vec![variant, path.clone()], variant_type(), call.semantics)
            };
            let paths = call.args.split_off(1);
            let first = take_variant(&mut Call::new(call.name, call.args.clone(), call.semantics))?;
            paths.iter().try_fold(first, delete)
        }),
        Function::scalar("variant_strip_nulls", 1, 2, |mut call| {
            let in_arrays = take_flag(&mut call, 1)?;
            STRIP_NULLS.call_with(&in_arrays, vec![take_variant(&mut call)?], variant_type(), call.semantics)
        }),
    ],
    kernels: &[&TO_VARIANT, &EDIT, &STRIP_NULLS],
};

/// Removes the last argument, which is true unless it is given.
fn take_flag(call: &mut Call, index: usize) -> Result<bool> {
    call.default_arg(index, Typed::boolean(true));
    let flag = call.fold_arg(index)?.constant_boolean().ok_or_else(|| call.wrong_type(index, "true or false"))?;
    call.args.truncate(index);
    Ok(flag)
}

fn to_variant(value: Typed, semantics: &Semantics) -> Result<Typed> {
    let is_lost = |inner: &DataType| match inner {
        Map(key, _) => **key != STRING,
        Null => value.data_type != Null,
        Boolean | Decimal(..) | &STRING | Array(_) | Struct(_) => false,
        other => !other.is_integral(),
    };
    if contains(&value.data_type, &is_lost) {
        return Err(Error::unsupported(format!("Headrace cannot put {} into a VARIANT.", sql_name(&value.data_type))));
    }
    if is_variant(&value.data_type) { Ok(value) } else { TO_VARIANT.call(vec![value], variant_type(), semantics) }
}

static TO_VARIANT: Kernel = Kernel::new("to_variant", |args| {
    let (values, options) =
        (args.array(0)?, JsonOptions::new(&Options::from_iter([("ignoreNullFields", "false")]), Zone::UTC)?);
    let write = value_writer(&values, args.type_of(0), &options)?;
    wrap(args.write_strings(|row, out| {
        write(row, out);
        Ok(true)
    })?)
})
.strict();

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Change {
    Insert,
    Set,
    /// As `Set`, but creates nothing.
    Replace,
    Append,
    Delete,
}

fn edit(mut call: Call, change: Change) -> Result<Typed> {
    call.cast_arg(1, &STRING)?;
    let args = vec![take_variant(&mut call)?, call.take(1), to_variant(call.take(2), call.semantics)?];
    EDIT.call_with(&(change, call.name.starts_with("try_")), args, variant_type(), call.semantics)
}

static EDIT: Kernel = Kernel::prepared("variant_edit", |setup| {
    let (change, is_try): (Change, bool) = setup.parameters()?;
    body(move |args| {
        let ((tape, roots), (new_tape, new_values)) =
            (load(&args.array(0)?)?, load(&args.array(if args.count() > 2 { 2 } else { 0 })?)?);
        let is_path = |steps: &Vec<Step>| !steps.is_empty() || change == Change::Append;
        let mut paths = Prepared::new(args, 1, |path| {
            parse_path(path).filter(is_path).ok_or_else(|| invalid_path(path).with_class("INVALID_VARIANT_PATH"))
        })?;
        let (texts, mut value) = (args.column::<&str>(1)?, String::new());
        wrap(args.write_all_strings(|row, out| {
            if roots[row] == ABSENT || new_values[row] == ABSENT || texts.get(row).is_none() {
                write_source(&tape, roots[row], out);
                return Ok(change == Change::Delete && roots[row] != ABSENT);
            }
            value.clear();
            write_source(&new_tape, new_values[row], &mut value);
            match (Editor { tape: &tape, change, value: &value }).edited(roots[row], paths.get(row)?) {
                Ok(edited) => out.push_str(&edited),
                Err(_) if is_try => return Ok(false),
                Err(error) => return Err(error),
            }
            Ok(true)
        })?)
    })
});

struct Editor<'a> {
    tape: &'a Tape,
    change: Change,
    value: &'a str,
}

impl Editor<'_> {
    fn source(&self, at: Position) -> String {
        let mut text = String::new();
        write_source(self.tape, at, &mut text);
        text
    }

    /// The text of the value at `at`, which may be absent, with the change made at `steps` below it.
    fn edited(&self, at: Position, steps: &[Step]) -> Result<String> {
        let (kind, creates) = (self.tape.kind(at), matches!(self.change, Change::Insert | Change::Set));
        let mismatch =
            || Error::runtime("VARIANT_PATH_TYPE_MISMATCH", "The path meets a value of another type in the variant.");
        let Some((step, rest)) = steps.split_first() else {
            if self.change != Change::Append {
                return Ok(self.value.to_owned());
            }
            let items = self.tape.children(at).map(|item| self.source(item)).chain([self.value.to_owned()]);
            return if kind == Kind::Array {
                Ok(join(Kind::Array, items.map(|item| ("", item))))
            } else {
                Err(mismatch())
            };
        };
        let wanted = if matches!(step, Step::Index(_)) { Kind::Array } else { Kind::Object };
        if at != ABSENT && kind != wanted {
            return if self.change == Change::Delete { Ok(self.source(at)) } else { Err(mismatch()) };
        }
        let children: Vec<(&str, Position)> = if kind == Kind::Object {
            self.tape.members(at).collect()
        } else {
            self.tape.children(at).map(|item| ("", item)).collect()
        };
        let (name, index) = match step {
            Step::Member(name) => {
                (name.as_str(), children.iter().position(|(known, _)| known == name).unwrap_or(children.len()))
            }
            Step::Index(index @ ..MAX_INDEX) => ("", *index),
            _ => return Err(Error::runtime("VARIANT_SIZE_LIMIT", "The index in the path is too large for a variant.")),
        };
        let mut entries: Vec<(&str, String)> =
            children.iter().map(|(name, child)| (*name, self.source(*child))).collect();
        match (children.get(index), self.change, rest) {
            (None, ..) if !creates => {}
            (None, ..) => {
                entries.resize(index, ("", "null".to_owned()));
                entries.push((name, self.edited(ABSENT, rest)?));
            }
            (Some(_), Change::Delete, []) => drop(entries.remove(index)),
            (Some(_), Change::Insert, []) if wanted == Kind::Array => {
                entries.insert(index, ("", self.value.to_owned()))
            }
            (Some(_), Change::Insert, []) => {
                return Err(Error::runtime(
                    "VARIANT_DUPLICATE_KEY",
                    format!("The variant already has the field `{name}`."),
                ));
            }
            (Some((_, child)), ..) => entries[index].1 = self.edited(*child, rest)?,
        }
        Ok(join(wanted, entries.into_iter()))
    }
}

/// The text of an array or an object.
fn join<'a>(kind: Kind, entries: impl Iterator<Item = (&'a str, String)>) -> String {
    let mut out = String::new();
    write_list(if kind == Kind::Array { ['[', ']'] } else { ['{', '}'] }, entries, &mut out, |(name, value), out| {
        if kind == Kind::Object {
            write_string(name, out);
            out.push(':');
        }
        out.push_str(&value);
    });
    out
}

fn without_nulls(tape: &Tape, at: Position, in_arrays: bool) -> String {
    let is_kept = |child: &Position| tape.kind(*child) != Kind::Null;
    let strip = |(name, child)| (name, without_nulls(tape, child, in_arrays));
    let mut leaf = String::new();
    match tape.kind(at) {
        Kind::Object => return join(Kind::Object, tape.members(at).filter(|(_, value)| is_kept(value)).map(strip)),
        Kind::Array => {
            return join(
                Kind::Array,
                tape.children(at).filter(|item| !in_arrays || is_kept(item)).map(|item| strip(("", item))),
            );
        }
        _ => write_source(tape, at, &mut leaf),
    }
    leaf
}

static STRIP_NULLS: Kernel = Kernel::prepared("variant_strip_nulls", |setup| {
    let in_arrays: bool = setup.parameters()?;
    body(move |args| {
        let (tape, roots) = load(&args.array(0)?)?;
        wrap(args.map_rows(|row| Ok(Some(without_nulls(&tape, roots[row], in_arrays))))?)
    })
})
.strict();
