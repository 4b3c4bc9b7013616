//! Spark's options for JSON.

use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};

use super::tape::Syntax;
use crate::time::formats::TimeReader;
use crate::time::zone::Zone;

/// What becomes of a record that is malformed or does not fit the schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ParseMode {
    /// What cannot be read is NULL.
    Permissive,
    DropMalformed,
    FailFast,
}

impl ParseMode {
    /// As in Spark, an unknown mode is `PERMISSIVE`.
    pub fn of(options: &Options) -> Self {
        match options.get("mode").map(str::to_uppercase).as_deref() {
            Some("DROPMALFORMED") => Self::DropMalformed,
            Some("FAILFAST") => Self::FailFast,
            _ => Self::Permissive,
        }
    }
}

/// The options that concern one record. Those that say how a file is cut into records, such as
/// `multiLine` and `encoding`, are left to the caller.
#[derive(Debug, Clone)]
pub struct JsonOptions {
    pub mode: ParseMode,
    pub corrupt_column: String,
    pub(super) syntax: Syntax,
    pub(super) times: TimeReader,
    /// A number, array or object read as a string keeps its text, and is not written anew.
    pub(super) keeps_source_text: bool,
    pub(super) primitives_as_string: bool,
    pub(super) prefers_decimal: bool,
    pub(super) infers_timestamp: bool,
    pub(super) drops_null_columns: bool,
    pub(super) omits_null_fields: bool,
    pub(super) sorts_keys: bool,
    pub(super) is_pretty: bool,
    pub(super) escapes_non_ascii: bool,
    pub(super) given: Options,
    pub(super) session_zone: Zone,
}

impl JsonOptions {
    pub fn new(options: &Options, session_zone: Zone) -> Result<Self> {
        let flag = |name: &str, default: bool| options.flag(name).map(|value| value.unwrap_or(default));
        if let Some(name) =
            ["singleVariantColumn", "explodeEmbeddedArray"].iter().find(|name| options.get(name).is_some())
        {
            return Err(Error::unsupported(format!("Headrace does not support the JSON option `{name}`.")));
        }
        Ok(Self {
            mode: ParseMode::of(options),
            corrupt_column: options.get("columnNameOfCorruptRecord").unwrap_or("_corrupt_record").to_owned(),
            syntax: Syntax {
                comments: flag("allowComments", false)?,
                unquoted_names: flag("allowUnquotedFieldNames", false)?,
                single_quotes: flag("allowSingleQuotes", true)?,
                leading_zeros: flag("allowNumericLeadingZeros", false)?,
                non_numeric_numbers: flag("allowNonNumericNumbers", true)?,
                any_escape: flag("allowBackslashEscapingAnyCharacter", false)?,
                control_characters: flag("allowUnquotedControlChars", false)?,
            },
            times: TimeReader::new(options, session_zone)?,
            keeps_source_text: options.get("encoding").or(options.get("charset")).is_none(),
            primitives_as_string: flag("primitivesAsString", false)?,
            prefers_decimal: flag("prefersDecimal", false)?,
            infers_timestamp: flag("inferTimestamp", false)?,
            drops_null_columns: flag("dropFieldIfAllNull", false)?,
            omits_null_fields: flag("ignoreNullFields", true)?,
            sorts_keys: flag("sortKeys", false)?,
            is_pretty: flag("pretty", false)?,
            escapes_non_ascii: flag("writeNonAsciiCharacterAsCodePoint", false)?,
            given: options.clone(),
            session_zone,
        })
    }
}
