//! The SQL functions over CSV text.

use std::sync::Arc;

use arrow::array::{AsArray, StructArray};
use headrace_plan::{DataType, Error, Field, Result, StructField};

use super::{CsvDecoder, CsvInference, CsvOptions, CsvWriter, column_names};
use crate::errors::{OrError, mismatch};
use crate::json::ParseMode;
use crate::json::functions::{parse_schema_or_type, take_options};
use crate::kernel::body;
use crate::names::first_argument_only;
use crate::time::zone::Zone;
use crate::types::{sql_name, struct_fields};
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("from_csv", 2, 3, from_csv).named(first_argument_only),
        Function::scalar("to_csv", 1, 2, to_csv).named(first_argument_only),
        Function::scalar("schema_of_csv", 1, 2, schema_of_csv).named(first_argument_only),
    ],
    kernels: &[&FROM_CSV, &TO_CSV],
};

fn members(data_type: &DataType) -> &[StructField] {
    if let DataType::Struct(members) = data_type { members } else { &[] }
}

fn fields(data_type: &DataType) -> Vec<Field> {
    members(data_type).iter().cloned().map(Field::from).collect()
}

fn decoder(data_type: &DataType, options: &CsvOptions) -> Result<CsvDecoder> {
    let fields = fields(data_type);
    CsvDecoder::new(&fields, &(0..fields.len()).collect::<Vec<_>>(), options)
}

fn from_csv(mut call: Call) -> Result<Typed> {
    let given = take_options(&mut call, 2)?;
    let schema = call.args.pop().and_then(|schema| schema.constant_string());
    let schema = schema.as_deref().map(parse_schema_or_type).transpose()?;
    let data_type = schema.filter(|schema| matches!(schema, DataType::Struct(_))).ok_or_else(|| {
        Error::analysis(
            "INVALID_SCHEMA",
            "The schema of `from_csv` must be a constant string, such as 'a INT, b STRING'.",
        )
    })?;
    let options = CsvOptions::new(&given, Zone::parse(&call.semantics.time_zone)?)?;
    if options.mode == ParseMode::DropMalformed {
        return Err(Error::analysis(
            "PARSE_MODE_UNSUPPORTED",
            "The mode of `from_csv` must be PERMISSIVE or FAILFAST.",
        ));
    }
    decoder(&data_type, &options).map_err(|error| match error.class.as_deref() {
        Some("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE") => error.with_class("UNSUPPORTED_DATATYPE"),
        _ => error,
    })?;
    call.expect_arg(0, &DataType::String)?;
    call.run_with(&FROM_CSV, &given, data_type)
}

static FROM_CSV: Kernel = Kernel::prepared("from_csv", |setup| {
    let options = CsvOptions::new(&setup.parameters()?, Zone::parse(&setup.time_zone)?)?;
    let data_type = setup.result.clone();
    body(move |args: &Args| {
        let (records, mut decoder) = (args.column::<&str>(0)?, decoder(&data_type, &options)?);
        for row in 0..args.rows() {
            match records.get(row) {
                Some(record) => decoder.push(record)?,
                None => decoder.push_nulls(),
            }
        }
        let (columns, rows) = decoder.finish()?;
        let fields = struct_fields(members(&data_type));
        Ok(Arc::new(StructArray::try_new_with_length(fields, columns, args.nulls(), rows).or_error()?))
    })
});

fn to_csv(mut call: Call) -> Result<Typed> {
    let given = take_options(&mut call, 1)?;
    if !matches!(call.type_of(0), DataType::Struct(_)) {
        return Err(mismatch(
            "UNSUPPORTED_INPUT_TYPE",
            format!("`to_csv` takes a struct, not {}.", sql_name(call.type_of(0))),
        ));
    }
    call.run_with(&TO_CSV, &given, DataType::String)
}

static TO_CSV: Kernel = Kernel::prepared("to_csv", |setup| {
    let writer =
        CsvWriter::of_any_types(&fields(&setup.arguments[0]), &setup.parameters()?, Zone::parse(&setup.time_zone)?)?;
    body(move |args: &Args| {
        let rows = args.array(0)?;
        let mut write_record = writer.records(rows.as_struct().columns())?;
        args.write_strings(|row, out| {
            write_record(row, out);
            Ok(true)
        })
    })
})
.strict();

fn schema_of_csv(mut call: Call) -> Result<Typed> {
    let options = CsvOptions::new(&take_options(&mut call, 1)?, Zone::parse(&call.semantics.time_zone)?)?;
    let record = call.fold_arg(0)?.constant_string().ok_or_else(|| call.wrong_type(0, "a string that is not NULL"))?;
    let names = column_names(&record, &CsvOptions { header: false, ..options.clone() }, true)?;
    let mut inference = CsvInference::new(names.len(), &options)?;
    inference.add(&record)?;
    let members = names.into_iter().zip(inference.types()).map(|(name, data_type)| StructField { name, data_type });
    Ok(Typed::string(sql_name(&DataType::Struct(members.collect()))))
}
