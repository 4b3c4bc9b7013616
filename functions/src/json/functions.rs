//! The SQL functions over JSON text.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringViewBuilder, StructArray};
use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result, StructField};

use super::decode::{Decoder, decode_values};
use super::encode::value_writer;
use super::infer::infer_value;
use super::options::{JsonOptions, ParseMode};
use super::path;
use super::tape::{Kind, Syntax, Tape};
use crate::errors::{OrError, mismatch};
use crate::kernel::{Setup, body};
use crate::names::first_argument_only;
use crate::text::expect_strings;
use crate::text::prepared::Prepared;
use crate::time::zone::Zone;
use crate::types::{contains, sql_name, struct_fields};
use crate::{Args, Call, Family, Function, Kernel, MANY, Naming, Typed};

const STRING: DataType = DataType::String;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("get_json_object", 2, 2, |call| on_strings(call, &GET_OBJECT, STRING)),
        Function::scalar("json_array_length", 1, 1, |call| on_strings(call, &ARRAY_LENGTH, DataType::Int)),
        Function::scalar("json_object_keys", 1, 1, |call| on_strings(call, &OBJECT_KEYS, DataType::array(STRING))),
        Function::generator("json_tuple", 2, MANY, false, json_tuple),
        Function::scalar("from_json", 2, 3, from_json).named(from_json_name),
        Function::scalar("to_json", 1, 2, to_json).named(first_argument_only),
        Function::scalar("schema_of_json", 1, 2, schema_of_json).named(first_argument_only),
    ],
    kernels: &[&GET_OBJECT, &ARRAY_LENGTH, &OBJECT_KEYS, &TUPLE, &FROM_JSON, &TO_JSON],
};

fn from_json_name(naming: &Naming) -> String {
    match parse_schema_or_type(naming.arg(1)) {
        Ok(DataType::Map(..)) => "entries".to_owned(),
        _ => first_argument_only(naming),
    }
}

fn on_strings(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    expect_strings(&mut call)?;
    call.run(kernel, result)
}

/// The functions without options take what Hive took.
fn lenient_tape() -> Tape {
    Tape::new(Syntax { single_quotes: true, control_characters: true, ..Syntax::default() })
}

static GET_OBJECT: Kernel = Kernel::new("get_json_object", |args| {
    let (json, mut tape) = (args.column::<&str>(0)?, lenient_tape());
    let mut paths = Prepared::new(args, 1, |text| Ok(path::parse(text)))?;
    args.write_strings(|row, out| {
        let Some(steps) = paths.get(row)? else { return Ok(false) };
        Ok(tape.load(json.value(row)).is_some_and(|root| path::select(&tape, root, steps, out)))
    })
});

static ARRAY_LENGTH: Kernel = Kernel::new("json_array_length", |args| {
    let mut tape = lenient_tape();
    args.try_map1(|json: &str| {
        Ok(tape
            .load(json)
            .filter(|root| tape.kind(*root) == Kind::Array)
            .map(|root| tape.children(root).count() as i32))
    })
});

static OBJECT_KEYS: Kernel = Kernel::new("json_object_keys", |args| {
    let (json, mut tape) = (args.column::<&str>(0)?, lenient_tape());
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for row in 0..args.rows() {
        let object = json.get(row).and_then(|json| tape.load(json)).filter(|root| tape.kind(*root) == Kind::Object);
        lists.append_option(object.map(|object| tape.members(object).map(|(name, _)| Some(name))));
    }
    Ok(Arc::new(lists.finish()))
});

fn json_tuple(call: Call) -> Result<Typed> {
    if call.args.iter().any(|arg| arg.data_type != STRING) {
        return Err(mismatch("NON_STRING_TYPE", "All the arguments of `json_tuple` must be strings."));
    }
    let (semantics, row_type) = (call.semantics, DataType::Struct(tuple_fields(call.args.len() - 1)));
    semantics.call("array", vec![call.run(&TUPLE, row_type)?])
}

fn tuple_fields(count: usize) -> Vec<StructField> {
    (0..count).map(|index| StructField { name: format!("c{index}"), data_type: STRING }).collect()
}

static TUPLE: Kernel = Kernel::new("json_tuple", |args| {
    let (json, mut tape, mut text) = (args.column::<&str>(0)?, lenient_tape(), String::new());
    let names = (1..args.count()).map(|index| args.column::<&str>(index)).collect::<Result<Vec<_>>>()?;
    let mut builders: Vec<_> = names.iter().map(|_| StringViewBuilder::with_capacity(args.rows())).collect();
    for row in 0..args.rows() {
        let object = json.get(row).and_then(|json| tape.load(json)).filter(|root| tape.kind(*root) == Kind::Object);
        for (wanted, builder) in names.iter().zip(&mut builders) {
            let members = object.into_iter().flat_map(|object| tape.members(object));
            let found = members
                .filter(|(name, value)| Some(*name) == wanted.get(row) && tape.kind(*value) != Kind::Null)
                .last();
            text.clear();
            builder.append_option(found.map(|(_, value)| tape.copy(value, true, &mut text)).map(|()| &text));
        }
    }
    let columns = builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef).collect();
    Ok(Arc::new(StructArray::try_new(struct_fields(&tuple_fields(names.len())), columns, None).or_error()?))
});

/// Removes the last argument, at `index`, and reads it as a constant map of options.
pub(crate) fn take_options(call: &mut Call, index: usize) -> Result<Options> {
    use arrow::array::AsArray;

    let Some(map) = call.args.drain(index..).next() else { return Ok(Options::default()) };
    let invalid = || {
        let message = format!("The options of `{}` must be a constant map of strings to strings.", call.name);
        Error::analysis("INVALID_OPTIONS", message)
    };
    let array = map.constant()?.ok_or_else(invalid)?.to_array().or_error()?;
    let entries = array.as_map_opt().ok_or_else(invalid)?.value(0);
    let (names, values) =
        entries.column(0).as_string_view_opt().zip(entries.column(1).as_string_view_opt()).ok_or_else(invalid)?;
    Ok(names.iter().zip(values).filter_map(|(name, value)| name.zip(value)).collect())
}

fn json_options(options: &Options, time_zone: &str) -> Result<JsonOptions> {
    Ok(JsonOptions { keeps_source_text: false, ..JsonOptions::new(options, Zone::parse(time_zone)?)? })
}

fn options_of(setup: &Setup) -> Result<JsonOptions> {
    json_options(&setup.parameters()?, &setup.time_zone)
}

fn from_json(mut call: Call) -> Result<Typed> {
    let given = take_options(&mut call, 2)?;
    let schema = call.args.pop().and_then(|schema| schema.constant_string()).ok_or_else(|| {
        Error::analysis("INVALID_SCHEMA", "The schema of `from_json` must be a constant string, such as 'a INT'.")
    })?;
    let data_type = parse_schema_or_type(&schema)?;
    if !data_type.is_nested() {
        let message = format!("`from_json` makes a struct, an array or a map, not {}.", sql_name(&data_type));
        return Err(mismatch("INVALID_JSON_SCHEMA", message));
    }
    if contains(&data_type, &|inner| matches!(inner, DataType::Map(key, _) if **key != STRING)) {
        return Err(mismatch("INVALID_JSON_MAP_KEY_TYPE", "The keys of a map in JSON must be strings."));
    }
    if contains(&data_type, &|inner| matches!(inner, DataType::Char(_) | DataType::Varchar(_))) {
        return Err(Error::analysis(
            "UNSUPPORTED_CHAR_OR_VARCHAR_AS_STRING",
            "Use STRING in the schema of `from_json`.",
        ));
    }
    let options = json_options(&given, &call.semantics.time_zone)?;
    if options.mode == ParseMode::DropMalformed {
        return Err(Error::analysis(
            "PARSE_MODE_UNSUPPORTED",
            "The mode of `from_json` must be PERMISSIVE or FAILFAST.",
        ));
    }
    if let DataType::Struct(fields) = &data_type {
        Decoder::of_struct(fields.clone(), &options)?;
    }
    expect_strings(&mut call)?;
    call.run_with(&FROM_JSON, &given, data_type)
}

/// `a INT, b STRING`, a type such as `ARRAY<INT>`, or a type in Spark's JSON form.
pub(crate) fn parse_schema_or_type(text: &str) -> Result<DataType> {
    if let Some(data_type) = text.parse().ok().and_then(|json| crate::spark_schema::data_type(&json).ok()) {
        return Ok(data_type);
    }
    let field = |field: headrace_plan::Field| StructField { name: field.name, data_type: field.data_type };
    match headrace_sql::parse_schema(text) {
        Ok(fields) if !text.trim_start().to_lowercase().starts_with("struct<") => {
            Ok(DataType::Struct(fields.into_iter().map(field).collect()))
        }
        _ => headrace_sql::parse_data_type(text, headrace_plan::Dialect::Spark).map_err(|_| {
            Error::analysis(
                "PARSE_SYNTAX_ERROR",
                format!("`{text}` is not a schema such as 'a INT, b STRING', or a type."),
            )
        }),
    }
}

static FROM_JSON: Kernel = Kernel::prepared("from_json", |setup| {
    let options = options_of(setup)?;
    body(move |args: &Args| {
        let json = args.column::<&str>(0)?;
        decode_values((0..args.rows()).map(|row| json.get(row)), &args.setup.result, &options)
    })
})
.raising();

fn to_json(mut call: Call) -> Result<Typed> {
    let given = take_options(&mut call, 1)?;
    if *call.type_of(0) == DataType::Null {
        return Ok(Typed::null(STRING));
    }
    if !call.type_of(0).is_nested() {
        let message = format!("`to_json` takes a struct, an array or a map, not {}.", sql_name(call.type_of(0)));
        return Err(mismatch("INVALID_JSON_SCHEMA", message));
    }
    call.run_with(&TO_JSON, &given, STRING)
}

static TO_JSON: Kernel = Kernel::prepared("to_json", |setup| {
    let options = options_of(setup)?;
    body(move |args: &Args| {
        let values = args.array(0)?;
        let write = value_writer(&values, args.type_of(0), &options)?;
        args.write_strings(|row, out| {
            write(row, out);
            Ok(true)
        })
    })
})
.strict();

fn schema_of_json(mut call: Call) -> Result<Typed> {
    let options = json_options(&take_options(&mut call, 1)?, &call.semantics.time_zone)?;
    let json = call.fold_arg(0)?.constant_string().ok_or_else(|| call.wrong_type(0, "a string that is not NULL"))?;
    let data_type = infer_value(&json, &options)
        .ok_or_else(|| Error::failed(format!("`schema_of_json` was given `{json}`, which is not JSON.")))?;
    Ok(Typed::string(sql_name(&data_type)))
}
