//! SQL that is put together from strings: `IDENTIFIER` and `EXECUTE IMMEDIATE`.

use std::collections::BTreeMap;

use headrace_plan::statement::{Assigned, SessionStatement};
use headrace_plan::{Dialect, Expr, Result, Statement};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

/// As the first part of a name, makes it a variable's, whatever columns there are.
pub const ANY_VARIABLE: &str = "\0variable";

/// The session's strings and integers, as text.
#[derive(Debug, Clone, Default)]
pub struct Constants {
    /// By name in lower case. Inside a block, each is also here as `label.name` or `session.name`.
    pub variables: BTreeMap<String, String>,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Dynamic {
    pub constants: Constants,
    /// What `USING` gave to this statement.
    arguments: Vec<Argument>,
    positions_used: bool,
    names_used: bool,
    /// Inside `USING`, a name is a variable's, whatever columns the statement has.
    pub names_are_variables: bool,
}

struct Argument {
    name: Option<String>,
    value: Expr,
    text: Option<String>,
    length: usize,
}

impl Parser<'_> {
    pub fn knowing(mut self, constants: Constants) -> Self {
        self.dynamic.constants = constants;
        self
    }

    /// What follows `IDENTIFIER(`.
    pub fn computed_name(&mut self) -> Result<Vec<String>> {
        let (position, text) = (self.position(), self.computed_text("IDENTIFIER")?);
        self.close()?;
        Parser::new(&text, position, Dialect::Spark)?.whole(|parser| {
            let mut parts = vec![parser.name()?];
            while parser.eat_token(&Token::Period) {
                parts.push(parser.name()?);
            }
            Ok(parts)
        })
    }

    /// Strings, variables and parameters, joined by `||`.
    fn computed_text(&mut self, clause: &str) -> Result<String> {
        let mut text = String::new();
        loop {
            let part = self.primary()?;
            let Some(part) = self.text_of(&part) else {
                return self
                    .refuse(format!("`{clause}` of anything but strings, variables and parameters joined by `||`"));
            };
            self.repeat(part.len(), 1)?;
            text += &part;
            if !self.eat_token(&Token::StringConcat) {
                return Ok(text);
            }
        }
    }

    fn text_of(&self, value: &Expr) -> Option<String> {
        let Constants { variables, parameters } = &self.dynamic.constants;
        match value {
            Expr::Literal(headrace_plan::Literal::String(text)) => Some(text.clone()),
            Expr::Column { parts, .. } => {
                let qualified = variables.get(&parts[parts.len().saturating_sub(2)..].join(".").to_lowercase());
                qualified.or(variables.get(&parts.last()?.to_lowercase())).cloned()
            }
            Expr::Parameter(name) => parameters.get(name).cloned(),
            _ => self.dynamic.arguments.iter().find(|argument| argument.value == *value)?.text.clone(),
        }
    }

    /// What follows `EXECUTE IMMEDIATE`.
    pub fn execute_immediate(&mut self) -> Result<Statement> {
        if self.is_number(0) {
            return self.invalid("INVALID_EXPR_TYPE_FOR_QUERY_EXECUTE_IMMEDIATE", "EXECUTE IMMEDIATE takes a string.");
        }
        let (position, text) = (self.position(), self.computed_text("EXECUTE IMMEDIATE")?);
        let targets = self.after("INTO", |parser| parser.list(Self::dotted_name))?;
        self.dynamic.names_are_variables = true;
        let arguments = self.after("USING", |parser| {
            let is_enclosed = parser.is_open(0) && matches!(parser.peek(parser.past(0)), Token::EOF | Token::SemiColon);
            if is_enclosed { parser.parenthesized_list(Self::using) } else { parser.list(Self::using) }
        })?;
        let mut inner = Parser::new(&text, position, Dialect::Spark)?;
        inner.dynamic.constants = std::mem::take(&mut self.dynamic.constants);
        inner.dynamic.arguments = arguments.unwrap_or_default();
        if inner.at("EXECUTE IMMEDIATE") || inner.at("EXPLAIN EXECUTE") {
            return inner.refuse("one `EXECUTE IMMEDIATE` inside another");
        }
        match (inner.whole(Parser::statement)?, targets) {
            (statement, None) => Ok(statement),
            (Statement::Query(query), Some(names)) => {
                Ok(Statement::Session(SessionStatement::SetVariables { names, values: Assigned::Row(Box::new(query)) }))
            }
            _ => self.invalid("INVALID_STATEMENT_FOR_EXECUTE_INTO", "Only a query has values to put INTO variables."),
        }
    }

    fn using(&mut self) -> Result<Argument> {
        let (value, length) = self.measured(Self::expr)?;
        let own_name = if let Expr::Column { parts, .. } = &value { parts.last().cloned() } else { None };
        let name = self.after("AS", Self::name)?.or(own_name);
        Ok(Argument { name, text: self.text_of(&value), value, length })
    }

    /// The value of `:name`, or of the `?` just read.
    pub fn parameter(&mut self, name: Option<String>) -> Result<Expr> {
        let markers = self.markers_passed();
        let Dynamic { arguments, positions_used, names_used, .. } = &mut self.dynamic;
        *names_used |= name.is_some();
        *positions_used |= name.is_none();
        let is_mixed = *names_used && *positions_used;
        let has_unnamed = arguments.iter().any(|argument| argument.name.is_none());
        let found = match &name {
            Some(_) => arguments.iter().find(|argument| argument.name == name),
            None => arguments.get(markers - 1),
        };
        match (found.map(|argument| (argument.value.clone(), argument.length)), name) {
            _ if is_mixed => {
                self.invalid("INVALID_QUERY_MIXED_QUERY_PARAMETERS", "Use either `?` or `:name`, not both.")
            }
            (_, Some(_)) if has_unnamed => self.invalid(
                "ALL_PARAMETERS_MUST_BE_NAMED",
                "The statement uses `:name`, so give each value a name with AS.",
            ),
            (Some((value, length)), _) => self.repeat(length, 1).map(|()| value),
            (None, Some(name)) => Ok(Expr::Parameter(name)),
            (None, None) => self.invalid("UNBOUND_SQL_PARAMETER", "This `?` has no value. Give one with USING."),
        }
    }
}
