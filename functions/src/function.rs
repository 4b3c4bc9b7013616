//! A function's entry in its family's table, and the lookup over all tables.

use std::collections::HashMap;
use std::sync::LazyLock;

use headrace_plan::{DataType, Dialect, Error, Result};

use crate::cast::not_a_literal;
use crate::kernel::Kernel;
use crate::names::Naming;
use crate::{Call, Typed, duckdb, reference};

/// The most arguments of a function that takes any number.
pub const MANY: usize = usize::MAX;

/// A file's functions, and the kernels that they call.
pub struct Family {
    pub functions: &'static [Function],
    /// Executors find kernels here, so calling an unlisted one fails.
    pub kernels: &'static [&'static Kernel],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    /// A scalar function that takes lambdas after its other arguments.
    HigherOrder,
    /// The result holds one or more of DataFusion's aggregate nodes, or window nodes if the call
    /// has a window, perhaps inside scalar expressions.
    Aggregate,
    /// The result holds window nodes in the same way.
    Window,
    /// The result is an `ARRAY<STRUCT<...>>` of the rows to generate, under their default names.
    /// An `outer` one makes a row of NULLs when there are none.
    Generator {
        outer: bool,
    },
}

pub type Builder = fn(Call) -> Result<Typed>;

enum Build {
    With(Builder),
    Simple { arguments: &'static [DataType], result: &'static DataType, kernel: &'static Kernel },
}

pub struct Function {
    /// Its names, separated by spaces.
    pub names: &'static str,
    pub kind: Kind,
    least: usize,
    most: usize,
    build: Build,
    takes_null_treatment: bool,
    takes_order: bool,
    takes_named_arguments: bool,
    pub(crate) shown_as: Option<&'static str>,
    pub(crate) defaults: &'static [&'static str],
    pub(crate) namer: Option<fn(&Naming) -> String>,
    /// How it differs from Spark's, for the reference page.
    pub difference: Option<&'static str>,
}

impl Function {
    const fn new(names: &'static str, kind: Kind, least: usize, most: usize, build: Build) -> Self {
        Self {
            names,
            kind,
            least,
            most,
            build,
            takes_null_treatment: false,
            takes_order: false,
            takes_named_arguments: false,
            shown_as: None,
            defaults: &[],
            namer: None,
            difference: None,
        }
    }

    /// Takes from `least` to `most` arguments.
    pub const fn scalar(names: &'static str, least: usize, most: usize, build: Builder) -> Self {
        Self::new(names, Kind::Scalar, least, most, Build::With(build))
    }

    /// Casts its arguments implicitly to `arguments`, and calls `kernel`.
    pub const fn simple(
        names: &'static str,
        arguments: &'static [DataType],
        result: &'static DataType,
        kernel: &'static Kernel,
    ) -> Self {
        Self::new(names, Kind::Scalar, arguments.len(), arguments.len(), Build::Simple { arguments, result, kernel })
    }

    /// Lambdas count as arguments.
    pub const fn higher_order(names: &'static str, least: usize, most: usize, build: Builder) -> Self {
        Self::new(names, Kind::HigherOrder, least, most, Build::With(build))
    }

    pub const fn aggregate(names: &'static str, least: usize, most: usize, build: Builder) -> Self {
        Self::new(names, Kind::Aggregate, least, most, Build::With(build))
    }

    pub const fn window(names: &'static str, least: usize, most: usize, build: Builder) -> Self {
        Self::new(names, Kind::Window, least, most, Build::With(build))
    }

    pub const fn generator(names: &'static str, least: usize, most: usize, outer: bool, build: Builder) -> Self {
        Self::new(names, Kind::Generator { outer }, least, most, Build::With(build))
    }

    /// The builder honours `IGNORE NULLS`, which is otherwise refused.
    pub const fn with_null_treatment(mut self) -> Self {
        self.takes_null_treatment = true;
        self
    }

    /// The builder honours `WITHIN GROUP`, which Spark's dialect otherwise refuses. In DuckDB's,
    /// every aggregate takes an `ORDER BY`.
    pub const fn with_order(mut self) -> Self {
        self.takes_order = true;
        self
    }

    /// The builder reads `name => value` arguments, which are otherwise refused.
    pub const fn with_named_arguments(mut self) -> Self {
        self.takes_named_arguments = true;
        self
    }

    /// Generated column names use `name`, whichever name was written.
    pub const fn shown_as(mut self, name: &'static str) -> Self {
        self.shown_as = Some(name);
        self
    }

    /// Generated column names show these for the optional arguments that were left out.
    pub const fn showing_defaults(mut self, defaults: &'static [&'static str]) -> Self {
        self.defaults = defaults;
        self
    }

    /// Generated column names have another shape than `name(arguments)`.
    pub const fn named(mut self, namer: fn(&Naming) -> String) -> Self {
        self.namer = Some(namer);
        self
    }

    /// Notes a known difference from Spark, as a sentence.
    pub const fn differing(mut self, difference: &'static str) -> Self {
        self.difference = Some(difference);
        self
    }

    pub(crate) fn least_arguments(&self) -> usize {
        self.least
    }

    pub fn build(&self, mut call: Call) -> Result<Typed> {
        self.check_clauses(&call)?;
        if call.order_by.is_empty() {
            call.order_by = std::mem::take(&mut call.input_order);
        }
        let count = call.args.len() + call.lambdas.len() + call.named.len();
        if !(self.least..=self.most).contains(&count) {
            return Err(call.wrong_count(&match (self.least, self.most) {
                (least, MANY) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            }));
        }
        crate::text::collation::apply(&mut call)?;
        match self.build {
            Build::With(build) if call.semantics.dialect == Dialect::Spark => build(call).map(not_a_literal),
            Build::With(build) => build(call),
            Build::Simple { arguments, result, kernel } => {
                call.cast_args(arguments)?;
                call.run(kernel, result.clone())
            }
        }
    }

    fn check_clauses(&self, call: &Call) -> Result<()> {
        let name = call.name;
        let is_aggregate = self.kind == Kind::Aggregate;
        let is_duckdb = call.semantics.dialect == Dialect::DuckDb;
        let refused_clause = [
            ("DISTINCT", call.distinct && !is_aggregate),
            ("FILTER", call.filter.is_some() && !is_aggregate),
            ("IGNORE NULLS", call.ignore_nulls == Some(true) && !self.takes_null_treatment),
            ("WITHIN GROUP", !(call.order_by.is_empty() || self.takes_order || (is_aggregate && is_duckdb))),
        ];
        let (class, message) = if let Some((clause, _)) = refused_clause.iter().find(|(_, refused)| *refused) {
            ("INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX", format!("`{name}` does not take {clause}."))
        } else if call.over.is_some() && !is_aggregate && self.kind != Kind::Window {
            ("UNSUPPORTED_EXPR_FOR_WINDOW", format!("`{name}` is not an aggregate or window function: remove OVER."))
        } else if call.over.is_none() && self.kind == Kind::Window {
            ("WINDOW_FUNCTION_WITHOUT_OVER_CLAUSE", format!("The window function `{name}` needs an OVER clause."))
        } else if !call.lambdas.is_empty() && self.kind != Kind::HigherOrder {
            ("INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION", format!("`{name}` does not take a lambda."))
        } else if !call.named.is_empty() && !self.takes_named_arguments {
            ("NAMED_PARAMETERS_NOT_SUPPORTED", format!("`{name}` takes its arguments by position, not by name."))
        } else {
            return Ok(());
        };
        Err(Error::analysis(class, message))
    }
}

type Table = HashMap<&'static str, &'static Function>;

pub(crate) fn entries(
    families: impl Iterator<Item = &'static Family>,
) -> impl Iterator<Item = (&'static str, &'static Function)> {
    let functions = families.flat_map(|family| family.functions);
    functions.flat_map(|function| function.names.split(' ').map(move |name| (name, function)))
}

static SPARK: LazyLock<Table> = LazyLock::new(|| entries(crate::spark_families()).collect());

static DUCKDB: LazyLock<Table> = LazyLock::new(|| {
    let shared = entries(crate::spark_families()).filter(|(name, _)| duckdb::shares(name));
    shared.chain(entries(duckdb::FAMILIES.iter().copied())).collect()
});

fn table(dialect: Dialect) -> &'static Table {
    match dialect {
        Dialect::Spark => &SPARK,
        Dialect::DuckDb => &DUCKDB,
    }
}

/// The function or operator of this lower-case name, if there is one.
pub fn find(name: &str, dialect: Dialect) -> Option<&'static Function> {
    table(dialect).get(name).copied()
}

/// Every name that the dialect knows, operators included, in order.
pub fn function_names(dialect: Dialect) -> Vec<&'static str> {
    let mut names: Vec<_> = table(dialect).keys().copied().collect();
    names.sort_unstable();
    names
}

/// As [`find`], with a refusal or the near miss for any other name.
pub fn lookup(name: &str, dialect: Dialect) -> Result<&'static Function> {
    find(name, dialect).ok_or_else(|| {
        if dialect == Dialect::Spark && reference::is_spark_function(name) {
            return Error::unsupported(format!("Headrace does not support Spark's function `{name}`."));
        }
        if dialect == Dialect::Spark && find(name, Dialect::DuckDb).is_some() {
            let message = format!("There is no function named `{name}` in Spark's dialect. It belongs to DuckDB's.");
            return Error::analysis("UNRESOLVED_ROUTINE", message);
        }
        let message = match dialect {
            Dialect::Spark => format!("There is no function named `{name}`."),
            Dialect::DuckDb => format!("Headrace's DuckDB dialect has no function named `{name}`."),
        };
        Error::analysis("UNRESOLVED_ROUTINE", message).suggesting(name, function_names(dialect))
    })
}
