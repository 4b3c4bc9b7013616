//! A tree of inner, semi and anti joins as its inputs and the conditions between them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::Plan;
use crate::rules::estimate::{Estimate, Values, column_of};

/// A bit for each of some inputs.
pub(super) type Set = u64;

/// Columns are numbered across all inputs, and expressions refer to them by those numbers.
#[derive(Default)]
pub(super) struct Graph {
    pub inputs: Vec<Input>,
    pub columns: Vec<GraphColumn>,
    /// Columns that must be equal. No two in one class are of the same input.
    pub classes: Vec<Vec<usize>>,
    pub conditions: Vec<Condition>,
    pub outputs: Vec<usize>,
}

pub(super) struct Input {
    pub plan: Plan,
    pub rows: f64,
    /// If it is the right side of a semi or anti join.
    pub test: Option<Test>,
}

pub(super) struct GraphColumn {
    pub input: usize,
    /// Over the input's plan.
    pub expr: PhysicalExprRef,
    pub values: Values,
}

pub(super) struct Condition {
    pub expr: PhysicalExprRef,
    pub columns: Vec<usize>,
    /// The inputs that must have been joined first.
    pub needs: Set,
}

pub(super) struct Test {
    pub kind: JoinType,
    pub null_equality: NullEquality,
    /// A column of the tested rows, and one of this input.
    pub keys: Vec<[usize; 2]>,
    pub filter: Option<PhysicalExprRef>,
    /// All that the keys and the filter read.
    pub columns: Vec<usize>,
    /// The other inputs that must have been joined first.
    pub needs: Set,
}

/// Whether the join may be moved. A key that calls a function might fail on rows that an earlier join dropped.
fn is_movable(join: &HashJoinExec) -> bool {
    let is_plain = |(left, right): &(PhysicalExprRef, PhysicalExprRef)| {
        column_of(left, &join.left().schema()).is_some() && column_of(right, &join.right().schema()).is_some()
    };
    let is_kind = match join.join_type() {
        JoinType::Inner => join.null_equality() == NullEquality::NullEqualsNothing,
        kind => matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) && !join.null_aware,
    };
    is_kind
        && join.fetch().is_none()
        && join.on().iter().all(is_plain)
        && join.filter().is_none_or(|filter| !is_volatile(filter.expression()))
}

/// The columns that a projection picks, if that is all it does.
fn picked(plan: &Plan) -> Option<Vec<usize>> {
    let exprs = plan.downcast_ref::<ProjectionExec>()?.expr().iter();
    exprs.map(|each| each.expr.downcast_ref::<Column>().map(Column::index)).collect()
}

fn joins_in(plan: &Plan) -> usize {
    match plan.downcast_ref::<HashJoinExec>().filter(|join| is_movable(join)) {
        Some(join) if *join.join_type() == JoinType::Inner => 1 + joins_in(join.left()) + joins_in(join.right()),
        Some(join) => 1 + joins_in(join.left()),
        None => picked(plan).map_or(0, |_| joins_in(plan.children()[0])),
    }
}

/// `expr` with other columns.
pub fn with_columns(expr: &PhysicalExprRef, column: impl Fn(usize) -> Column) -> Result<PhysicalExprRef> {
    let replace = |node: PhysicalExprRef| {
        Ok(match node.downcast_ref::<Column>() {
            Some(old) => Transformed::yes(Arc::new(column(old.index())) as PhysicalExprRef),
            None => Transformed::no(node),
        })
    };
    Arc::clone(expr).transform_up(replace).data()
}

fn columns_in(expr: &PhysicalExprRef) -> Vec<usize> {
    collect_columns(expr).iter().map(Column::index).sorted().collect()
}

impl Graph {
    /// Returns `None` unless the plan's top has an order to choose.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        if !(2..Set::BITS as usize).contains(&joins_in(plan)) {
            return Ok(None);
        }
        let mut graph = Self::default();
        graph.outputs = graph.add(plan)?;
        for mut class in std::mem::take(&mut graph.classes) {
            class.sort_by_key(|&column| (graph.columns[column].input, column));
            class.dedup_by(|later, first| {
                let is_same_input = graph.columns[*later].input == graph.columns[*first].input;
                if is_same_input && later != first {
                    let [a, b] = [*first, *later].map(|column| Arc::new(Column::new("", column)));
                    graph.require(Arc::new(BinaryExpr::new(a, Operator::Eq, b)), 0);
                }
                is_same_input
            });
            graph.classes.push(class);
        }
        Ok(Some(graph))
    }

    /// Replaces each input's plan, and estimates it.
    pub fn prepare(&mut self, optimize: impl Fn(Plan) -> Result<Plan>) -> Result<()> {
        for (number, input) in self.inputs.iter_mut().enumerate() {
            input.plan = optimize(Arc::clone(&input.plan))?;
            let (estimate, schema) = (Estimate::of(&input.plan), input.plan.schema());
            input.rows = estimate.rows;
            for column in self.columns.iter_mut().filter(|column| column.input == number) {
                column.values = estimate.key(&column.expr, &schema);
            }
        }
        Ok(())
    }

    pub fn home(&self, column: usize) -> Set {
        1 << self.columns[column].input
    }

    /// Adds the plan's joins and inputs, and returns its columns.
    fn add(&mut self, plan: &Plan) -> Result<Vec<usize>> {
        let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| is_movable(join)) else {
            let Some(picked) = picked(plan).filter(|_| joins_in(plan) > 0) else { return Ok(self.add_input(plan)) };
            let columns = self.add(plan.children()[0])?;
            return Ok(picked.into_iter().map(|index| columns[index]).collect());
        };
        let (first_input, is_inner) = (self.inputs.len(), *join.join_type() == JoinType::Inner);
        let mut left = self.add(join.left())?;
        let right = if is_inner { self.add(join.right())? } else { self.add_input(join.right()) };
        let beneath = Set::MAX >> (Set::BITS as usize - self.inputs.len()) >> first_input << first_input;
        let mut keys = Vec::new();
        for (of_left, of_right) in join.on() {
            keys.push([self.add_key(of_left, &left)?, self.add_key(of_right, &right)?]);
        }
        let filter = join.filter().map(|filter| {
            with_columns(filter.expression(), |index| {
                let source = &filter.column_indices()[index];
                Column::new("", if source.side == JoinSide::Left { left[source.index] } else { right[source.index] })
            })
        });
        let filter = filter.transpose()?;
        if is_inner {
            keys.into_iter().for_each(|pair| self.equate(pair));
            filter.iter().flat_map(split_conjunction).for_each(|conjunct| self.require(Arc::clone(conjunct), beneath));
            left.extend(right);
        } else {
            let columns: Vec<_> = keys.iter().flatten().copied().chain(filter.iter().flat_map(columns_in)).collect();
            let needs = self.needs(filter.as_ref(), &columns, beneath) & !(1 << (self.inputs.len() - 1));
            let test =
                Test { kind: *join.join_type(), null_equality: join.null_equality(), keys, filter, columns, needs };
            if let Some(input) = self.inputs.last_mut() {
                input.test = Some(test);
            }
        }
        Ok(join.projection.as_ref().map(|picked| picked.iter().map(|&index| left[index]).collect()).unwrap_or(left))
    }

    fn add_input(&mut self, plan: &Plan) -> Vec<usize> {
        self.inputs.push(Input { plan: Arc::clone(plan), rows: 1.0, test: None });
        let (input, schema) = (self.inputs.len() - 1, plan.schema());
        let columns = schema.fields().iter().enumerate();
        columns.map(|(index, field)| self.add_column(input, Arc::new(Column::new(field.name(), index)))).collect()
    }

    fn add_column(&mut self, input: usize, expr: PhysicalExprRef) -> usize {
        let values = Values { distinct: 1.0, present: 1.0, range: None, width: 0.0 };
        self.columns.push(GraphColumn { input, expr, values });
        self.columns.len() - 1
    }

    /// A widened key is another column of its input.
    fn add_key(&mut self, key: &PhysicalExprRef, side: &[usize]) -> Result<usize> {
        let column = side[columns_in(key)[0]];
        if key.is::<Column>() {
            return Ok(column);
        }
        let (input, source) = (self.columns[column].input, Arc::clone(&self.columns[column].expr));
        let expr = Arc::clone(key).with_new_children(vec![source])?;
        let known = self.columns.iter().position(|known| known.input == input && *known.expr == *expr);
        Ok(known.unwrap_or_else(|| self.add_column(input, expr)))
    }

    fn equate(&mut self, pair: [usize; 2]) {
        let joined = self.classes.extract_if(.., |class| pair.iter().any(|column| class.contains(column)));
        let class = joined.flatten().chain(pair).collect();
        self.classes.push(class);
    }

    fn require(&mut self, expr: PhysicalExprRef, beneath: Set) {
        let columns = columns_in(&expr);
        self.conditions.push(Condition { needs: self.needs(Some(&expr), &columns, beneath), expr, columns });
    }

    /// A condition that calls a function might fail, so it never sees rows that it would not have seen as written.
    fn needs(&self, condition: Option<&PhysicalExprRef>, columns: &[usize], beneath: Set) -> Set {
        let calls = |expr: &PhysicalExprRef| expr.exists(|node| Ok(node.is::<ScalarFunctionExpr>())).unwrap_or(true);
        if columns.is_empty() || condition.is_some_and(calls) {
            return beneath;
        }
        columns.iter().fold(0, |set, &column| set | self.home(column))
    }
}
