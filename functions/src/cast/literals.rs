//! Literals that are read as casts read text, and the text of any literal.

use datafusion::common::ScalarValue;
use headrace_plan::{DataType, Dialect, Error, Literal, Result};

use super::{CastMode, cast, printer};
use crate::time::zone::Zone;
use crate::types::sql_name;
use crate::{Semantics, Typed};

/// `DATE '...'` and its like.
pub(crate) fn typed_literal(text: &str, data_type: &DataType, semantics: &Semantics) -> Result<Typed> {
    Zone::parse(&semantics.time_zone)?;
    let value = cast(Typed::string(text), data_type, CastMode::Ansi, semantics)?;
    if semantics.dialect == Dialect::DuckDb {
        return Ok(value.folded());
    }

    if value.as_literal().is_none_or(ScalarValue::is_null) {
        return Err(Error::analysis(
            "INVALID_TYPED_LITERAL",
            format!("'{text}' is not a valid {}.", sql_name(data_type)),
        ));
    }
    Ok(value)
}

/// What `epoch`, `now`, `today`, `yesterday` or `tomorrow` means, which it does only as a constant.
pub(super) fn special_instant(value: &Typed, to: &DataType, semantics: &Semantics) -> Option<Typed> {
    if value.data_type != DataType::String || !(*to == DataType::Date || to.is_timestamp()) {
        return None;
    }
    let word = value.constant_string().filter(|text| text.trim_start().starts_with(char::is_alphabetic))?;
    let today = Zone::lookup(&semantics.time_zone)?.date_of(semantics.now);
    let instant = |micros| {
        Typed::scalar(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())), DataType::Timestamp)
    };
    let date = |days| Typed::scalar(ScalarValue::Date32(Some(days)), DataType::Date);
    let value = match word.trim().to_lowercase().as_str() {
        "epoch" if *to == DataType::Timestamp => instant(0),
        "epoch" => date(0),
        "now" => instant(semantics.now),
        "today" => date(today),
        "yesterday" => date(today - 1),
        "tomorrow" => date(today + 1),
        _ => return None,
    };
    semantics.cast(value, to).ok()
}

/// A literal as it appears in a generated column name.
pub(crate) fn literal_text(literal: &Literal, semantics: &Semantics) -> String {
    let printed = || {
        let value = crate::literal(literal, semantics).ok()?;
        let mut text = String::new();
        printer(&value.as_literal()?.to_array().ok()?, &value.data_type, Zone::lookup(&semantics.time_zone)?, false)(
            0, &mut text,
        );
        Some(text)
    };
    match literal {
        Literal::Null => "NULL".to_owned(),
        Literal::String(text) => text.clone(),
        Literal::Binary(bytes) => format!("X'{}'", bytes.iter().map(|byte| format!("{byte:02X}")).collect::<String>()),
        Literal::Typed { data_type: DataType::Time, text } => format!("TIME '{}'", printed().as_ref().unwrap_or(text)),
        Literal::Typed { data_type, text } => {
            format!("{} '{}'", sql_name(data_type), printed().as_ref().unwrap_or(text))
        }
        Literal::CalendarInterval { .. } => format!("INTERVAL '{}'", printed().unwrap_or_default()),
        _ => printed().unwrap_or_default(),
    }
}
