//! The steps of a job.

use crate::command::Command;
use crate::expr::{Expr, Position};
use crate::relation::Relation;
use crate::types::{DataType, Field};

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Query(Relation),
    Explain(Box<Statement>),
    /// Runs the query, and gives what each operator did in place of its rows.
    ExplainAnalyze(Relation),
    Session(SessionStatement),
    Command(Box<Command>),
    /// `BEGIN ... END`, whose statements are parsed as they run.
    Block {
        text: String,
        start: Position,
    },
}

/// What variables are set to.
#[derive(Debug, Clone, PartialEq)]
pub enum Assigned {
    /// `None` is `DEFAULT`.
    Values(Vec<Option<Expr>>),
    /// It gives at most one row, with a column for each variable.
    Row(Box<Relation>),
}

/// A change that lasts as long as the session, and stores nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum SessionStatement {
    /// `SET`, `SET key` and `SET key=value`.
    Set {
        key: Option<String>,
        value: Option<String>,
    },
    Reset {
        key: Option<String>,
    },
    Use {
        database: String,
    },
    /// `CREATE TEMPORARY VIEW ... USING format` has a read of files as its query.
    CreateTempView {
        name: String,
        columns: Vec<String>,
        query: Relation,
        replace: bool,
    },
    /// Resolves a query and does nothing more, as `CACHE TABLE` does.
    Check(Relation),
    DeclareVariable {
        names: Vec<String>,
        data_type: Option<DataType>,
        default: Option<Expr>,
        replace: bool,
    },
    /// Each name is in parts.
    SetVariables {
        names: Vec<Vec<String>>,
        values: Assigned,
    },
    DropVariable {
        name: String,
        if_exists: bool,
    },
    CreateFunction {
        name: String,
        function: SqlFunction,
        replace: bool,
        if_not_exists: bool,
    },
    DropFunction {
        name: String,
        if_exists: bool,
    },
}

/// Spark's `CREATE TEMPORARY FUNCTION ... RETURN`, or DuckDB's `CREATE MACRO`.
#[derive(Debug, Clone, PartialEq)]
pub struct SqlFunction {
    pub parameters: Vec<FunctionParameter>,
    pub body: FunctionBody,
}

/// Where no type or columns are declared, the body's own serve.
#[derive(Debug, Clone, PartialEq)]
pub enum FunctionBody {
    Scalar { returns: Option<DataType>, value: Expr },
    Table { columns: Option<Vec<Field>>, query: Relation },
}

#[derive(Debug, Clone, PartialEq)]
pub struct FunctionParameter {
    pub name: String,
    /// `None` takes an argument of any type.
    pub data_type: Option<DataType>,
    pub default: Option<Expr>,
}
