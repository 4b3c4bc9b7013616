//! Spark SQL and DuckDB SQL text to the unresolved plan.

use headrace_plan::expr::Position;
use headrace_plan::relation::TableName;
use headrace_plan::{DataType, Dialect, Error, Expr, Field, Relation, Result, Statement};

/// One statement of a script, without its semicolon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StatementText<'a> {
    pub text: &'a str,
    /// Where `text` starts in the script.
    pub start: Position,
    /// Whether a semicolon ended it. If the last one's is false, a shell waits for more input.
    pub terminated: bool,
}

fn pending<T>() -> Result<T> {
    Err(Error::internal("The SQL parser is not in this build."))
}

/// Cuts a script at its semicolons, leaving out statements that hold only comments. An open quote
/// or comment runs to the end of the script, and is reported when that statement is parsed.
pub fn split_statements(_script: &str, _dialect: Dialect) -> Result<Vec<StatementText<'_>>> {
    pending()
}

/// Parses one statement, and counts positions from `start`.
pub fn parse_statement(_text: &str, _start: Position, _dialect: Dialect) -> Result<Statement> {
    pending()
}

pub fn parse_script(_script: &str, _dialect: Dialect) -> Result<Vec<Statement>> {
    pending()
}

/// Parses one query, which may end in a semicolon.
pub fn parse_query(_text: &str, _dialect: Dialect) -> Result<Relation> {
    pending()
}

/// Parses one item of a select list, so it may be a star or have an alias, as in Spark's `expr()`.
pub fn parse_expr(_text: &str, _dialect: Dialect) -> Result<Expr> {
    pending()
}

pub fn parse_data_type(_text: &str, _dialect: Dialect) -> Result<DataType> {
    pending()
}

/// Parses Spark's DDL for columns: `id INT NOT NULL, name STRING` or `STRUCT<id: INT>`.
pub fn parse_schema(_text: &str) -> Result<Vec<Field>> {
    pending()
}

/// Parses a dotted name, whose parts may be in backticks.
pub fn parse_table_name(_text: &str) -> Result<TableName> {
    pending()
}
