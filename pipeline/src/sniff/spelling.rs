//! The ways in which a column of text may spell its values.

use std::sync::LazyLock;

use chrono::{Datelike, NaiveDate, NaiveDateTime};
use headrace_plan::{DataType, Expr, pattern};
use regex::Regex;

const CLOCK: &str = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?";
const DATE_FORMATS: [&str; 18] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d.%m.%Y",
    "%Y.%m.%d",
    "%d/%m/%y",
    "%m/%d/%y",
    "%y-%m-%d",
    "%d-%m-%y",
    "%m-%d-%y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
];
const CLOCK_FORMATS: [&str; 6] = ["", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"];

static TIME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?-u)^{CLOCK}$")));
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?-u)^(?<date>\d{{4}}(-\d\d?-|/\d\d?/)\d\d?)(?<clock>[ T]{CLOCK}(?<zone>Z| UTC| ?[+-]\d\d(:?\d\d)?)?)?$"
    ))
});
static GROUPED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)^-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$"));
static DECIMAL_COMMA: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u)^-?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?$"));

#[derive(Debug, Clone, PartialEq)]
pub enum Spelling {
    /// As DuckDB's cast to this type reads it.
    Plain(DataType),
    /// `1,234.5`
    Grouped,
    /// `1.234,5`
    DecimalComma,
    /// As `strptime` reads it, with the format of the date and then that of the time of day.
    Formatted(String, String),
}

impl Spelling {
    pub const TEXT: Self = Self::Plain(DataType::String);

    /// Those that need no telling, narrowest first.
    pub fn plain() -> Vec<Self> {
        use DataType::{Boolean, Date, Double, Long, Time, Timestamp, TimestampNtz};
        [Boolean, Long, Double, Time, Date, TimestampNtz, Timestamp].map(Self::Plain).into()
    }

    pub fn dates() -> impl Iterator<Item = Self> {
        DATE_FORMATS.into_iter().flat_map(|date| CLOCK_FORMATS.map(|clock| Self::Formatted(date.into(), clock.into())))
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Plain(data_type) => data_type.clone(),
            Self::Grouped | Self::DecimalComma => DataType::Double,
            Self::Formatted(date, clock) if has_clock(date) || has_clock(clock) => DataType::TimestampNtz,
            Self::Formatted(..) => DataType::Date,
        }
    }

    /// A number for what `text` means, if it is so spelt. It serves to tell two readings apart. Where the column's
    /// type `is_declared`, whatever a cast takes will do; otherwise `007` and `+31` are text.
    pub fn read(&self, text: &str, is_declared: bool) -> Option<f64> {
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let is_code = !is_declared && matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        match self {
            Self::Plain(data_type) if data_type.is_numeric() && is_code => None,
            Self::Plain(data_type) => read_plain(text, data_type, is_declared),
            Self::Grouped | Self::DecimalComma if is_code => None,
            Self::Grouped => GROUPED.is_match(text).then(|| text.replace(',', "").parse().ok())?,
            Self::DecimalComma => {
                DECIMAL_COMMA.is_match(text).then(|| text.replace('.', "").replace(',', ".").parse().ok())?
            }
            Self::Formatted(date, clock) => read_formatted(text, &format!("{date}{clock}"), is_declared),
        }
    }

    /// The value of `text`, which is trimmed, in DuckDB's dialect.
    pub fn value(&self, text: Expr, to: DataType) -> Expr {
        let replace = |text, old: &str, new: &str| Expr::call("replace", [text, Expr::string(old), Expr::string(new)]);
        let value = match self {
            Self::Plain(_) => text,
            Self::Grouped => replace(text, ",", ""),
            Self::DecimalComma => replace(replace(text, ".", ""), ",", "."),
            Self::Formatted(date, clock) => Expr::call("strptime", [text, Expr::string(format!("{date}{clock}"))]),
        };
        value.cast(to)
    }

    /// The param that chooses it.
    pub fn param(&self) -> String {
        match self {
            Self::Formatted(date, _) => format!("`dateformat: \"{date}\"`"),
            Self::DecimalComma => "`decimal_separator: \",\"`".to_owned(),
            Self::Plain(_) | Self::Grouped => "`decimal_separator: \".\"`".to_owned(),
        }
    }
}

fn has_clock(format: &str) -> bool {
    ["%H", "%I", "%-H", "%-I"].iter().any(|code| format.contains(code))
}

fn read_plain(text: &str, data_type: &DataType, is_declared: bool) -> Option<f64> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let hexadecimal = || i64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let fits = match data_type {
        DataType::Boolean => {
            is_any(&["true", "false", "t", "f", "yes", "no"]) || is_declared && is_any(&["y", "n", "1", "0"])
        }
        DataType::Long if !is_declared => return text.parse().ok().or_else(hexadecimal).map(|whole: i64| whole as f64),
        numeric if numeric.is_numeric() => {
            return text.parse().ok().or_else(|| hexadecimal().map(|whole| whole as f64));
        }
        DataType::Time => TIME.is_match(text),
        DataType::Date | DataType::TimestampNtz | DataType::Timestamp => {
            let parts = MOMENT.captures(text)?;
            NaiveDate::parse_from_str(&parts["date"].replace('/', "-"), "%Y-%m-%d").ok()?;
            let lacks = |part| is_declared || parts.name(part).is_none();
            match data_type {
                DataType::Date => lacks("clock"),
                DataType::TimestampNtz => lacks("zone"),
                _ => true,
            }
        }
        _ => true,
    };
    fits.then_some(0.0)
}

fn read_formatted(text: &str, format: &str, is_declared: bool) -> Option<f64> {
    // A version, such as 1.2.10, is no date.
    if format == "%d.%m.%y" && text.len() != 8 && !is_declared {
        return None;
    }
    let moment = match has_clock(format) {
        true => NaiveDateTime::parse_from_str(text, &format.replace(".%f", "%.f")).ok()?,
        false => NaiveDate::parse_from_str(text, format).ok()?.into(),
    };
    (moment.year() >= 1000).then(|| moment.and_utc().timestamp() as f64)
}
