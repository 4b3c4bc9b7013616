//! What to do about text that is not YAML. The parser says only what it expected.

use granit_parser::{ErrorKind, ScanError};

const QUOTE: &str = "Put quotes around the whole value, or write it on the lines below a `|`.";
const INDENT: &str = "Check the indent here and on the line above: the entries of one mapping or list start in the same \
                      column, and text below a `|` starts further right than its key.";

/// Empty for the faults that ordinary files do not have.
pub fn advice(error: &ScanError, text: &str) -> String {
    // Text that was copied from a web page or a chat has faults that are hard to see.
    if text.starts_with("```") {
        return "Delete the code fence around it.".to_owned();
    }
    if let Some(line) = text.lines().position(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
        return format!("Line {} has a no-break space. Type an ordinary one.", line + 1);
    }
    let number = error.marker().line();
    let line = |number: usize| number.checked_sub(1).and_then(|index| text.lines().nth(index)).unwrap_or_default();
    let advice = match error.kind() {
        ErrorKind::MappingValueNotAllowed | ErrorKind::SimpleKeyExpected | ErrorKind::InvalidSimpleKey => {
            match [number, number.saturating_sub(1)].into_iter().find(|number| lacks_space(line(*number))) {
                Some(number) => return format!("Put a space after the colon on line {number}."),
                None if line(number).matches(": ").count() > 1 => QUOTE,
                None => INDENT,
            }
        }
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabAtBlockScalarStart
        | ErrorKind::TabInPlainScalar => "Indent with spaces, not tabs.",
        ErrorKind::ExpectedBlockMappingKey
        | ErrorKind::ExpectedBlockSequenceEntry
        | ErrorKind::BlockSequenceEntryNotAllowed
        | ErrorKind::InvalidIndentation
        | ErrorKind::InvalidBlockScalarIndent => INDENT,
        ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator
        | ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::InvalidFlowScalarIndent => {
            "Close each `{` and `[` here or above, and put quotes around a value inside them that holds one."
        }
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => "Close the quote here or above.",
        ErrorKind::UnknownQuotedScalarEscape => "Use single quotes around text that holds a backslash.",
        ErrorKind::UnknownAnchor
        | ErrorKind::MissingAnchorOrAliasName
        | ErrorKind::UnexpectedCharacter { .. }
        | ErrorKind::InvalidTrailingSingleQuotedScalar
        | ErrorKind::InvalidTrailingDoubleQuotedScalar => QUOTE,
        _ => "",
    };
    advice.to_owned()
}

/// Whether `line` starts like `key:value`.
fn lacks_space(line: &str) -> bool {
    line.trim_start_matches([' ', '-']).split_once(':').is_some_and(|(key, value)| {
        key.chars().all(|c| c.is_alphanumeric() || c == '_') && value.starts_with(|c: char| !c.is_whitespace())
    })
}
