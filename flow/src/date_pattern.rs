//! Reads and writes the run's dates in the Java pattern of the input's date column.

use chrono::NaiveDateTime;
use chrono::format::{Parsed, StrftimeItems};
use headrace_plan::{Error, Result};

/// Each supported run of pattern letters, with its `strftime` form.
const FIELDS: &[(&str, &str)] = &[
    ("yyyy", "%Y"),
    ("uuuu", "%Y"),
    ("yy", "%y"),
    ("y", "%Y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("DDD", "%j"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("SSS", "%3f"),
    ("SSSSSS", "%6f"),
];
const TIME_FIELDS: &[&str] = &["%H", "%-H", "%M", "%S", "%3f", "%6f"];
/// Fixed-width fields from the largest down: a pattern sorts as text if its fields start one of these.
const SORTING_ORDERS: &[&[&str]] =
    &[&["%Y", "%m", "%d", "%H", "%M", "%S", "%3f"], &["%Y", "%m", "%d", "%H", "%M", "%S", "%6f"], &["%Y", "%j"]];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Piece {
    Field(&'static str),
    Text(char),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatePattern(Vec<Piece>);

impl DatePattern {
    pub fn new(java: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut is_quoted = false;
        let mut chars = java.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&'\'').is_some() => pieces.push(Piece::Text('\'')),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted || !c.is_ascii_alphabetic() => pieces.push(Piece::Text(c)),
                _ => {
                    let letters: String = std::iter::successors(Some(c), |_| chars.next_if_eq(&c)).collect();
                    let Some((_, field)) = FIELDS.iter().find(|(java, _)| *java == letters) else {
                        let known: Vec<&str> = FIELDS.iter().map(|(java, _)| *java).collect();
                        let known = known.join(", ");
                        let message = format!("The `datePattern` `{java}` has `{letters}`; its fields may be {known}.");
                        return Err(Error::unsupported(message));
                    };
                    pieces.push(Piece::Field(field));
                }
            }
        }
        Ok(Self(pieces))
    }

    fn strftime(&self) -> String {
        let piece_text = |piece: &Piece| match piece {
            Piece::Field(field) => (*field).to_owned(),
            Piece::Text('%') => "%%".to_owned(),
            Piece::Text(c) => c.to_string(),
        };
        self.0.iter().map(piece_text).collect()
    }

    fn fields(&self) -> Vec<&'static str> {
        self.0.iter().filter_map(|piece| if let Piece::Field(field) = piece { Some(*field) } else { None }).collect()
    }

    pub fn format(&self, moment: NaiveDateTime) -> String {
        moment.format(&self.strftime()).to_string()
    }

    /// The moment that is written as exactly `text`. Fields that the pattern lacks are at their least.
    pub fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(&self.strftime())).ok()?;
        if parsed.ordinal().is_none() {
            parsed.set_month(parsed.month().unwrap_or(1).into()).ok()?;
            parsed.set_day(parsed.day().unwrap_or(1).into()).ok()?;
        }
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
        let moment = parsed.to_naive_datetime_with_offset(0).ok()?;
        self.format(moment).eq_ignore_ascii_case(text).then_some(moment)
    }

    /// The part before the time of day.
    pub fn whole_day(&self) -> Self {
        let is_time = |piece: &Piece| matches!(piece, Piece::Field(field) if TIME_FIELDS.contains(field));
        let Some(time) = self.0.iter().position(is_time) else { return self.clone() };
        let last_of_date = self.0[..time].iter().rposition(|piece| matches!(piece, Piece::Field(_)));
        last_of_date.map_or_else(|| self.clone(), |last| Self(self.0[..=last].to_vec()))
    }

    pub fn sorts_as_text(&self) -> bool {
        let fields = self.fields();
        SORTING_ORDERS.iter().any(|order| order.starts_with(&fields))
    }

    /// Whether every date is the same number of digits, and nothing else.
    pub fn is_fixed_digits(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Field(field) if !field.contains(['-', 'b', 'B'])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(java: &str) -> DatePattern {
        DatePattern::new(java).unwrap()
    }

    #[test]
    fn dates_survive_each_pattern() {
        let first = pattern("yyyy-MM-dd").parse("2023-12-25").unwrap();
        for java in
            ["yyyyMMdd", "dd-MM-yyyy", "d/M/yy", "dd MMM yyyy", "yyyyDDD", "yyyy-MM-dd'T'HH:mm:ss.SSS", "yyyy%MM%dd"]
        {
            for day in (0..400).map(|days| first + chrono::Days::new(days)) {
                assert_eq!(pattern(java).parse(&pattern(java).format(day)), Some(day), "{java}");
            }
        }
    }

    #[test]
    fn a_prefix_is_not_a_date() {
        for text in ["202401", "2024011", "20240230", "2024-01-05"] {
            assert_eq!(pattern("yyyyMMdd").parse(text), None);
        }
    }

    #[test]
    fn which_patterns_sort() {
        assert!(["yyyyMMdd", "yyyy-MM", "yyyy/MM/dd HH"].iter().all(|java| pattern(java).sorts_as_text()));
        assert!(
            !["dd-MM-yyyy", "yyyy-M-d", "yyyy-MMM-dd", "yyyyddMM"].iter().any(|java| pattern(java).sorts_as_text())
        );
        assert_eq!(pattern("yyyy-MM-dd HH:mm").whole_day(), pattern("yyyy-MM-dd"));
    }
}
