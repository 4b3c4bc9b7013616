//! Calls. Most are SQL's own, and the rest are names or arguments that only clients send.

use headrace_functions::{Kind, find};
use headrace_plan::dataframe::Argument;
use headrace_plan::expr::{Call, WindowSpec};
use headrace_plan::shorthand::{NULL, boolean, double, lambda};
use headrace_plan::{DataType, Dialect, Error, Expr, Literal, Result};
use itertools::Itertools;

use super::{Translator, by_types, unsupported};
use crate::wire;

impl Translator<'_> {
    pub(super) fn call(&mut self, name: &str, arguments: &[wire::Expression], distinct: bool) -> Result<Expr> {
        let mut call = Call { distinct, ..Call::new(name, self.exprs(arguments)?) };
        let renamed = match (call.name.as_str(), call.args.as_slice()) {
            ("when", [_, _, ..]) => return Ok(case(call.args)),
            ("in", [_]) => {
                let never = |own: &[Argument]| Ok((boolean(false), Some(format!("({} IN ())", own[0].text))));
                return Ok(by_types(call.args, never));
            }
            ("product", [_]) => return Ok(product(call.args, None)),
            ("unwrap_udt", [_]) => return Ok(shown_as("unwrap_udt", call.args, Expr::argument(0))),
            ("negative", [_]) => {
                return Ok(shown_as("negative", call.args, Expr::call("negative", [Expr::argument(0)])));
            }
            ("years" | "months" | "days" | "hours" | "bucket", _) => {
                return Err(unsupported("partitioning by a transform"));
            }
            ("spark_partition_id", []) => {
                let id = self.partition_id()?;
                return Ok(by_types(vec![id], |_| Ok((Expr::argument(0), Some("SPARK_PARTITION_ID()".to_owned())))));
            }
            ("==", _) => "=",
            ("mean" | "average", _) => "avg",
            ("distributed_sequence_id", []) => "monotonically_increasing_id",
            ("nth_value", [_, _, _]) | ("lag" | "lead", [_, _, _, _]) => {
                let Some(Expr::Literal(Literal::Boolean(ignore_nulls))) = call.args.pop() else {
                    return Err(Error::invalid(format!("The last argument of `{name}` must be True or False.")));
                };
                call.ignore_nulls = ignore_nulls.then_some(true);
                name
            }
            _ => name,
        };
        call.name = renamed.to_lowercase();
        self.aggregates += usize::from(find(&call.name, Dialect::Spark).is_some_and(|own| own.kind == Kind::Aggregate));
        Ok(Expr::Call(Box::new(call)))
    }
}

fn case(arguments: Vec<Expr>) -> Expr {
    let mut pairs = arguments.into_iter().tuples();
    let branches = pairs.by_ref().collect();
    Expr::Case { operand: None, branches, otherwise: pairs.into_buffer().next().map(Box::new) }
}

/// `body`, under the column name of a call of `name`.
fn shown_as(name: &'static str, arguments: Vec<Expr>, body: Expr) -> Expr {
    by_types(arguments, move |arguments: &[Argument]| {
        Ok((body.clone(), Some(format!("{name}({})", arguments.iter().map(|argument| &argument.text).join(", ")))))
    })
}

pub fn product(arguments: Vec<Expr>, window: Option<WindowSpec>) -> Expr {
    let call = Box::new(Call::new("collect_list", [Expr::argument(0).cast(DataType::Double)]));
    let factors = match window {
        Some(window) => Expr::Window { call, window: Box::new(window) },
        None => Expr::Call(call),
    };
    let step =
        Expr::call("*", [Expr::call("coalesce", [Expr::column("product"), double(1.0)]), Expr::column("factor")]);
    let body = Expr::call("aggregate", [factors, NULL.cast(DataType::Double), lambda(&["product", "factor"], step)]);
    shown_as("product", arguments, body)
}
