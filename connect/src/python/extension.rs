//! Commands that the protocol lacks, as `cli/python/headrace_submit/extensions.py` sends them.
//!
//! Each is a call, whose name is the command's. It travels in a projection, whose input is the command's DataFrame.

use headrace_plan::{Error, Result};
use prost::Message;

use crate::operation::Operation;
use crate::run::Run;
use crate::translate::{required, unsupported};
use crate::wire::expression::ExprType;
use crate::wire::expression::literal::LiteralType;
use crate::wire::relation::RelType;
use crate::wire::{self, Expression};

const TYPE_URL: &str = "type.headrace.dev/Command";

impl Run {
    pub(crate) async fn extension(&self, extension: &prost_types::Any, operation: &Operation) -> Result<()> {
        if extension.type_url != TYPE_URL {
            return Err(unsupported(&format!("the extension `{}`", extension.type_url)));
        }
        let carrier = wire::Relation::decode(extension.value.as_slice()).map_err(|_| malformed())?;
        let Some(RelType::Project(carrier)) = &carrier.rel_type else { return Err(malformed()) };
        match call(required(carrier.expressions.first())?)? {
            ("flow", [flow, arguments, result]) => self.flow(text(flow)?, text(arguments)?, text(result)?).await,
            (verb, arguments) => {
                let (command, _) =
                    self.ready(operation, |own| own.delta_change(verb, arguments, &carrier.input)).await?;
                self.change(&self.writing(verb == "evolving_merge")?, command).await.map(drop)
            }
        }
    }
}

pub fn malformed() -> Error {
    Error::invalid("The client sent a command that this version of Headrace does not know.")
}

pub fn call(expression: &Expression) -> Result<(&str, &[Expression])> {
    match &expression.expr_type {
        Some(ExprType::UnresolvedFunction(call)) => Ok((&call.function_name, &call.arguments)),
        _ => Err(malformed()),
    }
}

pub fn text(expression: &Expression) -> Result<&str> {
    match &expression.expr_type {
        Some(ExprType::Literal(wire::expression::Literal {
            literal_type: Some(LiteralType::String(text)), ..
        })) => Ok(text),
        _ => Err(malformed()),
    }
}
