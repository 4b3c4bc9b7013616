//! `GROUP BY` and aggregates.
//!
//! Grouping sets are one ordinary aggregate. Each row is repeated for each set, with the set's number
//! as a further key and NULL for the keys that the set leaves out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::Int32Array;
use datafusion::logical_expr::{Expr, JoinType, lit, when};
use headrace_functions::errors::OrError;
use headrace_functions::types::{contains, sql_name};
use headrace_functions::{Typed, normalize_key};
use headrace_plan::relation::GroupBy;
use headrace_plan::{DataType, Error, Expr as Syntax, Literal, Result};
use headrace_sql::MAX_GROUPING_SETS;

use super::order::item_at;
use super::rollup::Rollup;
use super::select_list::{ItemKind, SelectList, definitions};
use crate::build::{self, Plan, Values, column, is_column};
use crate::expr::{Aliases, Clause, Pending, Scope, nested_aggregate};
use crate::node::{Column, Id, Node};
use crate::resolver::Resolver;
use crate::rewrite::{any, has_aggregate, has_window, inline, replace, uses};
use crate::subquery::value_for_no_rows;

const MOST_GROUPING_BITS: usize = 63;

#[derive(Default)]
pub struct Grouping {
    keys: Vec<Key>,
    sets: Option<Sets>,
    aggregates: Values,
    aggregate_ids: HashMap<Expr, Id>,
    is_inferred: bool,
}

struct Key {
    /// As the query has it.
    written: Expr,
    /// Equal bit for bit wherever the values are equal.
    grouped: Expr,
    id: Id,
    /// The key's value, from the column `id`.
    result: Expr,
    /// The item that it was taken from.
    item: Option<Id>,
}

struct Sets {
    /// The keys in each.
    members: Vec<Vec<usize>>,
    /// The column with the number of each row's set.
    number: Id,
}

impl Resolver<'_> {
    pub(super) fn grouping(&self, scope: Scope, group_by: &GroupBy, list: &SelectList) -> Result<Grouping> {
        let mut grouping = Grouping::default();
        let definitions = definitions(&list.items);
        let is_generated = |expr: &Expr| uses(expr, |id| list.generators.iter().any(|generator| generator.id == *id));
        let has_sets = matches!(group_by, GroupBy::Sets { .. });
        let mut add = |syntax: &Syntax| {
            let (mut value, item) = match syntax {
                Syntax::Literal(Literal::Int(position)) => {
                    let item = item_at(&list.items, *position, "GROUP")?;
                    if has_aggregate(&item.expr) {
                        let message = format!("GROUP BY {position} is `{}`, which has an aggregate.", item.column.name);
                        return Err(Error::analysis("GROUP_BY_POS_AGGREGATE", message));
                    }
                    (item.column.value(), Some(item.column.id.clone()))
                }
                _ => (scope.with_aliases(Aliases::AfterColumns(&list.items)).value(syntax)?, None),
            };
            value.expr = inline(value.expr, &definitions)?;
            Clause::GroupBy.check(&value.expr)?;
            if is_generated(&value.expr) {
                let message = "GROUP BY cannot use a generator of the select list. Generate the rows in a subquery.";
                return Err(Error::analysis("UNSUPPORTED_GENERATOR.OUTSIDE_SELECT", message));
            }
            grouping.add_key(self, value, item, has_sets)
        };
        match group_by {
            GroupBy::Keys(keys) => keys.iter().try_for_each(|key| add(key).map(drop))?,
            GroupBy::Sets { keys, sets } => {
                if sets.len() > MAX_GROUPING_SETS {
                    return Err(Error::unsupported(format!(
                        "A query can have at most {MAX_GROUPING_SETS} grouping sets."
                    )));
                }
                keys.iter().try_for_each(|key| add(key).map(drop))?;
                let members = sets.iter().map(|set| set.iter().map(&mut add).collect()).collect::<Result<_>>()?;
                grouping.sets = Some(Sets { members, number: self.new_id("set") });
            }
            GroupBy::All => {
                for item in &list.items {
                    let value = Typed { expr: inline(item.expr.clone(), &definitions)?, ..item.column.value() };
                    let is_constant = self.is_duckdb() && value.is_foldable();
                    if !(has_aggregate(&value.expr)
                        || has_window(&value.expr)
                        || is_generated(&value.expr)
                        || is_constant)
                    {
                        grouping.add_key(self, value, None, false)?;
                    }
                }
                grouping.is_inferred = true;
            }
        }
        Ok(grouping)
    }

    /// Groups by `keys`, and gives the values of `exprs` for each group in their place.
    pub(super) fn group<'e>(
        &self,
        input: &Node,
        keys: Vec<Typed>,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Result<Plan> {
        let mut grouping = Grouping::default();
        for key in keys {
            grouping.add_key(self, key, None, false)?;
        }
        let context = Context { resolver: self, input, definitions: HashMap::new(), later: HashSet::new() };
        for expr in exprs {
            *expr = grouping.rewrite(std::mem::take(expr), &context)?;
        }
        grouping.plan(self, input.plan.clone())
    }

    /// One of each row.
    pub(super) fn distinct(&self, node: Node) -> Result<Node> {
        let mut node = self.exact(node)?;
        self.check_comparable(&node, "DISTINCT")?;
        if node.columns.is_empty() {
            return Ok(Node { plan: build::limit(node.plan, 0, Some(1)), ..node });
        }
        let key = |column: &Column| {
            Ok((column.id.clone(), normalize_key(self.one_spelling(column.value())?, self.semantics)?.expr))
        };
        let mut keys: Values = node.columns.iter().map(key).collect::<Result<_>>()?;
        for ((id, _), column) in keys.iter_mut().zip(&mut node.columns).filter(|((id, key), _)| !is_column(key, id)) {
            *id = self.new_id(&column.name);
            column.id.clone_from(id);
        }
        let plan = build::aggregate(
            build::project(self.lift(node.plan, keys.iter_mut().map(|(_, key)| key))?, keys)?,
            node.columns.iter().map(|column| &column.id),
            Vec::new(),
        )?;
        Ok(Node::new(plan, node.columns))
    }

    pub(super) fn check_comparable(&self, node: &Node, operation: &str) -> Result<()> {
        match node.visible().find(|column| has_map(&column.data_type)) {
            Some(column) => Err(Error::analysis(
                "UNSUPPORTED_FEATURE.SET_OPERATION_ON_MAP_TYPE",
                format!("{operation} cannot compare maps, and `{}` is {}.", column.name, sql_name(&column.data_type)),
            )),
            None => Ok(()),
        }
    }
}

fn has_map(data_type: &DataType) -> bool {
    contains(data_type, &|inner| matches!(inner, DataType::Map(..)))
}

struct Context<'a> {
    resolver: &'a Resolver<'a>,
    input: &'a Node,
    definitions: HashMap<Id, Expr>,
    /// The columns that are computed after the grouping.
    later: HashSet<Id>,
}

impl Grouping {
    pub fn has_key(&self, column: &Column) -> bool {
        self.keys.iter().any(|key| is_column(&key.written, &column.id))
    }

    fn add_key(&mut self, resolver: &Resolver, value: Typed, item: Option<Id>, has_sets: bool) -> Result<usize> {
        if let Some(index) = self.keys.iter().position(|key| key.written == value.expr) {
            return Ok(index);
        }
        let (written, spark) = (value.expr.clone(), resolver.semantics.spark(true));
        let is_map = matches!(value.data_type, DataType::Map(..));
        let comparable = if is_map { spark.call("map_entries", vec![normalize_key(value, &spark)?])? } else { value };
        let grouped = normalize_key(resolver.one_spelling(comparable)?, &spark)?;
        let id = match &grouped.expr {
            Expr::Column(plain) if !has_sets => plain.name.clone(),
            _ => resolver.new_id("key"),
        };
        let result = Typed::new(column(&id), grouped.data_type, true);
        let result = if is_map { spark.call("map_from_entries", vec![result])? } else { result }.expr;
        self.keys.push(Key { written, grouped: grouped.expr, id, result, item });
        Ok(self.keys.len() - 1)
    }

    /// The groups that meet `having`. Rewrites the list to be over them.
    pub fn apply(
        mut self,
        resolver: &Resolver,
        input: &Node,
        list: &mut SelectList,
        having: Option<Expr>,
    ) -> Result<Plan> {
        let definitions = definitions(&list.items);
        let later = definitions.keys().chain(list.generators.iter().map(|generator| &generator.id)).cloned().collect();
        let context = Context { resolver, input, definitions, later };
        for item in &mut list.items {
            item.expr = match self.keys.iter().find(|key| key.item.as_ref() == Some(&item.column.id)) {
                Some(key) => key.result.clone(),
                None if item.kind == ItemKind::Unlisted => {
                    self.rewrite_clause(std::mem::take(&mut item.expr), &context)?
                }
                None => self.rewrite(std::mem::take(&mut item.expr), &context)?,
            };
        }
        for generator in &mut list.generators {
            generator.rows.expr = self.rewrite(std::mem::take(&mut generator.rows.expr), &context)?;
        }
        let having = having.map(|condition| self.rewrite_clause(condition, &context)).transpose()?;
        let plan = self.plan(resolver, input.plan.clone())?;
        match having {
            Some(condition) => resolver.filter(plan, condition),
            None => Ok(plan),
        }
    }

    /// To Spark, the clauses after the list cannot even see a column that is not grouped.
    fn rewrite_clause(&mut self, expr: Expr, context: &Context) -> Result<Expr> {
        self.rewrite(expr, context).map_err(|error| match error.class.as_deref() {
            Some("MISSING_AGGREGATION" | "MISSING_GROUP_BY") if !context.resolver.is_duckdb() => {
                error.with_class("UNRESOLVED_COLUMN.WITH_SUGGESTION")
            }
            _ => error,
        })
    }

    /// `expr`, over the columns of the groups.
    fn rewrite(&mut self, expr: Expr, context: &Context) -> Result<Expr> {
        replace(expr, |node| {
            if let Some(key) = self.keys.iter().find(|key| key.written == *node && node.as_literal().is_none()) {
                return Ok(Some(key.result.clone()));
            }
            match node {
                Expr::AggregateFunction(_) => self.add_aggregate(node, context).map(Some),
                Expr::Column(used) if !context.later.contains(&used.name) => Err(self.not_grouped(&used.name, context)),
                _ => match Pending::of(node) {
                    Some((pending @ (Pending::Grouping | Pending::GroupingId), keys)) => {
                        self.bits(pending, keys, context).map(Some)
                    }
                    _ => Ok(None),
                },
            }
        })
    }

    fn add_aggregate(&mut self, call: &Expr, context: &Context) -> Result<Expr> {
        let inlined = inline(call.clone(), &context.definitions)?;
        if has_window(&inlined) {
            return Err(Error::invalid(
                "A window function cannot be the argument of an aggregate. Compute it in a subquery.",
            ));
        }
        if any(&inlined, |node| {
            !std::ptr::eq(node, &inlined) && (matches!(node, Expr::AggregateFunction(_)) || Pending::is_grouping(node))
        }) {
            return Err(nested_aggregate());
        }
        if uses(&inlined, |id| context.later.contains(id)) {
            let message = "An aggregate cannot use a generator of the select list. Generate the rows in a subquery.";
            return Err(Error::analysis("UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS", message));
        }
        let id = self.aggregate_ids.entry(inlined).or_insert_with_key(|call| {
            let id = context.resolver.new_id("aggregate");
            self.aggregates.push((id.clone(), call.clone()));
            id
        });
        Ok(column(id))
    }

    fn not_grouped(&self, id: &Id, context: &Context) -> Error {
        let name = context
            .input
            .columns
            .iter()
            .find(|column| column.id == *id)
            .map_or_else(|| "A column".to_owned(), Column::quoted);
        let class = match (self.keys.is_empty() && !context.resolver.is_duckdb(), self.is_inferred) {
            (true, true) => "UNRESOLVED_ALL_IN_GROUP_BY",
            (true, false) => "MISSING_GROUP_BY",
            (false, _) => "MISSING_AGGREGATION",
        };
        let advice = "Add it to GROUP BY, or put it in an aggregate such as `any_value`.";
        Error::analysis(class, format!("{name} is neither grouped nor aggregated. {advice}"))
    }

    /// The value of `grouping` or `grouping_id`.
    fn bits(&self, pending: Pending, arguments: &[Expr], context: &Context) -> Result<Expr> {
        let position = |argument: &Expr| {
            let argument = inline(argument.clone(), &context.definitions)?;
            Ok(self.keys.iter().position(|key| key.written == argument))
        };
        let positions: Option<Vec<usize>> = arguments.iter().map(position).collect::<Result<_>>()?;
        let all: Vec<usize> = (0..self.keys.len()).collect();
        let Some(sets) = &self.sets else {
            if context.resolver.is_duckdb() && positions.is_some() {
                return Ok(lit(0_i64));
            }
            let message = "`grouping` and `grouping_id` need GROUPING SETS, ROLLUP or CUBE.";
            return Err(Error::analysis("UNSUPPORTED_GROUPING_EXPRESSION", message));
        };
        let positions = match (pending, positions) {
            (Pending::GroupingId, Some(given)) if given.is_empty() || given == all => all,
            (Pending::GroupingId, _) => {
                let message = "`grouping_id` takes no arguments, or all the grouping keys in their order.";
                return Err(Error::analysis("GROUPING_ID_COLUMN_MISMATCH", message));
            }
            (_, Some(given)) => given,
            (_, None) => {
                return Err(Error::analysis(
                    "GROUPING_COLUMN_MISMATCH",
                    "The argument of `grouping` must be a grouping key.",
                ));
            }
        };
        if positions.len() > MOST_GROUPING_BITS {
            let message = format!("`grouping_id` can tell of at most {MOST_GROUPING_BITS} keys.");
            return Err(Error::analysis("GROUPING_SIZE_LIMIT_EXCEEDED", message));
        }
        let bit =
            |(place, key): (usize, &usize)| when(sets.has(*key), lit(0_i64)).otherwise(lit(1_i64 << place)).or_error();
        let bits = positions.iter().rev().enumerate().map(bit).collect::<Result<Vec<_>>>()?;
        Ok(bits.into_iter().reduce(|sum, bit| sum + bit).unwrap_or_else(|| lit(0_i64)))
    }

    fn plan(self, resolver: &Resolver, plan: Plan) -> Result<Plan> {
        let Self { keys, sets, mut aggregates, .. } = self;
        let mut keys: Values = keys.into_iter().map(|key| (key.id, key.grouped)).collect();
        let plan = resolver.lift(plan, keys.iter_mut().chain(&mut aggregates).map(|(_, expr)| expr))?;
        let mut key_ids: Vec<Id> = keys.iter().map(|(id, _)| id.clone()).collect();
        let Some(sets) = sets else { return build::aggregate(build::extend(plan, keys)?, &key_ids, aggregates) };

        // Each key is computed before its row is repeated.
        let (mut computed, mut sources) = (Values::new(), Vec::new());
        for (index, (_, key)) in keys.iter_mut().enumerate() {
            let source = resolver.as_column(std::mem::take(key), &mut computed);
            *key = when(sets.has(index), column(&source)).end().or_error()?;
            sources.extend((!sources.contains(&source)).then_some(source));
        }
        let (rows, all_sets) = (build::extend(plan, computed)?, set_numbers(&sets.number, 0..sets.members.len())?);
        let rollup = if sets.are_nested(keys.len()) { Rollup::of(resolver, &aggregates, &rows)? } else { None };
        let repeated = |rows: Plan| build::extend(build::cross_join(all_sets, rows)?, keys);
        key_ids.push(sets.number.clone());
        let groups = match rollup {
            Some(Rollup { parts, totals, results }) => {
                let parts = repeated(build::aggregate(rows.clone(), &sources, parts)?)?;
                let totals = build::aggregate(parts, &key_ids, totals)?;
                build::project(totals, [build::unchanged(&key_ids), results].concat())?
            }
            None => build::aggregate(repeated(rows.clone())?, &key_ids, aggregates.clone())?,
        };
        let totals: Vec<usize> = (0..sets.members.len()).filter(|set| sets.members[*set].is_empty()).collect();
        if totals.is_empty() || !(resolver.is_duckdb() || sets.members.len() == 1) {
            return Ok(groups);
        }

        // A set without keys has its row even if there is no input; for Spark, only if it is the only set.
        let total = resolver.new_id("total");
        let is_missing = column(&sets.number).is_null();
        let mut fallbacks = HashMap::from([(sets.number.clone(), column(&total))]);
        for (id, call) in aggregates {
            fallbacks.extend(value_for_no_rows(&call, &[&rows])?.map(|value| (id, value)));
        }
        let value = |id: &Id| match fallbacks.get(id) {
            Some(fallback) => {
                Ok((id.clone(), when(is_missing.clone(), fallback.clone()).otherwise(column(id)).or_error()?))
            }
            None => Ok((id.clone(), column(id))),
        };
        let values = build::ids(&groups).map(value).collect::<Result<_>>()?;
        let is_same_set = column(&total).eq(column(&sets.number));
        build::project(build::join(set_numbers(&total, totals)?, groups, JoinType::Full, vec![is_same_set])?, values)
    }
}

impl Sets {
    /// Whether one of several has all the `keys`, so that its groups must be found anyway.
    fn are_nested(&self, keys: usize) -> bool {
        keys > 0 && self.members.len() > 1 && self.members.iter().any(|set| (0..keys).all(|key| set.contains(&key)))
    }

    /// Whether the row's set has the key.
    fn has(&self, key: usize) -> Expr {
        let numbers = (0..self.members.len()).filter(|set| self.members[*set].contains(&key));
        column(&self.number).in_list(numbers.map(|set| lit(set as i32)).collect(), false)
    }
}

fn set_numbers(id: &Id, numbers: impl IntoIterator<Item = usize>) -> Result<Plan> {
    let numbers = Int32Array::from_iter_values(numbers.into_iter().map(|number| number as i32));
    let count = numbers.len();
    build::rows(vec![id.clone()], vec![Arc::new(numbers)], count)
}
