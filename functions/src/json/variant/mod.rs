//! `VARIANT`, for values that come from JSON.
//!
//! A variant is held as its JSON text, in a struct with one field of a reserved name. It serves
//! inside a query, but cannot be a column of the result.

pub(super) mod edit;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, StringViewArray, StringViewBuilder, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use headrace_plan::{DataType, Dialect, Error, Result, StructField};
use itertools::Itertools;

use super::columns::{Converted, Converter, Fit, Leaves};
use super::decode::malformed;
use super::infer::{decimal_type, wider};
use super::options::JsonOptions;
use super::path::Step;
use super::tape::{ABSENT, Document, Kind, Position, Syntax, Tape, write_list, write_string};
use crate::access::struct_column;
use crate::cast::{CastMode, can_cast, cast_array};
use crate::errors::{OrError, mismatch};
use crate::kernel::body;
use crate::text::prepared::Prepared;
use crate::time::zone::Zone;
use crate::types::{contains, item_field, sql_name, struct_fields, to_arrow};
use crate::{Args, Call, Family, Function, Kernel, Semantics, Typed};

const STRING: DataType = DataType::String;
const FIELD: &str = "\0variant";

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("parse_json try_parse_json", 1, 1, |mut call| {
            call.cast_args(&[STRING])?;
            let is_try = call.name.starts_with("try_");
            call.run_with(&PARSE, &is_try, variant_type())
        })
        .differing("A `VARIANT` serves only inside a query: it cannot be returned or stored."),
        Function::scalar("variant_get try_variant_get", 2, 3, variant_get)
            .named(|naming| format!("{}({}, {})", naming.name, naming.arg(0), naming.arg(1))),
        Function::scalar("is_variant_null", 1, 1, |mut call| {
            let text = call.semantics.call("to_json", vec![take_variant(&mut call)?])?;
            call.semantics.call("<=>", vec![text, Typed::string("null")])
        }),
        Function::scalar("schema_of_variant", 1, 1, |mut call| {
            SCHEMA.call(vec![take_variant(&mut call)?], STRING, call.semantics)
        }),
        Function::scalar("is_valid_variant", 1, 1, |mut call| {
            let is_present = call.semantics.call("isnotnull", vec![take_variant(&mut call)?])?;
            call.semantics.call("nullif", vec![is_present, Typed::boolean(false)])
        }),
        Function::aggregate("schema_of_variant_agg", 1, 1, |mut call| {
            let (variant, semantics) = (take_variant(&mut call)?, call.semantics);
            MERGED_SCHEMA.call(vec![call.collect(variant, false)?], STRING, semantics)
        }),
        Function::generator("variant_explode", 1, 1, false, explode),
        Function::generator("variant_explode_outer", 1, 1, true, explode),
    ],
    kernels: &[&PARSE, &GET, &SCHEMA, &MERGED_SCHEMA, &EXPLODE],
};

pub fn variant_type() -> DataType {
    DataType::Struct(variant_fields())
}

fn variant_fields() -> Vec<StructField> {
    vec![StructField { name: FIELD.to_owned(), data_type: STRING }]
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.first().is_some_and(|field| field.name == FIELD))
}

/// Fails if the type has a variant in it.
pub fn refuse_variant(data_type: &DataType) -> Result<()> {
    if !contains(data_type, &is_variant) {
        return Ok(());
    }
    Err(Error::unsupported(
        "Headrace cannot return, store or convert a VARIANT here. Use `variant_get` or `to_json` on it.",
    ))
}

/// The cast of a variant to another type.
pub(crate) fn cast(value: Typed, to: DataType, mode: CastMode, semantics: &Semantics) -> Result<Typed> {
    GET.call_with(&(mode != CastMode::Ansi), vec![value, Typed::string("$")], to, semantics)
}

fn take_variant(call: &mut Call) -> Result<Typed> {
    match call.type_of(0) {
        DataType::Null => Ok(Typed::null(variant_type())),
        other if is_variant(other) => Ok(call.take(0)),
        _ => Err(call.wrong_type(0, "a VARIANT")),
    }
}

fn wrap(texts: ArrayRef) -> Result<ArrayRef> {
    let nulls = texts.nulls().cloned();
    Ok(Arc::new(StructArray::try_new(struct_fields(&variant_fields()), vec![texts], nulls).or_error()?))
}

/// Parses a column of variants. A NULL is [`ABSENT`].
pub(super) fn load(variants: &dyn Array) -> Result<(Tape, Vec<Position>)> {
    let (texts, mut tape) = (struct_column(variants.as_struct(), 0)?, Tape::new(Syntax::default()));
    let mut push = |text: Option<&str>| match tape.push(text.unwrap_or_default()) {
        Document::Value(root) => root,
        Document::Blank | Document::Malformed => ABSENT,
    };
    let roots = texts.as_string_view().iter().map(&mut push).collect();
    Ok((tape, roots))
}

fn has_repeated_name(tape: &Tape, at: Position) -> bool {
    let names = tape.members(if tape.kind(at) == Kind::Object { at } else { ABSENT }).map(|(name, _)| name);
    !names.into_iter().all_unique() || tape.children(at).any(|child| has_repeated_name(tape, child))
}

static PARSE: Kernel = Kernel::prepared("parse_json", |setup| {
    let is_try: bool = setup.parameters()?;
    body(move |args| {
        let mut tape = Tape::new(Syntax::default());
        wrap(args.try_map1(|text: &str| {
            let is_valid = tape.load(text).is_some_and(|root| !has_repeated_name(&tape, root));
            if is_valid || is_try { Ok(is_valid.then_some(text)) } else { Err(malformed(text)) }
        })?)
    })
})
.raising();

/// The type that Spark gives a value that is not an array or an object.
fn leaf_type(tape: &Tape, at: Position) -> DataType {
    let text = tape.text(at);
    match tape.kind(at) {
        Kind::Null => DataType::Null,
        Kind::Boolean => DataType::Boolean,
        Kind::Integer if text.parse::<i64>().is_ok() => DataType::Long,
        Kind::Integer | Kind::Float if !text.contains(['e', 'E']) && decimal_type(text).is_some() => {
            decimal_type(plain_decimal(text)).unwrap_or(DataType::Double)
        }
        Kind::Integer | Kind::Float => DataType::Double,
        Kind::String | Kind::Array | Kind::Object => STRING,
    }
}

/// Without zeros at the end of its fraction.
fn plain_decimal(text: &str) -> &str {
    let short = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    if short == "-0" { "0" } else { short }
}

fn sorted_members(tape: &Tape, object: Position) -> impl Iterator<Item = (&str, Position)> {
    tape.members(object).sorted()
}

/// As `to_json` writes a variant.
pub(super) fn write(tape: &Tape, at: Position, out: &mut String) {
    match tape.kind(at) {
        Kind::Array => write_list(['[', ']'], tape.children(at), out, |item, out| write(tape, item, out)),
        Kind::Object => write_list(['{', '}'], sorted_members(tape, at), out, |(name, value), out| {
            write_string(name, out);
            out.push(':');
            write(tape, value, out);
        }),
        Kind::Float if leaf_type(tape, at) != DataType::Double => out.push_str(plain_decimal(tape.text(at))),
        _ => tape.write(at, out),
    }
}

fn variant_get(mut call: Call) -> Result<Typed> {
    call.default_arg(2, Typed::string("variant"));
    let name = call.fold_arg(2)?.constant_string().unwrap_or_default();
    let result = if name.trim().eq_ignore_ascii_case("variant") {
        variant_type()
    } else {
        headrace_sql::parse_data_type(&name, Dialect::Spark)?
    };
    if contains(&result, &|inner| matches!(inner, DataType::Map(key, _) if **key != STRING)) {
        return Err(mismatch("CAST_WITHOUT_SUGGESTION", format!("A VARIANT cannot become {}.", sql_name(&result))));
    }
    call.cast_arg(1, &STRING)?;
    let args = vec![take_variant(&mut call)?, call.take(1)];
    GET.call_with(&call.name.starts_with("try_"), args, result, call.semantics)
}

/// `$`, then any of `.name`, `['name']`, `["name"]` and `[0]`.
fn parse_path(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let quoted =
            [("['", "']"), ("[\"", "\"]")].iter().find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close));
        let dotted = rest.strip_prefix('.').map(|name| name.split_at(name.find(['.', '[']).unwrap_or(name.len())));
        let (step, after) = match quoted.or(dotted.filter(|(name, _)| !name.is_empty())) {
            Some((name, after)) => (Step::Member(name.to_owned()), after),
            None => rest
                .strip_prefix('[')?
                .split_once(']')
                .and_then(|(index, after)| Some((Step::Index(index.parse().ok()?), after)))?,
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn invalid_path(path: &str) -> Error {
    Error::runtime("INVALID_VARIANT_GET_PATH", format!("`{path}` is not a path such as `$.a[0]`."))
}

static GET: Kernel = Kernel::prepared("variant_get", |setup| {
    let is_try: bool = setup.parameters()?;
    let options = JsonOptions::new(&Default::default(), Zone::parse(&setup.time_zone)?)?;
    body(move |args| {
        let ((tape, mut values), nulls) = (load(&args.array(0)?)?, args.nulls());
        let mut paths = Prepared::new(args, 1, |path| parse_path(path).ok_or_else(|| invalid_path(path)))?;
        let follow = |at: Position, step: &Step| match (tape.kind(at), step) {
            (Kind::Object, Step::Member(wanted)) => {
                tape.members(at).find(|(name, _)| name == wanted).map(|(_, value)| value)
            }
            (Kind::Array, Step::Index(index)) => tape.children(at).nth(*index),
            _ => None,
        };
        for (row, value) in values.iter_mut().enumerate() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            *value = if is_null { None } else { paths.get(row)?.iter().try_fold(*value, follow) }.unwrap_or(ABSENT);
        }
        let converter =
            Converter { tape: &tape, options: &options, leaves: if is_try { Leaves::TryCast } else { Leaves::Cast } };
        let Converted { array, fits } = converter.column(&args.setup.result, &values)?;
        let Some(row) = fits.iter().position(|fit| *fit != Fit::Whole) else { return Ok(array) };
        let (value, to) = (tape.text(values[row]), sql_name(&args.setup.result));
        Err(Error::runtime(
            "INVALID_VARIANT_CAST",
            format!("The variant `{value}` cannot become {to}. Use `try_variant_get` to get NULL instead."),
        ))
    })
})
.raising();

/// Each value as a variant.
pub(super) fn variants(tape: &Tape, values: &[Position]) -> Result<ArrayRef> {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(values.len()), String::new());
    for at in values {
        text.clear();
        write_source(tape, *at, &mut text);
        texts.append_option((*at != ABSENT).then_some(&text));
    }
    wrap(Arc::new(texts.finish()))
}

/// Keeps numbers as they are written, since that decides their types.
fn write_source(tape: &Tape, at: Position, out: &mut String) {
    if tape.kind(at) == Kind::String { write_string(tape.text(at), out) } else { out.push_str(tape.text(at)) }
}

/// Casts each value from its own type to one that is not nested. A failure is NULL.
pub(super) fn cast_leaves(converter: &Converter, to: &DataType, values: &[Position]) -> Result<ArrayRef> {
    let tape = converter.tape;
    if *to == STRING {
        let text = |at: &Position| {
            let mut out = String::new();
            if tape.kind(*at) == Kind::String {
                out.push_str(tape.text(*at))
            } else {
                write(tape, *at, &mut out)
            }
            (tape.kind(*at) != Kind::Null).then_some(out)
        };
        return Ok(Arc::new(values.iter().map(text).collect::<StringViewArray>()));
    }
    let mut groups: Vec<(DataType, Vec<Position>)> = Vec::new();
    let mut places = Vec::with_capacity(values.len());
    for at in values {
        let from =
            if matches!(tape.kind(*at), Kind::Array | Kind::Object) { DataType::Null } else { leaf_type(tape, *at) };
        let group = groups.iter().position(|(known, _)| *known == from).unwrap_or_else(|| {
            groups.push((from, Vec::new()));
            groups.len() - 1
        });
        places.push((group, groups[group].1.len()));
        groups[group].1.push(*at);
    }
    let reader = Converter { leaves: Leaves::Read, ..*converter };
    let mut arrays = Vec::new();
    for (from, members) in groups {
        arrays.push(if from != DataType::Null && can_cast(&from, to, CastMode::Try) {
            cast_array(
                &reader.column(&from, &members)?.array,
                &from,
                to,
                CastMode::Try,
                converter.options.session_zone,
            )?
        } else {
            new_null_array(&to_arrow(to), members.len())
        });
    }
    arrays.push(new_null_array(&to_arrow(to), 0));
    interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places).or_error()
}

fn type_of(tape: &Tape, at: Position) -> DataType {
    match tape.kind(at) {
        Kind::Array => DataType::array(tape.children(at).map(|item| type_of(tape, item)).fold(DataType::Null, merge)),
        Kind::Object => DataType::Struct(
            sorted_members(tape, at)
                .map(|(name, value)| StructField { name: name.to_owned(), data_type: type_of(tape, value) })
                .collect(),
        ),
        _ => leaf_type(tape, at),
    }
}

fn merge(left: DataType, right: DataType) -> DataType {
    match (left, right) {
        (DataType::Null, other) | (other, DataType::Null) => other,
        (left, right) if left == right => left,
        (left, right) if is_variant(&left) || is_variant(&right) => variant_type(),
        (left, right) if left.is_numeric() && right.is_numeric() => wider(&left, &right),
        (DataType::Array(left), DataType::Array(right)) => DataType::array(merge(*left, *right)),
        (DataType::Struct(left), DataType::Struct(right)) => {
            let mut types = BTreeMap::new();
            for StructField { name, data_type } in left.into_iter().chain(right) {
                let merged = merge(types.remove(&name).unwrap_or(DataType::Null), data_type);
                types.insert(name, merged);
            }
            DataType::Struct(types.into_iter().map(|(name, data_type)| StructField { name, data_type }).collect())
        }
        _ => variant_type(),
    }
}

static SCHEMA: Kernel = Kernel::new("schema_of_variant", |args| {
    let (tape, roots) = load(&args.array(0)?)?;
    args.map_rows(|row| Ok(Some(schema_name(&type_of(&tape, roots[row])))))
})
.strict();

static MERGED_SCHEMA: Kernel = Kernel::new("schema_of_variants", |args| {
    let groups = args.array(0)?;
    args.map_rows(|row| {
        let (tape, roots) = load(&groups.as_list::<i32>().value(row))?;
        Ok(Some(schema_name(&roots.iter().map(|root| type_of(&tape, *root)).fold(DataType::Null, merge))))
    })
})
.strict();

fn schema_name(data_type: &DataType) -> String {
    sql_name(data_type).replace("STRUCT<", "OBJECT<")
}

fn exploded_fields() -> Vec<StructField> {
    let fields = [("pos", DataType::Int), ("key", STRING), ("value", variant_type())];
    fields.map(|(name, data_type)| StructField { name: name.to_owned(), data_type }).into()
}

fn explode(mut call: Call) -> Result<Typed> {
    EXPLODE.call(vec![take_variant(&mut call)?], DataType::array(DataType::Struct(exploded_fields())), call.semantics)
}

static EXPLODE: Kernel = Kernel::new("variant_explode", |args: &Args| {
    let (tape, roots) = load(&args.array(0)?)?;
    let (mut indices, mut keys, mut values) = (Vec::new(), StringViewBuilder::new(), Vec::new());
    let offsets = OffsetBuffer::from_lengths(roots.iter().map(|root| {
        let entries: Vec<(Option<&str>, Position)> = match tape.kind(*root) {
            Kind::Object => sorted_members(&tape, *root).map(|(name, value)| (Some(name), value)).collect(),
            _ => tape.children(*root).map(|item| (None, item)).collect(),
        };
        indices.extend(0..entries.len() as i32);
        keys.extend(entries.iter().map(|(name, _)| *name));
        values.extend(entries.iter().map(|(_, value)| *value));
        entries.len()
    }));
    let columns = vec![
        Arc::new(arrow::array::Int32Array::from(indices)) as ArrayRef,
        Arc::new(keys.finish()),
        variants(&tape, &values)?,
    ];
    let rows = StructArray::try_new(struct_fields(&exploded_fields()), columns, None).or_error()?;
    Ok(Arc::new(ListArray::try_new(item_field(rows.data_type().clone()), offsets, Arc::new(rows), None).or_error()?))
});
