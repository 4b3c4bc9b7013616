//! Binds the names in an expression and gives it a type.
//!
//! Aggregates and windows stay inside the result, and subqueries are there as [`Pending`] values,
//! until the relation that holds the expression gives each a place in its plan.

mod call;
mod clause;
mod dataframe;
mod drawn;
mod frame;
mod names;
mod pending;
mod python;
mod sql_function;
mod star;
mod subquery;
mod window;

use std::cell::RefCell;

use headrace_functions::conditional::case_when;
use headrace_functions::names::{cast_name, literal_name};
use headrace_functions::{Naming, Ordering, Typed, field, literal, lookup, subscript, written_cast};
use headrace_plan::expr::Position;
use headrace_plan::{DataType, Error, Expr as Syntax, Result};

pub use call::nested_aggregate;
pub use clause::Clause;
pub use names::{Aliases, Outer, Parameter};
pub use pending::Pending;

use crate::node::Column;
use crate::relation::Generator;
use crate::resolver::Resolver;

/// Everything that the names in an expression can mean.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub resolver: Resolver<'a>,
    pub columns: &'a [Column],
    pub aliases: Aliases<'a>,
    locals: Option<&'a names::Locals<'a>>,
    /// Where the generators of DuckDB's select list go, since they may be inside expressions.
    pub generators: Option<&'a RefCell<Vec<Generator>>>,
    expansion: Option<&'a star::Expansion>,
    /// The order of the input's rows, if it is sorted.
    input_order: &'a [Ordering],
    /// Whether to work out [`Bound::text`].
    naming: bool,
    in_lambda: bool,
    /// `Some(true)` where a NULL acts as false, and `Some(false)` where it acts as true, under a `NOT`.
    polarity: Option<bool>,
    /// Whether only `AND` stands between the expression and a clause that keeps or drops rows.
    is_term: bool,
}

#[derive(Debug, Clone)]
pub struct Bound {
    pub value: Typed,
    /// How it reads in a generated column name.
    pub text: String,
    /// Its own name: an alias, or the name of a column or a field.
    pub label: Option<String>,
    /// What a select list calls it, if that is neither its label nor its text.
    title: Option<String>,
    /// The input's column, if it is just that.
    pub column: Option<Column>,
}

impl Bound {
    fn new(value: Typed, text: String) -> Self {
        Self { value, text, label: None, title: None, column: None }
    }

    pub fn labelled(value: Typed, label: &str) -> Self {
        Self { label: Some(label.to_owned()), ..Self::new(value, label.to_owned()) }
    }

    pub fn of_column(column: Column) -> Self {
        let bound = Self::labelled(column.value(), &column.name);
        Self { column: Some(column), ..bound }
    }

    /// What a select list calls it.
    pub fn name(&self) -> &str {
        self.label.as_ref().or(self.title.as_ref()).unwrap_or(&self.text)
    }
}

impl<'a> Resolver<'a> {
    pub fn scope(self, columns: &'a [Column]) -> Scope<'a> {
        Scope {
            resolver: self,
            columns,
            aliases: Aliases::None,
            locals: None,
            generators: None,
            expansion: None,
            input_order: &[],
            naming: false,
            in_lambda: false,
            polarity: None,
            is_term: false,
        }
    }
}

/// Gives an error its position, unless it has a more exact one.
pub fn located<T>(result: Result<T>, position: Option<Position>) -> Result<T> {
    result.map_err(|error| match position {
        Some(position) if error.places.is_empty() => error.at(position),
        _ => error,
    })
}

impl<'a> Scope<'a> {
    #[must_use]
    pub fn with_aliases(self, aliases: Aliases<'a>) -> Self {
        Self { aliases, ..self }
    }

    #[must_use]
    pub fn with_generators(self, generators: Option<&'a RefCell<Vec<Generator>>>) -> Self {
        Self { generators, ..self }
    }

    #[must_use]
    pub fn with_input_order(self, input_order: &'a [Ordering]) -> Self {
        Self { input_order, ..self }
    }

    /// For the arguments of an aggregate or a window, where Spark refuses a lateral alias with `subclass`.
    fn without_lateral_aliases(self, subclass: &'static str) -> Self {
        match self.aliases {
            Aliases::Lateral(items) if !self.resolver.is_duckdb() => {
                self.with_aliases(Aliases::Refused(items, subclass))
            }
            _ => self,
        }
    }

    pub fn value(&self, syntax: &Syntax) -> Result<Typed> {
        Ok(Self { naming: false, ..*self }.bind(syntax)?.value)
    }

    /// Binds an expression that becomes a column, and so needs a name.
    pub fn named(&self, syntax: &Syntax) -> Result<Bound> {
        Self { naming: true, ..*self }.bind(syntax)
    }

    fn bind(&self, syntax: &Syntax) -> Result<Bound> {
        self.resolver.bounded_expr(syntax, || self.bind_by_kind(syntax))
    }

    fn bind_by_kind(&self, syntax: &Syntax) -> Result<Bound> {
        let semantics = self.resolver.semantics;
        let inner = Self { polarity: None, is_term: false, ..*self };
        match syntax {
            Syntax::Literal(value) => {
                Ok(Bound::new(literal(value, semantics)?, self.text(|| literal_name(value, semantics))))
            }
            Syntax::Column { parts, position } => located(self.name(parts), *position),
            Syntax::Call(call) => located(self.call(call), call.position),
            Syntax::Window { call, window } => located(inner.window(call, window), call.position),
            Syntax::Alias { expr, names } => match names.as_slice() {
                [name] => {
                    let Bound { value, text, .. } = inner.bind(expr)?;
                    Ok(Bound { text: self.text(|| format!("{text} AS {name}")), ..Bound::labelled(value, name) })
                }
                _ => Err(Error::analysis(
                    "MULTI_ALIAS_WITHOUT_GENERATOR",
                    format!("Only a generator such as explode takes several names: {}.", names.join(", ")),
                )),
            },
            Syntax::Cast { expr, to, is_try } => self.cast(inner.bind(expr)?, to, *is_try),
            Syntax::Case { operand, branches, otherwise } => {
                inner.case(operand.as_deref(), branches, otherwise.as_deref())
            }
            Syntax::Field { base, name } => {
                let base = inner.bind(base)?;
                if base.value.data_type == DataType::Null {
                    return Ok(self.part_of_null(base, name));
                }
                let label = base.label.is_some().then(|| name.clone());
                Ok(Bound { label, ..self.field(base, name)? })
            }
            Syntax::Subscript { base, index } => {
                let (base, index) = (inner.bind(base)?, inner.bind(index)?);
                if base.value.data_type == DataType::Null && !self.resolver.is_duckdb() {
                    return Ok(self.part_of_null(base, &index.text));
                }
                let text = self.text(|| match index.value.constant_string() {
                    Some(name) if !matches!(base.value.data_type, DataType::Map(..)) => format!("{}.{name}", base.text),
                    _ if index.value.data_type == DataType::Null
                        && matches!(base.value.data_type, DataType::Array(_)) =>
                    {
                        format!("{}[NULL]", base.text)
                    }
                    _ => format!("{}[{}]", base.text, index.text),
                });
                Ok(Bound::new(subscript(base.value, index.value, semantics)?, text))
            }
            Syntax::ScalarSubquery(query) => inner.scalar_subquery(query),
            Syntax::Frame(syntax) => inner.frame_expr(syntax),
            Syntax::Exists(query) => inner.exists(query),
            Syntax::InSubquery { values, query } => self.in_subquery(values, query),
            Syntax::Parameter(name) => match self.resolver.shared.session.parameters.get(name) {
                Some(constant) => Ok(Bound::new(constant.typed(), format!(":{name}"))),
                None => {
                    let message = format!("The parameter `:{name}` has no value.");
                    let known = self.resolver.shared.session.parameters.keys();
                    Err(Error::analysis("UNBOUND_SQL_PARAMETER", message).suggesting(name, known))
                }
            },
            Syntax::Star(_) => {
                Err(Error::analysis("INVALID_USAGE_OF_STAR_OR_REGEX", "`*` cannot be used here: name the columns."))
            }
            Syntax::Python(_) => Err(Error::internal("A Python function is not in a call.")),
            Syntax::Lambda { .. } => Err(Error::analysis(
                "INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION",
                "A lambda can only be an argument of a function such as transform or filter.",
            )),
            Syntax::NamedArgument { name, .. } => Err(Error::analysis(
                "NAMED_PARAMETERS_NOT_SUPPORTED",
                format!("The argument `{name}` cannot be given by name here."),
            )),
        }
    }

    fn text(&self, make: impl FnOnce() -> String) -> String {
        if self.naming { make() } else { String::new() }
    }

    /// A column that is only cast keeps its name.
    fn cast(&self, Bound { value, text, column, .. }: Bound, to: &DataType, is_try: bool) -> Result<Bound> {
        let value = written_cast(value, to, is_try, self.resolver.semantics)?;
        Ok(Bound {
            title: column.map(|column| column.name),
            ..Bound::new(value, self.text(|| cast_name(&text, to, is_try)))
        })
    }

    fn field(&self, base: Bound, name: &str) -> Result<Bound> {
        if base.value.data_type == DataType::Null && base.text == call::LAMBDA_VARIABLE {
            let message = format!("The lambda's parameter is a NULL without a type, so it has no field `{name}`.");
            return Err(Error::analysis("INVALID_EXTRACT_BASE_FIELD_TYPE", message));
        }
        let text = self.text(|| match base.value.data_type {
            DataType::Null => "NULL".to_owned(),
            DataType::Map(..) => format!("{}[{name}]", base.text),
            _ => format!("{}.{name}", base.text),
        });
        Ok(Bound { text, ..Bound::labelled(field(base.value, name, self.resolver.semantics)?, name) })
    }

    fn operator_text(&self, name: &str, left: &Bound, right: &Bound) -> Result<String> {
        let (semantics, sides) = (self.resolver.semantics, [left, right]);
        let (texts, types) = (sides.map(|side| side.text.clone()), sides.map(|side| side.value.data_type.clone()));
        let function = lookup(name, semantics.dialect)?;
        Ok(self.text(|| function.column_name(&Naming { types: &types, ..Naming::new(name, &texts, semantics) })))
    }

    /// Spark puts a NULL in its place, under the name that it would have had.
    fn part_of_null(&self, base: Bound, part: &str) -> Bound {
        let title = self.text(|| format!("{}[{part}]", base.text));
        let text = self.text(|| format!("NULL AS `{}`", title.replace('`', "``")));
        Bound { title: Some(title), ..Bound::new(Typed::null(DataType::Null), text) }
    }

    fn case(
        &self,
        operand: Option<&Syntax>,
        branches: &[(Syntax, Syntax)],
        otherwise: Option<&Syntax>,
    ) -> Result<Bound> {
        let semantics = self.resolver.semantics;
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let (mut text, mut typed) = ("CASE".to_owned(), Vec::with_capacity(branches.len()));
        for (condition, result) in branches {
            let (mut condition, result) = (self.bind(condition)?, self.bind(result)?);
            if let Some(operand) = &operand {
                let name = self.operator_text("=", operand, &condition)?;
                condition = Bound::new(semantics.call("=", vec![operand.value.clone(), condition.value])?, name);
            }
            text += &self.text(|| format!(" WHEN {} THEN {}", condition.text, result.text));
            typed.push((condition.value, result.value));
        }
        let otherwise = otherwise.map(|otherwise| self.bind(otherwise)).transpose()?;
        text.extend(otherwise.iter().map(|otherwise| format!(" ELSE {}", otherwise.text)));
        Ok(Bound::new(case_when(typed, otherwise.map(|bound| bound.value), semantics)?, text + " END"))
    }
}
