//! The interactive SQL shell.

use headrace_engine::changes_session;
use headrace_plan::job::Program;
use headrace_plan::{Dialect, Error, JobSpec, Result};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::launch::Launcher;
use crate::submit;

/// Each statement is a job like `template`, sent with the earlier ones that shaped the session.
pub fn run(launcher: &Launcher, template: &JobSpec, dialect: Dialect) -> Result<()> {
    let mut editor = DefaultEditor::new().map_err(Error::failed)?;
    eprintln!("Headrace {}. End a statement with a semicolon; Ctrl-D leaves.", env!("CARGO_PKG_VERSION"));
    let mut earlier = if let Program::Sql { earlier, .. } = &template.program { earlier.clone() } else { Vec::new() };
    let mut typed = String::new();
    loop {
        match editor.readline(if typed.is_empty() { "headrace> " } else { "        > " }) {
            Ok(line) if typed.is_empty() && ["exit", "quit"].contains(&line.trim().trim_end_matches(';')) => {
                return Ok(());
            }
            Ok(line) => typed += &(line + "\n"),
            Err(ReadlineError::Interrupted) => typed.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Error::failed(error)),
        }
        let statements = headrace_sql::split_statements(&typed, dialect);
        if statements.as_ref().is_ok_and(|all| all.last().is_some_and(|last| !last.terminated)) {
            continue;
        }
        editor.add_history_entry(typed.trim_end()).map_err(Error::failed)?;
        let ran = statements.and_then(|statements| {
            statements.iter().try_for_each(|statement| {
                let program = Program::Sql { text: statement.text.to_owned(), dialect, earlier: earlier.clone() };
                submit::run(launcher, JobSpec { program, ..template.clone() })?;
                if changes_session(statement.text, dialect, &earlier) {
                    earlier.push(statement.text.to_owned());
                }
                Ok(())
            })
        });
        if let Err(error) = ran {
            eprintln!("Error: {error}");
        }
        typed.clear();
    }
}
