//! `groupBy` and its like, and the filters and sorts that may aggregate over the same groups.

use headrace_plan::dataframe::{FrameId, FrameRelation};
use headrace_plan::expr::SortKey;
use headrace_plan::relation::{ExprGroup, GroupBy, Pivot, Select};
use headrace_plan::{Error, Expr, Relation, Result};
use headrace_sql::MAX_GROUPING_SETS;
use itertools::Itertools;

use super::expr::as_key;
use super::literal::literal;
use super::{Translator, Unframed, frame_id, identified, input, required};
use crate::wire;
use crate::wire::aggregate::GroupType;
use crate::wire::relation::RelType;

impl Translator<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &wire::Aggregate) -> Result<Relation> {
        if aggregate.group_type() != GroupType::Pivot {
            return Ok(Relation::Select(Box::new(self.grouped(aggregate)?)));
        }
        let pivot = required(aggregate.pivot.as_ref())?;
        let cell = |value| Ok(ExprGroup { exprs: vec![literal(value)?], alias: None });
        let values: Vec<ExprGroup> = pivot.values.iter().map(cell).collect::<Result<_>>()?;
        Ok(Relation::Pivot(Box::new(Pivot {
            input: self.input(&aggregate.input)?,
            group_by: Some(self.items(&aggregate.grouping_expressions)?),
            keys: vec![self.expr(required(pivot.col.as_ref())?)?],
            values: (!values.is_empty()).then_some(values),
            aggregates: self.exprs(&aggregate.aggregate_expressions)?,
        })))
    }

    fn grouped(&mut self, aggregate: &wire::Aggregate) -> Result<Select> {
        let source = self.input(&aggregate.input)?;
        let mut items = self.items(&aggregate.grouping_expressions)?;
        let keys: Vec<Expr> = items.iter().cloned().map(as_key).collect();
        items.extend(self.items(&aggregate.aggregate_expressions)?);
        let sets = match aggregate.group_type() {
            GroupType::Rollup => Some((0..=keys.len()).rev().map(|count| keys[..count].to_vec()).collect()),
            GroupType::Cube if keys.len() > MAX_GROUPING_SETS.ilog2() as usize => {
                return Err(Error::unsupported(format!("A cube can have at most {} keys.", MAX_GROUPING_SETS.ilog2())));
            }
            GroupType::Cube => Some(keys.iter().cloned().powerset().collect()),
            GroupType::GroupingSets => {
                let set = |set: &wire::aggregate::GroupingSets| {
                    Ok(self.exprs(&set.grouping_set)?.into_iter().map(as_key).collect())
                };
                Some(aggregate.grouping_sets.iter().map(set).collect::<Result<_>>()?)
            }
            _ => None,
        };
        let group_by = match sets {
            Some(sets) => GroupBy::Sets { keys, sets },
            None if keys.iter().any(|key| matches!(key, Expr::Star(_))) => GroupBy::All,
            None => GroupBy::Keys(keys),
        };
        Ok(Select { group_by: Some(group_by), ..Select::new(source, items) })
    }

    pub(super) fn filter(&mut self, filter: &wire::Filter) -> Result<Relation> {
        let condition = required(filter.condition.as_ref())?;
        self.over(
            required(filter.input.as_deref())?,
            |translator| translator.expr(condition),
            |select, condition| Relation::Select(Box::new(having(select, condition))),
            Relation::filter,
        )
    }

    pub(super) fn sort(&mut self, sort: &wire::Sort) -> Result<Relation> {
        let sorted = |input: Relation, keys: Vec<SortKey>| {
            let keys = keys.into_iter().map(|key| SortKey { expr: as_key(key.expr.clone()), ..key }).collect();
            Relation::Sort { input: Box::new(input), keys }
        };
        self.over(
            required(sort.input.as_deref())?,
            |translator| translator.sort_keys(&sort.order),
            |select, keys| sorted(Relation::Select(Box::new(select)), keys),
            sorted,
        )
    }

    /// A clause that has an aggregate joins the grouping beneath it, as `HAVING` does. Any other may use columns
    /// that its input has left out.
    fn over<T>(
        &mut self,
        source: &wire::Relation,
        clause: impl Fn(&mut Self) -> Result<T>,
        joined: impl FnOnce(Select, T) -> Relation,
        above: impl FnOnce(Relation, T) -> Relation,
    ) -> Result<Relation> {
        let before = self.aggregates;
        let plain = clause(self)?;
        if self.aggregates == before || !is_grouping(source) {
            return Ok(FrameRelation::Reaching { input: self.relation(source)?, body: above(input(0), plain) }.into());
        }
        let (select, ids) = self.grouping(source)?;
        let clause = self.unframed(Unframed::Some(ids.clone()), clause)?;
        Ok(ids.into_iter().fold(joined(select, clause), |input, id| identified(Some(id), input)))
    }

    /// A grouping and the filters above it as one query, with the DataFrames that it stands for.
    fn grouping(&mut self, source: &wire::Relation) -> Result<(Select, Vec<FrameId>)> {
        let (select, mut ids) = match &source.rel_type {
            Some(RelType::Aggregate(aggregate)) => (self.grouped(aggregate)?, Vec::new()),
            Some(RelType::Filter(filter)) => {
                let (select, ids) = self.grouping(required(filter.input.as_deref())?)?;
                let condition = required(filter.condition.as_ref())?;
                (having(select, self.unframed(Unframed::Some(ids.clone()), |own| own.expr(condition))?), ids)
            }
            _ => return required(None),
        };
        ids.extend(frame_id(source));
        Ok((select, ids))
    }
}

fn is_grouping(source: &wire::Relation) -> bool {
    match &source.rel_type {
        Some(RelType::Aggregate(aggregate)) => aggregate.pivot.is_none(),
        Some(RelType::Filter(filter)) => filter.input.as_deref().is_some_and(is_grouping),
        _ => false,
    }
}

fn having(mut select: Select, condition: Expr) -> Select {
    select.having = select.having.into_iter().chain([condition]).reduce(|left, right| Expr::call("and", [left, right]));
    select
}
