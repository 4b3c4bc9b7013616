//! DuckDB's ways to name files and series in `FROM`.

use headrace_plan::expr::Call;
use headrace_plan::relation::{Options, Source};
use headrace_plan::{Error, Expr, Literal, Relation, Result};

/// `FROM 'orders.parquet'`, whose extension gives the format.
pub(crate) fn file_table(path: &str) -> Result<Relation> {
    let lower = path.to_lowercase();
    let stem = lower.trim_end_matches(".gz").trim_end_matches(".zst");
    let (reader, mut args) = match stem.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "parquet" => ("read_parquet", vec![]),
        "csv" => ("read_csv", vec![]),
        "tsv" => {
            ("read_csv", vec![Expr::NamedArgument { name: "sep".to_owned(), value: Box::new(Expr::string("\t")) }])
        }
        "json" | "jsonl" | "ndjson" => ("read_json", vec![]),
        _ => {
            return Err(Error::invalid(format!(
                "The name `{path}` does not tell the files' format. Use `read_parquet`, `read_csv` or `read_json`."
            )));
        }
    };
    args.insert(0, Expr::string(path));
    table_function(Call::new(reader, args))
}

pub(crate) fn table_function(call: Call) -> Result<Relation> {
    let format = match call.name.as_str() {
        "read_parquet" | "parquet_scan" => "parquet",
        "read_csv" | "read_csv_auto" => "csv",
        "read_json" | "read_json_auto" | "read_ndjson" | "read_ndjson_auto" => "json",
        "delta_scan" => "delta",
        _ => return Ok(Relation::TableFunction(Box::new(call))),
    };
    let mut args = call.args.into_iter();
    let paths = match args.next() {
        Some(Expr::Call(list)) if list.name == "list_value" => list.args.iter().map(constant_text).collect(),
        first => first.as_ref().and_then(constant_text).map(|path| vec![path]),
    };
    let paths =
        paths.ok_or_else(|| Error::invalid(format!("`{}` takes a quoted path, or a list of them.", call.name)))?;
    let mut options = Options::default();
    if format == "csv" {
        options =
            Options::from_iter([("header", "true"), ("inferSchema", "true"), ("escape", "\""), ("mode", "FAILFAST")]);
    }
    for arg in args {
        let (name, value) = option(arg).ok_or_else(|| {
            Error::unsupported(format!("Headrace supports only options such as `header = true` in `{}`.", call.name))
        })?;
        match (format, name.as_str(), value.as_str()) {
            ("csv", "delim" | "sep", _) => options.set("sep", value),
            ("csv", "header" | "quote" | "escape" | "encoding", _) => options.set(&name, value),
            ("csv", "nullstr", _) => options.set("nullValue", value),
            ("csv", "all_varchar", "true" | "1") => options.set("inferSchema", "false"),
            ("csv", "all_varchar", "false" | "0") => options.set("inferSchema", "true"),
            ("parquet", "union_by_name", _) => options.set("mergeSchema", value),
            (_, "hive_partitioning" | "auto_detect", "true" | "1") => {}
            _ => {
                return Err(Error::unsupported(format!(
                    "Headrace does not support `{name} = {value}` in `{}`.",
                    call.name
                )));
            }
        }
    }
    Ok(Relation::Read(Source::Files { format: format.to_owned(), paths, schema: None, options }))
}

fn option(arg: Expr) -> Option<(String, String)> {
    match arg {
        Expr::NamedArgument { name, value } => Some((name.to_lowercase(), constant_text(&value)?)),
        Expr::Call(call) if call.name == "=" => match call.args.as_slice() {
            [Expr::Column { parts, position: _ }, value] => {
                Some((parts.join(".").to_lowercase(), constant_text(value)?))
            }
            _ => None,
        },
        _ => None,
    }
}

fn constant_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Literal(Literal::String(text)) => Some(text.clone()),
        Expr::Literal(Literal::Boolean(value)) => Some(value.to_string()),
        Expr::Literal(Literal::Int(value)) => Some(value.to_string()),
        _ => None,
    }
}
