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
        let args = with_bare_nulls(naming);
        let naming = &Naming { args: &args, ..*naming };
        if let Some(namer) = self.namer {
            return namer(naming);
        }
        let optional_given = naming.args.len().saturating_sub(self.least_arguments());
        naming.as_call(self.shown_as.unwrap_or(naming.name), self.defaults.get(optional_given..).unwrap_or_default())
    }
}

/// Those that cast no argument, but put a NULL literal in the place of one whose type is `VOID`.
const REPLACING_VOID: &str = "~ array_distinct array_join array_repeat arrays_zip bit_count cardinality date_add date_sub \
    dateadd format_number from_csv get_json_object json_array_length json_object_keys map_entries map_from_arrays \
    map_keys map_values mask parse_url shuffle size sort_array soundex str_to_map timestamp_micros timestamp_millis \
    timestamp_seconds to_json to_unix_timestamp unix_date unix_micros unix_millis unix_seconds unix_timestamp";

/// The names of the arguments, with `NULL` for each that Spark has replaced.
fn with_bare_nulls(Naming { name, args, types, semantics, .. }: &Naming) -> Vec<String> {
    let compares = matches!(*name, "=" | "==" | "!=" | "<>" | "<=>" | "<" | "<=" | ">" | ">=");
    let is_replaced = |index: usize| match types {
        _ if types.get(index) != Some(&DataType::Null) => false,
        [DataType::Null, DataType::Null] if matches!(*name, "+" | "-" | "*" | "%" | "mod" | "pmod" | "div") => true,
        [DataType::Null, DataType::Null] if matches!(*name, "&" | "|" | "^" | "and" | "or") => true,
        [DataType::String, _] | [_, DataType::String] if compares => true,
        [DataType::String, _] | [_, DataType::String] if matches!(*name, "+" | "-" | "*" | "/" | "%") => semantics.ansi,
        _ => REPLACING_VOID.split(' ').any(|known| known == *name) && (*name, index) != ("array_repeat", 0),
    };
    args.iter().enumerate().map(|(index, arg)| if is_replaced(index) { "NULL" } else { arg }.to_owned()).collect()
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
