//! Reading JSON text. DuckDB's `JSON` type is a `VARCHAR` here.

use headrace_plan::{DataType, Error, Result};

use super::coercion::expect;
use super::regexp::string_lists;
use crate::json::tape::{Document, Kind, Position, Syntax, Tape};
use crate::kernel::Column;
use crate::text::prepared::Prepared;
use crate::{Args, Call, Family, Function, Kernel, Typed};

const TEXT: DataType = DataType::String;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("json_extract json_extract_path ->", 2, 2, |call| at_path(call, &EXTRACT, TEXT)),
        Function::scalar("json", 1, 1, |call| at_path(call, &EXTRACT, TEXT)),
        Function::scalar("json_extract_string json_extract_path_text ->>", 2, 2, |call| {
            at_path(call, &EXTRACT_STRING, TEXT)
        }),
        Function::scalar("json_exists", 2, 2, |call| at_path(call, &EXISTS, DataType::Boolean)),
        Function::scalar("json_array_length", 1, 2, |call| at_path(call, &ARRAY_LENGTH, DataType::Long)),
        Function::scalar("json_keys", 1, 2, |call| at_path(call, &KEYS, DataType::array(TEXT))),
        Function::scalar("json_valid", 1, 1, |call| super::strings::run(call, &[TEXT], &VALID, DataType::Boolean)),
    ],
    kernels: &[&EXTRACT, &EXTRACT_STRING, &EXISTS, &ARRAY_LENGTH, &KEYS, &VALID],
};

/// A number as the path is an index into an array.
fn at_path(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    call.default_arg(1, Typed::string("$"));
    if call.type_of(1).is_integral() {
        call.args[1] = call.semantics.call("format", vec![Typed::string("$[{}]"), call.take(1)])?;
    }
    expect(&mut call, &[TEXT])?;
    call.args[1].constant_string().as_deref().map(parse_path).transpose()?;
    call.run(kernel, result)
}

enum Step {
    Key(String),
    /// A negative one counts from the end.
    Index(i64),
    /// A JSON pointer's step, which is a key or an index by what it meets.
    Either(String),
}

/// `$.a[0]`, `/a/0`, or one key.
fn parse_path(path: &str) -> Result<Vec<Step>> {
    if let Some(pointer) = path.strip_prefix('/') {
        return Ok(pointer.split('/').map(|step| Step::Either(step.replace("~1", "/").replace("~0", "~"))).collect());
    }
    let Some(mut rest) = path.strip_prefix('$') else {
        return Ok(if path.is_empty() { Vec::new() } else { vec![Step::Key(path.to_owned())] });
    };
    if rest.contains(".*") || rest.contains("[*]") {
        return Err(Error::unsupported(format!("Headrace does not support wildcards in the JSON path '{path}'.")));
    }
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) =
            path_step(rest).ok_or_else(|| Error::invalid(format!("'{path}' is not a JSON path such as '$.a[0]'.")))?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

fn path_step(text: &str) -> Option<(Step, &str)> {
    if let Some(text) = text.strip_prefix('[') {
        let (index, rest) = text.split_once(']')?;
        return Some((Step::Index(index.trim_start_matches('#').parse().ok()?), rest));
    }
    let text = text.strip_prefix('.')?;
    let (key, rest) = match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => text.split_at(text.find(['.', '[']).unwrap_or(text.len())),
    };
    (!key.is_empty()).then(|| (Step::Key(key.to_owned()), rest))
}

fn new_tape() -> Tape {
    Tape::new(Syntax { non_numeric_numbers: true, ..Syntax::default() })
}

/// Makes `text` the tape's only document, if all of it is JSON.
fn load(tape: &mut Tape, text: &str) -> Option<Position> {
    tape.clear();
    match tape.push_prefix(text) {
        (Document::Value(root), rest) if rest.trim_ascii().is_empty() => Some(root),
        _ => None,
    }
}

type Paths<'a> = Prepared<'a, Vec<Step>, fn(&str) -> Result<Vec<Step>>>;

/// Finds each row's path in its document.
struct Finder<'a> {
    texts: Column<'a, &'a str>,
    paths: Paths<'a>,
    tape: Tape,
}

impl<'a> Finder<'a> {
    fn new(args: &'a Args) -> Result<Self> {
        Ok(Self { texts: args.column(0)?, paths: Prepared::new(args, 1, parse_path as _)?, tape: new_tape() })
    }

    fn find(&mut self, row: usize) -> Result<Option<Position>> {
        let text = self.texts.value(row);
        let root = load(&mut self.tape, text).ok_or_else(|| {
            let start: String = text.chars().take(60).collect();
            Error::runtime(
                "MALFORMED_RECORD_IN_PARSING",
                format!("'{start}' is not JSON. Test such values with `json_valid`."),
            )
        })?;
        let tape = &self.tape;
        Ok(self.paths.get(row)?.iter().try_fold(root, |at, step| match (tape.kind(at), step) {
            (Kind::Object, Step::Key(key) | Step::Either(key)) => {
                tape.members(at).find(|(name, _)| name == key).map(|(_, value)| value)
            }
            (Kind::Array, Step::Either(index)) => tape.children(at).nth(index.parse().ok()?),
            (Kind::Array, Step::Index(index)) => {
                let skipped = if *index < 0 { tape.children(at).count() as i64 + index } else { *index };
                tape.children(at).nth(skipped.try_into().ok()?)
            }
            _ => None,
        }))
    }
}

static EXTRACT: Kernel = Kernel::new("duckdb_json_extract", |args| {
    let mut finder = Finder::new(args)?;
    args.write_strings(|row, out| Ok(finder.find(row)?.map(|found| finder.tape.write(found, out)).is_some()))
})
.raising();

static EXTRACT_STRING: Kernel = Kernel::new("duckdb_json_extract_string", |args| {
    let mut finder = Finder::new(args)?;
    args.write_strings(|row, out| {
        let Some(found) = finder.find(row)? else { return Ok(false) };
        match finder.tape.double(found).filter(|_| finder.tape.kind(found) == Kind::Float) {
            Some(number) => super::print::append(out, format_args!("{number:?}")),
            None => finder.tape.write_unquoted(found, out),
        }
        Ok(finder.tape.kind(found) != Kind::Null)
    })
})
.raising();

static EXISTS: Kernel = Kernel::new("duckdb_json_exists", |args| {
    let mut finder = Finder::new(args)?;
    args.map_rows(|row| Ok(Some(finder.find(row)?.is_some())))
})
.raising();

static ARRAY_LENGTH: Kernel = Kernel::new("duckdb_json_array_length", |args| {
    let mut finder = Finder::new(args)?;
    args.map_rows(|row| {
        let (found, tape) = (finder.find(row)?, &finder.tape);
        Ok(found.map(|found| if tape.kind(found) == Kind::Array { tape.children(found).count() as i64 } else { 0 }))
    })
})
.raising();

static KEYS: Kernel = Kernel::new("duckdb_json_keys", |args| {
    let (mut finder, nulls) = (Finder::new(args)?, args.nulls());
    string_lists(args, |row, out| {
        let found = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { None } else { finder.find(row)? };
        if let Some(object) = found.filter(|found| finder.tape.kind(*found) == Kind::Object) {
            out.extend(finder.tape.members(object).map(|(name, _)| Some(name)));
        }
        Ok(found.is_some())
    })
})
.raising();

static VALID: Kernel = Kernel::new("duckdb_json_valid", |args| {
    let mut tape = new_tape();
    args.try_map1(|text: &str| Ok(Some(load(&mut tape, text).is_some())))
})
.strict();
