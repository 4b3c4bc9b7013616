//! Calls of the session's SQL functions, whose bodies are put in place.

use headrace_plan::expr::Call;
use headrace_plan::statement::{FunctionParameter, SqlFunction};
use headrace_plan::{Error, Expr as Syntax, Result};

use super::names::Locals;
use super::{Bound, Scope};
use crate::resolver::Resolver;

impl Scope<'_> {
    pub(super) fn sql_function(&self, call: &Call, function: &SqlFunction) -> Result<Bound> {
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
            locals.values.push((name, Bound::new(value, text)));
        }
        let mut value = Scope { locals: Some(&locals), in_lambda: self.in_lambda, ..inside }.value(&function.body)?;
        if let Some(returns) = &function.returns {
            value = semantics.cast(value, returns)?;
        }
        let texts: Vec<&str> =
            locals.values.iter().map(|(_, bound)| bound.text.as_str()).filter(|text| !text.is_empty()).collect();
        Ok(Bound::new(value, format!("{name}({})", texts.join(", "))))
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
