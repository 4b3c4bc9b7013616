//! Finds the fields of structs that a query uses, so that a Parquet scan decodes no others.
//!
//! No type changes. `SELECT buyer.city FROM t` still scans a whole `buyer`, in which every other field is NULL.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use headrace_functions::access::as_field;
use headrace_functions::collections::generators::as_exploded_array;
use headrace_functions::types::contains;
use headrace_plan::DataType;

use crate::format::Format;
use crate::table::FileTable;

/// The used parts of a column. Each is the positions of the fields that lead to it, passing through any arrays, so the
/// empty path is the whole column.
pub(crate) type Parts = BTreeSet<Vec<usize>>;

fn whole() -> Parts {
    Parts::from([Vec::new()])
}

/// The optimiser's rule. Whatever it does not understand counts as using all of its input.
#[derive(Debug)]
pub struct UsedParts;

impl OptimizerRule for UsedParts {
    fn name(&self) -> &str {
        "used_parts"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !plan.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(scan) if with_structs(scan).is_some())))? {
            return Ok(Transformed::no(plan));
        }
        // What is used of each node that is still to be visited, with the next one last.
        let mut pending: Vec<Vec<Parts>> = Vec::new();
        plan.transform_down(|node| {
            let used = pending.pop().unwrap_or_else(|| vec![whole(); node.schema().fields().len()]);
            if let LogicalPlan::TableScan(scan) = node {
                return Ok(Transformed::yes(LogicalPlan::TableScan(narrowed(scan, used)?)));
            }
            pending.extend(used_of_inputs(&node, &used)?.into_iter().rev());
            Ok(Transformed::no(node))
        })
    }
}

fn with_structs(scan: &TableScan) -> Option<FileTable> {
    let provider = source_as_provider(&scan.source).ok()?;
    let table = provider.downcast_ref::<FileTable>().filter(|table| table.format.kind == Format::Parquet)?;
    let is_struct = |part: &DataType| matches!(part, DataType::Struct(_));
    table.data_fields.iter().any(|field| contains(&field.data_type, &is_struct)).then(|| table.clone())
}

fn narrowed(scan: TableScan, used: Vec<Parts>) -> Result<TableScan> {
    let Some(mut table) = with_structs(&scan) else { return Ok(scan) };
    let mut uses: Uses = scan.projected_schema.columns().into_iter().zip(used).collect();
    scan.filters.iter().try_for_each(|filter| note(filter, whole(), &mut uses))?;
    table.used_parts = vec![Parts::new(); table.data_fields.len()];
    for (column, parts) in uses {
        let named = table.data_fields.iter().zip(&mut table.used_parts).filter(|(field, _)| field.name == column.name);
        named.for_each(|(_, used)| used.extend(parts.iter().cloned()));
    }
    Ok(TableScan { source: provider_as_source(Arc::new(table)), ..scan })
}

type Uses = Vec<(Column, Parts)>;

/// For each column of each input, given what is `used` of each of the node's own.
fn used_of_inputs(node: &LogicalPlan, used: &[Parts]) -> Result<Vec<Vec<Parts>>> {
    let inputs = node.inputs();
    let all = |parts: Parts| inputs.iter().map(|input| vec![parts.clone(); input.schema().fields().len()]).collect();
    // A value that is computed has to be there, even if nothing reads it: an array's length says how many rows it makes.
    let computed = |parts: &Parts| if parts.is_empty() { whole() } else { parts.clone() };
    let (mut found, mut uses): (Vec<Vec<Parts>>, _) = (all(Parts::new()), Uses::new());
    let note_expressions = |uses: &mut Uses| {
        node.apply_expressions(|expr| note(expr, whole(), uses).map(|()| TreeNodeRecursion::Continue)).map(drop)
    };
    match node {
        _ if has_correlated_subquery(node)? => return Ok(all(whole())),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) | LogicalPlan::Union(_) => {
            return Ok(vec![used.to_vec(); inputs.len()]);
        }
        LogicalPlan::Unnest(unnest) if unnest.struct_type_columns.is_empty() => {
            unnest
                .dependency_indices
                .iter()
                .zip(used)
                .for_each(|(&from, parts)| found[0][from].extend(computed(parts)));
        }
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().zip(used).try_for_each(|(expr, parts)| note(expr, computed(parts), &mut uses))?;
        }
        LogicalPlan::Aggregate(_) => note_expressions(&mut uses)?,
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_) => {
            uses.extend(node.schema().columns().into_iter().zip(used.iter().cloned()));
            note_expressions(&mut uses)?;
        }
        _ => return Ok(all(whole())),
    }
    for (input, found) in inputs.iter().zip(&mut found) {
        for ((qualifier, field), found) in input.schema().iter().zip(found) {
            // Where in doubt, a name stands for each column that it could.
            let means = |column: &Column| {
                column.name == *field.name()
                    && column.relation.as_ref().zip(qualifier).is_none_or(|(given, own)| given.resolved_eq(own))
            };
            if field.data_type().is_nested() {
                found.extend(uses.iter().filter(|(column, _)| means(column)).flat_map(|(_, parts)| parts.clone()));
            }
        }
    }
    Ok(found)
}

fn has_correlated_subquery(node: &LogicalPlan) -> Result<bool> {
    let search = node.apply_subqueries(|subquery| {
        let is_plain = matches!(subquery, LogicalPlan::Subquery(subquery) if subquery.outer_ref_columns.is_empty());
        Ok(if is_plain { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// Adds the columns that `parts` of `expr` are made from.
fn note(expr: &Expr, parts: Parts, uses: &mut Uses) -> Result<()> {
    if let Some(taken) = taken_from_column(expr, parts) {
        uses.push(taken);
        return Ok(());
    }
    let mut visit = |inner: &Expr| {
        let Some(taken) = taken_from_column(inner, whole()) else { return Ok(TreeNodeRecursion::Continue) };
        uses.push(taken);
        Ok(TreeNodeRecursion::Jump)
    };
    expr.apply(&mut visit).map(drop)
}

/// If `expr` only picks from a column, the parts of the column that its own `parts` are.
fn taken_from_column(expr: &Expr, parts: Parts) -> Option<(Column, Parts)> {
    if let Some((base, position)) = as_field(expr) {
        return taken_from_column(base, parts.iter().map(|path| [&[position], path.as_slice()].concat()).collect());
    }
    if let Some(array) = as_exploded_array(expr) {
        return taken_from_column(array, parts.iter().map(|path| path.iter().skip(1).copied().collect()).collect());
    }
    match expr {
        Expr::Column(column) => Some((column.clone(), parts)),
        Expr::Alias(alias) => taken_from_column(&alias.expr, parts),
        _ => None,
    }
}
