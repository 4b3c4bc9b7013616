//! The types of a CSV source's columns, and the relation that reads it.

use std::collections::BTreeMap;

use headrace_flow::shorthand::{Steps, binary, same_name, unary};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};
use headrace_sql::duckdb_type_name;
use itertools::Itertools;

use super::sheet::Sheet;
use super::spelling::Spelling;
use super::{Request, replaced, union};
use crate::driver::{Driver, read_files};

const TOTAL_LABELS: [&str; 5] = ["total", "totals", "grand total", "sum", "subtotal"];

struct Cell<'a> {
    text: &'a str,
    sheet: &'a Sheet,
    line: usize,
}

impl Cell<'_> {
    fn place(&self) -> String {
        format!("{}, line {}", self.sheet.file, self.line)
    }
}

struct Column<'a> {
    name: &'a str,
    declared: Option<&'a DataType>,
    /// Without those that are NULL.
    cells: Vec<Cell<'a>>,
    candidates: Vec<Spelling>,
}

impl<'a> Column<'a> {
    fn new(name: &'a str, sheets: &'a [Sheet], request: &'a Request<'_>) -> Self {
        let mut cells = Vec::new();
        for sheet in sheets {
            let Some(column) = position(sheet, name) else { continue };
            let values = sheet
                .records
                .iter()
                .filter_map(|record| Some(Cell { text: record.value(column)?, sheet, line: record.line }));
            cells.extend(values.filter(|cell| Some(cell.text) != request.param("nullstr")));
        }
        let declared = request.declared(name).map(|(_, data_type)| data_type);
        let has_point = cells.iter().any(|cell| cell.text.contains('.'));
        // In a file of commas, a quoted `1,2` is as likely a list as a number.
        let may_have_commas = declared.is_some() || sheets.iter().all(|sheet| sheet.options.get("sep") != Some(","));
        let numbers = match request.param("decimal_separator") {
            Some(",") => vec![Spelling::DecimalComma],
            Some(_) => vec![Spelling::Grouped],
            None if may_have_commas => vec![Spelling::DecimalComma, Spelling::Grouped],
            None => Vec::from_iter(has_point.then_some(Spelling::Grouped)),
        };
        let given = ["dateformat", "timestampformat"].into_iter().filter_map(|param| request.param(param));
        let given = given.map(|format| Spelling::Formatted(format.to_owned(), String::new()));
        let is_allowed = |spelling: &Spelling| match (spelling, request.param("dateformat")) {
            (Spelling::Formatted(date, _), Some(format)) => date == format,
            _ => true,
        };
        let dates = given.chain(Spelling::dates().filter(is_allowed));
        let mut candidates: Vec<Spelling> = match declared {
            None if request.param("all_varchar").is_some_and(|flag| flag.eq_ignore_ascii_case("true")) => Vec::new(),
            None => Spelling::plain().into_iter().chain(numbers).chain(dates).collect(),
            Some(number) if number.is_numeric() => {
                [Spelling::Plain(number.clone())].into_iter().chain(numbers).collect()
            }
            Some(moment) if moment.is_timestamp() || *moment == DataType::Date => {
                [Spelling::Plain(moment.clone())].into_iter().chain(dates).collect()
            }
            Some(other) => vec![Spelling::Plain(other.clone())],
        };
        if request.param("decimal_separator") == Some(",") && has_point {
            candidates.retain(|spelling| !matches!(spelling, Spelling::Plain(number) if number.is_numeric()));
        }
        Self { name, declared, cells, candidates }
    }

    fn read(&self, spelling: &Spelling, cell: &Cell<'_>) -> Option<f64> {
        spelling.read(cell.text, self.declared.is_some())
    }

    /// The spellings that all of the cells have.
    fn fitting(&self) -> Vec<&Spelling> {
        if self.cells.is_empty() {
            return self.candidates.iter().take(self.declared.is_some().into()).collect();
        }
        let fits = |spelling: &&Spelling| self.cells.iter().all(|cell| self.read(spelling, cell).is_some());
        self.candidates.iter().filter(fits).collect()
    }

    /// The cells that keep a column from having the spelling that most of its first ones have.
    fn misfits(&self) -> Vec<&Cell<'a>> {
        let first = &self.cells[..self.cells.len().min(100)];
        let score = |spelling: &&Spelling| first.iter().filter(|cell| self.read(spelling, cell).is_some()).count();
        let Some(usual) = self.candidates.iter().rev().max_by_key(score) else { return Vec::new() };
        self.cells.iter().filter(|cell| self.read(usual, cell).is_none()).collect()
    }

    /// One of `fitting`. The spellings that are `settled` for other columns decide between readings that differ.
    fn choose(&self, fitting: &[&Spelling], settled: &[Spelling]) -> Result<Spelling> {
        let Some(&first) = fitting.first() else {
            let (Some(declared), Some(cell)) = (self.declared, self.misfits().first().copied()) else {
                return Ok(Spelling::TEXT);
            };
            let message = format!(
                "`{}` is not a {}, which the column `{}` is declared as. Correct the value, or say how it is spelt with \
                 `nullstr`, `dateformat` or `decimal_separator` in `params`.",
                cell.text,
                duckdb_type_name(declared),
                self.name
            );
            return Err(Error::invalid(message).at(cell.place()));
        };
        let is_settled = |spelling: &Spelling| {
            settled.iter().any(|other| !matches!(other, Spelling::Plain(_)) && other.param() == spelling.param())
        };
        let rivals = fitting[1..].iter().filter(|rival| match first {
            // `1.234` is a fraction, unless the file has decimal commas.
            Spelling::Plain(_) => ***rival == Spelling::DecimalComma && is_settled(rival),
            _ => true,
        });
        for &rival in rivals {
            let Some(cell) = self.cells.iter().find(|cell| self.read(first, cell) != self.read(rival, cell)) else {
                continue;
            };
            if !matches!(first, Spelling::Plain(_)) && is_settled(first) != is_settled(rival) {
                return Ok(if is_settled(first) { first } else { rival }.clone());
            }
            let message = format!(
                "`{}` in the column `{}` is ambiguous, and no other value settles it. Set {} or {} in `params`.",
                cell.text,
                self.name,
                first.param(),
                rival.param()
            );
            return Err(Error::invalid(message).at(cell.place()));
        }
        Ok(first.clone())
    }
}

fn position(sheet: &Sheet, name: &str) -> Option<usize> {
    sheet.names.iter().position(|own| own.as_ref().is_some_and(|own| same_name(own, name)))
}

/// The column and the text that label the last row, if it sums the rows above.
fn totals_row(sheet: &Sheet) -> Option<(String, String)> {
    let (last, above) = sheet.records.split_last().filter(|(_, above)| sheet.is_whole && above.len() > 1)?;
    let (column, label) = (0..sheet.names.len()).find_map(|column| Some((column, last.value(column)?)))?;
    let number = |text: &str| Spelling::Grouped.read(text, true).or_else(|| Spelling::DecimalComma.read(text, true));
    let is_sum = |column: usize| {
        let sum: f64 = above.iter().filter_map(|record| number(record.value(column)?)).sum();
        last.value(column)
            .and_then(number)
            .is_some_and(|total| total != 0.0 && (total - sum).abs() <= total.abs() * 1e-3)
    };
    let is_totals = TOTAL_LABELS.contains(&label.trim_end_matches(':').to_lowercase().as_str())
        && (0..sheet.names.len()).any(is_sum);
    Some((sheet.names[column].clone()?, label.to_owned())).filter(|_| is_totals)
}

/// Refuses a first row, such as one of units, that has nothing in common with the rows below it.
fn check_first_row(sheet: &Sheet, columns: &[Column<'_>]) -> Result<()> {
    let Some(first) = sheet.records.first().filter(|_| sheet.records.len() > 3) else { return Ok(()) };
    let is_only_misfit = |column: &&Column<'_>| {
        matches!(column.misfits()[..], [cell] if cell.line == first.line && cell.sheet.file == sheet.file)
            && column.cells.len() > 3
    };
    let odd: Vec<&Column<'_>> = columns.iter().filter(is_only_misfit).collect();
    if odd.len() < first.filled() || sheet.names.len() == 1 {
        return Ok(());
    }
    let message = format!(
        "Line {} holds words, such as units, where the rows below it hold values of `{}`. Delete the line.",
        first.line, odd[0].name
    );
    Err(Error::invalid(message).at(&sheet.file))
}

impl Driver<'_> {
    /// The rows, in DuckDB's dialect. What the user should know of the reading goes to `notes`.
    pub async fn read_csv(&self, request: &Request<'_>, notes: &mut Vec<String>) -> Result<Relation> {
        let mut sheets = Vec::new();
        for file in request.files {
            let sample = self.sample(file, request).await?;
            match Sheet::read(&file.location, sample, request).map_err(|error| error.at(&file.location))? {
                Some(sheet) => sheets.push(sheet),
                None if request.files.len() > 1 => notes.push(format!("{} is empty.", file.location)),
                None => return Err(Error::invalid(format!("{} is empty: it has not even a header.", file.location))),
            }
        }
        relation(sheets, request, notes)
    }
}

fn relation(mut sheets: Vec<Sheet>, request: &Request<'_>, notes: &mut Vec<String>) -> Result<Relation> {
    let mut totals = BTreeMap::new();
    for sheet in &mut sheets {
        notes.append(&mut sheet.notes);
        match (totals_row(sheet), request.param("totals")) {
            (None, _) | (_, Some("keep")) => {}
            (Some(label), Some("drop")) => {
                sheet.records.pop();
                totals.insert(sheet.file.clone(), label);
            }
            (Some((_, label)), _) => {
                let message = format!(
                    "The last row, `{label}`, sums the rows above it. Set `totals: drop` or `totals: keep` in `params`."
                );
                let line = sheet.records.last().map_or(0, |record| record.line);
                return Err(Error::invalid(message).at(format!("{}, line {line}", sheet.file)));
            }
        }
    }
    let model = sheets.first().ok_or_else(|| Error::invalid("All of the files are empty."))?;
    let names: Vec<&str> = model.names.iter().flatten().map(String::as_str).collect();
    for sheet in &sheets {
        if sheet.names.iter().flatten().count() != names.len()
            || names.iter().any(|name| position(sheet, name).is_none())
        {
            let own = sheet.names.iter().flatten().join(", ");
            let message = format!("The columns are {own}, but those of {} are {}.", model.file, names.join(", "));
            return Err(Error::invalid(message).at(&sheet.file));
        }
    }
    let columns: Vec<Column<'_>> = names.iter().map(|name| Column::new(name, &sheets, request)).collect();
    let fitting: Vec<Vec<&Spelling>> = columns.iter().map(Column::fitting).collect();
    if fitting.iter().any(Vec::is_empty) {
        check_first_row(model, &columns)?;
    }
    let settled: Vec<Spelling> =
        columns.iter().zip(&fitting).filter_map(|(column, fitting)| column.choose(fitting, &[]).ok()).collect();
    let mut values = Vec::new();
    for (column, fitting) in columns.iter().zip(&fitting) {
        let spelling = column.choose(fitting, &settled)?;
        let data_type = column.declared.cloned().unwrap_or_else(|| spelling.data_type());
        let without = |text: Expr, null: &str| Expr::call("nullif", [text, Expr::string(null)]);
        let text = Expr::column(column.name);
        let text = if data_type == DataType::String { text } else { without(unary("trim", text), "") };
        let text = request.param("nullstr").into_iter().fold(text, without);
        values.push((column.name.to_owned(), spelling.value(text, data_type)));
        let misfits = if fitting.is_empty() { column.misfits() } else { Vec::new() };
        if let Some(cell) = misfits.first().filter(|_| misfits.len() * 10 <= column.cells.len()) {
            notes.push(format!(
                "The column `{}` is read as text, because of `{}` in {}.",
                column.name,
                cell.text,
                cell.place()
            ));
        }
    }

    // Files of one layout share a scan.
    let mut layouts: Vec<(&Sheet, Vec<String>)> = Vec::new();
    for sheet in &sheets {
        let is_like = |other: &Sheet| {
            (&other.options, &other.names, totals.get(&other.file))
                == (&sheet.options, &sheet.names, totals.get(&sheet.file))
        };
        match layouts.iter_mut().find(|(other, _)| is_like(other)) {
            Some((_, paths)) => paths.push(sheet.file.to_string()),
            None => layouts.push((sheet, vec![sheet.file.to_string()])),
        }
    }
    let scans = layouts.into_iter().map(|(sheet, paths)| {
        let rows = scan(sheet, paths);
        totals.get(&sheet.file).into_iter().fold(rows, |rows, (column, label)| {
            rows.filter(unary("not", binary(unary("trim", Expr::column(column)), "<=>", Expr::string(label))))
        })
    });
    // Spreadsheets save an empty row as bare delimiters.
    let has_a_value = unary("isnotnull", Expr::call("coalesce", names.iter().map(|name| Expr::column(*name))));
    Ok(replaced(union(scans)?.filter(has_a_value), values))
}

/// Every value as text.
fn scan(sheet: &Sheet, paths: Vec<String>) -> Relation {
    let unused = |column: usize| format!("__unused_{column}");
    let names = sheet.names.iter().enumerate().map(|(column, name)| name.clone().unwrap_or_else(|| unused(column)));
    let schema = names.map(|name| Field::nullable(name, DataType::String)).collect();
    read_files("csv", paths, Some(schema), sheet.options.clone())
        .without(sheet.names.iter().positions(Option::is_none).map(unused))
}
