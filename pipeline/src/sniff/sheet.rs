//! The layout of one CSV file: its punctuation, what stands above the table, and its header.

use std::sync::LazyLock;

use headrace_functions::csv::{CsvOptions, Tokens};
use headrace_functions::time::zone::Zone;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Result, pattern};
use headrace_storage::{Location, SKIPPED_LINES};
use itertools::Itertools;
use regex::Regex;

use super::spelling::Spelling;
use super::{Request, Sample, distinct_names};
use crate::runner::counted;

const DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];
/// The records by which the layout is chosen.
const LAYOUT_RECORDS: usize = 500;
const MOST_TITLE_ROWS: usize = 20;

static SINGLE_QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(^|[,;\t|])'[^'\n]*'($|[,;\t|])"));

pub struct Record {
    /// Counted from 1.
    pub line: usize,
    pub cells: Vec<Option<String>>,
}

impl Record {
    /// Trimmed, and `None` if blank.
    pub fn value(&self, column: usize) -> Option<&str> {
        self.cells.get(column)?.as_deref().map(|text| text.trim_matches(' ')).filter(|text| !text.is_empty())
    }

    pub fn filled(&self) -> usize {
        (0..self.cells.len()).filter_map(|column| self.value(column)).count()
    }
}

pub struct Sheet {
    pub file: Location,
    /// For the engine's reader.
    pub options: Options,
    /// `None` for a column with neither a name nor values.
    pub names: Vec<Option<String>>,
    /// Those of the sample that hold data.
    pub records: Vec<Record>,
    pub is_whole: bool,
    pub notes: Vec<String>,
}

/// Up to `most` records of `text`, which starts at the line `first`, and whether any spans lines.
fn records(text: &str, first: usize, options: &Options, most: usize) -> Result<(Vec<Record>, bool)> {
    let options = CsvOptions::new(&options.iter().chain([("multiLine", "true")]).collect(), Zone::parse("UTC")?)?;
    let (mut rest, mut line, mut tokens) = (text, first, Tokens::default());
    let (mut found, mut spans_lines) = (Vec::new(), false);
    while !rest.is_empty() && found.len() < most {
        let located = |error: Error| error.at(format!("line {line}"));
        let end = tokens.record_end(rest, &options).map_err(located)?.unwrap_or(rest.len());
        let record = &rest[..end];
        if !record.trim_matches(' ').is_empty() && !options.skips(record) {
            found.push(Record { line, cells: Tokens::values(record, &options).map_err(located)? });
        }
        spans_lines |= record.contains('\n');
        line += 1 + record.matches('\n').count();
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    Ok((found, spans_lines))
}

/// How many records have the commonest number of values, and that number.
fn usual_width(records: &[Record]) -> (usize, usize) {
    let widths = records.iter().map(|record| record.cells.len()).counts();
    widths.into_iter().map(|(width, count)| (count, width)).max().unwrap_or_default()
}

/// The options under which most records have one width.
fn punctuation(text: &str, first: usize, request: &Request<'_>, hinted: Option<&str>) -> Result<Options> {
    let mut base = request.reader_options();
    base.set("unescapedQuoteHandling", "RAISE_ERROR");
    base.set("columnPruning", "false");
    if let Some(comment) = request.param("comment") {
        base.set("comment", comment);
    }
    let is_single_quoted = !text.contains('"') && SINGLE_QUOTED.is_match(text);
    let quotes =
        request.param("quote").map_or(if is_single_quoted { vec!["'", "\""] } else { vec!["\""] }, |one| vec![one]);
    let delimiters = request.param("delimiter").or(hinted).map_or(DELIMITERS.to_vec(), |one| vec![one]);
    let (mut best, mut fault) = (None::<((bool, usize, usize), Options)>, None);
    for (delimiter, quote) in delimiters.into_iter().cartesian_product(quotes) {
        let usual = if text.contains(&format!("\\{quote}")) { vec![quote, "\\"] } else { vec![quote] };
        for escape in request.param("escape").map_or(usual, |one| vec![one]) {
            let mut options: Options =
                base.iter().chain([("sep", delimiter), ("quote", quote), ("escape", escape)]).collect();
            let first_line = text.lines().find(|line| line.contains(delimiter)).unwrap_or_default();
            if delimiter != "\t"
                && first_line.contains(delimiter)
                && first_line.split(delimiter).skip(1).all(|cell| cell.starts_with(' '))
            {
                options.set("ignoreLeadingWhiteSpace", "true");
            }
            // An escape is judged by all of the sample, since few records have one.
            let most = if text.contains('\\') && first_line.contains(delimiter) { usize::MAX } else { LAYOUT_RECORDS };
            match records(text, first, &options, most) {
                Ok((mut found, _)) => {
                    found.truncate(LAYOUT_RECORDS);
                    let (count, width) = usual_width(&found);
                    let score = (width > 1, count, width);
                    if best.as_ref().is_none_or(|(known, _)| score > *known) {
                        best = Some((score, options));
                    }
                }
                Err(error) if first_line.contains(delimiter) => drop(fault.get_or_insert(error)),
                Err(_) => {}
            }
        }
    }
    match (best, fault) {
        // Broken quoting must not make a table look like a single column.
        (Some(((false, ..), _)) | None, Some(fault)) => Err(fault),
        (Some((_, options)), _) => Ok(options),
        (None, None) => Err(Error::invalid("The file's quotes do not pair up. Set `quote` in `params`.")),
    }
}

/// Whether `record` is of another kind than the `body` below it, or `None` if that is all text.
fn stands_out(record: &Record, body: &[Record]) -> Option<bool> {
    let body = &body[..body.len().min(LAYOUT_RECORDS)];
    let spellings: Vec<Spelling> =
        Spelling::plain().into_iter().chain([Spelling::DecimalComma]).chain(Spelling::dates()).collect();
    let verdicts = (0..record.cells.len()).filter_map(|column| {
        let values: Vec<&str> = body.iter().filter_map(|record| record.value(column)).collect();
        let fits = |spelling: &&Spelling| values.iter().all(|value| spelling.read(value, false).is_some());
        let fitting: Vec<&Spelling> = spellings.iter().filter(|_| !values.is_empty()).filter(fits).collect();
        let is_other = |value: &str| fitting.iter().all(|spelling| spelling.read(value, false).is_none());
        (!fitting.is_empty()).then(|| record.value(column).is_some_and(is_other))
    });
    verdicts.reduce(|any, own| any || own)
}

/// The place of the table's first row among `records`, past any title.
fn table_start(records: &[Record], width: usize) -> usize {
    let first = records.iter().position(|record| record.cells.len() == width && record.filled() > 0).unwrap_or(0);
    let top = &records[first..records.len().min(first + MOST_TITLE_ROWS)];
    let fullest = top.iter().map(Record::filled).max().unwrap_or(0);
    let Some(place) = top.iter().position(|record| record.filled() == fullest).filter(|place| *place > 0) else {
        return first;
    };
    let (candidate, above) = (&top[place], &top[..place]);
    let is_words = (0..width)
        .filter_map(|column| candidate.value(column))
        .all(|text| !text.starts_with(|c: char| c.is_ascii_digit()));
    let has_gap = above.iter().any(|record| record.filled() == 0) || candidate.line > above[0].line + place;
    let is_title = above.iter().all(|record| record.filled() <= 1) && (fullest > 2 || has_gap);
    let is_header = is_words && stands_out(candidate, &records[first + place + 1..]).unwrap_or(is_title);
    if is_header { first + place } else { first }
}

impl Sheet {
    /// `None` for a file with nothing in it.
    pub fn read(file: &Location, sample: Sample, request: &Request<'_>) -> Result<Option<Self>> {
        let given_skip = request.param("skip").map(|text| {
            text.trim()
                .parse::<usize>()
                .map_err(|_| Error::invalid(format!("`skip` must be a number of lines, not `{text}`.")))
        });
        let given_skip = given_skip.transpose()?;
        let hint = sample
            .lines
            .first()
            .and_then(|line| line.trim_matches('"').strip_prefix("sep="))
            .filter(|hint| hint.len() == 1);
        let skip = given_skip.unwrap_or(hint.is_some().into());
        let text = sample.lines.get(skip..).unwrap_or_default().join("\n");
        let mut options = punctuation(&text, skip + 1, request, hint)?;
        let (mut all, spans_lines) = records(&text, skip + 1, &options, usize::MAX)?;
        if !sample.is_whole {
            // The sample may end inside it.
            all.truncate(all.len().saturating_sub(1).max(1));
        }
        if all.iter().all(|record| record.filled() == 0) {
            return Ok(None);
        }
        let may_span_lines = !sample.is_whole && text.contains(options.get("quote").unwrap_or_default());
        options.set("multiLine", (spans_lines || may_span_lines).to_string());

        let start = match given_skip {
            Some(_) => all.iter().position(|record| record.filled() > 0).unwrap_or(0),
            None => table_start(&all, usual_width(&all[..all.len().min(LAYOUT_RECORDS)]).1),
        };
        let title = all[..start].iter().find(|record| record.filled() > 0).map(|record| record.line);
        let mut records = all.split_off(start);
        let (top, width) = (&records[0], records[0].cells.len());
        if let Some(odd) = records.iter().find(|record| record.cells.len() != width) {
            return Err(ragged(odd, top, &sample.lines));
        }
        let names_a_column =
            (0..width).filter_map(|column| top.value(column)).any(|name| request.declared(name).is_some());
        let given_header = Options::from_iter(request.param("header").map(|value| ("header", value))).flag("header")?;
        let has_header =
            given_header.unwrap_or_else(|| names_a_column || stands_out(top, &records[1..]).unwrap_or(true));
        let mut notes = Vec::new();
        if let Some(line) = title {
            if !has_header && given_header.is_none() {
                let message = format!(
                    "Line {line} does not fit the rows from line {} on, which have {} and no header. \
                     Correct it, or set `skip` and `header` in `params`.",
                    top.line,
                    counted(width as u64, "value")
                );
                return Err(Error::invalid(message));
            }
            notes.push(format!("Skipped {} above the table in {file}.", counted(top.line as u64 - 1, "line")));
        }
        options.set(SKIPPED_LINES, (top.line - 1).to_string());
        options.set("header", has_header.to_string());

        let header = has_header.then(|| records.remove(0));
        records.retain(|record| record.filled() > 0);
        let digits = (width - 1).to_string().len();
        let given = |column| header.as_ref().and_then(|header| header.value(column)).map(|name| name.trim().to_owned());
        let names = distinct_names(
            (0..width).map(|column| given(column).unwrap_or_else(|| format!("column{column:0digits$}"))),
        );
        let is_unused = |column: usize| {
            has_header
                && sample.is_whole
                && given(column).is_none()
                && records.iter().all(|record| record.value(column).is_none())
        };
        let spelt = |name: String| request.declared(&name).map_or(name, |(declared, _)| declared.clone());
        let names =
            names.into_iter().enumerate().map(|(column, name)| (!is_unused(column)).then(|| spelt(name))).collect();
        Ok(Some(Self { file: file.clone(), options, names, records, is_whole: sample.is_whole, notes }))
    }
}

fn ragged(odd: &Record, top: &Record, lines: &[String]) -> Error {
    let shown: String = lines.get(odd.line - 1).map(|line| line.chars().take(80).collect()).unwrap_or_default();
    let advice = match shown.chars().next() {
        Some('#') => "Set `comment: \"#\"` in `params` to skip such lines.",
        Some('`') => "Delete the code fence around the table.",
        _ if odd.cells.len() > top.cells.len() => "Put quotes around a value that holds the delimiter.",
        _ => "Complete the line, or delete it.",
    };
    Error::invalid(format!(
        "Line {} has {}, where line {} has {}: `{shown}`. {advice}",
        odd.line,
        counted(odd.cells.len() as u64, "value"),
        top.line,
        top.cells.len()
    ))
}
