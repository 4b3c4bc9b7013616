//! What DataFrames can say and SQL cannot.
//!
//! Many DataFrame methods, such as `fillna`, depend on the columns of their input. Each is a [`Rule`], which the
//! resolver applies once it knows them, so a chain of such methods is resolved in one pass.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{DataType, Expr, Field, Relation, Result};

/// The number that a client gave a DataFrame.
pub type FrameId = i64;

/// What a scan of files calls the column that `input_file_name` gives.
pub const FILE_NAME_COLUMN: &str = "__headrace_file_name";

/// Equal only to its own clones.
pub struct Opaque<T: ?Sized>(pub Arc<T>);

pub type Rule = Opaque<dyn Fn(&dyn Analysis) -> Result<Relation> + Send + Sync>;
/// Gives the expression, and how it reads in a column's name if that is not as it is written.
pub type ExprRule = Opaque<dyn Fn(&[Argument]) -> Result<(Expr, Option<String>)> + Send + Sync>;

/// What a rule may ask of the resolver.
pub trait Analysis {
    fn columns(&self, relation: &Relation) -> Result<Vec<Field>>;

    /// Runs a query whose columns are all strings, and gives at most `most` of its rows.
    fn texts(&self, relation: &Relation, most: usize) -> Result<Vec<Vec<Option<String>>>>;

    fn same_name(&self, left: &str, right: &str) -> bool;
}

pub struct Argument {
    pub data_type: DataType,
    /// How it reads in a column's name.
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a relation holds it in a box")]
pub enum FrameRelation {
    /// A DataFrame, whose columns [`FrameExpr::Column`] can name further up.
    Identified {
        id: FrameId,
        input: Relation,
    },
    /// A relation from elsewhere, which sees no CTE from here.
    Shared(Arc<Relation>),
    Pinned(Arc<Pinned>),
    /// Holds the resolver's `Table`, with rows that no catalog knows.
    Table(Opaque<dyn Any + Send + Sync>),
    /// What `rule` makes of `inputs`. With `keeps_columns`, its columns count as the first input's own, by position.
    Derived {
        inputs: Vec<Relation>,
        rule: Rule,
        keeps_columns: bool,
    },
    /// One of the inputs of the nearest `Derived` or `Reaching`.
    Input(usize),
    /// `body` filters or sorts `Input(0)`, and may use columns that `input` has projected away.
    Reaching {
        input: Relation,
        body: Relation,
    },
    /// Leaves out the columns that these expressions are. Those that are no column of `input` are skipped.
    Without {
        input: Relation,
        columns: Vec<Expr>,
    },
    /// One row for each value of the keys: the first, if the input is sorted.
    Deduplicate {
        input: Relation,
        keys: Vec<Expr>,
    },
}

/// A relation whose names mean what they did when it was made, whatever the session has become.
#[derive(Debug, PartialEq)]
pub struct Pinned {
    pub relation: Relation,
    pub database: String,
    /// The temporary views that it may read, by name in lower case.
    pub views: BTreeMap<String, Relation>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FrameExpr {
    /// `df.a`: the column that has this name in that DataFrame.
    Column { frame: FrameId, parts: Vec<String> },
    /// The column at this position among those of `*`.
    At(usize),
    /// What `rule` makes of `arguments`, each of which it writes as [`Expr::argument`].
    Derived { arguments: Vec<Expr>, rule: ExprRule },
}

impl From<FrameRelation> for Relation {
    fn from(relation: FrameRelation) -> Self {
        Self::Frame(Box::new(relation))
    }
}

impl From<FrameExpr> for Expr {
    fn from(expr: FrameExpr) -> Self {
        Self::Frame(Box::new(expr))
    }
}

impl Expr {
    /// An argument of the nearest [`FrameExpr::Derived`].
    pub fn argument(index: usize) -> Self {
        Self::column(argument_name(index))
    }
}

/// No user's column has such a name.
pub fn argument_name(index: usize) -> String {
    format!("\0argument {index}")
}

impl<T: ?Sized> Clone for Opaque<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: ?Sized> PartialEq for Opaque<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> fmt::Debug for Opaque<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
