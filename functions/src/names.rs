//! The names that Spark generates for columns without an alias.

use headrace_plan::{DataType, Dialect, Literal};

use crate::types::sql_name;
use crate::{Function, Semantics, duckdb};

/// A call, with each part already named.
pub struct Naming<'a> {
    /// As written, in lower case.
    pub name: &'a str,
    /// Lambdas included. Empty for `count(*)`.
    pub args: &'a [String],
    pub distinct: bool,
    pub ignore_nulls: bool,
    /// `RESPECT NULLS` was written.
    pub respects_nulls: bool,
    /// The types of the arguments, on which the names of some operators depend. May be empty.
    pub types: &'a [DataType],
    /// The keys of `WITHIN GROUP`, and whether each ascends.
    pub order_by: &'a [(String, bool)],
    pub semantics: &'a Semantics,
}

impl<'a> Naming<'a> {
    pub fn new(name: &'a str, args: &'a [String], semantics: &'a Semantics) -> Self {
        Self {
            name,
            args,
            distinct: false,
            ignore_nulls: false,
            respects_nulls: false,
            types: &[],
            order_by: &[],
            semantics,
        }
    }

    /// The name of an argument, or `default` if it was left out.
    pub fn arg_or(&self, index: usize, default: &'a str) -> &'a str {
        self.args.get(index).map_or(default, String::as_str)
    }

    pub fn arg(&self, index: usize) -> &'a str {
        self.arg_or(index, "")
    }

    /// `name(DISTINCT arguments, extra)`.
    pub fn as_call(&self, name: &str, extra: &[&str]) -> String {
        let args: Vec<&str> = self.args.iter().map(String::as_str).chain(extra.iter().copied()).collect();
        format!("{name}({}{})", if self.distinct { "DISTINCT " } else { "" }, args.join(", "))
    }
}

impl Function {
    /// The call's name, without its `FILTER` and `OVER` clauses.
    pub fn column_name(&self, naming: &Naming) -> String {
        if naming.semantics.dialect == Dialect::DuckDb {
            return duckdb::column_name(naming);
        }
        if let Some(namer) = self.namer {
            return namer(naming);
        }
        let optional_given = naming.args.len().saturating_sub(self.least_arguments());
        naming.as_call(self.shown_as.unwrap_or(naming.name), self.defaults.get(optional_given..).unwrap_or_default())
    }
}

/// `(a + b)`, for [`Function::named`].
pub fn infix(naming: &Naming) -> String {
    format!("({} {} {})", naming.arg(0), naming.name, naming.arg(1))
}

/// `NAME(arguments)`, for [`Function::named`].
pub fn upper_case(naming: &Naming) -> String {
    naming.as_call(&naming.name.to_uppercase(), &[])
}

/// `name(first)`, for [`Function::named`].
pub fn first_argument_only(naming: &Naming) -> String {
    format!("{}({})", naming.name, naming.arg(0))
}

pub fn cast_name(value: &str, to: &DataType, is_try: bool) -> String {
    if to.is_nested() {
        return value.to_owned();
    }
    format!("{}CAST({value} AS {})", if is_try { "TRY_" } else { "" }, sql_name(to))
}

pub fn literal_name(literal: &Literal, semantics: &Semantics) -> String {
    crate::cast::literal_text(literal, semantics)
}
