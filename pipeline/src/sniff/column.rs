//! One column of a CSV source: how its values are spelt, and so what type it has.

use std::ops::Range;
use std::sync::LazyLock;

use headrace_plan::shorthand::{case, same_name, unary};
use headrace_plan::{DataType, Error, Expr, Result, pattern};
use headrace_sql::duckdb_type_name;
use regex::Regex;

use super::Request;
use super::sheet::Sheet;
use super::spelling::Spelling;

/// 1982 to 2064, as spreadsheets count days.
const SERIAL_DAYS: Range<f64> = 30_000.0..60_000.0;

static NAMES_A_DATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)date|day$|time|_(at|on)$"));
static WITH_UNIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^-?(\p{Sc} ?-?[\d.,]+|[\d.,]+( ?[%\p{Sc}]| \pL{1,3}))$"));

pub struct Cell<'a> {
    text: &'a str,
    pub sheet: &'a Sheet,
    pub line: usize,
}

impl Cell<'_> {
    fn place(&self) -> String {
        format!("{}, line {}", self.sheet.file, self.line)
    }
}

pub struct Column<'a> {
    pub name: &'a str,
    declared: Option<&'a DataType>,
    /// Without those that are NULL.
    pub cells: Vec<Cell<'a>>,
    candidates: Vec<Spelling>,
}

impl<'a> Column<'a> {
    pub fn new(name: &'a str, sheets: &'a [Sheet], request: &'a Request<'_>) -> Self {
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
    pub fn fitting(&self) -> Vec<&Spelling> {
        if self.cells.is_empty() {
            return self.candidates.iter().take(self.declared.is_some().into()).collect();
        }
        let fits = |spelling: &&Spelling| self.cells.iter().all(|cell| self.read(spelling, cell).is_some());
        self.candidates.iter().filter(fits).collect()
    }

    /// The cells that keep a column from having the spelling that most of its first ones have.
    pub fn misfits(&self) -> Vec<&Cell<'a>> {
        let first = &self.cells[..self.cells.len().min(100)];
        let score = |spelling: &&Spelling| first.iter().filter(|cell| self.read(spelling, cell).is_some()).count();
        let Some(usual) = self.candidates.iter().rev().max_by_key(score) else { return Vec::new() };
        self.cells.iter().filter(|cell| self.read(usual, cell).is_none()).collect()
    }

    /// One of `fitting`. The spellings that are `settled` for other columns decide between readings that differ.
    pub fn choose(&self, fitting: &[&Spelling], settled: &[Spelling]) -> Result<Spelling> {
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

    /// Why the column may not have the type that its author expects.
    pub fn doubt(&self, spelling: &Spelling) -> Option<String> {
        let (first, name) =
            (self.cells.first().filter(|_| self.declared.is_none() && !self.candidates.is_empty())?, self.name);
        if *spelling == Spelling::TEXT {
            let misfits = self.misfits();
            let has_units = self.cells.iter().all(|cell| WITH_UNIT.is_match(cell.text));
            let cell = misfits.first().filter(|_| has_units || misfits.len() * 10 <= self.cells.len())?;
            return Some(format!(
                "The column `{name}` is read as text, because of `{}` in {}.",
                cell.text,
                cell.place()
            ));
        }
        let is_serial = |cell: &Cell<'_>| self.read(spelling, cell).is_some_and(|days| SERIAL_DAYS.contains(&days));
        (spelling.data_type().is_numeric() && NAMES_A_DATE.is_match(name) && self.cells.iter().all(is_serial)).then(|| {
            format!(
                "The column `{name}` is read as numbers, such as `{}`. If they are a spreadsheet's serial dates, format them as dates and save the file again.",
                first.text
            )
        })
    }

    /// Its values, from the text in the column of its name.
    pub fn value(&self, spelling: &Spelling, null: Option<&str>) -> Expr {
        let data_type = self.declared.cloned().unwrap_or_else(|| spelling.data_type());
        let without = |text: Expr, null: &str| Expr::call("nullif", [text, Expr::string(null)]);
        let text = Expr::column(self.name);
        let text = if data_type == DataType::String { text } else { without(unary("trim", text), "") };
        let text = null.into_iter().fold(text, without);
        // Past the sample, a cast would round a fraction or drop a time of day without a word.
        let sign = match spelling {
            _ if self.declared.is_some() || self.cells.iter().all(|cell| cell.sheet.is_whole) => None,
            Spelling::Plain(DataType::Long) => Some("."),
            Spelling::Plain(DataType::Date) => Some(":"),
            _ => None,
        };
        let guarded = sign.map(|sign| {
            let found = duckdb_type_name(&data_type);
            let advice = format!(
                "` in the column `{}` is not a {found}, as its first values are. Give it a type in `columns`.",
                self.name
            );
            let message = Expr::call("concat", [Expr::string("`"), text.clone(), Expr::string(advice)]);
            case(
                vec![(Expr::call("contains", [text.clone(), Expr::string(sign)]), unary("error", message))],
                text.clone(),
            )
        });
        spelling.value(guarded.unwrap_or(text), data_type)
    }
}

pub fn position(sheet: &Sheet, name: &str) -> Option<usize> {
    sheet.names.iter().position(|own| own.as_ref().is_some_and(|own| same_name(own, name)))
}
