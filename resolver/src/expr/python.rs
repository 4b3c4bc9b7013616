//! Calls of Python functions.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use headrace_functions::Typed;
use headrace_functions::json::variant::refuse_variant;
use headrace_plan::expr::{Call, WindowSpec};
use headrace_plan::python::{PythonFunction, Shape};
use headrace_plan::statement::FunctionBody;
use headrace_plan::{Error, Expr as Syntax, Result};
use headrace_udf::Callee;

use super::{Bound, Scope};

/// A call's Python function, and the arguments that are meant for it.
pub type PythonCall<'c> = (&'c Arc<PythonFunction>, &'c [Syntax]);

impl Scope<'_> {
    /// The function is the call's first argument, or the session has it under the call's name.
    pub(super) fn python_call<'c>(&'c self, call: &'c Call) -> Option<PythonCall<'c>> {
        if let [Syntax::Python(function), args @ ..] = call.args.as_slice() {
            return Some((function, args));
        }
        match &self.resolver.shared.session.functions.get(&call.name)?.body {
            FunctionBody::Scalar { value: Syntax::Python(function), .. } => Some((function, &call.args)),
            _ => None,
        }
    }

    pub(super) fn python(&self, (function, args): PythonCall, call: &Call, over: Option<&WindowSpec>) -> Result<Bound> {
        self.check_python(function, call, over)?;
        let (mut names, mut bounds) = (Vec::new(), Vec::new());
        let scope = Self { polarity: None, ..*self };
        for argument in args {
            let (name, own) = match argument {
                Syntax::Star(star) if function.shape != Shape::Aggregate => (None, scope.star(star)?),
                Syntax::NamedArgument { name, value } => (Some(name), vec![scope.bind(value)?]),
                _ => (None, vec![scope.bind(argument)?]),
            };
            names.extend(own.iter().map(|_| name.cloned()));
            bounds.extend(own);
        }
        bounds.iter().try_for_each(|bound| refuse_variant(&bound.value.data_type))?;
        let text = self.text(|| {
            let text = |(name, bound): (&Option<String>, &Bound)| match name {
                Some(name) => format!("{name} => {}", bound.text),
                None => bound.text.clone(),
            };
            format!("{}({})", function.name, names.iter().zip(&bounds).map(text).collect::<Vec<_>>().join(", "))
        });
        let mut site = String::new();
        if !function.deterministic && function.shape != Shape::Table {
            self.resolver.note_random_value();
            site = self.resolver.new_id("call");
        }
        let callee = Callee::new(function, names, &site, self.resolver.semantics);
        if function.shape != Shape::Aggregate {
            return Ok(Bound::new(callee.call(bounds.into_iter().map(|bound| bound.value.expr).collect()), text));
        }
        let rows = scope.collected(args, call, over)?;
        let window_text = over.and(rows.text.rfind(" OVER (")).map_or("", |start| &rows.text[start..]);
        let value = match rows.value.expr {
            // Each row would otherwise get its own copy of the whole partition.
            Expr::WindowFunction(mut window)
                if window.params.window_frame.start_bound.is_unbounded()
                    && window.params.window_frame.end_bound.is_unbounded() =>
            {
                let result = callee.result();
                window.fun = callee.over_partitions();
                Typed::new(Expr::WindowFunction(window), result, true)
            }
            list => callee.call(vec![list]),
        };
        Ok(Bound::new(value, text + window_text))
    }

    /// An array with a struct of the arguments for each row of the group or the frame.
    fn collected(&self, args: &[Syntax], call: &Call, over: Option<&WindowSpec>) -> Result<Bound> {
        let fields = args.iter().enumerate().flat_map(|(place, argument)| {
            let value = if let Syntax::NamedArgument { value, .. } = argument { value } else { argument };
            [Syntax::string(format!("_{place}")), value.clone()]
        });
        let list =
            Call { distinct: call.distinct, ..Call::new("collect_list", [Syntax::call("named_struct", fields)]) };
        match over {
            Some(window) => self.window(&list, window),
            None => self.call(&list),
        }
    }

    fn check_python(&self, function: &PythonFunction, call: &Call, over: Option<&WindowSpec>) -> Result<()> {
        let is_aggregate = function.shape == Shape::Aggregate;
        let has_clause = call.filter.is_some() || call.ignore_nulls.is_some() || !call.order_by.is_empty();
        let (class, problem) = if self.in_lambda {
            ("UNSUPPORTED_FEATURE.LAMBDA_FUNCTION_WITH_PYTHON_UDF", "cannot be called in a lambda")
        } else if has_clause || (call.distinct && !is_aggregate) {
            ("INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX", "takes only arguments")
        } else if over.is_some() && !is_aggregate {
            ("UNSUPPORTED_EXPR_FOR_WINDOW", "is not an aggregate, so it cannot have a window")
        } else if matches!(function.shape, Shape::Map | Shape::GroupMap) {
            ("INVALID_PANDAS_UDF_PLACEMENT", "makes a DataFrame, so it cannot be in an expression")
        } else {
            return refuse_variant(&function.returns);
        };
        Err(Error::analysis(class, format!("The Python function `{}` {problem}.", function.name)))
    }
}
