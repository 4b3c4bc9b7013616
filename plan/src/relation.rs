//! Unresolved relations.

use std::collections::BTreeMap;
use std::fmt;

use crate::dataframe::FrameRelation;
use crate::expr::{Call, Expr, SortKey};
use crate::quoting::quoted_name;
use crate::types::{Dialect, Field};

/// `table`, `db.table` or `catalog.db.table`. Two parts may also be a format and a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName(pub Vec<String>);

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted: Vec<String> = self.0.iter().map(|part| quoted_name(part)).collect();
        f.write_str(&quoted.join("."))
    }
}

/// Spark's reader or writer options, whose names ignore case.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_lowercase()).map(String::as_str)
    }

    /// The value of an option that is `true` or `false`, in any case.
    pub fn flag(&self, name: &str) -> crate::Result<Option<bool>> {
        let parse = |text: &str| {
            let refusal =
                |_| crate::Error::invalid(format!("The option `{name}` must be true or false, not `{text}`."));
            text.to_lowercase().parse().map_err(refusal)
        };
        self.get(name).map(parse).transpose()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.to_lowercase(), value.into());
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(&name.to_lowercase())
    }

    /// Names are in lower case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl<K: AsRef<str>, V: Into<String>> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.as_ref().to_lowercase(), value.into())).collect())
    }
}

/// Something that the catalog can open.
#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// Time travel is the option `versionAsOf` or `timestampAsOf`.
    Table { name: TableName, options: Options },
    /// Files, folders or globs.
    Files { format: String, paths: Vec<String>, schema: Option<Vec<Field>>, options: Options },
    /// Without a version, the latest.
    FeatureGroup { group: FeatureGroup, version: Option<u64> },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeatureGroup {
    /// `None` is the setting `headrace.featureStore.dir`.
    pub root: Option<String>,
    pub project: String,
    pub entity: String,
    pub name: String,
    pub join_keys: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    /// A one-part table name is looked for among CTEs, then temporary views, then tables.
    Read(Source),
    /// The input of a `SELECT` without `FROM`.
    OneRow,
    Values(Vec<Vec<Expr>>),
    /// `range(...)`, `explode(...)` and the like in `FROM`.
    TableFunction(Box<Call>),
    Select(Box<Select>),
    Filter {
        input: Box<Relation>,
        condition: Expr,
    },
    /// Replaces each named column in place, or adds it last. Qualifiers of the others survive.
    WithColumns {
        input: Box<Relation>,
        columns: Vec<(String, Expr)>,
    },
    /// Old and new names. An absent column is skipped, or an error if `strict`.
    Rename {
        input: Box<Relation>,
        names: Vec<(String, String)>,
        strict: bool,
    },
    /// Absent columns are skipped.
    Drop {
        input: Box<Relation>,
        names: Vec<String>,
    },
    /// `AS name(columns)`.
    Alias {
        input: Box<Relation>,
        name: String,
        columns: Vec<String>,
    },
    Join(Box<Join>),
    SetOperation {
        operator: SetOperator,
        all: bool,
        by_name: bool,
        left: Box<Relation>,
        right: Box<Relation>,
    },
    /// Directly over a [`Select`], keys may also use its input, its aggregates and ordinals. No keys
    /// means `ORDER BY ALL`. `SORT BY` is the same, since all the rows may be one partition.
    Sort {
        input: Box<Relation>,
        keys: Vec<SortKey>,
    },
    /// `DISTRIBUTE BY`, or a DataFrame's `repartition`.
    Repartition {
        input: Box<Relation>,
        by: Vec<Expr>,
    },
    Limit {
        input: Box<Relation>,
        limit: Option<Expr>,
        offset: Option<Expr>,
    },
    With {
        ctes: Vec<Cte>,
        recursive: bool,
        body: Box<Relation>,
    },
    LateralView {
        input: Box<Relation>,
        generator: Box<Call>,
        outer: bool,
        alias: Option<String>,
        columns: Vec<String>,
    },
    Pivot(Box<Pivot>),
    Unpivot(Box<Unpivot>),
    Frame(Box<FrameRelation>),
    Sample {
        input: Box<Relation>,
        fraction: f64,
        seed: Option<i64>,
    },
    Hint {
        input: Box<Relation>,
        name: String,
        args: Vec<Expr>,
    },
    PythonMap(Box<crate::python::PythonMap>),
    /// A Flow's stage. `body` follows `dialect` down to the next `Stage`, and errors there name `label`.
    Stage {
        label: String,
        dialect: Dialect,
        body: Box<Relation>,
    },
}

/// One `SELECT`, whose clauses see each other's aliases.
#[derive(Debug, Clone, PartialEq)]
pub struct Select {
    pub input: Relation,
    pub filter: Option<Expr>,
    pub items: Vec<Expr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    pub distinct: bool,
    /// DuckDB's `DISTINCT ON`.
    pub distinct_on: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum GroupBy {
    All,
    Keys(Vec<Expr>),
    /// Front ends expand `ROLLUP` and `CUBE`. `keys` gives the bit order of `grouping_id`.
    Sets {
        keys: Vec<Expr>,
        sets: Vec<Vec<Expr>>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub left: Relation,
    pub right: Relation,
    pub kind: JoinKind,
    pub criteria: JoinCriteria,
    /// The right side may use the left's columns.
    pub lateral: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    Cross,
}

#[derive(Debug, Clone, PartialEq)]
pub enum JoinCriteria {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
    /// DuckDB's `ASOF JOIN`, around its `ON` or `USING`.
    AsOf(Box<JoinCriteria>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cte {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Relation,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pivot {
    pub input: Relation,
    /// `None` groups by every column that the pivot does not use, as SQL does.
    pub group_by: Option<Vec<Expr>>,
    pub keys: Vec<Expr>,
    /// `None` takes the sorted distinct values, which runs a query during planning.
    pub values: Option<Vec<ExprGroup>>,
    pub aggregates: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Unpivot {
    pub input: Relation,
    /// `None` keeps every column that is not unpivoted.
    pub ids: Option<Vec<Expr>>,
    pub columns: Vec<ExprGroup>,
    pub name_column: String,
    pub value_columns: Vec<String>,
    pub include_nulls: bool,
}

/// `(a, b) AS alias` in the `IN` list of a pivot or an unpivot.
#[derive(Debug, Clone, PartialEq)]
pub struct ExprGroup {
    pub exprs: Vec<Expr>,
    pub alias: Option<String>,
}

impl Select {
    pub fn new(input: Relation, items: Vec<Expr>) -> Self {
        Self {
            input,
            filter: None,
            items,
            group_by: None,
            having: None,
            qualify: None,
            distinct: false,
            distinct_on: Vec::new(),
        }
    }
}

impl Relation {
    pub fn table(name: TableName) -> Self {
        Self::Read(Source::Table { name, options: Options::default() })
    }

    #[must_use]
    pub fn select(self, items: Vec<Expr>) -> Self {
        Self::Select(Box::new(Select::new(self, items)))
    }

    #[must_use]
    pub fn filter(self, condition: Expr) -> Self {
        Self::Filter { input: Box::new(self), condition }
    }

    #[must_use]
    pub fn alias(self, name: impl Into<String>) -> Self {
        Self::Alias { input: Box::new(self), name: name.into(), columns: Vec::new() }
    }
}
