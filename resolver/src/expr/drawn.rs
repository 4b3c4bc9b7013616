//! Draws a random argument once for each row, though a function's definition may use it several times.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use headrace_functions::{Call, Lambda, Typed, field_at, lookup};
use headrace_plan::{Dialect, Result};

use super::Scope;
use crate::rewrite::{is_draw, is_random};

/// Makes a value of some arguments. Its flag says that it is in a lambda.
type Definition<'d> = dyn Fn(Vec<Typed>, bool) -> Result<Typed> + 'd;

impl Scope<'_> {
    pub(super) fn has_random<'v>(&self, mut values: impl Iterator<Item = &'v Typed>) -> bool {
        self.resolver.shared.has_drawn.get() && values.any(|value| is_random(&value.expr))
    }

    pub(super) fn drawing_once(&self, args: Vec<Typed>, define: &Definition) -> Result<Typed> {
        let plain = define(args.clone(), false)?;
        let given: Vec<&Expr> = args.iter().flat_map(|arg| draws(&arg.expr)).collect();
        let used = draws(&plain.expr);
        let count = |among: &[&Expr], draw: &Expr| among.iter().filter(|other| **other == draw).count();
        if given.iter().all(|draw| count(&used, draw) <= count(&given, draw)) {
            return Ok(plain);
        }
        Ok(Typed { expr: self.as_parameters(&args, define)?.expr, ..plain })
    }

    /// `transform(array(struct(args)), x -> ...)[0]`, of the arguments that cannot be computed inside a lambda.
    fn as_parameters(&self, args: &[Typed], define: &Definition) -> Result<Typed> {
        let semantics = self.resolver.semantics;
        let spark = |name: &str, args: Vec<Typed>, lambdas: Vec<Lambda>| {
            lookup(name, Dialect::Spark)?.build(Call { lambdas, ..Call::new(name, args, semantics) })
        };
        let passed = args.iter().filter(|arg| arg.expr.is_volatile()).cloned().collect();
        let one = spark("array", vec![spark("struct", passed, Vec::new())?], Vec::new())?;
        let resolve = Box::new(|parameters: Vec<Typed>| {
            let mut args = args.to_vec();
            for (index, arg) in args.iter_mut().filter(|arg| arg.expr.is_volatile()).enumerate() {
                *arg = field_at(parameters[0].clone(), index, semantics)?;
            }
            define(args, true)
        });
        let results = spark("transform", vec![one], vec![Lambda { parameter_count: 1, resolve }])?;
        spark("get", vec![results, Typed::int(0)], Vec::new())
    }
}

fn draws(expr: &Expr) -> Vec<&Expr> {
    let mut found = Vec::new();
    _ = expr.apply(|node| {
        found.extend(is_draw(node).then_some(node));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
