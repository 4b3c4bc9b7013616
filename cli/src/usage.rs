//! Parses the command line, with a tip for the wrong calls that habits from other tools lead to.

use std::ffi::OsString;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::args::Cli;

/// Exits after a wrong call, `--help` or `--version`.
pub fn parse(words: &[OsString]) -> Cli {
    Cli::try_parse_from(words).unwrap_or_else(|mut error| {
        let words: Vec<_> = words.iter().skip(1).map(|word| word.to_string_lossy()).collect();
        if let Some(tip) = tip(&error, &words.iter().map(|word| &**word).collect::<Vec<_>>()) {
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

fn tip(error: &clap::Error, words: &[&str]) -> Option<String> {
    let wrong = match error.kind() {
        ErrorKind::InvalidSubcommand => error.get(ContextKind::InvalidSubcommand),
        ErrorKind::UnknownArgument => error.get(ContextKind::InvalidArg),
        _ => None,
    };
    let wrong = wrong?.to_string();
    let names = |program: &str| words.iter().take(2).any(|word| word.ends_with(program));
    let tip = match (*words.first()?, wrong.as_str()) {
        _ if names("spark-submit") => "write `headrace submit` in place of `spark-submit`",
        _ if names("spark-sql") => "write `headrace sql` in place of `spark-sql`",
        (first, _) if first == wrong && wrong.contains('.') => return Some(format!("run `headrace submit {wrong}`")),
        ("sql" | "submit", "--hivevar" | "--define" | "-d") => "give a variable with --param NAME=VALUE",
        ("sql", "--hiveconf") => "give a setting with --conf NAME=VALUE",
        ("sql", "--database") => "start the statements with `USE name;`",
        ("sql", "--output") => "save the statements as FILE.sql, and run `headrace submit FILE.sql --output DIR`",
        (_, flag) if flag.starts_with('-') => return None,
        ("sql", _) => "give statements in quotes after -e, or a file after -f",
        ("submit", _) => "a Flow or a script takes values as --param NAME=VALUE",
        _ => return None,
    };
    Some(tip.to_owned())
}
