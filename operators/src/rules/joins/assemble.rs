//! Makes the plan of a tree of joins. Each join gives only the columns that are still needed.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExecBuilder;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::graph::{Graph, Set, with_columns};
use super::order::Tree;
use super::{Plan, with_sides};

/// A plan, and which of the graph's columns it has.
struct Part {
    plan: Plan,
    columns: Vec<usize>,
}

impl Part {
    fn position(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|&own| own == column)
    }

    /// One of the graph's columns. A part that lacks it gives a column that the plan will refuse.
    fn column(&self, column: usize) -> Column {
        let named = |index| Column::new(self.plan.schema().field(index).name(), index);
        self.position(column).map_or_else(|| Column::new("", usize::MAX), named)
    }

    fn expr(&self, column: usize) -> PhysicalExprRef {
        Arc::new(self.column(column))
    }
}

/// The plan has the names of `schema`.
pub(super) fn assemble(graph: &Graph, tree: &Tree, schema: &Schema, config: &ConfigOptions) -> Result<Plan> {
    let whole = part(graph, tree, config)?;
    let outputs = graph.outputs.iter().zip(schema.fields());
    let outputs: Vec<_> = outputs.map(|(&column, field)| (whole.expr(column), field.name().clone())).collect();
    Ok(Arc::new(ProjectionExec::try_new(outputs, whole.plan)?))
}

fn part(graph: &Graph, tree: &Tree, config: &ConfigOptions) -> Result<Part> {
    let Some([a, b]) = &tree.sides else { return input(graph, tree.set) };
    let (left, right) = (part(graph, a, config)?, part(graph, b, config)?);
    let is_met = |needs: Set, set: Set| needs & !set == 0;
    let newly_met = graph
        .conditions
        .iter()
        .filter(|it| is_met(it.needs, tree.set) && !is_met(it.needs, a.set) && !is_met(it.needs, b.set));
    let conditions = conjunction_opt(newly_met.map(|condition| Arc::clone(&condition.expr)));
    let (kind, nulls, keys, filter, later, mut columns) = match b.test(graph) {
        Some(test) => {
            (test.kind, test.null_equality, test.keys.clone(), test.filter.clone(), conditions, left.columns.clone())
        }
        None => {
            let member =
                |class: &[usize], part: &Part| class.iter().copied().find(|column| part.columns.contains(column));
            let keys = graph.classes.iter().filter_map(|class| Some([member(class, &left)?, member(class, &right)?]));
            let columns = [left.columns.as_slice(), &right.columns].concat();
            (JoinType::Inner, NullEquality::NullEqualsNothing, keys.collect(), conditions, None, columns)
        }
    };
    let mut projection = None;
    if later.is_none() {
        let kept = still_needed(graph, tree.set, &columns);
        columns = kept.iter().map(|&position| columns[position]).collect();
        projection = Some(kept);
    }
    let on = keys.iter().map(|&[of_left, of_right]| (left.expr(of_left), right.expr(of_right))).collect();
    let join = HashJoinExecBuilder::new(Arc::clone(&left.plan), Arc::clone(&right.plan), on, kind)
        .with_null_equality(nulls)
        .with_filter(filter.map(|filter| join_filter(&filter, [&left, &right])).transpose()?)
        .with_projection(projection);
    filtered(Part { plan: with_sides(join.build_exec()?, config)?, columns }, later)
}

fn input(graph: &Graph, set: Set) -> Result<Part> {
    let plan = &graph.inputs[set.trailing_zeros() as usize].plan;
    let (columns, schema): (Vec<_>, _) =
        ((0..graph.columns.len()).filter(|&it| graph.home(it) == set).collect(), plan.schema());
    let mut plan = Arc::clone(plan);
    if columns.len() > schema.fields().len() {
        let named = |(position, &column): (usize, &usize)| {
            let name =
                schema.fields().get(position).map_or_else(|| format!("key_{column}"), |field| field.name().clone());
            (Arc::clone(&graph.columns[column].expr), name)
        };
        plan = Arc::new(ProjectionExec::try_new(columns.iter().enumerate().map(named), plan)?);
    }
    let own = graph.conditions.iter().filter(|condition| condition.needs == set);
    filtered(Part { plan, columns }, conjunction_opt(own.map(|condition| Arc::clone(&condition.expr))))
}

fn filtered(mut part: Part, condition: Option<PhysicalExprRef>) -> Result<Part> {
    if let Some(condition) = condition {
        part.plan =
            Arc::new(FilterExec::try_new(with_columns(&condition, |it| part.column(it))?, Arc::clone(&part.plan))?);
    }
    Ok(part)
}

/// The positions of those `columns` that the result, or a join with inputs outside `set`, will read.
fn still_needed(graph: &Graph, set: Set, columns: &[usize]) -> Vec<usize> {
    let conditions = graph.conditions.iter().filter(|it| it.needs & !set != 0).flat_map(|it| &it.columns);
    let inputs = graph.inputs.iter().enumerate().filter(|(number, _)| set & 1 << number == 0);
    let tests = inputs.filter_map(|(_, input)| input.test.as_ref()).flat_map(|test| &test.columns);
    let mut needed: Vec<usize> =
        graph.outputs.iter().chain(conditions).chain(tests).copied().filter(|it| columns.contains(it)).collect();
    for class in graph.classes.iter().filter(|class| class.iter().any(|&column| graph.home(column) & set == 0)) {
        if !class.iter().any(|column| needed.contains(column)) {
            needed.extend(class.iter().find(|column| columns.contains(column)));
        }
    }
    // A join of no columns would be taken for one of all by its encoding.
    needed.extend(columns.first().filter(|_| needed.is_empty()));
    columns.iter().positions(|column| needed.contains(column)).collect()
}

fn join_filter(condition: &PhysicalExprRef, [left, right]: [&Part; 2]) -> Result<JoinFilter> {
    let source = |column: usize| match left.position(column) {
        Some(index) => (ColumnIndex { index, side: JoinSide::Left }, left.plan.schema().field(index).clone()),
        None => {
            let index = right.column(column).index();
            (ColumnIndex { index, side: JoinSide::Right }, right.plan.schema().field(index).clone())
        }
    };
    let used = collect_columns(condition).iter().map(Column::index).collect_vec();
    let used = used.into_iter().sorted_by_key(|&column| (left.position(column).is_none(), column)).collect_vec();
    let (sources, fields): (Vec<_>, Vec<_>) = used.iter().map(|&column| source(column)).unzip();
    let expression = with_columns(condition, |column| {
        let index = used.iter().position(|&own| own == column).unwrap_or_default();
        Column::new(fields[index].name(), index)
    })?;
    Ok(JoinFilter::new(expression, sources, Arc::new(Schema::new(fields))))
}
