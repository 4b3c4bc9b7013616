//! The relation that reads a CSV source's files.

use std::collections::BTreeMap;

use headrace_plan::shorthand::{Steps, binary, unary};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};
use itertools::Itertools;

use super::column::{Column, position};
use super::sheet::Sheet;
use super::spelling::Spelling;
use super::{Request, replaced, union};
use crate::driver::{Driver, read_files};

const TOTAL_LABELS: [&str; 5] = ["total", "totals", "grand total", "sum", "subtotal"];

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
            (None, Some("drop")) if !sheet.is_whole => {
                let message = "`totals: drop` cannot find the last row, since detection reads only the start of this \
                               file. Leave the row out in a transform.";
                return Err(Error::unsupported(message).at(&sheet.file));
            }
            (None, _) | (_, Some("keep")) => {}
            (Some(label), Some("drop")) => {
                sheet.records.pop();
                // The scan knows the row only by its label.
                let (column, text) = (position(sheet, &label.0), label.1.as_str());
                if sheet.records.iter().any(|record| column.and_then(|column| record.value(column)) == Some(text)) {
                    let message = format!("`totals: drop` would also drop an earlier row that is labelled `{text}`.");
                    return Err(Error::unsupported(message).at(&sheet.file));
                }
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
    if sheets.iter().all(|sheet| sheet.records.is_empty()) {
        notes.push(format!("{} has no rows, so a column is text unless `columns` gives it a type.", model.file));
    }
    let settled: Vec<Spelling> =
        columns.iter().zip(&fitting).filter_map(|(column, fitting)| column.choose(fitting, &[]).ok()).collect();
    let mut values = Vec::new();
    for (column, fitting) in columns.iter().zip(&fitting) {
        let spelling = column.choose(fitting, &settled)?;
        notes.extend(column.doubt(&spelling));
        values.push((column.name.to_owned(), column.value(&spelling, request.param("nullstr"))));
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
