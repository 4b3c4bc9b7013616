//! Spark SQL and DuckDB SQL text to the unresolved plan.
//!
//! `script` finds quotes and comments, and cuts a script into statements. `tokens` runs sqlparser's
//! tokenizer under a wrapping dialect, and corrects what it misreads. The rules then step through the
//! tokens with sqlparser's `Parser` and build the plan directly, one file for each part of the grammar.
//! They do not use sqlparser's syntax tree, whose precedence, keywords and clauses are neither
//! dialect's: it reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`, for one.
//!
//! Both dialects share the rules, which branch where the grammars differ. Syntax that only abbreviates
//! becomes what it stands for: pipes, `ROLLUP`, named windows, `LIKE ANY`, DuckDB's list literals.
//! Syntax that the plan cannot express is refused by name, and never skipped.
//!
//! The rules recurse, so a statement near [`MAX_NESTING`] needs a large stack.

mod blocks;
mod caching;
mod calls;
mod changes;
mod definitions;
mod duckdb_names;
mod duckdb_tables;
mod dynamic;
mod from;
mod grouping;
mod intervals;
mod limits;
mod numbers;
mod operators;
mod parser;
mod pipes;
mod pivot;
mod placeholders;
mod primary;
mod query;
mod script;
mod statement;
mod strings;
#[cfg(test)]
mod tests;
mod tokens;
mod types;
mod windows;

pub use blocks::{Control, Fragment, Handler, MAX_BLOCK_NESTING, Script, parse_block};
pub use caching::CACHED;
pub use duckdb_names::duckdb_type_name;
pub use dynamic::{ANY_VARIABLE, Constants};
use headrace_plan::expr::Position;
use headrace_plan::relation::TableName;
use headrace_plan::{DataType, Dialect, Expr, Field, Relation, Result, Statement};
use parser::Parser;
pub use query::RECURSION_LEVELS;
use script::FIRST_POSITION;
pub use script::{Piece, PieceKind, StatementText, is_name_part, pieces, split_statements};

pub const MAX_SCRIPT_BYTES: usize = 256 << 20;
pub const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// Parentheses, calls and types count one level each, and a subquery three or four.
pub const MAX_NESTING: usize = 1000;
/// Operators, joins, set operations and CTEs, one on top of another. `AND` and `OR` do not count.
pub const MAX_CHAIN: usize = 10_000;
/// The text that abbreviations such as `CUBE` and named windows repeat when they are written out.
pub const MAX_REPEATED_BYTES: usize = 4 << 20;
pub const MAX_GROUPING_SETS: usize = 4096;

/// Parses one statement, and counts positions from `start`.
pub fn parse_statement(text: &str, start: Position, dialect: Dialect) -> Result<Statement> {
    parse_in_session(text, start, dialect, Constants::default())
}

/// As [`parse_statement`], where `IDENTIFIER` and `EXECUTE IMMEDIATE` may use variables and parameters.
pub fn parse_in_session(text: &str, start: Position, dialect: Dialect, constants: Constants) -> Result<Statement> {
    if dialect == Dialect::Spark && blocks::is_block(text) && !text.trim().eq_ignore_ascii_case("BEGIN") {
        return check_block(text, start).map(|()| Statement::Block { text: text.to_owned(), start });
    }
    Parser::new(text, start, dialect)?.knowing(constants).whole(Parser::statement)
}

/// Finds a block's parse errors before any of it runs.
fn check_block(text: &str, start: Position) -> Result<()> {
    /// Spark's analyser raises these, so a handler may catch them.
    const LATER: [&str; 3] = ["MISSING_WINDOW_SPECIFICATION", "UNBOUND_SQL_PARAMETER", "UNRESOLVED_ROUTINE"];
    script::check_size(text, MAX_STATEMENT_BYTES, "statement")?;
    let Script { statements, values, .. } = parse_block(text, start)?;
    // The text of an `EXECUTE IMMEDIATE` is parsed when it runs.
    let statements = statements.into_iter().filter(|text| !text.is_execute_immediate());
    let statements = statements.map(|text| parse_in_block(text, Constants::default()).map(drop));
    let values = values.into_iter().map(|text| parse_value(text, Constants::default()).map(drop));
    // A refusal may only be for want of a variable's value.
    let is_certain = |error: &headrace_plan::Error| {
        error.kind == headrace_plan::ErrorKind::Invalid
            && error.class.as_deref().is_none_or(|class| !LATER.contains(&class))
    };
    statements.chain(values).filter_map(Result::err).find(is_certain).map_or(Ok(()), Err)
}

/// Parses one of a block's statements.
pub fn parse_in_block(Fragment { text, start }: Fragment, constants: Constants) -> Result<Statement> {
    Parser::new(text, start, Dialect::Spark)?.knowing(constants).whole(Parser::statement_in_block)
}

/// Parses one of a block's conditions.
pub fn parse_value(Fragment { text, start }: Fragment, constants: Constants) -> Result<Expr> {
    Parser::new(text, start, Dialect::Spark)?.knowing(constants).whole(Parser::expr)
}

pub fn parse_script(script: &str, dialect: Dialect) -> Result<Vec<Statement>> {
    split_statements(script, dialect)?.iter().map(|part| parse_statement(part.text, part.start, dialect)).collect()
}

/// Parses one query, which may end in a semicolon.
pub fn parse_query(text: &str, dialect: Dialect) -> Result<Relation> {
    Parser::new(text, FIRST_POSITION, dialect)?.whole(Parser::query)
}

/// Parses one item of a select list, so it may be a star or have an alias, as in Spark's `expr()`.
pub fn parse_expr(text: &str, dialect: Dialect) -> Result<Expr> {
    Parser::new(text, FIRST_POSITION, dialect)?.whole(Parser::select_item)
}

pub fn parse_data_type(text: &str, dialect: Dialect) -> Result<DataType> {
    Parser::new(text, FIRST_POSITION, dialect)?.whole(Parser::data_type)
}

/// Parses Spark's DDL for columns: `id INT NOT NULL, name STRING` or `STRUCT<id: INT>`.
pub fn parse_schema(text: &str) -> Result<Vec<Field>> {
    Parser::new(text, FIRST_POSITION, Dialect::Spark)?.whole(Parser::schema)
}

/// Parses a dotted name, whose parts may be in backticks.
pub fn parse_table_name(text: &str) -> Result<TableName> {
    Parser::new(text, FIRST_POSITION, Dialect::Spark)?.whole(Parser::table_name)
}

pub use placeholders::with_arguments;
