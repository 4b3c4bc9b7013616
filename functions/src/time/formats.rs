//! How JSON and CSV read and write dates and times, by the options `dateFormat`, `timeFormat`,
//! `timestampFormat`, `timestampNTZFormat`, `timeZone` and `locale`.

use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result};

use super::pattern::{Formatter, Parser};
use super::zone::Zone;
use crate::cast::format::write_time;
use crate::cast::parse::{parse_date, parse_time, parse_timestamp, parse_timestamp_ntz};

fn zone_of(options: &Options, session: Zone) -> Result<Zone> {
    if let Some(locale) = options.get("locale").filter(|tag| !["en", "en-us"].contains(&tag.to_lowercase().as_str())) {
        return Err(Error::unsupported(format!("Headrace supports only the locale `en-US`, not `{locale}`.")));
    }
    options.get("timeZone").map_or(Ok(session), Zone::parse)
}

/// Without a pattern, a value is read as a cast reads it. As in Spark, a bad pattern is an error
/// only for a column of its type, so call [`TimeReader::check`] for each.
#[derive(Debug, Clone)]
pub struct TimeReader {
    zone: Zone,
    date: Option<Result<Parser>>,
    time: Option<Result<Parser>>,
    timestamp: Option<Result<Parser>>,
    timestamp_ntz: Option<Result<Parser>>,
    /// `enableDateTimeParsingFallback`: whether a cast may read what the pattern cannot.
    fallback: Option<bool>,
}

impl TimeReader {
    pub fn new(options: &Options, session: Zone) -> Result<Self> {
        let parser = |name| options.get(name).map(Parser::new);
        Ok(Self {
            zone: zone_of(options, session)?,
            date: parser("dateFormat"),
            time: parser("timeFormat"),
            timestamp: parser("timestampFormat"),
            timestamp_ntz: parser("timestampNTZFormat"),
            fallback: options.flag("enableDateTimeParsingFallback")?,
        })
    }

    pub fn check(&self, data_type: &DataType) -> Result<()> {
        let parser = match data_type {
            DataType::Date => &self.date,
            DataType::Time => &self.time,
            DataType::Timestamp => &self.timestamp,
            DataType::TimestampNtz => &self.timestamp_ntz,
            _ => &None,
        };
        parser.iter().try_for_each(|parser| parser.as_ref().map(|_| ()).map_err(Error::clone))
    }

    pub fn date(&self, text: &str) -> Option<i32> {
        let parsed = self.date.as_ref().map_or_else(|| parse_date(text), |parser| parser.as_ref().ok()?.date(text));
        parsed.or_else(|| self.falls_back(&self.date).then(|| parse_date(&text.replacen("GMT", "", 1)))?)
    }

    pub fn time(&self, text: &str) -> Option<i64> {
        self.time.as_ref().map_or_else(|| parse_time(text), |parser| parser.as_ref().ok()?.time(text))
    }

    pub fn timestamp(&self, text: &str) -> Option<i64> {
        let cast = |text: &str| parse_timestamp(text, self.zone);
        let parsed = self
            .timestamp
            .as_ref()
            .map_or_else(|| cast(text), |parser| parser.as_ref().ok()?.timestamp(text, self.zone));
        parsed.or_else(|| self.falls_back(&self.timestamp).then(|| cast(&text.replacen("GMT", "", 1)))?)
    }

    /// A text with a zone is refused.
    pub fn timestamp_ntz(&self, text: &str) -> Option<i64> {
        match &self.timestamp_ntz {
            Some(parser) => parser.as_ref().ok()?.timestamp_ntz(text, false),
            // Only a text without a zone of its own follows the zone that it is read in.
            None => parse_timestamp_ntz(text)
                .filter(|local| parse_timestamp(text, Zone::fixed(1)) == local.checked_sub(1_000_000)),
        }
    }

    /// Whether Spark also tries its old, lenient readings of a date.
    pub fn is_lenient_with_dates(&self) -> bool {
        self.falls_back(&self.date)
    }

    fn falls_back(&self, pattern: &Option<Result<Parser>>) -> bool {
        self.fallback.unwrap_or(pattern.is_none())
    }
}

/// Writes the values of one date or time type.
#[derive(Debug, Clone)]
pub struct TimeWriter(Option<Formatter>);

impl TimeWriter {
    pub fn new(data_type: &DataType, options: &Options, session: Zone) -> Result<Self> {
        let pattern = match data_type {
            DataType::Date => options.get("dateFormat").or(Some("yyyy-MM-dd")),
            DataType::Timestamp => options.get("timestampFormat").or(Some("yyyy-MM-dd'T'HH:mm:ss.SSSXXXXX")),
            DataType::TimestampNtz => options.get("timestampNTZFormat").or(Some("yyyy-MM-dd'T'HH:mm:ss.SSS")),
            _ => options.get("timeFormat"),
        };
        let zone = zone_of(options, session)?;
        pattern.map(|pattern| Formatter::new(pattern, data_type, zone)).transpose().map(Self)
    }

    /// Appends `value`: days for a date, and microseconds otherwise.
    pub fn write(&self, value: i64, out: &mut String) {
        match &self.0 {
            Some(formatter) => formatter.write(value, out),
            None => write_time(out, value),
        }
    }
}
