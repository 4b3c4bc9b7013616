//! Guesses how many rows a plan gives, from its sources' statistics.
//!
//! Columns are taken to be independent and even, and the side of a join with fewer keys to have only keys that the
//! other has too.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, JoinSide, JoinType, ScalarValue, Statistics};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use super::bucketing::statistics;
use crate::exec::{BroadcastJoinExec, FinishExec, SharedExec};

type Plan = Arc<dyn ExecutionPlan>;

/// A source that says nothing is taken to be too large to broadcast.
const UNKNOWN_ROWS: f64 = 1e8;
const GUESSED_BYTES: f64 = 16.0;
/// The part of the rows that passes a condition which is not an equality.
pub(super) const PASS_RATE: f64 = 1.0 / 3.0;
/// An anti join is taken to leave at least this part.
const LEAST_UNMATCHED: f64 = 0.25;

#[derive(Debug, Clone)]
pub(super) struct Estimate {
    pub rows: f64,
    pub columns: Vec<Values>,
}

/// What is known of one column.
#[derive(Debug, Clone, Copy)]
pub(super) struct Values {
    /// How many there were before any filter or join.
    pub distinct: f64,
    /// How many of those are left.
    pub present: f64,
    pub range: Option<(f64, f64)>,
    /// The bytes of a value, without a string's view, which a dictionary makes needless.
    pub width: f64,
}

/// How the keys of two columns meet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Meeting {
    /// How many keys there are where the two ranges overlap.
    pub keys: f64,
    /// The part of each side's rows that lies there.
    pub inside: [f64; 2],
    /// The part of each side's rows that has a match.
    pub matched: [f64; 2],
}

impl Values {
    fn unknown(field: &Field, rows: f64) -> Self {
        let width = field.data_type().primitive_width().map_or(GUESSED_BYTES, |width| width as f64);
        Self { distinct: rows, present: rows, range: None, width }
    }

    pub fn meet(self, other: Self) -> Meeting {
        let overlap = self.range.zip(other.range).map(|(a, b)| (a.1.min(b.1) - a.0.max(b.0) + 1.0).max(1.0));
        let part =
            |side: Self| side.range.zip(overlap).map_or(1.0, |((min, max), overlap)| overlap / (max - min + 1.0));
        let distinct = [self, other].map(|side| (side.distinct * part(side)).max(1.0));
        // A filter is taken to have chosen keys that the other side has, as one on a calendar does.
        let present = [self.present.clamp(1.0, distinct[0]), other.present.clamp(1.0, distinct[1])];
        let inside = [(present[0] / self.present).min(1.0), (present[1] / other.present).min(1.0)];
        let keys = distinct[0].max(distinct[1]);
        let matched = [0, 1].map(|side| inside[side] * (present[1 - side] / distinct[side].max(present[1 - side])));
        Meeting { keys, inside, matched }
    }
}

/// The pairs with equal keys, and the part of each side's rows that is in any.
pub(super) fn matches(rows: [f64; 2], meetings: impl Iterator<Item = Meeting>) -> (f64, [f64; 2]) {
    let (mut pairs, mut most_keys, mut all_keys, mut matched) = (rows[0] * rows[1], 1.0_f64, 1.0, [1.0_f64; 2]);
    for meeting in meetings {
        pairs *= meeting.inside[0] * meeting.inside[1];
        (most_keys, all_keys) = (most_keys.max(meeting.keys), all_keys * meeting.keys);
        matched = [0, 1].map(|side| matched[side].min(meeting.matched[side]));
    }
    // Several columns are more often one key together than independent.
    pairs /= rows[0].min(rows[1]).min(all_keys).max(most_keys);
    (pairs.max(1.0), [0, 1].map(|side| matched[side].min(pairs / rows[side])))
}

/// The rows of a join, given what [`matches`] says and the part of the pairs that passes its other conditions.
pub(super) fn joined_rows(kind: JoinType, rows: [f64; 2], (pairs, matched): (f64, [f64; 2]), pass_rate: f64) -> f64 {
    let (pairs, matched) = (pairs * pass_rate, matched.map(|part| part * pass_rate.sqrt()));
    let unmatched = |side: usize| rows[side] * (1.0 - matched[side]).max(LEAST_UNMATCHED);
    let count = match kind {
        JoinType::Inner => pairs,
        JoinType::Left => pairs.max(rows[0]),
        JoinType::Right => pairs.max(rows[1]),
        JoinType::Full => pairs.max(rows[0] + rows[1]),
        JoinType::LeftSemi => rows[0] * matched[0],
        JoinType::RightSemi => rows[1] * matched[1],
        JoinType::LeftAnti => unmatched(0),
        JoinType::RightAnti => unmatched(1),
        JoinType::LeftMark => rows[0],
        JoinType::RightMark => rows[1],
    };
    count.max(1.0)
}

/// The column that `expr` is, perhaps as a wider integer.
pub(super) fn column_of(expr: &PhysicalExprRef, input: &Schema) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return expr.downcast_ref::<Column>().map(Column::index) };
    let column = cast.expr().downcast_ref::<Column>()?.index();
    let (from, to) = (input.field(column).data_type(), cast.cast_type());
    (from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width())
        .then_some(column)
}

/// Whether the node's statistics came from [`Estimate::statistics`].
fn is_ours(plan: &Plan) -> bool {
    plan.is::<FinishExec>() || plan.is::<BroadcastJoinExec>() || plan.is::<SharedExec>()
}

impl Estimate {
    pub fn of(plan: &Plan) -> Self {
        let children = plan.children();
        let mut estimate = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let input = Self::of(projection.input());
            let columns = projection
                .expr()
                .iter()
                .zip(plan.schema().fields().clone().iter())
                .map(|(each, field)| input.values(&each.expr, &projection.input().schema(), field))
                .collect();
            Self { rows: input.rows, columns }
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let mut input = Self::of(filter.input());
            input.rows *= input.pass_rate(filter.predicate());
            input.project(filter.projection().as_deref())
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            Self::aggregated(aggregate)
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            Self::joined(plan, *join.join_type(), join.on(), join.filter().is_some())
                .project(join.projection.as_deref())
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            Self::joined(plan, *join.join_type(), &[], join.filter().is_some()).project(join.projection().as_deref())
        } else if plan.is::<CrossJoinExec>() {
            Self::joined(plan, JoinType::Inner, &[], false)
        } else if plan.is::<UnionExec>() {
            children.into_iter().map(Self::of).reduce(Self::union).unwrap_or_else(|| Self::stated(plan))
        } else if children.iter().all(|child| child.is::<DataSourceExec>() && child.schema() != plan.schema())
            || is_ours(plan)
        {
            Self::stated(plan)
        } else {
            Self::of(children[0]).extended(&children[0].schema(), &plan.schema())
        };
        estimate.rows = estimate.rows.min(plan.fetch().map_or(f64::MAX, |rows| rows as f64)).clamp(1.0, 1e18);
        estimate.columns.iter_mut().for_each(|column| column.present = column.present.clamp(1.0, estimate.rows));
        estimate
    }

    pub fn width(&self) -> f64 {
        self.columns.iter().map(|column| column.width).sum()
    }

    /// For a node that takes the place of the plan, and says what [`Self::of`] would have.
    pub fn statistics(&self) -> Arc<Statistics> {
        let column = |values: &Values| {
            ColumnStatistics::new_unknown()
                .with_distinct_count(Precision::Inexact(values.distinct as usize))
                .with_byte_size(Precision::Inexact((values.width * self.rows) as usize))
        };
        Arc::new(Statistics {
            num_rows: Precision::Inexact(self.rows as usize),
            total_byte_size: Precision::Inexact((self.rows * self.width()) as usize),
            column_statistics: self.columns.iter().map(column).collect(),
        })
    }

    /// What is known of an expression over these rows, whose value is a `field`.
    pub fn values(&self, expr: &PhysicalExprRef, input: &Schema, field: &Field) -> Values {
        column_of(expr, input).map(|column| self.columns[column]).unwrap_or_else(|| {
            let used = collect_columns(expr).into_iter().map(|column| self.columns[column.index()]);
            let (distinct, present) = used.fold((1.0, 1.0), |all, one| (all.0 * one.distinct, all.1 * one.present));
            let most = self.columns.iter().map(|column| column.distinct).fold(self.rows, f64::max);
            Values { distinct: f64::min(distinct, most), present, ..Values::unknown(field, self.rows) }
        })
    }

    pub fn key(&self, expr: &PhysicalExprRef, input: &Schema) -> Values {
        let mut values = self.values(expr, input, &Field::new("", DataType::Int64, true));
        values.present = values.present.min(self.rows);
        values
    }

    fn stated(plan: &Plan) -> Self {
        let schema = plan.schema();
        let stated = statistics(plan).unwrap_or_else(|_| Arc::new(Statistics::new_unknown(&schema)));
        let rows = stated.num_rows.get_value().map_or(UNKNOWN_ROWS, |&rows| rows.max(1) as f64);
        let number = |end: &Precision<ScalarValue>| match end.get_value()?.cast_to(&DataType::Int64).ok()? {
            ScalarValue::Int64(end) => end.map(|end| end as f64),
            _ => None,
        };
        let column = |(index, field): (usize, &Arc<Field>)| {
            let mut values = Values::unknown(field, rows);
            let Some(column) = stated.column_statistics.get(index) else { return values };
            values.distinct = column.distinct_count.get_value().map_or(rows, |&count| count.max(1) as f64);
            values.present = values.distinct;
            values.range = number(&column.min_value).zip(number(&column.max_value)).filter(|(min, max)| min <= max);
            if let Some(&bytes) = column.byte_size.get_value().filter(|_| field.data_type().primitive_width().is_none())
            {
                let has_views = *field.data_type() == DataType::Utf8View && !is_ours(plan);
                values.width = (bytes as f64 / rows - if has_views { size_of::<u128>() as f64 } else { 0.0 }).max(1.0);
            }
            values
        };
        Self { rows, columns: schema.fields().iter().enumerate().map(column).collect() }
    }

    fn project(self, projection: Option<&[usize]>) -> Self {
        let Some(projection) = projection else { return self };
        Self { rows: self.rows, columns: projection.iter().map(|&index| self.columns[index]).collect() }
    }

    /// For a node that keeps the rows of its input, and some of its columns.
    fn extended(self, input: &Schema, output: &Schema) -> Self {
        let column = |(index, field): (usize, &Arc<Field>)| match input.fields().get(index) {
            Some(same) if same == field => self.columns[index],
            _ => Values::unknown(field, self.rows),
        };
        Self { rows: self.rows, columns: output.fields().iter().enumerate().map(column).collect() }
    }

    fn union(self, other: Self) -> Self {
        let column = |(a, b): (&Values, &Values)| Values {
            distinct: a.distinct.max(b.distinct),
            present: a.present.max(b.present),
            range: a.range.zip(b.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))),
            width: a.width.max(b.width),
        };
        Self { rows: self.rows + other.rows, columns: self.columns.iter().zip(&other.columns).map(column).collect() }
    }

    fn pass_rate(&self, predicate: &PhysicalExprRef) -> f64 {
        let of_conjunct = |conjunct: &PhysicalExprRef| {
            let equality = conjunct.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Eq);
            let column =
                equality.filter(|it| it.right().is::<Literal>()).and_then(|it| it.left().downcast_ref::<Column>());
            column.map_or(PASS_RATE, |column| (1.0 / self.columns[column.index()].present).max(0.01))
        };
        split_conjunction(predicate).into_iter().map(of_conjunct).product::<f64>().max(0.01)
    }

    fn aggregated(aggregate: &AggregateExec) -> Self {
        let (input, group_by, schema) = (Self::of(aggregate.input()), aggregate.group_expr(), aggregate.schema());
        let keys = group_by.expr().iter().zip(schema.fields());
        let mut columns: Vec<_> =
            keys.map(|((key, _), field)| input.values(key, &aggregate.input().schema(), field)).collect();
        let groups = columns.iter().map(|key| key.present).product::<f64>().min(input.rows);
        let rows = match aggregate.mode() {
            AggregateMode::Final | AggregateMode::FinalPartitioned if !columns.is_empty() => input.rows,
            _ => groups * (group_by.groups().len().max(1) as f64).sqrt(),
        };
        columns.extend(schema.fields()[columns.len()..].iter().map(|field| Values::unknown(field, rows)));
        Self { rows, columns }
    }

    /// Before the join's projection.
    fn joined(plan: &Plan, kind: JoinType, on: &[(PhysicalExprRef, PhysicalExprRef)], has_filter: bool) -> Self {
        let inputs = plan.children();
        let (mut sides, schemas) =
            ([0, 1].map(|side| Self::of(inputs[side])), [0, 1].map(|side| inputs[side].schema()));
        let keys: Vec<_> =
            on.iter().map(|(a, b)| [sides[0].key(a, &schemas[0]), sides[1].key(b, &schemas[1])]).collect();
        let rows = [sides[0].rows, sides[1].rows];
        let matches = matches(rows, keys.iter().map(|[left, right]| left.meet(*right)));
        let rows = joined_rows(kind, rows, matches, if has_filter { PASS_RATE } else { 1.0 });
        if matches!(kind, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi) {
            for ((left, right), values) in on.iter().zip(&keys) {
                for (side, key) in [left, right].into_iter().enumerate() {
                    if let Some(column) = column_of(key, &schemas[side]) {
                        sides[side].columns[column].present = values[0].present.min(values[1].present);
                    }
                }
            }
        }
        let columns =
            build_join_schema(&schemas[0], &schemas[1], &kind).1.into_iter().map(|column| match column.side {
                JoinSide::Left => sides[0].columns[column.index],
                JoinSide::Right => sides[1].columns[column.index],
                JoinSide::None => Values { distinct: 2.0, present: 2.0, range: None, width: 1.0 },
            });
        Self { rows, columns: columns.collect() }
    }
}
