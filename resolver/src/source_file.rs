//! `input_file_name()` and `_metadata`.
//!
//! A scan of files has a last column that no query can name, with each row's file. A call is a [`Pending`] value
//! until it has a place in a plan, and that column is then carried up to it.

use datafusion::logical_expr::{Expr, LogicalPlan};
use headrace_functions::Typed;
use headrace_plan::dataframe::FILE_NAME_COLUMN;
use headrace_plan::{DataType, Error, Expr as Syntax, Result};

use crate::build::{self, Plan, column, named};
use crate::expr::Pending;
use crate::node::Id;

pub fn value() -> Typed {
    Pending::FileName.call(Vec::new(), DataType::String, false)
}

pub fn is_call(node: &Expr) -> bool {
    matches!(Pending::of(node), Some((Pending::FileName, _)))
}

/// What `parts` means, if it starts with `_metadata`.
pub fn metadata(parts: &[String]) -> Option<Syntax> {
    let (_, fields) = parts.split_first().filter(|(first, _)| first.eq_ignore_ascii_case("_metadata"))?;
    let uri = || Syntax::call("input_file_name", []);
    let path = Syntax::call("regexp_replace", [uri(), Syntax::string("^file://"), Syntax::string("file:")]);
    let name = Syntax::call("substring_index", [uri(), Syntax::string("/"), Syntax::int(-1)]);
    let whole = Syntax::call("struct", [path.alias("file_path"), name.alias("file_name")]).alias("_metadata");
    Some(fields.iter().fold(whole, |base, name| Syntax::Field { base: Box::new(base), name: name.clone() }))
}

/// The same rows, with each one's file as the column `id`. As in Spark, rows from no file have an empty name.
pub fn with_column(plan: &Plan, id: &Id) -> Result<Plan> {
    let added = |value: Expr| vec![(id.clone(), value)];
    if !reads_files(plan) {
        return build::extend(plan.clone(), added(Typed::string("").expr));
    }
    match &**plan {
        LogicalPlan::Projection(node) => {
            let (input, name) = match (&*node.input, scanned_name(&node.input)) {
                (LogicalPlan::TableScan(_), Some(name)) => (node.input.clone(), name),
                _ => (with_column(&node.input, id)?, column(id)),
            };
            build::project(input, [named(plan, &node.expr), added(name)].concat())
        }
        LogicalPlan::Window(node) => build::window(with_column(&node.input, id)?, named(plan, &node.window_expr)),
        LogicalPlan::Unnest(node) => {
            build::unnest(with_column(&node.input, id)?, node.exec_columns.clone(), node.options.clone())
        }
        LogicalPlan::Union(node) => {
            let branch =
                |input| build::project(with_column(input, id)?, build::unchanged(build::ids(plan).chain([id])));
            build::union(node.inputs.iter().map(branch).collect::<Result<_>>()?)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            let input = |input: &LogicalPlan| with_column(&input.clone().into(), id).map(Plan::unwrap_or_clone);
            let inputs = plan.inputs().into_iter().map(input).collect::<Result<_>>()?;
            plan.with_new_exprs(plan.expressions(), inputs).map(Plan::new).map_err(Error::internal)
        }
        _ => Err(Error::unsupported(
            "A row's file is not known after a join or a grouping. Take `input_file_name()` as a column before that.",
        )),
    }
}

fn scanned_name(plan: &LogicalPlan) -> Option<Expr> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    scan.projected_schema.columns().pop().filter(|last| last.name == FILE_NAME_COLUMN).map(Expr::Column)
}

fn reads_files(plan: &LogicalPlan) -> bool {
    scanned_name(plan).is_some() || plan.inputs().into_iter().any(reads_files)
}
