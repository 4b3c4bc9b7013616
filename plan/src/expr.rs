//! Unresolved expressions.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::dataframe::{FrameExpr, FrameId};
use crate::relation::Relation;
use crate::types::{DataType, IntervalField};

/// A place in SQL text, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Literal {
    Null,
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        precision: u8,
        scale: u8,
    },
    String(String),
    Binary(Vec<u8>),
    /// `DATE '...'`, `TIMESTAMP '...'` and the like, which the resolver reads in the session's zone.
    Typed {
        text: String,
        data_type: DataType,
    },
    YearMonthInterval {
        months: i32,
        first: IntervalField,
        last: IntervalField,
    },
    DayTimeInterval {
        micros: i64,
        first: IntervalField,
        last: IntervalField,
    },
    CalendarInterval {
        months: i32,
        days: i32,
        micros: i64,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Literal(Literal),
    /// `a`, `t.a` or `t.a.field`; also a lambda's parameter or a variable.
    Column {
        parts: Vec<String>,
        position: Option<Position>,
    },
    Star(Star),
    /// A function or an operator; see [`Call`].
    Call(Box<Call>),
    /// Several names are for a generator's columns.
    Alias {
        expr: Box<Expr>,
        names: Vec<String>,
    },
    Cast {
        expr: Box<Expr>,
        to: DataType,
        is_try: bool,
    },
    /// With an operand, each condition is a value to compare it with.
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    /// `base.name`, where `base` is not a plain name.
    Field {
        base: Box<Expr>,
        name: String,
    },
    /// `base[index]`.
    Subscript {
        base: Box<Expr>,
        index: Box<Expr>,
    },
    Lambda {
        parameters: Vec<String>,
        body: Box<Expr>,
    },
    /// Only as the first argument of a call, which then calls it on the others.
    Python(std::sync::Arc<crate::python::PythonFunction>),
    Window {
        call: Box<Call>,
        window: Box<WindowSpec>,
    },
    ScalarSubquery(Box<Relation>),
    Exists(Box<Relation>),
    InSubquery {
        values: Vec<Expr>,
        query: Box<Relation>,
    },
    /// `name => value`, as a function's argument.
    NamedArgument {
        name: String,
        value: Box<Expr>,
    },
    /// `:name`.
    Parameter(String),
    Frame(Box<FrameExpr>),
}

/// Operators are calls too, under Spark's names: `+ - * / % div & | ^ ~ << >> >>> = <=> < <= > >=`,
/// `and or not negative positive isnull isnotnull`, `in` (the value, then the list), `between`,
/// `like ilike` (an escape is a third argument), `rlike`, and `concat` for `||`. `a != b` is
/// `not(a = b)`. DuckDB's own operators go by their symbols, such as `//`, `**` and `||`.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Call {
    /// In lower case.
    pub name: String,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    /// `IGNORE NULLS` or `RESPECT NULLS`, if written.
    pub ignore_nulls: Option<bool>,
    /// `WITHIN GROUP (ORDER BY ...)`, or an `ORDER BY` among the arguments.
    pub order_by: Vec<SortKey>,
    pub position: Option<Position>,
}

/// `*`, `t.*` or `s.*`, with Spark's `EXCEPT` or DuckDB's `EXCLUDE`, `REPLACE` and `RENAME`.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Star {
    pub qualifier: Vec<String>,
    pub except: Vec<Vec<String>>,
    pub replace: Vec<(String, Expr)>,
    pub rename: Vec<(String, String)>,
    /// `df["*"]`, in place of a qualifier.
    pub frame: Option<FrameId>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub ascending: bool,
    /// `None` is the dialect's default.
    pub nulls_first: Option<bool>,
}

/// Front ends put named windows in place.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct WindowSpec {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameUnits {
    Rows,
    Range,
    Groups,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(Expr),
    CurrentRow,
    Following(Expr),
    UnboundedFollowing,
}

impl Expr {
    /// The column of exactly this name, dots included.
    pub fn column(name: impl Into<String>) -> Self {
        Self::Column { parts: vec![name.into()], position: None }
    }

    pub fn string(text: impl Into<String>) -> Self {
        Self::Literal(Literal::String(text.into()))
    }

    pub fn int(value: i32) -> Self {
        Self::Literal(Literal::Int(value))
    }

    pub fn star() -> Self {
        Self::Star(Star::default())
    }

    pub fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Self {
        Self::Call(Box::new(Call::new(name, args)))
    }

    #[must_use]
    pub fn alias(self, name: impl Into<String>) -> Self {
        Self::Alias { expr: Box::new(self), names: vec![name.into()] }
    }

    #[must_use]
    pub fn cast(self, to: DataType) -> Self {
        Self::Cast { expr: Box::new(self), to, is_try: false }
    }
}

impl Call {
    pub fn new(name: &str, args: impl IntoIterator<Item = Expr>) -> Self {
        Self { name: name.to_lowercase(), args: args.into_iter().collect(), ..Self::default() }
    }
}
