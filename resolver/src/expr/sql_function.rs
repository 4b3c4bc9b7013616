//! Calls of the session's SQL functions, whose bodies are put in place.

use headrace_plan::expr::Call;
use headrace_plan::statement::{FunctionBody, FunctionParameter, SqlFunction};
use headrace_plan::{Error, Expr as Syntax, Field, Result};

use super::names::Locals;
use super::{Bound, Outer, Scope};
use crate::node::{Column, Node};
use crate::resolver::Resolver;

impl Scope<'_> {
    pub(super) fn sql_function(&self, call: &Call, function: &SqlFunction) -> Result<Bound> {
        let FunctionBody::Scalar { returns, value } = &function.body else {
            let message = format!("`{}` returns a table, so it belongs in FROM.", call.name);
            return Err(Error::analysis("NOT_A_SCALAR_FUNCTION", message));
        };
        self.inside(call, function, |body, locals| {
            let args = || locals.values.iter().map(|(_, bound)| &bound.value);
            let mut value = if self.has_random(args()) {
                self.drawing_once(args().cloned().collect(), &|args, in_lambda| {
                    let values = locals.values.iter().zip(args);
                    let values = values.map(|((name, bound), value)| (*name, Bound { value, ..bound.clone() }));
                    let locals = Locals { values: values.collect(), ..*locals };
                    Scope { locals: Some(&locals), in_lambda: in_lambda || body.in_lambda, ..body }.value(value)
                })?
            } else {
                body.value(value)?
            };
            if let Some(returns) = returns {
                value = self.resolver.semantics.cast(value, returns)?;
            }
            let texts = locals.values.iter().map(|(_, bound)| bound.text.as_str()).filter(|text| !text.is_empty());
            Ok(Bound::new(value, format!("{}({})", call.name, texts.collect::<Vec<_>>().join(", "))))
        })
    }

    pub fn sql_table_function(&self, call: &Call, function: &SqlFunction) -> Result<Node> {
        let FunctionBody::Table { columns, query } = &function.body else {
            let message = format!("`{}` returns one value, so it cannot be in FROM.", call.name);
            return Err(Error::analysis("NOT_A_TABLE_FUNCTION", message));
        };
        let resolver = self.resolver;
        let node = self.inside(call, function, |body, _| {
            // The query sees the parameters as a subquery sees an outer query's columns.
            let outer = Outer::new(body);
            let node = Resolver { outer: Some(&outer), ..body.resolver }.relation(query)?;
            if outer.parameters.borrow().is_empty() {
                return Ok(node);
            }
            Err(Error::unsupported(format!("An argument of `{}` cannot be random or a subquery.", call.name)))
        })?;
        let node = match columns {
            Some(fields) if fields.len() != node.visible().count() => {
                let message = format!("The query of `{}` must have {} columns.", call.name, fields.len());
                return Err(Error::analysis("USER_DEFINED_FUNCTIONS.RETURN_COLUMN_COUNT_MISMATCH", message));
            }
            Some(fields) => {
                let column = |field: &Field| {
                    Column::new(resolver.new_id(&field.name), Field { nullable: true, ..field.clone() })
                };
                resolver.converted(node, &fields.iter().map(column).collect::<Vec<_>>())?
            }
            None => node,
        };
        Ok(node.qualified(std::slice::from_ref(&call.name)))
    }

    /// Gives `resolve` the scope of the function's body, in which its parameters have the call's arguments.
    fn inside<T>(
        &self,
        call: &Call,
        function: &SqlFunction,
        resolve: impl FnOnce(Scope, &Locals) -> Result<T>,
    ) -> Result<T> {
        let (name, semantics) = (&call.name, self.resolver.semantics);
        if call.distinct || call.filter.is_some() || call.ignore_nulls.is_some() || !call.order_by.is_empty() {
            let message = format!("`{name}` is a SQL function, which takes only arguments.");
            return Err(Error::analysis("INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX", message));
        }
        let expanding = [self.resolver.expanding, &[format!("{name}()")]].concat();
        if self.resolver.first_repeated(&expanding).is_some() {
            return Err(Error::analysis("CYCLIC_FUNCTION_REFERENCE", format!("The function `{name}` calls itself.")));
        }
        let inside = Resolver { ctes: None, outer: None, expanding: &expanding, ..self.resolver }.scope(&[]);
        let mut locals = Locals { values: Vec::new(), function: Some(name), parent: None };
        for (FunctionParameter { name, data_type, default }, given) in
            function.parameters.iter().zip(self.arguments(call, function)?)
        {
            let Bound { mut value, text, .. } = match (given, default) {
                (Some(given), _) => Self { polarity: None, ..*self }.bind(given)?,
                (None, Some(default)) => Bound::new(inside.value(default)?, String::new()),
                (None, None) => {
                    let message = format!("`{}` needs a value for its parameter `{name}`.", call.name);
                    return Err(Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", message));
                }
            };
            if let Some(data_type) = data_type {
                value = semantics.cast(value, data_type)?;
            }
            locals.values.push((name, Bound { text, ..Bound::labelled(value, name) }));
        }
        resolve(Scope { locals: Some(&locals), in_lambda: self.in_lambda, ..inside }, &locals)
    }

    /// What the call gives for each parameter.
    fn arguments<'c>(&self, call: &'c Call, function: &SqlFunction) -> Result<Vec<Option<&'c Syntax>>> {
        let names: Vec<&String> = function.parameters.iter().map(|parameter| &parameter.name).collect();
        if call.args.len() > names.len() {
            let message = format!("`{}` has {} parameters, but was given {}.", call.name, names.len(), call.args.len());
            return Err(Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", message));
        }
        let mut given = vec![None; names.len()];
        for (position, argument) in call.args.iter().enumerate() {
            let (index, value) = match argument {
                Syntax::NamedArgument { name, value } => {
                    let index =
                        names.iter().position(|known| self.resolver.same_name(known, name)).ok_or_else(|| {
                            let message = format!("`{}` has no parameter `{name}`.", call.name);
                            Error::analysis("UNRECOGNIZED_PARAMETER_NAME", message).suggesting(name, &names)
                        })?;
                    (index, &**value)
                }
                _ => (position, argument),
            };
            if given[index].replace(value).is_some() {
                let message = format!("`{}` was given `{}` twice.", call.name, names[index]);
                return Err(Error::analysis("DUPLICATE_ROUTINE_PARAMETER_ASSIGNMENT", message));
            }
        }
        Ok(given)
    }
}
