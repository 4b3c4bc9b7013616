//! A call whose arguments are resolved, as a function's builder sees it.

use std::ops::RangeInclusive;

use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{Expr, WindowFrame};
use headrace_plan::{DataType, Dialect, Error, Result};

use crate::coercion::{common_type_without_strings, implicit_type};
use crate::errors::mismatch;
use crate::kernel::{Kernel, Lambda};
use crate::types::{is_orderable, sql_name};
use crate::{Semantics, Typed};

pub struct Call<'a> {
    /// As written, in lower case.
    pub name: &'a str,
    /// Empty for `count(*)`.
    pub args: Vec<Typed>,
    /// The alias, column name or field name of each of `args` that has one, for `struct` and its like.
    pub labels: Vec<Option<String>>,
    /// `name => value`.
    pub named: Vec<(String, Typed)>,
    pub lambdas: Vec<Lambda<'a>>,
    pub distinct: bool,
    pub filter: Option<Typed>,
    pub ignore_nulls: Option<bool>,
    /// `WITHIN GROUP (ORDER BY ...)`, or an `ORDER BY` among the arguments.
    pub order_by: Vec<Ordering>,
    /// The order of a sorted input, which an aggregate without an order of its own keeps.
    pub input_order: Vec<Ordering>,
    pub over: Option<Over>,
    /// For `AND`: it is not a term of a filter or a join, so no plan depends on its shape.
    pub is_value: bool,
    pub semantics: &'a Semantics,
}

#[derive(Debug, Clone)]
pub struct Ordering {
    pub key: Typed,
    pub ascending: bool,
    pub nulls_first: bool,
}

/// A window, with its keys normalised and its default frame filled in.
#[derive(Debug, Clone)]
pub struct Over {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Sort>,
    pub frame: WindowFrame,
}

impl<'a> Call<'a> {
    pub fn new(name: &'a str, args: Vec<Typed>, semantics: &'a Semantics) -> Self {
        Self {
            name,
            args,
            labels: Vec::new(),
            named: Vec::new(),
            lambdas: Vec::new(),
            distinct: false,
            filter: None,
            ignore_nulls: None,
            order_by: Vec::new(),
            input_order: Vec::new(),
            over: None,
            is_value: false,
            semantics,
        }
    }

    pub fn type_of(&self, index: usize) -> &DataType {
        &self.args[index].data_type
    }

    /// Moves an argument out, leaving a NULL.
    pub fn take(&mut self, index: usize) -> Typed {
        std::mem::replace(&mut self.args[index], Typed::null(DataType::Null))
    }

    /// Adds `value` if the call has no argument at `index`, which is the next.
    pub fn default_arg(&mut self, index: usize, value: Typed) {
        if self.args.len() == index {
            self.args.push(value);
        }
    }

    /// Casts an argument in place, as an explicit `CAST` would.
    pub fn force_arg(&mut self, index: usize, to: &DataType) -> Result<()> {
        self.args[index] = self.semantics.cast(self.take(index), to)?;
        Ok(())
    }

    /// Casts an argument in place, if Spark does so implicitly.
    pub fn cast_arg(&mut self, index: usize, to: &DataType) -> Result<()> {
        self.cast_arg_to_any(index, std::slice::from_ref(to))
    }

    /// Casts each argument implicitly. The last type serves for any further arguments.
    pub fn cast_args(&mut self, types: &[DataType]) -> Result<()> {
        let repeated = types.iter().chain(types.last().into_iter().cycle());
        (0..self.args.len()).zip(repeated).try_for_each(|(index, to)| self.cast_arg(index, to))
    }

    /// Keeps an argument of one of these types, whatever its precision or fields; casts another
    /// to the first that it can implicitly be. This is Spark's `TypeCollection`.
    pub fn cast_arg_to_any(&mut self, index: usize, accepted: &[DataType]) -> Result<()> {
        match implicit_type(self.type_of(index), accepted, self.semantics) {
            Some(to) => self.force_arg(index, &to),
            None => Err(self.wrong_type(index, &accepted.iter().map(sql_name).collect::<Vec<_>>().join(" or "))),
        }
    }

    /// For an argument that Spark does not cast, unless it is a NULL without a type.
    pub fn expect_arg(&mut self, index: usize, wanted: &DataType) -> Result<()> {
        if self.semantics.dialect == Dialect::Spark && ![wanted, &DataType::Null].contains(&self.type_of(index)) {
            return Err(self.wrong_type(index, &sql_name(wanted)));
        }
        self.cast_arg(index, wanted)
    }

    /// Keeps a number, and makes a string or a NULL a `DOUBLE`.
    pub fn cast_arg_to_number(&mut self, index: usize) -> Result<()> {
        match self.type_of(index) {
            number if number.is_numeric() => Ok(()),
            DataType::Null | DataType::String => self.force_arg(index, &DataType::Double),
            _ => Err(self.wrong_type(index, "a number")),
        }
    }

    /// Casts all the arguments to their common type, with no promotion to strings, and returns it.
    pub fn unify_args(&mut self) -> Result<DataType> {
        let types = self.args.iter().map(|arg| &arg.data_type);
        let common = common_type_without_strings(types, self.semantics).ok_or_else(|| self.differing_types())?;
        (0..self.args.len()).try_for_each(|index| self.force_arg(index, &common))?;
        Ok(common)
    }

    /// Fails unless an argument is foldable, and makes it a literal.
    pub fn fold_arg(&mut self, index: usize) -> Result<&Typed> {
        let Some(value) = self.args[index].constant()? else {
            let message = format!("Argument {} of `{}` must be a constant.", index + 1, self.name);
            return Err(mismatch("NON_FOLDABLE_INPUT", message));
        };
        self.args[index] = Typed::scalar(value, self.type_of(index).clone());
        Ok(&self.args[index])
    }

    /// The value of an argument that must be a constant integer in `range`.
    pub fn constant_arg_within(&mut self, index: usize, range: RangeInclusive<i64>) -> Result<i64> {
        self.cast_arg(index, &DataType::Long)?;
        let value = self.fold_arg(index)?.constant_integer();
        value.filter(|value| range.contains(value)).ok_or_else(|| {
            let message =
                format!("Argument {} of `{}` must be from {} to {}.", index + 1, self.name, range.start(), range.end());
            mismatch(if value.is_some() { "VALUE_OUT_OF_RANGE" } else { "UNEXPECTED_NULL" }, message)
        })
    }

    pub fn require_orderable(&self, data_type: &DataType) -> Result<()> {
        if is_orderable(data_type) {
            return Ok(());
        }
        let message = format!("`{}` cannot order values of type {}.", self.name, sql_name(data_type));
        Err(mismatch("INVALID_ORDERING_TYPE", message))
    }

    /// Calls `kernel` on the arguments.
    pub fn run(self, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
        kernel.call(self.args, result, self.semantics)
    }

    /// Calls `kernel` on the arguments, with parameters.
    pub fn run_with(
        self,
        kernel: &'static Kernel,
        parameters: &impl serde::Serialize,
        result: DataType,
    ) -> Result<Typed> {
        kernel.call_with(parameters, self.args, result, self.semantics)
    }

    /// `wanted` reads as in "must be an array".
    pub fn wrong_type(&self, index: usize, wanted: &str) -> Error {
        let (name, found) = (self.name, sql_name(self.type_of(index)));
        mismatch("UNEXPECTED_INPUT_TYPE", format!("Argument {} of `{name}` must be {wanted}, not {found}.", index + 1))
    }

    pub fn differing_types(&self) -> Error {
        let mut types: Vec<String> = self.args.iter().map(|arg| sql_name(&arg.data_type)).collect();
        types.dedup();
        let message = format!("The arguments of `{}` have no common type: {}.", self.name, types.join(", "));
        mismatch("DATA_DIFF_TYPES", message)
    }

    /// `wanted` reads as in "takes an even number of arguments".
    pub fn wrong_count(&self, wanted: &str) -> Error {
        let count = self.args.len() + self.lambdas.len() + self.named.len();
        let noun = if wanted == "1" || wanted == "at least 1" { "argument" } else { "arguments" };
        let message = format!("`{}` takes {wanted} {noun}, but was given {count}.", self.name);
        Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", message)
    }
}
