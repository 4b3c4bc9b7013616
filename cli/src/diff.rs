//! `headrace diff`: compares two tables, in queries that run where any job would.

mod queries;
mod side;

use std::fmt::Write;

use clap::Args;
use headrace_plan::job::{Program, ResultFormat};
use headrace_plan::{DataType, Dialect, Error, ErrorKind, Field, JobSpec, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::queries::{Column, Comparison};
use self::side::Side;
use crate::args::{ConfArgs, MasterArgs, pair, size};
use crate::launch::Launcher;
use crate::{conf, console, submit};

const MOST_SHOWN_CHARACTERS: usize = 80;

#[derive(Args)]
pub struct DiffArgs {
    /// A table's name, or the path of a folder or a file
    a: String,
    /// What to compare it with
    b: String,
    /// The columns that identify a row. Without them, a changed row counts as missing on each side
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    key: Vec<String>,
    /// Columns to leave out, such as the time of loading
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    ignore: Vec<String>,
    /// How far floating-point values may differ, relative to the larger
    #[arg(long, default_value = "1e-9", value_parser = tolerance)]
    tolerance: f64,
    /// How far they may differ in any case, which matters near zero
    #[arg(long, default_value = "0", value_parser = tolerance)]
    absolute_tolerance: f64,
    /// How many rows to show of each kind of difference
    #[arg(long, default_value_t = 10, value_name = "N")]
    samples: u16,
    /// One of Spark's reader options, for both paths, such as header=true
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
    #[command(flatten)]
    master: MasterArgs,
    #[command(flatten)]
    conf: ConfArgs,
    /// The most memory that a run in this process may use, such as 4g
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0).ok_or("expected a number, such as 1e-6")
}

/// Runs SQL, and reads the rows that it prints.
struct Asker {
    launcher: Launcher,
    spec: JobSpec,
}

impl Asker {
    fn rows<T: DeserializeOwned>(&self, views: &[&Side], query: String) -> Result<Vec<T>> {
        let earlier = views.iter().map(|side| side.view.clone()).collect();
        let program = Program::Sql { text: query, dialect: Dialect::Spark, earlier };
        let printed = self.launcher.capture(JobSpec { program, ..self.spec.clone() })?;
        serde_json::Deserializer::from_slice(&printed).into_iter().collect::<Result<_, _>>().map_err(Error::internal)
    }
}

/// Exits with 1 only if they differ, so that a failure to compare is not taken for a difference.
pub fn run(args: &DiffArgs) -> Result<()> {
    let (report, differs) = compare(args).map_err(|error| match error.kind {
        ErrorKind::Failed | ErrorKind::Internal => Error { kind: ErrorKind::Invalid, ..error },
        _ => error,
    })?;
    console::print(format!("{report}{}\n", if differs { "They differ." } else { "They are the same." }).as_bytes())?;
    if differs {
        std::process::exit(1);
    }
    Ok(())
}

fn compare(args: &DiffArgs) -> Result<(String, bool)> {
    let settings = conf::gather(&args.conf, Vec::new())?;
    let launcher =
        Launcher::new(submit::master(&args.master, &settings)?, &args.master.access, args.memory, &settings)?;
    let spec = JobSpec::of_statements("diff", "", submit::working_dir()?);
    let spec = JobSpec { settings: submit::with_zone(&settings), result_format: ResultFormat::Json, ..spec };
    let asker = Asker { launcher, spec };
    let (a, b) = (Side::open("a", &args.a, &args.option, &asker)?, Side::open("b", &args.b, &args.option, &asker)?);

    let (columns, schema) = match_columns(args, &a.fields, &b.fields)?;
    let mut report = format!("A: {}\nB: {}\n", args.a, args.b);
    if !schema.is_empty() {
        report += &format!("Schema:\n  {}\n", schema.join("\n  "));
    }
    let comparison = Comparison {
        columns,
        widths: [a.fields.len(), b.fields.len()],
        relative: args.tolerance,
        absolute: args.absolute_tolerance,
    };
    let rows_differ = compare_rows(&comparison, args.samples, &|query| asker.rows(&[&a, &b], query), &mut report)?;
    Ok((report, rows_differ || !schema.is_empty()))
}

/// The columns that both have, and how the schemas differ.
fn match_columns(args: &DiffArgs, a: &[Field], b: &[Field]) -> Result<(Vec<Column>, Vec<String>)> {
    let same = |left: &str, right: &str| left.trim().to_lowercase() == right.trim().to_lowercase();
    let place = |fields: &[Field], name: &str| {
        let exact = fields.iter().position(|field| field.name == name);
        exact.or_else(|| fields.iter().position(|field| same(&field.name, name)))
    };
    let unknown = |flag: &str, name: &str, whose: &str, fields: &[Field]| {
        let has_no_header = fields.first().is_some_and(|field| field.name == "_c0");
        let hint = if has_no_header { " If its first line names the columns, add --option header=true." } else { "" };
        Error::invalid(format!("{flag} names `{name}`, and {whose} has no such column.{hint}"))
            .suggesting(name, fields.iter().map(|field| &field.name))
    };
    for (fields, whose) in [(a, &args.a), (b, &args.b)] {
        if let Some(key) = args.key.iter().find(|key| place(fields, key).is_none()) {
            return Err(unknown("--key", key, whose, fields));
        }
    }
    if let Some(name) = args.ignore.iter().find(|name| place(a, name).or(place(b, name)).is_none()) {
        return Err(unknown("--ignore", name, &args.a, a));
    }
    let is_key = |field: &Field| args.key.iter().any(|key| same(key, &field.name));
    let counts = |field: &Field| is_key(field) || !args.ignore.iter().any(|name| same(name, &field.name));
    let (mut columns, mut notes) = (Vec::<Column>::new(), Vec::new());
    for (in_a, field @ Field { name, data_type, .. }) in a.iter().enumerate().filter(|(_, field)| counts(field)) {
        let Some(in_b) = place(b, name) else {
            notes.push(format!("only in A: {name} {data_type}"));
            continue;
        };
        let Field { name: other_name, data_type: other, .. } = &b[in_b];
        notes.extend((other_name != name).then(|| format!("{name} in A is spelt {other_name} in B")));
        notes.extend((other != data_type).then(|| format!("{name} is {data_type} in A, and {other} in B")));
        let cast = (other != data_type).then(|| common_type(data_type, other));
        let data_type = cast.clone().unwrap_or_else(|| data_type.clone());
        columns.push(Column {
            name: name.clone(),
            places: [in_a, in_b],
            is_cast: cast.is_some(),
            data_type,
            is_key: is_key(field),
        });
    }
    let only_in_b = b.iter().filter(|field| counts(field) && place(a, &field.name).is_none());
    notes.extend(only_in_b.map(|field| format!("only in B: {} {}", field.name, field.data_type)));
    if !columns.is_sorted_by_key(|column| column.places[1]) {
        notes.push("the columns are in another order".to_owned());
    }
    Ok((columns, notes))
}

/// What a column's values are compared as, if its two types differ.
fn common_type(a: &DataType, b: &DataType) -> DataType {
    let scale = |number: &DataType| if let DataType::Decimal(_, scale) = number { *scale } else { 0 };
    match a.is_numeric() && b.is_numeric() {
        true if a.is_floating() || b.is_floating() => DataType::Double,
        true => DataType::Decimal(DataType::MAX_PRECISION, scale(a).max(scale(b))),
        false => DataType::String,
    }
}

/// A row of any of the queries.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Answer {
    kind: String,
    rows: u64,
    /// For each column, how many rows differ in it.
    changes: Vec<u64>,
    a: Vec<Option<String>>,
    b: Vec<Option<String>>,
}

fn compare_rows(
    comparison: &Comparison,
    samples: u16,
    ask: &dyn Fn(String) -> Result<Vec<Answer>>,
    report: &mut String,
) -> Result<bool> {
    let of_kind =
        |answers: &[Answer], kind: &str| answers.iter().find(|found| found.kind == kind).map_or(0, |f| f.rows);
    let sizes = ask(Comparison::sizes())?;
    let _ = writeln!(report, "Rows: {} in A, {} in B", of_kind(&sizes, "a"), of_kind(&sizes, "b"));
    if comparison.columns.is_empty() {
        return Ok(of_kind(&sizes, "a") != of_kind(&sizes, "b"));
    }
    let counts = ask(comparison.counts())?;
    let shown = if counts.is_empty() || samples == 0 { Vec::new() } else { ask(comparison.samples(samples))? };
    for (kind, title) in [("a", "Only in A"), ("b", "Only in B"), ("changed", "Changed")] {
        let Some(Answer { rows, changes, .. }) = counts.iter().find(|count| count.kind == kind) else { continue };
        let changed = comparison.columns.iter().zip(changes).filter(|(_, rows)| **rows > 0 && kind == "changed");
        let changed: Vec<String> = changed.map(|(column, rows)| format!("{} in {rows}", column.name)).collect();
        let detail = if changed.is_empty() { String::new() } else { format!(" ({})", changed.join(", ")) };
        let _ = writeln!(report, "{title}: {rows}{detail}");
        for sample in shown.iter().filter(|sample| sample.kind == kind) {
            let _ = writeln!(report, "  {}", describe(sample, &comparison.columns));
        }
    }
    Ok(!counts.is_empty())
}

fn describe(sample: &Answer, columns: &[Column]) -> String {
    let cell = |(place, column): (usize, &Column)| {
        let value = |values: &[Option<String>]| show(values[place].as_deref(), &column.data_type);
        let text = match sample.kind.as_str() {
            "b" => value(&sample.b),
            "changed" if sample.changes[place] > 0 => format!("{} -> {}", value(&sample.a), value(&sample.b)),
            "changed" if !column.is_key => return None,
            _ => value(&sample.a),
        };
        Some(format!("{}={text}", column.name))
    };
    columns.iter().enumerate().filter_map(cell).collect::<Vec<_>>().join(", ")
}

/// Strings are quoted, so that blanks show, and no value can pass for NULL or hold a control character.
fn show(value: Option<&str>, data_type: &DataType) -> String {
    let Some(value) = value else { return "NULL".to_owned() };
    let start: String = value.chars().take(MOST_SHOWN_CHARACTERS).collect();
    let quote = if *data_type == DataType::String { "\"" } else { "" };
    format!("{quote}{}{}{quote}", start.escape_debug(), if start.len() < value.len() { "..." } else { "" })
}
