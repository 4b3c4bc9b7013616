//! Joins.

use std::collections::HashSet;

use datafusion::logical_expr::{Expr, JoinType};
use headrace_functions::conditional::coalesce;
use headrace_plan::relation::{Join, JoinCriteria, JoinKind};
use headrace_plan::{Error, Relation, Result};

use crate::build::{self, Plan, Values};
use crate::expr::{Clause, Parameter, Pending};
use crate::node::{Column, Id, Node};
use crate::resolver::Resolver;
use crate::rewrite::{bottom_up, uses};
use crate::subquery::{self, Correlation, has_one_row};

/// The positions of a `USING` column in the left input and in the right.
type SharedColumn = (usize, usize);

impl Resolver<'_> {
    pub(super) fn join(&self, Join { left, right, kind, criteria, lateral }: &Join) -> Result<Node> {
        // Spark turns a lateral generator without a condition into a plain one, whatever the join's type.
        let is_plain_generator =
            *lateral && !self.is_duckdb() && *criteria == JoinCriteria::None && is_generator(right);
        let kind = if is_plain_generator && *kind == JoinKind::Left { &JoinKind::Inner } else { kind };
        let left = self.relation(left)?;
        // In DuckDB's dialect every join may be lateral.
        let (right, parameters) = if *lateral || self.is_duckdb() {
            let (right, outer) = self.scope(&left.columns).correlated(right)?;
            (right, outer.parameters.into_inner())
        } else {
            (self.relation(right)?, Vec::new())
        };
        if *lateral && !self.is_duckdb() && !matches!(kind, JoinKind::Inner | JoinKind::Cross | JoinKind::Left) {
            return Err(lateral_kind());
        }
        let (criteria, is_as_of) = match criteria {
            JoinCriteria::AsOf(inner) => (&**inner, true),
            plain => (plain, false),
        };
        let shared = self.shared_columns(criteria, &left, &right)?;
        let mut conditions = Vec::new();
        for (number, (in_left, in_right)) in shared.iter().enumerate() {
            let operator = if is_as_of && number + 1 == shared.len() { ">=" } else { "=" };
            conditions.push(
                self.semantics
                    .call(operator, vec![left.columns[*in_left].value(), right.columns[*in_right].value()])?
                    .expr,
            );
        }
        if let JoinCriteria::On(condition) = criteria {
            let columns = [left.columns.as_slice(), &right.columns].concat();
            conditions.push(self.scope(&columns).condition(condition, Clause::On)?);
        }
        let right_plan = if is_as_of { self.as_of_input(&right, *kind, &mut conditions)? } else { right.plan.clone() };
        let plan = self.join_plan(left.plan.clone(), right_plan, *kind, conditions, parameters)?;
        self.join_columns(plan, left.columns, right.columns, *kind, &shared)
    }

    fn shared_columns(&self, criteria: &JoinCriteria, left: &Node, right: &Node) -> Result<Vec<SharedColumn>> {
        let names: Vec<&String> = match criteria {
            JoinCriteria::Using(names) => names.iter().collect(),
            JoinCriteria::Natural => {
                let in_right = |name: &&String| right.visible().any(|column| self.same_name(&column.name, name));
                left.visible().map(|column| &column.name).filter(in_right).collect()
            }
            _ => Vec::new(),
        };
        let position = |name: &String, node: &Node, side: &str| {
            node.columns.iter().position(|column| !column.hidden && self.same_name(&column.name, name)).ok_or_else(
                || {
                    let message = format!("The {side} side of the join has no column `{name}` to join on.");
                    let known = node.visible().map(|column| &column.name);
                    Error::analysis("UNRESOLVED_USING_COLUMN_FOR_JOIN", message).suggesting(name, known)
                },
            )
        };
        names.into_iter().map(|name| Ok((position(name, left, "left")?, position(name, right, "right")?))).collect()
    }

    fn join_plan(
        &self,
        left: Plan,
        right: Plan,
        kind: JoinKind,
        mut conditions: Vec<Expr>,
        parameters: Vec<Parameter>,
    ) -> Result<Plan> {
        let kind = match kind {
            JoinKind::Inner | JoinKind::Cross => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
        };
        conditions.retain(|condition| condition.as_literal() != Some(&true.into()));
        let correlation = Correlation::new(self, &left, parameters);
        let is_lateral = correlation.reaches(&right);
        let has_subquery = conditions.iter().any(subquery::occurs_in);
        let always_matches = kind == JoinType::Left && conditions.is_empty() && has_one_row(&right);
        if (kind == JoinType::Inner && (is_lateral || has_subquery)) || (is_lateral && always_matches) {
            let pairs = if is_lateral { correlation.graft(&right)? } else { build::cross_join(left.clone(), right)? };
            return conditions.into_iter().try_fold(pairs, |plan, condition| self.filter(plan, condition));
        }
        let mut right = right;
        if is_lateral {
            if matches!(kind, JoinType::Right | JoinType::Full) {
                return Err(lateral_kind());
            }
            (right, conditions) = correlation.join_input(&right, &conditions)?;
        }
        let mut sides = [left, right];
        for condition in conditions.iter_mut().filter(|condition| subquery::occurs_in(condition)) {
            *condition = bottom_up(std::mem::take(condition), |node| self.lift_to_a_side(node, &mut sides))?;
        }
        let [left, right] = sides;
        build::join(left, right, kind, conditions)
    }

    /// A subquery becomes a column of the side whose columns it uses.
    fn lift_to_a_side(&self, mut node: Expr, sides: &mut [Plan; 2]) -> Result<Expr> {
        if Pending::subquery_in(&node).is_none() {
            return Ok(node);
        }
        let has_all = |side: &&mut Plan| {
            let own: HashSet<&Id> = build::ids(side).collect();
            !uses(&node, |id| !own.contains(id))
        };
        let Some(side) = sides.iter_mut().find(has_all) else {
            return Err(Error::analysis(
                "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.UNSUPPORTED_CORRELATED_EXPRESSION_IN_JOIN_CONDITION",
                "A subquery in the condition of an outer, semi or anti join can use the columns of only one side.",
            ));
        };
        *side = self.lift(side.clone(), [&mut node])?;
        Ok(node)
    }

    /// Spark puts the `USING` columns first, and DuckDB leaves them where the left side has them.
    fn join_columns(
        &self,
        plan: Plan,
        mut left: Vec<Column>,
        mut right: Vec<Column>,
        kind: JoinKind,
        shared: &[SharedColumn],
    ) -> Result<Node> {
        let is_outer = |side: JoinKind| kind == side || kind == JoinKind::Full;
        left.iter_mut().for_each(|column| column.nullable |= is_outer(JoinKind::Right));
        right.iter_mut().for_each(|column| column.nullable |= is_outer(JoinKind::Left));
        let (mut merged, mut values) = (Vec::new(), Values::new());
        for (in_left, in_right) in shared {
            let (of_left, of_right) = (&mut left[*in_left], &mut right[*in_right]);
            let column = match kind {
                JoinKind::Full => {
                    let either = coalesce(vec![of_left.value(), of_right.value()], self.semantics)?;
                    let column = self.new_column(&of_left.name, &either);
                    values.push((column.id.clone(), either.expr));
                    column
                }
                JoinKind::Right => of_right.clone(),
                _ => of_left.clone(),
            };
            (of_left.hidden, of_right.hidden) = (true, true);
            merged.push((*in_left, Column { hidden: false, ..column }));
        }
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            right.clear();
        }
        // A key that is also the merged column must not be there twice.
        let is_merged = |column: &Column| column.hidden && merged.iter().any(|(_, key)| key.id == column.id);
        let mut columns = Vec::with_capacity(left.len() + right.len());
        if self.is_duckdb() {
            for (position, column) in left.into_iter().enumerate() {
                let key = merged.iter().find(|(at, _)| *at == position).map(|(_, key)| key);
                columns.extend(key.map(|key| Column { qualifier: [].into(), ..key.clone() }));
                columns.push(column);
            }
            columns.extend(right);
        } else {
            let (hidden, rest): (Vec<_>, Vec<_>) =
                left.into_iter().chain(right).filter(|column| !is_merged(column)).partition(|column| column.hidden);
            columns.extend(hidden.into_iter().chain(merged.iter().map(|(_, key)| key.clone())).chain(rest));
        }
        Ok(Node::new(build::extend(plan, values)?, columns))
    }
}

fn is_generator(relation: &Relation) -> bool {
    match relation {
        Relation::Alias { input, .. } => is_generator(input),
        Relation::TableFunction(call) => call.name != "range",
        _ => false,
    }
}

fn lateral_kind() -> Error {
    Error::analysis("INVALID_LATERAL_JOIN_TYPE", "A lateral join must be an INNER, CROSS or LEFT join.")
}
