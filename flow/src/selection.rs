//! The rows of the input that a run's filters and dates select.

use chrono::{DateTime, Days, FixedOffset, Local, NaiveDate, NaiveDateTime};
use chrono_tz::Tz;
use headrace_plan::job::RunArguments;
use headrace_plan::settings::TIME_ZONE;
use headrace_plan::shorthand::{binary, column};
use headrace_plan::{DataType, Dialect, Error, Expr, Result, Settings};

use crate::date_pattern::DatePattern;
use crate::item::Item;

/// The Flow's `input_date_col`.
pub struct DateColumn {
    pub name: String,
    pub pattern: String,
}

impl DateColumn {
    pub const KEYS: &[&str] = &["dateCol", "datePattern"];

    pub fn read(block: Option<Item<'_>>) -> Result<Self> {
        let mut column = Self { name: "date_id".to_owned(), pattern: "yyyyMMdd".to_owned() };
        if let Some(block) = block {
            let block = block.fields(Self::KEYS)?;
            column.name = block.name_or("dateCol", &column.name)?;
            column.pattern = block.name_or("datePattern", &column.pattern)?;
        }
        Ok(column)
    }
}

#[derive(Debug, Default)]
pub struct Selection {
    pub conditions: Vec<Expr>,
    /// The value of `{date}`.
    pub date: Option<String>,
    pub start: Option<NaiveDate>,
    pub end: Option<NaiveDate>,
}

impl Selection {
    pub fn new(arguments: &RunArguments, date_column: &DateColumn, settings: &Settings, now: i64) -> Result<Self> {
        let RunArguments { params: _, filters, date, start_date, end_date } = arguments;
        let mut selection = Self::default();
        for (name, regex) in filters {
            selection.conditions.push(starts_with(name, regex)?);
        }
        let dates =
            || DatePattern::new(&date_column.pattern).map(|pattern| Dates { date_column, pattern, settings, now });
        match (date, start_date.as_deref(), end_date.as_deref()) {
            (None, None, None) => {}
            (Some(date), None, None) => selection.select_date(date, &dates()?)?,
            (Some(_), ..) => {
                return Err(Error::invalid("Give either `--date`, or `--start-date` and `--end-date`, but not both."));
            }
            (None, start, end) => selection.select_range(start, end.unwrap_or("today"), &dates()?)?,
        }
        Ok(selection)
    }

    /// Several dates are separated by `|`.
    fn select_date(&mut self, given: &str, dates: &Dates<'_>) -> Result<()> {
        if given.is_empty() || given.starts_with('|') || given.ends_with('|') {
            return Err(Error::invalid("`--date` is empty. Give a date, or the beginning of one."));
        }
        let (mut regexes, mut texts) = (Vec::new(), Vec::new());
        for one in given.split('|') {
            let whole = dates.whole_day(one)?.map(|day| dates.pattern.whole_day().format(day));
            regexes.push(whole.as_deref().map_or_else(|| one.to_owned(), regex::escape));
            texts.push(whole.unwrap_or_else(|| one.to_owned()));
        }
        let regex = if let [only] = regexes.as_slice() { only.clone() } else { format!("(?:{})", regexes.join("|")) };
        self.conditions.push(starts_with(&dates.date_column.name, &regex)?);
        self.date = Some(texts.join("|"));
        Ok(())
    }

    fn select_range(&mut self, start: Option<&str>, end: &str, dates: &Dates<'_>) -> Result<()> {
        if let Some(start) = start {
            let start = dates.bound(start, "--start-date")?;
            self.conditions.push(dates.compare(">=", start)?);
            self.start = Some(start.date());
        }
        let end = dates.bound(end, "--end-date")?;
        self.conditions.push(dates.compare("<=", end)?);
        self.end = Some(end.date());
        Ok(())
    }
}

fn starts_with(name: &str, regex: &str) -> Result<Expr> {
    Ok(binary(column(name, Dialect::Spark)?, "rlike", Expr::string(format!("^{regex}"))))
}

struct Dates<'a> {
    date_column: &'a DateColumn,
    pattern: DatePattern,
    settings: &'a Settings,
    now: i64,
}

impl Dates<'_> {
    /// The start of the day, if `text` is one of the forms that do not depend on the column's pattern.
    fn whole_day(&self, text: &str) -> Result<Option<NaiveDateTime>> {
        let Some(offset) = text.strip_prefix("today") else {
            return Ok(DatePattern::new("yyyyMMdd")?.parse(text).or(DatePattern::new("yyyy-MM-dd")?.parse(text)));
        };
        let today = today(self.settings, self.now)?;
        let days = |digits: &str| digits.trim().parse::<u16>().ok().map(|days| Days::new(days.into()));
        let day = match offset.trim().split_at_checked(1) {
            None if offset.is_empty() => Some(today),
            Some(("-", digits)) => days(digits).map(|days| today - days),
            Some(("+", digits)) => days(digits).map(|days| today + days),
            _ => None,
        };
        let day = day.ok_or_else(|| Error::invalid(format!("`{text}` is not a date. Write `today` or `today-3`.")))?;
        Ok(Some(day.into()))
    }

    fn bound(&self, text: &str, argument: &str) -> Result<NaiveDateTime> {
        self.whole_day(text)?.or_else(|| self.pattern.parse(text)).ok_or_else(|| {
            Error::invalid(format!(
                "`{argument} {text}` is not a date. Write it as yyyyMMdd, yyyy-MM-dd, `today`, `today-3`, or in the \
                 input's pattern, {}.",
                self.date_column.pattern
            ))
        })
    }

    fn compare(&self, operator: &str, bound: NaiveDateTime) -> Result<Expr> {
        let mut value = column(&self.date_column.name, Dialect::Spark)?;
        let bound = self.pattern.format(bound);
        if self.pattern.sorts_as_text() {
            return Ok(binary(value, operator, Expr::string(bound)));
        }
        if self.pattern.is_fixed_digits() {
            // The folder `day=01022024` is read as a number, which loses its first zero.
            value =
                Expr::call("lpad", [value.cast(DataType::String), Expr::int(bound.len() as i32), Expr::string("0")]);
        }
        let as_date = |text| Expr::call("to_date", [text, Expr::string(&self.date_column.pattern)]);
        Ok(binary(as_date(value), operator, as_date(Expr::string(bound))))
    }
}

/// Today in the session's time zone.
fn today(settings: &Settings, now: i64) -> Result<NaiveDate> {
    let now = DateTime::from_timestamp_micros(now).unwrap_or_default();
    let Some(zone) = settings.text(&TIME_ZONE) else { return Ok(now.with_timezone(&Local).date_naive()) };
    if let Ok(zone) = zone.parse::<Tz>() {
        return Ok(now.with_timezone(&zone).date_naive());
    }
    match zone.trim_start_matches("UTC").trim_start_matches("GMT").parse::<FixedOffset>() {
        Ok(offset) => Ok(now.with_timezone(&offset).date_naive()),
        Err(_) => Err(Error::invalid(format!(
            "To find today's date, `{}` must be a region such as Asia/Jakarta or an offset such as +07:00, not `{zone}`.",
            TIME_ZONE.name
        ))),
    }
}
